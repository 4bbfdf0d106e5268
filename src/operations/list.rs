//! Lists snapshots, and groups with their members.

use std::collections::BTreeSet;

use anyhow::Result;
use kube::api::ListParams;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::cluster::{Cluster, if_allowed};
use crate::survey::Survey;
use snapshot_core::api::{Family, Id, Kind, Scope, Snapshot, Text};

pub struct Request {
    pub all_namespaces: bool,
    /// A label selector, as kubectl spells it.
    pub selector: Option<String>,
}

/// A snapshot that is in no listed group, or a group.
pub struct Entry {
    pub id: Id,
    pub members: Vec<Id>,
}

pub struct Listing {
    /// In order of namespace and name.
    pub entries: Vec<Entry>,
    /// Holds them, and their contents.
    pub survey: Survey,
}

impl Request {
    /// The matches as the server sent them.
    pub async fn objects(&self, cluster: &Cluster) -> Result<Vec<Value>> {
        let matches = self.fetch(cluster).await?;
        matches.iter().flat_map(|(_, items)| items).map(|raw| Ok(serde_json::from_str(raw.get())?)).collect()
    }

    pub async fn listing(&self, cluster: &Cluster) -> Result<Listing> {
        let mut survey = Survey::default();
        let mut matches = Vec::new();
        for (family, items) in self.fetch(cluster).await? {
            for item in items {
                matches.push(survey.add(Kind::Snapshot(family), item.get())?);
            }
        }
        if self.selector.is_some() && matches.iter().any(|id| id.kind.family() == Family::Group) {
            // Members do not carry their group's labels.
            survey.list(cluster, self.scope(cluster, Family::Single)).await?;
        }
        let entries = arrange(matches, &survey);
        let ids = entries.iter().flat_map(|entry| entry.members.iter().chain([&entry.id]));
        let contents: Vec<_> = ids.filter_map(|id| survey.cache.readable(id).map(Snapshot::content_id)).collect();
        survey.get(cluster, contents).await?;
        Ok(Listing { entries, survey })
    }

    fn scope(&self, cluster: &Cluster, family: Family) -> Scope {
        let namespace = if self.all_namespaces { Text::default() } else { cluster.namespace.clone() };
        Scope { kind: Kind::Snapshot(family), namespace }
    }

    async fn fetch(&self, cluster: &Cluster) -> Result<[(Family, Vec<Box<RawValue>>); 2]> {
        let params = ListParams { label_selector: self.selector.clone(), ..ListParams::default() };
        let singles = cluster.objects(&self.scope(cluster, Family::Single), params.clone()).await?;
        let groups = match cluster.groups().await? {
            Some(_) => if_allowed(cluster.objects(&self.scope(cluster, Family::Group), params).await)?,
            None => None,
        };
        Ok([(Family::Single, singles), (Family::Group, groups.unwrap_or_default())])
    }
}

fn arrange(mut ids: Vec<Id>, survey: &Survey) -> Vec<Entry> {
    let members = |id: &Id| -> Vec<Id> {
        let group = survey.cache.readable::<Snapshot>(id);
        group.into_iter().flat_map(|group| survey.members(group)).map(|member| member.meta.id.clone()).collect()
    };
    let below: BTreeSet<_> = ids.iter().flat_map(members).collect();
    ids.retain(|id| !below.contains(id));
    ids.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    ids.into_iter().map(|id| Entry { members: members(&id), id }).collect()
}
