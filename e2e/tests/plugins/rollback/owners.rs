//! A PVC that is made again is the same PVC to its owners and managers, and no less protected.

use super::*;

pub fn tests() -> Vec<Case> {
    vec![
        shared(an_owner_that_has_gone_meanwhile_is_not_written_back),
        shared(an_owner_that_goes_while_it_is_written_back_takes_no_data_along),
        shared(a_retained_volume_is_replaced_by_a_retained_one),
        shared(what_is_changed_between_a_kill_and_the_rerun_stays),
        shared(flux_syncs_after_a_rollback_an_undo_and_a_restore),
        shared(a_manifest_that_names_the_volume_needs_force),
        shared(helm_upgrades_and_rolls_back_afterwards),
        shared(an_ephemeral_pvc_is_refused_and_named_where_it_would_go),
    ]
}

fn stateful_set() -> Value {
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    json!({"spec": {
        "selector": {"matchLabels": {"app": "db"}},
        "template": {"metadata": {"labels": {"app": "db"}}, "spec": {"containers": pod_spec("")["containers"]}},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": merged(claim, json!({"storageClassName": Driver::NAME}))}],
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
    }})
}

/// The PVC `data-NAME-0` of a StatefulSet that owns it and is scaled down.
async fn owned_by_a_set(t: &Test, name: &str) -> (Handle, String) {
    let (set, claim) = (t.create(STATEFUL_SET, name, stateful_set()).await, format!("data-{name}-0"));
    let volume = t.bound(&t.object(kind::PVC, &claim)).await;
    volume.until("to be owned", |claim| !claim.items("/metadata/ownerReferences").is_empty()).await;
    change(t, &volume).await;
    set.patch(json!({"spec": {"replicas": 0}})).await;
    t.object(POD, &format!("{name}-0")).gone().await;
    (set, claim)
}

/// As people edit what cannot be changed in a StatefulSet.
async fn make_again(t: &Test, set: &Handle) {
    t.admin.run(&format!("delete statefulset/{} --cascade=orphan", set.name)).await.prints(&[]);
    t.create(STATEFUL_SET, &set.name, merged(stateful_set(), json!({"spec": {"replicas": 0}}))).await;
}

async fn an_owner_that_has_gone_meanwhile_is_not_written_back(t: Test) {
    for (name, how, expected) in [("one", "--abort", &["B"][..]), ("two", "--to data-two-0-a", &["A", "B"])] {
        let (set, claim) = owned_by_a_set(&t, name).await;
        hold_in_the_gap(&t, &rollback(&format!("{claim} --to {claim}-a"))).await.kill().await;
        make_again(&t, &set).await;
        t.admin.run(&rollback(&format!("{claim} {how}"))).await.prints(&[]).notes("has been deleted since");
        assert_eq!(t.object(kind::PVC, &claim).get().await["metadata"]["ownerReferences"], Value::Null);
        assert_eq!(holdings(&t, &claim).await, expected);
    }
}

async fn an_owner_that_goes_while_it_is_written_back_takes_no_data_along(t: Test) {
    let (set, claim) = owned_by_a_set(&t, "db").await;
    let (name, mut patches) = (claim.clone(), 0..);
    let is_it = move |it: &Request| it.is(Verb::Change, kind::PVC) && it.name == name && patches.next() == Some(1);
    let held = hold(&t, &rollback(&format!("{claim} --to {claim}-a")), is_it).await.unwrap();
    make_again(&t, &set).await;
    held.release().await.prints(&["rolled back"]);
    assert_eq!(t.object(kind::PVC, &claim).get().await["metadata"]["ownerReferences"], Value::Null);
    assert_eq!(holdings(&t, &claim).await, ["A", "B"]);
}

async fn retain(t: &Test, volume: &Volume) {
    t.api
        .object(kind::PV, "", &volume.handle)
        .patch(json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}))
        .await;
}

/// Deletes the PVC, and returns what its volume holds once Kubernetes has dealt with that.
async fn outlasting(t: &Test, claim: &Handle) -> String {
    let volume = t.bound(claim).await;
    claim.remove().await;
    let pv = t.api.object(kind::PV, "", &volume.handle);
    let pv = eventually("its release", async || match pv.try_get().await.unwrap() {
        Some(pv) if pv["status"]["phase"] == "Bound" => Err(pv),
        pv => Ok(pv.unwrap_or_default()),
    });
    assert_eq!(pv.await["spec"]["persistentVolumeReclaimPolicy"], "Retain");
    volume.read()
}

async fn a_retained_volume_is_replaced_by_a_retained_one(t: Test) {
    let volume = changed(&t, "data", json!({})).await;
    retain(&t, &volume).await;
    t.admin.run(&rollback("data --to data-a")).await.prints(&[]);
    assert_eq!(outlasting(&t, &volume).await, "A");

    let volume = changed(&t, "logs", json!({})).await;
    t.admin.run(&rollback("logs --to logs-a")).await.prints(&[]);
    retain(&t, &t.bound(&volume).await).await;
    t.admin.run(&rollback("logs --undo")).await.prints(&[]);
    assert_eq!(outlasting(&t, &volume).await, "B");
}

async fn what_is_changed_between_a_kill_and_the_rerun_stays(t: Test) {
    let (volume, line) = (changed(&t, "data", json!({})).await, rollback("data --to data-a"));
    let old = volume.handle.clone();
    hold(&t, &line, move |request| request.name == old).await.unwrap().kill().await;
    retain(&t, &volume).await;
    volume.patch(json!({"metadata": {"labels": {"backup": "daily"}}})).await;
    t.admin.run(&line).await.prints(&[]);
    assert_eq!(volume.get().await["metadata"]["labels"], json!({"backup": "daily"}));
    assert_eq!(outlasting(&t, &volume).await, "A");
    assert_eq!(outlasting(&t, &t.api.handle(&t.list(kind::PVC).await[0])).await, "B");
}

async fn flux_syncs_after_a_rollback_an_undo_and_a_restore(t: Test) {
    let applied = t.applied("data", json!({"metadata": {"labels": {"app": "db"}}})).await;
    change(&t, &t.bound(&applied.handle).await).await;
    for how in ["--to data-a", "--undo"] {
        t.admin.run(&rollback(&format!("data {how}"))).await.prints(&[]);
        applied.is_still_managed(&t.api).await;
        let synced = applied.sync(&t.api).await.unwrap();
        assert!(synced.annotation("snapshot-controller/kept-claim").is_some(), "{synced}");
    }
    applied.handle.remove().await;
    t.admin.run(&format!("volumesnapshot restore data-a --storage-class {} --wait", Driver::NAME)).await.prints(&[]);
    applied.sync(&t.api).await.unwrap();
}

async fn a_manifest_that_names_the_volume_needs_force(t: Test) {
    let volume = changed(&t, "data", json!({})).await;
    let pinned = json!({"spec": {"volumeName": volume.handle}});
    let pinned = merged(e2e::sandbox::manifest(kind::PVC, &t.namespace, "data"), pinned);
    t.api.apply(&pinned).await.unwrap();
    t.admin.run(&rollback("data --to data-a")).await.fails(&["e2e sets spec.volumeName", "--force"]);
    assert_eq!(holdings(&t, "data").await, ["B"]);
    t.admin.run(&rollback("data --to data-a --force")).await.prints(&[]).notes("change the manifest");
    assert_eq!(holdings(&t, "data").await, ["A", "B"]);
}

async fn helm_upgrades_and_rolls_back_afterwards(t: Test) {
    let release = t.release("data", Driver::NAME).await;
    change(&t, &t.bound(&release.claim).await).await;
    t.admin.run(&rollback("data --to data-a")).await.prints(&[]);
    release.deploy(2).await;
    release.helm("rollback", &[]).await;
    assert_eq!(holdings(&t, "data").await, ["A", "B"]);
}

async fn an_ephemeral_pvc_is_refused_and_named_where_it_would_go(t: Test) {
    changed(&t, "data", json!({})).await;
    let claim = json!({"spec": t.object(kind::PVC, "data").get().await["spec"]});
    let claim = merged(claim, json!({"spec": {"volumeName": null}}));
    let mut spec = pod_spec("data");
    spec["volumes"].as_array_mut().unwrap().push(json!({"name": "work", "ephemeral": {"volumeClaimTemplate": claim}}));
    t.create(POD, "job", json!({"spec": spec})).await;
    change(&t, &t.bound(&t.object(kind::PVC, "job-work")).await).await;

    let output = t.admin.run(&rollback("job-work --latest --force")).await.fails(&["belongs to Pod job"]);
    assert!(!output.stderr.contains("kubectl delete"), "{output:?}");
    paste(&t.admin, &output.stderr, "into another PVC", "").await;
    assert_eq!(t.bound(&t.object(kind::PVC, "job-work-copy")).await.read(), "A");
    t.admin.run(&rollback("data --latest")).await.fails(&["Delete the pod, which deletes the ephemeral PVC job-work"]);
}
