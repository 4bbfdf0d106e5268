//! The calls for snapshots of the service `Controller`.

use std::collections::HashMap;

use prost::Message;
use prost_types::Timestamp;

#[derive(Clone, Message)]
pub struct Snapshot {
    /// Zero means unknown.
    #[prost(int64, tag = 1)]
    pub size_bytes: i64,
    #[prost(string, tag = 2)]
    pub snapshot_id: String,
    #[prost(string, tag = 3)]
    pub source_volume_id: String,
    #[prost(message, optional, tag = 4)]
    pub creation_time: Option<Timestamp>,
    #[prost(bool, tag = 5)]
    pub ready_to_use: bool,
    #[prost(string, tag = 6)]
    pub group_snapshot_id: String,
}

#[derive(Clone, Message)]
pub struct CreateSnapshotRequest {
    #[prost(string, tag = 1)]
    pub source_volume_id: String,
    /// The idempotency key: a repeat under one name finds the first call's snapshot.
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(map = "string, string", tag = 3)]
    pub secrets: HashMap<String, String>,
    #[prost(map = "string, string", tag = 4)]
    pub parameters: HashMap<String, String>,
}

#[derive(Clone, Message)]
pub struct CreateSnapshotResponse {
    #[prost(message, optional, tag = 1)]
    pub snapshot: Option<Snapshot>,
}

#[derive(Clone, Message)]
pub struct DeleteSnapshotRequest {
    #[prost(string, tag = 1)]
    pub snapshot_id: String,
    #[prost(map = "string, string", tag = 2)]
    pub secrets: HashMap<String, String>,
}

#[derive(Clone, Message)]
pub struct ListSnapshotsRequest {
    #[prost(string, tag = 4)]
    pub snapshot_id: String,
    #[prost(map = "string, string", tag = 5)]
    pub secrets: HashMap<String, String>,
}

#[derive(Clone, Message)]
pub struct ListSnapshotsResponse {
    #[prost(message, repeated, tag = 1)]
    pub entries: Vec<Entry>,
}

#[derive(Clone, Message)]
pub struct Entry {
    #[prost(message, optional, tag = 1)]
    pub snapshot: Option<Snapshot>,
}
