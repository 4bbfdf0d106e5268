//! A key's way from being woken, through the queues, to a step and its outcome.

use connection::EventRecord;
use snapshot_core::api::{Content, Id, Text};
use snapshot_core::plan::{Action, Event, Key, Now, Outcome, Plan, Priority, Reconciler, Step, Wait};
use snapshot_core::state::{Role, RunningStep};

use super::leadership::Leadership;
use super::{Done, Engine, Running, report};
use crate::csi::Secrets;
use crate::executor::event_record;
use crate::queue::{Ending, Lane, Permit, Sender};

impl Engine {
    /// Goes on until every key that can do something has begun to.
    pub(super) fn dispatch(&mut self, now: Now) {
        loop {
            let next = self.woken.pop_first().or_else(|| self.waits.pop_due(now.tick));
            match next.or_else(|| self.leaderships.values_mut().find_map(|leadership| leadership.call_limiter.grant()))
            {
                Some(key) => self.advance(key, None, now),
                None => match self.requests.admit(now.tick) {
                    Some((Sender::Key(key), permit)) => self.advance(key, Some(permit), now),
                    Some((Sender::Event((role, record)), permit)) => self.send_event(&role, record, permit, now),
                    None => return,
                },
            }
        }
    }

    /// Plans the key and takes it as far as it can go.
    fn advance(&mut self, key: Key, permit: Option<Permit>, now: Now) {
        if let Some((operations, _)) = &mut self.snapshot_metrics
            && key.reconciler == Reconciler::Snapshot
            && self.state.is_controller()
        {
            operations.observe(&self.state.cache, &key.id, now.tick);
        }
        if self.running.contains_key(&key) {
            return;
        }
        for (name, driver) in &mut self.state.drivers {
            driver.busy = self.leaderships.get(&Role::Driver(name.clone())).is_none_or(Leadership::is_busy);
        }
        let (action, role) = match (self.state.plan(&key, now), self.state.role_of(&key)) {
            (Plan::Do(action), Some(role)) => (*action, role),
            (plan, role) => return self.rest(&key, role, plan, now),
        };
        self.workqueue.queue(&key, now.tick);
        if !self.may_act(&key, &role, &action, now) || self.waits_for_another_step(&key, &action.step) {
            return;
        }
        match (self.lane_for(&key, &action), permit) {
            (None, _) => self.start_step(key, role, action, None, now),
            // The plan may have changed while the key queued. Any permit serves, unless the lane has a limit of its own.
            (Some(lane), Some(permit)) if lane == permit.lane || !matches!(lane, Lane::Retry | Lane::History) => {
                self.start_step(key, role, action, Some(permit), now)
            }
            (Some(lane), _) => self.queue_request(key, &role, lane, now),
        }
    }

    /// The key is settled, or waits.
    fn rest(&mut self, key: &Key, role: Option<Role>, plan: Plan, now: Now) {
        self.state.rest(key, &plan, now);
        self.secrets.remove(key);
        self.workqueue.leave(key);
        self.leaderships.values_mut().for_each(|leadership| leadership.call_limiter.leave(key));
        match (plan, role) {
            (Plan::Wait(wait), Some(role)) => self.note_wait(key, &role, *wait, now),
            _ => self.waits.end(key),
        }
    }

    /// Sets the wait's timer, and tells the object's owner of it when that is due.
    fn note_wait(&mut self, key: &Key, role: &Role, wait: Wait, now: Now) {
        if self.waits.reason(key) != Some(&wait.reason) {
            report::log_wait(&self.state.cache, &key.id, &wait.reason);
        }
        if self.waits.until(key) != wait.until
            && let Some(event) = report::retry_event(&self.state.cache, key, &wait, now.tick)
        {
            self.queue_event(role, event, 1, None, now);
        }
        let notice = wait.reason.notice(key, &self.state.cache);
        if let Some((events, count)) = self.waits.wait(key, wait, notice, now.tick) {
            // The events of one notice tell of the same thing, and so do its renewals.
            events.first().filter(|_| count == 1).into_iter().for_each(|event| self.kept.count(event));
            let snapshot = report::snapshot_of(&self.state.cache, &key.id).cloned();
            events.into_iter().for_each(|event| self.queue_event(role, event, count, snapshot.as_ref(), now));
        }
    }

    /// Whether the role still acts, and the key has any slot at the driver that the action needs. If it lacks that, it
    /// is now in the queue for it.
    fn may_act(&mut self, key: &Key, role: &Role, action: &Action, now: Now) -> bool {
        let namespace = self.namespace_of(key);
        for (_, leadership) in self.leaderships.iter_mut().filter(|(of, _)| *of != role || action.slot.is_none()) {
            leadership.call_limiter.leave(key);
        }
        self.leaderships.get_mut(role).is_some_and(|leadership| {
            leadership.allows(key, action, now.tick)
                && action.slot.as_ref().is_none_or(|slot| leadership.call_limiter.ask(key, &namespace, slot))
        })
    }

    /// Whether another key is writing the object that this step is about. A second write would conflict with it, and
    /// a read or a call would rest on a version that is about to change. The key is woken when that write ends.
    fn waits_for_another_step(&mut self, key: &Key, step: &Step) -> bool {
        let content = matches!(step, Step::Call(_)).then_some(&key.id);
        let subject = step.occupies().or_else(|| step.target().or(content).cloned());
        subject.and_then(|id| self.occupied.get_mut(&id)).map(|waiting| waiting.push(key.clone())).is_some()
    }

    /// None for a call, which is no request to the API server.
    fn lane_for(&self, key: &Key, action: &Action) -> Option<Lane> {
        Some(match (&action.step, action.priority) {
            (Step::Call(_), _) => return None,
            (Step::ReadHistory(_), _) => Lane::History,
            _ if self.state.last_failure(key).is_some() => Lane::Retry,
            _ if action.slot.is_some() => Lane::BeforeCall,
            (_, Priority::InProgress) => Lane::InProgress,
            (_, Priority::New) => Lane::New,
            (_, Priority::Background) => Lane::Background,
        })
    }

    fn queue_request(&mut self, key: Key, role: &Role, lane: Lane, now: Now) {
        // Among many failing keys a retry can queue for minutes, and its owner must not wait that long to hear why.
        if let Some(reason) = self.state.last_failure(&key).cloned() {
            self.note_wait(&key, role, Wait { reason, until: None }, now);
        }
        let namespace = self.namespace_of(&key);
        self.requests.queue(key, &namespace, lane, now.tick);
    }

    fn start_step(
        &mut self,
        key: Key,
        role: Role,
        Action { step, events, .. }: Action,
        permit: Option<Permit>,
        now: Now,
    ) {
        let Some(leadership) = self.leaderships.get(&role) else { return };
        let (executor, ended, groups) = (leadership.executor.clone(), leadership.ended(), self.state.groups.version());
        permit.iter().for_each(|permit| self.requests.begin(permit, now.tick));
        self.occupied.extend(step.occupies().map(|id| (id, Vec::new())));
        self.workqueue.begin(&key, now.tick);
        let (is_write, snapshot) =
            (matches!(step, Step::Write(_)), report::snapshot_of(&self.state.cache, &key.id).cloned());
        self.running.insert(key.clone(), Running { role, is_write, permit, events, snapshot });
        let mut secrets = self.secrets.remove(&key).unwrap_or_default();
        let running = Box::new(self.state.begin(key, step, now));
        self.tasks.spawn(async move {
            let outcome = tokio::select! {
                outcome = executor.run(&running.step, groups, &mut secrets) => outcome,
                () = ended => Outcome::InDoubt("given up, along with the lease".into()),
            };
            Done::Step(running, outcome, secrets)
        });
    }

    pub(super) fn finish(&mut self, running: RunningStep, outcome: Outcome, secrets: Secrets, now: Now) {
        let key = running.key.clone();
        let Some(Running { role, is_write, permit, events, snapshot }) = self.running.remove(&key) else { return };
        let ending = match outcome {
            Outcome::Conflict(_) | Outcome::Refused(_) | Outcome::InDoubt(_) => Ending::Failed,
            _ if is_write => Ending::Written,
            _ => Ending::Read,
        };
        match permit {
            Some(permit) => self.requests.end(&permit, ending),
            None => self.leaderships.values_mut().for_each(|leadership| leadership.call_limiter.leave(&key)),
        }
        self.woken.extend(running.step.occupies().and_then(|id| self.occupied.remove(&id)).into_iter().flatten());
        self.secrets.insert(key.clone(), secrets);

        report::log_step(&key.id, snapshot.as_ref(), &running.step, &outcome);
        self.workqueue.end(&key, outcome.failure().is_some(), now.tick);
        if matches!(outcome, Outcome::Object(_) | Outcome::Gone) {
            for event in events {
                self.kept.count(&event);
                self.queue_event(&role, event, 1, snapshot.as_ref(), now);
            }
        }
        self.woken.extend(self.state.finish(running, outcome, now));
    }

    /// `snapshot` is the one whose work gave rise to the event.
    fn queue_event(&mut self, role: &Role, event: Event, count: u32, snapshot: Option<&Id>, now: Now) {
        report::log_event(&event, report::snapshot_of(&self.state.cache, &event.about).or(snapshot));
        let namespace = event.about.namespace.clone();
        let record = event_record(event, count, role.component(), self.state.groups.version());
        self.requests.queue_event((role.clone(), record), &namespace, now.tick);
    }

    fn send_event(&mut self, role: &Role, record: EventRecord, permit: Permit, now: Now) {
        let Some(executor) = self.leaderships.get(role).map(|leadership| leadership.executor.clone()) else { return };
        self.requests.begin(&permit, now.tick);
        self.tasks.spawn(async move {
            record.send(&executor.client, &executor.guard).await;
            Done::Event(permit)
        });
    }

    /// Whose turn the key uses up: a content's work is its snapshot's namespace's.
    fn namespace_of(&self, key: &Key) -> Text {
        self.state.cache.readable::<Content>(&key.id).map_or(&key.id, |content| &content.snapshot.id).namespace.clone()
    }
}
