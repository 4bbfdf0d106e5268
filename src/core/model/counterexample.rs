//! A history that breaks a promise, cut down to the moves that matter.

use std::fmt;

use super::moves::Move;
use super::verdict::Broken;
use super::world::World;

pub struct Counterexample {
    pub start: World,
    pub broken: Broken,
    pub trace: Vec<Move>,
}

impl Counterexample {
    /// Leaves out one move after another, for as long as the same promise breaks in fewer.
    pub fn shortened(mut self) -> Counterexample {
        let weight = |trace: &[Move]| (trace.iter().filter(|next| !next.is_fair()).count(), trace.len());
        loop {
            let before = weight(&self.trace);
            // What follows the last action or fault is mostly the world settling, and may be endless.
            let chosen = self.trace.iter().rposition(|next| !next.is_fair()).map_or(0, |last| last + 20);
            for index in (0..chosen.min(self.trace.len())).rev() {
                let rest = self.trace.iter().enumerate().filter(|(other, _)| *other != index).map(|(_, next)| next);
                let mut trace = Vec::new();
                if let Err(broken) = replay(self.start.clone(), rest, &mut trace)
                    && broken.promise == self.broken.promise
                    && weight(&trace) < weight(&self.trace)
                {
                    (self.broken, self.trace) = (broken, trace);
                }
            }
            if weight(&self.trace) == before {
                return self;
            }
        }
    }
}

/// Plays the like of each move that is still possible, and then lets the world settle.
fn replay<'a>(mut world: World, moves: impl Iterator<Item = &'a Move>, trace: &mut Vec<Move>) -> Result<(), Broken> {
    for wanted in moves {
        let mut possible = world.fair_moves();
        possible.extend(world.faults(&possible));
        let next = match wanted {
            Move::UserAction(action) => world.allows(*action).then(|| wanted.clone()),
            _ => possible.into_iter().find(|next| is_like(next, wanted)),
        };
        next.iter().try_for_each(|next| world.record(next, trace))?;
    }
    world.settle(trace)
}

fn is_like(one: &Move, other: &Move) -> bool {
    match (one, other) {
        (Move::Step(program, key, _, fault), Move::Step(r, k, _, m)) => (program, key, fault) == (r, k, m),
        (Move::Wait(_), Move::Wait(_)) => true,
        _ => one == other,
    }
}

impl fmt::Display for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:?} is broken: {}", self.broken.promise, self.broken.how)?;
        self.trace.iter().zip(1..).try_for_each(|(next, number)| writeln!(f, "{number:4}. {next}"))
    }
}
