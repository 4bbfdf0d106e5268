# For a namespace other than kube-system, on a cluster that keeps the critical priority classes to that one, as GKE does.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: snapshot-controller
        namespace: kube-system
      spec:
        template:
          spec:
            priorityClassName: null
