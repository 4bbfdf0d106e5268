# Flux, with this project's deploy/ folder copied to vendor/snapshot-controller in your repository.
# The classes can only be applied once their CRD is served, hence two Kustomizations.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: snapshot-controller
  namespace: flux-system
spec:
  sourceRef:
    kind: GitRepository
    name: flux-system
  path: ./vendor/snapshot-controller
  interval: 1h
  wait: true
  # The CRDs opt out of pruning.
  prune: true
  images:
    - name: localhost/snapshot-controller
      newName: registry.example.com/snapshot-controller
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: snapshot-classes
  namespace: flux-system
spec:
  dependsOn:
    - name: snapshot-controller
  sourceRef:
    kind: GitRepository
    name: flux-system
  path: ./vendor/snapshot-controller/overlays/longhorn
  interval: 1h
  prune: true
