//! `exec` and `cp`, by a user who has only `edit`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Output};

use e2e::api::Kind;
use e2e::node::POSTGRES;
use e2e::process::free_port;
use e2e::proxy::Tunnel;
use futures::future::join_all;

use crate::runner::*;

const JOB: Kind = Kind::new("batch/v1", "Job");
const FILES: &str = "cd /data; mkdir -p etc/sub; printf 'a\\tb\\r\\n\\377' >etc/app.conf; ln -s /etc/passwd etc/link
    head -c 3000000 /dev/urandom >etc/sub/noise; sha256sum <etc/sub/noise; echo x >private
    chmod 600 private; chmod 664 etc/app.conf; touch -d '2001-09-09 01:46:40' etc/app.conf etc/sub";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        shared(exec_and_cp_give_the_snapshots_bytes_and_leave_nothing),
        shared(a_kept_copy_is_reused_and_then_goes_by_itself).long(),
        shared(what_fails_says_why_and_leaves_nothing).long(),
        exclusive(a_groups_members_are_under_the_names_of_their_pvcs).long(),
        shared(a_dump_of_one_table_loads).long().needs(Need::Postgres),
        shared(the_examples_in_the_help_run).long(),
        shared(a_shell_gets_a_terminal).long().needs(Need::Program("script")),
        shared(a_gibibyte_streams_in_little_memory_and_a_cut_is_an_error).long(),
        shared(verify_leaves_output_for_a_program_as_it_is).long(),
    ]
}

/// A shell in an empty folder, in which `vs COMMAND` is the plugin, run by a user with only `edit`.
struct Shell {
    t: Test,
    folder: tempfile::TempDir,
    /// What `script` printed when it filled the volume.
    printed: String,
}

impl Shell {
    /// With a snapshot `nightly` of the PVC `data`, which has changed since.
    async fn new(t: &Test, script: &str) -> Result<Shell> {
        t.kubectl(&["create", "rolebinding", "jo", "--clusterrole=edit", "--user=jo"]).succeeds()?;
        let volume = t.volume("data").await;
        let writer = t.pod("writer", &volume, "sleep inf").await;
        let printed = t.node.exec(&writer, script).await;
        t.snapshot("nightly", &volume).await.ready().await;
        t.node.exec(&writer, "rm -rf /data/*").await;
        writer.remove().await;
        Ok(Shell { t: t.clone(), folder: tempfile::tempdir()?, printed })
    }

    fn command(&self, script: &str) -> Command {
        let (kubectl, mut shell) = (self.t.node.kubectl(&[]), Command::new("/bin/sh"));
        let program = format!("{} volumesnapshot", kubectl.get_program().display());
        let flags = format!("--as=jo --namespace={}", self.t.namespace);
        let image = format!("$([ $verb = doctor ] || echo --image={})", e2e::node::BUSYBOX);
        let vs = format!("vs() {{ verb=$1; shift; exec {program} $verb {flags} {image} \"$@\"; }}");
        shell.envs(kubectl.get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell.arg("-c").arg(format!("{vs}\n{script}")).current_dir(&self.folder);
        shell
    }

    async fn run(&self, script: &str) -> Output {
        tokio::process::Command::from(self.command(script)).output().await.unwrap()
    }

    /// Returns its stdout and its stderr.
    async fn ends(&self, code: i32, script: &str) -> (Vec<u8>, String) {
        let Output { status, stdout, stderr } = self.run(script).await;
        let stderr = String::from_utf8_lossy(&stderr).into_owned();
        assert_eq!(status.code(), Some(code), "{script}: {stderr}");
        (stdout, stderr)
    }

    fn files(&self) -> Vec<String> {
        fs::read_dir(&self.folder).unwrap().map(|entry| entry.unwrap().file_name().display().to_string()).collect()
    }

    async fn claims(&self) -> Vec<String> {
        self.t.list(kind::PVC).await.iter().map(|claim| claim.name().to_owned()).collect()
    }

    async fn assert_nothing_left(&self) {
        assert_eq!(self.claims().await, ["data"]);
        assert!(self.t.list(kind::POD).await.is_empty());
        let snapshot = self.t.object(kind::SNAPSHOT, "nightly").get().await;
        assert_eq!(snapshot.annotation("snapshot-controller/verify-result"), None);
    }
}

fn sha256(file: &Path) -> Result<String> {
    Command::new("sha256sum").stdin(fs::File::open(file)?).succeeds()
}

async fn exec_and_cp_give_the_snapshots_bytes_and_leave_nothing(t: Test) -> Result<()> {
    let shell = Shell::new(&t, FILES).await?;
    // More than every buffer on the way holds, so input and output have to flow at the same time.
    let input = Vec::from_iter((0..32 << 20).map(|n: u32| (n % 251) as u8));
    fs::write(shell.folder.path().join("input"), &input)?;
    let exec = shell.ends(7, "vs exec nightly -i -- sh -c 'cat /data/etc/app.conf -; echo aside >&2; exit 7' <input");
    let ((stdout, stderr), _) = tokio::join!(exec, shell.ends(0, "vs cp pvc/data:/etc ."));

    assert!(stdout == [b"a\tb\r\n\xff", &input[..]].concat(), "{} bytes", stdout.len());
    assert!(stderr.contains("aside\n") && !stderr.contains("error"), "{stderr}");
    let etc = shell.folder.path().join("etc");
    assert_eq!(fs::read(etc.join("app.conf"))?, b"a\tb\r\n\xff");
    assert_eq!(sha256(&etc.join("sub/noise"))?, shell.printed);
    assert_eq!(etc.join("link").read_link()?, Path::new("/etc/passwd"));
    let [file, folder] = ["app.conf", "sub"].map(|name| etc.join(name).metadata().unwrap());
    assert_eq!((file.mode() & 0o777, file.mtime(), folder.mtime()), (0o664, 1_000_000_000, 1_000_000_000));
    shell.assert_nothing_left().await;
    Ok(())
}

async fn a_kept_copy_is_reused_and_then_goes_by_itself(t: Test) -> Result<()> {
    let shell = Shell::new(&t, FILES).await?;
    shell.ends(0, "vs exec nightly --reuse --run-as 0 -- sh -c 'echo changed >/data/etc/app.conf'").await;
    let kept = t.list(kind::PVC).await.pop().unwrap();
    assert!(kept.name().starts_with("nightly-scratch-") && t.list(kind::POD).await.is_empty());
    let (doctor, _) = shell.ends(0, "(vs doctor) || true").await;
    assert!(!String::from_utf8(doctor)?.contains(kept.name()));

    // Only a command that asks for it sees what another has changed.
    assert_eq!(shell.ends(0, "vs exec nightly -- cat /data/etc/app.conf").await.0, b"a\tb\r\n\xff");
    fs::write(shell.folder.path().join("out"), "mine")?;
    let (_, stderr) = shell.ends(0, "vs cp nightly:etc/app.conf out --overwrite --reuse=5s").await;
    assert!(stderr.contains(&format!("Reusing PVC {}", kept.name())), "{stderr}");
    assert_eq!(fs::read_to_string(shell.folder.path().join("out"))?, "changed\n");

    t.api.object(kind::PV, "", kept.text("/spec/volumeName")).gone().await;
    eventually("the timers to go", async || t.list(JOB).await.pop().map_or(Ok(()), Err)).await;
    shell.assert_nothing_left().await;
    Ok(())
}

async fn what_fails_says_why_and_leaves_nothing(t: Test) -> Result<()> {
    let shell = Shell::new(&t, FILES).await?;
    e2e::node::Image::with_gnu_tar("localhost/tar:1")?.import()?;
    let fails = async |(script, cause): (&str, &str)| {
        let (stdout, stderr) = shell.ends(1, script).await;
        assert!(stdout.is_empty() && stderr.contains(cause), "{script}: {stderr}");
    };
    let cases = [
        ("vs exec nightly -- lss /data", "lss"),
        ("vs cp nightly:data/etc out", "a path begins at the root of the volume"),
        ("vs cp nightly:/ out --image localhost/tar:1", "--run-as"),
    ];
    join_all(cases.map(fails)).await;
    let (stdout, stderr) = shell.ends(0, "(vs exec nightly -- yes; ) | head -n 1").await;
    assert!(stdout == b"y\n" && !stderr.contains("error"), "{stderr}");
    assert_eq!(shell.files(), [""; 0]);
    shell.ends(0, "vs cp nightly:/ . --run-as 0 --image localhost/tar:1").await;
    assert_eq!(fs::read(shell.folder.path().join("nightly/private"))?, b"x\n");
    shell.assert_nothing_left().await;
    Ok(())
}

async fn a_groups_members_are_under_the_names_of_their_pvcs(t: Test) -> Result<()> {
    t.node.kubectl(&["apply", "-f", "deploy/crds/groups.yaml"]).succeeds()?;
    t.node.longhorn.enable_groups()?;
    let t = crate::install::install_direct(&t).await?;
    let (shell, volumes) = (Shell::new(&t, FILES).await?, t.volumes("db", 2).await);
    for volume in &volumes {
        t.run_on(&volume.pvc, &format!("echo {} >/data/name", volume.name)).await;
    }
    let group = t.group_in("db", &t.group_class_with("groups", json!({"parameters": {"type": "snap"}})).await).await;
    group.ready().await;
    let (first, second) = (&volumes[0].name, &volumes[1].name);

    let (stdout, _) = shell.ends(0, &format!("vs exec vgs/db -- cat /data/{first}/name /data/{second}/name")).await;
    assert_eq!(String::from_utf8(stdout)?, format!("{first}\n{second}\n"));
    assert!(shell.ends(1, "vs cp vgs/db:name out").await.1.contains(second));
    shell.ends(0, &format!("vs cp vgs/db:{second}/name out")).await;
    assert_eq!(fs::read_to_string(shell.folder.path().join("out"))?, format!("{second}\n"));

    // The other scenarios run on a default install.
    group.remove().await;
    t.node.kubectl(&["delete", "-f", "deploy/crds/groups.yaml"]).succeeds().map(drop)
}

async fn a_dump_of_one_table_loads(t: Test) -> Result<()> {
    const START: &str =
        "pg_ctl start -s -w -D /data/pg -l /tmp/log -o '-k /tmp -c listen_addresses= -c shared_buffers=1MB'";
    e2e::node::Image::postgres()?.import()?;
    t.kubectl(&["create", "rolebinding", "jo", "--clusterrole=edit", "--user=jo"]).succeeds()?;
    let (volume, mut spec) = (t.volume("data").await, e2e::node::pod_spec("sleep inf"));
    spec["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    (spec["containers"][0]["image"], spec["securityContext"]) = (POSTGRES.into(), json!({"runAsUser": 999}));
    let db = t.create(kind::POD, "db", json!({"spec": spec})).await;
    let fill = r"create table orders as select n, E'a\tb' as note from generate_series(1, 1000) n";
    t.node.exec(&db, &format!("initdb -N -D /data/pg --wal-segsize=1 >&2; {START}; psql -qc \"{fill}\"")).await;
    t.snapshot("nightly", &volume).await.ready().await;
    t.node.exec(&db, "psql -qc 'drop table orders'").await;

    let shell = Shell { t: t.clone(), folder: tempfile::tempdir()?, printed: String::new() };
    let dump = format!("rm /data/pg/postmaster.pid; chmod 700 /data/pg; {START} >&2 && pg_dump -t orders");
    shell.ends(0, &format!("vs exec nightly --image {POSTGRES} --run-as 999 -- sh -c \"{dump}\" >orders.sql")).await;
    let mut load = t.kubectl(&["exec", "-i", "db", "--", "psql", "-q", "-v", "ON_ERROR_STOP=1"]);
    load.stdin(fs::File::open(shell.folder.path().join("orders.sql"))?).succeeds()?;
    assert_eq!(t.node.exec(&db, r#"psql -Atc "select count(*) from orders where note = E'a\tb'""#).await, "1000\n");
    db.remove().await;
    Ok(())
}

async fn the_examples_in_the_help_run(t: Test) -> Result<()> {
    let shell = Shell::new(&t, FILES).await?;
    for command in ["exec", "cp"] {
        let help = t.node.kubectl(&["volumesnapshot", command, "--help"]).succeeds()?;
        let examples = Vec::from_iter(help.lines().filter_map(|line| line.strip_prefix("  kubectl volumesnapshot ")));
        assert!(!examples.is_empty(), "{help}");
        for example in examples {
            shell.ends(0, &format!("vs {} </dev/null", example.replace(" -it ", " -i "))).await;
        }
    }
    assert!(["app.conf", "old-etc/app.conf"].iter().all(|name| shell.folder.path().join(name).is_file()));
    Ok(())
}

async fn a_shell_gets_a_terminal(t: Test) -> Result<()> {
    let shell = Shell::new(&t, FILES).await?;
    let session = "stty rows 31 cols 97; stty -g >before
        (vs exec nightly -it -- sh -c 'read -r line; tty; stty size; echo \"got $line\"; exit 3'); echo \"code $?\"; stty -g >after";
    let inner = shell.command(session);
    // `script` gives its command a terminal.
    let mut script = tokio::process::Command::new("script");
    script.arg("-qc").arg(inner.get_args().last().unwrap()).arg("/dev/null").current_dir(&shell.folder);
    script.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?)))).env("SHELL", "/bin/sh");
    let mut running = script.stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::piped()).spawn()?;
    let mut keys = running.stdin.take().unwrap();
    tokio::io::AsyncWriteExt::write_all(&mut keys, b"hello\n").await?;
    let screen = String::from_utf8(running.wait_with_output().await?.stdout)?;

    assert!(["/dev/pts/", "31 97", "got hello", "code 3"].iter().all(|text| screen.contains(text)), "{screen}");
    let [before, after] = ["before", "after"].map(|name| fs::read(shell.folder.path().join(name)).unwrap());
    assert_eq!(before, after);
    shell.assert_nothing_left().await;
    Ok(())
}

async fn a_gibibyte_streams_in_little_memory_and_a_cut_is_an_error(t: Test) -> Result<()> {
    let shell =
        Shell::new(&t, "cd /data; yes $(head -c 999 /dev/urandom | base64 -w0) | head -c 1073741824 >big; md5sum <big")
            .await?;
    let mut copying = tokio::process::Command::from(shell.command("vs cp nightly:big big --reuse")).spawn()?;
    let (status, mut peak) = (format!("/proc/{}/status", copying.id().unwrap()), 0);
    while copying.try_wait()?.is_none() {
        let status = fs::read_to_string(&status).unwrap_or_default();
        let kibibytes =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok());
        peak = kibibytes.unwrap_or(peak);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    println!("cp of 1 GiB took {} MiB of memory at most", peak >> 10);
    assert!((1..100 << 10).contains(&peak), "{peak} KiB");
    assert_eq!(shell.ends(0, "md5sum <big && rm big").await.0, shell.printed.as_bytes());

    for script in ["vs cp nightly:big big --reuse", "vs exec nightly --reuse -- cat /data/big >output"] {
        let (port, api) = (free_port(), t.node.cluster.port);
        let tunnel = Tunnel::start(port, api).await;
        let mut kubeconfig: Value = serde_json::from_slice(&fs::read(t.node.cluster.admin_kubeconfig())?)?;
        kubeconfig["clusters"][0]["cluster"]["proxy-url"] = json!(format!("http://127.0.0.1:{port}"));
        let file = t.node.cluster.file(&t.global("kubeconfig"));
        fs::write(&file, kubeconfig.to_string())?;
        let cut = async {
            let has_begun =
                || Command::new("find").arg(shell.folder.path()).args(["-size", "+1M"]).succeeds().unwrap() != "";
            until("the copy to begin", has_begun).await;
            drop(tunnel);
            tokio::task::yield_now().await;
            tokio::time::sleep(Duration::from_millis(200)).await;
            Tunnel::start(port, api).await
        };
        let script = format!("export KUBECONFIG={}; {script}", file.display());
        let ((_, stderr), _tunnel) = tokio::join!(shell.ends(1, &script), cut);
        assert!(stderr.contains("the connection was cut"), "{stderr}");
        assert!(shell.files().iter().all(|name| name == "output"), "{:?}", shell.files());
    }
    shell.ends(0, "vs exec nightly --reuse=0 -- true").await;
    shell.assert_nothing_left().await;
    Ok(())
}

async fn verify_leaves_output_for_a_program_as_it_is(t: Test) -> Result<()> {
    let shell = Shell::new(&t, FILES).await?;
    let (stdout, stderr) = shell.ends(0, r"vs verify nightly -- printf 'a\tb \n\033\377%5000s' x").await;
    assert!(stdout == [b"a\tb \n\x1b\xff", format!("{:>5000}", "x").as_bytes()].concat(), "{stdout:?}");
    assert!(stderr.contains("nightly verified"), "{stderr}");
    Ok(())
}
