apiVersion: v2
name: buildml
description: Runs buildml's jobs as Pods, and optionally its server
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
