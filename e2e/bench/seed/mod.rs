//! Fills a cluster with bound PVCs and settled snapshots, far faster than the API server could make them.
//!
//! One of each is made for real. The rest are copies of the bytes that the API server stored for those, managed fields
//! and all, written straight into etcd under other names and UIDs.

mod etcd;

use anyhow::{Result, ensure};
use etcd::{Entry, Etcd, TRANSACTION_LIMIT};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp, Unit};

use e2e::api::Method;
use e2e::deployment::scheduler;
use e2e::prelude::*;
use e2e::wait::{patience, within};

/// A copy's number takes the place of so many characters at the end of each name and UID. Lengths stay as they were,
/// so this works in protobuf as well as in JSON.
const DIGITS: usize = 6;

/// Gives the sandbox the PVCs `claim-000000` and up, which it returns, and the snapshots `stock-000000` and up, which
/// are of each PVC in turn. The driver knows the volumes, but of the snapshots only the first.
///
/// It needs a running [`Provisioner`] and no running controller. It restarts the API server, and stops
/// kube-controller-manager, which would take long to read so much.
pub async fn seed(cluster: &Cluster, sandbox: &Sandbox, claims: usize, snapshots: usize) -> Result<Vec<Handle>> {
    let range = 1..=10_usize.pow(DIGITS as u32);
    ensure!(range.contains(&claims) && range.contains(&snapshots), "the counts to seed must be within {range:?}");
    let pvc = sandbox.volume(&format!("claim-{:0DIGITS$}", 0)).await;
    let volume = sandbox.api.object(kind::PV, "", &pvc.handle).bound().await;
    let system = Deployment::builder(cluster, Mode::Direct, &[&sandbox.driver]).start().await?;
    let (snapshot, content) = sandbox.settled(&sandbox.snapshot(&format!("stock-{:0DIGITS$}", 0), &pvc).await).await;
    let claim = pvc.get().await;
    drop(system);
    cluster.controller_manager.kill();
    cluster.api_server.kill();

    let etcd = Etcd::new(cluster.etcd_port)?;
    let (namespace, group) = (&sandbox.namespace, "snapshot.storage.k8s.io");
    let of_claim = [claim.name(), claim.uid(), volume.uid()];
    let of_snapshot = [snapshot.name(), snapshot.uid(), content.uid(), content.text("/status/snapshotHandle")];
    for (key, count) in [
        (format!("persistentvolumeclaims/{namespace}/{}", claim.name()), claims),
        (format!("persistentvolumes/{}", volume.name()), claims),
        (format!("{group}/volumesnapshots/{namespace}/{}", snapshot.name()), snapshots),
        (format!("{group}/volumesnapshotcontents/{}", content.name()), snapshots),
    ] {
        multiply(&etcd, &key, count, claims, |bytes| Stencil::new(bytes, &of_claim, &of_snapshot)).await?;
    }
    cluster.restart_api_server().await?;
    wait_for_caches(&cluster.api).await?;

    let renumber = |text: &str, number| {
        String::from_utf8_lossy(&Stencil::new(text.into(), &of_claim, &[]).fill(number, 0)).into_owned()
    };
    (1..claims).for_each(|number| sandbox.driver.add_volume(&renumber(&pvc.handle, number), 1 << 30));
    Ok((0..claims).map(|number| sandbox.object(kind::PVC, &renumber(claim.name(), number))).collect())
}

/// Makes the object under `key` one of `count`, which are of so many `claims` in turn.
async fn multiply(etcd: &Etcd, key: &str, count: usize, claims: usize, cut: impl Fn(Vec<u8>) -> Stencil) -> Result<()> {
    let Entry { key, value } = etcd.get(&format!("/registry/{key}")).await?;
    let [key, value] = [key, value].map(cut);
    let copy = |number| Entry { key: key.fill(number % claims, number), value: value.fill(number % claims, number) };
    let numbers = Vec::from_iter(1..count);
    let batches = numbers.chunks(TRANSACTION_LIMIT).map(|batch| etcd.put_all(batch.iter().copied().map(copy)));
    stream::iter(Vec::from_iter(batches)).buffer_unordered(4).try_collect().await
}

/// After [`seed`], puts so many snapshots into the recycle bin, and returns when they all expire.
pub async fn seed_bin(cluster: &Cluster, sandbox: &Sandbox, count: usize, period: &str) -> Result<Timestamp> {
    let set_period = |period: Value| json!({"metadata": {"annotations": {"snapshot-controller/undelete-for": period}}});
    sandbox.class.patch(set_period(period.into())).await;
    let system = Deployment::builder(cluster, Mode::Direct, &[&sandbox.driver]).start().await?;
    let claim = sandbox.object(kind::PVC, &format!("claim-{:0DIGITS$}", 0));
    let handle = sandbox.snapshot(&format!("deleted-{:0DIGITS$}", 0), &claim).await;
    let (snapshot, content) = sandbox.settled(&handle).await;
    handle.remove().await;
    let content = cluster.api.handle(&content).get().await;
    let record: Value = serde_json::from_str(content.annotation("snapshot-controller/deleted").unwrap_or_default())?;
    drop(system);
    sandbox.class.patch(set_period(Value::Null)).await;
    cluster.api_server.kill();

    let own = [snapshot.name(), snapshot.uid(), content.uid(), content.text("/status/snapshotHandle")];
    let key = format!("snapshot.storage.k8s.io/volumesnapshotcontents/{}", content.name());
    multiply(&Etcd::new(cluster.etcd_port)?, &key, count, 1, |bytes| Stencil::new(bytes, &[], &own)).await?;
    cluster.restart_api_server().await?;
    wait_for_caches(&cluster.api).await?;
    Ok(record.text("/until").parse()?)
}

/// After [`seed`], gives each PVC of the sandbox a ready snapshot by `schedule` for each of so many past days. They have
/// no contents, and no finalizers, which no controller would remove.
pub async fn seed_history(cluster: &Cluster, sandbox: &Sandbox, schedule: &str, days: usize) -> Result<()> {
    let (claims, etcd) = (sandbox.list(kind::PVC).await, Etcd::new(cluster.etcd_port)?);
    let folder = format!("/registry/snapshot.storage.k8s.io/volumesnapshots/{}", sandbox.namespace);
    let original: Value = serde_json::from_slice(&etcd.get(&format!("{folder}/stock-{:0DIGITS$}", 0)).await?.value)?;
    cluster.api_server.kill();
    for day in 1..=days as i64 {
        let slot = Timestamp::now().round(Unit::Hour)? - SignedDuration::from_hours(24 * day);
        let copy = |claim: &Value| {
            let own = json!({"uid": format!("{day}-{}", claim.uid()), "creationTimestamp": slot, "finalizers": null});
            let metadata = merged(merged(original["metadata"].clone(), own), scheduler::marks(schedule, claim, slot));
            let mut copy =
                merged(original.clone(), json!({"spec": {"source": {"persistentVolumeClaimName": claim.name()}}}));
            (copy["metadata"], copy["status"]["creationTime"]) = (metadata, json!(slot));
            Entry { key: format!("{folder}/{}", copy.name()).into(), value: copy.to_string().into() }
        };
        for batch in claims.chunks(TRANSACTION_LIMIT) {
            etcd.put_all(batch.iter().map(copy)).await?;
        }
    }
    cluster.restart_api_server().await?;
    wait_for_caches(&cluster.api).await
}

/// The API server refuses such a list until it has read the kind into its cache.
async fn wait_for_caches(api: &Api) -> Result<()> {
    let filled = [kind::PVC, kind::PV, kind::CLASS, kind::SNAPSHOT, kind::CONTENT].map(async |kind| {
        let path = format!("{}?resourceVersion=0&labelSelector=absent", kind.path(""));
        within(10 * patience(), async || api.request(Method::GET, &path, None).await).await
    });
    Ok(try_join_all(filled).await.map(drop)?)
}

/// Bytes, with the places where a copy has the number of its claim and of its snapshot.
struct Stencil {
    bytes: Vec<u8>,
    places: [Vec<usize>; 2],
}

impl Stencil {
    fn new(bytes: Vec<u8>, of_claim: &[&str], of_snapshot: &[&str]) -> Self {
        let ends = |mark: &&str| {
            let starts = (0..bytes.len()).filter(|start| bytes[*start..].starts_with(mark.as_bytes()));
            Vec::from_iter(starts.map(|start| start + mark.len()))
        };
        let places = [of_claim, of_snapshot].map(|marks| marks.iter().flat_map(ends).collect());
        Self { bytes, places }
    }

    /// Number 0 is the original.
    fn fill(&self, claim: usize, snapshot: usize) -> Vec<u8> {
        let mut copy = self.bytes.clone();
        for (ends, number) in self.places.iter().zip([claim, snapshot]).filter(|(_, number)| *number > 0) {
            let digits = format!("{number:0DIGITS$}");
            ends.iter().for_each(|end| copy[end - DIGITS..*end].copy_from_slice(digits.as_bytes()));
        }
        copy
    }
}
