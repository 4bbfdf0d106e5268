//! The next step of a swap of volumes, from nothing but the objects as they are. It does no I/O.
//!
//! Two things keep a volume safe on its way. Its reclaim policy is `Retain` from before any claim is deleted until it
//! is bound again. And its `claimRef` always names a claim, so that the binder gives it to no other.

use std::sync::Arc;

use super::record::{ClaimName, Move, Record};
use crate::cluster::storage::{RETAIN, VolumePhase as Phase};
use crate::domain::role::Role;

/// The volumes and the claims that a record names, at one instant.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub volumes: Vec<Volume>,
    pub claims: Vec<Claim>,
    /// The UIDs of the record's owners that were seen alive after the claims were read.
    pub live_owners: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    pub name: String,
    pub reclaim_policy: String,
    pub claim: Option<ClaimName>,
    /// None while it is only reserved for that name.
    pub claim_uid: Option<String>,
    /// Whether somebody has cleared its `claimRef`, or the UID in one that the binder wrote, to use its data again.
    pub is_recovered: bool,
    pub phase: Phase,
    pub is_terminating: bool,
    pub record: Option<Arc<Record>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Claim {
    pub name: ClaimName,
    pub uid: String,
    pub volume: Option<String>,
    pub is_bound: bool,
    pub is_terminating: bool,
    pub role: Option<Role>,
    /// Whether it has its template's labels and annotations, which one that somebody else made may lack.
    pub is_described: bool,
    /// Whether it has yet to ask for the size that its template has it grow to.
    pub is_too_small: bool,
    /// Their UIDs.
    pub owners: Vec<String>,
    /// By a pod, or as the source of a snapshot or a clone.
    pub is_in_use: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Write(Write),
    Wait(Wait),
    Blocked(Obstacle),
    /// Every volume is bound where it should be, and only [`finish`] is left.
    Arrived,
}

/// Each but `Create` must fail if its object has changed since it was read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Write {
    /// Stores the record on a volume, sets `Retain`, and perhaps replaces its `claimRef` by one without a UID.
    Retain {
        volume: String,
        reserve_for: Option<ClaimName>,
    },
    /// Labels a claim that is about to be deleted. As an abort takes the label off again, a delete request that was
    /// still on its way by then fails.
    Mark(ClaimName),
    Delete(ClaimName),
    /// The claim that this volume moves to.
    Create {
        volume: String,
    },
    /// Asks for the size that it had. This comes before `Describe`, which hands the field back to its manager.
    Expand {
        volume: String,
    },
    /// Gives that claim its final role, whatever it lacks of its template, and the owners with these UIDs.
    Describe {
        volume: String,
        owners: Vec<String>,
    },
    /// Puts the reclaim policy back, and removes the record.
    Release {
        volume: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Wait {
    /// For the binder to notice that this volume is reserved. Until then it would give a new claim an empty volume.
    Reservation(String),
    Deletion(ClaimName),
    Binding(ClaimName),
}

/// What only the user can remove.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Obstacle {
    InUse(ClaimName),
    /// Somebody made a claim of this name, and it has another volume.
    NameTaken(ClaimName),
    VolumeGone(String),
    /// Somebody gave it to a claim that has no part in this.
    VolumeTaken(String, ClaimName),
}

/// Which volumes [`next`] brings to their claims.
#[derive(Clone, Copy, PartialEq)]
pub enum Focus {
    /// Only the one that comes under the PVC's name. The other is retained, and waits without a claim.
    Claim,
    All,
}

impl State {
    /// The claim that a volume has yet to leave.
    pub fn claim_left_by(&self, step: &Move) -> Option<&Claim> {
        let volume = self.volume(&step.volume)?;
        let has_it =
            |claim: &&Claim| claim.volume.as_ref() == Some(&volume.name) || self.bound_claim(volume) == Some(claim);
        self.claim(&step.from.name).filter(has_it)
    }

    pub fn claim(&self, name: &ClaimName) -> Option<&Claim> {
        self.claims.iter().find(|claim| claim.name == *name)
    }

    /// None if it is gone, or if nothing that we write could still save it.
    fn volume(&self, name: &str) -> Option<&Volume> {
        let is_doomed = |volume: &Volume| {
            volume.is_terminating || (volume.phase == Phase::Released && volume.reclaim_policy != RETAIN)
        };
        self.volumes.iter().find(|volume| volume.name == name && !is_doomed(volume))
    }

    /// The volumes get a record one after the other, and an abort is never taken back.
    pub fn record(&self) -> Option<&Arc<Record>> {
        self.volumes.iter().filter_map(|volume| volume.record.as_ref()).min_by_key(|record| !record.aborted)
    }

    fn bound_claim(&self, volume: &Volume) -> Option<&Claim> {
        self.claims.iter().find(|claim| volume.claim_uid.as_ref() == Some(&claim.uid))
    }

    fn has_arrived(&self, step: &Move, volume: &Volume) -> bool {
        let is_home = |claim: &Claim| {
            claim.name == step.to.name && claim.volume.as_ref() == Some(&volume.name) && !claim.is_terminating
        };
        volume.phase == Phase::Bound && self.bound_claim(volume).is_some_and(|claim| claim.is_bound && is_home(claim))
    }
}

/// Adds to `record` two facts that only the volumes show, and that our next write to them would erase: that a user has
/// set one to `Retain`, and that the new one has been bound under the PVC's name, where a pod may have written to it.
pub fn with_findings(record: &Record, state: &State) -> Record {
    let mut record = record.clone();
    let is_retained = |volume: &Volume| volume.record.is_none() && volume.reclaim_policy == RETAIN;
    for step in record.moves.iter_mut().filter(|step| state.volume(&step.volume).is_some_and(is_retained)) {
        step.reclaim_policy = RETAIN.into();
    }
    let incoming = record.moves.first().and_then(|step| state.volume(&step.volume)).filter(|_| !record.aborted);
    if let Some(volume) = incoming.filter(|volume| volume.claim.as_ref() == Some(&record.claim))
        && state.bound_claim(volume).is_none_or(|claim| claim.is_terminating)
    {
        record.used_by = record.used_by.or(volume.claim_uid.clone());
    }
    if incoming.is_some_and(|volume| volume.is_recovered) {
        record.used_by = record.used_by.or(record.moves.first().and_then(|step| step.from.uid.clone()));
    }
    record
}

/// The record that takes `record` back. It depends on the incoming volume's state, so it is stored on that volume first.
pub fn abort(record: &Record, state: &State) -> Record {
    let incoming = record.moves.first().and_then(|step| state.volume(&step.volume));
    let under_name = incoming.filter(|volume| volume.claim.as_ref() == Some(&record.claim));
    record.reversed(under_name.and_then(|volume| volume.claim_uid.as_deref()).or(record.used_by.as_deref()))
}

pub fn next<'a>(record: &'a Record, state: &State, focus: Focus) -> Step {
    let order = record.in_order();
    // An abort cannot bring a lost volume back, but must still let go of the other.
    if let Some(wanted) = order.iter().find(|step| step.to.name == record.claim && !record.aborted)
        && state.volume(&wanted.volume).is_none()
    {
        return Step::Blocked(Obstacle::VolumeGone(wanted.volume.clone()));
    }
    let present = |step: &'a Move| Some((step, state.volume(&step.volume)?));
    let moves: Vec<(&Move, &Volume)> = order.into_iter().filter_map(present).collect();
    let is_due = |step: &Move| focus == Focus::All || step.to.name == record.claim;
    let due = Vec::from_iter(moves.iter().copied().filter(|(step, _)| is_due(step)));
    if due.iter().all(|(step, volume)| state.has_arrived(step, volume)) {
        return Step::Arrived;
    }
    let mut stored = record.moves.iter().filter_map(present);
    let retain = stored.find_map(|(step, volume)| retain(record, state, step, volume, is_due(step)));
    let unnoticed = due.iter().find(|(_, volume)| volume.claim_uid.is_none() && volume.phase != Phase::Available);
    let unnoticed = unnoticed.map(|(_, volume)| Step::Wait(Wait::Reservation(volume.name.clone())));
    retain.or(unnoticed).or_else(|| vacate(state, &moves)).unwrap_or_else(|| bind(state, &due))
}

fn retain(record: &Record, state: &State, step: &Move, volume: &Volume, is_due: bool) -> Option<Step> {
    if let Some(stranger) = volume.claim.as_ref().filter(|name| ![&step.from.name, &step.to.name].contains(name)) {
        return Some(Step::Blocked(Obstacle::VolumeTaken(volume.name.clone(), stranger.clone())));
    }
    // A claim that is going away under the right name may be made again at once, and must then find its volume.
    let is_bound = state.bound_claim(volume).is_some_and(|claim| !(claim.is_terminating && claim.name == step.to.name));
    let is_reserved = volume.claim.as_ref() == Some(&step.to.name) && volume.claim_uid.is_none();
    // Without a `claimRef`, anybody's claim could take it. So could a PVC that is made again, while it is reserved for that.
    let is_exposed = volume.claim.as_ref().is_none_or(|name| *name == record.claim && volume.claim_uid.is_none());
    let reserve_for = (!is_bound && !is_reserved && (is_due || is_exposed)).then(|| step.to.name.clone());
    (reserve_for.is_some() || volume.reclaim_policy != RETAIN || volume.record.as_deref() != Some(record))
        .then(|| Step::Write(Write::Retain { volume: volume.name.clone(), reserve_for }))
}

/// Deletes the claims that the volumes leave. One at a time: the name is freed only once a volume is reserved for it.
fn vacate(state: &State, moves: &[(&Move, &Volume)]) -> Option<Step> {
    let leaving = Vec::from_iter(moves.iter().filter_map(|(step, _)| state.claim_left_by(step)));
    if let Some(claim) = leaving.iter().find(|claim| claim.is_in_use) {
        return Some(Step::Blocked(Obstacle::InUse(claim.name.clone())));
    }
    if let Some(claim) = leaving.iter().find(|claim| claim.role != Some(Role::RollingBack) && !claim.is_terminating) {
        return Some(Step::Write(Write::Mark(claim.name.clone())));
    }
    leaving.first().map(|claim| match claim.is_terminating {
        true => Step::Wait(Wait::Deletion(claim.name.clone())),
        false => Step::Write(Write::Delete(claim.name.clone())),
    })
}

fn bind(state: &State, moves: &[(&Move, &Volume)]) -> Step {
    let underway = moves.iter().filter(|(step, volume)| !state.has_arrived(step, volume));
    let steps = underway.map(|(step, volume)| match state.claim(&step.to.name) {
        None => Step::Write(Write::Create { volume: volume.name.clone() }),
        Some(claim) if claim.is_terminating && claim.is_in_use => Step::Blocked(Obstacle::InUse(claim.name.clone())),
        Some(claim) if claim.is_terminating => Step::Wait(Wait::Deletion(claim.name.clone())),
        Some(claim) if claim.volume.as_ref().is_some_and(|other| *other != volume.name) => {
            Step::Blocked(Obstacle::NameTaken(claim.name.clone()))
        }
        Some(claim) => Step::Wait(Wait::Binding(claim.name.clone())),
    });
    // One volume's trouble does not leave the other without a claim.
    steps.min_by_key(|step| !matches!(step, Step::Write(_))).unwrap_or(Step::Arrived)
}

/// What is left to write once the volumes have arrived. The records go last, as nothing resumes without one.
pub fn finish(record: &Record, state: &State) -> Option<Write> {
    let moves = || record.moves.iter().filter_map(|step| Some((step, state.volume(&step.volume)?)));
    let describe = moves().find_map(|(step, volume)| describe(step, state.bound_claim(volume)?, state));
    let recorded = moves().find(|(_, volume)| volume.record.is_some());
    describe.or(recorded.map(|(_, volume)| Write::Release { volume: volume.name.clone() }))
}

/// The garbage collector deletes a claim whose owner is gone. So the owners are checked again after they were written,
/// and those that are gone are taken off, before the volume gets its reclaim policy back.
fn describe(step: &Move, claim: &Claim, state: &State) -> Option<Write> {
    if claim.is_too_small {
        return Some(Write::Expand { volume: step.volume.clone() });
    }
    let lacks = claim.role != step.to.role || !claim.is_described;
    let is_made_again = step.to.uid.as_ref() != Some(&claim.uid);
    let recorded = Vec::from_iter(step.to.owners.iter().map(|owner| &owner.uid).filter(|_| is_made_again));
    let mut owners = claim.owners.clone();
    if lacks && owners.is_empty() {
        owners.extend(recorded.iter().copied().cloned());
    }
    owners.retain(|uid| !recorded.contains(&uid) || state.live_owners.contains(uid));
    (lacks || owners != claim.owners).then(|| Write::Describe { volume: step.volume.clone(), owners })
}
