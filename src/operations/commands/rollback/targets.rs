//! The PVCs of an application, and the snapshot that each goes back to.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};

use super::order::{Order, Scope};
use super::record::{ClaimName, KEPT_CLAIM, Peer, SWAPPED_CLAIMS, SWAPPED_WITH};
use super::request::Action;
use super::unfinished::Unfinished;
use crate::cluster::storage::Pvc;
use crate::cluster::{Cluster, ObjectExt};
use crate::domain::application::{Application, Workload};
use crate::domain::change::Notice;
use crate::domain::cuts::{self, When};
use crate::domain::selection::claim_of;
use crate::support::time::local;
use snapshot_core::api::text::some_of;

pub struct Target {
    pub claim: ClaimName,
    /// The name of the snapshot, which may be gone by now.
    pub snapshot: Option<String>,
}

impl Target {
    pub fn of(found: &Unfinished) -> Target {
        Target { claim: found.claim.clone(), snapshot: found.snapshot().map(String::from) }
    }
}

impl Scope {
    /// If the same command was interrupted in `namespace`, takes over its time. Returns its targets if its swap has
    /// begun, as they stand whatever has become of the snapshots since.
    pub async fn resume(
        &mut self,
        cluster: &Cluster,
        namespace: &str,
        unfinished: &[Unfinished],
        notices: &mut Vec<Notice>,
    ) -> Result<Option<Vec<Target>>> {
        let begun = unfinished.iter().filter(|found| found.claim.namespace == namespace);
        let begun = begun.filter_map(|found| Some((found, found.order()?.scope.filter(|it| it.is_same(self))?)));
        let Some((found, scope)) = begun.max_by_key(|(found, _)| found.is_swapping()) else { return Ok(None) };
        if let Some(When::Before(moment)) = scope.when.as_ref().filter(|_| scope.when != self.when) {
            let time = local(moment.time);
            notices.push(Notice::Note(format!("This goes on with a command in which {} was {time}", moment.text)));
        }
        *self = scope;
        let Some(record) = found.record() else { return Ok(None) };
        let peers = if record.peers.is_empty() { Vec::from_iter(record.as_peer()) } else { record.peers.clone() };
        if self.when == Some(When::Latest) {
            found.ensure_is_latest(cluster, &peers).await?;
        }
        Ok(Some(peers.into_iter().map(|Peer { claim, snapshot, .. }| Target { claim, snapshot }).collect()))
    }

    /// Notes the workloads to stop for these PVCs. Any other user of one is a reason to refuse.
    pub async fn find_workloads(
        &mut self,
        cluster: &Cluster,
        namespace: &str,
        claims: &BTreeSet<String>,
    ) -> Result<()> {
        self.workloads = match &self.application {
            Application::Workload(name) if namespace == &*cluster.namespace => vec![name.clone()],
            _ => Workload::using(cluster, namespace, claims).await?.into_iter().map(|it| it.name).collect(),
        };
        Ok(())
    }

    pub(super) async fn targets(
        &mut self,
        cluster: &Cluster,
        action: Action,
        order: &Order,
        unfinished: &[Unfinished],
        notices: &mut Vec<Notice>,
    ) -> Result<Vec<Target>> {
        let namespace = &*cluster.namespace;
        let claims = self.application.claims(cluster).await;
        let is_its_own = |found: &&Unfinished| {
            let scope = found.order().and_then(|order| order.scope);
            found.claim.namespace == namespace
                && (scope.is_some_and(|scope| scope.application == self.application)
                    || claims.as_ref().is_ok_and(|claims| claims.contains(&found.claim.name)))
        };
        let begun = Vec::from_iter(unfinished.iter().filter(is_its_own));
        let target = |name: &String, snapshot| Target { claim: ClaimName::new(namespace, name), snapshot };
        if matches!(action, Action::Abort | Action::Finish) {
            return Ok(match begun.is_empty() {
                true => claims?.iter().map(|name| target(name, None)).collect(),
                false => begun.into_iter().map(Target::of).collect(),
            });
        }
        if let Some(targets) = self.resume(cluster, namespace, unfinished, notices).await? {
            return Ok(targets);
        }
        let is_in_the_way = |found: &&&Unfinished| !found.is_restoring() || !found.can_finish();
        if let Some(found) = begun.iter().find(is_in_the_way) {
            bail!(found.refusal(cluster, ""));
        }
        let claims = claims?;
        self.find_workloads(cluster, namespace, &claims).await?;
        let Some(when) = &self.when else {
            let swapped = swapped_together(cluster, &claims, order.force, notices).await?;
            return Ok(swapped.iter().map(|name| target(name, None)).collect());
        };
        let chosen = cuts::choose(cluster, &claims, when, order.force, notices).await?;
        let of_snapshot = |it| Some(target(&claim_of(it)?.into(), Some(it.name().into())));
        Ok(chosen.iter().filter_map(of_snapshot).collect())
    }
}

/// Those of `names` that an undo swaps back. It must not leave them at different times.
async fn swapped_together(
    cluster: &Cluster,
    names: &BTreeSet<String>,
    force: bool,
    notices: &mut Vec<Notice>,
) -> Result<BTreeSet<String>> {
    let mut all = cluster.api::<Pvc>(&cluster.namespace).list("").await?;
    all.retain(|claim| claim.annotation(KEPT_CLAIM).is_some());
    let (swapped, others): (Vec<_>, Vec<_>) = all.iter().partition(|claim| names.contains(claim.name()));
    let Some((first, rest)) = swapped.split_first() else { bail!("none of these PVCs has been rolled back") };
    let id = first.annotation(SWAPPED_WITH);
    if let Some(other) = rest.iter().find(|claim| id.is_none() || claim.annotation(SWAPPED_WITH) != id) {
        bail!(not_together(&ClaimName::of(first), &ClaimName::of(other)));
    }
    let peers = Vec::from_iter(first.annotation(SWAPPED_CLAIMS).unwrap_or_default().split(','));
    let left_out = Vec::from_iter(others.iter().map(|claim| claim.name()).filter(|name| peers.contains(name)));
    ensure!(
        left_out.is_empty() || force,
        "PVC {} went back together with these, and would stay at another time; name that too, or pass --force",
        some_of(&left_out)
    );
    let swapped = BTreeSet::from_iter(swapped.iter().map(|claim| claim.name().to_owned()));
    let untouched = Vec::from_iter(names.difference(&swapped));
    if !untouched.is_empty() {
        notices.push(Notice::Warning(format!("PVC {} was not rolled back, and stays as it is", some_of(&untouched))));
    }
    Ok(swapped)
}

pub fn not_together(one: &ClaimName, other: &ClaimName) -> String {
    format!(
        "{one} and {other} were not last rolled back together, so this would leave them at different times; bring \
         each one's volume back with rollback PVC --undo --kept"
    )
}
