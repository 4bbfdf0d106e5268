# The optional scheduler, beside any snapshot controller. Deleting it deletes no snapshot. See docs/schedules.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds.yaml
  - rbac.yaml
  - user-roles.yaml
  - deployment.yaml
