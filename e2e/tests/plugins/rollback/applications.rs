//! A whole application goes back to a time, and is stopped only for the swap.

use futures::future::join_all;

use super::*;

pub fn tests() -> Vec<Case> {
    vec![
        shared(a_stateful_set_goes_back_to_a_time_and_one_undo_swaps_all_back),
        shared(what_would_mix_times_is_refused),
        shared(what_would_start_it_again_is_refused_with_the_command_that_pauses_it),
        shared(a_deployment_whose_pods_never_got_ready_goes_back),
        shared(a_command_that_is_killed_again_and_again_is_reported_and_needs_no_snapshots),
        shared(killed_before_any_write_a_rerun_or_an_abort_ends_it).long(),
        shared(a_start_in_the_middle_of_the_swap_is_announced),
        shared(an_abort_keeps_the_pvcs_of_a_replica_that_was_added_meanwhile),
        shared(a_policy_that_is_applied_during_the_stop_deletes_nothing_and_lasts),
        shared(a_user_with_edit_is_told_a_way_that_works).long(),
        shared(an_application_is_cloned_and_refreshed_in_another_namespace),
    ]
}

/// The `count`th change to a StatefulSet, from 0: the stop, the start, and the end of our record on it.
fn change_of_set(count: usize) -> impl FnMut(&Request) -> bool + Send + 'static {
    let mut changes = 0..;
    move |request| request.is_about(STATEFUL_SET) && changes.next() == Some(count)
}

async fn uids(t: &Test, kind: Kind) -> Vec<String> {
    t.list(kind).await.iter().map(|object| object.uid().into()).collect()
}

async fn a_stateful_set_goes_back_to_a_time_and_one_undo_swaps_all_back(t: Test) {
    let (pods, _kubelet) = (Pods::start(&t), t.kubelet());
    let db = Database::new(&t, "db", 2).await;
    // Their names are not in the order of their cuts.
    db.cut("b", "early").await;
    let time = db.cut("c", "good").await;
    db.cut("a", "dropped").await;
    let running = uids(&t, POD).await;

    let line = format!("volumesnapshot rollback statefulset/db --before {time}");
    let plan = ["snapshot c-wal-db-1 into", "has not been verified", "Stop statefulset/db", "Nothing was changed"];
    t.admin.run(&format!("{line} --dry-run")).await.prints(&plan).notes("s apart");
    let held = hold(&t, &format!("{line} --yes"), change_of_set(0)).await.unwrap();
    assert_eq!((uids(&t, POD).await, db.read().await), (running, "dropped".into()));
    let mut restored = t.api.list(kind::PV, "").await;
    restored.retain(|pv| pv["spec"]["claimRef"]["namespace"] == t.namespace && pv["status"]["phase"] == "Available");
    assert_eq!(restored.len(), 4);
    let output = held.release().await.prints(&["/wal-db-1 rolled back to c-wal-db-1", "statefulset/db is ready"]);
    db.is_as_it_was().await;
    for claim in &db.claims {
        assert_eq!(holdings(&t, claim).await, ["good", "dropped"]);
    }

    db.write("since").await;
    db.remove_snapshots("c").await;
    t.admin.run(&rollback("data-db-0 wal-db-0 --undo")).await.fails(&["data-db-1, wal-db-1 went back together"]);
    paste(&t.admin, &output.stdout, "swap all members back", "--yes").await;
    db.is_as_it_was().await;
    assert_eq!(holdings(&t, "wal-db-1").await, ["dropped", "since"]);
    assert_eq!(db.read().await, "dropped");

    t.admin.run(&rollback("-l app=db --to b")).await.prints(&[]);
    assert_eq!((db.read().await, pods.mixed()), ("early".into(), vec![]));
}

async fn what_would_mix_times_is_refused(t: Test) {
    let _pods = Pods::start(&t);
    let db = Database::new(&t, "db", 1).await;
    let refused = async |words: &str, why: &str| {
        let before = (uids(&t, POD).await, uids(&t, kind::PVC).await);
        t.admin.run(&rollback(words)).await.fails(&[why]);
        assert_eq!((uids(&t, POD).await, uids(&t, kind::PVC).await), before);
    };
    t.settled(&t.snapshot("one", &t.object(kind::PVC, "data-db-0")).await).await;
    refused("sts/db --latest", "wal-db-0 has no ready snapshot").await;
    t.settled(&t.snapshot("other", &t.object(kind::PVC, "wal-db-0")).await).await;
    for (words, why) in [
        ("sts/db --latest", "data-db-0, wal-db-0 belong together"),
        ("sts/db --before 2h", "its first, one, is of"),
        ("sts/db --to one", "one has no ready snapshot of PVC wal-db-0"),
        ("sts/db --before 2999-01-01T00:00:00Z", "in the future"),
        ("sts/bd --latest", "Did you mean db?"),
        ("-l app=none --latest", "has no PVC"),
        ("sts/db data-db-0 --latest", "name one workload"),
        ("sts/db --undo", "has been rolled back"),
        ("sts/db --abort", "no rollback of statefulset/db"),
        ("data-db-0 --latest", "is used by pod db-0"),
    ] {
        refused(words, why).await;
    }

    t.volume_with("cache", json!({"metadata": {"labels": {"app": "db"}}})).await;
    db.write("good").await;
    let class = t.group_class_with("groups", json!({})).await.name;
    t.admin.run(&format!("volumesnapshot create-group g -l app=db --class {class} --wait")).await.prints(&[]);
    db.write("bad").await;
    refused("sts/db --latest", "group g also has a snapshot of PVC cache").await;
    let job = t.create(POD, "job", json!({"spec": pod_spec("wal-db-0")})).await;
    refused("sts/db --to vgs/g --force", "is used by pod job").await;
    job.remove().await;
    t.admin.run(&rollback("sts/db --to vgs/g --force")).await.prints(&[]);
    assert_eq!(db.read().await, "good");
}

/// Serves a kind of another project, and makes one object of it.
async fn foreign(t: &Test, kind: Kind, fields: Value) -> Handle {
    let (group, version) = kind.api_version.split_once('/').unwrap();
    let (plural, schema) =
        (kind.name.to_lowercase() + "s", json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}));
    let spec = json!({"spec": {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind.name, "plural": plural},
        "versions": [{"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
    }});
    t.api.create(merged(e2e::sandbox::manifest(kind::CRD, "", &format!("{plural}.{group}")), spec)).await;
    eventually("the CRD to be served", async || t.api.try_list(kind, "").await).await;
    t.create(kind, "shop", fields).await
}

async fn what_would_start_it_again_is_refused_with_the_command_that_pauses_it(t: Test) {
    let _pods = Pods::start(&t);
    let db = Database::new(&t, "db", 1).await;
    db.cut("good", "good").await;
    let scaler = async |name: &str, metadata: Value| {
        let target = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db"});
        let fields = json!({"metadata": metadata, "spec": {"scaleTargetRef": target, "maxReplicas": 3}});
        t.create(Kind::new("autoscaling/v2", "HorizontalPodAutoscaler"), name, fields).await
    };
    let line = rollback("sts/db --latest --dry-run");
    scaler("plain", json!({})).await;
    t.admin.run(&line).await.prints(&[]);

    let keda = foreign(&t, Kind::new("keda.sh/v1alpha1", "ScaledObject"), json!({})).await;
    scaler("keda", json!({"ownerReferences": [merged(owner(&keda).await, json!({"controller": true}))]})).await;
    foreign(&t, Kind::new("kustomize.toolkit.fluxcd.io/v1", "Kustomization"), json!({"spec": {}})).await;
    let heals = json!({"spec": {"syncPolicy": {"automated": {"selfHeal": true}}}});
    foreign(&t, Kind::new("argoproj.io/v1alpha1", "Application"), heals).await;
    let labels =
        json!({"kustomize.toolkit.fluxcd.io/name": "shop", "kustomize.toolkit.fluxcd.io/namespace": t.namespace});
    let annotations = json!({"argocd.argoproj.io/tracking-id": "shop:apps/StatefulSet:shop/db"});
    db.set.patch(json!({"metadata": {"labels": labels, "annotations": annotations}})).await;
    for advice in ["Pause KEDA", "Suspend Flux", "Argo CD's self-heal"] {
        let output = t.admin.run(&line).await.fails(&["would be started again"]);
        paste(&t.admin, &output.stderr, advice, "").await;
    }
    t.admin.run(&line).await.prints(&[]);

    db.set.patch(json!({"metadata": {"ownerReferences": [owner(&t.secret("cluster", json!({})).await).await]}})).await;
    t.admin.run(&line).await.fails(&["The operator of Secret cluster", "--assume-paused"]);
    t.admin.run(&format!("{line} --assume-paused")).await.prints(&[]);
}

async fn a_deployment_whose_pods_never_got_ready_goes_back(t: Test) {
    changed(&t, "data", json!({})).await;
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": pod_spec("data")});
    let spec = json!({"spec": {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}});
    let deployment = t.create(kind::DEPLOYMENT, "web", spec).await;
    deployment.until("to have its pods", |it| it["status"]["replicas"] == 2).await;
    let broken = uids(&t, POD).await;

    let command = t.admin.start(&rollback("deployment/web --latest"));
    command.notes("has 0 of 2 pods ready").await;
    let output = command.signal("INT").end().await.fails(&["the volumes are swapped"]);
    assert!(uids(&t, POD).await.iter().all(|uid| !broken.contains(uid)));
    assert_eq!(holdings(&t, "data").await, ["A", "B"]);
    let _pods = Pods::start(&t);
    paste(&t.admin, &output.stdout, "swap all members back", "--yes").await.prints(&["deployment/web is ready"]);
    assert_eq!(holdings(&t, "data").await, ["B", "A"]);
}

/// A stopped application shows in `doctor` and `status`, each with the command that ends the rollback.
async fn is_reported(by: &Kubectl, db: &Database<'_>) {
    let name = &db.set.name;
    for command in [&*format!("doctor -n {}", db.set.namespace), "status --check"] {
        let output = by.run(&format!("volumesnapshot {command}")).await.fails(&[]);
        let texts = [format!("it has stopped statefulset/{name}"), format!("rollback statefulset/{name} --finish")];
        assert!(texts.iter().all(|text| output.stdout.contains(text)), "{output:#?}");
    }
}

async fn a_command_that_is_killed_again_and_again_is_reported_and_needs_no_snapshots(t: Test) {
    let (pods, user) = (Pods::start(&t), t.user().await);
    let db = Database::new(&t, "db", 1).await;
    db.cut("older", "early").await;
    db.cut("good", "good").await;
    db.write("bad").await;
    // Each run means a later time.
    let (line, mut stops) = (rollback("statefulset/db --before 0s"), 0);
    let second = {
        let mut volumes = 0..;
        move |request: &Request| request.is_about(kind::PV) && volumes.next() == Some(1)
    };
    hold(&t, &line, second).await.unwrap().kill().await;
    db.remove_snapshots("good").await;
    // Each run gets a write further.
    while kill_before(&t, &line, 1).await {
        if db.is_stopped().await {
            stops += 1;
            is_reported(if stops % 2 == 0 { &user } else { &t.admin }, &db).await;
        }
        let volumes = t.api.list(kind::PV, "").await;
        if !volumes
            .iter()
            .any(|pv| pv["spec"]["claimRef"]["namespace"] == t.namespace && pv["metadata"]["labels"].is_object())
        {
            break;
        }
    }
    assert!(stops >= 2);
    db.is_as_it_was().await;
    assert_eq!([holdings(&t, "data-db-0").await, holdings(&t, "wal-db-0").await], [["good", "bad"]; 2]);
    assert_eq!(pods.mixed(), [""; 0]);
}

async fn killed_before_any_write_a_rerun_or_an_abort_ends_it(t: Test) {
    let pods = Pods::start(&t);
    let play = async |(count, aborts): (usize, bool)| {
        let db = Database::new(&t, &format!("db{count}{}", if aborts { "a" } else { "r" }), 1).await;
        db.cut("good", "good").await;
        db.write("bad").await;
        let [line, abort] = ["--latest", "--abort"].map(|how| rollback(&format!("statefulset/{} {how}", db.set.name)));
        if !kill_before(&t, &line, count).await {
            return false;
        }
        if db.is_stopped().await {
            is_reported(&t.admin, &db).await;
        }
        let output = t.admin.run(if aborts { &abort } else { &line }).await;
        let is_too_late = output.stderr.contains("too late to abort");
        if is_too_late {
            paste(&t.admin, &output.stderr, "Finish it", "--yes").await;
        } else if count > 0 {
            output.prints(&[]);
        }
        db.is_as_it_was().await;
        assert_eq!(db.read().await, if aborts && !is_too_late { "bad" } else { "good" }, "write {count}");
        assert!(holdings(&t, &db.claims[1]).await.contains(&"bad".into()), "write {count}");
        true
    };
    let mut killed = Vec::new();
    while !killed.contains(&false) {
        killed.extend(join_all((killed.len()..killed.len() + 6).map(|at| play((at / 2, at % 2 == 1)))).await);
    }
    assert!(killed.len() > 2 * 29, "{killed:?}");
    assert_eq!(pods.mixed(), [""; 0]);
}

async fn a_start_in_the_middle_of_the_swap_is_announced(t: Test) {
    let pods = Pods::start(&t);
    let db = Database::new(&t, "db", 1).await;
    db.cut("good", "good").await;
    db.write("bad").await;
    let line = rollback("statefulset/db --latest");
    let held = hold(&t, &line, |it| it.is(Verb::Delete, kind::PVC) && it.name == "wal-db-0").await.unwrap();
    t.object(kind::PVC, "data-db-0").gone().await;
    held.kill().await;
    db.set.patch(json!({"spec": {"replicas": 1}})).await;
    until("a pod to start on a mix", || !pods.mixed().is_empty()).await;

    let doctor = t.admin.run(&format!("volumesnapshot doctor -n {}", t.namespace)).await.fails(&[]);
    assert!(doctor.stdout.contains("may see a mix of old and new"), "{doctor:?}");
    t.admin.run(&line).await.prints(&["is ready"]).notes("may have run on a mix of old and new volumes");
    assert_eq!([holdings(&t, "data-db-0").await, holdings(&t, "wal-db-0").await], [["good", "bad"]; 2]);
}

/// Keeps a pod terminating, as its grace period would.
const SLOW: &str = "example.com/slow";

async fn an_abort_keeps_the_pvcs_of_a_replica_that_was_added_meanwhile(t: Test) {
    let _pods = Pods::start(&t);
    let db = Database::new(&t, "db", 1).await;
    db.cut("good", "good").await;
    let first = t.object(POD, "db-0");
    first.add_finalizer(SLOW).await;
    let command = t.admin.start(&rollback("statefulset/db --latest"));
    command.notes("Waiting for the pods").await;
    command.signal("KILL").end().await;
    first.remove_finalizer(SLOW).await;
    db.set.patch(json!({"spec": {"replicas": 2}})).await;
    let (added, pod) = (t.bound(&t.object(kind::PVC, "data-db-1")).await, t.object(POD, "db-1"));
    added.write("only here");
    pod.until("to exist", |_| true).await;
    pod.add_finalizer(SLOW).await;
    db.set.patch(json!({"spec": {"replicas": 0}})).await;
    pod.until("to be ending", Value::is_terminating).await;

    let abort = t.admin.start(&rollback("statefulset/db --abort"));
    abort.notes("Waiting for the pods").await;
    assert_eq!(db.policy().await, "Retain");
    pod.remove_finalizer(SLOW).await;
    abort.end().await.prints(&[]);
    db.is_as_it_was().await;
    assert!(added.get().await.items("/metadata/ownerReferences").is_empty());
    assert_eq!(added.read(), "only here");
}

async fn a_policy_that_is_applied_during_the_stop_deletes_nothing_and_lasts(t: Test) {
    let _pods = Pods::start(&t);
    let (db, pod) = (Database::new(&t, "db", 2).await, t.object(POD, "db-1"));
    db.cut("good", "good").await;
    let (bystander, line) = (t.bound(&t.object(kind::PVC, "data-db-1")).await, rollback("data-db-0 wal-db-0 --latest"));
    pod.add_finalizer(SLOW).await;
    let command = t.admin.start(&line);
    command.notes("Waiting for the pods").await;

    db.apply(Value::Null, "Delete", "&force=true").await;
    eventually("the policy to be off again", async || (db.policy().await == "Retain").then_some(()).ok_or(())).await;
    command.signal("KILL").end().await;
    db.apply(Value::Null, "Retain", "&force=true").await;
    db.set.until("to be seen", |set| set["status"]["observedGeneration"] == set["metadata"]["generation"]).await;
    pod.remove_finalizer(SLOW).await;
    t.admin.run(&line).await.prints(&["is ready"]);
    assert_eq!((db.policy().await, bystander.read()), ("Retain".into(), "good".into()));
}

async fn a_user_with_edit_is_told_a_way_that_works(t: Test) {
    let (_pods, _kubelet, user) = (Pods::start(&t), t.kubelet(), t.user().await);
    let db = Database::new(&t, "db", 1).await;
    db.cut("good", "good").await;
    db.write("bad").await;
    let output = user.run(&rollback("statefulset/db --latest")).await.fails(&["PersistentVolumes", "by hand"]);
    for line in output.stderr.lines().filter(|line| line.starts_with("  kubectl ")).flat_map(|line| line.split("&&")) {
        user.run(line.trim().strip_prefix("kubectl ").unwrap()).await.prints(&[]);
    }
    let is_back = |set: &Value| {
        set["status"]["readyReplicas"] == 1 && set["spec"].to_string().contains(r#""whenScaled":"Delete""#)
    };
    db.set.until("to be as it was", is_back).await;
    assert_eq!(db.read().await, "good");
    let saved = t.list(kind::SNAPSHOT).await.remove(0);
    assert_eq!(t.restore("saved", &t.api.handle(&saved)).await.read(), "bad");
}

async fn an_application_is_cloned_and_refreshed_in_another_namespace(t: Test) {
    let staging = Sandbox::new(&t.api, &t.global("staging"), &t.driver).await;
    let _pods = [Pods::start(&t), Pods::start(&staging)];
    let db = Database::new(&t, "db", 1).await;
    let time = db.cut("monday", "Monday").await;
    db.cut("tuesday", "Tuesday").await;
    let production = uids(&t, POD).await;
    let line = format!("volumesnapshot restore statefulset/db --to-namespace {}", staging.namespace);
    let found = async || [holdings(&staging, "data-db-0").await, holdings(&staging, "wal-db-0").await];
    t.admin.run(&format!("{line} --before {time}")).await.prints(&["wal-db-0 created"]);
    assert_eq!(found().await, [["Monday"]; 2]);
    let clone = staging.create(STATEFUL_SET, "db", json!({"spec": db.set.get().await["spec"]})).await;
    clone.until("to be ready", |set| set["status"]["readyReplicas"] == 1).await;

    t.admin.run(&line).await.fails(&["already exists", "--replace"]);
    let line = format!("{line} --from tuesday --replace");
    hold(&t, &line, change_of_set(1)).await.unwrap().kill().await;
    let output = t.admin.run(&format!("volumesnapshot doctor -n {}", staging.namespace)).await.fails(&[]);
    let output = paste(&t.admin, &output.stdout, "finish it", "").await.notes("statefulset/db is ready");
    assert_eq!(found().await, [["Tuesday", "Monday"]; 2]);
    paste(&t.admin, &output.stderr, "swap all members back", "--yes").await;
    assert_eq!(found().await, [["Monday", "Tuesday"]; 2]);
    assert_eq!((uids(&t, POD).await, db.read().await), (production, "Tuesday".into()));
}
