//! Drills: the verification of each PVC's newest snapshot, and the record of it on the PVC.

pub mod record;

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::cluster::json::Fields;
use crate::cluster::object::Object;
use crate::cluster::{CLAIMS, Cluster, Resource, Selector};
use crate::commands::schedule::is_exempt;
use crate::commands::status::Snapshots;
use crate::commands::verify::{RESULT, VERIFIED_AT};
use crate::domain::evidence::Phase;
use crate::domain::role::Role;
use record::{LAST_VERIFICATION, Outcome, Record};
use retention::attempt::State;
use snapshot_core::api::text::fit;
use snapshot_core::api::time::whole_seconds;
use snapshot_core::api::{Family, Kind};

/// In bytes, of a message or a word of a command in the record.
const LONGEST_TEXT: usize = 1024;

/// A PVC with data.
pub struct Target {
    pub claim: Object,
    /// Of those that say that they are ready.
    pub newest: Option<Newest>,
}

pub struct Newest {
    pub name: String,
    pub group: Option<String>,
    /// Its data is known to be gone.
    pub is_lost: bool,
}

/// Those of the cluster's namespace that match a label selector, or all.
pub async fn targets(cluster: &Cluster, selector: Option<&str>) -> Result<Vec<Target>> {
    let path = format!("/api/v1/namespaces/{}/persistentvolumeclaims", cluster.namespace);
    let mut claims: Vec<Object> = cluster.list(&path, Selector::labels(selector.unwrap_or_default())).await?;
    claims.retain(|it| !matches!(it.role(), Some(Role::Kept | Role::Scratch)) && Phase::of(it) != Phase::Pending);
    let snapshots = Snapshots::read(cluster, &cluster.namespace).await?;
    let target = |claim: Object| {
        let ready = snapshots.of(&claim).into_iter().filter(|snapshot| snapshot.state == State::Ready);
        let newest = ready.max_by_key(|it| it.order());
        let newest = newest.map(|it| Newest { name: it.name.clone(), group: it.group.clone(), is_lost: it.is_lost });
        Target { claim, newest }
    };
    // A PVC that is unprotected on purpose is drilled only if it has a snapshot all the same.
    Ok(claims.into_iter().map(target).filter(|it| it.newest.is_some() || !is_exempt(&it.claim.metadata)).collect())
}

/// Records a verification by hand of this snapshot or group, on each PVC whose newest it is.
pub async fn note(
    cluster: &Cluster,
    subject: &Value,
    outcome: (Outcome, Option<&str>),
    command: &[String],
) -> Result<()> {
    let (name, is_group) = (subject.name(), subject["kind"] == Kind::Snapshot(Family::Group).name());
    let is_subject = |it: &Newest| if is_group { it.group.as_deref() == Some(name) } else { it.name == name };
    for target in targets(cluster, None).await?.iter().filter(|it| it.newest.as_ref().is_some_and(is_subject)) {
        let record = target.result(cluster, outcome, command, None);
        // That another command works says nothing of the one that failed.
        if Record::on(&target.claim).is_none_or(|old| old.result != Outcome::Failed || old.command == record.command) {
            target.store(cluster, &record).await?;
        }
    }
    Ok(())
}

impl Target {
    /// A drill says for how long its result `lasts`. A verification by hand leaves the drill's time as it is.
    pub fn result(
        &self,
        cluster: &Cluster,
        (result, message): (Outcome, Option<&str>),
        command: &[String],
        lasts: Option<Duration>,
    ) -> Record {
        let time = whole_seconds(cluster.now());
        Record {
            claim_uid: self.claim.metadata.uid.clone(),
            result,
            time,
            stale_time: match lasts {
                Some(lasts) => time.checked_add(lasts).ok().filter(|_| !lasts.is_zero()),
                None => Record::on(&self.claim).and_then(|old| old.stale_time),
            },
            snapshot: self.newest.as_ref().map(|newest| newest.name.clone()),
            command: command.iter().map(|word| fit(word, LONGEST_TEXT).to_string()).collect(),
            message: message.map(|message| fit(message, LONGEST_TEXT).to_string()),
        }
    }

    /// A failure stays on record until a later verification has learnt something.
    pub async fn store(&self, cluster: &Cluster, record: &Record) -> Result<()> {
        if record.result == Outcome::Untried && Record::on(&self.claim).is_some_and(|it| it.result == Outcome::Failed) {
            return Ok(());
        }
        let name = &self.claim.metadata.name;
        // The UID spares a later PVC of the same name.
        let annotations = json!({LAST_VERIFICATION: serde_json::to_string(record)?});
        let patch = json!({"metadata": {"uid": record.claim_uid, "annotations": annotations}});
        let patched = cluster.of(CLAIMS, &cluster.namespace).patch(name, &patch).await;
        patched.with_context(|| format!("the result cannot be recorded on PVC {name}"))?;
        // Retention goes by the group, which is as bad as its worst member.
        let group = self.newest.as_ref().and_then(|it| it.group.as_ref()).filter(|_| record.result == Outcome::Failed);
        let Some(group) = group else { return Ok(()) };
        let groups = cluster.of(Resource::groups(cluster.groups().await?.unwrap_or_default()), &cluster.namespace);
        let patch = json!({"metadata": {"annotations": {VERIFIED_AT: record.time, RESULT: record.result}}});
        groups.patch(group, &patch).await.with_context(|| format!("the result cannot be recorded on group {group}"))
    }
}
