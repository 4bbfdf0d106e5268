//! Installing, migrating and uninstalling with kubectl.

use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case(each_overlay_applies_to_an_empty_cluster),
        case(the_deployment_works_in_cluster).needs(Need::Pods),
        case(upstreams_image_works_in_our_deployment).needs(Need::Pods).needs(Need::Peer),
        case(direct_mode_in_another_namespace_serves_longhorns_classes).needs(Need::Pods),
        case(over_v8_2_0_and_back).long().needs(Need::Pods).needs(Need::Upstream),
        case(over_v8_6_0).needs(Need::Pods).needs(Need::Upstream),
        case(components_combine_in_any_order),
        case(the_disruption_budget_is_opt_in),
        case(default_class_and_velero_are_opt_in),
    ]
}

async fn each_overlay_applies_to_an_empty_cluster() -> Result<()> {
    let site = Site::start("overlays").await?;
    site.add_foreign_kinds().await?;
    site.kubectl(&["label", "namespace/kube-system", "pod-security.kubernetes.io/warn=restricted"]).succeeds()?;

    let overlays = paths::repository().join("deploy/overlays").read_dir()?;
    let overlays = overlays.map(|entry| Ok(entry?.path().display().to_string())).collect::<Result<Vec<_>>>()?;
    let (classes, installs): (Vec<_>, Vec<_>) =
        overlays.iter().partition(|path| path.contains("/longhorn") && !path.ends_with("-direct"));

    for overlay in installs {
        let applied = site.kubectl(&["apply", "-k", overlay]).output()?;
        let warnings = String::from_utf8(applied.stderr)?;
        assert!(applied.status.success(), "{overlay}: {warnings}");
        assert_eq!(warnings.contains("violate PodSecurity"), overlay.ends_with("-direct"), "{overlay}: {warnings}");
        site.kubectl(&["delete", "-k", overlay]).succeeds()?;
    }
    site.apply("deploy/overlays/groups")?;
    for overlay in classes {
        site.apply(overlay)?;
        site.kubectl(&["delete", "-k", overlay]).succeeds()?;
    }

    // Admission sees more of a pod than of a Deployment: its priority class and service account must exist.
    site.kubectl(&["label", "namespace/kube-system", "pod-security.kubernetes.io/enforce=restricted"]).succeeds()?;
    let template = site.deployment().get().await["spec"]["template"].take();
    let pod = e2e::sandbox::manifest(Kind::new("v1", "Pod"), "kube-system", "snapshot-controller");
    site.cluster.api.try_create(&merged(pod, template)).await?;
    Ok(())
}

async fn the_deployment_works_in_cluster() -> Result<()> {
    let site = Site::start("in-cluster").await?;
    site.follow("docs/install.md#with-kustomize")?;
    site.crds_served()?;
    let image = Image::ours("snapshot-controller")?;
    let replicas = [site.controller(&image, &site.driver).await?, site.controller(&image, &site.driver).await?];
    let _sidecar = site.sidecar(&Image::ours("csi-snapshotter")?).await?;

    site.round_trip(&Sandbox::new(&site.cluster.api, "shop", &site.driver).await).await;

    assert!(site.cluster.api.object(kind::LEASE, "kube-system", CONTROLLER_LEASE).exists().await);
    for replica in &replicas {
        replica.answers("/healthz/leader-election").await;
    }
    Ok(())
}

/// The way back is the image alone.
async fn upstreams_image_works_in_our_deployment() -> Result<()> {
    let site = Site::start("way-back").await?;
    site.apply("deploy")?;
    let image = Image::of(&paths::peer().expect("the case needs PEER"), "snapshot-controller");
    let _controller = site.controller(&image, &site.driver).await?;
    let _sidecar = site.sidecar(&Image::ours("csi-snapshotter")?).await?;

    site.round_trip(&Sandbox::new(&site.cluster.api, "shop", &site.driver).await).await;
    Ok(())
}

async fn direct_mode_in_another_namespace_serves_longhorns_classes() -> Result<()> {
    let site = Site::start("longhorn").await?;
    let api = &site.cluster.api;
    site.longhorn.enable_groups()?;
    site.kubectl(&["create", "namespace", "storage"]).succeeds()?;
    let folder = kustomization("deploy", &["longhorn-direct"], Some("storage"))?;
    site.apply(&folder.path().to_string_lossy())?;
    site.follow("docs/longhorn.md#longhorn-and-kubevirt-cdi")?;
    let mut deployment = api.object(kind::DEPLOYMENT, "storage", "snapshot-controller").get().await;
    let args = deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array_mut().unwrap();
    args.push("--feature-gates=CSIVolumeGroupSnapshot=true".into());
    let _controller =
        Pod::start(&site.cluster, &deployment, &Image::ours("snapshot-controller")?, &site.longhorn).await?;

    let mut sandbox = Sandbox::new(api, "vms", &site.longhorn).await;
    sandbox.class = api.object(kind::CLASS, "", "longhorn-snapshot");
    site.round_trip(&sandbox).await;

    let volume = sandbox.volume("disk").await;
    for (class, scheme) in [("longhorn-snapshot", "snap://"), ("longhorn-backup", "bak://")] {
        let snapshot = sandbox.snapshot_in(class, &volume, &api.object(kind::CLASS, "", class)).await;
        let content = snapshot.content().await.ready().await;
        assert!(content.text("/status/snapshotHandle").starts_with(scheme), "{content:#}");
    }
    assert!(api.object(kind::LEASE, "longhorn-system", &site.longhorn.lease()).exists().await);

    // The group CRDs are all that groups take.
    site.kubectl(&["apply", "-f", "deploy/crds/groups.yaml"]).succeeds()?;
    site.crds_served()?;
    site.follow("docs/longhorn.md#groups")?;
    for (class, scheme) in [("longhorn-snapshot", "snap://"), ("longhorn-backup", "bak://")] {
        sandbox.volumes(class, 2).await;
        let group = sandbox.group_in(class, &api.object(kind::GROUP_CLASS, "", class)).await;
        sandbox.ready_members(&group, 2).await;
        assert!(group.content().await.get().await.text("/status/volumeGroupSnapshotHandle").starts_with(scheme));
    }
    site.assert_nothing_denied();
    Ok(())
}

async fn over_v8_2_0_and_back() -> Result<()> {
    let (site, stored) = migrate_from("v8.2.0").await?;

    site.apply_upstream("v8.2.0", &[])?;
    stored.assert_whole().await;
    let image = "/spec/template/spec/containers/0/image";
    assert!(site.deployment().get().await.text(image).starts_with("registry.k8s.io/"));

    // As the manual warns, the group CRDs are one-way.
    site.apply("deploy/overlays/groups")?;
    site.kubectl(&["apply", "-f", &upstream("v8.2.0", "crds")]).fails_with("storedVersions")?;
    stored.assert_whole().await;
    Ok(())
}

async fn over_v8_6_0() -> Result<()> {
    let (site, stored) = migrate_from("v8.6.0").await?;

    site.apply("deploy/overlays/groups")?;
    stored.assert_whole().await;

    site.follow("docs/install.md#uninstall")?;
    assert!(!site.deployment().exists().await);
    stored.assert_whole().await;
    Ok(())
}

/// In the manual's order: first our image in upstream's manifests, then our manifests.
async fn migrate_from(version: &str) -> Result<(Site, Stored)> {
    let site = Site::start(version).await?;
    site.apply_upstream(version, &[])?;
    let stored = Stored::take(&site).await?;
    // A cluster that has been upgraded since the beta API still lists it.
    for plural in ["volumesnapshots", "volumesnapshotcontents", "volumesnapshotclasses"] {
        let crd = site.cluster.api.object(kind::CRD, "", &format!("{plural}.snapshot.storage.k8s.io"));
        crd.patch_status(json!({"storedVersions": ["v1beta1", "v1"]})).await;
    }
    let before = site.deployment().get().await;

    site.apply("deploy")?;

    let after = site.deployment().get().await;
    assert_eq!(after.uid(), before.uid());
    assert_ne!(after["spec"]["template"], before["spec"]["template"]);
    stored.assert_whole().await;
    Ok((site, stored))
}

async fn components_combine_in_any_order() -> Result<()> {
    let mut components = ["longhorn-direct", "groups", "monitoring", "disruption-budget", "no-priority-class"];
    for _ in 0..2 {
        let objects = vendored("deploy", &components)?;
        let args = of_kind(&objects, "Deployment").next().unwrap().items("/spec/template/spec/containers/0/args");
        for arg in ["--csi-address=/csi/driver.longhorn.io/csi.sock", "--feature-gates=CSIVolumeGroupSnapshot=true"] {
            assert!(args.contains(&arg.into()), "{components:?} gives {args:?}");
        }
        components.reverse();
    }
    Ok(())
}

async fn the_disruption_budget_is_opt_in() -> Result<()> {
    for (components, budgets) in [(&[][..], 0), (&["disruption-budget"], 1)] {
        assert_eq!(of_kind(&vendored("deploy", components)?, "PodDisruptionBudget").count(), budgets);
    }
    Ok(())
}

async fn default_class_and_velero_are_opt_in() -> Result<()> {
    let marks = |components: &[&str]| -> Result<Vec<Value>> {
        Ok(vendored("deploy/overlays/longhorn", components)?.iter().map(|class| class["metadata"].clone()).collect())
    };
    assert_eq!(marks(&[])?, [json!({"name": "longhorn-backup"}), json!({"name": "longhorn-snapshot"})]);
    let with_bin = json!({"name": "longhorn-backup", "annotations": {"snapshot-controller/undelete-for": "7d"}});
    assert_eq!(marks(&["longhorn-recycle-bin"])?, [with_bin.clone(), json!({"name": "longhorn-snapshot"})]);
    let groups = vendored("deploy/overlays/longhorn-groups", &["longhorn-recycle-bin"])?;
    assert!(of_kind(&groups, "VolumeGroupSnapshotClass").any(|class| class["metadata"] == with_bin));
    assert_eq!(
        marks(&["longhorn-default-class", "longhorn-velero"])?,
        [
            json!({"name": "longhorn-backup", "labels": {"velero.io/csi-volumesnapshot-class": "true"}}),
            json!({"name": "longhorn-snapshot", "annotations": {"snapshot.storage.kubernetes.io/is-default-class": "true"}}),
        ]
    );
    Ok(())
}
