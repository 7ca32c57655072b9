#!/usr/bin/env bash
# Plays the built-in scenarios with the three configurations in this folder, and prints the table of docs/room.md.
# It needs jq, and takes the binary from $FLEETWARDEN or else from PATH. Arguments replace the list of scenarios.
set -euo pipefail

here=$(dirname "$0")
if (($# == 0)); then
  set -- one-node zone bad-rollout slow-burn flapping repair storage training
fi

echo '| scenario | nothing | defaults | careful |'
echo '|---|---|---|---|'
for scenario in "$@"; do
  "${FLEETWARDEN:-fleetwarden}" simulate "$scenario" -o json \
    --config "$here/nothing.yaml" --compare "$here/defaults.yaml" --compare "$here/careful.yaml" |
    jq -r '"| `\(.scenario)` | \([.runs[].totals | "\(.podMinutesLost) (\(.podsEvicted))"] | join(" | ")) |"'
done
