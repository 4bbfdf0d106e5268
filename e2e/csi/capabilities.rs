//! What a driver can do. The services `Controller` and `GroupController` answer in the same shape.

use prost::Message;

/// Of the service `Controller`.
pub const CREATE_DELETE_SNAPSHOT: i32 = 5;
/// Of the service `Controller`.
pub const LIST_SNAPSHOTS: i32 = 6;
/// Of the service `GroupController`.
pub const CREATE_DELETE_GET_VOLUME_GROUP_SNAPSHOT: i32 = 1;

#[derive(Clone, Message)]
pub struct Capabilities {
    #[prost(message, repeated, tag = 1)]
    capabilities: Vec<Capability>,
}

#[derive(Clone, Message)]
struct Capability {
    #[prost(message, optional, tag = 1)]
    rpc: Option<Rpc>,
}

#[derive(Clone, Message)]
struct Rpc {
    #[prost(int32, tag = 1)]
    r#type: i32,
}

impl Capabilities {
    pub fn of(types: impl IntoIterator<Item = i32>) -> Self {
        Self { capabilities: types.into_iter().map(|r#type| Capability { rpc: Some(Rpc { r#type }) }).collect() }
    }
}
