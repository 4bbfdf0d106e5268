//! The test driver's side that faces the kubelet. A volume that a pod has used is a folder, mounted into the pod.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use prost::Message;
use tokio::net::UnixListener;
use tokio::task::JoinSet;
use tonic::Status;

use super::grpc::{self, Reply, Request, Response, Router, constant, unary};
use super::{Core, Driver};
use crate::command::Run;

/// Serves until it is dropped.
pub struct NodePlugin {
    _server: JoinSet<()>,
}

#[derive(Clone)]
struct Service {
    core: Arc<Core>,
    node: String,
    endpoint: String,
}

impl NodePlugin {
    /// `socket` belongs in the folder where the kubelet looks for plugins. The kubelet is sent on to `endpoint` for
    /// mounts, which is that same socket unless another program serves them.
    pub fn start(driver: &Driver, node: &str, socket: &Path, endpoint: &Path) -> Result<Self> {
        let service =
            Service { core: driver.core.clone(), node: node.into(), endpoint: endpoint.display().to_string() };
        let server = grpc::serve(UnixListener::bind(socket)?, move |_| service.clone());
        Ok(Self { _server: JoinSet::from_iter([server]) })
    }
}

impl Router for Service {
    async fn route(self, request: Request) -> Response {
        match request.uri().path() {
            "/pluginregistration.Registration/GetInfo" => {
                let info = PluginInfo {
                    r#type: "CSIPlugin".into(),
                    name: self.core.name.clone(),
                    endpoint: self.endpoint,
                    supported_versions: vec!["1.0.0".into()],
                };
                constant(request, info).await
            }
            "/pluginregistration.Registration/NotifyRegistrationStatus" | "/csi.v1.Node/NodeGetCapabilities" => {
                constant(request, ()).await
            }
            "/csi.v1.Node/NodeGetInfo" => constant(request, NodeGetInfoResponse { node_id: self.node }).await,
            "/csi.v1.Node/NodePublishVolume" => unary(request, |it| self.publish(it)).await,
            "/csi.v1.Node/NodeUnpublishVolume" => unary(request, |it| self.unpublish(it)).await,
            _ => grpc::unimplemented(),
        }
    }
}

impl Service {
    async fn publish(&self, request: NodePublishVolumeRequest) -> Reply<()> {
        let NodePublishVolumeRequest { volume_id, target_path, volume_capability, readonly } = request;
        if volume_capability.is_some_and(|capability| capability.block.is_some()) {
            return Err(Status::invalid_argument("a block volume would take a loop device from the whole machine"));
        }
        let folder = {
            let backend = &self.core.state().backend;
            backend.copies.get(&volume_id).map(|copy| copy.allows_attach(&volume_id)).transpose()?;
            backend.size_of(&volume_id).map(|_| backend.volume_file(&volume_id))?
        };
        if !folder.exists() {
            fs::create_dir(&folder)?;
            fs::set_permissions(&folder, fs::Permissions::from_mode(0o777))?;
        }
        if !is_mounted(&target_path) {
            let options = if readonly { "--options=bind,ro" } else { "--options=bind" };
            run(Command::new("mount").args(["--mkdir", options]).arg(folder).arg(target_path))?;
        }
        Ok(())
    }

    async fn unpublish(&self, request: NodeUnpublishVolumeRequest) -> Reply<()> {
        let target = request.target_path;
        if is_mounted(&target) {
            run(Command::new("umount").arg(&target))?;
            fs::remove_dir(target)?;
        }
        Ok(())
    }
}

fn is_mounted(path: &str) -> bool {
    Command::new("mountpoint").arg(path).succeeds().is_ok()
}

fn run(command: &mut Command) -> Result<(), Status> {
    command.succeeds().map(drop).map_err(|error| Status::internal(format!("{error:#}")))
}

/// The kubelet's own message. The others are those of CSI.
#[derive(Clone, Message)]
struct PluginInfo {
    #[prost(string, tag = 1)]
    r#type: String,
    #[prost(string, tag = 2)]
    name: String,
    #[prost(string, tag = 3)]
    endpoint: String,
    #[prost(string, repeated, tag = 4)]
    supported_versions: Vec<String>,
}

#[derive(Clone, Message)]
struct NodeGetInfoResponse {
    #[prost(string, tag = 1)]
    node_id: String,
}

#[derive(Message)]
struct NodePublishVolumeRequest {
    #[prost(string, tag = 1)]
    volume_id: String,
    #[prost(string, tag = 4)]
    target_path: String,
    #[prost(message, optional, tag = 5)]
    volume_capability: Option<VolumeCapability>,
    #[prost(bool, tag = 6)]
    readonly: bool,
}

#[derive(Message)]
struct VolumeCapability {
    #[prost(message, optional, tag = 1)]
    block: Option<()>,
}

#[derive(Message)]
struct NodeUnpublishVolumeRequest {
    #[prost(string, tag = 2)]
    target_path: String,
}
