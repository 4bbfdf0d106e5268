//! What a swap of volumes writes down before it changes anything, so that any later run can finish it or take it back.
//!
//! This is a stored format: see docs/stored-format.md.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result};
use api::keys::PREVIOUS_UIDS;
use api::origin::{outlives_binding, predecessors};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::order::Order;
use crate::cluster::ObjectExt;
use crate::cluster::storage::{ClaimExt, Pv, Pvc, RETAIN, RawSpec, WholeClaim, set_size};
use crate::domain::binding::SELECTED_NODE;
use crate::domain::lineage::{self, FIRST_CREATED};
use crate::domain::managers;
use crate::domain::owners::{self, Owner};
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
pub const VOLUME_ORIGIN: &str = "snapshot-controller/holds";
/// On a kept claim: the name of the PVC that had its volume, and until when.
pub const KEPT_FOR: &str = "snapshot-controller/kept-for";
pub const KEPT_SINCE: &str = "snapshot-controller/kept-since";
/// On a claim: the node that an earlier claim of its name was provisioned for.
pub const NODE: &str = "snapshot-controller/node";
/// On a claim: the same for all that were swapped together.
pub const SWAPPED_WITH: &str = "snapshot-controller/swapped-with";
/// On a claim: their names, with commas between them.
pub const SWAPPED_CLAIMS: &str = "snapshot-controller/swapped-claims";
/// On a claim: the group that they all were rolled back to, if the command named it.
pub const GROUP: &str = "snapshot-controller/rolled-back-to-group";
/// On a new claim until it is bound: a number whose change has the binder look at it again.
pub const NUDGE: &str = "snapshot-controller/binder-nudge";
/// The annotations that describe a claim's volume, and so are replaced when the volume is.
const MARKS: [&str; 6] = [KEPT_CLAIM, ROLLED_BACK_TO, VOLUME_ORIGIN, SWAPPED_WITH, SWAPPED_CLAIMS, GROUP];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    pub claim: ClaimName,
    pub snapshot: Option<String>,
    /// The one that is to come under its name.
    pub volume: String,
}

/// One volume's way from one claim to another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Template {
    #[serde(flatten)]
    pub name: ClaimName,
    /// Of the claim that this was copied from. Where that still exists, it needs no change.
    pub uid: Option<String>,
    pub role: Option<Role>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub owners: Vec<Owner>,
    pub managers: Vec<ManagedFieldsEntry>,
    pub spec: RawSpec,
    /// The size to ask for once it is bound, as its volume is smaller than it had.
    #[serde(rename = "expandTo")]
    pub expand_to: Option<String>,
}

impl ClaimName {
    pub fn new(namespace: &str, name: &str) -> ClaimName {
        ClaimName { namespace: namespace.into(), name: name.into() }
    }

    pub fn of(claim: &Pvc) -> ClaimName {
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

    pub fn on(volume: &Pv) -> Result<Option<Record>> {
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
    pub fn catch_up(&mut self, claim: &WholeClaim, capacity: &str) {
        let [incoming, outgoing] = &mut self.moves[..] else { return };
        let now = Template::of(claim);
        if !self.aborted && !claim.is_terminating() && now.uid == outgoing.from.uid && now != outgoing.from {
            let is_mark = |(key, _): &(String, String)| MARKS.contains(&&**key);
            let marks = incoming.to.annotations.clone().into_iter().filter(is_mark);
            incoming.to = now.successor(marks, incoming.to.spec.typed().storage_class_name, capacity);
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
    pub fn of(claim: &WholeClaim) -> Template {
        let (mut labels, mut annotations) = (claim.labels().clone(), claim.annotations().clone());
        labels.remove(ROLE);
        annotations.retain(|key, _| outlives_binding(key) && key != NUDGE);
        annotations.retain(|key, _| key != PREVIOUS_UIDS || predecessors(&claim.metadata).is_some());
        annotations.extend(claim.annotation(SELECTED_NODE).map(|node| (NODE.into(), node.into())));
        annotations.extend(lineage::first_created(claim).map(|time| (FIRST_CREATED.into(), time.to_string())));
        // The rest of the spec stays, or a GitOps tool would replace the claim. But CDI would fill the volume again.
        let mut spec = claim.raw_spec.clone();
        if spec.typed().data_source_ref.is_some_and(|source| source.api_group.as_deref() == Some(CDI)) {
            spec = without_source(spec);
        }
        let mut template = Template {
            name: ClaimName::of(claim),
            uid: Some(claim.uid().into()),
            role: claim.role().filter(|role| *role != Role::RollingBack),
            labels,
            annotations,
            // A pod owns a claim only in order to take it along when it goes.
            owners: owners::all_of(&claim.metadata).iter().filter(|owner| owner.kind != "Pod").cloned().collect(),
            managers: managers::others_of(&claim.metadata),
            spec,
            expand_to: None,
        };
        if let Some(owner) = template.data_volume() {
            template.annotations.insert(POPULATED_FOR.into(), owner.into());
        }
        template.replaces(claim.uid());
        template
    }

    /// One with the name, the labels, the annotations and the spec of `claim`, but no data source.
    pub fn plain(claim: &Pvc) -> Template {
        let Template { name, labels, spec, .. } = Template::of(&claim.clone().into());
        let annotations = claim.annotations().clone();
        Template { name, labels, annotations, spec: without_source(spec), ..Template::default() }
    }

    /// The same claim for a volume of that class and capacity.
    pub fn successor(
        &self,
        marks: impl Iterator<Item = (String, String)>,
        class: Option<String>,
        capacity: &str,
    ) -> Template {
        let mut new = Template { uid: None, ..self.clone() };
        new.annotations.retain(|key, _| !MARKS.contains(&&**key));
        new.annotations.extend(marks);
        new.spec.edit(|spec| spec.storage_class_name = class);
        let new = new.within(capacity);
        Template { expand_to: (new.size() != self.size()).then(|| self.size()), ..new }
    }

    /// A reserved volume is bound unchecked, and a claim must not promise more than its volume has.
    pub fn within(mut self, capacity: &str) -> Template {
        if quantity::bytes(capacity) < quantity::bytes(&self.size()) {
            self.spec.edit(|spec| set_size(spec, capacity));
        }
        self
    }

    pub fn size(&self) -> String {
        self.spec.typed().size().into()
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
        annotations.extend(self.annotations.get(VOLUME_ORIGIN).map(|origin| (VOLUME_ORIGIN.into(), origin.clone())));
        let spec = without_source(self.spec.clone());
        Template { name, role: Some(Role::Kept), labels, annotations, spec, ..Template::default() }
    }

    fn replaces(&mut self, uid: &str) {
        let uids = self.annotations.entry(PREVIOUS_UIDS.into()).or_default();
        *uids = if uids.is_empty() { uid.into() } else { format!("{uids},{uid}") };
    }

    /// The labels and annotations that `claim` lacks. One that somebody else has made may have newer values.
    pub fn missing_on(&self, claim: &Pvc) -> [BTreeMap<String, String>; 2] {
        [(claim.labels(), &self.labels), (claim.annotations(), &self.annotations)].map(|(present, wanted)| {
            let lacks = |(key, value): &(String, String)| {
                present.get(key).is_none_or(|other| other != value && key.starts_with("snapshot-controller/"))
            };
            wanted.clone().into_iter().filter(lacks).collect()
        })
    }

    pub fn describes(&self, claim: &Pvc) -> bool {
        let is_whole = self.missing_on(claim).iter().all(BTreeMap::is_empty);
        self.uid.as_deref() == Some(claim.uid()) || (is_whole && !managers::is_managed_by_us(&claim.metadata))
    }

    /// Without the owners: the request may arrive late, after one of them has gone.
    pub fn manifest(&self, volume: &str) -> WholeClaim {
        let (mut labels, mut spec) = (self.labels.clone(), self.spec.clone());
        labels.insert(ROLE.into(), self.role.unwrap_or(Role::RollingBack).as_str().into());
        spec.edit(|spec| spec.volume_name = Some(volume.into()));
        let metadata = ObjectMeta {
            namespace: Some(self.name.namespace.clone()),
            name: Some(self.name.name.clone()),
            labels: Some(labels),
            annotations: Some(self.annotations.clone()),
            ..ObjectMeta::default()
        };
        WholeClaim::new(metadata, spec)
    }
}

fn without_source(mut spec: RawSpec) -> RawSpec {
    spec.edit(|spec| (spec.data_source, spec.data_source_ref) = (None, None));
    spec
}

const CDI: &str = "cdi.kubevirt.io";
/// Makes CDI adopt a claim as it is.
const POPULATED_FOR: &str = "cdi.kubevirt.io/storage.populatedFor";
