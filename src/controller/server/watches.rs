//! Keeps the cache filled: lists and watches every kind, and starts over whenever contact is lost.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use connection::ApiError;
use futures::future::{select_all, try_join, try_join_all};
use kube::Client;
use snapshot_core::api::{Family, GroupApiVersion, Kind, Version, names};
use snapshot_core::plan::Groups;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep};

use super::Tasks;
use super::apis::{self, GroupApi};
use crate::engine::Handle;
use crate::options::{ControllerOptions, Options};
use crate::reflector::{self, Freshness, Source};

/// Between probes of an API server that is away.
const LONGEST_PROBE_PAUSE: Duration = Duration::from_secs(3);
/// Between lists that keep coming to nothing, and between looks for the group API.
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// Watches that lasted this long worked, so the next list need not wait.
const WORKED: Duration = Duration::from_secs(5);

pub struct Watches {
    client: Client,
    engine: Handle,
    controller: Option<ControllerOptions>,
    node: Option<String>,
    groups: bool,
    groups_asked_for: bool,
}

/// A kind, and the version that its list showed.
type Listed = (Source, Version);
/// A kind that could not be listed or watched, and why.
type Lost = (Source, ApiError);

impl Watches {
    pub fn new(options: &Options, client: Client, engine: Handle) -> Watches {
        let node = options.drivers.as_ref().and_then(|drivers| drivers.node.clone());
        let Options { groups, groups_asked_for, .. } = *options;
        Watches { client, engine, controller: options.controller.clone(), node, groups, groups_asked_for }
    }

    /// Starts the watches, and returns once the kinds that single snapshots need have been listed.
    pub async fn fill(self, tasks: &mut Tasks) -> Result<()> {
        if let Some(controller) = &self.controller {
            apis::wait_for_crds(&self.client, &self.kinds(Family::Single), controller.crd_wait).await?;
        }
        let (filled, is_filled) = oneshot::channel();
        tasks.spawn(async move { self.keep_filled(Some(filled)).await });
        Ok(is_filled.await?)
    }

    async fn keep_filled(&self, mut filled: Option<oneshot::Sender<()>>) -> ! {
        let mut pauses = pauses(LONGEST_PAUSE);
        let mut contradicted = self.engine.begin_listing().await;
        // Only at first: a later list must show what is, whatever the server's cache remembers.
        let mut freshness = Freshness::Cached;
        loop {
            let mut watching_since = None;
            let singles = async {
                let listed = self.list_singles(freshness).await?;
                self.engine.end_listing().await;
                filled.take().map(|filled| filled.send(()));
                watching_since = Some(Instant::now());
                self.watch(listed).await
            };
            let lost = tokio::select! {
                Err(lost) = singles => Some(lost),
                never = self.follow_groups(freshness) => match never {},
                _ = contradicted => None,
            };
            (contradicted, freshness) = (self.engine.begin_listing().await, Freshness::Live);
            if watching_since.is_some_and(|since| since.elapsed() > WORKED) {
                pauses = self::pauses(LONGEST_PAUSE);
            }
            match &lost {
                Some((source, error)) => {
                    tracing::warn!(%error, "cannot watch {}; listing everything again", source.scope.kind.resource())
                }
                None => tracing::warn!(
                    "the API server contradicts our cache, as after a restore of etcd; listing everything again"
                ),
            }
            sleep(pauses.next().unwrap_or_default()).await;
            if let Some((source, _)) = lost {
                self.wait_for(&source).await;
            }
        }
    }

    /// Waits until the kind can be listed, so that an outage costs one small request at a time.
    async fn wait_for(&self, source: &Source) {
        for pause in pauses(LONGEST_PROBE_PAUSE) {
            let Err(error) = reflector::probe(&self.client, source).await else { return };
            tracing::warn!(%error, "cannot list {}; trying again", source.scope.kind.resource());
            sleep(pause).await;
        }
    }

    async fn list_singles(&self, freshness: Freshness) -> Result<Vec<Listed>, Lost> {
        let list = |kind| self.list(kind, GroupApiVersion::default(), freshness, || ());
        let mut others = vec![Kind::Content(Family::Single), Kind::Class(Family::Single)];
        if let Some(controller) = &self.controller {
            others.extend([Kind::Volume].into_iter().chain(controller.distributed.then_some(Kind::Node)));
        }
        let others = try_join_all(others.into_iter().map(list));
        try_join(self.list_snapshots_and_claims(freshness), others)
            .await
            .map(|(first, others)| [first, others].concat())
    }

    /// The claims must be no older than the snapshots, or a restore can go unseen: see `State::begin_listing`. All pages
    /// of a list show the moment of the first, so the claims need wait only for that.
    async fn list_snapshots_and_claims(&self, freshness: Freshness) -> Result<Vec<Listed>, Lost> {
        if self.controller.is_none() {
            return Ok(Vec::new());
        }
        let (groups, page) = (GroupApiVersion::default(), Notify::new());
        let snapshots = self.list(Kind::Snapshot(Family::Single), groups, freshness, || page.notify_one());
        let claims = async {
            page.notified().await;
            self.list(Kind::Claim, groups, Freshness::Live, || ()).await
        };
        try_join(snapshots, claims).await.map(|(snapshots, claims)| vec![snapshots, claims])
    }

    /// Follows the group API as it comes and goes. Single snapshots go on meanwhile.
    async fn follow_groups(&self, mut freshness: Freshness) -> Infallible {
        if !self.groups {
            self.engine.set_groups(Groups::Off).await;
            return std::future::pending().await;
        }
        let (kinds, mut pauses) = (self.kinds(Family::Group), pauses(LONGEST_PAUSE));
        loop {
            let version = self.wait_for_group_api(&kinds).await;
            let began = Instant::now();
            let groups = async {
                let listed = try_join_all(kinds.iter().map(|kind| self.list(*kind, version, freshness, || ()))).await?;
                self.engine.set_groups(Groups::On(version)).await;
                tracing::info!(api = Kind::Class(Family::Group).api_version(version), "group snapshots are on");
                self.watch(listed).await
            };
            let Err((source, error)) = groups.await;
            self.engine.set_groups(Groups::Unknown).await;
            tracing::info!(%error, "cannot watch {}; looking for the group API again", source.scope.kind.resource());
            freshness = Freshness::Live;
            if began.elapsed() > WORKED {
                pauses = self::pauses(LONGEST_PAUSE);
            }
            sleep(pauses.next().unwrap_or_default()).await;
        }
    }

    /// Groups are `Unknown` when it is called, and when it returns. Each change in between is logged once.
    async fn wait_for_group_api(&self, kinds: &[Kind]) -> GroupApiVersion {
        let (mut is_off, mut has_warned, mut pauses) = (false, false, pauses(LONGEST_PAUSE));
        loop {
            if !is_off || apis::may_have_groups(&self.client, Kind::Content(Family::Group)).await {
                match apis::group_api(&self.client, kinds).await {
                    GroupApi::Served(version) => {
                        if is_off {
                            self.engine.set_groups(Groups::Unknown).await;
                        }
                        return version;
                    }
                    GroupApi::Off { why } if !is_off => {
                        is_off = true;
                        self.engine.set_groups(Groups::Off).await;
                        let message = format!(
                            "group snapshots are off until their API can be used; single snapshots go on: {why}"
                        );
                        if self.groups_asked_for { tracing::warn!("{message}") } else { tracing::info!("{message}") }
                    }
                    GroupApi::Unknown { why } if !is_off && !has_warned => {
                        has_warned = true;
                        tracing::warn!(
                            "cannot tell whether there are group snapshots, so nothing that one may need is let go: {why}"
                        );
                    }
                    GroupApi::Off { .. } | GroupApi::Unknown { .. } => {}
                }
            }
            sleep(pauses.next().unwrap_or_default()).await;
        }
    }

    /// A sidecar's role cannot read snapshots.
    fn kinds(&self, family: Family) -> Vec<Kind> {
        let is_ours = |kind: &Kind| self.controller.is_some() || !matches!(kind, Kind::Snapshot(_));
        Kind::of_family(family).into_iter().filter(is_ours).collect()
    }

    async fn list(
        &self,
        kind: Kind,
        groups: GroupApiVersion,
        freshness: Freshness,
        on_page: impl Fn(),
    ) -> Result<Listed, Lost> {
        let node = self.node.as_ref().filter(|_| matches!(kind, Kind::Content(_)));
        let label_selector = node.map(|node| format!("{}={node}", names::MANAGED_BY));
        let source = Source { label_selector, ..Source::new(kind.everywhere(), groups) };
        let tell = |event| {
            on_page();
            self.engine.tell(kind, event)
        };
        match reflector::fill(&self.client, &source, freshness, tell).await {
            Ok(version) => Ok((source, version)),
            Err(error) => Err((source, error)),
        }
    }

    /// Ends when any of the watches loses contact.
    async fn watch(&self, listed: Vec<Listed>) -> Result<Infallible, Lost> {
        let watch = |(source, version): Listed| {
            Box::pin(async move {
                let tell = |event| self.engine.tell(source.scope.kind, event);
                let Err(error) = reflector::watch(&self.client, &source, version, tell).await;
                (source, error)
            })
        };
        Err(select_all(listed.into_iter().map(watch)).await.0)
    }
}

fn pauses(longest: Duration) -> ExponentialBackoff {
    let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_delay(longest / 2);
    pauses.with_jitter().without_max_times().build()
}
