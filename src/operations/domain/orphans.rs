//! Contents whose snapshot is gone.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::value::RawValue;

use crate::cluster::{Cluster, Selector, if_allowed};
use crate::domain::provenance::{Histories, History};
use crate::domain::survey::Survey;
use snapshot_core::api::text::{is_dns_subdomain, sha256_hex};
use snapshot_core::api::{Content, Family, Kind, Object, Record, Scope, Snapshot, Text};
use snapshot_core::cache::Index;

pub struct Orphan {
    pub content: Content,
    /// For `-o json`.
    pub json: Box<RawValue>,
    pub history: History,
}

/// Those in the survey, which must hold their namespaces' snapshots.
pub fn among(survey: &Survey) -> impl Iterator<Item = &Content> {
    survey.cache.objects().filter_map(Content::of).filter(|content| {
        let id = &content.snapshot.id;
        let is_its_own =
            |snapshot: &Snapshot| content.snapshot.uid.as_ref().is_none_or(|uid| *uid == snapshot.meta.uid);
        match survey.cache.object(id) {
            Some(Object::Snapshot(snapshot)) => !is_its_own(snapshot),
            _ => survey.lacks(id),
        }
    })
}

/// What is left of a deleted snapshot, or of a group and its members.
#[derive(Clone)]
pub struct Remains<'a> {
    pub content: &'a Content,
    pub members: Vec<&'a Content>,
}

impl<'a> Remains<'a> {
    /// A group's own comes first.
    pub fn contents(&self) -> impl Iterator<Item = &'a Content> {
        [self.content].into_iter().chain(self.members.iter().copied())
    }
}

/// Of the snapshots that were deleted in `namespace`, the newest first. Those that are on their way into the recycle
/// bin are among them, so that no group passes for complete before it is.
pub fn remains<'a>(survey: &'a Survey, namespace: &str) -> Vec<Remains<'a>> {
    // One that was never bound was never a snapshot there. It may be the first step of an interrupted import.
    let was_there = |content: &&Content| *content.snapshot.id.namespace == *namespace && !content.is_unbound();
    let is_deleted = |content: &&Content| {
        let snapshot = survey.cache.readable::<Snapshot>(&content.snapshot.id);
        snapshot.is_none_or(|it| it.meta.is_terminating() || !it.is_bound_to(content))
    };
    let binned = survey.cache.objects().filter_map(Content::of).filter(|it| it.binned().is_some()).filter(is_deleted);
    let mut all = Vec::from_iter(among(survey).chain(binned).filter(was_there));
    all.sort_by_key(|content| Reverse((content.status.cut_at, content.meta.created, &content.meta.id)));
    all.dedup_by_key(|content| &content.meta.id);
    let mut in_groups = BTreeSet::new();
    let with_members = |content: &'a Content| {
        let handle = content.handle().filter(|_| content.meta.family() == Family::Group);
        let index = handle.map(|handle| Index::PartOf { driver: content.driver.clone(), group_handle: handle.clone() });
        let members = index.into_iter().flat_map(|index| survey.cache.indexed::<Content>(index));
        let members = members.filter(was_there).filter(is_deleted).filter(|it| it.is_import() == content.is_import());
        Remains {
            content,
            members: members.filter(|it| in_groups.insert(&it.meta.id) && !it.meta.is_terminating()).collect(),
        }
    };
    let mut all = Vec::from_iter(all.into_iter().map(with_members));
    all.retain(|it| !in_groups.contains(&it.content.meta.id));
    all
}

/// The name under which a content comes back if its old one is taken. It is the same on every run.
pub fn spare_name(content: &Content) -> String {
    let old = &content.snapshot.id.name;
    let stem = if is_dns_subdomain(old) { old[..old.len().min(240)].trim_end_matches(['.', '-']) } else { "snapshot" };
    format!("{stem}-{:.8}", sha256_hex(&[&content.meta.uid.to_string()]))
}

/// Those whose snapshot was in `namespace`, or anywhere if that is empty, in order of their snapshots' names.
pub async fn list(cluster: &Cluster, namespace: &Text, selector: Selector) -> Result<(Vec<Orphan>, Survey)> {
    let (mut survey, mut objects) = (Survey::default(), Vec::new());
    let families = if cluster.groups().await?.is_some() { &Family::ALL[..] } else { &[Family::Single] };
    for family in families.iter().copied() {
        // Contents first: a snapshot is older than its content, so one that is made meanwhile is not missed.
        let contents = cluster.raw(&Kind::Content(family).everywhere(), selector.clone()).await;
        let contents = match family {
            Family::Single => contents.context("only those who may read contents can list orphans")?,
            Family::Group => if_allowed(contents)?.unwrap_or_default(),
        };
        for raw in contents {
            objects.push((survey.add(Kind::Content(family), raw.get())?, raw));
        }
        survey.list(cluster, Scope { kind: Kind::Snapshot(family), namespace: namespace.clone() }).await?;
    }
    survey.find_lost(cluster).await?;
    let objects = std::collections::BTreeMap::from_iter(objects);
    let mut contents: Vec<_> =
        among(&survey).filter(|content| namespace.is_empty() || content.snapshot.id.namespace == *namespace).collect();
    contents.sort_by_key(|content| (&content.snapshot.id.namespace, &content.snapshot.id.name, content.meta.created));
    let (mut orphans, histories) = (Vec::new(), Histories::volumes(cluster).await?);
    for content in contents {
        let text = objects[&content.meta.id].get();
        let history = match content.meta.family() {
            Family::Single => histories.history(cluster, &serde_json::from_str(text)?).await?,
            Family::Group => History::default(),
        };
        orphans.push(Orphan { content: content.clone(), json: objects[&content.meta.id].clone(), history });
    }
    Ok((orphans, survey))
}
