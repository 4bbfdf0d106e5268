//! One watch request, as a stream of undecoded events.

use std::ops::Range;
use std::time::Duration;

use bytes::BytesMut;
use http::StatusCode;
use http_body_util::BodyExt;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::Instant;

use crate::old::{Client, Error, Request, within};
use crate::transport::Body;

/// Watches are short, so that one that has gone silent on a living connection is soon replaced. Over HTTP/1.1,
/// which has no pings, that is also how a dead connection is found.
const WATCH_SECONDS: Range<u64> = 28..34;
const WATCH_GRACE: Duration = Duration::from_secs(4);

/// The events of one watch request.
pub struct Events {
    body: Body,
    deadline: Instant,
    buffer: BytesMut,
}

#[derive(Deserialize)]
pub struct Event {
    pub r#type: EventType,
    /// As JSON.
    #[serde(deserialize_with = "json_text")]
    pub object: String,
}

/// A `Box<RawValue>` would parse the text a second time.
fn json_text<'de, D: Deserializer<'de>>(json: D) -> Result<String, D::Error> {
    <&RawValue>::deserialize(json).map(|json| json.get().into())
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum EventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

impl Event {
    /// What an event of type `Error` says.
    pub fn error(&self) -> Error {
        let code = serde_json::from_str::<Value>(&self.object).ok().and_then(|status| status["code"].as_u64());
        let code = if code == Some(410) { StatusCode::GONE } else { StatusCode::INTERNAL_SERVER_ERROR };
        Error::from_status(code, self.object.as_bytes())
    }
}

impl Client {
    pub async fn watch(&self, request: Request) -> Result<Events, Error> {
        let seconds = fastrand::u64(WATCH_SECONDS);
        let request = request.query("watch", "true").query("timeoutSeconds", &seconds.to_string());
        let (body, deadline) = self.open(&request.timeout(Duration::from_secs(seconds) + WATCH_GRACE)).await?;
        Ok(Events { body, deadline, buffer: BytesMut::new() })
    }
}

impl Events {
    /// None when the server ends the watch. Dropping this future loses nothing.
    pub async fn next(&mut self) -> Result<Option<Event>, Error> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.buffer) {
                return serde_json::from_slice(&self.buffer.split_to(end + 1)).map_err(Error::no_answer);
            }
            let Some(frame) = within(self.deadline, async { self.body.frame().await.transpose() }).await? else {
                return Ok(None);
            };
            self.buffer.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
    }
}
