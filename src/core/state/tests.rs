use super::*;
use crate::api::{Claim, ClaimPhase, Labels, Timestamp};

fn at(seconds: u64) -> Now {
    Now { tick: Duration::from_secs(seconds), wall: Timestamp::UNIX_EPOCH }
}

fn claim(version: Version) -> Object {
    let meta = Meta { uid: "uid".into(), version, ..Meta::new(Kind::Claim.within(&"shop".into(), "data"), &[]) };
    Claim::new(meta, Labels::new(), ClaimPhase::Lost).into()
}

fn key() -> Key {
    Reconciler::Claim.of(claim(0).meta().id.clone())
}

/// A leader whose cache holds the claim at version 10.
fn leader(inherited: Duration) -> State {
    let mut state = State::default();
    state.apply_event(Kind::Claim, WatchEvent::Changed(claim(10)));
    state.end_listing(at(0));
    state.lead(inherited, at(0));
    state
}

fn ask(state: &mut State, step: Step, outcome: Outcome) {
    let running = state.begin(key(), step, at(1));
    state.finish(running, outcome, at(1));
}

#[test]
fn a_reply_from_the_past_stops_all_plans_until_everything_is_listed_again() {
    let (read, list) = (Step::Read(key().id), Step::List(key().id.neighbours(Kind::Claim)));
    for (step, outcome, trust) in [
        (&read, Outcome::Object(claim(11)), Trust::Trusted),
        (&read, Outcome::Object(claim(10)), Trust::Trusted),
        (&read, Outcome::Object(claim(9)), Trust::Contradicted),
        (&list, Outcome::Listed(10, vec![claim(10)]), Trust::Trusted),
        (&list, Outcome::Listed(9, vec![claim(9)]), Trust::Contradicted),
    ] {
        let mut state = leader(Duration::ZERO);
        ask(&mut state, step.clone(), outcome);
        assert_eq!(state.trust, trust, "{step}");
        let is_stopped = matches!(state.plan(&key(), at(2)), Plan::Wait(wait) if wait.reason == Reason::Relisting);
        assert_eq!(is_stopped, trust == Trust::Contradicted, "{step}");
    }
}

#[test]
fn a_reply_to_a_request_from_before_a_new_list_is_not_cached() {
    let mut state = leader(Duration::ZERO);
    let running = state.begin(key(), Step::Read(key().id), at(1));
    state.begin_listing();
    state.end_listing(at(2));
    state.finish(running, Outcome::Object(claim(20)), at(3));
    assert_eq!(state.cache.object(&key().id), Some(&claim(10)));
}

#[test]
fn a_namespace_that_has_emptied_leaves_nothing_in_memory() {
    let mut state = leader(Duration::ZERO);
    let snapshots = key().id.neighbours(Kind::Snapshot(Family::Single));
    ask(&mut state, Step::List(snapshots.clone()), Outcome::Listed(10, Vec::new()));
    assert!(state.takeovers[&Role::Controller].listed.contains(&snapshots));

    state.apply_event(Kind::Claim, WatchEvent::Deleted(claim(11).meta().clone()));
    assert!(state.takeovers[&Role::Controller].listed.is_empty() && state.key_states.is_empty());
}

#[test]
fn a_leader_that_resigns_passes_on_how_long_its_predecessors_writes_can_land() {
    for (inherited, left) in [(0, 0), (3, 0), (30, 25)] {
        let mut state = leader(Duration::from_secs(inherited));
        assert_eq!(state.resign(&Role::Controller, at(5)), Duration::from_secs(left));
        assert_eq!(state.role_of(&key()), None);
    }
}

#[test]
fn a_claim_that_an_earlier_leader_protected_is_released_only_after_a_list() {
    let Object::Claim(held) = claim(11) else { unreachable!() };
    let mut held = Claim::clone(&held);
    held.meta.add(names::CLAIM_AS_SOURCE);
    let mut state = leader(Duration::ZERO);
    state.set_groups(Groups::Off, at(0));
    state.apply_event(Kind::Claim, WatchEvent::Changed(held.into()));
    // A write of ours has gone through, which says nothing of the snapshots that our watches have yet to bring.
    state.key_state(&key()).fenced = true;
    assert!(matches!(state.plan(&key(), at(1)), Plan::Do(action) if matches!(action.step, Step::List(_))));
}
