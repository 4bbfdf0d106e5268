//! That each schedule can run, has a scheduler, matches something, and fits into a Longhorn volume.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::Value;

use super::finding::{Check, Finding, Level};
use super::leaders::{self, Lease};
use crate::cluster::{Cluster, Selector, if_allowed, if_there};
use crate::diagnosis::Remedy;
use crate::longhorn;
use crate::role::ROLE;
use crate::schedule::api::{ScheduleKind, Status};
use crate::schedule::{LEASE, Rules, storage_class};
use crate::shell::quoted;
use crate::survey::Survey;
use snapshot_core::api::{self, Class, Kind, Labels, Text, Timestamp, Volume};

/// Longhorn's default `snapshot-max-count`, which is also the most that it allows.
const LONGHORN_LIMIT: usize = 250;
/// How long after a slot a working scheduler has surely noted it in the status.
const STATUS_DELAY: SignedDuration = SignedDuration::from_mins(5);

/// A schedule, a PVC or a namespace.
#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    namespace: Text,
    name: Text,
    generation: Option<i64>,
    labels: Labels,
    annotations: BTreeMap<String, String>,
}

struct Schedule {
    kind: ScheduleKind,
    object: Object,
    status: Status,
}

/// Nothing, where there is no schedule: the scheduler is optional.
pub async fn check(cluster: &Cluster, survey: &Survey) -> Result<Vec<Finding>> {
    let mut schedules = Vec::new();
    for kind in ScheduleKind::ALL {
        for object in
            visible(cluster, &kind.path(None), &kind.path(Some(&cluster.namespace))).await?.unwrap_or_default()
        {
            schedules.push(Schedule { kind, status: Status::deserialize(&object.status).unwrap_or_default(), object });
        }
    }
    if schedules.is_empty() {
        return Ok(Vec::new());
    }
    let own_claims = cluster.path(&cluster.id(Kind::Claim, "").neighbours(Kind::Claim)).await?;
    let claims = visible(cluster, &cluster.path(&Kind::Claim.everywhere()).await?, &own_claims).await?;
    let namespaces: Option<Vec<Object>> = if_allowed(cluster.list("/api/v1/namespaces", Selector::ALL).await)?;
    let selector = Selector::fields(format!("metadata.name={LEASE}"));
    let leases: Vec<Lease> = if_allowed(cluster.list(leaders::LEASES, selector).await)?.unwrap_or_default();

    // With no lease to see, the status shows whether a scheduler is at work.
    let leader = (!leases.is_empty()).then(|| leaders::judge("The scheduler", LEASE, &leases, cluster.now()));
    let has_leader = leader.as_ref().map(|finding| finding.level == Level::Ok);
    let mut findings = Vec::from_iter(leader.filter(Finding::is_trouble));
    let mut on_longhorn = BTreeMap::<_, Vec<_>>::new();
    for schedule in &schedules {
        if !has_leader.unwrap_or_else(|| schedule.is_tended(cluster.now())) {
            let remedy =
                Remedy::new("Install it, or find out why its pods do not run", "kubectl apply -k deploy/scheduler");
            findings.push(schedule.finds(Level::Fault, "has no scheduler, so it takes no snapshot", remedy));
        }
        let rules = match Rules::parse(&schedule.object.spec) {
            Ok(rules) => rules,
            Err(cause) => {
                findings.push(schedule.finds(
                    Level::Fault,
                    &format!("cannot run: {cause}"),
                    schedule.remedy("Correct it", "edit"),
                ));
                continue;
            }
        };
        findings.extend(schedule.reported_trouble());
        let sees_its_namespaces = schedule.kind == ScheduleKind::Namespaced || namespaces.is_some();
        let Some(claims) = claims.as_ref().filter(|_| sees_its_namespaces) else { continue };
        let matched = schedule.matches(&rules, claims, namespaces.as_deref().unwrap_or_default());
        if matched.is_empty() {
            findings.push(schedule.finds(
                Level::Warning,
                "matches no PVC",
                schedule.remedy("Correct what it selects", "edit"),
            ));
        }
        let most = rules.policy.most_kept(rules.timetable(), cluster.now(), LONGHORN_LIMIT);
        for claim in matched.into_iter().filter(|claim| !rules.is_suspended() && is_on_longhorn(claim, &rules, survey))
        {
            let Metadata { namespace, name, .. } = &claim.metadata;
            on_longhorn.entry(format!("{namespace}/{name}")).or_default().push((schedule, most));
        }
    }
    findings.extend(too_many_for_longhorn(&on_longhorn));
    Ok(Check::Schedules.unless_any(findings, "Every schedule has a scheduler and PVCs"))
}

/// All of a kind or, for a user of one namespace, those in it. None if neither can be listed.
async fn visible(cluster: &Cluster, everywhere: &str, own: &str) -> Result<Option<Vec<Object>>> {
    Ok(match if_there(cluster.list(everywhere, Selector::ALL).await)? {
        Some(objects) => Some(objects),
        None => if_there(cluster.list(own, Selector::ALL).await)?,
    })
}

fn is_on_longhorn(claim: &Object, rules: &Rules, survey: &Survey) -> bool {
    let record = survey
        .cache
        .readable::<api::Claim>(&Kind::Claim.within(&claim.metadata.namespace, claim.metadata.name.clone()));
    let volume = record.and_then(|claim| survey.cache.readable::<Volume>(&claim.volume_id()?));
    let class = rules.spec.volume_snapshot_class_name.as_deref();
    let class = class.and_then(|name| survey.cache.readable::<Class>(&Kind::Class(rules.family()).named(name)));
    let driver = volume.and_then(|volume| Some(&*volume.csi.as_ref()?.driver)).or(class.map(|class| &*class.driver));
    let provisioner = claim.metadata.annotations.get("volume.kubernetes.io/storage-provisioner");
    driver.or(provisioner.map(String::as_str)) == Some(longhorn::DRIVER)
}

/// The schedules of one volume share its limit. Each is named once, for its first such PVC.
fn too_many_for_longhorn(claims: &BTreeMap<String, Vec<(&Schedule, usize)>>) -> Vec<Finding> {
    let mut findings = BTreeMap::new();
    for (claim, schedules) in claims {
        // A new snapshot is taken before the oldest goes.
        if schedules.iter().map(|(_, most)| most + 1).sum::<usize>() > LONGHORN_LIMIT {
            let company = if schedules.len() > 1 { ", with the PVC's other schedules," } else { "" };
            let message =
                format!("would{company} pass Longhorn's limit of {LONGHORN_LIMIT} snapshots a volume on PVC {claim}");
            for (schedule, _) in schedules {
                let finding =
                    || schedule.finds(Level::Warning, &message, schedule.remedy("Keep fewer, in spec.keep", "edit"));
                findings.entry(schedule.to_string()).or_insert_with(finding);
            }
        }
    }
    findings.into_values().collect()
}

impl Schedule {
    fn is_tended(&self, now: Timestamp) -> bool {
        let is_late = self.status.next_schedule_time.is_some_and(|next| now.duration_since(next) > STATUS_DELAY);
        self.status.observed_generation == self.object.metadata.generation && !is_late
    }

    fn reported_trouble(&self) -> Option<Finding> {
        let is_current = self.status.observed_generation == self.object.metadata.generation;
        let not_ready = self.status.conditions.iter().flatten().find(|it| it.r#type == "Ready" && it.status == "False");
        let (level, message) = match (not_ready, self.status.failures.iter().flatten().next()) {
            (Some(condition), _) => (Level::Fault, format!("cannot run: {}", condition.message)),
            (None, Some(failure)) => (Level::Warning, format!("fails for some PVCs: {}", failure.message)),
            (None, None) => return None,
        };
        is_current.then(|| self.finds(level, &message, self.remedy("Read its status", "describe")))
    }

    fn matches<'a>(&self, rules: &Rules, claims: &'a [Object], namespaces: &[Object]) -> Vec<&'a Object> {
        let selected = namespaces.iter().filter(|namespace| rules.namespaces.matches(&namespace.metadata.labels));
        let reached: BTreeSet<_> = match self.kind {
            ScheduleKind::Namespaced => [&self.object.metadata.namespace].into(),
            ScheduleKind::Cluster => selected.map(|namespace| &namespace.metadata.name).collect(),
        };
        let is_selected = |Object { metadata, spec, .. }: &&Object| {
            reached.contains(&metadata.namespace)
                && !metadata.labels.contains_key(ROLE)
                && rules.selects(&metadata.labels, storage_class(&metadata.annotations, spec))
        };
        claims.iter().filter(is_selected).collect()
    }

    fn finds(&self, level: Level, what: &str, remedy: Remedy) -> Finding {
        Finding { object: Some(self.to_string()), ..Check::Schedules.finds(level, format!("{self} {what}"), remedy) }
    }

    fn remedy(&self, advice: &str, verb: &str) -> Remedy {
        let Metadata { namespace, name, .. } = &self.object.metadata;
        let place = if namespace.is_empty() { String::new() } else { format!(" -n {}", quoted(namespace)) };
        // Other operators have a kind of this name.
        let object = format!("{}.snapshot-controller.io/{name}", self.kind.name().to_lowercase());
        Remedy::new(advice, format!("kubectl {verb} {}{place}", quoted(&object)))
    }
}

impl std::fmt::Display for Schedule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Metadata { namespace, name, .. } = &self.object.metadata;
        write!(f, "{} {namespace}{}{name}", self.kind.name(), if namespace.is_empty() { "" } else { "/" })
    }
}
