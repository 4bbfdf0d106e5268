//! How well each PVC is protected. It reads each kind once, in pages, and judges by the snapshots themselves.

mod judgement;
mod snapshots;

use anyhow::{Result, bail};
use api::quiesce::Verdict;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use serde::Serialize;

pub use judgement::State;
pub(crate) use snapshots::Snapshots;
pub use snapshots::{Answer, Outlasts};

use crate::cluster::{Cluster, ObjectExt};
use crate::commands::rollback::Unfinished;
use crate::commands::schedule::stored::Visible;
use crate::domain::role::Role;
use crate::domain::thaws;
use retention::verification::Record;

pub struct Request {
    pub all_namespaces: bool,
    /// A label selector for the PVCs, as kubectl spells it.
    pub selector: Option<String>,
}

/// One PVC.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    pub namespace: String,
    pub name: String,
    pub state: State,
    /// What is wrong or unknown, the worst first.
    pub reasons: Vec<String>,
    pub schedules: Vec<String>,
    /// Of its newest snapshot that can be restored.
    pub newest_cut: Option<Timestamp>,
    /// Of the same snapshot. None unless quiescing was asked for.
    pub quiesce: Option<Verdict>,
    /// None without a schedule that the user can read.
    pub overdue: Option<bool>,
    /// How many can be restored.
    pub snapshots: usize,
    pub verification: Option<Record>,
    pub outlasts: Outlasts,
    pub size: Option<String>,
    pub created: Option<Timestamp>,
}

impl Request {
    /// In order of namespace and name.
    pub async fn run(&self, cluster: &Cluster) -> Result<Vec<Item>> {
        let namespace = Some(&*cluster.namespace).filter(|_| !self.all_namespaces);
        let place = namespace.unwrap_or_default();
        let claims = cluster.api::<PersistentVolumeClaim>(place).list(&self.selector).await?;
        if namespace.is_some()
            && claims.is_empty()
            && let Some(absence) = cluster.namespace_absence().await?
        {
            bail!(absence);
        }
        let schedules = Visible::read(cluster, namespace).await?;
        let snapshots = Snapshots::read(cluster, &place.into()).await?;
        let item = |claim: &PersistentVolumeClaim| {
            let own = snapshots.of(claim);
            let newest = own.iter().filter(|it| it.is_usable()).max_by_key(|it| it.order());
            let mut item = Item {
                namespace: claim.namespace().into(),
                name: claim.name().into(),
                newest_cut: newest.map(|it| it.cut()),
                quiesce: newest.and_then(|it| it.quiesce.clone()),
                snapshots: own.iter().filter(|it| it.is_usable()).count(),
                verification: Record::on(claim),
                outlasts: Outlasts::of(&own),
                size: size(claim),
                created: Some(claim.created()),
                ..Item::default()
            };
            match claim.role() {
                Some(Role::Kept) => item.state = State::Kept,
                Some(Role::Scratch) => item.state = State::Scratch,
                _ => judgement::judge(&mut item, claim, &own, &schedules, cluster.now()),
            }
            item
        };
        let mut items = Vec::from_iter(claims.iter().map(item));
        // In the middle of a swap, a PVC may be missing. It has no labels to select it by, so it is always shown.
        for swap in Unfinished::visible(cluster, place).await?.unwrap_or_default().0 {
            let (namespace, name) = (swap.claim.namespace.clone(), swap.claim.name.clone());
            let present = items.iter_mut().find(|it| it.namespace == namespace && it.name == name);
            let mut reasons = vec![swap.message()];
            if swap.has_stopped_workloads() {
                let remedies =
                    swap.remedies().into_iter().map(|it| format!("{}: `{}`", it.advice, cluster.aim(&it.command)));
                reasons = vec![Vec::from_iter(reasons.into_iter().chain(remedies)).join(". ")];
            }
            match present {
                Some(item) if swap.has_stopped_workloads() => (item.state, item.reasons) = (State::Failed, reasons),
                None if swap.is_swapping() || swap.has_stopped_workloads() => {
                    items.push(Item { namespace, name, state: State::Failed, reasons, ..Item::default() })
                }
                _ => {}
            }
        }
        for thaw in thaws::overdue(cluster, place).await?.unwrap_or_default() {
            let command = thaws::remedy(&thaw.record.namespace, &thaw.record.pod).aimed(cluster).command;
            for item in
                items.iter_mut().filter(|it| it.namespace == thaw.record.namespace && thaw.claims.contains(&it.name))
            {
                item.state = State::Failed;
                item.reasons.insert(0, format!("{}; run `{command}`", thaw.message));
            }
        }
        items.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        Ok(items)
    }
}

fn size(claim: &PersistentVolumeClaim) -> Option<String> {
    Some(claim.status.as_ref()?.capacity.as_ref()?.get("storage")?.0.clone())
}
