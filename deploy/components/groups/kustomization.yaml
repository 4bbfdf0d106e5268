# Volume group snapshots. Applying these CRDs is one-way, and needs sidecars of v8.4 or later: see docs/groups.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - crds.yaml
patches:
  - target:
      kind: Deployment
      name: snapshot-controller
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --feature-gates=CSIVolumeGroupSnapshot=true
