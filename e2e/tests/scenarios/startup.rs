//! The wait for the CRDs, and running on upstream's.

use std::net::TcpListener;
use std::time::Instant;

use crate::runner::*;

const ONCE: &[Mode] = &[Mode::Direct];

pub fn scenarios() -> Vec<Scenario> {
    vec![
        exclusive(gives_up_on_missing_crds_or_picks_up_late_ones).fresh(Crds::None, false).only(ONCE),
        exclusive(names_a_missing_right).expects_denials().only(ONCE),
        exclusive(gives_up_on_a_silent_server).only(ONCE),
        exclusive(is_not_ready_until_its_cache_is_full).expects_denials().only(&[Mode::Pair]),
        exclusive(works_on_upstreams_v8_2_crds).fresh(Crds::Upstream("v8.2.0"), true).only(ONCE),
        exclusive(works_on_upstreams_v8_6_crds).fresh(Crds::Upstream("v8.6.0"), true).only(ONCE),
    ]
}

/// Runs a controller with a CRD wait of two seconds to its exit, and returns its last line.
async fn last_words(deploy: Builder<'_>) -> Result<String> {
    let controller = deploy.controller_flags(&["--retry-crd-interval-max=2s"]).controller().await?;
    let start = Instant::now();
    controller.start()?;
    assert_eq!(controller.exited().await.code(), Some(1));
    // The upper bound tells the flag from its default, and from any connection's timeout.
    assert!((2..25).contains(&start.elapsed().as_secs()), "it waited for {:?}", start.elapsed());
    Ok(controller.log().lines().last().unwrap_or_default().into())
}

async fn gives_up_on_missing_crds_or_picks_up_late_ones(t: Test) -> Result<()> {
    let words = last_words(t.deploy()).await?;
    for part in ["volumesnapshots", "volumesnapshotcontents", "volumesnapshotclasses", "CRD"] {
        assert!(words.contains(part), "{words}");
    }
    let requests = t.requests();
    assert!(requests.iter().all(|request| request.verb == "list" && request.uri.contains("limit=1")), "{requests:#?}");
    assert!(requests.len() < 60, "it did not back off: {} requests", requests.len());

    let system = t.deploy().controller_flags(&["--retry-crd-interval-max=10m"]).build().await?;
    system.controller().start()?;
    until("a first look", || t.requests().len() > requests.len()).await;
    assert_ne!(system.controller().http_get("/readyz").await?.0, 200);
    t.cluster.install_crds(Crds::Ours, false).await?;

    let t = t.using(&t.driver).await;
    t.snapshot("first", &*t.volume("data").await).await.ready().await;
    Ok(())
}

async fn names_a_missing_right(t: Test) -> Result<()> {
    let words = last_words(t.deploy().controller_account(Account::Nobody)).await?;
    assert!(words.contains("volumesnapshots") && words.to_lowercase().contains("forbid"), "{words}");
    assert!(words.contains("Role") || words.contains("RBAC"), "no remedy in {words}");
    Ok(())
}

async fn gives_up_on_a_silent_server(t: Test) -> Result<()> {
    // The kernel accepts connections for it, and nobody reads them.
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let words = last_words(t.deploy().url(&format!("https://{}", silent.local_addr()?))).await?;
    assert!(words.contains("API server"), "{words}");
    Ok(())
}

async fn is_not_ready_until_its_cache_is_full(t: Test) -> Result<()> {
    // This account may list snapshots, but no PVs or PVCs.
    let controller = t.deploy().controller_account(Account::Longhorn).controller().await?;
    controller.start()?;
    controller.logged("cannot list persistentvolume").await;
    stays("it is not ready", async || matches!(controller.http_get("/readyz").await, Ok((503, _)))).await;
    Ok(())
}

async fn works_on_upstreams_v8_2_crds(t: Test) -> Result<()> {
    works_in_both_modes(t).await
}

async fn works_on_upstreams_v8_6_crds(t: Test) -> Result<()> {
    works_in_both_modes(t).await
}

async fn works_in_both_modes(t: Test) -> Result<()> {
    for mode in [Mode::Direct, Mode::Pair] {
        let _system = t.deploy().mode(mode).start().await?;
        let volume = t.volume(mode.name()).await;
        volume.write("old");
        t.driver.on_next(1, Rpc::Create, &volume.handle, Act::fail(Code::Internal, "once"));
        let imported = t.import("imported", &t.driver.add_snapshot(&volume.handle), "Delete").await;
        for snapshot in [t.snapshot("dynamic", &volume).await, imported] {
            t.settled(&snapshot).await;
            assert_eq!(t.restore(&format!("{}-{}", mode.name(), snapshot.name), &snapshot).await.read(), "old");
            snapshot.delete().await;
        }
        t.nothing_left(&[&volume]).await;
    }
    Ok(())
}
