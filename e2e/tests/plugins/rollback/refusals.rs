//! A refusal exits 1 and changes nothing.

use super::*;

pub fn tests() -> Vec<Case> {
    vec![
        shared(pods_are_named_with_the_commands_that_stop_them),
        shared(what_does_not_fit_is_refused_even_with_force),
        shared(missing_rights_and_quota_are_found_before_the_first_write),
    ]
}

async fn refused(t: &Test, by: &Kubectl, line: &str, words: &[&str]) -> Output {
    let look = async || {
        let mut volumes = t.api.list(kind::PV, "").await;
        volumes.retain(|volume| volume["spec"]["claimRef"]["namespace"] == t.namespace);
        (t.list(kind::PVC).await, t.list(POD).await, volumes)
    };
    let before = look().await;
    let output = by.run(line).await.fails(words);
    assert_eq!((output.code, look().await), (Some(1), before));
    output
}

async fn pods_are_named_with_the_commands_that_stop_them(t: Test) {
    changed(&t, "data", json!({})).await;
    let spec = json!({"spec": {
        "selector": {"matchLabels": {"app": "db"}},
        "template": {"metadata": {"labels": {"app": "db"}}, "spec": pod_spec("data")},
        "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"},
    }});
    let set = t.create(STATEFUL_SET, "db", spec).await;
    let pod = t.object(POD, "db-0");
    pod.until("to be made", |_| true).await;
    let ended = t.create(POD, "migration", json!({"spec": pod_spec("data")})).await;
    ended.patch_status(json!({"phase": "Succeeded"})).await;

    let output = refused(&t, &t.admin, &rollback("data --to data-a --force"), &["used by pod db-0, migration"]).await;
    assert!(output.stderr.find("keep its PVCs") < output.stderr.find("Scale it down"), "{output:?}");
    for advice in ["keep its PVCs", "Scale it down", "Delete the pod"] {
        paste(&t.admin, &output.stderr, advice, "").await;
    }
    let spec = &set.get().await["spec"];
    assert_eq!(
        (&spec["replicas"], spec.text("/persistentVolumeClaimRetentionPolicy/whenScaled")),
        (&json!(0), "Retain")
    );
    pod.gone().await;
    refused(&t, &t.admin, "volumesnapshot rollback data --to data-a --no-verify </dev/null", &["pass --yes"]).await;
    t.admin.run(&rollback("data --to data-a")).await.prints(&[]);
}

async fn what_does_not_fit_is_refused_even_with_force(t: Test) {
    let volume = changed(&t, "data", json!({})).await;
    changed(&t, "raw", json!({"spec": {"volumeMode": "Block"}})).await;
    let other = changed(&t, "other", json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}})).await;
    t.claim_with("unbound", json!({"spec": {"storageClassName": ""}})).await;
    let _slow = t.driver.keep_unready(&other.handle);
    t.snapshot("slow", &other).await.until("to be cut", |it| it["status"]["creationTime"].is_string()).await;
    for (words, why) in [
        ("data --to other-a", "is of PVC other; --force"),
        ("data --to raw-a --force", "is of a Block volume"),
        ("data --to slow --force", "is not ready"),
        ("data --to data-b", "Did you mean data-a?"),
        ("date --to data-a --force", "Did you mean data?"),
        ("unbound --to data-a --force", "is not bound"),
        ("other --to other-a --force", "a snapshot or a clone of"),
        ("data --to data-a --storage-class driver.longhorn.io", "cannot restore a snapshot of"),
        ("data --undo", "has not been rolled back"),
        ("data --abort", "no rollback of"),
    ] {
        refused(&t, &t.admin, &rollback(words), &[why]).await;
    }
    t.admin.run(&rollback("data --to other-a --force")).await.prints(&["(2Gi)"]);
    assert_eq!(holdings(&t, "data").await, ["A", "B"]);

    t.api.object(kind::PV, "", &t.bound(&volume).await.handle).delete().await;
    refused(&t, &t.admin, &rollback("data --to data-a"), &["the volume of", "is being deleted"]).await;
}

async fn missing_rights_and_quota_are_found_before_the_first_write(t: Test) {
    t.ready_group(&t.admin).await;
    // The controller's release of the sources must not pass for a change that the command made.
    for name in ["a", "b"] {
        t.object(kind::PVC, name).loses_finalizer(PVC_FINALIZER).await;
    }
    let line = rollback("--to vgs/g");
    refused(&t, &t.user().await, &line, &["PersistentVolumes", "forbidden"]).await;
    let rules = json!({"rules": [
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "create"]},
        {"apiGroups": [""], "resources": ["persistentvolumes", "persistentvolumeclaims"], "verbs": ["patch"]},
    ]});
    let role = t.create_global(Kind::new("rbac.authorization.k8s.io/v1", "ClusterRole"), "almost", rules).await;
    let almost = t.account("almost", "ClusterRoleBinding", &role.name, "patch persistentvolumes").await;
    refused(&t, &almost, &line, &["cannot delete", "persistentvolumeclaims"]).await;

    // Room for one more, where the group needs two.
    let hard = json!({"requests.storage": "3Gi"});
    let quota = t.create(Kind::new("v1", "ResourceQuota"), "storage", json!({"spec": {"hard": hard}})).await;
    quota.until("to be counted", |quota| quota["status"]["used"]["requests.storage"] == "2Gi").await;
    refused(&t, &t.admin, &line, &["ResourceQuota storage has no room for 2 more"]).await;
}
