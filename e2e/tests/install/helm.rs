//! Installing, adopting, upgrading and uninstalling with Helm.

use crate::support::*;

const CHART: &str = "deploy/chart";

pub fn cases() -> Vec<Case> {
    vec![
        case(install_upgrade_and_uninstall_keep_snapshots).needs(Need::Pods),
        case(every_option_at_once_takes_a_group).long().needs(Need::Pods),
        case(adopts_a_server_side_applied_install).long().needs(Need::Pods).needs(Need::Upstream),
        case(classes_arrive_with_their_crds_and_follow_the_values),
        case(the_guard_stays_as_long_as_the_crds),
        case(replaces_the_piraeus_chart).long().needs(Need::Pods),
        case(replaces_the_home_operations_chart).long().needs(Need::Pods).needs(Need::Upstream),
    ]
}

async fn crd_count(site: &Site) -> usize {
    let crds = site.cluster.api.list(kind::CRD, "").await;
    crds.iter().filter(|crd| crd.name().ends_with("snapshot.storage.k8s.io") && !crd.is_terminating()).count()
}

async fn install_upgrade_and_uninstall_keep_snapshots() -> Result<()> {
    let site = Site::start("helm").await?;
    site.follow("docs/install.md#with-helm")?;
    let stored = Stored::take(&site).await?;

    let crd = site.cluster.api.object(kind::CRD, "", "volumesnapshots.snapshot.storage.k8s.io");
    crd.patch(json!({"spec": {"names": {"shortNames": null}}})).await;
    site.helm("upgrade", &[CHART, "--set=groups.enabled=true"]).succeeds()?;
    assert_eq!(crd.get().await["spec"]["names"]["shortNames"], json!(["vs"]), "CRDs upgrade with the chart");
    assert_eq!(crd_count(&site).await, 6);
    stored.assert_whole().await;

    site.helm("upgrade", &[CHART, "--set=crds.install=false"]).succeeds()?;
    site.helm("upgrade", &[CHART, "--reset-values"]).succeeds()?;
    site.helm("uninstall", &[]).succeeds()?;
    site.deployment().gone().await;
    assert_eq!(crd_count(&site).await, 6);
    stored.assert_whole().await;

    site.helm("install", &[CHART]).succeeds()?;
    stored.assert_whole().await;
    Ok(())
}

async fn classes_arrive_with_their_crds_and_follow_the_values() -> Result<()> {
    let site = Site::start("helm-classes").await?;
    // `--wait` also waits for the Deployment, whose controller does not run here.
    let deployment = site.deployment();
    tokio::spawn(async move {
        deployment.until("to exist", |_| true).await;
        let done = |kind| json!({"type": kind, "status": "True", "reason": "NewReplicaSetAvailable"});
        let conditions = [done("Available"), done("Progressing")];
        deployment.patch_status(json!({"observedGeneration": 1, "conditions": conditions})).await;
    });
    let deploy = |classes: Value| {
        let values = json!({"replicas": 0, "volumeSnapshotClasses": classes, "volumeGroupSnapshotClasses": classes});
        let file = site.write("values.json", &values.to_string())?;
        site.helm("upgrade", &[CHART, "--install", "--wait", "--timeout=90s", "--set=groups.enabled=true", "--values"])
            .arg(file)
            .succeeds()
    };
    let class =
        |tier| json!([{"name": "fast", "driver": "a.io", "deletionPolicy": "Retain", "labels": {"tier": tier}}]);
    let [single, group] = [kind::CLASS, kind::GROUP_CLASS].map(|kind| site.cluster.api.object(kind, "", "fast"));

    deploy(class("ssd"))?;
    let first = [single.get().await, group.get().await];
    deploy(class("nvme"))?;
    for (before, after) in first.iter().zip([single.get().await, group.get().await]) {
        assert_eq!([before.text("/metadata/labels/tier"), after.text("/metadata/labels/tier")], ["ssd", "nvme"]);
        assert_eq!(before.uid(), after.uid(), "an upgrade leaves no moment without the class");
    }
    deploy(json!([]))?;
    assert!(!single.exists().await && !group.exists().await);
    Ok(())
}

async fn the_guard_stays_as_long_as_the_crds() -> Result<()> {
    let site = Site::start("helm-guard").await?;
    site.helm("install", &[CHART, "--set=crds.protect=true"]).succeeds()?;
    site.helm("uninstall", &[]).succeeds()?;

    let guard = "validatingadmissionpolicy,validatingadmissionpolicybinding";
    site.kubectl(&["get", guard, "protect-snapshot-crds"]).succeeds()?;
    let rehearsal = ["delete", "crd", "volumesnapshots.snapshot.storage.k8s.io", "--dry-run=server"];
    eventually("a refusal", async || site.kubectl(&rehearsal).fails_with("can destroy snapshots")).await;
    site.helm("install", &[CHART, "--set=crds.protect=true"]).succeeds().map(drop)
}

async fn every_option_at_once_takes_a_group() -> Result<()> {
    let site = Site::start("helm-options").await?;
    site.add_foreign_kinds().await?;
    let values = json!({
        "crds": {"protect": true, "waitSeconds": 60},
        "groups": {"enabled": true},
        "distributedSnapshotting": {"enabled": true},
        "direct": {"drivers": [{"name": site.driver.name(), "leaseNamespace": "default"}]},
        "monitoring": {"enabled": true, "labels": {"release": "prometheus"}},
        "imagePullSecrets": [{"name": "registry"}],
        "tolerations": [{"operator": "Exists"}],
        "podLabels": {"team": "storage"},
        "podAnnotations": {"note": "yes"},
        "extraArgs": ["--extra-create-metadata"],
    });
    site.helm("install", &[CHART, "--values"]).arg(site.write("values.json", &values.to_string())?).succeeds()?;
    site.crds_served()?;
    let _controller = site.controller(&Image::ours("snapshot-controller")?, &site.driver).await?;

    let sandbox = Sandbox::new(&site.cluster.api, "shop", &site.driver).await;
    let member = json!({"metadata": {"labels": {"app": "db"}}});
    let volumes = [sandbox.volume_with("data", member.clone()).await, sandbox.volume_with("log", member).await];
    sandbox.secret("backend", json!({"password": "sesame"})).await;
    let class = json!({"driver": site.driver.name(), "deletionPolicy": "Delete", "parameters": {
        "csi.storage.k8s.io/group-snapshotter-secret-name": "backend",
        "csi.storage.k8s.io/group-snapshotter-secret-namespace": "shop",
    }});
    let class = sandbox.create_global(kind::GROUP_CLASS, "groups", class).await;
    let source = json!({"selector": {"matchLabels": {"app": "db"}}});
    let spec = json!({"spec": {"volumeGroupSnapshotClassName": class.name, "source": source}});
    let group = sandbox.create(kind::GROUP, "db", spec).await;
    group.ready().await;
    assert_eq!(site.driver.calls(Rpc::CreateGroup, ANY)[0].secrets["password"], "sesame");

    group.remove().await;
    sandbox.nothing_left(&volumes.each_ref()).await;
    site.assert_nothing_denied();
    Ok(())
}

async fn adopts_a_server_side_applied_install() -> Result<()> {
    let site = Site::start("helm-adoption").await?;
    let apply = || site.apply_upstream("v8.2.0", &["--server-side", "--field-manager=kustomize-controller"]);
    let adopt = |flags: &[&str]| site.helm("upgrade", &[&["--install", CHART], flags].concat());
    apply()?;
    let stored = Stored::take(&site).await?;
    site.guard_crds()?;

    adopt(&[]).fails_with("invalid ownership metadata")?;
    adopt(&["--take-ownership"]).fails_with("conflict")?;
    stored.assert_whole().await;

    // The trap that the manual warns of.
    site.helm("uninstall", &[]).succeeds()?;
    site.deployment().gone().await;
    stored.assert_whole().await;

    apply()?;
    let before = site.deployment().get().await;
    adopt(&["--take-ownership"]).fails_with("conflict")?;
    site.follow("docs/upgrade.md#from-manifests-that-were-applied-server-side")?;
    let after = site.deployment().get().await;
    assert_eq!(after.uid(), before.uid());
    assert!(after.text("/spec/template/spec/containers/0/image").ends_with(VERSION));
    stored.assert_whole().await;
    Ok(())
}

/// A chart with our objects under another selector, and none of them marked to be kept.
fn stand_in(site: &Site, kustomization: &str) -> Result<String> {
    let mut objects = kustomize(kustomization)?.objects()?;
    for object in &mut objects {
        let instance = json!({"app.kubernetes.io/instance": "snapshot-controller"});
        let changes = match object.text("/kind") {
            "CustomResourceDefinition" => json!({"metadata": {"annotations": {"helm.sh/resource-policy": null}}}),
            "Deployment" => {
                json!({"spec": {"selector": {"matchLabels": instance}, "template": {"metadata": {"labels": instance}}}})
            }
            _ => json!({}),
        };
        *object = merged(object.take(), changes);
    }
    let documents: Vec<_> = objects.iter().map(Value::to_string).collect();
    site.write("other/templates/all.yaml", "{{ .Files.Get \"objects.yaml\" }}")?;
    site.write("other/objects.yaml", &documents.join("\n---\n"))?;
    site.write("other/Chart.yaml", "{apiVersion: v2, name: snapshot-controller, version: 5.2.0}")?;
    Ok(site.cluster.file("other").display().to_string())
}

/// That chart has upstream's CRDs in its folder `crds/`, which Helm installs outside the release.
async fn replaces_the_home_operations_chart() -> Result<()> {
    let site = Site::start("helm-home-operations").await?;
    let chart = stand_in(&site, "deploy/controller")?;
    std::process::Command::new("cp").args(["-R", &upstream("v8.6.0", "crds"), &chart]).succeeds()?;
    site.helm("install", &[&chart]).succeeds()?;
    let stored = Stored::take(&site).await?;
    site.guard_crds()?;

    site.helm("upgrade", &[CHART, "--reset-values"]).fails_with("invalid ownership metadata")?;
    site.follow("docs/upgrade.md#from-the-home-operations-chart")?;
    assert!(site.deployment().exists().await);
    site.helm("uninstall", &[]).succeeds()?;
    assert_eq!(crd_count(&site).await, 6);
    stored.assert_whole().await;
    Ok(())
}

/// That chart owns all six CRDs.
async fn replaces_the_piraeus_chart() -> Result<()> {
    let site = Site::start("helm-piraeus").await?;
    let piraeus = stand_in(&site, "deploy/overlays/groups")?;

    // The trap that the manual warns of: annotations on the live CRDs do not stop an uninstall.
    site.helm("install", &[&piraeus]).succeeds()?;
    site.guard_crds()?;
    site.helm("uninstall", &["--wait"]).succeeds()?;
    assert_eq!(crd_count(&site).await, 0);

    site.helm("install", &[&piraeus]).succeeds()?;
    let stored = Stored::take(&site).await?;
    site.guard_crds()?;
    site.helm("upgrade", &[CHART, "--reset-values"]).fails_with("field is immutable")?;
    site.deployment().remove().await;
    site.helm("upgrade", &[CHART, "--reset-values"]).succeeds()?;

    assert!(site.deployment().exists().await);
    site.helm("uninstall", &[]).succeeds()?;
    assert_eq!(crd_count(&site).await, 6);
    stored.assert_whole().await;

    site.helm("install", &[&piraeus]).succeeds()?;
    site.follow("docs/upgrade.md#from-the-piraeus-chart")?;
    assert!(site.deployment().exists().await);
    stored.assert_whole().await;
    Ok(())
}
