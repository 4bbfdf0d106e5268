//! The words with which `rollback` and `restore` name an application and a time.

use anyhow::{Result, bail};

use super::{labels, name_of};
use operations::domain::application::{Application, WorkloadKind, WorkloadName};
use operations::domain::cuts::When;
use operations::domain::selection::Selection;
use operations::support::name::Target;
use operations::support::time::Moment;
use snapshot_core::api::Family;

#[derive(Clone)]
pub enum Subject {
    Workload(WorkloadName),
    /// A PVC, or snapshots by name.
    Other(Selection),
}

#[derive(clap::Args)]
pub struct ApplicationFlags {
    /// In place of names, the PVCs with these labels
    #[arg(short = 'l', long, value_parser = labels::selector_text)]
    selector: Option<String>,
    /// Take the last snapshots cut before this time: 14:02, '2026-03-01 14:02', RFC 3339, or 2h for that long ago
    #[arg(long, value_name = "TIME", value_parser = super::time)]
    pub before: Option<Moment>,
    /// Stop a workload even if an operator, an autoscaler or a GitOps tool seems set to start it again
    #[arg(long)]
    pub assume_paused: bool,
}

fn workload(text: &str) -> Option<Subject> {
    let kinds = [
        (WorkloadKind::StatefulSet, name_of("StatefulSet", "statefulsets", &["sts"], text)),
        (WorkloadKind::Deployment, name_of("Deployment", "deployments", &["deploy"], text)),
    ];
    let found = kinds.into_iter().find_map(|(kind, name)| Some(WorkloadName { kind, name: name.ok()? }));
    found.filter(|_| text.contains('/')).map(Subject::Workload)
}

/// A bare name is a PVC's.
pub fn claim_or_workload(text: &str) -> Result<Subject, String> {
    let claim = || super::pvc(text).map(|name| Subject::Other(Selection::Latest(name)));
    workload(text).map_or_else(claim, Ok).map_err(with_workloads)
}

/// A bare name is a snapshot's or a group's.
pub fn snapshot_or_workload(text: &str) -> Result<Subject, String> {
    workload(text).map_or_else(|| super::selection(text).map(Subject::Other), Ok).map_err(with_workloads)
}

fn with_workloads(error: String) -> String {
    error.replace("; a namespace", ", or statefulset/NAME or deployment/NAME; a namespace")
}

impl ApplicationFlags {
    /// None for nothing, for one PVC, and for one snapshot or group.
    pub fn application(&self, subjects: &[Subject]) -> Result<Option<Application>> {
        let claim = |subject: &Subject| match subject {
            Subject::Other(Selection::Latest(name)) => Some(name.clone()),
            _ => None,
        };
        Ok(match (subjects, &self.selector) {
            ([], Some(selector)) => Some(Application::Selector(selector.clone())),
            (_, Some(_)) => bail!("pass either names or -l"),
            ([Subject::Workload(name)], _) => Some(Application::Workload(name.clone())),
            ([] | [_], _) => None,
            (several, _) => match several.iter().map(claim).collect::<Option<std::collections::BTreeSet<_>>>() {
                Some(names) if names.len() == several.len() => Some(Application::Claims(names)),
                _ => bail!(
                    "name one workload, or several different PVCs as pvc/NAME; -l selects those of several workloads"
                ),
            },
        })
    }

    pub fn when(&self, named: Option<Target>) -> When {
        match (named, &self.before) {
            (Some(Target { family: Some(Family::Group), name }), _) => When::Group(name),
            (Some(Target { name, .. }), _) => When::Named(name),
            (None, Some(moment)) => When::Before(moment.clone()),
            (None, None) => When::Latest,
        }
    }
}
