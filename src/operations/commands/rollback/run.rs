//! Takes all members through each stage together: none is swapped before all are restored.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::checks;
use super::member::{self, Member, Work};
use super::record::{Move, Record};
use super::report::Report;
use super::restore::{Finding, Restore};
use super::swap::{Milestone, Swap};
use super::unfinished::{Stage, Unfinished};
use crate::cluster::manifest::{json, without_nulls};
use crate::cluster::storage::{Pvc, set_size};
use crate::cluster::{Cluster, ObjectExt};
use crate::domain::binding::{ForeignVolume, refuse_free_volumes};
use crate::domain::change::Notice;
use crate::domain::role::{ROLE, Role};
use crate::domain::scratch::{Scratch, StorageFailure, WrongSize};
use crate::support::failure::Failure;
use crate::support::poll::{Poll, TimedOut};

/// Checked, and ready to run.
pub struct Rollback {
    members: Vec<Member>,
    pub notices: Vec<Notice>,
}

#[derive(Debug, thiserror::Error)]
#[error("snapshot {0} restores empty")]
struct Empty(String);

impl Rollback {
    pub async fn new(cluster: &Cluster, members: Vec<Member>, notices: Vec<Notice>) -> Result<Rollback> {
        let rollback = Rollback { members, notices };
        let (mut new, mut charged) = (Vec::new(), Vec::new());
        for Member { work, .. } in &rollback.members {
            let Work::Start { restore: Some(restore), plan } = work else { continue };
            if !restore.is_made {
                let mut claim = restore.claim.clone();
                if let Some(size) = plan.moves.first().and_then(|step| step.to.expand_to.as_deref()) {
                    set_size(claim.spec.get_or_insert_default(), size);
                }
                new.push(restore.claim.clone());
                charged.push(claim);
            }
        }
        checks::quota(cluster, &cluster.namespace, &charged).await?;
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
        records.map(|step| without_nulls(json(&step.to.manifest(&step.volume).untyped()))).collect()
    }

    /// The members' claims as they are now.
    pub async fn claims(&self, cluster: &Cluster) -> Result<Vec<Value>> {
        let mut claims = Vec::new();
        for Member { claim, .. } in &self.members {
            claims.extend(cluster.api::<Pvc>(&claim.namespace).untyped().get(&claim.name).await?.as_ref().map(json));
        }
        Ok(claims)
    }

    /// The steps, in words.
    pub fn plan(&self) -> Vec<String> {
        let moves = |record: &Record| {
            let describe = |Move { volume, from, to, .. }: &Move| match to.role {
                Some(Role::Kept) => format!("Keep the present volume, {volume}, under the new PVC {}", to.name.name),
                _ => {
                    let expand = to.expand_to.as_ref().map(|size| format!(", and ask to expand it to {size}"));
                    format!(
                        "Make {} again, with the volume of PVC {}{}",
                        to.name,
                        from.name.name,
                        expand.unwrap_or_default()
                    )
                }
            };
            Vec::from_iter(record.moves.iter().map(describe))
        };
        let mut steps = Vec::from_iter(self.restores().map(Restore::step));
        for Member { claim, work } in &self.members {
            match work {
                Work::Start { plan, .. } => steps.extend(moves(plan)),
                Work::Resume(record) => {
                    steps.extend(moves(record).iter().map(|step| format!("{step} (begun earlier)")))
                }
                Work::Abort(found) => {
                    steps.push(format!("Take the unfinished rollback of {claim} back{}", found.loss()))
                }
            }
        }
        steps
    }

    /// The restores share the time of `poll`, and each wait of a swap gets as much again. `accepts` is told of a risk
    /// that the plan could not show.
    pub async fn run(
        &self,
        cluster: &Cluster,
        poll: Poll<'_>,
        accepts: impl AsyncFn(&str) -> bool,
    ) -> Result<Vec<Report>> {
        let mut unseen = None;
        let begun = async {
            unseen = self.restore(cluster, poll, accepts).await?;
            self.begin(cluster).await
        };
        let mut swaps = match begun.await {
            Ok(swaps) => swaps,
            Err(error) => bail!(self.failed_restore(cluster, error, poll.renewed()).await),
        };
        if let Err(error) = self.swap(cluster, &mut swaps, poll.renewed()).await {
            bail!(self.stopped(cluster, error, "No volume is lost").await);
        }
        let mut reports = Vec::new();
        for Member { claim, .. } in &self.members {
            let swap = swaps.iter().find(|swap| swap.record.claim == *claim);
            reports.push(Report::new(cluster, claim, swap).await);
        }
        reports.iter_mut().take(1).for_each(|report| report.warnings.extend(unseen.take()));
        Ok(reports)
    }

    /// Returns a warning if the end of a copy was not seen.
    async fn restore(
        &self,
        cluster: &Cluster,
        poll: Poll<'_>,
        accepts: impl AsyncFn(&str) -> bool,
    ) -> Result<Option<String>> {
        for restore in self.restores().filter(|restore| restore.is_known_empty) {
            let empty = Empty(restore.snapshot().into());
            ensure!(accepts(&empty.to_string()).await, "{empty}; --allow-empty goes on all the same");
        }
        for Restore { run, claim, .. } in self.restores() {
            run.request(cluster, std::slice::from_ref(claim)).await?;
        }
        let mut unseen = None;
        for restore in self.restores() {
            let empty = Empty(restore.snapshot().into());
            match restore.complete(cluster, poll).await? {
                Finding::Empty if !accepts(&empty.to_string()).await => bail!(empty),
                Finding::CopyUnseen(warning) => unseen = Some(warning),
                Finding::Empty | Finding::Nothing => {}
            }
        }
        Ok(unseen)
    }

    async fn begin(&self, cluster: &Cluster) -> Result<Vec<Swap>> {
        let mut swaps = Vec::new();
        for member in &self.members {
            swaps.extend(match &member.work {
                Work::Start { plan, .. } => Some(Swap::begin(member::begin(cluster, plan).await?)),
                Work::Resume(record) => Some(Swap::resume(record.clone(), false)),
                Work::Abort(found) => found.record().map(|record| Swap::resume(record.clone(), true)),
            });
        }
        if swaps.len() > 1 {
            let peers = Vec::from_iter(swaps.iter().filter_map(|swap| swap.record.as_peer()));
            swaps.iter_mut().for_each(|swap| swap.join(&peers));
        }
        Ok(swaps)
    }

    /// A restore that may yet succeed is left for the same command to go on with, as it may have taken hours.
    async fn failed_restore(&self, cluster: &Cluster, mut error: anyhow::Error, poll: Poll<'_>) -> Failure {
        let has_swap = self.members.iter().any(|member| matches!(member.work, Work::Resume(_)));
        let is_lost = error.is::<StorageFailure>() && !error.is::<TimedOut>();
        if (is_lost || error.is::<ForeignVolume>() || error.is::<WrongSize>()) && !has_swap {
            for Restore { run, .. } in self.restores() {
                let said = run.remove(cluster, poll).await.unwrap_or_else(|error| vec![format!("{error:#}")]);
                error = said.into_iter().fold(error, |error, said| Failure::after(cluster, error, &said, []).into());
            }
        }
        self.stopped(cluster, error, if has_swap { "No volume is lost" } else { "No PVC of yours has been touched" })
            .await
    }

    /// For a run that was cancelled: what it has left, and the commands that end that.
    pub async fn interrupted(&self, cluster: &Cluster, cause: anyhow::Error) -> Failure {
        self.stopped(cluster, cause, "No volume is lost").await
    }

    async fn stopped(&self, cluster: &Cluster, error: anyhow::Error, outcome: &str) -> Failure {
        let Ok(mut left) = Unfinished::all(cluster).await else {
            return Failure::after(cluster, error, &format!("{outcome}; run the same command again"), []);
        };
        left.retain(|found| self.members.iter().any(|member| member.claim == found.claim));
        // The commands for one member of a swap act on all.
        if let Some(at) = left.iter().position(Unfinished::is_swapping) {
            left = vec![left.swap_remove(at)];
        }
        let mut remedies = Vec::new();
        for mut remedy in left.iter().flat_map(Unfinished::remedies) {
            if error.is::<Empty>() && !remedy.command.contains(" --abort") {
                remedy.command += " --allow-empty";
                remedy.advice += " all the same";
            }
            if !remedies.contains(&remedy) {
                remedies.push(remedy);
            }
        }
        let state = left.first().map(|found| format!("; {}", found.message()));
        Failure::after(cluster, error, &format!("{outcome}{}", state.unwrap_or_default()), remedies)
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
                Stage::Restoring(claim) => match found.last_copy_patch().filter(|_| found.has_lost_its_claim) {
                    Some(keep) => {
                        cluster.api::<Pvc>(claim.namespace()).patch(claim.name(), &keep).await?;
                        None
                    }
                    None => Scratch::of(&**claim),
                },
                Stage::Swapping(_) => {
                    let moves = swaps
                        .iter()
                        .filter(|swap| swap.record.claim == found.claim)
                        .flat_map(|swap| &swap.record.moves);
                    moves
                        .filter(|step| step.to.role == Some(Role::Scratch))
                        .find_map(|step| Scratch::of(&*step.to.manifest("")))
                }
                Stage::Labelled => {
                    let unlabel = json!({"metadata": {"labels": {ROLE: null}}});
                    cluster.api::<Pvc>(&found.claim.namespace).patch(&found.claim.name, &unlabel).await?;
                    None
                }
            };
            if let Some(run) = scratch {
                for warning in run.remove(cluster, poll).await? {
                    poll.observer.progress("Cleaning up", &warning);
                }
            }
        }
        for swap in swaps {
            swap.await_growth(cluster, poll).await?;
        }
        Ok(())
    }
}
