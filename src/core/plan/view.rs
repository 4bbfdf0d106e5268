//! What a plan sees, and how it makes sure of it.

use std::collections::BTreeMap;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use super::key_state::{NO_STATE, Observation};
use super::{Flow, Key, KeyState, Reconciler, Step, Takeover, run};
use crate::api::{Content, GroupApiVersion, Id, Scope, Text, Timestamp};
use crate::cache::Cache;

/// How long a reply counts as what a call "directly follows".
const DIRECTLY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub key: &'a Key,
    pub now: Now,
    pub cache: &'a Cache,
    /// None for a reader that has just fetched everything in the cache, and so has nothing to confirm.
    pub key_states: Option<&'a BTreeMap<Key, KeyState>>,
    /// Of the key's half. None for such a reader too.
    pub takeover: Option<&'a Takeover>,
    pub settings: &'a Settings,
    /// The drivers that this process is connected to and may call.
    pub drivers: &'a BTreeMap<Text, Driver>,
    /// None unless the cache holds the group kinds.
    pub groups: Option<GroupApiVersion>,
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

impl<'a> View<'a> {
    /// Whether the plan is for a reader that only explains it, and takes no step.
    pub(super) fn is_dry_run(&self) -> bool {
        self.key_states.is_none()
    }

    pub(super) fn key_state(&self) -> &'a KeyState {
        self.key_state_of(self.key)
    }

    pub(super) fn key_state_of(&self, key: &Key) -> &'a KeyState {
        self.key_states.and_then(|key_states| key_states.get(key)).unwrap_or(&NO_STATE)
    }

    /// Whether this process holds a driver's answer that it is about to write into the content.
    pub(super) fn is_recording(&self, content: &Content) -> bool {
        let key_state = self.key_state_of(&Reconciler::Backend.of(content.meta.id.clone()));
        key_state.backoff.is_none() && key_state.call.as_ref().is_some_and(|call| !call.recorded)
    }

    /// Reads the object, unless this pass has. For what we tell users and for what cannot be undone.
    pub(super) fn confirm(&self, id: &Id) -> Flow {
        self.read_unless(id, |seen| seen.in_this_pass)
    }

    /// Reads the object, unless any reply has shown it to this key. For what the watch may not have brought yet.
    pub(super) fn confirm_once(&self, id: &Id) -> Flow {
        self.read_unless(id, |_| true)
    }

    pub(super) fn confirm_all(&self, scope: Scope) -> Flow {
        if self.is_dry_run() || self.key_state().listed.contains(&scope) { Ok(()) } else { run(Step::List(scope)) }
    }

    /// Reads the object, unless a reply has only just shown it. For what a driver call rests on.
    pub(super) fn confirm_directly(&self, id: &Id) -> Flow {
        self.read_unless(id, |seen| seen.in_this_pass && self.now.tick <= seen.answered + DIRECTLY)
    }

    pub(super) fn read_unless(&self, id: &Id, is_enough: impl Fn(&Observation) -> bool) -> Flow {
        if self.is_dry_run() || self.key_state().seen.get(id).is_some_and(is_enough) {
            return Ok(());
        }
        run(Step::Read(id.clone()))
    }
}
