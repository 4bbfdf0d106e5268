//! One namespace with one schedule, in which a plan's wishes come true at once.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::cache::Cache;
use crate::plan::{Take, Tally, View};
use crate::records::{Claim, Namespace, Schedule, Snapshot};
use crate::resource::Resource;
use operations::object::Object;
use operations::schedule::api::{ScheduleKind, Status};
use snapshot_core::api::{Family, Text};

pub struct World {
    pub cache: Cache,
    /// By the API server's clock.
    pub now: Timestamp,
    /// How far the scheduler's clock is ahead of that.
    pub skew: SignedDuration,
    /// The status that new snapshots get.
    pub outcome: Value,
    pub schedule: Value,
    /// The slot of every snapshot that was ever taken.
    pub taken: Vec<Timestamp>,
}

pub fn ready() -> Value {
    json!({"readyToUse": true})
}

pub fn failed() -> Value {
    json!({"readyToUse": false, "error": {"message": "disk full"}})
}

pub fn object(json: Value) -> Object {
    serde_json::from_value(json).unwrap()
}

pub fn key(name: &str) -> (Text, Text) {
    ("shop".into(), name.into())
}

impl World {
    /// At the start of 2026 in UTC, with the PVC `data`.
    pub fn new(spec: Value) -> World {
        let now: Timestamp = "2026-01-01T00:00:01Z".parse().unwrap();
        let (mut cache, listed) = (Cache::default(), Some(Resource::of_schedules(ScheduleKind::Namespaced)));
        for store in [
            &mut cache.namespaces.listed,
            &mut cache.claims.listed,
            &mut cache.snapshots.listed,
            &mut cache.groups.listed,
        ] {
            store.clone_from(&listed);
        }
        cache.namespaces.set(("".into(), "shop".into()), Some(Namespace::read(&object(json!({"metadata": {}})))));
        let metadata =
            json!({"namespace": "shop", "name": "s", "uid": "s", "resourceVersion": "1", "creationTimestamp": now});
        let mut schedule = json!({"metadata": metadata, "spec": spec});
        schedule["spec"]["claims"] = json!({});
        let mut world = World { cache, now, skew: SignedDuration::ZERO, outcome: ready(), schedule, taken: Vec::new() };
        world.claim("data", json!({"uid": "first"}));
        world
    }

    pub fn claim(&mut self, name: &str, mut metadata: Value) {
        metadata["creationTimestamp"] = json!(self.now);
        let claim = Claim::read(&object(json!({"metadata": metadata, "status": {"phase": "Bound"}})));
        self.cache.claims.set(key(name), Some(claim));
    }

    pub fn pass(&mut self) -> Status {
        let schedule = Schedule::read(ScheduleKind::Namespaced, &object(self.schedule.clone())).unwrap();
        let view = View::new(&self.cache, self.now + self.skew).unwrap();
        let run = view.run(&schedule).unwrap();
        let (mut tally, mut writes) = (Tally::default(), Vec::new());
        for series in run.all_series() {
            let plan = series.plan();
            writes.extend(plan.deletions.iter().map(|it| (it.snapshot.source.family, it.name.to_string(), None)));
            if let Take::Now(new) = &plan.take {
                let mut metadata = new.source.metadata(new.slot);
                metadata["creationTimestamp"] = json!(self.now);
                let source = json!({"persistentVolumeClaimName": new.source.claims[0].name, "selector": {}});
                let made = object(json!({"metadata": metadata, "spec": {"source": source}, "status": self.outcome}));
                writes.push((new.source.family, new.source.name(new.slot), Snapshot::read(new.source.family, &made)));
                self.taken.push(new.slot);
            }
            tally.add(&series, plan);
        }
        let status = run.status(tally);
        self.schedule["status"] = json!(status);
        for (family, name, snapshot) in writes {
            let store = if family == Family::Single { &mut self.cache.snapshots } else { &mut self.cache.groups };
            store.set(key(&name), snapshot);
        }
        status
    }

    /// With a pass each hour, and a second one if that took a snapshot.
    pub fn run_until(&mut self, end: &str) {
        while self.now < at(end) {
            self.now += SignedDuration::from_hours(1);
            if self.pass().waiting_claims != Some(0) {
                self.pass();
            }
        }
    }

    pub fn metrics(&mut self) -> String {
        self.cache.schedules.set(key("s"), Schedule::read(ScheduleKind::Namespaced, &object(self.schedule.clone())));
        crate::metrics::render(&self.cache, self.now)
    }

    /// The days of the snapshots and groups that exist, oldest first.
    pub fn days(&self) -> String {
        let all = self.cache.snapshots.iter().chain(self.cache.groups.iter());
        let mut days: Vec<_> = all.map(|(_, snapshot)| snapshot.slot.strftime("%m-%d").to_string()).collect();
        days.sort();
        days.join(" ")
    }
}

/// Noon in UTC, on a day of 2026.
pub fn at(day: &str) -> Timestamp {
    format!("2026-{day}T12:00Z").parse().unwrap()
}
