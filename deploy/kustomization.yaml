# The snapshot CRDs and the controller: kubectl apply -k deploy
# Never `kubectl delete -k` this folder: deleting a CRD deletes every snapshot. Uninstall with deploy/controller.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds
  - controller
