//! Drills: the verification of each PVC's newest snapshots, and the record of it on the PVC.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use api::VolumeGroupSnapshot;
use api::keys::{VERIFY_RESULT, is_exempt};
use serde_json::json;

use crate::cluster::storage::Pvc;
use crate::cluster::{Cluster, ObjectExt};
use crate::commands::status::Snapshots;
use crate::commands::verify::VERIFIED_AT;
use crate::domain::role::Role;
use crate::support::name;
use retention::attempt::State;
use retention::evidence::Phase;
use retention::verification::{LAST_VERIFICATION, Outcome, Record};
use snapshot_core::api::Family;
use snapshot_core::api::text::fit;
use snapshot_core::api::time::whole_seconds;

/// In bytes, of a message or a word of a command in the record.
const LONGEST_TEXT: usize = 1024;

/// A PVC with data.
pub struct Target {
    pub claim: Pvc,
    /// Of each class, the newest snapshot that says that it is ready, so that a nightly backup is not passed over for
    /// an hourly snapshot. The newest of all comes first.
    pub newest: Vec<Newest>,
}

pub struct Newest {
    pub name: String,
    pub group: Option<String>,
    /// Its data is known to be gone.
    pub is_lost: bool,
}

/// Those of the cluster's namespace that match a label selector, or all.
pub async fn targets(cluster: &Cluster, selector: Option<&str>) -> Result<Vec<Target>> {
    let mut claims = cluster.api::<Pvc>(&cluster.namespace).list(selector.unwrap_or_default()).await?;
    claims.retain(|it| !matches!(it.role(), Some(Role::Kept | Role::Scratch)) && Phase::of(it) != Phase::Pending);
    let snapshots = Snapshots::read(cluster, &cluster.namespace).await?;
    let target = |claim: Pvc| {
        let (mut ready, mut classes) = (snapshots.of(&claim), BTreeSet::new());
        ready.sort_by_key(|it| Reverse(it.order()));
        ready.retain(|it| it.state == State::Ready && classes.insert((it.group.is_some(), it.class.clone())));
        let newest =
            ready.iter().map(|it| Newest { name: it.name.clone(), group: it.group.clone(), is_lost: it.is_lost });
        Target { newest: newest.collect(), claim }
    };
    // A PVC that is unprotected on purpose is drilled only if it has a snapshot all the same.
    Ok(claims.into_iter().map(target).filter(|it| !it.newest.is_empty() || !is_exempt(&it.claim.metadata)).collect())
}

/// Records a verification by hand of this snapshot or group, on each PVC whose drill would try it.
pub async fn note(
    cluster: &Cluster,
    subject: &name::Target,
    outcome: (Outcome, Option<&str>),
    command: &[String],
) -> Result<()> {
    let is_subject = |it: &&Newest| match subject.family {
        Some(Family::Group) => it.group.as_ref() == Some(&subject.name),
        _ => it.name == subject.name,
    };
    for target in targets(cluster, None).await? {
        let Some(tried) = target.newest.iter().find(is_subject) else { continue };
        let record = target.result(cluster, Some(tried), outcome, command, None);
        // That another command works, or a snapshot of another class, says nothing of what failed.
        let is_retrial = |old: &Record| {
            old.command == record.command && (target.newest.len() == 1 || old.snapshot == record.snapshot)
        };
        if Record::on(&target.claim).is_none_or(|old| old.result != Outcome::Failed || is_retrial(&old)) {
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
        tried: Option<&Newest>,
        (result, message): (Outcome, Option<&str>),
        command: &[String],
        lasts: Option<Duration>,
    ) -> Record {
        let time = whole_seconds(cluster.now());
        Record {
            claim_uid: self.claim.uid().into(),
            result,
            time,
            stale_time: match lasts {
                Some(lasts) => time.checked_add(lasts).ok().filter(|_| !lasts.is_zero()),
                None => Record::on(&self.claim).and_then(|old| old.stale_time),
            },
            snapshot: tried.map(|tried| tried.name.clone()),
            command: command.iter().map(|word| fit(word, LONGEST_TEXT).to_string()).collect(),
            message: message.map(|message| fit(message, LONGEST_TEXT).to_string()),
        }
    }

    /// A failure stays on record until a later verification has learnt something.
    pub async fn store(&self, cluster: &Cluster, record: &Record) -> Result<()> {
        if record.result == Outcome::Untried && Record::on(&self.claim).is_some_and(|it| it.result == Outcome::Failed) {
            return Ok(());
        }
        let name = self.claim.name();
        // The UID spares a later PVC of the same name.
        let annotations = json!({LAST_VERIFICATION: serde_json::to_string(record)?});
        let patch = json!({"metadata": {"uid": record.claim_uid, "annotations": annotations}});
        let patched = cluster.api::<Pvc>(&cluster.namespace).patch(name, &patch).await;
        patched.with_context(|| format!("the result cannot be recorded on PVC {name}"))?;
        // Retention goes by the group, which is as bad as its worst member.
        let tried = self.newest.iter().find(|it| Some(&it.name) == record.snapshot.as_ref());
        let group = tried.and_then(|it| it.group.as_ref()).filter(|_| record.result == Outcome::Failed);
        let Some(group) = group else { return Ok(()) };
        let groups = cluster.group_api::<VolumeGroupSnapshot>(&cluster.namespace).await?;
        let patch = json!({"metadata": {"annotations": {VERIFIED_AT: record.time, VERIFY_RESULT: record.result}}});
        groups
            .patch(group, &patch)
            .await
            .map(drop)
            .with_context(|| format!("the result cannot be recorded on group {group}"))
    }
}
