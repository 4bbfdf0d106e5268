//! The recycle bin: what is in it, what will not expire, and what it cannot save.

use anyhow::Result;

use super::finding::{Check, Finding, Level};
use super::{Request, leaders};
use crate::cluster::Cluster;
use crate::domain::diagnosis::{Forecast, Remedy, Verdict};
use crate::domain::longhorn;
use crate::domain::survey::Survey;
use crate::support::age::age;
use crate::support::shell::kubectl;
use snapshot_core::api::{Binned, Class, Content, Kind, Policy, Record, Timestamp, names, time};
use snapshot_core::plan::{Reason, parameters};

/// Nothing, where no class has a bin and none is in one.
pub async fn check(cluster: &Cluster, survey: &Survey, request: &Request) -> Result<Vec<Finding>> {
    let classes = survey.cache.objects().filter_map(Class::of);
    let classes =
        Vec::from_iter(classes.filter(|class| class.undelete_for.is_some() && class.policy == Policy::Delete));
    let is_listed = |content: &&Content| {
        content.binned().is_some()
            && !content.meta.is_terminating()
            && content.group_handle().is_none()
            && (!request.only_namespace || content.snapshot.id.namespace == cluster.namespace)
    };
    let contents = Vec::from_iter(survey.cache.objects().filter_map(Content::of).filter(is_listed));
    if classes.is_empty() && contents.is_empty() {
        return Ok(Vec::new());
    }
    let (now, forecast) = (cluster.now(), Forecast::new(survey, cluster.now()));
    let mut findings = Vec::from_iter(classes.into_iter().filter_map(|class| flaw(class, now)));
    let leases = leaders::leases(cluster, names::CONTROLLER_LEASE).await?.unwrap_or_default();
    let holders = Vec::from_iter(leases.iter().filter_map(leaders::holder).filter(|holder| !holder.is_empty()));
    if !holders.is_empty() && holders.iter().all(|holder| names::host_of_identity(holder).is_none()) {
        let message =
            "Another project's controller leads, so nothing goes into the recycle bin, and nothing in it expires";
        findings.push(Check::RecycleBin.finds(Level::Warning, message, see_bin()));
    }
    findings.extend(contents.iter().filter_map(|content| trouble(content, survey, &forecast, now, request)));
    if survey.cache.objects().any(|object| matches!(object.meta().id.kind, Kind::Content(_))) {
        let count = contents.iter().filter(|content| content.is_in_bin()).count();
        return Ok(Check::RecycleBin.unless_any(findings, &format!("Snapshots and groups in the recycle bin: {count}")));
    }
    Ok(findings)
}

fn see_bin() -> Remedy {
    Remedy::new("See what is in it", "kubectl volumesnapshot list --deleted")
}

fn flaw(class: &Class, now: Timestamp) -> Option<Finding> {
    let (id, family) = (&class.meta.id, class.meta.family());
    let snapshot = Kind::Snapshot(family).within(&"the-snapshots-own".into(), "any");
    let secret = parameters::call_secret(class, &Kind::Content(family).named("any"), &snapshot).ok().flatten();
    let finding = if let Err(why) = Binned::end_of(class.undelete_for.as_ref()?, now.into()) {
        let command = format!("{} --overwrite {}=7d", kubectl("annotate", id), names::UNDELETE_FOR);
        let message = format!("{id} has a period that cannot be read, so its deleted snapshots never expire: {why}");
        Check::RecycleBin.finds(Level::Warning, message, Remedy::new("Set a period", command))
    } else if secret.is_some_and(|secret| secret.namespace == snapshot.namespace) {
        let message = format!(
            "{id} takes its secret from each snapshot's namespace. Once that is deleted, its snapshots cannot expire"
        );
        let advice = "Make the class again with its secret in a namespace that stays, after this pattern";
        Check::RecycleBin.finds(Level::Warning, message, Remedy::new(advice, kubectl("get", id) + " -o yaml"))
    } else if &*class.driver == longhorn::DRIVER && class.parameters.get("type").is_some_and(|it| it == "snap") {
        Check::RecycleBin.says(
            Level::Note,
            format!("The recycle bin cannot save the snapshots of {id} from their volume's deletion"),
        )
    } else {
        return None;
    };
    Some(finding.about(id))
}

fn trouble(
    content: &Content,
    survey: &Survey,
    forecast: &Forecast,
    now: Timestamp,
    request: &Request,
) -> Option<Finding> {
    let (id, snapshot, until) = (&content.meta.id, &content.snapshot.id, content.binned()?.until);
    let secret = content.secret.as_ref().filter(|secret| secret.namespace == snapshot.namespace);
    let reason = forecast.wait_of(content).filter(|reason| !matches!(reason, Reason::InBin { .. }));
    let explained = |reason| {
        let waiting = Verdict::Waiting(reason);
        (waiting.message(), waiting.remedies(id, &survey.cache).into_iter().next().unwrap_or_else(see_bin))
    };
    let overdue = until.filter(|until| Timestamp::from(*until) < now && time::age(*until, now) >= request.stuck_after);
    let (why, remedy) = match (reason, overdue, secret) {
        _ if content.policy == Policy::Retain => (
            "it has policy Retain, as after an interrupted undelete".into(),
            Remedy::undelete("To bring it back", snapshot),
        ),
        (Some(reason), ..) if until.is_none() || overdue.is_some() => explained(reason),
        (_, Some(until), _) => {
            (format!("its time ended {} ago, and no controller has acted", age(until, now)), see_bin())
        }
        (_, _, Some(secret)) => explained(Reason::SecretInNamespace { content: id.clone(), secret: secret.clone() }),
        _ => return None,
    };
    Some(
        Check::RecycleBin
            .finds(Level::Warning, format!("The deleted {snapshot} may never expire: {why}"), remedy)
            .about(id),
    )
}
