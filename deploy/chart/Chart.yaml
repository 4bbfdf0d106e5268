apiVersion: v2
name: snapshot-controller
description: A Kubernetes CSI snapshot controller and its CRDs
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">= 1.25.0-0"
keywords: [csi, snapshot, storage]
