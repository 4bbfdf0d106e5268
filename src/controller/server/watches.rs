//! Which kinds a process watches, and the wait for their APIs.

use std::time::Duration;

use anyhow::{Result, bail};
use backon::{BackoffBuilder, ExponentialBuilder};
use futures::future::join_all;
use http::StatusCode;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Tasks;
use crate::engine::Handle;
use crate::options::{ControllerOptions, Options};
use crate::reflector::{self, Source};
use connection::{Client, Error};
use snapshot_core::api::{Family, GroupApiVersion, Kind, names};
use snapshot_core::cache::WatchEvent;

const GROUP_API_POLL: Duration = Duration::from_secs(5);
/// How long single snapshots wait at start-up for the group kinds, so that no member is judged without its group.
const GROUP_HEAD_START: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Watches {
    client: Client,
    engine: Handle,
    controller: Option<ControllerOptions>,
    node: Option<String>,
    groups: bool,
    groups_asked_for: bool,
}

impl Watches {
    pub fn new(options: &Options, client: Client, engine: Handle) -> Watches {
        let node = options.drivers.as_ref().and_then(|drivers| drivers.node.clone());
        let Options { groups, groups_asked_for, .. } = *options;
        Watches { client, engine, controller: options.controller.clone(), node, groups, groups_asked_for }
    }

    /// Starts the watches, and returns once each has listed its kind.
    pub async fn fill(self, tasks: &mut Tasks) -> Result<()> {
        let mut kinds = self.kinds(Family::Single);
        if let Some(controller) = &self.controller {
            self.wait_for_crds(&kinds, controller.crd_wait).await?;
            kinds.extend([Kind::Claim, Kind::Volume].into_iter().chain(controller.distributed.then_some(Kind::Node)));
        }
        let (groups_tried, first_try) = oneshot::channel();
        if self.groups {
            tasks.spawn(self.clone().follow_groups(groups_tried));
        } else {
            drop(groups_tried);
        }
        self.follow(&kinds, GroupApiVersion::default(), tasks).await;
        timeout(GROUP_HEAD_START, first_try).await.ok();
        Ok(())
    }

    fn kinds(&self, family: Family) -> Vec<Kind> {
        let snapshots = self.controller.as_ref().map(|_| Kind::Snapshot(family));
        snapshots.into_iter().chain([Kind::Content(family), Kind::Class(family)]).collect()
    }

    async fn follow(&self, kinds: &[Kind], groups: GroupApiVersion, tasks: &mut Tasks) {
        let mut lists = Vec::new();
        for &kind in kinds {
            let node = self.node.as_ref().filter(|_| matches!(kind, Kind::Content(_)));
            let source = Source {
                label_selector: node.map(|node| format!("{}={node}", names::MANAGED_BY)),
                ..Source::new(kind.everywhere(), groups)
            };
            let (client, engine) = (self.client.clone(), self.engine.clone());
            let (listing, listed) = oneshot::channel::<()>();
            let mut listing = Some(listing);
            lists.push(listed);
            tasks.spawn(async move {
                let tell = |event| {
                    let (engine, listed) = (&engine, listing.take_if(|_| matches!(event, WatchEvent::Listed(..))));
                    async move {
                        engine.tell(kind, event).await;
                        drop(listed);
                    }
                };
                reflector::follow(&client, &source, tell).await
            });
        }
        join_all(lists).await;
    }

    /// What keeps each of the kinds from being listed.
    async fn obstacles(&self, kinds: &[Kind], groups: GroupApiVersion) -> Vec<(Kind, Error)> {
        let probe = async |kind: &Kind| {
            Some((*kind, reflector::probe(&self.client, &Source::new(kind.everywhere(), groups)).await.err()?))
        };
        join_all(kinds.iter().map(probe)).await.into_iter().flatten().collect()
    }

    async fn wait_for_crds(&self, kinds: &[Kind], limit: Duration) -> Result<()> {
        let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_factor(1.5);
        let pauses = pauses.with_max_delay(Duration::from_secs(1)).without_max_times().build();
        let mut why = None;
        let wait = async {
            for pause in pauses {
                let obstacles = self.obstacles(kinds, GroupApiVersion::default()).await;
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
            let silence = || {
                explain(
                    &kinds
                        .iter()
                        .map(|kind| (*kind, Error::NoAnswer("the request timed out".into())))
                        .collect::<Vec<_>>(),
                    "",
                )
            };
            bail!(
                "the snapshot API is still unusable after {limit:?} (--retry-crd-interval-max): {}",
                why.unwrap_or_else(silence)
            );
        }
        Ok(())
    }

    /// Starts groups when their API can be used. `tried` is dropped once they have started, or the warning is out.
    async fn follow_groups(self, tried: oneshot::Sender<()>) -> Result<()> {
        let (kinds, mut tried) = (self.kinds(Family::Group), Some(tried));
        let version = loop {
            let obstacles = self.obstacles(&kinds, GroupApiVersion::V1).await;
            if obstacles.is_empty() {
                break GroupApiVersion::V1;
            }
            if self.obstacles(&kinds, GroupApiVersion::V1Beta2).await.is_empty() {
                break GroupApiVersion::V1Beta2;
            }
            if tried.take().is_some() {
                let why = explain(&obstacles, "apply deploy/crds/groups.yaml, as neither v1 nor v1beta2 is served");
                let message =
                    format!("group snapshots are off until their API can be used; single snapshots go on: {why}");
                if self.groups_asked_for { tracing::warn!("{message}") } else { tracing::info!("{message}") }
            }
            sleep(GROUP_API_POLL).await;
        };
        let mut watches = Tasks::new();
        self.follow(&kinds, version, &mut watches).await;
        self.engine.start_groups(version).await;
        tracing::info!(api = Kind::Class(Family::Group).api_version(version), "group snapshots are on");
        drop(tried);
        watches.join_next().await.transpose()?.unwrap_or(Ok(()))
    }
}

/// Each problem once, with the resources that have it and its remedy.
fn explain(obstacles: &[(Kind, Error)], how_to_install: &str) -> String {
    let problem = |error: &Error| match error {
        _ if error.has_code(StatusCode::NOT_FOUND) => format!("the CRD is missing or too old; {how_to_install}"),
        _ if error.has_code(StatusCode::FORBIDDEN) => {
            "listing is forbidden; give this service account get, list and watch through RBAC".into()
        }
        _ if error.has_code(StatusCode::UNAUTHORIZED) => {
            "the API server refuses our credentials; check the token or the kubeconfig".into()
        }
        _ => format!("{error}; check that the API server is up and can be reached"),
    };
    let name = |(kind, _): &(Kind, Error)| format!("{}.{}", kind.resource(), kind.family().names().api_group);
    let alike = obstacles.chunk_by(|a, b| problem(&a.1) == problem(&b.1));
    alike
        .map(|alike| format!("{}: {}", alike.iter().map(name).collect::<Vec<_>>().join(", "), problem(&alike[0].1)))
        .collect::<Vec<_>>()
        .join(". ")
}
