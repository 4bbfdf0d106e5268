//! Plans again whatever has changed, and runs a job for each thing that a plan asks for.
//!
//! It never waits for a job, so a request that hangs or fails holds up nothing else.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::mem;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout};

use crate::cache::{Cache, Changes, SeriesKey};
use crate::clock::Clock;
use crate::executor::{Executor, Outcome};
use crate::pace::Pace;
use crate::plan::{self, Job, Ledger, Run, Take, View};
use crate::records::{LONGEST_MESSAGE, Schedule, ScheduleId};
use api::schedule::{ScheduleKind, Status};
use snapshot_core::api::Text;
use snapshot_core::api::text::fit;

const SHORTEST_REST: Duration = Duration::from_millis(200);
const LONGEST_REST: Duration = Duration::from_secs(2);
/// With no change, there is a pass whenever the wall clock reaches a multiple of so many seconds, as each slot is.
/// A timer set for the next slot would be wrong after the clock stepped.
const CLOCK_PERIOD: i64 = 10;
/// Time alone can end a wait, so every series is planned again now and then: so long after the last time, for each
/// series that the schedule has. That costs the same each second in a cluster of any size.
const SWEEP_PAUSE: Duration = Duration::from_millis(10);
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
    has_stopped: Cell<bool>,
}

impl Reconciler {
    pub fn new(cache: Rc<RefCell<Cache>>, clock: Arc<Clock>, executor: Executor, per_second: u32) -> Rc<Reconciler> {
        let pace = Pace::new(per_second);
        Rc::new(Reconciler { cache, clock, executor, pace, progress: RefCell::default(), has_stopped: false.into() })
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
            sleep((began.elapsed() * 9).clamp(SHORTEST_REST, LONGEST_REST)).await;
        }
    }

    /// Leaves no schedule looking well while nobody runs it. The next leader writes each status anew.
    pub async fn sign_off(&self) {
        self.has_stopped.set(true);
        let now = self.clock.read().map_or_else(Timestamp::now, |clocks| clocks.server);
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
                    self.start_jobs(id, progress);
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

    fn start_jobs(self: &Rc<Self>, id: &Rc<ScheduleId>, progress: &mut Progress) {
        for (key, entry) in &mut progress.ledger.entries {
            if matches!(entry.take, Take::Now(_)) && !mem::replace(&mut entry.taking.is_running, true) {
                spawn_local(self.clone().take(id.clone(), key.clone()));
            }
            if entry.expired.values().any(|job| !job.is_running) && progress.expiring.insert(key.namespace.clone()) {
                spawn_local(self.clone().expire(id.clone(), key.namespace.clone()));
            }
        }
    }

    async fn take(self: Rc<Self>, id: Rc<ScheduleId>, key: SeriesKey) {
        // Plans again, as the job may have waited for minutes.
        let request = async || {
            let planned = self.with_run(&id, |view, run, progress| {
                let Take::Now(new) = run.series(&key)?.take(&progress.ledger.entries.get(&key)?.memory) else {
                    return None;
                };
                let api = view.cache.snapshot_api(new.marks.family)?;
                Some((run.rules.spec.clone(), api, new, view.now.latest))
            });
            let Some((spec, api, new, now)) = planned.flatten() else { return Ok(Outcome::Done) };
            let slot = new.slot;
            let outcome = self.executor.take(&spec, api, &key.namespace, &new).await?;
            if outcome == Outcome::Done {
                self.update(&id, |it| it.ledger.entries.get_mut(&key).map(|it| it.memory.taken = Some((slot, now))));
            }
            Ok(outcome)
        };
        let outcome = self.pace.run((key.namespace.clone(), Work::Take), request).await;
        self.conclude(&id, Some(&key), outcome, |it| Some(&mut it.ledger.entries.get_mut(&key)?.taking)).await;
    }

    async fn write_status(self: Rc<Self>, id: Rc<ScheduleId>) {
        let request = async || {
            let latest = self.update(&id, |progress| Some((progress.version.clone(), progress.change.take()?)));
            let Some((version, (old, new))) = latest.filter(|_| !self.has_stopped.get()) else {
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
        (!self.has_stopped.get()).then(|| read(&view, &run, progress))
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
