//! Keeps a PVC's new volume where the old one is, so that its pod can still run beside its other volumes.

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::checks::Bound;
use super::record::{ClaimName, NODE};
use crate::cluster::json::Fields;
use crate::cluster::object::ObjectMeta;
use crate::cluster::storage::StorageClass;
use crate::cluster::{Cluster, Resource, if_allowed};
use crate::domain::binding::SELECTED_NODE;

const NODES: Resource = Resource("/api/v1", "nodes");
const CSI_NODES: Resource = Resource("/apis/storage.k8s.io/v1", "csinodes");

/// The nodes that can reach a volume: those that match any term or, with no terms, all.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Place {
    node_selector_terms: Vec<Term>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Requirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

/// A Node, or a CSINode.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Node {
    metadata: ObjectMeta,
    spec: NodeSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    unschedulable: bool,
    drivers: Option<Vec<Driver>>,
}

#[derive(Deserialize)]
struct Driver {
    name: String,
}

impl Place {
    pub fn of(volume: &Value) -> Place {
        Place::deserialize(&volume["spec"]["nodeAffinity"]["required"]).unwrap_or_default()
    }

    fn is_anywhere(&self) -> bool {
        self.node_selector_terms.is_empty()
    }

    fn has(&self, node: &Node) -> bool {
        let holds = |Requirement { key, operator, values }: &Requirement| {
            let label = node.metadata.labels.get(key);
            match &**operator {
                "In" => label.is_some_and(|label| values.contains(label)),
                "NotIn" => label.is_none_or(|label| !values.contains(label)),
                "DoesNotExist" => label.is_none(),
                _ => label.is_some(),
            }
        };
        self.is_anywhere() || self.node_selector_terms.iter().any(|term| term.match_expressions.iter().all(holds))
    }

    /// Whether one node could reach both.
    pub fn overlaps(&self, other: &Place) -> bool {
        let excludes = |a: &Requirement, b: &Requirement| {
            let is_comparable = a.key == b.key && a.operator == "In" && b.operator == "In";
            is_comparable && !a.values.iter().any(|value| b.values.contains(value))
        };
        let agree = |a: &Term, b: &Term| {
            !a.match_expressions.iter().any(|a| b.match_expressions.iter().any(|b| excludes(a, b)))
        };
        let others = &other.node_selector_terms;
        self.is_anywhere()
            || other.is_anywhere()
            || self.node_selector_terms.iter().any(|a| others.iter().any(|b| agree(a, b)))
    }
}

/// The node to have the volume provisioned for, where no pod chooses one. Without it, a class that binds at once takes
/// the zone from a hash of the claim's name, and one that binds late does nothing.
pub async fn node_for(cluster: &Cluster, held: &Bound, class: &StorageClass, force: bool) -> Result<Option<String>> {
    let (place, name) = (Place::of(&held.volume), ClaimName::of(&held.claim));
    if place.is_anywhere() && !class.binds_late() {
        return Ok(None);
    }
    let remembered = held.claim.annotation(SELECTED_NODE).or(held.claim.annotation(NODE));
    let mut nodes: Vec<Node> = if_allowed(cluster.of(NODES, "").read_all("").await)?.unwrap_or_default();
    if nodes.is_empty() {
        ensure!(
            remembered.is_some() || !class.binds_late(),
            "this StorageClass makes a volume only for a node, and none is known; leave --no-verify out"
        );
        return Ok(remembered.map(String::from));
    }
    let mut served: Vec<Node> = if_allowed(cluster.of(CSI_NODES, "").read_all("").await)?.unwrap_or_default();
    served.retain(|node| node.spec.drivers.iter().flatten().any(|driver| driver.name == class.provisioner));
    let has_driver = |node: &Node| served.iter().any(|other| other.metadata.name == node.metadata.name);
    nodes.retain(|node| place.has(node) && (served.is_empty() || has_driver(node)));
    match nodes.into_iter().min_by_key(|node| (node.spec.unschedulable, Some(&*node.metadata.name) != remembered)) {
        Some(node) => Ok(Some(node.metadata.name)),
        None if class.binds_late() => bail!("no node can reach the volume of {name}, and this class needs one"),
        None if force => Ok(None),
        None => {
            bail!("no node can reach the volume of {name}; add one there, or pass --force to let it leave its zone")
        }
    }
}
