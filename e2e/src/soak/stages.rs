//! How far each snapshot has come, from a watch, since hundreds of lifecycles cannot all poll the API server.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::LOOK_EVERY;
use crate::api::{Api, Fields, Kind, kind};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Stage {
    Made,
    /// The controller has put a finalizer on it, or a status.
    Noticed,
    Failed,
    Ready,
    Gone,
}

type ByName = Arc<Mutex<HashMap<String, watch::Sender<Stage>>>>;

pub struct Stages {
    snapshots: ByName,
    groups: ByName,
    _watches: JoinSet<()>,
}

impl Stages {
    pub fn watch(api: &Api, namespace: &str) -> Self {
        let (snapshots, groups, mut watches) = (ByName::default(), ByName::default(), JoinSet::new());
        watches.spawn(follow(api.clone(), kind::SNAPSHOT, namespace.into(), snapshots.clone()));
        watches.spawn(follow(api.clone(), kind::GROUP, namespace.into(), groups.clone()));
        Self { snapshots, groups, _watches: watches }
    }

    /// Waits until an object that has been made is at this stage or a later one.
    pub async fn reached(&self, kind: Kind, name: &str, stage: Stage) {
        let stages = if kind == kind::GROUP { &self.groups } else { &self.snapshots };
        let _ = channel(stages, name).subscribe().wait_for(|reached| *reached >= stage).await;
    }
}

fn channel(stages: &ByName, name: &str) -> watch::Sender<Stage> {
    stages.lock().unwrap().entry(name.into()).or_insert_with(|| watch::Sender::new(Stage::Made)).clone()
}

async fn follow(api: Api, kind: Kind, namespace: String, stages: ByName) {
    loop {
        // What is older than the list and not in it has gone while no watch ran.
        let mut now: HashMap<_, _> = stages.lock().unwrap().keys().map(|name| (name.clone(), Stage::Gone)).collect();
        if let Ok((objects, version)) = api.try_list(kind, &namespace).await {
            now.extend(objects.iter().map(|object| (object.name().into(), stage_of(object))));
            for (name, stage) in now {
                channel(&stages, &name).send_replace(stage);
            }
            if let Ok(mut watch) = api.watch(kind, &namespace, &version).await {
                while let Some((change, object)) = watch.next().await {
                    let stage = if change == "DELETED" { Stage::Gone } else { stage_of(&object) };
                    channel(&stages, object.name()).send_replace(stage);
                }
            }
        }
        sleep(LOOK_EVERY).await;
    }
}

fn stage_of(object: &Value) -> Stage {
    if object.is_ready() {
        Stage::Ready
    } else if !object.error().is_empty() {
        Stage::Failed
    } else if !object.finalizers().is_empty() || object["status"].is_object() {
        Stage::Noticed
    } else {
        Stage::Made
    }
}
