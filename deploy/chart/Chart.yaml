apiVersion: v2
name: fleetwarden
description: Taints and drains nodes whose agents fail, and stops in a widespread outage
type: application
version: 0.1.0
appVersion: 0.1.0
