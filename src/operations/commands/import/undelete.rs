//! Brings a namespace's deleted snapshots and groups back as they were, from the recycle bin or from retained contents.
//!
//! For each, in this order:
//!
//! 1. One in the recycle bin gets policy Retain, which stops its expiry.
//! 2. The new content is made with policy Retain, and gets the old one's time, size and group. Then the snapshot.
//! 3. If it came from the bin, the new content gets policy Delete.
//! 4. The old content is deleted. Until then, the same command finds it and goes on.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use api::keys::Undeleted;
use api::quiesce::Verdict;
use api::{ContentStatus, GroupStatus};
use kube::ResourceExt;

use super::old::Old;
use super::pair::{Import, successor};
use super::{CONTENT, NEEDS_RIGHTS, Prepared, Run, SNAPSHOT, danger_from};
use crate::cluster::manifest::json;
use crate::domain::bin;
use crate::domain::change::{Change, ChangeSet, DryRun, Notice};
use crate::domain::orphans::{self, Remains};
use crate::domain::provenance::History;
use crate::domain::survey::Survey;
use crate::support::name::{self, Target};
use snapshot_core::api::{Content, ContentSource, Family, Id, Kind, Policy, Scope, Snapshot, Text, names};
use snapshot_core::cache::Index;

impl<'a> Run<'a> {
    /// What was deleted in namespace `from`: these or all of the recycle bin, or with None what is retained.
    pub(super) async fn bring_back(mut self, from: &Text, bin: Option<&[Target]>) -> Result<Prepared> {
        let survey = self.survey(from).await?;
        let (mut notices, mut all) = (Vec::new(), orphans::remains(&survey, from));
        // An interrupted run's snapshot may have been deleted since. The content that it was to replace stands for both.
        let successors = BTreeSet::from_iter(all.iter().map(|it| successor(it.content, &it.content.snapshot.id)));
        all.retain(|remains| !successors.contains(&remains.content.meta.id));
        match bin {
            Some(targets) => all = bin::choose(self.cluster, &survey, all, targets)?,
            None => {
                let binned = all.extract_if(.., |remains| remains.content.is_in_bin()).count();
                let undelete = self.cluster.aim(&format!("kubectl volumesnapshot undelete --all -n {from}"));
                let note = format!("{binned} more are in the recycle bin; bring them back with `{undelete}`");
                notices.extend((binned > 0).then_some(Notice::Note(note)));
            }
        }
        if all.is_empty() && bin.is_none_or(<[Target]>::is_empty) {
            let (what, flag) = if bin.is_some() {
                ("nothing is in the recycle bin", "deleted")
            } else {
                ("no content is left", "orphans")
            };
            let list = self.cluster.aim(&format!("kubectl volumesnapshot list --{flag} -A"));
            let none = format!("{what} of a deleted snapshot in namespace {from}; see `{list}`");
            // After a run that went through, the same command has nothing left to do.
            ensure!(
                !notices.is_empty() || survey.cache.all::<Snapshot>(SNAPSHOT.everywhere()).any(Snapshot::is_import),
                none
            );
            notices.push(Notice::Warning(none));
        }
        let mut set = if all.is_empty() { ChangeSet::default() } else { self.begin().await? };
        set.notices = notices;
        let (mut taken, mut contents, mut skipped, mut expired) = (BTreeSet::new(), Vec::new(), 0, 0);
        for remains in all {
            match self.one(&survey, &remains, bin.is_some(), &mut taken, &mut set).await {
                Ok(true) => contents.extend(remains.contents().map(|it| (it.snapshot.id.clone(), it.clone()))),
                Ok(false) => expired += 1,
                Err(why) => {
                    set.notices
                        .push(Notice::Warning(format!("{} is passed over: {why:#}", remains.content.snapshot.id)));
                    skipped += 1;
                }
            }
        }
        let note =
            format!("{expired} that retention had expired are left out; `import NAME --content` brings one back");
        set.notices.extend((expired > 0).then_some(Notice::Note(note)));
        if bin.is_none() && !contents.is_empty() {
            set.notices.push(Notice::Note(format!("Importing into namespace {}", self.cluster.namespace)));
        }
        self.warn_of_backend(&contents, &mut set.notices).await?;
        Ok(Prepared { changes: set, skipped })
    }

    async fn survey(&self, from: &Text) -> Result<Survey> {
        let (cluster, mut survey) = (self.cluster, self.histories.contents.clone());
        ensure!(survey.sees(CONTENT), NEEDS_RIGHTS);
        let families = if cluster.groups().await?.is_some() { &Family::ALL[..] } else { &[Family::Single] };
        for family in families.iter().copied() {
            if family == Family::Group {
                survey.list(cluster, Kind::Content(family).everywhere()).await?;
            }
            for namespace in BTreeSet::from([from.clone(), cluster.namespace.clone()]) {
                survey.list(cluster, Scope { kind: Kind::Snapshot(family), namespace }).await?;
            }
        }
        Ok(survey)
    }

    /// Adds the changes for one snapshot, or for a group and its members. False if retention had expired it.
    async fn one(
        &self,
        survey: &Survey,
        remains: &Remains<'_>,
        is_from_bin: bool,
        taken: &mut BTreeSet<Id>,
        set: &mut ChangeSet,
    ) -> Result<bool> {
        let mut imports = Vec::new();
        for content in remains.contents() {
            let old = Old::read(self.cluster, &content.meta.id).await?;
            if imports.is_empty() && !is_from_bin && bin::was_expired(&old.content, &old.object) {
                return Ok(false);
            }
            // A member follows its group, which an administrator may have taken out of the bin.
            let may_be_in_bin = is_from_bin || !imports.is_empty();
            let old = if may_be_in_bin && old.content.is_in_bin() { old } else { old.retained(self.cluster)? };
            imports.push(self.named(survey, old, taken, &mut set.notices));
        }
        let mut changes = match &imports[..] {
            [group, members @ ..] if group.id.kind.family() == Family::Group => {
                self.group(survey, group, members, &mut set.notices).await?
            }
            [single] => self.single(single, &mut set.notices).await?.into(),
            _ => bail!("only a group has members"),
        };
        changes.extend(imports.iter().filter_map(verdict));
        let mut abandoned = Vec::new();
        for id in imports.iter().filter_map(first_try).filter(|id| survey.cache.object(id).is_some()) {
            abandoned.push(Old::read(self.cluster, &id).await?);
        }
        let deletable =
            Vec::from_iter(imports.iter().filter(|import| old(import).is_to_be_deletable()).map(Import::content_id));
        let is_deletable = deletable.contains(&imports[0].content_id());
        let others = Vec::from_iter(imports.iter().flat_map(|import| sharers(survey, import)));
        set.notices.extend(others.iter().filter_map(|other| danger_from(other)));
        match others.first() {
            Some(other) if is_deletable => set.notices.push(Notice::Warning(format!(
                "{} comes back with policy Retain, as {} stands for its data too",
                imports[0].id, other.meta.id
            ))),
            None if is_deletable => changes.extend(deletable.into_iter().rev().map(Change::AllowDeletion)),
            _ => {}
        }
        // A group's content is the first to be kept from expiry and the last to go, as its members follow it.
        let mut olds = Vec::from_iter(imports.into_iter().filter_map(|import| import.old).chain(abandoned));
        for old in olds.iter_mut().filter(|_| self.dry_run == DryRun::None) {
            old.stop_expiry(self.cluster).await?;
        }
        set.changes.extend(changes.into_iter().chain(olds.into_iter().rev().filter_map(Old::removal)));
        Ok(true)
    }

    /// It gets its old name, unless another has that by now.
    fn named(&self, survey: &Survey, old: Old, taken: &mut BTreeSet<Id>, notices: &mut Vec<Notice>) -> Import<'a> {
        let (was, spare) = (old.content.snapshot.id.clone(), orphans::spare_name(&old.content));
        let content = old.content.meta.id.clone();
        let mut import = Import::replacing(self.request, old, self.cluster.id(was.kind, &was.name));
        let is_back_as = |id: &Id| {
            survey
                .cache
                .readable::<Snapshot>(id)
                .is_some_and(|it| it.content_id() == successor(&self::old(&import).content, id))
        };
        // A content is bound only once.
        let is_spent =
            survey.cache.readable::<Content>(&import.content_id()).is_some_and(|it| it.snapshot.uid.is_some());
        let is_taken = taken.contains(&import.id)
            || is_back_as(&self.cluster.id(was.kind, &spare))
            || (!is_back_as(&import.id) && (is_spent || survey.cache.object(&import.id).is_some()));
        if is_taken || name::name(&was.name).is_err() {
            notices.push(Notice::Note(format!("The name {} is taken, so {content} comes back as {spare}", was.name)));
            import.id.name = spare.into();
        }
        taken.insert(import.id.clone());
        import
    }

    async fn single(&self, import: &Import<'_>, notices: &mut Vec<Notice>) -> Result<[Change; 3]> {
        let (history, old) = (import.history(self, notices).await?, old(import));
        let (content, mut snapshot) = import.manifests(&history);
        snapshot.spec.volume_snapshot_class_name = content.spec.volume_snapshot_class_name.clone();
        restore_metadata(import, &history, &mut snapshot);
        let [content, snapshot] = import.creations(self, &content, &snapshot).await?;
        // A driver without ListSnapshots cannot tell these again. It still has the say on whether the snapshot is ready.
        let cut = history.provenance.taken_at.or(old.content.status.cut_at);
        let status = ContentStatus {
            creation_time: cut.and_then(|cut| cut.as_nanosecond().try_into().ok()),
            restore_size: old.content.status.size,
            volume_group_snapshot_handle: old.content.group_handle().map(Text::to_string),
            ..ContentStatus::default()
        };
        // Without its group's handle, a member would be deleted on the backend by itself.
        let is_required = status.volume_group_snapshot_handle.is_some();
        Ok([content, Change::SetStatus { content: import.content_id(), status: json(&status), is_required }, snapshot])
    }

    /// The group's content comes last, so that the group is never ready while members are missing.
    async fn group(
        &self,
        survey: &Survey,
        import: &Import<'_>,
        members: &[Import<'_>],
        notices: &mut Vec<Notice>,
    ) -> Result<Vec<Change>> {
        let old = &old(import).content;
        let handles = match &old.source {
            ContentSource::Handle { members, .. } => members.to_vec(),
            _ if old.lacks_member_list() => members.iter().map(|member| member.handle.clone()).collect(),
            _ => old.status.members.iter().map(|member| member.handle.clone()).collect(),
        };
        let is_lost = |handle: &&Text| with_handle(survey, Family::Single, &old.driver, handle).next().is_none();
        let lost = handles.iter().filter(is_lost).map(|handle| {
            Notice::Warning(format!(
                "{} lacks the member {handle}, whose content is gone; import that by its handle",
                import.id
            ))
        });
        notices.extend(lost);
        let (content, mut group) = import.group_manifests(self.cluster.group_version().await?, &handles);
        restore_metadata(import, &History::default(), &mut group);
        let [content, group] = import.creations(self, &content, &group).await?;
        let (mut changes, mut snapshots) = (Vec::new(), vec![group]);
        for member in members {
            let [content, status, snapshot] =
                self.single(member, notices).await.with_context(|| member.id.to_string())?;
            changes.extend([content, status]);
            snapshots.push(match snapshot {
                Change::Create(_, manifest) => Change::CreateMember { manifest, group: import.id.clone() },
                unchanged => unchanged,
            });
        }
        let status = json(&GroupStatus { creation_time: old.status.cut_at, ..GroupStatus::default() });
        changes.extend(snapshots);
        changes.extend([content, Change::SetStatus { content: import.content_id(), status, is_required: false }]);
        Ok(changes)
    }
}

fn old<'a>(import: &'a Import) -> &'a Old {
    import.old.as_ref().expect("every import here replaces a content")
}

/// If it comes back under a spare name, the content that an interrupted run would have made for its own.
fn first_try(import: &Import) -> Option<Id> {
    let old = &old(import).content;
    let own_name = import.id.kind.within(&import.id.namespace, &*old.snapshot.id.name);
    (own_name != import.id).then(|| successor(old, &own_name))
}

/// Its verdict names the UID that it had, and retention keeps the newest that was quiesced.
fn verdict(import: &Import) -> Option<Change> {
    let Old { content, object, .. } = old(import);
    let mut recorded = bin::snapshot_metadata(object).metadata;
    recorded.uid = content.snapshot.uid.as_ref().map(ToString::to_string);
    Verdict::on(&recorded).filter(|it| it.uid.is_some()).map(|it| Change::SetVerdict(import.id.clone(), it))
}

fn with_handle<'a>(
    survey: &'a Survey,
    family: Family,
    driver: &Text,
    handle: &Text,
) -> impl Iterator<Item = &'a Content> + use<'a> {
    survey.cache.indexed(Index::Handle { family, driver: driver.clone(), handle: handle.clone() })
}

/// The contents that have its handle, besides its old one and those that were made to replace that.
fn sharers<'a>(survey: &'a Survey, import: &Import) -> Vec<&'a Content> {
    let own =
        Vec::from_iter([import.content_id(), old(import).content.meta.id.clone()].into_iter().chain(first_try(import)));
    let all = with_handle(survey, import.id.kind.family(), &import.driver, &import.handle);
    all.filter(|it| !own.contains(&it.meta.id) && (it.policy == Policy::Delete || !it.meta.is_terminating())).collect()
}

/// Gives it the labels and annotations that it had, and what retention needs in order to count it as before.
fn restore_metadata(import: &Import, history: &History, snapshot: &mut impl ResourceExt) {
    let Old { content, object, class } = old(import);
    let mut recorded = bin::snapshot_metadata(object).metadata;
    let earlier = Undeleted::on(&recorded, Some(&content.meta.id.name));
    for (key, value) in recorded.labels.take().into_iter().flatten() {
        snapshot.labels_mut().entry(key).or_insert(value);
    }
    for (key, value) in recorded.annotations.take().into_iter().flatten().filter(|(key, _)| key != names::SKIP_BIN) {
        snapshot.annotations_mut().entry(key).or_insert(value);
    }
    let first = earlier.or_else(|| {
        (!content.is_import()).then(|| Undeleted {
            content: String::new(),
            created: content.meta.created.into(),
            pvc: history.provenance.pvc.clone(),
            volume: history.provenance.volume_handle.clone(),
        })
    });
    // Elsewhere, its PVC's name means another PVC. Without its class, it could push out snapshots of another class.
    let has_class = import.request.class.is_none() && (class.is_some() || content.group_handle().is_some());
    if let Some(first) = first.filter(|_| has_class && import.id.namespace == content.snapshot.id.namespace) {
        Undeleted { content: import.content_id().name.to_string(), ..first }.record_on(snapshot.meta_mut());
    }
}
