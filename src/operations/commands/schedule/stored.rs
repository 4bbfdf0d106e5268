//! Schedules as the cluster holds them, and whether a scheduler looks after them.

use std::fmt;

use anyhow::{Result, bail};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;

use super::api::{API_VERSION, ScheduleKind, Status};
use super::{Rules, storage_class};
use crate::cluster::object::{Object, ObjectMeta};
use crate::cluster::{Cluster, Error, NAMESPACES, Selector, if_allowed, if_there};
use crate::domain::diagnosis::Remedy;
use crate::domain::role::Role;
use crate::support::name;
use crate::support::shell::quoted;
use snapshot_core::api::Labels;

pub const NOT_INSTALLED: &str = "the cluster has no schedules; install the scheduler, with the chart's value \
                                 scheduler.enabled=true or with `kubectl apply -k deploy/scheduler`";
/// How long after it was due a working scheduler has surely written a status.
const STATUS_DELAY: SignedDuration = SignedDuration::from_secs(45);

pub struct Schedule {
    pub kind: ScheduleKind,
    pub metadata: ObjectMeta,
    pub rules: Result<Rules, String>,
    pub status: Status,
    pub json: Value,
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
        // To a tenant, a kind that is not served is forbidden, too.
        if matches!(cluster.get(&format!("/apis/{API_VERSION}")).await, Err(Error::Unserved(_))) {
            return Ok(visible);
        }
        for kind in ScheduleKind::ALL {
            let all = match cluster.list::<Value>(&kind.path(namespace), Selector::ALL).await {
                Err(Error::Forbidden(_)) => {
                    visible.hidden.push(kind);
                    continue;
                }
                Err(Error::Unserved(_)) => continue,
                all => all?,
            };
            visible
                .schedules
                .extend(all.into_iter().map(|json| Schedule::read(kind, json)).collect::<Result<Vec<_>>>()?);
        }
        visible.schedules.retain(|schedule| schedule.metadata.deletion_timestamp.is_none());
        find_namespaces(cluster, &mut visible.schedules).await?;
        Ok(visible)
    }
}

async fn find_namespaces(cluster: &Cluster, schedules: &mut [Schedule]) -> Result<()> {
    if schedules.iter().all(|schedule| schedule.kind == ScheduleKind::Namespaced) {
        return Ok(());
    }
    let Some(all) = if_allowed(cluster.list::<Object>(NAMESPACES, Selector::ALL).await)? else { return Ok(()) };
    for schedule in schedules.iter_mut().filter(|schedule| schedule.kind == ScheduleKind::Cluster) {
        let Ok(rules) = &schedule.rules else { continue };
        let reached = all.iter().filter(|it| !it.is_terminating() && rules.namespaces.matches(&labels(&it.metadata)));
        let mut names = Vec::from_iter(reached.map(|namespace| namespace.metadata.name.clone()));
        names.sort_unstable();
        schedule.namespaces = Some(names);
    }
    Ok(())
}

fn labels(metadata: &ObjectMeta) -> Labels {
    metadata.labels.iter().map(|(key, value)| (key.as_str().into(), value.as_str().into())).collect()
}

impl Rules {
    /// Leaves out the plugin's scratch and kept PVCs, and takes no heed of the namespace.
    pub fn selects_claim(&self, claim: &Object) -> bool {
        matches!(claim.role(), None | Some(Role::RollingBack))
            && self.selects(&labels(&claim.metadata), storage_class(&claim.metadata.annotations, &claim.spec))
    }
}

impl Schedule {
    pub fn read(kind: ScheduleKind, json: Value) -> Result<Schedule> {
        let Object { metadata, spec, status } = Object::deserialize(&json)?;
        let namespaces = (kind == ScheduleKind::Namespaced).then(|| vec![metadata.namespace.clone()]);
        let status = Status::deserialize(&status).unwrap_or_default();
        Ok(Schedule { kind, metadata, rules: Rules::parse(&spec), status, json, namespaces })
    }

    /// In the cluster's namespace, if it is of that kind.
    pub async fn get(cluster: &Cluster, kind: ScheduleKind, name: &str) -> Result<Schedule> {
        let all = kind.path(Some(&cluster.namespace));
        let mut schedule = match cluster.get(&format!("{all}/{name}")).await {
            Err(Error::Unserved(_)) => bail!(NOT_INSTALLED),
            Err(Error::Missing(_)) => {
                let names = if_there(cluster.names_at(&all).await)?;
                let hint = names.map(|names| name::suggestion(name, &Vec::from_iter(names.iter().map(String::as_str))));
                bail!("{} \"{name}\" not found.{}", kind.name(), hint.unwrap_or_default())
            }
            json => Schedule::read(kind, json?)?,
        };
        find_namespaces(cluster, std::slice::from_mut(&mut schedule)).await?;
        Ok(schedule)
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.kind.path(Some(&self.metadata.namespace)), self.metadata.name)
    }

    /// None if the user cannot tell.
    pub fn reaches(&self, namespace: &str) -> Option<bool> {
        Some(self.namespaces.as_ref()?.binary_search_by_key(&namespace, String::as_str).is_ok())
    }

    /// None if the user cannot tell, or its spec cannot be read.
    pub fn selects(&self, claim: &Object) -> Option<bool> {
        match self.reaches(&claim.metadata.namespace) {
            Some(false) => Some(false),
            reaches => self.rules.as_ref().ok()?.selects_claim(claim).then_some(reaches).unwrap_or(Some(false)),
        }
    }

    /// Whether a scheduler has looked at it when it said that it would.
    pub fn is_tended(&self, now: Timestamp) -> bool {
        self.status.next_check_time.is_some_and(|next| now.duration_since(next) <= STATUS_DELAY)
    }

    /// Whether it is too young for a scheduler to have surely seen it.
    pub fn is_new(&self, now: Timestamp) -> bool {
        let is_young = self.metadata.creation_timestamp.is_some_and(|it| now.duration_since(it) <= STATUS_DELAY);
        is_young && self.status.observed_generation.is_none()
    }

    pub fn health(&self, now: Timestamp) -> Health {
        let ready = self.status.ready().filter(|_| self.status.observed_generation == Some(self.metadata.generation));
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
        format!("{prefix}{}", self.metadata.name)
    }

    pub fn remedy(&self, advice: &str, verb: &str) -> Remedy {
        let ObjectMeta { namespace, name, .. } = &self.metadata;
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
        let ObjectMeta { namespace, name, .. } = &self.metadata;
        write!(f, "{} {namespace}{}{name}", self.kind.name(), if namespace.is_empty() { "" } else { "/" })
    }
}
