# Keeps one replica up while nodes are drained. It blocks the drain of a cluster's only node. Needs Kubernetes 1.27.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - budget.yaml
