# The three snapshot CRDs. The group CRDs come with components/groups.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - snapshots.yaml
