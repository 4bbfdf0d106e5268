//! Quiescing a writer that keeps an invariant across two volumes.

use crate::runner::*;

/// Counts on both volumes. They agree only between two changes, and it is nearly always in one.
const WRITER: &str = "n=0; while :; do n=$((n+1))
  echo $n >/data/n; sync /data/n /data; sleep 1; echo $n >/log/n; sync /log/n /log; echo $n
  while [ -e /tmp/stop ]; do touch /tmp/still; sleep 0.1; done; rm -f /tmp/still; done";
const HOOK: [&str; 3] =
    ["sh", "-c", "touch /tmp/stop; until [ -e /tmp/still ]; do sleep 0.1; done; echo quiesced; cat; rm /tmp/stop"];

pub fn scenarios() -> Vec<Scenario> {
    vec![per_class(two_quiesced_volumes_agree_and_the_writer_goes_on)]
}

async fn two_quiesced_volumes_agree_and_the_writer_goes_on(t: Test) -> Result<Outcome> {
    futures::try_join!(t.claim("data"), t.claim("log"))?;
    let mut pod = t.pod_manifest("data", WRITER);
    let hook = json!({"snapshot-controller/quiesce-command": json!(HOOK).to_string()});
    pod["metadata"] = json!({"annotations": hook});
    let volume = |name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}});
    pod["spec"]["volumes"] = json!([volume("data"), volume("log"), {"name": "tmp", "emptyDir": {}}]);
    pod["spec"]["containers"][0]["volumeMounts"] =
        ["data", "log", "tmp"].map(|name| json!({"name": name, "mountPath": format!("/{name}")})).into();
    t.start("writer", pod).await?;
    let passes = async |count: usize| {
        eventually("the writer to write", async || {
            ensure!(t.log("writer").await?.lines().count() > count, "it has not passed {count}");
            Ok(())
        })
        .await
    };
    passes(1).await?;

    let timeout = format!("--timeout={}s", e2e::wait::patience().as_secs());
    let create =
        ["create", "still", "--all", "--quiesce", "--quiesce-timeout=3m", "--wait", &timeout, "--class", &t.class];
    t.plugin(&create, &[]).await?;
    let count = async |name: &str| {
        t.restore(name, &t.cluster.get(kind::SNAPSHOT, &t.namespace, name).await?).await?;
        t.read(name, "cat /data/n").await
    };
    let (data, log) = futures::try_join!(count("still-data"), count("still-log"))?;
    ensure!(data == log, "the copies hold {data:?} and {log:?}");
    passes(data.trim().parse()?).await?;
    Ok(Outcome::Passed)
}
