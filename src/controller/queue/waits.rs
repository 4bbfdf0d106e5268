//! The keys that wait: why, until when, and when their owners are told.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use snapshot_core::plan::{Event, Key, Notice, Reason, Wait};

/// Events expire after an hour, and a wait must stay explained.
const RENEWAL: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Waits {
    waiting: HashMap<Key, Waiting>,
    timers: BTreeSet<(Duration, Key)>,
}

struct Waiting {
    reason: Reason,
    /// When the wait began or, once it has been told, when it last was.
    since: Duration,
    times_told: u32,
    timer: Option<Duration>,
    until: Option<Duration>,
}

impl Waits {
    /// Returns the events to send now, if any are due, with their count. Steps in between do not restart a wait.
    pub fn wait(
        &mut self,
        key: &Key,
        Wait { reason, until }: Wait,
        notice: Option<Notice>,
        now: Duration,
    ) -> Option<(Vec<Event>, u32)> {
        let same = self.remove(key).filter(|waiting| waiting.reason == reason);
        let mut waiting = same.unwrap_or(Waiting { reason, since: now, times_told: 0, timer: None, until });
        let notice = notice.filter(|notice| notice.is_renewed || waiting.times_told == 0);
        let mut due =
            notice.as_ref().map(|notice| waiting.since + if waiting.times_told == 0 { notice.after } else { RENEWAL });
        let told = notice.filter(|_| due <= Some(now)).map(|notice| {
            (waiting.since, due) = (now, notice.is_renewed.then_some(now + RENEWAL));
            waiting.times_told += 1;
            (notice.events, waiting.times_told)
        });
        waiting.until = until;
        waiting.timer = until.into_iter().chain(due).min();
        self.timers.extend(waiting.timer.map(|timer| (timer, key.clone())));
        self.waiting.insert(key.clone(), waiting);
        told
    }

    pub fn end(&mut self, key: &Key) {
        self.remove(key);
    }

    pub fn reason(&self, key: &Key) -> Option<&Reason> {
        self.waiting.get(key).map(|waiting| &waiting.reason)
    }

    pub fn reasons(&self) -> impl Iterator<Item = &Reason> {
        self.waiting.values().map(|waiting| &waiting.reason)
    }

    pub fn until(&self, key: &Key) -> Option<Duration> {
        self.waiting.get(key)?.until
    }

    pub fn next_timer(&self) -> Option<Duration> {
        self.timers.first().map(|(tick, _)| *tick)
    }

    pub fn pop_due(&mut self, now: Duration) -> Option<Key> {
        self.next_timer().filter(|tick| *tick <= now)?;
        self.timers.pop_first().map(|(_, key)| key)
    }

    fn remove(&mut self, key: &Key) -> Option<Waiting> {
        let waiting = self.waiting.remove(key)?;
        if let Some(timer) = waiting.timer {
            self.timers.remove(&(timer, key.clone()));
        }
        Some(waiting)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use snapshot_core::api::{Kind, Meta};
    use snapshot_core::plan::Reconciler;

    #[test]
    fn a_wait_is_told_after_its_grace_and_renewed_while_it_lasts() {
        let (mut waits, meta) = (Waits::default(), Meta::new(Kind::Claim.named("a"), &[]));
        let key = Reconciler::Claim.of(meta.id.clone());
        let mut at = |seconds| {
            let notice = Notice {
                after: Duration::from_secs(10),
                events: vec![Event::normal(&meta, "Pending", "")],
                is_renewed: true,
            };
            let told = waits.wait(
                &key,
                Wait { reason: Reason::SourceInUse, until: None },
                Some(notice),
                Duration::from_secs(seconds),
            );
            (told.map(|(_, count)| count), waits.next_timer().unwrap().as_secs())
        };
        assert_eq!(
            [0, 5, 10, 11, 610].map(&mut at),
            [(None, 10), (None, 10), (Some(1), 610), (None, 610), (Some(2), 1210)]
        );
    }
}
