//! Makes a SnapshotSchedule.

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};

use super::api::{API_VERSION, ScheduleKind, Spec};
use super::rules::Rules;
use crate::cluster::{Cluster, Error};
use crate::manifest::{Metadata, without_nulls};

/// A schedule that the scheduler would accept.
pub struct Draft {
    pub manifest: Value,
    pub rules: Rules,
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
        Ok(Draft { rules: Rules::parse(&manifest["spec"]).map_err(|cause| anyhow!(cause))?, manifest })
    }

    pub async fn create(&self, cluster: &Cluster, dry_run: bool) -> Result<Value> {
        match cluster.create_at(&ScheduleKind::Namespaced.path(Some(&cluster.namespace)), &self.manifest, dry_run).await
        {
            Err(Error::Unserved(_)) => Err(anyhow!(
                "the cluster has no schedules; install the scheduler, with `kubectl apply -k deploy/scheduler`"
            )),
            outcome => outcome.context("the schedule was not created"),
        }
    }
}
