//! The recycle bin only delays. The same actions are played with it and without, and the two backends compared.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::actions::UserAction::{self, *};
use super::actions::{PERIOD, Target};
use super::histories::GIVEN;
use super::moves::Move;
use super::world::{DIRECT, PAIR, Rules, World};
use super::{is_deep, seed};
use crate::api::{Family, Policy, Text};
use crate::plan::Driver;

/// One of the two runs. Their handles differ, so a backend snapshot is known by the action after which it was cut.
struct Run {
    world: World,
    cut_after: BTreeMap<Text, usize>,
}

impl Run {
    /// Lets all happen that does not take as long as the bin.
    fn play(&mut self, number: usize, action: UserAction) {
        let mut next = self.world.allows(action).then_some(Move::UserAction(action));
        while let Some(step) = next {
            self.world.play(&step).unwrap();
            let is_soon = |next: &Move| !matches!(next, Move::Wait(tick) if *tick >= PERIOD);
            next = self.world.fair_moves().into_iter().find(is_soon);
        }
        self.world.backend.cuts.keys().for_each(|handle| _ = self.cut_after.entry(handle.clone()).or_insert(number));
    }

    fn held(&self) -> BTreeSet<usize> {
        self.cut_after.iter().filter(|(handle, _)| self.world.backend.holds(handle)).map(|(_, after)| *after).collect()
    }
}

fn actions() -> impl Strategy<Value = UserAction> {
    let snapshot = || select(&["s", "t", "u"]);
    let target = || prop_oneof![3 => snapshot().prop_map(Target::Snapshot), 1 => Just(Target::Group("g"))];
    prop_oneof![
        6 => snapshot().prop_map(|name| Take(name, "a")),
        2 => Just(TakeGroup("g")),
        8 => target().prop_map(Delete),
        1 => target().prop_map(SkipBin),
        1 => target().prop_map(Force),
        1 => Just(Delete(Target::Member("a"))),
        1 => snapshot().prop_map(|name| Delete(Target::ContentOf(name))),
        1 => (snapshot(), select(&[Policy::Delete, Policy::Retain])).prop_map(|(name, policy)| SetPolicy(name, policy)),
        1 => select(&Family::ALL).prop_map(|family| Delete(Target::Class(family))),
        1 => Just(ApplyForeignContent("far")),
        2 => snapshot().prop_map(|name| Restore("r", Target::Snapshot(name))),
        3 => select(&[StartCopy("r"), FinishCopy("r"), FinishBackendCopy("r")]),
    ]
}

#[test]
fn it_loses_nothing_sooner_and_in_the_end_holds_nothing_more() {
    let cases = if is_deep() { 5000 } else { 100 };
    let config = Config { cases, rng_seed: RngSeed::Fixed(seed()), failure_persistence: None, ..Config::default() };
    let delayed = std::cell::Cell::new(0);
    let histories = (select(&[DIRECT, PAIR]), prop::collection::vec(actions(), 0..30));
    let result = TestRunner::new(config).run(&histories, |(programs, actions)| {
        let driver = Driver { lists: false, busy: false };
        let rules = Rules { programs, driver, see_copies: programs, ..Rules::PLAIN };
        let start = |bin: &[UserAction]| Run {
            world: World::given(rules, &[&GIVEN, bin].concat()),
            cut_after: BTreeMap::new(),
        };
        let (mut without, mut with) = (start(&[]), start(&Family::ALL.map(|family| AnnotateClass(family, "1h"))));
        let mut names = BTreeSet::new();
        for (number, action) in actions.into_iter().enumerate() {
            // A content is found by its snapshot's name, which must be the same one in both runs.
            let is_new = !matches!(action, Take(name, _) | TakeGroup(name) if !names.insert(name));
            if is_new && without.world.allows(action) {
                without.play(number, action);
                with.play(number, action);
                prop_assert!(with.held().is_superset(&without.held()), "after action {}", number);
            }
        }
        delayed.set(delayed.get() + with.held().len() - without.held().len());
        with.world.settle(&mut Vec::new()).unwrap();
        prop_assert_eq!(with.held(), without.held());
        Ok(())
    });
    result.unwrap();
    assert!(delayed.get() > cases as usize / 4, "only {} deletions were delayed", delayed.get());
}
