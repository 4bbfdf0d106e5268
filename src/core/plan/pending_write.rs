//! Writes that may yet land: our own that got no answer, and those of the leader before us.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Flow, Key, Reason, Reconciler, Step, View, Write, run, snapshot, wait, wait_until};
use crate::api::{Content, Family, Id, Object, Scope, Snapshot, Version, names, time};

/// The API server is told to give up on a request after this long, so no write lands later.
pub const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

/// A write that would do harm if we went on as though it could not land.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PendingWrite {
    pub until: Duration,
    /// The only version that an update can apply to. None for a create.
    pub applies_to: Option<(Id, Version)>,
}

/// What a half must allow for because another process had it before. A standby's watches may lag by any amount, and
/// listing everything anew would make each hand-over take seconds, so plans allow for it where it matters.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Takeover {
    /// Until when the last leader's writes can land. Zero if it left none unanswered.
    pub doubt_until: Duration,
    /// What has been listed since we took over.
    pub listed: BTreeSet<Scope>,
}

impl PendingWrite {
    const IN_FLIGHT: Duration = Duration::MAX;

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
            // Any other write is as right late as it was on time, since its object has not changed.
            _ => return None,
        };
        Some(PendingWrite {
            until: PendingWrite::IN_FLIGHT,
            applies_to: applies_to.map(|meta| (meta.id.clone(), meta.version)),
        })
    }
}

/// Whether the success of this write of the key's shows that no earlier leader has one under way.
pub(super) fn fences(key: &Key, write: &Write) -> bool {
    match write {
        // No content is made for a snapshot before it has our finalizer.
        Write::Update { from: Object::Snapshot(from), .. } => from.meta.id == key.id && !snapshot::is_protected(from),
        // An earlier update names an earlier version.
        _ => key.reconciler != Reconciler::Snapshot,
    }
}

impl View<'_> {
    /// Makes sure that the cache shows all that we, or a leader before us, did to the object. As the cache only
    /// moves forward, one reply is enough, once no write of `writer` can still land.
    pub(super) fn catch_up(&self, writer: &Key, id: &Id) -> Flow {
        if self.knows(writer, id) {
            return Ok(());
        }
        self.wait_out_doubt(writer)?;
        self.read_unless(id, |seen| seen.asked >= self.doubt_until(writer))
    }

    /// Makes sure that the cache has every snapshot in `scope` that a leader before us worked on.
    pub(super) fn catch_up_with_all(&self, scope: Scope) -> Flow {
        let is_needed = !self.key_state().fenced && (scope.kind.family() == Family::Single || self.groups.is_some());
        match self.takeover {
            Some(takeover) if is_needed && !takeover.listed.contains(&scope) => run(Step::List(scope)),
            _ => Ok(()),
        }
    }

    /// Whether `writer` has caught up with the object.
    pub(super) fn knows(&self, writer: &Key, id: &Id) -> bool {
        self.is_dry_run()
            || self.key_state_of(writer).seen.get(id).is_some_and(|seen| seen.asked >= self.doubt_until(writer))
    }

    pub(super) fn wait_out_doubt(&self, writer: &Key) -> Flow {
        self.wait_out(self.doubt_until(writer))
    }

    /// A settled key loses its memo, so it waits for as long as that has a say in its doubts.
    pub(super) fn outlast_doubts(&self) -> Flow {
        let fence_matters = self.key_state().fenced && self.key.reconciler == Reconciler::Snapshot;
        let inherited = self.takeover.filter(|_| fence_matters).map(|takeover| takeover.doubt_until);
        self.wait_out(self.own_doubt(self.key).max(inherited).unwrap_or_default())
    }

    fn wait_out(&self, until: Duration) -> Flow {
        match until {
            PendingWrite::IN_FLIGHT => wait(Reason::WriteInDoubt),
            _ if until > self.now.tick => wait_until(until, Reason::WriteInDoubt),
            _ => Ok(()),
        }
    }

    fn doubt_until(&self, writer: &Key) -> Duration {
        self.own_doubt(writer).max(self.inherited_doubt(writer)).unwrap_or_default()
    }

    fn own_doubt(&self, writer: &Key) -> Option<Duration> {
        let key_state = self.key_state_of(writer);
        // An update cannot land once its object has moved on from the version that it names.
        let is_current =
            |(id, version): &(Id, Version)| self.cache.object(id).is_some_and(|held| held.meta().version == *version);
        let open = key_state
            .doubt
            .iter()
            .chain(&key_state.in_flight)
            .filter(|doubt| doubt.applies_to.as_ref().is_none_or(is_current));
        open.map(|doubt| doubt.until).max()
    }

    /// The last leader may have in flight whichever doubtful write would come next for the object as it is.
    fn inherited_doubt(&self, writer: &Key) -> Option<Duration> {
        let until = self.takeover.filter(|_| !self.key_state_of(writer).fenced)?.doubt_until;
        match (writer.reconciler, self.cache.object(&writer.id)?) {
            (Reconciler::Claim, Object::Claim(claim)) => claim.meta.has(names::CLAIM_AS_SOURCE).then_some(until),
            (Reconciler::Backend, Object::Content(content)) => {
                (content.being_created && content.status.error.is_some()).then_some(until)
            }
            (Reconciler::Snapshot, Object::Snapshot(snapshot)) if snapshot::is_protected(snapshot) => {
                Some(until.min(self.latest_landing(snapshot)?))
            }
            _ => None,
        }
    }

    /// Nobody sends a bind for a content that they have seen bound, or a create for one that they have seen at all.
    fn latest_landing(&self, snapshot: &Snapshot) -> Option<Duration> {
        let content = self.cache.readable::<Content>(&snapshot.content_id());
        if snapshot.is_import() {
            return content.filter(|content| content.snapshot.uid.is_none()).map(|_| Duration::MAX);
        }
        let is_making_members = snapshot.meta.family() == Family::Group && !snapshot.is_ready();
        let made =
            content.map(|content| content.meta.created).or(snapshot.status.cut_at).filter(|_| !is_making_members);
        let Some(made) = made else { return Some(Duration::MAX) };
        // Creation times are cut to whole seconds.
        (self.now.tick + WRITE_TIMEOUT + Duration::from_secs(1)).checked_sub(time::age(made, self.now.wall))
    }
}
