//! Plans again whatever has changed, and runs a job for each thing that a plan asks for.
//!
//! It never waits for a job, so a request that hangs or fails holds up nothing else.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::mem;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use tokio::sync::{Semaphore, watch};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout};

use crate::cache::{Cache, Changes, SeriesKey, SnapshotApi};
use crate::clock::Clock;
use crate::executor::{Executor, Outcome};
use crate::manifest::Manifest;
use crate::metrics::Freezes;
use crate::pace::Pace;
use crate::plan::{self, Job, Ledger, Run, Take, View};
use crate::records::{LONGEST_MESSAGE, Schedule, ScheduleId};
use api::schedule::{ScheduleKind, Status};
use snapshot_core::api::Text;
use snapshot_core::api::text::fit;

const SHORTEST_REST: Duration = Duration::from_millis(200);
const LONGEST_REST: Duration = Duration::from_secs(2);
/// Each pass looks over all series, and a larger slot also lasts longer. So a larger cluster gets fewer passes.
const REST_PER_SERIES: Duration = Duration::from_micros(400);
/// With no change, there is a pass whenever the wall clock reaches a multiple of so many seconds, as each slot is.
/// A timer set for the next slot would be wrong after the clock stepped.
const CLOCK_PERIOD: i64 = 10;
/// Time alone can end a wait, so every series is planned again now and then: so long after the last time, for each
/// series that the schedule has. That costs the same each second in a cluster of any size.
const SWEEP_PAUSE: Duration = Duration::from_millis(10);
/// After that the next leader finishes them.
const LAST_THAWS: Duration = Duration::from_secs(10);
const SIGN_OFF: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Work {
    Take,
    Delete,
    WriteStatus,
}

/// The work on one generation of a schedule.
pub struct Progress {
    pub ledger: Ledger,
    /// The namespaces that have a batch of deletions under way.
    pub expiring: HashSet<Text>,
    /// The namespaces whose pods are being read, and the series that are being quiesced.
    pub surveying: HashSet<Text>,
    pub quiescing: HashSet<SeriesKey>,
    /// The version of the schedule that was last planned, and its status before and after.
    version: String,
    change: Option<(Status, Status)>,
    writing: Job,
    swept: Instant,
    wants_sweep: bool,
    next_start: Option<Timestamp>,
    is_stale: bool,
}

pub struct Reconciler {
    pub cache: Rc<RefCell<Cache>>,
    clock: Arc<Clock>,
    pub executor: Executor,
    pub pace: Pace<(Text, Work)>,
    progress: RefCell<HashMap<Rc<ScheduleId>, Progress>>,
    pub has_stopped: watch::Sender<bool>,
    pub starting_sets: Semaphore,
    /// The names under which this process is quiescing now.
    pub holders: watch::Sender<HashSet<String>>,
    pub freezes: Rc<RefCell<Freezes>>,
}

/// A snapshot that is due, with its PVCs as the API server showed them just now.
pub struct Draft {
    pub api: SnapshotApi,
    pub slot: Timestamp,
    pub manifest: Manifest,
    pub claims: Vec<PersistentVolumeClaim>,
}

impl Reconciler {
    pub fn new(
        cache: Rc<RefCell<Cache>>,
        clock: Arc<Clock>,
        executor: Executor,
        freezes: Rc<RefCell<Freezes>>,
        per_second: u32,
    ) -> Rc<Reconciler> {
        let pace = Pace::new(per_second);
        Rc::new(Reconciler {
            cache,
            clock,
            executor,
            pace,
            progress: RefCell::default(),
            has_stopped: Default::default(),
            starting_sets: Semaphore::new(crate::quiescing::STARTING_SETS),
            holders: Default::default(),
            freezes,
        })
    }

    /// Never ends.
    pub async fn run(self: &Rc<Self>) {
        let mut last_period = 0;
        loop {
            let began = Instant::now();
            if let Some(clocks) = self.clock.read().filter(|_| self.cache.borrow().is_filled()) {
                let (changes, now) = (mem::take(&mut self.cache.borrow_mut().changes), clocks.own.max(clocks.server));
                let is_tick = mem::replace(&mut last_period, now.as_second() / CLOCK_PERIOD) != last_period;
                let has_work = |it: &Progress| it.is_stale || it.next_start.is_some_and(|at| at <= now);
                if let Some(view) = View::new(&self.cache.borrow(), Some(clocks))
                    && (is_tick || changes.any || self.progress.borrow().values().any(has_work))
                {
                    self.pass(&view, &changes, is_tick);
                }
            }
            // Passes take a tenth of the time at most, but one that was held up does not put off the next for long.
            let rest = (began.elapsed() * 9).max(self.rest_for_size().unwrap_or_default());
            sleep(rest.clamp(SHORTEST_REST, LONGEST_REST)).await;
        }
    }

    /// None while a sweep is under way, as each pass takes only a slice of that.
    fn rest_for_size(&self) -> Option<Duration> {
        let rest = |ledger: &Ledger| ledger.is_swept().then(|| REST_PER_SERIES * ledger.entries.len() as u32);
        self.progress.borrow().values().map(|progress| rest(&progress.ledger)).sum()
    }

    /// Starts nothing more, and thaws what it has frozen.
    pub async fn stop(&self) {
        self.has_stopped.send_replace(true);
        timeout(LAST_THAWS, self.holders.subscribe().wait_for(HashSet::is_empty)).await.ok();
    }

    /// Leaves no schedule looking well while nobody runs it. The next leader writes each status anew.
    pub async fn sign_off(&self) {
        let now = self.now();
        let last_words = |it: &Schedule| (it.id.clone(), plan::stopped(&it.status, now));
        let all = Vec::from_iter(self.cache.borrow().schedules.values().map(last_words));
        let writes = stream::iter(all)
            .for_each_concurrent(16, async |(id, status)| drop(self.executor.write_last_status(&id, &status).await));
        timeout(SIGN_OFF, writes).await.ok();
    }

    fn pass(self: &Rc<Self>, view: &View, changes: &Changes, is_tick: bool) {
        let mut all = self.progress.borrow_mut();
        all.retain(|id, _| view.cache.schedule(id).is_some());
        for schedule in view.cache.schedules.values() {
            let id = &schedule.id;
            let progress = all.entry(id.clone()).or_insert_with(|| Progress::new(schedule, view.now.latest));
            let from_there = changes.series.range(SeriesKey::of_groups(&id.namespace)..);
            let reached =
                from_there.take_while(|key| id.kind == ScheduleKind::Cluster || key.namespace == id.namespace);
            let changed = Vec::from_iter(reached.cloned());
            let has_news = mem::take(&mut progress.is_stale)
                || progress.version != schedule.version
                || progress.next_start.is_some_and(|start| start <= view.now.latest);
            if !(is_tick || changes.everything || has_news || !changed.is_empty()) {
                continue;
            }
            let status = match view.run(schedule, progress.ledger.first_seen) {
                Ok(run) => {
                    let pause = SWEEP_PAUSE * progress.ledger.entries.len() as u32;
                    let is_due = is_tick && progress.swept.elapsed() >= pause && progress.ledger.is_swept();
                    progress.wants_sweep |= changes.everything || is_due;
                    // One that is under way ends first, or a restless cluster would keep its last series waiting.
                    let sweeps = progress.ledger.is_swept() && mem::take(&mut progress.wants_sweep);
                    if sweeps {
                        progress.swept = Instant::now();
                    }
                    progress.ledger.review(&run, changed, sweeps);
                    let asked = schedule.run_at.filter(|time| *time > view.now.latest);
                    progress.next_start = progress.ledger.next_start().into_iter().chain(asked).min();
                    self.start_jobs(id, progress, run.rules.freeze_timeout.is_some());
                    progress.is_stale = progress.wants_sweep || !progress.ledger.is_swept();
                    if !progress.ledger.is_swept() {
                        continue;
                    }
                    run.status(&progress.ledger)
                }
                Err(not_ready) => {
                    progress.next_start = None;
                    not_ready.status(view, schedule)
                }
            };
            progress.version.clone_from(&schedule.version);
            progress.change = (status != schedule.status).then(|| (schedule.status.clone(), status));
            if progress.change.is_some() && !mem::replace(&mut progress.writing.is_running, true) {
                spawn_local(self.clone().write_status(id.clone()));
            }
        }
    }

    fn start_jobs(self: &Rc<Self>, id: &Rc<ScheduleId>, progress: &mut Progress, quiesces: bool) {
        for (key, entry) in &mut progress.ledger.entries {
            let is_due = matches!(entry.take, Take::Now(_)) && !entry.taking.is_running;
            if is_due && quiesces {
                if !progress.quiescing.contains(key) && progress.surveying.insert(key.namespace.clone()) {
                    spawn_local(self.clone().take_quiesced(id.clone(), key.namespace.clone()));
                }
            } else if is_due {
                entry.taking.is_running = true;
                spawn_local(self.clone().take(id.clone(), key.clone()));
            }
            if entry.expired.values().any(|job| !job.is_running) && progress.expiring.insert(key.namespace.clone()) {
                spawn_local(self.clone().expire(id.clone(), key.namespace.clone()));
            }
        }
    }

    async fn take(self: Rc<Self>, id: Rc<ScheduleId>, key: SeriesKey) {
        let request = async || match self.draft(&id, &key).await? {
            Ok(draft) => self
                .executor
                .take(draft.api, &key.namespace, draft.manifest)
                .await
                .map(|it| self.note_taken(&id, &key, draft.slot, it)),
            Err(outcome) => Ok(outcome),
        };
        let outcome = self.pace.run((key.namespace.clone(), Work::Take), request).await;
        self.conclude_take(&id, &key, outcome).await;
    }

    /// Plans again, as the job may have waited for minutes. With nothing to take, it is how the job ends.
    pub async fn draft(&self, id: &ScheduleId, key: &SeriesKey) -> Result<Result<Draft, Outcome>> {
        let planned = self.with_run(id, |view, run, progress| {
            let Take::Now(new) = run.series(key)?.take(&progress.ledger.entries.get(key)?.memory) else { return None };
            Some((run.rules.spec.clone(), view.cache.snapshot_api(new.marks.family)?, new))
        });
        let Some((spec, api, new)) = planned.flatten() else { return Ok(Err(Outcome::Done)) };
        let Some(claims) = self.executor.claims_of(&key.namespace, &new).await? else {
            return Ok(Err(Outcome::Postponed));
        };
        Ok(Ok(Draft { api, slot: new.slot, manifest: Manifest::new(&spec, api, &new, &claims), claims }))
    }

    pub fn note_taken(&self, id: &ScheduleId, key: &SeriesKey, slot: Timestamp, outcome: Outcome) -> Outcome {
        if let Some(clocks) = self.clock.read().filter(|_| outcome == Outcome::Done) {
            let taken = Some((slot, clocks.own.max(clocks.server)));
            self.update(id, |it| it.ledger.entries.get_mut(key).map(|it| it.memory.taken = taken));
        }
        outcome
    }

    pub async fn conclude_take(&self, id: &ScheduleId, key: &SeriesKey, outcome: Result<Outcome>) {
        self.conclude(id, Some(key), outcome, |it| Some(&mut it.ledger.entries.get_mut(key)?.taking)).await;
    }

    /// By the API server's clock.
    pub fn now(&self) -> Timestamp {
        self.clock.read().map_or_else(Timestamp::now, |clocks| clocks.server)
    }

    async fn write_status(self: Rc<Self>, id: Rc<ScheduleId>) {
        let request = async || {
            let latest = self.update(&id, |progress| Some((progress.version.clone(), progress.change.take()?)));
            let Some((version, (old, new))) = latest.filter(|_| !*self.has_stopped.borrow()) else {
                return Ok(Outcome::Done);
            };
            let outcome = self.executor.write_status(&id, &version, &new).await?;
            if outcome == Outcome::Done {
                for news in plan::news(&old, &new) {
                    let (this, id) = (self.clone(), id.clone());
                    spawn_local(async move {
                        this.pace
                            .run((id.namespace.clone(), Work::WriteStatus), || this.executor.tell(&id, news))
                            .await;
                    });
                }
            }
            Ok(outcome)
        };
        let outcome = self.pace.run((id.namespace.clone(), Work::WriteStatus), request).await;
        self.conclude(&id, None, outcome, |progress| Some(&mut progress.writing)).await;
    }

    /// Records how a job went, and lets it start again after its pause.
    pub async fn conclude(
        &self,
        id: &ScheduleId,
        key: Option<&SeriesKey>,
        outcome: Result<Outcome>,
        job: impl Fn(&mut Progress) -> Option<&mut Job>,
    ) {
        let touch = || key.into_iter().for_each(|key| self.cache.borrow_mut().changes.note(key.clone()));
        let pause = self.update(id, |progress| {
            let job = job(progress)?;
            let error = match outcome {
                Ok(Outcome::Done) => return Some(job.succeeded()),
                Ok(Outcome::Postponed) => None,
                Err(error) => Some(fit(&format!("{error:#}"), LONGEST_MESSAGE)),
            };
            if let Some(error) = error.as_ref().filter(|_| error != job.error) {
                let namespace = key.map_or(&id.namespace, |key| &key.namespace);
                tracing::warn!(schedule = %id.name, %namespace, "{error}; trying again");
            }
            Some(job.got_nowhere(error))
        });
        touch();
        sleep(pause.unwrap_or_default()).await;
        self.update(id, |progress| job(progress).map(|job| job.is_running = false));
        touch();
    }

    /// None once the schedule has been edited or deleted, or while it cannot run.
    pub fn with_run<T>(&self, id: &ScheduleId, read: impl FnOnce(&View, &Run, &mut Progress) -> T) -> Option<T> {
        let (cache, mut all) = (self.cache.borrow(), self.progress.borrow_mut());
        let (view, progress) = (View::new(&cache, self.clock.read())?, all.get_mut(id)?);
        let run = view.run(cache.schedule(id)?, progress.ledger.first_seen).ok()?;
        (!*self.has_stopped.borrow()).then(|| read(&view, &run, progress))
    }

    pub fn update<T>(&self, id: &ScheduleId, edit: impl FnOnce(&mut Progress) -> Option<T>) -> Option<T> {
        let mut all = self.progress.borrow_mut();
        let progress = all.get_mut(id)?;
        progress.is_stale = true;
        edit(progress)
    }
}

impl Progress {
    fn new(schedule: &Schedule, now: Timestamp) -> Progress {
        Progress {
            ledger: Ledger::new(schedule, now),
            expiring: HashSet::new(),
            surveying: HashSet::new(),
            quiescing: HashSet::new(),
            version: String::new(),
            change: None,
            writing: Job::default(),
            swept: Instant::now(),
            wants_sweep: false,
            next_start: None,
            is_stale: true,
        }
    }
}
