//! The part of the Container Storage Interface that this project speaks, generated from `proto/csi.proto`.
//!
//! A request that carries secrets has no `Debug`, so printing one does not compile.

include!(concat!(env!("OUT_DIR"), "/csi.v1.rs"));

pub trait Request: prost::Message + 'static {
    /// The path of the gRPC method.
    const METHOD: &str;
    type Response: prost::Message + Default + 'static;
}

impl ControllerGetCapabilitiesResponse {
    pub fn has(&self, wanted: controller_service_capability::rpc::Type) -> bool {
        let mut types = self.capabilities.iter().flat_map(|capability| &capability.r#type);
        types.any(|controller_service_capability::Type::Rpc(rpc)| rpc.r#type() == wanted)
    }
}

impl GroupControllerGetCapabilitiesResponse {
    pub fn has(&self, wanted: group_controller_service_capability::rpc::Type) -> bool {
        let mut types = self.capabilities.iter().flat_map(|capability| &capability.r#type);
        types.any(|group_controller_service_capability::Type::Rpc(rpc)| rpc.r#type() == wanted)
    }
}

#[test]
fn no_request_with_secrets_can_be_printed() {
    let source = include_str!(concat!(env!("OUT_DIR"), "/csi.v1.rs"));
    let with_secrets = Vec::from_iter(source.split("#[derive(").filter(|item| item.contains(" secrets: ")));
    assert!(!with_secrets.is_empty());
    for item in with_secrets {
        assert!(item.contains("#[prost(skip_debug)]") && !item.contains("Debug"), "{item}");
    }
}
