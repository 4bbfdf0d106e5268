//! The label of the claims, volumes and pods that the plugins make or use for their own ends. Schedules skip such
//! claims. This is a stored format: see docs/stored-format.md.

use serde::{Deserialize, Serialize};

pub use snapshot_core::api::names::ROLE;
use snapshot_core::api::names::SCRATCH_ROLE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// Has nothing but a copy.
    Scratch,
    /// Has the volume that a claim had before a rollback.
    Kept,
    RollingBack,
}

impl Role {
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
