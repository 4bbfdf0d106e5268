//! `rollback` against the real binder. With no kubelet here, it runs with `--no-verify`.

mod applications;
mod held;
mod interrupted;
mod owners;
mod refusals;
mod reruns;
mod volumes;

use e2e::api::kind::{POD, STATEFUL_SET};
use e2e::proxy::{Request, Verb};
pub use held::{hold, hold_in_the_gap, kill_before, try_hold};

use crate::support::*;

const ROLE: &str = "snapshot-controller/role";
const PREVIOUS_UIDS: &str = "snapshot-controller/previous-claim-uids";

pub fn tests() -> Vec<Case> {
    let own = [
        shared(the_pvc_goes_back_and_an_undo_keeps_what_was_written_since),
        shared(the_latest_snapshot_is_the_last_ready_one_of_that_pvc),
        shared(no_member_of_a_group_is_swapped_before_all_are_restored),
        shared(a_restore_that_fails_or_takes_too_long_leaves_the_pvc_untouched),
        shared(a_longhorn_snap_is_restored_at_its_volumes_size_and_named_before_it_dies),
        shared(a_data_volume_is_marked_as_populated),
    ];
    let others =
        [applications::tests, refusals::tests, interrupted::tests, owners::tests, reruns::tests, volumes::tests];
    own.into_iter().chain(others.into_iter().flat_map(|tests| tests())).collect()
}

pub fn rollback(words: &str) -> String {
    format!("volumesnapshot rollback {words} --yes --no-verify")
}

/// A PVC that held "A" for the snapshot `NAME-a`, and holds "B" now.
pub async fn changed(t: &Test, name: &str, changes: Value) -> Volume {
    let volume = t.volume_with(name, changes).await;
    change(t, &volume).await;
    volume
}

async fn change(t: &Test, volume: &Volume) {
    volume.write("A");
    t.settled(&t.snapshot(&format!("{}-a", volume.name), volume).await).await;
    volume.write("B");
}

/// What the PVC `name` holds, and then what the other PVCs hold whose names start with it. It also checks that each
/// volume ends as it began: bound, with the policy `Delete`, and with nothing of ours on it.
pub async fn holdings(t: &Sandbox, name: &str) -> Vec<String> {
    let mut found = Vec::new();
    for claim in t.list(kind::PVC).await {
        if claim.name() == name || claim.name().starts_with(&format!("{name}-")) {
            let volume = t.bound(&t.api.handle(&claim)).await;
            let pv = t.api.object(kind::PV, "", &volume.handle).get().await;
            assert_eq!(pv["spec"]["claimRef"]["uid"], claim.uid(), "{pv}");
            assert_eq!(pv["spec"]["persistentVolumeReclaimPolicy"], "Delete", "{pv}");
            assert!(
                pv["metadata"]["labels"].is_null() && pv.annotation("snapshot-controller/rollback").is_none(),
                "{pv}"
            );
            assert_eq!(claim["metadata"]["labels"][ROLE].as_str(), (claim.name() != name).then_some("kept"), "{claim}");
            found.push(volume.read());
        }
    }
    found
}

/// Runs the command that `output` offers under a line that contains `advice`.
pub async fn paste(by: &Kubectl, output: &str, advice: &str, more: &str) -> Output {
    let command = output.lines().skip_while(|line| !line.contains(advice)).nth(1);
    let command = command.and_then(|line| line.trim().strip_prefix("kubectl "));
    by.run(&format!("{} {more}", command.unwrap_or_else(|| panic!("no {advice:?} in {output}")))).await.prints(&[])
}

fn pod_spec(claim: &str) -> Value {
    json!({
        "containers": [{"name": "main", "image": "app"}],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}],
    })
}

async fn owner(handle: &Handle) -> Value {
    let object = handle.get().await;
    json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "name": object.name(), "uid": object.uid()})
}

async fn the_pvc_goes_back_and_an_undo_keeps_what_was_written_since(t: Test) {
    let set = owner(&t.secret("owner", json!({})).await).await;
    let pod = owner(&t.create(POD, "unrelated", json!({"spec": pod_spec("other")})).await).await;
    let metadata = json!({"labels": {"app": "db"}, "annotations": {"team": "shop"}, "ownerReferences": [set, pod]});
    let volume = changed(&t, "data", json!({"metadata": metadata})).await;
    let first = volume.get().await;

    t.admin
        .run("volumesnapshot rollback data --to data-a --no-verify --dry-run")
        .await
        .prints(&["1. Restore", "3. Keep"]);
    assert_eq!(volume.get().await, first);
    let aimed = format!("--context={}", t.admin.config().text("/current-context"));
    let output = t.admin.run(&rollback(&format!("pvc/data --to vs/data-a {aimed}"))).await;
    let output = output.prints(&["persistentvolumeclaim/data rolled back to data-a\n", &aimed]);
    assert_eq!(holdings(&t, "data").await, ["A", "B"]);
    let [second, kept] = &t.list(kind::PVC).await[..] else { panic!("there should be two PVCs") };
    assert_eq!(second["metadata"]["labels"], json!({"app": "db"}));
    assert_eq!(second["metadata"]["ownerReferences"], json!([set]));
    assert_eq!([second.annotation("team"), second.annotation(PREVIOUS_UIDS)], [Some("shop"), Some(first.uid())]);
    assert_eq!(kept["metadata"]["labels"], json!({ROLE: "kept"}));
    assert!(kept.annotation("team").is_none() && kept["metadata"]["ownerReferences"].is_null(), "{kept}");

    t.bound(&volume).await.write("C");
    let output = paste(&t.admin, &output.stdout, "swap the two back", "--yes").await;
    assert_eq!(holdings(&t, "data").await, ["B", "C"]);
    assert_eq!(volume.get().await.annotation(PREVIOUS_UIDS), Some(&*format!("{},{}", first.uid(), second.uid())));

    paste(&t.admin, &output.stdout, "discard", "").await;
    t.api.object(kind::PV, "", second.text("/spec/volumeName")).gone().await;
    t.admin.run(&rollback("data --undo")).await.fails(&["earlier volume", "not found"]);
    assert_eq!(holdings(&t, "data").await, ["B"]);
}

async fn the_latest_snapshot_is_the_last_ready_one_of_that_pvc(t: Test) {
    let volume = changed(&t, "data", json!({})).await;
    t.settled(&t.snapshot("between", &volume).await).await;
    volume.write("C");
    t.ready_snapshot("of-another", &t.volume("other").await).await;
    let unready = json!({"spec": {"volumeSnapshotClassName": "absent"}});
    t.snapshot_with("failed", &volume, unready).await.failed("absent").await;

    t.admin.run("volumesnapshot restore pvc/data --to pvc/copy --wait").await.prints(&[]).notes("is between");
    assert_eq!(t.bound(&t.object(kind::PVC, "copy")).await.read(), "B");
    t.admin.run(&rollback("data --latest")).await.prints(&["rolled back to between"]);
    assert_eq!(holdings(&t, "data").await, ["B", "C"]);
    t.admin.run(&rollback("copy --latest")).await.fails(&["has no ready snapshot"]);
}

async fn no_member_of_a_group_is_swapped_before_all_are_restored(t: Test) {
    t.ready_group(&t.admin).await;
    let [a, b] = [t.bound(&t.object(kind::PVC, "a")).await, t.bound(&t.object(kind::PVC, "b")).await];
    let cut = a.read();
    [&a, &b].iter().for_each(|volume| volume.write("since"));
    let slow = t.driver.on(Rpc::Restore, &t.driver.snapshots(&b.handle)[0].id, Act::fail(Code::Unavailable, "busy"));
    let uid = a.get().await.uid().to_owned();
    t.admin.run(&rollback("--to vgs/g --timeout 2s")).await.fails(&["timed out", "No PVC of yours has been touched"]);
    assert_eq!(a.get().await.uid(), uid);

    slow.end();
    t.admin.run(&rollback("--to vgs/g")).await.prints(&["/a rolled back", "/b rolled back"]);
    assert_eq!([holdings(&t, "a").await, holdings(&t, "b").await], [[cut.as_str(), "since"]; 2]);
    t.object(kind::GROUP, "g").remove().await;
    t.admin.run(&rollback("--to vgs/g --undo")).await.prints(&[]);
    assert_eq!([holdings(&t, "a").await, holdings(&t, "b").await], [["since", cut.as_str()]; 2]);
}

async fn a_restore_that_fails_or_takes_too_long_leaves_the_pvc_untouched(t: Test) {
    let volume = changed(&t, "data", json!({})).await;
    let before = volume.get().await;
    // Nothing schedules pods here.
    let output = t.admin.run("volumesnapshot rollback data --to data-a --yes --timeout 2s").await.fails(&["timed out"]);
    paste(&t.admin, &output.stderr, "Take it back", "--yes").await;
    assert_eq!((holdings(&t, "data").await, t.list(POD).await), (vec!["B".into()], vec![]));

    t.driver.lose_snapshot(&t.driver.snapshots(&volume.handle)[0].id);
    t.admin.run(&rollback("data --to data-a")).await.fails(&["NotFound", "No PVC of yours has been touched"]);
    assert_eq!(t.list(kind::PVC).await, [before]);
}

async fn a_longhorn_snap_is_restored_at_its_volumes_size_and_named_before_it_dies(t: Test) {
    let longhorn = t.using(&t.stage.longhorn).await;
    let volume = longhorn.volume("data").await;
    longhorn.settled(&longhorn.snapshot("nightly", &volume).await).await;
    let expanded = json!({"capacity": {"storage": "3Gi"}});
    let pv = t.api.object(kind::PV, "", &volume.handle);
    pv.patch(json!({"spec": expanded})).await;
    volume.patch_status(expanded).await;

    let restore = "volumesnapshot restore nightly --to copy --dry-run=server -o json";
    assert_eq!(t.admin.run(restore).await.json().text("/spec/resources/requests/storage"), "3Gi");
    t.admin.run(&format!("{restore} --size 4Gi")).await.fails(&["only at 3Gi"]);
    let output = t.admin.run(&rollback("data --to nightly")).await.prints(&["(3Gi)", "keeps inside it, nightly:"]);
    paste(&t.admin, &output.stdout, "discard", "").await;
    pv.gone().await;
    t.admin.run(&rollback("data --to nightly")).await.fails(&["Longhorn volume", "which is gone"]);
}

async fn a_data_volume_is_marked_as_populated(t: Test) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({"spec": {
        "group": "cdi.kubevirt.io",
        "scope": "Namespaced",
        "names": {"kind": "DataVolume", "plural": "datavolumes"},
        "versions": [{"name": "v1beta1", "served": true, "storage": true, "schema": schema}],
    }});
    t.api.create(merged(e2e::sandbox::manifest(kind::CRD, "", "datavolumes.cdi.kubevirt.io"), spec)).await;
    let data_volumes = Kind::new("cdi.kubevirt.io/v1beta1", "DataVolume");
    eventually("the CRD to be served", async || t.api.try_list(data_volumes, "").await).await;
    let data_volume = t.create(data_volumes, "disk", json!({"status": {"phase": "ImportInProgress"}})).await;
    let annotations =
        json!({"cdi.kubevirt.io/storage.import.endpoint": "image", "cdi.kubevirt.io/storage.contentType": "kubevirt"});
    let source = json!({"apiGroup": "cdi.kubevirt.io", "kind": "VolumeImportSource", "name": "image"});
    let metadata = json!({"annotations": annotations, "ownerReferences": [owner(&data_volume).await]});
    let volume = t.claim_with("disk", json!({"metadata": metadata, "spec": {"dataSourceRef": source}})).await;
    let volume = t.bound(&volume).await;
    change(&t, &volume).await;

    t.admin.run(&rollback("disk --to disk-a")).await.fails(&["DataVolume disk", "has not finished"]);
    data_volume.patch(json!({"status": {"phase": "Succeeded"}})).await;
    t.admin.run(&rollback("disk --to disk-a")).await.prints(&[]);
    assert_eq!(holdings(&t, "disk").await, ["A", "B"]);
    assert_eq!(data_volume.get().await.annotation("cdi.kubevirt.io/storage.prePopulated"), Some("disk"));
    let claim = volume.get().await;
    let of_cdi = ["import.endpoint", "contentType", "populatedFor"]
        .map(|key| claim.annotation(&format!("cdi.kubevirt.io/storage.{key}")));
    assert_eq!(of_cdi, [None, Some("kubevirt"), Some("disk")]);
    assert!(claim["spec"]["dataSourceRef"].is_null() && claim["spec"]["dataSource"].is_null(), "{claim}");
}
