//! The promises about a world at rest: no step, watch event or timer is left, so nothing more will ever happen.

use super::process::Process;
use super::promises::is_ours;
use super::verdict::Promise::*;
use super::verdict::Verdict;
use super::world::World;
use crate::api::*;
use crate::plan::{Key, Plan};

impl World {
    pub fn check_end_state(&self) -> Verdict {
        for process in &self.processes {
            let state = &process.state;
            for object in state.cache.objects() {
                let id = &object.meta().id;
                let is_current =
                    self.cluster.object(id).is_some_and(|stored| stored.meta().version == object.meta().version);
                Settles.demands(is_current, id, "the cache is wrong for good")?;
                for key in Key::all_of(id).filter(|key| !process.polls.contains_key(key)) {
                    let is_due = matches!(state.plan(&key, self.now()), Plan::Do(_));
                    Settles.demands(
                        !is_due,
                        id,
                        &format!("its {:?} reconciler has a step to take, and nothing wakes it", key.reconciler),
                    )?;
                }
            }
            for key in state.key_states.keys() {
                Settles.demands(state.cache.object(&key.id).is_some(), &key.id, "its state outlives it")?;
            }
        }
        let is_served = |meta: &Meta| {
            meta.family() == Family::Single || self.processes.iter().all(|process| process.state.groups.is_on())
        };
        let mut snapshots = self.cluster.all::<Snapshot>().filter(|snapshot| is_served(&snapshot.meta));
        snapshots.try_for_each(|snapshot| self.check_snapshot(snapshot))?;
        if self.etcd_was_restored() {
            return Ok(());
        }
        self.cluster
            .all::<Content>()
            .filter(|content| is_served(&content.meta))
            .try_for_each(|content| self.check_content(content))?;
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
            SaysWhy.demands(self.is_told(id, id), id, "stays with no event")
        } else if snapshot.is_ready() {
            SaysWhy.demands(snapshot.status.error.is_none(), id, "ready with an error")?;
            NoLoss.demands(
                content.and_then(Content::handle).is_some(),
                id,
                "says ready for good, and has no handle",
            )?;
            let volumes =
                content.filter(|_| id.kind.family() == Family::Group).map_or(0, |content| content.volumes().len());
            // An earlier group of this name may have left a member that a user has disowned.
            let is_cut_with_it = |member: &Snapshot| {
                self.cluster.content_of(member).and_then(Content::group_handle) == content.and_then(Content::handle)
            };
            let members = self.cluster.members_of(snapshot).filter(|member| member.is_ready() && !member.is_import());
            let members = members.filter(|member| !member.owners.is_empty() || is_cut_with_it(member));
            Settles.demands(
                members.count() == volumes || self.may_be_ready_early(snapshot),
                id,
                "has not one ready member per volume",
            )
        } else if let Some(group) = self.cluster.owner_of(snapshot) {
            Settles.demands(
                group.meta.is_terminating()
                    || self.is_obstructed(group)
                    || (content.is_none() && self.may_be_ready_early(group)),
                id,
                "a member that never gets ready",
            )
        } else {
            Settles.demands(self.is_obstructed(snapshot), id, "nothing stands in its way, yet it is not ready")?;
            // Only a restore of etcd can leave a group waiting for a member that has failed, and so has the error.
            let members = self.cluster.members_of(snapshot).filter(|_| self.etcd_was_restored());
            let mut with_members = members.chain([snapshot]);
            SaysWhy.demands(with_members.any(|it| it.status.error.is_some()), id, "cannot get ready, and has no error")
        }
    }

    /// Not promised: a write that calls a group ready can reach a restored etcd, which has undone its members.
    fn may_be_ready_early(&self, group: &Snapshot) -> bool {
        let saved = self.etcd_backup.as_ref().and_then(|(cluster, _)| cluster.get::<Snapshot>(&group.meta.id));
        let was_being_taken = saved.is_some_and(|saved| saved.meta.uid == group.meta.uid && !saved.is_ready());
        self.etcd_was_restored() && was_being_taken && group.is_ready()
    }

    /// Whether a wait of the object's has an event for those who look at `subject`.
    fn is_told(&self, id: &Id, subject: &Id) -> bool {
        let tells = |Process { state, polls, .. }: &Process, key: Key| {
            let reason = match (polls.get(&key), state.plan(&key, self.now())) {
                (Some(reason), _) => reason.clone(),
                (None, Plan::Wait(wait)) => wait.reason,
                (None, _) => return false,
            };
            reason
                .notice(&key, &state.cache)
                .is_some_and(|notice| notice.events.iter().any(|event| event.about == *subject))
        };
        self.processes.iter().any(|process| Key::all_of(id).any(|key| tells(process, key)))
    }

    /// Whether a group, a restore or another's finalizer on the content keeps a deleted snapshot.
    fn is_held(&self, snapshot: &Snapshot) -> bool {
        let is_anothers = |content: &Content| content.meta.is_terminating() && !content.is_protected();
        let is_unseen_group = snapshot.status.group.is_some() && !self.processes[0].state.groups.is_on();
        self.cluster.owner_of(snapshot).is_some()
            || is_unseen_group
            || self.cluster.members_of(snapshot).chain([snapshot]).any(|part| self.is_wanted_by_a_claim(&part.meta.id))
            || self.cluster.content_of(snapshot).is_some_and(|content| {
                is_anothers(content) || self.has_wanted_member(content) || self.is_copied_from(content)
            })
    }

    fn is_wanted_by_a_claim(&self, snapshot: &Id) -> bool {
        let waits = |claim: &Claim| claim.restores() == Some(snapshot);
        self.cluster.all().any(waits) || self.copies.values().any(|(source, _)| source == snapshot)
    }

    fn is_copied_from(&self, content: &Content) -> bool {
        self.backend_copies.values().any(|source| source.split('/').next() == content.handle().map(Text::as_str))
    }

    fn has_wanted_member(&self, group: &Content) -> bool {
        let mut members = self
            .cluster
            .all::<Content>()
            .filter(|member| member.member_of.is_some() && member.member_of.as_ref() == group.handle());
        members.any(|member| self.is_wanted_by_a_claim(&member.snapshot.id))
    }

    fn check_content(&self, content: &Content) -> Verdict {
        let id = &content.meta.id;
        let has_snapshot = self.cluster.snapshot_of(content).is_some();
        if content.meta.is_terminating() {
            if has_snapshot || !content.is_protected() {
                return Ok(());
            }
            let may_be_needed = self.notes.tampered.contains(&content.meta.uid)
                || content.member_of.is_some()
                || self.is_wanted_by_a_claim(&content.snapshot.id)
                || self.is_copied_from(content)
                || self.has_wanted_member(content);
            Settles.demands(may_be_needed && content.policy == Policy::Delete, id, "nothing holds it, yet it stays")?;
            return SaysWhy.demands(self.is_told(id, &content.snapshot.id), id, "stays with no event");
        }
        Settles.demands(!content.being_created, id, "still marked as being created")?;
        let is_backed = content.handle().is_none_or(|handle| self.backend.holds(handle) || handle.contains('/'));
        NoLoss.demands(is_backed, id, "its backend snapshot is gone")?;
        if content.snapshot.uid.is_none() {
            Settles.demands(content.is_ready(), id, "an import that never gets ready")?;
            // One that stands for a leftover is there to delete that, and waits for as long as the snapshot is held.
            let is_its_snapshots = |other: &Content| {
                *id.name == format!("leftover-{}", other.meta.uid)
                    && self.cluster.snapshot_of(other).is_some_and(|it| it.meta.is_terminating() && self.is_held(it))
            };
            return NoLoss.demands(
                !content.is_protected() || self.cluster.all().any(is_its_snapshots),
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
        // A member's content stays in the bin with its group's, which is judged by itself.
        let has_group = self
            .cluster
            .all::<Content>()
            .any(|group| group.handle().is_some() && group.handle() == content.group_handle());
        if has_group && content.bin_record.is_some() {
            return Ok(());
        }
        let is_retained = content.policy == Policy::Retain && content.being_deleted;
        // Not promised: a group that is torn away may leave the content object of a member, with nothing behind it.
        let is_husk = content.member_of.is_some() && !self.notes.condemned.is_empty();
        let has_no_period = content.bin_record.is_some() && content.undelete_for.as_deref() != Some("1h");
        let may_stay =
            has_snapshot || has_no_period || is_retained || is_husk || self.notes.tampered.contains(&content.meta.uid);
        SaysWhy.demands(
            has_snapshot || content.being_deleted || self.is_told(id, &content.snapshot.id),
            id,
            "is left behind in silence",
        )?;
        NoLeak.demands(
            may_stay
                || self.is_copied_from(content)
                || self.is_wanted_by_a_claim(&content.snapshot.id)
                || self.has_wanted_member(content),
            id,
            "outlives its snapshot, and nobody retained it",
        )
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
