//! What the chart renders.

use std::collections::BTreeMap;

use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![case(equals_kustomize), case(values_take_effect), case(bad_values_are_refused)]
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
        assert_same(&render(values)?, &built.concat());
    }
    let combined = vendored("deploy", &["groups", "longhorn-direct", "monitoring"])?;
    assert_same(&render(&["groups.enabled=true", LONGHORN, "monitoring.enabled=true"])?, &combined);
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
        ("crds.waitSeconds=30s", "waitSeconds"),
        ("direct.timeout=120", "timeout"),
        ("direct.drivers[0].name=driver.longhorn.io", "leaseNamespace"),
        (&format!("{LONGHORN},direct.drivers[0].socket=/csi.sock"), "socket"),
    ] {
        template("deploy/chart", &[value])?.fails_with(named)?;
    }
    Ok(())
}
