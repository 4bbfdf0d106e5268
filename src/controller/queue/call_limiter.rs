//! The places at one driver: a cap on calls, one create per volume, first tries first.

use std::collections::{HashMap, HashSet, VecDeque};

use super::fair_queue::FairQueue;
use snapshot_core::api::Text;
use snapshot_core::plan::{Attempt, CallSlot, Key};

pub struct CallLimiter {
    places: usize,
    held: HashMap<Key, CallSlot>,
    busy_volumes: HashSet<Text>,
    /// What each waiting key asks for now. A ticket that says otherwise is void.
    wanted: HashMap<Key, CallSlot>,
    /// By rank.
    queues: [FairQueue<Ticket>; 3],
    behind_volume: HashMap<Text, VecDeque<Ticket>>,
}

struct Ticket {
    key: Key,
    namespace: Text,
    slot: CallSlot,
}

impl CallLimiter {
    pub fn new(places: usize) -> CallLimiter {
        let (held, busy_volumes, wanted, queues, behind_volume) = Default::default();
        CallLimiter { places, held, busy_volumes, wanted, queues, behind_volume }
    }

    pub fn is_full(&self) -> bool {
        self.held.len() >= self.places
    }

    /// Whether the key holds this turn. If not, it is in line for it.
    pub fn ask(&mut self, key: &Key, namespace: &Text, slot: &CallSlot) -> bool {
        if self.held.get(key) == Some(slot) {
            return true;
        }
        if self.wanted.get(key) != Some(slot) {
            self.leave(key);
            self.wanted.insert(key.clone(), slot.clone());
            self.enter(Ticket { key: key.clone(), namespace: namespace.clone(), slot: slot.clone() });
        }
        false
    }

    /// Gives up the key's turn, or its place in line.
    pub fn leave(&mut self, key: &Key) {
        self.wanted.remove(key);
        if let Some(slot) = self.held.remove(key) {
            for volume in &slot.volumes {
                self.busy_volumes.remove(volume);
            }
            self.call_up(&slot.volumes);
        }
    }

    /// Gives the next key its turn, if there is a place.
    pub fn grant(&mut self) -> Option<Key> {
        while !self.is_full() {
            // Calls that keep timing out must leave places for those that do not.
            let slow = self.held.values().filter(|slot| slot.attempt == Attempt::AfterTimeout).count();
            let attempts = if slow < (self.places / 2).max(1) { 3 } else { 2 };
            let ticket = self.queues[..attempts].iter_mut().find_map(FairQueue::pop)?;
            let volumes = ticket.slot.volumes.clone();
            if self.wanted.get(&ticket.key) == Some(&ticket.slot) {
                let Some(busy) = volumes.iter().find(|volume| self.busy_volumes.contains(*volume)) else {
                    self.wanted.remove(&ticket.key);
                    self.busy_volumes.extend(volumes);
                    self.held.insert(ticket.key.clone(), ticket.slot);
                    return Some(ticket.key);
                };
                self.behind_volume.entry(busy.clone()).or_default().push_back(ticket);
            }
            // This ticket may have been called up for a volume that it now leaves unused.
            self.call_up(&volumes);
        }
        None
    }

    fn enter(&mut self, ticket: Ticket) {
        self.queues[ticket.slot.attempt as usize].push(&ticket.namespace.clone(), ticket);
    }

    /// Moves one waiter of each free volume back into line, so that a volume's queue costs no more for being long.
    fn call_up(&mut self, volumes: &[Text]) {
        for volume in volumes {
            if self.busy_volumes.contains(volume) {
                continue;
            }
            match self.behind_volume.get_mut(volume).and_then(VecDeque::pop_front) {
                Some(ticket) => self.enter(ticket),
                None => drop(self.behind_volume.remove(volume)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use snapshot_core::api::Kind;
    use snapshot_core::plan::Reconciler;

    fn key(name: &str) -> Key {
        Reconciler::Backend.of(Kind::Volume.named(name))
    }

    fn ask(call_limiter: &mut CallLimiter, name: &str, volumes: &[&str], attempt: Attempt) {
        let slot = CallSlot {
            driver: "d".into(),
            volumes: volumes.iter().map(|volume| Text::from(*volume)).collect(),
            attempt,
        };
        assert!(!call_limiter.ask(&key(name), &Text::default(), &slot));
    }

    fn granted(call_limiter: &mut CallLimiter) -> Vec<String> {
        std::iter::from_fn(|| call_limiter.grant()).map(|key| key.id.name.to_string()).collect()
    }

    #[test]
    fn first_tries_go_first_and_timeouts_get_half_the_places() {
        let mut call_limiter = CallLimiter::new(4);
        for name in ["t1", "t2", "t3"] {
            ask(&mut call_limiter, name, &[name], Attempt::AfterTimeout);
        }
        ask(&mut call_limiter, "new", &["new"], Attempt::First);
        assert_eq!(granted(&mut call_limiter), ["new", "t1", "t2"]);
        call_limiter.leave(&key("t1"));
        assert_eq!(granted(&mut call_limiter), ["t3"]);
    }

    #[test]
    fn a_volumes_queue_moves_on_past_those_who_left_or_wait_for_another() {
        let mut call_limiter = CallLimiter::new(10);
        for (name, volumes) in
            [("a", &["v"][..]), ("b", &["w"]), ("left", &["v"]), ("group", &["v", "w"]), ("last", &["v"])]
        {
            ask(&mut call_limiter, name, volumes, Attempt::First);
        }
        assert_eq!(granted(&mut call_limiter), ["a", "b"]);
        call_limiter.leave(&key("left"));
        call_limiter.leave(&key("a"));
        assert_eq!(granted(&mut call_limiter), ["last"]);
        call_limiter.leave(&key("last"));
        call_limiter.leave(&key("b"));
        assert_eq!(granted(&mut call_limiter), ["group"]);
    }
}
