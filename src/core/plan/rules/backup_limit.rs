//! Spreads out a burst of backups of one volume, for a driver that fails when too many end together.

use std::time::Duration;

use super::template::{ContentTemplate, SourceVolume};
use crate::api::{Snapshot, Text};
use crate::drivers;
use crate::plan::flow::{DONE, Flow, update_status, wait_until};
use crate::plan::{Reason, View};

/// An older backup does not count, although it may upload for hours. The wait delays a cut, so it must be short: an
/// application may be frozen for it, and until the content exists, nothing records the class or a group's members.
const COUNTS_FOR: Duration = Duration::from_secs(10);
/// No change wakes those who wait: that would cost each of a long queue a plan for every write of those ahead.
const POLL: Duration = Duration::from_secs(1);

pub fn wait_for_turn(
    view: &View,
    snapshot: &Snapshot,
    ContentTemplate { class, sources, .. }: &ContentTemplate,
) -> Flow {
    let Some(limit) = drivers::profile(&class.driver).backup_limit(&class.parameters) else { return DONE };
    // Any fault during the wait, such as a missing class, would let a deleted claim go with no backup.
    if sources.iter().any(|source| source.claim.meta.is_terminating()) {
        return DONE;
    }
    let is_busy = |source: &&SourceVolume| under_way(view, &source.csi.handle) >= limit;
    let Some(SourceVolume { claim, .. }) = sources.iter().find(is_busy) else { return DONE };
    // Whatever kept it from starting has been mended, and backup tools take an error as fatal.
    update_status(snapshot, |snapshot| snapshot.status.error = None)?;
    wait_until(view.now.tick + POLL, Reason::BackupLimit { claim: claim.meta.id.clone(), limit })
}

fn under_way(view: &View, volume: &Text) -> usize {
    let since = view.server_time().checked_sub(COUNTS_FOR).unwrap_or_default();
    let being_made = view.leader.iter().flat_map(|leader| leader.creating.values()).filter(|of| of.contains(volume));
    view.cache.under_way(volume, since.into()).count() + being_made.count()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::{Value, json};

    use super::*;
    use crate::api::{Family, GroupApiVersion, Kind, Timestamp, decode, names};
    use crate::cache::Cache;
    use crate::drivers::longhorn::DRIVER;
    use crate::plan::{Groups, Now, Plan, Reconciler, Settings, Step, Write, plan};

    /// What a snapshot or group does beside five backups of its volume that are 10 s old, after `edit`.
    fn next(family: Family, edit: impl FnOnce(&mut Value)) -> &'static str {
        let (spec, to) = (json!({"volumeHandle": "v", "driver": DRIVER}), json!({"namespace": "ns", "name": "a"}));
        let backup = json!({
            "metadata": {"creationTimestamp": "2026-01-01T00:00:10Z"},
            "spec": {"driver": DRIVER, "deletionPolicy": "Delete", "volumeSnapshotRef": to, "source": {"volumeHandle": "v"}},
        });
        let finalizers = [names::SNAPSHOT_AS_SOURCE, family.names().snapshot_finalizer];
        let source =
            json!({family.pick("persistentVolumeClaimName", "selector"): family.pick(&json!("a"), &json!({}))});
        let mut world = json!({
            "class": {"driver": DRIVER, "deletionPolicy": "Delete"},
            "volume": {"spec": {"claimRef": to, "csi": spec}},
            "claim": {
                "metadata": {"namespace": "ns", "finalizers": [names::CLAIM_AS_SOURCE]},
                "spec": {"volumeName": "a"},
                "status": {"phase": "Bound"},
            },
            "snapshot": {
                "metadata": {"namespace": "ns", "finalizers": finalizers},
                "spec": {"source": source, family.pick("volumeSnapshotClassName", "volumeGroupSnapshotClassName"): "a"},
            },
            "backups": vec![backup; 5],
        });
        edit(&mut world);

        let mut cache = Cache::default();
        let mut put = |kind, name: &str, mut object: Value| {
            (object["metadata"]["name"], object["metadata"]["resourceVersion"]) = (name.into(), "1".into());
            cache.put(decode::object(kind, &object.to_string()).unwrap());
        };
        let kinds = [Kind::Class(family), Kind::Volume, Kind::Claim, Kind::Snapshot(family)];
        for (kind, part) in kinds.into_iter().zip(["class", "volume", "claim", "snapshot"]) {
            put(kind, "a", world[part].take());
        }
        (0..5).for_each(|n| put(Kind::Content(Family::Single), &n.to_string(), world["backups"][n].take()));

        let key = &Reconciler::Snapshot.of(Kind::Snapshot(family).within(&"ns".into(), "a"));
        let now = Now { tick: Duration::ZERO, wall: "2026-01-01T00:00:20Z".parse::<Timestamp>().unwrap() };
        let (settings, drivers, groups) = (&Settings::default(), &BTreeMap::new(), Groups::On(GroupApiVersion::V1));
        match plan(&View { key, now, cache: &cache, settings, drivers, groups, copies: None, leader: None }) {
            Plan::Wait(wait) if wait.until.is_some() => wait.reason.label(),
            Plan::Do(action) if matches!(action.step, Step::Write(Write::Create(_))) => "create",
            Plan::Do(action) if matches!(action.step, Step::Write(Write::Status { .. })) => "status",
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_backup_waits_only_for_five_of_its_volume_that_have_just_begun() {
        const EARLIER: &str = "2026-01-01T00:00:09Z";
        for family in Family::ALL {
            assert_eq!(next(family, |_| ()), "backup_limit");
            assert_eq!(next(family, |it| it["class"]["parameters"]["type"] = "bs".into()), "backup_limit");
            assert_eq!(next(family, |it| it["snapshot"]["status"]["error"]["message"] = "mended".into()), "status");
            let frees: [fn(&mut Value); 6] = [
                |it| it["class"]["parameters"]["type"] = "snap".into(),
                |it| it["claim"]["metadata"]["deletionTimestamp"] = EARLIER.into(),
                |it| it["backups"][0]["metadata"]["creationTimestamp"] = EARLIER.into(),
                |it| it["backups"][0]["status"] = json!({"readyToUse": true, "snapshotHandle": "bak://v/b"}),
                |it| it["backups"][0]["status"]["error"]["message"] = "failed".into(),
                |it| it["backups"][0]["spec"]["source"]["volumeHandle"] = "v2".into(),
            ];
            assert_eq!(frees.map(|edit| next(family, edit)), ["create"; 6]);
        }
    }
}
