//! Makes a SnapshotSchedule.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, bail, ensure};
use api::keys::ROLE;
use api::schedule::{ClusterSpec, Schedule, ScheduleKind, Spec};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelectorRequirement;
use kube::core::ObjectMeta;
use serde_json::{Value, json};

use super::stored::NOT_INSTALLED;
use crate::cluster::manifest::{typed, without_nulls};
use crate::cluster::{Cluster, Error, ObjectExt, if_allowed};
use crate::commands::create;
use crate::domain::change::Notice;
use retention::evidence::{Phase, storage_class};
use retention::rules::Rules;
use snapshot_core::api::text::some_of;

/// A schedule that the scheduler would accept.
pub struct Draft {
    pub manifest: Value,
    pub rules: Rules,
}

impl Draft {
    pub fn new(metadata: ObjectMeta, spec: Spec) -> Result<Draft> {
        let spec = ClusterSpec { common: spec, namespace_selector: None };
        let rules = Rules::new(&spec).map_err(|cause| anyhow!(cause))?;
        let mut manifest = without_nulls(json!(Schedule::new(ScheduleKind::Namespaced, metadata, spec)));
        // The CRD requires `claims`, which an empty selector would take with it.
        manifest["spec"]["claims"]["selector"] = json!(rules.spec.claims.selector.clone().unwrap_or_default());
        if let Some(surprise) = &rules.timetable().surprise {
            bail!("{surprise}; put the step into a later field, as in '0 */8 * * *' for every 8 hours");
        }
        Ok(Draft { rules, manifest })
    }

    /// Refuses, as `create` would, if its first run could take no snapshot. With `force` it only warns.
    pub async fn check(&self, cluster: &Cluster, force: bool) -> Result<Vec<Notice>> {
        let Some(mut claims) = if_allowed(cluster.api::<PersistentVolumeClaim>(&cluster.namespace).list("").await)?
        else {
            return Ok(vec![Notice::Warning("you may not list PVCs, so its selector and class are unchecked".into())]);
        };
        claims.retain(|claim| self.rules.selects_claim(claim));
        if claims.is_empty() {
            let nothing = format!("the schedule matches no PVC in namespace {}.", cluster.namespace);
            ensure!(force, "{nothing} Nothing was created; --force creates it anyway.");
            return Ok(vec![Notice::Warning(nothing)]);
        }
        let names = BTreeSet::from_iter(claims.iter().map(ObjectExt::name));
        let mut notices = vec![Notice::Note(format!("Selected PVCs: {}", some_of(&Vec::from_iter(&names))))];
        let Spec { volume_snapshot_class_name: class, volume_group_snapshot_class_name: group_class, .. } =
            &self.rules.spec;
        let metadata = ObjectMeta { generate_name: Some("trial-".into()), ..ObjectMeta::default() };
        let mut found = Vec::new();
        if group_class.is_some() {
            let selector = typed(&self.rules.spec.claims.selector.clone().unwrap_or_default())?;
            let mut group = create::GroupRequest { metadata, selector, class: group_class.clone(), force };
            found.extend(group.selector_warning());
            // As the scheduler does, it leaves out the plugin's own PVCs.
            let no_role = LabelSelectorRequirement { key: ROLE.into(), operator: "DoesNotExist".into(), values: None };
            group.selector.match_expressions.get_or_insert_default().push(no_role);
            found.extend(group.prepare(cluster).await?.notices);
        } else {
            // The PVCs of one storage class have one driver, so one of them stands for all.
            let mut samples = BTreeMap::new();
            for claim in &claims {
                let sample = samples.entry(storage_class(claim)).or_insert(claim);
                if Phase::of(sample) != Phase::Bound {
                    *sample = claim;
                }
            }
            for claim in samples.into_values() {
                let subject = create::Subject::Claims([claim.name().into()].into());
                let single = create::Request { metadata: metadata.clone(), subject, class: class.clone(), force };
                found.extend(single.prepare(cluster).await?.notices);
            }
            found.extend(cut_apart(cluster, &names).await?);
        }
        found.dedup();
        notices.extend(found.into_iter().filter(|notice| matches!(notice, Notice::Warning(_))));
        Ok(notices)
    }

    pub async fn create(&self, cluster: &Cluster, dry_run: bool) -> Result<Value> {
        let schedules = cluster.api_with::<Schedule>(&ScheduleKind::Namespaced, &cluster.namespace);
        match schedules.untyped().dry_run_if(dry_run).create(&typed(&self.manifest)?).await {
            Err(Error::Unserved(_)) => Err(anyhow!(NOT_INSTALLED)),
            outcome => outcome.map(|made| json!(made)).context("the schedule was not created"),
        }
    }
}

/// A warning if a pod uses several of these PVCs.
async fn cut_apart(cluster: &Cluster, claims: &BTreeSet<&str>) -> Result<Option<Notice>> {
    let pods = if_allowed(cluster.api::<Pod>(&cluster.namespace).list("").await)?.unwrap_or_default();
    Ok(pods.iter().find_map(|pod| {
        let volumes = pod.spec.as_ref()?.volumes.iter().flatten();
        let used = volumes.filter_map(|volume| Some(&*volume.persistent_volume_claim.as_ref()?.claim_name));
        let used = Vec::from_iter(BTreeSet::from_iter(used.filter(|name| claims.contains(name))));
        (used.len() > 1).then(|| {
            Notice::Warning(format!(
                "pod {} uses the PVCs {}, whose snapshots will be cut at different times. A database may not start \
                 from those; --group-class takes them together",
                pod.name(),
                some_of(&used)
            ))
        })
    }))
}
