//! What the chart renders.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case(equals_kustomize),
        case(values_take_effect),
        case(bad_values_are_refused),
        case(common_labels_reach_every_object),
        case(pod_values_take_effect),
        case(each_alert_threshold_can_be_set),
        case(only_kube_system_gets_the_critical_priority),
        case(a_copy_renders_alone_with_windows_line_ends),
        case(the_manual_names_every_value),
    ]
}

const LONGHORN: &str = "direct.drivers[0].name=driver.longhorn.io,direct.drivers[0].leaseNamespace=longhorn-system";

fn render(values: &[&str]) -> Result<Vec<Value>> {
    template("deploy/chart", values)?.objects()
}

pub fn assert_same(left: &[Value], right: &[Value]) {
    let [left, right] = [left, right].map(|objects| {
        let named = objects.iter().map(|object| (format!("{} {}", object.text("/kind"), object.name()), object));
        named.collect::<BTreeMap<_, _>>()
    });
    assert_eq!(Vec::from_iter(left.keys()), Vec::from_iter(right.keys()));
    for (name, object) in left {
        assert!(object == right[&name], "{name} differs:\n{object:#}\n{:#}", right[&name]);
    }
}

/// The chart's right to a driver's lease is a Role. Kustomize could move that, so there it is a ClusterRole.
fn widened(mut objects: Vec<Value>) -> Vec<Value> {
    for object in objects.iter_mut().filter(|object| object.name() == "snapshot-controller-driver.longhorn.io") {
        assert_eq!(object.namespace(), "longhorn-system");
        let cluster_wide = object.to_string().replace(r#""kind":"Role"#, r#""kind":"ClusterRole"#);
        *object = merged(serde_json::from_str(&cluster_wide).unwrap(), json!({"metadata": {"namespace": null}}));
    }
    objects
}

fn pod_spec(objects: &[Value]) -> &Value {
    &of_kind(objects, "Deployment").next().unwrap()["spec"]["template"]["spec"]
}

async fn equals_kustomize() -> Result<()> {
    for (folders, values) in [
        (&["deploy"][..], &[][..]),
        (&["deploy/controller"], &["crds.install=false"]),
        (&["deploy", "deploy/protect-crds"], &["crds.protect=true"]),
        (&["deploy/overlays/groups"], &["groups.enabled=true"]),
        (&["deploy/overlays/longhorn-direct"], &[LONGHORN]),
        (&["deploy/overlays/monitoring"], &["monitoring.enabled=true"]),
    ] {
        let built = folders.iter().map(|folder| kustomize(folder)?.objects()).collect::<Result<Vec<_>>>()?;
        assert_same(&widened(render(values)?), &built.concat());
    }
    let components = ["groups", "longhorn-direct", "monitoring", "disruption-budget", "no-priority-class"];
    let values = "groups.enabled=true,monitoring.enabled=true,podDisruptionBudget.enabled=true,priorityClassName=";
    assert_same(&widened(render(&[values, LONGHORN])?), &vendored("deploy", &components)?);
    Ok(())
}

async fn values_take_effect() -> Result<()> {
    let second =
        "direct.drivers[1].name=b.io,direct.drivers[1].leaseNamespace=b,direct.drivers[1].socket=/run/b/b.sock";
    let values = ["crds.waitSeconds=120", LONGHORN, second, "direct.readSecrets=false", "userRoles.enabled=false"];
    let objects = render(&values)?;
    let spec = &of_kind(&objects, "Deployment").next().unwrap()["spec"];
    assert_eq!(spec["minReadySeconds"], 125);
    assert_eq!(
        spec.items("/template/spec/containers/0/args")[2..],
        [
            "--retry-crd-interval-max=120s",
            "--csi-address=/csi/driver.longhorn.io/csi.sock",
            "--csi-lease-namespace=longhorn-system",
            "--csi-address=/csi/b.io/b.sock",
            "--csi-lease-namespace=b",
            "--timeout=2m",
        ]
    );
    assert_eq!(spec.text("/template/spec/volumes/1/hostPath/path"), "/run/b");
    assert_eq!(Vec::from_iter(of_kind(&objects, "ClusterRole").map(Value::name)), ["snapshot-controller-runner"]);

    let values = ["groups.enabled=true", "monitoring.enabled=true", "monitoring.labels.release=ours", LONGHORN];
    let objects = template("deploy/chart", &values)?.arg("--namespace=storage").objects()?;
    for object in &objects {
        assert!(!object.to_string().contains("kube-system"), "{object:#}");
    }
    for kind in ["ServiceMonitor", "PrometheusRule"] {
        assert_eq!(of_kind(&objects, kind).next().unwrap()["metadata"]["labels"]["release"], "ours");
    }
    Ok(())
}

async fn bad_values_are_refused() -> Result<()> {
    for (value, named) in [
        ("installCRDs=false", "installCRDs"),
        ("crds.instal=false", "instal"),
        ("drills=null", "missing property 'drills'"),
        ("crds.waitSeconds=30s", "waitSeconds"),
        ("direct.timeout=120", "timeout"),
        ("image.digest=0123abc", "digest"),
        ("monitoring.thresholds.VolumeSnapshotStuk=600", "VolumeSnapshotStuk"),
        ("monitoring.thresholds.VolumeSnapshotStuck=2h", "VolumeSnapshotStuck"),
        ("extraEnv[0].name=RETRIES,extraEnv[0].value=3", "value"),
        ("volumeSnapshotClasses[0].name=a,volumeSnapshotClasses[0].driver=b", "deletionPolicy"),
        (&format!("{},{}", class("volumeSnapshotClasses[0]"), class("volumeSnapshotClasses[1]")), "twice"),
        (&class("volumeGroupSnapshotClasses[0]"), "groups.enabled"),
        ("direct.drivers[0].name=driver.longhorn.io", "leaseNamespace"),
        (&format!("{LONGHORN},direct.drivers[0].socket=/csi.sock"), "socket"),
    ] {
        template("deploy/chart", &[value])?.fails_with(named)?;
    }
    Ok(())
}

fn class(place: &str) -> String {
    format!("{place}.name=fast,{place}.driver=csi.example.com,{place}.deletionPolicy=Retain")
}

async fn common_labels_reach_every_object() -> Result<()> {
    let options = ["groups", "monitoring", "distributedSnapshotting", "podDisruptionBudget"];
    let options = options.map(|option| format!("{option}.enabled=true")).join(",");
    let labels = r"commonLabels.team=storage,commonLabels.app\.kubernetes\.io/name=other";
    let classes = [class("volumeSnapshotClasses[0]"), class("volumeGroupSnapshotClasses[0]")].join(",");
    let objects = render(&[&options, labels, &classes, LONGHORN, "crds.protect=true"])?;
    for object in &objects {
        assert_eq!(object["metadata"]["labels"]["team"], "storage", "{} {}", object["kind"], object.name());
    }
    let spec = &of_kind(&objects, "Deployment").next().unwrap()["spec"];
    assert_eq!(spec["selector"]["matchLabels"], json!({"app.kubernetes.io/name": "snapshot-controller"}));
    let labels = json!({"app.kubernetes.io/name": "snapshot-controller", "team": "storage"});
    assert_eq!(spec["template"]["metadata"]["labels"], labels);
    assert_eq!(of_kind(&objects, "Service").next().unwrap()["metadata"]["labels"], labels);
    Ok(())
}

async fn pod_values_take_effect() -> Result<()> {
    let digest = format!("sha256:{}", "ab".repeat(32));
    let spread = "topologySpreadConstraints[0]";
    let objects = render(&[
        &format!("image.digest={digest}"),
        "extraEnv[0].name=HTTPS_PROXY,extraEnv[0].value=http://proxy:3128",
        &format!("{spread}.topologyKey=zone,{spread}.maxSkew=2,{spread}.whenUnsatisfiable=DoNotSchedule"),
    ])?;
    let spec = pod_spec(&objects);
    assert_eq!(spec["containers"][0]["image"], format!("localhost/snapshot-controller:{VERSION}@{digest}"));
    assert_eq!(spec["containers"][0]["env"], json!([{"name": "HTTPS_PROXY", "value": "http://proxy:3128"}]));
    let ours = json!({"matchLabels": {"app.kubernetes.io/name": "snapshot-controller"}});
    assert_eq!(
        spec["topologySpreadConstraints"],
        json!([{"topologyKey": "zone", "maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": ours}])
    );
    Ok(())
}

async fn each_alert_threshold_can_be_set() -> Result<()> {
    let thresholds = [
        ("SnapshotControllerAPIErrors", "0.25"),
        ("SnapshotControllerBacklog", "0"),
        ("VolumeSnapshotsFailing", "3"),
        ("VolumeSnapshotStuck", "7200"),
        ("VolumeSnapshotOverdue", "2592000"),
        ("VolumeSnapshotDeletionOverdue", "600"),
        ("BackendSnapshotKept", "2"),
    ];
    let file = tempfile::NamedTempFile::new()?;
    let entries = thresholds.map(|(alert, value)| format!("{alert}: {value}")).join(", ");
    fs::write(&file, format!("monitoring: {{enabled: true, thresholds: {{{entries}}}}}"))?;
    let objects = template("deploy/chart", &[])?.arg("--values").arg(file.path()).objects()?;
    let rules = objects.iter().flat_map(|object| object.items("/spec/groups/0/rules"));
    let expressions = BTreeMap::from_iter(rules.map(|rule| (rule.text("/alert"), rule.text("/expr").trim())));
    for (alert, value) in thresholds {
        assert!(expressions[alert].ends_with(&format!(") > {value}")), "{}", expressions[alert]);
    }
    Ok(())
}

async fn only_kube_system_gets_the_critical_priority() -> Result<()> {
    const CRITICAL: &str = "system-cluster-critical";
    for (namespace, values, class) in [
        ("kube-system", &[][..], CRITICAL),
        ("kube-system", &["priorityClassName=null"], ""),
        ("storage", &[], ""),
        ("storage", &["priorityClassName=system-cluster-critical"], CRITICAL),
    ] {
        let objects = template("deploy/chart", values)?.args(["--namespace", namespace]).objects()?;
        assert_eq!(pod_spec(&objects).text("/priorityClassName"), class, "{namespace} {values:?}");
    }
    Ok(())
}

async fn a_copy_renders_alone_with_windows_line_ends() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let copy = folder.path().join("chart");
    Command::new("cp").args(["-RP", "deploy/chart"]).arg(&copy).succeeds()?;
    Command::new("find")
        .arg(&copy)
        .args(["-name", "*.yaml", "-exec", "sed", "-i", r"s/$/\r/", "{}", "+"])
        .succeeds()?;
    let values = ["groups.enabled=true", "monitoring.enabled=true", "crds.protect=true"];
    assert_same(&template(copy, &values)?.objects()?, &render(&values)?);
    Ok(())
}

async fn the_manual_names_every_value() -> Result<()> {
    let manual = fs::read_to_string(paths::repository().join("docs/helm.md"))?;
    let values = read_manifests(&paths::repository().join("deploy/chart/values.yaml"))?.remove(0);
    for name in values.as_object().unwrap().keys() {
        assert!(manual.contains(&format!("`{name}")), "docs/helm.md does not name {name}");
    }
    Ok(())
}
