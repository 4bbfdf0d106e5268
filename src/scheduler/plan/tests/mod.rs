//! The plan over simulated time. What must be left was worked out from a calendar.

mod world;

use jiff::SignedDuration;
use serde_json::{Value, json};

use self::world::{World, at, failed, key, object, ready};
use crate::records::{Snapshot, State};
use snapshot_core::api::Family;

fn daily(keep: Value) -> World {
    World::new(json!({"schedule": "0 2 * * *", "keep": keep}))
}

#[test]
fn a_year_with_an_outage_failures_and_both_clock_changes_keeps_what_the_policy_says() {
    let keep = json!({"last": 3, "daily": 7, "weekly": 4, "monthly": 6});
    let mut world = World::new(json!({"schedule": "30 2 * * *", "timeZone": "Europe/Berlin", "keep": keep}));
    world.run_until("03-09");
    world.now = at("03-19");
    world.run_until("03-21");
    assert_eq!(world.days(), "01-01 01-31 02-28 03-01 03-06 03-07 03-08 03-09 03-19 03-20 03-21");

    world.run_until("12-13");
    let before = "07-31 08-31 09-30 10-31 11-22 11-29 11-30 12-06 12-07 12-08 12-09 12-10 12-11 12-12 12-13";
    assert_eq!(world.days(), before);
    world.outcome = failed();
    world.run_until("12-27");
    assert_eq!(world.days(), format!("{before} 12-26 12-27"));
    assert_eq!(world.pass().failures.unwrap()[0].message, "disk full");
    let due =
        r#"due_timestamp_seconds{claim_namespace="shop",claim="data",schedule_kind="SnapshotSchedule",schedule="s"}"#;
    let first_failure = at("12-14") - SignedDuration::from_mins(630);
    assert!(world.metrics().contains(&format!("{due} {}\n", first_failure.as_second())), "{}", world.metrics());

    world.outcome = ready();
    world.run_until("12-31");
    let after = "07-31 08-31 09-30 10-31 11-29 11-30 12-06 12-11 12-12 12-13 12-26 12-27 12-28 12-29 12-30 12-31";
    assert_eq!((world.days().as_str(), world.pass().failed_claims), (after, Some(0)));

    // Every day had one snapshot, 29 March and 25 October too, but for the nine that the outage took.
    let days = (1..=365).filter(|day| !(69..=77).contains(day));
    assert_eq!(
        Vec::from_iter(world.taken.iter().map(|slot| slot.strftime("%-j").to_string())),
        Vec::from_iter(days.map(|day| day.to_string()))
    );
}

#[test]
fn an_empty_policy_or_a_suspended_schedule_deletes_nothing() {
    let mut world = daily(json!({"daily": 0}));
    world.run_until("01-03");
    world.schedule["spec"]["keep"] = json!({"last": 1});
    world.schedule["spec"]["suspend"] = true.into();
    world.run_until("01-06");
    assert_eq!(world.days(), "01-01 01-02 01-03");
    world.schedule["spec"]["suspend"] = false.into();
    world.run_until("01-07");
    assert_eq!((world.days().as_str(), world.taken.len()), ("01-07", 5));
}

#[test]
fn an_upload_is_neither_deleted_nor_joined_and_the_latest_slot_follows_it() {
    let mut world = daily(json!({"last": 1}));
    world.run_until("01-01");
    world.outcome = json!({"readyToUse": false});
    world.run_until("01-09");
    assert_eq!((world.days().as_str(), world.pass().waiting_claims), ("01-01 01-02", Some(1)));

    let (name, upload) = world.cache.snapshots.iter().last().unwrap();
    let (name, done) = (name.clone(), Snapshot { state: State::Ready, ..upload.clone() });
    world.cache.snapshots.set(name, Some(done));
    world.pass();
    assert_eq!(world.days(), "01-02 01-09");
}

#[test]
fn a_lost_pvcs_history_outlasts_its_namesake_until_its_time_is_up() {
    for spec in [json!({}), json!({"volumeGroupSnapshotClassName": "g"})] {
        let mut world = World::new(spec);
        (world.schedule["spec"]["schedule"], world.schedule["spec"]["keep"]) = ("0 2 * * *".into(), json!({"last": 2}));
        world.run_until("01-03");
        world.claim("data", json!({"uid": "second"}));
        world.run_until("01-20");
        assert_eq!(world.days(), "01-02 01-03 01-19 01-20");

        world.schedule["spec"]["keep"]["afterClaimDeleted"] = "7d".into();
        world.run_until("01-27");
        assert_eq!(world.days(), "01-02 01-03 01-26 01-27");
        world.run_until("01-28");
        assert_eq!((world.days().as_str(), world.pass().deleted_claims), ("01-27 01-28", None));
    }
}

#[test]
fn a_rollback_is_waited_for_and_carries_the_history_over() {
    let mut world = daily(json!({"last": 2, "afterClaimDeleted": "1h"}));
    world.run_until("01-03");
    let previous = json!({"snapshot-controller/previous-claim-uids": "zeroth,first"});
    let role = |role| json!({"snapshot-controller/role": role});
    world.claim("data", json!({"uid": "second", "annotations": previous, "labels": role("rolling-back")}));
    world.claim("data-kept", json!({"uid": "kept", "labels": role("kept")}));
    world.run_until("01-05");
    assert_eq!(world.days(), "01-02 01-03");

    world.claim("data", json!({"uid": "second", "annotations": previous}));
    world.pass();
    world.pass();
    assert_eq!(world.days(), "01-03 01-05");

    // A copy of the PVC under another name has the annotation too, and takes over nothing.
    world.claim("copy", json!({"uid": "copy", "annotations": previous}));
    world.cache.claims.set(key("data"), None);
    world.schedule["spec"]["keep"] = json!({"last": 1});
    world.run_until("01-09");
    assert_eq!(world.days(), "01-03 01-05 01-09");
}

#[test]
fn a_clock_that_steps_repeats_no_slot_and_ages_no_snapshot() {
    let mut world = World::new(json!({"schedule": "@hourly", "keep": {"last": 1}}));
    world.run_until("01-02");
    world.skew = SignedDuration::from_hours(-5);
    world.run_until("01-03");
    assert!(world.taken.is_sorted_by(|a, b| b.duration_since(*a).as_hours() == 1), "{:?}", world.taken);

    let mut world = daily(json!({"within": "3d"}));
    world.run_until("01-05");
    world.skew = SignedDuration::from_hours(24 * 400);
    world.pass();
    world.pass();
    assert_eq!(world.days(), "01-03 01-04 01-05 02-09");
    world.skew = SignedDuration::ZERO;
    world.run_until("01-09");
    assert_eq!(world.days(), "01-07 01-08 01-09");
}

#[test]
fn a_finished_slot_is_not_run_again_for_a_snapshot_that_was_deleted_or_a_pvc_that_is_new() {
    let mut world = daily(json!({}));
    world.run_until("01-01");
    let name = world.cache.snapshots.iter().next().unwrap().0.clone();
    world.cache.snapshots.set(name, None);
    world.claim("logs", json!({"uid": "logs"}));
    world.pass();
    assert_eq!(world.days(), "");
}

/// Every later release must know this snapshot for its own.
#[test]
fn the_first_stored_format_is_read_and_a_copy_of_it_is_not_ours() {
    let stored: Value = serde_saphyr::from_str(include_str!("snapshot.yaml")).unwrap();
    let snapshot = Snapshot::read(Family::Single, &object(stored.clone())).unwrap();
    assert_eq!((&*snapshot.source.schedule, &*snapshot.source.claims[0].name), ("nightly", "data"));
    assert_eq!((snapshot.time(), snapshot.is_pinned), ("2026-03-01T01:00Z".parse().unwrap(), true));
    for (pointer, value) in [
        ("/metadata/name", json!("copy")),
        ("/metadata/labels/snapshot-controller~1schedule-kind", json!("ClusterSnapshotSchedule")),
        ("/spec/source", json!({"volumeSnapshotContentName": "restored-by-a-backup-tool"})),
    ] {
        let mut copy = stored.clone();
        *copy.pointer_mut(pointer).unwrap() = value;
        assert_eq!(Snapshot::read(Family::Single, &object(copy)), None, "{pointer}");
    }
}
