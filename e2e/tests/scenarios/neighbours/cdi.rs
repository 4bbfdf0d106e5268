//! KubeVirt CDI's smart clone, on Longhorn.

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        shared(clones_a_volume),
        shared(clones_ten_at_once).needs(Need::OurController),
        shared(is_cancelled_before_the_content_exists).needs(Need::OurController),
        shared(is_cancelled_during_the_create_call).needs(Need::OurController),
        shared(is_cancelled_before_readiness),
        shared(is_cancelled_during_the_restore),
    ]
}

struct Source {
    t: Sandbox,
    volume: Volume,
}

impl Source {
    async fn new(t: &Test) -> Self {
        let t = t.using(&t.longhorn).await;
        let volume = t.volume_with("golden", json!({"spec": {"volumeMode": "Block"}})).await;
        volume.write("disk image");
        Self { t, volume }
    }

    async fn snapshot(&self, target: &str) -> Handle {
        let owned = json!({"metadata": {"labels": {"cdi.kubevirt.io/OwnedByUID": target}}});
        self.t.snapshot_with(&format!("tmp-snapshot-{target}"), &self.volume, owned).await
    }

    /// CDI never reads `status.error` and never gives up, so a missing field hangs it.
    async fn claim(&self, target: &str, snapshot: &Handle) -> Handle {
        snapshot.until("to have a time", |now| now["status"]["creationTime"].is_string()).await;
        let size = snapshot.ready().await["status"]["restoreSize"].take();
        assert_eq!(size, "1Gi");
        let spec = json!({"spec": {"volumeMode": "Block", "resources": {"requests": {"storage": size}}}});
        self.t.restore_with(&format!("tmp-pvc-{target}"), snapshot, spec).await
    }

    /// In CDI's order, and without waiting.
    async fn clean_up(&self, target: &str) {
        self.t.object(kind::PVC, &format!("tmp-pvc-{target}")).delete().await;
        self.t.object(kind::SNAPSHOT, &format!("tmp-snapshot-{target}")).delete().await;
    }

    async fn clone_to(&self, target: &str) -> Volume {
        let claim = self.claim(target, &self.snapshot(target).await).await;
        let clone = self.t.bound(&claim).await;
        // CDI hands the volume to the target PVC.
        let retain = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}});
        self.t.api.object(kind::PV, "", &clone.handle).patch(retain).await;
        self.clean_up(target).await;
        clone
    }

    async fn is_left_as_it_was(&self) -> Result<()> {
        self.t.nothing_left(&[&self.volume]).await;
        stays("nothing comes back", async || {
            self.t.contents().await.is_empty() && self.t.driver.snapshots(&self.volume.handle).is_empty()
        })
        .await;
        Ok(())
    }
}

async fn clones_a_volume(t: Test) -> Result<()> {
    let source = Source::new(&t).await;
    let clone = source.clone_to("vm").await;
    source.is_left_as_it_was().await?;
    assert_eq!(clone.read(), "disk image");
    Ok(())
}

async fn clones_ten_at_once(t: Test) -> Result<()> {
    let source = Source::new(&t).await;
    let copying = t.longhorn.on(Rpc::Copy, &source.volume.handle, Act::Hang);
    let clones = join_all((0..10).map(async |vm| source.clone_to(&format!("vm{vm}")).await)).await;
    stays("the backend keeps them", async || t.longhorn.snapshots(&source.volume.handle).len() == 10).await;
    copying.end();
    source.is_left_as_it_was().await?;
    assert!(clones.iter().all(|clone| clone.read() == "disk image"));
    assert_eq!(t.longhorn.deleted(&source.volume.handle).len(), 10);
    Ok(())
}

async fn is_cancelled_before_the_content_exists(t: Test) -> Result<()> {
    let source = Source::new(&t).await;
    source.snapshot("vm").await.delete().await;
    source.is_left_as_it_was().await
}

async fn is_cancelled_during_the_create_call(t: Test) -> Result<()> {
    let source = Source::new(&t).await;
    let call = t.longhorn.on(Rpc::Create, &source.volume.handle, Act::HangAfter);
    let snapshot = source.snapshot("vm").await;
    call.hit(1).await;

    source.clean_up("vm").await;
    stays("the snapshot waits for the answer", async || snapshot.exists().await).await;
    assert!(source.volume.get().await.has_finalizer(PVC_FINALIZER));
    call.end();
    source.is_left_as_it_was().await
}

async fn is_cancelled_before_readiness(t: Test) -> Result<()> {
    let source = Source::new(&t).await;
    let upload = t.longhorn.keep_unready(&source.volume.handle);
    source.snapshot("vm").await.gains_finalizer(BOUND_FINALIZER).await;
    upload.hit(2).await;

    source.clean_up("vm").await;
    source.is_left_as_it_was().await
}

async fn is_cancelled_during_the_restore(t: Test) -> Result<()> {
    let source = Source::new(&t).await;
    let restore = t.longhorn.on(Rpc::Restore, &source.volume.handle, Act::Hang);
    let snapshot = source.snapshot("vm").await;
    source.claim("vm", &snapshot).await;
    restore.hit(1).await;

    source.clean_up("vm").await;
    if t.mode.has_our_controller() {
        // With the PVC gone, the provisioner's next sweep takes its finalizer off, and nothing else tells of the copy.
        let is_swept =
            async || !snapshot.try_get().await.unwrap().is_some_and(|now| now.has_finalizer(PROVISIONER_FINALIZER));
        let is_kept = || t.longhorn.snapshots(&source.volume.handle).len() == 1;
        stays("the backend keeps it until the sweep", async || is_kept() || is_swept().await).await;
    }
    restore.end();
    source.is_left_as_it_was().await
}
