//! One command in a running container, over kube's WebSocket.
//!
//! kube's `AttachedProcess` reads no output while it waits to send input, so it would hang on a filter such as `cat`.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use futures::{Sink, SinkExt, Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::Resource;
use kube::api::{AttachParams, TerminalSize};
use kube::core::{Request, Status};
use tokio_tungstenite::tungstenite::Message;

use super::{Cluster, ObjectExt};

// The first byte of each message is its channel.
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const RESIZE: u8 = 4;
const CLOSE: u8 = 255;
/// Load balancers cut a connection that is idle, and only a write finds one that is dead.
const PING_PERIOD: Duration = Duration::from_secs(5);

pub struct Exec<'a> {
    pub command: &'a [String],
    pub stdin: bool,
    /// Its stderr then comes as stdout.
    pub tty: bool,
}

pub enum Input {
    Data(Vec<u8>),
    End,
    Resize { width: u16, height: u16 },
}

pub enum Output {
    Stdout(Bytes),
    Stderr(Bytes),
}

impl Exec<'_> {
    /// Returns the command's exit code, once all of its output has been taken.
    pub async fn run(
        &self,
        cluster: &Cluster,
        pod: &Pod,
        container: &str,
        input: impl Stream<Item = Result<Input>>,
        mut take: impl AsyncFnMut(Output) -> Result<()>,
    ) -> Result<u8> {
        let params = AttachParams::default().container(container).stdin(self.stdin).tty(self.tty).stderr(!self.tty);
        let request =
            Request::new(Pod::url_path(&(), Some(pod.namespace()))).exec(pod.name(), self.command, &params)?;
        let connection = cluster.client.connect(request).await.map_err(|error| cluster.error(error))?;
        ensure!(
            !self.stdin || self.tty || connection.supports_stream_close(),
            "this API server cannot tell a command where its input ends, which takes Kubernetes 1.30; leave out --stdin"
        );
        let (sink, mut messages) = connection.into_stream().split();
        let receive = async {
            const CUT: &str = "the connection was cut before the command had ended, so its output is incomplete";
            while let Some(message) = messages.next().await {
                let Message::Binary(message) = message.context(CUT)? else { continue };
                match *message {
                    [STDOUT, _, ..] => take(Output::Stdout(message.slice(1..))).await?,
                    [STDERR, _, ..] => take(Output::Stderr(message.slice(1..))).await?,
                    [STATUS, _, ..] => return exit_code(serde_json::from_slice(&message[1..])?),
                    _ => {}
                }
            }
            bail!(CUT)
        };
        tokio::select! {
            ended = receive => ended,
            Err(error) = send(sink, input) => Err(error),
        }
    }
}

/// Only a failure of the input is an error. What became of the connection is for its reader to tell.
async fn send(mut sink: impl Sink<Message> + Unpin, input: impl Stream<Item = Result<Input>>) -> Result<()> {
    let message = |input| {
        Ok(Message::binary(match input {
            Input::Data(data) => [&[STDIN], &data[..]].concat(),
            Input::End => vec![CLOSE, STDIN],
            Input::Resize { width, height } => {
                [vec![RESIZE], serde_json::to_vec(&TerminalSize { width, height })?].concat()
            }
        }))
    };
    let pings = stream::repeat(()).then(|()| tokio::time::sleep(PING_PERIOD)).map(|()| Ok(Message::Ping(Bytes::new())));
    let mut messages = pin!(stream::select(input.map(|input| input.and_then(message)), pings));
    while let Some(message) = messages.next().await
        && sink.send(message?).await.is_ok()
    {}
    Ok(())
}

fn exit_code(status: Status) -> Result<u8> {
    if status.is_success() {
        return Ok(0);
    }
    let code = status.details.iter().flat_map(|details| &details.causes).find(|cause| cause.reason == "ExitCode");
    let code = code.and_then(|code| code.message.parse().ok()).filter(|code| *code != 0);
    code.ok_or_else(|| anyhow!("the command did not run to its end: {}", status.message))
}
