# The Longhorn classes, and snapshot clones for KubeVirt's CDI. Apply them after our CRDs and CDI's.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../longhorn
  - storage-profile.yaml
