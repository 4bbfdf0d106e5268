//! Keeps the cache current, with a list and then a watch of each kind.

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::Duration;

use connection::watch::EventType;
use connection::{Client, Error, Request, Verb};
use http::StatusCode;
use tokio::time::{Instant, sleep, sleep_until};

use crate::cache::{Cache, Key, Store};
use crate::records::{Claim, Namespace, Schedule, Snapshot};
use crate::resource::{self, Resource};
use operations::object::Object;
use operations::schedule::api::ScheduleKind;
use operations::schedule::marks;
use snapshot_core::api::text::shared;
use snapshot_core::api::{Family, Kind};

const PAGE_TIMEOUT: Duration = Duration::from_secs(120);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

struct Watch<T> {
    /// The versions in which the kind may be served, the best first.
    resources: Vec<Resource>,
    /// A label that the objects must have.
    label: Option<&'static str>,
    store: fn(&mut Cache) -> &mut Store<T>,
    read: fn(&Object, &Key, &Store<T>) -> Option<T>,
}

/// Never ends.
pub async fn run(client: &Client, cache: &RefCell<Cache>) {
    let core = |kind, plural| vec![Resource { api_version: "v1".into(), kind, plural }];
    let of_family = |family: Family, versions: &[&str]| {
        let (group, kind) = (family.names().api_group, Kind::Snapshot(family));
        let resource = |version| Resource {
            api_version: format!("{group}/{version}"),
            kind: kind.name(),
            plural: kind.resource(),
        };
        versions.iter().map(resource).collect()
    };
    let schedules = Watch {
        resources: vec![Resource::of_schedules(ScheduleKind::Namespaced)],
        label: None,
        store: |cache| &mut cache.schedules,
        read: |object, _, _| Schedule::read(ScheduleKind::Namespaced, object),
    };
    let cluster_schedules = Watch {
        resources: vec![Resource::of_schedules(ScheduleKind::Cluster)],
        label: None,
        store: |cache| &mut cache.cluster_schedules,
        read: |object, _, _| Schedule::read(ScheduleKind::Cluster, object),
    };
    let namespaces = Watch {
        resources: core("Namespace", "namespaces"),
        label: None,
        store: |cache| &mut cache.namespaces,
        read: |object, _, _| Some(Namespace::read(object)),
    };
    let claims = Watch {
        resources: core(Kind::Claim.name(), Kind::Claim.resource()),
        label: None,
        store: |cache| &mut cache.claims,
        read: |object, _, _| Some(Claim::read(object)),
    };
    let snapshots = Watch {
        resources: of_family(Family::Single, &["v1"]),
        label: Some(marks::SCHEDULE),
        store: |cache| &mut cache.snapshots,
        read: |object, key, store| Some(store.with_shared_source(key, Snapshot::read(Family::Single, object)?)),
    };
    let groups = Watch {
        resources: of_family(Family::Group, &["v1", "v1beta2", "v1beta1"]),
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
    async fn run(&self, client: &Client, cache: &RefCell<Cache>) {
        let (mut pause, mut logged) = (FIRST_PAUSE, String::new());
        loop {
            let (began, mut cause) = (Instant::now(), String::new());
            for resource in &self.resources {
                let Err(error) = self.follow(client, resource, cache).await;
                self.change(cache, |store| *store = Store::default());
                cause = format!("cannot watch {}: {error}", resource.plural);
                if !error.has_code(StatusCode::NOT_FOUND) {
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

    async fn follow(&self, client: &Client, resource: &Resource, cache: &RefCell<Cache>) -> Result<Infallible, Error> {
        let request = |verb| {
            let request = Request::new(verb, "", resource.path(None));
            self.label.iter().fold(request, |request, label| request.query("labelSelector", label))
        };
        let page = || request(Verb::List).timeout(PAGE_TIMEOUT);
        let mut version = resource::list(client, page, |object| self.apply(cache, EventType::Added, &object)).await?;
        self.change(cache, |store| store.listed = Some(resource.clone()));
        loop {
            let began = Instant::now();
            let watch = request(Verb::Watch).query("resourceVersion", &version).query("allowWatchBookmarks", "true");
            let mut events = client.watch(watch).await?;
            while let Some(event) = events.next().await? {
                if event.r#type == EventType::Error {
                    return Err(event.error());
                }
                let object: Object = serde_json::from_str(&event.object).map_err(Error::no_answer)?;
                if event.r#type != EventType::Bookmark {
                    self.apply(cache, event.r#type, &object);
                }
                version = object.metadata.resource_version;
            }
            // A proxy may end every watch at once.
            sleep_until(began + FIRST_PAUSE).await;
        }
    }

    fn apply(&self, cache: &RefCell<Cache>, event: EventType, object: &Object) {
        let key = (shared(&object.metadata.namespace), object.metadata.name.as_str().into());
        self.change(cache, |store| {
            let record = if event == EventType::Deleted { None } else { (self.read)(object, &key, store) };
            store.set(key, record);
        });
    }

    fn change(&self, cache: &RefCell<Cache>, edit: impl FnOnce(&mut Store<T>)) {
        let mut cache = cache.borrow_mut();
        edit((self.store)(&mut cache));
        cache.has_changed = true;
    }
}
