//! One contender's turn on a site: taking and deleting snapshots, and what that costs.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::Contender;
use super::floor::Floor;
use super::site::Site;
use super::usage::Usage;
use e2e::cluster::Request;
use e2e::deployment::Builder;
use e2e::prelude::*;

/// How many requests the user has in flight.
const USER_REQUESTS: usize = 32;
/// Longer than upstream's first pause after a conflict.
const END_OF_WORK: Duration = Duration::from_millis(1200);

pub struct Run<'a> {
    site: &'a Site,
    contender: Contender,
    actor: Actor,
}

enum Actor {
    Floor(Box<Floor>),
    Processes(Deployment),
}

/// Snapshots that are ready.
pub struct Batch {
    /// As they were created.
    pub snapshots: Vec<Value>,
    /// From the first create until the user saw the last one ready.
    pub took: Duration,
    pub took_for_half: Duration,
    /// The seconds that the API server and etcd used in that time.
    pub control_plane_cpu: f64,
}

impl<'a> Run<'a> {
    /// Not yet started.
    pub async fn new(site: &'a Site, contender: Contender) -> Result<Self> {
        Self::with(site, contender, |builder| builder).await
    }

    pub async fn with(site: &'a Site, contender: Contender, adjust: impl FnOnce(Builder) -> Builder) -> Result<Self> {
        let Some(mode) = contender.mode() else {
            return Ok(Self { site, contender, actor: Actor::Floor(Floor::new(&site.cluster).await?.into()) });
        };
        let builder = adjust(Deployment::builder(&site.cluster, mode, &[&site.sandbox.driver]));
        let builder = match contender {
            Contender::UpstreamTuned => builder.unthrottled(),
            Contender::Direct => builder.controller_account(Account::PatchingDirect),
            Contender::Pair => builder.controller_account(Account::PatchingController),
            _ => builder,
        };
        Ok(Self { site, contender, actor: Actor::Processes(builder.build().await?) })
    }

    pub fn servers(&self) -> Vec<&Server> {
        match &self.actor {
            Actor::Floor(_) => Vec::new(),
            Actor::Processes(system) => system.servers().collect(),
        }
    }

    pub fn start(&self) -> Result<()> {
        self.servers().iter().try_for_each(|server| server.start())
    }

    /// Starts it and takes one snapshot. The time runs from the start.
    pub async fn start_and_take(&self) -> Result<Batch> {
        let began = Instant::now();
        match &self.actor {
            Actor::Floor(floor) => floor.list().await?,
            Actor::Processes(_) => self.start()?,
        }
        let (before, batch) = (began.elapsed(), self.take(&self.site.claims[..1]).await?);
        Ok(Batch { took: before + batch.took, ..batch })
    }

    /// Starts it, and sees one snapshot come and go.
    pub async fn warm_up(self) -> Result<Self> {
        self.start()?;
        let batch = self.take(&self.site.claims[..1]).await?;
        self.rest().await?;
        self.delete(&batch.snapshots).await?;
        self.finish().await?;
        Ok(self)
    }

    /// One snapshot of each of these PVCs, all at once.
    pub async fn take(&self, claims: &[Handle]) -> Result<Batch> {
        let floor = if let Actor::Floor(floor) = &self.actor { Some(floor) } else { None };
        // What a controller would have in its cache.
        let cached =
            as_user(claims, async |claim| if floor.is_some() { Ok(claim.try_get().await?) } else { Ok(None) }).await?;
        let cpu_before = self.site.control_plane_cpu()?;
        let (start, places) = (Instant::now(), Semaphore::new(USER_REQUESTS));
        let snapshots = try_join_all(claims.iter().zip(cached).map(async |(claim, cached)| {
            let place = places.acquire().await?;
            let snapshot = self.site.create_snapshot(claim).await?;
            drop(place);
            if let Some((floor, claim)) = floor.zip(cached) {
                floor.make_ready(&snapshot, claim).await?;
            }
            anyhow::Ok(snapshot)
        }))
        .await?;
        let ready = self.site.observer.ready(&snapshots).await.with_context(|| self.log_tails())?;
        let [took, took_for_half] = [ready.len() - 1, (ready.len() - 1) / 2].map(|nth| ready[nth] - start);
        Ok(Batch { snapshots, took, took_for_half, control_plane_cpu: self.site.control_plane_cpu()? - cpu_before })
    }

    /// One snapshot after the other, each on a system at rest. Also returns the median time.
    pub async fn take_singly(&self, claims: &[Handle]) -> Result<(Vec<Value>, Duration)> {
        let (mut snapshots, mut times) = (Vec::new(), Vec::new());
        for claim in claims.chunks(1) {
            self.rest().await?;
            let batch = self.take(claim).await?;
            snapshots.extend(batch.snapshots);
            times.push(batch.took);
        }
        times.sort();
        Ok((snapshots, times[times.len() / 2]))
    }

    /// Deletes them all at once, and checks that the backend has none of them left. Returns how long they took to go.
    pub async fn delete(&self, snapshots: &[Value]) -> Result<Duration> {
        let (sandbox, start) = (&self.site.sandbox, Instant::now());
        as_user(snapshots, async |snapshot| {
            sandbox.api.handle(snapshot).try_delete().await?;
            if let Actor::Floor(floor) = &self.actor { floor.release(snapshot).await } else { Ok(()) }
        })
        .await?;
        self.site.observer.gone(snapshots).await.with_context(|| self.log_tails())?;
        let (took, kept) = (start.elapsed(), sandbox.driver.snapshots(ANY));
        let leak = kept.iter().find(|kept| snapshots.iter().any(|snapshot| kept.name.ends_with(snapshot.uid())));
        ensure!(leak.is_none(), "the backend still holds {leak:?}");
        // The next contender must not find a PVC held. The floor lets go of none, and upstream may miss some.
        as_user(snapshots, async |snapshot| {
            let name = snapshot.text("/spec/source/persistentVolumeClaimName");
            let claim = sandbox.api.object(kind::PVC, snapshot.namespace(), name);
            if claim.try_get().await?.is_some_and(|claim| claim.has_finalizer(PVC_FINALIZER)) {
                claim.try_set_finalizer(PVC_FINALIZER, false).await?;
            }
            Ok(())
        })
        .await?;
        Ok(took)
    }

    pub async fn rest(&self) -> Result<()> {
        self.silence(self.contender.rest()).await
    }

    /// Waits until all tidying, events and retries are over.
    pub async fn finish(&self) -> Result<()> {
        self.silence(if self.servers().is_empty() { Duration::ZERO } else { END_OF_WORK }.max(self.contender.rest()))
            .await
    }

    pub fn usage(&self) -> Result<Usage> {
        Usage::of(self.servers().iter().map(|server| server.pid())).with_context(|| self.log_tails())
    }

    /// What `work` gives, and the requests that it caused, up to the end of all that follows from it.
    pub async fn counting<T>(&self, work: impl Future<Output = Result<T>>) -> Result<(T, Vec<Request>)> {
        let mark = self.site.cluster.audit.mark();
        let outcome = work.await?;
        self.finish().await?;
        Ok((outcome, self.requests_since(mark)))
    }

    fn requests_since(&self, mark: u64) -> Vec<Request> {
        // While the group CRDs are absent, a timer looks for them, whether or not there is work.
        let looks_for_groups = |request: &Request| {
            request.resource.starts_with("volumegroup") && request.code == 404 && request.verb == "list"
        };
        let requests = self.site.cluster.audit.since(mark).into_iter();
        requests.filter(|request| !request.is_background() && !looks_for_groups(request)).collect()
    }

    /// Waits until it has made no request for so long, and used next to no CPU.
    async fn silence(&self, length: Duration) -> Result<()> {
        loop {
            let (mark, cpu) = (self.site.cluster.audit.mark(), self.usage()?.cpu);
            sleep(length).await;
            if self.usage()?.cpu - cpu < 0.025 && self.requests_since(mark).is_empty() {
                return Ok(());
            }
        }
    }

    fn log_tails(&self) -> String {
        self.servers().iter().map(|server| server.log_tail()).collect()
    }
}

async fn as_user<T, U>(items: &[T], work: impl AsyncFn(&T) -> Result<U>) -> Result<Vec<U>> {
    let places = Semaphore::new(USER_REQUESTS);
    try_join_all(items.iter().map(async |item| {
        let _place = places.acquire().await?;
        work(item).await
    }))
    .await
}
