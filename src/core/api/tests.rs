//! The wire format, both ways.

use serde_json::{Value, json};

use super::*;

const CONTENT: Kind = Kind::Content(Family::Single);

fn content_json() -> Value {
    json!({
        "metadata": {
            "name": "c", "uid": "u", "resourceVersion": "7", "finalizers": ["example.com/other"],
            "annotations": { "example.com/note": "x", "snapshot.storage.kubernetes.io/volumesnapshot-being-created": "" },
        },
        "spec": {
            "driver": "d", "deletionPolicy": "Delete", "source": { "volumeHandle": "v" },
            "volumeSnapshotRef": { "namespace": "ns", "name": "s", "uid": "su" },
        },
        "status": { "creationTime": 0, "restoreSize": 0, "error": { "message": "old" } },
    })
}

fn edited(json: &Value, edit: impl FnOnce(&mut Content)) -> (Object, Object) {
    let from = decode::object(CONTENT, &json.to_string()).unwrap();
    let mut to = Content::of(&from).unwrap().clone();
    edit(&mut to);
    (from, to.into())
}

#[test]
fn a_patch_holds_the_change_and_its_precondition_and_nothing_else() {
    let (from, to) = edited(&content_json(), |content| {
        content.being_created = false;
        content.meta.add("example.com/ours");
    });
    let metadata = json!({
        "resourceVersion": "7",
        "finalizers": ["example.com/other", "example.com/ours"],
        "annotations": { "snapshot.storage.kubernetes.io/volumesnapshot-being-created": null },
    });
    assert_eq!(encode::patch(&from, &to), json!({ "metadata": metadata }));
}

#[test]
fn a_status_patch_dates_a_new_error_and_removes_an_old_one() {
    let patch = |error: Option<&str>| {
        let (from, to) = edited(&content_json(), |content| content.status.error = error.map(Text::from));
        encode::status_patch(&from, &to, Timestamp::new(60, 999).unwrap())["status"].take()
    };
    assert_eq!(patch(Some("new")), json!({ "error": { "message": "new", "time": "1970-01-01T00:01:00Z" } }));
    assert_eq!(patch(None), json!({ "error": null }));
}

#[test]
fn upstreams_zero_time_and_size_are_unknown_ones() {
    edited(&content_json(), |content| assert_eq!((content.status.cut_at, content.status.size), (None, None)));
}

#[test]
fn the_stored_create_request_keeps_its_format() {
    let stored = r#"{"name":"snapshot-su","parameters":{"type":"snap"}}"#;
    let request = CreateRequest { name: "snapshot-su".into(), parameters: [("type".into(), "snap".into())].into() };
    let (from, to) = edited(&content_json(), |content| content.request = Some(request.clone().into()));
    assert_eq!(
        encode::patch(&from, &to)["metadata"]["annotations"],
        json!({ "snapshot-controller/create-request": stored })
    );

    let mut json = content_json();
    json["metadata"]["annotations"]["snapshot-controller/create-request"] = stored.into();
    edited(&json, |content| assert_eq!(content.request.as_deref(), Some(&request)));
}

#[test]
fn the_stored_handles_keep_their_format() {
    let mut json = content_json();
    let (from, to) = edited(&json, |content| content.answered_handles = ["a".into(), "b".into()].into());
    encode::merge(&mut json, encode::patch(&from, &to));
    assert_eq!(json["metadata"]["annotations"]["snapshot-controller/answered-handles"], r#"["a","b"]"#);
    json["status"]["snapshotHandle"] = "a".into();
    edited(&json, |content| assert_eq!(Vec::from_iter(content.handles().map(|handle| &**handle)), ["b", "a"]));
}

#[test]
fn an_object_that_makes_no_sense_is_present_but_unreadable() {
    let mut json = content_json();
    json["spec"]["deletionPolicy"] = "Shred".into();
    let object = decode::object(CONTENT, &json.to_string()).unwrap();
    assert!(
        Unreadable::of(&object).is_some_and(|found| found.meta.version == 7 && found.why.contains("Shred")),
        "{object:?}"
    );
}

#[test]
fn a_claim_is_written_back_with_fields_that_we_do_not_know() {
    let json = json!({ "metadata": { "name": "a", "resourceVersion": "1" }, "spec": { "fromTheFuture": [1] } });
    let from = decode::object(Kind::Claim, &json.to_string()).unwrap();
    let mut claim = Claim::of(&from).unwrap().clone();
    claim.meta.add("example.com/ours");
    let mut written = json.clone();
    encode::merge(&mut written, encode::patch(&from, &claim.into()));
    assert_eq!(written["spec"], json["spec"]);
    assert_eq!(written["metadata"], json!({ "name": "a", "resourceVersion": "1", "finalizers": ["example.com/ours"] }));
}

#[test]
fn sizes_are_exact() {
    let sizes = [1, 1536, 1 << 30, 5_000_000_000, 3 << 60, i64::MAX].map(|bytes| encode::quantity(bytes).to_string());
    assert_eq!(sizes, ["1", "1536", "1Gi", "5000000000", "3Ei", "9223372036854775807"]);
}

#[test]
fn a_name_from_a_spec_cannot_steer_a_request() {
    let is_valid = |namespace: &str, name: &str| Kind::Claim.within(&namespace.into(), name).is_valid();
    assert!(is_valid("ns", "data"));
    assert!(!is_valid("ns", "../secrets/token") && !is_valid("", "data"));
}
