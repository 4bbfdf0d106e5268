# The controller calls Longhorn itself, with no csi-snapshotter. docs/longhorn.md says what that exposes.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  - path: deployment.yaml
    target:
      kind: Deployment
      name: snapshot-controller
