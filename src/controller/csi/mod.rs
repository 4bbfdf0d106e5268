//! Calls to a CSI driver, and what their answers mean.

mod connection;
mod secrets;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use csi::controller_service_capability::rpc::Type as Capability;
use csi::group_controller_service_capability::rpc::Type as GroupCapability;
use tonic::Code;

pub use self::connection::Closed;
use self::connection::{Connection, RpcError};
pub use self::secrets::Secrets;
use crate::metrics::Metrics;
use snapshot_core::api::decode::{nanoseconds, non_empty};
use snapshot_core::api::text::some_of;
use snapshot_core::api::{Family, List, Member, Text, Timestamp};
use snapshot_core::plan::{Answer, Failure, Found, Rpc};

/// One connection to a driver that has told us who it is. A new connection may lead to another driver.
#[derive(Clone)]
pub struct Driver {
    pub name: Text,
    /// It has ListSnapshots.
    pub lists: bool,
    connection: Connection,
}

impl Driver {
    pub async fn connect(
        socket: &std::path::Path,
        timeout: Duration,
        metrics: Arc<Metrics>,
    ) -> anyhow::Result<(Driver, Closed)> {
        let (connection, closed) = Connection::open(socket, timeout, metrics).await?;
        let info = connection.call(csi::GetPluginInfoRequest {}).await.context("GetPluginInfo failed")?;
        let name = Text::from(info.name);
        ensure!(!name.is_empty(), "GetPluginInfo gave no name");
        let connection = connection.named(name.clone());
        let probe = connection.call(csi::ProbeRequest {}).await.context("Probe failed")?;
        ensure!(probe.ready != Some(false), "driver {name} says that it is not ready");

        let capabilities = connection.call(csi::ControllerGetCapabilitiesRequest {}).await;
        let capabilities = capabilities.context("ControllerGetCapabilities failed")?;
        if !capabilities.has(Capability::CreateDeleteSnapshot) {
            bail!("driver {name} lacks the capability CREATE_DELETE_SNAPSHOT; is this its controller's socket?");
        }
        Ok((Driver { name, lists: capabilities.has(Capability::ListSnapshots), connection }, closed))
    }

    pub async fn takes_groups(&self) -> bool {
        let reply = self.connection.call(csi::GroupControllerGetCapabilitiesRequest {}).await;
        reply.is_ok_and(|capabilities| capabilities.has(GroupCapability::CreateDeleteGetVolumeGroupSnapshot))
    }

    pub async fn call(&self, family: Family, rpc: &Rpc, secrets: &Secrets) -> Answer {
        let result = match family {
            Family::Single => self.call_single(rpc, secrets).await,
            Family::Group => self.call_group(rpc, secrets).await,
        };
        result.unwrap_or_else(|error| {
            let (noun, cause) = (family.noun(), secrets.redact(&error.to_string()));
            let text = match rpc {
                Rpc::Create { volumes, .. } => {
                    format!("failed to take {noun} of the volume {}: \"{cause}\"", some_of(volumes))
                }
                Rpc::Get { handle, .. } => format!("failed to look up {noun} {handle}: \"{cause}\""),
                Rpc::Delete { handle, .. } => format!("failed to delete {noun} {handle}: \"{cause}\""),
            };
            Answer::Failed(failure(&error), snapshot_core::api::text::fit(&text, 4096))
        })
    }

    async fn call_single(&self, rpc: &Rpc, secrets: &Secrets) -> Result<Answer, RpcError> {
        let secrets = secrets.reveal();
        Ok(match rpc {
            Rpc::Create { request, volumes } => {
                let request = csi::CreateSnapshotRequest {
                    name: request.name.to_string(),
                    source_volume_id: volumes.concat(),
                    parameters: request.parameters.clone().into_iter().collect(),
                    secrets,
                };
                let reply = self.connection.call(request).await?;
                // A snapshot that we asked for by itself is deleted by itself, whatever group the driver files it under.
                answer(reply.snapshot.and_then(|snapshot| Some(Found { group_handle: None, ..found(snapshot)? })))
            }
            Rpc::Get { handle, .. } => {
                let request = csi::ListSnapshotsRequest { snapshot_id: handle.to_string(), secrets };
                let reply = self.connection.call(request).await?;
                let entries: Vec<_> = reply.entries.into_iter().filter_map(|entry| found(entry.snapshot?)).collect();
                // A lone entry may spell the ID another way. Several come from a driver that ignores the filter.
                match entries.iter().find(|entry| entries.len() == 1 || entry.handle == *handle) {
                    Some(entry) => Answer::Found(Found { handle: handle.clone(), ..entry.clone() }),
                    None => {
                        Answer::Failed(Failure::Open, format!("can not find snapshot for snapshotID {handle}").into())
                    }
                }
            }
            Rpc::Delete { handle, .. } => {
                let request = csi::DeleteSnapshotRequest { snapshot_id: handle.to_string(), secrets };
                self.connection.call(request).await?;
                Answer::Deleted
            }
        })
    }

    async fn call_group(&self, rpc: &Rpc, secrets: &Secrets) -> Result<Answer, RpcError> {
        let (connection, secrets) = (&self.connection, secrets.reveal());
        let strings = |texts: &[Text]| texts.iter().map(Text::to_string).collect();
        let group = match rpc {
            Rpc::Create { request, volumes } => {
                let request = csi::CreateVolumeGroupSnapshotRequest {
                    name: request.name.to_string(),
                    source_volume_ids: strings(volumes),
                    parameters: request.parameters.clone().into_iter().collect(),
                    secrets,
                };
                connection.call(request).await?.group_snapshot
            }
            Rpc::Get { handle, members } => {
                let request = csi::GetVolumeGroupSnapshotRequest {
                    group_snapshot_id: handle.to_string(),
                    snapshot_ids: strings(members),
                    secrets,
                };
                connection
                    .call(request)
                    .await?
                    .group_snapshot
                    .map(|group| csi::VolumeGroupSnapshot { group_snapshot_id: handle.to_string(), ..group })
            }
            Rpc::Delete { handle, members } => {
                let request = csi::DeleteVolumeGroupSnapshotRequest {
                    group_snapshot_id: handle.to_string(),
                    snapshot_ids: strings(members),
                    secrets,
                };
                connection.call(request).await?;
                return Ok(Answer::Deleted);
            }
        };
        Ok(answer(group.and_then(found_group)))
    }
}

/// Only the driver can say that an operation is over, and some codes of its say the opposite.
fn failure(error: &RpcError) -> Failure {
    match error.code {
        Code::DeadlineExceeded => Failure::TimedOut,
        Code::Aborted => Failure::Aborted,
        Code::Cancelled | Code::Unavailable | Code::ResourceExhausted => Failure::Open,
        _ if error.is_from_driver => Failure::Final,
        _ => Failure::Open,
    }
}

fn answer(found: Option<Found>) -> Answer {
    found.map_or_else(
        || Answer::Failed(Failure::Open, "the driver reported success, but its answer has no snapshot or no ID".into()),
        Answer::Found,
    )
}

fn found(snapshot: csi::Snapshot) -> Option<Found> {
    Some(Found {
        handle: non_empty(Some(snapshot.snapshot_id.into()))?,
        ready: snapshot.ready_to_use,
        cut_at: time(snapshot.creation_time),
        size: Some(snapshot.size_bytes).filter(|size| *size > 0),
        group_handle: non_empty(Some(snapshot.group_snapshot_id.into())),
        members: List::default(),
    })
}

fn found_group(group: csi::VolumeGroupSnapshot) -> Option<Found> {
    let member = |snapshot: csi::Snapshot| {
        let volume = snapshot.source_volume_id.as_str().into();
        let Found { handle, ready, cut_at, size, .. } = found(snapshot)?;
        Some(Member { volume, handle, cut_at, size, ready })
    };
    let mut members: Vec<Member> = group.snapshots.into_iter().filter_map(member).collect();
    members.sort();
    let handle = non_empty(Some(group.group_snapshot_id.into()))?;
    Some(Found {
        handle,
        ready: group.ready_to_use,
        cut_at: time(group.creation_time),
        size: None,
        group_handle: None,
        members: List::from_iter(members),
    })
}

/// None also for a time that a content's status cannot hold.
fn time(time: Option<prost_types::Timestamp>) -> Option<Timestamp> {
    let time = time.filter(|time| time.seconds > 0)?;
    nanoseconds(time.seconds.checked_mul(1_000_000_000)?.checked_add(time.nanos.into())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_drivers_own_status_is_final() {
        let judge = |code, is_from_driver| failure(&RpcError { code, message: String::new(), is_from_driver });
        assert_eq!(judge(Code::Internal, true), Failure::Final);
        assert_eq!(judge(Code::Internal, false), Failure::Open);
        assert_eq!(judge(Code::Aborted, true), Failure::Aborted);
        assert_eq!(judge(Code::DeadlineExceeded, true), Failure::TimedOut);
    }

    #[test]
    fn times_that_status_cannot_hold_are_no_times() {
        for seconds in [0, -62_135_596_800, i64::MAX] {
            assert_eq!(time(Some(prost_types::Timestamp { seconds, nanos: 1 })), None);
        }
        assert_eq!(time(Some(prost_types::Timestamp { seconds: 2, nanos: 1 })), nanoseconds(2_000_000_001));
    }
}
