//! Every program connects where the real kubectl does, and refuses what it refuses.

mod certificates;
mod table;

use std::path::{Path, PathBuf};

use anyhow::ensure;
use e2e::process::Process;
use e2e::{paths, tools};
use futures::StreamExt;

use self::table::{Row, SECRET, Table};
use crate::client::kubes_own;
use crate::runner::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![exclusive(every_program_connects_where_kubectl_does).only(&[Mode::Direct])]
}

async fn every_program_connects_where_kubectl_does(t: Test) -> Result<()> {
    let table = Table::new(&t).await?;
    let results = futures::stream::iter(&table.rows)
        .map(async |row| compare(row).await.err().map(|error| format!("{}: {error:#}\n", row.name)));
    let failures: Vec<_> = results.buffered(3).collect().await;
    let failures: String = failures.into_iter().flatten().collect();
    ensure!(failures.is_empty(), "{failures}");
    Ok(())
}

async fn compare(row: &Row) -> Result<()> {
    let kubectl = start(row, tools::kubectl()?, &["get", "--raw=/apis/snapshot.storage.k8s.io/v1/volumesnapshots"])?;
    let connects = kubectl.exited().await.success();
    let should = row.refusal.is_none() || row.is_beyond_us;
    ensure!(connects == should, "the table is wrong about kubectl, which said: {:.300}", kubectl.log());
    if let Some(should) = row.kube_connects {
        let request = async { anyhow::Ok(kubes_own(&row.folder.join("kubeconfig")).await?.list_api_groups().await?) };
        let outcome = request.await.map(drop);
        ensure!(outcome.is_ok() == should, "the table is wrong about kube's own client: {outcome:?}");
    }

    let logins = || std::fs::read_to_string(row.folder.join("logins")).unwrap_or_default().lines().count();
    let judge = |program: &Process, connects: bool, earlier_logins: usize| {
        let said = program.log();
        ensure!(!said.contains(SECRET) && !said.contains("panicked"), "it said too much: {said}");
        ensure!(logins() <= earlier_logins + 1, "it ran the exec plugin {} times", logins() - earlier_logins);
        match row.refusal {
            None => ensure!(connects, "it did not connect: {said}"),
            Some(cause) => ensure!(!connects && said.contains(cause), "it did not refuse with {cause:?}: {said}"),
        }
        Ok(())
    };

    let (earlier, product) = (logins(), paths::product()?);
    let plugin = start(row, product.join("kubectl-volumesnapshot"), &["list"])?;
    let connects = plugin.exited().await.success();
    judge(&plugin, connects, earlier).map_err(|error| error.context("the plugin"))?;

    // The servers do not have kubectl's flags.
    if row.flags.is_empty() {
        let earlier = logins();
        let flags = ["--leader-election", "--leader-election-namespace=default", "--retry-crd-interval-max=1h"];
        let server = start(row, product.join("snapshot-controller"), &flags)?;
        let has = |text| server.log().contains(text);
        until("the controller's verdict", || {
            has("standing for election") || has("waiting up to") || !server.is_running()
        })
        .await;
        judge(&server, has("standing for election"), earlier).map_err(|error| error.context("the controller"))?;
    }
    Ok(())
}

fn start(row: &Row, program: PathBuf, args: &[&str]) -> Result<Process> {
    let log = row.folder.join(Path::new(program.file_name().unwrap_or_default()).with_extension("log"));
    let args = args.iter().copied().chain(row.flags.iter().map(String::as_str));
    let process = Process::new(program, args, log).env("HOME", &row.folder.to_string_lossy());
    let process = process.env("KUBECONFIG", &row.folder.join("kubeconfig").to_string_lossy());
    let process = row.env.iter().fold(process, |process, (name, value)| process.env(name, value));
    process.start()?;
    Ok(process)
}
