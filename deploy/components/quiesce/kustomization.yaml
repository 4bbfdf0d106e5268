# Lets the scheduler run the hooks of one namespace's pods. Add it to the kustomization of an application, which gives
# it that one's namespace. See docs/quiesce.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - binding.yaml
