//! The test driver's gRPC services.

use std::sync::Arc;

use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::UnixListener;
use tokio::task::JoinSet;
use tonic::service::Routes;
use tonic::{Request, Response, Status};
use tower::ServiceExt;

use super::csi::controller_server::{Controller, ControllerServer};
use super::csi::group_controller_server::{GroupController, GroupControllerServer};
use super::csi::identity_server::{Identity, IdentityServer};
use super::csi::*;
use super::{Call, Core, Profile, Rpc, longhorn, volumes};

type Reply<T> = Result<Response<T>, Status>;

/// The services as one connection sees them.
#[derive(Clone)]
struct Service {
    core: Arc<Core>,
    caller: u32,
}

/// Dropping this future cuts its connections at once, as a driver's crash would.
pub(super) async fn serve(core: Arc<Core>, listener: UnixListener) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let caller = stream.peer_cred().ok().and_then(|peer| peer.pid()).unwrap_or_default().cast_unsigned();
        let service = Service { core: core.clone(), caller };
        let mut routes =
            Routes::new(IdentityServer::new(service.clone())).add_service(ControllerServer::new(service.clone()));
        if core.state().serves_groups {
            routes = routes.add_service(GroupControllerServer::new(service));
        }
        let for_volumes = volumes::routes(&core);
        let handler = hyper::service::service_fn(move |request: http::Request<_>| {
            if volumes::serves(request.uri().path()) { &for_volumes } else { &routes }.clone().oneshot(request)
        });
        let mut http = http2::Builder::new(TokioExecutor::new());
        connections.spawn(http.max_concurrent_streams(None).serve_connection(TokioIo::new(stream), handler));
        while connections.try_join_next().is_some() {}
    }
}

impl Service {
    fn call(&self, rpc: Rpc) -> Call {
        Call::new(rpc, self.caller)
    }
}

#[tonic::async_trait]
impl Identity for Service {
    async fn get_plugin_info(&self, _: Request<GetPluginInfoRequest>) -> Reply<GetPluginInfoResponse> {
        Ok(GetPluginInfoResponse { name: self.core.name.clone(), vendor_version: "1".into() }.into())
    }

    async fn probe(&self, _: Request<ProbeRequest>) -> Reply<ProbeResponse> {
        Ok(ProbeResponse { ready: (self.core.profile != Profile::Longhorn).then_some(true) }.into())
    }
}

#[tonic::async_trait]
impl Controller for Service {
    async fn controller_get_capabilities(
        &self,
        _: Request<ControllerGetCapabilitiesRequest>,
    ) -> Reply<ControllerGetCapabilitiesResponse> {
        use controller_service_capability::{Rpc, Type, rpc};
        // Real drivers also list capabilities that `proto/` leaves out.
        const CREATE_DELETE_VOLUME: i32 = 1;
        let mut kinds = vec![CREATE_DELETE_VOLUME, rpc::Type::CreateDeleteSnapshot.into()];
        if self.core.profile == Profile::Full {
            kinds.push(rpc::Type::ListSnapshots.into());
        }
        let capability = |kind| ControllerServiceCapability { r#type: Some(Type::Rpc(Rpc { r#type: kind })) };
        Ok(ControllerGetCapabilitiesResponse { capabilities: kinds.into_iter().map(capability).collect() }.into())
    }

    async fn create_snapshot(&self, request: Request<CreateSnapshotRequest>) -> Reply<CreateSnapshotResponse> {
        let CreateSnapshotRequest { source_volume_id: volume, name, secrets, parameters } = request.into_inner();
        let volumes = vec![volume.clone()];
        let call =
            Call { name: name.clone(), volumes, secrets, parameters: parameters.clone(), ..self.call(Rpc::Create) };
        let snapshot = self.core.run(call, |backend| match self.core.profile {
            Profile::Longhorn => longhorn::create(backend, &name, &volume, &parameters).map(Some),
            _ => Ok(Some(backend.cut(&name, &volume, None, "")?.message())),
        });
        Ok(CreateSnapshotResponse { snapshot: snapshot.await? }.into())
    }

    async fn delete_snapshot(&self, request: Request<DeleteSnapshotRequest>) -> Reply<DeleteSnapshotResponse> {
        let DeleteSnapshotRequest { snapshot_id: id, secrets } = request.into_inner();
        let call = Call { id: id.clone(), secrets, ..self.call(Rpc::Delete) };
        let deleted = self.core.run(call, |backend| match self.core.profile {
            Profile::Longhorn => longhorn::delete(backend, &id),
            _ => backend.delete(&id),
        });
        deleted.await.map(|()| DeleteSnapshotResponse {}.into())
    }

    async fn list_snapshots(&self, request: Request<ListSnapshotsRequest>) -> Reply<ListSnapshotsResponse> {
        let ListSnapshotsRequest { snapshot_id: id, secrets } = request.into_inner();
        let call = Call { id: id.clone(), secrets, ..self.call(Rpc::List) };
        let found = self.core.run(call, |backend| match self.core.profile {
            Profile::Full => Ok(backend.snapshots.get(&id).map(super::Snapshot::message)),
            _ => Err(Status::unimplemented("")),
        });
        let entry = found.await?.map(|snapshot| list_snapshots_response::Entry { snapshot: Some(snapshot) });
        Ok(ListSnapshotsResponse { entries: entry.into_iter().collect() }.into())
    }
}

#[tonic::async_trait]
impl GroupController for Service {
    async fn group_controller_get_capabilities(
        &self,
        _: Request<GroupControllerGetCapabilitiesRequest>,
    ) -> Reply<GroupControllerGetCapabilitiesResponse> {
        use group_controller_service_capability::{Rpc, Type, rpc};
        let groups = Type::Rpc(Rpc { r#type: rpc::Type::CreateDeleteGetVolumeGroupSnapshot.into() });
        let capabilities = vec![GroupControllerServiceCapability { r#type: Some(groups) }];
        Ok(GroupControllerGetCapabilitiesResponse { capabilities }.into())
    }

    async fn create_volume_group_snapshot(
        &self,
        request: Request<CreateVolumeGroupSnapshotRequest>,
    ) -> Reply<CreateVolumeGroupSnapshotResponse> {
        let CreateVolumeGroupSnapshotRequest { name, source_volume_ids: volumes, secrets, parameters } =
            request.into_inner();
        let call = Call {
            name: name.clone(),
            volumes: volumes.clone(),
            secrets,
            parameters: parameters.clone(),
            ..self.call(Rpc::CreateGroup)
        };
        let group = self.core.run(call, |backend| match self.core.profile {
            Profile::Longhorn => longhorn::create_group(backend, &name, &volumes, &parameters).map(Some),
            _ => backend.cut_group(&name, &volumes).map(|group| Some(backend.group_message(&group))),
        });
        let group_snapshot = group.await?;
        if let Some(group) = &group_snapshot {
            let members = group.snapshots.iter().map(|member| member.snapshot_id.clone()).collect();
            self.core.state().backend.listed.insert(group.group_snapshot_id.clone(), members);
        }
        Ok(CreateVolumeGroupSnapshotResponse { group_snapshot }.into())
    }

    async fn delete_volume_group_snapshot(
        &self,
        request: Request<DeleteVolumeGroupSnapshotRequest>,
    ) -> Reply<DeleteVolumeGroupSnapshotResponse> {
        let DeleteVolumeGroupSnapshotRequest { group_snapshot_id: id, snapshot_ids, secrets } = request.into_inner();
        let call = Call { id: id.clone(), secrets, ..self.call(Rpc::DeleteGroup) };
        let deleted = self.core.run(call, |backend| match self.core.profile {
            Profile::Longhorn => longhorn::delete_group(backend, &id),
            _ => backend.delete_group(&id, &snapshot_ids),
        });
        deleted.await?;
        Ok(DeleteVolumeGroupSnapshotResponse {}.into())
    }

    async fn get_volume_group_snapshot(
        &self,
        request: Request<GetVolumeGroupSnapshotRequest>,
    ) -> Reply<GetVolumeGroupSnapshotResponse> {
        let GetVolumeGroupSnapshotRequest { group_snapshot_id: id, snapshot_ids, secrets } = request.into_inner();
        let call = Call { id: id.clone(), secrets, ..self.call(Rpc::GetGroup) };
        let group = self.core.run(call, |backend| {
            if self.core.profile == Profile::Longhorn {
                return longhorn::get_group(backend, &id).map(Some);
            }
            let group =
                backend.group(&id, &snapshot_ids)?.ok_or_else(|| Status::not_found(format!("no group {id}")))?;
            Ok(Some(backend.group_message(&group)))
        });
        Ok(GetVolumeGroupSnapshotResponse { group_snapshot: group.await? }.into())
    }
}
