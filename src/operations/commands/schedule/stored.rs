//! Schedules as the cluster holds them, and whether a scheduler looks after them.

use std::fmt;

use anyhow::{Result, bail};
use api::schedule::{self, ScheduleKind, Status};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Namespace, PersistentVolumeClaim};
use kube::Resource;
use kube::core::DynamicObject;
use serde_json::Value;

use crate::cluster::manifest::typed;
use crate::cluster::{Cluster, Error, ObjectExt, Objects, if_allowed, if_there};
use crate::domain::diagnosis::Remedy;
use crate::support::name;
use crate::support::shell::quoted;
use retention::rules::{Rules, labels};

pub const NOT_INSTALLED: &str = "the cluster has no schedules; install the scheduler, with the chart's value \
                                 scheduler.enabled=true or with `kubectl apply -k deploy/scheduler`";
/// How long after it was due a working scheduler has surely written a status.
const STATUS_DELAY: SignedDuration = SignedDuration::from_secs(45);

pub struct Schedule {
    pub kind: ScheduleKind,
    pub object: DynamicObject,
    pub cron: String,
    pub rules: Result<Rules, String>,
    pub status: Status,
    /// The namespaces that it reaches. None if the user may not know.
    namespaces: Option<Vec<String>>,
}

/// Those that a user can see.
#[derive(Default)]
pub struct Visible {
    pub schedules: Vec<Schedule>,
    /// The kinds of which there may be more.
    pub hidden: Vec<ScheduleKind>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    CannotRun(String),
    NoScheduler,
    /// It is new or was just edited, and the scheduler has yet to report on it.
    Pending,
    Suspended,
    Failing(String),
    Overdue(String),
    MatchesNothing,
    Ok,
}

impl Visible {
    /// The ClusterSnapshotSchedules, and the others of one namespace or of all.
    pub async fn read(cluster: &Cluster, namespace: Option<&str>) -> Result<Visible> {
        let mut visible = Visible::default();
        // A tenant's list of a kind that is not served is forbidden, so only discovery tells the two apart.
        if matches!(
            cluster.discover(&schedule::Schedule::api_version(&ScheduleKind::Namespaced)).await,
            Err(Error::Unserved(_))
        ) {
            return Ok(visible);
        }
        for kind in ScheduleKind::ALL {
            let all = match api(cluster, kind, namespace.unwrap_or_default()).list("").await {
                Err(Error::Forbidden(_)) => {
                    visible.hidden.push(kind);
                    continue;
                }
                Err(Error::Unserved(_)) => continue,
                all => all?,
            };
            visible.schedules.extend(all.into_iter().map(|object| Schedule::read(kind, object)));
        }
        visible.schedules.retain(|schedule| !schedule.object.is_terminating());
        find_namespaces(cluster, &mut visible.schedules).await?;
        Ok(visible)
    }
}

async fn find_namespaces(cluster: &Cluster, schedules: &mut [Schedule]) -> Result<()> {
    if schedules.iter().all(|schedule| schedule.kind == ScheduleKind::Namespaced) {
        return Ok(());
    }
    let Some(all) = if_allowed(cluster.api::<Namespace>("").list("").await)? else { return Ok(()) };
    for schedule in schedules.iter_mut().filter(|schedule| schedule.kind == ScheduleKind::Cluster) {
        let Ok(rules) = &schedule.rules else { continue };
        let reached = all.iter().filter(|it| !it.is_terminating() && rules.namespaces.matches(&labels(&it.metadata)));
        let mut names = Vec::from_iter(reached.map(|namespace| namespace.name().to_owned()));
        names.sort_unstable();
        schedule.namespaces = Some(names);
    }
    Ok(())
}

/// Untyped, so that one that cannot be decoded is still shown.
fn api<'a>(cluster: &'a Cluster, kind: ScheduleKind, namespace: &str) -> Objects<'a, DynamicObject> {
    cluster.api_with::<schedule::Schedule>(&kind, if kind == ScheduleKind::Cluster { "" } else { namespace }).untyped()
}

impl Schedule {
    fn read(kind: ScheduleKind, object: DynamicObject) -> Schedule {
        let namespaces = (kind == ScheduleKind::Namespaced).then(|| vec![object.namespace().into()]);
        let decoded = typed::<schedule::Schedule>(&object).map_err(|flaw| format!("it cannot be read: {flaw}"));
        let rules = decoded.as_ref().map_err(String::clone).and_then(|it| Rules::new(&it.spec));
        let (cron, status) = decoded.map(|it| (it.spec.common.schedule, it.status)).unwrap_or_default();
        Schedule { kind, object, cron, rules, status: status.unwrap_or_default(), namespaces }
    }

    /// In the cluster's namespace, if it is of that kind.
    pub async fn get(cluster: &Cluster, kind: ScheduleKind, name: &str) -> Result<Schedule> {
        let all = api(cluster, kind, &cluster.namespace);
        let found = match all.get(name).await {
            Err(Error::Unserved(_)) => bail!(NOT_INSTALLED),
            found => found?,
        };
        let Some(mut schedule) = found.map(|object| Schedule::read(kind, object)) else {
            let hint = if_there(all.names().await)?.map(|names| name::suggestion(name, &names));
            bail!("{} \"{name}\" not found.{}", kind.name(), hint.unwrap_or_default())
        };
        find_namespaces(cluster, std::slice::from_mut(&mut schedule)).await?;
        Ok(schedule)
    }

    pub(super) async fn patch(&self, cluster: &Cluster, patch: &Value) -> Result<DynamicObject> {
        Ok(api(cluster, self.kind, self.object.namespace()).patch(self.object.name(), patch).await?)
    }

    /// None if the user cannot tell.
    pub fn reaches(&self, namespace: &str) -> Option<bool> {
        Some(self.namespaces.as_ref()?.binary_search_by_key(&namespace, String::as_str).is_ok())
    }

    /// None if the user cannot tell, or its spec cannot be read.
    pub fn selects(&self, claim: &PersistentVolumeClaim) -> Option<bool> {
        match self.reaches(claim.namespace()) {
            Some(false) => Some(false),
            reaches if self.rules.as_ref().ok()?.selects_claim(claim) => reaches,
            _ => Some(false),
        }
    }

    /// Whether a scheduler has looked at it when it said that it would.
    pub fn is_tended(&self, now: Timestamp) -> bool {
        self.status.next_check_time.is_some_and(|next| now.duration_since(next) <= STATUS_DELAY)
    }

    /// Whether it is too young for a scheduler to have surely seen it.
    pub fn is_new(&self, now: Timestamp) -> bool {
        let is_young = now.duration_since(self.object.created()) <= STATUS_DELAY;
        is_young && self.status.observed_generation.is_none()
    }

    pub fn health(&self, now: Timestamp) -> Health {
        let ready = self.status.ready().filter(|_| self.status.observed_generation == self.object.metadata.generation);
        match (&self.rules, ready) {
            (Err(cause), _) => Health::CannotRun(cause.clone()),
            _ if !self.is_tended(now) && !self.is_new(now) => Health::NoScheduler,
            (Ok(rules), _) if rules.is_suspended() => Health::Suspended,
            (_, None) => Health::Pending,
            (_, Some(ready)) => match (&*ready.status, &*ready.reason) {
                ("True", "NoClaims") => Health::MatchesNothing,
                ("True", _) => Health::Ok,
                (_, "Overdue") => Health::Overdue(ready.message.clone()),
                (_, "Failing" | "RoleOutdated") => Health::Failing(ready.message.clone()),
                _ => Health::CannotRun(ready.message.clone()),
            },
        }
    }

    /// As the plugin's commands take it.
    pub fn short_name(&self) -> String {
        let prefix = if self.kind == ScheduleKind::Cluster { "csnapsched/" } else { "" };
        format!("{prefix}{}", self.object.name())
    }

    pub fn remedy(&self, advice: &str, verb: &str) -> Remedy {
        let (namespace, name) = (self.object.namespace(), self.object.name());
        let place = if namespace.is_empty() { String::new() } else { format!(" -n {}", quoted(namespace)) };
        // Other operators have a kind of this name.
        let object = format!("{}.snapshot-controller.io/{name}", self.kind.name().to_lowercase());
        Remedy::new(advice, format!("kubectl {verb} {}{place}", quoted(&object)))
    }
}

impl Health {
    pub fn word(&self) -> &'static str {
        match self {
            Health::CannotRun(_) => "CannotRun",
            Health::NoScheduler => "NoScheduler",
            Health::Pending => "Pending",
            Health::Suspended => "Suspended",
            Health::Failing(_) => "Failing",
            Health::Overdue(_) => "Overdue",
            Health::MatchesNothing => "NoClaims",
            Health::Ok => "OK",
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (namespace, name) = (self.object.namespace(), self.object.name());
        write!(f, "{} {namespace}{}{name}", self.kind.name(), if namespace.is_empty() { "" } else { "/" })
    }
}
