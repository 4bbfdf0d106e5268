//! What users, administrators and neighbouring controllers do. A claim, its volume and that volume's handle share a name.

use std::time::Duration;

use super::world::World;
use crate::api::*;
use crate::fakes::backend::{Cut, member_handle};
use crate::plan::WRITE_TIMEOUT;

pub const FOREIGN: &str = "example.com/foreign";

/// What a class's period of `1h` promises.
pub const PERIOD: Duration = Duration::from_secs(3600);

type Name = &'static str;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Snapshot(Name),
    Group(Name),
    /// The member snapshot, of any group, for this claim.
    Member(Name),
    /// The content that names this snapshot or group.
    ContentOf(Name),
    Claim(Name),
    Class(Family),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UserAction {
    /// A default class. Each one has other parameters than the one before.
    AddClass(Family, Policy),
    /// One that names a secret, with policy Delete.
    AddClassWithSecret,
    /// Turns the recycle bin on, with this period.
    AnnotateClass(Family, Name),
    /// As retention does before it deletes.
    SkipBin(Target),
    /// A pending claim.
    AddClaim(Name),
    Bind(Name),
    /// A snapshot, and its claim.
    Take(Name, Name),
    TakeWithDefaultClass(Name, Name),
    /// A group of every claim that is no restore.
    TakeGroup(Name),
    /// A pre-provisioned content for the snapshot of this name, and a backend snapshot for it.
    Offer(Name, Policy),
    /// A snapshot, and the name under which its content is offered.
    Import(Name, Name),
    /// As a backup tool makes it for an import that exists: with the UID, and with another content's annotations.
    OfferBound(Name),
    /// The pre-provisioned contents of a group and of its one member.
    OfferGroup(Name, Name),
    ImportGroup(Name),
    /// A content of policy Retain with the same handle as this snapshot's.
    CopyContent(Name),
    /// The being-deleted mark, as a backup tool copies it along.
    MarkStale(Name),
    SetPolicy(Name, Policy),
    /// Leaves a group's content as the v1 API shows one that was stored as v1beta1.
    EraseMemberList(Name),
    /// A pending claim, and what it restores.
    Restore(Name, Target),
    /// The provisioner takes the claim up. As the real one does, it accepts a deleted snapshot only if its finalizer is
    /// on that already.
    StartCopy(Name),
    /// It removes its finalizer, whatever other copies are running, and the claim is bound.
    FinishCopy(Name),
    /// A backend that copies after that has all the data of this claim's volume.
    FinishBackendCopy(Name),
    /// The dynamic content of a live snapshot of this name in another cluster on the same backend.
    ApplyForeignContent(Name),
    RemoveOwners(Target),
    SaveEtcd,
    /// The processes are cut off, and notice that at any later moment.
    RestoreEtcd,
    AddFinalizer(Target, Name),
    RemoveFinalizer(Target, Name),
    Delete(Target),
    /// The API server looks at finalizers only early in a delete request. This one finds none.
    BeginDelete(Target),
    /// And so removes the object, whatever it has been given since.
    EndDelete(Target),
    /// Deletes a ready snapshot over our finalizers' heads.
    Force(Target),
    /// Takes the finalizers off a ready snapshot that is being deleted.
    ForceOff(Target),
}

pub fn namespaced(kind: Kind, name: &str) -> Id {
    kind.within(&"ns".into(), name)
}

pub fn class_id(family: Family) -> Id {
    Kind::Class(family).named("class")
}

fn snapshot_id(name: Name) -> Id {
    namespaced(Kind::Snapshot(Family::Single), name)
}

fn group_id(name: Name) -> Id {
    namespaced(Kind::Snapshot(Family::Group), name)
}

fn offered_id(family: Family, name: &str) -> Id {
    Kind::Content(family).named(format!("offer-{name}"))
}

impl World {
    /// None if the action is not possible, or would change nothing.
    pub fn perform(&mut self, action: UserAction) -> Option<()> {
        match action {
            UserAction::AddClass(family, policy) => self.add_class(family, policy, &[]),
            UserAction::AddClassWithSecret => self.add_class(
                Family::Single,
                Policy::Delete,
                &["csi.storage.k8s.io/snapshotter-secret-name", "csi.storage.k8s.io/snapshotter-secret-namespace"],
            ),
            UserAction::AnnotateClass(family, period) => {
                self.cluster.edit(&class_id(family), |class: &mut Class| class.undelete_for = Some(period.into()));
                Some(())
            }
            UserAction::SkipBin(target) => {
                let id = self.find(target)?;
                self.cluster.edit(&id, |snapshot: &mut Snapshot| snapshot.skips_bin |= !snapshot.meta.is_terminating());
                Some(())
            }
            UserAction::AddClaim(name) => self.add_claim(name, None),
            UserAction::Bind(name) => self.bind(name),
            UserAction::Take(name, claim) => {
                self.add_snapshot(snapshot_id(name), SnapshotSource::Claim(claim.into()), true)
            }
            UserAction::TakeWithDefaultClass(name, claim) => {
                self.add_snapshot(snapshot_id(name), SnapshotSource::Claim(claim.into()), false)
            }
            UserAction::TakeGroup(name) => {
                let sources = Requirement { key: "source".into(), operator: Operator::Exists, values: Vec::new() };
                let source = SnapshotSource::Claims(Selector([sources].into()));
                self.add_snapshot(group_id(name), source, true)
            }
            UserAction::Offer(name, policy) => {
                let handle = self.old_cut(&[]);
                self.add(self.offer(snapshot_id(name), policy, handle, &[]))
            }
            UserAction::Import(name, offered) => self.add_import(snapshot_id(name), offered),
            UserAction::OfferBound(name) => {
                let snapshot = Reference::to(self.cluster.object(&snapshot_id(name))?.meta());
                let handle = self.old_cut(&[]);
                let content = self.offer(snapshot_id(name), Policy::Delete, handle, &[]);
                self.add(Content { snapshot, being_deleted: true, ..content })?;
                self.pardon(name)
            }
            UserAction::OfferGroup(name, member) => {
                let handle = self.old_cut(&["volume".into()]);
                let members = [member_handle(&handle, "volume")];
                self.add(self.offer(group_id(name), Policy::Delete, handle, &members))?;
                self.add(self.offer(snapshot_id(member), Policy::Delete, members[0].clone(), &[]))
            }
            UserAction::ImportGroup(name) => self.add_import(group_id(name), name),
            UserAction::CopyContent(name) => {
                let handle = self.content_named_for(name).filter(|it| !it.meta.is_terminating())?.handle()?.clone();
                self.add(self.offer(snapshot_id("copy"), Policy::Retain, handle, &[]))?;
                self.pardon(name)
            }
            UserAction::MarkStale(name) => {
                let uid = self.content_named_for(name)?.meta.uid.clone();
                self.notes.marked_by_hand.insert(uid);
                self.edit_content(name, |content| content.being_deleted = true)
            }
            UserAction::EraseMemberList(name) => self.edit_content(name, |content| content.status.members = [].into()),
            UserAction::SetPolicy(name, policy) => {
                self.edit_content(name, |content| content.policy = policy)?;
                self.pardon(name)
            }
            UserAction::Restore(name, from) => self.add_claim(name, Some(self.find(from)?)),
            UserAction::StartCopy(name) => return self.start_copy(name),
            UserAction::FinishCopy(name) => return self.finish_copy(name),
            UserAction::FinishBackendCopy(name) => return self.backend_copies.remove(name).map(drop),
            UserAction::ApplyForeignContent(name) => self.apply_foreign_content(name),
            UserAction::RemoveOwners(target) => {
                let id = self.find(target)?;
                self.cluster
                    .get::<Snapshot>(&id)
                    .and_then(|member| self.cluster.owner_of(member))
                    .filter(|group| group.is_ready())?;
                self.cluster.edit(&id, |member: &mut Snapshot| member.owners = [].into());
                Some(())
            }
            UserAction::SaveEtcd => {
                return self.etcd_backup.replace((self.cluster.clone(), self.notes.clone())).is_none().then_some(());
            }
            UserAction::RestoreEtcd => return self.restore_etcd(),
            UserAction::AddFinalizer(target, finalizer) => self.edit_meta(target, |meta| meta.add(finalizer)),
            UserAction::RemoveFinalizer(target, finalizer) => self.edit_meta(target, |meta| meta.remove(finalizer)),
            UserAction::Delete(target) => {
                let (id, now) = (self.find(target)?, self.server_time());
                // To delete a bound content says nothing about its data. An unbound one stands for the data itself.
                if self.cluster.get::<Content>(&id).is_none_or(|content| content.snapshot.uid.is_none())
                    && id.kind != Kind::Claim
                {
                    self.notes.unwanted.insert(self.cluster.object(&id)?.meta().uid.clone());
                }
                self.note_bin_promise(&id);
                self.cluster.delete(&id, now);
                Some(())
            }
            UserAction::BeginDelete(target) => {
                let meta = self.cluster.object(&self.find(target)?)?.meta();
                let uid = meta.finalizers.is_empty().then(|| meta.uid.clone())?;
                self.notes.unwanted.insert(uid.clone());
                return self.notes.condemned.insert(uid).then_some(());
            }
            UserAction::EndDelete(target) => {
                self.edit_meta(target, |meta| (meta.finalizers, meta.deleted) = ([].into(), Some(meta.created)))
            }
            UserAction::Force(target) => {
                self.force_finalizers_off(target, false)?;
                self.edit_meta(target, |meta| meta.deleted = Some(meta.created))
            }
            UserAction::ForceOff(target) => self.force_finalizers_off(target, true),
        }
        .filter(|()| !self.cluster.changes.is_empty())
    }

    /// As a user deletes the object.
    fn note_bin_promise(&mut self, id: &Id) {
        let cluster = self.cluster.clone();
        if let Some(content) = cluster.get::<Content>(id) {
            self.notes.undeletable.remove(&content.meta.uid);
        }
        let is_accident = |it: &&Snapshot| it.is_ready() && !it.skips_bin && !it.meta.is_terminating();
        let content = cluster.get(id).filter(is_accident).and_then(|snapshot| cluster.content_of(snapshot));
        if let Some(content) =
            content.filter(|content| content.undelete_for.is_some() && !content.meta.is_terminating())
        {
            let until = time::whole_seconds(self.server_time() + PERIOD);
            self.notes.undeletable.insert(content.meta.uid.clone(), until);
        }
    }

    fn force_finalizers_off(&mut self, target: Target, is_terminating: bool) -> Option<()> {
        let snapshot = self.cluster.get::<Snapshot>(&self.find(target)?)?;
        let fits = snapshot.is_ready() && snapshot.meta.is_terminating() == is_terminating;
        let content = self.cluster.content_of(snapshot).filter(|_| fits)?.meta.uid.clone();
        self.notes.tampered.insert(content);
        self.edit_meta(target, |meta| meta.finalizers = [].into())
    }

    fn start_copy(&mut self, name: Name) -> Option<()> {
        let claim = self.find(Target::Claim(name)).filter(|claim| !self.copies.contains_key(claim))?;
        let id = self.cluster.get::<Claim>(&claim)?.restores()?.clone();
        let snapshot = self.cluster.get::<Snapshot>(&id).filter(|snapshot| snapshot.is_ready())?;
        let is_accepted = !snapshot.meta.is_terminating() || snapshot.meta.has(names::PROVISIONER_RESTORING);
        let handle = self.cluster.content_of(snapshot).filter(|_| is_accepted)?.status.handle.clone()?;
        self.cluster.edit_meta(&id, |meta| meta.add(names::PROVISIONER_RESTORING));
        self.copies.insert(claim, (id, handle));
        Some(())
    }

    fn finish_copy(&mut self, name: Name) -> Option<()> {
        let (snapshot, handle) = self.copies.remove(&namespaced(Kind::Claim, name))?;
        if !self.rules.see_copies.is_empty() && self.find(Target::Claim(name)).is_some() && self.backend.holds(&handle)
        {
            self.backend_copies.insert(name.into(), handle);
        }
        self.cluster.edit_meta(&snapshot, |meta| meta.remove(names::PROVISIONER_RESTORING));
        // The claim may have been deleted meanwhile.
        self.bind(name).or(Some(()))
    }

    fn apply_foreign_content(&mut self, name: Name) -> Option<()> {
        let uid = Uid::from(format!("elsewhere-{name}").as_str());
        let (id, handle) =
            (Kind::Content(Family::Single).named(format!("snapcontent-{uid}")), format!("cut-snapshot-{uid}"));
        let snapshot = Reference { id: snapshot_id(name), uid: Some(uid), version: Some(2) };
        let meta = Meta::new(id.clone(), &[Family::Single.names().content_finalizer]);
        let content = Content::new(
            meta,
            snapshot,
            self.rules.driver_name(),
            Policy::Delete,
            ContentSource::Volumes(["far".into()].into()),
        );
        self.cluster.object(&class_id(Family::Single)).filter(|_| !self.backend.cuts.contains_key(&*handle))?;
        // It was once in that cluster's bin.
        let bin_record =
            Some(Box::new(Binned { uid: "far".into(), at: Time::default(), until: Some(Time::default()) }));
        self.add(Content { class: Some(class_id(Family::Single).name), bin_record, ..content })?;
        self.backend.cuts.insert(handle.as_str().into(), Cut { ready: true, is_foreign: true, ..Cut::default() });
        self.notes.kept.insert(handle.into());
        self.notes.tampered.insert(self.cluster.object(&id)?.meta().uid.clone());
        Some(())
    }

    fn restore_etcd(&mut self) -> Option<()> {
        let (cluster, notes) =
            self.etcd_backup.clone().filter(|_| !self.etcd_was_restored() && self.can_wait_until(Duration::MAX))?;
        // An unready content whose data has been deleted since would rightly be polled for ever, and never come to rest.
        let is_gone = |handle: &Text| self.backend.cuts.get(handle).is_some_and(|cut| cut.deleted);
        let is_polled = |content: &&Content| !content.is_ready() && !content.meta.is_terminating();
        if cluster.all::<Content>().filter(is_polled).filter_map(Content::handle).any(is_gone) {
            return None;
        }
        // What users asked for since the backup is undone with it. So is the provisioner's work, which starts over.
        (self.cluster, self.notes) = (cluster.restored().into(), notes);
        let deleted = self.backend.cuts.iter().filter(|(_, cut)| cut.deleted).map(|(handle, _)| handle.clone());
        self.notes.deleted_before_restore = Some(deleted.collect());
        (self.copies, self.backend_copies) = Default::default();
        self.processes.iter_mut().chain(&mut self.standby).for_each(|process| process.is_cut_off = true);
        self.pass_time(self.tick + 2 * WRITE_TIMEOUT);
        Some(())
    }

    fn offer(&self, snapshot: Id, policy: Policy, handle: Text, members: &[Text]) -> Content {
        let meta = Meta::new(offered_id(snapshot.kind.family(), &snapshot.name), &[]);
        let source = ContentSource::Handle { handle, members: members.into() };
        Content::new(
            meta,
            Reference { id: snapshot, uid: None, version: None },
            self.rules.driver_name(),
            policy,
            source,
        )
    }

    fn find(&self, target: Target) -> Option<Id> {
        let id = match target {
            Target::Snapshot(name) => snapshot_id(name),
            Target::Group(name) => group_id(name),
            Target::Member(claim) => {
                let mut members = self
                    .cluster
                    .all::<Snapshot>()
                    .filter(|snapshot| snapshot.meta.id.name.starts_with(names::MEMBER_PREFIX));
                members.find(|member| member.source == SnapshotSource::Claim(claim.into()))?.meta.id.clone()
            }
            Target::ContentOf(name) => self.content_named_for(name)?.meta.id.clone(),
            Target::Claim(name) => namespaced(Kind::Claim, name),
            Target::Class(family) => class_id(family),
        };
        self.cluster.object(&id).is_some().then_some(id)
    }

    fn content_named_for(&self, name: Name) -> Option<&Content> {
        self.cluster.all::<Content>().filter(|content| &*content.snapshot.id.name == name).last()
    }

    fn pardon(&mut self, name: Name) -> Option<()> {
        let uid = self.content_named_for(name)?.meta.uid.clone();
        self.notes.tampered.insert(uid);
        Some(())
    }

    fn edit_meta(&mut self, target: Target, edit: impl FnOnce(&mut Meta)) -> Option<()> {
        let id = self.find(target)?;
        self.cluster.edit_meta(&id, edit);
        Some(())
    }

    fn edit_content(&mut self, name: Name, edit: impl FnOnce(&mut Content)) -> Option<()> {
        let id = self.find(Target::ContentOf(name))?;
        self.cluster.edit(&id, edit);
        Some(())
    }

    fn add(&mut self, record: impl Record) -> Option<()> {
        let (object, now): (Object, _) = (record.into(), self.server_time());
        self.cluster.object(&object.meta().id).is_none().then(|| drop(self.cluster.create(object, now)))
    }

    fn add_class(&mut self, family: Family, policy: Policy, secret_keys: &[&str]) -> Option<()> {
        let edition = ("edition".into(), self.cluster.list(&Kind::Class(family).everywhere()).0.to_string());
        let parameters = secret_keys.iter().map(|key| (key.to_string(), "secret".into())).chain([edition]).collect();
        self.add(Class {
            meta: Meta::new(class_id(family), &[]),
            driver: self.rules.driver_name(),
            policy,
            parameters,
            is_default: true,
            undelete_for: None,
        })
    }

    fn add_claim(&mut self, name: Name, restores: Option<Id>) -> Option<()> {
        // A volume outlives its claim here, and serves no second one.
        if self.cluster.object(&Kind::Volume.named(name)).is_some() {
            return None;
        }
        let labels = Labels::from_iter(restores.is_none().then(|| ("source".into(), "".into())));
        let meta = Meta::new(namespaced(Kind::Claim, name), &[]);
        self.add(Claim { restores: restores.map(Box::new), ..Claim::new(meta, labels, ClaimPhase::Pending) })
    }

    fn bind(&mut self, name: Name) -> Option<()> {
        let id = self.find(Target::Claim(name))?;
        let claim = Some(Reference::to(self.cluster.object(&id)?.meta()));
        let csi = Some(CsiVolume { driver: self.rules.driver_name(), handle: name.into() });
        self.add(Volume { meta: Meta::new(Kind::Volume.named(name), &[]), csi, mode: None, claim, nodes: [].into() })?;
        self.cluster.edit(&id, |claim: &mut Claim| {
            (claim.phase, claim.restores) = (ClaimPhase::Bound { volume: name.into() }, None)
        });
        Some(())
    }

    fn add_snapshot(&mut self, id: Id, source: SnapshotSource, names_class: bool) -> Option<()> {
        let class = names_class.then(|| class_id(id.kind.family()).name);
        self.add(Snapshot { class, ..Snapshot::new(Meta::new(id, &[]), source) })
    }

    fn add_import(&mut self, id: Id, offered: Name) -> Option<()> {
        let content = offered_id(id.kind.family(), offered);
        self.add_snapshot(id, SnapshotSource::Content(content.name), false)
    }

    /// Puts a snapshot, or a group of these volumes, on the backend, and returns its handle.
    fn old_cut(&mut self, volumes: &[Text]) -> Text {
        let handle = Text::from(format!("old-{}", self.backend.cuts.len()));
        self.backend.cuts.insert(handle.clone(), Cut { ready: true, volumes: volumes.into(), ..Cut::default() });
        handle
    }
}
