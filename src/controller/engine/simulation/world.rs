//! Our processes, each a real [`Dispatcher`], beside an API server and a driver that answer after a set time.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use connection::{RateLimit, RateLimiter};
use snapshot_core::api::{Content, Family, GroupApiVersion, Id, Kind, List, Object, Record, Text, Timestamp};
use snapshot_core::cache::WatchEvent;
use snapshot_core::drivers::Copies;
use snapshot_core::fakes::backend::{Backend, failure};
use snapshot_core::fakes::cluster::Cluster;
use snapshot_core::plan::{Driver, Failure, Groups, Now, Outcome, Rpc, Settings, Step, WRITE_TIMEOUT, Write};
use snapshot_core::state::{Role, RunningStep};

use crate::csi::Secrets;
use crate::engine::dispatch::{Dispatcher, Job};
use crate::engine::leadership::Leadership;
use crate::metrics::Metrics;
use crate::queue::{Pace, Permit};

/// The default of `--worker-threads`.
const CALLS: usize = 10;

#[derive(Clone, Debug)]
pub struct Conditions {
    pub driver: Text,
    /// Whether a sidecar calls the driver.
    pub has_sidecar: bool,
    pub rate_limit: Option<RateLimit>,
    /// Of an API request, from its start to its reply.
    pub latency: Duration,
    pub call_time: Duration,
}

/// What was asked of the API server since the processes started.
#[derive(Debug, Default)]
pub struct Traffic {
    pub requests: usize,
    pub lists: usize,
    /// The longest that a write which gives a content up left after the last live sight of its snapshot.
    pub stalest_consent: Duration,
}

enum Happening {
    /// A step has its effect.
    Serve(usize, Box<RunningStep>),
    Reply(usize, Box<RunningStep>, Outcome),
    /// A write whose sender has stopped waiting for it.
    Land(Box<Write>),
    EventSent(usize, Permit),
    Hear(Kind, WatchEvent),
}

/// What may become of a step.
#[derive(Clone, Copy)]
enum Fault {
    Refused,
    RequestLost,
    ReplyLost,
    /// A write lands after its connection was cut.
    Late,
}

pub struct World {
    pub conditions: Conditions,
    pub tick: Duration,
    pub cluster: Cluster,
    pub backend: Backend,
    pub traffic: Traffic,
    /// When each snapshot or group got ready, or went.
    pub ends: Vec<Duration>,
    /// If set, one step in ten meets a fault, and each kind's watch lags by a time of its own.
    pub dice: Option<fastrand::Rng>,
    /// The handles that the driver was asked to delete.
    pub deletions: Vec<Text>,
    lags: HashMap<Kind, Duration>,
    processes: Vec<Dispatcher>,
    agenda: BTreeMap<(Duration, usize), Happening>,
    happenings: usize,
    last_read: HashMap<Id, Duration>,
}

impl World {
    pub fn new(conditions: Conditions) -> World {
        let (tick, cluster, backend, traffic, ends, processes, agenda, happenings, last_read) = Default::default();
        let (dice, deletions, lags) = Default::default();
        World {
            conditions,
            tick,
            cluster,
            backend,
            traffic,
            ends,
            dice,
            deletions,
            lags,
            processes,
            agenda,
            happenings,
            last_read,
        }
    }

    pub fn now(&self) -> Now {
        Now { tick: self.tick, wall: Timestamp::from_second(1_800_000_000).unwrap() + self.tick }
    }

    /// Starts the processes on what the cluster holds, and runs until they have nothing left to do or `limit` is up.
    /// Any that ran before are killed, and their writes that are on their way still land.
    pub fn run(&mut self, limit: Duration) {
        (self.traffic, self.ends, self.last_read, self.cluster.changes) = Default::default();
        let outlives = |(at, happening)| match happening {
            Happening::Land(write) => Some((at, Happening::Land(write))),
            Happening::Serve(_, running) => match running.step {
                Step::Write(write) => Some((at, Happening::Land(write.into()))),
                _ => None,
            },
            _ => None,
        };
        self.agenda = std::mem::take(&mut self.agenda).into_iter().filter_map(outlives).collect();
        let driver = Role::Driver(self.conditions.driver.clone());
        self.processes = match self.conditions.has_sidecar {
            true => vec![self.start(&[Role::Controller]), self.start(&[driver])],
            false => vec![self.start(&[Role::Controller, driver])],
        };
        self.resume(limit);
    }

    /// The same with the processes that run already.
    pub fn resume(&mut self, limit: Duration) {
        self.publish();
        let end = self.tick + limit;
        while self.tick < end {
            (0..self.processes.len()).for_each(|process| self.dispatch(process));
            let timer = self.processes.iter().filter_map(|process| process.next_timer(self.tick)).min();
            match self.agenda.first_entry().filter(|next| timer.is_none_or(|timer| next.key().0 <= timer)) {
                Some(next) if next.key().0 > end => self.tick = end,
                Some(next) => {
                    self.tick = next.key().0;
                    let happening = next.remove();
                    self.play(happening);
                }
                None if timer.is_none() => return,
                None => self.tick = self.tick.max(timer.unwrap().min(end)),
            }
        }
    }

    fn start(&self, roles: &[Role]) -> Dispatcher {
        let (now, is_controller) = (self.now(), roles.contains(&Role::Controller));
        let limiter = Arc::new(RateLimiter::new(self.conditions.rate_limit.as_ref()));
        let pace = Pace { limiter, started: tokio::time::Instant::now() };
        let mut process = Dispatcher::new(Settings::default(), is_controller, pace, &Metrics::new().unwrap()).unwrap();
        process.state.server_start = now.wall - now.tick;
        let kinds = Family::ALL.into_iter().flat_map(Kind::of_family).chain([Kind::Claim, Kind::Volume]);
        for kind in kinds.filter(|kind| is_controller || is_for_sidecars(*kind)) {
            let (version, objects) = self.cluster.list(&kind.everywhere());
            let present = objects.iter().map(|object| object.meta().id.clone()).collect();
            process.state.apply_event(kind, WatchEvent::Page(objects));
            process.state.apply_event(kind, WatchEvent::Listed(version, present));
        }
        process.state.set_groups(Groups::On(GroupApiVersion::V1), now);
        process.state.end_listing(now);
        for role in roles {
            process.leaderships.insert(role.clone(), Leadership::new(CALLS));
            process.woken.extend(match role {
                Role::Controller => process.state.lead(WRITE_TIMEOUT, now),
                Role::Driver(name) => {
                    process.state.serve(name.clone(), Driver { lists: true, busy: false }, WRITE_TIMEOUT, now)
                }
            });
        }
        process
    }

    fn dispatch(&mut self, process: usize) {
        let now = self.now();
        self.processes[process].dispatch(now);
        for (_, job) in std::mem::take(&mut self.processes[process].jobs) {
            let is_call = matches!(&job, Job::Step(running, _) if matches!(running.step, Step::Call(_)));
            self.traffic.requests += usize::from(!is_call);
            match job {
                Job::Step(running, _) => {
                    self.note_departure(&running.step);
                    self.after(self.half_way(&running.step), Happening::Serve(process, running))
                }
                Job::Event(_, permit) => self.after(self.conditions.latency, Happening::EventSent(process, permit)),
            }
        }
    }

    fn note_departure(&mut self, step: &Step) {
        let content = match step {
            Step::Write(Write::Update { from, to }) => Content::of(from)
                .filter(|from| !from.being_deleted && Content::of(to).is_some_and(|to| to.being_deleted)),
            Step::Write(Write::Delete(meta)) => self.cluster.get::<Content>(&meta.id),
            _ => None,
        };
        if let Some(snapshot) = content.and_then(|content| self.cluster.snapshot_of(content)) {
            let since_deletion = self.now().wall.duration_since(snapshot.meta.deleted.expect("it was deleted").into());
            let since_read = self.last_read.get(&snapshot.meta.id).map_or(Duration::MAX, |read| self.tick - *read);
            self.traffic.stalest_consent =
                self.traffic.stalest_consent.max(since_read.min(since_deletion.unsigned_abs()));
        }
    }

    fn half_way(&self, step: &Step) -> Duration {
        if let Step::Call(_) = step { self.conditions.call_time / 2 } else { self.conditions.latency / 2 }
    }

    fn after(&mut self, delay: Duration, happening: Happening) {
        self.happenings += 1;
        self.agenda.insert((self.tick + delay, self.happenings), happening);
    }

    fn play(&mut self, happening: Happening) {
        let now = self.now();
        match happening {
            Happening::Serve(process, running) => {
                let outcome = match self.fault() {
                    Some(fault) => self.spoil(&running.step, fault),
                    None => self.serve(&running.step),
                };
                self.after(self.half_way(&running.step), Happening::Reply(process, running, outcome));
                self.publish();
            }
            Happening::Land(write) => {
                self.cluster.write(&write, now.wall);
                self.publish();
            }
            Happening::Reply(process, running, outcome) => {
                if let Step::Read(id) = &running.step {
                    self.last_read.insert(id.clone(), self.tick);
                }
                self.processes[process].finish(*running, outcome, Secrets::default(), now)
            }
            Happening::EventSent(process, permit) => self.processes[process].finish_event(&permit, now),
            Happening::Hear(kind, event) => {
                for process in self.processes.iter_mut().filter(|it| it.state.is_controller() || is_for_sidecars(kind))
                {
                    process.woken.extend(process.state.apply_event(kind, event.clone()));
                }
            }
        }
    }

    fn fault(&mut self) -> Option<Fault> {
        let all = [Fault::Refused, Fault::RequestLost, Fault::ReplyLost, Fault::Late];
        all.get(self.dice.as_mut()?.usize(..10 * all.len())).copied()
    }

    /// Up to `most`; zero in a world without faults.
    fn some_time(dice: &mut Option<fastrand::Rng>, most: Duration) -> Duration {
        most.mul_f64(dice.as_mut().map_or(0.0, |dice| dice.f64().powi(3)))
    }

    fn spoil(&mut self, step: &Step, fault: Fault) -> Outcome {
        match (fault, step) {
            (Fault::Refused, Step::Call(call)) => return Outcome::Answer(self.backend.refuse(call)),
            (Fault::Refused, _) => return Outcome::Refused("refused".into()),
            (Fault::Late, Step::Write(write)) => {
                let delay = Self::some_time(&mut self.dice, WRITE_TIMEOUT - self.conditions.latency);
                self.after(delay, Happening::Land(write.clone().into()));
            }
            (Fault::ReplyLost | Fault::Late, _) => drop(self.serve(step)),
            (Fault::RequestLost, _) => {}
        }
        if let Step::Call(_) = step {
            Outcome::Answer(failure(Failure::Open))
        } else {
            Outcome::InDoubt("cut off".into())
        }
    }

    fn serve(&mut self, step: &Step) -> Outcome {
        self.traffic.lists += usize::from(step.listing().is_some());
        match step {
            Step::Call(call) => {
                if let Rpc::Delete { handle, .. } = &call.rpc {
                    self.deletions.push(handle.clone());
                }
                Outcome::Answer(self.backend.serve(call, self.dice.as_mut().is_some_and(fastrand::Rng::bool)))
            }
            Step::Write(write) => self.cluster.write(write, self.now().wall),
            Step::ListCopies(_) => Outcome::Copies(Copies::Seen(List::default())),
            _ => self.cluster.read(step),
        }
    }

    fn publish(&mut self) {
        for (change, event) in std::mem::take(&mut self.cluster.changes) {
            match &change {
                [Some(Object::Snapshot(_)), None] => self.ends.push(self.tick),
                [Some(Object::Snapshot(old)), Some(Object::Snapshot(new))] if new.is_ready() && !old.is_ready() => {
                    self.ends.push(self.tick)
                }
                _ => {}
            }
            let kind = change.iter().flatten().next().unwrap().meta().id.kind;
            let lag = *self.lags.entry(kind).or_insert_with(|| Self::some_time(&mut self.dice, Duration::from_secs(5)));
            self.after(self.conditions.latency / 2 + lag, Happening::Hear(kind, event));
        }
    }
}

fn is_for_sidecars(kind: Kind) -> bool {
    matches!(kind, Kind::Content(_) | Kind::Class(_))
}
