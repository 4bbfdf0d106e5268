//! Who may do what: the controller's roles, the users' roles, and the policy that protects the CRDs.

use std::collections::BTreeSet;
use std::path::Path;

use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case(built_in_roles_cover_snapshots_only),
        case(the_policy_refuses_to_delete_the_crds),
        case(the_controllers_roles_are_within_upstreams).needs(Need::Upstream),
    ]
}

async fn built_in_roles_cover_snapshots_only() -> Result<()> {
    let site = Site::start("user-roles").await?;
    site.apply("deploy/overlays/groups")?;
    let may = async |user: &str, verb: &str, namespace: &str, resource: &str| {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let group = if resource.contains("group") { "groupsnapshot.storage.k8s.io" } else { "snapshot.storage.k8s.io" };
        let review = json!({"spec": {"user": user, "resourceAttributes": {
            "verb": verb, "namespace": namespace, "group": group, "resource": resource, "subresource": subresource,
        }}});
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        site.cluster.api.request(Method::POST, path, Some(&review)).await.unwrap()["status"]["allowed"] == true
    };

    for role in ["admin", "edit", "view"] {
        // Bound for the whole cluster, so that a right to contents would show.
        site.kubectl(&["create", "clusterrolebinding", role, "--clusterrole", role, "--user", role]).succeeds()?;
        for kind in ["volumesnapshot", "volumegroupsnapshot"] {
            let plural = format!("{kind}s");
            let writes = if role == "view" { &[][..] } else { &["create", "patch", "delete"] };
            for verb in ["get", "list", "watch"].iter().chain(writes) {
                let allowed = async || may(role, verb, "default", &plural).await.then_some(()).ok_or("refused");
                eventually(&format!("{role} to {verb} {plural}"), allowed).await;
            }
            for verb in ["create", "update", "patch", "delete"] {
                assert_eq!(may(role, verb, "default", &plural).await, role != "view", "{role} {verb} {plural}");
                assert!(!may(role, verb, "default", &format!("{plural}/status")).await, "{role} {verb} status");
                assert!(!may(role, verb, "", &format!("{kind}contents")).await, "{role} {verb} contents");
            }
            assert!(!may(role, "get", "", &format!("{kind}contents")).await, "{role} reads contents");
        }
    }

    // A tenant has no binding for the whole cluster.
    for classes in ["volumesnapshotclasses", "volumegroupsnapshotclasses"] {
        site.kubectl(&["get", classes, "--as=tenant"]).succeeds()?;
        site.kubectl(&["get", classes, "--as=system:anonymous"]).fails_with("forbidden")?;
        site.kubectl(&["delete", classes, "any", "--as=tenant"]).fails_with("forbidden")?;
    }
    Ok(())
}

async fn the_policy_refuses_to_delete_the_crds() -> Result<()> {
    const REMEDY: &str = "kubectl delete validatingadmissionpolicybinding protect-snapshot-crds";
    let site = Site::start("policy").await?;
    let api = &site.cluster.api;
    site.add_foreign_kinds().await?;
    site.apply("deploy/overlays/groups")?;
    site.follow("docs/install.md#refuse-their-deletion")?;
    let rehearse = async |path: &str| api.request(Method::DELETE, &format!("{path}?dryRun=All"), None).await;
    let snapshots = api.object(kind::CRD, "", "volumesnapshots.snapshot.storage.k8s.io");
    eventually("the policy to take effect", async || rehearse(&snapshots.path).await.err().ok_or("allowed")).await;

    site.kubectl(&["delete", "-k", "deploy/overlays/groups"]).fails_with(REMEDY)?;
    let ours = format!("{}?labelSelector=app.kubernetes.io/version", kind::CRD.path(""));
    assert!(api.request(Method::DELETE, &ours, None).await.unwrap_err().message.contains(REMEDY));
    api.object(kind::CRD, "", "storageprofiles.cdi.kubevirt.io").remove().await;
    let crds = api.list(kind::CRD, "").await;
    assert_eq!(crds.iter().filter(|crd| crd.name().ends_with(".k8s.io") && !crd.is_terminating()).count(), 6);

    site.kubectl(&REMEDY.split(' ').skip(1).collect::<Vec<_>>()).succeeds()?;
    eventually("the remedy to work", async || rehearse(&snapshots.path).await).await;
    Ok(())
}

/// Each right that the roles among `objects` grant, apart from those meant for users.
fn rights(objects: &[Value]) -> BTreeSet<String> {
    let mut rights = BTreeSet::new();
    for role in objects.iter().filter(|object| object["metadata"]["labels"].is_null()) {
        for rule in role.items("/rules") {
            for resource in rule.items("/resources") {
                let (scope, groups) = (&role["kind"], &rule["apiGroups"]);
                rights.extend(rule.items("/verbs").iter().map(|verb| format!("{scope} {verb} {groups} {resource}")));
            }
        }
    }
    rights
}

async fn the_controllers_roles_are_within_upstreams() -> Result<()> {
    let theirs = rights(&read_manifests(Path::new(&upstream("v8.6.0", "rbac-snapshot-controller.yaml")))?);
    let ours = rights(&kustomize("deploy")?.objects()?);
    // The first shows Longhorn's copies. The second allows nothing that their `update` does not.
    assert_eq!(
        Vec::from_iter(&ours - &theirs),
        [r#""ClusterRole" "list" ["longhorn.io"] "volumes""#, r#""ClusterRole" "patch" [""] "persistentvolumeclaims""#]
    );
    // Upstream's image never uses these, so it works under our roles.
    assert_eq!(
        Vec::from_iter(&theirs - &ours),
        [
            r#""ClusterRole" "list" [""] "events""#,
            r#""ClusterRole" "update" [""] "events""#,
            r#""ClusterRole" "watch" [""] "events""#,
            r#""Role" "delete" ["coordination.k8s.io"] "leases""#,
        ]
    );

    let direct = rights(&kustomize("deploy/overlays/longhorn-direct")?.objects()?);
    let added = (&direct - &ours).into_iter().filter(|right| !right.ends_with(r#" "leases""#));
    assert_eq!(Vec::from_iter(added), [r#""ClusterRole" "get" [""] "secrets""#]);
    Ok(())
}
