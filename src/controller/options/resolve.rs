//! From flags to options: the rules that involve several flags, or the environment.

use std::{fs, time::Duration};

use super::{
    ControllerOptions, DriverOptions, Election, Http, Logging, NameFormat, Options, RateLimit, Socket,
    flags::{self, Flags, LogFormat, Own},
    gates::Gates,
    values,
};

type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

const NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

pub(super) fn options(flags: Flags, env: Env) -> Result<Options, String> {
    let Flags { general, api, election, monitoring, driver, own } = flags;
    let gates = Gates::merge(general.feature_gates);
    let mut warnings: Vec<_> = gates.warnings().collect();
    let groups = gates.groups().or(general.enable_volume_group_snapshots);
    if general.enable_volume_group_snapshots == Some(true) {
        warnings.push(
            "--enable-volume-group-snapshots is deprecated: use --feature-gates=CSIVolumeGroupSnapshot=true".into(),
        );
    }

    let election = election.leader_election.then(|| self::election(election, env)).transpose()?;
    let mut endpoint = given(monitoring.http_endpoint).map(|address| ("--http-endpoint", address));
    let (controller, sockets, node) = match own {
        Own::Controller(own) => {
            let controller = ControllerOptions {
                crd_wait: own.retry_crd_interval_max.max(Duration::from_secs(1)),
                distributed: own.enable_distributed_snapshotting,
                record_volume_mode: own.prevent_volume_mode_conversion,
            };
            (Some(controller), direct_sockets(&own, election.is_some())?, None)
        }
        Own::Sidecar(own) => {
            if let Some(address) = given(own.metrics_address) {
                if endpoint.replace(("--metrics-address", address)).is_some() {
                    return Err("--metrics-address is the old name of --http-endpoint: give only the latter".into());
                }
                warnings.push("--metrics-address is deprecated: use --http-endpoint".into());
            }
            let socket = Socket {
                path: check("--csi-address", &own.csi_address, values::socket_path)?,
                lease_namespace: election.as_ref().map(|election| election.namespace.clone()),
            };
            (None, vec![socket], own.node_deployment.then(|| node(election.is_some(), env)).transpose()?)
        }
    };
    if !sockets.is_empty() {
        gates.check_for_drivers()?;
    }

    Ok(Options {
        rate_limit: rate_limit(&api)?,
        kubeconfig: api.kubeconfig.filter(|path| !path.is_empty()).map(Into::into),
        retry_start: general.retry_interval_start.min(general.retry_interval_max),
        retry_max: general.retry_interval_max,
        election,
        http: endpoint.map(|(flag, address)| http(flag, &address, &monitoring.metrics_path)).transpose()?,
        groups: groups != Some(false),
        groups_asked_for: groups == Some(true),
        logging: Logging { verbosity: monitoring.v, json: monitoring.logging_format == LogFormat::Json },
        controller,
        drivers: (!sockets.is_empty()).then(|| drivers(driver, sockets, node)),
        warnings,
    })
}

/// Go cannot tell an empty string from an absent one, and charts rely on that.
fn given(value: Option<String>) -> Option<String> {
    value.filter(|value| !value.is_empty())
}

fn check<T>(source: &str, value: &str, parse: fn(&str) -> Result<T, String>) -> Result<T, String> {
    parse(value).map_err(|remedy| format!("invalid value {value:?} for {source}: {remedy}"))
}

fn rate_limit(api: &flags::Api) -> Result<Option<RateLimit>, String> {
    if (api.kube_api_qps, api.kube_api_burst) == (None, None) || api.kube_api_qps.is_some_and(|qps| qps < 0.0) {
        return Ok(None);
    }
    // As in client-go, zero asks for the default.
    let qps = api.kube_api_qps.filter(|&qps| qps > 0.0).unwrap_or(5.0);
    let burst = api.kube_api_burst.filter(|&burst| burst != 0).unwrap_or(10);
    match u32::try_from(burst) {
        Ok(burst) => Ok(Some(RateLimit { qps, burst })),
        Err(_) => Err(format!("invalid value {burst} for --kube-api-burst: use a number from 1 to {}", u32::MAX)),
    }
}

fn election(flags: flags::Election, env: Env) -> Result<Election, String> {
    let lease_duration = flags.leader_election_lease_duration;
    let renew_deadline = flags.leader_election_renew_deadline;
    let retry_period = flags.leader_election_retry_period;
    if retry_period.is_zero() {
        return Err("--leader-election-retry-period must be above zero".into());
    }
    if renew_deadline <= retry_period * 6 / 5 {
        return Err(format!(
            "--leader-election-renew-deadline ({renew_deadline:?}) must be above 1.2 times \
             --leader-election-retry-period ({retry_period:?})"
        ));
    }
    if lease_duration <= renew_deadline {
        return Err(format!(
            "--leader-election-lease-duration ({lease_duration:?}) must be above --leader-election-renew-deadline \
             ({renew_deadline:?})"
        ));
    }

    let named = |source, value| Some((source, given(value)?));
    let namespace = named("--leader-election-namespace", flags.leader_election_namespace)
        .or_else(|| named("POD_NAMESPACE", env("POD_NAMESPACE")))
        .or_else(|| named(NAMESPACE_FILE, fs::read_to_string(NAMESPACE_FILE).ok().map(|text| text.trim().into())))
        .map_or(Ok("default".into()), |(source, value)| check(source, &value, values::namespace))?;
    let labels = flags.leader_election_labels.into_iter().flatten().collect();
    Ok(Election { namespace, lease_duration, renew_deadline, retry_period, labels })
}

fn http(flag: &str, address: &str, metrics_path: &str) -> Result<Http, String> {
    let (host, port) = check(flag, address, values::host_and_port)?;
    Ok(Http { host, port, metrics_path: check("--metrics-path", metrics_path, values::metrics_path)? })
}

fn direct_sockets(flags: &flags::Controller, election: bool) -> Result<Vec<Socket>, String> {
    let (addresses, namespaces) = (&flags.csi_address, &flags.csi_lease_namespace);
    if election && !addresses.is_empty() && ![1, addresses.len()].contains(&namespaces.len()) {
        return Err(format!(
            "with --leader-election, direct mode takes the lease that each driver's own sidecar would take, so that \
             the two never both act. Name that lease's namespace, usually the driver's, in --csi-lease-namespace: \
             once, or once per --csi-address (found {} for {})",
            namespaces.len(),
            addresses.len()
        ));
    }
    let mut namespaces = namespaces.iter().filter(|_| election).cycle();
    let mut sockets = Vec::<Socket>::new();
    for address in addresses {
        let path = check("--csi-address", address, values::socket_path)?;
        if sockets.iter().any(|socket| socket.path == path) {
            return Err(format!("--csi-address names {path:?} twice: give each socket once"));
        }
        let namespace = namespaces.next().map(|name| check("--csi-lease-namespace", name, values::namespace));
        sockets.push(Socket { path, lease_namespace: namespace.transpose()? });
    }
    Ok(sockets)
}

fn node(election: bool, env: Env) -> Result<String, String> {
    if election {
        return Err("with --node-deployment each node's sidecar must act: leave out --leader-election".into());
    }
    given(env("NODE_NAME"))
        .ok_or_else(|| "--node-deployment needs the environment variable NODE_NAME: set it from spec.nodeName".into())
}

fn drivers(flags: flags::Driver, sockets: Vec<Socket>, node: Option<String>) -> DriverOptions {
    let name = |prefix, length: i64| NameFormat { prefix, uuid_length: length.try_into().ok() };
    DriverOptions {
        sockets,
        timeout: flags.timeout,
        max_calls: flags.worker_threads as usize,
        extra_create_metadata: flags.extra_create_metadata,
        node,
        ready_poll_max: flags.ready_poll_max,
        snapshot_name: name(flags.snapshot_name_prefix, flags.snapshot_name_uuid_length),
        group_name: name(flags.groupsnapshot_name_prefix, flags.groupsnapshot_name_uuid_length),
    }
}
