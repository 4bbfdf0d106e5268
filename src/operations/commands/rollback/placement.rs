//! Keeps a PVC's new volume where the old one is, so that its pod can still run beside its other volumes.

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1::{Node, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm};
use k8s_openapi::api::storage::v1::CSINode;

use super::checks::Bound;
use super::record::{ClaimName, NODE};
use crate::cluster::storage::{StorageClass, VolumeExt, binds_late};
use crate::cluster::{Cluster, ObjectExt, if_allowed};
use crate::domain::binding::SELECTED_NODE;

fn requirements(term: &NodeSelectorTerm) -> impl Iterator<Item = &NodeSelectorRequirement> {
    term.match_expressions.iter().flatten()
}

fn lists(requirement: &NodeSelectorRequirement, value: &str) -> bool {
    requirement.values.iter().flatten().any(|listed| listed == value)
}

fn selects(selector: &NodeSelector, node: &Node) -> bool {
    let is_met = |requirement: &NodeSelectorRequirement| {
        let label = node.label(&requirement.key);
        match &*requirement.operator {
            "In" => label.is_some_and(|label| lists(requirement, label)),
            "NotIn" => label.is_none_or(|label| !lists(requirement, label)),
            "DoesNotExist" => label.is_none(),
            _ => label.is_some(),
        }
    };
    selector.node_selector_terms.iter().any(|term| requirements(term).all(is_met))
}

/// Whether one node could match both.
pub fn overlap(one: &NodeSelector, other: &NodeSelector) -> bool {
    let excludes = |a: &NodeSelectorRequirement, b: &NodeSelectorRequirement| {
        a.key == b.key && a.operator == "In" && b.operator == "In" && !a.values.iter().flatten().any(|it| lists(b, it))
    };
    let agree = |a, b| !requirements(a).any(|a| requirements(b).any(|b| excludes(a, b)));
    one.node_selector_terms.iter().any(|a| other.node_selector_terms.iter().any(|b| agree(a, b)))
}

/// The node to have the volume provisioned for, where no pod chooses one. Without it, a class that binds at once takes
/// the zone from a hash of the claim's name, and one that binds late does nothing.
pub async fn node_for(cluster: &Cluster, current: &Bound, class: &StorageClass, force: bool) -> Result<Option<String>> {
    let (place, name) = (current.volume.nodes(), ClaimName::of(&current.claim));
    if place.is_none() && !binds_late(class) {
        return Ok(None);
    }
    let remembered = current.claim.annotation(SELECTED_NODE).or(current.claim.annotation(NODE));
    let mut nodes = if_allowed(cluster.api::<Node>("").list("").await)?.unwrap_or_default();
    if nodes.is_empty() {
        ensure!(
            remembered.is_some() || !binds_late(class),
            "this StorageClass makes a volume only for a node, and none is known; leave --no-verify out"
        );
        return Ok(remembered.map(String::from));
    }
    let mut served = if_allowed(cluster.api::<CSINode>("").list("").await)?.unwrap_or_default();
    served.retain(|node| node.spec.drivers.iter().any(|driver| driver.name == class.provisioner));
    let has_driver = |node: &Node| served.is_empty() || served.iter().any(|other| other.name() == node.name());
    nodes.retain(|node| place.is_none_or(|place| selects(place, node)) && has_driver(node));
    let is_cordoned = |node: &Node| node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
    match nodes.iter().min_by_key(|node| (is_cordoned(node), Some(node.name()) != remembered)) {
        Some(node) => Ok(Some(node.name().into())),
        None if binds_late(class) => bail!("no node can reach the volume of {name}, and this class needs one"),
        None if force => Ok(None),
        None => {
            bail!("no node can reach the volume of {name}; add one there, or pass --force to let it leave its zone")
        }
    }
}
