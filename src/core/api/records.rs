//! What we keep of each object. "Snapshot", "content" and "class" cover both families.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Binned, ClaimSpec, Family, Id, Kind, Labels, List, Origin, Selector, Text, Time, Timestamp, Uid, names, text,
};

/// A resourceVersion. Within one kind, a later write has a greater one.
pub type Version = u64;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Object {
    Snapshot(Arc<Snapshot>),
    Content(Arc<Content>),
    Class(Arc<Class>),
    Claim(Arc<Claim>),
    Volume(Arc<Volume>),
    Node(Arc<Node>),
    Unreadable(Arc<Unreadable>),
}

/// One variant of [`Object`].
pub trait Record: Clone + PartialEq + Into<Object> {
    fn of(object: &Object) -> Option<&Self>;
}

macro_rules! records {
    ($($record:ident),*) => {
        impl Object {
            pub fn meta(&self) -> &Meta {
                match self { $(Object::$record(record) => &record.meta),* }
            }
        }
        $(
            impl Record for $record {
                fn of(object: &Object) -> Option<&Self> {
                    if let Object::$record(record) = object { Some(record) } else { None }
                }
            }
            impl From<$record> for Object {
                fn from(record: $record) -> Object {
                    Object::$record(Arc::new(record))
                }
            }
        )*
    };
}
records!(Snapshot, Content, Class, Claim, Volume, Node, Unreadable);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Meta {
    pub id: Id,
    pub uid: Uid,
    pub version: Version,
    pub created: Time,
    pub deleted: Option<Time>,
    pub finalizers: List<Text>,
}

impl Meta {
    /// For an object that is yet to be created. The API server fills in the rest.
    pub fn new(id: Id, finalizers: &[&str]) -> Meta {
        let finalizers = finalizers.iter().copied().map(text::shared).collect();
        Meta { id, uid: Uid::default(), version: 0, created: Time::default(), deleted: None, finalizers }
    }

    pub fn family(&self) -> Family {
        self.id.kind.family()
    }

    pub fn is_terminating(&self) -> bool {
        self.deleted.is_some()
    }

    pub fn has(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|held| &**held == finalizer)
    }

    /// Does nothing to a terminating object, to which the API server lets nobody add a finalizer.
    pub fn add(&mut self, finalizer: &str) {
        if !self.has(finalizer) && !self.is_terminating() {
            self.finalizers = self.finalizers.iter().cloned().chain([text::shared(finalizer)]).collect();
        }
    }

    pub fn remove(&mut self, finalizer: &str) {
        self.finalizers = self.finalizers.iter().filter(|held| &***held != finalizer).cloned().collect();
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Snapshot {
    pub meta: Meta,
    pub owners: List<Owner>,
    pub source: SnapshotSource,
    pub class: Option<Text>,
    pub status: SnapshotStatus,
    /// See [`Origin::of_metadata`]. None while it is ready and not deleted, as nothing is recorded then.
    pub metadata: Option<Text>,
    pub skips_bin: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SnapshotSource {
    Claim(Text),
    Claims(Selector),
    /// An import.
    Content(Text),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SnapshotStatus {
    pub content: Option<Text>,
    pub ready: Option<bool>,
    pub cut_at: Option<Time>,
    /// A Kubernetes quantity.
    pub size: Option<Text>,
    pub error: Option<Text>,
    pub group: Option<Text>,
}

/// An owner reference.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    pub api_version: Text,
    pub kind: Text,
    pub name: Text,
    pub uid: Uid,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_owner_deletion: Option<bool>,
}

impl Snapshot {
    /// With no owners, class, labels or status.
    pub fn new(meta: Meta, source: SnapshotSource) -> Snapshot {
        let (owners, class, status, metadata, skips_bin) = Default::default();
        Snapshot { meta, owners, source, class, status, metadata, skips_bin }
    }

    pub fn is_ready(&self) -> bool {
        self.status.ready == Some(true)
    }

    pub fn is_import(&self) -> bool {
        matches!(self.source, SnapshotSource::Content(_))
    }

    /// The finalizers that we, or upstream's controller, may have put on a snapshot.
    pub fn finalizers(family: Family) -> [&'static str; 3] {
        [family.names().snapshot_finalizer, names::SNAPSHOT_AS_SOURCE, names::SNAPSHOT_IN_GROUP]
    }

    pub fn is_protected(&self) -> bool {
        Snapshot::finalizers(self.meta.family()).iter().any(|finalizer| self.meta.has(finalizer))
    }

    /// Whether we would make a content for this snapshot, were it missing. Not for one that was ever cut: cutting
    /// again would pass off today's data as that day's.
    pub fn is_untaken(&self) -> bool {
        !self.is_import()
            && !self.is_made_by_group()
            && !self.is_ready()
            && self.status.cut_at.is_none()
            && self.content_id().name == self.derived_content_name()
    }

    /// Whether a group made this snapshot. Such a member is never cut by itself.
    pub fn is_made_by_group(&self) -> bool {
        !self.is_import() && (self.group_owner().is_some() || self.status.group.is_some())
    }

    /// Any API version counts: clusters hold references that older controllers wrote.
    pub fn group_owner(&self) -> Option<&Owner> {
        self.owners.iter().find(|owner| {
            &*owner.kind == Kind::Snapshot(Family::Group).name()
                && owner.api_version.split('/').next() == Some(Family::Group.names().api_group)
        })
    }

    pub fn group_id(&self) -> Option<Id> {
        let name = self.group_owner().map(|owner| &owner.name).or(self.status.group.as_ref())?;
        Some(Kind::Snapshot(Family::Group).within(&self.meta.id.namespace, name.clone()))
    }

    /// False for a later group of the same name.
    pub fn belongs_to(&self, group: &Snapshot) -> bool {
        self.group_id().as_ref() == Some(&group.meta.id)
            && self.group_owner().is_none_or(|owner| owner.uid == group.meta.uid)
    }

    pub fn class_id(&self) -> Option<Id> {
        Some(Kind::Class(self.meta.family()).named(self.class.clone()?))
    }

    /// The content that this snapshot names, whether or not that exists or names it back.
    pub fn content_id(&self) -> Id {
        let name = match (&self.source, &self.status.content) {
            (SnapshotSource::Content(name), _) | (_, Some(name)) => name.clone(),
            _ => self.derived_content_name(),
        };
        Kind::Content(self.meta.family()).named(name)
    }

    pub fn derived_content_name(&self) -> Text {
        let hash = self.meta.id.name.strip_prefix(names::MEMBER_PREFIX).filter(|_| self.is_made_by_group());
        let prefix = self.meta.family().names().content_prefix;
        hash.map_or_else(|| format!("{prefix}{}", self.meta.uid), |hash| format!("{prefix}{hash}")).into()
    }

    /// Each names the other, UID included, and they agree on whether this is an import.
    pub fn is_bound_to(&self, content: &Content) -> bool {
        content.snapshot.id == self.meta.id
            && content.snapshot.uid.as_ref() == Some(&self.meta.uid)
            && content.is_import() == self.is_import()
            && content.meta.id == self.content_id()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Content {
    pub meta: Meta,
    pub snapshot: Reference,
    pub driver: Text,
    pub policy: Policy,
    pub class: Option<Text>,
    pub source: ContentSource,
    pub volume_mode: Option<Text>,
    /// The node whose sidecar serves this content, in distributed snapshotting.
    pub node: Option<Text>,
    pub secret: Option<Box<SecretName>>,
    /// The handle of the group that this content was cut with.
    pub member_of: Option<Text>,
    pub being_created: bool,
    pub being_deleted: bool,
    pub nudged: bool,
    pub request: Option<Arc<CreateRequest>>,
    /// Every handle that the driver has answered with, if that is more than one. Each may be on the backend.
    pub answered_handles: List<Text>,
    /// Its class's period in the recycle bin, as it was written.
    pub undelete_for: Option<Text>,
    /// It may be a copy of another's: see [`Content::binned`].
    pub bin_record: Option<Box<Binned>>,
    /// Only ever written. To hold every content's would take more memory than all the rest.
    pub origin: Option<Box<Origin>>,
    pub has_source_claim: bool,
    pub status: ContentStatus,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    pub id: Id,
    pub uid: Option<Uid>,
    /// The object's when the reference was made.
    pub version: Option<Version>,
}

impl Reference {
    pub fn to(meta: &Meta) -> Reference {
        Reference { id: meta.id.clone(), uid: Some(meta.uid.clone()), version: Some(meta.version) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Policy {
    Delete,
    Retain,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ContentSource {
    /// The volume handles to cut: one, or a group's.
    Volumes(List<Text>),
    /// An import, with its members' handles if it is a group.
    Handle { handle: Text, members: List<Text> },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SecretName {
    pub namespace: Text,
    pub name: Text,
}

impl fmt::Display for SecretName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// What makes a repeated create call the same call. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CreateRequest {
    pub name: Text,
    #[serde(default)]
    pub parameters: Parameters,
}

pub type Parameters = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ContentStatus {
    pub handle: Option<Text>,
    pub ready: Option<bool>,
    pub cut_at: Option<Timestamp>,
    pub size: Option<i64>,
    pub error: Option<Text>,
    /// On a single content, the group that it is part of.
    pub group_handle: Option<Text>,
    /// On a group's content.
    pub members: List<Member>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Member {
    pub volume: Text,
    pub handle: Text,
    pub cut_at: Option<Timestamp>,
    pub size: Option<i64>,
    pub ready: bool,
}

impl Content {
    /// With no class, annotations or status.
    pub fn new(meta: Meta, snapshot: Reference, driver: Text, policy: Policy, source: ContentSource) -> Content {
        Content {
            meta,
            snapshot,
            driver,
            policy,
            class: None,
            source,
            volume_mode: None,
            node: None,
            secret: None,
            member_of: None,
            being_created: false,
            being_deleted: false,
            nudged: false,
            request: None,
            answered_handles: List::default(),
            undelete_for: None,
            bin_record: None,
            origin: None,
            has_source_claim: false,
            status: ContentStatus::default(),
        }
    }

    pub fn is_ready(&self) -> bool {
        self.status.ready == Some(true)
    }

    pub fn is_import(&self) -> bool {
        matches!(self.source, ContentSource::Handle { .. })
    }

    /// An unbound import that we keep from upstream's sidecar for now. A copy in another cluster has another UID.
    pub fn is_bound_to_itself(&self) -> bool {
        self.is_import() && self.snapshot.uid.as_ref() == Some(&self.meta.uid)
    }

    /// Whether no snapshot has taken it.
    pub fn is_unbound(&self) -> bool {
        self.snapshot.uid.is_none() || self.is_bound_to_itself()
    }

    pub fn is_protected(&self) -> bool {
        self.meta.has(self.finalizer())
    }

    pub fn protect(&mut self) {
        self.meta.add(self.finalizer());
    }

    pub fn release(&mut self) {
        self.meta.remove(self.finalizer());
    }

    pub fn finalizer(&self) -> &'static str {
        self.meta.family().names().content_finalizer
    }

    pub fn class_id(&self) -> Option<Id> {
        Some(Kind::Class(self.meta.family()).named(self.class.clone()?))
    }

    /// Empty for an import.
    pub fn volumes(&self) -> &[Text] {
        match &self.source {
            ContentSource::Volumes(volumes) => volumes,
            ContentSource::Handle { .. } => &[],
        }
    }

    /// The backend snapshot's ID. An import's is the immutable one in its spec.
    pub fn handle(&self) -> Option<&Text> {
        match &self.source {
            ContentSource::Handle { handle, .. } => Some(handle),
            ContentSource::Volumes(_) => self.status.handle.as_ref(),
        }
    }

    /// Its handle last, after any that the driver answered with before.
    pub fn handles(&self) -> impl Iterator<Item = &Text> {
        self.answered_handles.iter().filter(|other| Some(*other) != self.handle()).chain(self.handle())
    }

    /// The handle of the group that this content is part of. On an import the annotation may be a stale copy.
    pub fn group_handle(&self) -> Option<&Text> {
        self.status.group_handle.as_ref().or(self.member_of.as_ref().filter(|_| !self.is_import()))
    }

    /// Whether a create call of its own makes this content's backend snapshot.
    pub fn is_cut_by_call(&self) -> bool {
        !self.is_import() && self.group_handle().is_none()
    }

    /// Whether the backend may hold a snapshot whose handle nobody knows.
    pub fn has_call_in_doubt(&self) -> bool {
        self.is_cut_by_call() && self.being_created && self.status.handle.is_none()
    }

    /// Whether it, or its snapshot, has been deleted.
    pub fn is_leaving(&self) -> bool {
        self.being_deleted || self.meta.is_terminating()
    }

    pub fn is_dynamic_group(&self) -> bool {
        self.meta.family() == Family::Group && !self.is_import()
    }

    /// Whether this is a group that was stored as v1beta1, whose member list no later version shows.
    pub fn lacks_member_list(&self) -> bool {
        self.is_dynamic_group() && self.status.handle.is_some() && self.status.members.is_empty()
    }

    /// Whether `members` has exactly one entry for each volume of a dynamic group.
    pub fn is_covered_by(&self, members: &[Member]) -> bool {
        let mut listed: Vec<_> = members.iter().map(|member| &member.volume).collect();
        let mut wanted: Vec<_> = self.volumes().iter().collect();
        listed.sort();
        wanted.sort();
        wanted.dedup();
        listed == wanted
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Class {
    pub meta: Meta,
    pub driver: Text,
    pub policy: Policy,
    pub parameters: Parameters,
    pub is_default: bool,
    /// The period in the recycle bin, as it was written.
    pub undelete_for: Option<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Claim {
    pub meta: Meta,
    pub labels: Labels,
    pub spec: ClaimSpec,
    pub phase: ClaimPhase,
    /// The snapshot that it still needs: see [`restore`](super::restore).
    pub restores: Option<Box<Id>>,
    pub nudged: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ClaimPhase {
    Pending,
    Bound { volume: Text },
    Lost,
}

impl Claim {
    pub fn new(meta: Meta, labels: Labels, phase: ClaimPhase) -> Claim {
        Claim { meta, labels, spec: ClaimSpec::default(), phase, restores: None, nudged: false }
    }

    pub fn restores(&self) -> Option<&Id> {
        self.restores.as_deref()
    }

    pub fn volume_id(&self) -> Option<Id> {
        match &self.phase {
            ClaimPhase::Bound { volume } => Some(Kind::Volume.named(volume.clone())),
            ClaimPhase::Pending | ClaimPhase::Lost => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Volume {
    pub meta: Meta,
    pub csi: Option<CsiVolume>,
    pub mode: Option<Text>,
    pub claim: Option<Reference>,
    /// A node can reach the volume if it matches any of these.
    pub nodes: List<Selector>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CsiVolume {
    pub driver: Text,
    pub handle: Text,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub meta: Meta,
    /// With `metadata.name` as one more label, so that one selector covers labels and fields.
    pub labels: Labels,
}

/// An object that exists but makes no sense to us. It must never pass for a deleted one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Unreadable {
    pub meta: Meta,
    pub why: Text,
    /// The claim that it seems to be a snapshot of.
    pub claim: Option<Id>,
}
