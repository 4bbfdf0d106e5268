//! Asks the API server for the rights that quiescing needs, as finding out after the freeze is too late.

use connection::ApiError;
use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::api::{ApiResource, PostParams};
use kube::{Api, Client};

/// An API group, a resource, and the verbs.
type Right<'a> = (&'a str, &'a str, &'a [&'a str]);

/// An exec over WebSocket needs `get`, and from Kubernetes 1.35 `create` too.
const EXEC: Right = ("", "pods/exec", &["get", "create"]);
const LEASES: &str = "coordination.k8s.io";

/// Those that the caller lacks, as in "create pods/exec".
pub async fn lacking(client: &Client, namespace: &str, snapshots: &ApiResource) -> Result<Vec<String>, ApiError> {
    let rights = [
        EXEC,
        ("", "pods", &["get", "list"]),
        (LEASES, "leases", &["get", "create", "update", "patch", "delete"]),
        (&snapshots.group, &snapshots.plural, &["list", "watch", "patch"]),
    ];
    refused(client, namespace, &rights).await
}

pub async fn may_thaw(client: &Client, namespace: &str) -> Result<bool, ApiError> {
    Ok(refused(client, namespace, &[EXEC, (LEASES, "leases", &["patch"])]).await?.is_empty())
}

async fn refused(client: &Client, namespace: &str, rights: &[Right<'_>]) -> Result<Vec<String>, ApiError> {
    let api = Api::<SelfSubjectAccessReview>::all(client.clone());
    let ask = async |group: &str, path: &str, verb: &str| {
        let mut parts = path.split('/').map(String::from);
        let attributes = ResourceAttributes {
            namespace: Some(namespace.into()),
            group: Some(group.into()),
            resource: parts.next(),
            subresource: parts.next(),
            verb: Some(verb.into()),
            ..ResourceAttributes::default()
        };
        let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
        let review =
            api.create(&PostParams::default(), &SelfSubjectAccessReview { spec, ..Default::default() }).await?;
        Ok::<_, ApiError>((!review.status.is_some_and(|status| status.allowed)).then(|| format!("{verb} {path}")))
    };
    let each = rights.iter().flat_map(|(group, path, verbs)| verbs.iter().map(|verb| ask(group, path, verb)));
    Ok(try_join_all(each).await?.into_iter().flatten().collect())
}
