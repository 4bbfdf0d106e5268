//! Commands for a user to paste into a shell.

use serde_json::Value;

use snapshot_core::api::{Id, Kind};

/// `text` as one word of a shell command.
pub fn quoted(text: &str) -> String {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/=@,".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// A kubectl command on one object. As `KIND/NAME`, no name can pass for a flag.
pub fn kubectl(verb: &str, id: &Id) -> String {
    let kind = if id.kind == Kind::Claim { "pvc".into() } else { id.kind.name().to_lowercase() };
    format!("kubectl {verb} {}{}", quoted(&format!("{kind}/{}", id.name)), within(id))
}

pub fn within(id: &Id) -> String {
    if id.namespace.is_empty() { String::new() } else { format!(" -n {}", quoted(&id.namespace)) }
}

pub fn patch(id: &Id, patch: Value) -> String {
    let style = if patch.is_array() { "json" } else { "merge" };
    format!("{} --type={style} -p {}", kubectl("patch", id), quoted(&patch.to_string()))
}
