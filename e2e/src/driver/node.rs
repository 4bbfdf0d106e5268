//! The test driver's side that faces the kubelet. A volume that a pod has used is a folder, mounted into the pod.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use tokio::net::UnixListener;
use tokio::task::JoinSet;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use super::{Core, Driver};
use crate::command::Run;

#[allow(clippy::all)]
mod csi {
    tonic::include_proto!("node/csi.v1");
}

#[allow(clippy::all)]
mod registration {
    tonic::include_proto!("node/pluginregistration");
}

use csi::node_server::{Node, NodeServer};
use csi::{NodeInfo, NodePublishVolumeRequest, NodeUnpublishVolumeRequest, Nothing};
use registration::registration_server::{Registration, RegistrationServer};

type Reply<T> = Result<Response<T>, Status>;

/// Serves until it is dropped.
pub struct NodePlugin {
    _server: JoinSet<Result<(), tonic::transport::Error>>,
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
        let routes = Server::builder().add_service(RegistrationServer::new(service.clone()));
        let connections = UnixListenerStream::new(UnixListener::bind(socket)?);
        let server = routes.add_service(NodeServer::new(service)).serve_with_incoming(connections);
        Ok(Self { _server: JoinSet::from_iter([server]) })
    }
}

#[tonic::async_trait]
impl Registration for Service {
    async fn get_info(&self, _: Request<registration::Nothing>) -> Reply<registration::PluginInfo> {
        Ok(Response::new(registration::PluginInfo {
            r#type: "CSIPlugin".into(),
            name: self.core.name.clone(),
            endpoint: self.endpoint.clone(),
            supported_versions: vec!["1.0.0".into()],
        }))
    }

    async fn notify_registration_status(&self, _: Request<registration::Nothing>) -> Reply<registration::Nothing> {
        Ok(registration::Nothing {}.into())
    }
}

#[tonic::async_trait]
impl Node for Service {
    async fn node_get_info(&self, _: Request<Nothing>) -> Reply<NodeInfo> {
        Ok(NodeInfo { node_id: self.node.clone() }.into())
    }

    async fn node_get_capabilities(&self, _: Request<Nothing>) -> Reply<Nothing> {
        Ok(Nothing {}.into())
    }

    async fn node_publish_volume(&self, request: Request<NodePublishVolumeRequest>) -> Reply<Nothing> {
        let NodePublishVolumeRequest { volume_id, target_path, volume_capability, readonly } = request.into_inner();
        if volume_capability.is_some_and(|capability| capability.block.is_some()) {
            return Err(Status::invalid_argument("a block volume would take a loop device from the whole machine"));
        }
        let folder = {
            let backend = &self.core.state().backend;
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
        Ok(Nothing {}.into())
    }

    async fn node_unpublish_volume(&self, request: Request<NodeUnpublishVolumeRequest>) -> Reply<Nothing> {
        let target = request.into_inner().target_path;
        if is_mounted(&target) {
            run(Command::new("umount").arg(&target))?;
            fs::remove_dir(target)?;
        }
        Ok(Nothing {}.into())
    }
}

fn is_mounted(path: &str) -> bool {
    Command::new("mountpoint").arg(path).succeeds().is_ok()
}

fn run(command: &mut Command) -> Result<(), Status> {
    command.succeeds().map(drop).map_err(|error| Status::internal(format!("{error:#}")))
}
