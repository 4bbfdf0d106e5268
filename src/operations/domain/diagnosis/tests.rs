//! For each reason and cause: a cluster that has it, the verdict, and the command that is offered.

use serde_json::{Value, json};

use super::*;
use crate::domain::survey::Survey;
use crate::support::shell::kubectl;
use snapshot_core::api::{Family, GroupApiVersion, Id, Kind, Timestamp, names};
use snapshot_core::plan::Reason;

const SNAPSHOT: Kind = Kind::Snapshot(Family::Single);
const CONTENT: Kind = Kind::Content(Family::Single);
const CLASS: Kind = Kind::Class(Family::Single);
const GROUP: Kind = Kind::Snapshot(Family::Group);
const GROUP_CONTENT: Kind = Kind::Content(Family::Group);
const BEING_CREATED: &str = Family::Single.names().being_created;
const BEING_DELETED: &str = Family::Single.names().being_deleted;
const THEN: &str = "2026-01-01T00:00:00Z";

/// Objects as JSON, and the one that is asked about.
#[derive(Clone)]
struct World {
    objects: Vec<(Kind, Value)>,
    subject: Id,
    hidden: Vec<Kind>,
    groups: Option<GroupApiVersion>,
}

fn merge(base: &mut Value, changes: Value) {
    let Value::Object(changes) = changes else { return *base = changes };
    if !base.is_object() {
        *base = json!({});
    }
    for (key, change) in changes {
        match base.as_object_mut() {
            Some(fields) if change.is_null() => drop(fields.remove(&key)),
            _ => merge(&mut base[key], change),
        }
    }
}

impl World {
    /// Adds the object, or merges `changes` into it. Its UID is its name.
    fn with(mut self, kind: Kind, name: &str, changes: Value) -> World {
        let known = self.objects.iter().position(|(of, json)| *of == kind && json["metadata"]["name"] == name);
        let namespace = if matches!(kind, Kind::Snapshot(_) | Kind::Claim) { "ns" } else { "" };
        let new = json!({"metadata": {"namespace": namespace, "name": name, "uid": name, "resourceVersion": "1"}});
        let mut json = known.map_or(new, |index| self.objects.remove(index).1);
        merge(&mut json, changes);
        self.objects.push((kind, json));
        self
    }

    fn without(mut self, kind: Kind) -> World {
        self.objects.retain(|(of, _)| *of != kind);
        self
    }

    fn snapshot(self, changes: Value) -> World {
        self.with(SNAPSHOT, "s", changes)
    }

    fn content(self, changes: Value) -> World {
        self.with(CONTENT, "snapcontent-s", changes)
    }

    fn deleted(self, kind: Kind, name: &str) -> World {
        self.with(kind, name, json!({"metadata": {"deletionTimestamp": THEN}}))
    }

    fn volume(self, name: &str, driver: &str) -> World {
        let claim = json!({"spec": {"volumeName": name}, "status": {"phase": "Bound"}});
        let spec =
            json!({"csi": {"driver": driver, "volumeHandle": name}, "claimRef": {"namespace": "ns", "name": name}});
        self.with(Kind::Claim, name, claim).with(Kind::Volume, name, json!({"spec": spec}))
    }

    fn class(self, name: &str, driver: &str, is_default: bool) -> World {
        let annotations = json!({Family::Single.names().default_class: is_default.to_string()});
        self.with(
            CLASS,
            name,
            json!({"metadata": {"annotations": annotations}, "driver": driver, "deletionPolicy": "Delete"}),
        )
    }

    fn group(self, selector: Value) -> World {
        let metadata = json!({"finalizers": [Family::Group.names().snapshot_finalizer]});
        let world = self.with(GROUP, "g", json!({"metadata": metadata, "spec": {"source": {"selector": selector}}}));
        World { subject: GROUP.within(&"ns".into(), "g"), ..world }
    }

    fn member(self) -> World {
        let owner =
            json!({"apiVersion": "groupsnapshot.storage.k8s.io/v1", "kind": GROUP.name(), "name": "g", "uid": "g"});
        let metadata = json!({"ownerReferences": [owner], "finalizers": [names::SNAPSHOT_IN_GROUP]});
        World { subject: self.subject.clone(), ..self.group(json!({})).snapshot(json!({"metadata": metadata})) }
    }

    fn import(self) -> World {
        self.snapshot(json!({"spec": {"source": {"persistentVolumeClaimName": null, "volumeSnapshotContentName": "snapcontent-s"}}}))
    }

    fn restoring(self) -> World {
        let source = json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "s"});
        self.with(Kind::Claim, "copy", json!({"spec": {"dataSource": source}}))
    }

    /// As a user of one namespace sees it.
    fn for_user(self) -> World {
        let hidden = vec![CONTENT, CLASS, Kind::Volume];
        World { hidden: hidden.clone(), ..hidden.into_iter().fold(self, World::without) }
    }

    fn survey(&self) -> Survey {
        let mut survey =
            Survey { hidden: self.hidden.iter().copied().collect(), groups: self.groups, ..Survey::default() };
        for (kind, json) in &self.objects {
            survey.add(*kind, &json.to_string()).unwrap();
        }
        survey
    }

    #[track_caller]
    fn says(&self, variant: &str, message: &str, command: &str) {
        let survey = self.survey();
        let verdict = Verdict::of(&self.subject, &survey, &mut Forecast::new(&survey, Timestamp::now()));
        assert!(format!("{verdict:?}").contains(variant), "{verdict:?}");
        assert!(verdict.message().contains(message), "{}", verdict.message());
        let remedies = verdict.remedies(&self.subject, &survey.cache);
        assert!(remedies.iter().any(|remedy| remedy.command.contains(command)), "{remedies:#?}");
    }
}

/// A snapshot that no controller has seen.
fn new() -> World {
    let subject = SNAPSHOT.within(&"ns".into(), "s");
    let spec = json!({"source": {"persistentVolumeClaimName": "data"}, "volumeSnapshotClassName": "fast"});
    let world = World { objects: Vec::new(), subject, hidden: Vec::new(), groups: Some(GroupApiVersion::V1) };
    world.volume("data", "d").class("fast", "d", false).snapshot(json!({"spec": spec}))
}

fn protected() -> World {
    let finalizers = [names::SNAPSHOT_AS_SOURCE, Family::Single.names().snapshot_finalizer];
    new().snapshot(json!({"metadata": {"finalizers": finalizers}}))
}

fn pinned(world: World) -> World {
    world.with(Kind::Claim, "data", json!({"metadata": {"finalizers": [names::CLAIM_AS_SOURCE]}}))
}

fn bound() -> World {
    let reference = json!({"namespace": "ns", "name": "s", "uid": "s"});
    protected().snapshot(json!({"status": {"boundVolumeSnapshotContentName": "snapcontent-s"}})).content(json!({
        "metadata": {"finalizers": [Family::Single.names().content_finalizer]},
        "spec": {
            "driver": "d",
            "deletionPolicy": "Delete",
            "source": {"volumeHandle": "data"},
            "volumeSnapshotClassName": "fast",
            "volumeSnapshotRef": reference,
        },
    }))
}

fn cutting() -> World {
    bound().content(json!({"metadata": {"annotations": {BEING_CREATED: "yes"}}}))
}

fn ready() -> World {
    let world = bound().content(json!({"status": {"snapshotHandle": "h", "readyToUse": true}}));
    world.snapshot(json!({"status": {"readyToUse": true, "creationTime": THEN}}))
}

fn given_up(world: World) -> World {
    let world = world.deleted(SNAPSHOT, "s").deleted(CONTENT, "snapcontent-s");
    world.content(json!({"metadata": {"annotations": {BEING_DELETED: "yes"}}}))
}

fn offered() -> World {
    let spec = json!({"source": {"volumeHandle": null, "snapshotHandle": "h"}, "volumeSnapshotRef": {"uid": null}});
    bound().import().content(json!({"spec": spec}))
}

#[test]
fn a_snapshot_on_its_way_says_who_is_next() {
    let sidecar = "leases -A --field-selector metadata.name=external-snapshotter-leader-d";
    new().says("Due", "controller to take it up", "doctor");
    protected().says("HoldingSource", "PersistentVolumeClaim ns/data", "describe pvc/data -n ns");
    pinned(protected()).says("Due", "create VolumeSnapshotContent snapcontent-s", "doctor");
    offered().says("Due", "bind VolumeSnapshotContent", "doctor");
    bound().says("Untouched", "the pod that calls it", sidecar);
    cutting().says("Cutting", "driver d", "wait volumesnapshot/s -n ns");
    cutting().content(json!({"status": {"snapshotHandle": "h"}})).says("Uploading", "is cut", "wait volumesnapshot/s");
    cutting().content(json!({"status": {"error": {"message": "pool full"}}})).says(
        "DriverFailed",
        "pool full",
        sidecar,
    );
    ready().snapshot(json!({"status": {"readyToUse": false}})).says("Due", "mark it ready", "doctor");
    ready().says("Ready", "Ready", "restore s --to s-restored -n ns --dry-run=server");
    ready().content(json!({"spec": {"deletionPolicy": "Shred"}})).says(
        "Unreadable",
        "Shred",
        "edit volumesnapshotcontent/",
    );
}

#[test]
fn a_deleted_snapshot_says_what_holds_it() {
    let deleted = || ready().deleted(SNAPSHOT, "s");
    let with_finalizers = |finalizers: &[&str]| deleted().snapshot(json!({"metadata": {"finalizers": finalizers}}));
    deleted().says("Due", "give up VolumeSnapshotContent", "doctor");
    deleted().without(CONTENT).says("Due", "remove its finalizers", "doctor");
    deleted().restoring().says("Restoring", "ns/copy", "delete pvc/copy -n ns");
    with_finalizers(&[names::SNAPSHOT_AS_SOURCE, names::PROVISIONER_RESTORING]).says(
        "Provisioning",
        "provisioner",
        "/finalizers/1",
    );
    with_finalizers(&["example.com/keep"]).says("Held", "example.com/keep", r#""value":"example.com/keep""#);
    given_up(ready()).says("Deleting", "driver d", r#"{"deletionPolicy":"Retain"}"#);
    given_up(cutting()).says("CallInDoubt", "may have cut", &format!("snapcontent-s {BEING_CREATED}-"));
    pinned(protected()).deleted(SNAPSHOT, "s").says("ReleasingSource", "ns/data", "describe pvc/data");
    ready().deleted(CONTENT, "snapcontent-s").says("ContentHeld", "was deleted", "Retain");
}

#[test]
fn upstreams_early_mark_on_a_content_does_not_hide_a_restore() {
    let marked = ready().content(json!({"metadata": {"annotations": {BEING_DELETED: "yes"}}}));
    marked.deleted(SNAPSHOT, "s").restoring().says("Restoring", "ns/copy", "describe pvc/copy");
}

#[test]
fn members_and_groups_point_at_each_other() {
    let deleted = || ready().member().deleted(SNAPSHOT, "s");
    new().member().says("Group(", "VolumeGroupSnapshot ns/g", "explain vgs/g -n ns");
    deleted().says("InGroup", "goes only with it", "delete volumegroupsnapshot/g -n ns");
    deleted().deleted(GROUP, "g").says("GroupLeaving", "to go first", "explain vgs/g");
    World { groups: None, ..deleted() }.says("GroupsOff", "group snapshots are off", names::SNAPSHOT_IN_GROUP);

    let reference = json!({"namespace": "ns", "name": "g", "uid": "g"});
    let content = json!({
        "spec": {"driver": "d", "deletionPolicy": "Delete", "source": {"volumeHandles": ["data"]}, "volumeGroupSnapshotRef": reference},
        "status": {"readyToUse": true},
    });
    new().group(json!({})).with(GROUP_CONTENT, "groupsnapcontent-g", content).says(
        "Member",
        "the member",
        "explain snapshot-",
    );
}

#[test]
fn each_fault_of_a_class_has_its_remedy() {
    let named = |class: Value| new().snapshot(json!({"spec": {"volumeSnapshotClassName": class}}));
    let name_fast = r#"patch volumesnapshot/s -n ns --type=merge -p '{"spec":{"volumeSnapshotClassName":"fast"}}'"#;
    named("fsat".into()).class("archive", "d", false).says("ClassMissing", "\"fsat\" not found", name_fast);
    named(Value::Null).says("NoDefaultClass", "driver d", name_fast);
    named(Value::Null).without(CLASS).says("NoDefaultClass", "driver d", "get volumesnapshotclasses");
    let two = named(Value::Null).class("a", "d", true).class("b", "d", true);
    two.says(
        "DefaultClasses",
        "a, b",
        "annotate volumesnapshotclasses b snapshot.storage.kubernetes.io/is-default-class-",
    );
    named("other".into()).class("other", "e", false).says("WrongDriver", "driver e", name_fast);
    let class = |changes| new().with(CLASS, "fast", changes);
    class(json!({"parameters": {"csi.storage.k8s.io/x": "y"}})).says(
        "BadParameter",
        "csi.storage.k8s.io/x",
        "edit volumesnapshotclass/fast",
    );
    class(json!({"deletionPolicy": "Shred"})).says("cause: Unreadable", "Shred", "edit volumesnapshotclass/fast");
}

#[test]
fn each_fault_of_a_source_has_its_remedy() {
    let delete = "delete volumesnapshot/s -n ns";
    new().without(Kind::Claim).says("ClaimMissing", "ns/data not found", "get pvc -n ns");
    new().with(Kind::Claim, "data", json!({"status": null})).says(
        "ClaimsUnbound",
        "not yet bound",
        "describe pvc/data",
    );
    new().deleted(Kind::Claim, "data").says("ClaimTerminating", "too late", delete);
    new().without(Kind::Volume).says("VolumeMisbound", "claimRef", "get persistentvolume/data -o yaml");
    new().with(Kind::Volume, "data", json!({"spec": {"csi": null}})).says("NotCsi", "no CSI volume", delete);

    let delete = "delete volumegroupsnapshot/g -n ns";
    new().volume("log", "e").group(json!({})).says("MixedDrivers", "data (d), log (e)", delete);
    new().group(json!({"matchExpressions": [{"key": "a", "operator": "In"}]})).says("BadSelector", "\"a\"", delete);
    new().group(json!({"matchLabels": {"a": "b"}})).says("NothingSelected", "no PVC", "get pvc --show-labels -n ns");
    let classless = new().group(json!({})).with(GROUP, "g", json!({"spec": {"volumeGroupSnapshotClassName": "x"}}));
    classless.says("ClassMissing", "\"x\" not found", delete);
}

#[test]
fn each_fault_of_a_content_has_its_remedy() {
    let stranger = || json!({"spec": {"volumeSnapshotRef": {"uid": "another"}}});
    let bring_back = "import s --content=snapcontent-s -n ns";
    ready().without(CONTENT).says("ContentMissing", "is missing", "import --help");
    ready().import().says("ContentMismatch", "pre-provisioned", bring_back);
    offered().content(stranger()).says("import: true", "different snapshot", bring_back);
    ready().content(stranger()).says("import: false", "not bound", "get volumesnapshotcontent/snapcontent-s -o yaml");
    offered().deleted(CONTENT, "snapcontent-s").says("ContentTerminating", "being deleted", "delete volumesnapshot/s");
}

/// No state of the API gives a snapshot these. `explain` shows them through the controller's events.
#[test]
fn reasons_that_only_a_running_controller_has_still_get_a_command() {
    let (follow, wait) = ("kubectl events --watch --for volumesnapshot/s -n ns", "kubectl wait volumesnapshot/s -n ns");
    for (reason, command) in [
        (Reason::ApiFailed { event: "SnapshotFinalizerError", why: "denied".into() }, follow),
        (Reason::Contended, follow),
        (Reason::WriteInDoubt, follow),
        (Reason::SourceInUse, wait),
        (Reason::NextCall, wait),
        (Reason::BackupLimit { claim: Kind::Claim.named("data"), limit: 5 }, wait),
        (Reason::Relisting, follow),
        (Reason::DriverBusy { driver: "d".into(), error: "aborted".into() }, wait),
        (Reason::GroupsUnknown, "kubectl get volumegroupsnapshots"),
    ] {
        let remedies = Verdict::Waiting(reason).remedies(&new().subject, &Default::default());
        assert!(remedies[0].command.starts_with(command), "{remedies:?}");
    }
}

#[test]
fn what_is_hidden_never_passes_for_missing() {
    let ask = "explain s -n ns";
    ready().for_user().says("Ready", "Ready", "restore s");
    new().for_user().says("Reported", "controller to report", ask);
    cutting().for_user().says("Reported", "its driver", ask);
    cutting().snapshot(json!({"status": {"error": {"message": "pool full"}}})).for_user().says(
        "Reported",
        "pool full",
        ask,
    );
    given_up(ready()).for_user().says("Reported", "to delete it", ask);
    ready().deleted(SNAPSHOT, "s").restoring().for_user().says("Restoring", "ns/copy", "delete pvc/copy");
    ready().member().deleted(SNAPSHOT, "s").for_user().says("InGroup", "ns/g", "delete volumegroupsnapshot/g");
    let classless = new().snapshot(json!({"spec": {"volumeSnapshotClassName": null}}));
    classless.without(Kind::Claim).for_user().says("ClaimMissing", "ns/data", "get pvc");
}

#[test]
fn the_forecast_deletes_on_the_backend_only_what_the_controller_would() {
    let outcome = |world: World| {
        let deletions = Forecast::deletions(&world.survey(), Timestamp::now());
        let gone: Vec<_> = deletions.gone.iter().map(|id| id.name.to_string()).collect();
        (gone.join(" "), deletions.backend.into_values().collect::<Vec<_>>())
    };
    let deleted = || ready().deleted(SNAPSHOT, "s");
    assert_eq!(outcome(deleted()), ("s snapcontent-s".into(), vec![vec!["h".into()]]));
    assert_eq!(outcome(pinned(cutting()).deleted(SNAPSHOT, "s")), ("s snapcontent-s".into(), vec![vec![]]));
    assert_eq!(outcome(deleted().content(json!({"spec": {"deletionPolicy": "Retain"}}))), ("s".into(), vec![]));
    assert_eq!(outcome(deleted().restoring()), (String::new(), vec![]));
    assert_eq!(outcome(ready().deleted(CONTENT, "snapcontent-s")), (String::new(), vec![]));
    assert_eq!(outcome(ready().without(SNAPSHOT)), (String::new(), vec![]));
    assert_eq!(outcome(ready().without(SNAPSHOT).deleted(CONTENT, "snapcontent-s")), (String::new(), vec![]));
    assert_eq!(outcome(given_up(ready()).without(SNAPSHOT)), ("snapcontent-s".into(), vec![vec!["h".into()]]));
    let expired = offered().without(SNAPSHOT).deleted(CONTENT, "snapcontent-s");
    assert_eq!(outcome(expired), ("snapcontent-s".into(), vec![vec!["h".into()]]));
}

#[test]
fn a_name_from_the_cluster_is_one_word_of_a_command() {
    let id = Kind::Claim.within(&"ns".into(), "a'; echo $HOME");
    assert_eq!(kubectl("describe", &id), r"kubectl describe 'pvc/a'\''; echo $HOME' -n ns");
}
