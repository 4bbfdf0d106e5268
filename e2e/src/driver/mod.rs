//! A CSI driver for tests: real gRPC on a Unix socket, volumes that are files, a ledger, and scripted faults.

mod backend;
mod grpc;
mod longhorn;
mod node;
mod script;
mod service;
mod volumes;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use anyhow::Result;
use backend::Backend;
pub use backend::{Group, Snapshot};
use longhorn::copies::Objects;
pub use node::NodePlugin;
use script::Script;
pub use script::{Act, Rule};
use tempfile::TempDir;
use tokio::net::UnixListener;
use tokio::task::JoinSet;
use tonic::{Code, Status};

use crate::cluster::Cluster;
use crate::names::DRIVER_LEASE_PREFIX;
use crate::wait::until;

/// The key that matches every call and every snapshot.
pub const ANY: &str = "*";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Profile {
    /// ListSnapshots and groups.
    Full,
    /// Only CreateSnapshot and DeleteSnapshot.
    Minimal,
    /// Minimal, with the parameters, handles and answers of `driver.longhorn.io`.
    Longhorn,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rpc {
    Create,
    Delete,
    List,
    CreateGroup,
    DeleteGroup,
    GetGroup,
    /// A CreateVolume from a snapshot, by the real provisioner or by its imitation.
    Restore,
    /// No call, but one try of the copy that Longhorn makes after it has answered a `Restore`.
    Copy,
}

/// One call, as the driver saw it.
#[derive(Clone, Debug)]
pub struct Call {
    pub rpc: Rpc,
    /// The id of the process at the other end of the connection.
    pub caller: u32,
    /// The CSI name. Calls by handle get it from the ledger, as they do `volumes`.
    pub name: String,
    pub volumes: Vec<String>,
    /// The handle asked about; empty in a create.
    pub id: String,
    pub parameters: HashMap<String, String>,
    pub secrets: HashMap<String, String>,
    pub started: Instant,
    /// The calls that were in flight when this one began, itself included.
    pub in_flight: usize,
    /// `None` while in flight, and `Cancelled` if the caller gave up.
    pub outcome: Option<Code>,
}

/// Clones share one driver, which stops when the last is dropped.
#[derive(Clone)]
pub struct Driver {
    core: Arc<Core>,
    server: Arc<Mutex<JoinSet<()>>>,
}

struct Core {
    name: String,
    profile: Profile,
    socket: PathBuf,
    state: Mutex<State>,
    /// Only Longhorn has any.
    objects: Option<Objects>,
    _folder: TempDir,
}

struct State {
    backend: Backend,
    script: Script,
    calls: Vec<Call>,
    in_flight: usize,
    serves_groups: bool,
}

impl Core {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    async fn restore(self: &Arc<Self>, snapshot: &str, volume: &str, size: i64) -> Result<(), Status> {
        let call = Call { id: snapshot.into(), ..Call::new(Rpc::Restore, std::process::id()) };
        if self.profile == Profile::Longhorn && !snapshot.starts_with("bi://") {
            return self.restore_later(call, volume, size).await;
        }
        self.run(call, |backend| backend.restore(snapshot, volume, size)).await
    }
}

impl Driver {
    pub const NAME: &str = "test.csi.example.com";
    pub const LONGHORN: &str = "driver.longhorn.io";

    /// Starts serving, with its socket and files in the cluster's temporary folder.
    pub fn start(cluster: &Cluster, name: &str, profile: Profile) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("csi").tempdir_in(cluster.file(""))?;
        let backend = Backend::new(folder.path());
        let state = Mutex::new(State {
            backend,
            script: Script::default(),
            calls: Vec::new(),
            in_flight: 0,
            serves_groups: profile == Profile::Full,
        });
        let (socket, objects) = (folder.path().join("csi.sock"), Objects::new(&cluster.api));
        let objects = (profile == Profile::Longhorn).then_some(objects);
        let core = Core { name: name.into(), profile, socket, state, objects, _folder: folder };
        let driver = Self { core: Arc::new(core), server: Arc::default() };
        driver.restart()?;
        Ok(driver)
    }

    /// Makes the cluster serve the driver's own volume objects, if it has any.
    pub async fn install(&self) -> Result<()> {
        match &self.core.objects {
            Some(objects) => objects.install().await,
            None => Ok(()),
        }
    }

    /// Brings those up to date, after a volume was added or removed.
    pub async fn publish(&self) -> Result<()> {
        Ok(self.core.publish().await?)
    }

    /// Cuts every connection and removes the socket. The backend keeps what it holds.
    pub fn stop(&self) {
        *self.server.lock().unwrap() = JoinSet::new();
        let _ = std::fs::remove_file(self.socket());
    }

    pub fn restart(&self) -> Result<()> {
        self.stop();
        let listener = UnixListener::bind(self.socket())?;
        self.server.lock().unwrap().spawn(service::serve(self.core.clone(), listener));
        Ok(())
    }

    /// Restarts it with groups, as `csi.volumeGroupSnapshotEnabled` does from Longhorn 1.13 on.
    pub fn enable_groups(&self) -> Result<()> {
        self.core.state().serves_groups = true;
        self.restart()
    }

    pub fn serves_groups(&self) -> bool {
        self.core.state().serves_groups
    }

    pub fn name(&self) -> &str {
        &self.core.name
    }

    pub fn profile(&self) -> Profile {
        self.core.profile
    }

    pub fn socket(&self) -> &Path {
        &self.core.socket
    }

    /// The name of the lease that its sidecar takes.
    pub fn lease(&self) -> String {
        format!("{DRIVER_LEASE_PREFIX}{}", self.name().replace('.', "-"))
    }

    /// Scripts calls of `rpc` about `key`: a volume handle, a CSI name, a snapshot or group handle, or [`ANY`].
    /// The rule lasts until [`Rule::end`]. Every rule that matches a call applies, in the order given.
    pub fn on(&self, rpc: Rpc, key: &str, act: Act) -> Rule {
        self.on_next(usize::MAX, rpc, key, act)
    }

    /// As [`Driver::on`], for so many calls.
    pub fn on_next(&self, calls: usize, rpc: Rpc, key: &str, act: Act) -> Rule {
        self.core.state().script.add(Some(rpc), key, act, calls)
    }

    /// Every answer about `key` says "not ready", whatever the call.
    pub fn keep_unready(&self, key: &str) -> Rule {
        self.core.state().script.add(None, key, Act::Unready, usize::MAX)
    }

    /// The calls of `rpc` about `key` so far, oldest first.
    pub fn calls(&self, rpc: Rpc, key: &str) -> Vec<Call> {
        self.core.state().calls.iter().filter(|call| call.rpc == rpc && call.is_about(key)).cloned().collect()
    }

    pub fn all_calls(&self) -> Vec<Call> {
        self.core.state().calls.clone()
    }

    /// Waits until at least `count` such calls have begun.
    pub async fn called(&self, count: usize, rpc: Rpc, key: &str) -> Vec<Call> {
        until(&format!("{count} {rpc:?} calls about {key}"), || self.calls(rpc, key).len() >= count).await;
        self.calls(rpc, key)
    }

    /// What the backend holds of `key`: a volume handle, a CSI name, a snapshot or group handle, or [`ANY`].
    pub fn snapshots(&self, key: &str) -> Vec<Snapshot> {
        self.core.state().backend.snapshots.values().filter(|snapshot| snapshot.is_about(key)).cloned().collect()
    }

    /// What the backend held of `key` and has deleted.
    pub fn deleted(&self, key: &str) -> Vec<Snapshot> {
        self.core.state().backend.deleted.iter().filter(|snapshot| snapshot.is_about(key)).cloned().collect()
    }

    pub fn groups(&self) -> Vec<Group> {
        self.core.state().backend.groups.values().cloned().collect()
    }

    /// Makes an empty volume. Its file appears with the first write.
    pub fn add_volume(&self, handle: &str, size: i64) {
        self.core.state().backend.volumes.insert(handle.into(), size);
    }

    pub fn remove_volume(&self, handle: &str) {
        self.core.state().backend.remove_volume(handle);
    }

    pub fn volume_file(&self, handle: &str) -> PathBuf {
        self.core.state().backend.volume_file(handle)
    }

    /// Cuts a snapshot behind Kubernetes's back, for an import, and returns its handle.
    pub fn add_snapshot(&self, volume: &str) -> String {
        self.add_named_snapshot(&format!("manual-{:x}", fastrand::u64(..)), volume)
    }

    /// The same under a CSI name, as another cluster's call would.
    pub fn add_named_snapshot(&self, name: &str, volume: &str) -> String {
        let id = (self.profile() == Profile::Longhorn).then(|| format!("snap://{volume}/{name}"));
        self.core.state().backend.cut(name, volume, id, "").expect("the volume exists").id.clone()
    }

    /// Deletes a snapshot behind Kubernetes's back.
    pub fn lose_snapshot(&self, handle: &str) {
        self.core.state().backend.delete(handle).expect("it is in no group");
    }

    /// Leaves a snapshot with no data, though it still restores.
    pub fn empty_snapshot(&self, handle: &str) {
        self.snapshots(handle).iter().for_each(Snapshot::empty);
    }

    /// Gives a snapshot another handle, as ceph-csi has done between two answers, and returns that.
    pub fn rename_snapshot(&self, handle: &str) -> String {
        self.core.state().backend.rename(handle)
    }

    /// Makes the next create call for the snapshot's name cut another, and keeps this one.
    pub fn forget_name(&self, handle: &str) {
        self.core.state().backend.forget_name(handle);
    }

    /// Cuts a group behind Kubernetes's back, for an import.
    pub fn add_group(&self, volumes: &[String]) -> Group {
        let name = format!("manual-{:x}", fastrand::u64(..));
        self.core.state().backend.cut_group(&name, volumes).expect("the volumes exist")
    }

    /// Makes a volume from a snapshot. Longhorn's gets its bytes later: see [`Rpc::Copy`].
    pub async fn restore(&self, snapshot: &str, volume: &str, size: i64) -> Result<(), Status> {
        self.core.restore(snapshot, volume, size).await
    }

    /// The restores that began while their source was there, and failed because it was deleted under them.
    pub fn restores_cut_off(&self) -> Vec<Call> {
        let mut restores = [Rpc::Restore, Rpc::Copy].map(|rpc| self.calls(rpc, ANY)).concat();
        restores
            .retain(|call| (call.rpc == Rpc::Copy || !call.volumes.is_empty()) && call.outcome == Some(Code::NotFound));
        restores
    }
}

impl Call {
    fn new(rpc: Rpc, caller: u32) -> Self {
        Self {
            rpc,
            caller,
            name: String::new(),
            volumes: Vec::new(),
            id: String::new(),
            parameters: HashMap::new(),
            secrets: HashMap::new(),
            started: Instant::now(),
            in_flight: 0,
            outcome: None,
        }
    }

    pub fn is_about(&self, key: &str) -> bool {
        key == ANY || key == self.name || key == self.id || self.volumes.iter().any(|volume| volume == key)
    }
}
