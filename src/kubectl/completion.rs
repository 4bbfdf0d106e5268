//! Shell completion. kubectl runs [`PROGRAM`] with the words typed so far, and reads one candidate a line.

use std::time::Duration;

use anyhow::Result;
use clap::{Arg, Command, CommandFactory, FromArgMatches};

use crate::arguments::access::AccessFlags;
use crate::cli::VolumeSnapshot;
use crate::terminal;
use operations::cluster::{Access, STORAGE_CLASSES};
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

    let (mut command, mut open_flag, mut positionals) = (&root, None, 0);
    let mut access_words = vec![PROGRAM.to_owned()];
    for word in &words {
        let flag = open_flag.take().or_else(|| {
            let flag = flag(command, word)?;
            let is_bare = !word.contains('=') && (word.starts_with("--") || word.len() == 2);
            open_flag =
                Some(flag).filter(|flag| is_bare && flag.get_action().takes_values() && !flag.is_require_equals_set());
            Some(flag)
        });
        match (flag, command.find_subcommand(word)) {
            (Some(flag), _) => access_words.extend(flag.is_global_set().then(|| word.clone())),
            (None, Some(subcommand)) => command = subcommand,
            (None, None) => positionals += 1,
        }
    }
    if open_flag.is_some_and(Arg::is_global_set) {
        access_words.pop();
    }

    // After `--flag=`, the shell wants the value alone.
    let (argument, typed) = match (open_flag, typed.split_once('=')) {
        (Some(flag), _) => (Some(flag), typed.as_str()),
        (None, Some((name, value))) => (flag(command, name), value),
        (None, None) => {
            (command.get_positionals().nth(positionals).filter(|_| !typed.starts_with('-')), typed.as_str())
        }
    };
    let mut candidates = match argument {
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
    candidates.retain(|candidate| candidate.starts_with(typed));
    terminal::print(candidates.into_iter().chain([NO_FILES.into()]))
}

fn flag<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    let name = word.split('=').next()?.strip_prefix('-')?;
    command.get_arguments().find(|flag| match name.strip_prefix('-') {
        Some(long) => flag.get_long() == Some(long),
        None => flag.get_short().is_some_and(|short| name.starts_with(short)),
    })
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
        "namespace" => return Ok(access.connect().await?.names_at("/api/v1/namespaces").await?),
        "storage_class" => return Ok(access.connect().await?.names_at(STORAGE_CLASSES).await?),
        "driver" => return Ok(access.connect().await?.names_at("/apis/storage.k8s.io/v1/csidrivers").await?),
        "context" => return Ok(access.kubeconfig()?.contexts().map(Into::into).collect()),
        _ => return Ok(argument.get_possible_values().iter().map(|value| value.get_name().into()).collect()),
    };
    let cluster = access.connect().await?;
    let mut names = Vec::new();
    for kind in kinds {
        names.extend(cluster.names(&cluster.id(*kind, "").neighbours(*kind)).await.unwrap_or_default());
    }
    Ok(names)
}
