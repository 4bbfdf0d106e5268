//! The scheduler's part of the chart, and its alerts.

use std::fs;
use std::process::Command;

use crate::chart::assert_same;
use crate::support::*;

const RULE_TESTS: &str = include_str!("scheduler-alerts.yaml");

pub fn cases() -> Vec<Case> {
    vec![
        case(the_chart_equals_kustomize),
        case(its_values_take_effect),
        case(a_drill_stays_within_its_namespace),
        case(exec_is_granted_only_in_the_namespaces_that_consent),
        case(its_alerts_fire_when_they_should).needs(Need::Program("promtool")),
    ]
}

async fn the_chart_equals_kustomize() -> Result<()> {
    let folders = ["deploy/overlays/monitoring", "deploy/scheduler", "deploy/scheduler/monitoring"];
    let built = folders.iter().map(|folder| kustomize(folder)?.objects()).collect::<Result<Vec<_>>>()?;
    assert_same(
        &template("deploy/chart", &["scheduler.enabled=true,monitoring.enabled=true"])?.objects()?,
        &built.concat(),
    );
    Ok(())
}

async fn its_values_take_effect() -> Result<()> {
    let values = [
        "scheduler.enabled=true,scheduler.replicas=2,scheduler.extraArgs[0]=--rate=5,scheduler.resources.limits.memory=1Gi",
        "image.repository=registry.example.com:5000/a/snapshot-controller,tolerations[0].operator=Exists,commonLabels.team=a",
        "monitoring.enabled=true,monitoring.thresholds.PVCHasNoRecentSnapshot=600",
    ];
    let objects = template("deploy/chart", &values)?.objects()?;
    let [deployment, rules] = ["Deployment", "PrometheusRule"]
        .map(|kind| &of_kind(&objects, kind).find(|it| it.name() == "snapshot-scheduler").unwrap()["spec"]);
    for (pointer, value) in [
        ("/replicas", json!(2)),
        ("/template/metadata/labels/team", json!("a")),
        ("/template/spec/tolerations/0/operator", json!("Exists")),
        ("/template/spec/containers/0/args/1", json!("--rate=5")),
        ("/template/spec/containers/0/resources/limits/memory", json!("1Gi")),
        (
            "/template/spec/containers/0/image",
            json!(format!("registry.example.com:5000/a/snapshot-scheduler:{VERSION}")),
        ),
    ] {
        assert_eq!(deployment.pointer(pointer), Some(&value), "{pointer}");
    }
    assert!(rules.text("/groups/0/rules/0/expr").trim().ends_with(") > 600"), "{rules}");
    Ok(())
}

async fn exec_is_granted_only_in_the_namespaces_that_consent() -> Result<()> {
    let bindings = |values: &str| -> Result<Vec<Value>> {
        let mut objects = template("deploy/chart", &[values])?.objects()?;
        let execs = |role: &&Value| role["rules"].to_string().contains("pods/exec");
        let roles = Vec::from_iter(objects.iter().filter(execs).map(|role| role["metadata"]["name"].clone()));
        objects.retain(|object| roles.contains(&object["roleRef"]["name"]));
        Ok(objects)
    };
    assert_eq!(bindings("scheduler.enabled=true")?, [] as [Value; 0]);
    let folder = tempfile::tempdir()?;
    let component = paths::repository().join("deploy/components/quiesce");
    Command::new("cp").arg("-R").arg(component).arg(folder.path()).succeeds()?;
    fs::write(folder.path().join("kustomization.yaml"), "namespace: shop\ncomponents: [quiesce]\n")?;
    let built = kustomize(folder.path())?.objects()?;
    assert_same(&bindings("scheduler.enabled=true,scheduler.quiesceNamespaces={shop}")?, &built);
    let places = ["/kind", "/metadata/namespace", "/subjects/0/namespace"].map(|field| built[0].text(field));
    assert_eq!(places, ["RoleBinding", "shop", "kube-system"]);
    Ok(())
}

async fn a_drill_stays_within_its_namespace() -> Result<()> {
    let drill = |values: &str| -> Result<Vec<Value>> {
        let mut objects = template("deploy/chart", &["drills.namespaces[0].name=shop", values])?.objects()?;
        objects.retain(|object| object.name() == "snapshot-drill");
        Ok(objects)
    };
    let folder = tempfile::tempdir()?;
    Command::new("cp")
        .arg("-R")
        .arg(paths::repository().join("deploy/components/drill"))
        .arg(folder.path())
        .succeeds()?;
    fs::write(folder.path().join("kustomization.yaml"), "namespace: shop\ncomponents: [drill]\n")?;
    let built = kustomize(folder.path().display().to_string())?.objects()?;
    assert_same(&drill("replicas=2")?, &built);
    assert!(built.len() == 4 && built.iter().all(|object| object.text("/metadata/namespace") == "shop"));

    let own = "drills.namespaces[0].selector=app=db,drills.namespaces[0].schedule=@weekly,\
               drills.namespaces[0].extraArgs={--,ls}";
    let objects = drill(own)?;
    let spec = &of_kind(&objects, "CronJob").next().unwrap()["spec"];
    let container = &spec["jobTemplate"]["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(
        [&spec["schedule"], &container["args"]],
        [&json!("@weekly"), &json!(["verify", "--selector=app=db", "--", "ls"])]
    );
    assert_eq!(container.text("/image"), format!("localhost/kubectl-volumesnapshot:{VERSION}"));
    Ok(())
}

async fn its_alerts_fire_when_they_should() -> Result<()> {
    let rules = read_manifests(&paths::repository().join("deploy/scheduler/monitoring/alerts.yaml"))?[0]["spec"].take();
    let manual = fs::read_to_string(paths::repository().join("docs/schedules.md"))?;
    for alert in rules.items("/groups/0/rules").iter().map(|rule| rule.text("/alert")) {
        assert!(RULE_TESTS.contains(&format!("alertname: {alert}\n")), "{alert} has no test in which it fires");
        assert!(manual.contains(alert), "docs/schedules.md lacks {alert}");
    }
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("rules.json"), rules.to_string())?;
    fs::write(folder.path().join("tests.yaml"), RULE_TESTS)?;
    Command::new("promtool").args(["test", "rules", "tests.yaml"]).current_dir(&folder).succeeds().map(drop)
}
