//! One namespace with one schedule, in which a plan's wishes come true at once.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::cache::{Cache, Watched};
use crate::clock::Reading;
use crate::plan::{Ledger, Take, View, news};
use crate::records::Schedule;
use crate::resource::Resource;
use operations::cluster::object::Object;
use operations::commands::schedule::api::{ScheduleKind, Status};
use snapshot_core::api::Family;

pub struct World {
    pub cache: Cache,
    /// The true time.
    pub now: Timestamp,
    /// How far the scheduler's clock is ahead of that, and the API server's.
    pub skew: SignedDuration,
    pub server_skew: SignedDuration,
    /// The status that new snapshots get.
    pub outcome: Value,
    /// The handle that their contents get.
    pub handle: &'static str,
    pub schedule: Value,
    /// The snapshots and groups, each with the true time at which it was taken.
    pub snapshots: BTreeMap<String, (Timestamp, Value)>,
    /// The slot of every snapshot that was ever taken.
    pub taken: Vec<Timestamp>,
    /// The reason of every event.
    pub events: Vec<&'static str>,
    /// With the spec that it is for.
    ledger: Option<(Value, Ledger)>,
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

fn watched(snapshot: &Value) -> Watched {
    Watched::Snapshots(if snapshot["kind"] == "Group" { Family::Group } else { Family::Single })
}

impl World {
    /// At the start of 2026 in UTC, with the PVC `data`.
    pub fn new(spec: Value) -> World {
        let (now, mut cache) = ("2026-01-01T00:00:01Z".parse::<Timestamp>().unwrap(), Cache::default());
        let all = [
            [Watched::Namespaces, Watched::Claims],
            Family::ALL.map(Watched::Snapshots),
            Family::ALL.map(Watched::Contents),
        ];
        for watched in all.into_iter().flatten() {
            cache.complete(watched, Resource::of_schedules(ScheduleKind::Namespaced));
        }
        cache.put(Watched::Namespaces, &object(json!({"metadata": {"name": "shop"}})));
        let metadata =
            json!({"namespace": "shop", "name": "s", "uid": "s", "resourceVersion": "1", "creationTimestamp": now});
        let mut schedule = json!({"metadata": metadata, "spec": spec});
        schedule["spec"]["claims"] = json!({});
        let mut world = World {
            cache,
            now,
            skew: SignedDuration::ZERO,
            server_skew: SignedDuration::ZERO,
            outcome: ready(),
            handle: "bak://volume/name",
            schedule,
            snapshots: BTreeMap::new(),
            taken: Vec::new(),
            events: Vec::new(),
            ledger: None,
        };
        world.claim("data", json!({"uid": "first"}));
        world
    }

    pub fn claim(&mut self, name: &str, mut metadata: Value) {
        (metadata["namespace"], metadata["name"]) = ("shop".into(), name.into());
        metadata["creationTimestamp"] = json!(self.now + self.server_skew);
        self.cache.put(Watched::Claims, &object(json!({"metadata": metadata, "status": {"phase": "Bound"}})));
    }

    pub fn delete_claim(&mut self, name: &str) {
        self.cache.remove(Watched::Claims, &object(json!({"metadata": {"namespace": "shop", "name": name}})));
    }

    /// Of the snapshot with so many before it by name.
    pub fn edit_snapshot(&mut self, index: usize, edit: impl FnOnce(&mut Value)) {
        let (_, snapshot) = self.snapshots.values_mut().nth(index).unwrap();
        edit(snapshot);
        self.cache.put(watched(snapshot), &object(snapshot.clone()));
    }

    pub fn delete_snapshot(&mut self, name: &str) {
        let (_, snapshot) = self.snapshots.remove(name).unwrap();
        self.cache.remove(watched(&snapshot), &object(snapshot));
    }

    pub fn restart(&mut self) {
        self.ledger = None;
    }

    fn clocks(&self) -> Option<Reading> {
        Some(Reading { own: self.now + self.skew, server: self.now + self.server_skew })
    }

    pub fn pass(&mut self) -> Status {
        let schedule = Schedule::read(ScheduleKind::Namespaced, &object(self.schedule.clone())).unwrap();
        let view = View::new(&self.cache, self.clocks()).unwrap();
        let kept = self.ledger.take().filter(|(spec, _)| *spec == self.schedule["spec"]);
        let mut ledger = kept.map_or_else(|| Ledger::new(&schedule, view.now.latest), |(_, ledger)| ledger);
        let run = view.run(&schedule, ledger.first_seen).unwrap();
        ledger.review(&run, Vec::new(), true);
        while !ledger.is_swept() {
            ledger.review(&run, Vec::new(), false);
        }
        let (status, mut made, mut deleted) = (run.status(&ledger), Vec::new(), Vec::new());
        for (key, entry) in &mut ledger.entries {
            deleted.extend(run.series(key).unwrap().deletions().into_iter().map(|deletion| deletion.name));
            let Take::Now(new) = &entry.take else { continue };
            let mut metadata = new.source.metadata(new.slot);
            metadata["creationTimestamp"] = json!(self.now + self.server_skew);
            (metadata["namespace"], metadata["uid"]) = ("shop".into(), self.taken.len().to_string().into());
            let source = json!({"persistentVolumeClaimName": new.source.claims[0].name, "selector": {}});
            let spec = json!({"source": source, "volumeSnapshotClassName": run.rules.spec.volume_snapshot_class_name});
            let kind = new.source.family.pick("Single", "Group");
            let mut snapshot = json!({"kind": kind, "metadata": metadata, "spec": spec, "status": self.outcome});
            if self.outcome == ready() {
                snapshot["status"]["creationTime"] = json!(self.now);
            }
            made.push((new.source.family, new.source.name(new.slot), snapshot));
            entry.memory.taken = Some((new.slot, view.now.latest));
            self.taken.push(new.slot);
        }
        self.events.extend(news(&schedule.status, &status).iter().map(|news| news.reason));
        self.schedule["status"] = json!(status);
        self.ledger = Some((self.schedule["spec"].clone(), ledger));
        deleted.iter().for_each(|name| self.delete_snapshot(name));
        for (family, name, snapshot) in made {
            if self.snapshots.contains_key(&name) {
                continue;
            }
            let (of, status) = (&snapshot["metadata"], json!({"snapshotHandle": self.handle}));
            let spec = json!({"driver": "driver.longhorn.io", "volumeSnapshotRef": of});
            let content = json!({"metadata": {"name": of["uid"]}, "spec": spec, "status": status});
            self.cache.put(Watched::Contents(family), &object(content));
            self.cache.put(watched(&snapshot), &object(snapshot.clone()));
            self.snapshots.insert(name, (self.now, snapshot));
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
        self.cache.put(Watched::Schedules(ScheduleKind::Namespaced), &object(self.schedule.clone()));
        crate::metrics::render(&self.cache, self.clocks())
    }

    /// The days on which the snapshots and groups that exist were really taken, oldest first.
    pub fn days(&self) -> String {
        let mut days: Vec<_> = self.snapshots.values().map(|(time, _)| time.strftime("%m-%d").to_string()).collect();
        days.sort();
        days.join(" ")
    }
}

/// Noon in UTC, on a day of 2026.
pub fn at(day: &str) -> Timestamp {
    format!("2026-{day}T12:00Z").parse().unwrap()
}
