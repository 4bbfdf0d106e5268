//! The next steps of several swaps and of the workloads that use their PVCs. Like `plan`, it does no I/O.
//!
//! No swap enters a [`Stage`] before all have left the one before. So every old claim is gone before the first new one
//! is made, and the workloads are stopped only for that.

use super::plan::{self, Focus, State, Step, Write};
use super::record::Record;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// No volume has the record yet, or none has the one of the abort.
    Recording,
    /// The PVC is untouched but for its label, and its pods still run.
    Preparing,
    /// The PVC is deleted, and then awaited.
    Vacating,
    Binding,
    /// The PVC can be used again. The other volume gets its claim, and both claims their metadata.
    Finishing,
    Releasing,
    Done,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Workload {
    pub wants_pods: bool,
    /// None unless it carries the record of our stop.
    pub stop: Option<Progress>,
    /// Whether its controller has acted on its present spec.
    pub is_observed: bool,
    pub has_pods: bool,
    /// Those that are neither ready nor terminating. An ordered StatefulSet does not scale down past them.
    pub has_stuck_pods: bool,
    /// Whether its policy now deletes the PVCs of the pods that end.
    pub deletes_claims: bool,
    /// Whether it may have pods beyond the replicas that it gets back, whose PVCs would go once it has its policy too.
    pub has_surplus_pods: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Progress {
    Stopped,
    Started,
}

/// Each write must fail if its object has changed since it was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Change {
    /// In one write: records what it had, has it keep its PVCs, and scales it to zero.
    Stop,
    DeleteStuckPods,
    AwaitPods,
    /// Gives it back its replicas and its retention policy.
    Start,
    /// Hands those fields back to their managers, and removes the record.
    Release,
}

/// What can be done side by side, by the index of the swap or the workload.
#[derive(Clone, Debug, PartialEq)]
pub enum Round {
    Swaps(Vec<(usize, Step)>),
    Workloads(Vec<(usize, Change)>),
    Done,
}

pub fn next(swaps: &[(&Record, &State)], workloads: &[Workload]) -> Round {
    let steps = Vec::from_iter(swaps.iter().map(|(record, state)| stage(record, state, !workloads.is_empty())));
    let now = steps.iter().map(|(stage, _)| *stage).min().unwrap_or(Stage::Done);
    let changes = Vec::from_iter(workloads.iter().enumerate().filter_map(|(at, it)| Some((at, change(it, now)?))));
    if !changes.is_empty() {
        return Round::Workloads(changes);
    }
    let due = steps.into_iter().enumerate().filter(|(_, (stage, _))| *stage == now);
    if now == Stage::Done { Round::Done } else { Round::Swaps(due.map(|(at, (_, step))| (at, step)).collect()) }
}

fn change(workload: &Workload, stage: Stage) -> Option<Change> {
    match (stage, workload.stop) {
        // A manifest with no `replicas` has been applied again.
        (_, Some(Progress::Stopped)) if !workload.wants_pods && workload.deletes_claims => Some(Change::Stop),
        (Stage::Vacating, Some(Progress::Stopped)) if !workload.wants_pods => match workload {
            Workload { is_observed: true, has_stuck_pods: true, .. } => Some(Change::DeleteStuckPods),
            Workload { is_observed: true, has_pods: false, .. } => None,
            _ => Some(Change::AwaitPods),
        },
        (Stage::Vacating, _) => Some(Change::Stop),
        (_, Some(Progress::Stopped)) if stage >= Stage::Finishing => Some(match workload {
            Workload { has_surplus_pods: false, .. } => Change::Start,
            Workload { is_observed: true, has_stuck_pods: true, wants_pods: false, .. } => Change::DeleteStuckPods,
            _ => Change::AwaitPods,
        }),
        // Before the volumes, as their records are what a rerun finds.
        (_, Some(Progress::Started)) if stage >= Stage::Releasing => Some(Change::Release),
        _ => None,
    }
}

/// With `has_downtime`, what the PVC's pods do not need is put off until they are started again.
pub fn stage(record: &Record, state: &State, has_downtime: bool) -> (Stage, Step) {
    let step = plan::next(record, state, if has_downtime { Focus::Claim } else { Focus::All });
    let is_urgent = step != Step::Arrived;
    let step = if is_urgent { step } else { plan::next(record, state, Focus::All) };
    let claim = state.claim(&record.claim);
    let leaves = record.moves.iter().find(|it| it.from.name == record.claim).and_then(|it| state.claim_left_by(it));
    let is_recorded = state.record().is_some_and(|stored| stored.aborted == record.aborted);
    let stage = match (&step, leaves) {
        (Step::Write(Write::Retain { .. }), _) if !is_recorded => Stage::Recording,
        (Step::Write(Write::Delete(name)), _) if *name == record.claim => Stage::Vacating,
        // Also after an abort: a pod that was started meanwhile would hold it for ever.
        _ if claim.is_some_and(|claim| claim.is_terminating) => Stage::Vacating,
        (_, Some(_)) => Stage::Preparing,
        _ if is_urgent => Stage::Binding,
        _ => match claim.filter(|claim| claim.is_too_small).and_then(|claim| claim.volume.clone()) {
            // Some drivers expand only a volume that no pod uses.
            Some(volume) => return (Stage::Binding, Step::Write(Write::Expand { volume })),
            None => Stage::Finishing,
        },
    };
    match plan::finish(record, state) {
        _ if step != Step::Arrived => (stage, step),
        Some(write @ Write::Release { .. }) => (Stage::Releasing, Step::Write(write)),
        Some(write) => (Stage::Finishing, Step::Write(write)),
        None => (Stage::Done, step),
    }
}
