//! Finds the PVCs that a command is about, and what is left to do for each.

use anyhow::{Context, Result, bail, ensure};
use api::VolumeSnapshot;

use super::by_hand;
use super::member::Member;
use super::order::Order;
use super::record::{ClaimName, GROUP, Peer, ROLLED_BACK_TO, Record, SWAPPED_CLAIMS, SWAPPED_WITH};
use super::run::Rollback;
use super::targets::{Target, not_together};
use super::unfinished::Unfinished;
use crate::cluster::storage::{ClaimExt, Pvc};
use crate::cluster::{Cluster, Error, ObjectExt};
use crate::domain::change::Notice;
use crate::domain::cuts;
use crate::domain::diagnosis::Remedy;
use crate::domain::selection::{NoSnapshot, Selection, claim_of, in_order_of_cuts};
use crate::support::failure::Failure;
use crate::support::shell::quoted;

pub struct Request {
    /// Without it, those of the order's application, or else the PVCs that the snapshots were taken of.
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

impl Request {
    /// Changes nothing.
    pub async fn prepare(&self, cluster: &Cluster) -> Result<Rollback> {
        let unfinished = match Unfinished::all(cluster).await {
            Err(error)
                if self.action == Action::RollBack && matches!(error.downcast_ref(), Some(Error::Forbidden(_))) =>
            {
                let targets = self.targets(cluster, &[], &mut self.order.clone(), &mut Vec::new()).await?;
                let by_hand = by_hand::remedies(cluster, &targets).await?;
                bail!(Failure::after(cluster, error, "Ask someone who has them to run this", by_hand));
            }
            unfinished => unfinished?,
        };
        let (mut order, mut members, mut notices) = (self.order.clone(), Vec::new(), Vec::new());
        let mut targets = match self.targets(cluster, &unfinished, &mut order, &mut notices).await {
            Err(error) if error.is::<NoSnapshot>() && order.scope.is_none() => {
                let targets = self.targets_without_snapshots(cluster, &unfinished, &mut order).await?;
                Some(targets).filter(|targets| !targets.is_empty()).ok_or(error)?
            }
            targets => targets?,
        };
        // The members of a swap end together, whichever of them is named.
        let mut records = unfinished.iter().filter_map(Unfinished::record);
        let swap = records.find(|record| targets.iter().any(|target| record.involves(&target.claim)));
        let (peers, begun) = swap.map_or((&[][..], None), |swap| (&swap.peers, swap.order.as_ref()));
        for Peer { claim, snapshot, .. } in peers {
            if targets.iter().all(|target| target.claim != *claim) {
                targets.push(Target { claim: claim.clone(), snapshot: snapshot.clone() });
            }
        }
        order.group = order.group.or(begun.and_then(|begun| begun.group.clone()));

        if self.action == Action::Undo && swap.is_none() && order.group.is_some() {
            went_back_together(cluster, &targets).await?;
        }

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
            let peer =
                peers.iter().find(|peer| peer.claim == target.claim && !found.is_some_and(Unfinished::is_swapping));
            match peer.zip(begun).filter(|_| self.action != Action::Abort && swap.is_some_and(|swap| !swap.aborted)) {
                Some((peer, begun)) => members.push(Member::join(cluster, peer, begun).await?),
                None => members.extend(self.member(cluster, target, found, &order, &mut notices).await?),
            }
        }
        if let ([], [Target { claim, .. }, ..]) = (&members[..], &targets[..]) {
            let see = Remedy::new("See what is half done", "kubectl volumesnapshot doctor");
            let what = order.scope.map_or(claim.to_string(), |scope| scope.application.words());
            let message = match self.action {
                Action::Abort | Action::Finish => {
                    format!("no rollback of {what} is unfinished; --undo takes back a finished one")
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

    /// A swap can go on without its snapshots and be undone without its group, and a restore may have left the last
    /// copy of one.
    async fn targets_without_snapshots(
        &self,
        cluster: &Cluster,
        unfinished: &[Unfinished],
        order: &mut Order,
    ) -> Result<Vec<Target>> {
        let name = if let Some(Selection::Named(target)) = &self.to { Some(&*target.name) } else { None };
        let is_meant = |found: &&Unfinished| {
            found.claim.namespace == *cluster.namespace
                && self.claim.as_ref().is_none_or(|claim| *claim == found.claim.name)
                && name.is_none_or(|name| found.is_from(name))
        };
        let begun = Vec::from_iter(unfinished.iter().filter(is_meant).map(Target::of));
        if !begun.is_empty() || self.action != Action::Undo {
            return Ok(begun);
        }
        let claims = cluster.api::<Pvc>(&cluster.namespace).list("").await?;
        let member = claims.iter().find(|claim| name.is_some() && claim.annotation(GROUP) == name);
        let names = member.map(|it| it.annotation(SWAPPED_CLAIMS).unwrap_or(it.name()));
        order.group = name.map(String::from);
        let target = |name| {
            let snapshot = claims.iter().find(|it| it.name() == name).and_then(|it| it.annotation(ROLLED_BACK_TO));
            Target { claim: ClaimName::new(&cluster.namespace, name), snapshot: snapshot.map(String::from) }
        };
        Ok(names.into_iter().flat_map(|names| names.split(',')).map(target).collect())
    }

    /// Notes a whole group in `order`, or an application's workloads.
    async fn targets(
        &self,
        cluster: &Cluster,
        unfinished: &[Unfinished],
        order: &mut Order,
        notices: &mut Vec<Notice>,
    ) -> Result<Vec<Target>> {
        if let Some(scope) = &mut order.scope {
            return scope.targets(cluster, self.action, &self.order, unfinished, notices).await;
        }
        let named = self.claim.as_ref().map(|name| ClaimName::new(&cluster.namespace, name));
        let Some(to) = self.to.as_ref().filter(|_| named.is_none() || self.action == Action::RollBack) else {
            return Ok(vec![Target { claim: named.context("name the PVC")?, snapshot: None }]);
        };
        let mut selected = to.resolve(cluster).await?;
        if let Some(claim) = named {
            let command = format!("kubectl volumesnapshot rollback {}{}", quoted(&claim.name), order.flags());
            selected.ensure_unambiguous(cluster, |snapshot| format!("{command} --to {snapshot}"))?;
            if matches!(to, Selection::Before(..)) && !order.force {
                cuts::refuse_part_of_group(&in_order_of_cuts(cluster).await?, &selected.snapshots)?;
            }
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
        Some([(one, _), (other, _)]) => bail!(not_together(one, other)),
        _ => Ok(()),
    }
}

async fn rolled_back_to(cluster: &Cluster, name: &ClaimName) -> Result<Option<String>> {
    let claim = cluster.api::<Pvc>(&name.namespace).get(&name.name).await?.unwrap_or_default();
    Ok(claim.annotation(ROLLED_BACK_TO).map(String::from))
}
