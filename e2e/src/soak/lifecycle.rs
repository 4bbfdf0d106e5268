//! What one user does with one snapshot or group, and what the driver does to it.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures::future::join_all;
use serde_json::json;
use tokio::time::sleep;
use tonic::Code;

use super::stages::{Stage, Stages};
use crate::api::{Fields, Handle, kind};
use crate::driver::{Act, Rpc, Rule};
use crate::names::UNDELETE_FOR;
use crate::sandbox::{Sandbox, Volume, manifest};

pub const CALL_TIMEOUT: Duration = Duration::from_secs(8);
/// How long the class `bin` keeps what is deleted.
pub const BIN_PERIOD: Duration = Duration::from_secs(6);
/// The volumes of one group.
pub const SET: usize = 3;

/// What a user asked for, against which the end state is judged.
#[derive(Clone, Debug)]
pub struct Record {
    pub name: String,
    pub uid: String,
    pub is_group: bool,
    pub fate: Fate,
    /// When the user first asked for a deletion.
    pub deleted: Option<Instant>,
    /// A time in which it was being deleted, and which a restore of etcd has undone.
    pub undone: Option<Range<Instant>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// Never deleted.
    Kept,
    /// Deleted, with policy `Delete`.
    Deleted,
    /// The same, once it is ready, and in a class with a recycle bin.
    Binned,
    /// Deleted, with policy `Retain`.
    Retained,
    /// As Velero ends a backup: the content is set to `Retain` and deleted, and then the snapshot.
    Rescued,
    /// Another cluster's. A copy of its content is applied here and deleted, and then set to `Retain`.
    Foreign,
}

pub struct World {
    pub sandbox: Sandbox,
    pub copies: Cell<usize>,
    /// The driver refuses the first set for good. Others get no final error, for what that leaves is not promised.
    sets: Vec<Vec<Volume>>,
    stages: Stages,
    faults: RefCell<Vec<Rule>>,
}

impl World {
    /// With so few volumes that each is the source of several snapshots at once.
    pub async fn new(sandbox: &Sandbox, at_once: usize) -> Self {
        let sets = (0..2 + at_once / 10).map(|set| async move { sandbox.volumes(&format!("set{set}"), SET).await });
        let sets = join_all(sets).await;
        for policy in ["Delete", "Retain"] {
            sandbox.class_with(&policy.to_lowercase(), json!({"deletionPolicy": policy})).await;
            sandbox.group_class_with(&policy.to_lowercase(), json!({"deletionPolicy": policy})).await;
        }
        let bin = json!({"metadata": {"annotations": {UNDELETE_FOR: format!("{}s", BIN_PERIOD.as_secs())}}});
        sandbox.class_with("bin", bin.clone()).await;
        sandbox.group_class_with("bin", bin).await;
        let refuse = |rpc, volume: &Volume| sandbox.driver.on(rpc, &volume.handle, Act::fail(Code::Internal, "broken"));
        let mut faults: Vec<_> = sets[0].iter().map(|volume| refuse(Rpc::Create, volume)).collect();
        faults.push(refuse(Rpc::CreateGroup, &sets[0][0]));
        let stages = Stages::watch(&sandbox.api, &sandbox.namespace);
        Self { sandbox: sandbox.clone(), copies: Cell::new(0), sets, stages, faults: faults.into() }
    }

    pub fn driver_faults(&self) -> usize {
        self.faults.borrow().iter().map(Rule::hits).sum()
    }

    /// Every soak keeps its first snapshot and its first group, so that even a short one has some to lose.
    pub async fn live(&self, number: usize, mut dice: Rng, records: &RefCell<Vec<Record>>) {
        let is_group = number == 1 || (number > 1 && dice.u32(..20) == 0);
        let fate = match if number < 2 { 0 } else { dice.u32(..100) } {
            0..2 => Fate::Kept,
            2..12 => Fate::Retained,
            12..22 if !is_group => Fate::Rescued,
            22..25 if !is_group => Fate::Foreign,
            25..45 => Fate::Binned,
            _ => Fate::Deleted,
        };
        let is_refused = matches!(fate, Fate::Deleted | Fate::Retained) && dice.u32(..40) == 0;
        let set = if is_refused { 0 } else { dice.usize(1..self.sets.len()) };
        let volume = &self.sets[set][dice.usize(..SET)];
        self.upset_driver(&mut dice, volume, is_group);

        let name = format!("n{number}");
        let class = self.sandbox.global(match fate {
            Fate::Retained => "retain",
            Fate::Binned => "bin",
            _ => "delete",
        });
        let record =
            |uid: &str| Record { name: name.clone(), uid: uid.into(), is_group, fate, deleted: None, undone: None };
        if fate == Fate::Foreign {
            let uid = format!("elsewhere-{number}");
            records.borrow_mut().push(record(&uid));
            return self.copy_and_prune(&name, &uid, volume, &mut dice).await;
        }
        let kind = if is_group { kind::GROUP } else { kind::SNAPSHOT };
        let mut object = manifest(kind, &self.sandbox.namespace, &name);
        object["spec"] = match is_group {
            true => crate::groups::spec(&format!("set{set}"), &class),
            false => json!({"source": {"persistentVolumeClaimName": volume.name}, "volumeSnapshotClassName": class}),
        };
        let object = self.sandbox.api.try_create(&object).await.unwrap_or_else(|error| panic!("{error}"));
        let index = records.borrow().len();
        records.borrow_mut().push(record(object.uid()));

        let last = if is_refused { Stage::Failed } else { Stage::Ready };
        let stage = match fate {
            Fate::Kept | Fate::Rescued | Fate::Binned => last,
            _ => [Stage::Made, Stage::Noticed, last, last][dice.usize(..4)],
        };
        self.stages.reached(kind, &name, stage).await;
        if fate == Fate::Kept {
            return;
        }
        sleep(Duration::from_millis(dice.u64(..=150))).await;
        records.borrow_mut()[index].deleted = Some(Instant::now());
        let snapshot = self.sandbox.object(kind, &name);
        if fate == Fate::Rescued {
            rescue(&snapshot).await;
        }
        let is_plain = stage == Stage::Ready && !is_group && fate == Fate::Deleted;
        match dice.u32(..10) {
            0 if is_plain => self.delete_between_restores(&snapshot, &mut dice).await,
            1 if is_plain => {
                snapshot.content().await.delete().await;
                sleep(Duration::from_millis(dice.u64(..500))).await;
                records.borrow_mut()[index].deleted = Some(Instant::now());
                snapshot.delete().await;
            }
            _ => snapshot.delete().await,
        }
        self.stages.reached(kind, &name, Stage::Gone).await;
    }

    /// The second restore begins after the deletion, and outlasts the first.
    async fn delete_between_restores(&self, snapshot: &Handle, dice: &mut Rng) {
        let content = snapshot.content().await.get().await;
        let start = async |name: &str| {
            let copying =
                self.sandbox.driver.on_next(1, Rpc::Restore, content.text("/status/snapshotHandle"), Act::Hang);
            let claim = self.sandbox.restore_with(&format!("{}-{name}", snapshot.name), snapshot, json!({})).await;
            copying.hit(1).await;
            (claim, copying)
        };
        let first = start("first").await;
        snapshot.delete().await;
        sleep(Duration::from_millis(dice.u64(..1500))).await;
        for (claim, copying) in [first, start("second").await] {
            sleep(Duration::from_millis(dice.u64(..2000))).await;
            copying.end();
            claim.bound().await;
            claim.delete().await;
        }
    }

    async fn copy_and_prune(&self, name: &str, uid: &str, volume: &Volume, dice: &mut Rng) {
        self.sandbox.driver.add_named_snapshot(&format!("snapshot-{uid}"), &volume.handle);
        let copy = self.sandbox.copied_content(name, uid, volume).await;
        // Retries give way to first tries, so under this load only a stall of the whole soak shows a wedge.
        while !copy.get().await.is_ready() {
            sleep(Duration::from_millis(500)).await;
        }
        copy.delete().await;
        sleep(Duration::from_millis(dice.u64(..5000))).await;
        // If it has gone already, the ledger will say how.
        let _ = copy.try_update(|copy| copy["spec"]["deletionPolicy"] = "Retain".into()).await;
        self.copies.update(|copies| copies + 1);
    }

    /// The fault meets the next such call about the volume, which may be another lifecycle's.
    fn upset_driver(&self, dice: &mut Rng, volume: &Volume, is_group: bool) {
        if dice.u32(..5) != 0 {
            return;
        }
        let (create, delete) = if is_group { (Rpc::CreateGroup, Rpc::DeleteGroup) } else { (Rpc::Create, Rpc::Delete) };
        let open = [Code::Unavailable, Code::DeadlineExceeded, Code::Aborted, Code::ResourceExhausted][dice.usize(..4)];
        let delay = if dice.u32(..10) == 0 { 2 * CALL_TIMEOUT } else { Duration::from_millis(dice.u64(..1000)) };
        let faults = [
            (create, Act::fail(open, "busy {n}")),
            (create, Act::LoseAnswer(open)),
            (create, Act::Delay(delay)),
            (create, Act::Unready),
            (create, Act::NoId),
            (create, Act::NoSnapshot),
            (delete, Act::fail(Code::Internal, "cannot delete")),
            (delete, Act::LoseAnswer(open)),
            (delete, Act::Delay(delay)),
        ];
        if let Some((rpc, act)) = dice.choice(faults) {
            self.faults.borrow_mut().push(self.sandbox.driver.on_next(dice.usize(1..=2), rpc, &volume.handle, act));
        }
    }
}

async fn rescue(snapshot: &Handle) {
    let content = snapshot.content().await;
    content.patch(json!({"spec": {"deletionPolicy": "Retain"}})).await;
    content.delete().await;
}
