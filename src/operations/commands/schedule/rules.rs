//! A schedule's spec, checked and made ready to use.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Span, SpanRelativeTo};
use serde::Deserialize;
use serde_json::Value;

use super::api::{self, ClusterSpec, Keep, LabelSelector, SnapshotMetadata, Spec};
use crate::support::name;
use retention::cadence::Cadence;
use retention::timetable::{self, Timetable};
use retention::{Policy, attempt, manager};
use snapshot_core::api::{Family, Labels, Operator, Requirement, Selector};

#[derive(Clone, Debug)]
pub struct Rules {
    pub spec: Spec,
    pub cadence: Cadence,
    pub ready_timeout: SignedDuration,
    pub policy: Policy,
    pub after_claim_deleted: Option<Span>,
    /// It matters for a ClusterSnapshotSchedule only.
    pub namespaces: Selector,
    pub claims: Selector,
}

impl Rules {
    /// From the spec of either kind. An error names the field and the cause.
    pub fn parse(spec: &Value) -> Result<Rules, String> {
        let ClusterSpec { common: spec, namespace_selector } = ClusterSpec::deserialize(spec).map_err(at("spec"))?;
        let zone = timetable::zone(spec.time_zone.as_deref().unwrap_or("UTC")).map_err(at("spec.timeZone"))?;
        let keep = spec.keep.clone().unwrap_or_default();
        let after_claim_deleted = keep.after_claim_deleted.as_deref().map(retention::duration).transpose();
        spec.snapshot_metadata.iter().try_for_each(check_metadata).map_err(at("spec.snapshotMetadata"))?;
        let spread = spec.spread.as_deref().map(fixed_duration).transpose().map_err(at("spec.spread"))?;
        let ready_timeout = spec.ready_timeout.as_deref().map(fixed_duration).transpose();
        let timetable = Timetable::new(&spec.schedule, zone).map_err(at("spec.schedule"))?;
        Ok(Rules {
            cadence: Cadence { timetable, spread: spread.unwrap_or_default() },
            ready_timeout: ready_timeout.map_err(at("spec.readyTimeout"))?.unwrap_or(attempt::PATIENCE),
            policy: keep.policy().map_err(at("spec.keep.within"))?,
            after_claim_deleted: after_claim_deleted.map_err(at("spec.keep.afterClaimDeleted"))?,
            namespaces: selector(namespace_selector.as_ref()).map_err(at("spec.namespaceSelector"))?,
            claims: selector(spec.claims.selector.as_ref()).map_err(at("spec.claims.selector"))?,
            spec,
        })
    }

    pub fn timetable(&self) -> &Timetable {
        &self.cadence.timetable
    }

    /// Of the snapshots that it takes.
    pub fn family(&self) -> Family {
        if self.spec.volume_group_snapshot_class_name.is_some() { Family::Group } else { Family::Single }
    }

    pub fn is_suspended(&self) -> bool {
        self.spec.suspend == Some(true)
    }

    pub fn selects(&self, labels: &Labels, storage_class: &str) -> bool {
        let classes = self.spec.claims.storage_class_names.as_deref().unwrap_or_default();
        self.claims.matches(labels) && (classes.is_empty() || classes.iter().any(|class| class == storage_class))
    }
}

impl Keep {
    pub fn policy(&self) -> Result<Policy, String> {
        let [last, hourly, daily, weekly, monthly, yearly] =
            [self.last, self.hourly, self.daily, self.weekly, self.monthly, self.yearly].map(Option::unwrap_or_default);
        let within = self.within.as_deref().map(retention::duration).transpose()?;
        Ok(Policy { last, hourly, daily, weekly, monthly, yearly, within })
    }
}

/// A PVC's, from its annotations and its spec. Empty if it has none.
pub fn storage_class<'a>(annotations: &'a BTreeMap<String, String>, spec: &'a Value) -> &'a str {
    let older_form = annotations.get("volume.beta.kubernetes.io/storage-class").map(String::as_str);
    older_form.or(spec["storageClassName"].as_str()).unwrap_or_default()
}

/// One that is the same on every date.
pub fn fixed_duration(text: &str) -> Result<SignedDuration, String> {
    let fixed = retention::duration(text)?.to_duration(SpanRelativeTo::days_are_24_hours());
    fixed.map_err(|_| format!("{text:?} has no fixed length; use w, d, h, min and s"))
}

fn check_metadata(SnapshotMetadata { labels, annotations }: &SnapshotMetadata) -> Result<(), String> {
    labels.values().try_for_each(|value| name::label_value(value).map(drop))?;
    for key in labels.keys().chain(annotations.keys()) {
        let is_ours = name::label_key(key)?.starts_with("snapshot-controller/") && key != crate::commands::hold::HOLD;
        if let Some(tool) = manager::of_key(key).or(is_ours.then_some("the scheduler")) {
            return Err(format!("{key} is for {tool} to set; leave it out"));
        }
    }
    Ok(())
}

fn at<E: std::fmt::Display>(field: &str) -> impl Fn(E) -> String {
    move |cause| format!("{field}: {cause}")
}

fn selector(selector: Option<&LabelSelector>) -> Result<Selector, String> {
    let Some(LabelSelector { match_labels, match_expressions }) = selector else { return Ok(Selector::default()) };
    let labels = match_labels.iter().map(|(key, value)| requirement(key, Operator::In, std::slice::from_ref(value)));
    let expressions = match_expressions.iter().map(|expression| {
        let operator = match expression.operator {
            api::Operator::In => Operator::In,
            api::Operator::NotIn => Operator::NotIn,
            api::Operator::Exists => Operator::Exists,
            api::Operator::DoesNotExist => Operator::DoesNotExist,
        };
        requirement(&expression.key, operator, &expression.values)
    });
    labels.chain(expressions).collect::<Result<_, _>>().map(Selector)
}

fn requirement(key: &str, operator: Operator, values: &[String]) -> Result<Requirement, String> {
    let values = values.iter().map(|value| name::label_value(value).map(Into::into)).collect::<Result<_, _>>()?;
    Ok(Requirement { key: name::label_key(key)?.into(), operator, values })
}
