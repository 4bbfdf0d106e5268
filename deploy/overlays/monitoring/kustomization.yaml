# The CRDs and the controller, with monitoring. Needs the Prometheus Operator's CRDs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../crds
  - ../../controller
components:
  - ../../components/monitoring
