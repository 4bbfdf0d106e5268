//! The calls for group snapshots of the service `GroupController`.

use std::collections::HashMap;

use prost::Message;
use prost_types::Timestamp;

use crate::snapshots::Snapshot;

#[derive(Clone, Message)]
pub struct VolumeGroupSnapshot {
    #[prost(string, tag = 1)]
    pub group_snapshot_id: String,
    #[prost(message, repeated, tag = 2)]
    pub snapshots: Vec<Snapshot>,
    #[prost(message, optional, tag = 3)]
    pub creation_time: Option<Timestamp>,
    #[prost(bool, tag = 4)]
    pub ready_to_use: bool,
}

#[derive(Clone, Message)]
pub struct CreateVolumeGroupSnapshotRequest {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, repeated, tag = 2)]
    pub source_volume_ids: Vec<String>,
    #[prost(map = "string, string", tag = 3)]
    pub secrets: HashMap<String, String>,
    #[prost(map = "string, string", tag = 4)]
    pub parameters: HashMap<String, String>,
}

#[derive(Clone, Message)]
pub struct CreateVolumeGroupSnapshotResponse {
    #[prost(message, optional, tag = 1)]
    pub group_snapshot: Option<VolumeGroupSnapshot>,
}

#[derive(Clone, Message)]
pub struct DeleteVolumeGroupSnapshotRequest {
    #[prost(string, tag = 1)]
    pub group_snapshot_id: String,
    #[prost(string, repeated, tag = 2)]
    pub snapshot_ids: Vec<String>,
    #[prost(map = "string, string", tag = 3)]
    pub secrets: HashMap<String, String>,
}

#[derive(Clone, Message)]
pub struct GetVolumeGroupSnapshotRequest {
    #[prost(string, tag = 1)]
    pub group_snapshot_id: String,
    #[prost(string, repeated, tag = 2)]
    pub snapshot_ids: Vec<String>,
    #[prost(map = "string, string", tag = 3)]
    pub secrets: HashMap<String, String>,
}

#[derive(Clone, Message)]
pub struct GetVolumeGroupSnapshotResponse {
    #[prost(message, optional, tag = 1)]
    pub group_snapshot: Option<VolumeGroupSnapshot>,
}
