//! The way of one request to the API server and back, through its fault.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use bytes::{Bytes, BytesMut};
use http::{Response, header};
use http_body_util::{BodyExt, Full, StreamBody, combinators::BoxBody};
use hyper::body::{Frame, Incoming};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_stream::wrappers::ReceiverStream;

use super::{Connection, Core, Fault, Request, Verb};

/// An `Err` resets the stream, or on HTTP/1.1 closes the connection.
type Reply = Result<Response<BoxBody<Bytes, anyhow::Error>>>;
type Events = mpsc::Sender<Result<Frame<Bytes>>>;

impl Core {
    pub(super) async fn relay(
        self: Arc<Self>,
        connection: Arc<Connection>,
        incoming: http::Request<Incoming>,
    ) -> Reply {
        let (mut head, body) = incoming.into_parts();
        // Replies must stay readable.
        head.headers.remove(header::ACCEPT_ENCODING);
        let body = body.collect().await?.to_bytes();
        let request = Request::new(&head.method, &head.uri, &body);
        let outgoing = http::Request::from_parts(head, Full::new(body));
        self.requests.lock().unwrap().push(request.clone());

        let token = outgoing.headers().get(header::AUTHORIZATION);
        if token.is_some_and(|token| self.revoked.lock().unwrap().iter().any(|revoked| revoked == token)) {
            return refusal(401, None);
        }
        let dealt = self.script.deal(&request);
        let fault = dealt.as_ref().map(|(fault, _)| *fault);
        match fault {
            Some(Fault::Refuse(code)) => return refusal(code, None),
            Some(Fault::Throttle(seconds)) => return refusal(429, Some(seconds)),
            Some(Fault::Unavailable(seconds)) => return refusal(503, Some(seconds)),
            Some(Fault::Deny(code)) => return denial(code),
            Some(Fault::Drop) => bail!("dropped"),
            // hyper takes the reason for its reset from the error's source.
            Some(Fault::RefuseStream) => return Err(h2::Error::from(h2::Reason::REFUSED_STREAM)).context("refused"),
            Some(Fault::GoAway) => connection.go_away.notify_one(),
            Some(Fault::Silence) => {
                connection.silence.notify_one();
                std::future::pending().await
            }
            _ => {}
        }
        let upstream = self.upstream.clone();
        // A task of its own, because a request that has left outlives a caller that is killed.
        let passed_on = tokio::spawn(async move {
            match dealt {
                Some((Fault::Delay(delay) | Fault::Straggle(delay), _)) => sleep(delay).await,
                Some((Fault::Hold, rule)) => rule.ended().await,
                _ => {}
            }
            upstream.forward(outgoing).await
        });
        if let Some(Fault::Straggle(_)) = fault {
            bail!("dropped, to land later");
        }
        let (mut head, body) = passed_on.await??.into_parts();
        match fault {
            Some(Fault::DropReply) => bail!("dropped after it took effect"),
            Some(Fault::FailReply(code)) => return refusal(code, None),
            Some(Fault::DelayReply(delay)) => sleep(delay).await,
            _ => {}
        }
        head.headers.remove(header::CONTENT_LENGTH);
        if request.verb == Verb::Watch && head.status.is_success() {
            let (events, stream) = mpsc::channel(16);
            tokio::spawn(self.watch(request, body, events));
            return Ok(Response::from_parts(head, StreamBody::new(ReceiverStream::new(stream)).boxed()));
        }
        let reply = body.collect().await?.to_bytes();
        let reply = if let Some(Fault::Garble(edit)) = fault { garbled(&reply, edit)? } else { reply };
        Ok(Response::from_parts(head, whole(reply)))
    }

    async fn watch(self: Arc<Self>, request: Request, body: Incoming, events: Events) {
        let last_words = tokio::select! {
            biased;
            () = self.expiry.notified() => Ok(Some(410)),
            () = events.closed() => Ok(None),
            end = self.pass_events(request, body, &events) => end,
        };
        let error_event = |code| Frame::data(line(&json!({"type": "ERROR", "object": status(code)})));
        if let Some(last_words) = last_words.transpose() {
            let _ = events.send(last_words.map(error_event)).await;
        }
    }

    /// Gives the status with which the watch is to end, if any.
    async fn pass_events(&self, request: Request, mut body: Incoming, events: &Events) -> Result<Option<u16>> {
        let (mut event, mut buffer) = (Request { verb: Verb::Event, ..request }, BytesMut::new());
        while let Some(frame) = body.frame().await {
            buffer.extend_from_slice(&frame?.into_data().unwrap_or_default());
            while let Some(length) = first_line(&buffer) {
                let mut text = buffer.split_to(length).freeze();
                event.received = Instant::now();
                match self.script.deal(&event) {
                    Some((Fault::Refuse(code) | Fault::Deny(code) | Fault::FailReply(code), _)) => {
                        return Ok(Some(code));
                    }
                    Some((Fault::Throttle(_), _)) => return Ok(Some(429)),
                    Some((Fault::Unavailable(_), _)) => return Ok(Some(503)),
                    Some((Fault::Drop | Fault::DropReply | Fault::Straggle(_), _)) => bail!("dropped"),
                    Some((Fault::Delay(delay) | Fault::DelayReply(delay), _)) => sleep(delay).await,
                    Some((Fault::Hold, rule)) => rule.ended().await,
                    Some((Fault::Garble(edit), _)) => text = garbled(&text, edit)?,
                    Some((Fault::RefuseStream | Fault::GoAway | Fault::Silence, _)) | None => {}
                }
                events.send(Ok(Frame::data(text))).await?;
            }
        }
        Ok(None)
    }
}

/// The length of the first line, if that is complete. The standard library's search is fast in a debug build too.
fn first_line(mut buffer: &[u8]) -> Option<usize> {
    let whole = buffer;
    std::io::BufRead::skip_until(&mut buffer, b'\n').ok().filter(|length| whole[..*length].ends_with(b"\n"))
}

/// Edits the objects of a list, of a watch event, or of a plain reply.
fn garbled(text: &[u8], edit: fn(&mut Value)) -> Result<Bytes> {
    let mut json: Value = serde_json::from_slice(text)?;
    if let Some(Value::Array(items)) = json.get_mut("items") {
        items.iter_mut().for_each(edit);
    } else if let Some(object) = json.get_mut("object") {
        edit(object);
    } else {
        edit(&mut json);
    }
    Ok(line(&json))
}

fn refusal(code: u16, retry_after: Option<u64>) -> Reply {
    let mut response = Response::builder().status(code).header(header::CONTENT_TYPE, "application/json");
    if let Some(seconds) = retry_after {
        response = response.header(header::RETRY_AFTER, seconds);
    }
    Ok(response.body(whole(line(&status(code))))?)
}

fn denial(code: u16) -> Reply {
    let message = "admission webhook \"proxy.example.com\" denied the request: not today";
    let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": message});
    Ok(Response::builder().status(code).header(header::CONTENT_TYPE, "application/json").body(whole(line(&status)))?)
}

fn status(code: u16) -> Value {
    let reason = match code {
        401 => "Unauthorized",
        403 => "Forbidden",
        410 => "Expired",
        429 => "TooManyRequests",
        503 => "ServiceUnavailable",
        504 => "Timeout",
        _ => "InternalError",
    };
    let message = format!("{reason}, says the fault proxy");
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message})
}

fn line(json: &Value) -> Bytes {
    format!("{json}\n").into()
}

fn whole(body: Bytes) -> BoxBody<Bytes, anyhow::Error> {
    Full::new(body).map_err(|never| match never {}).boxed()
}
