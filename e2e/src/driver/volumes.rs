//! The test driver's calls for volumes, which only the real provisioner makes.

use std::sync::Arc;

use tonic::service::Routes;
use tonic::{Request, Response, Status};

use super::Core;

#[allow(clippy::all)]
mod csi {
    tonic::include_proto!("volumes/csi.v1");
}
use csi::controller_server::{Controller, ControllerServer};
use csi::identity_server::{Identity, IdentityServer};
use csi::*;

type Reply<T> = Result<Response<T>, Status>;

struct Service(Arc<Core>);

pub(super) fn routes(core: &Arc<Core>) -> Routes {
    Routes::new(IdentityServer::new(Service(core.clone()))).add_service(ControllerServer::new(Service(core.clone())))
}

pub(super) fn serves(path: &str) -> bool {
    path.ends_with("Volume") || path.ends_with("/GetPluginCapabilities")
}

#[tonic::async_trait]
impl Identity for Service {
    async fn get_plugin_capabilities(&self, _: Request<Empty>) -> Reply<PluginCapabilities> {
        const CONTROLLER_SERVICE: i32 = 1;
        let service = Some(plugin_capabilities::Service { r#type: CONTROLLER_SERVICE });
        Ok(PluginCapabilities { capabilities: vec![plugin_capabilities::Capability { service }] }.into())
    }
}

#[tonic::async_trait]
impl Controller for Service {
    async fn create_volume(&self, request: Request<CreateVolumeRequest>) -> Reply<CreateVolumeResponse> {
        let CreateVolumeRequest { name, capacity_range, volume_content_source: source } = request.into_inner();
        let size = capacity_range.unwrap_or_default().required_bytes;
        match source.as_ref().and_then(|source| source.snapshot.as_ref()) {
            Some(snapshot) => self.0.restore(&snapshot.snapshot_id, &name, size).await?,
            None => drop(self.0.state().backend.volumes.insert(name.clone(), size)),
        }
        let volume = create_volume_response::Volume { capacity_bytes: size, volume_id: name, content_source: source };
        Ok(CreateVolumeResponse { volume: Some(volume) }.into())
    }

    async fn delete_volume(&self, request: Request<DeleteVolumeRequest>) -> Reply<Empty> {
        self.0.state().backend.remove_volume(&request.into_inner().volume_id);
        Ok(Empty {}.into())
    }
}
