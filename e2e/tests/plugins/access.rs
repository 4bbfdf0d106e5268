//! kubectl's habits in reaching a cluster, and shell completion.

use crate::support::*;

pub fn tests() -> Vec<Case> {
    vec![
        shared(kubeconfig_lists_contexts_and_exec_credentials_work),
        shared(a_bad_kubeconfig_is_named_and_its_token_is_not),
        shared(impersonation_takes_the_other_users_rights),
        shared(flags_stand_in_for_a_kubeconfig),
        shared(the_shell_completes_commands_flags_and_names),
    ]
}

const LIST: &str = "volumesnapshot list -o name";

async fn kubeconfig_lists_contexts_and_exec_credentials_work(t: Test) {
    t.import_snapshot_with("mine", json!({})).await;
    let config = t.admin.config();
    let credential = json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "kind": "ExecCredential",
        "status": {"token": config["users"][0]["user"]["token"]},
    });
    let exec = json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "/bin/echo",
        "args": [credential.to_string()],
        "interactiveMode": "Never",
    });
    let contexts = json!({
        "current-context": "empty",
        "users": [{"name": "exec", "user": {"exec": exec}}],
        "contexts": [
            {"name": "empty", "context": {"cluster": "e2e", "user": "exec"}},
            {"name": "full", "context": {"cluster": "e2e", "user": "exec", "namespace": t.namespace}},
        ],
    });
    let [contexts, clusters] =
        [contexts, json!({"clusters": config["clusters"]})].map(|part| t.admin.save(&part.to_string()));
    let listed = t.admin.using(format!("{contexts}:{contexts}.absent::{clusters}"));

    listed.run("volumesnapshot list").await.prints(&[]).notes("No snapshots found in default namespace");
    listed.run(&format!("{LIST} -n {}", t.namespace)).await.prints(&["/mine"]);
    listed.run(&format!("{LIST} --context full")).await.prints(&["/mine"]);
    listed.run(&format!("{LIST} --kubeconfig {}", t.admin.kubeconfig.display())).await.prints(&["/mine"]);
    listed.run(&format!("{LIST} --context ful")).await.fails(&["Did you mean full?"]);
    listed.run(&format!("{LIST} --user nobody")).await.fails(&["no user \"nobody\""]);
    // A command to paste must not fall back on the current context.
    listed.run("volumesnapshot explain mine --context full").await.prints(&[" --context=full\n"]);
}

async fn a_bad_kubeconfig_is_named_and_its_token_is_not(t: Test) {
    t.admin.using("").run(LIST).await.fails(&["found no kubeconfig"]);
    let broken = t.admin.save("users:\n- name: a\n  user:\n    token: hush-hush\n   oops: [\n");
    let output = t.admin.using(&broken).run(LIST).await.fails(&[&broken, "line"]);
    assert!(!output.stderr.contains("hush"), "{output:?}");
    let stale = t.admin.edited(|config| config["users"][0]["user"]["token"] = "expired".into());
    stale.run(LIST).await.fails(&["log in again"]);
    t.admin.run(&format!("{LIST} -n ../x")).await.fails(&["lower-case"]);
}

async fn impersonation_takes_the_other_users_rights(t: Test) {
    t.admin.run(&format!("{LIST} --as jo")).await.fails(&["User \"jo\" cannot list"]);
    t.admin.run(&format!("{LIST} --as jo --as-group system:masters")).await.prints(&[]);
}

async fn flags_stand_in_for_a_kubeconfig(t: Test) {
    t.import_snapshot_with("mine", json!({})).await;
    let (server, token) = (t.stage.cluster.url(), t.admin.config().text("/users/0/user/token").to_owned());
    let flags = format!("-n {} -s {server} --token {token} --insecure-skip-tls-verify -v=6", t.namespace);
    let output = t.admin.using("").run(&format!("volumesnapshot explain mine {flags}")).await;
    // A command to paste stays on that server, and neither it nor the log shows the token.
    let output =
        output.prints(&["--server=", &server, "--insecure-skip-tls-verify=true"]).notes("/mine?").notes(" status=200");
    assert!(!output.stdout.contains(&token) && !output.stderr.contains(&token), "{output:?}");
}

async fn the_shell_completes_commands_flags_and_names(t: Test) {
    t.import_snapshot_with("nightly", json!({})).await;
    t.claim_with("data", json!({})).await;
    for (name, claim) in [("of-data", "data"), ("of-logs", "logs")] {
        t.create(kind::SNAPSHOT, name, json!({"spec": {"source": {"persistentVolumeClaimName": claim}}})).await;
    }
    let (labels, container) = (json!({"app": "db"}), json!({"name": "main", "image": "db"}));
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let spec = json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": template});
    t.create(kind::STATEFUL_SET, "db", json!({"spec": spec})).await;
    t.create(kind::GROUP, "all", json!({"spec": {"source": {"selector": {"matchLabels": labels}}}})).await;
    let cp = t.admin.run("__complete volumesnapshot cp vgs/").await;
    assert_eq!(cp.stdout, "vgs/all:\n:6\n");
    let elsewhere = format!("restore -n {} --to x ni", t.namespace);
    let lost = t.admin.edited(|config| config["contexts"][0]["context"]["namespace"] = "default".into());
    for (kubectl, typed, offered) in [
        (&t.admin, "cr", "create\ncreate-group\n"),
        (&t.admin, "explain ni", "nightly\n"),
        (&t.admin, "explain nightly x", ""),
        (&t.admin, "exec vgs/", "vgs/all\n"),
        (&t.admin, "exec pvc/", "pvc/data\n"),
        (&t.admin, "explain pvc/", ""),
        (&t.admin, "rollback statefulset/", "statefulset/db\n"),
        (&t.admin, "rollback logs d", "data\n"),
        (&t.admin, "rollback data --to ''", "of-data\n"),
        (&t.admin, "rollback data --to vgs/", "vgs/all\n"),
        (&t.admin, "restore nightly --to-namespace kube-sy", "kube-system\n"),
        (&t.admin, "create s --wait --pvc ''", "data\n"),
        (&t.admin, "restore --st", "--storage-class\n"),
        (&t.admin, "list --output=w", "wide\n"),
        (&t.admin, "list --context ''", "e2e\n"),
        (&lost, &elsewhere, "nightly\n"),
        (&t.admin.using(""), "explain ''", ""),
    ] {
        assert_eq!(
            kubectl.run(&format!("__complete volumesnapshot {typed}")).await.stdout,
            format!("{offered}:4\n"),
            "{typed}"
        );
    }
}
