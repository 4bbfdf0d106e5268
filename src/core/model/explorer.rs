//! A depth-first search through every order of moves.

use std::collections::HashMap;

use super::actions::UserAction;
use super::counterexample::Counterexample;
use super::moves::{Move, StepFault};
use super::shared::fingerprint;
use super::verdict::{Promise, Verdict};
use super::world::{LONGEST_HISTORY, Rules, World};

/// A small world, and what may happen in it.
#[derive(Clone)]
pub struct Script {
    pub rules: Rules,
    /// Done one by one before the search, each with the time to settle.
    pub given: Vec<UserAction>,
    /// Each user does their actions in order, at any moment, and may stop after any.
    pub users: Vec<Vec<UserAction>>,
    /// A history that breaks another promise first is given up, and the search goes on.
    pub looking_for: Option<Promise>,
}

/// What may go wrong in one history. Watches can lag in any.
#[derive(Clone, Copy)]
pub struct Faults {
    pub most: u8,
    pub admits: fn(&Move) -> bool,
}

/// Slow requests and replies make about three quarters of a search's states.
fn is_failure(fault: &Move) -> bool {
    !matches!(fault, Move::Step(.., Some(StepFault::SlowRequest | StepFault::SlowReply)))
}

fn is_succession(fault: &Move) -> bool {
    matches!(fault, Move::Standby(_) | Move::Crash(_) | Move::HandOver(_) | Move::Step(.., Some(StepFault::Crash)))
}

pub const NO_FAULT: Faults = Faults { most: 0, admits: |_| true };
pub const ONE_FAILURE: Faults = Faults { most: 1, admits: is_failure };
/// A standby whose watches fell behind at any moment takes over at any later one.
pub const STALE_STANDBY: Faults = Faults { most: 2, admits: is_succession };
pub const ONE_CRASH: Faults = Faults { most: 1, admits: |fault| matches!(fault, Move::Crash(_)) };
pub const ONE_SLOW_REPLY: Faults =
    Faults { most: 1, admits: |fault| matches!(fault, Move::Step(.., Some(StepFault::SlowReply))) };
pub const ONE_FAULT: Faults = Faults { most: 1, ..NO_FAULT };
pub const TWO_FAILURES: Faults = Faults { most: 2, ..ONE_FAILURE };
pub const TWO_FAULTS: Faults = Faults { most: 2, ..NO_FAULT };

#[derive(Clone, Hash)]
struct Node {
    world: World,
    /// How many actions each user has done.
    done: Vec<usize>,
}

struct Search<'a> {
    script: &'a Script,
    admits: fn(&Move) -> bool,
    /// Each state that has been searched, with the most faults that were left for it.
    searched: HashMap<u64, u8>,
    path: Vec<u64>,
    trace: Vec<Move>,
}

impl Script {
    /// Returns the number of distinct states. Fewer faults are tried first, for the simpler counterexample.
    pub fn explore(&self, faults: Faults) -> Result<usize, Box<Counterexample>> {
        let start = Node { world: World::given(self.rules, &self.given), done: vec![0; self.users.len()] };
        let mut search = Search {
            script: self,
            admits: faults.admits,
            searched: HashMap::new(),
            path: Vec::new(),
            trace: Vec::new(),
        };
        match (0..=faults.most).try_for_each(|faults| search.visit(&start, faults, 0)) {
            Ok(()) => Ok(search.searched.len()),
            Err(broken) => Err(Box::new(Counterexample { start: start.world, broken, trace: search.trace })),
        }
    }
}

impl Search<'_> {
    /// `calm_from` is where in the path the last fault was. A state that recurs after that recurs for ever.
    fn visit(&mut self, node: &Node, faults: u8, calm_from: usize) -> Verdict {
        let state = fingerprint(node);
        if self.path[calm_from..].contains(&state) || self.path.len() > LONGEST_HISTORY {
            return Promise::Settles.broken("the steps never end");
        }
        if self.searched.get(&state).is_some_and(|searched| *searched >= faults) {
            return Ok(());
        }
        self.searched.insert(state, faults);
        self.path.push(state);

        let fair = node.world.fair_moves();
        if fair.is_empty() {
            node.world.check_end_state()?;
        }
        let step_faults = if faults > 0 { node.world.faults(&fair) } else { Vec::new() };
        for next in fair {
            self.follow(node.clone(), next, faults, calm_from)?;
        }
        for (user, actions) in self.script.users.iter().enumerate() {
            if let Some(action) = actions.get(node.done[user]).filter(|action| node.world.allows(**action)) {
                let mut node = node.clone();
                node.done[user] += 1;
                self.follow(node, Move::UserAction(*action), faults, calm_from)?;
            }
        }
        // A standby matters only if a further fault brings it in.
        let is_useful = |next: &Move| faults > 1 || !matches!(next, Move::Standby(_));
        for next in step_faults.into_iter().filter(is_useful).filter(self.admits) {
            self.follow(node.clone(), next, faults - 1, self.path.len())?;
        }
        self.path.pop();
        Ok(())
    }

    fn follow(&mut self, mut node: Node, next: Move, faults: u8, calm_from: usize) -> Verdict {
        let (verdict, lengths) = (node.world.play(&next), (self.path.len(), self.trace.len()));
        self.trace.push(next);
        if let Err(broken) = verdict.and_then(|()| self.visit(&node, faults, calm_from))
            && self.script.looking_for.is_none_or(|promise| promise == broken.promise)
        {
            return Err(broken);
        }
        self.path.truncate(lengths.0);
        self.trace.truncate(lengths.1);
        Ok(())
    }
}
