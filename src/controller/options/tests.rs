use std::{collections::BTreeMap, time::Instant};

use super::{
    Program::{Controller, Sidecar},
    *,
};

fn try_parse(program: Program, line: &str, env: &[(&str, &str)]) -> Result<Options, clap::Error> {
    let args = ["/bin/program"].into_iter().chain(line.split_whitespace()).map(OsString::from);
    parse(program, args, &|name| env.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string()))
}

fn parsed(program: Program, line: &str) -> Options {
    try_parse(program, line, &[("POD_NAMESPACE", "pod")]).unwrap_or_else(|error| panic!("{line}: {error}"))
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn socket(path: &str, lease_namespace: Option<&str>) -> Socket {
    Socket { path: path.into(), lease_namespace: lease_namespace.map(Into::into) }
}

/// Expected options, built up from the documented defaults.
impl Options {
    fn defaults(program: Program) -> Self {
        let name = |prefix: &str| NameFormat { prefix: prefix.into(), uuid_length: None };
        Self {
            kubeconfig: None,
            rate_limit: None,
            retry_start: seconds(1),
            retry_max: seconds(300),
            election: None,
            http: None,
            groups: true,
            groups_asked_for: false,
            logging: Logging { verbosity: 0, json: false },
            controller: (program == Controller).then(|| ControllerOptions {
                crd_wait: seconds(30),
                distributed: false,
                record_volume_mode: true,
            }),
            drivers: (program == Sidecar).then(|| DriverOptions {
                sockets: vec![socket("/run/csi/socket", None)],
                timeout: seconds(60),
                max_calls: 10,
                extra_create_metadata: false,
                node: None,
                ready_poll_max: seconds(60),
                snapshot_name: name("snapshot"),
                group_name: name("groupsnapshot"),
            }),
            warnings: vec![],
        }
    }

    fn sidecar(path: &str, timeout: u64) -> Self {
        Self::defaults(Sidecar).with(|o| {
            o.driver().sockets = vec![socket(path, None)];
            o.driver().timeout = seconds(timeout);
        })
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn driver(&mut self) -> &mut DriverOptions {
        self.drivers.as_mut().unwrap()
    }

    fn v(self, verbosity: u32) -> Self {
        self.with(|o| o.logging.verbosity = verbosity)
    }

    fn serving(self, host: Option<&str>, port: u16) -> Self {
        self.with(|o| o.http = Some(Http { host: host.map(Into::into), port, metrics_path: "/metrics".into() }))
    }

    fn elected_in(self, namespace: &str) -> Self {
        self.timed_in(namespace, [15, 10, 5])
    }

    fn timed_in(mut self, namespace: &str, timings: [u64; 3]) -> Self {
        let [lease_duration, renew_deadline, retry_period] = timings.map(seconds);
        let labels = BTreeMap::new();
        self.election =
            Some(Election { namespace: namespace.into(), lease_duration, renew_deadline, retry_period, labels });
        self.drivers.iter_mut().for_each(|drivers| drivers.sockets[0].lease_namespace = Some(namespace.into()));
        self
    }
}

#[test]
fn defaults_are_upstreams() {
    for program in [Controller, Sidecar] {
        flags::command(program).debug_assert();
        assert_eq!(parsed(program, ""), Options::defaults(program));
    }
}

/// Each line is as the kubelet passes it on, with `$(VARIABLES)` filled in.
#[test]
fn argument_lines_of_charts_and_drivers() {
    let check = |who: &str, program, line, expected: Options| assert_eq!(parsed(program, line), expected, "{who}");
    let limit = |qps, burst| Some(RateLimit { qps, burst });
    check(
        "Longhorn",
        Sidecar,
        "--v=2 --csi-address=/csi/csi.sock --timeout=1m50s --leader-election --leader-election-namespace=longhorn-system
         --kube-api-qps=50 --kube-api-burst=100 --http-endpoint=:8000",
        Options::sidecar("/csi/csi.sock", 110)
            .v(2)
            .elected_in("longhorn-system")
            .serving(None, 8000)
            .with(|o| o.rate_limit = limit(50.0, 100)),
    );
    check(
        "piraeus and RKE2",
        Controller,
        "--feature-gates=CSIVolumeGroupSnapshot=true --http-endpoint=:8080 --leader-election=true
         --leader-election-namespace=ns",
        Options::defaults(Controller).elected_in("ns").serving(None, 8080).with(|o| o.groups_asked_for = true),
    );
    check(
        "NFS",
        Controller,
        "--v=2 --leader-election=true --leader-election-namespace=ns",
        Options::defaults(Controller).v(2).elected_in("ns"),
    );
    check(
        "NFS",
        Sidecar,
        "--v=2 --csi-address=/csi/csi.sock --leader-election-namespace=ns --leader-election --timeout=1200s
         --retry-interval-max=30m",
        Options::sidecar("/csi/csi.sock", 1200).v(2).elected_in("ns").with(|o| o.retry_max = seconds(1800)),
    );
    check(
        "EBS",
        Sidecar,
        "--csi-address=/sockets/csi.sock --leader-election=true --v=2 --kube-api-qps=20 --kube-api-burst=100
         --worker-threads=100 --retry-interval-max=30m --extra-create-metadata --http-endpoint=0.0.0.0:3306",
        Options::sidecar("/sockets/csi.sock", 60).v(2).elected_in("pod").serving(None, 3306).with(|o| {
            (o.rate_limit, o.retry_max) = (limit(20.0, 100), seconds(1800));
            (o.driver().max_calls, o.driver().extra_create_metadata) = (100, true);
        }),
    );
    check(
        "ceph-csi",
        Sidecar,
        "--csi-address=unix:///csi/csi-provisioner.sock --v=1 --timeout=150s --leader-election=true
         --extra-create-metadata=true --enable-volume-group-snapshots=true --http-endpoint=10.0.0.7:8092",
        Options::sidecar("/csi/csi-provisioner.sock", 150).v(1).elected_in("pod").serving(Some("10.0.0.7"), 8092).with(
            |o| {
                (o.groups_asked_for, o.driver().extra_create_metadata) = (true, true);
                o.warnings.push(
                    "--enable-volume-group-snapshots is deprecated: use --feature-gates=CSIVolumeGroupSnapshot=true"
                        .into(),
                );
            },
        ),
    );
    check(
        "ceph-csi-operator",
        Sidecar,
        "--leader-election=true --leader-election-namespace=ns --leader-election-lease-duration=137s
         --leader-election-renew-deadline=107s --leader-election-retry-period=26s --v=0
         --csi-address=unix:///csi/csi.sock --timeout=150s --extra-create-metadata=true
         --feature-gates=CSIVolumeGroupSnapshot=true",
        Options::sidecar("/csi/csi.sock", 150)
            .timed_in("ns", [137, 107, 26])
            .with(|o| (o.groups_asked_for, o.driver().extra_create_metadata) = (true, true)),
    );
    check(
        "democratic-csi",
        Sidecar,
        "--v=5 --leader-election --leader-election-namespace=ns --timeout=90s --worker-threads=10
         --csi-address=/csi-data/csi.sock",
        Options::sidecar("/csi-data/csi.sock", 90).v(5).elected_in("ns"),
    );
    check("host-path", Sidecar, "-v=5 --csi-address=/csi/csi.sock", Options::sidecar("/csi/csi.sock", 60).v(5));
}

#[test]
fn spellings_that_mean_the_same() {
    for (program, line, same) in [
        (Sidecar, "-timeout 1.5m -v 3 -leader-election", "--timeout=90s --v=3 --leader-election=T"),
        (Sidecar, "--csi-address=/a --v=1 --csi-address unix:/b --v=2", "--csi-address=/b --v=2"),
        (Sidecar, "--leader-election --leader-election=0 --version=false", ""),
        (Sidecar, "--snapshot-name-uuid-length -1 --kube-api-qps -1 --", ""),
        (Sidecar, "--kubeconfig= --http-endpoint= --metrics-address= --feature-gates=", ""),
        (
            Sidecar,
            "--worker-threads=0x10 --snapshot-name-uuid-length=010",
            "--worker-threads=16 --snapshot-name-uuid-length=8",
        ),
        (
            Sidecar,
            "--leader-election --leader-election-namespace=",
            "--leader-election --leader-election-namespace=pod",
        ),
        (Sidecar, "--http-endpoint=[::]:80", "--http-endpoint=:80"),
        (Controller, "--kube-api-qps=0", "--kube-api-qps=5 --kube-api-burst=10"),
        (Controller, "--kube-api-burst=7", "--kube-api-qps=5 --kube-api-burst=7"),
        (Controller, "--kube-api-qps=0.5 --kube-api-burst=0", "--kube-api-qps=.5 --kube-api-burst=10"),
        (Controller, "--retry-crd-interval-max=0", "--retry-crd-interval-max=1s"),
        (Controller, "--retry-interval-start=1h", "--retry-interval-start=5m"),
        (Controller, "--enable-volume-group-snapshots=false", "--feature-gates CSIVolumeGroupSnapshot=false"),
        (
            Controller,
            "--feature-gates=CSIVolumeGroupSnapshot=1 --feature-gates=CSIVolumeGroupSnapshot=0",
            "--feature-gates=CSIVolumeGroupSnapshot=false",
        ),
        (Controller, "--feature-gates=ReleaseLeaderElectionOnExit=true", ""),
    ] {
        assert_eq!(parsed(program, line), parsed(program, same), "{line}");
    }
}

#[test]
fn the_remaining_flags_have_their_effect() {
    let line =
        "--kubeconfig=/k --retry-interval-start=2s --logging-format=json --http-endpoint=[::1]:9 --metrics-path=/m
                --ready-poll-max=5s --snapshot-name-prefix=s --snapshot-name-uuid-length=32
                --groupsnapshot-name-prefix=g --groupsnapshot-name-uuid-length=8 --node-deployment";
    let expected = Options::defaults(Sidecar).with(|o| {
        (o.kubeconfig, o.retry_start, o.logging.json) = (Some("/k".into()), seconds(2), true);
        o.http = Some(Http { host: Some("::1".into()), port: 9, metrics_path: "/m".into() });
        (o.driver().ready_poll_max, o.driver().node) = (seconds(5), Some("node-1".into()));
        o.driver().snapshot_name = NameFormat { prefix: "s".into(), uuid_length: Some(32) };
        o.driver().group_name = NameFormat { prefix: "g".into(), uuid_length: Some(8) };
    });
    assert_eq!(try_parse(Sidecar, line, &[("NODE_NAME", "node-1")]).unwrap(), expected);

    let line = "--retry-crd-interval-max=1m --enable-distributed-snapshotting --prevent-volume-mode-conversion=false";
    let expected = ControllerOptions { crd_wait: seconds(60), distributed: true, record_volume_mode: false };
    assert_eq!(parsed(Controller, line).controller, Some(expected));

    let line = "--leader-election --leader-election-labels=a:1,example.com/b: --leader-election-labels=a:2";
    let expected = [("a".into(), "2".into()), ("example.com/b".into(), String::new())];
    assert_eq!(parsed(Sidecar, line).election.unwrap().labels, expected.into());
    assert_eq!(parsed(Sidecar, "--metrics-address=:1").http, parsed(Sidecar, "--http-endpoint=:1").http);
}

#[test]
fn direct_mode_pairs_sockets_with_lease_namespaces() {
    for (flags, [first, second]) in [
        ("", [None, None]),
        ("--csi-lease-namespace=x", [None, None]),
        ("--leader-election --csi-lease-namespace=x", [Some("x"), Some("x")]),
        ("--leader-election --csi-lease-namespace=x --csi-lease-namespace=y", [Some("x"), Some("y")]),
    ] {
        let options = parsed(Controller, &format!("--csi-address=/a --csi-address=unix:///b {flags}"));
        assert_eq!(options.drivers.unwrap().sockets, [socket("/a", first), socket("/b", second)], "{flags}");
    }
}

#[test]
fn a_flag_without_meaning_gets_one_warning_and_changes_nothing() {
    let in_both = "--resync-period=0 --automaxprocs --vmodule=a=1 --log-flush-frequency=5s --log-text-split-stream
        --log-json-split-stream=false --log-text-info-buffer-size=1Ki --log-json-info-buffer-size=0 --logtostderr
        --alsologtostderr --add_dir_header --skip_headers --skip_log_headers --one_output --log_dir=/d --log_file=f
        --log_file_max_size=1 --stderrthreshold=INFO --log_backtrace_at=a.go:1 --metrics-path=/m
        --leader-election-namespace=x --leader-election-lease-duration=1s --leader-election-labels=a:b
        --feature-gates=ReleaseLeaderElectionOnExit=false --feature-gates=AllAlpha=true --feature-gates=WatchList=true
        --feature-gates=AllBeta=false --feature-gates=ComponentFlagz=true --feature-gates=Misspelt=false";
    let in_controller = "--worker-threads=5 --timeout=1s --extra-create-metadata --csi-lease-namespace=x";
    for (program, own) in [(Controller, in_controller), (Sidecar, "--feature-gates=VolumeSnapshotTopology=false")] {
        for flag in in_both.split_whitespace().chain(own.split_whitespace()) {
            let mut options = parsed(program, &format!("{flag} {flag}"));
            let name = flag.trim_start_matches("--feature-gates=").split('=').next().unwrap();
            let warnings = std::mem::take(&mut options.warnings);
            assert!(matches!(&warnings[..], [one] if one.contains(name)), "{flag}: {warnings:?}");
            assert_eq!(options, Options::defaults(program), "{flag}");
        }
    }
}

#[test]
fn parsing_stops_at_the_first_word_that_is_no_flag() {
    let options = parsed(Controller, "--leader-election false --v=5 --unknown");
    assert!(options.election.is_some());
    assert_eq!(options.logging.verbosity, 0);
    assert!(matches!(&options.warnings[..], [one] if one.contains(r#"["false", "--v=5", "--unknown"]"#)));
}

#[test]
fn a_mistake_exits_2_with_its_name_and_the_remedy() {
    let long_path = format!("--csi-address=/{}", "x".repeat(107));
    for (program, line, remedy) in [
        (Controller, "--leader-electoin", "similar argument exists: '--leader-election"),
        (Controller, "--node-deployment", "--help"),
        (Sidecar, "--csi-lease-namespace=x", "--help"),
        (Sidecar, "--timeout", "a value is required"),
        (Sidecar, "--timeout=60", "with a unit"),
        (Sidecar, "--timeout=", "with a unit"),
        (Sidecar, "--timeout=-1s", "above zero"),
        (Sidecar, "--retry-interval-start=0", "above zero"),
        (Sidecar, "--resync-period=often", "with a unit"),
        (Sidecar, "--leader-election=yes", "true or false"),
        (Sidecar, "--worker-threads=0", "from 1 to"),
        (Sidecar, "--worker-threads=--5", "from 1 to"),
        (Sidecar, "--v=-1", "from 0 to"),
        (Sidecar, "--kube-api-qps=NaN", "requests per second"),
        (Sidecar, "--kube-api-qps=1e-300", "requests per second"),
        (Sidecar, "--kube-api-burst=-1", "from 1 to"),
        (Sidecar, "--logging-format=xml", "text, json"),
        (Sidecar, "--feature-gates=VolumeSnapshotTopology=true", "gate VolumeSnapshotTopology is not supported"),
        (
            Controller,
            "--feature-gates=VolumeSnapshotTopology=1 --csi-address=/a",
            "VolumeSnapshotTopology is not supported",
        ),
        (Sidecar, "--connection-timeout=1m", "unexpected argument"),
        (Sidecar, "--feature-gates=CSIVolumeGroupSnapshot", "write CSIVolumeGroupSnapshot=true"),
        (Sidecar, "--snapshot-name-prefix=", "give a prefix"),
        (Sidecar, "--snapshot-name-uuid-length=0", "from 1 to 32"),
        (Sidecar, "--groupsnapshot-name-uuid-length=33", "from 1 to 32"),
        (Sidecar, "--csi-address=$(ADDRESS)", "absolute path"),
        (Sidecar, "--csi-address=unix://", "absolute path"),
        (Sidecar, &long_path, "shorter"),
        (Sidecar, "--http-endpoint=8080", "such as :8080"),
        (Sidecar, "--http-endpoint=:65536", "such as :8080"),
        (Sidecar, "--http-endpoint=$(POD_IP):80", "such as :8080"),
        (Sidecar, "--metrics-address=:1 --http-endpoint=:2", "give only"),
        (Sidecar, "--metrics-path=metrics --http-endpoint=:1", "starts with '/'"),
        (Sidecar, "--metrics-path=/readyz --http-endpoint=:1", "use another"),
        (Sidecar, "--node-deployment", "NODE_NAME"),
        (Sidecar, "--node-deployment --leader-election", "leave out --leader-election"),
        (Sidecar, "--leader-election-labels=a=b", "key:value"),
        (Sidecar, "--leader-election-labels=a:b/c", "key:value"),
        (Sidecar, "--leader-election-namespace=$(NAMESPACE) --leader-election", "a namespace's name"),
        (Sidecar, "--leader-election-lease-duration=10s --leader-election", "must be above"),
        (Sidecar, "--leader-election-renew-deadline=6s --leader-election", "1.2 times"),
        (Sidecar, "--leader-election-retry-period=0s --leader-election", "above zero"),
        (Controller, "--csi-address=/a --csi-address=unix:///a", "each socket once"),
        (Controller, "--csi-address=/a --leader-election", "--csi-lease-namespace"),
        (Controller, "--csi-lease-namespace=x --csi-lease-namespace=y --csi-address=/a --leader-election", "2 for 1"),
    ] {
        let error = try_parse(program, line, &[]).expect_err(line);
        let (text, flag) = (error.to_string(), line.split(['=', ' ']).next().unwrap());
        assert!(error.exit_code() == 2 && text.contains(flag) && text.contains(remedy), "{line}: {text}");
    }
}

#[test]
fn the_longest_duration_fits_an_instant() {
    let retry_max = parsed(Sidecar, "--retry-interval-max=5000000000000000h").retry_max;
    assert!(Instant::now().checked_add(retry_max * 1000).is_some());
}

#[test]
fn version_and_help_exit_0() {
    let printed = |program, line| {
        let error = try_parse(program, line, &[]).unwrap_err();
        assert_eq!((error.exit_code(), error.use_stderr()), (0, false), "{line}");
        error.to_string()
    };
    for line in ["--version", "-version=true --node-deployment"] {
        assert_eq!(printed(Sidecar, line), format!("/bin/program {VERSION}\n"));
    }
    for line in ["-h", "-help", "--help --v=1"] {
        let help = printed(Controller, line);
        assert!(help.contains("Leader election:") && !help.contains("logtostderr"), "{help}");
    }
}

#[test]
fn the_manual_names_every_flag() {
    let manual = include_str!("../../../docs/configuration.md");
    for command in [Controller, Sidecar].map(flags::command) {
        for name in command.get_arguments().filter_map(clap::Arg::get_long) {
            assert!(manual.contains(&format!("`--{name}`")), "docs/configuration.md lacks --{name}");
        }
    }
}
