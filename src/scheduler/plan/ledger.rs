//! What this process knows of one generation of a schedule. Losing it loses no snapshot.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use jiff::Timestamp;

use super::run::Run;
use super::series::{Cover, Memory, Take};
use crate::cache::SeriesKey;
use crate::records::Schedule;
use snapshot_core::api::{Text, Uid};

/// After a job, so that the watches can show what it did. It doubles with each try that gets nowhere.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How many series one review takes of a sweep over all. The watches and the lease wait meanwhile.
const SLICE: usize = 250;

pub struct Ledger {
    pub first_seen: Timestamp,
    /// The run's slot and whether it was open, when every series was last planned.
    stage: Option<(Option<Timestamp>, bool)>,
    /// What is left of that sweep.
    unswept: BTreeSet<SeriesKey>,
    pub entries: BTreeMap<SeriesKey, Entry>,
}

/// One series, as it was last planned.
#[derive(Default)]
pub struct Entry {
    pub memory: Memory,
    pub take: Take,
    pub taking: Job,
    /// The snapshots that are to go.
    pub expired: HashMap<Uid, Job>,
    pub(super) covers: Vec<Cover>,
    pub(super) deleted_claims: Vec<Text>,
}

/// A request that is tried until it works.
#[derive(Default)]
pub struct Job {
    /// It counts as running through the pause after it, which keeps it from being started again.
    pub is_running: bool,
    tries: u32,
    pub error: Option<Text>,
}

impl Ledger {
    pub fn new(schedule: &Schedule, first_seen: Timestamp) -> Ledger {
        let failures = schedule.status.failures.iter().flatten().filter_map(|it| {
            let key = SeriesKey { namespace: it.namespace.as_str().into(), claim: it.claim.as_deref().map(Into::into) };
            let memory = Memory { taken: None, failure: Some((it.slot?, it.message.as_str().into())) };
            Some((key, Entry { memory, ..Entry::default() }))
        });
        Ledger { first_seen, stage: None, unswept: BTreeSet::new(), entries: failures.collect() }
    }

    /// Plans the `changed` series again, and a slice of the sweep over all. It begins one if asked, or at a new slot.
    pub fn review(&mut self, run: &Run, changed: Vec<SeriesKey>, sweeps: bool) {
        if self.stage.replace((run.slot, run.is_open)) != Some((run.slot, run.is_open)) || sweeps {
            self.unswept = run.all_keys();
            self.unswept.extend(self.entries.keys().cloned());
        }
        let has_come = |entry: &Entry| matches!(entry.take, Take::At(start) if start <= run.view.now.latest);
        let mut keys = changed;
        keys.extend(self.entries.iter().filter(|(_, entry)| has_come(entry)).map(|(key, _)| key.clone()));
        keys.extend(std::iter::from_fn(|| self.unswept.pop_first()).take(SLICE));
        for key in keys {
            let Some(series) = run.series(&key) else {
                self.entries.remove(&key);
                continue;
            };
            let entry = self.entries.entry(key).or_default();
            entry.memory.failure = series.failure(&entry.memory);
            entry.memory.taken.take_if(|(slot, _)| run.view.now.is_before(*slot));
            entry.take = series.take(&entry.memory);
            if entry.take == Take::NotDue && !entry.taking.is_running {
                entry.taking = Job::default();
            }
            let uids = series.deletions().into_iter().map(|deletion| deletion.snapshot.uid);
            entry.expired = uids.map(|uid| (uid.clone(), entry.expired.remove(&uid).unwrap_or_default())).collect();
            (entry.covers, entry.deleted_claims) = (series.covers(), series.deleted_claims());
        }
    }

    /// Until it is, its entries do not add up to a status.
    pub fn is_swept(&self) -> bool {
        self.unswept.is_empty()
    }

    /// When the next series starts that waits for its place in the spread.
    pub fn next_start(&self) -> Option<Timestamp> {
        self.entries
            .values()
            .filter_map(|entry| if let Take::At(start) = entry.take { Some(start) } else { None })
            .min()
    }
}

impl Job {
    /// Returns how long to pause.
    pub fn succeeded(&mut self) -> Duration {
        (self.tries, self.error) = (0, None);
        FIRST_PAUSE
    }

    /// With no error if it was only put off. Returns how long to pause.
    pub fn got_nowhere(&mut self, error: Option<Text>) -> Duration {
        (self.tries, self.error) = (self.tries.saturating_add(1), error);
        LONGEST_PAUSE.min(FIRST_PAUSE * 2_u32.pow(self.tries.min(10)))
    }
}
