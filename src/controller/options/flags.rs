//! The flags that have an effect. Their doc comments are the text of `--help`.

use std::{ffi::OsString, time::Duration};

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, ValueEnum};

use super::{DRIVER, ELECTION, Program, gates::Gates, ignored, values};

pub(super) struct Flags {
    pub general: General,
    pub api: Api,
    pub election: Election,
    pub monitoring: Monitoring,
    pub driver: Driver,
    pub own: Own,
}

/// The flags that only one of the programs has.
pub(super) enum Own {
    Controller(Controller),
    Sidecar(Sidecar),
}

impl Flags {
    pub fn read(program: Program, matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self {
            general: General::from_arg_matches(matches)?,
            api: Api::from_arg_matches(matches)?,
            election: Election::from_arg_matches(matches)?,
            monitoring: Monitoring::from_arg_matches(matches)?,
            driver: Driver::from_arg_matches(matches)?,
            own: match program {
                Program::Controller => Own::Controller(Controller::from_arg_matches(matches)?),
                Program::Sidecar => Own::Sidecar(Sidecar::from_arg_matches(matches)?),
            },
        })
    }
}

pub(super) fn command(program: Program) -> Command {
    let (name, about, own): (_, _, fn(Command) -> Command) = match program {
        Program::Controller => (
            "snapshot-controller",
            "Binds volume snapshots to their contents. With --csi-address it also calls the driver, which then needs \
             no sidecar.",
            Controller::augment_args,
        ),
        Program::Sidecar => {
            ("csi-snapshotter", "Calls one CSI driver to take and delete volume snapshots.", Sidecar::augment_args)
        }
    };
    let groups = [
        General::augment_args,
        own,
        Driver::augment_args,
        Api::augment_args,
        Election::augment_args,
        Monitoring::augment_args,
    ];
    groups
        .into_iter()
        .fold(Command::new(name), |command, group| group(command))
        .args(ignored::args())
        .mut_args(go_boolean)
        .args_override_self(true)
        .about(about)
        .long_about(None)
        .max_term_width(120)
        .next_line_help(true)
        .override_usage(format!("{name} [FLAGS]"))
        .after_help(
            "Flags follow Go's syntax: one dash or two, a boolean's value only after '=', durations like 90s.\n\
             The other flags of kubernetes-csi/external-snapshotter are accepted, with a warning.",
        )
}

/// Turns clap's switch into Go's: `--flag`, or `--flag=false`.
fn go_boolean(arg: Arg) -> Arg {
    if !matches!(arg.get_action(), ArgAction::SetTrue) {
        return arg;
    }
    let arg =
        if arg.get_default_values().is_empty() { arg.default_value("false").hide_default_value(true) } else { arg };
    arg.action(ArgAction::Set)
        .required(false)
        .num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
        .value_name("BOOL")
        .value_parser(values::boolean)
}

#[derive(Args)]
pub(super) struct General {
    /// Gates to set, as Name=true,Name=false. CSIVolumeGroupSnapshot=false turns volume group snapshots off
    #[arg(long, value_name = "GATES", value_parser = Gates::parse)]
    pub feature_gates: Vec<Gates>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = values::boolean)]
    pub enable_volume_group_snapshots: Option<bool>,
    /// The pause after a first failure. It doubles with each further one
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = values::positive_duration)]
    pub retry_interval_start: Duration,
    /// The longest pause between tries
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = values::positive_duration)]
    pub retry_interval_max: Duration,
    /// Print the version
    #[arg(long)]
    version: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Controller")]
pub(super) struct Controller {
    /// How long to wait at start-up for the snapshot CRDs
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = values::duration)]
    pub retry_crd_interval_max: Duration,
    /// Label each new content with its volume's node, for sidecars that run with --node-deployment
    #[arg(long)]
    pub enable_distributed_snapshotting: bool,
    /// Record the source's volume mode in each new content, so that the provisioner can refuse to change it
    #[arg(long, default_value = "true")]
    pub prevent_volume_mode_conversion: bool,
    /// Call the driver at this socket directly (direct mode). Repeat the flag for several drivers
    #[arg(long, value_name = "SOCKET", help_heading = DRIVER)]
    pub csi_address: Vec<String>,
    /// Where the driver's own sidecar would keep its lease. Direct mode needs it with --leader-election: once for all
    /// sockets, or once per socket, in the same order
    #[arg(long, value_name = "NAMESPACE", help_heading = DRIVER)]
    pub csi_lease_namespace: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = DRIVER)]
pub(super) struct Sidecar {
    /// The driver's socket
    #[arg(long, value_name = "SOCKET", default_value = "/run/csi/socket")]
    pub csi_address: String,
    /// Serve only the contents that are labelled for the node in NODE_NAME
    #[arg(long)]
    pub node_deployment: bool,
    #[arg(long, value_name = "ADDRESS", hide = true)]
    pub metrics_address: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = DRIVER)]
pub(super) struct Driver {
    /// The time limit of each call
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = values::positive_duration)]
    pub timeout: Duration,
    /// The most calls in flight per driver
    #[arg(long, value_name = "N", default_value = "10", value_parser = values::integer_in(1..=1_000_000))]
    pub worker_threads: u32,
    /// The longest pause between asking whether a snapshot is ready
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = values::positive_duration)]
    pub ready_poll_max: Duration,
    /// Add the names of the snapshot, its namespace and its content to the parameters of create calls
    #[arg(long)]
    pub extra_create_metadata: bool,
    /// What the driver's name for a snapshot starts with
    #[arg(long, value_name = "PREFIX", default_value = "snapshot", value_parser = values::prefix)]
    pub snapshot_name_prefix: String,
    /// How many digits of the snapshot's UID follow the prefix; -1 keeps the whole UID
    #[arg(long, value_name = "N", default_value = "-1", value_parser = values::uuid_length)]
    pub snapshot_name_uuid_length: i64,
    /// What the driver's name for a group snapshot starts with
    #[arg(long, value_name = "PREFIX", default_value = "groupsnapshot", value_parser = values::prefix)]
    pub groupsnapshot_name_prefix: String,
    /// How many digits of the group snapshot's UID follow the prefix; -1 keeps the whole UID
    #[arg(long, value_name = "N", default_value = "-1", value_parser = values::uuid_length)]
    pub groupsnapshot_name_uuid_length: i64,
}

#[derive(Args)]
#[command(next_help_heading = "API server")]
pub(super) struct Api {
    /// The kubeconfig file. Without it: the pod's service account, or KUBECONFIG outside a cluster
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<OsString>,
    /// Limit requests per second, apart from those for leases [default: no limit, or 5 with --kube-api-burst]
    #[arg(long, value_name = "RATE", value_parser = values::rate)]
    pub kube_api_qps: Option<f64>,
    /// How many requests may go at once before that limit applies [default: 10]
    #[arg(long, value_name = "N", value_parser = values::integer)]
    pub kube_api_burst: Option<i64>,
}

#[derive(Args)]
#[command(next_help_heading = ELECTION)]
pub(super) struct Election {
    /// Act only while holding a lease, so that several replicas can run
    #[arg(long)]
    pub leader_election: bool,
    /// The lease's namespace [default: POD_NAMESPACE, else the pod's own, else "default"]
    #[arg(long, value_name = "NAMESPACE")]
    pub leader_election_namespace: Option<String>,
    /// How long a standby waits for a silent leader
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = values::duration)]
    pub leader_election_lease_duration: Duration,
    /// How long a leader goes on without renewing its lease
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = values::duration)]
    pub leader_election_renew_deadline: Duration,
    /// The pause between tries to take or renew the lease
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = values::duration)]
    pub leader_election_retry_period: Duration,
    /// Labels that the leader puts on its lease, as key:value,key:value
    #[arg(long, value_name = "LABELS", value_parser = values::labels)]
    pub leader_election_labels: Vec<values::Labels>,
}

#[derive(Args)]
#[command(next_help_heading = "Monitoring")]
pub(super) struct Monitoring {
    /// Serve metrics, /healthz/leader-election and /readyz at this address, such as :8080
    #[arg(long, value_name = "ADDRESS")]
    pub http_endpoint: Option<String>,
    /// The path of the metrics
    #[arg(long, value_name = "PATH", default_value = "/metrics")]
    pub metrics_path: String,
    /// How much to log: 0 and 1 info, 2 to 4 debug, 5 and up trace
    #[arg(long, value_name = "LEVEL", default_value = "0", value_parser = values::integer_in(0..=u32::MAX))]
    pub v: u32,
    /// The format of log lines
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub logging_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}
