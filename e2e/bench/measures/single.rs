//! One snapshot at a time, on a cluster that is nearly empty.

use anyhow::Result;

use super::{Bench, Figure};
use crate::run::Run;
use crate::site::Site;

/// The snapshots behind each round's median.
pub const SAMPLES: usize = 15;

pub async fn measure(bench: &mut Bench) -> Result<()> {
    let site = Site::start("single", bench.count(SAMPLES), 1).await?;
    let each = |requests: usize| requests as f64 / site.claims.len() as f64;
    for who in bench.turns(bench.rounds) {
        let run = Run::new(&site, who).await?.warm_up().await?;
        bench.record(who, Figure::IdleMemory, run.usage()?.resident);

        let ((snapshots, median), requests) = run.counting(run.take_singly(&site.claims)).await?;
        let reads = requests.iter().filter(|request| !request.is_write()).count();
        let events = requests.iter().filter(|request| request.resource == "events").count();
        bench.record(who, Figure::Latency, median.as_secs_f64() * 1e3);
        bench.record(who, Figure::CreateRequests, each(requests.len()));
        bench.record(who, Figure::CreateWrites, each(requests.len() - reads - events));
        bench.record(who, Figure::CreateReads, each(reads));
        bench.record(who, Figure::CreateEvents, each(events));

        let delete_singly = async {
            for snapshot in snapshots.chunks(1) {
                run.delete(snapshot).await?;
            }
            Ok(())
        };
        let ((), requests) = run.counting(delete_singly).await?;
        bench.record(who, Figure::DeleteRequests, each(requests.len()));
    }
    Ok(())
}
