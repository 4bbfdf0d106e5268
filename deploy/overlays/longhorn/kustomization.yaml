# Snapshot classes for Longhorn. Apply them after the CRDs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - classes.yaml
