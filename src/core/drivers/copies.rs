//! Copies that a backend makes after CreateVolume has answered, so while the new volume's claim is already bound.

use std::collections::BTreeSet;
use std::fmt;

use crate::api::{List, Text};

/// A driver's custom resource for its volumes.
#[derive(Debug)]
pub struct VolumeApi {
    pub group: &'static str,
    pub version: &'static str,
    pub resource: &'static str,
}

impl VolumeApi {
    /// The RBAC rule that allows listing them.
    pub fn rule(&self) -> String {
        format!("{{apiGroups: [{}], resources: [{}], verbs: [list]}}", self.group, self.resource)
    }
}

/// As kubectl takes it.
impl fmt::Display for VolumeApi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.resource, self.group)
    }
}

pub struct BackendVolume {
    /// Its CSI volume handle.
    pub handle: Text,
    /// None if it was made empty, or has all its data.
    pub copy: Option<VolumeCopy>,
}

/// A copy that has not ended well.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct VolumeCopy {
    /// The handle of the volume that is being filled.
    pub volume: Text,
    /// The canonical handle of the snapshot that it reads. None for a clone of a volume.
    pub snapshot: Option<Text>,
    /// The handle of the volume that it reads, or inside which that snapshot is kept.
    pub source_volume: Option<Text>,
    pub state: CopyState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CopyState {
    /// Or waiting to begin.
    Running,
    /// The last try failed, and the backend will make another.
    Retrying,
    /// For good.
    Failed,
}

/// What a list of a driver's volumes showed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Copies {
    Seen(List<VolumeCopy>),
    /// The API server, although it is ready, forbids us the list or does not serve it.
    Hidden {
        is_forbidden: bool,
    },
}

impl Copies {
    /// `volumes` are all of one driver's.
    pub fn among(volumes: &[BackendVolume]) -> Copies {
        let present: BTreeSet<_> = volumes.iter().map(|volume| &volume.handle).collect();
        let settle = |mut copy: VolumeCopy| {
            if copy.state == CopyState::Retrying && copy.source_volume.iter().any(|source| !present.contains(source)) {
                copy.state = CopyState::Failed;
            }
            copy
        };
        Copies::Seen(volumes.iter().filter_map(|volume| volume.copy.clone()).map(settle).collect())
    }

    pub fn seen(&self) -> &[VolumeCopy] {
        match self {
            Copies::Seen(copies) => copies,
            Copies::Hidden { .. } => &[],
        }
    }

    /// Those that still need their source.
    pub fn unfinished(&self) -> impl Iterator<Item = &VolumeCopy> {
        self.seen().iter().filter(|copy| copy.state != CopyState::Failed)
    }
}
