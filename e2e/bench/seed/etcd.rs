//! Reading and writing the keys of the cluster's own etcd, over gRPC.

use anyhow::{Context, Result};
use http::uri::PathAndQuery;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use prost::Message;
use tonic::body::Body;
use tonic::client::Grpc;

/// etcd refuses a transaction with more operations.
pub const TRANSACTION_LIMIT: usize = 128;

#[derive(Clone)]
pub struct Etcd(Grpc<Client<HttpConnector, Body>>);

/// A `PutRequest`, and with no value a `RangeRequest`.
#[derive(Message)]
pub struct Entry {
    #[prost(bytes, tag = 1)]
    pub key: Vec<u8>,
    #[prost(bytes, tag = 2)]
    pub value: Vec<u8>,
}

#[derive(Message)]
struct RangeResponse {
    #[prost(message, repeated, tag = 2)]
    found: Vec<KeyValue>,
}

#[derive(Message)]
struct KeyValue {
    #[prost(bytes, tag = 5)]
    value: Vec<u8>,
}

#[derive(Message)]
struct TxnRequest {
    #[prost(message, repeated, tag = 2)]
    operations: Vec<RequestOp>,
}

#[derive(Message)]
struct RequestOp {
    #[prost(message, optional, tag = 2)]
    put: Option<Entry>,
}

impl Etcd {
    pub fn new(port: u16) -> Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.set_nodelay(true);
        let client = Client::builder(TokioExecutor::new()).http2_only(true).build(tcp);
        Ok(Self(Grpc::with_origin(client, format!("http://127.0.0.1:{port}").parse()?)))
    }

    pub async fn get(&self, key: &str) -> Result<Entry> {
        let request = Entry { key: key.into(), value: Vec::new() };
        let mut response: RangeResponse = self.call("/etcdserverpb.KV/Range", request).await?;
        let found = response.found.pop().with_context(|| format!("etcd has no key {key}"))?;
        Ok(Entry { key: key.into(), value: found.value })
    }

    pub async fn put_all(&self, entries: impl Iterator<Item = Entry>) -> Result<()> {
        let operations = entries.map(|entry| RequestOp { put: Some(entry) }).collect();
        self.call("/etcdserverpb.KV/Txn", TxnRequest { operations }).await
    }

    async fn call<Reply>(&self, method: &'static str, request: impl Message + 'static) -> Result<Reply>
    where
        Reply: Message + Default + 'static,
    {
        let (mut grpc, codec) = (self.0.clone(), tonic_prost::ProstCodec::default());
        grpc.ready().await?;
        Ok(grpc.unary(tonic::Request::new(request), PathAndQuery::from_static(method), codec).await?.into_inner())
    }
}
