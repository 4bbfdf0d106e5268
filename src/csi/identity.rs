//! The service `Identity`.

use prost::Message;

use crate::request::Request;

#[derive(Clone, Message)]
pub struct GetPluginInfoRequest {}

impl Request for GetPluginInfoRequest {
    const METHOD: &str = "/csi.v1.Identity/GetPluginInfo";
    type Response = GetPluginInfoResponse;
}

#[derive(Clone, Message)]
pub struct GetPluginInfoResponse {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub vendor_version: String,
}

#[derive(Clone, Message)]
pub struct ProbeRequest {}

impl Request for ProbeRequest {
    const METHOD: &str = "/csi.v1.Identity/Probe";
    type Response = ProbeResponse;
}

#[derive(Clone, Message)]
pub struct ProbeResponse {
    /// None means ready.
    #[prost(message, optional, tag = 1)]
    pub ready: Option<bool>,
}
