//! Shell completion. kubectl runs [`PROGRAM`] with the words typed so far, and reads one candidate a line.

use std::time::Duration;

use anyhow::Result;
use api::schedule::{Schedule, ScheduleKind};
use clap::{Arg, Command, CommandFactory, FromArgMatches};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::storage::v1::{CSIDriver, StorageClass};

use crate::arguments::access::AccessFlags;
use crate::arguments::words::Words;
use crate::cli::VolumeSnapshot;
use crate::terminal;
use operations::cluster::Access;
use snapshot_core::api::{Family, Kind};

pub const PROGRAM: &str = "kubectl_complete-volumesnapshot";
/// The last line tells the shell whether to offer file names too.
const FILES: &str = ":0";
const NO_FILES: &str = ":4";
const TIMEOUT: Duration = Duration::from_secs(5);

pub async fn run(mut words: Vec<String>) -> Result<()> {
    let typed = words.pop().unwrap_or_default();
    let mut root = VolumeSnapshot::command();
    root.build();

    let scan = Words::scan(&root, &words);
    let Words { command, open_flag, positionals, .. } = scan;
    let global = scan.flags.iter().filter(|(flag, _)| flag.is_global_set()).flat_map(|(_, words)| words);
    let access_words = [&PROGRAM].into_iter().chain(global).map(ToString::to_string).collect();

    // After `--flag=`, the shell wants the value alone.
    let (argument, typed) = match (open_flag, typed.split_once('=')) {
        (Some(flag), _) => (Some(flag), typed.as_str()),
        (None, Some((name, value))) => (scan.flag(name), value),
        (None, None) => {
            (command.get_positionals().nth(positionals).filter(|_| !typed.starts_with('-')), typed.as_str())
        }
    };
    // A name may follow its kind, as in `pvc/da`.
    let kind = typed.rfind('/').map_or("", |slash| &typed[..=slash]);
    let mut candidates: Vec<String> = match argument {
        Some(argument) if ["kubeconfig", "certificate_authority"].contains(&argument.get_id().as_str()) => {
            return terminal::print([FILES]);
        }
        // A completion that fails offers nothing, and says nothing.
        Some(argument) => tokio::time::timeout(TIMEOUT, values(argument, access_words))
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default(),
        None if typed.starts_with('-') => {
            command.get_arguments().filter_map(Arg::get_long).map(|long| format!("--{long}")).collect()
        }
        None => command.get_subcommands().map(|subcommand| subcommand.get_name().into()).collect(),
    };
    candidates.iter_mut().for_each(|candidate| candidate.insert_str(0, kind));
    candidates.retain(|candidate| candidate.starts_with(typed));
    terminal::print(candidates.into_iter().chain([NO_FILES.into()]))
}

async fn values(argument: &Arg, access_words: Vec<String>) -> Result<Vec<String>> {
    let parser = <AccessFlags as clap::Args>::augment_args(Command::new(PROGRAM).args_override_self(true));
    let access = Access::from(AccessFlags::from_arg_matches(&parser.try_get_matches_from(access_words)?)?);
    let kinds: &[Kind] = match argument.get_id().as_str() {
        "snapshot" => &[Kind::Snapshot(Family::Single)],
        "snapshot_or_group" => &[Kind::Snapshot(Family::Single), Kind::Snapshot(Family::Group)],
        "pvc" => &[Kind::Claim],
        "content" => &[Kind::Content(Family::Single)],
        "class" => &[Kind::Class(Family::Single)],
        "group_class" => &[Kind::Class(Family::Group)],
        "namespace" | "from_namespace" => return Ok(access.connect().await?.api::<Namespace>("").names().await?),
        "storage_class" => return Ok(access.connect().await?.api::<StorageClass>("").names().await?),
        "driver" => return Ok(access.connect().await?.api::<CSIDriver>("").names().await?),
        "schedule" => {
            let cluster = access.connect().await?;
            return Ok(cluster.api_with::<Schedule>(&ScheduleKind::Namespaced, &cluster.namespace).names().await?);
        }
        "context" => return Ok(access.kubeconfig()?.contexts().map(Into::into).collect()),
        _ => return Ok(argument.get_possible_values().iter().map(|value| value.get_name().into()).collect()),
    };
    let cluster = access.connect().await?;
    let mut names = Vec::new();
    for kind in kinds {
        if let Ok(objects) = cluster.of_kind(*kind, &cluster.namespace).await {
            names.extend(objects.names().await.unwrap_or_default());
        }
    }
    Ok(names)
}
