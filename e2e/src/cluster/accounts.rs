//! The service accounts that the binaries run under, and their rights.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::Cluster;
use crate::api::{Api, Fields, Method, kind, read_manifests};
use crate::names::{CONTROLLER_LEASE_NAMESPACE, DRIVER_LEASE_NAMESPACE};
use crate::paths;
use crate::wait::{patience, pause};

const RBAC: &str = "rbac.authorization.k8s.io";
const SNAPSHOTS: &str = "snapshot.storage.k8s.io";
const GROUPS: &str = "groupsnapshot.storage.k8s.io";

/// The controller's and the sidecar's roles are upstream's own files when `UPSTREAM` is set.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Account {
    Controller,
    /// The controller's role, and reading nodes.
    DistributedController,
    /// The sidecar's role, and `get` on secrets.
    Sidecar,
    /// Both of the above roles, and `get` on secrets.
    Direct,
    /// As `Controller` and `Direct`, with the chart's `patch` on claims, which spares a read before each write.
    PatchingController,
    PatchingDirect,
    /// What Longhorn gives its sidecar: nothing on groups.
    Longhorn,
    /// `Controller` and `Sidecar` after a bare swap of images: all others may list Longhorn's volumes, and these not.
    BareController,
    BareSidecar,
    /// No rights at all.
    Nobody,
}

/// A role's namespace, empty for a ClusterRole, and its name.
type Role = (&'static str, &'static str);

const CONTROLLER: Role = ("", "snapshot-controller-runner");
const CONTROLLER_LEASES: Role = (CONTROLLER_LEASE_NAMESPACE, "snapshot-controller-leaderelection");
const SIDECAR: Role = ("", "external-snapshotter-runner");
const SIDECAR_LEASES: Role = (DRIVER_LEASE_NAMESPACE, "external-snapshotter-leaderelection");
const SECRETS: Role = ("", "e2e-secrets");
const NODES: Role = ("", "e2e-nodes");
const CLAIMS: Role = ("", "e2e-claims");
const COPIES: Role = ("", "e2e-longhorn-volumes");
const LONGHORN: Role = ("", "e2e-longhorn");

impl Account {
    const ALL: [Self; 10] = [
        Self::Controller,
        Self::DistributedController,
        Self::Sidecar,
        Self::Direct,
        Self::PatchingController,
        Self::PatchingDirect,
        Self::Longhorn,
        Self::BareController,
        Self::BareSidecar,
        Self::Nobody,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Controller => "snapshot-controller",
            Self::DistributedController => "distributed-controller",
            Self::Sidecar => "csi-snapshotter",
            Self::Direct => "direct-controller",
            Self::PatchingController => "patching-controller",
            Self::PatchingDirect => "patching-direct-controller",
            Self::Longhorn => "longhorn-service-account",
            Self::BareController => "bare-controller",
            Self::BareSidecar => "bare-sidecar",
            Self::Nobody => "nobody",
        }
    }

    pub fn namespace(self) -> &'static str {
        if matches!(self, Self::Sidecar | Self::BareSidecar | Self::Longhorn) {
            DRIVER_LEASE_NAMESPACE
        } else {
            CONTROLLER_LEASE_NAMESPACE
        }
    }

    fn roles(self) -> &'static [Role] {
        match self {
            Self::Controller => &[CONTROLLER, CONTROLLER_LEASES, COPIES],
            Self::DistributedController => &[CONTROLLER, CONTROLLER_LEASES, NODES],
            Self::Sidecar => &[SIDECAR, SIDECAR_LEASES, SECRETS, COPIES],
            Self::Direct => &[CONTROLLER, CONTROLLER_LEASES, SIDECAR, SIDECAR_LEASES, SECRETS, COPIES],
            Self::PatchingController => &[CONTROLLER, CONTROLLER_LEASES, CLAIMS, COPIES],
            Self::PatchingDirect => &[CONTROLLER, CONTROLLER_LEASES, SIDECAR, SIDECAR_LEASES, SECRETS, CLAIMS, COPIES],
            Self::Longhorn => &[LONGHORN, SIDECAR_LEASES, SECRETS, COPIES],
            Self::BareController => &[CONTROLLER, CONTROLLER_LEASES],
            Self::BareSidecar => &[SIDECAR, SIDECAR_LEASES, SECRETS],
            Self::Nobody => &[],
        }
    }
}

impl Cluster {
    /// A kubeconfig for one of the standard accounts, which are made on first use. `url` may be a proxy's.
    pub async fn kubeconfig(&self, account: Account, url: &str) -> Result<PathBuf> {
        self.roles.get_or_try_init(|| self.install_accounts()).await?;
        self.kubeconfig_of(account.namespace(), account.name(), url).await
    }

    /// A kubeconfig for any service account that exists.
    pub async fn kubeconfig_of(&self, namespace: &str, name: &str, url: &str) -> Result<PathBuf> {
        self.files.kubeconfig(&format!("{name}-{:x}", fastrand::u64(..)), url, &self.token(namespace, name).await?)
    }

    /// A client for one of the standard accounts.
    pub async fn api_as(&self, account: Account) -> Result<Api> {
        self.roles.get_or_try_init(|| self.install_accounts()).await?;
        Api::new(&self.url(), &self.file("ca.crt"), &self.token(account.namespace(), account.name()).await?)
    }

    pub async fn token(&self, namespace: &str, name: &str) -> Result<String> {
        let path = format!("{}/{name}/token", kind::SERVICE_ACCOUNT.path(namespace));
        let request = json!({"spec": {"expirationSeconds": 30 * 24 * 3600}});
        Ok(self.api.request(Method::POST, &path, Some(&request)).await?.text("/status/token").into())
    }

    async fn install_accounts(&self) -> Result<()> {
        let mut objects = match paths::upstream() {
            Some(folder) => ["rbac-snapshot-controller.yaml", "rbac-csi-snapshotter.yaml"]
                .map(|file| read_manifests(&folder.join("v8.6.0").join(file)))
                .into_iter()
                .collect::<Result<Vec<_>>>()?
                .concat(),
            None => standard_roles(),
        };
        objects.retain(|object| object["kind"] != "ServiceAccount");
        objects.extend(extra_roles());
        for account in Account::ALL {
            let metadata = json!({"namespace": account.namespace(), "name": account.name()});
            objects.push(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}));
            objects.extend(account.roles().iter().map(|role| binding(account, *role)));
        }
        for object in &objects {
            self.api.apply(object).await?;
        }
        for account in Account::ALL {
            for (_, name) in account.roles() {
                let is_role = |object: &&Value| object.name() == *name && object["rules"].is_array();
                let role = objects.iter().find(is_role);
                self.granted(account, role.ok_or_else(|| anyhow::anyhow!("there is no role {name}"))?).await?;
            }
        }
        Ok(())
    }

    /// Waits until the authorizer, which works from a cache, applies the role's first rule to the account.
    async fn granted(&self, account: Account, role: &Value) -> Result<()> {
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SubjectAccessReview",
            "spec": {
                "user": format!("system:serviceaccount:{}:{}", account.namespace(), account.name()),
                "resourceAttributes": {
                    "namespace": role.namespace(),
                    "group": role.text("/rules/0/apiGroups/0"),
                    "resource": role.text("/rules/0/resources/0"),
                    "verb": role.text("/rules/0/verbs/0"),
                },
            },
        });
        let start = std::time::Instant::now();
        while self.api.try_create(&review).await?["status"]["allowed"] != true {
            ensure!(start.elapsed() < patience(), "{} was never granted {}", account.name(), role.name());
            tokio::time::sleep(pause(start)).await;
        }
        Ok(())
    }
}

/// The rights that a drop-in can count on, and no more.
fn standard_roles() -> Vec<Value> {
    let events = ("", "events", "list watch create update patch");
    let leases = [("coordination.k8s.io", "leases", "get list watch create update delete")];
    let controller = [
        events,
        ("", "persistentvolumes", "get list watch"),
        ("", "persistentvolumeclaims", "get list watch update"),
        (SNAPSHOTS, "volumesnapshotclasses", "get list watch"),
        (SNAPSHOTS, "volumesnapshots volumesnapshotcontents", "get list watch create update patch delete"),
        (SNAPSHOTS, "volumesnapshots/status", "update patch"),
        (SNAPSHOTS, "volumesnapshotcontents/status", "patch"),
        (GROUPS, "volumegroupsnapshotclasses", "get list watch"),
        (GROUPS, "volumegroupsnapshots", "get list watch update patch"),
        (GROUPS, "volumegroupsnapshotcontents", "get list watch create update patch delete"),
        (GROUPS, "volumegroupsnapshots/status", "update patch"),
        (GROUPS, "volumegroupsnapshotcontents/status", "patch"),
    ];
    let sidecar = [
        events,
        (SNAPSHOTS, "volumesnapshotclasses", "get list watch"),
        (SNAPSHOTS, "volumesnapshotcontents", "get list watch update patch"),
        (SNAPSHOTS, "volumesnapshotcontents/status", "update patch"),
        (GROUPS, "volumegroupsnapshotclasses", "get list watch"),
        (GROUPS, "volumegroupsnapshotcontents", "get list watch update patch"),
        (GROUPS, "volumegroupsnapshotcontents/status", "update patch"),
    ];
    vec![
        role(CONTROLLER, &controller),
        role(CONTROLLER_LEASES, &leases),
        role(SIDECAR, &sidecar),
        role(SIDECAR_LEASES, &leases),
    ]
}

fn extra_roles() -> [Value; 5] {
    let longhorn = "volumesnapshotclasses volumesnapshots volumesnapshotcontents volumesnapshotcontents/status";
    [
        role(SECRETS, &[("", "secrets", "get")]),
        role(NODES, &[("", "nodes", "get list watch")]),
        role(CLAIMS, &[("", "persistentvolumeclaims", "patch")]),
        role(COPIES, &[("longhorn.io", "volumes", "list")]),
        role(LONGHORN, &[("", "events", "*"), (SNAPSHOTS, longhorn, "*")]),
    ]
}

fn role_kind(namespace: &str) -> &'static str {
    if namespace.is_empty() { "ClusterRole" } else { "Role" }
}

/// Each rule is an API group, its resources and its verbs.
fn role((namespace, name): Role, rules: &[(&str, &str, &str)]) -> Value {
    let words = |text: &str| text.split(' ').collect::<Value>();
    let rule = |&(group, resources, verbs)| json!({"apiGroups": [group], "resources": words(resources), "verbs": words(verbs)});
    json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": role_kind(namespace),
        "metadata": {"namespace": namespace, "name": name},
        "rules": rules.iter().map(rule).collect::<Value>(),
    })
}

fn binding(account: Account, (namespace, name): Role) -> Value {
    json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": format!("{}Binding", role_kind(namespace)),
        "metadata": {"namespace": namespace, "name": format!("e2e-{}-{name}", account.name())},
        "subjects": [{"kind": "ServiceAccount", "namespace": account.namespace(), "name": account.name()}],
        "roleRef": {"apiGroup": RBAC, "kind": role_kind(namespace), "name": name},
    })
}
