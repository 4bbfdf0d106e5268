//! Who manages which fields of a claim.
//!
//! Whoever creates an object manages all of its fields, and every later server-side apply that changes one conflicts
//! with that. So the fields of a claim that we make go back to those who had them, or else to nobody.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cluster::FIELD_MANAGER;

/// Ours on the claims that earlier releases made.
const EARLIER_NAME: &str = "kubectl-volumesnapshot";

/// An entry of `metadata.managedFields`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Manager {
    pub manager: String,
    operation: String,
    api_version: String,
    fields_type: String,
    fields_v1: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    subresource: Option<String>,
}

impl Manager {
    fn all_of(claim: &Value) -> Vec<Manager> {
        Vec::deserialize(&claim["metadata"]["managedFields"]).unwrap_or_default()
    }

    /// The managers of a claim's metadata and spec, other than us.
    pub fn others_of(claim: &Value) -> Vec<Manager> {
        Manager::all_of(claim).into_iter().filter(|it| !it.is_ours() && it.subresource.is_none()).collect()
    }

    fn is_ours(&self) -> bool {
        [FIELD_MANAGER, EARLIER_NAME].contains(&&*self.manager)
    }

    pub fn has_spec_field(&self, field: &str) -> bool {
        self.fields_v1["f:spec"].get(format!("f:{field}")).is_some()
    }

    /// Whether it sends its fields again from a manifest. The control plane's controllers only update.
    pub fn applies(&self) -> bool {
        self.operation == "Apply"
            || ["helm", "kubectl-client-side-apply", "argocd-controller"].contains(&&*self.manager)
    }
}

/// Whether we have fields that somebody's manifest may want to change.
pub fn is_with_us(claim: &Value) -> bool {
    Manager::all_of(claim).iter().any(|it| it.is_ours() && it.has_spec_field("resources"))
}

/// The `managedFields` of `claim` without us, and with those of `earlier` that have not come back by themselves.
pub fn handed_back(claim: &Value, earlier: &[Manager]) -> Value {
    let (ours, mut all): (Vec<_>, Vec<_>) = Manager::all_of(claim).into_iter().partition(Manager::is_ours);
    let key = |it: &Manager| (it.manager.clone(), it.operation.clone(), it.subresource.clone());
    let present = Vec::from_iter(all.iter().map(key));
    all.extend(earlier.iter().filter(|it| !present.contains(&key(it))).cloned());
    // With no manager at all, the server gives every field to a made-up one at the next apply.
    if all.is_empty() {
        let fields_v1 = json!({"f:spec": {"f:dataSource": {}}});
        all.extend(ours.into_iter().next().map(|ours| Manager { fields_v1, ..ours }));
    }
    json!(all)
}
