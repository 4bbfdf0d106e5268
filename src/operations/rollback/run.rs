//! Takes all members through each stage together: none is swapped before all are restored.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::checks;
use super::member::{self, Member, Restore, Work};
use super::record::{Move, Record};
use super::report::Report;
use super::swap::{Milestone, Swap};
use super::unfinished::{Stage, Unfinished};
use crate::binding::{ForeignVolume, refuse_free_volumes};
use crate::change::Notice;
use crate::cluster::{CLAIMS, Cluster};
use crate::failure::Failure;
use crate::json::Fields;
use crate::poll::{Poll, TimedOut};
use crate::role::{ROLE, Role};
use crate::scratch::{Scratch, StorageFailure};

/// Checked, and ready to run.
pub struct Rollback {
    members: Vec<Member>,
    pub notices: Vec<Notice>,
}

impl Rollback {
    pub async fn new(cluster: &Cluster, members: Vec<Member>, notices: Vec<Notice>) -> Result<Rollback> {
        let rollback = Rollback { members, notices };
        let new = rollback.restores().filter(|restore| !restore.is_made).map(|restore| &restore.claim);
        let new = Vec::from_iter(new);
        checks::quota(cluster, &cluster.namespace, &new).await?;
        refuse_free_volumes(cluster, &new).await?;
        Ok(rollback)
    }

    fn restores(&self) -> impl Iterator<Item = &Restore> {
        self.members.iter().filter_map(|member| match &member.work {
            Work::Start { restore, .. } => restore.as_deref(),
            Work::Resume(_) | Work::Abort(_) => None,
        })
    }

    /// The claims that get the volumes, as they will be asked for.
    pub fn manifests(&self) -> Vec<Value> {
        let records = self.members.iter().filter_map(|member| match &member.work {
            Work::Start { plan: record, .. } | Work::Resume(record) => record.moves.first(),
            Work::Abort(_) => None,
        });
        records.map(|step| step.to.manifest(&step.volume)).collect()
    }

    /// The members' claims as they are now.
    pub async fn claims(&self, cluster: &Cluster) -> Result<Vec<Value>> {
        let mut claims = Vec::new();
        for Member { claim, .. } in &self.members {
            claims.extend(cluster.of(CLAIMS, &claim.namespace).get(&claim.name).await?);
        }
        Ok(claims)
    }

    /// The steps, in words.
    pub fn plan(&self) -> Vec<String> {
        let moves = |record: &Record| {
            let describe = |step: &Move| match step.to.role {
                Some(Role::Kept) => {
                    format!("Keep the present volume, {}, under the new PVC {}", step.volume, step.to.name.name)
                }
                _ => format!("Make {} again, with the volume of PVC {}", step.to.name, step.from.name.name),
            };
            Vec::from_iter(record.moves.iter().map(describe))
        };
        let mut steps = Vec::from_iter(self.restores().map(|Restore { claim, pod, .. }| {
            let (snapshot, size) =
                (claim.text("/spec/dataSource/name"), claim.text("/spec/resources/requests/storage"));
            let mount = if pod.is_some() { ", and mount it once" } else { "" };
            format!("Restore snapshot {snapshot} into the scratch PVC {} ({size}){mount}", claim.name())
        }));
        for Member { claim, work } in &self.members {
            match work {
                Work::Start { plan, .. } => steps.extend(moves(plan)),
                Work::Resume(record) => {
                    steps.extend(moves(record).iter().map(|step| format!("{step} (begun earlier)")))
                }
                Work::Abort(_) => steps.push(format!("Take the unfinished rollback back: {claim} ends as it was")),
            }
        }
        steps
    }

    /// The restores share the time of `poll`, and each wait of a swap gets as much again.
    pub async fn run(&self, cluster: &Cluster, poll: Poll<'_>) -> Result<Vec<Report>> {
        let mut swaps = match self.restore(cluster, poll).await {
            Ok(swaps) => swaps,
            Err(error) => bail!(self.failed_restore(cluster, error, poll.renewed()).await),
        };
        if let Err(error) = self.swap(cluster, &mut swaps, poll.renewed()).await {
            bail!(self.stopped(cluster, error, "No volume is lost").await);
        }
        let mut reports = Vec::new();
        for Member { claim, .. } in &self.members {
            let swap = swaps.iter().find(|swap| swap.record.claim == *claim);
            let mut report = Report::new(cluster, claim, swap.map(|swap| &swap.record)).await;
            report.warnings.extend(swap.into_iter().flat_map(|swap| swap.warnings.clone()));
            reports.push(report);
        }
        Ok(reports)
    }

    async fn restore(&self, cluster: &Cluster, poll: Poll<'_>) -> Result<Vec<Swap>> {
        for Restore { run, claim, .. } in self.restores() {
            run.request(cluster, std::slice::from_ref(claim)).await?;
        }
        for Restore { run, claim, pod, is_made } in self.restores() {
            if *is_made {
                // It may have had another image, or have been evicted.
                run.remove_pods(cluster, poll).await?;
            }
            run.provision(cluster, std::slice::from_ref(claim), pod.as_ref(), poll).await?;
            if let Some(pod) = pod {
                let code = pod.run(cluster, poll).await?;
                ensure!(code == 0, "the pod that mounts the new volume ended with exit code {code}");
                run.remove_pods(cluster, poll).await?;
            }
        }
        let mut swaps = Vec::new();
        for member in &self.members {
            swaps.extend(match &member.work {
                Work::Start { plan, .. } => Some(Swap::begin(member::begin(cluster, plan).await?)),
                Work::Resume(record) => Some(Swap::resume(record.clone(), false)),
                Work::Abort(Unfinished { stage: Stage::Swapping(record), .. }) => {
                    Some(Swap::resume(record.clone(), true))
                }
                Work::Abort(_) => None,
            });
        }
        Ok(swaps)
    }

    /// A restore that may yet succeed is left for the same command to go on with, as it may have taken hours.
    async fn failed_restore(&self, cluster: &Cluster, error: anyhow::Error, poll: Poll<'_>) -> Failure {
        let has_swap = self.members.iter().any(|member| matches!(member.work, Work::Resume(_)));
        let is_final = error.is::<ForeignVolume>() || (error.is::<StorageFailure>() && !error.is::<TimedOut>());
        if is_final && !has_swap {
            for Restore { run, .. } in self.restores() {
                // What stays is told below.
                let _ = run.remove(cluster, poll).await;
            }
        }
        self.stopped(cluster, error, if has_swap { "No volume is lost" } else { "No PVC of yours has been touched" })
            .await
    }

    async fn stopped(&self, cluster: &Cluster, error: anyhow::Error, outcome: &str) -> Failure {
        let Ok(mut left) = Unfinished::all(cluster).await else {
            return Failure::after(cluster, error, &format!("{outcome}; run the same command again"), []);
        };
        left.retain(|found| self.members.iter().any(|member| member.claim == found.claim));
        match &left[..] {
            [] => Failure::after(cluster, error, outcome, []),
            [only] if self.members.len() == 1 => Failure::after(cluster, error, outcome, only.remedies()),
            _ => Failure::after(cluster, error, &format!("{outcome}; run the same command again, or with --abort"), []),
        }
    }

    async fn swap(&self, cluster: &Cluster, swaps: &mut [Swap], poll: Poll<'_>) -> Result<()> {
        for milestone in [Milestone::Recorded, Milestone::Arrived, Milestone::Finished] {
            for swap in &mut *swaps {
                swap.advance(cluster, milestone, poll).await?;
            }
        }
        for member in &self.members {
            let Work::Abort(found) = &member.work else { continue };
            let scratch = match &found.stage {
                Stage::Restoring(claim) => Scratch::of(claim),
                Stage::Swapping(_) => {
                    let moves = swaps
                        .iter()
                        .filter(|swap| swap.record.claim == found.claim)
                        .flat_map(|swap| &swap.record.moves);
                    moves
                        .filter(|step| step.to.role == Some(Role::Scratch))
                        .find_map(|step| Scratch::of(&step.to.manifest("")))
                }
                Stage::Labelled => {
                    let unlabel = json!({"metadata": {"labels": {ROLE: null}}});
                    cluster.of(CLAIMS, &found.claim.namespace).patch(&found.claim.name, &unlabel).await?;
                    None
                }
            };
            if let Some(run) = scratch {
                run.remove(cluster, poll).await?;
            }
        }
        Ok(())
    }
}
