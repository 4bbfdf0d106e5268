# The CRDs and the controller, with volume group snapshots.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../crds
  - ../../controller
components:
  - ../../components/groups
