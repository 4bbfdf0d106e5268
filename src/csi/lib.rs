//! The part of the Container Storage Interface that this project speaks.
//!
//! Methods and field numbers are the specification's, so the wire format is too. Fields that we neither send nor read
//! are left out, and a response with none is `()`. A request that carries secrets has no `Debug`, so printing one does
//! not compile.

mod capabilities;
mod groups;
mod identity;
mod request;
mod snapshots;

pub use capabilities::*;
pub use groups::*;
pub use identity::*;
pub use request::Request;
pub use snapshots::*;

#[test]
fn no_request_with_secrets_can_be_printed() {
    let files = std::fs::read_dir(env!("CARGO_MANIFEST_DIR")).unwrap().map(|entry| entry.unwrap().path());
    let source: String = files.filter(|file| !file.ends_with("lib.rs")).flat_map(std::fs::read_to_string).collect();
    let with_secrets = Vec::from_iter(source.split("#[derive(").filter(|item| item.contains(" secrets: ")));
    assert!(!with_secrets.is_empty());
    for item in with_secrets {
        assert!(item.contains("#[prost(skip_debug)]") && !item.contains("Debug"), "{item}");
    }
}
