//! The command line. A flag that the controller has too means the same here.

use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{ArgAction, CommandFactory, Parser};
use connection::{Election, duration};

/// Takes volume snapshots on a schedule, and deletes those that retention no longer keeps
#[derive(Parser)]
#[command(name = "snapshot-scheduler", version, args_override_self = true)]
pub struct Options {
    /// The kubeconfig file, if not the pod's service account or KUBECONFIG
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// How many creations, deletions and status updates may start each second
    #[arg(long, value_name = "COUNT", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub rate: u32,
    /// Where to serve /metrics, /healthz and /readyz, as in :8080
    #[arg(long, value_name = "[HOST]:PORT", value_parser = endpoint)]
    pub http_endpoint: Option<(Option<String>, u16)>,
    /// Act only while holding the lease
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", default_value = "true")]
    #[arg(action = ArgAction::Set, value_name = "BOOL")]
    leader_election: bool,
    /// The lease's namespace, if not the pod's or the kubeconfig's
    #[arg(long, value_name = "NAMESPACE", value_parser = snapshot_core::api::syntax::namespace)]
    leader_election_namespace: Option<String>,
    /// How long a standby waits for a leader that has stopped renewing
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = duration)]
    leader_election_lease_duration: Duration,
    /// How long a leader goes on acting without a renewal
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    leader_election_renew_deadline: Duration,
    /// How often the lease is renewed
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = duration)]
    leader_election_retry_period: Duration,
    /// How much to log
    #[arg(long, short, value_name = "LEVEL", default_value_t = 0)]
    pub v: u32,
    /// The form of log lines
    #[arg(long, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    pub logging_format: String,
}

impl Options {
    /// Exits if the arguments are wrong.
    pub fn from_arguments() -> Options {
        let options = Options::parse();
        let times =
            options.election("").map(|it| [Duration::ZERO, it.retry_period, it.renew_deadline, it.lease_duration]);
        if times.is_some_and(|times| !times.is_sorted_by(|shorter, longer| shorter < longer)) {
            let rule = "--leader-election-retry-period, -renew-deadline and -lease-duration must each be longer than \
                        the one before, and above zero";
            Options::command().error(ErrorKind::ArgumentConflict, rule).exit();
        }
        options
    }

    pub fn election(&self, own_namespace: &str) -> Option<Election> {
        self.leader_election.then(|| Election {
            namespace: self.leader_election_namespace.as_deref().unwrap_or(own_namespace).into(),
            lease_duration: self.leader_election_lease_duration,
            renew_deadline: self.leader_election_renew_deadline,
            retry_period: self.leader_election_retry_period,
            labels: Default::default(),
        })
    }
}

fn endpoint(text: &str) -> Result<(Option<String>, u16), &'static str> {
    let parts =
        text.rsplit_once(':').and_then(|(host, port)| Some((host.trim_matches(['[', ']']), port.parse().ok()?)));
    let (host, port) = parts.ok_or("use :PORT or HOST:PORT")?;
    Ok(((!host.is_empty()).then(|| host.into()), port))
}
