# Group classes for Longhorn 1.13 with csi.volumeGroupSnapshotEnabled. Apply them after the group CRDs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - classes.yaml
