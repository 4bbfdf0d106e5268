//! Finds the PVCs that a command is about, and what is left to do for each.

use anyhow::{Context, Result, bail, ensure};
use api::VolumeSnapshot;

use super::member::Member;
use super::order::Order;
use super::record::{ClaimName, Peer, ROLLED_BACK_TO, Record, SWAPPED_WITH};
use super::run::Rollback;
use super::unfinished::Unfinished;
use crate::cluster::storage::{ClaimExt, Pvc};
use crate::cluster::{Cluster, ObjectExt};
use crate::domain::change::Notice;
use crate::domain::diagnosis::Remedy;
use crate::domain::selection::{NoSnapshot, Selection, claim_of};
use crate::support::failure::Failure;
use crate::support::shell::quoted;

pub struct Request {
    /// Without it, the PVCs that the snapshots were taken of.
    pub claim: Option<String>,
    pub to: Option<Selection>,
    pub action: Action,
    pub order: Order,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    RollBack,
    Undo,
    Abort,
    /// Whatever swap is under way, as it was begun.
    Finish,
}

struct Target {
    claim: ClaimName,
    /// The name of the snapshot, which may be gone by now.
    snapshot: Option<String>,
}

impl Request {
    /// Changes nothing.
    pub async fn prepare(&self, cluster: &Cluster) -> Result<Rollback> {
        let unfinished = Unfinished::all(cluster).await?;
        let mut order = self.order.clone();
        let mut targets = match self.targets(cluster, &mut order).await {
            // A swap can go on without its snapshot, and a restore may have left the last copy of it.
            Err(error) if error.is::<NoSnapshot>() => {
                let found = unfinished.iter().find(|found| self.names(cluster, found)).ok_or(error)?;
                vec![Target { claim: found.claim.clone(), snapshot: found.snapshot().map(String::from) }]
            }
            targets => targets?,
        };
        // The members of a swap end together, whichever of them is named.
        let mut records = unfinished.iter().filter_map(Unfinished::record);
        let swap = records.find(|record| targets.iter().any(|target| record.involves(&target.claim)));
        for Peer { claim, snapshot, .. } in swap.iter().flat_map(|swap| &swap.peers) {
            if targets.iter().all(|target| target.claim != *claim) {
                targets.push(Target { claim: claim.clone(), snapshot: snapshot.clone() });
            }
        }
        order.group = order.group.or(swap.and_then(|swap| swap.order.as_ref()?.group.clone()));

        if self.action == Action::Undo && swap.is_none() && order.group.is_some() {
            went_back_together(cluster, &targets).await?;
        }

        let (mut members, mut notices) = (Vec::new(), Vec::new());
        for target in &targets {
            let found = unfinished.iter().find(|found| found.claim == target.claim);
            if let Some(swap) = swap.filter(|swap| found.is_none() && !swap.aborted)
                && target.is_done_in(cluster, swap).await?
            {
                let message = format!("it is too late to abort, as {} is done, and all must end alike", target.claim);
                let rest = unfinished.iter().filter(|found| found.claim == swap.claim);
                ensure!(
                    self.action != Action::Abort,
                    Failure::new(cluster, message, rest.filter_map(|found| found.remedies().into_iter().next()))
                );
                continue;
            }
            members.extend(self.member(cluster, target, found, &order, &mut notices).await?);
        }
        if let ([], [Target { claim, .. }, ..]) = (&members[..], &targets[..]) {
            let see = Remedy::new("See what is half done", "kubectl volumesnapshot doctor");
            let message = match self.action {
                Action::Abort | Action::Finish => {
                    format!("no rollback of {claim} is unfinished; --undo takes back a finished one")
                }
                _ => "no member of the group has been rolled back to it".into(),
            };
            bail!(Failure::new(cluster, message, [see]));
        }
        Rollback::new(cluster, members, notices).await
    }

    async fn member(
        &self,
        cluster: &Cluster,
        Target { claim, snapshot }: &Target,
        found: Option<&Unfinished>,
        order: &Order,
        notices: &mut Vec<Notice>,
    ) -> Result<Option<Member>> {
        let goal = match self.action {
            Action::Abort => return Ok(found.map(Member::abort)),
            Action::Finish => return found.map(|found| Member::finish(cluster, found)).transpose(),
            Action::Undo => None,
            Action::RollBack => Some(snapshot.as_deref().context("pass --to or --latest")?),
        };
        if let Some(member) = Member::resume(cluster, found, goal, order)? {
            return Ok(Some(member));
        }
        let Some(goal) = goal else {
            // Of a group, only those go back that were rolled back to it.
            if snapshot.is_some() && order.group.is_some() && rolled_back_to(cluster, claim).await? != *snapshot {
                return Ok(None);
            }
            return Member::undo(cluster, claim, order, notices).await.map(Some);
        };
        let snapshot = cluster.api::<VolumeSnapshot>(&cluster.namespace).get(goal).await?;
        let snapshot = snapshot.with_context(|| format!("snapshot {goal} has been deleted; pass --abort"))?;
        let of = claim_of(&snapshot).map_or("an import".into(), |other| format!("of PVC {other}"));
        let is_own = claim_of(&snapshot) == Some(&claim.name);
        ensure!(is_own || order.force, "snapshot {goal} is {of}; --force puts it under {claim} all the same");
        Member::roll_back(cluster, claim, &snapshot, found, order, notices).await.map(Some)
    }

    /// Whether `found` is what this request names, as far as that shows without the snapshots.
    fn names(&self, cluster: &Cluster, found: &Unfinished) -> bool {
        let is_of_claim = self.claim.as_ref().is_none_or(|name| *name == found.claim.name);
        let is_to_it = match &self.to {
            Some(Selection::Named(target)) => found.is_from(&target.name),
            _ => true,
        };
        found.claim.namespace == *cluster.namespace && is_of_claim && is_to_it
    }

    /// Notes a whole group in `order`.
    async fn targets(&self, cluster: &Cluster, order: &mut Order) -> Result<Vec<Target>> {
        let named = self.claim.as_ref().map(|name| ClaimName::new(&cluster.namespace, name));
        let Some(to) = self.to.as_ref().filter(|_| named.is_none() || self.action == Action::RollBack) else {
            return Ok(vec![Target { claim: named.context("name the PVC")?, snapshot: None }]);
        };
        let mut selected = to.resolve(cluster).await?;
        if let Some(claim) = named {
            let command = format!("kubectl volumesnapshot rollback {}{}", quoted(&claim.name), order.flags());
            selected.ensure_unambiguous(cluster, |snapshot| format!("{command} --to {snapshot}"))?;
            selected.snapshots.retain(|member| selected.group.is_none() || claim_of(member) == Some(&claim.name));
            let snapshot = selected.snapshots.pop().with_context(|| format!("the group has no snapshot of {claim}"))?;
            return Ok(vec![Target { claim, snapshot: Some(snapshot.name().into()) }]);
        }
        let command = format!("kubectl volumesnapshot rollback{}", order.flags());
        selected.ensure_unambiguous(cluster, |snapshot| format!("{command} --to {snapshot}"))?;
        order.group = selected.group.as_ref().map(|group| group.name().into());
        let target = |snapshot: &VolumeSnapshot| {
            let unknown =
                || format!("snapshot {} names no source PVC; name the PVC, and pass --force", snapshot.name());
            let claim = ClaimName::new(&cluster.namespace, claim_of(snapshot).with_context(unknown)?);
            Ok(Target { claim, snapshot: Some(snapshot.name().into()) })
        };
        selected.snapshots.iter().map(target).collect()
    }
}

impl Target {
    /// For a claim that has nothing unfinished: whether it has its new volume, or has yet to begin.
    async fn is_done_in(&self, cluster: &Cluster, swap: &Record) -> Result<bool> {
        if swap.order.is_none() {
            // The records of earlier releases name no peers.
            let has_gone_back = rolled_back_to(cluster, &self.claim).await? == self.snapshot;
            return Ok(has_gone_back == swap.snapshot.is_some());
        }
        let Some(peer) = swap.peers.iter().find(|peer| peer.claim == self.claim) else { return Ok(false) };
        let claim = cluster.api::<Pvc>(&self.claim.namespace).get(&self.claim.name).await?;
        Ok(claim.is_some_and(|claim| claim.volume_name() == Some(&peer.volume)))
    }
}

/// If a member has been swapped alone since, an undo of the group would leave them at different times.
async fn went_back_together(cluster: &Cluster, targets: &[Target]) -> Result<()> {
    let mut swaps = Vec::new();
    for Target { claim, snapshot } in targets {
        let found = cluster.api::<Pvc>(&claim.namespace).get(&claim.name).await?.unwrap_or_default();
        let has_gone_back = found.annotation(ROLLED_BACK_TO) == snapshot.as_deref();
        swaps.push((claim, has_gone_back.then(|| found.annotation(SWAPPED_WITH).map(String::from))));
    }
    match swaps.windows(2).find(|pair| pair[0].1 != pair[1].1) {
        Some([(one, _), (other, _)]) => bail!(
            "{one} and {other} were not last rolled back together, so this would leave them at different times; \
             bring each one's volume back with rollback PVC --undo --kept"
        ),
        _ => Ok(()),
    }
}

async fn rolled_back_to(cluster: &Cluster, name: &ClaimName) -> Result<Option<String>> {
    let claim = cluster.api::<Pvc>(&name.namespace).get(&name.name).await?.unwrap_or_default();
    Ok(claim.annotation(ROLLED_BACK_TO).map(String::from))
}
