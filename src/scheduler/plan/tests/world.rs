//! One namespace with one schedule, in which a plan's wishes come true at once.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::cache::{Cache, Cached, Watched};
use crate::clock::Reading;
use crate::decode::Decoded;
use crate::plan::{Ledger, Take, View, news};
use crate::records::Schedule;
use api::schedule::{ScheduleKind, Status};
use api::{GroupVersion, VolumeGroupSnapshot, VolumeGroupSnapshotContent, VolumeSnapshot, VolumeSnapshotContent};
use k8s_openapi::api::core::v1::{Namespace, PersistentVolumeClaim};
use kube::Resource;
use serde::de::DeserializeOwned;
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

/// A fixture may leave out its type.
pub fn object<K: Resource + DeserializeOwned>(of: &K::DynamicType, mut json: Value) -> Decoded<K> {
    (json["apiVersion"], json["kind"]) = (K::api_version(of).into(), K::kind(of).into());
    serde_json::from_value(json).unwrap()
}

fn store<K: Cached + DeserializeOwned>(cache: &mut Cache, of: &K::DynamicType, json: Value, exists: bool) {
    K::store(cache, of, &object(of, json), exists);
}

fn store_snapshot(cache: &mut Cache, snapshot: &Value, exists: bool) {
    if snapshot["kind"] == "Group" {
        store::<VolumeGroupSnapshot>(cache, &GroupVersion::V1, snapshot.clone(), exists);
    } else {
        store::<VolumeSnapshot>(cache, &(), snapshot.clone(), exists);
    }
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
            cache.complete(watched);
        }
        store::<Namespace>(&mut cache, &(), json!({"metadata": {"name": "shop"}}), true);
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
        let claim = json!({"metadata": metadata, "status": {"phase": "Bound"}});
        store::<PersistentVolumeClaim>(&mut self.cache, &(), claim, true);
    }

    pub fn delete_claim(&mut self, name: &str) {
        let claim = json!({"metadata": {"namespace": "shop", "name": name}});
        store::<PersistentVolumeClaim>(&mut self.cache, &(), claim, false);
    }

    /// Of the snapshot with so many before it by name.
    pub fn edit_snapshot(&mut self, index: usize, edit: impl FnOnce(&mut Value)) {
        let (_, snapshot) = self.snapshots.values_mut().nth(index).unwrap();
        edit(snapshot);
        store_snapshot(&mut self.cache, snapshot, true);
    }

    pub fn delete_snapshot(&mut self, name: &str) {
        let (_, snapshot) = self.snapshots.remove(name).unwrap();
        store_snapshot(&mut self.cache, &snapshot, false);
    }

    pub fn restart(&mut self) {
        self.ledger = None;
    }

    fn clocks(&self) -> Option<Reading> {
        Some(Reading { own: self.now + self.skew, server: self.now + self.server_skew })
    }

    pub fn pass(&mut self) -> Status {
        let kind = ScheduleKind::Namespaced;
        let schedule = Schedule::read(kind, &object(&kind, self.schedule.clone())).unwrap();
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
            let mut metadata = json!(new.marks.metadata(new.slot));
            metadata["creationTimestamp"] = json!(self.now + self.server_skew);
            (metadata["namespace"], metadata["uid"]) = ("shop".into(), self.taken.len().to_string().into());
            let source = json!({"persistentVolumeClaimName": new.marks.claims[0].name, "selector": {}});
            let spec = json!({"source": source, "volumeSnapshotClassName": run.rules.spec.volume_snapshot_class_name});
            let kind = new.marks.family.pick("Single", "Group");
            let mut snapshot = json!({"kind": kind, "metadata": metadata, "spec": spec, "status": self.outcome});
            if self.outcome == ready() {
                snapshot["status"]["creationTime"] = json!(self.now);
            }
            made.push((new.marks.family, new.marks.name(new.slot), snapshot));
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
            let (of, handle) = (&snapshot["metadata"], self.handle);
            let status = json!({"snapshotHandle": handle, "volumeGroupSnapshotHandle": handle});
            let spec = json!({
                "driver": "driver.longhorn.io", "deletionPolicy": "Delete", "source": {},
                "volumeSnapshotRef": of, "volumeGroupSnapshotRef": of,
            });
            let content = json!({"metadata": {"name": of["uid"]}, "spec": spec, "status": status});
            match family {
                Family::Single => store::<VolumeSnapshotContent>(&mut self.cache, &(), content, true),
                Family::Group => store::<VolumeGroupSnapshotContent>(&mut self.cache, &GroupVersion::V1, content, true),
            }
            store_snapshot(&mut self.cache, &snapshot, true);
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
        store::<api::schedule::Schedule>(&mut self.cache, &ScheduleKind::Namespaced, self.schedule.clone(), true);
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
