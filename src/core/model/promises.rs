//! The promises that hold at every instant, judged by what the cluster and the backend really hold.
//!
//! Nothing here asks a plan for its opinion: a check that shared the plan's reasoning would share its mistakes.
//! After a restore of etcd only `losses.rs` holds: what was cut since the backup is leaked, and finalizers are undone.

use super::actions::{class_id, namespaced};
use super::losses::is_doomed;
use super::verdict::Promise::*;
use super::verdict::Verdict;
use super::world::World;
use crate::api::*;
use crate::cache::Change;
use crate::fakes::backend::{DRIVER_ERROR, handle_for, member_handle};
use crate::plan::{Call, Rpc};

impl World {
    pub fn note(&mut self, change: &Change) {
        if let [Some(Object::Content(gone)), None] = change
            && let Some(handle) = gone.handle()
        {
            let is_shared = self.cluster.all::<Content>().any(|other| other.handle() == Some(handle));
            let is_withdrawn =
                gone.is_import() && (!gone.is_protected() || self.notes.tampered.contains(&gone.meta.uid));
            if gone.policy == Policy::Retain || is_shared || is_withdrawn {
                self.notes.kept.insert(handle.clone());
            }
        }
        if let [_, Some(Object::Content(content))] = change
            && is_doomed(content)
        {
            for process in self.processes.iter_mut().filter(|process| process.looked_at.contains_key(&content.meta.id))
            {
                process.looked_at.insert(content.meta.id.clone(), true);
            }
        }
        let cluster = self.cluster.clone();
        for snapshot in cluster.all::<Snapshot>().filter(|snapshot| !snapshot.is_ready()) {
            if !self.notes.obstructed.contains(&snapshot.meta.uid) && self.is_obstructed(snapshot) {
                self.notes.obstructed.insert(snapshot.meta.uid.clone());
            }
        }
    }

    /// Whether something that only a user can mend keeps a snapshot from getting ready.
    pub fn is_obstructed(&self, snapshot: &Snapshot) -> bool {
        let is_usable = |claim: &Claim| {
            matches!(claim.phase, ClaimPhase::Bound { .. })
                && (!claim.meta.is_terminating() || claim.meta.has(names::CLAIM_AS_SOURCE))
        };
        let is_displaced = |member: &Snapshot| {
            let mut contents = self.cluster.all::<Content>();
            contents.any(|content| content.snapshot.id == member.meta.id && self.cluster.snapshot_of(content).is_none())
        };
        let has_content = self.cluster.content_of(snapshot).is_some();
        let mut claims = self.cluster.all::<Claim>();
        match &snapshot.source {
            _ if !snapshot.owners.is_empty() => self.cluster.owner_of(snapshot).is_none(),
            SnapshotSource::Content(name) => {
                let is_offered = |content: &Content| {
                    content.snapshot.id == snapshot.meta.id
                        && content.snapshot.uid.is_none()
                        && !content.meta.is_terminating()
                };
                !has_content
                    && !self
                        .cluster
                        .get(&Kind::Content(snapshot.meta.family()).named(name.clone()))
                        .is_some_and(is_offered)
            }
            _ if self.cluster.object(&class_id(snapshot.meta.family())).is_none() => true,
            // A content reached a restored etcd, for a member that the restore has undone. Its successor has a new UID.
            _ if self.etcd_was_restored() && self.cluster.members_of(snapshot).any(is_displaced) => true,
            _ if has_content => self.has_other_volumes(&snapshot.content_id()),
            // Its status reached a restored etcd, and tells of a content that the restore has undone.
            _ if self.etcd_was_restored() && snapshot.status.cut_at.is_some() => true,
            SnapshotSource::Claim(name) => !claims.any(|claim| claim.meta.id.name == *name && is_usable(claim)),
            SnapshotSource::Claims(selector) => {
                let selected: Vec<_> = claims.filter(|claim| selector.matches(&claim.labels)).collect();
                selected.is_empty() || !selected.into_iter().all(is_usable)
            }
        }
    }

    /// Whether this content of a group has failed, because the backend cut other volumes under its name before etcd was
    /// restored. Every further call gets the same answer.
    pub fn has_other_volumes(&self, id: &Id) -> bool {
        let has_failed = |content: &&Content| content.is_dynamic_group() && content.status.error.is_some();
        let differs = |content: &Content| {
            let cut = content.handle().and_then(|handle| self.backend.cuts.get(handle));
            !content.is_leaving() && cut.is_some_and(|cut| cut.volumes[..] != *content.volumes())
        };
        self.etcd_was_restored() && self.cluster.get(id).filter(has_failed).is_some_and(differs)
    }

    /// As a call reaches the driver.
    pub fn check_call(&self, call: &Call) -> Verdict {
        if self.etcd_was_restored() {
            return Ok(());
        }
        let id = &call.content.id;
        let content = self.cluster.get::<Content>(id);
        // With its snapshot torn away, nothing is left to wait on. Whatever is cut must still be deleted in the end.
        let is_unwanted = content.is_some_and(|content| self.is_condemned(content));
        match &call.rpc {
            Rpc::Create { request, volumes } => match self.backend.cuts.get(&handle_for(request)) {
                Some(cut) if cut.is_foreign => Ok(()),
                Some(cut) => {
                    NoLeak.demands(!cut.deleted || is_unwanted, id, "cut anew after its delete call")?;
                    NoLeak.demands(
                        cut.origin.as_ref().is_some_and(|(first, _)| first == request),
                        id,
                        "the repeat is another call",
                    )
                }
                None => {
                    let is_announced =
                        |content: &Content| content.being_created && content.request.as_ref() == Some(request);
                    NoLeak.demands(
                        content.is_some_and(is_announced),
                        id,
                        "cut with no mark or no record of the call",
                    )?;
                    SourceHeld.demands(self.are_held(volumes) || is_unwanted, id, "cut from a claim that is not held")
                }
            },
            Rpc::Delete { handle, members } => {
                let volumes = self.backend.cuts.get(handle).into_iter().flat_map(|cut| cut.volumes.iter());
                let mut handles = volumes.map(|volume| member_handle(handle, volume));
                NoLeak.demands(handles.all(|member| members.contains(&member)), id, "the delete call lacks a member")
            }
            Rpc::Get { .. } => Ok(()),
        }
    }

    /// As a write of ours has taken effect.
    pub fn check_write(&self, change: &Change) -> Verdict {
        if self.etcd_was_restored() {
            return Ok(());
        }
        let [Some(old), new] = change else { return Ok(()) };
        let id = &old.meta().id;
        let foreign = |object: &Object| {
            let finalizers = object.meta().finalizers.iter();
            finalizers.filter(|name| !is_ours(name)).cloned().collect::<Vec<_>>()
        };
        GoodGuest.demands(
            foreign(old) == new.as_ref().map(foreign).unwrap_or_default(),
            id,
            "changed another's finalizers",
        )?;
        match (old, new) {
            (Object::Content(old), Some(Object::Content(new))) => {
                let is_same_owner = old.snapshot.uid.is_none() || old.snapshot == new.snapshot;
                NoTheft.demands(is_same_owner, id, "bound to a second snapshot")?;
                GoodGuest.demands(old.policy == new.policy, id, "changed the policy")?;
                let is_deleted = new.meta.is_terminating() && !old.meta.is_terminating();
                NoLoss.demands(!is_deleted || new.policy == Policy::Delete, id, "deleted with policy Retain")?;
                let is_given_up = is_deleted || (new.being_deleted && !old.being_deleted);
                NoLoss.demands(!is_given_up || !self.is_needed(new), id, "given up while its snapshot needs it")
            }
            (Object::Content(old), None) => {
                NoLoss.demands(!self.is_needed(old), id, "released while its snapshot needs it")
            }
            (Object::Snapshot(old), Some(Object::Snapshot(new))) => self.check_status(old, new),
            _ => Ok(()),
        }
    }

    fn check_status(&self, old: &Snapshot, new: &Snapshot) -> Verdict {
        let (id, status) = (&new.meta.id, &new.status);
        let is_news = (status.content.is_some() && old.status.content.is_none()) || (new.is_ready() && !old.is_ready());
        // A late write may reach a deleted snapshot after its content has gone, when nobody can use either.
        if is_news
            && !(new.meta.is_terminating()
                && self.cluster.content_of(new).is_none_or(|content| content.meta.is_terminating()))
        {
            let content =
                self.cluster.content_of(new).filter(|content| status.content.as_ref() == Some(&content.meta.id.name));
            NoTheft.demands(content.is_some(), id, "bound to a content that does not name it")?;
            SaysWhy.demands(status.ready.is_some(), id, "bound with no word on readiness")?;
            let is_complete = status.cut_at.is_some() && content.is_some_and(|content| content.status.handle.is_some());
            SaysWhy.demands(!new.is_ready() || is_complete, id, "ready with no time or no handle")?;
        }
        NoLoss.demands(new.is_ready() || !old.is_ready(), id, "no longer ready")?;
        let blames_driver = |error: &Text| error.contains(DRIVER_ERROR);
        let is_founded =
            status.error.as_ref().is_none_or(blames_driver) || self.notes.obstructed.contains(&new.meta.uid);
        SaysWhy.demands(is_founded, id, "has an error although nothing ever stood in its way")
    }

    /// After any change to the cluster or the backend.
    pub fn check_standing(&self) -> Verdict {
        self.check_data()?;
        if self.etcd_was_restored() {
            return Ok(());
        }
        for (handle, cut) in
            self.backend.cuts.iter().filter(|(handle, cut)| !cut.deleted && !self.notes.kept.contains(*handle))
        {
            let answers_for_it = |content: &Content| {
                let is_origin = cut.origin.as_ref().is_some_and(|(_, uid)| *uid == content.meta.uid);
                content.handle() == Some(handle) || (is_origin && content.being_created && content.is_protected())
            };
            if !self.cluster.all().any(answers_for_it) {
                return NoLeak.broken(&format!("no content has the handle {handle}, or is marked to learn it"));
            }
        }
        for content in self.cluster.all::<Content>().filter(|content| content.member_of.is_none()) {
            let is_in_doubt = content.being_created && content.status.handle.is_none();
            let is_being_taken =
                |snapshot: &Snapshot| !snapshot.is_ready() && (!snapshot.meta.is_terminating() || is_in_doubt);
            let is_due = self.cluster.snapshot_of(content).is_some_and(is_being_taken);
            SourceHeld.demands(
                !is_due || self.are_held(content.volumes()),
                &content.meta.id,
                "its source is not held",
            )?;
        }
        Ok(())
    }

    /// Whether the content's snapshot is alive, in a live group, or held by the provisioner.
    fn is_needed(&self, content: &Content) -> bool {
        self.cluster.snapshot_of(content).is_some_and(|snapshot| {
            let is_alive = |snapshot: &Snapshot| !snapshot.meta.is_terminating();
            // A member that has lost its owner reference keeps only its group's name, which a later group can take.
            let is_namesake = |group: &Snapshot| {
                let is_other_cut = |handle: &Text| !handle.ends_with(&group.meta.uid.to_string());
                snapshot.owners.is_empty() && !group.is_import() && content.group_handle().is_some_and(is_other_cut)
            };
            let mut parts = self.cluster.members_of(snapshot).chain([snapshot]);
            is_alive(snapshot)
                || self.cluster.owner_of(snapshot).is_some_and(|group| is_alive(group) && !is_namesake(group))
                || parts.any(|part| part.meta.has(names::PROVISIONER_RESTORING))
        })
    }

    fn is_condemned(&self, content: &Content) -> bool {
        content.snapshot.uid.as_ref().is_some_and(|uid| self.notes.condemned.contains(uid))
    }

    fn are_held(&self, volumes: &[Text]) -> bool {
        let claim = |volume: &Text| self.cluster.object(&namespaced(Kind::Claim, volume));
        volumes.iter().all(|volume| claim(volume).is_some_and(|claim| claim.meta().has(names::CLAIM_AS_SOURCE)))
    }
}

pub fn is_ours(finalizer: &str) -> bool {
    finalizer.contains("snapshot.storage.kubernetes.io/")
}
