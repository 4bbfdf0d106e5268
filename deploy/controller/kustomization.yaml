# The controller without the CRDs. This is the folder to delete to uninstall.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - user-roles.yaml
  - deployment.yaml
