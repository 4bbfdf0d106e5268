//! The test driver's gRPC services.

use std::sync::Arc;

use csi::*;
use tokio::net::UnixListener;
use tonic::Status;

use super::grpc::{self, Reply, Request, Response, Router, constant, unary};
use super::{Call, Core, Profile, Rpc, longhorn, volumes};

/// Real drivers also list capabilities that the product does not know.
const CREATE_DELETE_VOLUME: i32 = 1;

/// The services as one connection sees them.
#[derive(Clone)]
struct Service {
    core: Arc<Core>,
    caller: u32,
    serves_groups: bool,
}

pub(super) async fn serve(core: Arc<Core>, listener: UnixListener) {
    grpc::serve(listener, |stream| {
        let caller = stream.peer_cred().ok().and_then(|peer| peer.pid()).unwrap_or_default().cast_unsigned();
        Service { core: core.clone(), caller, serves_groups: core.state().serves_groups }
    })
    .await;
}

impl Router for Service {
    async fn route(self, request: Request) -> Response {
        let Core { name, profile, .. } = &*self.core;
        match request.uri().path() {
            "/csi.v1.Identity/GetPluginInfo" => {
                constant(request, GetPluginInfoResponse { name: name.clone(), vendor_version: "1".into() }).await
            }
            "/csi.v1.Identity/Probe" => {
                constant(request, ProbeResponse { ready: (*profile != Profile::Longhorn).then_some(true) }).await
            }
            "/csi.v1.Controller/ControllerGetCapabilities" => {
                let always = [CREATE_DELETE_VOLUME, CREATE_DELETE_SNAPSHOT].into_iter();
                let lists = (*profile == Profile::Full).then_some(LIST_SNAPSHOTS);
                constant(request, Capabilities::of(always.chain(lists))).await
            }
            "/csi.v1.Controller/CreateSnapshot" => unary(request, |it| self.create_snapshot(it)).await,
            "/csi.v1.Controller/DeleteSnapshot" => unary(request, |it| self.delete_snapshot(it)).await,
            "/csi.v1.Controller/ListSnapshots" => unary(request, |it| self.list_snapshots(it)).await,
            path if path.starts_with("/csi.v1.GroupController/") && !self.serves_groups => grpc::unimplemented(),
            "/csi.v1.GroupController/GroupControllerGetCapabilities" => {
                constant(request, Capabilities::of([CREATE_DELETE_GET_VOLUME_GROUP_SNAPSHOT])).await
            }
            "/csi.v1.GroupController/CreateVolumeGroupSnapshot" => unary(request, |it| self.create_group(it)).await,
            "/csi.v1.GroupController/DeleteVolumeGroupSnapshot" => unary(request, |it| self.delete_group(it)).await,
            "/csi.v1.GroupController/GetVolumeGroupSnapshot" => unary(request, |it| self.get_group(it)).await,
            _ => volumes::route(&self.core, request).await,
        }
    }
}

impl Service {
    fn call(&self, rpc: Rpc) -> Call {
        Call::new(rpc, self.caller)
    }

    async fn create_snapshot(&self, request: CreateSnapshotRequest) -> Reply<CreateSnapshotResponse> {
        let CreateSnapshotRequest { source_volume_id: volume, name, secrets, parameters } = request;
        let volumes = vec![volume.clone()];
        let call =
            Call { name: name.clone(), volumes, secrets, parameters: parameters.clone(), ..self.call(Rpc::Create) };
        let snapshot = self.core.run(call, |backend| match self.core.profile {
            Profile::Longhorn => longhorn::create(backend, &name, &volume, &parameters).map(Some),
            _ => Ok(Some(backend.cut(&name, &volume, None, "")?.message())),
        });
        Ok(CreateSnapshotResponse { snapshot: snapshot.await? })
    }

    async fn delete_snapshot(&self, request: DeleteSnapshotRequest) -> Reply<()> {
        let DeleteSnapshotRequest { snapshot_id: id, secrets } = request;
        let call = Call { id: id.clone(), secrets, ..self.call(Rpc::Delete) };
        let deleted = self.core.run(call, |backend| match self.core.profile {
            Profile::Longhorn => longhorn::delete(backend, &id),
            _ => backend.delete(&id),
        });
        deleted.await
    }

    async fn list_snapshots(&self, request: ListSnapshotsRequest) -> Reply<ListSnapshotsResponse> {
        let ListSnapshotsRequest { snapshot_id: id, secrets } = request;
        let call = Call { id: id.clone(), secrets, ..self.call(Rpc::List) };
        let found = self.core.run(call, |backend| match self.core.profile {
            Profile::Full => Ok(backend.snapshots.get(&id).map(super::Snapshot::message)),
            _ => Err(Status::unimplemented("")),
        });
        let entry = found.await?.map(|snapshot| Entry { snapshot: Some(snapshot) });
        Ok(ListSnapshotsResponse { entries: entry.into_iter().collect() })
    }

    async fn create_group(
        &self,
        request: CreateVolumeGroupSnapshotRequest,
    ) -> Reply<CreateVolumeGroupSnapshotResponse> {
        let CreateVolumeGroupSnapshotRequest { name, source_volume_ids: volumes, secrets, parameters } = request;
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
        Ok(CreateVolumeGroupSnapshotResponse { group_snapshot })
    }

    async fn delete_group(&self, request: DeleteVolumeGroupSnapshotRequest) -> Reply<()> {
        let DeleteVolumeGroupSnapshotRequest { group_snapshot_id: id, snapshot_ids, secrets } = request;
        let call = Call { id: id.clone(), secrets, ..self.call(Rpc::DeleteGroup) };
        let deleted = self.core.run(call, |backend| match self.core.profile {
            Profile::Longhorn => longhorn::delete_group(backend, &id),
            _ => backend.delete_group(&id, &snapshot_ids),
        });
        deleted.await
    }

    async fn get_group(&self, request: GetVolumeGroupSnapshotRequest) -> Reply<GetVolumeGroupSnapshotResponse> {
        let GetVolumeGroupSnapshotRequest { group_snapshot_id: id, snapshot_ids, secrets } = request;
        let call = Call { id: id.clone(), secrets, ..self.call(Rpc::GetGroup) };
        let group = self.core.run(call, |backend| {
            if self.core.profile == Profile::Longhorn {
                return longhorn::get_group(backend, &id).map(Some);
            }
            let group =
                backend.group(&id, &snapshot_ids)?.ok_or_else(|| Status::not_found(format!("no group {id}")))?;
            Ok(Some(backend.group_message(&group)))
        });
        Ok(GetVolumeGroupSnapshotResponse { group_snapshot: group.await? })
    }
}
