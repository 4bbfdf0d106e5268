//! The promises about a world at rest: no step, watch event or timer is left, so nothing more will ever happen.

use super::promises::Promise::*;
use super::promises::{Verdict, is_ours};
use super::world::World;
use crate::api::*;
use crate::plan::wake::own_keys;
use crate::plan::{Plan, Reconciler};

impl World {
    pub fn check_end_state(&self) -> Verdict {
        for process in &self.processes {
            let state = &process.state;
            for object in state.cache.objects() {
                let id = &object.meta().id;
                let is_current =
                    self.cluster.object(id).is_some_and(|stored| stored.meta().version == object.meta().version);
                Settles.demands(is_current, id, "the cache is wrong for good")?;
                for key in own_keys(id) {
                    let is_due = matches!(state.plan(&key, self.now()), Plan::Do(_));
                    Settles.demands(
                        !is_due,
                        id,
                        &format!("its {:?} job has a step to take, and nothing wakes it", key.reconciler),
                    )?;
                }
            }
            for key in state.key_states.keys() {
                Settles.demands(state.cache.object(&key.id).is_some(), &key.id, "its memo outlives it")?;
            }
        }
        self.cluster.all().try_for_each(|snapshot| self.check_snapshot(snapshot))?;
        self.cluster.all().try_for_each(|content| self.check_content(content))?;
        self.cluster.all().try_for_each(|claim| self.check_claim(claim))
    }

    fn check_snapshot(&self, snapshot: &Snapshot) -> Verdict {
        let id = &snapshot.meta.id;
        let content = self.cluster.content_of(snapshot);
        if snapshot.meta.is_terminating() {
            if !snapshot.meta.finalizers.iter().any(|name| is_ours(name)) {
                return Ok(());
            }
            Settles.demands(self.is_held(snapshot), id, "nothing holds it, yet it stays")?;
            let offered = content
                .filter(|content| content.is_protected() && content.member_of.is_none())
                .and_then(Content::handle);
            let is_backed = offered.is_none_or(|handle| self.backend.holds(handle) || handle.contains('/'));
            NoLoss.demands(is_backed, id, "held for a restore, with nothing behind it")?;
            let state = &self.processes[0].state;
            let key = Reconciler::Snapshot.of(id.clone());
            let Plan::Wait(wait) = state.plan(&key, self.now()) else {
                return SaysWhy.demands(false, id, "stays with no wait");
            };
            let notice = wait.reason.notice(&key, &state.cache);
            SaysWhy.demands(notice.is_some_and(|notice| notice.event.about == *id), id, "stays with no event")
        } else if snapshot.is_ready() {
            let handle = content.and_then(Content::handle);
            // Nothing ties a member that was imported too late to the group that took its backend snapshot along.
            let is_stray = |handle: &Text| snapshot.is_import() && handle.contains('/') && snapshot.owners.is_empty();
            let is_backed = handle.is_some_and(|handle| self.backend.holds(handle) || is_stray(handle));
            NoLoss.demands(is_backed, id, "ready with nothing behind it")?;
            SaysWhy.demands(snapshot.status.error.is_none(), id, "ready with an error")?;
            let volumes =
                content.filter(|_| id.kind.family() == Family::Group).map_or(0, |content| content.volumes().len());
            let members = self.cluster.members_of(snapshot).filter(|member| member.is_ready() && !member.is_import());
            Settles.demands(members.count() == volumes, id, "has not one ready member per volume")
        } else if let Some(group) = self.cluster.owner_of(snapshot) {
            Settles.demands(
                group.meta.is_terminating() || self.is_obstructed(group),
                id,
                "a member that never gets ready",
            )
        } else {
            Settles.demands(self.is_obstructed(snapshot), id, "nothing stands in its way, yet it is not ready")?;
            SaysWhy.demands(snapshot.status.error.is_some(), id, "cannot get ready, and has no error")
        }
    }

    /// Whether a group, a restore or another's finalizer on the content keeps a deleted snapshot.
    fn is_held(&self, snapshot: &Snapshot) -> bool {
        let is_restored = |part: &Snapshot| {
            let restores = ClaimPhase::Pending { restores: Some(part.meta.id.clone()) };
            let is_earlier =
                |claim: &Claim| claim.phase == restores && Some(claim.meta.created) <= snapshot.meta.deleted;
            part.meta.has(names::PROVISIONER_RESTORING) || self.cluster.all().any(is_earlier)
        };
        let is_anothers = |content: &Content| content.meta.is_terminating() && !content.is_protected();
        self.cluster.owner_of(snapshot).is_some()
            || self.cluster.members_of(snapshot).chain([snapshot]).any(is_restored)
            || self.cluster.content_of(snapshot).is_some_and(is_anothers)
    }

    fn check_content(&self, content: &Content) -> Verdict {
        let id = &content.meta.id;
        let has_snapshot = self.cluster.snapshot_of(content).is_some();
        if content.meta.is_terminating() {
            return Settles.demands(has_snapshot || !content.is_protected(), id, "nothing holds it, yet it stays");
        }
        Settles.demands(!content.being_created, id, "still marked as being created")?;
        let is_backed = content.handle().is_none_or(|handle| self.backend.holds(handle) || handle.contains('/'));
        NoLoss.demands(is_backed, id, "its backend snapshot is gone")?;
        if content.snapshot.uid.is_none() {
            Settles.demands(content.is_ready(), id, "an import that never gets ready")?;
            return NoLoss.demands(
                !content.is_protected(),
                id,
                "withdrawing this import would delete its backend snapshot",
            );
        }
        Settles.demands(content.is_protected(), id, "bound with no finalizer")?;
        let is_alive = self.cluster.snapshot_of(content).is_some_and(|snapshot| !snapshot.meta.is_terminating());
        NoLoss.demands(
            !is_alive || !content.being_deleted,
            id,
            "its snapshot lives, and the being-deleted mark stays",
        )?;
        let is_retained = content.policy == Policy::Retain && content.being_deleted;
        // Not promised: a group that is torn away may leave the content object of a member, with nothing behind it.
        let is_husk = content.member_of.is_some() && !self.notes.condemned.is_empty();
        let may_stay = has_snapshot || is_retained || is_husk || self.notes.tampered.contains(&content.meta.uid);
        NoLeak.demands(may_stay, id, "outlives its snapshot, and nobody retained it")
    }

    fn check_claim(&self, claim: &Claim) -> Verdict {
        let is_being_cut = |content: &Content| {
            content.volumes().contains(&claim.meta.id.name)
                && self.cluster.snapshot_of(content).is_some_and(|snapshot| !snapshot.is_ready())
        };
        let may_be_held = !claim.meta.has(names::CLAIM_AS_SOURCE) || self.cluster.all().any(is_being_cut);
        SourceHeld.demands(may_be_held, &claim.meta.id, "held although no snapshot of it is being taken")
    }
}
