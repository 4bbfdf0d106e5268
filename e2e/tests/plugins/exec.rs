//! What `exec` and `cp` do before a pod runs. The node's tests have the rest.

use std::fs;

use crate::support::*;

pub fn tests() -> Vec<Case> {
    vec![shared(what_cannot_work_is_refused_before_anything_is_made), shared(a_failure_is_no_verdict_and_keeps_nothing)]
}

async fn claims(t: &Test) -> Vec<String> {
    t.list(kind::PVC).await.iter().map(|claim| claim.name().to_owned()).collect()
}

async fn what_cannot_work_is_refused_before_anything_is_made(t: Test) {
    t.ready_snapshot("raw", &t.volume_with("data", json!({"spec": {"volumeMode": "Block"}})).await).await;
    let (user, folder) = (t.user().await, tempfile::tempdir().unwrap());
    fs::write(folder.path().join("file"), "mine").unwrap();
    fs::create_dir(folder.path().join("etc")).unwrap();
    std::os::unix::fs::symlink("etc", folder.path().join("link")).unwrap();
    let here = folder.path().display();
    for (line, cause) in [
        (format!("cp raw {here}"), "use NAME:PATH"),
        (format!("cp raw:a/../../b {here}"), "without \"..\""),
        (format!("cp raw:a/file {here}"), "pass --overwrite"),
        (format!("cp raw:a {here}/link"), "pass --overwrite"),
        (format!("cp raw:etc {here} --overwrite"), "is never replaced"),
        (format!("cp raw:a {here}/absent/"), "there is no folder"),
        (format!("cp raw:a {here}"), "a Block volume has no files"),
        (format!("cp rwa:a {here}"), "Did you mean raw?"),
        ("exec raw -it -- sh </dev/null".into(), "stdin is no terminal"),
        ("exec pvc/data --before 1d -- ls".into(), "before"),
    ] {
        user.run(&format!("volumesnapshot {line}")).await.fails(&[cause]);
    }
    assert_eq!(fs::read_to_string(folder.path().join("file")).unwrap(), "mine");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
    assert_eq!(claims(&t).await, ["data"]);
}

async fn a_failure_is_no_verdict_and_keeps_nothing(t: Test) {
    let (volume, user) = (t.volume("data").await, t.user().await);
    let snapshot = t.ready_snapshot("nightly", &volume).await;
    let running = user.start(&format!("volumesnapshot exec nightly --reuse -n {} -- head -n 1", t.namespace));
    running.notes("has not been scheduled").await;
    let output = running.signal("INT").end().await.fails(&["interrupted"]);
    assert!(output.stdout.is_empty() && !output.stderr.contains("more than once"), "{output:?}");

    t.driver.lose_snapshot(&t.driver.snapshots(&volume.handle)[0].id);
    user.run("volumesnapshot exec nightly --reuse -- ls").await.fails(&["NotFound"]);
    assert_eq!(claims(&t).await, ["data"]);
    assert!(t.list(kind::POD).await.is_empty());
    assert_eq!(snapshot.get().await.annotation("snapshot-controller/verify-result"), None);
}
