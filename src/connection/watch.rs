//! One watch request, as a stream of undecoded events.

use std::ops::Range;

use bytes::BytesMut;
use http_body_util::BodyExt;
use kube::api::WatchParams;
use kube::client::Body;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::error::ApiError;

/// Watches are short, so that one that has gone silent on a living connection is soon replaced. Over HTTP/1.1,
/// which has no pings, that is also how a dead connection is found.
const WATCH_SECONDS: Range<u32> = 28..34;

pub struct Watch {
    body: Body,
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

impl Watch {
    /// Of the changes after `version`.
    pub async fn open(
        client: &kube::Client,
        collection: &kube::core::Request,
        params: WatchParams,
        version: &str,
    ) -> Result<Watch, ApiError> {
        let request = collection.watch(&params.timeout(fastrand::u32(WATCH_SECONDS)), version);
        let response = client.send(request.map_err(kube::Error::BuildRequest)?.map(Body::from)).await?;
        Ok(Watch { body: response.into_body(), buffer: BytesMut::new() })
    }

    /// None when the server ends the watch. An event of type `Error` comes as an error. Dropping this future loses
    /// nothing.
    pub async fn next(&mut self) -> Result<Option<Event>, ApiError> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.buffer) {
                let line = self.buffer.split_to(end + 1);
                let event: Event = serde_json::from_slice(&line).map_err(kube::Error::SerdeError)?;
                if event.r#type == EventType::Error {
                    let status = serde_json::from_str(&event.object);
                    return Err(status.map_or_else(kube::Error::SerdeError, kube::Error::Api).into());
                }
                return Ok(Some(event));
            }
            let Some(frame) = self.body.frame().await.transpose()? else { return Ok(None) };
            self.buffer.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
    }
}
