//! The label of the claims, volumes and pods that the plugins make or hold for their own ends. Schedules skip such
//! claims. This is a stored format: see docs/stored-format.md.

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use snapshot_core::api::names::ROLE;
use snapshot_core::api::names::SCRATCH_ROLE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// Holds nothing but a copy.
    Scratch,
    /// Holds the volume that a claim had before a rollback.
    Kept,
    RollingBack,
}

impl Role {
    pub fn of(object: &Value) -> Option<Role> {
        Role::deserialize(&object["metadata"]["labels"][ROLE]).ok()
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Role::Scratch => SCRATCH_ROLE,
            Role::Kept => "kept",
            Role::RollingBack => "rolling-back",
        }
    }

    /// A name for a claim in this role that tells what it is for, and differs with the start of `uid`.
    pub fn name_for(self, name: &str, uid: &str) -> String {
        // Short enough for the label in which CDI and others repeat a claim's name.
        let start: String = name.chars().take(46).collect();
        format!("{}-{}-{uid:.8}", start.trim_end_matches(['.', '-']), self.as_str())
    }
}
