//! The test driver's calls for volumes, which only the real provisioner makes. Field numbers are those of CSI.

use std::sync::Arc;

use prost::Message;

use super::Core;
use super::grpc::{self, Reply, Request, Response, constant, unary};

const CONTROLLER_SERVICE: i32 = 1;

pub(super) async fn route(core: &Arc<Core>, request: Request) -> Response {
    match request.uri().path() {
        // A plugin's capabilities have the shape of a service's.
        "/csi.v1.Identity/GetPluginCapabilities" => {
            constant(request, csi::Capabilities::of([CONTROLLER_SERVICE])).await
        }
        "/csi.v1.Controller/CreateVolume" => unary(request, |it| create(core, it)).await,
        "/csi.v1.Controller/DeleteVolume" => unary(request, |it| delete(core, it)).await,
        _ => grpc::unimplemented(),
    }
}

async fn create(core: &Arc<Core>, request: CreateVolumeRequest) -> Reply<CreateVolumeResponse> {
    let CreateVolumeRequest { name, capacity_range, volume_content_source: source } = request;
    let size = capacity_range.unwrap_or_default().required_bytes;
    match source.as_ref().and_then(|source| source.snapshot.as_ref()) {
        Some(snapshot) => core.restore(&snapshot.snapshot_id, &name, size).await?,
        None => drop(core.state().backend.volumes.insert(name.clone(), size)),
    }
    Ok(CreateVolumeResponse { volume: Some(Volume { capacity_bytes: size, volume_id: name, content_source: source }) })
}

async fn delete(core: &Core, request: DeleteVolumeRequest) -> Reply<()> {
    core.state().backend.remove_volume(&request.volume_id);
    Ok(())
}

#[derive(Message)]
struct CreateVolumeRequest {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(message, optional, tag = 2)]
    capacity_range: Option<CapacityRange>,
    #[prost(message, optional, tag = 6)]
    volume_content_source: Option<VolumeContentSource>,
}

#[derive(Message)]
struct CapacityRange {
    #[prost(int64, tag = 1)]
    required_bytes: i64,
}

#[derive(Message)]
struct VolumeContentSource {
    #[prost(message, optional, tag = 1)]
    snapshot: Option<SnapshotSource>,
}

#[derive(Message)]
struct SnapshotSource {
    #[prost(string, tag = 1)]
    snapshot_id: String,
}

#[derive(Message)]
struct CreateVolumeResponse {
    #[prost(message, optional, tag = 1)]
    volume: Option<Volume>,
}

#[derive(Message)]
struct Volume {
    #[prost(int64, tag = 1)]
    capacity_bytes: i64,
    #[prost(string, tag = 2)]
    volume_id: String,
    #[prost(message, optional, tag = 4)]
    content_source: Option<VolumeContentSource>,
}

#[derive(Message)]
struct DeleteVolumeRequest {
    #[prost(string, tag = 1)]
    volume_id: String,
}
