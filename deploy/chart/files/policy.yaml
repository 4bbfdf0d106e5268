# Both objects carry the annotations of the CRDs, so that no uninstall or pruning leaves those unguarded.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: protect-snapshot-crds
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: ["*"]
        resources: [customresourcedefinitions]
        operations: [DELETE]
  validations:
    # By group rather than by name, because a request that deletes a collection has no name.
    - expression: "!(oldObject.spec.group in ['snapshot.storage.k8s.io', 'groupsnapshot.storage.k8s.io'])"
      reason: Forbidden
      message: >-
        deleting this CRD can destroy snapshots on the storage backend. If you mean to, first run:
        kubectl delete validatingadmissionpolicybinding protect-snapshot-crds
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: protect-snapshot-crds
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  policyName: protect-snapshot-crds
  validationActions: [Deny]
