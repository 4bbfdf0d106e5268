//! The service `Identity`.

use prost::Message;

#[derive(Clone, Message)]
pub struct GetPluginInfoResponse {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub vendor_version: String,
}

#[derive(Clone, Message)]
pub struct ProbeResponse {
    /// None means ready.
    #[prost(message, optional, tag = 1)]
    pub ready: Option<bool>,
}
