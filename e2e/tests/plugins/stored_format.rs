//! What the release of format 2 stored still means the same. Its own binaries wrote the fixture, which never changes.

use e2e::deployment::scheduler;
use jiff::Timestamp;

use crate::rollback::{holdings, rollback};
use crate::support::*;

pub fn tests() -> Vec<Case> {
    vec![
        alone(format_2_schedule_goes_on_and_thins_its_snapshots),
        alone(format_2_rollback_is_undone),
        alone(format_2_interrupted_rollback_is_finished),
        alone(format_2_interrupted_rollback_is_taken_back),
        alone(format_2_import_restores),
    ]
}

/// Creates the objects of these parts with their status, and gives the backend their bytes. Only what a server assigns
/// differs from the fixture: the times of creation, UIDs, snapshot handles, and the names that derive from a UID.
async fn load(t: &Test, parts: &[&str]) {
    let text = include_str!("../fixtures/format-2.json").replace("shop", &t.namespace);
    let fixture: Value = serde_json::from_str(&text).expect("it is JSON");
    let mut renames = Vec::new();
    let store = |volume: &str, bytes: &Value| {
        t.driver.add_volume(volume, 1 << 30);
        std::fs::write(t.driver.volume_file(volume), bytes.text("")).unwrap();
    };
    for (handle, bytes) in fixture["snapshotBytes"].as_object().unwrap() {
        store("seed", bytes);
        renames.push((handle.clone(), t.driver.add_snapshot("seed")));
    }
    for (handle, bytes) in fixture["volumeBytes"].as_object().unwrap() {
        store(handle, bytes);
    }
    for class in fixture.items("/classes") {
        t.api.create(class.clone()).await;
    }

    let renamed = |object: &Value, renames: &[(String, String)]| -> Value {
        let text = renames.iter().fold(object.to_string(), |text, (old, new)| text.replace(old, new));
        serde_json::from_str(&text).unwrap()
    };
    let hash = |claim: &Value| {
        scheduler::marks("often", claim, Timestamp::UNIX_EPOCH).text("/name").rsplit('-').next().unwrap().to_owned()
    };
    for stored in parts.iter().flat_map(|part| fixture[part].as_array().expect("a part of the fixture")) {
        let assigned = json!({"metadata": {"uid": null, "creationTimestamp": null}, "status": null});
        let made = t.api.try_create(&merged(renamed(stored, &renames), assigned)).await.unwrap();
        renames.push((stored.uid().into(), made.uid().into()));
        if stored["kind"] == kind::PVC.name {
            // Its volume keeps its name.
            renames.push((format!("pvc-{}", made.uid()), format!("pvc-{}", stored.uid())));
            renames.push((hash(stored), hash(&made)));
        } else if stored["kind"] != kind::PV.name {
            t.api.handle(&made).patch_status(renamed(stored, &renames)["status"].take()).await;
        }
    }
    for claim in t.list(kind::PVC).await {
        t.api.handle(&claim).bound().await;
    }
}

/// The names of the ready snapshots of a PVC's name, oldest first.
async fn snapshots_of(t: &Test, claim: &str) -> Vec<String> {
    let mut all = t.list(kind::SNAPSHOT).await;
    all.retain(|it| {
        it.is_ready() && !it.is_terminating() && it["spec"]["source"]["persistentVolumeClaimName"] == claim
    });
    all.iter().map(|it| it.name().to_owned()).collect()
}

/// The snapshots of the schedule that are not the last of their history.
async fn superseded(t: &Test) -> Vec<String> {
    let plan = t.admin.run("volumesnapshot prune --schedule often --keep-last 1 --dry-run -o json").await.json();
    let going = plan.items("/items").iter().filter(|it| it["keep"] == false);
    let mut names = Vec::from_iter(going.map(|it| it.text("/name").to_owned()));
    names.sort();
    names
}

async fn restored(t: &Test, snapshot: &str, to: &str) -> Volume {
    t.admin.run(&format!("volumesnapshot restore {snapshot} --to {to} --wait")).await.prints(&["bound"]);
    t.bound(&t.object(kind::PVC, to)).await
}

/// It runs each minute and keeps two. It has two of `logs`, and two of `data`, which was rolled back between them.
async fn format_2_schedule_goes_on_and_thins_its_snapshots(t: Test) {
    let cluster = &t.stage.cluster;
    scheduler::install(cluster).await.unwrap();
    load(&t, &["rollback", "schedule"]).await;
    let (logs, data) = (snapshots_of(&t, "logs").await, snapshots_of(&t, "data").await);
    assert_eq!((logs.len(), data.len()), (2, 2));
    assert_eq!(superseded(&t).await, logs[..1]);

    let (_controller, loaded) = (t.stage.deploy().await.unwrap(), Timestamp::now());
    let server = scheduler::server(cluster, &cluster.url(), &cluster.logs, &["--leader-election=false"]).await.unwrap();
    server.restart().await.unwrap();
    let schedule = t.object(kind::SCHEDULE, "often");
    let has_run = |it: &Value| it.text("/status/lastScheduleTime").parse().is_ok_and(|slot: Timestamp| slot > loaded);
    schedule.until("to run its next slot", has_run).await;
    t.object(kind::SNAPSHOT, &logs[0]).gone().await;

    for name in [&logs[1], &data[1]] {
        t.object(kind::SNAPSHOT, name).gone().await;
    }
    // That rollback left no `successor-uid`, so the snapshot from before it is a history of its own, and stays.
    eventually("two new snapshots of each PVC, and the one from before the rollback", async || {
        let (of_logs, of_data) = (snapshots_of(&t, "logs").await, snapshots_of(&t, "data").await);
        if (of_logs.len(), of_data.len()) == (2, 3) && of_data[0] == data[0] { Ok(()) } else { Err((of_logs, of_data)) }
    })
    .await;
    let is_ready = |it: &Value| it["type"] == "Ready" && it["status"] == "True";
    let is_well =
        |it: &Value| it["status"]["matchedClaims"] == 2 && it.items("/status/conditions").iter().any(is_ready);
    schedule.until("to be ready", is_well).await;
    assert_eq!(restored(&t, &data[0], "copy").await.read(), "A");
}

/// `data` went back from "B" to "A", and has had "C" written to it since.
async fn format_2_rollback_is_undone(t: Test) {
    load(&t, &["rollback"]).await;
    let _controller = t.stage.deploy().await.unwrap();
    assert_eq!(holdings(&t, "data").await, ["C", "B"]);

    t.admin.run(&rollback("data --undo")).await.prints(&[]);
    assert_eq!(holdings(&t, "data").await, ["B", "C"]);
    assert_eq!(t.object(kind::PVC, "data").get().await["metadata"]["labels"], json!({"app": "db"}));
    // This swap vouches for all the claims that came before, so their snapshots are one history.
    assert_eq!(superseded(&t).await, snapshots_of(&t, "data").await[..1]);

    t.admin.run(&rollback("data --latest")).await.prints(&["rolled back"]);
    assert_eq!(t.bound(&t.object(kind::PVC, "data")).await.read(), "C");
}

/// The command that took `half` back from "B" to "A" was killed when it had deleted the PVC.
async fn format_2_interrupted_rollback_is_finished(t: Test) {
    interrupted(&t, "--to half-a", &["A", "B"]).await;
}

async fn format_2_interrupted_rollback_is_taken_back(t: Test) {
    interrupted(&t, "--abort", &["B"]).await;
}

async fn interrupted(t: &Test, how: &str, expected: &[&str]) {
    load(t, &["interruptedRollback"]).await;
    let _controller = t.stage.deploy().await.unwrap();
    t.admin.run("volumesnapshot explain half-a").await.prints(&["half to half-a is half done"]);
    t.admin.run(&rollback(&format!("half {how}"))).await.prints(&[]);
    assert_eq!(holdings(t, "half").await, expected);
    assert_eq!(t.object(kind::PVC, "half").get().await["metadata"]["labels"], json!({"app": "web"}));
}

/// Neither the snapshot `lost` nor its PVC is in this cluster.
async fn format_2_import_restores(t: Test) {
    load(&t, &["import"]).await;
    let _controller = t.stage.deploy().await.unwrap();
    let past = format!("snapshot {}/lost, PVC logs, volume pvc-", t.namespace);
    t.admin.run("volumesnapshot explain found").await.prints(&[&past]);
    assert_eq!(t.admin.run("volumesnapshot list --pvc logs -o name").await.names(), ["found"]);
    assert_eq!(restored(&t, "found", "copy").await.read(), "ledger");
}
