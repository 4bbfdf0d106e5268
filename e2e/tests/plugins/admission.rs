//! What we make fits the rules of its namespace and of its class.

use e2e::api::kind::{POD, STATEFUL_SET};

use crate::rollback::{changed, holdings, paste, rollback};
use crate::support::*;

const POLICIES: &str = "admissionregistration.k8s.io/v1";

pub fn tests() -> Vec<Case> {
    vec![
        shared(the_pod_runs_as_the_container_that_mounts_the_volume),
        shared(labels_and_resources_satisfy_a_policy),
        shared(an_operator_is_named_before_its_workload_is_scaled),
        shared(secrets_are_named_as_for_the_source_or_refused_first),
        shared(a_quota_of_an_exabyte_has_room),
    ]
}

fn meshed_set() -> Value {
    let as_user = |name: &str, uid: u32| json!({"name": name, "image": name, "securityContext": {"runAsUser": uid}});
    let app = merged(as_user("app", 999), json!({"volumeMounts": [{"name": "files", "mountPath": "/files"}]}));
    let volumes = json!([{"name": "files", "persistentVolumeClaim": {"claimName": "data"}}]);
    let pod = json!({"containers": [as_user("proxy", 1337), app], "volumes": volumes});
    let labels = json!({"app": "db"});
    json!({"spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}})
}

/// The pod of a `verify` that is then interrupted.
async fn helper_pod(t: &Test, flags: &str) -> Value {
    let running = t.admin.start(&format!("volumesnapshot verify data-a {flags}"));
    running.notes("has not been scheduled").await;
    let pod = t.list(POD).await.into_iter().find(|pod| pod.name().contains("scratch")).unwrap();
    running.signal("INT").end().await;
    pod
}

async fn the_pod_runs_as_the_container_that_mounts_the_volume(t: Test) {
    changed(&t, "data", json!({})).await;
    t.create(STATEFUL_SET, "db", meshed_set()).await;
    assert_eq!(helper_pod(&t, "").await["spec"]["securityContext"]["runAsUser"], 999);
}

async fn labels_and_resources_satisfy_a_policy(t: Test) {
    changed(&t, "data", json!({"metadata": {"labels": {"team": "shop"}}})).await;
    let resources = ["pods", "persistentvolumeclaims"];
    let rules = json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": resources}]);
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": t.namespace}});
    let policy = json!({"spec": {
        "matchConstraints": {"resourceRules": rules, "namespaceSelector": here},
        "validations": [{"expression": "'team' in object.metadata.labels", "message": "name a team"}],
    }});
    let policy = t.create_global(Kind::new(POLICIES, "ValidatingAdmissionPolicy"), "teams", policy).await;
    let binding = json!({"spec": {"policyName": policy.name, "validationActions": ["Deny"]}});
    t.create_global(Kind::new(POLICIES, "ValidatingAdmissionPolicyBinding"), "teams", binding).await;
    let hard = json!({"spec": {"hard": {"limits.memory": "1Gi"}}});
    let quota = t.create(Kind::new("v1", "ResourceQuota"), "memory", hard).await;
    quota.until("to be counted", |quota| quota["status"]["used"].is_object()).await;
    let refused = async || t.admin.run(&rollback("data --to data-a --dry-run")).await.success().err().ok_or(());
    eventually("the policy to hold", refused).await.fails(&["name a team"]);

    let pod = helper_pod(&t, "--labels team=shop --annotations cost=a,b --limits memory=64Mi").await;
    assert_eq!((pod.annotation("cost"), pod.text("/spec/containers/0/resources/limits/memory")), (Some("a,b"), "64Mi"));
    let _kubelet = t.kubelet();
    let output = t.admin.run("volumesnapshot rollback data --to data-a --yes --labels team=shop").await.prints(&[]);
    paste(&t.admin, &output.stdout, "swap the two back", "--yes").await;
    assert_eq!(holdings(&t, "data").await, ["B", "A"]);
}

async fn an_operator_is_named_before_its_workload_is_scaled(t: Test) {
    changed(&t, "data", json!({})).await;
    let cluster = t.secret("postgres", json!({})).await.get().await;
    let owner =
        json!({"apiVersion": "v1", "kind": "Secret", "name": "postgres", "uid": cluster.uid(), "controller": true});
    t.create(STATEFUL_SET, "db", merged(meshed_set(), json!({"metadata": {"ownerReferences": [owner]}}))).await;
    t.object(POD, "db-0").until("to be made", |_| true).await;
    let output = t.admin.run(&rollback("data --to data-a")).await.fails(&["The operator of Secret postgres"]);
    assert!(output.stderr.find("The operator") < output.stderr.find("Scale it down"), "{output:?}");
    paste(&t.admin, &output.stderr, "The operator", "").await;
}

async fn secrets_are_named_as_for_the_source_or_refused_first(t: Test) {
    let class = async |name: &str, secret: &str| {
        let parameters = json!({
            "csi.storage.k8s.io/node-stage-secret-name": secret,
            "csi.storage.k8s.io/node-stage-secret-namespace": "${pvc.namespace}",
        });
        json!({"spec": {"storageClassName": t.storage_class(name, json!({"parameters": parameters})).await}})
    };
    let keyed =
        merged(class("keyed", "${pvc.annotations['key']}").await, json!({"metadata": {"annotations": {"key": "k1"}}}));
    let (volume, _kubelet) = (changed(&t, "data", keyed).await, t.kubelet());
    let user = t.user().await;
    user.run("volumesnapshot verify data-a").await.fails(&["could not be tried", "--annotations"]);
    assert_eq!(t.object(kind::SNAPSHOT, "data-a").get().await.annotation("snapshot-controller/verify-result"), None);
    user.run("volumesnapshot verify data-a --annotations key=k1").await.prints(&["verified"]);
    for line in [
        "volumesnapshot verify data-a",
        "volumesnapshot restore data-a --to copy --wait",
        &rollback("data --to data-a"),
    ] {
        t.admin.run(line).await.prints(&[]);
    }
    let pv = t.api.object(kind::PV, "", &t.bound(&volume).await.handle).get().await;
    assert_eq!(pv["spec"]["csi"]["nodeStageSecretRef"], json!({"name": "k1", "namespace": t.namespace}));
    t.admin.run("volumesnapshot restore data-a --to-namespace default").await.fails(&["this namespace's secret"]);

    changed(&t, "named", class("named", "${pvc.name}").await).await;
    for line in ["volumesnapshot verify named-a", &rollback("named --to named-a")] {
        t.admin.run(line).await.fails(&["would look for another secret"]);
    }
}

async fn a_quota_of_an_exabyte_has_room(t: Test) {
    changed(&t, "data", json!({})).await;
    let quota =
        t.create(Kind::new("v1", "ResourceQuota"), "vast", json!({"spec": {"hard": {"requests.storage": "1E"}}})).await;
    quota.until("to be counted", |quota| quota["status"]["used"].is_object()).await;
    t.admin.run(&rollback("data --to data-a")).await.prints(&[]);
}
