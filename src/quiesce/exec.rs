//! Runs one command in a pod.

use connection::ApiError;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::Api;
use kube::api::AttachParams;
use kube::client::UpgradeConnectionError;
use snapshot_core::api::text::fit;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::hooks::Command;
use crate::plan::HookFailure;

/// The line by which a session says that it holds.
const HOLDS: &[u8] = b"quiesced";
/// In bytes, of the end of a hook's output.
const OUTPUT_KEPT: usize = 300;

/// Until it ends, however long that takes.
pub async fn run(pods: &Api<Pod>, pod: &str, command: &Command) -> Result<(), HookFailure> {
    converse(pods, pod, command, false, || (), std::future::pending()).await
}

/// Within the command's timeout.
pub async fn thaw(pods: &Api<Pod>, pod: &str, command: &Command) -> Result<(), String> {
    let ended = timeout(command.timeout, run(pods, pod, command)).await;
    let ended = ended.map_or_else(|_| Err("timed out".into()), |result| result.map_err(HookFailure::into_message));
    ended.map_err(|failure| format!("the thaw of pod {pod} {failure}"))
}

/// Calls `holds` when it says so, and closes its input once `release` ends.
pub async fn session(
    pods: &Api<Pod>,
    pod: &str,
    command: &Command,
    holds: impl FnMut(),
    release: impl Future<Output = ()>,
) -> Result<(), HookFailure> {
    converse(pods, pod, command, true, holds, release).await
}

async fn converse(
    pods: &Api<Pod>,
    pod: &str,
    command: &Command,
    has_input: bool,
    holds: impl FnMut(),
    release: impl Future<Output = ()>,
) -> Result<(), HookFailure> {
    let params = AttachParams::default().container(&command.container).stdin(has_input);
    let mut process = pods.exec(pod, &command.words, &params).await.map_err(refusal)?;
    let (input, output, errors, status) = (process.stdin(), process.stdout(), process.stderr(), process.take_status());
    let close = async {
        release.await;
        if let Some(mut input) = input {
            input.shutdown().await.ok();
        }
        std::future::pending().await
    };
    let end = async { tokio::join!(read(output, holds), read(errors, || ()), async { status?.await }) };
    let (output, errors, status) = tokio::select! {
        end = end => end,
        never = close => never,
    };
    outcome(status, if errors.is_empty() { &output } else { &errors })
}

fn refusal(error: kube::Error) -> HookFailure {
    if let kube::Error::UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(code)) = &error
        && code.is_client_error()
    {
        return HookFailure::NotStarted(format!("could not be started: {code}"));
    }
    match ApiError::from(error) {
        ApiError::InDoubt(doubt) => HookFailure::Lost(format!("got no answer: {doubt}")),
        error => HookFailure::NotStarted(format!("could not be started: {error}")),
    }
}

fn outcome(status: Option<Status>, output: &str) -> Result<(), HookFailure> {
    let Some(status) = status else { return Err(HookFailure::Lost("lost its connection".into())) };
    let message = fit(status.message.as_deref().unwrap_or_default(), OUTPUT_KEPT);
    let mut causes = status.details.iter().flat_map(|details| details.causes.iter().flatten());
    match causes.find(|cause| cause.reason.as_deref() == Some("ExitCode")).and_then(|cause| cause.message.as_ref()) {
        _ if status.status.as_deref() == Some("Success") => Ok(()),
        Some(code) if output.is_empty() => Err(HookFailure::Exited(format!("exited with {code}"))),
        Some(code) => Err(HookFailure::Exited(format!("exited with {code}: {output}"))),
        // containerd's words for a program that does not exist.
        None if message.contains("failed to start exec") => {
            Err(HookFailure::NotStarted(format!("could not be started: {message}")))
        }
        None => Err(HookFailure::Lost(format!("failed: {message}"))),
    }
}

/// Reads to the end, so that the hook never blocks, and returns the last of it as one line.
async fn read(stream: Option<impl AsyncRead + Unpin>, mut holds: impl FnMut()) -> String {
    let (mut tail, mut chunk) = (vec![b'\n'], [0; 1024]);
    let Some(mut stream) = stream else { return String::new() };
    while let Ok(length @ 1..) = stream.read(&mut chunk).await {
        tail.extend(&chunk[..length]);
        if tail
            .windows(HOLDS.len() + 2)
            .any(|line| line.strip_prefix(b"\n").and_then(|it| it.strip_suffix(b"\n")) == Some(HOLDS))
        {
            holds();
        }
        tail.drain(..tail.len().saturating_sub(OUTPUT_KEPT));
    }
    fit(String::from_utf8_lossy(&tail).trim(), OUTPUT_KEPT).to_string()
}
