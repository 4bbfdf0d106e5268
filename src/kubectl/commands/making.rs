//! The flags and the steps of every command that creates something.

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::waiting;
use crate::arguments::{self, labels};
use crate::cluster::{Cluster, Survey, record};
use crate::diagnosis::{Forecast, Verdict};
use crate::terminal::{self, Format};
use snapshot_core::api::text::some_of;
use snapshot_core::api::{Class, GroupApiVersion, Kind, Snapshot};
use snapshot_core::plan::{Cause, Reason};

#[derive(clap::Args)]
pub struct Making {
    /// Labels for the new object
    #[arg(long, value_name = "KEY=VALUE,...", value_delimiter = ',', value_parser = labels::label)]
    labels: Vec<(String, String)>,
    /// Wait until it is ready to use
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", default_value = "false")]
    #[arg(action = clap::ArgAction::Set, value_name = "BOOL", hide_possible_values = true, hide_default_value = true)]
    wait: bool,
    /// How long to wait; 0 for no limit
    #[arg(long, value_name = "DURATION", default_value = "10m", requires = "wait", value_parser = arguments::duration)]
    timeout: Duration,
    /// Create nothing: only print it, or have the server check it too
    #[arg(long, value_name = "MODE", num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "none", default_missing_value = "client")]
    pub dry_run: DryRun,
    /// Print the object, or only its name
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Output>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum DryRun {
    None,
    Client,
    Server,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    Name,
    Json,
    Yaml,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Naming {
    /// The name to give it
    #[arg(id = "new_name", value_name = "NAME", value_parser = arguments::name)]
    name: Option<String>,
    /// Have the server add a random ending to this, in place of NAME
    #[arg(long, value_name = "PREFIX", value_parser = arguments::name_prefix)]
    generate_name: Option<String>,
}

impl Naming {
    pub fn metadata(&self) -> Value {
        json!({"name": self.name, "generateName": self.generate_name})
    }
}

/// Leaves out the fields that are null, and the maps that are empty without them.
pub fn manifest(kind: Kind, groups: GroupApiVersion, metadata: Value, spec: Value) -> Value {
    fn prune(value: &mut Value) -> bool {
        if let Value::Object(fields) = value {
            fields.retain(|_, field| prune(field));
            return !fields.is_empty();
        }
        !value.is_null()
    }
    let mut manifest =
        json!({"apiVersion": kind.api_version(groups), "kind": kind.name(), "metadata": metadata, "spec": spec});
    prune(&mut manifest);
    manifest
}

/// `kind.group/name`, as kubectl prints it.
pub fn full_name(object: &Value) -> String {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
    let group = text("/apiVersion").and_then(|version| version.split_once('/')).map(|(group, _)| format!(".{group}"));
    let name = text("/metadata/name").or(text("/metadata/generateName")).unwrap_or_default();
    format!("{}{}/{name}", text("/kind").unwrap_or_default().to_lowercase(), group.unwrap_or_default())
}

/// Without their managed fields, which kubectl hides too.
pub fn as_list(mut objects: Vec<Value>) -> Value {
    for metadata in objects.iter_mut().filter_map(|object| object.get_mut("metadata")?.as_object_mut()) {
        metadata.remove("managedFields");
    }
    json!({"apiVersion": "v1", "kind": "List", "items": objects})
}

impl Making {
    /// Adds the labels, and the namespace if the user named one.
    pub fn complete(&self, mut manifest: Value, namespace: Option<&str>) -> Value {
        for (key, value) in &self.labels {
            manifest["metadata"]["labels"][key] = json!(value);
        }
        if let Some(namespace) = namespace {
            manifest["metadata"]["namespace"] = namespace.into();
        }
        manifest
    }

    pub async fn create(&self, cluster: &Cluster, kind: Kind, manifest: Value) -> Result<Value> {
        let made = match self.dry_run {
            DryRun::Client => manifest,
            mode => cluster.create(kind, &manifest, mode == DryRun::Server).await?,
        };
        self.announce(&made, "created")?;
        Ok(made)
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
    pub fn pretend(&self, objects: Vec<Value>) -> Result<()> {
        objects.iter().try_for_each(|object| self.announce(object, "created"))?;
        self.print(objects)
    }

    /// Waits for the last of the objects, if asked to, and prints them as they are by then.
    pub async fn finish(&self, cluster: &Cluster, kind: Kind, mut objects: Vec<Value>) -> Result<()> {
        let mut outcome = Ok(());
        if let Some(object) = objects.last_mut().filter(|_| self.wait && self.dry_run == DryRun::None) {
            let end = waiting::until_usable(cluster, kind, object, self.timeout).await;
            outcome = end.and_then(|end| self.announce(object, end));
        }
        self.print(objects).and(outcome)
    }

    fn print(&self, objects: Vec<Value>) -> Result<()> {
        let format = match self.output {
            Some(Output::Json) => Format::Json,
            Some(Output::Yaml) => Format::Yaml,
            Some(Output::Name) | None => return Ok(()),
        };
        let is_alone = objects.len() == 1;
        let list = as_list(objects);
        format.print(if is_alone { &list["items"][0] } else { &list })
    }
}

/// Surveys what a new snapshot would need and, unless `force`, refuses one that the controller could not take.
pub async fn check(cluster: &Cluster, kind: Kind, manifest: &Value, force: bool) -> Result<(Snapshot, Survey)> {
    let mut draft = manifest.clone();
    draft["metadata"]["namespace"] = json!(cluster.namespace);
    draft["metadata"]["resourceVersion"] = "1".into();
    let snapshot: Snapshot = record(kind, &draft)?;
    let survey = Survey::around(cluster, snapshot.clone().into()).await?;
    match obstacle(cluster, &snapshot, &survey).await {
        Some(obstacle) if force => terminal::warn(obstacle),
        Some(obstacle) => bail!("{obstacle} Nothing was created; --force creates it anyway."),
        None => {}
    }
    Ok((snapshot, survey))
}

async fn obstacle(cluster: &Cluster, snapshot: &Snapshot, survey: &Survey) -> Option<String> {
    let named = if snapshot.is_import() {
        [Some(snapshot.content_id()), None]
    } else {
        [Survey::source_of(snapshot), snapshot.class_id()]
    };
    if let Some(missing) = named.into_iter().flatten().find(|id| survey.lacks(id)) {
        return Some(cluster.not_found(&missing).await);
    }
    let verdict = Verdict::of(&snapshot.meta.id, survey, &mut Forecast::new(survey, cluster.now()));
    let Verdict::Waiting(Reason::Failed(fault)) = &verdict else { return None };
    let classes = |driver: &str| {
        let classes = survey.cache.all::<Class>(Kind::Class(fault.family).everywhere());
        let names: Vec<_> = classes.filter(|class| &*class.driver == driver).map(|class| &class.meta.id.name).collect();
        if names.is_empty() {
            format!(" Driver {driver} has no class.")
        } else {
            format!(" For --class there is: {}.", some_of(&names))
        }
    };
    let hint = match &fault.cause {
        Cause::ClaimsUnbound(_) => {
            terminal::warn(verdict.message());
            return None;
        }
        Cause::NothingSelected { namespace } => {
            return Some(format!("the selector matches no PVC in namespace {namespace}."));
        }
        Cause::NoDefaultClass { driver } => classes(driver),
        Cause::WrongDriver { claims, .. } => claims.first().map(|(_, driver)| classes(driver)).unwrap_or_default(),
        Cause::ContentMismatch(_) | Cause::ContentMisbound { .. } => {
            " To bring back a retained content, use `kubectl volumesnapshot import --content`.".into()
        }
        _ => String::new(),
    };
    Some(format!("{}.{hint}", verdict.message()))
}
