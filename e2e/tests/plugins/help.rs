//! Runs the examples that end each command's `--help`. It finds the commands in the help too, so a new one is covered.
//!
//! A command's examples run in order, in a namespace of their own that [`furnish`] has filled.

use futures::StreamExt;

use crate::support::*;

/// They need running pods, so the node's tests run them.
const NEED_A_NODE: [&str; 6] = [" exec", " cp", " rollback", " verify", " check", " thaw"];

pub fn tests() -> Vec<Case> {
    vec![alone(every_command_ends_its_help_with_examples_that_run)]
}

async fn every_command_ends_its_help_with_examples_that_run(t: Test) {
    let _controller = t.stage.deploy().await.unwrap();
    furnish_cluster(&t).await;
    let cluster = &t.stage.cluster;
    let scheduler = e2e::deployment::scheduler::server(cluster, &cluster.url(), &cluster.logs, &[]).await.unwrap();
    scheduler.restart().await.unwrap();
    let (mut unread, mut commands) = (vec!["volumesnapshot".to_owned(), "create volumesnapshot".into()], Vec::new());
    while let Some(command) = unread.pop() {
        let help = t.admin.run(&format!("{command} --help")).await.prints(&[]).stdout;
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        let names = listed.filter_map(|line| line.split_whitespace().next());
        unread.extend(names.filter(|name| *name != "help").map(|name| format!("{command} {name}")));

        let (_, end) =
            help.rsplit_once("\nExamples:\n").unwrap_or_else(|| panic!("`{command} --help` has no examples"));
        let lines = end.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        let example =
            |line: &str| line.strip_prefix("kubectl ").unwrap_or_else(|| panic!("{line:?} is no command")).into();
        if !NEED_A_NODE.iter().any(|name| command.ends_with(name)) {
            commands.push(lines.map(example).collect::<Vec<String>>());
        }
    }
    assert!(commands.len() > 8 && commands.iter().all(|examples| !examples.is_empty()), "{commands:#?}");

    let run = async |(index, examples): (usize, &Vec<String>)| {
        let sandbox = Sandbox::new(&t.api, &t.global(&index.to_string()), &t.driver).await;
        furnish(&sandbox).await;
        let kubectl = Kubectl::new(&t.stage.cluster, &t.stage.cluster.admin_kubeconfig(), &sandbox.namespace);
        for line in examples {
            let running = kubectl.start(line);
            if line.split(' ').any(|word| word == "--watch") {
                running.prints(line, |printed| !printed.is_empty()).await;
                running.stop().await;
            } else {
                running.end().await.prints(&[]);
            }
        }
    };
    futures::stream::iter(commands.iter().enumerate()).for_each_concurrent(4, run).await;
}

/// Default classes, the retained content `snapcontent-1234`, another of the deleted namespace `shop`, and one in the bin of `blog`.
async fn furnish_cluster(t: &Test) {
    e2e::deployment::scheduler::install(&t.stage.cluster).await.unwrap();
    t.class.patch(json!({"metadata": {"annotations": {IS_DEFAULT_CLASS: "true"}}})).await;
    let is_default = json!({"groupsnapshot.storage.kubernetes.io/is-default-class": "true"});
    t.group_class_with("groups", json!({"metadata": {"annotations": is_default}})).await;
    let volume = t.volume("data").await;
    for (name, namespace) in [("snapcontent-1234", "default"), ("snapcontent-5678", "shop")] {
        let reference = json!({"namespace": namespace, "uid": "gone"});
        let content = json!({"metadata": {"name": name}, "spec": {"volumeSnapshotRef": reference}});
        t.import_content_with("nightly", &t.driver.add_snapshot(&volume.handle), content).await;
    }
    put_in_bin(t, "blog", &volume).await;
}

/// The PVCs `data` and `logs`, with the label `app=db`, a ready snapshot `nightly` of `data`, and a schedule `hourly`.
async fn furnish(sandbox: &Sandbox) {
    let labelled = || json!({"metadata": {"labels": {"app": "db"}}});
    put_in_bin(sandbox, &sandbox.namespace, &sandbox.volume_with("logs", labelled()).await).await;
    sandbox.snapshot("nightly", &sandbox.volume_with("data", labelled()).await.pvc).await.ready().await;
    // Its line is not due while the examples run.
    let line = (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(1)).strftime("0 %-H * * *").to_string();
    sandbox.create(kind::SCHEDULE, "hourly", json!({"spec": {"schedule": line, "claims": {}}})).await;
}

/// What is left of a snapshot `before-upgrade` that was deleted in that namespace.
async fn put_in_bin(sandbox: &Sandbox, namespace: &str, volume: &Volume) {
    let spec = json!({"deletionPolicy": "Delete", "volumeSnapshotRef": {"namespace": namespace, "uid": "gone"}});
    let handle = sandbox.driver.add_snapshot(&volume.handle);
    let content = sandbox.import_content_with("before-upgrade", &handle, json!({"spec": spec})).await;
    let record =
        json!({"uid": content.get().await.uid(), "at": "2020-01-01T00:00:00Z", "until": "2999-01-01T00:00:00Z"});
    content.patch(json!({"metadata": {"annotations": {"snapshot-controller/deleted": record.to_string()}}})).await;
}
