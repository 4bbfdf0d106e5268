//! The flags and the output of every command that creates something.

use std::time::Duration;

use anyhow::Result;
use kube::core::ObjectMeta;
use serde_json::Value;

use crate::arguments::output::{Output, OutputParser};
use crate::arguments::{self, labels};
use crate::render;
use crate::terminal::{self, Progress};
use operations::cluster::manifest::{as_list, full_name};
use operations::cluster::{Access, Cluster};
use operations::commands::wait::{self, Deadline, Outcome};
use operations::domain::change::{self, Change, ChangeSet};
use snapshot_core::api::{Family, Kind};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("waiting").multiple(true))]
pub struct ApplyFlags {
    /// Labels for the new object
    #[arg(long, value_name = "KEY=VALUE,...", value_delimiter = ',', value_parser = labels::label)]
    pub labels: Vec<(String, String)>,
    /// Wait until it is ready to use
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", default_value = "false")]
    #[arg(action = clap::ArgAction::Set, value_name = "BOOL", hide_possible_values = true, hide_default_value = true)]
    #[arg(group = "waiting")]
    wait: bool,
    /// How long to wait; 0 for no limit
    #[arg(long, value_name = "DURATION", default_value = "10m", requires = "waiting", value_parser = arguments::duration)]
    pub timeout: Duration,
    #[command(flatten)]
    pub output: OutputFlags,
}

#[derive(clap::Args)]
pub struct OutputFlags {
    /// Create nothing: only print it, or have the server check it too
    #[arg(long, value_name = "MODE", num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "none", default_missing_value = "client")]
    pub dry_run: DryRun,
    /// Print the object, or only its name
    #[arg(short, long, value_name = "FORMAT", value_parser = OutputParser(&["name"]))]
    output: Option<Output>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum DryRun {
    None,
    Client,
    Server,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct NameFlags {
    /// The name to give it
    #[arg(id = "new_name", value_name = "NAME", value_parser = arguments::snapshot)]
    name: Option<String>,
    /// Have the server add a random ending to this, in place of NAME
    #[arg(long, value_name = "PREFIX", value_parser = arguments::name_prefix)]
    generate_name: Option<String>,
}

impl From<DryRun> for change::DryRun {
    fn from(mode: DryRun) -> Self {
        match mode {
            DryRun::None => Self::None,
            DryRun::Client => Self::Client,
            DryRun::Server => Self::Server,
        }
    }
}

impl ApplyFlags {
    /// With a namespace only if the user named one.
    pub fn metadata(&self, name: NameFlags, access: &Access) -> ObjectMeta {
        let NameFlags { name, generate_name } = name;
        let labels = (!self.labels.is_empty()).then(|| self.labels.iter().cloned().collect());
        ObjectMeta { name, generate_name, namespace: access.namespace.clone(), labels, ..ObjectMeta::default() }
    }

    /// Makes the changes, waits for the snapshots and PVCs among them if asked to, and prints them as they are by then.
    pub async fn apply(&self, cluster: &Cluster, set: ChangeSet) -> Result<()> {
        render::notices(&set.notices);
        let mut objects = Vec::new();
        for change in set.changes {
            let object = change.apply(cluster, self.output.dry_run.into()).await?;
            let (what, kind) = match change {
                Change::Create(kind, _) => ("created", Some(kind)),
                Change::CreateNamespace(_) => ("created", None),
                Change::Unchanged(kind, _) => ("unchanged", Some(kind)),
                Change::CreateMember { .. } => ("created", Some(Kind::Snapshot(Family::Single))),
                Change::SetStatus { .. } | Change::AllowDeletion(_) | Change::SetVerdict(..) => continue,
                Change::DeleteReplaced(..) => ("deleted; the backend snapshot stays", None),
            };
            self.output.announce(&object, what)?;
            objects.extend(kind.map(|kind| (kind, object)));
        }
        self.finish(cluster, objects).await
    }

    /// Waits for what was made if asked to, and prints it.
    pub async fn finish(&self, cluster: &Cluster, mut objects: Vec<(Kind, Value)>) -> Result<()> {
        let waited = self.wait_for(cluster, &mut objects).await;
        self.output.print(objects.into_iter().map(|(_, object)| object).collect()).and(waited)
    }

    async fn wait_for(&self, cluster: &Cluster, objects: &mut [(Kind, Value)]) -> Result<()> {
        if !self.wait || self.output.dry_run != DryRun::None {
            return Ok(());
        }
        let deadline = Deadline::from(self.timeout);
        for (kind, object) in objects.iter_mut().filter(|(kind, _)| !matches!(kind, Kind::Content(_))) {
            let mut progress = Progress::start();
            let show = move |stage, reason: &str| progress.show(stage, reason);
            let what = match wait::until_usable(cluster, *kind, object, deadline, show).await? {
                Outcome::Ready => "ready",
                Outcome::Bound(unseen) => {
                    unseen.iter().for_each(terminal::warn);
                    "bound"
                }
                Outcome::AwaitsConsumer => {
                    "will be restored once a pod uses it (WaitForFirstConsumer); keep the snapshot until then"
                }
            };
            self.output.announce(object, what)?;
        }
        Ok(())
    }
}

impl OutputFlags {
    /// Otherwise stdout must hold nothing but the objects or their names.
    pub fn is_for_people(&self) -> bool {
        self.output.is_none()
    }

    /// At once, so that the user knows of the object whatever happens next.
    pub fn announce(&self, object: &Value, what: &str) -> Result<()> {
        let mode = match self.dry_run {
            DryRun::None => "",
            DryRun::Client => " (dry run)",
            DryRun::Server => " (server dry run)",
        };
        match self.output {
            None => terminal::print([format!("{} {what}{mode}", full_name(object))]),
            Some(Output::Name) if matches!(what, "created" | "unchanged") => terminal::print([full_name(object)]),
            Some(_) => Ok(()),
        }
    }

    /// The whole of a client dry run that needs no cluster.
    pub fn print_dry_run(&self, objects: Vec<Value>) -> Result<()> {
        objects.iter().try_for_each(|object| self.announce(object, "created"))?;
        self.print(objects)
    }

    pub fn print(&self, objects: Vec<Value>) -> Result<()> {
        let Some(Output::Document(format)) = &self.output else { return Ok(()) };
        let is_alone = objects.len() == 1;
        let list = as_list(objects);
        format.print(if is_alone { &list["items"][0] } else { &list })
    }
}
