//! Clones on Longhorn, as CDI makes them: the snapshot is deleted as soon as the new PVC is bound, before its copy.

use std::cell::RefCell;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use tokio::time::sleep;

use super::{LOOK_EVERY, Verdict};
use crate::api::{Fields, Handle, kind};
use crate::driver::{ANY, Act, Driver, Rpc};
use crate::sandbox::{Sandbox, Volume};

const DATA: &str = "golden image";

pub struct Clones {
    pub sandbox: Sandbox,
    source: Volume,
    /// Of `snap` and of `bak`.
    classes: [Handle; 2],
    pub made: RefCell<Vec<Volume>>,
}

impl Clones {
    pub async fn new(beside: &Sandbox, longhorn: &Driver) -> Self {
        let sandbox = Sandbox::new(&beside.api, &beside.global("clones"), longhorn).await;
        let source = sandbox.volume("golden").await;
        source.write(DATA);
        let classes = [sandbox.class.clone(), sandbox.class_with("bak", json!({"parameters": {"type": "bak"}})).await];
        Self { sandbox, source, classes, made: RefCell::default() }
    }

    pub async fn make(&self, number: usize, mut dice: Rng) {
        let name = format!("c{number}");
        let snapshot = self.sandbox.snapshot_in(&name, &self.source, &self.classes[dice.usize(..2)]).await;
        // Under this load only a stall of the whole soak shows a wedge.
        while !snapshot.get().await.is_ready() {
            sleep(5 * LOOK_EVERY).await;
        }
        let content = snapshot.content().await.get().await;
        let pause = self.sandbox.driver.on(Rpc::Copy, content.text("/status/snapshotHandle"), Act::Hang);
        let clone = self.sandbox.restore(&name, &snapshot).await;
        self.made.borrow_mut().push(clone);
        snapshot.delete().await;
        sleep(Duration::from_millis(dice.u64(1000..8000))).await;
        pause.end();
    }

    pub async fn judge(&self, verdict: &mut Verdict) {
        let Sandbox { driver, .. } = &self.sandbox;
        let left = [self.sandbox.list(kind::SNAPSHOT).await, self.sandbox.contents().await].concat();
        verdict.stuck.extend(left.iter().map(|object| format!("{} {} of a clone", object["kind"], object.name())));
        verdict.leaked.extend(driver.snapshots(ANY).into_iter().map(|snapshot| snapshot.id));
        let made = self.made.borrow();
        verdict.lost.extend(
            made.iter().filter(|clone| clone.read() != DATA).map(|clone| format!("the bytes of {}", clone.name)),
        );
    }
}
