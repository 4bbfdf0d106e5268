//! Hostile histories. The oracle knows what really happened: whose data each snapshot holds, where it is kept and when
//! it was taken. Retention sees only what the API would show.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, Timestamp};
use proptest::prelude::*;

use crate::attempt::State;
use crate::clock::{Now, Times};
use crate::history::{Claim, Snapshot, Source, Storage};
use crate::{Policy, Terms, Treatment, judge};

#[derive(Clone, Copy, Debug)]
enum Move {
    /// After so many hours.
    Take(i64),
    Fail,
    /// A drill then finds it empty.
    TakeEmpty,
    TakeForAnotherTool,
    /// The PVC is lost, and an empty one gets its name: from a plain manifest, or from a copy of the old one.
    Namesake {
        is_copy: bool,
    },
    Rollback,
    /// Another class, or the same name for other parameters.
    Class(&'static str, &'static str),
    /// The faulty clock is so many hours off from now on.
    Jump(i64),
}

/// Who asks.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Reader {
    Scheduler,
    Administrator,
    Tenant,
}

#[derive(Clone, Debug)]
struct Taken {
    // The truth.
    at: Timestamp,
    data: usize,
    place: &'static str,
    // What is stored.
    uid: String,
    class: &'static str,
    times: Times,
    state: State,
    is_foreign: bool,
    is_empty: bool,
}

struct World {
    now: Timestamp,
    /// Of the scheduler's, the API server's and the driver's clock.
    errors: [i64; 3],
    claim: Claim,
    data: usize,
    class: (&'static str, &'static str),
    snapshots: Vec<Taken>,
}

impl World {
    fn new() -> World {
        let now = "2026-01-01T00:00Z".parse().unwrap();
        let claim = Claim { uid: "0".into(), created: now, predecessors: [].into(), is_successor: false };
        World { now, errors: [0; 3], claim, data: 0, class: ("a", "backup"), snapshots: Vec::new() }
    }

    fn clock(&self, which: usize) -> Timestamp {
        self.now + SignedDuration::from_hours(self.errors[which])
    }

    fn play(&mut self, step: Move, faulty: usize, reader: Reader) {
        self.now += SignedDuration::from_hours(if let Move::Take(hours) = step { hours } else { 1 });
        let uid = self.now.as_second().to_string().into();
        match step {
            Move::Take(_) | Move::Fail | Move::TakeEmpty | Move::TakeForAnotherTool => {
                let slot = (reader == Reader::Scheduler).then(|| self.clock(0).max(self.clock(1)));
                self.snapshots.push(Taken {
                    at: self.now,
                    data: self.data,
                    place: self.class.1,
                    uid: self.claim.uid.to_string(),
                    class: self.class.0,
                    times: Times { slot, created: self.clock(1), cut: Some(self.clock(2)) },
                    state: if matches!(step, Move::Fail) { State::Failed } else { State::Ready },
                    is_foreign: matches!(step, Move::TakeForAnotherTool),
                    is_empty: matches!(step, Move::TakeEmpty),
                });
            }
            Move::Namesake { is_copy } => {
                let predecessors = if is_copy { self.claim.predecessors.clone() } else { [].into() };
                self.claim = Claim { uid, created: self.clock(1), predecessors, is_successor: false };
                self.data += 1;
            }
            Move::Rollback => {
                // A rollback of a copy is its user's word that the data goes on, so the oracle leaves that out.
                let earlier = self.claim.predecessors.iter().filter(|_| self.claim.is_successor);
                let predecessors = earlier.chain([&self.claim.uid]).cloned().collect();
                self.claim = Claim { uid, created: self.clock(1), predecessors, is_successor: true };
            }
            // A tenant can see a class's name and no more.
            Move::Class(_, place) if reader == Reader::Tenant => self.class = (place, place),
            Move::Class(name, place) => self.class = (name, place),
            // Nor can a tenant tell a namesake but by the API server's clock.
            Move::Jump(_) if reader == Reader::Tenant && faulty == 1 => {}
            Move::Jump(hours) => self.errors[faulty] = hours,
        }
    }

    fn expire(&mut self, policy: &Policy, reader: Reader) {
        let seen = Vec::from_iter(self.snapshots.iter().map(|it| Snapshot {
            sources: vec![Source {
                name: "data",
                uid: (reader == Reader::Scheduler).then_some(&*it.uid),
                volume: (reader == Reader::Administrator).then_some(&*it.uid),
                namesake: Some(&self.claim),
            }],
            storage: Storage { class: Some(it.class), place: (reader != Reader::Tenant).then_some(it.place) },
            times: it.times,
            state: it.state,
            manager: it.is_foreign.then_some("another tool"),
            passed: it.is_empty.then_some(false),
            is_quiesced: false,
            is_held: false,
            is_being_restored: false,
        }));
        let terms = Terms { policy, zone: &TimeZone::UTC, now: Now::by(self.clock(0), self.clock(1)) };
        let goes = Vec::from_iter(judge(&seen, &terms, |_, _| Treatment::Thin).iter().map(|verdict| verdict.goes()));
        let mut goes = goes.into_iter();
        self.snapshots.retain(|_| goes.next() == Some(false));
    }

    /// The real times of the good snapshots of each data in each place, oldest first.
    fn backups(&self) -> BTreeMap<(usize, &'static str), Vec<Timestamp>> {
        let mut backups = BTreeMap::<_, Vec<_>>::new();
        for it in self.snapshots.iter().filter(|it| it.state == State::Ready && !it.is_foreign && !it.is_empty) {
            backups.entry((it.data, it.place)).or_default().push(it.at);
        }
        backups
    }

    fn bystanders(&self) -> usize {
        self.snapshots.iter().filter(|it| it.state != State::Ready || it.is_foreign).count()
    }
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let pick = prop::sample::select;
    let one = prop_oneof![
        12 => pick(vec![1, 1, 7, 24, 24, 24, 200, 1000]).prop_map(Move::Take),
        1 => Just(Move::Fail),
        1 => Just(Move::TakeEmpty),
        1 => Just(Move::TakeForAnotherTool),
        1 => any::<bool>().prop_map(|is_copy| Move::Namesake { is_copy }),
        1 => Just(Move::Rollback),
        1 => prop::sample::select(vec![("a", "backup"), ("a", "volume"), ("b", "volume")])
            .prop_map(|(name, place)| Move::Class(name, place)),
        2 => pick(vec![0, 0, 960, -960, 100_000, -100_000]).prop_map(Move::Jump),
    ];
    prop::collection::vec(one, 1..50)
}

fn readers() -> impl Strategy<Value = Reader> {
    prop::sample::select(vec![Reader::Scheduler, Reader::Administrator, Reader::Tenant])
}

#[test]
fn an_empty_snapshot_does_not_push_out_a_good_one_when_both_were_out_of_turn() {
    let mut world = World::new();
    for step in [Move::Jump(960), Move::Take(1), Move::TakeEmpty] {
        world.play(step, 0, Reader::Scheduler);
    }
    world.expire(&Policy { last: 1, ..Policy::default() }, Reader::Scheduler);
    assert_eq!(world.backups().len(), 1);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn what_the_user_was_promised_stays(
        moves in moves(), reader in readers(), faulty in 0..3_usize,
        last in 0..3_u32, daily in 0..4_u32, within in prop::option::of(1..10_i64),
    ) {
        let policy = Policy { last, daily, within: within.map(|days| Span::new().days(days)), ..Policy::default() };
        let mut world = World::new();
        for step in moves {
            world.play(step, faulty, reader);
            let (before, bystanders) = (world.backups(), world.bystanders());
            world.expire(&policy, reader);
            let after = world.backups();
            prop_assert_eq!(world.bystanders(), bystanders);
            for (key, had) in before {
                let has = after.get(&key).cloned().unwrap_or_default();
                let newest = had[had.len() - 1];
                prop_assert!(had.iter().rev().take(last.max(1) as usize).all(|at| has.contains(at)), "the newest");
                let day = |at: &Timestamp| at.as_second().div_euclid(86_400);
                let mut days = Vec::from_iter(had.iter().rev().map(day));
                days.dedup();
                prop_assert!(days.iter().take(daily as usize).all(|it| has.iter().any(|at| day(at) == *it)), "a day");
                // Every moment of the window can be gone back to as well as before.
                for hours in 0..=within.unwrap_or(0) * 24 {
                    let moment = newest - SignedDuration::from_hours(hours);
                    let state_at = |all: &[Timestamp]| all.iter().copied().rfind(|at| *at <= moment);
                    prop_assert_eq!(state_at(&has), state_at(&had), "{} hours back", hours);
                }
            }
        }
    }

    #[test]
    fn with_right_clocks_no_more_stays_than_was_asked_for(
        gaps in prop::collection::vec(1..100_i64, 1..40), reader in readers(), last in 1..5_u32,
    ) {
        let mut world = World::new();
        for (count, hours) in (1..).zip(gaps) {
            world.play(Move::Take(hours), 0, reader);
            if reader == Reader::Scheduler && hours % 5 == 0 {
                world.play(Move::Rollback, 0, reader);
            }
            world.expire(&Policy { last, ..Policy::default() }, reader);
            prop_assert_eq!(world.snapshots.len(), last.min(count) as usize);
        }
    }

    #[test]
    fn a_clock_that_stays_wrong_does_not_let_snapshots_pile_up(
        faulty in 0..3_usize, hours in prop::sample::select(vec![2, -2, 960, -960]), last in 1..4_u32,
    ) {
        let mut world = World::new();
        for step in [vec![Move::Take(24); 5], vec![Move::Jump(hours)], vec![Move::Take(24); 60]].concat() {
            world.play(step, faulty, Reader::Scheduler);
            world.expire(&Policy { last, ..Policy::default() }, Reader::Scheduler);
            prop_assert!(world.snapshots.len() <= 2 * last as usize);
        }
    }
}
