//! Which snapshots count against each other: those of the same data, kept in the same way. In doubt, none do.

use jiff::Timestamp;

use crate::attempt::State;
use crate::clock::Times;

/// A snapshot or a group, as far as the caller can see it.
#[derive(Clone, Debug)]
pub struct Snapshot<'a> {
    /// One, a group's, or none for an import.
    pub sources: Vec<Source<'a>>,
    pub storage: Storage<'a>,
    pub times: Times,
    pub state: State,
    /// What else looks after it, as in "managed by Velero".
    pub manager: Option<&'a str>,
    /// Whether it passed its last verification, if it had one.
    pub passed: Option<bool>,
    /// Nothing was writing at its cut.
    pub is_quiesced: bool,
    pub is_held: bool,
    pub is_being_restored: bool,
}

/// A PVC that a snapshot was taken of.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    pub name: &'a str,
    /// From a schedule's marks, which the snapshot's name vouches for.
    pub uid: Option<&'a str>,
    /// The volume's handle, from the content.
    pub volume: Option<&'a str>,
    /// The PVC that has the name now.
    pub namesake: Option<&'a Claim>,
}

/// How a snapshot is kept. One inside its volume must not push out a backup.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Storage<'a> {
    pub class: Option<&'a str>,
    /// Where the content shows it to be, as a class can be changed or made again under its name.
    pub place: Option<&'a str>,
}

/// Who a PVC is.
#[derive(Clone, Debug)]
pub struct Claim {
    pub uid: Box<str>,
    pub created: Timestamp,
    /// The UIDs of the PVCs that it says it has replaced in rollbacks.
    pub predecessors: Box<[Box<str>]>,
    /// Whether a rollback said so of this very object. A copy of its manifest says the same, and is empty.
    pub is_successor: bool,
}

/// What a snapshot holds, among those of one PVC name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Data<'a> {
    /// That of the PVC that has the name now, or of one that it replaced in a rollback.
    Present,
    /// That of a PVC which the present one says, without proof, that it replaced.
    Disputed {
        uid: &'a str,
        volume: Option<&'a str>,
    },
    Deleted {
        uid: &'a str,
        volume: Option<&'a str>,
    },
    /// Some drivers give a namesake's volume the same handle, so its age counts too.
    Volume {
        handle: &'a str,
        is_before_namesake: bool,
    },
    Unknown,
}

impl Claim {
    /// Whether the snapshots of the PVC with this UID are its own history.
    pub fn continues(&self, uid: &str) -> bool {
        *self.uid == *uid || (self.is_successor && self.mentions(uid))
    }

    /// Whether they may be.
    pub fn mentions(&self, uid: &str) -> bool {
        *self.uid == *uid || self.predecessors.iter().any(|earlier| **earlier == *uid)
    }
}

impl<'a> Source<'a> {
    /// Of the snapshot that was taken then.
    pub fn data(&self, Times { created, cut, .. }: Times) -> Data<'a> {
        let Source { uid, volume, namesake, .. } = *self;
        match (uid, volume, namesake) {
            (Some(uid), _, Some(claim)) if claim.continues(uid) => Data::Present,
            // A snapshot names its PVC and no UID, so one that was cut late holds the namesake's data.
            (Some(_), None, Some(claim)) if cut.max(Some(created)) > Some(claim.created) => Data::Unknown,
            (Some(uid), _, Some(claim)) if claim.mentions(uid) => Data::Disputed { uid, volume },
            (Some(uid), ..) => Data::Deleted { uid, volume },
            (None, Some(handle), _) => {
                Data::Volume { handle, is_before_namesake: namesake.is_some_and(|claim| created < claim.created) }
            }
            // Times are whole seconds, so the same one proves nothing.
            (None, None, Some(claim)) if created > claim.created => Data::Present,
            (None, None, _) => Data::Unknown,
        }
    }
}
