//! Random histories in worlds too large to search: more objects, any number of faults, and no move taken for granted.

use std::cell::RefCell;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};

use super::actions::UserAction::{self, *};
use super::actions::{FOREIGN, Target};
use super::counterexample::Counterexample;
use super::moves::Move;
use super::verdict::Verdict;
use super::world::{DIRECT, GroupApi, PAIR, Rules, SPLIT, Sabotage, World};
use super::{is_deep, seed};
use crate::api::{Family, Policy, Snapshot};
use crate::plan::Driver;

/// Any list of these is a history, so that a failing one can be shrunk by leaving some out.
#[derive(Clone, Debug)]
enum Choice {
    /// Skipped if it is not possible.
    UserAction(UserAction),
    Fair(Index),
    Fault(Index),
    /// The first few fair moves in a row, which gets snapshots further than chance alone would.
    Calm(usize),
}

pub const GIVEN: [UserAction; 6] = [
    AddClass(Family::Single, Policy::Delete),
    AddClass(Family::Group, Policy::Delete),
    AddClaim("a"),
    Bind("a"),
    AddClaim("b"),
    Bind("b"),
];

fn actions() -> impl Strategy<Value = UserAction> {
    let snapshot = || select(&["s", "t", "u"]);
    let group = || select(&["g", "h"]);
    let claim = || select(&["a", "b", "c"]);
    let restore = || select(&["q", "r"]);
    let owner = || prop_oneof![snapshot(), group()];
    let policy = || select(&[Policy::Delete, Policy::Retain]);
    let family = || select(&Family::ALL);
    let restorable = move || prop_oneof![snapshot().prop_map(Target::Snapshot), claim().prop_map(Target::Member)];
    let target = move || {
        prop_oneof![
            restorable(),
            group().prop_map(Target::Group),
            owner().prop_map(Target::ContentOf),
            claim().prop_map(Target::Claim)
        ]
    };
    prop_oneof![
            8 => (snapshot(), claim()).prop_map(|(name, claim)| Take(name, claim)),
            2 => (snapshot(), claim()).prop_map(|(name, claim)| TakeWithDefaultClass(name, claim)),
            3 => group().prop_map(TakeGroup),
            8 => snapshot().prop_map(|name| Delete(Target::Snapshot(name))),
            3 => group().prop_map(|name| Delete(Target::Group(name))),
            4 => target().prop_map(Delete),
            2 => (snapshot(), policy()).prop_map(|(name, policy)| Offer(name, policy)),
            2 => snapshot().prop_map(|name| Import(name, name)),
            1 => (snapshot(), snapshot()).prop_map(|(name, offered)| Import(name, offered)),
            3 => (owner(), policy()).prop_map(|(name, policy)| SetPolicy(name, policy)),
            1 => family().prop_map(|family| Delete(Target::Class(family))),
            2 => (family(), policy()).prop_map(|(family, policy)| AddClass(family, policy)),
            1 => snapshot().prop_map(|name| Force(Target::Snapshot(name))),
    1 => group().prop_map(|name| Force(Target::Group(name))),
    1 => snapshot().prop_map(|name| ForceOff(Target::Snapshot(name))),
    1 => claim().prop_map(|claim| RemoveOwners(Target::Member(claim))),
    1 => Just(ApplyForeignContent("far")),
    1 => Just(Delete(Target::ContentOf("far"))),
    1 => select(&[SaveEtcd, SaveEtcd, RestoreEtcd]),
            3 => family().prop_map(|family| AnnotateClass(family, "1h")),
            1 => snapshot().prop_map(|name| SkipBin(Target::Snapshot(name))),
            1 => Just(AddClassWithSecret),
            1 => Just(AddClaim("c")),
            2 => Just(Bind("c")),
            4 => (restore(), restorable()).prop_map(|(name, from)| Restore(name, from)),
            4 => restore().prop_map(StartCopy),
            3 => restore().prop_map(FinishCopy),
            2 => restore().prop_map(FinishBackendCopy),
            1 => restore().prop_map(|name| Delete(Target::Claim(name))),
            2 => target().prop_map(|target| AddFinalizer(target, FOREIGN)),
            2 => target().prop_map(|target| RemoveFinalizer(target, FOREIGN)),
        ]
}

fn histories(sabotage: Option<Sabotage>) -> impl Strategy<Value = (Rules, Vec<Choice>)> {
    let rules = (select(&[DIRECT, PAIR, SPLIT]), any::<[bool; 5]>(), prop::bool::weighted(0.7)).prop_map(
        move |(programs, [lists, busy, uploads, is_slow, copies_late], tidy)| Rules {
            programs,
            // Longhorn, which is the driver that copies late, has no ListSnapshots.
            driver: Driver { lists: lists && !copies_late, busy },
            uploads,
            tidy,
            groups: if is_slow { GroupApi::Slow } else { GroupApi::Served },
            see_copies: if copies_late { programs } else { &[] },
            skew: 0,
            sabotage,
        },
    );
    let choice = prop_oneof![
        4 => actions().prop_map(Choice::UserAction),
        12 => any::<Index>().prop_map(Choice::Fair),
        3 => any::<Index>().prop_map(Choice::Fault),
        2 => (1..20_usize).prop_map(Choice::Calm),
    ];
    (rules, prop::collection::vec(choice, 0..250))
}

fn replay(rules: Rules, choices: &[Choice], trace: &mut Vec<Move>) -> Verdict<World> {
    let mut world = World::given(rules, &GIVEN);
    let pick = |moves: Vec<Move>, index: &Index| (!moves.is_empty()).then(|| index.get(&moves).clone());
    for choice in choices {
        for _ in 0..if let Choice::Calm(moves) = choice { *moves } else { 1 } {
            let next = match choice {
                Choice::UserAction(action) => world.allows(*action).then_some(Move::UserAction(*action)),
                Choice::Fair(index) => pick(world.fair_moves(), index),
                Choice::Fault(index) => pick(world.faults(&world.fair_moves()), index),
                Choice::Calm(_) => world.fair_moves().into_iter().next(),
            };
            let Some(next) = next else { break };
            world.record(&next, trace)?;
        }
    }
    world.settle(trace).map(|()| world)
}

/// How much the histories got done, so that a search in which nothing happens cannot pass.
#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    moves: usize,
    faults: usize,
    cut: usize,
    deleted: usize,
}

/// Fails with the first history that breaks a promise, shrunk.
fn search(seed: u64, cases: u32, sabotage: Option<Sabotage>) -> Result<Tally, Box<Counterexample>> {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: 100,
        ..Config::default()
    };
    let tally = RefCell::new(Tally::default());
    let result = TestRunner::new(config).run(&histories(sabotage), |(rules, choices)| {
        let mut trace = Vec::new();
        let end = replay(rules, &choices, &mut trace).map_err(|broken| TestCaseError::fail(broken.how))?;
        let (mut tally, cuts) = (tally.borrow_mut(), end.backend.cuts.values());
        tally.moves += trace.len();
        tally.faults += trace.iter().filter(|next| !next.is_fair() && !matches!(next, Move::UserAction(_))).count();
        tally.cut += cuts.clone().filter(|cut| cut.origin.is_some()).count();
        tally.deleted += cuts.filter(|cut| cut.deleted).count();
        Ok(())
    });
    match result {
        Ok(()) => Ok(tally.take()),
        Err(TestError::Abort(why)) => panic!("MODEL_SEED={seed}: {why}"),
        Err(TestError::Fail(why, (rules, choices))) => {
            println!("MODEL_SEED={seed}, {rules:?}: {why}");
            let mut trace = Vec::new();
            let broken = replay(rules, &choices, &mut trace).err().expect("a history plays the same way every time");
            Err(Box::new(Counterexample { start: World::given(rules, &GIVEN), broken, trace }.shortened()))
        }
    }
}

#[test]
fn keep_the_promises() {
    let seed = seed();
    let cases = if is_deep() { 10_000 } else { 150 };
    let tally =
        search(seed, cases, None).unwrap_or_else(|counterexample| panic!("MODEL_SEED={seed}: {counterexample}"));
    println!("{cases} histories from MODEL_SEED={seed}: {tally:?}");
    assert!(tally.faults.min(tally.cut).min(tally.deleted * 4) > cases as usize, "too little happened: {tally:?}");
}

#[test]
fn a_group_fails_if_it_is_cut_again_from_other_volumes() {
    let mut world = World::given(Rules::PLAIN, &GIVEN);
    for actions in [[TakeGroup("g"), SaveEtcd], [RestoreEtcd, Delete(Target::Claim("b"))]] {
        actions.into_iter().try_for_each(|action| world.play(&Move::UserAction(action))).unwrap();
        world.settle(&mut Vec::new()).unwrap();
    }
    let statuses = Vec::from_iter(world.cluster.all::<Snapshot>().map(|it| (it.is_ready(), it.status.error.is_some())));
    assert_eq!(statuses, [(false, true)]);
}

#[test]
fn a_broken_guard_is_found_and_its_history_shrunk() {
    let Err(counterexample) = search(1, 200, Some(Sabotage::NoClaimFinalizer)) else { panic!("it went unnoticed") };
    let [Move::UserAction(_), rest @ ..] = &counterexample.trace[..] else { panic!("{counterexample}") };
    assert!(rest.iter().all(Move::is_fair), "{counterexample}");
}
