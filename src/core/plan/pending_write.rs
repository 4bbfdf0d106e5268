//! Writes that got no answer, and so may still land.

use std::collections::BTreeSet;
use std::time::Duration;

use super::key::{Key, Reconciler};
use super::settings::Now;
use super::step::Write;
use crate::api::{Content, Family, Id, Object, Scope, Snapshot, Version, names, time};
use crate::cache::Cache;

/// No write lands later than this after it was sent. It is the API server's own limit for one, admission included.
pub const WRITE_TIMEOUT: Duration = Duration::from_secs(34);

/// A write that would do harm if we went on as though it could not land.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PendingWrite {
    pub until: Duration,
    /// The only version that an update can apply to. None for a create.
    pub applies_to: Option<(Id, Version)>,
}

/// What a new leader must allow for because another process acted before it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Takeover {
    /// Until when the last leader's writes can land. Zero if it left none unanswered.
    pub pending_until: Duration,
    /// The namespaces whose snapshots have been listed since. Listing everything anew would make each hand-over take
    /// seconds, so plans list a namespace when they need it.
    pub listed: BTreeSet<Scope>,
}

impl PendingWrite {
    pub(super) const IN_FLIGHT: Duration = Duration::MAX;

    pub(super) fn about(write: &Write) -> Option<PendingWrite> {
        let applies_to = match write {
            Write::Create(_) => None,
            Write::Update { from: Object::Claim(claim), .. } => Some(&claim.meta),
            Write::Update { from: Object::Content(from), to: Object::Content(to) }
                if from.snapshot.uid != to.snapshot.uid
                    || (from.being_created && !to.being_created && !to.is_ready()) =>
            {
                Some(&from.meta)
            }
            // Any other write is as right late as it was on time: it lands only if its object has not changed.
            _ => return None,
        };
        let applies_to = applies_to.map(|meta| (meta.id.clone(), meta.version));
        Some(PendingWrite { until: PendingWrite::IN_FLIGHT, applies_to })
    }

    /// An update cannot land once its object has moved on from the version that it names.
    pub(super) fn can_land(&self, cache: &Cache) -> bool {
        let is_current =
            |(id, version): &(Id, Version)| cache.object(id).is_some_and(|held| held.meta().version == *version);
        self.applies_to.as_ref().is_none_or(is_current)
    }
}

/// Whether the success of this write of the key's shows that no earlier leader has one under way.
pub(super) fn fences(key: &Key, write: &Write) -> bool {
    match write {
        // No content is made for a snapshot before it has our finalizer.
        Write::Update { from: Object::Snapshot(from), .. } => from.meta.id == key.id && !from.is_protected(),
        // An earlier leader's update names the version that ours has just replaced.
        _ => key.reconciler != Reconciler::Snapshot,
    }
}

impl Takeover {
    /// Until when a write of the last leader's for this key can land. We cannot know what it sent, so we assume
    /// whichever harmful write would have come next for the object as it is.
    pub(super) fn pending_for(&self, key: &Key, cache: &Cache, now: Now) -> Option<Duration> {
        let until = self.pending_until;
        match (key.reconciler, cache.object(&key.id)?) {
            // The removal of the finalizer.
            (Reconciler::Claim, Object::Claim(claim)) => claim.meta.has(names::CLAIM_AS_SOURCE).then_some(until),
            // The removal of the being-created mark.
            (Reconciler::Backend, Object::Content(content)) => {
                (content.being_created && content.status.error.is_some()).then_some(until)
            }
            // The create or the bind of its content.
            (Reconciler::Snapshot, Object::Snapshot(snapshot)) if snapshot.is_protected() => {
                Some(until.min(latest_landing(snapshot, cache, now)?))
            }
            _ => None,
        }
    }
}

/// Nobody sends a bind for a content that they have seen bound, or a create for one that they have seen at all. So
/// for an old snapshot nothing is pending, whatever became of the last leader.
fn latest_landing(snapshot: &Snapshot, cache: &Cache, now: Now) -> Option<Duration> {
    let content = cache.readable::<Content>(&snapshot.content_id());
    if snapshot.is_import() {
        return content.filter(|content| content.snapshot.uid.is_none()).map(|_| Duration::MAX);
    }
    let is_making_members = snapshot.meta.family() == Family::Group && !snapshot.is_ready();
    let made = content.map(|content| content.meta.created).or(snapshot.status.cut_at).filter(|_| !is_making_members);
    let Some(made) = made else { return Some(Duration::MAX) };
    // Creation times are cut to whole seconds.
    (now.tick + WRITE_TIMEOUT + Duration::from_secs(1)).checked_sub(time::age(made, now.wall))
}
