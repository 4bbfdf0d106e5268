//! Leader election on a Lease. It has a thread and a connection of its own, so nothing else that the process does,
//! however long, can make it miss a renewal.

mod elector;
mod record;

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::anyhow;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use self::elector::Elector;
pub use self::elector::{Candidate, Election};
use crate::guard::LeaseGuard;

static THREAD: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build().expect("the system has room for a runtime");
    let handle = runtime.handle().clone();
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    handle
});

/// Dropping it stops the renewals, and leaves the lease to expire.
pub struct Lease {
    elector: Elector,
    /// The task that takes the lease and renews it. It ends with the reason why the lease was lost.
    task: JoinSet<anyhow::Error>,
}

impl Lease {
    pub fn new(candidate: Candidate, namespace: String, name: String, component: String) -> Lease {
        // A client runs where it was made.
        let _on_its_thread = THREAD.enter();
        Lease { elector: Elector::new(candidate, namespace, name, component), task: JoinSet::new() }
    }

    /// Waits for the lease, which is renewed from then on. Also returns for how long the last holder's writes can
    /// still land.
    pub async fn acquire(&mut self) -> (LeaseGuard, Duration) {
        let (mut elector, (tell, acquired)) = (self.elector.clone(), oneshot::channel());
        let lead = async move {
            tell.send(elector.acquire().await).ok();
            elector.keep().await
        };
        self.task = JoinSet::new();
        self.task.spawn_on(lead, &THREAD);
        acquired.await.expect("only a panic ends the task before it leads")
    }

    /// Waits until the lease is lost, and says why. The guard has ended by then.
    pub async fn keep(&mut self) -> anyhow::Error {
        let ended = self.task.join_next().await;
        ended.map_or_else(|| anyhow!("the lease is not held"), |ended| ended.unwrap_or_else(Into::into))
    }

    /// Gives the lease up if it is ours. `doubt` is for how long writes of ours can still land.
    pub async fn release(&mut self, doubt: Duration) {
        self.task.shutdown().await;
        let mut elector = self.elector.clone();
        THREAD.spawn(async move { elector.release(doubt).await }).await.ok();
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::sync::{Arc, mpsc};

    use http::{Method, Response, StatusCode};
    use http_body_util::{BodyExt, Full};
    use hyper::body::Incoming;
    use hyper_util::rt::TokioIo;

    use super::*;
    use crate::{Config, Kubeconfig, Options, Overrides, client, is_ready};

    /// Has no lease, accepts every write, and tells of each update.
    async fn serve(listener: std::net::TcpListener, updates: mpsc::Sender<()>) {
        listener.set_nonblocking(true).unwrap();
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        let service = hyper::service::service_fn(move |request: http::Request<Incoming>| {
            let (head, body) = request.into_parts();
            if head.method == Method::PUT {
                updates.send(()).ok();
            }
            async move {
                let mut response = Response::new(Full::new(body.collect().await.unwrap().to_bytes()));
                if head.method == Method::GET {
                    response = Response::new(r#"{"details": {"name": "lock"}}"#.into());
                    *response.status_mut() = StatusCode::NOT_FOUND;
                }
                Ok::<_, Infallible>(response)
            }
        });
        while let Ok((stream, _)) = listener.accept().await {
            let http = hyper::server::conn::http1::Builder::new();
            tokio::spawn(http.serve_connection(TokioIo::new(stream), service.clone()));
        }
    }

    #[tokio::test]
    async fn it_is_renewed_while_its_holders_thread_is_blocked() {
        let (listener, (updates, updated)) = (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
        let overrides = Overrides { server: Some(listener.local_addr().unwrap().to_string()), ..Overrides::default() };
        std::thread::spawn(|| {
            Builder::new_current_thread().enable_all().build().unwrap().block_on(serve(listener, updates))
        });
        let config = Config::load("test", &Kubeconfig::default(), &overrides).await.unwrap();
        // So there is a connection that depends on this thread.
        is_ready(&client(&config, Options::default())).await;
        let rules = Election {
            namespace: "default".into(),
            lease_duration: Duration::from_secs(900),
            renew_deadline: Duration::from_secs(600),
            retry_period: Duration::from_millis(10),
            labels: Default::default(),
        };
        let candidate = Candidate { config, identity: "us".into(), rules, observer: Arc::new(()) };
        let mut lease = Lease::new(candidate, "default".into(), "lock".into(), "test".into());
        let (guard, _) = lease.acquire().await;

        updated.try_iter().for_each(drop);
        (0..3).for_each(|_| updated.recv_timeout(Duration::from_secs(90)).expect("a renewal"));
        assert!(guard.holds());
        lease.release(Duration::ZERO).await;
        assert!(!guard.holds());
    }
}
