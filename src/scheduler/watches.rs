//! Keeps the cache current, with one of kube's watchers for each kind.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context, Error, anyhow};
use futures::StreamExt;
use kube::core::{ApiResource, GroupVersionKind};
use kube::runtime::watcher::{self, Event};
use kube::{Api, ResourceExt};
use tokio::time::{Instant, sleep, timeout};

use crate::cache::{Cache, Key, Store};
use crate::object::Object;
use crate::records::{Claim, Namespace, Schedule, Snapshot};
use operations::schedule::api::{ClusterSnapshotSchedule, ScheduleKind, SnapshotSchedule};
use operations::schedule::marks;
use snapshot_core::api::Family;
use snapshot_core::api::text::shared;

/// kube puts no time limit on a list.
const PAGE_TIMEOUT: Duration = Duration::from_secs(120);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

struct Watch<T> {
    /// The versions in which the kind may be served, the best first.
    resources: Vec<ApiResource>,
    /// A label that the objects must have.
    label: Option<&'static str>,
    store: fn(&mut Cache) -> &mut Store<T>,
    read: fn(&Object, &Key, &Store<T>) -> Option<T>,
}

/// Never ends.
pub async fn run(client: &kube::Client, cache: &RefCell<Cache>) {
    let resources = |group, versions: &[&str], kind| {
        versions.iter().map(|version| ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))).collect()
    };
    let schedules = Watch {
        resources: vec![ApiResource::erase::<SnapshotSchedule>(&())],
        label: None,
        store: |cache| &mut cache.schedules,
        read: |object, _, _| Schedule::read(ScheduleKind::Namespaced, object),
    };
    let cluster_schedules = Watch {
        resources: vec![ApiResource::erase::<ClusterSnapshotSchedule>(&())],
        label: None,
        store: |cache| &mut cache.cluster_schedules,
        read: |object, _, _| Schedule::read(ScheduleKind::Cluster, object),
    };
    let namespaces = Watch {
        resources: resources("", &["v1"], "Namespace"),
        label: None,
        store: |cache| &mut cache.namespaces,
        read: |object, _, _| Some(Namespace::read(object)),
    };
    let claims = Watch {
        resources: resources("", &["v1"], "PersistentVolumeClaim"),
        label: None,
        store: |cache| &mut cache.claims,
        read: |object, _, _| Some(Claim::read(object)),
    };
    let snapshots = Watch {
        resources: resources(Family::Single.names().api_group, &["v1"], "VolumeSnapshot"),
        label: Some(marks::SCHEDULE),
        store: |cache| &mut cache.snapshots,
        read: |object, key, store| Some(store.with_shared_source(key, Snapshot::read(Family::Single, object)?)),
    };
    let groups = Watch {
        resources: resources(Family::Group.names().api_group, &["v1", "v1beta2", "v1beta1"], "VolumeGroupSnapshot"),
        label: Some(marks::SCHEDULE),
        store: |cache| &mut cache.groups,
        read: |object, key, store| Some(store.with_shared_source(key, Snapshot::read(Family::Group, object)?)),
    };
    tokio::join!(
        schedules.run(client, cache),
        cluster_schedules.run(client, cache),
        namespaces.run(client, cache),
        claims.run(client, cache),
        snapshots.run(client, cache),
        groups.run(client, cache),
    );
}

impl<T> Watch<T> {
    /// After any error it starts again with a list. To resume would miss that etcd was restored meanwhile.
    async fn run(&self, client: &kube::Client, cache: &RefCell<Cache>) {
        let (mut pause, mut logged) = (FIRST_PAUSE, String::new());
        loop {
            let (began, mut cause) = (Instant::now(), String::new());
            for resource in &self.resources {
                let error = self.follow(client, resource, cache).await;
                self.change(cache, |store| *store = Store::default());
                cause = format!("cannot watch {}: {error}", resource.plural);
                let is_unserved = |error: &kube::Error| matches!(error, kube::Error::Api(status) if status.code == 404);
                if !matches!(error.downcast_ref(), Some(watcher::Error::InitialListFailed(error)) if is_unserved(error))
                {
                    break;
                }
                cause = format!("the cluster does not serve {}", resource.plural);
            }
            if began.elapsed() > LONGEST_PAUSE {
                (pause, logged) = (FIRST_PAUSE, String::new());
            }
            if cause != logged {
                tracing::warn!("{cause}; trying again");
                logged = cause;
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn follow(&self, client: &kube::Client, resource: &ApiResource, cache: &RefCell<Cache>) -> Error {
        let config = watcher::Config { label_selector: self.label.map(Into::into), ..watcher::Config::default() };
        let mut events = watcher::watcher(Api::<Object>::all_with(client.clone(), resource), config).boxed_local();
        let key =
            |object: &Object| -> Key { (shared(&object.namespace().unwrap_or_default()), object.name_any().into()) };
        let mut limit = PAGE_TIMEOUT;
        loop {
            let event = match timeout(limit, events.next()).await.context("the list timed out") {
                Ok(Some(Ok(event))) => event,
                Ok(Some(Err(error))) => return error.into(),
                Ok(None) => return anyhow!("the watch ended"),
                Err(error) => return error,
            };
            self.change(cache, |store| match event {
                Event::Init => (*store, limit) = (Store::default(), PAGE_TIMEOUT),
                Event::InitDone => (store.listed, limit) = (Some(resource.clone()), Duration::MAX),
                Event::InitApply(object) | Event::Apply(object) => {
                    let key = key(&object);
                    let record = (self.read)(&object, &key, store);
                    store.set(key, record);
                }
                Event::Delete(object) => store.set(key(&object), None),
            });
        }
    }

    fn change(&self, cache: &RefCell<Cache>, edit: impl FnOnce(&mut Store<T>)) {
        let mut cache = cache.borrow_mut();
        edit((self.store)(&mut cache));
        cache.has_changed = true;
    }
}
