//! The two gates to a deletion, case by case. Each test names the next step for one arrangement of objects.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::api::*;
use crate::cache::Cache;
use crate::plan::*;
// Their own names are those of records, too.
use Reconciler::{Backend as OfBackend, Content as OfContent, Snapshot as OfSnapshot};

const NOW: i64 = 1_000_000;

fn ago(seconds: i64) -> Option<Time> {
    Timestamp::from_second(NOW - seconds).ok().map(Time::from)
}

fn meta(kind: Kind, name: &str, finalizer: &str) -> Meta {
    let id = if matches!(kind, Kind::Content(_)) { kind.named(name) } else { kind.within(&"ns".into(), name) };
    Meta { uid: format!("{name}-uid").as_str().into(), version: 1, ..Meta::new(id, &[finalizer]) }
}

/// A ready snapshot or group and its content, which has policy `Delete`. Both are old.
fn pair(family: Family, name: &str) -> (Snapshot, Content) {
    let snapshot = meta(Kind::Snapshot(family), name, family.names().snapshot_finalizer);
    let content = meta(Kind::Content(family), &format!("{name}-content"), family.names().content_finalizer);
    let (bound, cut_at) = (Some(content.id.name.clone()), Some(content.created));
    let status = SnapshotStatus { content: bound, ready: Some(true), cut_at, ..Default::default() };
    let source = ContentSource::Volumes(["volume".into()].into());
    let mut content = Content::new(content, Reference::to(&snapshot), "driver".into(), Policy::Delete, source);
    (content.status.handle, content.status.ready) = (Some(format!("{name}-handle").into()), Some(true));
    if family == Family::Group {
        let member =
            Member { volume: "volume".into(), handle: "m-handle".into(), cut_at: None, size: None, ready: true };
        content.status.members = [member].into();
    }
    (Snapshot { status, ..Snapshot::new(snapshot, SnapshotSource::Claim("a".into())) }, content)
}

/// Snapshot `s`, or group `g` with member `m`, and what the key under test knows.
#[derive(Clone)]
struct Case {
    snapshot: Snapshot,
    content: Content,
    member: Option<(Snapshot, Content)>,
    is_missing: bool,
    others: Vec<Object>,
    groups: Groups,
    was_restored_from: bool,
    /// The snapshot as the API server's history last shows it.
    history: Option<Meta>,
    /// The driver's answer to every call.
    answer: Answer,
    /// Whether another process calls the driver.
    has_sidecar: bool,
    /// Whether an earlier leader may have worked on it.
    is_inherited: bool,
}

/// How a key's run ended.
struct End {
    steps: String,
    content: Content,
    /// How long its last wait is, if that has a timer.
    timer: Option<Duration>,
}

fn single() -> Case {
    let (snapshot, content) = pair(Family::Single, "s");
    let (member, is_missing, others, was_restored_from, history, has_sidecar, is_inherited) = Default::default();
    let (groups, answer) = (Groups::On(GroupApiVersion::V1), Answer::Deleted);
    Case {
        snapshot,
        content,
        member,
        is_missing,
        others,
        groups,
        was_restored_from,
        history,
        answer,
        has_sidecar,
        is_inherited,
    }
}

fn group() -> Case {
    let ((snapshot, content), (mut member, mut part)) = (pair(Family::Group, "g"), pair(Family::Single, "m"));
    member.owners = [Owner {
        api_version: snapshot.meta.id.kind.api_version(GroupApiVersion::V1).into(),
        kind: snapshot.meta.id.kind.name().into(),
        name: "g".into(),
        uid: snapshot.meta.uid.clone(),
        controller: None,
        block_owner_deletion: None,
    }]
    .into();
    member.status.group = Some("g".into());
    member.meta.add(names::SNAPSHOT_IN_GROUP);
    (part.member_of, part.status.group_handle) = (content.status.handle.clone(), content.status.handle.clone());
    Case { snapshot, content, member: Some((member, part)), ..single() }
}

impl Case {
    fn with(mut self, edit: impl FnOnce(&mut Case)) -> Case {
        edit(&mut self);
        self
    }

    fn deleted(self) -> Case {
        self.with(|case| case.snapshot.meta.deleted = ago(1))
    }

    fn orphaned(self) -> Case {
        self.with(|case| case.is_missing = true)
    }

    fn content_deleted(self) -> Case {
        self.with(|case| case.content.meta.deleted = ago(1))
    }

    fn marked(self) -> Case {
        self.with(|case| case.content.being_deleted = true)
    }

    fn retained(self) -> Case {
        self.with(|case| case.content.policy = Policy::Retain)
    }

    fn imported(self) -> Case {
        self.with(|case| {
            case.snapshot.source = SnapshotSource::Content(case.content.meta.id.name.clone());
            case.content.source = ContentSource::Handle { handle: "s-handle".into(), members: [].into() };
        })
    }

    /// A Pending claim names this snapshot.
    fn restoring(mut self, snapshot: &str) -> Case {
        let source =
            serde_json::json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": snapshot});
        let claim = serde_json::json!({
            "metadata": {"namespace": "ns", "name": "copy", "uid": "copy-uid", "resourceVersion": "1"},
            "spec": {"dataSource": source, "dataSourceRef": source},
            "status": {"phase": "Pending"},
        });
        self.others.push(decode::object(Kind::Claim, &claim.to_string()).unwrap());
        self
    }

    /// The snapshot went, a moment after its content was made, in a delete request that passed our finalizer.
    fn raced(self) -> Case {
        self.orphaned().with(|case| {
            (case.content.meta.created, case.history) = (ago(5).unwrap(), Some(case.snapshot.meta.clone()));
        })
    }

    /// Puts the member in the place of the group.
    fn member(mut self) -> Case {
        let (member, part) = self.member.take().unwrap();
        self.member = Some((std::mem::replace(&mut self.snapshot, member), std::mem::replace(&mut self.content, part)));
        self
    }

    /// The key's steps until it waits or settles, in a few words each. Nothing else changes meanwhile.
    fn run(&self, reconciler: Reconciler) -> End {
        let mut objects = BTreeMap::new();
        let pairs = self.member.iter().flat_map(|(member, part)| [member.clone().into(), part.clone().into()]);
        let own =
            [self.content.clone().into()].into_iter().chain((!self.is_missing).then(|| self.snapshot.clone().into()));
        objects.extend(
            own.chain(pairs).chain(self.others.clone()).map(|object: Object| (object.meta().id.clone(), object)),
        );
        let key =
            reconciler.of(if reconciler == OfSnapshot { &self.snapshot.meta } else { &self.content.meta }.id.clone());
        let restored = BTreeSet::from_iter(objects.keys().filter(|_| self.was_restored_from).cloned());
        let drivers = (!self.has_sidecar).then(|| ("driver".into(), Driver { lists: true, busy: false }));
        let drivers = BTreeMap::from_iter(drivers);
        let connected = drivers.keys().cloned().collect();
        let (settings, mut takeover, mut timer) = (Settings::default(), Takeover::default(), None);
        let now = Now { tick: Duration::from_secs(100), wall: ago(0).unwrap().into() };
        let (mut key_states, mut told) = (BTreeMap::from([(key.clone(), KeyState::NEW)]), Vec::new());
        key_states.get_mut(&key).unwrap().fenced = !self.is_inherited;
        loop {
            assert!(told.len() < 12, "{told:?}");
            let mut cache = Cache::default();
            objects.values().for_each(|object| drop(cache.put(object.clone())));
            let leader = Some(Leader {
                key_states: &key_states,
                takeover: &takeover,
                restored: &restored,
                creating: &BTreeMap::new(),
                connected: &connected,
                server_time: now.wall,
            });
            let view = View {
                key: &key,
                now,
                cache: &cache,
                settings: &settings,
                drivers: &drivers,
                groups: self.groups,
                copies: key_states[&key].copies.as_ref(),
                leader,
            };
            let Action { step, events, .. } = match plan(&view) {
                Plan::Do(action) => *action,
                Plan::Wait(wait) => {
                    timer = wait.until.map(|until| until.saturating_sub(now.tick));
                    break told.push(format!("wait: {}", wait.reason.label()));
                }
                Plan::Settled => break,
            };
            told.push(describe(&step));
            told.extend(events.iter().map(|event| format!("{:?} {}", event.severity, event.reason)));
            let state = key_states.get_mut(&key).unwrap();
            let outcome = match &step {
                Step::Call(call) => {
                    let content = Content::of(&objects[&key.id]).unwrap();
                    let answer = if call.rpc.verb() == Verb::Delete { Answer::Deleted } else { self.answer.clone() };
                    state.note_answer(&call.rpc, content, answer, now);
                    continue;
                }
                Step::List(scope) => {
                    takeover.listed.insert(scope.clone());
                    Outcome::Listed(1, Vec::new())
                }
                Step::ReadHistory(_) => Outcome::History(self.history.clone()),
                Step::Write(Write::Update { to, .. } | Write::Status { to, .. }) => {
                    objects.insert(to.meta().id.clone(), to.clone());
                    Outcome::Object(to.clone())
                }
                Step::Write(Write::Delete(meta)) => {
                    let object = objects.get_mut(&meta.id).unwrap();
                    match object {
                        Object::Content(content) => std::sync::Arc::make_mut(content).meta.deleted = ago(0),
                        Object::Snapshot(snapshot) => std::sync::Arc::make_mut(snapshot).meta.deleted = ago(0),
                        _ => panic!("{step}"),
                    }
                    Outcome::Object(object.clone())
                }
                _ => objects.get(step.target().unwrap()).cloned().map_or(Outcome::Gone, Outcome::Object),
            };
            state.finish(&key, &step, &outcome, now.tick, now, &settings);
        }
        End { steps: told.join(", "), content: Content::of(&objects[&self.content.meta.id]).unwrap().clone(), timer }
    }
}

fn describe(step: &Step) -> String {
    match step {
        Step::Read(id) => format!("read {}", id.name),
        Step::ReadHistory(_) => "history".into(),
        Step::List(scope) if scope.kind == Kind::Claim => "list claims".into(),
        Step::List(_) => "list snapshots".into(),
        Step::Write(Write::Delete(meta)) => format!("delete {}", meta.id.name),
        Step::Write(Write::Status { to, .. }) => format!("status of {}", to.meta().id.name),
        Step::Write(Write::Update { from, to }) => match (Content::of(from), Content::of(to)) {
            _ if to.meta().finalizers.len() < from.meta().finalizers.len() => format!("release {}", to.meta().id.name),
            _ if to.meta().finalizers.len() > from.meta().finalizers.len() => format!("protect {}", to.meta().id.name),
            (Some(from), Some(to)) if from.being_deleted != to.being_deleted => {
                if to.being_deleted { "mark" } else { "unmark" }.into()
            }
            _ => format!("update {}", to.meta().id.name),
        },
        Step::Call(Call { rpc: Rpc::Delete { handle, .. }, .. }) => format!("DESTROY {handle}"),
        _ => step.to_string(),
    }
}

/// Checks every row, and shows all that differ.
#[track_caller]
fn check<const N: usize>(reconciler: Reconciler, rows: [(Case, &str); N]) {
    let found = rows.iter().enumerate().map(|(row, (case, expected))| (row, case.run(reconciler).steps, expected));
    let wrong = Vec::from_iter(found.filter(|(_, steps, expected)| steps != *expected));
    assert!(wrong.is_empty(), "row, found, expected: {wrong:#?}");
}

const HANDED_OVER: &str = "mark, delete s-content, wait: deleting";

#[test]
fn a_deleted_snapshot_is_consent() {
    let long_ago = |seconds| single().with(|case| case.snapshot.meta.deleted = ago(seconds));
    check(
        OfSnapshot,
        [
            (single().deleted(), HANDED_OVER),
            (long_ago(9), HANDED_OVER),
            (long_ago(10), "read s, mark, delete s-content, wait: deleting"),
            (
                single().deleted().with(|case| case.was_restored_from = true),
                "list claims, mark, delete s-content, wait: deleting",
            ),
            (single().deleted().marked(), "delete s-content, wait: deleting"),
            (single().deleted().content_deleted(), "mark, wait: deleting"),
            (
                single().deleted().with(|case| case.content.meta.finalizers = [].into()),
                "protect s-content, mark, delete s-content, wait: deleting",
            ),
            (single().deleted().retained(), "mark, release s"),
            (
                single().deleted().retained().marked().with(|case| {
                    (case.content.being_created, case.content.status) = (true, ContentStatus::default());
                }),
                "wait: call_in_doubt",
            ),
        ],
    );
}

#[test]
fn forced_finalizers_or_anothers_content_are_no_consent() {
    check(
        OfSnapshot,
        [
            (single().deleted().with(|case| case.snapshot.meta.finalizers = ["example.com/other".into()].into()), ""),
            (
                single().deleted().with(|case| case.content.snapshot.uid = Some("other".into())),
                "read s-content, release s",
            ),
        ],
    );
}

#[test]
fn a_restore_holds_a_deletion() {
    let provisioning = single().with(|case| case.snapshot.meta.add(names::PROVISIONER_RESTORING));
    let unready =
        |case: &mut Case| (case.content.status.ready, case.snapshot.status.ready) = (Some(false), Some(false));
    check(
        OfSnapshot,
        [
            (single().deleted().restoring("s"), "wait: restoring"),
            (single().deleted().restoring("another"), HANDED_OVER),
            (provisioning.deleted(), "wait: restoring"),
            (single().deleted().marked().restoring("s"), "read s, unmark, wait: restoring"),
            (single().deleted().marked().content_deleted().restoring("s"), "read s, unmark, wait: restoring"),
            (single().deleted().marked().with(unready).restoring("s"), "read s, unmark, wait: restoring"),
            (single().deleted().content_deleted().with(unready).restoring("s"), "wait: restoring"),
            (single().deleted().marked().content_deleted().with(unready).restoring("s"), "wait: deleting"),
        ],
    );
}

#[test]
fn a_group_takes_its_own_members_along() {
    let disowned = |case: &mut Case| case.member.as_mut().unwrap().0.owners = [].into();
    let of_a_namesake = |case: &mut Case| {
        let (member, part) = case.member.as_mut().unwrap();
        member.owners = [Owner { uid: "earlier".into(), ..member.owners[0].clone() }].into();
        (part.member_of, part.status.group_handle) = (Some("earlier".into()), Some("earlier".into()));
    };
    let alone = |case: &mut Case| {
        (case.member.as_mut().unwrap().1.member_of, case.member.as_mut().unwrap().1.status.group_handle) = (None, None)
    };
    check(
        OfSnapshot,
        [
            (group().deleted(), "delete m, mark, delete g-content, wait: deleting"),
            (
                group().with(|case| case.snapshot.meta.deleted = ago(60)),
                "read g, delete m, mark, delete g-content, wait: deleting",
            ),
            (group().deleted().restoring("m"), "wait: restoring"),
            (group().deleted().with(disowned), "delete m, mark, delete g-content, wait: deleting"),
            (group().deleted().with(disowned).retained(), "mark, release g"),
            (group().deleted().with(disowned).with(alone).retained(), "mark, release g"),
            (group().deleted().with(of_a_namesake).restoring("m"), "mark, delete g-content, wait: deleting"),
        ],
    );
}

#[test]
fn a_group_holds_its_members() {
    let member = || group().member().deleted();
    let groups = |groups| move |case: &mut Case| case.groups = groups;
    check(
        OfSnapshot,
        [
            (member(), "wait: in_group"),
            (member().marked(), "read m, unmark, wait: in_group"),
            (group().deleted().member().deleted(), "wait: group"),
            (member().with(|case| case.member = None), "read g, mark, delete m-content, wait: deleting"),
            (member().with(groups(Groups::Unknown)), "wait: groups_unknown"),
            (member().with(groups(Groups::Off)), "wait: groups_off"),
            (single().deleted().with(groups(Groups::Unknown)), HANDED_OVER),
        ],
    );
}

#[test]
fn a_missing_snapshot_is_no_consent() {
    let orphan = || single().orphaned().content_deleted();
    let twin = |case: &mut Case| {
        let meta = meta(Kind::Content(Family::Single), "twin", "");
        case.others.push(Content { meta, ..case.content.clone() }.into());
    };
    let in_doubt =
        |case: &mut Case| (case.content.being_created, case.content.status) = (true, ContentStatus::default());
    check(
        OfContent,
        [
            (single(), ""),
            (single().content_deleted(), "wait: content_held"),
            (single().content_deleted().deleted(), ""),
            (
                single().content_deleted().deleted().with(|case| case.snapshot.meta.finalizers = [].into()),
                "wait: content_held",
            ),
            (single().orphaned(), "read s, wait: orphaned"),
            (orphan(), "read s, wait: no_consent"),
            (orphan().restoring("s"), "read s, wait: restoring"),
            (orphan().retained(), "read s, release s-content, Normal BackendSnapshotKept"),
            (orphan().retained().with(in_doubt), "read s, wait: call_in_doubt"),
            (orphan().imported(), "read s, release s-content, Warning BackendSnapshotKept"),
            (orphan().with(twin), "read s, release s-content, Warning BackendSnapshotKept"),
            (group().orphaned().content_deleted(), "read g, wait: member"),
            (
                group().member().orphaned().content_deleted().retained().with(|case| case.groups = Groups::Unknown),
                "read m, wait: groups_unknown",
            ),
        ],
    );
}

#[test]
fn history_shows_consent_only_for_a_deletion_that_passed_our_finalizer() {
    let last = |edit: fn(&mut Meta)| single().raced().with(|case| edit(case.history.as_mut().unwrap()));
    let aged = |seconds| single().raced().with(|case| case.content.meta.created = ago(seconds).unwrap());
    let finished = "read s, history, list claims, delete s-content, mark";
    check(
        OfContent,
        [
            (single().raced(), finished),
            (aged(299), finished),
            (aged(300), "read s, wait: orphaned"),
            (single().raced().imported(), "read s, wait: orphaned"),
            (single().raced().with(|case| case.content.snapshot.version = None), "read s, wait: orphaned"),
            (single().raced().retained(), "read s, history, list claims, mark"),
            (single().raced().restoring("s"), "read s, history, wait: restoring"),
            (single().raced().with(|case| case.history = None), "read s, history, wait: orphaned"),
            (last(|meta| meta.finalizers = [].into()), "read s, history, wait: orphaned"),
            (last(|meta| meta.deleted = ago(1)), "read s, history, wait: orphaned"),
            (group().raced(), "read g, history, delete m, list claims, delete g-content, mark"),
        ],
    );
}

#[test]
fn the_driver_is_asked_only_with_consent_and_no_hold() {
    let due = || single().deleted().content_deleted().marked();
    let destroyed = "read s-content, DESTROY s-handle, release s-content";
    let unbound = |case: &mut Case| case.content.snapshot.uid = None;
    check(
        OfBackend,
        [
            (due(), destroyed),
            (due().orphaned(), destroyed),
            (single().imported().orphaned().content_deleted().with(unbound), destroyed),
            (single().imported().orphaned().content_deleted().with(unbound).restoring("s"), destroyed),
            (single().imported().orphaned().content_deleted(), ""),
            (single().orphaned().content_deleted().with(unbound), ""),
            (single().deleted().content_deleted(), ""),
            (single().deleted().marked(), ""),
            (single().content_deleted().marked(), "wait: content_held"),
            (single().content_deleted().marked().retained(), "wait: content_held"),
            (due().restoring("s"), "wait: restoring"),
            (due().orphaned().restoring("s"), "wait: restoring"),
            (due().retained(), "release s-content, Normal BackendSnapshotKept"),
            (due().retained().orphaned().restoring("s"), "release s-content, Normal BackendSnapshotKept"),
        ],
    );
}

#[test]
fn a_member_goes_only_with_its_group() {
    let member = || group().member().orphaned().content_deleted().marked();
    let import =
        |case: &mut Case| case.content.source = ContentSource::Handle { handle: "m-handle".into(), members: [].into() };
    check(
        OfBackend,
        [
            (member(), "release m-content"),
            (member().with(import), "release m-content, Warning BackendSnapshotKept"),
            (member().with(|case| case.groups = Groups::Unknown), "wait: groups_unknown"),
            (group().orphaned().content_deleted().marked(), "wait: member"),
            (
                group().member().deleted().member().orphaned().content_deleted().marked(),
                "read g-content, DESTROY g-handle, release g-content",
            ),
        ],
    );
}

#[test]
fn nothing_goes_on_offering_what_was_deleted() {
    let due = || single().orphaned().content_deleted().marked();
    let held_by_another = |case: &mut Case| case.content.meta.add("example.com/other");
    check(
        OfBackend,
        [
            (
                single().with(held_by_another).orphaned().content_deleted().marked(),
                "read s-content, DESTROY s-handle, status of s-content, release s-content",
            ),
            (
                due().with(|case| case.content.answered_handles = ["earlier".into(), "s-handle".into()].into()),
                "read s-content, DESTROY earlier, update s-content, DESTROY s-handle, release s-content",
            ),
        ],
    );
}

#[test]
fn a_content_records_what_the_backend_still_has() {
    let two_handles = |case: &mut Case| case.content.answered_handles = ["earlier".into(), "s-handle".into()].into();
    let left = single().orphaned().content_deleted().marked().with(two_handles).run(OfBackend).content;
    assert_eq!(*left.answered_handles, ["s-handle"]);

    let outlasting = |case: Case| {
        let case = case.with(|case| case.content.meta.add("example.com/other")).with(|case| case.member = None);
        case.orphaned().content_deleted().marked().run(OfBackend).content.status
    };
    assert_eq!(outlasting(single()), ContentStatus::default());
    // The API server refuses a change to a group's handle.
    let ContentStatus { handle, members, .. } = group().content.status;
    assert_eq!(outlasting(group()), ContentStatus { handle, members, ..ContentStatus::default() });
}

#[test]
fn a_new_leader_lists_the_members_before_it_deletes_a_group() {
    let lists = |case: Case, reconciler| {
        case.with(|case| case.is_inherited = true).run(reconciler).steps.contains("list snapshots, delete m")
    };
    assert!(lists(group().deleted(), OfSnapshot) && lists(group().raced(), OfContent));
    check(OfSnapshot, [(single().deleted().with(|case| case.is_inherited = true), HANDED_OVER)]);
}

#[test]
fn a_group_that_was_still_making_members_lists_them_before_it_goes() {
    let unready = group().deleted().with(|case| (case.member, case.snapshot.status.ready) = (None, Some(false)));
    check(OfSnapshot, [(unready, "list snapshots, mark, delete g-content, wait: deleting")]);
}

#[test]
fn a_sidecar_that_sleeps_through_a_deletion_is_woken_once() {
    let deleted = |seconds| {
        single().deleted().marked().with(|case| (case.has_sidecar, case.content.meta.deleted) = (true, ago(seconds)))
    };
    check(
        OfContent,
        [
            (deleted(5), "update s-content"),
            // An error that its create call left does not show that it has seen the deletion.
            (deleted(5).with(|case| case.content.status.error = Some("no".into())), "update s-content"),
            (deleted(5).with(|case| case.content.being_created = true), ""),
            (deleted(5).with(|case| case.has_sidecar = false), ""),
        ],
    );
    assert_eq!(deleted(3).run(OfContent).timer, Some(Duration::from_secs(2)));
}

#[test]
fn a_restore_shows_to_someone_who_may_not_read_contents() {
    let hold = |case: Case| {
        let mut cache = Cache::default();
        let members = case.member.into_iter().map(|(member, _)| member.into());
        members.chain(case.others).for_each(|object| drop(cache.put(object)));
        restore_hold(&cache, &case.snapshot.meta.id).map(|reason| reason.label())
    };
    assert_eq!([hold(single().restoring("s")), hold(group().restoring("m"))], [Some("restoring"); 2]);
    assert_eq!(hold(single().restoring("another")), None);
}

impl Case {
    fn with_period(self, period: &str) -> Case {
        self.with(|case| case.content.undelete_for = Some(period.into()))
    }

    /// Its snapshot is gone, and its time in the bin ends in so many seconds.
    fn binned(self, seconds: i64) -> Case {
        self.orphaned().with(|case| {
            let record = Binned { uid: case.content.meta.uid.clone(), at: ago(99).unwrap(), until: ago(-seconds) };
            case.content.bin_record = Some(Box::new(record));
        })
    }

    /// Another content has this handle.
    fn shared(self, handle: &str, policy: Policy) -> Case {
        let (_, mut other) = pair(Family::Single, "other");
        (other.status.handle, other.policy) = (Some(handle.into()), policy);
        self.with(|case| case.others.push(other.into()))
    }
}

#[test]
fn only_a_ready_snapshot_that_is_not_deleted_on_purpose_goes_to_the_bin() {
    const BINNED: &str = "update s-content, Normal MovedToRecycleBin, Normal MovedToRecycleBin, release s";
    let deleted = || single().deleted().with_period("7d");
    check(
        OfSnapshot,
        [
            (deleted(), BINNED),
            (deleted().with_period("soon"), BINNED),
            (deleted().restoring("s"), "wait: restoring"),
            (deleted().with(|case| case.snapshot.skips_bin = true), HANDED_OVER),
            (deleted().with(|case| case.content.status.ready = Some(false)), HANDED_OVER),
            (deleted().content_deleted(), "mark, wait: deleting"),
            (deleted().retained(), "mark, release s"),
        ],
    );
    let content = deleted().marked().run(OfSnapshot).content;
    assert_eq!((content.binned().unwrap().until, content.being_deleted), (ago(1 - 7 * 24 * 3600), false));
}

#[test]
fn the_bin_gives_up_only_its_own_contents_and_only_what_nobody_else_has() {
    const EXPIRED: &str = "read s, delete s-content, wait: watch_lag";
    let copy = |case: &mut Case| case.content.meta.uid = "another".into();
    check(
        OfContent,
        [
            (single().binned(1), "wait: in_bin"),
            (single().binned(0), EXPIRED),
            (single().binned(1).content_deleted(), "list snapshots, read s, mark"),
            (single().binned(0).with(copy), "read s, wait: orphaned"),
            (single().binned(0).retained(), "read s, wait: orphaned"),
            (single().binned(0).restoring("s"), "wait: restoring"),
            (single().binned(0).with(|case| case.is_missing = false), ""),
            (single().binned(0).shared("s-handle", Policy::Delete), "wait: shares_handle"),
            (single().binned(0).shared("s-handle", Policy::Retain), "update s-content, read s, wait: orphaned"),
            (group().binned(0).shared("m-handle", Policy::Retain), "read m, update g-content, read g, wait: orphaned"),
            (group().binned(0), "read m, wait: member"),
        ],
    );
}
