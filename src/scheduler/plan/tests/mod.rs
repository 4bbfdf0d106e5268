//! The plan over simulated time. What must be left was worked out from a calendar.

mod world;

use jiff::SignedDuration;
use serde_json::{Value, json};

use self::world::{World, at, failed, object, ready};
use crate::cache::Watched;
use crate::records::Snapshot;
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
    assert_eq!(world.days(), format!("{before} 12-27"));
    assert_eq!(world.pass().failures.unwrap()[0].message, "disk full");
    let due =
        r#"due_timestamp_seconds{claim_namespace="shop",claim="data",schedule_kind="SnapshotSchedule",schedule="s"}"#;
    let first_failure = at("12-14") - SignedDuration::from_mins(630);
    assert!(world.metrics().contains(&format!("{due} {}\n", first_failure.as_second())), "{}", world.metrics());

    world.outcome = ready();
    world.run_until("12-31");
    let after = "07-31 08-31 09-30 10-31 11-30 12-06 12-12 12-13 12-27 12-28 12-29 12-30 12-31";
    assert_eq!((world.days().as_str(), world.pass().failed_claims), (after, Some(0)));

    // Every day had one snapshot, 29 March and 25 October too, but for the nine that the outage took.
    let days = (1..=365).filter(|day| !(69..=77).contains(day));
    world.taken.dedup();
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
    world.schedule["spec"]["readyTimeout"] = "2w".into();
    world.run_until("01-01");
    world.outcome = json!({"readyToUse": false});
    world.run_until("01-09");
    assert_eq!((world.days().as_str(), world.pass().waiting_claims), ("01-01 01-02", Some(1)));

    world.edit_snapshot(1, |upload| upload["status"] = ready());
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
    let previous = json!({"snapshot-controller/previous-claim-uids": "zeroth,first", "snapshot-controller/successor-uid": "second"});
    let role = |role| json!({"snapshot-controller/role": role});
    world.claim("data", json!({"uid": "second", "annotations": previous, "labels": role("rolling-back")}));
    world.claim("data-kept", json!({"uid": "kept", "labels": role("kept")}));
    world.run_until("01-05");
    let status = world.pass();
    assert_eq!(
        (world.days().as_str(), status.matched_claims, status.overdue_claims),
        ("01-02 01-03", Some(1), Some(1))
    );
    assert!(status.trouble().unwrap().message.contains("rollback is half done"));

    world.claim("data", json!({"uid": "second", "annotations": previous}));
    world.pass();
    world.pass();
    assert_eq!(world.days(), "01-03 01-05");

    // A copy of the PVC under another name has the annotation too, and takes over nothing.
    world.claim("copy", json!({"uid": "copy", "annotations": previous}));
    world.delete_claim("data");
    world.schedule["spec"]["keep"] = json!({"last": 1});
    world.run_until("01-09");
    assert_eq!(world.days(), "01-03 01-05 01-09");
}

#[test]
fn a_pvc_that_only_says_it_was_rolled_back_neither_takes_over_a_history_nor_ends_it() {
    let mut world = daily(json!({"last": 2, "afterClaimDeleted": "1h"}));
    world.run_until("01-03");
    let copied =
        json!({"snapshot-controller/previous-claim-uids": "first", "snapshot-controller/successor-uid": "second"});
    world.claim("data", json!({"uid": "third", "annotations": copied}));
    world.run_until("01-09");
    assert_eq!(world.days(), "01-02 01-03 01-08 01-09");
}

#[test]
fn snapshots_that_are_kept_in_another_way_push_out_no_backup() {
    let changes: [fn(&mut World); 2] = [
        |world| world.schedule["spec"]["volumeSnapshotClassName"] = "other".into(),
        |world| world.handle = "snap://v/n",
    ];
    for change in changes {
        let mut world = daily(json!({"last": 2}));
        world.run_until("01-03");
        change(&mut world);
        world.run_until("01-09");
        assert_eq!(world.days(), "01-02 01-03 01-08 01-09");

        world.cache.forget(Watched::Contents(Family::Single), true);
        world.run_until("01-10");
        assert_eq!(world.days(), "01-02 01-03 01-08 01-09 01-10");
        assert_eq!(world.pass().trouble().unwrap().reason, "RoleOutdated");
    }
}

#[test]
fn the_first_snapshot_after_an_outage_leaves_the_last_one_before_it() {
    let mut world = daily(json!({"within": "7d"}));
    world.run_until("01-10");
    world.now = at("01-19");
    world.run_until("01-21");
    assert_eq!(world.days(), "01-10 01-19 01-20 01-21");
}

#[test]
fn no_one_wrong_clock_deletes_anything_or_stops_the_schedule() {
    for (is_servers, hours) in
        [false, true].into_iter().flat_map(|it| [5, 960, 99_999, -5, -960].map(|hours| (it, hours)))
    {
        let mut world = World::new(json!({"schedule": "@hourly", "keep": {"last": 2, "afterClaimDeleted": "4h"}}));
        world.claim("lost", json!({"uid": "lost"}));
        world.run_until("01-01");
        world.delete_claim("lost");
        world.pass();
        let before = Vec::from_iter(world.snapshots.keys().cloned());
        let set = |world: &mut World, hours| {
            *(if is_servers { &mut world.server_skew } else { &mut world.skew }) = SignedDuration::from_hours(hours);
            (0..3).for_each(|_| drop(world.pass()));
        };
        for error in [hours, 0] {
            set(&mut world, error);
            assert!(before.iter().all(|name| world.snapshots.contains_key(name)), "{is_servers} {hours} {error}");
        }
        for (error, day) in [(0, "01-02"), (hours, "01-03"), (0, "01-05")] {
            set(&mut world, error);
            for _ in 0..3 {
                world.now += SignedDuration::from_hours(1);
                set(&mut world, error);
            }
            let newest = world.snapshots.values().map(|(time, _)| *time).max().unwrap();
            assert!(world.now.duration_since(newest).as_hours() <= 1, "{is_servers} {hours} {error}");
            world.run_until(day);
        }
    }
}

#[test]
fn a_jump_of_every_clock_at_once_does_not_end_the_wait_for_a_deleted_pvc() {
    let mut world = daily(json!({"afterClaimDeleted": "30d"}));
    world.run_until("01-02");
    world.delete_claim("data");
    world.run_until("01-12");
    (world.skew, world.server_skew) = (SignedDuration::from_hours(960), SignedDuration::from_hours(960));
    world.run_until("01-31");
    assert_eq!(world.days(), "01-01 01-02");
    world.run_until("02-02");
    assert_eq!(world.days(), "");
}

#[test]
fn a_snapshot_that_failed_its_verification_pushes_out_no_other() {
    let mut world = daily(json!({"last": 2}));
    world.run_until("01-02");
    for day in ["01-03", "01-04", "01-05"] {
        let newest = world.snapshots.len() - 1;
        world.edit_snapshot(newest, |it| {
            it["metadata"]["annotations"]["snapshot-controller/verify-result"] = "failed".into()
        });
        world.run_until(day);
    }
    assert_eq!(world.days(), "01-01 01-04 01-05");
}

#[test]
fn a_slot_of_more_pvcs_than_one_review_takes_reaches_them_all() {
    let mut world = daily(json!({}));
    (0..599).for_each(|number| world.claim(&format!("data-{number}"), json!({"uid": number.to_string()})));
    world.now = at("01-01");
    assert_eq!((world.pass().waiting_claims, world.snapshots.len()), (Some(600), 600));
}

#[test]
fn a_snapshot_with_data_that_is_not_ready_goes_only_if_the_rules_let_it() {
    let missing = json!({"creationTime": at("01-01"), "error": {"message": "VolumeSnapshotContent is missing"}});
    for status in [missing, json!({"creationTime": at("01-01")})] {
        let mut world = daily(json!({"last": 4}));
        world.run_until("01-02");
        world.edit_snapshot(0, |it| it["status"] = status.clone());
        world.run_until("01-04");
        assert_eq!(world.days(), "01-01 01-02 01-03 01-04");
        world.run_until("01-05");
        assert_eq!(world.days(), "01-02 01-03 01-04 01-05");
        world.edit_snapshot(3, |it| it["status"] = status);
        world.delete_claim("data");
        world.run_until("01-09");
        assert_eq!(world.days(), "01-02 01-03 01-04 01-05");
    }
}

#[test]
fn a_slot_that_a_wrong_clock_took_early_is_taken_again_when_it_comes() {
    let mut world = daily(json!({}));
    world.run_until("01-01");
    world.skew = SignedDuration::from_hours(24);
    (0..3).for_each(|_| drop(world.pass()));
    world.skew = SignedDuration::ZERO;
    world.run_until("01-03");
    assert_eq!(world.days(), "01-01 01-01 01-02 01-03");
}

#[test]
fn a_run_by_hand_pushes_out_no_slot_and_a_failed_drill_spares_the_last_pass() {
    let mut world = daily(json!({"last": 1}));
    world.run_until("01-01");
    world.schedule["metadata"]["annotations"] = json!({"snapshot-controller/run-at": world.now});
    (0..3).for_each(|_| drop(world.pass()));
    assert_eq!(world.days(), "01-01 01-01");

    let mut world = daily(json!({"last": 3}));
    world.run_until("01-03");
    for (index, result) in [(0, "passed"), (2, "failed")] {
        world.edit_snapshot(index, |it| {
            it["metadata"]["annotations"]["snapshot-controller/verify-result"] = result.into()
        });
    }
    world.run_until("01-05");
    assert_eq!(world.days(), "01-01 01-02 01-03 01-04 01-05");
}

#[test]
fn a_cut_that_outlasts_its_call_is_waited_for_but_not_for_ever() {
    let mut world = World::new(json!({"schedule": "@hourly", "keep": {"last": 1}, "readyTimeout": "1d"}));
    world.outcome =
        json!({"error": {"message": "rpc error: code = DeadlineExceeded desc = context deadline exceeded"}});
    world.run_until("01-01");
    assert_eq!((world.taken.len(), world.snapshots.len(), world.pass().failed_claims), (1, 1, Some(1)));
    world.run_until("01-09");
    assert_eq!(world.days(), "01-01 01-08 01-09");

    world.outcome = ready();
    world.run_until("01-11");
    assert_eq!((world.days().as_str(), world.pass().trouble()), ("01-11", None));
}

#[test]
fn an_edit_starts_nothing_and_hides_nothing() {
    let edits = [("schedule", "0 11 * * *"), ("timeZone", "America/Los_Angeles")];
    for ((field, value), is_suspended) in edits.into_iter().flat_map(|edit| [(edit, false), (edit, true)]) {
        let mut world = daily(json!({"last": 1}));
        world.run_until("01-02");
        (world.schedule["spec"][field], world.schedule["spec"]["suspend"]) = (value.into(), is_suspended.into());
        world.pass();
        world.schedule["spec"]["suspend"] = false.into();
        world.run_until("01-02");
        world.now += SignedDuration::from_hours(5);
        assert_eq!((world.pass().overdue_claims, world.taken.len()), (Some(0), 2), "{field}");
        world.run_until("01-03");
        assert_eq!((world.days().as_str(), world.taken.len()), ("01-03", 3));
    }

    let mut world = daily(json!({}));
    world.outcome = json!({"readyToUse": false});
    world.run_until("01-01");
    world.schedule["spec"]["schedule"] = "0 11 * * *".into();
    assert_eq!((world.pass().overdue_claims, world.pass().overdue_claims), (Some(1), Some(1)));

    // The run that the scheduler slept through is still owed.
    let mut world = daily(json!({}));
    world.run_until("01-01");
    (world.now, world.schedule["spec"]["schedule"]) = (at("01-02"), "0 3 * * *".into());
    world.pass();
    assert_eq!(world.days(), "01-01 01-02");
}

#[test]
fn a_failure_lets_go_of_its_pvc_keeps_its_cause_and_is_tried_again() {
    let mut world = daily(json!({}));
    world.outcome = failed();
    world.now = at("01-01");
    world.pass();
    world.pass();
    world.now += SignedDuration::from_mins(20);
    world.pass();
    assert_eq!((world.days().as_str(), world.pass().failures.unwrap()[0].message.as_str()), ("", "disk full"));

    world.restart();
    assert_eq!((world.pass().failed_claims, world.days().as_str()), (Some(1), "01-01"));
    world.claim("data", json!({"uid": "first", "deletionTimestamp": world.now}));
    world.pass();
    assert_eq!(world.days(), "");

    world.claim("data", json!({"uid": "first", "annotations": {"snapshot-controller/successor-uid": "first"}}));
    world.outcome = ready();
    world.now += SignedDuration::from_hours(1);
    world.pass();
    assert_eq!((world.pass().last_successful_time, world.days().as_str()), (Some(world.now), "01-01"));
    assert_eq!(world.events, ["SnapshotOverdue", "SnapshotFailed", "Recovered"]);
}

#[test]
fn a_pvc_that_cannot_be_snapshotted_stays_in_the_status_and_the_metrics() {
    let mut world = daily(json!({}));
    world.run_until("01-01");
    world.claim("data", json!({"uid": "first", "deletionTimestamp": world.now}));
    world.run_until("01-02");
    let status = world.pass();
    assert!(status.overdue_claims == Some(1) && status.trouble().unwrap().message.contains("being deleted"));
    assert!(world.metrics().contains(r#"due_timestamp_seconds{claim_namespace="shop",claim="data""#));
}

#[test]
fn a_rollback_that_was_given_up_does_not_stop_the_rest_of_its_group() {
    let mut world = World::new(json!({"schedule": "0 2 * * *", "volumeGroupSnapshotClassName": "g"}));
    world.claim("logs", json!({"uid": "logs", "labels": {"snapshot-controller/role": "rolling-back"}}));
    world.run_until("01-02");
    assert_eq!((world.days().as_str(), world.pass().overdue_claims), ("01-01 01-02", Some(1)));
}

#[test]
fn a_spread_staggers_the_starts_and_a_run_by_hand_does_not_wait_for_it() {
    let mut world = World::new(json!({"schedule": "0 2 * * *", "spread": "8h"}));
    (0..19).for_each(|number| world.claim(&format!("data-{number}"), json!({"uid": number.to_string()})));
    world.run_until("01-01");
    let hours = std::collections::BTreeSet::from_iter(world.snapshots.values().map(|(time, _)| *time));
    assert!(world.snapshots.len() == 20 && hours.len() > 4 && world.events.is_empty(), "{hours:?} {:?}", world.events);

    world.schedule["metadata"]["annotations"] = json!({"snapshot-controller/run-at": world.now});
    world.pass();
    assert_eq!(world.snapshots.len(), 40);
    world.restart();
    world.pass();
    assert_eq!(world.taken.len(), 40);
}

#[test]
fn a_snapshot_that_another_tool_has_taken_over_is_neither_counted_nor_deleted() {
    let mut world = daily(json!({"last": 2}));
    world.run_until("01-02");
    world.edit_snapshot(1, |it| it["metadata"]["ownerReferences"] = json!([{"kind": "Backup", "name": "b"}]));
    world.run_until("01-03");
    assert_eq!(world.days(), "01-01 01-02 01-03");
    world.run_until("01-06");
    assert_eq!(world.days(), "01-02 01-05 01-06");
}

/// The status is as the first release wrote it, with no timetable and no time of checking.
#[test]
fn the_first_stored_status_goes_on_where_it_was() {
    let mut world = daily(json!({"last": 2, "afterClaimDeleted": "3d"}));
    world.claim("lost", json!({"uid": "lost"}));
    world.run_until("01-02");
    world.delete_claim("lost");
    world.restart();
    world.schedule["status"] = serde_saphyr::from_str(include_str!("status.yaml")).unwrap();
    world.run_until("01-04");
    assert_eq!((world.days().as_str(), world.taken.len()), ("01-01 01-02 01-03 01-04", 6));
    world.run_until("01-05");
    assert_eq!(world.days(), "01-04 01-05");
}

#[test]
fn a_finished_slot_is_not_run_again_for_a_snapshot_that_was_deleted_or_a_pvc_that_is_new() {
    let mut world = daily(json!({}));
    world.run_until("01-01");
    let name = world.snapshots.keys().next().unwrap().clone();
    world.delete_snapshot(&name);
    world.claim("logs", json!({"uid": "logs"}));
    world.pass();
    assert_eq!(world.days(), "");
}

#[test]
fn the_newest_quiesced_snapshot_stays_and_a_failed_freeze_is_a_failure() {
    let mut world = World::new(json!({"schedule": "@daily", "keep": {"last": 2}, "quiesce": {}}));
    let judge = |world: &mut World, index, result: &str| {
        world.edit_snapshot(index, |it| {
            let verdict = json!({"result": result, "reason": "why", "uid": it["metadata"]["uid"]});
            it["metadata"]["annotations"]["snapshot-controller/quiesce"] = verdict.to_string().into();
        })
    };
    world.run_until("01-03");
    judge(&mut world, 0, "quiesced");
    world.run_until("01-07");
    assert_eq!(world.days(), "01-02 01-06 01-07");
    for (result, failure) in [("failed", "quiescing failed: why"), ("unconfirmed", "quiescing unconfirmed")] {
        judge(&mut world, 2, result);
        assert!(world.pass().trouble().unwrap().message.contains(failure));
    }
    judge(&mut world, 2, "at-rest");
    assert_eq!(world.pass().trouble(), None);
    assert_eq!(world.days(), "01-06 01-07");
}

#[test]
fn a_snapshot_with_an_unreadable_status_is_never_deleted() {
    let mut world = World::new(json!({"schedule": "@daily", "keep": {"last": 1}}));
    world.run_until("01-02");
    world.edit_snapshot(0, |it| it["status"]["creationTime"] = json!("9999-12-31T23:59:59Z"));
    world.run_until("01-06");
    assert_eq!(world.days(), "01-02 01-06");
}

/// Every later release must know this snapshot for its own.
#[test]
fn the_first_stored_format_is_read_and_a_copy_of_it_is_not_ours() {
    let stored: Value = serde_saphyr::from_str(include_str!("snapshot.yaml")).unwrap();
    let snapshot = Snapshot::read::<api::VolumeSnapshot>(&object(&(), stored.clone())).unwrap();
    assert_eq!((&*snapshot.marks.schedule, &*snapshot.marks.claims[0].name), ("nightly", "data"));
    assert_eq!((snapshot.slot(), snapshot.is_held), ("2026-03-01T01:00Z".parse().unwrap(), true));
    for (pointer, value) in [
        ("/metadata/name", json!("copy")),
        ("/metadata/labels/snapshot-controller~1schedule-kind", json!("ClusterSnapshotSchedule")),
        ("/spec/source", json!({"volumeSnapshotContentName": "restored-by-a-backup-tool"})),
    ] {
        let mut copy = stored.clone();
        *copy.pointer_mut(pointer).unwrap() = value;
        assert_eq!(Snapshot::read::<api::VolumeSnapshot>(&object(&(), copy)), None, "{pointer}");
    }
}
