//! One of our processes: the real state, in a model of the engine's loop. A key runs only if the real code woke it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::shared::Shared;
use crate::api::{Family, GroupApiVersion, Id, Kind, Text};
use crate::cache::WatchEvent;
use crate::fakes::cluster::Cluster;
use crate::plan::{Driver, Groups, Key, Now, Outcome, Plan, Reason};
use crate::state::{Role, RunningStep, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Program {
    /// Both roles.
    Direct,
    Controller,
    Sidecar,
    /// A replica in direct mode that holds only the driver's lease. Unlike a sidecar, it sees snapshots and claims.
    Caller,
}

#[derive(Clone, Hash)]
pub struct Process {
    pub program: Program,
    pub state: Shared<State>,
    pub queue: BTreeSet<Key>,
    pub timers: BTreeMap<Key, Duration>,
    /// Keys with a timer to look at a copy again. Every look shows the same until that ends, so the timer rings then.
    pub polls: BTreeMap<Key, Reason>,
    /// Slow steps, each with its outcome once it has had its effect.
    pub running_steps: BTreeMap<Key, (RunningStep, Option<Outcome>)>,
    /// What each watch has yet to deliver. No entry is empty.
    pub backlog: BTreeMap<Kind, VecDeque<WatchEvent>>,
    /// The contents that the API server has shown to this process since its last call or pause, each with whether
    /// it has at any instant since been deleted with policy Delete.
    pub looked_at: BTreeMap<Id, bool>,
    /// Its watches get nothing new, and it has yet to notice.
    pub is_cut_off: bool,
}

impl Program {
    fn may_read(self, kind: Kind) -> bool {
        self != Program::Sidecar || matches!(kind, Kind::Content(_) | Kind::Class(_))
    }

    pub fn roles(self, driver: Text) -> impl Iterator<Item = Role> {
        let controller = matches!(self, Program::Direct | Program::Controller).then_some(Role::Controller);
        controller.into_iter().chain((self != Program::Controller).then_some(Role::Driver(driver)))
    }
}

impl Process {
    pub fn new(program: Program) -> Process {
        let (state, queue, timers, polls, running_steps, backlog, looked_at, is_cut_off) = Default::default();
        Process { program, state, queue, timers, polls, running_steps, backlog, looked_at, is_cut_off }
    }

    pub fn watches(&self, kind: Kind) -> bool {
        !self.is_cut_off
            && self.program.may_read(kind)
            && (kind.family() == Family::Single || self.state.groups.is_on())
    }

    pub fn take_over(&mut self, role: Role, driver: Driver, doubt: Duration, now: Now) {
        self.queue.extend(match role {
            Role::Controller => self.state.lead(doubt, now),
            Role::Driver(name) => self.state.serve(name, driver, doubt, now),
        });
    }

    /// Skips whatever the watches have not delivered.
    pub fn list_singles(&mut self, cluster: &Cluster, now: Now) {
        self.state.begin_listing();
        (self.backlog, self.is_cut_off) = Default::default();
        for kind in Kind::of_family(Family::Single).into_iter().chain([Kind::Claim, Kind::Volume]) {
            self.list(kind, cluster);
        }
        self.queue.extend(self.state.end_listing(now));
    }

    pub fn list_groups(&mut self, cluster: &Cluster, now: Now) {
        Kind::of_family(Family::Group).into_iter().for_each(|kind| self.list(kind, cluster));
        self.queue.extend(self.state.set_groups(Groups::On(GroupApiVersion::V1), now));
    }

    fn list(&mut self, kind: Kind, cluster: &Cluster) {
        let (version, objects) = cluster.list(&kind.everywhere());
        let present = objects.iter().map(|object| object.meta().id.clone()).collect();
        for event in [WatchEvent::Page(objects), WatchEvent::Listed(version, present)]
            .into_iter()
            .filter(|_| self.program.may_read(kind))
        {
            self.queue.extend(self.state.apply_event(kind, event));
        }
    }

    pub fn apply_event(&mut self, kind: Kind) {
        let event = self.backlog.get_mut(&kind).and_then(VecDeque::pop_front).expect("a watch with an event");
        self.backlog.retain(|_, backlog| !backlog.is_empty());
        self.queue.extend(self.state.apply_event(kind, event));
    }

    /// A watch whose next event a reply has already shown.
    pub fn echo(&self) -> Option<Kind> {
        let held = |id| self.state.cache.object(id).map(|object| object.meta().version);
        let mut echoes = self.backlog.iter().filter(|(_, backlog)| match &backlog[0] {
            WatchEvent::Changed(object) => held(&object.meta().id) >= Some(object.meta().version),
            WatchEvent::Deleted(meta) => held(&meta.id).is_none(),
            _ => false,
        });
        echoes.next().map(|(kind, _)| *kind)
    }

    pub fn runnable(&self) -> impl Iterator<Item = &Key> {
        self.queue.iter().filter(|key| !self.running_steps.contains_key(key))
    }

    pub fn dequeue(&mut self, key: &Key) {
        self.queue.remove(key);
        self.timers.remove(key);
        self.polls.remove(key);
    }

    pub fn rest(&mut self, key: &Key, plan: &Plan, now: Now) {
        self.dequeue(key);
        self.state.rest(key, plan, now);
        let Plan::Wait(wait) = plan else { return };
        match wait.reason {
            Reason::Copying { .. } => self.polls.extend(wait.until.map(|_| (key.clone(), wait.reason.clone()))),
            _ => self.timers.extend(wait.until.map(|until| (key.clone(), until))),
        }
    }

    pub fn ring_polls(&mut self, copies: &BTreeMap<Text, Text>) {
        let goes_on =
            |reason: &Reason| matches!(reason, Reason::Copying { copy, .. } if copies.contains_key(&copy.volume));
        self.queue.extend(self.polls.extract_if(.., |_, reason| !goes_on(reason)).map(|(key, _)| key));
    }

    /// As the engine does for keys that queue, so that they share the list which another is about to ask for.
    pub fn want_lists(&mut self, now: Now) {
        for key in Vec::from_iter(self.runnable().cloned()) {
            if let Plan::Do(action) = self.state.plan(&key, now) {
                self.state.want(&key, &action.step);
            }
        }
    }

    pub fn finish(&mut self, running_step: RunningStep, outcome: Outcome, now: Now) {
        self.queue.extend(self.state.finish(running_step, outcome, now));
    }

    pub fn ring_timers(&mut self, now: Now) {
        self.queue.extend(self.timers.extract_if(.., |_, due| *due <= now.tick).map(|(key, _)| key));
        self.looked_at.retain(|id, _| {
            self.running_steps.values().any(|(running_step, _)| running_step.step.target() == Some(id))
        });
    }
}
