//! Which object, and what the API calls its kind.

use std::fmt;

use super::{Family, Text, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Snapshot(Family),
    Content(Family),
    Class(Family),
    Claim,
    Volume,
    Node,
}

/// The version of the group API in use. The two have the same schema.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum GroupApiVersion {
    #[default]
    V1,
    V1Beta2,
}

impl Kind {
    /// The kind's name in manifests, and its resource in URLs and roles.
    const fn words(self) -> (&'static str, &'static str) {
        match self {
            Kind::Snapshot(Family::Single) => ("VolumeSnapshot", "volumesnapshots"),
            Kind::Content(Family::Single) => ("VolumeSnapshotContent", "volumesnapshotcontents"),
            Kind::Class(Family::Single) => ("VolumeSnapshotClass", "volumesnapshotclasses"),
            Kind::Snapshot(Family::Group) => ("VolumeGroupSnapshot", "volumegroupsnapshots"),
            Kind::Content(Family::Group) => ("VolumeGroupSnapshotContent", "volumegroupsnapshotcontents"),
            Kind::Class(Family::Group) => ("VolumeGroupSnapshotClass", "volumegroupsnapshotclasses"),
            Kind::Claim => ("PersistentVolumeClaim", "persistentvolumeclaims"),
            Kind::Volume => ("PersistentVolume", "persistentvolumes"),
            Kind::Node => ("Node", "nodes"),
        }
    }

    /// The three kinds that a family's CRDs define.
    pub const fn of_family(family: Family) -> [Kind; 3] {
        [Kind::Snapshot(family), Kind::Content(family), Kind::Class(family)]
    }

    pub const fn name(self) -> &'static str {
        self.words().0
    }

    pub const fn resource(self) -> &'static str {
        self.words().1
    }

    /// The core kinds count as single: they exist without the group API.
    pub const fn family(self) -> Family {
        match self {
            Kind::Snapshot(family) | Kind::Content(family) | Kind::Class(family) => family,
            Kind::Claim | Kind::Volume | Kind::Node => Family::Single,
        }
    }

    pub const fn api_version(self, groups: GroupApiVersion) -> &'static str {
        match (self, self.family(), groups) {
            (Kind::Claim | Kind::Volume | Kind::Node, ..) => "v1",
            (_, Family::Single, _) => "snapshot.storage.k8s.io/v1",
            (_, Family::Group, GroupApiVersion::V1) => "groupsnapshot.storage.k8s.io/v1",
            (_, Family::Group, GroupApiVersion::V1Beta2) => "groupsnapshot.storage.k8s.io/v1beta2",
        }
    }

    /// An object of a kind that has no namespaces.
    pub fn named(self, name: impl Into<Text>) -> Id {
        self.within(&Text::default(), name)
    }

    pub fn within(self, namespace: &Text, name: impl Into<Text>) -> Id {
        Id { kind: self, namespace: namespace.clone(), name: name.into() }
    }

    pub fn everywhere(self) -> Scope {
        Scope { kind: self, namespace: Text::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    pub kind: Kind,
    /// Empty for a kind that has no namespaces.
    pub namespace: Text,
    pub name: Text,
}

impl Id {
    /// The objects of `kind` in this object's namespace.
    pub fn neighbours(&self, kind: Kind) -> Scope {
        Scope { kind, namespace: self.namespace.clone() }
    }

    /// Whether an object can have this name. Users write names into specs, and those must not steer a request.
    pub fn is_valid(&self) -> bool {
        let namespaced = matches!(self.kind, Kind::Snapshot(_) | Kind::Claim);
        text::is_dns_subdomain(&self.name) && (!namespaced || text::is_dns_label(&self.namespace))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.kind.name(), self.namespace, self.name)
    }
}

/// The objects of one kind, in one namespace or (if that is empty) everywhere.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scope {
    pub kind: Kind,
    pub namespace: Text,
}

impl Scope {
    pub fn contains(&self, id: &Id) -> bool {
        id.kind == self.kind && (self.namespace.is_empty() || id.namespace == self.namespace)
    }
}
