//! Group snapshots in a [`Sandbox`]. A group selects a set: the PVCs whose label `set` has one value.

use futures::future::join_all;
use serde_json::{Value, json};

use crate::api::{Fields, Handle, kind, merged};
use crate::sandbox::{Sandbox, Volume};
use crate::wait::eventually;

/// The spec of a group that selects `set`.
pub fn spec(set: &str, class: &str) -> Value {
    json!({"source": {"selector": {"matchLabels": {"set": set}}}, "volumeGroupSnapshotClassName": class})
}

impl Sandbox {
    /// Makes a set of bound PVCs, named `SET-0`, `SET-1` and so on.
    pub async fn volumes(&self, set: &str, count: usize) -> Vec<Volume> {
        let labels = json!({"metadata": {"labels": {"set": set}}});
        let mut claims = Vec::new();
        for number in 0..count {
            claims.push(self.claim_with(&format!("{set}-{number}"), labels.clone()).await);
        }
        join_all(claims.iter().map(|claim| self.bound(claim))).await
    }

    pub async fn group_class_with(&self, name: &str, changes: Value) -> Handle {
        let class = json!({"driver": self.driver.name(), "deletionPolicy": "Delete"});
        self.create_global(kind::GROUP_CLASS, name, merged(class, changes)).await
    }

    /// Makes a group named as its set, in a `Delete` class of its own, and does not wait.
    pub async fn group(&self, set: &str) -> Handle {
        self.group_in(set, &self.group_class_with(set, json!({})).await).await
    }

    pub async fn group_in(&self, set: &str, class: &Handle) -> Handle {
        self.create(kind::GROUP, set, json!({"spec": spec(set, &class.name)})).await
    }

    /// The group contents that name a group in this namespace.
    pub async fn group_contents(&self) -> Vec<Value> {
        let mut contents = self.api.list(kind::GROUP_CONTENT, "").await;
        contents.retain(|content| content["spec"]["volumeGroupSnapshotRef"]["namespace"] == self.namespace);
        contents
    }

    /// The snapshots that this group owns, in the order of their PVCs' names.
    pub async fn members(&self, group: &Handle) -> Vec<Value> {
        let mut members = self.list(kind::SNAPSHOT).await;
        members.retain(|member| member.items("/metadata/ownerReferences").iter().any(|o| o["name"] == group.name));
        members.sort_by_key(|member| member.text("/spec/source/persistentVolumeClaimName").to_owned());
        members
    }

    /// Waits until the group is ready and has exactly so many members, all ready.
    pub async fn ready_members(&self, group: &Handle, count: usize) -> Vec<Value> {
        group.ready().await;
        eventually(&format!("{count} ready members"), async || {
            let members = self.members(group).await;
            if members.len() == count && members.iter().all(Value::is_ready) { Ok(members) } else { Err(members) }
        })
        .await
    }

    /// As [`Sandbox::nothing_left`], and no group or group content either.
    pub async fn no_group_left(&self, volumes: &[Volume]) {
        for object in [self.list(kind::GROUP).await, self.group_contents().await].concat() {
            self.api.handle(&object).gone().await;
        }
        self.nothing_left(&Vec::from_iter(volumes)).await;
        assert_eq!(self.group_contents().await, [] as [Value; 0]);
    }
}
