//! Longhorn answers CreateVolume at once and copies afterwards. Only its own volume objects tell how that goes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use serde_json::{Value, json};
use tonic::Status;

use crate::api::{Api, kind, merged};
use crate::driver::backend::Backend;
use crate::driver::{Call, Core, Rpc};
use crate::sandbox::manifest;
use crate::wait::{patience, within};

pub const NAMESPACE: &str = "longhorn-system";
const CLONE_ATTEMPTS: u32 = 10;
/// The real one waits 30 s, and twice as long each time.
const RETRY: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct Copy {
    /// The handle of the snapshot that it reads.
    pub source: String,
    pub is_done: bool,
    pub failures: u32,
}

impl Copy {
    fn is_clone(&self) -> bool {
        self.source.starts_with("snap://")
    }

    fn is_given_up(&self) -> bool {
        self.failures >= if self.is_clone() { CLONE_ATTEMPTS } else { 1 }
    }

    /// What an attach answers.
    pub fn allows_attach(&self, volume: &str) -> Result<(), Status> {
        let why = match (self.is_done, self.is_clone()) {
            (true, _) => return Ok(()),
            (_, true) => "volume request cloning data but has not finished copying data",
            _ if self.is_given_up() => "volume is faulted",
            _ => "volume requires restoration",
        };
        Err(Status::aborted(format!("volume {volume} is not ready for workloads: {why}")))
    }

    fn fields(&self) -> Value {
        if self.is_clone() {
            let state =
                if self.is_done { "completed" } else { ["initiated", "failed"][usize::from(self.failures > 0)] };
            let status = json!({"cloneStatus": {"state": state, "attemptCount": self.failures.max(1)}});
            return json!({"spec": {"dataSource": self.source}, "status": status});
        }
        let (volume, backup) = self.source.trim_start_matches("bak://").split_once('/').unwrap_or_default();
        json!({
            "spec": {"fromBackup": format!("s3://backups@us-east-1/?backup={backup}&volume={volume}")},
            "status": {
                "restoreInitiated": true,
                "restoreRequired": !self.is_done,
                "robustness": if self.is_given_up() { "faulted" } else { "unknown" },
            },
        })
    }
}

/// The volume objects, as they were last written.
pub struct Objects {
    api: Api,
    written: tokio::sync::Mutex<BTreeMap<String, Value>>,
}

impl Objects {
    pub fn new(api: &Api) -> Self {
        Self { api: api.clone(), written: Default::default() }
    }

    pub async fn install(&self) -> Result<()> {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let spec = json!({"spec": {
            "group": "longhorn.io",
            "scope": "Namespaced",
            "names": {"kind": "Volume", "plural": "volumes"},
            "versions": [{"name": "v1beta2", "served": true, "storage": true, "schema": schema}],
        }});
        self.api.apply(&merged(manifest(kind::CRD, "", "volumes.longhorn.io"), spec)).await?;
        self.api.apply(&manifest(kind::NAMESPACE, "", NAMESPACE)).await?;
        let served = within(patience(), async || self.api.try_list(kind::LONGHORN_VOLUME, "").await).await;
        served.map(drop).map_err(|error| anyhow!("Longhorn's volumes are not served: {error}"))
    }
}

impl Core {
    /// Brings the volume objects up to date.
    pub(in crate::driver) async fn publish(&self) -> Result<(), crate::api::Error> {
        let Some(Objects { api, written }) = &self.objects else { return Ok(()) };
        let mut written = written.lock().await;
        let fields = |backend: &Backend, volume: &String| backend.copies.get(volume).map_or(json!({}), Copy::fields);
        let wanted: BTreeMap<_, _> = {
            let backend = &self.state().backend;
            backend.volumes.keys().map(|volume| (volume.clone(), fields(backend, volume))).collect()
        };
        for gone in Vec::from_iter(written.keys().filter(|volume| !wanted.contains_key(*volume)).cloned()) {
            api.object(kind::LONGHORN_VOLUME, NAMESPACE, &gone).try_delete().await?;
            written.remove(&gone);
        }
        for (volume, fields) in wanted {
            if written.get(&volume) != Some(&fields) {
                api.apply(&merged(manifest(kind::LONGHORN_VOLUME, NAMESPACE, &volume), fields.clone())).await?;
                written.insert(volume, fields);
            }
        }
        Ok(())
    }

    /// Makes the volume, which stays empty until the call [`Rpc::Copy`] that this starts has succeeded.
    pub(in crate::driver) async fn restore_later(
        self: &Arc<Self>,
        call: Call,
        volume: &str,
        size: i64,
    ) -> Result<(), Status> {
        let (source, mut is_new) = (call.id.clone(), false);
        let begin = |backend: &mut Backend| {
            if !backend.snapshots.contains_key(&source) {
                return Err(super::missing_source(&source));
            }
            is_new = backend.volumes.insert(volume.into(), size).is_none();
            backend.copies.entry(volume.into()).or_insert(Copy { source: source.clone(), is_done: false, failures: 0 });
            Ok(())
        };
        let answer = self.run(call, begin).await;
        if is_new {
            tokio::spawn(self.clone().copy(source, volume.into(), size));
        }
        self.publish().await.map_err(|error| Status::internal(error.to_string())).and(answer)
    }

    async fn copy(self: Arc<Self>, source: String, volume: String, size: i64) {
        loop {
            let call = Call { id: source.clone(), ..Call::new(Rpc::Copy, std::process::id()) };
            let work = |backend: &mut Backend| match backend.copies.contains_key(&volume) {
                true => backend.restore(&source, &volume, size),
                false => Err(Status::cancelled("the volume was deleted")),
            };
            let is_done = self.run(call, work).await.is_ok();
            let goes_on = self.state().backend.copies.get_mut(&volume).is_some_and(|copy| {
                (copy.is_done, copy.failures) = (is_done, copy.failures + u32::from(!is_done));
                !is_done && !copy.is_given_up()
            });
            // The API server may be away for a while.
            let start = Instant::now();
            while self.publish().await.is_err() && start.elapsed() < patience() {
                tokio::time::sleep(RETRY).await;
            }
            if !goes_on {
                return;
            }
            tokio::time::sleep(RETRY).await;
        }
    }
}
