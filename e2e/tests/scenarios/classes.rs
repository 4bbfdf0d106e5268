//! Classes: the default one, parameters, and secrets.

use std::collections::HashMap;

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        exclusive(picks_the_one_default_of_the_driver),
        shared(reports_a_missing_class_until_it_appears),
        shared(passes_parameters_and_adds_none),
        shared(sends_the_secret_with_create_and_delete),
        shared(expands_every_secret_token),
        shared(refuses_a_bad_secret_reference),
        shared(waits_for_a_missing_secret),
        shared(lists_with_the_list_secret),
        shared(never_shows_a_secret).ours(),
    ]
}

const PREFIX: &str = "csi.storage.k8s.io/";

/// Class fields that name a secret. `purpose` is `snapshotter` or `snapshotter-list`.
pub fn naming_secret(purpose: &str, namespace: &str, name: &str) -> Value {
    json!({"parameters": {
        format!("{PREFIX}{purpose}-secret-namespace"): namespace,
        format!("{PREFIX}{purpose}-secret-name"): name,
    }})
}

/// Defaults are cluster-wide, so this shares no cluster.
async fn picks_the_one_default_of_the_driver(t: Test) -> Result<()> {
    let _system = t.deploy().start().await?;
    let default = |value: &str| json!({"metadata": {"annotations": {IS_DEFAULT_CLASS: value}}});
    let classless = json!({"spec": {"volumeSnapshotClassName": null}});
    t.class_with("of-another-driver", merged(default("true"), json!({"driver": "other.example.com"}))).await;
    t.class_with("not-default", default("false")).await;
    let volume = t.volume("data").await;

    let first = t.snapshot_with("first", &volume, classless.clone()).await;
    let failed = first.failed("cannot find default snapshot class").await;
    assert!(failed.error().starts_with("Failed to set default snapshot class with error"), "{}", failed.error());
    first.event("SetDefaultSnapshotClassFailed").await;

    let one = t.class_with("one", default("true")).await;
    let (snapshot, content) = t.settled(&first).await;
    assert_eq!(snapshot["spec"]["volumeSnapshotClassName"], one.name);
    assert_eq!(content["spec"]["volumeSnapshotClassName"], one.name);
    assert_eq!(snapshot.error(), "");

    let two = t.class_with("two", default("true")).await;
    // Classes arrive in order, so a snapshot in this one shows that the controller knows it.
    t.snapshot_in("probe", &volume, &two).await.ready().await;
    let second = t.snapshot_with("second", &volume, classless).await;
    second.failed("2 default snapshot classes were found").await;

    one.patch(default("false")).await;
    assert_eq!(second.ready().await["spec"]["volumeSnapshotClassName"], two.name);
    assert_eq!(first.get().await["spec"]["volumeSnapshotClassName"], one.name);
    Ok(())
}

async fn reports_a_missing_class_until_it_appears(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    let snapshot = t.snapshot_in("first", &volume, &t.api.object(kind::CLASS, "", &t.global("late"))).await;
    let failed = snapshot.failed("Failed to get snapshot class with error").await;
    assert!(failed.error().contains(&t.global("late")), "{}", failed.error());
    assert_eq!(snapshot.event("GetSnapshotClassFailed").await["type"], "Warning");

    t.class_with("late", json!({})).await;
    assert_eq!(snapshot.ready().await.error(), "");
    Ok(())
}

async fn passes_parameters_and_adds_none(t: Test) -> Result<()> {
    let parameters = json!({"tier": "cold", "example.com/empty": "", "odd": "a \"b\" ${c}\né"});
    let class = t.class_with("tiered", json!({"parameters": parameters})).await;
    let volume = t.volume("data").await;
    t.snapshot_in("first", &volume, &class).await.ready().await;

    let call = &t.driver.calls(Rpc::Create, &volume.handle)[0];
    assert_eq!(json!(call.parameters), parameters);
    assert_eq!(call.secrets, HashMap::new());
    Ok(())
}

async fn sends_the_secret_with_create_and_delete(t: Test) -> Result<()> {
    let data = json!({"user": "backup", "password": "hunter2"});
    t.secret("storage", data.clone()).await;
    let class = t.class_with("secured", naming_secret("snapshotter", &t.namespace, "storage")).await;
    let volume = t.volume("data").await;
    let snapshot = t.snapshot_in("first", &volume, &class).await;

    let (_, content) = t.settled(&snapshot).await;
    assert_eq!(content.annotation(DELETION_SECRET_NAME), Some("storage"));
    assert_eq!(content.annotation(DELETION_SECRET_NAMESPACE), Some(t.namespace.as_str()));
    let create = &t.driver.calls(Rpc::Create, &volume.handle)[0];
    assert_eq!(json!(create.secrets), data);
    assert_eq!(create.parameters, HashMap::new());

    // The annotations must do without the class, and the secret must be read again.
    class.remove().await;
    t.object(kind::SECRET, "storage").patch(json!({"stringData": {"password": "rotated"}})).await;
    snapshot.remove().await;
    let delete = &t.driver.calls(Rpc::Delete, &volume.handle)[0];
    assert_eq!(json!(delete.secrets), json!({"user": "backup", "password": "rotated"}));
    Ok(())
}

async fn expands_every_secret_token(t: Test) -> Result<()> {
    let name = "${volumesnapshot.namespace}.${volumesnapshot.name}.${volumesnapshotcontent.name}";
    let class = t.class_with("templated", naming_secret("snapshotter", "${volumesnapshot.namespace}", name)).await;
    let volume = t.volume("data").await;
    let snapshot = t.snapshot_in("first", &volume, &class).await;
    let expanded = format!("{}.first.snapcontent-{}", t.namespace, snapshot.get().await.uid());
    t.secret(&expanded, json!({"key": "value"})).await;

    let (_, content) = t.settled(&snapshot).await;
    assert_eq!(content.annotation(DELETION_SECRET_NAME), Some(expanded.as_str()));
    assert_eq!(t.driver.calls(Rpc::Create, &volume.handle)[0].secrets["key"], "value");
    Ok(())
}

async fn refuses_a_bad_secret_reference(t: Test) -> Result<()> {
    let volume = t.volume("data").await;
    let half = json!({"parameters": {format!("{PREFIX}snapshotter-secret-name"): "storage"}});
    let cases = [
        ("half", half, "namespace"),
        ("unknown-token", naming_secret("snapshotter", "default", "${pvc.name}"), "pvc.name"),
        // A user who could name the namespace could have any namespace's secret sent.
        ("chosen-by-user", naming_secret("snapshotter", "${volumesnapshot.name}", "storage"), "volumesnapshot.name"),
        ("no-name", naming_secret("snapshotter", "default", "Not_A_Name"), "Not_A_Name"),
    ];
    for (name, fields, culprit) in cases {
        let snapshot = t.snapshot_in(name, &volume, &t.class_with(name, fields).await).await;
        snapshot.failed(culprit).await;
        snapshot.remove().await;
    }
    assert!(t.driver.calls(Rpc::Create, &volume.handle).is_empty());
    Ok(())
}

async fn waits_for_a_missing_secret(t: Test) -> Result<()> {
    let class = t.class_with("secured", naming_secret("snapshotter", &t.namespace, "storage")).await;
    let volume = t.volume("data").await;
    let snapshot = t.snapshot_in("first", &volume, &class).await;
    snapshot.failed("cannot get credentials for snapshot content").await;
    assert!(t.driver.calls(Rpc::Create, &volume.handle).is_empty());

    t.secret("storage", json!({"key": "value"})).await;
    assert_eq!(snapshot.ready().await.error(), "");
    Ok(())
}

async fn lists_with_the_list_secret(t: Test) -> Result<()> {
    let fields = naming_secret("snapshotter-list", &t.namespace, "${volumesnapshotcontent.name}");
    let class = t.class_with("listed", merged(fields, naming_secret("snapshotter", &t.namespace, "unused"))).await;
    t.secret(&t.global("old"), json!({"role": "reader"})).await;
    let volume = t.volume("data").await;
    let id = t.driver.add_snapshot(&volume.handle);

    t.import_content_with("old", &id, json!({"spec": {"volumeSnapshotClassName": class.name}})).await.ready().await;
    assert_eq!(json!(t.driver.calls(Rpc::List, &id)[0].secrets), json!({"role": "reader"}));
    Ok(())
}

async fn never_shows_a_secret(t: Test) -> Result<()> {
    // The second is the first in base64, as the API gives it.
    const FORMS: [&str; 2] = ["open-sesame!", "b3Blbi1zZXNhbWUh"];
    t.secret("storage", json!({"password": FORMS[0]})).await;
    let class = t.class_with("secured", naming_secret("snapshotter", &t.namespace, "storage")).await;
    let volume = t.volume("data").await;
    let contents = t.api.record(kind::CONTENT, "").await;
    let refusal = t.driver.on(Rpc::Create, &volume.handle, Act::fail(Code::Unauthenticated, "wrong password"));
    let snapshot = t.snapshot_in("first", &volume, &class).await;
    let failed = snapshot.failed("wrong password").await;
    refusal.end();
    let (_, content) = t.settled(&snapshot).await;

    let mut shown = [contents.up_to(&content).await, snapshot.events().await, vec![failed]].concat();
    shown.extend(t.api.handle(&content).events().await);
    for server in t.system().servers() {
        shown.extend([server.log().into(), server.http_get("/metrics").await?.1.into()]);
    }
    for text in shown.iter().map(Value::to_string) {
        assert!(!FORMS.iter().any(|form| text.contains(form)), "the secret shows in {text}");
    }
    Ok(())
}
