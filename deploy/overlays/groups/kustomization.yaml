# The CRDs and the controller, with volume group snapshots.
# Applying it undoes any other overlay of the controller. To combine them, list their components in one kustomization.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../crds
  - ../../controller
components:
  - ../../components/groups
