//! Shell completion. kubectl runs [`PROGRAM`] with the words typed so far, and reads one candidate a line.

use std::time::Duration;

use anyhow::Result;
use api::schedule::{Schedule, ScheduleKind};
use clap::{Arg, ArgAction, Command, CommandFactory, FromArgMatches};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::storage::v1::{CSIDriver, StorageClass};

use crate::arguments;
use crate::arguments::access::AccessFlags;
use crate::arguments::application::{self, Subject};
use crate::arguments::words::Words;
use crate::cli::VolumeSnapshot;
use crate::terminal;
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use operations::cluster::Access;
use operations::cluster::ObjectExt;
use operations::domain::application::WorkloadKind;
use operations::domain::selection;
use snapshot_core::api::{Family, Kind};

pub const PROGRAM: &str = "kubectl_complete-volumesnapshot";
/// The last line tells the shell whether to offer file names too.
const FILES: &str = ":0";
const NO_FILES: &str = ":4";
const NO_FILES_OR_SPACE: &str = ":6";
const TIMEOUT: Duration = Duration::from_secs(5);

pub async fn run(mut words: Vec<String>) -> Result<()> {
    let typed = words.pop().unwrap_or_default();
    let mut root = VolumeSnapshot::command();
    root.build();

    let scan = Words::scan(&root, &words);
    let Words { command, open_flag, ref positionals, .. } = scan;
    let global = scan.flags.iter().filter(|(flag, _)| flag.is_global_set()).flat_map(|(_, words)| words);
    let access_words = [&PROGRAM].into_iter().chain(global).map(ToString::to_string).collect();

    // After `--flag=`, the shell wants the value alone.
    let (argument, typed) = match (open_flag, typed.split_once('=')) {
        (Some(flag), _) => (Some(flag), typed.as_str()),
        (None, Some((name, value))) => (scan.flag(name), value),
        (None, None) => {
            let takes_many = |argument: &&Arg| matches!(argument.get_action(), ArgAction::Append);
            let next = command.get_positionals().take(positionals.len()).find(takes_many);
            let next = next.or(command.get_positionals().nth(positionals.len()));
            (next.filter(|_| !typed.starts_with('-')), typed.as_str())
        }
    };
    // A name may follow its kind, as in `pvc/da`.
    let kind = typed.rfind('/').map_or("", |slash| &typed[..=slash]);
    let mut candidates: Vec<String> = match argument {
        Some(argument)
            if ["kubeconfig", "certificate_authority", "destination"].contains(&argument.get_id().as_str()) =>
        {
            return terminal::print([FILES]);
        }
        // A completion that fails offers nothing, and says nothing.
        Some(argument) => tokio::time::timeout(TIMEOUT, values(argument, kind, positionals, access_words))
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default(),
        None if typed.starts_with('-') => {
            command.get_arguments().filter_map(Arg::get_long).map(|long| format!("--{long}")).collect()
        }
        None => command.get_subcommands().map(|subcommand| subcommand.get_name().into()).collect(),
    };
    let path_follows = argument.is_some_and(|argument| argument.get_id() == "snapshot_and_path");
    let (end, directive) = if path_follows { (":", NO_FILES_OR_SPACE) } else { ("", NO_FILES) };
    candidates.iter_mut().for_each(|candidate| *candidate = format!("{kind}{candidate}{end}"));
    candidates.retain(|candidate| candidate.starts_with(typed));
    if let Some(argument) = argument.filter(|_| !kind.is_empty()) {
        candidates.retain(|candidate| accepts(argument, candidate));
    }
    terminal::print(candidates.into_iter().chain([directive.into()]))
}

fn accepts(argument: &Arg, value: &str) -> bool {
    let alone = Arg::new("value").value_parser(argument.get_value_parser().clone());
    Command::new(PROGRAM).arg(alone).try_get_matches_from([PROGRAM, value]).is_ok()
}

/// `kind` is what has been typed up to a slash, and `positionals` are the names on the line so far.
async fn values(argument: &Arg, kind: &str, positionals: &[&str], access_words: Vec<String>) -> Result<Vec<String>> {
    let parser = <AccessFlags as clap::Args>::augment_args(Command::new(PROGRAM).args_override_self(true));
    let access = Access::from(AccessFlags::from_arg_matches(&parser.try_get_matches_from(access_words)?)?);
    let example = format!("{kind}x");
    let typed_kind = Family::ALL.into_iter().flat_map(Kind::of_family).chain([Kind::Claim]);
    let typed_kind =
        Vec::from_iter(typed_kind.filter(|it| !kind.is_empty() && arguments::named(*it)(&example).is_ok()));
    let claims = Vec::from_iter(positionals.iter().filter_map(|word| arguments::pvc(word).ok()));
    let means_snapshots = kind.is_empty() || typed_kind == [Kind::Snapshot(Family::Single)];
    let kinds: &[Kind] = match argument.get_id().as_str() {
        "snapshot" if argument.get_long() == Some("to") && means_snapshots && !claims.is_empty() => {
            let mut all = selection::in_order_of_cuts(&access.connect().await?).await?;
            all.retain(|it| selection::claim_of(it).is_some_and(|claim| claims.iter().any(|named| named == claim)));
            return Ok(all.iter().map(|snapshot| snapshot.name().into()).collect());
        }
        _ if !typed_kind.is_empty() => &typed_kind,
        _ if let Ok(Subject::Workload(workload)) = application::claim_or_workload(&example) => {
            let cluster = access.connect().await?;
            return Ok(match workload.kind {
                WorkloadKind::StatefulSet => cluster.api::<StatefulSet>(&cluster.namespace).names().await?,
                WorkloadKind::Deployment => cluster.api::<Deployment>(&cluster.namespace).names().await?,
            });
        }
        "snapshot" => &[Kind::Snapshot(Family::Single)],
        "snapshot_or_group" | "snapshot_and_path" => &[Kind::Snapshot(Family::Single), Kind::Snapshot(Family::Group)],
        "pvc" => &[Kind::Claim],
        "content" => &[Kind::Content(Family::Single)],
        "class" => &[Kind::Class(Family::Single)],
        "group_class" => &[Kind::Class(Family::Group)],
        "namespace" | "from_namespace" | "to_namespace" => {
            return Ok(access.connect().await?.api::<Namespace>("").names().await?);
        }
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
