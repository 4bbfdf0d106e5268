//! Takes a namespace's due snapshots with their pods quiesced. Each set of pods is a job of its own, so a stuck hook
//! holds up no other.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use api::quiesce::{self as verdict, Verdict};
use api::{VolumeGroupSnapshot, VolumeSnapshot};
use futures::future::join_all;
use kube::api::ApiResource;
use quiesce::{Patience, Prepared, Refusal, Report, Request, Survey};
use snapshot_core::api::Text;
use tokio::task::spawn_local;
use tokio::time::timeout;

use crate::cache::{SeriesKey, SnapshotApi, Watched};
use crate::executor::Outcome;
use crate::plan::Take;
use crate::reconciler::{Draft, Reconciler, Work};
use crate::records::ScheduleId;

/// How the name of each of our holders begins.
pub const HOLDER: &str = "snapshot-scheduler/";

/// How many sets may begin together. More would queue at the kubelet and the controller while they are frozen.
pub const STARTING_SETS: usize = 2;
/// A set that takes longer waits for a hook or a driver, and so makes room for the next.
const HEAD_START: Duration = Duration::from_millis(400);

/// A series that has yet to get its snapshot of this slot.
struct Due {
    key: SeriesKey,
    claims: Vec<String>,
    /// It waits for an earlier snapshot, and so the rest of its set does.
    is_blocked: bool,
}

/// The work on one set.
struct Job {
    reconciler: Rc<Reconciler>,
    id: Rc<ScheduleId>,
    timeout: Duration,
}

impl Reconciler {
    pub async fn take_quiesced(self: Rc<Self>, id: Rc<ScheduleId>, namespace: Text) {
        let settings = self
            .with_run(&id, |view, run, _| view.cache.snapshot_api(run.rules.family()).zip(run.rules.freeze_timeout));
        if let Some((api, timeout)) = settings.flatten() {
            let survey = Rc::new(self.pace.run((namespace.clone(), Work::Take), || self.survey(api, &namespace)).await);
            let due = self.claim_due(&id, &namespace);
            let sets = match &*survey {
                Ok(survey) => survey.sets(due, |it| it.claims.clone()),
                Err(_) => due.into_iter().map(|it| vec![it]).collect(),
            };
            for set in sets {
                spawn_local(Job { reconciler: self.clone(), id: id.clone(), timeout }.run(survey.clone(), set));
            }
        }
        self.update(&id, |progress| Some(progress.surveying.remove(&namespace)));
    }

    async fn survey(&self, api: SnapshotApi, namespace: &str) -> Result<Survey, Refusal> {
        // Without that watch, the next leader could not find what this one leaves frozen.
        if self.cache.borrow().is_forbidden(Watched::Thaws) {
            return Err(Refusal::CannotQuiesce("the scheduler may not watch Leases; update its ClusterRole".into()));
        } else if !self.cache.borrow().is_listed(Watched::Thaws) {
            return Err(Refusal::Busy("the Leases have not been listed yet".into()));
        }
        let resource = match api {
            SnapshotApi::Single => ApiResource::erase::<VolumeSnapshot>(&()),
            SnapshotApi::Group(version) => ApiResource::erase::<VolumeGroupSnapshot>(&version),
        };
        Survey::read(self.executor.patient.clone(), namespace, resource).await
    }

    /// From the cache, since the ledger may not have reached them all. It takes those in a pause too, or the PVCs of
    /// one pod would drift apart.
    fn claim_due(&self, id: &ScheduleId, namespace: &Text) -> Vec<Due> {
        let due = self.with_run(id, |view, run, progress| {
            let keys = view.cache.claims_in(namespace).map(|(key, _)| SeriesKey::of_claim(key));
            let due = |key: SeriesKey| {
                let series = run.series(&key).filter(|_| !progress.quiescing.contains(&key))?;
                let entry = progress.ledger.entries.entry(key.clone()).or_default();
                let (claims, is_blocked) = match series.take(&entry.memory) {
                    Take::Now(new) => (new.marks.claims.iter().map(|claim| claim.name.to_string()).collect(), false),
                    Take::Later => (key.claim.iter().map(ToString::to_string).collect(), true),
                    Take::NotDue | Take::At(_) => return None,
                };
                entry.taking.is_running = true;
                progress.quiescing.insert(key.clone());
                Some(Due { key, claims, is_blocked })
            };
            keys.chain([SeriesKey::of_groups(namespace)]).filter_map(due).collect()
        });
        due.unwrap_or_default()
    }
}

impl Job {
    async fn run(self, survey: Rc<Result<Survey, Refusal>>, set: Vec<Due>) {
        if set.iter().any(|it| it.is_blocked) {
            return set.into_iter().for_each(|it| self.end(it.key, Ok(Outcome::Postponed)));
        }
        // Each snapshot takes its turn before anything is frozen.
        let (this, mut drafts) = (&self.reconciler, Vec::new());
        let draft = async |it: &Due| {
            this.pace.run((it.key.namespace.clone(), Work::Take), || this.draft(&self.id, &it.key)).await
        };
        for (draft, Due { key, .. }) in join_all(set.iter().map(&draft)).await.into_iter().zip(set) {
            match draft {
                Ok(Ok(draft)) => drafts.push((key, draft)),
                Ok(Err(outcome)) => self.end(key, Ok(outcome)),
                Err(error) => self.end(key, Err(error)),
            }
        }
        match &*survey {
            Ok(survey) => {
                let place = this.starting_sets.acquire().await;
                let mut take = Box::pin(self.take(survey, drafts));
                if timeout(HEAD_START, &mut take).await.is_err() {
                    drop(place);
                    take.await;
                }
            }
            Err(refusal) => Box::pin(self.take_unquiesced(refusal, drafts)).await,
        }
    }

    async fn take(&self, survey: &Survey, mut drafts: Vec<(SeriesKey, Draft)>) {
        let this = &self.reconciler;
        while !drafts.is_empty() {
            let request =
                |(_, it): &(_, Draft)| Request { manifest: it.manifest.to_dynamic(), claims: it.claims.clone() };
            let report = match survey.prepare(drafts.iter().map(request).collect(), this.now()).await {
                Ok(set) => self.quiesce(set).await,
                Err(refusal) => Err(refusal),
            };
            match report {
                Ok(report) => return self.note(report, drafts).await,
                // The others of its set go on.
                Err(Refusal::Rejected(index, error)) => {
                    let (key, draft) = drafts.remove(index);
                    self.end_refused(key, draft, error).await;
                }
                Err(refusal) => return self.take_unquiesced(&refusal, drafts).await,
            }
        }
    }

    async fn quiesce(&self, set: Prepared<'_>) -> Result<Report, Refusal> {
        let (this, holder) = (&self.reconciler, format!("{HOLDER}{:012x}", fastrand::u64(..1 << 48)));
        set.notes.iter().for_each(|note| tracing::warn!("{note}"));
        this.holders.send_modify(|all| _ = all.insert(holder.clone()));
        let stop = async { drop(this.has_stopped.subscribe().wait_for(|has_stopped| *has_stopped).await) };
        let report = set.run((&holder, this.now(), self.timeout), Patience::UntilItEnds, stop, || ()).await;
        this.holders.send_modify(|all| _ = all.remove(&holder));
        report
    }

    async fn note(&self, report: Report, drafts: Vec<(SeriesKey, Draft)>) {
        report.frozen_for.into_iter().for_each(|length| self.reconciler.freezes.borrow_mut().add(length));
        for (taken, (key, draft)) in report.snapshots.into_iter().zip(drafts) {
            match taken {
                Some(Ok(taken)) => {
                    let (name, verdict) = (taken.object.metadata.name, taken.verdict);
                    tracing::info!(namespace = %key.namespace, name, %verdict, "created a snapshot");
                    self.end_taken(key, &draft, Ok(Outcome::Done));
                }
                Some(Err(error)) => self.end_refused(key, draft, error).await,
                None => self.end(key, Ok(Outcome::Postponed)),
            }
        }
    }

    /// A crash-consistent snapshot beats none. Its verdict has the schedule show why.
    async fn take_unquiesced(&self, refusal: &Refusal, drafts: Vec<(SeriesKey, Draft)>) {
        for (key, mut draft) in drafts {
            let reason = match refusal {
                Refusal::Forbidden(rights) => format!(
                    "the scheduler may not {} here; bind the ClusterRole snapshot-scheduler-quiesce to it in namespace {}",
                    rights[0], key.namespace
                ),
                Refusal::CannotQuiesce(reason) => reason.clone(),
                Refusal::Busy(_) => {
                    self.end(key, Ok(Outcome::Postponed));
                    continue;
                }
                Refusal::Rejected(_, error) => {
                    self.end(key, Err(anyhow!("{error}")));
                    continue;
                }
            };
            tracing::warn!(namespace = %key.namespace, reason, "cannot quiesce");
            Verdict::new(verdict::Outcome::Failed, reason).record_on(draft.manifest.metadata());
            let outcome = self.reconciler.executor.take(draft.api, &key.namespace, draft.manifest.clone()).await;
            self.end_taken(key, &draft, outcome);
        }
    }

    async fn end_refused(&self, key: SeriesKey, mut draft: Draft, error: connection::ApiError) {
        let name = draft.manifest.metadata().name.clone().unwrap_or_default();
        let outcome = self.reconciler.executor.check_exists(draft.api, &key.namespace, &name, error).await;
        self.end_taken(key, &draft, outcome);
    }

    fn end_taken(&self, key: SeriesKey, draft: &Draft, outcome: Result<Outcome>) {
        let outcome = outcome.map(|outcome| self.reconciler.note_taken(&self.id, &key, draft.slot, outcome));
        self.end(key, outcome);
    }

    fn end(&self, key: SeriesKey, outcome: Result<Outcome>) {
        let (this, id) = (self.reconciler.clone(), self.id.clone());
        this.update(&id, |progress| Some(progress.quiescing.remove(&key)));
        spawn_local(async move { this.conclude_take(&id, &key, outcome).await });
    }
}
