//! "No loss", in the words of the people whose data it is. Nothing here reads a process's cache or knows a plan's rules.

use super::process::Program;
use super::verdict::Promise::NoLoss;
use super::verdict::Verdict;
use super::world::World;
use crate::api::{Content, Kind, Policy, Snapshot, Text, Uid};
use crate::plan::{Call, Rpc, Step};

impl World {
    /// As a step leaves a process. A policy that changes while the call is on its way cannot be helped.
    pub fn check_departure(&self, program: Program, step: &Step) -> Verdict {
        let Step::Call(Call { content, rpc: Rpc::Delete { .. }, .. }) = step else { return Ok(()) };
        NoLoss.demands(
            self.process(program).looked_at.get(&content.id) == Some(&true),
            &content.id,
            "ever since the caller last asked, the content has been retained or not deleted",
        )
    }

    /// As a call reaches the driver.
    pub fn check_deletion(&self, Call { content, rpc, .. }: &Call) -> Verdict {
        let Rpc::Delete { handle, .. } = rpc else { return Ok(()) };
        let (id, stored) = (&content.id, self.cluster.get::<Content>(&content.id));
        if !self.backend.holds(handle)
            || self.notes.marked_by_hand.contains(&content.uid)
                && stored.is_some_and(|content| content.meta.is_terminating())
        {
            return Ok(());
        }
        NoLoss.demands(!handle.contains('/'), id, "a member is deleted by a call of its own")?;
        NoLoss.demands(!self.backend.cuts[handle].is_foreign, id, "another cluster's snapshot is gone")?;
        let is_over = self.notes.undeletable.get(&content.uid).is_none_or(|until| *until <= self.server_time());
        NoLoss.demands(is_over, id, "gone before its time in the bin was over")?;
        let is_unwanted = |uid: &Uid| self.notes.unwanted.contains(uid);
        let was_asked_for = is_unwanted(&content.uid)
            || stored.is_none_or(|content| content.snapshot.uid.as_ref().is_some_and(is_unwanted));
        NoLoss.demands(was_asked_for, id, "nobody deleted its snapshot")
    }

    /// After any change to the cluster or the backend.
    pub fn check_data(&self) -> Verdict {
        for (claim, (_, handle)) in self.copies.iter().filter(|(claim, _)| self.cluster.object(claim).is_some()) {
            NoLoss.demands(self.is_intact(handle), claim, "a copy was running and its source was deleted")?;
        }
        for (volume, handle) in &self.backend_copies {
            let volume = Kind::Volume.named(volume.clone());
            NoLoss.demands(self.is_intact(handle), &volume, "the backend was copying and its source was deleted")?;
        }
        for snapshot in
            self.cluster.all::<Snapshot>().filter(|snapshot| snapshot.is_ready() && !snapshot.meta.is_terminating())
        {
            // Nothing ties a member that was imported too late to the group that took its backend snapshot along.
            let is_stray = |handle: &Text| snapshot.is_import() && handle.contains('/');
            // A restore of etcd can take the handle off a content, and the backend still knows what it cut for that.
            let cut_for = |content: &Content| {
                let mut cuts = self.backend.cuts.iter();
                cuts.find(|(handle, cut)| {
                    cut.origin.as_ref().is_some_and(|(_, uid)| *uid == content.meta.uid)
                        || (self.etcd_was_restored() && content.member_of.as_ref() == Some(handle))
                })
            };
            let content = self.cluster.content_of(snapshot);
            let handle = content.and_then(|content| content.handle().or(cut_for(content).map(|(handle, _)| handle)));
            let is_backed = handle.is_some_and(|handle| self.is_intact(handle) || is_stray(handle));
            // It can also undo the content of a snapshot whose status is on its way. That must not last: see the end state.
            let is_undone = self.etcd_was_restored() && content.is_none();
            NoLoss.demands(is_backed || is_undone, &snapshot.meta.id, "says ready, and the backend lacks it")?;
        }
        Ok(())
    }

    /// A restore of etcd can bring back a snapshot whose data was rightly deleted before.
    pub fn is_intact(&self, handle: &str) -> bool {
        let is_excused = |deleted: &Text| handle.split('/').next() == Some(deleted);
        self.backend.holds(handle) || self.notes.deleted_before_restore.iter().flatten().any(is_excused)
    }
}

pub fn is_doomed(content: &Content) -> bool {
    content.meta.is_terminating() && content.policy == Policy::Delete
}
