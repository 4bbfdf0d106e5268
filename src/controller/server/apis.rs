//! Whether the snapshot APIs can be used, and what to do if not.

use std::time::Duration;

use anyhow::{Result, bail};
use backon::{BackoffBuilder, ExponentialBuilder};
use connection::{ApiError, Doubt};
use futures::future::join_all;
use kube::Client;
use snapshot_core::api::{GroupApiVersion, Kind};
use tokio::time::{Instant, sleep, timeout_at};

use crate::reflector::{self, Source};

pub enum GroupApi {
    Served(GroupApiVersion),
    /// It is not installed, or not for us.
    Off {
        why: String,
    },
    /// The API server has not said.
    Unknown {
        why: String,
    },
}

/// What keeps each of the kinds from being listed.
async fn obstacles(client: &Client, kinds: &[Kind], groups: GroupApiVersion) -> Vec<(Kind, ApiError)> {
    let probe = async |kind: &Kind| {
        Some((*kind, reflector::probe(client, &Source::new(kind.everywhere(), groups)).await.err()?))
    };
    join_all(kinds.iter().map(probe)).await.into_iter().flatten().collect()
}

pub async fn wait_for_crds(client: &Client, kinds: &[Kind], limit: Duration) -> Result<()> {
    let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_factor(1.5);
    let pauses = pauses.with_max_delay(Duration::from_secs(1)).without_max_times().build();
    let mut why = None;
    let wait = async {
        for pause in pauses {
            let obstacles = obstacles(client, kinds, GroupApiVersion::default()).await;
            if obstacles.is_empty() {
                return;
            }
            let now = explain(&obstacles, "apply deploy/crds/snapshots.yaml");
            if why.replace(now.clone()).is_none() {
                tracing::warn!("waiting up to {limit:?} for the snapshot API: {now}");
            }
            sleep(pause).await;
        }
    };
    if timeout_at(Instant::now() + limit, wait).await.is_err() {
        let silence =
            || explain(&kinds.iter().map(|kind| (*kind, ApiError::InDoubt(Doubt::TimedOut))).collect::<Vec<_>>(), "");
        bail!(
            "the snapshot API is still unusable after {limit:?} (--retry-crd-interval-max): {}",
            why.unwrap_or_else(silence)
        );
    }
    Ok(())
}

pub async fn group_api(client: &Client, kinds: &[Kind]) -> GroupApi {
    // A server that is starting forbids everything until it has read its roles.
    let was_ready = connection::is_ready(client).await;
    let mut found = Vec::new();
    for version in [GroupApiVersion::V1, GroupApiVersion::V1Beta2] {
        match obstacles(client, kinds, version).await {
            none if none.is_empty() => return GroupApi::Served(version),
            some => found.push(some),
        }
    }
    let is_definite = |(_, error): &(Kind, ApiError)| {
        matches!(error, ApiError::Unserved(_) | ApiError::Missing(_))
            || (was_ready && matches!(error, ApiError::Forbidden(_)))
    };
    let how_to_install = "apply deploy/crds/groups.yaml, as neither v1 nor v1beta2 is served";
    match found.iter().find(|obstacles| !obstacles.iter().any(is_definite)) {
        Some(obstacles) => GroupApi::Unknown { why: explain(obstacles, how_to_install) },
        None => GroupApi::Off { why: explain(&found[0], how_to_install) },
    }
}

/// Whether it is worth asking `group_api` again, at a third of its cost.
pub async fn may_have_groups(client: &Client, kind: Kind) -> bool {
    for version in [GroupApiVersion::V1, GroupApiVersion::V1Beta2] {
        if obstacles(client, &[kind], version).await.is_empty() {
            return true;
        }
    }
    false
}

/// Each problem once, with the resources that have it and its remedy.
fn explain(obstacles: &[(Kind, ApiError)], how_to_install: &str) -> String {
    let problem = |error: &ApiError| match error {
        ApiError::Unserved(_) | ApiError::Missing(_) => format!("the CRD is missing or too old; {how_to_install}"),
        ApiError::Forbidden(_) => {
            "listing is forbidden; give this service account get, list and watch through RBAC".into()
        }
        ApiError::Unauthorized(_) => "the API server refuses our credentials; check the token or the kubeconfig".into(),
        _ => format!("{error}; check that the API server is up and can be reached"),
    };
    let name = |(kind, _): &(Kind, ApiError)| format!("{}.{}", kind.resource(), kind.family().names().api_group);
    let alike = obstacles.chunk_by(|a, b| problem(&a.1) == problem(&b.1));
    alike
        .map(|alike| format!("{}: {}", alike.iter().map(name).collect::<Vec<_>>().join(", "), problem(&alike[0].1)))
        .collect::<Vec<_>>()
        .join(". ")
}
