//! Scripted faults, and the path that every call takes through them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::watch;
use tonic::{Code, Status};

use super::backend::Backend;
use super::{Call, Core, Rpc};
use crate::wait::until;

#[derive(Clone, Debug)]
pub enum Act {
    /// Does nothing, and answers with this status. `{n}` in the text becomes the number of the call.
    Fail(Code, String),
    /// Does the work, then answers with this code.
    LoseAnswer(Code),
    /// Waits for the rule's end before the work, which never happens if the caller gives up first.
    Hang,
    /// Does the work, then waits for the rule's end before it answers.
    HangAfter,
    /// Does the work, then waits so long before it answers.
    Delay(Duration),
    Unready,
    /// An answer without its snapshot, group or list entry.
    NoSnapshot,
    NoId,
    NoTime,
    Size(i64),
    /// A group's answer lacks its last member.
    LackMember,
    /// A group's answer has a member of a volume that nobody asked for.
    AddStranger,
}

impl Act {
    pub fn fail(code: Code, text: &str) -> Self {
        Self::Fail(code, text.into())
    }
}

/// A scripted fault. Dropping it leaves it in force.
#[derive(Clone)]
pub struct Rule(Arc<Terms>);

struct Terms {
    rpc: Option<Rpc>,
    key: String,
    act: Act,
    limit: usize,
    hits: AtomicUsize,
    ended: watch::Sender<bool>,
}

impl Rule {
    /// Later calls are spared, and those that hang go on.
    pub fn end(&self) {
        self.0.ended.send_replace(true);
    }

    /// How many calls it has applied to.
    pub fn hits(&self) -> usize {
        self.0.hits.load(SeqCst)
    }

    /// Waits until it has applied to so many calls. Each has a wait of its own, since a busy machine slows them all.
    pub async fn hit(&self, calls: usize) {
        let Terms { rpc, key, act, .. } = &*self.0;
        let what = format!("{calls} {rpc:?} calls about {key} to meet {act:?}");
        for call in 1..=calls {
            until(&what, || self.hits() >= call).await;
        }
    }

    async fn ended(&self) {
        let _ = self.0.ended.subscribe().wait_for(|ended| *ended).await;
    }
}

#[derive(Default)]
pub(super) struct Script(Vec<Rule>);

impl Script {
    pub fn add(&mut self, rpc: Option<Rpc>, key: &str, act: Act, limit: usize) -> Rule {
        let terms = Terms { rpc, key: key.into(), act, limit, hits: 0.into(), ended: watch::Sender::new(false) };
        let rule = Rule(Arc::new(terms));
        self.0.push(rule.clone());
        rule
    }

    /// The rules for this call, each with the call's number.
    fn take(&mut self, call: &Call) -> Vec<(Rule, usize)> {
        self.0.retain(|rule| !*rule.0.ended.borrow() && rule.hits() < rule.0.limit);
        let fits = |rule: &&Rule| rule.0.rpc.is_none_or(|rpc| rpc == call.rpc) && call.is_about(&rule.0.key);
        self.0.iter().filter(fits).map(|rule| (rule.clone(), rule.0.hits.fetch_add(1, SeqCst) + 1)).collect()
    }
}

impl Core {
    /// Logs the call, and does its `work` as the script allows.
    pub(super) async fn run<A: Answer>(
        &self,
        mut call: Call,
        work: impl FnOnce(&mut Backend) -> Result<A, Status>,
    ) -> Result<A, Status> {
        let (rules, mut entry) = {
            let mut state = self.state();
            if let Some(origin) = state.backend.origin(&call.id) {
                (call.name, call.volumes) = origin;
            }
            state.in_flight += 1;
            call.in_flight = state.in_flight;
            let rules = state.script.take(&call);
            state.calls.push(call);
            (rules, InFlight { core: self, index: state.calls.len() - 1, outcome: Code::Cancelled })
        };
        let answer = self.play(&rules, work).await;
        entry.finish(answer.as_ref().map_or_else(Status::code, |_| Code::Ok));
        answer
    }

    async fn play<A: Answer>(
        &self,
        rules: &[(Rule, usize)],
        work: impl FnOnce(&mut Backend) -> Result<A, Status>,
    ) -> Result<A, Status> {
        for (rule, number) in rules {
            match &rule.0.act {
                Act::Fail(code, text) => return Err(Status::new(*code, text.replace("{n}", &number.to_string()))),
                Act::Hang => rule.ended().await,
                _ => {}
            }
        }
        let mut answer = work(&mut self.state().backend)?;
        for (rule, _) in rules {
            match &rule.0.act {
                Act::LoseAnswer(code) => return Err(Status::new(*code, "the answer was lost")),
                Act::HangAfter => rule.ended().await,
                Act::Delay(delay) => tokio::time::sleep(*delay).await,
                act => answer.distort(act),
            }
        }
        Ok(answer)
    }
}

/// Closes a call's log entry, also when the call is dropped half-way.
struct InFlight<'a> {
    core: &'a Core,
    index: usize,
    outcome: Code,
}

impl InFlight<'_> {
    fn finish(&mut self, outcome: Code) {
        self.outcome = outcome;
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let mut state = self.core.state();
        state.in_flight -= 1;
        state.calls[self.index].outcome = Some(self.outcome);
    }
}

pub(super) trait Answer {
    fn distort(&mut self, _: &Act) {}
}

impl Answer for () {}

impl<A: Answer> Answer for Option<A> {
    fn distort(&mut self, act: &Act) {
        match (act, self.as_mut()) {
            (Act::NoSnapshot, _) | (_, None) => *self = None,
            (_, Some(answer)) => answer.distort(act),
        }
    }
}

impl Answer for csi::Snapshot {
    fn distort(&mut self, act: &Act) {
        match act {
            Act::Unready => self.ready_to_use = false,
            Act::NoId => self.snapshot_id.clear(),
            Act::NoTime => self.creation_time = None,
            Act::Size(size) => self.size_bytes = *size,
            _ => {}
        }
    }
}

impl Answer for csi::VolumeGroupSnapshot {
    fn distort(&mut self, act: &Act) {
        match act {
            Act::Unready => self.ready_to_use = false,
            Act::NoId => return self.group_snapshot_id.clear(),
            Act::NoTime => self.creation_time = None,
            Act::LackMember => drop(self.snapshots.pop()),
            Act::AddStranger => self.snapshots.push(csi::Snapshot {
                snapshot_id: "snap-stranger".into(),
                source_volume_id: "stranger".into(),
                ..self.snapshots.first().cloned().unwrap_or_default()
            }),
            _ => {}
        }
        self.snapshots.iter_mut().for_each(|member| member.distort(act));
    }
}
