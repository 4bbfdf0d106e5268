apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: volumesnapshot
spec:
  version: v@VERSION@
  shortDescription: Take, restore and explain volume snapshots
  description: |
    Creates, lists, restores and imports CSI volume snapshots without YAML,
    says what a stuck one waits for, and checks a cluster's snapshot set-up.
  caveats: |
    krew links one program. For `kubectl create volumesnapshot` and for shell
    completion, put these two from the same archive on your PATH:
      kubectl-create-volumesnapshot
      kubectl_complete-volumesnapshot
  platforms:
