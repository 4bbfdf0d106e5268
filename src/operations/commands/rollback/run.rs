//! Takes all members through each stage together: none is swapped before all are restored.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::checks;
use super::executor::Executor;
use super::member::{self, Member, Work};
use super::order::Order;
use super::record::{Move, Record};
use super::report::Report;
use super::restore::{Finding, Restore};
use super::stop;
use super::swap::Swap;
use super::unfinished::{Stage, Unfinished};
use crate::cluster::manifest::{json, without_nulls};
use crate::cluster::storage::{Pvc, set_size};
use crate::cluster::{Cluster, Error, ObjectExt};
use crate::domain::application::{Application, Workload};
use crate::domain::binding::{ForeignVolume, refuse_free_volumes};
use crate::domain::change::Notice;
use crate::domain::role::{ROLE, Role};
use crate::domain::scratch::{Scratch, StorageFailure, WrongSize};
use crate::support::failure::Failure;
use crate::support::poll::{Poll, Polled, SideBySide, TimedOut};
use crate::support::shell::quoted;

/// How many new volumes are mounted at a time.
const AT_ONCE: usize = 4;

/// Checked, and ready to run.
pub struct Rollback {
    members: Vec<Member>,
    /// The members' namespace, their names and what they have in common.
    namespace: String,
    claims: Vec<String>,
    order: Order,
    /// Those that are stopped, as they were before.
    workloads: Vec<Workload>,
    pub notices: Vec<Notice>,
}

#[derive(Debug, thiserror::Error)]
#[error("snapshot {0} restores empty")]
struct Empty(String);

impl Rollback {
    pub async fn new(cluster: &Cluster, members: Vec<Member>, mut notices: Vec<Notice>) -> Result<Rollback> {
        let namespace = members.first().map(|member| member.claim.namespace.clone()).unwrap_or_default();
        let claims = Vec::from_iter(members.iter().map(|member| member.claim.name.clone()));
        let order = members.iter().filter_map(Member::order).max_by_key(|it| it.workloads().len()).unwrap_or_default();
        let mut workloads = Vec::new();
        for name in order.workloads() {
            let Some(workload) = name.read(cluster, &namespace).await? else { continue };
            if members.iter().all(|member| matches!(member.work, Work::Start { .. })) {
                notices.extend(stop::check(cluster, &workload, &claims, &order).await?);
            }
            workloads.push(workload);
        }
        let rollback = Rollback { members, namespace, claims, order, workloads, notices };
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
        let workloads = if self.is_abort() { &[][..] } else { &self.workloads };
        steps.extend(workloads.iter().map(|it| format!("Stop {}, with all of its pods", it.name)));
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
        steps.extend(
            workloads.iter().map(|it| format!("Start {} again as it was, and wait until it is ready", it.name)),
        );
        steps
    }

    fn is_abort(&self) -> bool {
        self.members.iter().any(|member| matches!(member.work, Work::Abort(_)))
    }

    /// For after [`Self::run`]. Returns the workloads that it waited for.
    pub async fn until_ready(&self, cluster: &Cluster, poll: Poll<'_>) -> Result<Vec<String>> {
        let mut ready = Vec::new();
        for Workload { name, .. } in self.workloads.iter().filter(|_| !self.is_abort()) {
            let attempt = async || -> Polled<bool> {
                let workload = name.read(cluster, &self.namespace).await?;
                let Workload { is_observed, ready_replicas, replicas, .. } = workload.context("it was deleted")?;
                Ok(match is_observed && ready_replicas >= replicas {
                    true => Break(replicas > 0),
                    false => Continue(format!("{name} has {ready_replicas} of {replicas} pods ready")),
                })
            };
            ready.extend(poll.until("Starting", attempt).await?.then(|| name.to_string()));
        }
        Ok(ready)
    }

    /// The PVCs that `swaps` have given other volumes, as `rollback --undo` takes them, unless it is one.
    fn all_swapped(&self, swaps: &[Swap]) -> Option<String> {
        let is_in_place = !self.order.replace;
        let replaced =
            swaps.iter().filter(|swap| swap.record.moves.len() > 1).map(|swap| swap.record.claim.name.clone());
        let replaced = BTreeSet::from_iter(replaced);
        match (&self.order.scope, &self.order.group, self.order.workloads()) {
            (Some(scope), ..) if is_in_place => Some(scope.application.words()),
            (_, Some(group), _) if is_in_place => {
                swaps.iter().any(|swap| swap.record.snapshot.is_some()).then(|| format!("--to vgs/{}", quoted(group)))
            }
            (.., [workload]) if replaced.len() == 1 => Some(Application::Workload(workload.clone()).words()),
            _ => (replaced.len() > 1).then(|| Application::Claims(replaced).words()),
        }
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
        let swaps = match begun.await {
            Ok(swaps) => swaps,
            Err(error) => bail!(self.failed_restore(cluster, error, poll.renewed()).await),
        };
        let mut executor = Executor::new(cluster, &self.namespace, &self.claims, &self.order, swaps);
        if let Err(error) = self.swap(cluster, &mut executor, poll.renewed()).await {
            bail!(self.stopped(cluster, error, "No volume is lost").await);
        }
        let (Executor { swaps, warnings, .. }, mut reports) = (executor, Vec::new());
        let all = self.all_swapped(&swaps);
        for Member { claim, .. } in &self.members {
            let swap = swaps.iter().find(|swap| swap.record.claim == *claim);
            reports.push(Report::new(cluster, claim, swap, all.as_deref()).await);
        }
        reports
            .iter_mut()
            .take(1)
            .for_each(|report| report.warnings.extend(unseen.take().into_iter().chain(warnings.clone())));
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
        let observer = SideBySide::new(poll.observer);
        let complete = async |restore: &Restore| restore.complete(cluster, poll.telling(&observer)).await;
        let findings: Vec<_> = stream::iter(self.restores()).map(complete).buffered(AT_ONCE).try_collect().await?;
        let mut unseen = None;
        for (restore, finding) in self.restores().zip(findings) {
            let empty = Empty(restore.snapshot().into());
            match finding {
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
        let mut left = Unfinished::one_for_each_command(left);
        left.truncate(if left.first().is_some_and(Unfinished::is_swapping) { 1 } else { left.len() });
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

    async fn swap(&self, cluster: &Cluster, executor: &mut Executor<'_>, poll: Poll<'_>) -> Result<()> {
        executor.run(poll).await?;
        let swaps = &mut executor.swaps;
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
                Stage::Labelled | Stage::Hidden => {
                    let unlabel = json!({"metadata": {"labels": {ROLE: null}}});
                    match cluster.api::<Pvc>(&found.claim.namespace).patch(&found.claim.name, &unlabel).await {
                        Err(Error::Missing(_)) => {}
                        outcome => drop(outcome?),
                    }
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
