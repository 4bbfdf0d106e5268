//! Looks at every schedule whenever something changes, and runs a job for each thing that its plan asks for.
//!
//! It never waits for a job, so a request that hangs or fails holds up nothing else.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::mem::{self, Discriminant};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use crate::cache::Cache;
use crate::executor::{Executor, Outcome};
use crate::pace::Pace;
use crate::plan::{Run, SeriesKey, Take, Tally, View};
use crate::records::{LONGEST_MESSAGE, Schedule, ScheduleId};
use operations::schedule::api::Status;
use snapshot_core::api::Text;
use snapshot_core::api::text::fit;

const SHORTEST_REST: Duration = Duration::from_millis(200);
/// With no change, there is a pass whenever the wall clock reaches a multiple of so many seconds, as each slot is.
/// A timer set for the next slot would be wrong after the clock stepped.
const CLOCK_PERIOD: i64 = 10;
/// After a job, so that the watches can show what it did. It doubles with each try that gets nowhere.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// For each schedule. A policy that was tightened may free far more at once, and those can wait.
const DELETIONS_AT_ONCE: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Job {
    Take(SeriesKey),
    Delete(SeriesKey, Text),
    WriteStatus,
}

/// What this process remembers of one generation of a schedule. Losing it loses no snapshot and repeats none.
#[derive(Default)]
struct Progress {
    running: HashSet<Job>,
    setbacks: HashMap<Job, Setback>,
    /// The slot that each series was last given a snapshot for, which the cache may not show yet, or any more.
    taken: HashMap<SeriesKey, Timestamp>,
}

#[derive(Default)]
struct Setback {
    tries: u32,
    error: Option<Text>,
}

pub struct Reconciler {
    cache: Rc<RefCell<Cache>>,
    executor: Executor,
    pace: Pace<(Text, Discriminant<Job>)>,
    progress: RefCell<HashMap<Rc<ScheduleId>, Progress>>,
}

impl Reconciler {
    pub fn new(cache: Rc<RefCell<Cache>>, executor: Executor, per_second: u32) -> Rc<Reconciler> {
        Rc::new(Reconciler { cache, executor, pace: Pace::new(per_second), progress: RefCell::default() })
    }

    /// Never ends.
    pub async fn run(self: Rc<Self>) {
        let mut last_period = 0;
        loop {
            let (began, now) = (Instant::now(), Timestamp::now());
            let has_changed = mem::take(&mut self.cache.borrow_mut().has_changed);
            if mem::replace(&mut last_period, now.as_second() / CLOCK_PERIOD) != last_period || has_changed {
                self.pass(now);
            }
            // However large the cluster, passes take a tenth of the time at most.
            sleep(SHORTEST_REST.max(began.elapsed() * 9)).await;
        }
    }

    fn pass(self: &Rc<Self>, now: Timestamp) {
        let (cache, mut all_progress) = (self.cache.borrow(), self.progress.borrow_mut());
        let Some(view) = View::new(&cache, now) else { return };
        all_progress.retain(|id, progress| cache.schedule(id).is_some() || !progress.running.is_empty());
        for schedule in cache.all_schedules() {
            let progress = all_progress.entry(schedule.id.clone()).or_default();
            let (mut jobs, status) = match view.run(schedule) {
                Ok(run) => progress.plan(&run),
                Err(not_ready) => (Vec::new(), not_ready.status(&view, schedule)),
            };
            jobs.extend((status != schedule.status).then_some(Job::WriteStatus));
            if !progress.setbacks.is_empty() {
                let wanted: HashSet<_> = jobs.iter().collect();
                progress.setbacks.retain(|job, _| wanted.contains(job));
            }
            for job in jobs.into_iter().filter(|job| progress.running.insert(job.clone())) {
                tokio::task::spawn_local(self.clone().work(schedule.id.clone(), job));
            }
        }
    }

    /// A job counts as running through its pause, which keeps passes from starting it again.
    async fn work(self: Rc<Self>, id: Rc<ScheduleId>, job: Job) {
        let namespace = job.series().map_or(&id.namespace, |key| &key.namespace);
        let outcome = self.pace.run((namespace.clone(), mem::discriminant(&job)), || self.execute(&id, &job)).await;
        let pause = self.update(&id, |progress| progress.record(&id, &job, outcome));
        sleep(pause).await;
        self.update(&id, |progress| progress.running.remove(&job));
    }

    /// Plans again, as the job may have waited for minutes.
    async fn execute(&self, id: &ScheduleId, job: &Job) -> Result<Outcome> {
        let request = {
            let cache = self.cache.borrow();
            let Some((view, schedule)) = View::new(&cache, Timestamp::now()).zip(cache.schedule(id)) else {
                return Ok(Outcome::Done);
            };
            self.request(&view, schedule, job)
        };
        match request {
            Some(request) => request.await,
            None => Ok(Outcome::Done),
        }
    }

    /// None if the plan no longer asks for the job.
    fn request(&self, view: &View, schedule: &Schedule, job: &Job) -> Option<LocalBoxFuture<'_, Result<Outcome>>> {
        let run = view.run(schedule);
        let Some(key) = job.series() else {
            let status = match run {
                Ok(run) => self.progress.borrow_mut().entry(schedule.id.clone()).or_default().plan(&run).1,
                Err(not_ready) => not_ready.status(view, schedule),
            };
            let (id, version) = (schedule.id.clone(), schedule.version.clone());
            return (status != schedule.status).then(|| self.executor.write_status(id, version, status).boxed_local());
        };
        let run = run.ok()?;
        let plan = run.series(key)?.plan();
        let resource = |family| view.cache.of_family(family).listed.clone();
        match (job, plan.take) {
            (Job::Delete(_, name), _) => {
                let deletion = plan.deletions.into_iter().find(|deletion| deletion.name == *name)?;
                let place = (resource(deletion.snapshot.source.family)?, key.namespace.clone());
                Some(self.executor.delete(schedule.id.clone(), place, deletion).boxed_local())
            }
            (_, Take::Now(new)) => {
                let place = (resource(new.source.family)?, key.namespace.clone());
                Some(self.executor.take(run.rules.spec.clone(), place, new).boxed_local())
            }
            _ => None,
        }
    }

    fn update<T>(&self, id: &Rc<ScheduleId>, edit: impl FnOnce(&mut Progress) -> T) -> T {
        self.cache.borrow_mut().has_changed = true;
        edit(self.progress.borrow_mut().entry(id.clone()).or_default())
    }
}

impl Job {
    fn series(&self) -> Option<&SeriesKey> {
        match self {
            Job::Take(key) | Job::Delete(key, _) => Some(key),
            Job::WriteStatus => None,
        }
    }
}

impl Progress {
    fn plan(&mut self, run: &Run) -> (Vec<Job>, Status) {
        self.taken.retain(|_, slot| Some(*slot) == run.open_slot);
        let (mut jobs, mut tally, mut room) = (Vec::new(), Tally::default(), DELETIONS_AT_ONCE);
        for series in run.all_series() {
            let (mut plan, first) = (series.plan(), jobs.len());
            if self.taken.contains_key(&series.key) {
                plan.take = Take::NotDue;
            }
            jobs.extend(matches!(plan.take, Take::Now(_)).then(|| Job::Take(series.key.clone())));
            for deletion in &plan.deletions {
                let job = Job::Delete(series.key.clone(), deletion.name.clone());
                // Those that keep failing take no room, or they would crowd out the rest.
                let size = usize::from(!self.setbacks.contains_key(&job));
                if let Some(left) = room.checked_sub(size) {
                    room = left;
                    jobs.push(job);
                }
            }
            let error = jobs[first..].iter().find_map(|job| self.setbacks.get(job)?.error.clone());
            plan.failure = error.or(plan.failure);
            tally.add(&series, plan);
        }
        (jobs, run.status(tally))
    }

    /// Returns how long to pause.
    fn record(&mut self, id: &ScheduleId, job: &Job, outcome: Result<Outcome>) -> Duration {
        let error = match outcome {
            Ok(outcome @ (Outcome::Done | Outcome::Taken(_))) => {
                if let (Outcome::Taken(slot), Some(key)) = (outcome, job.series()) {
                    self.taken.insert(key.clone(), slot);
                }
                self.setbacks.remove(job);
                return FIRST_PAUSE;
            }
            Ok(Outcome::Postponed) => None,
            Err(error) => Some(fit(&format!("{error:#}"), LONGEST_MESSAGE)),
        };
        let setback = self.setbacks.entry(job.clone()).or_default();
        if let Some(error) = error.as_ref().filter(|_| error != setback.error) {
            let namespace = job.series().map_or(&id.namespace, |key| &key.namespace);
            tracing::warn!(schedule = %id.name, %namespace, "{error}; trying again");
        }
        *setback = Setback { tries: setback.tries.saturating_add(1), error };
        LONGEST_PAUSE.min(FIRST_PAUSE * 2_u32.pow(setback.tries.min(10)))
    }
}
