//! A seeded random walk: commands, kills, reruns, aborts and the neighbours' moves, judged by the bytes.
//!
//! `WALK_SEED` and `WALK_STEPS` choose other walks than the two short ones. A failure prints the moves that led to it.

mod application;

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::rollback::{paste, rollback, try_hold};
use crate::support::*;

pub fn tests() -> Vec<Case> {
    vec![
        shared(of_a_pvc_that_helm_made),
        shared(of_a_pvc_that_flux_applies),
        shared(application::of_a_stateful_set).long(),
    ]
}

async fn of_a_pvc_that_helm_made(t: Test) {
    let class = t.storage_class("own", json!({})).await;
    let release = t.release("data", &class).await;
    Walk::start(&t, &class, 1).await.go(async |step| release.deploy(step + 2).await).await;
}

async fn of_a_pvc_that_flux_applies(t: Test) {
    let class = t.storage_class("own", json!({"reclaimPolicy": "Retain"})).await;
    let applied = t.applied("data", json!({"spec": {"storageClassName": class}})).await;
    Walk::start(&t, &class, 2).await.go(async |_| drop(applied.sync(&t.api).await.unwrap())).await;
}

#[derive(Clone)]
enum Goal {
    Snapshot(&'static str),
    Undo,
    Abort,
}

/// All that the user knows.
struct Walk<'a> {
    t: &'a Test,
    class: &'a str,
    user: Kubectl,
    rng: Rng,
    moves: Vec<String>,
    /// What each volume that the PVC has had must hold, until the user discards it.
    volumes: BTreeMap<String, String>,
    snapshots: BTreeMap<&'static str, String>,
    /// The PVC's volume when the last command had ended, and the one before.
    current: String,
    previous: Option<String>,
    /// The last command's output, and the goal of one that was killed and has not been ended.
    said: String,
    killed: Option<Goal>,
    is_retained: bool,
    free: Option<Bystander>,
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|number| number.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

impl<'a> Walk<'a> {
    async fn start(t: &'a Test, class: &'a str, index: u64) -> Walk<'a> {
        let seed = setting("WALK_SEED").unwrap_or(0);
        let current = t.bound(&t.object(kind::PVC, "data")).await.handle;
        let mut walk = Walk {
            t,
            class,
            user: t.user().await,
            rng: Rng::with_seed(seed.wrapping_mul(2).wrapping_add(index)),
            moves: vec![format!("WALK_SEED={seed}")],
            volumes: BTreeMap::new(),
            snapshots: BTreeMap::new(),
            current,
            previous: None,
            said: String::new(),
            killed: None,
            is_retained: false,
            free: None,
        };
        for name in ["one", "two"] {
            walk.write();
            walk.snapshot(name).await;
        }
        walk.write();
        walk.own().await;
        walk
    }

    /// `sync` has the PVC's manager apply it.
    async fn go(mut self, sync: impl AsyncFn(u32)) {
        let _kubelet = self.t.kubelet();
        for step in 0..setting("WALK_STEPS").unwrap_or(24) as u32 {
            let snapshot = ["one", "two"][self.rng.usize(..2)];
            let kill = (self.rng.u8(..3) > 0).then(|| self.rng.usize(..15));
            let is_calm = self.killed.is_none();
            match self.rng.u8(..16) {
                0..=2 => self.command(Goal::Snapshot(snapshot), kill).await,
                3 => self.command(Goal::Undo, kill).await,
                4..=6 if !is_calm => self.command(self.killed.clone().unwrap(), kill).await,
                7..=8 if !is_calm => self.command(Goal::Abort, kill).await,
                4..=5 => self.command(Goal::Snapshot(snapshot), kill).await,
                6 => self.discard().await,
                7 => self.restore(snapshot).await,
                8 if self.has_its_volume().await || !self.claim().exists().await => {
                    self.note("the manager applies");
                    sync(step).await;
                }
                9 if self.has_its_volume().await => self.write(),
                10 if self.has_its_volume().await => self.snapshot(snapshot).await,
                11 if is_calm => self.retain().await,
                12 => self.verify(snapshot, kill.map(|count| count % 5)).await,
                13 => self.free_or_take_back().await,
                _ => self.orphan().await,
            }
            self.nothing_is_lost().await;
        }
        if self.killed.is_some() {
            self.command(Goal::Abort, None).await;
        }
        self.tidy().await;
        sync(u32::from(u16::MAX)).await;
        self.nothing_is_lost().await;
        self.nothing_is_left_over().await;
        self.free.take().into_iter().for_each(|free| self.t.watch(free));
    }

    fn note(&mut self, what: impl Into<String>) {
        self.moves.push(what.into());
    }

    fn claim(&self) -> Handle {
        self.t.object(kind::PVC, "data")
    }

    fn bytes(&self, volume: &str) -> String {
        std::fs::read_to_string(self.t.driver.volume_file(volume)).unwrap_or_default()
    }

    /// Whether a pod or a snapshot could use the volume that it had.
    async fn has_its_volume(&self) -> bool {
        let claim = self.claim().try_get().await.unwrap().unwrap_or_default();
        claim["spec"]["volumeName"] == self.current && claim["status"]["phase"] == "Bound" && !claim.is_terminating()
    }

    fn write(&mut self) {
        let data = format!("written in move {}", self.moves.len());
        std::fs::write(self.t.driver.volume_file(&self.current), &data).unwrap();
        self.volumes.insert(self.current.clone(), data);
        self.note("a pod writes");
    }

    async fn snapshot(&mut self, name: &'static str) {
        self.note(format!("snapshot {name} is taken, perhaps again"));
        self.t.remove_at_once(name).await;
        self.t.settled(&self.t.snapshot(name, &self.claim()).await).await;
        self.snapshots.insert(name, self.bytes(&self.current));
    }

    async fn retain(&mut self) {
        self.note("the volume is set to Retain");
        let retain = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}});
        self.t.api.object(kind::PV, "", &self.current).patch(retain).await;
        self.is_retained = true;
    }

    async fn own(&mut self) {
        let owner = self.t.secret("owner", json!({})).await.get().await;
        if self.killed.is_none() {
            let owners = json!([{"apiVersion": "v1", "kind": "Secret", "name": "owner", "uid": owner.uid()}]);
            self.claim().patch(json!({"metadata": {"ownerReferences": owners}})).await;
        }
    }

    async fn orphan(&mut self) {
        self.note("the owner is deleted with --cascade=orphan, and made again");
        self.t.admin.run("delete secret/owner --cascade=orphan").await.prints(&[]);
        self.own().await;
    }

    async fn free_or_take_back(&mut self) {
        if self.free.is_none() {
            let policy = ["Retain", "Delete"][self.rng.usize(..2)];
            self.note(format!("somebody frees a volume with the policy {policy}"));
            self.free = Some(self.t.unwatched_volume(self.class, policy).await);
        } else if self.killed.is_none() {
            self.note("somebody takes the free volume away");
            self.tidy().await;
            let free = self.free.take().unwrap();
            free.is_untouched().await;
            free.handle.remove().await;
        }
    }

    /// None if it was killed before that write.
    async fn run(&mut self, by: &Kubectl, line: &str, kill: Option<usize>) -> Option<Output> {
        self.note(format!("kubectl {line}"));
        let mut writes = 0..;
        let output = match try_hold(self.t, by, line, move |_| writes.next() == kill).await {
            Ok(held) => {
                held.kill().await;
                self.note(format!("  killed before write {}", kill.unwrap()));
                return None;
            }
            Err(output) => output,
        };
        assert!(matches!(output.code, Some(0 | 1)), "{output:?}");
        self.note(format!(
            "  exit {:?} {}",
            output.code,
            output.stderr.lines().rfind(|it| it.starts_with("error")).unwrap_or("")
        ));
        Some(output)
    }

    async fn command(&mut self, goal: Goal, kill: Option<usize>) {
        let line = match goal {
            Goal::Snapshot(name) if self.rng.bool() => format!("volumesnapshot rollback data --to {name} --yes"),
            Goal::Snapshot(name) => rollback(&format!("data --to {name}")),
            Goal::Undo => rollback("data --undo"),
            Goal::Abort => rollback("data --abort"),
        };
        let Some(output) = self.run(&self.t.admin, &line, kill).await else {
            if kill > Some(0) {
                self.killed = Some(goal);
            }
            return;
        };
        let has_nothing_to_abort = matches!(goal, Goal::Abort) && output.stderr.contains("no rollback of");
        if output.code != Some(0) && !has_nothing_to_abort {
            let has_excuse = match goal {
                Goal::Snapshot(_) => self.killed.is_some() || self.free.is_some(),
                Goal::Undo => self.killed.is_some() || self.previous.is_none(),
                Goal::Abort => false,
            };
            assert!(has_excuse, "{output:#?}");
            return;
        }
        let now = self.t.bound(&self.claim()).await.handle;
        match goal {
            Goal::Snapshot(name) => assert_eq!(self.bytes(&now), self.snapshots[name]),
            Goal::Undo => assert_eq!(Some(&now), self.previous.as_ref()),
            Goal::Abort => assert_eq!(now, self.current),
        }
        if now != self.current {
            self.volumes.entry(now.clone()).or_insert(self.t.bound(&self.t.object(kind::PVC, "data")).await.read());
            (self.previous, self.said) = (Some(std::mem::replace(&mut self.current, now)), output.stdout);
        }
        self.killed = None;
    }

    async fn discard(&mut self) {
        let Some(volume) = self.previous.take() else { return };
        self.note("the kept volume is discarded as the report says");
        paste(&self.t.admin, &self.said, "To discard", "").await;
        self.volumes.remove(&volume);
        self.t.api.object(kind::PV, "", &volume).delete().await;
    }

    async fn restore(&mut self, snapshot: &'static str) {
        let name = format!("copy{}", self.moves.len());
        let line = format!("volumesnapshot restore {snapshot} --to {name} --wait");
        let output = self.run(&self.user.clone(), &line, None).await.unwrap();
        match output.success() {
            Ok(()) => assert_eq!(self.t.bound(&self.t.object(kind::PVC, &name)).await.read(), self.snapshots[snapshot]),
            Err(output) => assert!(self.free.is_some(), "{output:#?}"),
        }
    }

    async fn verify(&mut self, snapshot: &'static str, kill: Option<usize>) {
        let by = if self.rng.bool() { self.user.clone() } else { self.t.admin.clone() };
        // A snapshot from a plain manifest records no class, and a rollback that was killed may have left no PVC to ask.
        let class = if self.claim().exists().await { String::new() } else { format!("--storage-class {}", self.class) };
        let data = &self.snapshots[snapshot];
        let line = format!("volumesnapshot verify {snapshot} {class} -- grep -q '^{data}$' /data/check");
        if let Some(Err(output)) = self.run(&by, &line, kill).await.map(Output::success) {
            assert!(self.free.is_some() && !output.stderr.contains(&format!("{snapshot} failed")), "{output:#?}");
        }
    }

    /// An administrator does what `doctor` says of leftovers.
    async fn tidy(&mut self) {
        let report = self.t.admin.run(&format!("volumesnapshot doctor -n {} -o json", self.t.namespace)).await.json();
        for finding in
            report.items("/findings").iter().filter(|it| it["check"] == "rollbacks" && it["remedy"].is_object())
        {
            self.note(format!("doctor: {}", finding["message"]));
            self.t.admin.follow(&finding["remedy"]).await;
        }
    }

    async fn nothing_is_lost(&self) {
        for (volume, data) in &self.volumes {
            assert_eq!(self.bytes(volume), *data, "volume {volume}");
            let pv = self.t.api.object(kind::PV, "", volume).get().await;
            assert_eq!(pv["spec"]["claimRef"]["namespace"], self.t.namespace, "{pv}");
            let is_retained = pv["spec"]["persistentVolumeReclaimPolicy"] == "Retain";
            assert!(is_retained || !self.is_retained || *volume != self.current, "{pv}");
        }
        self.free.iter().for_each(Bystander::has_its_data);
    }

    /// Each of the user's volumes has a claim, and no other volume is left without one.
    async fn nothing_is_left_over(&self) {
        let look = async || {
            let claims = self.t.list(kind::PVC).await;
            let mut left = self.t.api.list(kind::PV, "").await;
            left.retain(|pv| {
                let claim = claims.iter().find(|claim| claim["spec"]["volumeName"] == pv.name());
                let is_wanted = claim.is_some_and(|claim| !claim.name().contains("scratch") && !claim.is_terminating());
                pv["spec"]["claimRef"]["namespace"] == self.t.namespace && !is_wanted
            });
            if left.is_empty() { Ok(()) } else { Err(left) }
        };
        eventually("nothing to be left over", look).await;
    }
}

impl Drop for Walk<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The walk in namespace {}:\n{}", self.t.namespace, self.moves.join("\n"));
        }
    }
}
