//! The snapshots of one PVC name, or the groups of one namespace: whether to take one, and how well each PVC is covered.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::run::Run;
use crate::cache::SeriesKey;
use crate::records::{Claim, Snapshot};
use api::quiesce::Outcome;
use api::schedule::ScheduleKind;
use retention::attempt::{Attempt, RETAKE, State};
use retention::cadence::{Due, Edit};
use retention::evidence::Phase;
use retention::marks::{ClaimRef, Marks};
use snapshot_core::api::{Family, Text};

/// How long after the deadline of its freeze a snapshot may still get its verdict.
const VERDICT_TIME: Duration = Duration::from_secs(120);

pub struct Series<'a> {
    pub(super) run: &'a Run<'a>,
    pub key: SeriesKey,
    /// The users' PVCs that are selected, whether or not a snapshot can be taken of them.
    pub(super) claims: Vec<(&'a Text, &'a Claim)>,
    /// Whether a PVC with a role matches, too.
    skips_claims: bool,
    /// Newest first.
    pub(super) snapshots: Vec<(&'a Text, &'a Snapshot)>,
}

/// What the cache does not show of a series. Losing it loses no snapshot.
#[derive(Clone, Default)]
pub struct Memory {
    /// The slot that it was last given a snapshot for, and when. The cache may not show that yet, or any more.
    pub taken: Option<(Timestamp, Timestamp)>,
    /// The slot and the cause of the last failure, which outlast the failed snapshot.
    pub failure: Option<(Timestamp, Text)>,
}

#[derive(Debug, Default, PartialEq)]
pub enum Take {
    #[default]
    NotDue,
    /// Due, but an earlier snapshot or a rollback has to end first.
    Later,
    /// Due, at its place in the spread.
    At(Timestamp),
    Now(NewSnapshot),
}

#[derive(Debug, PartialEq)]
pub struct NewSnapshot {
    pub marks: Marks,
    pub slot: Timestamp,
    /// Whether a group's selector must leave out the plugin's PVCs.
    pub skips_claims: bool,
}

/// How one PVC stands.
pub struct Cover {
    pub claim: Text,
    /// Of its newest ready snapshot: its place in the history, and its cut.
    pub last_ready: Option<(Timestamp, Timestamp)>,
    /// None while the PVC has no volume.
    pub due: Option<Due>,
    /// Why no snapshot can be taken of it.
    pub obstacle: Option<&'static str>,
}

impl<'a> Run<'a> {
    /// Those that may have a selected PVC or a snapshot.
    pub fn all_keys(&self) -> BTreeSet<SeriesKey> {
        let (id, cache) = (&self.schedule.id, self.view.cache);
        let namespaces: Vec<_> = match id.kind {
            ScheduleKind::Namespaced => vec![&id.namespace],
            ScheduleKind::Cluster => cache.namespaces.keys().filter(|name| self.reaches(name)).collect(),
        };
        let mut keys = BTreeSet::new();
        for namespace in namespaces {
            keys.insert(SeriesKey::of_groups(namespace));
            keys.extend(cache.claims_in(namespace).map(|(key, _)| SeriesKey::of_claim(key)));
            keys.extend(cache.series_in(namespace).cloned());
        }
        keys
    }

    /// None if it has neither a selected PVC nor a snapshot.
    pub fn series(&self, key: &SeriesKey) -> Option<Series<'_>> {
        let (id, cache) = (&self.schedule.id, self.view.cache);
        if !self.reaches(&key.namespace) {
            return None;
        }
        let mut claims: Vec<_> = match (self.rules.family(), &key.claim) {
            (Family::Single, Some(name)) => {
                cache.claims.get_key_value(&(key.namespace.clone(), name.clone())).into_iter().collect()
            }
            (Family::Group, None) => cache.claims_in(&key.namespace).collect(),
            _ => Vec::new(),
        };
        claims.retain(|(_, claim)| self.rules.selects(&claim.labels, &claim.storage_class));
        let skips_claims = claims.iter().any(|(_, claim)| claim.has_role());
        let claims = Vec::from_iter(claims.into_iter().filter(|(_, it)| it.is_users()).map(|(key, it)| (&key.1, it)));
        let mut snapshots = cache.snapshots_of(key);
        snapshots.retain(|(_, snapshot)| snapshot.marks.kind == id.kind && snapshot.marks.schedule == id.name);
        snapshots.sort_by_cached_key(|(_, it)| Reverse((it.times().nominal(self.view.now), it.slot())));
        (!claims.is_empty() || !snapshots.is_empty()).then(|| Series {
            run: self,
            key: key.clone(),
            claims,
            skips_claims,
            snapshots,
        })
    }

    fn reaches(&self, namespace: &Text) -> bool {
        let id = &self.schedule.id;
        let found = self.view.cache.namespaces.get(namespace).filter(|found| !found.is_terminating);
        found.is_some_and(|found| match id.kind {
            ScheduleKind::Namespaced => *namespace == id.namespace,
            ScheduleKind::Cluster => self.rules.namespaces.matches(&found.labels),
        })
    }
}

impl<'a> Series<'a> {
    pub fn take(&self, memory: &Memory) -> Take {
        let (run, now) = (self.run, self.run.view.now);
        let Some(slot) = run.slot else { return Take::NotDue };
        let is_first_try = run.is_open && memory.taken.is_none_or(|(taken, _)| taken < slot);
        let is_next_try = memory.failure.as_ref().is_some_and(|(failed, _)| *failed == slot)
            && memory.taken.is_none_or(|(_, at)| now.latest.duration_since(at).abs() >= RETAKE);
        let covers =
            |snapshot: &Snapshot| run.view.past(snapshot.slot()) >= Some(slot) && snapshot.times().covered(now) >= slot;
        if !(is_first_try || is_next_try) || self.current().any(covers) {
            return Take::NotDue;
        }
        let (paused, claims): (Vec<_>, Vec<_>) = self.claims.iter().partition(|(_, claim)| claim.is_rolling_back());
        let can_start = claims.iter().any(|(_, claim)| claim.phase == Phase::Bound && self.was_there(claim, slot));
        // A rollback that was given up must not end the protection of the rest of its group.
        let has_waited = |cover: Cover| {
            cover.obstacle.is_none()
                && cover.due.is_some_and(|due| now.latest.duration_since(due.slot) >= run.rules.ready_timeout)
        };
        if !(paused.is_empty() || can_start && self.covers().into_iter().any(has_waited)) {
            return Take::Later;
        }
        if !can_start {
            return Take::NotDue;
        }
        if self.current().any(|snapshot| self.attempt(snapshot).is_awaited(run.rules.ready_timeout, now)) {
            return Take::Later;
        }
        let start = run.rules.cadence.start(slot, &self.key.namespace, self.key.claim.as_deref());
        if start > now.latest && run.schedule.run_at != Some(slot) {
            return Take::At(start);
        }
        let claim_ref =
            |(name, claim): (&Text, &Claim)| ClaimRef { name: name.clone(), uid: (*claim.identity.uid).into() };
        let (id, family) = (&run.schedule.id, run.rules.family());
        let claims = claims.into_iter().map(claim_ref).collect();
        let marks = Marks { kind: id.kind, schedule: id.name.clone(), family, claims };
        // One that a wrong clock took early has this slot's name.
        let is_taken = self.current().any(|snapshot| snapshot.slot() == slot);
        let slot = slot.checked_add(SignedDuration::from_secs(is_taken.into())).unwrap_or(slot);
        Take::Now(NewSnapshot { marks, slot, skips_claims: self.skips_claims })
    }

    /// The last failure, unless a snapshot of that slot or a later one has worked since.
    pub fn failure(&self, memory: &Memory) -> Option<(Timestamp, Text)> {
        let view = self.run.view;
        let has_worked = |it: &Snapshot| it.state == State::Ready || (it.error.is_none() && it.times().cut.is_some());
        let mut live = self.current().filter(|it| it.state != State::Terminating);
        let last = live.find(|snapshot| snapshot.error.is_some() || has_worked(snapshot));
        let is_newer = |(slot, _): &&(Timestamp, Text)| {
            view.past(*slot) > last.map(|last| last.times().nominal(view.now))
                && self.claims.iter().any(|(_, claim)| self.was_there(claim, *slot))
        };
        memory.failure.as_ref().filter(is_newer).cloned().or_else(|| Some((last?.slot(), self.trouble_with(last?)?)))
    }

    fn trouble_with(&self, snapshot: &Snapshot) -> Option<Text> {
        let age = self.run.view.now.earliest.duration_since(snapshot.times().created);
        let time_allowed = self.run.rules.freeze_timeout.unwrap_or_default() + VERDICT_TIME;
        let lacks_verdict =
            snapshot.quiesce == Some(Outcome::Unconfirmed) && age.is_positive() && age.unsigned_abs() > time_allowed;
        let unconfirmed = || lacks_verdict.then(|| "quiescing unconfirmed: its verdict was never written".into());
        snapshot.error.clone().or(snapshot.quiesce_failure.clone()).or_else(unconfirmed)
    }

    pub fn covers(&self) -> Vec<Cover> {
        let (run, now) = (self.run, self.run.view.now);
        let cover = |&(name, claim): &(&Text, &Claim)| {
            let is_of_it = |of: &ClaimRef| of.name == *name && claim.identity.continues(&of.uid);
            let ready = self.snapshots.iter().map(|(_, snapshot)| snapshot).filter(|it| it.state == State::Ready);
            let times = ready.filter(|snapshot| snapshot.marks.claims.iter().any(is_of_it)).map(|it| it.times());
            let last_ready = times.map(|times| (times.covered(now), times.cut.unwrap_or(times.created))).max();
            let began = run.view.past(run.schedule.created).max(run.view.past(claim.identity.created));
            let covered = last_ready.and_then(|(time, _)| run.view.past(time)).or(began).unwrap_or(now.latest);
            let edit = Edit::of(&run.timetable).filter(|edit| !now.is_before(edit.at));
            let due = run.rules.cadence.due(covered, edit, &self.key.namespace, self.key.claim.as_deref());
            let due = due.filter(|_| claim.phase != Phase::Pending);
            Cover { claim: name.clone(), last_ready, due, obstacle: claim.phase.obstacle() }
        };
        self.claims.iter().map(cover).collect()
    }

    pub(super) fn attempt(&self, snapshot: &Snapshot) -> Attempt {
        let is_staying = |of: &ClaimRef| {
            let claim = self.run.view.cache.claim(&self.key.namespace, &of.name);
            claim.is_some_and(|it| *it.identity.uid == *of.uid && it.phase == Phase::Bound)
        };
        Attempt {
            state: snapshot.state,
            created: snapshot.times().created,
            has_error: snapshot.error.is_some(),
            is_cut: snapshot.times().cut.is_some(),
            is_claim_leaving: snapshot.state != State::Ready && !snapshot.marks.claims.iter().all(is_staying),
        }
    }

    pub(super) fn selected(&self, name: &str) -> Option<&'a Claim> {
        self.claims.binary_search_by_key(&name, |(name, _)| name).ok().map(|index| self.claims[index].1)
    }

    /// The snapshots of the PVCs that are selected now, newest first.
    fn current(&self) -> impl Iterator<Item = &'a Snapshot> {
        let is_current = |of: &ClaimRef| self.selected(&of.name).is_some_and(|claim| claim.identity.continues(&of.uid));
        self.snapshots.iter().map(|(_, snapshot)| *snapshot).filter(move |it| it.marks.claims.iter().any(is_current))
    }

    fn was_there(&self, claim: &Claim, slot: Timestamp) -> bool {
        self.run.view.past(claim.identity.created) <= Some(slot) || claim.identity.is_successor
    }
}
