//! Snapshots, contents and PVCs that need a person.

use std::collections::BTreeMap;
use std::time::Duration;

use super::finding::{Check, Finding, Level};
use crate::domain::diagnosis::{Forecast, Remedy, Verdict};
use crate::domain::survey::Survey;
use crate::domain::{longhorn, orphans};
use crate::support::age::age;
use crate::support::shell::kubectl;
use snapshot_core::api::text::some_of;
use snapshot_core::api::{
    Claim, Content, Family, Id, Kind, Object, Policy, Record, Snapshot, Text, Time, Timestamp, names, time,
};
use snapshot_core::plan::{Cause, Plan, Reason, Reconciler, Step, Write};

/// A running controller or sidecar takes up new work at once, and a driver's passing trouble is over by then.
const GRACE: Duration = Duration::from_secs(30);

pub struct ObjectChecks<'a> {
    pub survey: &'a Survey,
    pub now: Timestamp,
    pub stuck_after: Duration,
    /// The only namespace to report on.
    pub namespace: Option<&'a Text>,
}

fn contents(survey: &Survey) -> impl Iterator<Item = &Content> {
    survey.cache.objects().filter_map(Content::of)
}

impl ObjectChecks<'_> {
    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = self.stuck();
        match self.survey.hidden.iter().find(|kind| !matches!(kind, Kind::Class(_))) {
            Some(kind) => {
                findings.push(Check::Orphans.skipped("Contents, pinned PVCs and pending deletions", kind.resource()))
            }
            None => {
                findings.extend(self.narrowed(self.lost_snaps()));
                findings
                    .extend(Check::Orphans.unless_any(self.narrowed(self.orphans()), "Every content has its snapshot"));
                findings.extend(
                    Check::SharedHandles.unless_any(self.narrowed(self.shared_handles()), "No contents share a handle"),
                );
                findings.extend(
                    Check::PinnedClaims.unless_any(self.narrowed(self.pinned_claims()), "No PVC is pinned for nothing"),
                );
                let none = "This project's controller would finish no deletion if it were swapped in now";
                findings.extend(Check::PendingDeletions.unless_any(self.narrowed(self.pending_deletions()), none));
            }
        }
        findings
    }

    /// A content counts as in its snapshot's namespace.
    fn covers(&self, id: &Id) -> bool {
        let owner = self.survey.cache.readable::<Content>(id).map_or(id, |content| &content.snapshot.id);
        self.namespace.is_none_or(|namespace| owner.namespace == *namespace)
    }

    fn narrowed(&self, mut findings: Vec<Finding>) -> Vec<Finding> {
        findings.retain(|finding| self.namespace.is_none() || finding.concerns.iter().any(|id| self.covers(id)));
        findings
    }

    /// Whether the controller or the sidecar has left it alone, or its driver has failed, for longer than the grace.
    fn is_neglected(&self, snapshot: &Snapshot, verdict: &Verdict) -> bool {
        let Snapshot { meta, status, .. } = snapshot;
        let mut since = meta.deleted.unwrap_or(meta.created);
        let is_bad = match verdict {
            Verdict::Due(_) | Verdict::Waiting(Reason::HoldingSource(_) | Reason::ReleasingSource(_)) => true,
            Verdict::Reported(_) if *status == Default::default() && !meta.is_terminating() => true,
            Verdict::Waiting(Reason::Untouched { .. }) => true,
            _ => verdict.is_driver_failing(snapshot, self.survey),
        };
        if let Some(content) = self.survey.content_of(snapshot) {
            // The snapshot may have waited long for its PVC, or for a restore, before the sidecar's turn came.
            since = since.max(content.meta.deleted.unwrap_or(content.meta.created));
        }
        is_bad && time::age(since, self.now) >= GRACE
    }

    fn is_overdue(&self, since: Time) -> bool {
        time::age(since, self.now) >= self.stuck_after
    }

    fn stuck(&self) -> Vec<Finding> {
        let mut forecast = Forecast::new(self.survey, self.now);
        let snapshots = self.survey.cache.objects().filter(|object| matches!(object.meta().id.kind, Kind::Snapshot(_)));
        let (mut count, mut findings) = (0, Vec::new());
        for object in snapshots.filter(|object| self.covers(&object.meta().id)) {
            let (meta, id) = (object.meta(), &object.meta().id);
            let verdict = Verdict::of(id, self.survey, &mut forecast);
            let since = meta.deleted.unwrap_or(meta.created);
            count += 1;
            let level = match &verdict {
                Verdict::Ready | Verdict::Lost(_) => continue,
                // These do not pass by themselves.
                Verdict::Waiting(Reason::Failed(fault)) if !matches!(fault.cause, Cause::ClaimsUnbound(_)) => {
                    Level::Fault
                }
                Verdict::Waiting(Reason::Unreadable { .. }) => Level::Fault,
                _ if Snapshot::of(object).is_some_and(|snapshot| self.is_neglected(snapshot, &verdict)) => Level::Fault,
                _ if !self.is_overdue(since) => continue,
                // A large backup, or its restore, takes hours.
                Verdict::Waiting(
                    Reason::Uploading { .. } | Reason::Copying { .. } | Reason::Member(_) | Reason::ContentHeld(_),
                ) => Level::Warning,
                _ => Level::Fault,
            };
            let when =
                format!("{} {} ago", if meta.is_terminating() { "deleted" } else { "created" }, age(since, self.now));
            let mut message = format!("{id}, {when}: {}", verdict.message_with(verdict.hint(id, self.survey).as_ref()));
            let content = Snapshot::of(object).and_then(|snapshot| self.survey.content_of(snapshot));
            let refusal = content.filter(|it| it.meta.is_terminating()).and_then(|it| it.status.error.as_ref());
            if let Some(refusal) = refusal.filter(|refusal| !message.contains(&***refusal)) {
                message = format!("{}. {refusal}", message.trim_end_matches('.'));
            }
            findings
                .push(Check::Stuck.finds(level, message, Remedy::explain("See what would unblock it", id)).about(id));
        }
        let Some(_) = self.survey.hidden.get(&Kind::Snapshot(Family::Single)) else {
            return Check::Stuck.unless_any(findings, &format!("No snapshot is stuck, of {count}"));
        };
        findings
            .push(Check::Stuck.skipped(&format!("Snapshots beyond the {count} in your namespace"), "volumesnapshots"));
        findings
    }

    fn lost_snaps(&self) -> Vec<Finding> {
        let finding = |(content, volume): (&Content, &str)| {
            let id = self.snapshot_of(content).map_or(&content.meta.id, |snapshot| &snapshot.meta.id);
            let message = format!("{id} cannot be restored: {}", longhorn::loss(volume));
            let remedy = Remedy::discard_lost(id);
            Check::LonghornVolume.finds(Level::Fault, message, remedy).about(id)
        };
        let live = contents(self.survey).filter(|content| !content.meta.is_terminating() && !content.is_in_bin());
        live.filter_map(|content| Some((content, self.survey.lost_volume(content)?))).map(finding).collect()
    }

    fn snapshot_of(&self, content: &Content) -> Option<&Snapshot> {
        let is_its_own =
            |snapshot: &&Snapshot| content.snapshot.uid.as_ref().is_none_or(|uid| *uid == snapshot.meta.uid);
        self.survey.cache.readable(&content.snapshot.id).filter(is_its_own)
    }

    fn orphans(&self) -> Vec<Finding> {
        let forecast = Forecast::new(self.survey, self.now);
        let finding = |content: &Content| {
            let (id, snapshot) = (&content.meta.id, &content.snapshot.id);
            // These do not pass by themselves.
            if let Some(reason) = forecast.wait_of(content).filter(|_| content.meta.is_terminating()) {
                let waiting = Verdict::Waiting(reason);
                let remedy = waiting.remedies(id, &self.survey.cache).into_iter().next()?;
                return Some(
                    Check::Orphans
                        .finds(Level::Fault, format!("{id} is terminating: {}", waiting.message()), remedy)
                        .about(id),
                );
            }
            let (level, what, remedy) = match (content.meta.deleted, content.policy) {
                (Some(deleted), _) if self.is_overdue(deleted) => {
                    let error = content.status.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
                    (
                        Level::Fault,
                        format!("was deleted {} ago and is still there{error}", age(deleted, self.now)),
                        Remedy::check_sidecar(&content.driver),
                    )
                }
                (Some(_), _) => return None,
                // An import's snapshot may be on its way.
                _ if content.snapshot.uid.is_none() && !self.is_overdue(content.meta.created) => return None,
                (None, Policy::Delete) => {
                    let remedy =
                        Remedy::retain("Keep it, to bring it back with `kubectl volumesnapshot import --content`", id);
                    (
                        Level::Warning,
                        format!("has policy Delete, but {snapshot} is gone, so nothing will delete it"),
                        remedy,
                    )
                }
                (None, Policy::Retain) => {
                    let remedy = match content.meta.family() {
                        Family::Single if !content.is_import() && !content.is_ready() => {
                            Remedy::new("It never became ready. To see its handle", kubectl("get", id) + " -o yaml")
                        }
                        Family::Single if self.survey.cache.object(snapshot).is_some() => {
                            let spare = Id { name: orphans::spare_name(content).into(), ..snapshot.clone() };
                            Remedy::bring_back("To use it again, under another name", &spare, id)
                        }
                        Family::Single => Remedy::bring_back("To use it again", snapshot, id),
                        Family::Group => Remedy::new("To see its handles", kubectl("get", id) + " -o yaml"),
                    };
                    (Level::Note, format!("is retained, and {snapshot} is gone"), remedy)
                }
            };
            Some(Check::Orphans.finds(level, format!("{id} {what}"), remedy).about(id))
        };
        let unreadable = self.survey.cache.objects().filter_map(|object| match object {
            Object::Unreadable(flawed) if matches!(flawed.meta.id.kind, Kind::Content(_)) => {
                let (id, remedy) = (&flawed.meta.id, Remedy::new("Correct it", kubectl("edit", &flawed.meta.id)));
                Some(
                    Check::Orphans
                        .finds(Level::Fault, format!("{id} cannot be read: {}", flawed.why), remedy)
                        .about(id),
                )
            }
            _ => None,
        });
        let is_outside_bin = |content: &&Content| content.binned().is_none() || content.meta.is_terminating();
        orphans::among(self.survey).filter(is_outside_bin).filter_map(finding).chain(unreadable).collect()
    }

    fn shared_handles(&self) -> Vec<Finding> {
        let mut by_handle = BTreeMap::<_, Vec<_>>::new();
        for content in contents(self.survey) {
            if let Some(handle) = content.handle() {
                by_handle.entry((content.meta.family(), &content.driver, handle)).or_default().push(content);
            }
        }
        let finding = |((_, _, handle), sharers): (_, Vec<&Content>)| -> Option<Finding> {
            let names: Vec<_> = sharers.iter().map(|content| &content.meta.id.name).collect();
            let message = format!("The contents {} share the handle {handle}", some_of(names.get(1).map(|_| &names)?));
            let finding = match sharers.iter().find(|content| content.policy == Policy::Delete) {
                Some(Content { meta, .. }) => {
                    let message = format!("{message}, and deleting {} destroys the data of all", meta.id.name);
                    Check::SharedHandles
                        .finds(Level::Warning, message, Remedy::retain("Make that one harmless", &meta.id))
                        .about(&meta.id)
                }
                None => Check::SharedHandles.says(Level::Note, format!("{message}; all are retained")),
            };
            Some(Finding { concerns: sharers.iter().map(|content| content.meta.id.clone()).collect(), ..finding })
        };
        by_handle.into_iter().filter_map(finding).collect()
    }

    fn pinned_claims(&self) -> Vec<Finding> {
        let forecast = Forecast::new(self.survey, self.now);
        let is_due_for_release = |claim: &&Claim| {
            claim.meta.has(names::CLAIM_AS_SOURCE)
                && matches!(forecast.plan(&Reconciler::Claim.of(claim.meta.id.clone())),
                    Plan::Do(action) if matches!(action.step, Step::Write(Write::Update { .. })))
        };
        let finding = |claim: &Claim| {
            let id = &claim.meta.id;
            let (level, effect) =
                if claim.meta.is_terminating() { (Level::Fault, "blocks") } else { (Level::Warning, "would block") };
            let message =
                format!("{id} is pinned although no snapshot of it is being taken, which {effect} its deletion");
            let advice = "This project's controller releases it by itself. Under another";
            let remedy = Remedy::remove_finalizer(advice, id, names::CLAIM_AS_SOURCE, &self.survey.cache);
            Check::PinnedClaims.finds(level, message, remedy).about(id)
        };
        self.survey.cache.all::<Claim>(Kind::Claim.everywhere()).filter(is_due_for_release).map(finding).collect()
    }

    fn pending_deletions(&self) -> Vec<Finding> {
        let deletions = Forecast::deletions(self.survey, self.now);
        let on_backend = deletions.backend.iter().map(|(id, handles)| {
            let what =
                if handles.is_empty() { "whatever the driver has cut for it".into() } else { handles.join(", ") };
            let owner =
                self.survey.cache.readable::<Content>(id).map(|content| format!(" (of {})", content.snapshot.id));
            let message = format!(
                "This project's controller would finish deleting {id}{}, and delete {what} on the backend",
                owner.unwrap_or_default()
            );
            Check::PendingDeletions
                .finds(Level::Warning, message, Remedy::retain("To keep the data, first run", id))
                .about(id)
        });
        let others = deletions.gone.iter().filter(|id| !deletions.backend.contains_key(id));
        let in_api = others.map(|id| {
            Check::PendingDeletions
                .says(Level::Note, format!("This project's controller would finish deleting {id}"))
                .about(id)
        });
        let if_raced = deletions.if_raced.iter().map(|id| {
            let message = format!(
                "This project's controller would delete {id}, on the backend too, if the API server's history shows that its \
                 snapshot was deleted here just as it was being protected"
            );
            Check::PendingDeletions.finds(Level::Warning, message, Remedy::retain("To keep the data, first run", id)).about(id)
        });
        on_backend.chain(if_raced).chain(in_api).collect()
    }
}
