//! Makes a SnapshotSchedule.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{API_VERSION, ScheduleKind, Spec};
use super::rules::{Rules, storage_class};
use super::stored::NOT_INSTALLED;
use crate::cluster::manifest::{Metadata, without_nulls};
use crate::cluster::object::{Object, ObjectMeta};
use crate::cluster::{Cluster, Error, Selector, if_allowed};
use crate::commands::create;
use crate::domain::change::Notice;
use crate::domain::evidence::Phase;
use crate::domain::role::ROLE;
use snapshot_core::api::Kind;
use snapshot_core::api::text::some_of;

/// A schedule that the scheduler would accept.
pub struct Draft {
    pub manifest: Value,
    pub rules: Rules,
}

#[derive(Deserialize)]
struct Pod {
    metadata: ObjectMeta,
    spec: PodSpec,
}

#[derive(Deserialize)]
struct PodSpec {
    #[serde(default)]
    volumes: Vec<PodVolume>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodVolume {
    persistent_volume_claim: Option<ClaimSource>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimSource {
    claim_name: String,
}

impl Draft {
    pub fn new(metadata: &Metadata, spec: &Spec) -> Result<Draft> {
        let kind = ScheduleKind::Namespaced.name();
        let mut manifest = without_nulls(
            json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata.to_json(), "spec": spec}),
        );
        if manifest["spec"]["claims"]["selector"].is_null() {
            manifest["spec"]["claims"]["selector"] = json!({});
        }
        let rules = Rules::parse(&manifest["spec"]).map_err(|cause| anyhow!(cause))?;
        if let Some(surprise) = &rules.timetable().surprise {
            bail!("{surprise}; put the step into a later field, as in '0 */8 * * *' for every 8 hours");
        }
        Ok(Draft { rules, manifest })
    }

    /// Refuses, as `create` would, if its first run could take no snapshot. With `force` it only warns.
    pub async fn check(&self, cluster: &Cluster, force: bool) -> Result<Vec<Notice>> {
        let path = cluster.path(&cluster.id(Kind::Claim, "").neighbours(Kind::Claim)).await?;
        let Some(mut claims) = if_allowed(cluster.list::<Object>(&path, Selector::ALL).await)? else {
            return Ok(vec![Notice::Warning("you may not list PVCs, so its selector and class are unchecked".into())]);
        };
        claims.retain(|claim| self.rules.selects_claim(claim));
        if claims.is_empty() {
            let nothing = format!("the schedule matches no PVC in namespace {}.", cluster.namespace);
            ensure!(force, "{nothing} Nothing was created; --force creates it anyway.");
            return Ok(vec![Notice::Warning(nothing)]);
        }
        let names = BTreeSet::from_iter(claims.iter().map(|claim| &*claim.metadata.name));
        let mut notices = vec![Notice::Note(format!("Selected PVCs: {}", some_of(&Vec::from_iter(&names))))];
        let Spec { volume_snapshot_class_name: class, volume_group_snapshot_class_name: group_class, .. } =
            &self.rules.spec;
        let metadata = Metadata { generate_name: Some("trial-".into()), ..Metadata::default() };
        let mut found = Vec::new();
        if group_class.is_some() {
            let selector = self.manifest["spec"]["claims"]["selector"].clone();
            let mut group = create::GroupRequest { metadata, selector, class: group_class.clone(), force };
            found.extend(group.selector_warning());
            // As the scheduler does, it leaves out the plugin's own PVCs.
            let own = group.selector["matchExpressions"].as_array().cloned().unwrap_or_default();
            let no_role = json!({"key": ROLE, "operator": "DoesNotExist"});
            group.selector["matchExpressions"] = own.into_iter().chain([no_role]).collect();
            found.extend(group.prepare(cluster).await?.notices);
        } else {
            // The PVCs of one storage class have one driver, so one of them stands for all.
            let mut samples = BTreeMap::new();
            for claim in &claims {
                let sample = samples.entry(storage_class(&claim.metadata.annotations, &claim.spec)).or_insert(claim);
                if Phase::of(sample) != Phase::Bound {
                    *sample = claim;
                }
            }
            for claim in samples.into_values() {
                let source = create::Source::Claims([claim.metadata.name.clone()].into());
                let single = create::Request { metadata: metadata.clone(), source, class: class.clone(), force };
                found.extend(single.prepare(cluster).await?.notices);
            }
            found.extend(cut_apart(cluster, &names).await?);
        }
        found.dedup();
        notices.extend(found.into_iter().filter(|notice| matches!(notice, Notice::Warning(_))));
        Ok(notices)
    }

    pub async fn create(&self, cluster: &Cluster, dry_run: bool) -> Result<Value> {
        match cluster.create_at(&ScheduleKind::Namespaced.path(Some(&cluster.namespace)), &self.manifest, dry_run).await
        {
            Err(Error::Unserved(_)) => Err(anyhow!(NOT_INSTALLED)),
            outcome => outcome.context("the schedule was not created"),
        }
    }
}

/// A warning if a pod uses several of these PVCs.
async fn cut_apart(cluster: &Cluster, claims: &BTreeSet<&str>) -> Result<Option<Notice>> {
    let path = format!("/api/v1/namespaces/{}/pods", cluster.namespace);
    let pods = if_allowed(cluster.list::<Pod>(&path, Selector::ALL).await)?.unwrap_or_default();
    Ok(pods.iter().find_map(|pod| {
        let used = pod.spec.volumes.iter().filter_map(|it| Some(&*it.persistent_volume_claim.as_ref()?.claim_name));
        let used = Vec::from_iter(BTreeSet::from_iter(used.filter(|name| claims.contains(name))));
        (used.len() > 1).then(|| {
            Notice::Warning(format!(
                "pod {} uses the PVCs {}, whose snapshots will be cut at different times. A database may not start \
                 from those; --group-class takes them together",
                pod.metadata.name,
                some_of(&used)
            ))
        })
    }))
}
