# One day of history in format version 1. Every later release must read it, so it is never edited.
apiVersion: v1
kind: ConfigMap
metadata:
  name: fleetwarden-history-1
  labels:
    fleetwarden.io/history-day: "20270115"
  annotations:
    fleetwarden.io/first-write: "2027-01-15T08:00:30Z"
data:
  version: "1"
  omitted: "2"
binaryData:
  00000.jsonl.gz: H4sIAAAAAAACA42QwQrCMAyG73uKkfOG7USU3n0DQVA81C7a4mzH2s3D6LubOryoAy8N+ZLm/5MRlEZ1a52xAcQIkl6oWLUuGS/5asc2gjGxZAcowLVoQRxH8EF2P/vYq8+6GqmaQskpl1dMw0FZQ5mSvZ/KeetqiKcCjN9r1xAMXY8xZiPggLN+OJ/RSeMEeO3axQPPBDqU3pFl2A5GBawJ3dF78kMMJ5YHjZORpHuRpuk7TMqzS/I/lkRbf32t3vf5vEDMngQLCziGAQAA
