//! The faults, and the rules that deal them out.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::watch;

use super::Request;
use crate::wait::until;

/// Keep a write's delay under 34 s: nothing is promised about one that lands after its timeout.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Answers with this status, and passes nothing on. In place of a watch event, it ends the watch.
    Refuse(u16),
    /// Answers as the API server does when an admission webhook refuses with this status: with no reason.
    Deny(u16),
    /// Resets the stream with HTTP/2's REFUSED_STREAM, and passes nothing on.
    RefuseStream,
    /// Passes it on, and tells the caller to send no more on this connection.
    GoAway,
    /// Its connection stays open and never carries another byte.
    Silence,
    /// Answers 429, with a Retry-After of so many seconds.
    Throttle(u64),
    /// Answers 503, with a Retry-After of so many seconds.
    Unavailable(u64),
    /// Cuts the request or the watch off, and passes nothing on.
    Drop,
    /// Passes it on after this time, even if the caller is gone by then.
    Delay(Duration),
    /// Passes it on at the rule's end.
    Hold,
    /// Cuts the request off at once, yet passes it on after this time.
    Straggle(Duration),
    /// The request takes effect, and is then cut off.
    DropReply,
    /// The request takes effect, and is answered with this status.
    FailReply(u16),
    DelayReply(Duration),
    /// Edits each object in the reply or the event.
    Garble(fn(&mut Value)),
}

/// Dropping it leaves it in force.
#[derive(Clone)]
pub struct Rule {
    hits: Arc<AtomicUsize>,
    ended: watch::Sender<bool>,
}

impl Rule {
    /// What it holds goes on, and what comes later is spared.
    pub fn end(&self) {
        self.ended.send_replace(true);
    }

    /// How many faults it has dealt.
    pub fn hits(&self) -> usize {
        self.hits.load(SeqCst)
    }

    pub async fn hit(&self, times: usize) {
        until(&format!("the proxy to deal {times} faults by one rule"), || self.hits() >= times).await;
    }

    pub(super) async fn ended(&self) {
        let _ = self.ended.subscribe().wait_for(|ended| *ended).await;
    }
}

type Choose = Box<dyn FnMut(&Request) -> Option<Fault> + Send>;

#[derive(Default)]
pub(super) struct Script(Mutex<Vec<(Rule, Choose)>>);

impl Script {
    pub fn add(&self, choose: Choose) -> Rule {
        let rule = Rule { hits: Arc::default(), ended: watch::Sender::new(false) };
        self.0.lock().unwrap().push((rule.clone(), choose));
        rule
    }

    pub fn deal(&self, request: &Request) -> Option<(Fault, Rule)> {
        let mut rules = self.0.lock().unwrap();
        rules.retain(|(rule, _)| !*rule.ended.borrow());
        let (fault, rule) = rules.iter_mut().find_map(|(rule, choose)| Some((choose(request)?, rule.clone())))?;
        rule.hits.fetch_add(1, SeqCst);
        Some((fault, rule))
    }
}
