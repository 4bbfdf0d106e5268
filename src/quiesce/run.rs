//! Takes the plan's steps, all at once, and tells it how each went.

use std::cell::RefCell;
use std::pin::pin;
use std::time::Duration;

use api::quiesce::{Outcome, Verdict};
use connection::ApiError;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use kube::api::{DynamicObject, ObjectMeta, Patch, PatchParams, PostParams};
use kube::runtime::watcher::{self, watcher};
use serde::Deserialize;
use serde_json::json;
use snapshot_core::api::text::fit;
use snapshot_core::drivers::CutSignal;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::hooks::{Command, Hooks};
use crate::plan::{Event, HookFailure, Plan, SETTLING_TIME, Step};
use crate::survey::{Prepared, Refusal, Target};
use crate::{exec, pods, record};

const RETRY: Duration = Duration::from_secs(1);
/// A thaw waits no longer than this for the change to its record.
const TOUCH_TIMEOUT: Duration = Duration::from_secs(2);
const VERDICT_TRIES: usize = 3;
/// In bytes.
const LONGEST_REASON: usize = 450;

/// How long to wait for a freeze hook that has timed out and goes on running, to thaw again after it.
#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    UntilItEnds,
    /// After that its record is left to whoever comes next.
    UntilSettled,
}

pub struct Report {
    /// In the order of the requests. None for one that was not asked for.
    pub snapshots: Vec<Option<Result<Taken, ApiError>>>,
    /// From the first freeze to the last thaw.
    pub frozen_for: Option<Duration>,
    /// The pods that may still be frozen.
    pub unthawed: Vec<String>,
}

pub struct Taken {
    pub object: DynamicObject,
    pub verdict: Verdict,
}

struct Run<'a> {
    set: &'a Prepared<'a>,
    holder: &'a str,
    began: Timestamp,
    timeout: Duration,
    events: mpsc::UnboundedSender<Event>,
    pods: Vec<PodState>,
    snapshots: RefCell<Vec<Option<Result<Taken, ApiError>>>>,
    busy: RefCell<Option<String>>,
}

#[derive(Default)]
struct PodState {
    /// Of our record.
    version: RefCell<Option<String>>,
    is_input_closed: watch::Sender<bool>,
    session_end: watch::Sender<Option<Result<(), HookFailure>>>,
}

/// Of a snapshot or a group.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    creation_time: Option<String>,
    ready_to_use: Option<bool>,
    error: Option<api::Failure>,
}

impl Prepared<'_> {
    /// The pods that it will freeze.
    pub fn pods(&self) -> impl Iterator<Item = &str> {
        self.targets.iter().map(|target| target.pod.as_str())
    }

    /// Freezes, cuts and thaws. `now` is by the API server's clock. Once `interrupt` ends it thaws, and makes no more
    /// snapshots. `on_wait` is called if all that is left is to wait for a freeze that may land late.
    pub async fn run(
        &self,
        (holder, now, timeout): (&str, Timestamp, Duration),
        patience: Patience,
        interrupt: impl Future<Output = ()>,
        on_wait: impl FnOnce(),
    ) -> Result<Report, Refusal> {
        let (events, mut inbox) = mpsc::unbounded_channel();
        let run = Run {
            set: self,
            holder,
            began: now,
            timeout,
            events,
            pods: self.targets.iter().map(|_| PodState::default()).collect(),
            snapshots: RefCell::new(self.members.iter().map(|_| None).collect()),
            busy: RefCell::default(),
        };
        let deadline = Instant::now() + timeout;
        let mut timers = vec![(deadline + SETTLING_TIME, Event::Settled), (deadline, Event::Deadline)];
        let (mut plan, mut steps) = Plan::start(self.targets.len(), self.members.len());
        let (mut tasks, mut judging) = (FuturesUnordered::new(), FuturesUnordered::new());
        let (mut interrupt, mut on_wait) = (pin!(interrupt.fuse()), Some(on_wait));
        let (mut frozen_at, mut frozen_for) = (None, None);
        loop {
            for step in steps.drain(..) {
                frozen_at = frozen_at.or(matches!(step, Step::Freeze(_)).then(Instant::now));
                let list = if matches!(step, Step::Judge(_)) { &mut judging } else { &mut tasks };
                list.push(run.take(step));
            }
            frozen_for = frozen_for.or(frozen_at.filter(|_| plan.has_thawed()).map(|at| at.elapsed()));
            if judging.is_empty() && plan.awaits_late_freeze() {
                if timers.is_empty() && patience == Patience::UntilSettled {
                    break;
                }
                on_wait.take().into_iter().for_each(|call| call());
            } else if judging.is_empty() && plan.is_done() {
                break;
            }
            // Time comes first, so that a process that was suspended does not act on what it knew before.
            let next_timer = timers.last().map(|(at, _)| *at);
            let event = match timers.pop_if(|(at, _)| *at <= Instant::now()) {
                Some((_, event)) => event,
                None => tokio::select! {
                    biased;
                    () = sleep_until(next_timer.unwrap_or(deadline)), if next_timer.is_some() => continue,
                    () = &mut interrupt => Event::Abandoned("it was interrupted".into()),
                    Some(event) = inbox.recv() => event,
                    Some(()) = tasks.next() => continue,
                    Some(()) = judging.next() => continue,
                },
            };
            steps = plan.handle(event);
        }
        let unthawed = plan.unthawed().map(|index| self.targets[index].pod.clone()).collect();
        match run.busy.take() {
            Some(message) => Err(Refusal::Busy(message)),
            None => Ok(Report { snapshots: run.snapshots.take(), frozen_for, unthawed }),
        }
    }
}

impl Run<'_> {
    fn tell(&self, event: Event) {
        self.events.send(event).ok();
    }

    async fn take(&self, step: Step) {
        match step {
            Step::Record(pod) => self.tell(Event::Recorded(pod, self.record(pod).await)),
            Step::Freeze(pod) => self.freeze(pod).await,
            Step::Create(snapshot) => self.create(snapshot).await,
            Step::Thaw { pod, is_out_of_turn, is_retry } => {
                if is_retry {
                    sleep(RETRY).await;
                }
                if is_out_of_turn {
                    timeout(TOUCH_TIMEOUT, self.touch(pod)).await.ok();
                }
                self.tell(Event::Thawed(pod, self.thaw(pod).await));
            }
            Step::Release(pod) => self.tell(Event::Released(pod, self.release(pod).await)),
            Step::Inspect => self.tell(Event::Inspected(self.inspect().await)),
            Step::Judge(result) => {
                futures::future::join_all((0..self.set.members.len()).map(|index| self.judge(index, &result))).await;
            }
        }
    }

    async fn record(&self, index: usize) -> Result<(), String> {
        let (Target { pod, replaces, .. }, leases) = (&self.set.targets[index], self.set.survey.api::<Lease>());
        let lease = record::manifest(pod, self.holder, self.began, self.timeout, replaces.clone());
        let written = match replaces {
            None => leases.create(&PostParams::default(), &lease).await,
            Some(_) => leases.replace(&lease.name_any(), &PostParams::default(), &lease).await,
        };
        match written.map_err(ApiError::from) {
            Ok(lease) => {
                self.pods[index].version.replace(lease.resource_version());
                Ok(())
            }
            Err(ApiError::Exists(_) | ApiError::Conflict(_)) => {
                let message = format!("someone else is quiescing pod {pod}; try again");
                self.busy.replace(Some(message.clone()));
                self.tell(Event::Abandoned(message.clone()));
                Err(message)
            }
            Err(error) => Err(format!("cannot record the thaw of pod {pod}: {error}")),
        }
    }

    /// A hook that has timed out is left running, as only its end shows that it can no longer freeze.
    async fn freeze(&self, index: usize) {
        let (Target { pod, hooks, .. }, state, api) =
            (&self.set.targets[index], &self.pods[index], self.set.survey.api());
        let (Hooks::Pair { freeze: command, .. } | Hooks::Session { hold: command, .. }) = hooks;
        let named = |failure: &str| format!("the freeze of pod {pod} {failure}");
        let has_answered = std::cell::Cell::new(false);
        let answer = |result: Result<(), HookFailure>| {
            if !has_answered.replace(true) {
                self.tell(Event::Frozen(index, result.map_err(|failure| failure.map(named))));
            }
        };
        let hook = async {
            if let Hooks::Pair { .. } = hooks {
                return answer(exec::run(&api, pod, command).await);
            }
            let release = async { drop(state.is_input_closed.subscribe().wait_for(|is_closed| *is_closed).await) };
            let end = exec::session(&api, pod, command, || answer(Ok(())), release).await;
            answer(end.clone().and(Err(HookFailure::Exited("ended without printing the line `quiesced`".into()))));
            if end.is_err() || !*state.is_input_closed.borrow() {
                let failure = end.clone().err().map_or("ended before the cut".into(), HookFailure::into_message);
                self.tell(Event::Failed(named(&failure)));
            }
            state.session_end.send_replace(Some(end));
        };
        let mut hook = pin!(hook);
        if timeout(command.timeout, &mut hook).await.is_err() {
            if !has_answered.get() {
                self.tell(Event::Failed(named("timed out")));
            }
            hook.await;
        }
    }

    async fn thaw(&self, index: usize) -> Result<(), String> {
        let (Target { pod, hooks, .. }, state) = (&self.set.targets[index], &self.pods[index]);
        let run = async |command: &Command| exec::thaw(&self.set.survey.api(), pod, command).await;
        let (hold, abort) = match hooks {
            Hooks::Pair { thaw: Some(thaw), .. } => return run(thaw).await,
            Hooks::Pair { thaw: None, .. } => return Ok(()),
            Hooks::Session { hold, abort } => (hold, abort),
        };
        state.is_input_closed.send_replace(true);
        let mut end = state.session_end.subscribe();
        let end = timeout(hold.timeout, end.wait_for(Option::is_some)).await.ok().and_then(|end| end.ok()?.clone());
        let unseen = format!("the hook of pod {pod} was not seen to end");
        match (end, abort) {
            (Some(Ok(())), _) | (Some(Err(HookFailure::Exited(_) | HookFailure::NotStarted(_))), None) => Ok(()),
            (_, Some(abort)) => {
                self.tell(Event::Failed(unseen));
                run(abort).await
            }
            (_, None) => Err(unseen),
        }
    }

    async fn touch(&self, index: usize) {
        let name = record::name(&self.set.targets[index].pod);
        let touched = record::touch(&self.set.survey.api(), &name, None).await.ok();
        if let Some(own) = touched.as_ref().and_then(record::Record::of).filter(|it| it.holder == self.holder) {
            self.pods[index].version.replace(own.version);
        }
    }

    async fn release(&self, index: usize) -> Result<(), String> {
        let (pod, version) = (&self.set.targets[index].pod, self.pods[index].version.take());
        record::release(&self.set.survey.api(), &record::name(pod), version).await.map_err(|error| match error {
            ApiError::Conflict(_) | ApiError::Missing(_) => format!("someone else may have thawed pod {pod} meanwhile"),
            error => format!("cannot show that nobody else thawed pod {pod}: {error}"),
        })
    }

    /// With nothing frozen and nothing at rest, the verdict is known before the snapshot is made.
    fn is_foregone(&self) -> bool {
        self.set.targets.is_empty() && self.set.members.iter().all(|it| !it.verdict.result.is_consistent())
    }

    async fn create(&self, index: usize) {
        let member = &self.set.members[index];
        let verdict = if self.is_foregone() { member.verdict.clone() } else { Verdict::new(Outcome::Unconfirmed, "") };
        let mut manifest = member.request.manifest.clone();
        verdict.record_on(&mut manifest.metadata);
        let created =
            self.set.survey.snapshots().create(&PostParams::default(), &manifest).await.map_err(ApiError::from);
        let seen = created.as_ref().map(|object| object.metadata.clone());
        let seen = seen.map_err(|error| format!("cannot create {}: {error}", manifest.name_any()));
        self.snapshots.borrow_mut()[index] = Some(created.map(|object| Taken { object, verdict }));
        self.tell(Event::Created(index, seen.clone().map(drop)));
        match seen {
            Ok(_) if self.is_foregone() => self.tell(Event::Cut(index)),
            Ok(own) => {
                self.tell(self.cut(&own, member.signal).await.map_or_else(Event::Failed, |()| Event::Cut(index)))
            }
            Err(_) => {}
        }
    }

    /// The plan's deadline ends the wait.
    async fn cut(&self, own: &ObjectMeta, signal: CutSignal) -> Result<(), String> {
        let name = own.name.as_deref().unwrap_or_default();
        let settings = watcher::Config::default().fields(&format!("metadata.name={name}"));
        let mut events = pin!(watcher(self.set.survey.snapshots(), settings));
        while let Some(event) = events.next().await {
            let object = match event {
                Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object))
                    if object.metadata.uid == own.uid =>
                {
                    object
                }
                Ok(watcher::Event::Delete(_)) => break,
                Ok(_) => continue,
                Err(_) => {
                    sleep(RETRY / 4).await;
                    continue;
                }
            };
            let status = Status::deserialize(&object.data["status"]).unwrap_or_default();
            if status.ready_to_use == Some(true)
                || (signal == CutSignal::CreationTime && status.creation_time.is_some())
            {
                return Ok(());
            }
            if let Some(error) = status.error {
                return Err(format!("{name} failed before its cut: {}", error.message.unwrap_or_default()));
            }
        }
        Err(format!("{name} was deleted before its cut"))
    }

    async fn inspect(&self) -> Result<(), String> {
        if self.is_foregone() {
            return Ok(());
        }
        let after = self.set.survey.writers_now().await.map_err(|error| format!("cannot list the pods: {error}"))?;
        let claims = Vec::from_iter(self.set.members.iter().flat_map(|member| member.request.claim_names()));
        pods::compare(&self.set.writers, &after, &claims)
    }

    async fn judge(&self, index: usize, result: &Result<(), String>) {
        let made =
            self.snapshots.borrow()[index].as_ref().and_then(|it| Some(it.as_ref().ok()?.object.metadata.clone()));
        let Some(ObjectMeta { name: Some(name), uid, .. }) = made.filter(|_| !self.is_foregone()) else { return };
        let verdict = match result {
            Ok(()) => self.set.members[index].verdict.clone(),
            Err(failure) => Verdict::new(Outcome::Failed, &*fit(failure, LONGEST_REASON)),
        };
        let verdict = Verdict { uid: uid.clone(), ..verdict };
        // With the UID, the patch fails on a namesake.
        let mut metadata = ObjectMeta { uid, ..ObjectMeta::default() };
        verdict.record_on(&mut metadata);
        let (api, patch) = (self.set.survey.snapshots(), Patch::Merge(json!({"metadata": metadata})));
        for tries_left in (0..VERDICT_TRIES).rev() {
            let patched = api.patch(&name, &PatchParams::default(), &patch).await.map_err(ApiError::from);
            if tries_left > 0 && matches!(patched, Err(ApiError::InDoubt(_) | ApiError::Throttled(_))) {
                sleep(RETRY).await;
                continue;
            }
            if let Some(Ok(taken)) = &mut self.snapshots.borrow_mut()[index] {
                match patched {
                    Ok(object) => *taken = Taken { object, verdict },
                    Err(error) => taken.verdict.reason = format!("cannot record the verdict ({verdict}): {error}"),
                }
            }
            return;
        }
    }
}
