//! Reads the objects of all swaps, asks for the next round, and makes its writes side by side. It makes no choices.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};

use anyhow::{Result, bail, ensure};
use futures::future::{join_all, try_join_all};
use k8s_openapi::api::core::v1::Pod;

use super::lockstep::{self, Change, Round, Stage};
use super::order::Order;
use super::plan::{Step, Wait, Write};
use super::stop;
use super::swap::{Outcome, Swap};
use crate::cluster::Cluster;
use crate::domain::application::Workload;
use crate::support::poll::{Poll, Polled};

/// A swap takes about fifteen.
const MOST_ROUNDS: usize = 80;
const MOST_STOPS: usize = 3;

pub struct Executor<'a> {
    cluster: &'a Cluster,
    namespace: &'a str,
    claims: &'a [String],
    order: &'a Order,
    stops: usize,
    pub swaps: Vec<Swap>,
    pub warnings: BTreeSet<String>,
}

impl<'a> Executor<'a> {
    /// `claims` are in `namespace`, as are the workloads of `order`.
    pub fn new(
        cluster: &'a Cluster,
        namespace: &'a str,
        claims: &'a [String],
        order: &'a Order,
        swaps: Vec<Swap>,
    ) -> Self {
        Executor { cluster, namespace, claims, order, stops: 0, swaps, warnings: BTreeSet::new() }
    }

    pub async fn run(&mut self, poll: Poll<'_>) -> Result<()> {
        for _ in 0..MOST_ROUNDS {
            // The time limit is for each wait, so that a short one does not stop a swap that is going well.
            if poll.renewed().until("Swapping", async || self.round(poll).await).await? {
                return Ok(());
            }
        }
        bail!("something, such as a webhook or a GitOps tool, keeps undoing the swap's writes")
    }

    /// Ends once it has written something, with whether all is done.
    async fn round(&mut self, poll: Poll<'_>) -> Polled<bool> {
        let (cluster, names) = (self.cluster, self.order.workloads());
        let looks = try_join_all(self.swaps.iter_mut().map(|swap| swap.look(cluster)));
        let reads = try_join_all(names.iter().map(async |name| anyhow::Ok(name.read(cluster, self.namespace).await?)));
        let (views, workloads) = futures::try_join!(looks, reads)?;
        let open = self.swaps.iter_mut().zip(views).filter_map(|(swap, view)| Some((swap, view?)));
        let (open, mut views): (Vec<_>, Vec<_>) = open.unzip();
        let workloads: Vec<Workload> = workloads.into_iter().flatten().collect();
        for workload in &workloads {
            stop::ensure_is_ours(workload, self.claims)?;
            if let Some(warning) = stop::disturbance(workload).filter(|it| self.warnings.insert(it.clone())) {
                poll.observer.progress("Swapping", &warning);
            }
        }

        // Pods are many, and matter only to a deletion.
        let restores_deletion = workloads.iter().filter_map(stop::Stop::on).any(|stop| stop.restores_deletion());
        let mut namespaces = BTreeSet::from_iter(restores_deletion.then(|| self.namespace.to_owned()));
        for view in &views {
            let (stage, step) = lockstep::stage(&view.record, &view.state, !workloads.is_empty());
            if stage == Stage::Vacating
                || matches!(step, Step::Write(Write::Mark(_) | Write::Delete(_)) | Step::Wait(Wait::Deletion(_)))
            {
                namespaces.extend(view.record.names().map(|name| name.namespace.clone()));
            }
        }
        let mut pods = Vec::new();
        for namespace in &namespaces {
            pods.extend(cluster.api::<Pod>(namespace).list("").await?);
        }
        let (ours, others): (Vec<_>, Vec<_>) =
            pods.into_iter().partition(|pod| workloads.iter().any(|it| it.owns(pod)));
        views.iter_mut().for_each(|view| view.add_users(&others));

        let states = Vec::from_iter(workloads.iter().map(|workload| stop::state(workload, &ours)));
        let swaps = Vec::from_iter(views.iter().map(|view| (&view.record, &view.state)));
        let outcomes = match lockstep::next(&swaps, &states) {
            Round::Done => return Ok(Break(true)),
            Round::Swaps(steps) => {
                let due = open.into_iter().zip(&views).enumerate().filter_map(|(index, (swap, view))| {
                    let (_, step) = steps.iter().find(|(at, _)| *at == index)?;
                    Some(swap.take(cluster, view, step.clone(), &others))
                });
                join_all(due).await
            }
            Round::Workloads(changes) => {
                let is_restarted = |(at, change): &(usize, Change)| {
                    *change == Change::Stop && stop::disturbance(&workloads[*at]).is_some()
                };
                ensure!(
                    self.stops < MOST_STOPS || !changes.iter().any(is_restarted),
                    "something keeps starting it again"
                );
                let apply = async |(at, change): &(usize, Change)| {
                    let done = stop::apply(cluster, *change, &workloads[*at], &ours, (self.claims, self.order)).await?;
                    let wait = || Outcome::Waits(format!("Waiting for the pods of {} to end", workloads[*at].name));
                    Ok(done.map_or_else(wait, Outcome::Wrote))
                };
                let outcomes = join_all(changes.iter().map(apply)).await;
                self.stops += usize::from(changes.iter().any(is_restarted) && outcomes.iter().all(Result::is_ok));
                outcomes
            }
        };

        // What is in one swap's way ends the command only when the others can do no more.
        let (mut has_written, mut wait, mut errors, mut obstacle) = (false, None, Vec::new(), None);
        for outcome in outcomes {
            match outcome {
                Ok(Outcome::Wrote(done)) => {
                    poll.observer.progress("Swapping", &done);
                    has_written = true;
                }
                Ok(Outcome::Waits(reason)) => wait = wait.or(Some(reason)),
                Ok(Outcome::Blocked(failure)) => obstacle = obstacle.or(Some(failure)),
                Err(error) => errors.push(error),
            }
        }
        match (errors.into_iter().next(), wait, obstacle) {
            (Some(error), ..) => Err(error),
            (_, Some(reason), _) if !has_written => Ok(Continue(reason)),
            (.., Some(failure)) if !has_written => bail!(failure),
            _ => Ok(Break(false)),
        }
    }
}
