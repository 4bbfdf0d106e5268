//! What ties a request to its method and its response.

use prost::Message;

pub trait Request: Message + 'static {
    /// The path of the gRPC method.
    const METHOD: &str;
    type Response: Message + Default + 'static;
}
