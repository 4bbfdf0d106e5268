//! The recycle bin: `list --deleted`, `undelete` and `empty-bin`, and what the other commands make of it.

use e2e::deployment::scheduler;
use futures::future::join_all;
use jiff::Timestamp;

use crate::rollback::{hold, kill_before};
use crate::support::*;

const PERIOD: &str = "snapshot-controller/undelete-for";
const RECORD: &str = "snapshot-controller/deleted";

pub fn tests() -> Vec<Case> {
    vec![
        shared(an_undeleted_snapshot_is_as_it_was),
        shared(killed_before_any_write_the_same_command_finishes),
        shared(a_group_that_is_killed_before_any_write_comes_back_whole).long(),
        shared(what_happens_between_a_kill_and_the_rerun_leaks_nothing),
        shared(the_last_quiesced_snapshot_is_still_kept_once_undeleted),
        shared(a_group_that_an_administrator_has_retained_is_imported),
        shared(a_group_comes_back_whole_and_goes_with_one_call),
        shared(at_the_moment_of_expiry_it_comes_back_or_is_said_to_be_gone),
        shared(retained_contents_come_back_as_well_without_those_that_expired),
        shared(what_the_bin_cannot_save_or_expire_is_told),
        shared(check_leaves_nothing_in_the_bin),
        alone(a_schedule_frees_space_and_expires_an_undeleted_snapshot_in_its_turn),
    ]
}

fn with_period(period: &str) -> Value {
    json!({"metadata": {"annotations": {PERIOD: period}}})
}

/// Deletes a ready snapshot, and returns the content that is left.
async fn delete(snapshot: &Handle) -> Handle {
    snapshot.ready().await;
    let content = snapshot.content().await;
    // Tidying can come late, and would cost a command's write a second try.
    content.until("to be tidy", |content| content.annotation(BEING_CREATED).is_none()).await;
    snapshot.remove().await;
    content
}

/// Makes its time in the bin end now.
async fn end_period(content: &Handle) {
    let mut record: Value = serde_json::from_str(content.get().await.annotation(RECORD).unwrap()).unwrap();
    record["until"] = record["at"].clone();
    content.patch(json!({"metadata": {"annotations": {RECORD: record.to_string()}}})).await;
}

async fn deleted(t: &Test) -> Vec<Value> {
    let line = format!("volumesnapshot list --deleted -n {} -o json", t.namespace);
    t.admin.run(&line).await.prints(&[]).json().items("/items").to_vec()
}

async fn an_undeleted_snapshot_is_as_it_was(t: Test) {
    // This driver cannot look a snapshot up, so only the contents know when each was cut.
    let (longhorn, user) = (t.using(&t.stage.longhorn).await, t.user().await);
    let class = longhorn.class_with("bin", merged(with_period("7d"), json!({"parameters": {"type": "bak"}}))).await;
    let shape = json!({"metadata": {"labels": {"app": "db"}}, "spec": {"accessModes": ["ReadWriteMany"]}});
    let (volume, mut cuts) = (longhorn.volume_with("data", shape).await, Vec::new());
    for name in ["monday", "tuesday", "wednesday"] {
        volume.write(name);
        let snapshot = longhorn.snapshot_in(name, &volume, &class).await;
        cuts.push(snapshot.ready().await["status"]["creationTime"].take());
        next_second().await;
    }
    user.run("volumesnapshot hold monday").await.prints(&[]);
    assert_eq!(
        t.admin.run("volumesnapshot status -o json").await.json().text("/items/0/outlasts/namespaceDeletion"),
        "yes"
    );
    for name in ["monday", "tuesday", "wednesday"] {
        delete(&t.object(kind::SNAPSHOT, name)).await;
    }
    volume.remove().await;

    let first = deleted(&t).await[0]["summary"].take();
    let [gone, until] = ["/deleted", "/expires"].map(|time| first.text(time).parse::<Timestamp>().unwrap());
    assert_eq!((first.text("/pvc"), until.duration_since(gone).as_hours()), ("data", 7 * 24));
    let table = format!("volumesnapshot list --deleted -n {}", t.namespace);
    t.admin.run(&table).await.prints(&["monday", "pvc/data", cuts[0].text(""), first.text("/expires")]);
    t.admin.run(&table.replace("deleted", "orphans")).await.notes("No orphaned contents");
    t.admin.run("volumesnapshot explain monday").await.fails(&["recycle bin", "undelete vs/monday"]);
    t.admin.run("volumesnapshot undelete munday").await.fails(&["Did you mean monday"]);
    user.run("volumesnapshot undelete monday").await.fails(&["needs rights on contents"]);
    t.admin.run("volumesnapshot undelete --all --dry-run=server").await.prints(&["/monday created (server dry run)"]);
    assert!(t.contents().await.iter().all(|content| content["spec"]["deletionPolicy"] == "Delete"));

    t.admin.run("volumesnapshot undelete wednesday --wait").await.prints(&["/wednesday ready"]);
    t.admin.run("volumesnapshot undelete --all --wait").await.prints(&["/monday ready", "/tuesday ready"]);
    let back = t.list(kind::SNAPSHOT).await;
    assert_eq!(Vec::from_iter(back.iter().map(|it| it["status"]["creationTime"].clone())), cuts);
    user.run("volumesnapshot list").await.prints(&["pvc/data"]);
    user.run("volumesnapshot restore pvc/data --wait").await.prints(&["bound"]);
    let restored = longhorn.bound(&t.object(kind::PVC, "data")).await;
    let claim = restored.get().await;
    assert_eq!(
        [&restored.read(), claim.text("/metadata/labels/app"), claim.text("/spec/accessModes/0")],
        ["wednesday", "db", "ReadWriteMany"]
    );

    // Retention counts them as before, and what it deletes is gone at once.
    t.admin.run("volumesnapshot prune --keep-last 1 --yes").await.prints(&["held", "/tuesday deleted"]);
    t.object(kind::SNAPSHOT, "tuesday").gone().await;
    let backups = || longhorn.driver.snapshots(&volume.handle).iter().filter(|it| it.id.starts_with("bak://")).count();
    assert_eq!(backups(), 2);

    // Any other deletion goes into the bin again, even without the class.
    class.remove().await;
    let content = delete(&t.object(kind::SNAPSHOT, "monday")).await;
    t.admin.run("volumesnapshot empty-bin </dev/null").await.fails(&["--yes"]);
    t.admin.run("volumesnapshot empty-bin wednesday --yes").await.fails(&["not in the recycle bin"]);
    t.admin.run("volumesnapshot empty-bin --dry-run").await.prints(&["/monday"]);
    assert_eq!((backups(), content.get().await.is_terminating()), (2, false));
    t.admin.run("volumesnapshot empty-bin --yes").await.prints(&[]);
    content.gone().await;
    assert_eq!(backups(), 1);
}

async fn killed_before_any_write_the_same_command_finishes(t: Test) {
    const WRITES: usize = 6;
    let class = t.class_with("bin", with_period("1h")).await;
    let play = async |count: usize| {
        let name = format!("s{count}");
        let volume = t.volume(&name).await;
        volume.write(&name);
        let snapshot = t.snapshot_in(&name, &volume, &class).await;
        let (old, line) = (delete(&snapshot).await, format!("volumesnapshot undelete {name}"));
        let is_killed = kill_before(&t, &line, count).await;
        if is_killed && count > 0 {
            // Its time runs out before anybody looks again.
            end_period(&old).await;
        }
        t.admin.run(&format!("{line} --wait")).await.prints(&[]);
        old.gone().await;
        snapshot.ready().await;
        assert_eq!(snapshot.content().await.get().await["spec"]["deletionPolicy"], "Delete", "write {count}");
        assert_eq!(t.restore(&format!("copy{count}"), &snapshot).await.read(), name);
        assert!(t.driver.calls(Rpc::Delete, &volume.handle).is_empty());
        is_killed
    };
    let killed = join_all((0..=WRITES).map(play)).await;
    assert_eq!(killed.iter().filter(|is_killed| **is_killed).count(), WRITES);
    assert_eq!(t.contents().await.len(), WRITES + 1);
}

async fn what_happens_between_a_kill_and_the_rerun_leaks_nothing(t: Test) {
    let class = t.class_with("bin", with_period("1h")).await;
    // Killed after the new content is made, after the snapshot is, and after the content has its policy.
    let play = async |writes: usize| {
        let name = format!("s{writes}");
        let volume = t.volume(&name).await;
        volume.write(&name);
        let snapshot = t.snapshot_in(&name, &volume, &class).await;
        let (_, line) = (delete(&snapshot).await, format!("volumesnapshot undelete {name} --wait"));
        assert!(kill_before(&t, &line, writes).await);
        if snapshot.exists().await {
            delete(&snapshot).await;
        } else {
            t.ready_snapshot(&name, &volume).await;
        }
        t.admin.run(&line).await.prints(&[]);
        let mut all = t.list(kind::SNAPSHOT).await;
        let back = all.extract_if(.., |it| it.name().starts_with(&format!("{name}-"))).next().expect("it is back");
        assert_eq!(t.restore(&format!("copy-of-{name}"), &t.api.handle(&back)).await.read(), name);
        volume
    };
    let volumes = join_all([3, 4, 5].map(play)).await;
    t.admin.run("delete volumesnapshots --all").await.prints(&[]);
    t.admin.run("volumesnapshot empty-bin --yes").await.prints(&[]);
    t.nothing_left(&Vec::from_iter(&volumes)).await;
}

async fn the_last_quiesced_snapshot_is_still_kept_once_undeleted(t: Test) {
    let (class, volume) = (t.class_with("bin", with_period("1h")).await, t.volume("data").await);
    let line = format!("volumesnapshot create still --pvc data --quiesce --wait --class {}", class.name);
    t.admin.run(&line).await.prints(&["at rest"]);
    next_second().await;
    t.snapshot_in("later", &volume, &class).await.ready().await;
    delete(&t.object(kind::SNAPSHOT, "still")).await;
    t.admin.run("volumesnapshot undelete still --wait").await.prints(&[]);
    t.admin.run("volumesnapshot prune --keep-last 1 --yes").await.prints(&["newest that was quiesced"]);
    assert!(!t.object(kind::SNAPSHOT, "still").get().await.is_terminating());
}

async fn a_group_that_an_administrator_has_retained_is_imported(t: Test) {
    let (group, volumes) = group(&t, with_period("1h")).await;
    group.ready().await;
    let content = group.content().await;
    delete_group(&t, &group).await;
    content.patch(json!({"spec": {"deletionPolicy": "Retain"}})).await;
    t.admin.run(&format!("volumesnapshot import --from-namespace {} --wait", t.namespace)).await.prints(&["/g ready"]);
    restores_whole(&t, &volumes).await;
}

/// The group `g` of the PVCs `a` and `b`, each of which holds its name.
async fn group(t: &Test, class: Value) -> (Handle, [Volume; 2]) {
    let labelled = |name| json!({"metadata": {"labels": {"app": "db", "part": name}}});
    let volumes = [t.volume_with("a", labelled("a")).await, t.volume_with("b", labelled("b")).await];
    volumes.iter().for_each(|volume| volume.write(&volume.name));
    let class = t.group_class_with("groups", class).await.name;
    let spec = json!({"source": {"selector": {"matchLabels": {"app": "db"}}}, "volumeGroupSnapshotClassName": class});
    (t.create(kind::GROUP, "g", json!({"spec": spec})).await, volumes)
}

async fn delete_group(t: &Test, group: &Handle) {
    group.ready().await;
    group.remove().await;
    for member in t.list(kind::SNAPSHOT).await {
        t.api.handle(&member).gone().await;
    }
}

async fn restores_whole(t: &Test, volumes: &[Volume; 2]) {
    for volume in volumes {
        volume.remove().await;
    }
    t.admin.run("volumesnapshot restore vgs/g --wait").await.prints(&[]);
    for name in ["a", "b"] {
        let volume = t.bound(&t.object(kind::PVC, name)).await;
        assert_eq!([&volume.read(), volume.get().await.text("/metadata/labels/part")], [name, name]);
    }
}

async fn a_group_comes_back_whole_and_goes_with_one_call(t: Test) {
    let (group, volumes) = group(&t, with_period("1h")).await;
    delete_group(&t, &group).await;
    let table = t.admin.run(&format!("volumesnapshot list --deleted -n {}", t.namespace)).await;
    let table = table.prints(&["vgs/g", "pvc/a", "pvc/b"]);
    let member = table.rows()[2][0].trim_start_matches("├─");
    t.admin.run(&format!("volumesnapshot undelete {member}")).await.fails(&["vgs/g"]);
    t.admin.run("volumesnapshot undelete g --wait").await.prints(&["/g ready"]);
    restores_whole(&t, &volumes).await;

    delete_group(&t, &group).await;
    assert_eq!(t.driver.snapshots(&volumes[0].handle).len(), 1);
    t.admin.run("volumesnapshot empty-bin vgs/g --yes").await.prints(&[]);
    t.nothing_left(&[&volumes[0], &volumes[1]]).await;
    assert!(volumes.iter().all(|volume| t.driver.calls(Rpc::Delete, &volume.handle).is_empty()));
}

async fn a_group_that_is_killed_before_any_write_comes_back_whole(t: Test) {
    let (group, volumes) = group(&t, with_period("1h")).await;
    for count in 0.. {
        delete_group(&t, &group).await;
        let is_killed = kill_before(&t, "volumesnapshot undelete vgs/g", count).await;
        let is_ready = group.try_get().await.unwrap().is_some_and(|it| it.is_ready());
        assert!(!is_ready || t.members(&group).await.len() == 2, "write {count}");
        t.admin.run("volumesnapshot undelete vgs/g --wait").await.prints(&[]);
        eventually("only the new contents to be left", async || {
            let all = [t.contents().await, t.group_contents().await].concat();
            let is_done =
                all.len() == 3 && all.iter().all(|it| it["spec"]["deletionPolicy"] == "Delete" && it.is_ready());
            if is_done { Ok(()) } else { Err(all) }
        })
        .await;
        assert_eq!(t.members(&group).await.len(), 2, "write {count}");
        if !is_killed {
            assert_eq!(count, 18);
            break;
        }
    }
    restores_whole(&t, &volumes).await;
}

async fn at_the_moment_of_expiry_it_comes_back_or_is_said_to_be_gone(t: Test) {
    let class = t.class_with("bin", with_period("1h")).await;
    let held_before = async |name: &str, write: usize| {
        let volume = t.volume(name).await;
        volume.write(name);
        let old = delete(&t.snapshot_in(name, &volume, &class).await).await;
        let (line, mut seen) = (format!("volumesnapshot undelete {name} --wait"), 0..);
        (volume, old, hold(&t, &line, move |_| seen.next() == Some(write)).await.unwrap())
    };

    // The driver is deleting it when the command's first write arrives.
    let (volume, old, command) = held_before("late", 0).await;
    let slow = t.driver.on(Rpc::Delete, &volume.handle, Act::Hang);
    end_period(&old).await;
    slow.hit(1).await;
    command.release().await.fails(&["is being deleted", "1 could not be brought back"]);
    slow.end();
    t.nothing_left(&[&volume]).await;

    // The content has only changed.
    let (_, old, command) = held_before("touched", 0).await;
    old.patch(json!({"metadata": {"labels": {"seen": "yes"}}})).await;
    command.release().await.prints(&["/touched ready"]);

    // Its time ends just after that write.
    let (volume, old, command) = held_before("early", 1).await;
    end_period(&old).await;
    let doctor = t.admin.run(&format!("volumesnapshot doctor -n {}", t.namespace)).await;
    assert!(doctor.stdout.contains("interrupted undelete"), "{doctor:?}");
    command.release().await.prints(&["/early ready"]);
    assert_eq!(t.restore("copy", &t.object(kind::SNAPSHOT, "early")).await.read(), "early");
    assert!(t.driver.calls(Rpc::Delete, &volume.handle).is_empty());
}

async fn retained_contents_come_back_as_well_without_those_that_expired(t: Test) {
    let retain = || json!({"deletionPolicy": "Retain"});
    let ((group, volumes), class) = (group(&t, retain()).await, t.class_with("keep", retain()).await);
    for name in ["expired", "kept"] {
        t.snapshot_in(name, &volumes[0], &class).await.ready().await;
        next_second().await;
    }
    t.admin.run("volumesnapshot prune --keep-last 1 --yes").await.prints(&["/expired deleted"]);
    delete(&t.object(kind::SNAPSHOT, "kept")).await;
    delete_group(&t, &group).await;

    let line = format!("volumesnapshot import --from-namespace {} --wait", t.namespace);
    t.admin.run(&line).await.prints(&["/g ready", "/kept ready"]).notes("1 that retention had expired");
    assert!(!t.object(kind::SNAPSHOT, "expired").exists().await);
    assert!(
        [t.contents().await, t.group_contents().await]
            .concat()
            .iter()
            .all(|it| it["spec"]["deletionPolicy"] == "Retain")
    );
    restores_whole(&t, &volumes).await;
}

async fn what_the_bin_cannot_save_or_expire_is_told(t: Test) {
    let longhorn = t.using(&t.stage.longhorn).await;
    longhorn.class.patch(with_period("7d")).await;
    let volume = longhorn.volume("inside").await;
    longhorn.snapshot("snap", &volume).await.ready().await;
    assert_eq!(
        t.admin.run("volumesnapshot status -o json").await.json().text("/items/0/outlasts/namespaceDeletion"),
        "no"
    );
    delete(&t.object(kind::SNAPSHOT, "snap")).await;
    volume.remove().await;
    t.api.object(kind::PV, "", &volume.handle).gone().await;
    assert_eq!(deleted(&t).await[0].text("/summary/state"), "Lost");

    let secret = json!({"parameters": {
        "csi.storage.k8s.io/snapshotter-secret-name": "key",
        "csi.storage.k8s.io/snapshotter-secret-namespace": "${volumesnapshot.namespace}",
    }});
    let own_secret = t.class_with("own-secret", merged(with_period("7d"), secret)).await;
    let unreadable = t.class_with("unreadable", with_period("soon")).await;
    delete(&t.snapshot_in("stuck", &t.volume("data").await.pvc, &unreadable).await).await;
    let report = t.admin.run(&format!("volumesnapshot doctor -n {} -o json", t.namespace)).await.json();
    let said = |check: &str, words: [&str; 2]| {
        let mut findings = report.items("/findings").iter().filter(|it| it["check"] == check);
        findings.find(|it| words.iter().all(|word| it.text("/message").contains(word)))
    };
    assert!(said("orphans", ["Every content has its snapshot", ""]).is_some(), "{report:#}");
    assert!(said("recycle-bin", [&own_secret.name, "cannot expire"]).is_some(), "{report:#}");
    assert!(said("recycle-bin", [&longhorn.class.name, "cannot save"]).is_some(), "{report:#}");
    t.admin.follow(&said("recycle-bin", ["/stuck", "never expire"]).unwrap()["remedy"]).await;
    eventually("it to get its time", async || {
        let all = deleted(&t).await;
        if all.iter().all(|it| it["summary"]["expires"].is_string()) { Ok(()) } else { Err(all) }
    })
    .await;
    own_secret.remove().await;
}

async fn check_leaves_nothing_in_the_bin(t: Test) {
    let (_kubelet, class) = (t.kubelet(), t.class_with("bin", with_period("7d")).await);
    let line = format!("volumesnapshot check --storage-class {} --class {}", t.driver.name(), class.name);
    t.admin.run(&line).await.prints(&[]);
    assert!(t.contents().await.is_empty());
}

async fn a_schedule_frees_space_and_expires_an_undeleted_snapshot_in_its_turn(t: Test) {
    let (cluster, controller) = (&t.stage.cluster, t.stage.deploy().await.unwrap());
    scheduler::install(cluster).await.unwrap();
    let server = scheduler::server(cluster, &cluster.url(), &cluster.logs, &["--leader-election=false"]).await.unwrap();
    server.restart().await.unwrap();
    t.class.patch(with_period("7d")).await;
    let volume = t.volume("data").await;
    let create = format!("volumesnapshot schedule create s --cron @yearly --keep-last 1 --class {}", t.class.name);
    t.admin.run(&create).await.prints(&[]);
    let run =
        async || t.api.handle(&t.admin.run("volumesnapshot schedule run s --wait -o json").await.json()["items"][0]);
    let first = run().await;
    delete(&first).await;
    t.admin.run(&format!("volumesnapshot undelete {} --wait", first.name)).await.prints(&[]);
    assert_eq!(t.admin.run("volumesnapshot status -o json").await.json()["items"][0]["snapshots"], 1);
    let second = run().await;
    first.gone().await;
    assert_eq!(t.driver.snapshots(&volume.handle).len(), 1);

    // With no controller, nothing expires.
    let content = delete(&second).await;
    drop(controller);
    end_period(&content).await;
    next_second().await;
    let doctor = t.admin.run("volumesnapshot doctor --stuck-after 0s").await;
    assert!(doctor.stdout.contains("no controller has acted"), "{doctor:?}");
}
