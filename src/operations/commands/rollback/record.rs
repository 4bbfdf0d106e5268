//! What a swap of volumes writes down before it changes anything, so that any later run can finish it or take it back.
//!
//! This is a stored format: see docs/stored-format.md.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::order::Order;
use crate::cluster::json::Fields;
use crate::domain::binding::SELECTED_NODE;
use crate::domain::lineage::{self, FIRST_CREATED};
use crate::domain::managers::{self, Manager};
use crate::domain::owners::Owner;
use crate::domain::provenance::{PREVIOUS_UIDS, SUCCESSOR_UID};
use crate::domain::role::{ROLE, Role};
use crate::domain::scratch::Extras;
use crate::support::quantity;

/// On each PV of an unfinished swap: a [`Record`].
pub const RECORD: &str = "snapshot-controller/rollback";
/// On a claim: the claim that keeps the volume which it had before.
pub const KEPT_CLAIM: &str = "snapshot-controller/kept-claim";
/// On a claim: the snapshot that its volume was restored from.
pub const ROLLED_BACK_TO: &str = "snapshot-controller/rolled-back-to";
/// On a claim and on a kept one: where its volume came from, in words.
pub const HOLDS: &str = "snapshot-controller/holds";
/// On a kept claim: the name of the PVC that had its volume, and until when.
pub const KEPT_FOR: &str = "snapshot-controller/kept-for";
pub const KEPT_SINCE: &str = "snapshot-controller/kept-since";
/// On a claim: the node that an earlier claim of its name was provisioned for.
pub const NODE: &str = "snapshot-controller/node";
/// On a claim: the same for all that were swapped together.
pub const SWAPPED_WITH: &str = "snapshot-controller/swapped-with";
/// What a swap says of the volume on its claim, and so must not pass on to another volume's.
const MARKS: [&str; 4] = [KEPT_CLAIM, ROLLED_BACK_TO, HOLDS, SWAPPED_WITH];

pub const RETAIN: &str = "Retain";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The claim that the user named.
    pub claim: ClaimName,
    /// None for an undo.
    pub snapshot: Option<String>,
    /// If so, `moves` already lead back.
    pub aborted: bool,
    /// First the volume that was to come under the claim's name, and then the one that had it, if any.
    pub moves: Vec<Move>,
    /// None in the records of earlier releases.
    #[serde(default)]
    pub order: Option<Order>,
    /// If several PVCs are swapped together, all of them.
    #[serde(default)]
    pub peers: Vec<Peer>,
    /// The UID of a claim that had the incoming volume under the PVC's name, and has been deleted.
    #[serde(default)]
    pub used_by: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Peer {
    pub claim: ClaimName,
    pub snapshot: Option<String>,
    /// The one that is to come under its name.
    pub volume: String,
}

/// One volume's way from one claim to another.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Move {
    pub volume: String,
    /// As it was. See [`Record::final_policy`].
    pub reclaim_policy: String,
    pub from: Template,
    pub to: Template,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ClaimName {
    pub namespace: String,
    pub name: String,
}

/// What it takes to make a claim, or to make it again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Template {
    #[serde(flatten)]
    pub name: ClaimName,
    /// Of the claim that this was taken from, if that may stay as it is.
    pub uid: Option<String>,
    pub role: Option<Role>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub owners: Vec<Owner>,
    pub managers: Vec<Manager>,
    pub spec: Value,
    /// The size to ask for once it is bound, as its volume is smaller than it had.
    #[serde(rename = "expandTo")]
    pub expand_to: Option<String>,
}

impl ClaimName {
    pub fn new(namespace: &str, name: &str) -> ClaimName {
        ClaimName { namespace: namespace.into(), name: name.into() }
    }

    pub fn of(claim: &Value) -> ClaimName {
        ClaimName::new(claim.namespace(), claim.name())
    }
}

impl fmt::Display for ClaimName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PVC {}/{}", self.namespace, self.name)
    }
}

impl Record {
    pub fn new(claim: ClaimName, snapshot: Option<&str>, moves: Vec<Move>, order: &Order) -> Record {
        let (snapshot, order) = (snapshot.map(String::from), Some(order.clone()));
        Record { claim, snapshot, aborted: false, moves, order, peers: Vec::new(), used_by: None }
    }

    pub fn as_peer(&self) -> Option<Peer> {
        let volume = self.moves.first()?.volume.clone();
        Some(Peer { claim: self.claim.clone(), snapshot: self.snapshot.clone(), volume })
    }

    pub fn involves(&self, claim: &ClaimName) -> bool {
        self.claim == *claim || self.peers.iter().any(|peer| peer.claim == *claim)
    }

    pub fn on(volume: &Value) -> Result<Option<Record>> {
        let record = volume.annotation(RECORD).map(serde_json::from_str).transpose();
        record.with_context(|| format!("the annotation {RECORD} of PersistentVolume {} cannot be read", volume.name()))
    }

    /// The moves, beginning with the one that ends under the claim's name.
    pub fn in_order(&self) -> Vec<&Move> {
        if self.aborted { self.moves.iter().rev().collect() } else { self.moves.iter().collect() }
    }

    pub fn names(&self) -> impl Iterator<Item = &ClaimName> {
        self.moves.iter().flat_map(|step| [&step.from.name, &step.to.name])
    }

    /// The volume that takes another's place is retained if either was.
    pub fn final_policy<'a>(&'a self, step: &'a Move) -> &'a str {
        let is_incoming = self.moves.first() == Some(step) && step.to.uid.is_none();
        let is_retained = is_incoming && self.moves.iter().any(|other| other.reclaim_policy == RETAIN);
        if is_retained { RETAIN } else { &step.reclaim_policy }
    }

    /// Takes in what has been changed on the claim since it was recorded, which may be days ago. `capacity` is the
    /// incoming volume's.
    pub fn catch_up(&mut self, claim: &Value, capacity: &str) {
        let [incoming, outgoing] = &mut self.moves[..] else { return };
        let now = Template::of(claim);
        if !self.aborted && !claim.is_terminating() && now.uid == outgoing.from.uid && now != outgoing.from {
            let is_mark = |(key, _): &(String, String)| MARKS.contains(&&**key);
            let marks = incoming.to.annotations.clone().into_iter().filter(is_mark);
            incoming.to = now.successor(marks, &incoming.to.spec["storageClassName"], capacity);
            outgoing.from = now;
        }
    }

    /// The way back. `used_by` is the UID of a claim through which a pod may have written to the incoming volume: such
    /// a volume is kept, where it would have gone back to its scratch claim to be deleted.
    pub fn reversed(&self, used_by: Option<&str>) -> Record {
        let mut back = Record { aborted: true, ..self.clone() };
        for step in &mut back.moves {
            std::mem::swap(&mut step.from, &mut step.to);
        }
        if let (Some(uid), [incoming, rest @ ..]) = (used_by, &mut back.moves[..]) {
            if incoming.to.role == Some(Role::Scratch) {
                incoming.to = incoming.from.kept(uid, &self.order.clone().unwrap_or_default().pod.extras);
            }
            rest.iter_mut().for_each(|outgoing| outgoing.to.replaces(uid));
        }
        back
    }
}

impl Template {
    /// One that could stand in for `claim`.
    pub fn of(claim: &Value) -> Template {
        let (metadata, mut spec) = (&claim["metadata"], claim["spec"].clone());
        let map = |field: &str| BTreeMap::<String, String>::deserialize(&metadata[field]).unwrap_or_default();
        let (mut labels, mut annotations) = (map("labels"), map("annotations"));
        labels.remove(ROLE);
        annotations.retain(|key, _| outlives_binding(key));
        annotations.retain(|key, _| key != PREVIOUS_UIDS || lineage::predecessors(claim).is_some());
        annotations.extend(claim.annotation(SELECTED_NODE).map(|node| (NODE.into(), node.into())));
        annotations.extend(lineage::first_created(claim).map(|time| (FIRST_CREATED.into(), time.into())));
        // The rest of the spec stays, or a GitOps tool would replace the claim. But CDI would fill the volume again.
        if spec["dataSourceRef"]["apiGroup"] == CDI {
            spec = without_source(spec);
        }
        // A pod owns a claim only in order to take it along when it goes.
        let owners = Owner::all_of(claim).into_iter().filter(|owner| owner.kind != "Pod").collect();
        let mut template = Template {
            name: ClaimName::of(claim),
            uid: Some(claim.uid().into()),
            role: Role::of(claim).filter(|role| *role != Role::RollingBack),
            labels,
            annotations,
            owners,
            managers: Manager::others_of(claim),
            spec,
            expand_to: None,
        };
        if let Some(owner) = template.data_volume() {
            template.annotations.insert(POPULATED_FOR.into(), owner.into());
        }
        template.replaces(claim.uid());
        template
    }

    /// One with the name, the labels, the annotations and the spec of `manifest`, but no data source.
    pub fn plain(manifest: &Value) -> Template {
        let Template { name, labels, spec, .. } = Template::of(manifest);
        let annotations = Deserialize::deserialize(&manifest["metadata"]["annotations"]).unwrap_or_default();
        Template { name, labels, annotations, spec: without_source(spec), ..Template::default() }
    }

    /// The same claim for a volume of that class and capacity.
    pub fn successor(&self, marks: impl Iterator<Item = (String, String)>, class: &Value, capacity: &str) -> Template {
        let mut new = Template { uid: None, ..self.clone() };
        new.annotations.retain(|key, _| !MARKS.contains(&&**key));
        new.annotations.extend(marks);
        new.spec["storageClassName"] = class.clone();
        let new = new.within(capacity);
        Template { expand_to: (new.size() != self.size()).then(|| self.size().into()), ..new }
    }

    /// A reserved volume is bound unchecked, and a claim must not promise more than its volume has.
    pub fn within(mut self, capacity: &str) -> Template {
        if quantity::bytes(capacity) < quantity::bytes(self.size()) {
            self.spec["resources"]["requests"]["storage"] = capacity.into();
        }
        self
    }

    pub fn size(&self) -> &str {
        self.spec.text("/resources/requests/storage")
    }

    /// The CDI DataVolume that owns it.
    pub fn data_volume(&self) -> Option<&str> {
        Some(&self.owners.iter().find(|owner| owner.kind == "DataVolume" && owner.api_version.starts_with(CDI))?.name)
    }

    /// A claim for the volume of this one, whose UID is `uid`, with nothing by which a selector or a pruner could
    /// take it.
    pub fn kept(&self, uid: &str, extras: &Extras) -> Template {
        let name = ClaimName::new(&self.name.namespace, &Role::Kept.name_for(&self.name.name, uid));
        let Extras { labels, mut annotations } = extras.clone();
        annotations.insert(KEPT_FOR.into(), self.name.name.clone());
        annotations.extend(self.annotations.get(HOLDS).map(|holds| (HOLDS.into(), holds.clone())));
        let spec = without_source(self.spec.clone());
        Template { name, role: Some(Role::Kept), labels, annotations, spec, ..Template::default() }
    }

    fn replaces(&mut self, uid: &str) {
        let uids = self.annotations.entry(PREVIOUS_UIDS.into()).or_default();
        *uids = if uids.is_empty() { uid.into() } else { format!("{uids},{uid}") };
    }

    /// The labels and annotations that `claim` lacks. One that somebody else has made may have newer values.
    pub fn missing_on(&self, claim: &Value) -> [BTreeMap<String, String>; 2] {
        [("labels", &self.labels), ("annotations", &self.annotations)].map(|(field, wanted)| {
            let lacks = |(key, value): &(String, String)| match claim["metadata"][field][key].as_str() {
                Some(other) => other != value && key.starts_with("snapshot-controller/"),
                None => true,
            };
            wanted.clone().into_iter().filter(lacks).collect()
        })
    }

    pub fn describes(&self, claim: &Value) -> bool {
        let is_whole = self.missing_on(claim).iter().all(BTreeMap::is_empty);
        self.uid.as_deref() == Some(claim.uid()) || (is_whole && !managers::is_with_us(claim))
    }

    /// Without the owners: the request may arrive late, after one of them has gone.
    pub fn manifest(&self, volume: &str) -> Value {
        let mut claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "spec": self.spec});
        claim["spec"]["volumeName"] = volume.into();
        claim["metadata"] = json!({
            "namespace": self.name.namespace,
            "name": self.name.name,
            "labels": self.labels,
            "annotations": self.annotations,
        });
        claim["metadata"]["labels"][ROLE] = json!(self.role.unwrap_or(Role::RollingBack));
        claim
    }
}

fn without_source(mut spec: Value) -> Value {
    spec.as_object_mut().into_iter().for_each(|spec| spec.retain(|field, _| !field.starts_with("dataSource")));
    spec
}

const CDI: &str = "cdi.kubevirt.io";
/// Makes CDI adopt a claim as it is.
const POPULATED_FOR: &str = "cdi.kubevirt.io/storage.populatedFor";

/// False for the notes that the binder, the provisioner, the resizer and CDI keep on their work for one claim. Copied,
/// they would make the new claim Lost, or have its volume filled again.
pub fn outlives_binding(annotation: &str) -> bool {
    match annotation.split_once('/') {
        Some(("pv.kubernetes.io" | "volume.kubernetes.io", _)) => false,
        Some(("volume.beta.kubernetes.io", name)) => name != "storage-provisioner",
        Some((CDI, name)) => name == "storage.contentType",
        _ => annotation != SUCCESSOR_UID,
    }
}
