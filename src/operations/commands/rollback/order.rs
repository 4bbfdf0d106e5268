//! The flags of a command that moves volumes. They are stored with its work, so that a rerun cannot pass that off as
//! the result of other flags, and so that the command which finishes it can be printed whole.
//!
//! This is a stored format: see docs/stored-format.md.

use serde::{Deserialize, Serialize};

use crate::domain::application::{Application, WorkloadName};
use crate::domain::cuts::When;
use crate::domain::scratch::PodOptions;
use crate::domain::source::Overrides;
use crate::support::shell::quoted;

/// On a scratch claim: an [`Order`].
pub const ORDER: &str = "snapshot-controller/order";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Order {
    pub overrides: Overrides,
    pub pod: PodOptions,
    /// For an undo: the kept claim to bring back, if not the last.
    pub kept: Option<String>,
    /// Allows a snapshot of another PVC, a part of a group, another zone, and a change to a field that a manifest sets.
    pub force: bool,
    pub no_verify: bool,
    pub allow_empty: bool,
    /// The group, if the command is about all of its members.
    pub group: Option<String>,
    /// The `--to` of a `restore`.
    pub prefix: Option<String>,
    /// The `--replace` of a `restore`.
    pub replace: bool,
    pub scope: Option<Scope>,
    /// The user vouches that nothing starts the workloads again.
    pub assume_paused: bool,
}

/// The application that a command is about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    pub application: Application,
    /// None for an undo.
    pub when: Option<When>,
    /// Those that are stopped for the swap.
    pub workloads: Vec<WorkloadName>,
}

impl Scope {
    pub fn new(application: Application, when: Option<When>) -> Scope {
        Scope { application, when, workloads: Vec::new() }
    }

    /// The application and the time, as the user has typed them. `named` is the command's flag for a name.
    pub fn words(&self, named: &str) -> String {
        format!("{} {}", self.application.words(), self.when.as_ref().map_or("--undo".into(), |when| when.flag(named)))
    }

    pub fn is_same(&self, other: &Scope) -> bool {
        self.words("") == other.words("")
    }
}

impl Order {
    pub fn has_same_result(&self, other: &Order) -> bool {
        let words = |order: &Order| order.scope.as_ref().map(|scope| scope.words(""));
        (&self.overrides, &self.pod.extras, &self.kept) == (&other.overrides, &other.pod.extras, &other.kept)
            && (words(self), self.replace) == (words(other), other.replace)
    }

    pub fn workloads(&self) -> &[WorkloadName] {
        self.scope.as_ref().map_or(&[], |scope| &scope.workloads)
    }

    /// Without the snapshot's namespace.
    pub fn restore_command(&self, what: &str, to: Option<&str>, namespace: Option<&str>) -> String {
        let places = [("to", to), ("to-namespace", namespace)]
            .map(|(flag, value)| Some(format!(" --{flag} {}", quoted(value?))));
        format!(
            "kubectl volumesnapshot restore {what}{}{}",
            String::from_iter(places.into_iter().flatten()),
            self.flags()
        )
    }

    /// Those that any swap of this PVC needs, each with a space before it.
    pub fn standing_flags(&self) -> String {
        let force = if self.force { " --force" } else { "" };
        let paused = if self.assume_paused { " --assume-paused" } else { "" };
        format!("{}{force}{paused}", words(self.pod.extras.flags()))
    }

    /// All, but for those that name the snapshot and the PVC.
    pub fn flags(&self) -> String {
        let Overrides { size, storage_class, access_modes, volume_mode } = self.overrides.clone();
        let modes = (!access_modes.is_empty()).then(|| access_modes.join(","));
        let shape =
            [("size", size), ("storage-class", storage_class), ("access-modes", modes), ("volume-mode", volume_mode)];
        let valued = shape.into_iter().chain([("kept", self.kept.clone())]).filter_map(|(flag, it)| Some((flag, it?)));
        let switches =
            [(self.no_verify, " --no-verify"), (self.allow_empty, " --allow-empty"), (self.replace, " --replace")];
        let switches = String::from_iter(switches.into_iter().filter(|(is_on, _)| *is_on).map(|(_, flag)| flag));
        format!("{}{switches}{}", words(valued.chain(self.pod.flags())), self.standing_flags())
    }
}

fn words(flags: impl Iterator<Item = (&'static str, String)>) -> String {
    flags.map(|(flag, value)| format!(" --{flag}={}", quoted(&value))).collect()
}
