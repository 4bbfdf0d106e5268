//! Volume group snapshots.

mod classes;
mod faults;
mod lifecycle;
mod longhorn;
mod selection;
mod upgrade;
mod versions;

use sha2::{Digest, Sha256};

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    let modules = [versions::scenarios, upgrade::scenarios, lifecycle::scenarios, classes::scenarios];
    let modules = modules.into_iter().chain([selection::scenarios, faults::scenarios, longhorn::scenarios]);
    modules.flat_map(|scenarios| scenarios()).map(|scenario| scenario.needs(Need::Groups)).collect()
}

/// A set of volumes, its ready group, and that group's members in the order of the volumes.
async fn taken(t: &Sandbox, set: &str, count: usize) -> (Vec<Volume>, Handle, Vec<Handle>) {
    let volumes = t.volumes(set, count).await;
    volumes.iter().for_each(|volume| volume.write(&volume.name));
    let group = t.group(set).await;
    let members = t.ready_members(&group, count).await.iter().map(|member| t.api.handle(member)).collect();
    group.gains_finalizer(GROUP_FINALIZER).await;
    (volumes, group, members)
}

/// What follows the prefix in the names of a member and of its content.
fn member_hash(uid: &str, volume: &Volume) -> String {
    format!("{:x}", Sha256::digest(format!("{uid}{}", volume.handle)))
}

/// The backend cut each volume once, and deleted that by the group call alone.
fn assert_deleted_as_a_group(t: &Test, volumes: &[Volume]) {
    for volume in volumes {
        assert_eq!(t.driver.deleted(&volume.handle).len(), 1, "{}", volume.name);
        let member = &t.driver.deleted(&volume.handle)[0];
        assert_eq!(
            t.driver.calls(Rpc::Delete, &member.id).len() + t.driver.calls(Rpc::Create, &volume.handle).len(),
            0
        );
    }
}
