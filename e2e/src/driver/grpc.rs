//! A gRPC server on a Unix socket, for unary calls.

use std::convert::Infallible;

use futures::{FutureExt, TryFutureExt};
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tonic::Status;
use tonic_prost::ProstCodec;

pub type Request = http::Request<hyper::body::Incoming>;
pub type Response = http::Response<tonic::body::Body>;
pub type Reply<T> = Result<T, Status>;

pub trait Router: Clone + Send + 'static {
    /// Answers by the request's path, with [`unary`] or [`unimplemented`].
    fn route(self, request: Request) -> impl Future<Output = Response> + Send;
}

/// Dropping this future cuts its connections at once, as a driver's crash would.
pub async fn serve<R: Router>(listener: UnixListener, router_for: impl Fn(&UnixStream) -> R) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let router = router_for(&stream);
        let handler = hyper::service::service_fn(move |request| router.clone().route(request).map(Ok::<_, Infallible>));
        let mut http = http2::Builder::new(TokioExecutor::new());
        connections.spawn(http.max_concurrent_streams(None).serve_connection(TokioIo::new(stream), handler));
        while connections.try_join_next().is_some() {}
    }
}

pub async fn unary<In, Out, F>(request: Request, answer: impl Fn(In) -> F) -> Response
where
    In: Message + Default + 'static,
    Out: Message + 'static,
    F: Future<Output = Reply<Out>>,
{
    let method = tower::service_fn(|call: tonic::Request<In>| answer(call.into_inner()).map_ok(tonic::Response::new));
    tonic::server::Grpc::new(ProstCodec::default()).unary(method, request).await
}

/// For a method that ignores its request, and cannot fail.
pub async fn constant(request: Request, answer: impl Message + Clone + 'static) -> Response {
    unary(request, |()| std::future::ready(Ok(answer.clone()))).await
}

pub fn unimplemented() -> Response {
    Status::unimplemented("").into_http()
}
