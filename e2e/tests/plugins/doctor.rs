use std::collections::BTreeMap;

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};

use crate::support::*;

pub fn tests() -> Vec<Case> {
    vec![
        shared(a_user_learns_what_concerns_their_namespace),
        shared(a_namespace_narrows_the_report),
        alone(a_sound_cluster_passes_and_leaders_are_counted),
        alone(classes_are_judged_as_their_users_would_pick_them),
        alone(stranded_objects_are_found_and_the_forecast_comes_true),
        alone(many_snapshots_take_pages_not_a_request_each),
        alone(what_nobody_takes_up_or_keeps_failing_is_soon_a_fault),
        alone(crds_are_checked),
    ]
}

pub struct Report(Value);

impl Report {
    /// Also checks what holds for every report.
    pub async fn of(by: &Kubectl, flags: &str) -> Report {
        let output = by.run(&format!("volumesnapshot doctor -o json {flags}")).await;
        let report = Report(output.json());
        assert_eq!(output.code, Some((report.0["faults"] != 0).into()), "{output:?}");
        assert!(report.troubles().all(|finding| finding.text("/remedy/command").starts_with("kubectl ")), "{output:?}");
        by.try_out(report.0.items("/findings").iter().filter_map(|finding| finding.get("remedy"))).await;
        report
    }

    fn troubles(&self) -> impl Iterator<Item = &Value> {
        self.0.items("/findings").iter().filter(|finding| matches!(finding.text("/level"), "fault" | "warning"))
    }

    /// The remedy of such a finding.
    #[track_caller]
    pub fn has(&self, level: &str, check: &str, text: &str) -> &Value {
        let fits = |finding: &&Value| {
            finding["level"] == level && finding["check"] == check && finding.text("/message").contains(text)
        };
        let found = self.0.items("/findings").iter().find(fits);
        &found.unwrap_or_else(|| panic!("no {level} of {check} says {text:?} in {:#}", self.0))["remedy"]
    }

    #[track_caller]
    fn is_clear_of(&self, checks: &[&str]) {
        assert!(self.troubles().all(|finding| !checks.contains(&finding.text("/check"))), "{:#}", self.0);
    }
}

async fn lease(t: &Test, namespace: &str, name: &str, minutes_ago: i64) -> Handle {
    let renewed = format!("{:.6}", Timestamp::now() - SignedDuration::from_mins(minutes_ago));
    let mut lease = e2e::sandbox::manifest(kind::LEASE, namespace, name);
    lease["spec"] = json!({"holderIdentity": "pod-1", "leaseDurationSeconds": 600, "renewTime": renewed});
    t.api.handle(&t.api.apply(&lease).await.unwrap())
}

/// A neighbour's kind, with any fields.
async fn install(t: &Test, group: &str, version: &str, kind: &str) -> Handle {
    let plural = format!("{}s", kind.to_lowercase());
    let mut crd = e2e::sandbox::manifest(kind::CRD, "", &format!("{plural}.{group}"));
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = json!([{"name": version, "served": true, "storage": true, "schema": schema}]);
    crd["spec"] =
        json!({"group": group, "scope": "Cluster", "names": {"kind": kind, "plural": plural}, "versions": versions});
    let crd = t.api.create(crd).await;
    for path in [format!("/apis/{group}/{version}"), format!("/apis/{group}/{version}/{plural}")] {
        eventually("the kind to be served", async || t.api.request(e2e::api::Method::GET, &path, None).await).await;
    }
    crd
}

async fn a_user_learns_what_concerns_their_namespace(t: Test) {
    let user = t.user().await;
    t.ready_snapshot("fine", &t.volume("data").await).await;
    user.run("volumesnapshot doctor --stuck-after 0s")
        .await
        .prints(&["skipped  CRDs: you may not read", "Faults: 0. Warnings: 0."]);
    t.snapshot("bad", &t.object(kind::PVC, "absent")).await.failed("not found").await;
    let report = Report::of(&user, "--stuck-after 0s").await;
    user.follow(report.has("fault", "stuck", "/absent not found")).await;
    assert_eq!(report.troubles().count(), 1);
}

async fn a_sound_cluster_passes_and_leaders_are_counted(t: Test) {
    Report::of(&t.admin, "").await.has("warning", "leader", "The snapshot controller has no lease");
    lease(&t, "kube-system", CONTROLLER_LEASE, 0).await;
    lease(&t, "default", &t.driver.lease(), 0).await;
    t.admin
        .run("volumesnapshot doctor")
        .await
        .prints(&["has a live leader, pod-1 in kube-system", "Faults: 0. Warnings: 0."]);

    lease(&t, "default", CONTROLLER_LEASE, 0).await;
    lease(&t, "default", &t.driver.lease(), 30).await;
    let report = Report::of(&t.admin, "").await;
    report.has("fault", "leader", "several leaders");
    report.has("fault", "leader", &format!("{} has no leader", t.driver.name()));
}

async fn classes_are_judged_as_their_users_would_pick_them(t: Test) {
    let longhorn = Sandbox::over(&t.api, &t.namespace, &t.stage.longhorn);
    longhorn.volume("data").await;
    for name in ["a", "b"] {
        t.class_with(name, json!({"metadata": {"annotations": {IS_DEFAULT_CLASS: "true"}}})).await;
    }
    let report = Report::of(&t.admin, "").await;
    report.has("warning", "classes", "driver.longhorn.io has no snapshot class");
    t.admin.follow(report.has("fault", "classes", "2 default snapshot classes")).await;

    let backup = longhorn.class_with("backup", json!({})).await.name;
    let snap = longhorn.class_with("snap", json!({"parameters": {"type": "snap"}})).await.name;
    let report = Report::of(&t.admin, "").await;
    report.has("note", "cdi", &format!("driver.longhorn.io with class {backup}"));
    report.is_clear_of(&["classes", "cdi", "velero"]);

    let neighbours = [
        install(&t, "cdi.kubevirt.io", "v1beta1", "StorageProfile").await,
        install(&t, "velero.io", "v1", "Backup").await,
    ];
    t.api
        .create(e2e::sandbox::manifest(Kind::new("cdi.kubevirt.io/v1beta1", "StorageProfile"), "", Driver::LONGHORN))
        .await;
    let report = Report::of(&t.admin, "").await;
    t.admin.follow(report.has("warning", "cdi", "makes a backup each time")).await;
    t.admin.follow(report.has("warning", "velero", "no class for driver.longhorn.io")).await;
    let mended = Report::of(&t.admin, "").await;
    mended.has("ok", "cdi", &snap);
    mended.has("ok", "velero", &backup);

    t.admin.follow(mended.has("warning", "longhorn-type", &backup)).await;
    let report = Report::of(&t.admin, "").await;
    report.has("warning", "velero", "lost with the volume");
    report.is_clear_of(&["longhorn-type"]);

    // With only snaps, no class that exists would serve Velero; with only backing images, none would serve CDI either.
    t.admin.follow(report.has("warning", "velero", "lost with the volume")).await;
    for class in [&backup, &snap] {
        t.api.object(kind::CLASS, "", class).patch(json!({"parameters": {"type": "bi"}})).await;
    }
    t.api.object(kind::CLASS, "", &backup).remove().await;
    let report = Report::of(&t.admin, "").await;
    report.is_clear_of(&["longhorn-type"]);
    t.admin.follow(report.has("warning", "cdi", "makes a backing image each time")).await;
    t.admin.follow(report.has("warning", "velero", "backing images are lost with the cluster")).await;

    let slip =
        longhorn.class_with("slip", json!({"driver": "driver.longhorn.oi", "parameters": {"type": "snapshot"}})).await;
    let report = Report::of(&t.admin, "").await;
    t.admin.follow(report.has("warning", "classes", "no such driver as driver.longhorn.oi is known")).await;
    t.admin.follow(Report::of(&t.admin, "").await.has("fault", "longhorn-type", "has type snapshot")).await;
    let mended = slip.get().await;
    assert_eq!([mended.text("/driver"), mended.text("/parameters/type")], [Driver::LONGHORN, "snap"]);
    futures::future::join_all(neighbours.iter().map(Handle::remove)).await;
}

async fn stranded_objects_are_found_and_the_forecast_comes_true(t: Test) {
    let controller = t.stage.deploy().await.unwrap();
    let (volume, longhorn) = (t.volume("data").await, t.using(&t.stage.longhorn).await);
    let [doomed, saved, lost] = [
        t.ready_snapshot("doomed", &volume).await,
        t.ready_snapshot("saved", &volume).await,
        t.ready_snapshot("lost", &volume).await,
    ];
    let handle =
        async |snapshot: &Handle| snapshot.content().await.get().await.text("/status/snapshotHandle").to_owned();
    let [doomed_handle, saved_handle, lost_handle] = [handle(&doomed).await, handle(&saved).await, handle(&lost).await];
    t.import("twin", &lost_handle, "Retain").await.ready().await;
    longhorn.import("inside", "snap://pvc-gone/snapshot-1", "Retain").await.ready().await;
    volume.loses_finalizer(PVC_FINALIZER).await;
    drop(controller);

    doomed.delete().await;
    saved.delete().await;
    lost.patch(json!({"metadata": {"finalizers": null}})).await;
    lost.remove().await;
    volume.add_finalizer(PVC_FINALIZER).await;
    Report::of(&t.admin, "").await.is_clear_of(&["stuck"]);
    let report = Report::of(&t.admin, "--stuck-after 0s").await;
    report.has("fault", "stuck", "/doomed, deleted ");
    report.has("fault", "longhorn-volume", "/inside cannot be restored");
    report.has("warning", "shared-handles", &lost_handle);
    report.has("warning", "pending-deletions", &format!("delete {doomed_handle} on the backend"));
    t.admin.follow(report.has("warning", "pending-deletions", &saved_handle)).await;
    t.admin.follow(report.has("warning", "orphans", "/lost is gone")).await;
    t.admin.follow(report.has("warning", "pinned-claims", "/data is pinned")).await;

    let _controller = t.stage.deploy().await.unwrap();
    doomed.gone().await;
    saved.gone().await;
    assert_eq!(
        t.driver.deleted(&volume.handle).iter().map(|deleted| &deleted.id).collect::<Vec<_>>(),
        [&doomed_handle]
    );
    let report = Report::of(&t.admin, "--stuck-after 0s").await;
    report.is_clear_of(&["stuck", "orphans", "shared-handles", "pinned-claims", "pending-deletions"]);
    t.admin.follow(report.has("note", "orphans", "/saved is gone")).await;
    saved.ready().await;
}

/// `PLUGIN_SNAPSHOTS=10000` runs this at full size, with the default size of a page.
async fn many_snapshots_take_pages_not_a_request_each(t: Test) {
    let full_size = std::env::var("PLUGIN_SNAPSHOTS").ok().map(|count| count.parse::<usize>().unwrap());
    let (count, page) = full_size.map_or((120, 40), |count| (count, 500));
    let seed = async |index| {
        let name = format!("s{index}");
        t.import_content_with(&name, &name, json!({})).await;
        t.import_snapshot_with(&name, json!({})).await;
    };
    futures::stream::iter(0..count).map(seed).buffer_unordered(16).count().await;
    let reader = t.account("reader", "ClusterRoleBinding", "cluster-admin", "list persistentvolumes").await;

    // With every snapshot stuck, doctor looks twice.
    for (line, looks, says) in
        [("list -A", 1, format!("s{} ", count - 1)), ("doctor --stuck-after 0s", 2, format!("Faults: {count}."))]
    {
        let mark = t.stage.cluster.audit.mark();
        let output = reader.run(&format!("volumesnapshot {line} --chunk-size {page}")).await;
        assert!(output.stdout.contains(&says), "{output:?}");
        let pages = looks * count.div_ceil(page);
        let tally = async || {
            let mut tally = BTreeMap::<_, usize>::new();
            for request in t.stage.cluster.audit.since(mark).into_iter().filter(|request| request.account == "reader") {
                assert!(!request.is_write(), "{request}");
                *tally.entry(request.resource).or_default() += 1;
            }
            let is_whole = ["volumesnapshots", "volumesnapshotcontents"]
                .iter()
                .all(|resource| tally.get(*resource) == Some(&pages));
            if is_whole { Ok(tally) } else { Err(tally) }
        };
        let tally = eventually("one request a page", tally).await;
        let requests: usize = tally.values().sum();
        assert!(requests <= 2 * pages + 40, "{tally:?}");
        if full_size.is_some() {
            println!("{line}: {requests} requests, {tally:?}");
        }
    }
}

async fn crds_are_checked(t: Test) {
    let crd = |plural: &str, group: &str| t.api.object(kind::CRD, "", &format!("{plural}.{group}.storage.k8s.io"));
    let (classes, group_classes) =
        (crd("volumesnapshotclasses", "snapshot"), crd("volumegroupsnapshotclasses", "groupsnapshot"));
    classes.patch(json!({"metadata": {"annotations": {"helm.sh/resource-policy": null}}})).await;
    t.admin.follow(Report::of(&t.admin, "").await.has("warning", "crds", "may prune")).await;
    Report::of(&t.admin, "").await.is_clear_of(&["crds"]);

    t.class.add_finalizer("example.com/keep").await;
    classes.delete().await;
    let retire = |crd: &mut Value| {
        for version in crd["spec"]["versions"].as_array_mut().unwrap() {
            version["served"] = (version["name"] == "v1beta1").into();
        }
    };
    group_classes.try_update(retire).await.unwrap();
    let report = Report::of(&t.admin, "").await;
    report.has("fault", "crds", "is being deleted");
    report.has("warning", "crds", "does not serve v1 or v1beta2");

    t.class.remove_finalizer("example.com/keep").await;
    classes.gone().await;
    Report::of(&t.admin, "").await.has(
        "fault",
        "crds",
        "volumesnapshotclasses.snapshot.storage.k8s.io is not installed",
    );
    t.stage.cluster.install_crds(Crds::from_env(), true).await.unwrap();
}

async fn a_namespace_narrows_the_report(t: Test) {
    t.snapshot("bad", &t.object(kind::PVC, "absent")).await.failed("not found").await;
    t.using(&t.stage.longhorn).await.import("inside", "snap://pvc-gone/snapshot-2", "Retain").await.ready().await;
    let here = Report::of(&t.admin, &format!("-n {}", t.namespace)).await;
    here.has("fault", "stuck", "/absent not found");
    here.has("fault", "longhorn-volume", "/inside cannot be restored");
    Report::of(&t.admin, "-n kube-public").await.is_clear_of(&[
        "stuck",
        "longhorn-volume",
        "orphans",
        "shared-handles",
    ]);
}

/// It waits out the 30 s that doctor allows, and meanwhile checks the announced time of a retry against the driver.
async fn what_nobody_takes_up_or_keeps_failing_is_soon_a_fault(t: Test) {
    let pair = Deployment::builder(&t.stage.cluster, Mode::Pair, &[&t.driver]);
    let pair = pair.sidecar_flags(&["--retry-interval-start=20s"]).start().await.unwrap();
    let (failing, slow, user) = (t.volume("failing").await, t.volume("slow").await, t.user().await);
    t.driver.keep_unready(&slow.handle);
    t.snapshot("uploading", &slow).await.until("to be cut", |found| found["status"]["creationTime"].is_string()).await;
    t.import_content_with("unserved", "h", json!({"spec": {"driver": Driver::LONGHORN}})).await;
    t.import_snapshot_with("unserved", json!({})).await.content().await;
    let refusal = t.driver.on(Rpc::Create, &failing.handle, Act::fail(Code::Internal, "pool is full"));
    let snapshot = t.snapshot("failing", &failing).await;
    snapshot.failed("pool is full").await;
    pair.controller().kill();
    let start = Timestamp::now();
    t.snapshot("untouched", &slow).await;

    snapshot.event("SnapshotRetryScheduled").await;
    let next = user.run("volumesnapshot explain failing -o json").await.json()["nextTry"].take();
    t.admin.run("volumesnapshot explain failing").await.prints(&["pool is full", "The next try is in "]);
    let early = Report::of(&t.admin, "").await;
    if Timestamp::now().duration_since(start) < SignedDuration::from_secs(25) {
        assert!(early.troubles().all(|finding| !finding.text("/object").ends_with("/untouched")), "{:#}", early.0);
    }
    let called = async || if refusal.hits() > 1 { Ok(Timestamp::now()) } else { Err("no second call") };
    let called = eventually("the next try", called).await;
    let announced: Timestamp = next.text("/at").parse().unwrap();
    assert!(next["announced"] == true && announced > start + SignedDuration::from_secs(10), "{next}");
    assert!(announced <= called + SignedDuration::from_secs(2), "{next}, but the call came at {called}");

    until("30 s to pass", || Timestamp::now().duration_since(start) > SignedDuration::from_secs(32)).await;
    for by in [&t.admin, &user] {
        let report = Report::of(by, "").await;
        report.has("fault", "stuck", "/untouched, created");
        report.has("fault", "stuck", "pool is full");
        assert!(report.troubles().all(|finding| !finding.text("/object").ends_with("/uploading")), "{:#}", report.0);
    }
    let report = Report::of(&t.admin, "--stuck-after 30s").await;
    report.has("warning", "stuck", "/uploading, created");
    Report::of(&t.admin, "").await.has("fault", "stuck", "Nothing has acted on");
}
