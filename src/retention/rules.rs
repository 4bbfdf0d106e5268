//! A schedule's spec, checked and made ready to use.

use std::time::Duration;

use api::keys::{self, HOLD, ROLE, ROLLING_BACK};
use api::schedule::{self, ClusterSpec, Keep, LabelSelector, Quiesce, SnapshotMetadata, Spec};
use jiff::{SignedDuration, Span, SpanRelativeTo};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::core::ObjectMeta;
use snapshot_core::api::text::shared;
use snapshot_core::api::{Family, Labels, Operator, Requirement, Selector, syntax};

use crate::cadence::Cadence;
use crate::timetable::{self, Timetable};
use crate::{Policy, attempt, evidence, manager};

#[derive(Clone, Debug)]
pub struct Rules {
    pub spec: Spec,
    pub cadence: Cadence,
    pub ready_timeout: SignedDuration,
    /// None unless it quiesces.
    pub freeze_timeout: Option<Duration>,
    pub policy: Policy,
    pub after_claim_deleted: Option<Span>,
    /// It matters for a ClusterSnapshotSchedule only.
    pub namespaces: Selector,
    pub claims: Selector,
}

impl Rules {
    /// From the spec of either kind. An error names the field and the cause.
    pub fn new(ClusterSpec { common: spec, namespace_selector }: &ClusterSpec) -> Result<Rules, String> {
        let zone = timetable::zone(spec.time_zone.as_deref().unwrap_or("UTC")).map_err(at("spec.timeZone"))?;
        let keep = spec.keep.clone().unwrap_or_default();
        let after_claim_deleted = keep.after_claim_deleted.as_deref().map(crate::duration).transpose();
        spec.snapshot_metadata.iter().try_for_each(check_metadata).map_err(at("spec.snapshotMetadata"))?;
        let spread = spec.spread.as_deref().map(fixed_duration).transpose().map_err(at("spec.spread"))?;
        let ready_timeout = spec.ready_timeout.as_deref().map(fixed_duration).transpose();
        let timetable = Timetable::new(&spec.schedule, zone).map_err(at("spec.schedule"))?;
        Ok(Rules {
            cadence: Cadence { timetable, spread: spread.unwrap_or_default(), is_by_namespace: spec.quiesce.is_some() },
            freeze_timeout: spec
                .quiesce
                .as_ref()
                .map(freeze_timeout)
                .transpose()
                .map_err(at("spec.quiesce.timeout"))?,
            ready_timeout: ready_timeout.map_err(at("spec.readyTimeout"))?.unwrap_or(attempt::PATIENCE),
            policy: policy(&keep).map_err(at("spec.keep.within"))?,
            after_claim_deleted: after_claim_deleted.map_err(at("spec.keep.afterClaimDeleted"))?,
            namespaces: selector(namespace_selector.as_ref()).map_err(at("spec.namespaceSelector"))?,
            claims: selector(spec.claims.selector.as_ref()).map_err(at("spec.claims.selector"))?,
            spec: spec.clone(),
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

    /// Leaves out the plugin's scratch and kept PVCs, and takes no heed of the namespace.
    pub fn selects_claim(&self, claim: &PersistentVolumeClaim) -> bool {
        matches!(keys::label(&claim.metadata, ROLE), None | Some(ROLLING_BACK))
            && self.selects(&labels(&claim.metadata), evidence::storage_class(claim))
    }
}

pub fn policy(keep: &Keep) -> Result<Policy, String> {
    let [last, hourly, daily, weekly, monthly, yearly] =
        [keep.last, keep.hourly, keep.daily, keep.weekly, keep.monthly, keep.yearly].map(Option::unwrap_or_default);
    let within = keep.within.as_deref().map(crate::duration).transpose()?;
    Ok(Policy { last, hourly, daily, weekly, monthly, yearly, within })
}

/// In the form that a selector takes.
pub fn labels(metadata: &ObjectMeta) -> Labels {
    metadata.labels.iter().flatten().map(|(key, value)| (shared(key), shared(value))).collect()
}

/// One that is the same on every date.
pub fn fixed_duration(text: &str) -> Result<SignedDuration, String> {
    let fixed = crate::duration(text)?.to_duration(SpanRelativeTo::days_are_24_hours());
    fixed.map_err(|_| format!("{text:?} has no fixed length; use w, d, h, min and s"))
}

pub fn freeze_timeout(Quiesce { timeout }: &Quiesce) -> Result<Duration, String> {
    let Some(text) = timeout else { return Ok(Quiesce::DEFAULT_TIMEOUT) };
    let timeout = fixed_duration(text)?.unsigned_abs();
    let fits = !timeout.is_zero() && timeout <= Quiesce::LONGEST_TIMEOUT;
    fits.then_some(timeout).ok_or_else(|| "use 1s to 10min".into())
}

fn check_metadata(SnapshotMetadata { labels, annotations }: &SnapshotMetadata) -> Result<(), String> {
    labels.values().try_for_each(|value| syntax::label_value(value).map(drop))?;
    for key in labels.keys().chain(annotations.keys()) {
        let is_ours = syntax::label_key(key)?.starts_with("snapshot-controller/") && key != HOLD;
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
            schedule::Operator::In => Operator::In,
            schedule::Operator::NotIn => Operator::NotIn,
            schedule::Operator::Exists => Operator::Exists,
            schedule::Operator::DoesNotExist => Operator::DoesNotExist,
        };
        requirement(&expression.key, operator, &expression.values)
    });
    labels.chain(expressions).collect::<Result<_, _>>().map(Selector)
}

fn requirement(key: &str, operator: Operator, values: &[String]) -> Result<Requirement, String> {
    let values = values.iter().map(|value| syntax::label_value(value).map(Into::into)).collect::<Result<_, _>>()?;
    Ok(Requirement { key: syntax::label_key(key)?.into(), operator, values })
}
