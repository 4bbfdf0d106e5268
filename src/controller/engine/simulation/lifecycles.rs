//! Snapshots that come and go while requests and calls fail and the processes are killed. `make simulation` plays a
//! million. The checks compare what the users asked for with what the cluster and the backend hold in the end.

use std::collections::BTreeSet;
use std::env;
use std::sync::atomic::{AtomicU64, Ordering};

use fastrand::Rng;

use super::*;

/// How many lifecycles share a world.
const AT_ONCE: usize = 50;
const KILLS: usize = 3;
/// In milliseconds. Users make their snapshots within this time.
const RUSH: u64 = 60_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Move {
    Make(usize),
    Delete(usize),
    Kill,
}

/// By their times. A third of the snapshots stay, and a third are deleted at once.
fn script(dice: &mut Rng) -> Vec<(u64, Move)> {
    let mut moves = Vec::from_iter((0..KILLS).map(|_| (dice.u64(..2 * RUSH), Move::Kill)));
    for number in 0..AT_ONCE {
        let made = dice.u64(..RUSH);
        let life = [None, Some(dice.u64(..300)), Some(dice.u64(..2 * RUSH))][dice.usize(..3)];
        moves.push((made, Move::Make(number)));
        moves.extend(life.map(|life| (made + life, Move::Delete(number))));
    }
    moves.sort();
    moves
}

fn play(seed: u64) {
    let mut dice = Rng::with_seed(seed);
    let family = if dice.u8(..8) == 0 { Family::Group } else { Family::Single };
    let backlog = Backlog { family, size: AT_ONCE, namespaces: dice.usize(1..10) };
    let conditions = [calm(), calm(), rate_limited(20.0), slow_api()][dice.usize(..4)].clone();
    let (policy, period) =
        [(Policy::Delete, None), (Policy::Delete, None), (Policy::Delete, Some("1min")), (Policy::Retain, None)]
            [dice.usize(..4)];
    let mut world = backlog.world(Conditions { has_sidecar: dice.bool(), ..conditions }, policy, period);
    world.dice = Some(dice.fork());
    world.run(Duration::ZERO);

    let (mut wanted, mut retained) = (BTreeSet::new(), BTreeSet::new());
    for (at, step) in script(&mut dice) {
        let at = Duration::from_millis(at);
        world.resume(at.saturating_sub(world.tick));
        world.tick = world.tick.max(at);
        match step {
            Move::Make(number) => {
                backlog.add(&mut world, number);
                wanted.insert(backlog.id(number));
            }
            Move::Delete(number) => {
                let id = backlog.id(number);
                retained.extend(handle_if_ready(&world, &id).filter(|_| policy == Policy::Retain));
                world.cluster.delete(&id, world.now().wall);
                wanted.remove(&id);
            }
            Move::Kill => world.run(Duration::ZERO),
        }
    }
    world.resume(LIMIT);
    judge(&world, backlog, &wanted, policy, retained, seed);
}

fn handle_if_ready(world: &World, id: &Id) -> Option<Text> {
    let snapshot = world.cluster.get::<Snapshot>(id).filter(|snapshot| snapshot.is_ready())?;
    world.cluster.content_of(snapshot)?.handle().cloned()
}

/// `promised` has the handles of those that were deleted when they were ready, with policy Retain.
fn judge(
    world: &World,
    backlog: Backlog,
    wanted: &BTreeSet<Id>,
    policy: Policy,
    mut promised: BTreeSet<Text>,
    seed: u64,
) {
    let left = world.cluster.all::<Snapshot>().count();
    assert_eq!(left, Backlog { size: wanted.len(), ..backlog }.snapshots(), "seed {seed}: stuck, or gone unasked");
    promised.extend(
        wanted.iter().map(|id| handle_if_ready(world, id).unwrap_or_else(|| panic!("seed {seed}: {id} is stuck"))),
    );
    let pinned = world.cluster.all::<Claim>().find(|claim| !claim.meta.finalizers.is_empty());
    assert!(pinned.is_none(), "seed {seed}: {pinned:?} is still held");

    let lost = promised.iter().find(|handle| !world.backend.holds(handle) || world.deletions.contains(handle));
    assert_eq!(lost, None, "seed {seed}: lost");

    let held = BTreeSet::from_iter(world.backend.cuts.keys().filter(|handle| world.backend.holds(handle)));
    if policy == Policy::Retain {
        let known = BTreeSet::from_iter(world.cluster.all::<Content>().filter_map(Content::handle));
        assert!(held.is_subset(&known), "seed {seed}: leaked {:?}", held.difference(&known));
    } else {
        assert_eq!(held, promised.iter().collect(), "seed {seed}: leaked");
        assert_eq!(world.cluster.all::<Content>().count(), left, "seed {seed}: a content is left");
    }
}

#[test]
fn none_is_lost_leaked_or_stuck() {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().expect("a whole number"));
    let (first, lifecycles) = (setting("SIMULATION_SEED", 0), setting("SIMULATION_LIFECYCLES", 1000_u64));
    let (next, end) = (AtomicU64::new(first), first + lifecycles.div_ceil(AT_ONCE as u64));
    let seeds = || std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < end);
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| seeds().for_each(play));
        }
    });
    println!("{lifecycles} lifecycles from seed {first}: none lost, leaked or stuck");
}
