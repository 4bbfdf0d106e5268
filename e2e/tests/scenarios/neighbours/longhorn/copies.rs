//! Longhorn binds a restored PVC first, copies afterwards, and does not guard the source.

use e2e::driver::Rule;
use e2e::proxy::{Fault, Proxy, Verb};

use crate::runner::*;

const STILL_COPYING: &str = "is still copying this snapshot into its volume";

pub fn scenarios() -> Vec<Scenario> {
    const PAIR: &[Mode] = &[Mode::Pair];
    vec![
        shared(a_copy_holds_its_source_after_the_claim_is_gone),
        shared(a_copy_holds_its_source_when_the_namespace_goes),
        shared(a_copy_holds_a_backup_that_expires),
        shared(a_clone_that_will_be_tried_again_holds_with_a_warning),
        shared(the_hold_ends_with_a_copy_that_fails_for_good_or_is_deleted),
        shared(a_copy_holds_a_retained_snapshot_whose_policy_may_change).needs(Need::OurController),
        shared(a_restore_holds_the_same_handle_in_another_content).needs(Need::OurController),
        shared(an_orphan_that_a_copy_reads_is_not_offered_for_deletion).needs(Need::OurController),
        exclusive(an_expiry_is_held_while_the_list_fails).only(&[Mode::Pair, Mode::OurController]).expects_denials(),
        exclusive(an_error_on_the_list_is_no_permission).only(&[Mode::Direct]),
        exclusive(either_half_will_do).only(PAIR).expects_denials(),
        exclusive(with_no_right_deletions_finish_and_name_the_rule).only(PAIR).expects_denials(),
    ]
}

/// A restore whose PVC is bound, and whose copy has yet to read anything.
struct Restore {
    t: Sandbox,
    source: Volume,
    snapshot: Handle,
    handle: String,
    volume: Volume,
    pause: Rule,
}

impl Restore {
    async fn begin(t: &Sandbox, kind: &str, name: &str) -> Restore {
        Self::scripted(t, kind, name, |_| ()).await
    }

    /// The rules that `script` makes for the snapshot's handle come before the pause.
    async fn scripted(t: &Sandbox, kind: &str, name: &str, script: impl FnOnce(&str)) -> Restore {
        let source = t.volume(name).await;
        source.write(name);
        let class = t.class_with(name, json!({"parameters": {"type": kind}})).await;
        let snapshot = t.snapshot_in(name, &source, &class).await;
        let handle = t.settled(&snapshot).await.1.text("/status/snapshotHandle").to_owned();
        script(&handle);
        let pause = t.driver.on(Rpc::Copy, &handle, Act::Hang);
        let volume = t.restore(&format!("{name}-copy"), &snapshot).await;
        snapshot.loses_finalizer(PROVISIONER_FINALIZER).await;
        Restore { t: t.clone(), source, snapshot, handle, volume, pause }
    }

    /// As CDI does when it hands the volume to its target.
    async fn move_volume_away(&self) {
        let retain = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}});
        self.t.api.object(kind::PV, "", &self.volume.handle).patch(retain).await;
        self.volume.remove().await;
    }

    fn has_source(&self) -> bool {
        !self.t.driver.snapshots(&self.handle).is_empty()
    }

    /// Waits until `subject` says so, unless the source is lost first.
    async fn is_held(&self, subject: &Handle, text: &str) -> Value {
        let event = tokio::select! {
            event = subject.event_saying(text) => event,
            () = until("the source to go", || !self.has_source()) => panic!("{} went under its copy", self.handle),
        };
        stays("the backend keeps the source", async || self.has_source()).await;
        event
    }

    async fn ends_with_the_bytes(&self) {
        self.pause.end();
        until("the source to go", || !self.has_source()).await;
        assert_eq!(self.volume.read(), self.source.name);
    }

    async fn set_policy(&self, policy: &str) -> Handle {
        let content = self.snapshot.content().await;
        content.patch(json!({"spec": {"deletionPolicy": policy}})).await;
        content
    }

    /// As Velero expires a backup, beside the retained objects of its restore. Only our controller can stop upstream's
    /// sidecar, in the seconds that Velero leaves it: `is_guarded` waits for that.
    async fn expire(&self, is_guarded: bool) -> Handle {
        self.set_policy("Retain").await;
        let expiry = json!({
            "metadata": {"finalizers": [CONTENT_FINALIZER], "annotations": {BEING_DELETED: "yes"}},
            "spec": {"deletionPolicy": "Delete", "volumeSnapshotRef": {"namespace": "nowhere"}},
        });
        let content = self.t.import_content_with(&format!("{}-expiry", self.source.name), &self.handle, expiry).await;
        content.ready().await;
        content.until("to be guarded", |now| !is_guarded || now.annotation(BEING_DELETED).is_none()).await;
        content.delete().await;
        content
    }
}

async fn a_copy_holds_its_source_after_the_claim_is_gone(t: Test) -> Result<()> {
    let sandbox = t.using(&t.longhorn).await;
    join_all(["snap", "bak"].map(async |kind| {
        let restore = Restore::begin(&sandbox, kind, kind).await;
        restore.move_volume_away().await;
        restore.snapshot.delete().await;

        let event = restore.is_held(&restore.snapshot, STILL_COPYING).await;
        assert_eq!(event["type"], "Normal");
        t.paste(&event, "which this names: ").unwrap();
        restore.ends_with_the_bytes().await;
        restore.snapshot.gone().await;
    }))
    .await;
    Ok(())
}

async fn a_copy_holds_its_source_when_the_namespace_goes(t: Test) -> Result<()> {
    let restore = Restore::begin(&t.using(&t.longhorn).await, "bak", "data").await;
    restore.move_volume_away().await;
    t.api.object(kind::NAMESPACE, "", &t.namespace).delete().await;

    restore.snapshot.until("to be deleted", Fields::is_terminating).await;
    restore.source.gone().await;
    stays("the backend keeps the source", async || restore.has_source()).await;
    restore.ends_with_the_bytes().await;
    Ok(())
}

async fn a_copy_holds_a_backup_that_expires(t: Test) -> Result<()> {
    let restore = Restore::begin(&t.using(&t.longhorn).await, "bak", "data").await;
    let content = restore.expire(!t.mode.has_our_sidecar()).await;

    restore.is_held(&content, STILL_COPYING).await;
    restore.ends_with_the_bytes().await;
    content.gone().await;
    Ok(())
}

async fn an_expiry_is_held_while_the_list_fails(t: Test) -> Result<()> {
    let proxy = Proxy::start(&t.cluster).await?;
    let system = t.deploy().drivers(&[&t.longhorn]).sidecar_account(Account::BareSidecar);
    let _system = system.url(&proxy.url).start().await?;
    let restore = Restore::begin(&t.using(&t.longhorn).await, "bak", "data").await;
    let outage = proxy.rule(|request| request.is(Verb::List, kind::LONGHORN_VOLUME).then_some(Fault::Refuse(500)));
    let content = restore.expire(true).await;

    restore.is_held(&content, "will be repeated").await;
    outage.end();
    restore.ends_with_the_bytes().await;
    content.gone().await;
    Ok(())
}

async fn a_copy_holds_a_retained_snapshot_whose_policy_may_change(t: Test) -> Result<()> {
    let restore = Restore::begin(&t.using(&t.longhorn).await, "snap", "data").await;
    let content = restore.set_policy("Retain").await;
    restore.snapshot.delete().await;
    restore.is_held(&restore.snapshot, STILL_COPYING).await;

    restore.set_policy("Delete").await;
    content.delete().await;
    stays("the backend keeps the source", async || restore.has_source()).await;
    restore.ends_with_the_bytes().await;
    Ok(())
}

async fn a_restore_holds_the_same_handle_in_another_content(t: Test) -> Result<()> {
    let t = t.using(&t.longhorn).await;
    let source = t.volume("data").await;
    source.write("old");
    let first = t.snapshot("first", &source).await;
    let handle = t.settled(&first).await.1.text("/status/snapshotHandle").to_owned();
    let second = t.import("second", &handle, "Retain").await;
    second.ready().await;
    let slow = t.driver.on(Rpc::Restore, &handle, Act::Hang);
    let delete_first = async {
        slow.hit(1).await;
        first.delete().await;
        first.event_saying("is being used to restore a PVC").await;
        assert_eq!(t.driver.snapshots(&handle).len(), 1);
        slow.end();
        first.gone().await;
    };
    let (restored, ()) = tokio::join!(t.restore("restored", &second), delete_first);
    assert_eq!(restored.read(), "old");
    Ok(())
}

async fn an_orphan_that_a_copy_reads_is_not_offered_for_deletion(t: Test) -> Result<()> {
    let restore = Restore::begin(&t.using(&t.longhorn).await, "snap", "data").await;
    let content = restore.snapshot.content().await;
    restore.snapshot.delete().await;
    restore.is_held(&restore.snapshot, STILL_COPYING).await;
    restore.snapshot.patch(json!({"metadata": {"finalizers": null}})).await;

    let is_offered = async || content.describe().await.contains("kubectl annotate");
    stays("no command would delete the source", async || !is_offered().await).await;
    restore.pause.end();
    let advice = content.event_saying("kubectl annotate").await;
    t.paste(&advice, "delete both: ").unwrap();
    content.gone().await;
    assert_eq!(restore.volume.read(), "data");
    Ok(())
}

async fn a_clone_that_will_be_tried_again_holds_with_a_warning(t: Test) -> Result<()> {
    let fail_once =
        |handle: &str| drop(t.longhorn.on_next(1, Rpc::Copy, handle, Act::fail(Code::Internal, "node down")));
    let restore = Restore::scripted(&t.using(&t.longhorn).await, "snap", "data", fail_once).await;
    restore.pause.hit(2).await;
    restore.snapshot.delete().await;

    assert_eq!(restore.is_held(&restore.snapshot, "will try again").await["type"], "Warning");
    restore.ends_with_the_bytes().await;
    Ok(())
}

async fn the_hold_ends_with_a_copy_that_fails_for_good_or_is_deleted(t: Test) -> Result<()> {
    let t = t.using(&t.longhorn).await;
    let held = async |kind, name| {
        let restore = Restore::begin(&t, kind, name).await;
        restore.snapshot.delete().await;
        restore.is_held(&restore.snapshot, STILL_COPYING).await;
        restore
    };
    let (failing, given_up) = tokio::join!(held("bak", "failing"), held("snap", "given-up"));
    t.driver.lose_snapshot(&failing.handle);
    failing.pause.end();
    given_up.volume.delete().await;
    t.nothing_left(&[&failing.source, &given_up.source]).await;
    Ok(())
}

async fn an_error_on_the_list_is_no_permission(t: Test) -> Result<()> {
    let proxy = Proxy::start(&t.cluster).await?;
    let _system = t.deploy().drivers(&[&t.longhorn]).url(&proxy.url).start().await?;
    let restore = Restore::begin(&t.using(&t.longhorn).await, "snap", "data").await;
    // The last two are what a server says that has not finished starting, and `/readyz` then fails too.
    let mut faults = [Fault::Refuse(500), Fault::Drop, Fault::Refuse(403), Fault::Refuse(404)].into_iter().cycle();
    let outage = proxy.rule(move |request| match request.resource.as_str() {
        "" => Some(Fault::Refuse(500)),
        "volumes" => faults.next(),
        _ => None,
    });
    restore.snapshot.delete().await;

    restore.is_held(&restore.snapshot, "will be repeated").await;
    outage.hit(6).await;
    assert!(restore.has_source());
    outage.end();
    restore.ends_with_the_bytes().await;
    Ok(())
}

async fn either_half_will_do(t: Test) -> Result<()> {
    let longhorn = t.using(&t.longhorn).await;
    let deploy = || t.deploy().drivers(&[&t.longhorn]);
    for (name, system) in [
        ("sidecar", deploy().controller_account(Account::BareController)),
        ("controller", deploy().sidecar_account(Account::BareSidecar)),
    ] {
        let system = system.start().await?;
        let (restore, expiring) = (format!("{name}-deleted"), format!("{name}-expiring"));
        let (restore, expiring) =
            tokio::join!(Restore::begin(&longhorn, "snap", &restore), Restore::begin(&longhorn, "bak", &expiring));
        restore.snapshot.delete().await;
        let content = expiring.expire(name == "controller").await;

        restore.is_held(&restore.snapshot, STILL_COPYING).await;
        expiring.is_held(&content, STILL_COPYING).await;
        tokio::join!(restore.ends_with_the_bytes(), expiring.ends_with_the_bytes());
        tokio::join!(restore.snapshot.gone(), content.gone());
        system.terminate().await;
    }
    Ok(())
}

async fn with_no_right_deletions_finish_and_name_the_rule(t: Test) -> Result<()> {
    let bare = t.deploy().controller_account(Account::BareController).sidecar_account(Account::BareSidecar);
    let _system = bare.drivers(&[&t.longhorn]).start().await?;
    let t = t.using(&t.longhorn).await;
    let volume = t.volume("data").await;
    let snapshot = t.snapshot("first", &volume).await;
    t.settled(&snapshot).await;

    snapshot.delete().await;
    t.nothing_left(&[&volume]).await;
    let event = snapshot.event("RestoresNotChecked").await;
    assert!(
        event.text("/message").ends_with("{apiGroups: [longhorn.io], resources: [volumes], verbs: [list]}"),
        "{event}"
    );
    Ok(())
}
