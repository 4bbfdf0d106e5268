//! Keeps the cache current, with a list and then a watch of each kind.

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::Duration;

use connection::watch::EventType;
use connection::{Client, Error, Request, Verb};
use http::StatusCode;
use tokio::time::{Instant, sleep, sleep_until};

use crate::cache::{Cache, Watched};
use crate::resource::{self, Resource};
use operations::cluster::object::Object;
use operations::commands::schedule::api::ScheduleKind;
use operations::commands::schedule::marks;
use snapshot_core::api::{Family, Kind};

const PAGE_TIMEOUT: Duration = Duration::from_secs(120);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// Never ends.
pub async fn run(client: &Client, cache: &RefCell<Cache>) {
    let all = [
        ScheduleKind::ALL.map(Watched::Schedules),
        [Watched::Namespaces, Watched::Claims],
        Family::ALL.map(Watched::Snapshots),
        Family::ALL.map(Watched::Contents),
    ];
    futures::future::join_all(all.as_flattened().iter().map(|watched| watched.run(client, cache))).await;
}

impl Watched {
    /// The versions in which the kind may be served, the best first.
    fn resources(self) -> Vec<Resource> {
        let core = |kind, plural| vec![Resource { api_version: "v1".into(), kind, plural }];
        let of_family = |kind: Kind| {
            let versions = kind.family().pick(&["v1"][..], &["v1", "v1beta2", "v1beta1"]);
            let group = kind.family().names().api_group;
            let resource = |version| Resource {
                api_version: format!("{group}/{version}"),
                kind: kind.name(),
                plural: kind.resource(),
            };
            versions.iter().map(resource).collect()
        };
        match self {
            Watched::Schedules(kind) => vec![Resource::of_schedules(kind)],
            Watched::Namespaces => core("Namespace", "namespaces"),
            Watched::Claims => core(Kind::Claim.name(), Kind::Claim.resource()),
            Watched::Snapshots(family) => of_family(Kind::Snapshot(family)),
            Watched::Contents(family) => of_family(Kind::Content(family)),
        }
    }

    /// After any error it starts again with a list. To resume would miss that etcd was restored meanwhile.
    async fn run(&self, client: &Client, cache: &RefCell<Cache>) {
        let (mut pause, mut logged) = (FIRST_PAUSE, String::new());
        loop {
            let (began, mut cause) = (Instant::now(), String::new());
            for resource in &self.resources() {
                let Err(error) = self.follow(client, resource, cache).await;
                cache.borrow_mut().forget(*self, error.has_code(StatusCode::FORBIDDEN));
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
            let label = matches!(self, Watched::Snapshots(_)).then_some(marks::SCHEDULE);
            label.iter().fold(request, |request, label| request.query("labelSelector", label))
        };
        let page = || request(Verb::List).timeout(PAGE_TIMEOUT);
        let mut version = resource::list(client, page, |object| cache.borrow_mut().put(*self, &object)).await?;
        cache.borrow_mut().complete(*self, resource.clone());
        loop {
            let began = Instant::now();
            let watch = request(Verb::Watch).query("resourceVersion", &version).query("allowWatchBookmarks", "true");
            let mut events = client.watch(watch).await?;
            while let Some(event) = events.next().await? {
                if event.r#type == EventType::Error {
                    return Err(event.error());
                }
                let object: Object = serde_json::from_str(&event.object).map_err(Error::no_answer)?;
                match event.r#type {
                    EventType::Bookmark => {}
                    EventType::Deleted => cache.borrow_mut().remove(*self, &object),
                    _ => cache.borrow_mut().put(*self, &object),
                }
                version = object.metadata.resource_version;
            }
            // A proxy may end every watch at once.
            sleep_until(began + FIRST_PAUSE).await;
        }
    }
}
