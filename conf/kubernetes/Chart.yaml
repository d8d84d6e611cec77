apiVersion: v2
name: tenbin
description: Runs a fleet of Tenbin chassis behind Gateway API and Services of type LoadBalancer
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
