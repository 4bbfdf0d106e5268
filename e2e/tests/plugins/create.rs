use crate::support::*;

pub fn tests() -> Vec<Case> {
    vec![
        shared(a_user_takes_a_snapshot_that_records_its_source),
        shared(several_pvcs_get_one_each_or_none),
        shared(a_content_gives_its_snapshot_what_a_restore_needs),
        shared(dry_runs_create_nothing),
        shared(slips_are_caught_before_anything_is_made),
        shared(a_wait_outlasts_driver_errors_and_a_lost_connection),
        shared(a_wait_that_cannot_end_well_says_why),
        shared(a_group_takes_what_its_selector_says),
    ]
}

const FULL_NAME: &str = "volumesnapshot.snapshot.storage.k8s.io";

async fn a_user_takes_a_snapshot_that_records_its_source(t: Test) {
    let (volume, user, class) = (t.volume("data").await, t.user().await, &t.class.name);
    let output = user.run(&format!("create volumesnapshot s --pvc data --class {class} --labels a=1,b=2 --wait")).await;
    assert_eq!(output.prints(&[]).stdout, format!("{FULL_NAME}/s created\n{FULL_NAME}/s ready\n"));
    let made = t.object(kind::SNAPSHOT, "s").get().await;
    assert!(made.is_ready() && t.driver.snapshots(&volume.handle).len() == 1);
    assert_eq!(made["metadata"]["labels"], json!({"a": "1", "b": "2"}));
    let recorded = json!({
        "snapshot-controller/source-storage-class": t.driver.name(),
        "snapshot-controller/source-access-modes": "ReadWriteOnce",
        "snapshot-controller/source-volume-mode": "Filesystem",
        "snapshot-controller/source-size": "1Gi",
        "snapshot-controller/source-uid": volume.get().await.uid(),
    });
    assert_eq!(made["metadata"]["annotations"], recorded);

    let line = format!("volumesnapshot create --generate-name nightly- --pvc data --class {class} --wait -o json");
    let printed = user.run(&line).await.prints(&[]).json();
    assert!(printed.is_ready() && printed.name().starts_with("nightly-"), "{printed}");
    user.run(&format!("create volumesnapshot s --pvc data --class {class}")).await.fails(&["already exists"]);

    t.import_content_with("old", &t.driver.add_snapshot(&volume.handle), json!({})).await;
    user.run(&format!("create volumesnapshot old --content {} --wait", t.global("old"))).await.prints(&["/old ready"]);
}

async fn dry_runs_create_nothing(t: Test) {
    t.volume("data").await;
    let line = format!("create volumesnapshot s --pvc data --class {}", t.class.name);
    let offline = t.admin.using("");
    offline.run(&format!("{line} --dry-run=client")).await.prints(&["/s created (dry run)\n"]);
    let yaml =
        offline.run(&format!("{line} --dry-run=client -o yaml")).await.prints(&["persistentVolumeClaimName: data"]);
    t.admin.run(&format!("create --dry-run=server -f {}", t.admin.save(&yaml.stdout))).await.prints(&["/s created"]);
    t.admin.run(&format!("{line} --dry-run=server --wait")).await.prints(&["/s created (server dry run)\n"]);
    assert_eq!(t.admin.run(&format!("{line} --dry-run=server -o name")).await.stdout, format!("{FULL_NAME}/s\n"));
    assert!(t.list(kind::SNAPSHOT).await.is_empty());
}

async fn slips_are_caught_before_anything_is_made(t: Test) {
    t.volume("data").await;
    let (user, class) = (t.user().await, &t.class.name);
    let create = async |by: &Kubectl, flags: &str| by.run(&format!("create volumesnapshot {flags}")).await;
    create(&user, "s --pvc dta").await.fails(&["\"dta\" not found", "Did you mean data?", "--force"]);
    create(&t.admin, &format!("s --pvc data --class {class}x")).await.fails(&[&format!("Did you mean {class}")]);
    create(&t.admin, "s --pvc data").await.fails(&["cannot find default snapshot class", "For --class there is"]);
    create(&t.admin, "s --content nowhere").await.fails(&["\"nowhere\" not found"]);
    create(&user, "s").await.fails(&["--pvc"]);
    create(&user, "S --pvc data").await.fails(&["lower-case"]);
    create(&user, "s --pvc data --wait --timeout 30").await.fails(&["with a unit"]);
    assert!(t.list(kind::SNAPSHOT).await.is_empty());

    create(&user, "forced --pvc later --force").await.prints(&["/forced created"]).notes("\"later\" not found");
    create(&user, "s --pvc data --class unknown").await.fails(&["\"unknown\" not found"]);
}

async fn a_wait_outlasts_driver_errors_and_a_lost_connection(t: Test) {
    let volume = t.volume("data").await;
    let (port, api_port) = (e2e::process::free_port(), t.stage.cluster.port);
    let proxy = Tunnel::start(port, api_port).await;
    let proxied = t
        .admin
        .edited(|config| config["clusters"][0]["cluster"]["proxy-url"] = format!("http://127.0.0.1:{port}").into());
    let failing = t.driver.on(Rpc::Create, &volume.handle, Act::fail(Code::Internal, "pool is full"));
    let unready = t.driver.keep_unready(&volume.handle);

    let wait = proxied.start(&format!("create volumesnapshot s --pvc data --class {} --wait", t.class.name));
    wait.notes("pool is full").await;
    failing.end();
    wait.notes("Finishing: The snapshot is cut").await;
    drop(proxy);
    wait.notes("Retrying: no answer from the API server").await;
    let _proxy = Tunnel::start(port, api_port).await;
    unready.end();
    wait.end().await.prints(&["/s ready"]);
}

async fn a_wait_that_cannot_end_well_says_why(t: Test) {
    let user = t.user().await;
    let wait = user.start("create volumesnapshot gone --pvc later --force --wait");
    wait.notes("/later not found").await;
    t.object(kind::SNAPSHOT, "gone").delete().await;
    wait.end().await.fails(&["/gone was deleted"]);

    // On a slow machine a short wait may end before it has learned the reason.
    let time_out = async || {
        let output =
            user.run("create volumesnapshot --generate-name s- --pvc later --force --wait --timeout 2s -o name").await;
        let output = output.fails(&["timed out after 2s", "volumesnapshot explain"]);
        assert!(output.stdout.starts_with(FULL_NAME), "{output:?}");
        let has_reason = output.stderr.lines().last().is_some_and(|last| last.contains("/later not found"));
        if has_reason { Ok(()) } else { Err(output) }
    };
    eventually("a timeout with its reason", time_out).await;
}

async fn a_group_takes_what_its_selector_says(t: Test) {
    let user = t.user().await;
    t.ready_group(&user).await;
    assert_eq!(t.list(kind::SNAPSHOT).await.len(), 2);
    user.run("volumesnapshot create-group none -l app=web").await.fails(&["matches no PVC"]);
    let line =
        format!("volumesnapshot create-group one -l 'app=db,part notin (a)' --class {} --wait", t.global("groups"));
    user.run(&line).await.prints(&["/one ready"]).notes("Selected PVCs: b\n").notes("upstream's controller");
    assert_eq!(t.list(kind::SNAPSHOT).await.len(), 3);
}

async fn several_pvcs_get_one_each_or_none(t: Test) {
    for (name, app) in [("a", "db"), ("b", "db"), ("c", "web")] {
        t.volume_with(name, json!({"metadata": {"labels": {"app": app}}})).await;
    }
    let user = t.user().await;
    let create =
        async |words: &str| user.run(&format!("create volumesnapshot {words} --class {} -o name", t.class.name)).await;
    assert_eq!(create("two --pvc a --pvc pvc/b --wait").await.prints(&[]).names(), ["two-a", "two-b"]);
    for claim in ["a", "b"] {
        let made = t.object(kind::SNAPSHOT, &format!("two-{claim}")).get().await;
        assert!(made.is_ready() && made["spec"]["source"]["persistentVolumeClaimName"] == claim, "{made}");
        assert_eq!(made.annotation("snapshot-controller/source-size"), Some("1Gi"));
    }
    assert_eq!(create("web -l app=web").await.prints(&[]).names(), ["web-c"]);
    assert_eq!(create("all --all --dry-run=client").await.prints(&[]).names(), ["all-a", "all-b", "all-c"]);
    let repeated = create("vs/one-c --pvc c --pvc c --class other").await.prints(&[]);
    assert_eq!(repeated.notes("--class is given more than once").names(), ["one-c"]);

    create("x --pvc a --pvc y --pvc z").await.fails(&["\"y\" not found", "\"z\" not found"]);
    create("one --all").await.fails(&["nothing was created", "\"one-c\" already exists"]);
    create("x -l app=none").await.fails(&["matches no PVC"]);
    create("x -l ''").await.fails(&["no label key"]);
    create("x --pvc vs/a").await.fails(&["pvc/NAME"]);
    create(&format!("{} --all", "x".repeat(252))).await.fails(&["too long"]);
    const COUNT: &str = "count/volumesnapshots.snapshot.storage.k8s.io";
    let quota = t.create(Kind::new("v1", "ResourceQuota"), "few", json!({"spec": {"hard": {COUNT: "6"}}})).await;
    quota.patch_status(json!({"hard": {COUNT: "6"}, "used": {COUNT: "4"}})).await;
    create("x --all").await.fails(&["room for 2 more snapshots, not 3"]);
    assert_eq!(t.list(kind::SNAPSHOT).await.len(), 4);
}

async fn a_content_gives_its_snapshot_what_a_restore_needs(t: Test) {
    let (volume, user) = (t.volume_with("data", json!({"spec": {"volumeMode": "Block"}})).await, t.user().await);
    for name in ["seen", "unseen"] {
        let handle = t.driver.add_snapshot(&volume.handle);
        t.import_content_with(name, &handle, json!({"spec": {"sourceVolumeMode": "Block"}})).await;
    }
    let line = |name| format!("create volumesnapshot {name} --content vsc/{} --wait", t.global(name));
    assert!(!t.admin.run(&line("seen")).await.prints(&[]).notes("--access-modes").stderr.contains("--volume-mode"));
    user.run(&line("unseen")).await.prints(&[]).notes("Warning: ").notes("--volume-mode");
    // This user cannot read the content, and so has only the snapshot to go by.
    user.run(&format!("volumesnapshot restore seen --to copy --storage-class sc/{} --wait", t.driver.name()))
        .await
        .prints(&["bound"]);
    assert_eq!(t.object(kind::PVC, "copy").get().await["spec"]["volumeMode"], "Block");
}
