//! The least that any controller must ask of the API server before a snapshot is ready.
//!
//! It hears of the snapshot from the reply to its create, and has no driver to call and nothing to tidy.

use anyhow::Result;
use futures::future::try_join_all;
use jiff::Timestamp;
use tokio::sync::Semaphore;

use e2e::api::Method;
use e2e::prelude::*;
use e2e::sandbox::manifest;

/// Enough to keep the API server busy.
const SNAPSHOTS_AT_ONCE: usize = 16;

pub struct Floor {
    /// A service account, so that its requests are authorised and audited like a controller's.
    api: Api,
    places: Semaphore,
}

impl Floor {
    pub async fn new(cluster: &Cluster) -> Result<Self> {
        Ok(Self { api: cluster.api_as(Account::Direct).await?, places: Semaphore::new(SNAPSHOTS_AT_ONCE) })
    }

    /// What a controller must read at its start: each kind in one piece from the server's cache. Nothing is decoded.
    pub async fn list(&self) -> Result<()> {
        let paths =
            [kind::SNAPSHOT, kind::CONTENT, kind::PVC, kind::PV].map(|kind| kind.path("") + "?resourceVersion=0");
        Ok(try_join_all(paths.iter().map(|path| self.api.drain(path))).await.map(drop)?)
    }

    /// Five writes, of which the first two go together.
    pub async fn make_ready(&self, snapshot: &Value, mut claim: Value) -> Result<()> {
        let _place = self.places.acquire().await?;
        let (snapshot_path, content) = (self.api.handle(snapshot).path, self.content(snapshot));
        let (claim_path, now) = (self.api.handle(&claim).path, Timestamp::now());
        claim["metadata"]["finalizers"] = claim.finalizers().into_iter().chain([PVC_FINALIZER]).collect();
        let protect = json!({"metadata": {"finalizers": [SOURCE_FINALIZER, BOUND_FINALIZER]}});
        tokio::try_join!(
            self.api.request(Method::PATCH, &snapshot_path, Some(&protect)),
            self.api.request(Method::PUT, &claim_path, Some(&claim)),
        )?;

        let fields = json!({
            "metadata": {"finalizers": [CONTENT_FINALIZER]},
            "spec": {
                "driver": Driver::NAME,
                "deletionPolicy": "Delete",
                "source": {"volumeHandle": claim["spec"]["volumeName"]},
                "volumeSnapshotClassName": snapshot["spec"]["volumeSnapshotClassName"],
                "volumeSnapshotRef": {"namespace": snapshot.namespace(), "name": snapshot.name(), "uid": snapshot.uid()},
            },
        });
        self.api.try_create(&merged(manifest(kind::CONTENT, "", &content.name), fields)).await?;

        let cut = json!({"snapshotHandle": snapshot.uid(), "creationTime": i64::try_from(now.as_nanosecond())?, "restoreSize": 1 << 30});
        let bound = json!({"boundVolumeSnapshotContentName": content.name, "creationTime": format!("{now:.0}"), "restoreSize": "1Gi"});
        for (path, mut status) in [(content.path, cut), (snapshot_path, bound)] {
            status["readyToUse"] = true.into();
            self.api.request(Method::PATCH, &format!("{path}/status"), Some(&json!({"status": status}))).await?;
        }
        Ok(())
    }

    /// Lets a deleted snapshot go. This is not timed.
    pub async fn release(&self, snapshot: &Value) -> Result<()> {
        let content = self.content(snapshot);
        content.try_delete().await?;
        for path in [content.path, self.api.handle(snapshot).path] {
            self.api.request(Method::PATCH, &path, Some(&json!({"metadata": {"finalizers": null}}))).await?;
        }
        Ok(())
    }

    fn content(&self, snapshot: &Value) -> Handle {
        self.api.object(kind::CONTENT, "", &format!("snapcontent-{}", snapshot.uid()))
    }
}
