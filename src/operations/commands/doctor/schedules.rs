//! That each schedule can run, has a scheduler, matches something, keeps up, and fits into its volumes.

use std::collections::BTreeMap;

use anyhow::Result;
use api::schedule::{LEASE, ScheduleKind};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;

use super::finding::{Check, Finding, Level};
use super::leaders;
use crate::cluster::{Cluster, ObjectExt, if_allowed};
use crate::commands::schedule::stored::{Health, Schedule, Visible};
use crate::domain::diagnosis::Remedy;
use crate::domain::survey::Survey;
use retention::rules::Rules;
use snapshot_core::api::{Claim, Class, Kind, Timestamp, Volume};
use snapshot_core::drivers;

/// By PVC, its driver and that driver's limit: each schedule, and how many snapshots it keeps.
type Limited<'a> = BTreeMap<(String, &'a str, usize), Vec<(&'a Schedule, usize)>>;

/// Nothing, where there is no schedule: the scheduler is optional.
pub async fn check(cluster: &Cluster, survey: &Survey, only_namespace: bool) -> Result<Vec<Finding>> {
    let mut namespace = only_namespace.then_some(&*cluster.namespace);
    let mut visible = Visible::read(cluster, namespace).await?;
    if namespace.is_none() && visible.hidden.contains(&ScheduleKind::Namespaced) {
        namespace = Some(&cluster.namespace);
        visible = Visible::read(cluster, namespace).await?;
    }
    let Visible { mut schedules, hidden } = visible;
    schedules.retain(|schedule| namespace.is_none_or(|namespace| schedule.reaches(namespace) != Some(false)));
    if schedules.is_empty() {
        return Ok(Vec::from_iter(hidden.first().map(|kind| Check::Schedules.skipped("Schedules", kind.plural()))));
    }
    let claims = if_allowed(cluster.api::<PersistentVolumeClaim>(namespace.unwrap_or_default()).list("").await)?;
    let leases = leaders::leases(cluster, LEASE).await?.unwrap_or_default();

    let now = cluster.now();
    let leader = (!leases.is_empty()).then(|| leaders::judge("The scheduler", LEASE, &leases, now));
    let has_leader = leader.as_ref().map(|finding| finding.level == Level::Ok);
    let mut findings = Vec::from_iter(leader.filter(Finding::is_trouble));
    let mut limited = Limited::new();
    for schedule in &schedules {
        let is_tended = schedule.is_tended(now) || (schedule.is_new(now) && has_leader == Some(true));
        if !is_tended || has_leader == Some(false) {
            let advice = "Look for its pod. With none, set the chart's scheduler.enabled or apply deploy/scheduler";
            let remedy = Remedy::new(advice, "kubectl get pods -A -l app.kubernetes.io/name=snapshot-scheduler");
            findings.push(finds(schedule, Level::Fault, "has no scheduler, so it takes no snapshot", remedy));
        }
        findings.extend(trouble(schedule, namespace, now));
        let Some((rules, claims)) = schedule.rules.as_ref().ok().zip(claims.as_ref()) else { continue };
        if let Some(surprise) = &rules.timetable().surprise {
            let what = format!("runs at other times than it seems to: {surprise}");
            findings.push(finds(schedule, Level::Warning, &what, schedule.remedy("Correct spec.schedule", "edit")));
        }
        let matched = Vec::from_iter(claims.iter().filter(|claim| schedule.selects(claim) != Some(false)));
        if matched.is_empty() && (schedule.kind == ScheduleKind::Namespaced || namespace.is_none()) {
            let remedy = schedule.remedy("Correct what it selects", "edit");
            findings.push(finds(schedule, Level::Warning, "matches no PVC", remedy));
        }
        let mut most = BTreeMap::new();
        for claim in matched.into_iter().filter(|_| !rules.is_suspended()) {
            let Some(driver) = driver_of(claim, rules, survey) else { continue };
            let Some(limit) = drivers::profile(driver).snapshot_limit() else { continue };
            let most = *most.entry(limit).or_insert_with(|| rules.policy.most_kept(rules.timetable(), now, limit));
            let (namespace, name) = (claim.namespace(), claim.name());
            limited.entry((format!("{namespace}/{name}"), driver, limit)).or_default().push((schedule, most));
        }
    }
    findings.extend(too_many(&limited));
    let which = if hidden.is_empty() { "" } else { " that you may read" };
    Ok(Check::Schedules.unless_any(findings, &format!("Every schedule{which} has a scheduler and PVCs")))
}

/// What its spec or its status says is wrong.
fn trouble(schedule: &Schedule, namespace: Option<&str>, now: Timestamp) -> Option<Finding> {
    let status = || {
        let place = namespace.or(Some(schedule.object.namespace())).filter(|namespace| !namespace.is_empty());
        let place = place.map_or("-A".into(), |namespace| format!("-n {namespace}"));
        Remedy::new("See how each PVC stands", format!("kubectl volumesnapshot status {place}"))
    };
    let (level, what, remedy) = match schedule.health(now) {
        Health::CannotRun(cause) => {
            (Level::Fault, format!("cannot run: {cause}"), schedule.remedy("Correct it", "edit"))
        }
        // Its status is about other namespaces too.
        Health::Failing(_) | Health::Overdue(_) if schedule.kind == ScheduleKind::Cluster && namespace.is_some() => {
            match schedule.status.failures.iter().flatten().find(|it| Some(&*it.namespace) == namespace) {
                Some(failure) => (Level::Fault, format!("is behind. {failure}"), status()),
                None => (Level::Warning, "is behind, in this namespace or another".into(), status()),
            }
        }
        Health::Failing(message) | Health::Overdue(message) => {
            (Level::Fault, format!("is behind. {message}"), status())
        }
        Health::Suspended => {
            (Level::Warning, "is suspended, so it takes no snapshot".into(), schedule.remedy("See why", "describe"))
        }
        Health::NoScheduler | Health::Pending | Health::MatchesNothing | Health::Ok => return None,
    };
    Some(finds(schedule, level, &what, remedy))
}

fn finds(schedule: &Schedule, level: Level, what: &str, remedy: Remedy) -> Finding {
    Finding {
        object: Some(schedule.to_string()),
        ..Check::Schedules.finds(level, format!("{schedule} {what}"), remedy)
    }
}

fn driver_of<'a>(claim: &'a PersistentVolumeClaim, rules: &Rules, survey: &'a Survey) -> Option<&'a str> {
    let record = survey.cache.readable::<Claim>(&Kind::Claim.within(&claim.namespace().into(), claim.name()));
    let volume = record.and_then(|claim| survey.cache.readable::<Volume>(&claim.volume_id()?));
    let class = rules.spec.volume_snapshot_class_name.as_deref();
    let class = class.and_then(|name| survey.cache.readable::<Class>(&Kind::Class(rules.family()).named(name)));
    let driver = volume.and_then(|volume| Some(&*volume.csi.as_ref()?.driver)).or(class.map(|class| &*class.driver));
    driver.or(claim.annotation("volume.kubernetes.io/storage-provisioner"))
}

/// The schedules of one volume share its limit. Each is named once, for its first such PVC.
fn too_many(claims: &Limited) -> Vec<Finding> {
    let mut findings = BTreeMap::new();
    for ((claim, driver, limit), schedules) in claims {
        // A new snapshot is taken before the oldest goes.
        if schedules.iter().map(|(_, most)| most + 1).sum::<usize>() > *limit {
            let company = if schedules.len() > 1 { ", with the PVC's other schedules," } else { "" };
            let message =
                format!("would{company} pass the limit of {limit} snapshots a volume of {driver} on PVC {claim}");
            for (schedule, _) in schedules {
                let finding =
                    || finds(schedule, Level::Warning, &message, schedule.remedy("Keep fewer, in spec.keep", "edit"));
                findings.entry(schedule.to_string()).or_insert_with(finding);
            }
        }
    }
    findings.into_values().collect()
}
