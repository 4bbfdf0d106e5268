//! A cluster, a backend and our processes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::SignedDuration;

use super::process::{Process, Program};
use super::shared::Shared;
use crate::api::{Id, Text, Timestamp, Uid};
use crate::drivers::longhorn;
use crate::fakes::backend::Backend;
use crate::fakes::cluster::Cluster;
use crate::plan::{Driver, Now, Step, WRITE_TIMEOUT, Write};

/// Versions and the clock only rise, so a cycle of writes or retries shows as a history that grows past this.
pub const LONGEST_HISTORY: usize = 500;

/// What stays the same throughout a world.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Rules {
    pub programs: &'static [Program],
    pub driver: Driver,
    /// The driver's first answer is "not ready".
    pub uploads: bool,
    /// Moves that only tidy up happen at once: a watch event that a reply has already shown, and a pass that finds
    /// nothing to do. Trying every order of those would multiply the states many times over.
    pub tidy: bool,
    pub groups: GroupApi,
    /// If there are any, the driver copies after a restored claim is bound, and these programs may see that.
    pub see_copies: &'static [Program],
    /// How many days our processes' clock is ahead of the API server's.
    pub skew: i8,
    pub sabotage: Option<Sabotage>,
}

impl Rules {
    /// Direct mode, with a driver that does just what CSI says, at once.
    pub const PLAIN: Rules = Rules {
        programs: DIRECT,
        driver: Driver { lists: true, busy: false },
        uploads: false,
        tidy: true,
        groups: GroupApi::Served,
        see_copies: &[],
        skew: 0,
        sabotage: None,
    };

    pub fn driver_name(&self) -> Text {
        if self.see_copies.is_empty() { "driver" } else { longhorn::DRIVER }.into()
    }
}

/// What a process finds that starts after the given actions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GroupApi {
    Served,
    /// It is served, but the answer that says so may take any time.
    Slow,
    Forbidden,
}

pub const DIRECT: &[Program] = &[Program::Direct];
pub const PAIR: &[Program] = &[Program::Controller, Program::Sidecar];
pub const SPLIT: &[Program] = &[Program::Controller, Program::Caller];

#[derive(Clone, Hash)]
pub struct World {
    pub rules: Rules,
    pub tick: Duration,
    pub cluster: Shared<Cluster>,
    pub backend: Shared<Backend>,
    pub processes: Vec<Shared<Process>>,
    pub standby: Option<Shared<Process>>,
    /// Writes that nobody waits for any more, each with the tick before which it may land.
    pub late: Vec<(Write, Duration)>,
    /// The provisioner's running copies: by claim, the snapshot and the handle that each reads.
    pub copies: BTreeMap<Id, (Id, Text)>,
    /// The copies that the backend goes on with after the provisioner is done: by volume, the handle that each reads.
    pub backend_copies: BTreeMap<Text, Text>,
    pub etcd_backup: Option<(Shared<Cluster>, Shared<Notes>)>,
    pub notes: Shared<Notes>,
}

/// What the checks must remember, since the objects no longer show it.
#[derive(Clone, Default, Hash)]
pub struct Notes {
    /// The UIDs of snapshots that something has really stood in the way of.
    pub obstructed: BTreeSet<Uid>,
    /// The UIDs of contents whose policy a user changed, or whose snapshot a user tore away.
    pub tampered: BTreeSet<Uid>,
    /// The UIDs of snapshots that a delete request takes away in spite of our finalizer.
    pub condemned: BTreeSet<Uid>,
    /// The handles of backend snapshots that were meant to outlive a content.
    pub kept: BTreeSet<Text>,
    /// The UIDs of snapshots that a user has deleted, and of contents that one has condemned by hand.
    pub unwanted: BTreeSet<Uid>,
    /// The UIDs of contents that a user, or a tool of theirs, gave the being-deleted mark.
    pub marked_by_hand: BTreeSet<Uid>,
    /// By the UID of its content, until when a deleted snapshot must be there to undelete.
    pub undeletable: BTreeMap<Uid, Timestamp>,
    /// Once etcd has been restored: the handles that had been deleted by then, which nothing brings back.
    pub deleted_before_restore: Option<BTreeSet<Text>>,
}

/// A guard that is broken on purpose: see `sabotage.rs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sabotage {
    /// Writes carry no resourceVersion.
    NoPreconditions,
    /// A live read is answered from the cache.
    ForgedReads,
    /// A write that timed out counts as one that failed, and a new leader assumes none.
    NoDoubts,
    /// A call that timed out counts as refused by the driver.
    TimeoutsAreFinal,
    /// The being-created mark never reaches the API server.
    NoMark,
    /// Nor does the claim's finalizer, though the reply says so.
    NoClaimFinalizer,
    /// We do not see the provisioner's finalizer.
    BlindToRestores,
    /// A snapshot takes a content that names it, whatever the UID.
    BlindToUids,
    /// A new class wakes no snapshot.
    ClassesWakeNothing,
    /// The API server drops a snapshot's status, so that each write calls for the next.
    StatusNeverSticks,
    /// The first status names the content and says nothing of readiness, which VolSync takes for ready.
    BoundWithoutReadiness,
    /// A claim that was made after its snapshot was deleted holds nothing.
    LateClaimsNeverBind,
    /// A live list of claims is answered from the cache.
    ForgedLists,
    /// A deleted dynamic content whose snapshot is missing gets the being-deleted mark.
    OrphansAreOurs,
    /// Nothing that is older than the cache replaces it, be it a list or a read.
    CacheOnlyMovesForward,
    /// Groups count as off until the API server has said that they are on.
    UnknownMeansOff,
    /// The backend's list shows no copies.
    BoundMeansCopied,
    /// The recycle bin goes by the process's clock.
    OwnClock,
    /// A record of the recycle bin counts for whichever content has it.
    AnyRecordCounts,
}

impl World {
    pub fn now(&self) -> Now {
        Now { tick: self.tick, wall: self.server_time() + SignedDuration::from_hours(24 * i64::from(self.rules.skew)) }
    }

    pub fn server_time(&self) -> Timestamp {
        Timestamp::from_second(1_800_000_000).unwrap() + self.tick
    }

    pub fn process(&self, program: Program) -> &Process {
        self.processes.iter().find(|process| process.program == program).unwrap()
    }

    pub fn process_mut(&mut self, program: Program) -> &mut Process {
        self.processes.iter_mut().find(|process| process.program == program).unwrap()
    }

    pub fn is_sabotaged(&self, sabotage: Sabotage) -> bool {
        self.rules.sabotage == Some(sabotage)
    }

    pub fn etcd_was_restored(&self) -> bool {
        self.notes.deleted_before_restore.is_some()
    }

    /// An API request is answered, or given up on, within its timeout.
    pub fn can_wait_until(&self, tick: Duration) -> bool {
        let mut steps = self.processes.iter().flat_map(|process| process.running_steps.values());
        steps.all(|(running, _)| matches!(running.step, Step::Call(_)) || tick < running.began + WRITE_TIMEOUT)
    }

    pub fn pass_time(&mut self, tick: Duration) {
        self.tick = tick;
        self.late.retain(|(_, deadline)| *deadline > tick);
        let now = self.now();
        self.processes.iter_mut().for_each(|process| process.ring_timers(now));
    }
}
