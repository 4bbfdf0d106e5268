//! The signs that another tool looks after a snapshot. It then knows when that may go, and we do not.

/// The start of a label's or an annotation's key, and the tool that writes such keys.
const MARKS: [(&str, &str); 15] = [
    ("velero.io/backup-", "Velero"),
    ("velero.io/restore-", "Velero"),
    ("snapshot.kubevirt.io/", "KubeVirt"),
    ("cdi.kubevirt.io/", "CDI"),
    ("cnpg.io/", "CloudNativePG"),
    ("volsync.backube/", "VolSync"),
    (SNAPSCHEDULER, "snapscheduler"),
    ("gemini.fairwinds.com/", "Gemini"),
    ("kasten.io/", "Kasten"),
    ("k10.kasten.io/", "Kasten"),
    ("meta.helm.sh/", "Helm"),
    ("helm.toolkit.fluxcd.io/", "Flux"),
    ("kustomize.toolkit.fluxcd.io/", "Flux"),
    ("argocd.argoproj.io/tracking-id", "Argo CD"),
    ("argocd.argoproj.io/instance", "Argo CD"),
];

pub const SNAPSCHEDULER: &str = "snapscheduler.backube/";
/// A label whose value names any tool.
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

/// The tool that marks its objects with this label or annotation.
pub fn of_key(key: &str) -> Option<&'static str> {
    MARKS.iter().find(|(start, _)| key.starts_with(start)).map(|(_, tool)| *tool)
}
