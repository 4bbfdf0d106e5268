//! The slots at one driver: a cap on calls, one create per volume, first tries first.

use std::collections::{HashMap, HashSet, VecDeque};

use super::fair_queue::FairQueue;
use snapshot_core::api::Text;
use snapshot_core::plan::{Attempt, CallSlot, Key};

pub struct CallLimiter {
    slots: usize,
    held: HashMap<Key, Ticket>,
    busy_volumes: HashSet<Text>,
    /// What each waiting key asks for now. A ticket that says otherwise is void.
    wanted: HashMap<Key, CallSlot>,
    /// By attempt.
    queues: [FairQueue<Ticket>; 3],
    behind_volume: HashMap<Text, VecDeque<Ticket>>,
}

struct Ticket {
    key: Key,
    namespace: Text,
    slot: CallSlot,
}

impl CallLimiter {
    pub fn new(slots: usize) -> CallLimiter {
        let (held, busy_volumes, wanted, queues, behind_volume) = Default::default();
        CallLimiter { slots, held, busy_volumes, wanted, queues, behind_volume }
    }

    pub fn is_full(&self) -> bool {
        self.held.len() >= self.slots
    }

    /// Whether the key holds this slot. If not, it is in line for it.
    pub fn ask(&mut self, key: &Key, namespace: &Text, slot: &CallSlot) -> bool {
        if self.held.get(key).is_some_and(|held| held.slot == *slot) {
            return true;
        }
        if self.wanted.get(key) != Some(slot) {
            self.leave(key);
            self.wanted.insert(key.clone(), slot.clone());
            self.enter(Ticket { key: key.clone(), namespace: namespace.clone(), slot: slot.clone() });
        }
        false
    }

    /// Gives up the key's slot, or its place in the queue.
    pub fn leave(&mut self, key: &Key) {
        self.wanted.remove(key);
        if let Some(Ticket { slot, .. }) = self.held.remove(key) {
            for volume in slot.volumes.iter() {
                self.busy_volumes.remove(volume);
            }
            self.call_up(&slot.volumes);
        }
    }

    /// Gives the next key its slot, if there is a place.
    pub fn grant(&mut self) -> Option<Key> {
        while !self.is_full() {
            // Calls that keep timing out must leave slots for those that do not.
            let slow = self.held.values().filter(|held| held.slot.attempt == Attempt::AfterTimeout).count();
            let attempts = if slow < (self.slots / 2).max(1) { 3 } else { 2 };
            // Slow deletes, polls and repeats leave the last slot to a new snapshot, or to a namespace that has none.
            let may_go = |namespace: &Text, Ticket { slot, .. }: &Ticket| {
                self.held.len() + 1 < self.slots
                    || (slot.attempt == Attempt::First && !slot.volumes.is_empty())
                    || self.held.values().all(|held| held.namespace != *namespace)
            };
            let (_, ticket) = self.queues[..attempts].iter_mut().find_map(|queue| queue.pop(may_go))?;
            let volumes = ticket.slot.volumes.clone();
            if self.wanted.get(&ticket.key) == Some(&ticket.slot) {
                let Some(busy) = volumes.iter().find(|volume| self.busy_volumes.contains(*volume)) else {
                    self.wanted.remove(&ticket.key);
                    self.busy_volumes.extend(volumes.iter().cloned());
                    let key = ticket.key.clone();
                    self.held.insert(key.clone(), ticket);
                    return Some(key);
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
    fn first_tries_go_first_and_timeouts_get_half_the_slots() {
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
    fn deletes_leave_a_slot_for_a_new_snapshot() {
        let mut call_limiter = CallLimiter::new(3);
        ["d1", "d2", "d3"].into_iter().for_each(|name| ask(&mut call_limiter, name, &[], Attempt::First));
        assert_eq!(granted(&mut call_limiter), ["d1", "d2"]);
        let create = CallSlot { driver: "d".into(), volumes: ["v".into()].into(), attempt: Attempt::First };
        call_limiter.ask(&key("new"), &"other".into(), &create);
        assert_eq!(granted(&mut call_limiter), ["new"]);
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
