//! Clusters whose group API is off, absent, forbidden, too old, or one version behind.

use e2e::proxy::{Fault, Proxy};

use crate::runner::*;

pub const V1BETA1: &str = "groupsnapshot.storage.k8s.io/v1beta1";
const V1BETA2: &str = "groupsnapshot.storage.k8s.io/v1beta2";

pub fn scenarios() -> Vec<Scenario> {
    const BOTH: &[Mode] = &[Mode::Direct, Mode::Pair];
    vec![
        // A new control plane is dear, so these run both of our modes on one.
        exclusive(absent_then_too_old_then_v1beta2).fresh(Crds::Ours, false).only(&[Mode::Direct]),
        exclusive(upstreams_v8_2_crds_are_too_old).fresh(Crds::Upstream("v8.2.0"), true).only(&[Mode::Direct]),
        exclusive(the_crds_go_and_come_back).fresh(Crds::Ours, true).only(&[Mode::Direct]),
        exclusive(while_it_is_not_known_a_groups_sources_stay_held).only(&[Mode::Direct]),
        exclusive(a_forbidden_api_is_named_once).expects_denials().only(BOTH),
        exclusive(the_gate_turns_groups_off).only(BOTH),
        exclusive(groups_are_on_by_default).only(BOTH),
        exclusive(a_default_start_is_quiet_without_rights).expects_denials().only(BOTH),
    ]
}

/// Applies our group CRDs as they would be with no version newer than `newest`.
pub async fn serve_up_to(t: &Test, newest: &str) -> Result<()> {
    for mut crd in e2e::api::read_manifests(&e2e::paths::repository().join("deploy/crds/groups.yaml"))? {
        let mut versions = crd.items("/spec/versions").to_vec();
        versions.retain(|version| version["name"] != "v1" && version.text("/name") <= newest);
        versions.iter_mut().for_each(|version| version["storage"] = (version["name"] == newest).into());
        crd["spec"]["versions"] = versions.into();
        t.api.apply(&crd).await?;
        let list = format!("/apis/{}/{newest}/{}", crd.text("/spec/group"), crd.text("/spec/names/plural"));
        eventually("the kind to be served", async || t.api.request(e2e::api::Method::GET, &list, None).await).await;
    }
    Ok(())
}

/// Makes a class and a group of `set` in an older version of the API.
pub async fn group_as(t: &Test, version: &'static str, set: &str) -> Handle {
    let class = json!({"driver": t.driver.name(), "deletionPolicy": "Delete"});
    let class = t.create_global(Kind::new(version, kind::GROUP_CLASS.name), set, class).await;
    t.create(Kind::new(version, kind::GROUP.name), set, json!({"spec": e2e::groups::spec(set, &class.name)})).await
}

fn warnings(server: &Server) -> Vec<String> {
    server.log().lines().filter(|line| line.contains(" level=WARN ")).map(str::to_lowercase).collect()
}

async fn assert_singles_work(t: &Test, system: &Deployment) {
    let volume = t.volume(&format!("data-{}", system.controller().port)).await;
    let snapshot = t.snapshot(&volume.name, &volume).await;
    snapshot.ready().await;
    snapshot.remove().await;
}

async fn assert_quiet(t: &Test, system: &Deployment) {
    assert_singles_work(t, system).await;
    for server in system.servers() {
        assert_eq!(warnings(server), [""; 0]);
        assert_eq!(server.log().matches("group snapshots are off").count(), 1);
    }
}

/// Single snapshots work, and each process has warned once, with `why`, that groups do not.
async fn assert_singles_only(t: &Test, system: &Deployment, why: &str) {
    assert_singles_work(t, system).await;
    for server in system.servers() {
        until("a warning", || !warnings(server).is_empty()).await;
        let warnings = warnings(server);
        assert!(warnings.len() == 1 && warnings[0].contains("group") && warnings[0].contains(why), "{warnings:#?}");
    }
}

async fn absent_then_too_old_then_v1beta2(t: Test) -> Result<()> {
    let deploy = |mode| t.deploy().mode(mode).groups(true);
    for mode in [Mode::Direct, Mode::Pair] {
        assert_singles_only(&t, &deploy(mode).start().await?, "crd").await;
        assert_quiet(&t, &t.deploy().mode(mode).start().await?).await;
    }

    serve_up_to(&t, "v1beta1").await?;
    assert_singles_only(&t, &deploy(Mode::Direct).start().await?, "v1beta").await;
    let pair = deploy(Mode::Pair).start().await?;
    assert_singles_only(&t, &pair, "v1beta").await;

    // The pair has to notice by itself that the API has come.
    serve_up_to(&t, "v1beta2").await?;
    assert_v1beta2_works(&t, "noticed").await;
    drop(pair);
    let _direct = deploy(Mode::Direct).start().await?;
    assert_v1beta2_works(&t, "from-the-start").await;
    Ok(())
}

async fn assert_v1beta2_works(t: &Test, set: &str) {
    let volumes = t.volumes(set, 2).await;
    let group = group_as(t, V1BETA2, set).await;
    for member in t.ready_members(&group, 2).await {
        assert_eq!(member["metadata"]["ownerReferences"][0]["apiVersion"], V1BETA2);
    }
    group.remove().await;
    t.nothing_left(&Vec::from_iter(&volumes)).await;
}

async fn upstreams_v8_2_crds_are_too_old(t: Test) -> Result<()> {
    for mode in [Mode::Direct, Mode::Pair] {
        assert_singles_only(&t, &t.deploy().mode(mode).groups(true).start().await?, "v1beta").await;
    }
    Ok(())
}

async fn without_rights(t: &Test, deploy: Builder<'_>) -> Result<(Proxy, Deployment)> {
    // Longhorn's role really has no right to groups. No standard role of a controller lacks it.
    let proxy = Proxy::start(&t.cluster).await?;
    proxy.rule(|request| request.resource.starts_with("volumegroup").then_some(Fault::Refuse(403)));
    let deploy = deploy.sidecar_account(Account::Longhorn);
    let mut system = deploy.clone().build().await?;
    system.controllers = vec![deploy.url(&proxy.url).controller().await?];
    system.restart().await?;
    Ok((proxy, system))
}

async fn a_forbidden_api_is_named_once(t: Test) -> Result<()> {
    let (_proxy, system) = without_rights(&t, t.deploy().groups(true)).await?;
    assert_singles_only(&t, &system, "forbid").await;
    Ok(())
}

async fn a_default_start_is_quiet_without_rights(t: Test) -> Result<()> {
    let (_proxy, system) = without_rights(&t, t.deploy()).await?;
    assert_quiet(&t, &system).await;
    Ok(())
}

async fn groups_are_on_by_default(t: Test) -> Result<()> {
    let _system = t.deploy().start().await?;
    t.volumes("db", 2).await;
    t.ready_members(&t.group("db").await, 2).await;
    Ok(())
}

async fn the_gate_turns_groups_off(t: Test) -> Result<()> {
    let volumes = t.volumes("db", 1).await;
    let group = t.group("db").await;
    let made = group.get().await;
    let _system = t.deploy().groups(false).start().await?;
    t.settled(&t.snapshot("single", &volumes[0]).await).await;

    assert_eq!(group.get().await, made);
    let mut requests = t.requests();
    requests.retain(|request| request.uri.contains("groupsnapshot."));
    assert!(requests.is_empty(), "{requests:#?}");
    Ok(())
}

async fn the_crds_go_and_come_back(t: Test) -> Result<()> {
    let system = t.deploy().groups(true).start().await?;
    system.controller().logged("group snapshots are on").await;
    for crd in t.api.list(kind::CRD, "").await.iter().filter(|crd| crd.name().starts_with("volumegroup")) {
        t.api.handle(crd).remove().await;
    }
    assert_singles_only(&t, &system, "crd").await;
    t.nothing_left(&[]).await;

    t.cluster.install_crds(Crds::Ours, true).await?;
    t.volumes("db", 2).await;
    t.ready_members(&t.group("db").await, 2).await;
    Ok(())
}

async fn while_it_is_not_known_a_groups_sources_stay_held(t: Test) -> Result<()> {
    let (proxy, system) = crate::faults::proxied(&t, t.deploy().groups(true)).await?;
    let volumes = t.volumes("db", 2).await;
    let cutting = t.driver.on(Rpc::CreateGroup, ANY, Act::Hang);
    let group = t.group("db").await;
    cutting.hit(1).await;

    system.kill();
    let outage = proxy.rule(|request| request.resource.starts_with("volumegroup").then_some(Fault::Refuse(503)));
    system.restart().await?;
    t.claims_are_known().await;
    // For longer than the former leader's writes can land, which would keep the finalizer on by itself.
    for _ in 0..40 {
        stays("the sources are held", async || volumes[0].get().await.has_finalizer(PVC_FINALIZER)).await;
    }

    outage.end();
    cutting.end();
    t.ready_members(&group, 2).await;
    volumes[0].loses_finalizer(PVC_FINALIZER).await;
    Ok(())
}
