//! What plans are told besides the objects: the time, the flags, and what the drivers and the API server offer.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use crate::api::{GroupApiVersion, Timestamp};

/// Whether group snapshots are served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Groups {
    /// The API server has not said yet, so there may be groups that we do not see.
    #[default]
    Unknown,
    Off,
    /// The cache holds the group kinds.
    On(GroupApiVersion),
}

impl Groups {
    pub fn is_on(self) -> bool {
        matches!(self, Groups::On(_))
    }

    /// For URLs and owner references, which name the group API only while it is on.
    pub fn version(self) -> GroupApiVersion {
        if let Groups::On(version) = self { version } else { GroupApiVersion::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Now {
    /// Since the process started. Timers use this, so that a clock jump moves none.
    pub tick: Duration,
    pub wall: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Driver {
    /// It has ListSnapshots.
    pub lists: bool,
    /// Another call would have to queue.
    pub busy: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Settings {
    pub distributed: bool,
    pub record_volume_mode: bool,
    pub retry_start: Duration,
    pub retry_max: Duration,
    pub ready_poll_max: Duration,
    pub extra_create_metadata: bool,
    pub snapshot_name: NameFormat,
    pub group_name: NameFormat,
}

/// How the name in a create call is derived from an object's UID.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NameFormat {
    pub prefix: String,
    /// From 1 to 32 digits of the UID without its dashes; `None` keeps the UID as it is.
    pub uuid_length: Option<usize>,
}

impl Default for Settings {
    /// The controller's, with no flags given.
    fn default() -> Settings {
        let name = |prefix: &str| NameFormat { prefix: prefix.into(), uuid_length: None };
        Settings {
            distributed: false,
            record_volume_mode: true,
            retry_start: Duration::from_secs(1),
            retry_max: Duration::from_secs(300),
            ready_poll_max: Duration::from_secs(60),
            extra_create_metadata: false,
            snapshot_name: name("snapshot"),
            group_name: name("groupsnapshot"),
        }
    }
}

impl Settings {
    /// The pause after so many failures in a row.
    pub fn backoff(&self, failures: u32) -> Duration {
        let delays = ExponentialBuilder::new().with_min_delay(self.retry_start).with_max_delay(self.retry_max);
        let nth = failures.saturating_sub(1).min(64) as usize;
        delays.without_max_times().build().nth(nth).unwrap_or(self.retry_max).min(self.retry_max)
    }
}
