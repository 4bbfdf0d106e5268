//! How a snapshot shows which schedule made it, for which slot and of which PVCs. This is a stored format.
//!
//! There is no owner reference, so deleting a schedule deletes no snapshot.

use api::keys::{SCHEDULE, SCHEDULE_KIND, annotation, label};
use api::schedule::ScheduleKind;
use jiff::Timestamp;
use kube::core::ObjectMeta;
use sha2::{Digest, Sha256};
use snapshot_core::api::text::shared;
use snapshot_core::api::{Family, Text};

/// An annotation: the slot.
const SLOT: &str = "snapshot-controller/slot";
/// An annotation: `NAME=UID` for each PVC, with commas between them.
const CLAIMS: &str = "snapshot-controller/claims";
/// Leaves room for the slot and the hash in 63 characters, so that other tools can put the name in a label.
const LONGEST_STEM: usize = 39;

/// What the snapshots of one schedule and PVC have in common.
#[derive(Clone, Debug, PartialEq)]
pub struct Marks {
    pub kind: ScheduleKind,
    pub schedule: Text,
    pub family: Family,
    /// One, or a group's.
    pub claims: Box<[ClaimRef]>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClaimRef {
    pub name: Text,
    pub uid: Text,
}

fn stem(schedule: &str, claim: Option<&str>, longest: usize) -> String {
    let whole = claim.map_or_else(|| schedule.into(), |claim| format!("{schedule}-{claim}"));
    whole[..whole.floor_char_boundary(longest)].trim_end_matches(['-', '.']).into()
}

impl Marks {
    /// None for a group.
    pub fn only_claim(&self) -> Option<&ClaimRef> {
        self.claims.first().filter(|_| self.family == Family::Single)
    }

    /// The same for every replica and restart, so the API server refuses a second snapshot for a slot.
    pub fn name(&self, slot: Timestamp) -> String {
        let claim = self.only_claim();
        let uid = claim.map_or("", |claim| &claim.uid);
        let hash = Sha256::digest(format!("{}/{}/{uid}", self.kind.name(), self.schedule));
        let hash = hash[..5].iter().fold(0, |number, byte| number << 8 | u64::from(*byte));
        // A run that was asked for may share its minute with a slot, or with another.
        let (time, longest) = match slot.as_second() % 60 {
            0 => (slot.strftime("%Y%m%d%H%M"), LONGEST_STEM),
            _ => (slot.strftime("%Y%m%d%H%M%S"), LONGEST_STEM - 2),
        };
        format!("{}-{time}-{hash:010x}", stem(&self.schedule, claim.map(|claim| &*claim.name), longest))
    }

    pub fn metadata(&self, slot: Timestamp) -> ObjectMeta {
        let claims: Vec<_> = self.claims.iter().map(|claim| format!("{}={}", claim.name, claim.uid)).collect();
        let labels = [(SCHEDULE.into(), self.schedule.to_string()), (SCHEDULE_KIND.into(), self.kind.name().into())];
        ObjectMeta {
            name: Some(self.name(slot)),
            labels: Some(labels.into()),
            annotations: Some([(SLOT.into(), slot.to_string()), (CLAIMS.into(), claims.join(","))].into()),
            ..ObjectMeta::default()
        }
    }

    /// With the slot. None unless the marks lead to this very name: a copy under another name is not the schedule's.
    pub fn read(family: Family, metadata: &ObjectMeta) -> Option<(Marks, Timestamp)> {
        let kind = label(metadata, SCHEDULE_KIND)?;
        let claim =
            |text: &str| text.split_once('=').map(|(name, uid)| ClaimRef { name: name.into(), uid: uid.into() });
        let marks = Marks {
            kind: ScheduleKind::ALL.into_iter().find(|known| known.name() == kind)?,
            schedule: shared(label(metadata, SCHEDULE)?),
            family,
            claims: annotation(metadata, CLAIMS)?.split(',').map(claim).collect::<Option<_>>()?,
        };
        let slot = annotation(metadata, SLOT)?.parse().ok()?;
        (Some(marks.name(slot)) == metadata.name).then_some((marks, slot))
    }
}
