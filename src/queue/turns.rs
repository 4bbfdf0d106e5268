//! The places at one driver: a cap on calls, one create per volume, first tries first.

use std::collections::{HashMap, HashSet, VecDeque};

use super::line::Line;
use crate::api::Text;
use crate::plan::{Key, Rank, Turn};

pub struct Turns {
    places: usize,
    held: HashMap<Key, Turn>,
    busy_volumes: HashSet<Text>,
    /// What each waiting key asks for now. A ticket that says otherwise is void.
    wanted: HashMap<Key, Turn>,
    /// By rank.
    lines: [Line<Ticket>; 3],
    behind_volume: HashMap<Text, VecDeque<Ticket>>,
}

struct Ticket {
    key: Key,
    namespace: Text,
    turn: Turn,
}

impl Turns {
    pub fn new(places: usize) -> Turns {
        let (held, busy_volumes, wanted, lines, behind_volume) = Default::default();
        Turns { places, held, busy_volumes, wanted, lines, behind_volume }
    }

    pub fn is_full(&self) -> bool {
        self.held.len() >= self.places
    }

    /// Whether the key holds this turn. If not, it is in line for it.
    pub fn ask(&mut self, key: &Key, namespace: &Text, turn: &Turn) -> bool {
        if self.held.get(key) == Some(turn) {
            return true;
        }
        if self.wanted.get(key) != Some(turn) {
            self.leave(key);
            self.wanted.insert(key.clone(), turn.clone());
            self.enter(Ticket { key: key.clone(), namespace: namespace.clone(), turn: turn.clone() });
        }
        false
    }

    /// Gives up the key's turn, or its place in line.
    pub fn leave(&mut self, key: &Key) {
        self.wanted.remove(key);
        if let Some(turn) = self.held.remove(key) {
            for volume in &turn.volumes {
                self.busy_volumes.remove(volume);
            }
            self.call_up(&turn.volumes);
        }
    }

    /// Gives the next key its turn, if there is a place.
    pub fn grant(&mut self) -> Option<Key> {
        while !self.is_full() {
            // Calls that keep timing out must leave places for those that do not.
            let slow = self.held.values().filter(|turn| turn.rank == Rank::AfterTimeout).count();
            let ranks = if slow < (self.places / 2).max(1) { 3 } else { 2 };
            let ticket = self.lines[..ranks].iter_mut().find_map(Line::pop)?;
            let volumes = ticket.turn.volumes.clone();
            if self.wanted.get(&ticket.key) == Some(&ticket.turn) {
                let Some(busy) = volumes.iter().find(|volume| self.busy_volumes.contains(*volume)) else {
                    self.wanted.remove(&ticket.key);
                    self.busy_volumes.extend(volumes);
                    self.held.insert(ticket.key.clone(), ticket.turn);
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
        self.lines[ticket.turn.rank as usize].push(&ticket.namespace.clone(), ticket);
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
    use crate::api::Kind;
    use crate::plan::Job;

    fn key(name: &str) -> Key {
        Job::Backend.of(Kind::Volume.named(name))
    }

    fn ask(turns: &mut Turns, name: &str, volumes: &[&str], rank: Rank) {
        let turn =
            Turn { driver: "d".into(), volumes: volumes.iter().map(|volume| Text::from(*volume)).collect(), rank };
        assert!(!turns.ask(&key(name), &Text::default(), &turn));
    }

    fn granted(turns: &mut Turns) -> Vec<String> {
        std::iter::from_fn(|| turns.grant()).map(|key| key.id.name.to_string()).collect()
    }

    #[test]
    fn first_tries_go_first_and_timeouts_get_half_the_places() {
        let mut turns = Turns::new(4);
        for name in ["t1", "t2", "t3"] {
            ask(&mut turns, name, &[name], Rank::AfterTimeout);
        }
        ask(&mut turns, "new", &["new"], Rank::FirstTry);
        assert_eq!(granted(&mut turns), ["new", "t1", "t2"]);
        turns.leave(&key("t1"));
        assert_eq!(granted(&mut turns), ["t3"]);
    }

    #[test]
    fn a_volumes_queue_moves_on_past_those_who_left_or_wait_for_another() {
        let mut turns = Turns::new(10);
        for (name, volumes) in
            [("a", &["v"][..]), ("b", &["w"]), ("left", &["v"]), ("group", &["v", "w"]), ("last", &["v"])]
        {
            ask(&mut turns, name, volumes, Rank::FirstTry);
        }
        assert_eq!(granted(&mut turns), ["a", "b"]);
        turns.leave(&key("left"));
        turns.leave(&key("a"));
        assert_eq!(granted(&mut turns), ["last"]);
        turns.leave(&key("last"));
        turns.leave(&key("b"));
        assert_eq!(granted(&mut turns), ["group"]);
    }
}
