//! Asks retention which snapshots of a series go, and notes the facts that each deletion rests on.

use std::collections::BTreeSet;

use super::series::Series;
use crate::cache::Watched;
use crate::records::Snapshot;
use operations::schedule::marks::ClaimRef;
use retention::history::{self, Data, Source, Storage};
use retention::{Terms, Treatment, attempt};
use snapshot_core::api::Text;

/// A snapshot to delete, and the facts that make it safe. They are read again from the API server before it goes.
#[derive(Debug, PartialEq)]
pub struct Deletion {
    pub name: Text,
    pub snapshot: Snapshot,
    /// Newer snapshots that are ready, each with its name.
    pub replaced_by: Vec<(Text, Snapshot)>,
    pub deleted_claims: Vec<ClaimRef>,
}

impl Series<'_> {
    /// Oldest first.
    pub fn deletions(&self) -> Vec<Deletion> {
        let (run, rules) = (self.run, self.run.rules);
        let Some((_, any)) = self.snapshots.first().filter(|_| !rules.is_suspended()) else { return Vec::new() };
        let seen = Vec::from_iter(self.snapshots.iter().map(|(name, snapshot)| self.evidence(name, snapshot)));
        let terms = Terms { policy: &rules.policy, zone: &rules.timetable().zone, now: run.view.now };
        // Without the contents, a snapshot inside its volume could pass for a backup.
        let knows_places = run.view.cache.listed(Watched::Contents(any.source.family)).is_some();
        let verdicts = retention::judge(&seen, &terms, |name, data| match data {
            Data::Present if knows_places && self.is_thinned(name) => Treatment::Thin,
            Data::Deleted { uid, .. } if self.has_outlived(uid) => Treatment::DeleteAll,
            _ => Treatment::KeepAll,
        });
        let attempts = Vec::from_iter(self.snapshots.iter().map(|(_, snapshot)| self.attempt(snapshot)));
        let abandoned = attempt::abandoned(&attempts, rules.ready_timeout, run.view.now);

        let mut deletions = Vec::new();
        for (index, verdict) in verdicts.iter().enumerate().rev() {
            let (it, (name, snapshot)) = (&seen[index], self.snapshots[index]);
            let is_pinned = it.is_held || it.is_being_restored || it.manager.is_some();
            let keeps_data = rules.policy.is_empty() && attempts[index].is_cut && !attempts[index].has_error;
            if verdict.goes() || (abandoned.contains(&index) && !is_pinned && !keeps_data) {
                let newer = verdict.replaced_by.iter().map(|index| self.snapshots[*index]);
                deletions.push(Deletion {
                    name: name.clone(),
                    snapshot: snapshot.clone(),
                    replaced_by: newer.map(|(name, snapshot)| (name.clone(), snapshot.clone())).collect(),
                    deleted_claims: self.deleted_claims_of(snapshot).cloned().collect(),
                });
            }
        }
        deletions
    }

    /// The UIDs of the deleted PVCs that have snapshots here.
    pub fn deleted_claims(&self) -> Vec<Text> {
        let all = self.snapshots.iter().flat_map(|(_, snapshot)| self.deleted_claims_of(snapshot));
        BTreeSet::from_iter(all.map(|claim| claim.uid.clone())).into_iter().collect()
    }

    fn deleted_claims_of<'s>(&self, snapshot: &'s Snapshot) -> impl Iterator<Item = &'s ClaimRef> {
        snapshot
            .source
            .claims
            .iter()
            .filter(|of| matches!(self.source(of).data(snapshot.times()), Data::Deleted { .. }))
    }

    fn source<'s>(&'s self, of: &'s ClaimRef) -> Source<'s> {
        let namesake = self.run.view.cache.claim(&self.key.namespace, &of.name).map(|claim| &claim.identity);
        Source { name: &of.name, uid: Some(&of.uid), volume: None, namesake }
    }

    fn evidence<'s>(&'s self, name: &Text, snapshot: &'s Snapshot) -> history::Snapshot<'s> {
        let cache = self.run.view.cache;
        history::Snapshot {
            sources: snapshot.source.claims.iter().map(|of| self.source(of)).collect(),
            storage: Storage { class: snapshot.class.as_deref(), place: cache.place(snapshot) },
            times: snapshot.times(),
            state: snapshot.state,
            manager: snapshot.is_managed.then_some("another tool"),
            is_suspect: snapshot.is_suspect,
            is_held: snapshot.is_held,
            is_being_restored: snapshot.is_being_restored || cache.is_restored(&self.key.namespace, name),
        }
    }

    fn is_thinned(&self, claim: &str) -> bool {
        self.selected(claim).is_some_and(|claim| !claim.is_rolling_back())
    }

    fn has_outlived(&self, uid: &str) -> bool {
        let (run, zone) = (self.run, &self.run.rules.timetable().zone);
        let since = run.schedule.deleted_since.get(uid).zip(run.rules.after_claim_deleted);
        let end = since.and_then(|(since, span)| since.to_zoned(zone.clone()).checked_add(span).ok());
        run.view.unwatched(&run.schedule.status).is_none()
            && end.is_some_and(|end| end.timestamp() <= run.view.now.earliest)
    }
}
