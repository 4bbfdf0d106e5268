//! Runs the plan in every order against a binder, a provisioner, pods, a garbage collector, and something that makes
//! the claim again.
//!
//! The plan remembers nothing, so a crash after a write changes nothing, and one before it is a write that is lost,
//! or that lands at any later time. The checks look only at what became of the two volumes.

mod application;

use std::collections::HashMap;
use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::plan::{self, Claim, Focus, Obstacle, State, Step, Volume, Write};
use super::record::{ClaimName, Move, Record, Template};
use crate::cluster::storage::VolumePhase as Phase;
use crate::domain::owners::Owner;
use crate::domain::role::Role;

const OLD: &str = "old";
const NEW: &str = "new";
const OWNER: &str = "set";

#[derive(Clone, Debug, PartialEq)]
struct World {
    api: State,
    /// The volumes with `pv.kubernetes.io/bound-by-controller`.
    bound_by_controller: Vec<String>,
    /// Sent, and not yet seen by the API server. The second is that of a command which was killed.
    requests: [Option<Request>; 2],
    has_begun: bool,
    wants_abort: bool,
    /// Whether a pod wrote to the new volume.
    is_written: bool,
    left: Budget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Budget {
    late_writes: u8,
    recreations: u8,
    deletions: u8,
    pods: u8,
    owner_deaths: u8,
}

#[derive(Clone, Debug, PartialEq)]
struct Request {
    write: Write,
    record: Arc<Record>,
}

/// A mistake that the checks must notice.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Sabotage {
    NoRetain,
    NoPreconditions,
    ClearsClaimRef,
    ReleasesEarly,
    AbortDiscards,
    TrustsOwners,
}

struct Model {
    first: Arc<Record>,
    sabotage: Option<Sabotage>,
}

fn name(name: &str) -> ClaimName {
    ClaimName::new("shop", name)
}

impl Eq for World {}

/// Without the records, which are large and vary little.
impl Hash for World {
    fn hash<H: Hasher>(&self, state: &mut H) {
        for Volume { claim_uid, phase, record, .. } in &self.api.volumes {
            (claim_uid, phase, record.as_ref().map(|record| record.aborted)).hash(state);
        }
        for Claim { uid, is_bound, is_terminating, is_in_use, role, owners, .. } in &self.api.claims {
            (uid, is_bound, is_terminating, is_in_use, role, owners).hash(state);
        }
        let writes = self.requests.each_ref().map(|request| request.as_ref().map(|request| &request.write));
        (writes, self.wants_abort, self.left).hash(state);
    }
}

impl World {
    fn volume(&mut self, name: &str) -> &mut Volume {
        self.api.volumes.iter_mut().find(|volume| volume.name == name).unwrap()
    }

    fn claim(&mut self, name: &ClaimName) -> Option<&mut Claim> {
        self.api.claims.iter_mut().find(|claim| claim.name == *name)
    }

    fn create(&mut self, name: &ClaimName, volume: Option<&str>, role: Option<Role>, is_described: bool) {
        let is_free = |uid: &String| {
            self.api.claims.iter().all(|claim| claim.uid != *uid)
                && self.api.volumes.iter().all(|volume| volume.claim_uid.as_ref() != Some(uid))
        };
        // A UID that nothing refers to is as good as a new one, and keeps the states few.
        let uid = (1..).map(|count| format!("{count}{}", name.name)).find(is_free).unwrap();
        if self.claim(name).is_none() {
            let (name, volume) = (name.clone(), volume.map(String::from));
            let (is_bound, is_terminating, is_in_use) = (false, false, false);
            self.api.claims.push(Claim {
                name,
                uid,
                volume,
                is_bound,
                is_terminating,
                role,
                is_described,
                is_too_small: false,
                owners: Vec::new(),
                is_in_use,
            });
            self.api.claims.sort_by(|a, b| a.name.cmp(&b.name));
        }
    }

    /// As `syncVolume` in Kubernetes's pv_controller.go.
    fn sync_volume(&mut self, name: &str) {
        let volume = self.volume(name).clone();
        let claim = self.api.claims.iter().find(|claim| Some(&claim.uid) == volume.claim_uid.as_ref()).cloned();
        let by_controller = self.bound_by_controller.contains(&volume.name);
        let volume = self.volume(name);
        match claim.map(|claim| claim.volume) {
            None if volume.claim_uid.is_none() => volume.phase = Phase::Available,
            None => volume.phase = Phase::Released,
            Some(None) => {}
            Some(Some(its)) if its == name => volume.phase = Phase::Bound,
            Some(Some(_)) if volume.reclaim_policy == "Delete" => volume.phase = Phase::Released,
            Some(Some(_)) => {
                volume.claim.take_if(|_| by_controller);
                (volume.claim_uid, volume.phase) = (None, Phase::Available);
            }
        }
    }

    /// One write of `syncClaim`, which binds the volume first and the claim second.
    fn sync_claim(&mut self, claim: &Claim, name: &str) {
        let volume = self.volume(name);
        let is_reserved = volume.claim.as_ref() == Some(&claim.name) && volume.claim_uid.is_none();
        if claim.is_bound || claim.volume.as_ref().is_some_and(|its| its != name) {
        } else if is_reserved {
            volume.claim_uid = Some(claim.uid.clone());
        } else if volume.claim_uid.as_ref() == Some(&claim.uid) {
            let claim = self.claim(&claim.name).unwrap();
            (claim.volume, claim.is_bound) = (Some(name.into()), true);
        }
    }

    /// The API server, with the preconditions that were not met left to [`Model::moves`].
    fn apply(&mut self, Request { write, record }: &Request, sabotage: Option<Sabotage>) {
        let step = |volume: &str| record.moves.iter().find(|step| step.volume == volume).unwrap();
        match write {
            Write::Retain { volume, reserve_for } => {
                self.has_begun = true;
                self.bound_by_controller.retain(|other| other != volume);
                let volume = self.volume(volume);
                volume.record = Some(record.clone());
                volume.reclaim_policy = "Retain".into();
                if reserve_for.is_some() {
                    let claim = reserve_for.clone().filter(|_| sabotage != Some(Sabotage::ClearsClaimRef));
                    (volume.claim, volume.claim_uid) = (claim, None);
                }
            }
            Write::Expand { .. } => {}
            Write::Mark(name) => self.claim(name).into_iter().for_each(|claim| claim.role = Some(Role::RollingBack)),
            Write::Delete(name) => self.claim(name).into_iter().for_each(|claim| claim.is_terminating = true),
            Write::Create { volume } => {
                let to = &step(volume).to;
                self.create(&to.name, Some(volume), to.role.or(Some(Role::RollingBack)), true);
            }
            Write::Describe { volume, owners } => {
                let to = &step(volume).to;
                self.claim(&to.name).into_iter().for_each(|claim| claim.owners = owners.clone());
                self.claim(&to.name).into_iter().for_each(|claim| (claim.role, claim.is_described) = (to.role, true));
            }
            Write::Release { volume } => {
                let policy = step(volume).reclaim_policy.clone();
                let volume = self.volume(volume);
                (volume.reclaim_policy, volume.record) = (policy, None);
            }
        }
    }

    /// Whether the object of a request differs between two worlds, so that its resourceVersion does.
    fn outdates(&self, before: &World, Request { write, record }: &Request) -> bool {
        let claim = |name| {
            let stored = |world: &World| world.api.claim(name).map(|claim| Claim { is_in_use: false, ..claim.clone() });
            stored(self) != stored(before)
        };
        match write {
            Write::Create { .. } | Write::Expand { .. } => false,
            Write::Mark(name) | Write::Delete(name) => claim(name),
            Write::Describe { volume, .. } => {
                record.moves.iter().any(|step| step.volume == *volume && claim(&step.to.name))
            }
            Write::Retain { volume, .. } | Write::Release { volume } => {
                self.api.volumes.iter().zip(&before.api.volumes).any(|(now, then)| now.name == *volume && now != then)
            }
        }
    }

    /// The provisioner may act on any version of a volume that it ever saw, and anyone's claim may be pending.
    fn harm(&self) -> Option<String> {
        self.api.volumes.iter().find_map(|volume| match volume {
            Volume { phase: Phase::Released, .. } if volume.reclaim_policy == "Delete" => {
                Some(format!("the {} volume is deleted", volume.name))
            }
            Volume { claim: None, .. } => Some(format!("the {} volume is taken by another claim", volume.name)),
            _ => None,
        })
    }

    fn is_over(&self) -> bool {
        self.has_begun && self.requests == [None, None] && self.api.volumes.iter().all(|volume| volume.record.is_none())
    }

    fn wrong_end(&self) -> Option<String> {
        let claim_of = |name: &str| {
            let volume = self.api.volumes.iter().find(|volume| volume.name == name)?;
            let has_it = |claim: &&Claim| Some(&claim.uid) == volume.claim_uid.as_ref() && !claim.is_terminating;
            self.api.claims.iter().find(has_it).filter(|claim| claim.is_bound && volume.reclaim_policy == "Delete")
        };
        let (Some(old), Some(new)) = (claim_of(OLD), claim_of(NEW)) else {
            return Some("a volume ends without a claim, or with another reclaim policy".into());
        };
        let named = if old.name == name("data") { old } else { new };
        if named.name == name("data") && !self.api.live_owners.iter().all(|owner| named.owners.contains(owner)) {
            return Some("the claim has lost an owner that lives".into());
        }
        let is_scratch = |claim: &Claim| claim.name == name("scratch");
        match (old.name == name("data"), new.name == name("data")) {
            (false, false) => Some("neither volume ends under the name".into()),
            (true, _) if !self.wants_abort => Some("the old volume ends under the name".into()),
            _ if is_scratch(old) || (is_scratch(new) && self.is_written) => Some("data is left to be deleted".into()),
            _ => None,
        }
    }
}

impl Model {
    /// A rollback from a scratch claim, or an undo from a kept one.
    fn new(source: Role, left: Budget, sabotage: Option<Sabotage>) -> (Model, World) {
        let mut world = World {
            api: State { live_owners: vec![OWNER.into()], ..State::default() },
            bound_by_controller: vec![NEW.into(), OLD.into()],
            requests: [None, None],
            has_begun: false,
            wants_abort: false,
            is_written: false,
            left,
        };
        let other = name(if source == Role::Scratch { "scratch" } else { "earlier" });
        let [new, old] = [(NEW, other, Some(source)), (OLD, name("data"), None)].map(|(volume, name, role)| {
            world.create(&name, Some(volume), role, true);
            let claim = world.claim(&name).unwrap();
            // The record names these UIDs, so no later claim may get one.
            (claim.uid, claim.is_bound) = (format!("first-{volume}"), true);
            claim.owners.extend(role.is_none().then(|| OWNER.into()));
            let owners = claim.owners.iter().map(|uid| Owner { uid: uid.clone(), ..Owner::default() }).collect();
            let uid = claim.uid.clone();
            world.api.volumes.push(Volume {
                name: volume.into(),
                reclaim_policy: "Delete".into(),
                claim: Some(name.clone()),
                claim_uid: Some(uid.clone()),
                is_recovered: false,
                phase: Phase::Bound,
                is_terminating: false,
                record: None,
            });
            Template { name, uid: Some(uid), role, owners, ..Template::default() }
        });
        let step = |volume: &str, from, to| Move { volume: volume.into(), reclaim_policy: "Delete".into(), from, to };
        let moves = vec![step(NEW, new, old.clone()), step(OLD, old.clone(), old.kept("0", &Default::default()))];
        (Model { first: Record::new(name("data"), None, moves, &Default::default()).into(), sabotage }, world)
    }

    /// The record that the command would go by now.
    fn record(&self, world: &World) -> Option<Arc<Record>> {
        let mut record = world.api.record().or((!world.has_begun).then_some(&self.first))?.clone();
        record = plan::with_findings(&record, &world.api).into();
        if world.wants_abort && !record.aborted {
            let discards = self.sabotage == Some(Sabotage::AbortDiscards);
            record = if discards { record.reversed(None) } else { plan::abort(&record, &world.api) }.into();
        }
        Some(record)
    }

    /// What the command would do now, and under which record.
    fn step(&self, world: &World) -> Option<(Step, Arc<Record>)> {
        let record = self.record(world)?;
        let step = match plan::next(&record, &world.api, Focus::All) {
            Step::Write(Write::Retain { volume, .. }) if volume == OLD && self.sabotage == Some(Sabotage::NoRetain) => {
                Step::Write(Write::Delete(name("data")))
            }
            Step::Wait(_) if self.sabotage == Some(Sabotage::ReleasesEarly) => Step::Arrived,
            step => step,
        };
        let mut api = world.api.clone();
        api.live_owners.extend((self.sabotage == Some(Sabotage::TrustsOwners)).then(|| OWNER.into()));
        Some((if step == Step::Arrived { Step::Write(plan::finish(&record, &api)?) } else { step }, record))
    }

    fn moves(&self, world: &World) -> Vec<(&'static str, World)> {
        let mut all = Vec::new();
        let mut add = |what, change: &dyn Fn(&mut World)| {
            let mut next = world.clone();
            change(&mut next);
            for slot in 0..2 {
                let is_outdated = next.requests[slot].as_ref().is_some_and(|request| next.outdates(world, request));
                next.requests[slot].take_if(|_| is_outdated && self.sabotage != Some(Sabotage::NoPreconditions));
            }
            if next != *world {
                all.push((what, next));
            }
        };
        self.user(world, &mut add);
        neighbours(world, &mut add);
        all
    }

    fn user(&self, world: &World, add: &mut impl FnMut(&'static str, &dyn Fn(&mut World))) {
        match self.step(world).filter(|_| world.requests[0].is_none()) {
            Some((Step::Write(write), record)) => add("the command sends a write", &|next| {
                next.requests[0] = Some(Request { write: write.clone(), record: record.clone() })
            }),
            Some((Step::Blocked(Obstacle::NameTaken(name)), _)) => {
                add("the user deletes the claim in the way", &|next| next.claim(&name).unwrap().is_terminating = true)
            }
            _ => {}
        }
        for (slot, request) in world.requests.iter().enumerate() {
            let Some(request) = request else { continue };
            add("a write is lost", &|next| next.requests[slot] = None);
            add("a write lands", &|next| {
                next.requests[slot] = None;
                next.apply(request, self.sabotage);
            });
        }
        if world.left.late_writes > 0 && world.requests[0].is_some() && world.requests[1].is_none() {
            add("the command is killed with a write on its way", &|next| {
                next.left.late_writes -= 1;
                next.requests.swap(0, 1);
            });
        }
        if world.requests[0].is_none() && world.api.record().is_some() {
            add("the user aborts", &|next| next.wants_abort = true);
        }
    }

    fn check(&self, start: World) -> Result<usize, String> {
        let fault = |world: &World| world.harm().or_else(|| world.is_over().then(|| world.wrong_end()).flatten());
        explore(start, |world| self.moves(world), fault, |world| (world.is_over(), world.wants_abort))
    }
}

/// The number of states, or what went wrong and the way there. `goal` says whether a world is at its end, and whether
/// the user wants an abort: each world must be able to end without a change of mind.
fn explore<W: Clone + Eq + Hash + Debug>(
    start: W,
    moves: impl Fn(&W) -> Vec<(&'static str, W)>,
    fault: impl Fn(&W) -> Option<String>,
    goal: impl Fn(&W) -> (bool, bool),
) -> Result<usize, String> {
    let mut worlds = vec![(start.clone(), 0, "start")];
    let (mut index, mut sources) = (HashMap::from([(start, 0)]), vec![Vec::new()]);
    let trace = |worlds: &[(W, usize, &str)], at: usize, fault: &str| {
        let way = std::iter::successors(Some(at), |at| (*at > 0).then(|| worlds[*at].1));
        format!(
            "{fault}, after (last first)\n{}\n{:?}",
            Vec::from_iter(way.map(|at| worlds[at].2)).join("\n"),
            worlds[at].0
        )
    };
    let (mut at, mut ends) = (0, Vec::new());
    while let Some((world, ..)) = worlds.get(at) {
        if let Some(fault) = fault(world) {
            return Err(trace(&worlds, at, &fault));
        }
        let (is_over, wanted_abort) = goal(world);
        ends.extend(is_over.then_some(at));
        for (what, next) in moves(world) {
            let goes_on = goal(&next).1 == wanted_abort;
            let to = *index.entry(next).or_insert_with_key(|next| {
                worlds.push((next.clone(), at, what));
                sources.push(Vec::new());
                worlds.len() - 1
            });
            sources[to].extend(goes_on.then_some(at));
        }
        at += 1;
    }
    let mut can_end = vec![false; worlds.len()];
    while let Some(at) = ends.pop() {
        if !std::mem::replace(&mut can_end[at], true) {
            ends.extend(&sources[at]);
        }
    }
    can_end.iter().position(|can| !can).map_or(Ok(worlds.len()), |at| Err(trace(&worlds, at, "it cannot end")))
}

fn neighbours(world: &World, add: &mut impl FnMut(&'static str, &dyn Fn(&mut World))) {
    for volume in [OLD, NEW] {
        add("the binder syncs a volume", &|next| next.sync_volume(volume));
        for claim in &world.api.claims {
            add("the binder syncs a claim", &|next| next.sync_claim(claim, volume));
        }
    }
    for claim in world.api.claims.iter().filter(|claim| claim.is_terminating && !claim.is_in_use) {
        add("a deleted claim goes", &|next| next.api.claims.retain(|other| other != claim));
    }
    if world.left.owner_deaths > 0 {
        add("the owner is deleted, and orphans what it has", &|next| {
            next.left.owner_deaths -= 1;
            next.api.live_owners.clear();
            next.api.claims.iter_mut().for_each(|claim| claim.owners.clear());
        });
    }
    for claim in world.api.claims.iter().filter(|claim| !claim.owners.is_empty() && world.api.live_owners.is_empty()) {
        add("the garbage collector deletes a claim", &|next| next.claim(&claim.name).unwrap().is_terminating = true);
    }
    let data = name("data");
    let Some(claim) = world.api.claim(&data) else {
        for volume in [None, Some(OLD)].into_iter().filter(|_| world.left.recreations > 0) {
            add("a StatefulSet or a GitOps tool makes the claim", &|next| {
                next.left.recreations -= 1;
                next.create(&data, volume, None, false);
            });
        }
        return;
    };
    if claim.volume.is_none() {
        // It does not fit the reserved volume, or the binder's cache is behind.
        add("the claim gets an empty volume", &|next| {
            let claim = next.claim(&data).unwrap();
            (claim.volume, claim.is_bound) = (Some("empty".into()), true);
        });
    }
    // To delete a claim that is bound is to ask for what its volume's reclaim policy says, at any time.
    if world.left.deletions > 0 && !claim.is_bound {
        add("a GitOps tool deletes the claim", &|next| {
            next.left.deletions -= 1;
            next.claim(&data).unwrap().is_terminating = true;
        });
    }
    if claim.is_in_use {
        add("the pod stops", &|next| next.claim(&data).unwrap().is_in_use = false);
    } else if world.left.pods > 0 && claim.is_bound && !claim.is_terminating {
        add("a pod starts and writes", &|next| {
            next.left.pods -= 1;
            next.is_written |= claim.volume.as_deref() == Some(NEW);
            next.claim(&data).unwrap().is_in_use = true;
        });
    }
}

const CALM: Budget = Budget { late_writes: 0, recreations: 0, deletions: 0, pods: 0, owner_deaths: 0 };

fn check(source: Role, budget: Budget, sabotage: Option<Sabotage>) -> Result<usize, String> {
    let (model, start) = Model::new(source, budget, sabotage);
    model.check(start)
}

fn holds(source: Role, budget: Budget) {
    let states = check(source, budget, None).unwrap_or_else(|fault| panic!("{fault}"));
    println!("{states} states from a {source:?} claim with {budget:?}");
}

#[test]
fn no_volume_is_lost_whatever_becomes_of_the_claim() {
    holds(Role::Scratch, Budget { recreations: 1, deletions: 1, ..CALM });
}

#[test]
fn no_write_of_a_pod_is_lost() {
    holds(Role::Scratch, Budget { pods: 1, ..CALM });
    holds(Role::Kept, Budget { pods: 1, ..CALM });
}

#[test]
fn no_volume_is_lost_to_a_write_that_lands_late() {
    holds(Role::Scratch, Budget { late_writes: 1, ..CALM });
}

#[test]
fn no_volume_is_lost_to_an_owner_that_dies() {
    holds(Role::Scratch, Budget { owner_deaths: 1, ..CALM });
}

#[test]
#[ignore = "takes minutes; `make model` runs it"]
fn no_volume_is_lost_to_several_at_once() {
    holds(Role::Scratch, Budget { recreations: 1, deletions: 1, pods: 1, ..CALM });
    holds(Role::Scratch, Budget { late_writes: 1, owner_deaths: 1, ..CALM });
    holds(Role::Scratch, Budget { recreations: 1, owner_deaths: 1, ..CALM });
    holds(Role::Scratch, Budget { late_writes: 1, recreations: 1, pods: 1, ..CALM });
}

#[test]
fn the_checks_notice_mistakes() {
    for (sabotage, budget, fault) in [
        (Sabotage::NoRetain, CALM, "the old volume is deleted"),
        (Sabotage::ReleasesEarly, CALM, "volume is deleted"),
        (Sabotage::ClearsClaimRef, CALM, "is taken by another claim"),
        (Sabotage::NoPreconditions, Budget { late_writes: 1, ..CALM }, ""),
        (Sabotage::AbortDiscards, Budget { pods: 1, ..CALM }, "data is left to be deleted"),
        (Sabotage::TrustsOwners, Budget { owner_deaths: 1, ..CALM }, "a volume ends without a claim"),
    ] {
        let found = check(Role::Scratch, budget, Some(sabotage)).expect_err("a sabotaged plan passed");
        assert!(found.lines().next().unwrap().contains(fault), "{sabotage:?}: {found}");
    }
}
