# A nightly drill. Add it to the kustomization of an application, which gives it that one's namespace.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - drill.yaml
