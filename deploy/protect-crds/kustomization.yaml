# Makes the API server refuse to delete the snapshot CRDs. Needs Kubernetes 1.30 or later.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - policy.yaml
