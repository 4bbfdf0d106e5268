//! The recycle bin, and what a content records of its snapshot and its PVC. See docs/stored-format.md.

use std::fmt::Debug;

use anyhow::{Result, bail};
use api::VolumeSnapshot;
use api::keys::is_held;
use api::origin::Origin;
use kube::Resource;
use kube::core::{ObjectMeta, PartialObjectMeta, PartialObjectMetaExt};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::cluster::{Cluster, Error, ObjectExt, Objects, if_allowed};
use crate::domain::orphans::Remains;
use crate::domain::survey::Survey;
use crate::support::name::{self, Target};
use snapshot_core::api::{Content, Family, Kind, Snapshot, names};

/// On a content in the bin, its own UID: `undelete` has set policy Retain, and its snapshot is to get Delete back.
pub const UNDELETING: &str = "snapshot-controller/undeleting";

/// The PVC that a content was cut from.
#[derive(Deserialize)]
pub struct SourceClaim {
    pub name: String,
    #[serde(flatten)]
    pub origin: Origin,
}

pub fn source_claim(content: &impl ObjectExt) -> Option<SourceClaim> {
    serde_json::from_str(content.annotation(names::SOURCE_CLAIM)?).ok()
}

/// The labels and annotations of the content's snapshot or group.
pub fn snapshot_metadata(content: &impl ObjectExt) -> PartialObjectMeta<VolumeSnapshot> {
    let recorded = content.annotation(names::SNAPSHOT_METADATA).and_then(|json| serde_json::from_str(json).ok());
    let ObjectMeta { labels, annotations, .. } = recorded.unwrap_or_default();
    ObjectMeta { labels, annotations, ..ObjectMeta::default() }.into_response_partial()
}

/// Whether its snapshot was deleted on purpose, by retention.
pub fn was_expired(content: &Content, object: &impl ObjectExt) -> bool {
    let (snapshot, uid) = (snapshot_metadata(object), content.snapshot.uid.as_ref().map(ToString::to_string));
    uid.is_some() && snapshot.annotation(names::SKIP_BIN) == uid.as_deref() && !is_held(&snapshot.metadata)
}

/// Deletes a snapshot in order to free its space, only if it is still as `seen`. Without the right to patch it, it goes
/// into the bin as any other.
pub async fn delete_for_good<K>(snapshots: &Objects<'_, K>, seen: &ObjectMeta) -> Result<(), Error>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    match if_allowed(
        snapshots.patch_seen(seen, json!({"metadata": {"annotations": {names::SKIP_BIN: seen.uid}}})).await,
    ) {
        Err(Error::Missing(_)) => Ok(()),
        marked => snapshots.delete(marked?.as_ref().map_or(seen, K::meta)).await,
    }
}

/// Of `all`, which has the newest first, those in the bin that are named, or all in the bin. A name stands for the
/// newest that had it.
pub fn choose<'a>(
    cluster: &Cluster,
    survey: &Survey,
    mut all: Vec<Remains<'a>>,
    targets: &[Target],
) -> Result<Vec<Remains<'a>>> {
    // A member whose group's content is gone has expired with that.
    all.retain(|Remains { content, .. }| content.binned().is_some() && content.group_handle().is_none());
    if targets.is_empty() {
        return Ok(all);
    }
    let mut chosen = Vec::<Remains>::new();
    for target in targets {
        let find = |family| {
            let id = cluster.id(Kind::Snapshot(family), &target.name);
            all.iter().find(|it| it.content.snapshot.id == id).filter(|_| target.family.is_none_or(|it| it == family))
        };
        let is_back = |family| {
            let found = survey.cache.readable::<Snapshot>(&cluster.id(Kind::Snapshot(family), &target.name));
            found.is_some_and(|it| it.is_import() && !it.meta.is_terminating())
        };
        let group = all.iter().find(|it| it.members.iter().any(|member| *member.snapshot.id.name == *target.name));
        match (Family::ALL.into_iter().find_map(find), group) {
            (Some(found), _) if chosen.iter().any(|it| it.content.meta.id == found.content.meta.id) => {}
            (Some(found), _) => chosen.push(found.clone()),
            (None, Some(group)) => {
                bail!("{} is a member of a group; name vgs/{}", target.name, group.content.snapshot.id.name)
            }
            // An earlier run has gone through.
            (None, None) if Family::ALL.into_iter().any(is_back) => {}
            (None, None) => {
                let names = Vec::from_iter(all.iter().map(|it| &*it.content.snapshot.id.name));
                let hint = name::suggestion(&target.name, &names);
                bail!("\"{}\" is not in the recycle bin of namespace {}.{hint}", target.name, cluster.namespace)
            }
        }
    }
    Ok(chosen)
}
