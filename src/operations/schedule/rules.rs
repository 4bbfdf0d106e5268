//! A schedule's spec, checked and made ready to use.

use std::collections::BTreeMap;

use jiff::Span;
use serde::Deserialize;
use serde_json::Value;

use super::api::{self, ClusterSpec, Keep, LabelSelector, Spec};
use crate::name;
use crate::retention::{self, Policy};
use crate::timetable::{self, Timetable};
use snapshot_core::api::{Family, Labels, Operator, Requirement, Selector};

#[derive(Clone, Debug)]
pub struct Rules {
    pub spec: Spec,
    pub timetable: Timetable,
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
        Ok(Rules {
            timetable: Timetable::new(&spec.schedule, zone).map_err(at("spec.schedule"))?,
            policy: keep.policy().map_err(at("spec.keep.within"))?,
            after_claim_deleted: after_claim_deleted.map_err(at("spec.keep.afterClaimDeleted"))?,
            namespaces: selector(namespace_selector.as_ref()).map_err(at("spec.namespaceSelector"))?,
            claims: selector(spec.claims.selector.as_ref()).map_err(at("spec.claims.selector"))?,
            spec,
        })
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
