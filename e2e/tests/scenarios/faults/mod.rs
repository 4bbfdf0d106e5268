//! The promises under faults: of users, of the driver, of the API server, and of the machine.

mod admission;
mod api;
mod backlog;
mod connection;
mod driver;
mod etcd;
mod fairness;
mod leaks;
mod machine;
mod orphans;
mod soak;
mod stale;
mod waits;

use e2e::api::History;
use e2e::proxy::Proxy;

use crate::runner::*;

/// With these, no retry or resync comes within a test, so only a watch or a poll can explain progress.
pub const NO_RETRIES: [&str; 3] = ["--retry-interval-start=1h", "--retry-interval-max=1h", "--resync-period=24h"];

pub fn scenarios() -> Vec<Scenario> {
    // Those that wait longest come first, so that they overlap with the rest.
    let modules = [waits::scenarios, soak::scenarios, machine::scenarios, api::scenarios, leaks::scenarios];
    let modules = modules.into_iter().chain([driver::scenarios, orphans::scenarios, stale::scenarios]);
    let first = [backlog::scenarios, connection::scenarios, etcd::scenarios, admission::scenarios, fairness::scenarios];
    first.into_iter().chain(modules).flat_map(|scenarios| scenarios()).collect()
}

/// Starts the mode's processes behind a fault proxy.
pub async fn proxied(t: &Test, deploy: Builder<'_>) -> Result<(Proxy, Deployment)> {
    let proxy = Proxy::start(&t.cluster).await?;
    let system = deploy.url(&proxy.url).start().await?;
    Ok((proxy, system))
}

/// A volume, its settled snapshot, and that snapshot's content, all but the last named `name`.
async fn taken(t: &Sandbox, name: &str) -> (Volume, Handle, Handle) {
    let volume = t.volume(name).await;
    let snapshot = t.snapshot(name, &volume).await;
    let content = t.api.handle(&t.settled(&snapshot).await.1);
    (volume, snapshot, content)
}

fn policy(policy: &str) -> Value {
    json!({"spec": {"deletionPolicy": policy}})
}

/// Removes an object behind the controller's back. No running controller may see it meanwhile.
async fn force_away(object: &Handle) {
    object.patch(json!({"metadata": {"finalizers": null}})).await;
    object.remove().await;
}

/// Waits until the snapshot's owner can read `text`, in its status or in one of its events.
pub async fn owner_reads(snapshot: &Handle, text: &str) {
    eventually(&format!("{text:?} in the snapshot's namespace"), async || {
        let mut said: Vec<_> = snapshot.events().await.iter().map(|event| event.text("/message").to_owned()).collect();
        said.push(snapshot.get().await.error().into());
        if said.iter().any(|message| message.contains(text)) { Ok(()) } else { Err(said) }
    })
    .await;
}

async fn assert_never_failed(history: &History, object: &Value) {
    let versions = history.up_to(object).await;
    let errors: Vec<_> = versions.iter().map(Value::error).filter(|error| !error.is_empty()).collect();
    assert!(errors.is_empty(), "{errors:?}");
}

/// The backend has one snapshot of the volume, and was never asked to delete one.
fn assert_kept(t: &Test, volume: &Volume) {
    assert_eq!(t.driver.calls(Rpc::Delete, &volume.handle).len(), 0);
    assert_eq!(t.driver.snapshots(&volume.handle).len(), 1);
}
