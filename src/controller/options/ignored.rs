//! Flags that are accepted, so that upstream's manifests keep working, but change nothing. Each gets one warning.

use clap::{Arg, ArgAction, ArgMatches, Command, parser::ValueSource};

use super::{DRIVER, ELECTION, Options, values};

#[derive(Clone, Copy)]
enum Takes {
    Boolean,
    Duration,
    Text,
}

struct Ignored(&'static str, Takes, &'static str);

const LOGS: &str = "logs go to stderr; see --v and --logging-format";

const IGNORED: &[Ignored] = &[
    Ignored("resync-period", Takes::Duration, "every wait ends by a watch or a timer, so nothing needs a resync"),
    Ignored("automaxprocs", Takes::Boolean, "it tunes Go's runtime"),
    Ignored("vmodule", Takes::Text, "it names Go source files; see --v"),
    Ignored("log-flush-frequency", Takes::Duration, LOGS),
    Ignored("log-text-split-stream", Takes::Boolean, LOGS),
    Ignored("log-json-split-stream", Takes::Boolean, LOGS),
    Ignored("log-text-info-buffer-size", Takes::Text, LOGS),
    Ignored("log-json-info-buffer-size", Takes::Text, LOGS),
    Ignored("logtostderr", Takes::Boolean, LOGS),
    Ignored("alsologtostderr", Takes::Boolean, LOGS),
    Ignored("add_dir_header", Takes::Boolean, LOGS),
    Ignored("skip_headers", Takes::Boolean, LOGS),
    Ignored("skip_log_headers", Takes::Boolean, LOGS),
    Ignored("one_output", Takes::Boolean, LOGS),
    Ignored("log_dir", Takes::Text, LOGS),
    Ignored("log_file", Takes::Text, LOGS),
    Ignored("log_file_max_size", Takes::Text, LOGS),
    Ignored("stderrthreshold", Takes::Text, LOGS),
    Ignored("log_backtrace_at", Takes::Text, LOGS),
];

pub(super) fn args() -> impl Iterator<Item = Arg> {
    IGNORED.iter().map(|Ignored(name, takes, _)| {
        let arg = Arg::new(name).long(name).hide(true);
        match takes {
            Takes::Boolean => arg.action(ArgAction::SetTrue),
            Takes::Duration => arg.value_name("DURATION").value_parser(values::duration),
            Takes::Text => arg.value_name("VALUE"),
        }
    })
}

pub(super) fn warnings(options: &Options, command: &Command, matches: &ArgMatches) -> Vec<String> {
    command
        .get_arguments()
        .filter(|arg| arg.get_id() != "help")
        .filter(|arg| matches.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine))
        .filter_map(|arg| {
            let name = arg.get_long()?;
            Some(format!("--{name} has no effect: {}", why_ignored(name, arg.get_help_heading(), options)?))
        })
        .collect()
}

fn why_ignored(name: &str, heading: Option<&str>, options: &Options) -> Option<&'static str> {
    if let Some(Ignored(.., why)) = IGNORED.iter().find(|ignored| ignored.0 == name) {
        return Some(why);
    }
    match (name, heading) {
        (_, Some(DRIVER)) if options.drivers.is_none() => {
            Some("it is about driver calls, and there is no --csi-address")
        }
        ("leader-election", _) => None,
        ("csi-lease-namespace", _) | (_, Some(ELECTION)) if options.election.is_none() => {
            Some("--leader-election is off")
        }
        ("metrics-path", _) if options.http.is_none() => Some("there is no --http-endpoint"),
        ("kube-api-burst", _) if options.rate_limit.is_none() => Some("a negative --kube-api-qps means no limit"),
        _ => None,
    }
}
