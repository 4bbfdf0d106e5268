//! Group classes: defaults, parameters and secrets.

use std::collections::HashMap;

use super::lifecycle::import;
use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        shared(the_one_default_is_picked),
        // Upstream's controller makes no members if the secret's name has a token of the group's.
        shared(the_secret_takes_every_token).needs(Need::OurController),
        shared(an_import_is_read_with_the_get_secret),
        exclusive(flags_name_the_group_and_add_metadata),
    ]
}

fn secret_parameters(purpose: &str, namespace: &str, name: &str) -> Value {
    json!({"parameters": {
        format!("csi.storage.k8s.io/{purpose}-secret-namespace"): namespace,
        format!("csi.storage.k8s.io/{purpose}-secret-name"): name,
    }})
}

fn pairs<const N: usize>(pairs: [(&str, &str); N]) -> HashMap<String, String> {
    pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

async fn the_one_default_is_picked(t: Test) -> Result<()> {
    let default = json!({"metadata": {"annotations": {IS_DEFAULT_GROUP_CLASS: "true"}}});
    t.volumes("db", 1).await;
    t.group_class_with("foreign", merged(default.clone(), json!({"driver": "other.example.com"}))).await;
    let classless =
        merged(json!({"spec": e2e::groups::spec("db", "")}), json!({"spec": {"volumeGroupSnapshotClassName": null}}));
    let early = t.create(kind::GROUP, "early", classless.clone()).await;
    early.failed("cannot find default group snapshot class").await;

    let first = t.group_class_with("first", default.clone()).await;
    assert_eq!(early.ready().await["spec"]["volumeGroupSnapshotClassName"], first.name);

    let second = t.group_class_with("second", default).await;
    // Classes arrive in order, so a group in a newer one shows that the controller knows both defaults.
    t.group("db").await.ready().await;
    let late = t.create(kind::GROUP, "late", classless).await;
    late.failed("default snapshot classes were found").await;
    first.remove().await;
    assert_eq!(late.ready().await["spec"]["volumeGroupSnapshotClassName"], second.name);
    Ok(())
}

async fn the_secret_takes_every_token(t: Test) -> Result<()> {
    let name = "${volumegroupsnapshot.namespace}.${volumegroupsnapshot.name}.${volumegroupsnapshotcontent.name}";
    let class = secret_parameters("group-snapshotter", "${volumegroupsnapshot.namespace}", name);
    let class = t.group_class_with("secret", merged(class, json!({"parameters": {"tier": "cold"}}))).await;
    let volumes = t.volumes("db", 2).await;
    let group = t.group_in("db", &class).await;
    let content = group.content().await;
    let name = format!("{}.db.{}", t.namespace, content.name);
    group.failed("").await;
    t.secret(&name, json!({"key": "open sesame"})).await;

    let member = t.api.handle(&t.ready_members(&group, 2).await[0]).content().await.get().await;
    assert_eq!(member.annotation(DELETION_SECRET_NAME), Some(&*name));
    assert_eq!(member.annotation(DELETION_SECRET_NAMESPACE), Some(&*t.namespace));
    let content = content.get().await;
    assert_eq!(content.annotation("groupsnapshot.storage.kubernetes.io/deletion-secret-name"), Some(&*name));
    class.remove().await;
    group.delete().await;
    t.no_group_left(&volumes).await;

    let [create, delete] = [Rpc::CreateGroup, Rpc::DeleteGroup].map(|rpc| t.driver.calls(rpc, &volumes[0].handle));
    assert_eq!(create[0].parameters, pairs([("tier", "cold")]));
    assert_eq!([&create[0].secrets, &delete[0].secrets], [&pairs([("key", "open sesame")]); 2]);
    Ok(())
}

async fn an_import_is_read_with_the_get_secret(t: Test) -> Result<()> {
    let class = secret_parameters("group-snapshotter-get", &t.namespace, "for-${volumegroupsnapshotcontent.name}");
    let class = t.group_class_with("secret", class).await;
    t.secret(&format!("for-{}", t.global("import")), json!({"key": "read only"})).await;
    let cut = t.driver.add_group(&[t.volume("data").await.handle]);

    import(&t, &cut, Some(&class.name)).await.ready().await;
    assert_eq!(t.driver.calls(Rpc::GetGroup, &cut.id)[0].secrets, pairs([("key", "read only")]));
    Ok(())
}

async fn flags_name_the_group_and_add_metadata(t: Test) -> Result<()> {
    let flags = ["--extra-create-metadata", "--groupsnapshot-name-prefix=gs", "--groupsnapshot-name-uuid-length=12"];
    let _system = t.deploy().groups(true).sidecar_flags(&flags).start().await?;
    t.volumes("db", 1).await;
    let group = t.group("db").await.ready().await;

    let call = t.driver.calls(Rpc::CreateGroup, ANY).remove(0);
    assert_eq!(call.name, format!("gs-{:.12}", group.uid().replace('-', "")));
    let metadata = pairs([
        ("csi.storage.k8s.io/volumegroupsnapshot/name", "db"),
        ("csi.storage.k8s.io/volumegroupsnapshot/namespace", &t.namespace),
        ("csi.storage.k8s.io/volumegroupsnapshotcontent/name", &format!("groupsnapcontent-{}", group.uid())),
    ]);
    assert_eq!(call.parameters, metadata);
    Ok(())
}
