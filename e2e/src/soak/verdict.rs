//! The check at the end of a soak: the driver's ledger and the API, against what the users asked for.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::time::Duration;

use serde_json::Value;

use super::lifecycle::{BIN_PERIOD, Fate, Record, SET};
use crate::api::{Fields, kind};
use crate::driver::{ANY, Driver, Rpc};
use crate::names::{BEING_CREATED, GROUP_BEING_CREATED, PVC_FINALIZER};
use crate::sandbox::Sandbox;

/// Each entry describes one finding.
#[derive(Debug, Default)]
pub struct Verdict {
    /// Deleted from the backend against a user's wish, or offered by the API and not on the backend.
    pub lost: Vec<String>,
    /// Left on the backend or in the API against a user's wish, or with no content that knows its handle.
    pub leaked: Vec<String>,
    /// Neither ready nor gone.
    pub stuck: Vec<String>,
    /// Cut twice, or a member twice.
    pub duplicates: Vec<String>,
    /// PVCs that are still held.
    pub pinned: Vec<String>,
    /// How many snapshots the backend has cut, members included, and how many of them it still holds.
    pub cut: usize,
    pub held: usize,
}

struct Records<'a>(HashMap<&'a str, &'a Record>);

impl Records<'_> {
    fn by_csi_name(&self, name: &str) -> Option<&Record> {
        self.0.get(name.split_once('-')?.1).copied()
    }
}

pub(super) async fn judge(sandbox: &Sandbox, records: &[Record]) -> Verdict {
    let by_uid = Records(records.iter().map(|record| (record.uid.as_str(), record)).collect());
    let snapshots = [sandbox.list(kind::SNAPSHOT).await, sandbox.list(kind::GROUP).await].concat();
    let contents = [sandbox.contents().await, sandbox.group_contents().await].concat();
    let mut verdict = Verdict::default();
    verdict.check_snapshots(&snapshots, &by_uid);
    verdict.check_contents(&contents, &snapshots, &sandbox.driver);
    verdict.check_ledger(&sandbox.driver, &contents, &by_uid);
    let claims = sandbox.list(kind::PVC).await;
    verdict.pinned.extend(claims.iter().filter(|claim| claim.has_finalizer(PVC_FINALIZER)).map(describe));
    verdict
}

impl Verdict {
    pub fn is_clean(&self) -> bool {
        self.findings().iter().all(|(_, findings)| findings.is_empty())
    }

    pub fn findings(&self) -> [(&'static str, &[String]); 5] {
        let Self { lost, leaked, stuck, duplicates, pinned, .. } = self;
        [("lost", lost), ("leaked", leaked), ("stuck", stuck), ("duplicates", duplicates), ("pinned PVCs", pinned)]
    }

    /// Only those that were kept are left, ready, and each such group has one member per volume.
    fn check_snapshots(&mut self, snapshots: &[Value], records: &Records) {
        let mut found = HashMap::<&str, usize>::new();
        for snapshot in snapshots {
            let uid = snapshot.items("/metadata/ownerReferences").first().map_or(snapshot.uid(), |o| o.text("/uid"));
            *found.entry(uid).or_default() += 1;
            let is_kept = records.0.get(uid).is_some_and(|record| record.fate == Fate::Kept);
            if !is_kept || !snapshot.is_ready() || snapshot.is_terminating() || !snapshot.error().is_empty() {
                self.stuck.push(describe(snapshot));
            }
        }
        for record in records.0.values().filter(|record| record.fate == Fate::Kept) {
            let due = if record.is_group { 1 + SET } else { 1 };
            let found = found.get(record.uid.as_str()).copied().unwrap_or_default();
            let findings = if found < due { &mut self.lost } else { &mut self.duplicates };
            findings.extend((found != due).then(|| format!("{} has {found} objects, not {due}", record.name)));
        }
    }

    fn check_contents(&mut self, contents: &[Value], snapshots: &[Value], driver: &Driver) {
        let alive: HashSet<_> = snapshots.iter().map(Fields::uid).collect();
        let held: HashSet<_> = driver.snapshots(ANY).into_iter().flat_map(|held| [held.id, held.group]).collect();
        for content in contents {
            let is_in_doubt = [BEING_CREATED, GROUP_BEING_CREATED].iter().any(|key| content.annotation(key).is_some());
            let owner = [content.text("/spec/volumeSnapshotRef/uid"), content.text("/spec/volumeGroupSnapshotRef/uid")];
            if content.is_terminating() || is_in_doubt {
                self.stuck.push(describe(content));
            } else if content["spec"]["deletionPolicy"] == "Delete" && !alive.contains(owner.concat().as_str()) {
                self.leaked.push(describe(content));
            } else if handle(content).is_some_and(|handle| !held.contains(handle)) {
                self.lost.push(describe(content));
            }
        }
    }

    fn check_ledger(&mut self, driver: &Driver, contents: &[Value], records: &Records) {
        let (held, deleted) = (driver.snapshots(ANY), driver.deleted(ANY));
        (self.cut, self.held) = (held.len() + deleted.len(), held.len());
        let known: HashSet<_> = contents.iter().filter_map(handle).collect();
        for snapshot in &held {
            let is_known = known.contains(if snapshot.group.is_empty() { &*snapshot.id } else { &*snapshot.group });
            match records.by_csi_name(&snapshot.name) {
                Some(Record { fate: Fate::Rescued | Fate::Foreign, .. }) => {}
                Some(Record { fate: Fate::Kept | Fate::Retained, .. }) if is_known => {}
                record => self.leaked.push(format!("{} of {record:?}", snapshot.id)),
            }
        }
        // A call that should not have been made counts even where a fault spoilt it.
        for call in driver.all_calls().iter().filter(|call| matches!(call.rpc, Rpc::Delete | Rpc::DeleteGroup)) {
            // A call about a handle that is gone already has no name.
            let Some(record) = records.by_csi_name(&call.name) else { continue };
            let was_asked = record.deleted.is_some_and(|asked| match record.fate {
                Fate::Deleted => asked <= call.started,
                // The API server cuts the time of a deletion to whole seconds.
                Fate::Binned => asked + BIN_PERIOD <= call.started + Duration::from_secs(1),
                _ => false,
            });
            let was_asked = was_asked || record.undone.as_ref().is_some_and(|undone| undone.contains(&call.started));
            if !was_asked || record.is_group != (call.rpc == Rpc::DeleteGroup) {
                self.lost.push(format!("{:?} of {} of {record:?}", call.rpc, call.id));
            }
        }
        self.lost.extend(driver.restores_cut_off().iter().map(|call| format!("{} went under a running copy", call.id)));
        let mut cuts = HashSet::new();
        let again = held.iter().chain(&deleted).filter(|snapshot| !cuts.insert((&snapshot.name, &snapshot.volume)));
        self.duplicates.extend(again.map(|again| format!("{} of {:?}", again.id, records.by_csi_name(&again.name))));
    }
}

/// A member's content has both, and stands for the first.
fn handle(content: &Value) -> Option<&str> {
    content["status"]["snapshotHandle"].as_str().or(content["status"]["volumeGroupSnapshotHandle"].as_str())
}

fn describe(object: &Value) -> String {
    crate::api::merged(object.clone(), serde_json::json!({"metadata": {"managedFields": null}})).to_string()
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let counts = self.findings().map(|(what, findings)| format!("{} {what}", findings.len()));
        write!(f, "{} backend snapshots cut, {} still held; {}", self.cut, self.held, counts.join(", "))?;
        for (what, findings) in self.findings() {
            findings.iter().take(5).try_for_each(|finding| write!(f, "\n  {what}: {finding}"))?;
        }
        Ok(())
    }
}
