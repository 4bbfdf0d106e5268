//! Runs the disposal of a scratch claim in every order against a binder, a provisioner and somebody's free volume.
//!
//! The clean-up may begin at any time, and each of its writes may be lost or land late. The checks look only at what
//! became of the two volumes.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::ObjectReference;

use super::disposal::{self, Sight, Step};
use crate::cluster::storage::{Pv, Pvc};
use crate::domain::binding::{PROVISIONER, prove_volume};

const UID: &str = "5f1c09aa-12ab-4cde-8f01-23456789abcd";
const FREE: usize = 0;
const MADE: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct World {
    claim: Option<ClaimState>,
    /// Somebody's, and the one that the provisioner makes. None if it does not exist.
    volumes: [Option<VolumeState>; 2],
    /// The volume that the binder has written, and whose claim it has yet to write.
    binding: Option<usize>,
    /// Sent and not yet seen by the API server, with the volume that it is about.
    request: Option<(Step, usize)>,
    is_admin: bool,
    was_mounted: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct ClaimState {
    volume: Option<usize>,
    is_with_provisioner: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct VolumeState {
    names: ClaimRef,
    is_retained: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum ClaimRef {
    Nobody,
    OurClaim,
    AnotherName,
}

/// A mistake that the checks must notice.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Sabotage {
    TrustsTheBinding,
    DeletesWithoutWaiting,
    DeletesWhatItCannotSee,
}

fn name(volume: usize) -> String {
    if volume == FREE { "recovered".into() } else { format!("pvc-{UID}") }
}

impl World {
    fn object(claim: ClaimState) -> Pvc {
        let mut object = Pvc::default();
        object.metadata.uid = Some(UID.into());
        object.metadata.annotations = claim.is_with_provisioner.then(|| [(PROVISIONER.into(), "driver".into())].into());
        object.spec.get_or_insert_default().volume_name = claim.volume.map(name);
        object
    }

    fn decide(&self, claim: ClaimState, sabotage: Option<Sabotage>) -> (Step, usize) {
        let names_it = |at: &usize| self.volumes[*at].is_some_and(|volume| volume.names == ClaimRef::OurClaim);
        let at = claim.volume.or([FREE, MADE].into_iter().find(names_it));
        let volume = at.and_then(|at| {
            let (state, mut volume) = (self.volumes[at]?, Pv::default());
            volume.metadata.name = Some(name(if sabotage == Some(Sabotage::TrustsTheBinding) { MADE } else { at }));
            let spec = volume.spec.get_or_insert_default();
            spec.persistent_volume_reclaim_policy = Some(if state.is_retained { "Retain" } else { "Delete" }.into());
            let uid = (state.names == ClaimRef::OurClaim).then(|| UID.into());
            spec.claim_ref = (state.names != ClaimRef::Nobody).then(|| ObjectReference { uid, ..Default::default() });
            Some(volume)
        });
        let sight = if self.is_admin { volume.as_ref().map_or(Sight::None, Sight::Of) } else { Sight::Forbidden };
        let step = match disposal::next(&World::object(claim), sight, false) {
            Step::Wait if sabotage == Some(Sabotage::DeletesWithoutWaiting) => Step::Delete,
            Step::Leave if sabotage == Some(Sabotage::DeletesWhatItCannotSee) => Step::Delete,
            step => step,
        };
        (step, at.unwrap_or(MADE))
    }

    fn moves(self, sabotage: Option<Sabotage>) -> Vec<World> {
        let mut all = Vec::new();
        let mut add = |change: &dyn Fn(&mut World)| {
            let mut next = self;
            change(&mut next);
            // Each write carries the version of its object.
            next.request.take_if(|(step, at)| match step {
                Step::Delete => next.claim != self.claim,
                _ => next.volumes[*at] != self.volumes[*at],
            });
            all.push(next);
        };
        let volume =
            |world: &mut World, at: usize, change: fn(&mut VolumeState)| world.volumes[at].iter_mut().for_each(change);
        if let Some((step, at)) = self.request {
            add(&|next| next.request = None);
            add(&|next| match next.request.take().map(|_| step) {
                Some(Step::Delete) => next.claim = None,
                Some(Step::SetDelete) => volume(next, at, |volume| volume.is_retained = false),
                Some(Step::Detach) => volume(next, at, |volume| volume.names = ClaimRef::AnotherName),
                _ => {}
            });
        }
        if let Some(at) = self.binding {
            add(&|next| {
                next.binding = None;
                next.claim.iter_mut().for_each(|claim| claim.volume = Some(at));
            });
        }
        let Some(claim) = self.claim else { return all };
        if self.request.is_none() {
            add(&|next| next.request = Some(self.decide(claim, sabotage)));
        }
        if claim.volume.is_some() && prove_volume(&World::object(claim)).is_ok() {
            add(&|next| next.was_mounted = claim.volume);
        }
        if claim.volume.is_none() && self.binding.is_none() {
            let fits = |at: &usize| self.volumes[*at].is_some_and(|volume| volume.names != ClaimRef::AnotherName);
            match [MADE, FREE].into_iter().find(fits) {
                Some(at) => add(&|next| {
                    next.binding = Some(at);
                    volume(next, at, |volume| volume.names = ClaimRef::OurClaim);
                }),
                None => add(&|next| next.claim = Some(ClaimState { is_with_provisioner: true, ..claim })),
            }
        }
        for is_retained in [false, true] {
            if claim.is_with_provisioner && claim.volume.is_none() && self.volumes[MADE].is_none() {
                add(&|next| next.volumes[MADE] = Some(VolumeState { names: ClaimRef::OurClaim, is_retained }));
            }
            if !claim.is_with_provisioner && self.volumes[FREE].is_none() {
                add(&|next| next.volumes[FREE] = Some(VolumeState { names: ClaimRef::Nobody, is_retained }));
            }
        }
        all
    }

    fn harm(&self, before: &World) -> Option<&'static str> {
        let theirs = self.volumes[FREE]?;
        if before.volumes[FREE].is_some_and(|was| was.is_retained != theirs.is_retained) {
            return Some("somebody's volume has lost its policy");
        }
        let is_released = self.claim.is_none() && theirs.names == ClaimRef::OurClaim;
        is_released
            .then_some("somebody's volume is released")
            .or((self.was_mounted == Some(FREE)).then_some("it is mounted"))
    }
}

/// Every world that can be reached, or what went wrong.
fn explore(is_admin: bool, sabotage: Option<Sabotage>) -> Result<HashSet<World>, String> {
    let claim = Some(ClaimState { volume: None, is_with_provisioner: false });
    let start = World { claim, volumes: [None; 2], binding: None, request: None, is_admin, was_mounted: None };
    let (mut seen, mut open) = (HashSet::from([start]), vec![start]);
    while let Some(world) = open.pop() {
        for next in world.moves(sabotage) {
            if let Some(harm) = next.harm(&world) {
                return Err(format!("{harm}: from {world:?} to {next:?}"));
            }
            open.extend(seen.insert(next).then_some(next));
        }
    }
    Ok(seen)
}

#[test]
fn a_free_volume_is_never_mounted_released_or_loosened() {
    for is_admin in [true, false] {
        let worlds = explore(is_admin, None).unwrap_or_else(|harm| panic!("{harm}"));
        let is_given_back = |world: &World| {
            world.claim.is_none() && world.volumes[FREE].is_some_and(|volume| volume.names == ClaimRef::AnotherName)
        };
        assert_eq!(worlds.iter().any(is_given_back), is_admin);
        assert!(worlds.iter().any(|world| world.claim.is_none() && world.was_mounted == Some(MADE)));
    }
}

#[test]
fn the_checks_notice_mistakes() {
    use Sabotage::*;
    for (sabotage, is_admin) in
        [(TrustsTheBinding, true), (DeletesWithoutWaiting, true), (DeletesWhatItCannotSee, false)]
    {
        assert!(explore(is_admin, Some(sabotage)).is_err(), "{sabotage:?}");
    }
}
