//! Finds the PVCs that a command is about, and what is left to do for each.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::member::Member;
use super::record::{ClaimName, ROLLED_BACK_TO};
use super::run::Rollback;
use super::unfinished::Unfinished;
use crate::cluster::{CLAIMS, Cluster};
use crate::diagnosis::Remedy;
use crate::failure::Failure;
use crate::json::Fields;
use crate::scratch::PodOptions;
use crate::source::{Selection, claim_of};

pub struct Request {
    /// Without it, the PVCs that the snapshots were taken of.
    pub claim: Option<String>,
    pub to: Option<Selection>,
    pub action: Action,
    /// Allows a snapshot of another PVC, and a change to a field that a manifest sets.
    pub force: bool,
    pub storage_class: Option<String>,
    /// None skips the trial mount.
    pub pod: Option<PodOptions>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    RollBack,
    Undo,
    Abort,
}

impl Request {
    /// Changes nothing.
    pub async fn prepare(&self, cluster: &Cluster) -> Result<Rollback> {
        let unfinished = Unfinished::all(cluster).await?;
        let pending = |claim: &ClaimName| unfinished.iter().find(|found| found.claim == *claim);
        let named = self.claim.as_ref().map(|name| ClaimName::new(&cluster.namespace, name));
        // To go on takes no snapshot, which may be gone by now, or no longer be the latest.
        if let Some(found) = named.as_ref().and_then(pending).filter(|found| found.is_swapping()) {
            let asked = match (&self.to, self.action) {
                (Some(Selection::Latest(_)), Action::RollBack) => found.snapshot().or(Some("")),
                (Some(Selection::Named(target)), Action::RollBack) => Some(target.name.as_str()),
                _ => None,
            };
            if self.action != Action::Abort && asked == found.snapshot() {
                return Rollback::new(cluster, Vec::from_iter(Member::resume(cluster, Some(found), asked)?), vec![])
                    .await;
            }
        }

        let targets = self.targets(cluster, named).await?;
        let is_swapping = targets
            .iter()
            .filter_map(|(claim, _)| pending(claim))
            .any(|found| found.is_swapping() && !found.is_aborted());
        let (mut members, mut notices) = (Vec::new(), Vec::new());
        for (claim, snapshot) in &targets {
            let found = pending(claim);
            let has_gone_back = match snapshot.as_ref().filter(|_| targets.len() > 1 && found.is_none()) {
                Some(snapshot) => {
                    let claim = cluster.of(CLAIMS, &claim.namespace).get(&claim.name).await?.unwrap_or_default();
                    Some(claim.annotation(ROLLED_BACK_TO) == Some(snapshot.name()))
                }
                None => None,
            };
            let member = match (self.action, snapshot) {
                (Action::Abort, _) if is_swapping && has_gone_back == Some(true) => {
                    bail!("it is too late to abort, as {claim} is done; finish the rollback, and then --undo it")
                }
                (Action::Abort, _) => found.map(Member::abort),
                (Action::Undo, _) if has_gone_back == Some(false) => None,
                (Action::Undo, _) => Some(match Member::resume(cluster, found, None)? {
                    Some(member) => member,
                    None => Member::undo(cluster, claim, self.force, &mut notices).await?,
                }),
                (Action::RollBack, _) if is_swapping && has_gone_back == Some(true) => None,
                (Action::RollBack, None) => bail!("pass --to or --latest"),
                (Action::RollBack, Some(snapshot)) => {
                    Some(match Member::resume(cluster, found, Some(snapshot.name()))? {
                        Some(member) => member,
                        None => {
                            let of = claim_of(snapshot).map_or("an import".into(), |other| format!("of PVC {other}"));
                            let is_own = claim_of(snapshot) == Some(&claim.name);
                            ensure!(
                                is_own || self.force,
                                "snapshot {} is {of}; --force puts it under {claim} all the same",
                                snapshot.name()
                            );
                            Member::roll_back(cluster, claim, snapshot, found, self, &mut notices).await?
                        }
                    })
                }
            };
            members.extend(member);
        }
        if let ([], [(claim, _), ..]) = (&members[..], &targets[..]) {
            let see = Remedy::new("See what is half done", "kubectl volumesnapshot doctor");
            let message = match self.action {
                Action::Abort => format!("no rollback of {claim} is unfinished; --undo takes back a finished one"),
                _ => "no member of the group has been rolled back to it".into(),
            };
            bail!(Failure::new(cluster, message, [see]));
        }
        Rollback::new(cluster, members, notices).await
    }

    async fn targets(&self, cluster: &Cluster, named: Option<ClaimName>) -> Result<Vec<(ClaimName, Option<Value>)>> {
        let Some(to) = self.to.as_ref().filter(|_| named.is_none() || self.action == Action::RollBack) else {
            return Ok(vec![(named.context("name the PVC")?, None)]);
        };
        let mut selected = to.resolve(cluster).await?;
        if let Some(claim) = named {
            selected.snapshots.retain(|member| selected.group.is_none() || claim_of(member) == Some(&claim.name));
            let snapshot = selected.snapshots.pop().with_context(|| format!("the group has no snapshot of {claim}"))?;
            return Ok(vec![(claim, Some(snapshot))]);
        }
        let target = |snapshot: Value| {
            let unknown =
                || format!("snapshot {} names no source PVC; name the PVC, and pass --force", snapshot.name());
            Ok((ClaimName::new(&cluster.namespace, claim_of(&snapshot).with_context(unknown)?), Some(snapshot)))
        };
        selected.snapshots.into_iter().map(target).collect()
    }
}
