//! Keeps the cache current, with one of kube's watchers for each kind.

use std::cell::RefCell;
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use api::keys::SCHEDULE;
use api::schedule::{Schedule, ScheduleKind};
use api::{GroupVersion, VolumeGroupSnapshot, VolumeGroupSnapshotContent, VolumeSnapshot, VolumeSnapshotContent};
use connection::{ApiError, Config, Observer, Options, Timeouts};
use futures::StreamExt;
use http::StatusCode;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Namespace, PersistentVolumeClaim};
use kube::Api;
use kube::runtime::watcher::{self, Event, watcher};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use crate::cache::{Cache, Cached, Watched};
use crate::decode::Decoded;

const PAGE_TIMEOUT: Duration = Duration::from_secs(120);
/// A whole page is in memory for each kind.
pub const PAGE_SIZE: u32 = 250;
/// A silent connection is noticed when a watch should have ended.
const WATCH_SECONDS: u32 = 30;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
const GROUP_VERSIONS: [GroupVersion; 3] = [GroupVersion::V1, GroupVersion::V1Beta2, GroupVersion::V1Beta1];

/// Tells when a watcher has begun another watch.
#[derive(Default)]
struct Starts(Notify);

impl Observer for Starts {
    fn count_request(&self, verb: &str, _: &str, _: Option<StatusCode>) {
        if verb == "watch" {
            self.0.notify_one();
        }
    }
}

/// Never ends.
pub async fn run(config: &Config, cache: &RefCell<Cache>) {
    tokio::join!(
        keep::<Schedule>(config, cache, &[ScheduleKind::Namespaced]),
        keep::<Schedule>(config, cache, &[ScheduleKind::Cluster]),
        keep::<Namespace>(config, cache, &[()]),
        keep::<PersistentVolumeClaim>(config, cache, &[()]),
        keep::<Lease>(config, cache, &[()]),
        keep::<VolumeSnapshot>(config, cache, &[()]),
        keep::<VolumeSnapshotContent>(config, cache, &[()]),
        keep::<VolumeGroupSnapshot>(config, cache, &GROUP_VERSIONS),
        keep::<VolumeGroupSnapshotContent>(config, cache, &GROUP_VERSIONS),
    );
}

/// Follows a kind in the first of its `versions` that is served. After any error it starts a new watcher, which lists
/// again. The old one would resume, and miss that etcd was restored meanwhile.
async fn keep<K>(config: &Config, cache: &RefCell<Cache>, versions: &[K::DynamicType])
where
    K: Cached + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let (mut pause, mut logged) = (FIRST_PAUSE, String::new());
    loop {
        let (began, mut cause) = (Instant::now(), String::new());
        for version in versions {
            let error = follow::<K>(config, cache, version).await;
            cache.borrow_mut().forget(K::watched(version), matches!(error, ApiError::Forbidden(_)));
            cause = format!("cannot watch {}: {error}", K::plural(version));
            if !matches!(error, ApiError::Unserved(_)) {
                break;
            }
            cause = format!("the cluster does not serve {}", K::plural(version));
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

async fn follow<K>(config: &Config, cache: &RefCell<Cache>, version: &K::DynamicType) -> ApiError
where
    K: Cached + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let starts = Arc::new(Starts::default());
    let options = Options { timeouts: Timeouts::all(PAGE_TIMEOUT), observer: starts.clone(), ..Options::default() };
    let api = Api::<Decoded<K>>::all_with(connection::client(config, options), version);
    let mut settings = watcher::Config::default().timeout(WATCH_SECONDS).page_size(PAGE_SIZE);
    settings.label_selector = match K::watched(version) {
        Watched::Snapshots(_) => Some(SCHEDULE.into()),
        Watched::Thaws => Some(quiesce::LABEL.into()),
        _ => None,
    };
    let (mut events, mut next_start) = (pin!(watcher(api, settings)), Instant::now());
    loop {
        let event = tokio::select! {
            biased;
            // A proxy may end every watch at once, and the watcher would not pause between them.
            () = starts.0.notified() => {
                sleep_until(next_start).await;
                next_start = Instant::now() + FIRST_PAUSE;
                continue;
            }
            event = events.next() => event.unwrap_or(Err(watcher::Error::NoResourceVersion)),
        };
        let cache = &mut cache.borrow_mut();
        match event {
            Ok(Event::Init) => {}
            Ok(Event::InitApply(object) | Event::Apply(object)) => K::store(cache, version, &object, true),
            Ok(Event::Delete(object)) => K::store(cache, version, &object, false),
            Ok(Event::InitDone) => K::complete(cache, version),
            Err(error) => return cause(error),
        }
    }
}

fn cause(error: watcher::Error) -> ApiError {
    use watcher::Error::*;
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
        WatchError(status) => kube::Error::Api(status).into(),
        NoResourceVersion => ApiError::no_answer(error),
    }
}
