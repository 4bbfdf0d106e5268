//! How well each PVC is protected. It reads each kind once, in pages, and judges by the snapshots themselves.

mod judgement;
mod snapshots;

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde::Serialize;

pub use judgement::State;
pub(crate) use snapshots::Snapshots;
pub use snapshots::{Answer, Outlasts};

use crate::cluster::object::Object;
use crate::cluster::{Cluster, Selector};
use crate::commands::drill::record::Record;
use crate::commands::rollback::Unfinished;
use crate::commands::schedule::stored::Visible;
use crate::domain::role::Role;
use snapshot_core::api::{Kind, Scope};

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
        let scope = Scope { kind: Kind::Claim, namespace: namespace.unwrap_or_default().into() };
        let selector = Selector { labels: self.selector.clone(), fields: None };
        let claims: Vec<Object> = cluster.list(&cluster.path(&scope).await?, selector).await?;
        if namespace.is_some()
            && claims.is_empty()
            && let Some(absence) = crate::domain::namespace::absence(cluster).await?
        {
            bail!(absence);
        }
        let schedules = Visible::read(cluster, namespace).await?;
        let snapshots = Snapshots::read(cluster, &scope.namespace).await?;
        let item = |claim: &Object| {
            let (own, metadata) = (snapshots.of(claim), &claim.metadata);
            let mut item = Item {
                namespace: metadata.namespace.clone(),
                name: metadata.name.clone(),
                newest_cut: own.iter().filter(|it| it.is_usable()).max_by_key(|it| it.order()).map(|it| it.cut()),
                snapshots: own.iter().filter(|it| it.is_usable()).count(),
                verification: Record::on(claim),
                outlasts: Outlasts::of(&own),
                size: size(claim),
                created: metadata.creation_timestamp,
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
        for swap in Unfinished::visible(cluster, &scope.namespace).await?.unwrap_or_default().0 {
            let (namespace, name) = (swap.claim.namespace.clone(), swap.claim.name.clone());
            if swap.is_swapping() && !items.iter().any(|it| it.namespace == namespace && it.name == name) {
                items.push(Item {
                    namespace,
                    name,
                    state: State::Failed,
                    reasons: vec![swap.message()],
                    ..Item::default()
                });
            }
        }
        items.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        Ok(items)
    }
}

fn size(claim: &Object) -> Option<String> {
    #[derive(serde::Deserialize)]
    struct Status {
        capacity: Capacity,
    }
    #[derive(serde::Deserialize)]
    struct Capacity {
        storage: String,
    }
    <Status as serde::Deserialize>::deserialize(&claim.status).ok().map(|status| status.capacity.storage)
}
