//! Quiescing, with real hooks in real pods. The oracle is the application's own data: whether a restored copy keeps its
//! invariant, and whether the application goes on writing.

use std::process::{Child, Stdio};

use e2e::api::merged;
use e2e::deployment::scheduler;
use e2e::manual::Page;
use e2e::node::{Image, POSTGRES, pod_spec};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::runner::*;

const FREEZE: &str = "touch /tmp/frozen; echo >>/tmp/freezes; flock /tmp/lock true";
const THAW: &str = "rm -f /tmp/frozen";
/// Counts on two volumes. They agree only between two changes, and it is nearly always in one.
const WRITER: &str = r#"n=0; until [ -e /tmp/end ]; do n=$((n+1))
  flock /tmp/lock sh -c "[ -e /tmp/frozen ] || { echo $n >/data/new; mv /data/new /data/n; sleep 0.3; cp /data/n /log/new; mv /log/new /log/n; }"
  sleep 0.03; done"#;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        shared(the_plugin_quiesces_and_every_view_shows_the_verdict),
        shared(a_hook_that_fails_or_is_late_is_marked_and_thawed),
        shared(a_schedule_quiesces_once_its_namespace_consents).long(),
        shared(twenty_quiesced_pairs_keep_an_invariant_that_plain_ones_break).long(),
        shared(nothing_is_frozen_for_a_snapshot_that_would_be_refused).long(),
        shared(an_interrupt_thaws_and_a_restart_or_a_late_cut_is_not_quiesced).long(),
        shared(postgresql_starts_from_each_snapshot_by_the_manuals_recipe).long().needs(Need::Postgres),
        exclusive(a_killed_plugin_is_shown_and_its_thaw_is_finished).long(),
        exclusive(a_scheduler_that_is_killed_at_any_step_leaves_no_pod_frozen).long(),
    ]
}

/// A pod `NAME` with the PVCs `NAME-data` and `NAME-log`, all with the label `app=NAME`.
struct App<'a> {
    t: &'a Test,
    pod: Handle,
    data: Volume,
}

fn velero(freeze: &str, thaw: &str) -> Value {
    let command = |script| json!(["sh", "-ec", script]).to_string();
    let hooks = json!({"pre.hook.backup.velero.io/command": command(freeze), "post.hook.backup.velero.io/command": command(thaw)});
    json!({"metadata": {"annotations": hooks}})
}

fn recipe(section: &str) -> Result<Value> {
    let block = Page::read("docs/quiesce.md")?.blocks.into_iter().find(|block| block.section == section);
    Ok(serde_saphyr::from_str(&block.expect("the manual has this recipe").text)?)
}

fn mounting(mut spec: Value, mounts: &[(String, String)]) -> Value {
    let each = || mounts.iter().enumerate().map(|(index, mount)| (format!("v{index}"), mount));
    spec["volumes"] =
        each().map(|(name, (claim, _))| json!({"name": name, "persistentVolumeClaim": {"claimName": claim}})).collect();
    spec["containers"][0]["volumeMounts"] =
        each().map(|(name, (_, path))| json!({"name": name, "mountPath": path})).collect();
    spec
}

fn two_volumes(script: &str, name: &str) -> Value {
    mounting(pod_spec(script), &["data", "log"].map(|it| (format!("{name}-{it}"), format!("/{it}"))))
}

impl<'a> App<'a> {
    async fn writer(t: &'a Test, name: &str, hooks: Value) -> App<'a> {
        let app =
            App::start(t, name, merged(json!({"spec": two_volumes(&format!("mkdir -p /tmp; {WRITER}"), name)}), hooks))
                .await;
        app.writes().await;
        app
    }

    async fn start(t: &'a Test, name: &str, pod: Value) -> App<'a> {
        let labels = json!({"metadata": {"labels": {"app": name}}});
        let data = t.volume_with(&format!("{name}-data"), labels.clone()).await;
        t.volume_with(&format!("{name}-log"), labels).await;
        App { t, pod: t.create(kind::POD, name, pod).await, data }
    }

    async fn sh(&self, script: &str) -> String {
        self.t.node.exec(&self.pod, script).await
    }

    async fn has(&self, file: &str) {
        self.sh(&format!("timeout 100 sh -c 'until [ -e {file} ]; do sleep 0.1; done'")).await;
    }

    async fn writes(&self) {
        self.has("/log/n").await;
        self.sh("timeout 100 sh -c 'n=$(cat /log/n); while [ $(cat /log/n) = $n ]; do sleep 0.1; done'").await;
    }

    async fn hook(&self, hooks: Value) {
        self.pod.patch(hooks).await;
    }

    /// The plugin itself, so that a signal reaches it.
    fn spawn(&self, name: &str, flags: &str) -> Result<Child> {
        let line =
            format!("volumesnapshot create {name} -l app={} --class {} {flags}", self.pod.name, self.t.class.name);
        Ok(self
            .t
            .kubectl(&Vec::from_iter(line.split_whitespace()))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?)
    }

    /// The exit status, and all that was printed.
    async fn create(&self, name: &str, flags: &str) -> Result<(i32, String)> {
        ended(self.spawn(name, flags)?).await
    }

    async fn says(&self, name: &str, flags: &str, code: i32, words: &str) -> Result<()> {
        let (actual, text) = self.create(name, flags).await?;
        assert!(actual == code && text.contains(words), "{name} exited with {actual}: {text}");
        Ok(())
    }

    /// For each name that `create` was given, whether its two snapshots restore to the same count.
    async fn agree(&self, names: &[String]) -> Vec<bool> {
        let (t, mut mounts) = (self.t, Vec::new());
        for name in names.iter().flat_map(|name| ["data", "log"].map(|it| format!("{name}-{}-{it}", self.pod.name))) {
            let snapshot = t.object(kind::SNAPSHOT, &name);
            snapshot.ready().await;
            t.restore_with(&name, &snapshot, json!({})).await;
            mounts.push((name.clone(), format!("/{name}")));
        }
        let reader = t
            .create(kind::POD, &format!("read-{}", names[0]), json!({"spec": mounting(pod_spec("sleep inf"), &mounts)}))
            .await;
        let files = Vec::from_iter(mounts.iter().map(|(_, path)| format!("{path}/n"))).join(" ");
        let counts = Vec::from_iter(t.node.exec(&reader, &format!("cat {files}")).await.lines().map(String::from));
        assert_eq!(counts.len(), mounts.len());
        counts.chunks(2).map(|pair| pair[0] == pair[1]).collect()
    }
}

async fn ended(child: Child) -> Result<(i32, String)> {
    let output = tokio::task::spawn_blocking(|| child.wait_with_output()).await??;
    Ok((output.status.code().unwrap_or(-1), String::from_utf8([output.stdout, output.stderr].concat())?))
}

/// Both streams, whether or not it succeeds.
fn output_of(t: &Test, line: &str) -> Result<String> {
    let output = t.plugin(line).output()?;
    Ok(String::from_utf8([output.stdout, output.stderr].concat())?)
}

fn verdict(snapshot: &Value) -> String {
    let verdict: Value =
        serde_json::from_str(snapshot.annotation("snapshot-controller/quiesce").unwrap_or("{}")).unwrap();
    verdict.text("/result").into()
}

async fn no_thaw_is_owed(t: &Test) {
    eventually("every Lease to go", async || {
        Some(t.list(kind::LEASE).await).filter(|it| !it.is_empty()).map_or(Ok(()), Err)
    })
    .await;
}

async fn consent(t: &Test) -> Result<()> {
    t.kubectl(&["apply", "-f", "deploy/components/quiesce/binding.yaml"]).succeeds()?;
    let account = "--as=system:serviceaccount:kube-system:snapshot-scheduler";
    eventually("the right", async || t.kubectl(&["auth", "can-i", "list", "pods", account]).succeeds()).await;
    Ok(())
}

async fn the_plugin_quiesces_and_every_view_shows_the_verdict(t: Test) -> Result<()> {
    let app = App::writer(&t, "db", velero(FREEZE, THAW)).await;
    app.says("pair", "--quiesce", 0, "pair-db-log quiesced").await?;
    assert_eq!(app.sh("wc -l </tmp/freezes").await, "1\n");
    app.hook(recipe("a-lock-file")?).await;
    app.says("session", "--quiesce --wait", 0, "session-db-log ready").await?;
    app.writes().await;
    assert_eq!(app.agree(&["pair".into(), "session".into()]).await, [true, true]);
    assert!(t.list(kind::LEASE).await.is_empty());

    for (line, row) in [("list", "session-db-data"), ("status", "db-data")] {
        let text = output_of(&t, line)?;
        assert!(text.lines().any(|line| line.starts_with(row) && line.ends_with(" yes")), "{text}");
    }
    assert!(output_of(&t, "explain pair-db-data")?.contains("\nQuiesced.\n"));
    app.pod.remove().await;
    let plan = output_of(&t, "rollback db-data --to pair-db-data --dry-run")?;
    assert!(plan.contains("quiesced"), "{plan}");

    // The pod that read the copies has no hook.
    t.volume("idle").await;
    let text = output_of(&t, &format!("create more --pvc idle,pair-db-data --quiesce --class {}", t.class.name))?;
    assert!(text.contains("more-idle at rest") && text.contains("not quiesced: pod read-pair has no hook"), "{text}");
    Ok(())
}

async fn a_hook_that_fails_or_is_late_is_marked_and_thawed(t: Test) -> Result<()> {
    let app = App::writer(
        &t,
        "db",
        velero(&format!("{FREEZE}; yes noise | head -c 99999 >&2; echo disk on fire >&2; exit 3"), THAW),
    )
    .await;
    app.says("failed", "--quiesce", 1, "disk on fire").await?;
    let snapshot = t.object(kind::SNAPSHOT, "failed-db-data").ready().await;
    assert!(
        verdict(&snapshot) == "failed" && snapshot["metadata"]["annotations"].to_string().len() < 2000,
        "{snapshot}"
    );
    app.writes().await;

    // It freezes only once it has been thawed.
    app.hook(velero(
        &format!("until [ -e /tmp/thawed ]; do sleep 0.1; done; {FREEZE}"),
        &format!("{THAW}; touch /tmp/thawed"),
    ))
    .await;
    app.hook(json!({"metadata": {"annotations": {"pre.hook.backup.velero.io/timeout": "1s"}}})).await;
    app.says("late", "--quiesce", 1, "the freeze of pod db timed out").await?;
    assert_eq!(app.sh("wc -l </tmp/freezes").await, "2\n");
    app.writes().await;
    assert!(t.list(kind::LEASE).await.is_empty());
    Ok(())
}

async fn twenty_quiesced_pairs_keep_an_invariant_that_plain_ones_break(t: Test) -> Result<()> {
    let app = App::writer(&t, "db", velero(FREEZE, THAW)).await;
    let names = |stem: &str, count| Vec::from_iter((0..count).map(|round| format!("{stem}{round}")));
    for name in names("plain", 8) {
        app.says(&name, "--wait", 0, "ready").await?;
    }
    for (round, name) in names("still", 20).iter().enumerate() {
        if round == 10 {
            app.hook(recipe("a-lock-file")?).await;
        }
        app.says(name, "--quiesce", 0, "log quiesced").await?;
    }
    assert!(app.agree(&names("plain", 8)).await.contains(&false));
    assert_eq!(app.agree(&names("still", 20)).await, [true; 20]);
    Ok(())
}

async fn nothing_is_frozen_for_a_snapshot_that_would_be_refused(t: Test) -> Result<()> {
    let app = App::writer(&t, "db", velero(FREEZE, THAW)).await;
    app.says("dry", "--quiesce --dry-run=server", 0, "server dry run").await?;
    t.kubectl(&["create", "role", "taker", "--verb=get,list,watch,create", "--resource=pvc,volumesnapshots"])
        .succeeds()?;
    t.kubectl(&["create", "rolebinding", "taker", "--role=taker", "--user=taker"]).succeeds()?;
    eventually("the role", async || t.kubectl(&["get", "pvc", "--as=taker"]).succeeds()).await;
    app.says("rights", "--quiesce --as=taker", 1, "create pods/exec").await?;

    let image = t.class_with("image", json!({"driver": t.node.longhorn.name(), "parameters": {"type": "bi"}})).await;
    let text = output_of(&t, &format!("create image --pvc db-data --quiesce --force --class {}", image.name))?;
    assert!(text.contains("does not show when it cuts"), "{text}");
    app.hook(json!({"metadata": {"annotations": {"post.hook.backup.velero.io/command": "[thaw]"}}})).await;
    app.says("json", "--quiesce", 1, "post.hook.backup.velero.io/command is no JSON array").await?;
    assert!(t.list(kind::SNAPSHOT).await.is_empty());
    app.sh("! [ -e /tmp/freezes ]").await;

    // The role `edit` is enough.
    app.hook(velero(FREEZE, THAW)).await;
    t.kubectl(&["create", "rolebinding", "editor", "--clusterrole=edit", "--user=editor"]).succeeds()?;
    eventually("the role", async || t.kubectl(&["get", "pvc", "--as=editor"]).succeeds()).await;
    app.says("tenant", "--quiesce --as=editor", 0, "log quiesced").await?;
    app.says("tenant", "--quiesce", 1, "already exists").await?;
    assert_eq!(app.sh("wc -l </tmp/freezes").await, "1\n");
    Ok(())
}

async fn an_interrupt_thaws_and_a_restart_or_a_late_cut_is_not_quiesced(t: Test) -> Result<()> {
    let app = App::writer(&t, "db", velero(FREEZE, THAW)).await;
    let slow = t.node.driver.on(Rpc::Create, &app.data.handle, Act::Hang);
    app.says("slow", "--quiesce --quiesce-timeout 8s", 1, "no cut was seen before the deadline").await?;
    app.writes().await;
    for (name, signal) in [("interrupted", Signal::SIGINT), ("closed", Signal::SIGHUP)] {
        let child = app.spawn(name, "--quiesce --quiesce-timeout 2m")?;
        t.object(kind::SNAPSHOT, &format!("{name}-db-data")).until("to exist", |_| true).await;
        app.says("rival", "--quiesce", 1, "is being quiesced by kubectl-volumesnapshot/").await?;
        kill(Pid::from_raw(child.id().try_into()?), signal)?;
        let (code, text) = ended(child).await?;
        assert!(code == 1 && text.contains("it was interrupted"), "{text}");
        app.writes().await;
    }

    // The mark goes with the container, so the writer writes at the cut.
    let child = app.spawn("restarted", "--quiesce --quiesce-timeout 2m")?;
    t.object(kind::SNAPSHOT, "restarted-db-data").until("to exist", |_| true).await;
    app.sh("touch /tmp/end").await;
    let has_restarted = |pod: &Value| {
        pod["status"]["containerStatuses"][0]["restartCount"] == 1
            && pod["status"]["containerStatuses"][0]["ready"] == true
    };
    app.pod.until("to restart", has_restarted).await;
    slow.end();
    let (code, text) = ended(child).await?;
    assert!(code == 1 && text.contains("a container of pod db started or stopped"), "{text}");
    assert_eq!(verdict(&t.object(kind::SNAPSHOT, "slow-db-data").ready().await), "failed");
    assert!(t.list(kind::LEASE).await.is_empty());
    Ok(())
}

async fn a_killed_plugin_is_shown_and_its_thaw_is_finished(t: Test) -> Result<()> {
    t.node.install().await?;
    let t = t.using(&t.node.driver).await;
    let mut apps = Vec::new();
    for (name, hooks) in [
        ("session", recipe("a-lock-file")?),
        ("by-hand", velero(FREEZE, THAW)),
        ("by-next", velero(FREEZE, THAW)),
        ("by-scheduler", velero(FREEZE, THAW)),
    ] {
        let app = App::writer(&t, name, hooks).await;
        let slow = t.node.driver.on(Rpc::Create, &app.data.handle, Act::Hang);
        let mut child = app.spawn("killed", "--quiesce --quiesce-timeout 10s")?;
        t.object(kind::SNAPSHOT, &format!("killed-{name}-data")).until("to exist", |_| true).await;
        child.kill()?;
        child.wait()?;
        slow.end();
        apps.push(app);
    }
    let [session, by_hand, by_next, by_scheduler] = &apps[..] else { unreachable!() };
    session.writes().await;
    for view in ["doctor", "status"] {
        let shows = |text: &String| text.contains("volumesnapshot thaw by-scheduler -n") && text.contains(THAW);
        eventually(view, async || {
            output_of(&t, view).map(|text| if shows(&text) { Ok(()) } else { Err(text) }).unwrap()
        })
        .await;
    }
    assert!(output_of(&t, "list")?.contains("unconfirmed"));
    let (_, text) = by_next.create("next", "--quiesce").await?;
    assert!(text.contains("left pod by-next without its thaw"), "{text}");
    by_next.writes().await;
    assert!(output_of(&t, "thaw by-hand")?.contains("pod/by-hand thawed"));
    by_hand.writes().await;

    by_scheduler.sh("[ -e /tmp/frozen ]").await;
    let _scheduler = local_scheduler(&t).await?;
    by_scheduler.writes().await;
    no_thaw_is_owed(&t).await;
    Ok(())
}

async fn local_scheduler(t: &Test) -> Result<Server> {
    let cluster = &t.node.cluster;
    scheduler::install(cluster).await?;
    consent(t).await?;
    let server = scheduler::server(cluster, &cluster.url(), &cluster.logs, &["--leader-election=false"]).await?;
    server.restart().await?;
    Ok(server)
}

async fn schedule(t: &Test, name: &str, quiesce: Value) -> Handle {
    let spec =
        json!({"schedule": "@yearly", "claims": {}, "volumeSnapshotClassName": t.class.name, "quiesce": quiesce});
    let schedule = t.create(kind::SCHEDULE, name, json!({"spec": spec})).await;
    schedule.until("to be seen", |it| it["status"]["matchedClaims"].is_number()).await;
    schedule
}

async fn a_scheduler_that_is_killed_at_any_step_leaves_no_pod_frozen(t: Test) -> Result<()> {
    t.node.install().await?;
    let t = t.using(&t.node.driver).await;
    let gate = "touch /tmp/here; until [ -e /tmp/go ]; do sleep 0.2; done";
    let stuck = [
        App::writer(&t, "before-freeze", velero(&format!("{gate}; {FREEZE}"), &format!("{THAW}; touch /tmp/thawed")))
            .await,
        App::writer(&t, "in-freeze", velero(&format!("{FREEZE}; {gate}"), THAW)).await,
        App::writer(&t, "in-thaw", velero(FREEZE, &format!("[ -e /tmp/here ] || {{ {gate}; exit; }}; {THAW}"))).await,
        App::writer(&t, "after-thaw", velero(FREEZE, &format!("{THAW}; {gate}"))).await,
    ];
    let cutting = [
        App::writer(&t, "in-cut", velero(FREEZE, THAW)).await,
        App::writer(&t, "in-session", recipe("a-lock-file")?).await,
    ];
    let slow = cutting.each_ref().map(|app| t.node.driver.on(Rpc::Create, &app.data.handle, Act::Hang));
    let _bystander = App::writer(&t, "bystander", velero(FREEZE, THAW)).await;
    let server = local_scheduler(&t).await?;
    let schedule = schedule(&t, "s", json!({"timeout": "40s"})).await;
    t.kubectl(&["volumesnapshot", "schedule", "run", "s"]).succeeds()?;
    for app in &stuck {
        app.has("/tmp/here").await;
    }
    for rule in &slow {
        rule.hit(1).await;
    }
    let quiesced = async || {
        let all = t.list(kind::SNAPSHOT).await;
        Vec::from_iter(
            all.iter()
                .filter(|it| verdict(it) == "quiesced")
                .map(|it| it.text("/spec/source/persistentVolumeClaimName").to_owned()),
        )
    };
    // The stuck hooks hold up no other pod.
    eventually("the bystander", async || {
        Some(quiesced().await).filter(|it| *it != ["bystander-data", "bystander-log"]).map_or(Ok(()), Err)
    })
    .await;

    server.kill();
    slow.iter().for_each(|rule| rule.end());
    server.restart().await?;
    // This freeze lands after the next leader's first thaw.
    stuck[0].has("/tmp/thawed").await;
    for app in &stuck {
        app.sh("touch /tmp/go").await;
    }
    stuck[0].has("/tmp/frozen").await;
    server.metric_until("snapshot_scheduler_thaw_overdue", &[("frozen_pod", "before-freeze")], |it| it == 1.0).await;
    for app in stuck.iter().chain(&cutting) {
        app.writes().await;
    }
    // Those that were never cut are taken now. None that the kill met is called quiesced.
    let expected =
        ["before-freeze", "bystander", "in-freeze"].map(|app| [format!("{app}-data"), format!("{app}-log")]).concat();
    eventually("the rest", async || Some(quiesced().await).filter(|it| *it != expected).map_or(Ok(()), Err)).await;
    no_thaw_is_owed(&t).await;
    schedule.remove().await;
    Ok(())
}

async fn a_schedule_quiesces_once_its_namespace_consents(t: Test) -> Result<()> {
    t.node.apply("deploy/scheduler")?;
    t.node.rolled_out("kube-system", "snapshot-scheduler").await;
    let app = App::writer(&t, "db", velero(FREEZE, THAW)).await;
    let text = output_of(
        &t,
        &format!(
            "schedule create s --cron=@yearly --keep-last=1 --quiesce --quiesce-timeout=1m --class={}",
            t.class.name
        ),
    )?;
    assert!(text.contains("created"), "{text}");
    let schedule = t.object(kind::SCHEDULE, "s");
    schedule.until("to be seen", |it| it["status"]["matchedClaims"] == 2).await;
    let run = async |verdicts: &[&str]| {
        output_of(&t, "schedule run s --wait").unwrap();
        eventually("the verdicts", async || {
            let mut all = Vec::from_iter(t.list(kind::SNAPSHOT).await.iter().map(verdict));
            all.sort();
            if all == verdicts { Ok(()) } else { Err(all) }
        })
        .await
    };
    let says =
        async |words: &str| schedule.until(words, |it| it.text("/status/conditions/0/message").contains(words)).await;
    run(&["failed"; 2]).await;
    says("bind the ClusterRole snapshot-scheduler-quiesce").await;
    app.sh("! [ -e /tmp/freezes ]").await;

    consent(&t).await?;
    run(&["quiesced"; 2]).await;
    assert_eq!(app.sh("wc -l </tmp/freezes").await, "1\n");
    schedule.until("to be well", |it| it["status"]["conditions"][0]["status"] == "True").await;

    // Retention keeps the quiesced ones beside the newest.
    app.hook(velero("echo no lock >&2; exit 1", THAW)).await;
    run(&["failed", "failed", "quiesced", "quiesced"]).await;
    says("exited with 1: no lock").await;
    assert!(output_of(&t, "status --check")?.contains("no lock"));
    app.writes().await;
    schedule.remove().await;
    Ok(())
}

fn postgres(script: &str, name: &str) -> Value {
    let mut spec = two_volumes(script, name);
    spec["containers"][0]["image"] = POSTGRES.into();
    spec["containers"][0]["env"] = json!([{"name": "PGDATA", "value": "/data/pg"}]);
    spec["securityContext"] = json!({"runAsUser": 999});
    json!({"spec": spec})
}

async fn postgresql_starts_from_each_snapshot_by_the_manuals_recipe(t: Test) -> Result<()> {
    const START: &str = "pg_ctl start -s -w -l /tmp/log -o '-k /tmp -c listen_addresses= -c shared_buffers=1MB' || { cat /tmp/log; exit 1; }";
    const READY: &str = "timeout 100 sh -c 'until [ -e /tmp/ready ]; do sleep 0.2; done'";
    let script = format!(
        "initdb -N -U postgres -X /log/wal --wal-segsize=1 --locale=C; {START}
        psql -c 'create table debit(n int); create table credit(n int)'; touch /tmp/ready
        while sleep 0.02; do echo 'begin; insert into debit select generate_series(1,200); insert into credit values (200); commit;'; done | psql -q"
    );
    Image::postgres()?.import()?;
    let app = App::start(&t, "pg", merged(postgres(&script, "pg"), recipe("postgresql")?)).await;
    app.sh(READY).await;
    let books = "psql -Atc 'select count(*) from debit' -c 'select sum(n) from credit'";
    let mut last = 0;
    for name in ["a", "b", "c"] {
        app.says(name, "--quiesce --wait", 0, "log quiesced").await?;
        for volume in ["data", "log"].map(|it| format!("{name}-pg-{it}")) {
            t.restore(&volume, &t.object(kind::SNAPSHOT, &volume)).await;
        }
        let script = format!("rm /data/pg/postmaster.pid; {START}; touch /tmp/ready; sleep inf");
        let copy = t.create(kind::POD, name, postgres(&script, &format!("{name}-pg"))).await;
        let text = t.node.exec(&copy, &format!("{READY}; {books}")).await;
        let sums = text.lines().map(str::parse).collect::<Result<Vec<u64>, _>>()?;
        assert!(sums[0] == sums[1] && sums[0] > last, "{sums:?} after {last}");
        last = sums[0];
        copy.remove().await;
    }
    app.pod.remove().await;
    Ok(())
}
