//! The recycle bin, across the deletion of a namespace.

use e2e::api::merged;
use e2e::sandbox::manifest;

use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![once(a_backup_outlasts_its_namespace_until_the_bin_is_emptied)]
}

async fn a_backup_outlasts_its_namespace_until_the_bin_is_emptied(t: Test) -> Result<Outcome> {
    let Some(longhorn) = t.longhorn() else { return Ok(Outcome::Skipped("the storage is not Longhorn")) };
    let Some(backups) = longhorn.backup_class() else { return Ok(Outcome::Skipped("no class given makes backups")) };
    // A class of its own, so that nobody else's snapshots get a bin. After a failure they expire by themselves.
    let given = t.cluster.get(kind::CLASS, "", backups).await?;
    let class = json!({
        "metadata": {"annotations": {"snapshot-controller/undelete-for": "1h"}},
        "driver": given["driver"], "deletionPolicy": "Delete", "parameters": given["parameters"],
    });
    t.cluster.create(kind::CLASS, merged(manifest(kind::CLASS, "", &t.namespace), class)).await?;
    let outcome = lose_and_undelete(&Test { class: t.namespace.clone(), ..t.clone() }).await;
    t.cluster.delete(kind::CLASS, "", &t.namespace).await?;
    outcome.map(|()| Outcome::Passed)
}

async fn lose_and_undelete(t: &Test) -> Result<()> {
    t.create(kind::PVC, "data", json!({"metadata": {"labels": {"app": "shop"}}, "spec": t.claim_spec()})).await?;
    let written = t.write("data").await?;
    let (volume, _) = futures::try_join!(t.volume("data"), t.snapshot("nightly", "data"))?;
    t.cluster.delete(kind::NAMESPACE, "", &t.namespace).await?;
    eventually("the namespace and its volume to go", async || {
        let is_gone = async |kind, name| anyhow::Ok(t.cluster.find(kind, "", name).await?.is_none());
        ensure!(is_gone(kind::NAMESPACE, &t.namespace).await? && is_gone(kind::PV, &volume).await?, "one is left");
        Ok(())
    })
    .await?;

    t.plugin(&["undelete", "--all", "--create-namespace", "--wait"], &[]).await?;
    t.plugin(&["restore", "pvc/data"], &[]).await?;
    t.holds("data", &written).await?;
    let claim = t.cluster.get(kind::PVC, &t.namespace, "data").await?;
    ensure!(claim["metadata"]["labels"]["app"] == "shop", "the PVC has lost its label: {claim}");

    t.delete(kind::SNAPSHOT, "nightly").await?;
    t.gone(kind::SNAPSHOT, "nightly").await?;
    let longhorn = t.longhorn().context("the storage is Longhorn")?;
    ensure!(longhorn.backups(&volume).await?.len() == 1, "the backup did not go into the bin again");
    t.plugin(&["empty-bin", "--yes"], &[]).await?;
    eventually("the backup to go", async || {
        ensure!(longhorn.backups(&volume).await?.is_empty(), "Longhorn still has it");
        Ok(())
    })
    .await
}
