//! One page of a list, decoded as it arrives. Each object becomes a record before the next is read.

use std::time::Duration;

use anyhow::anyhow;
use bytes::{Buf, Bytes, BytesMut};
use futures::{Stream, TryStreamExt};
use http_body_util::BodyExt;
use kube::Client;
use kube::api::ListParams;
use kube::core::Request;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use connection::{ApiError, Timeout};

/// Makes a record of one item's JSON.
pub trait Decode<T>: Fn(&str) -> anyhow::Result<T> + Copy {}

impl<T, F: Fn(&str) -> anyhow::Result<T> + Copy> Decode<T> for F {}

pub struct Page<T> {
    pub position: Position,
    pub objects: Vec<T>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Position {
    pub resource_version: String,
    #[serde(default)]
    pub r#continue: String,
    /// Not given for a list with a selector.
    #[serde(default)]
    pub remaining_item_count: usize,
}

impl<T> Page<T> {
    pub async fn get(
        client: &Client,
        collection: &Request,
        params: &ListParams,
        timeout: Duration,
        decode: impl Decode<T>,
    ) -> Result<Page<T>, ApiError> {
        let mut request = collection.list(params).map_err(kube::Error::BuildRequest)?;
        request.extensions_mut().insert(Timeout(timeout));
        let body = client.send(request.map(Into::into)).await?.into_body();
        Page::read(body.into_data_stream().map_err(ApiError::from), decode).await
    }

    /// serde_json's own reader would need a thread, and takes a byte at a time: two fifths of the CPU of a start.
    /// So we step through the list's punctuation here, and give serde each value whole.
    async fn read(chunks: impl Chunks, decode: impl Decode<T>) -> Result<Page<T>, ApiError> {
        let mut json = Reader { chunks, buffer: BytesMut::new() };
        let (mut position, mut objects) = (None, Vec::new());
        let mut has_field = json.open('{', '}').await?;
        while has_field {
            let name = json.value(parse::<String>).await?;
            json.expect(':').await?;
            match name.as_str() {
                "metadata" => position = Some(json.value(parse).await?),
                "items" => objects = json.array(decode).await?,
                _ => json.value(|_| Ok(())).await?,
            }
            has_field = json.goes_on('}').await?;
        }
        let position = position.ok_or_else(|| ApiError::no_answer(anyhow!("the list has no metadata")))?;
        Ok(Page { position, objects })
    }
}

fn parse<T: DeserializeOwned>(json: &str) -> anyhow::Result<T> {
    Ok(serde_json::from_str(json)?)
}

trait Chunks: Stream<Item = Result<Bytes, ApiError>> + Unpin {}

impl<S: Stream<Item = Result<Bytes, ApiError>> + Unpin> Chunks for S {}

struct Reader<S> {
    chunks: S,
    /// What has arrived and is not yet decoded.
    buffer: BytesMut,
}

impl<S: Chunks> Reader<S> {
    async fn array<T>(&mut self, decode: impl Decode<T>) -> Result<Vec<T>, ApiError> {
        // Go writes an empty list as null.
        if self.peek().await? == 'n' {
            return self.value(parse::<()>).await.map(|()| Vec::new());
        }
        let (mut items, mut has_item) = (Vec::new(), self.open('[', ']').await?);
        while has_item {
            items.push(self.value(decode).await?);
            has_item = self.goes_on(']').await?;
        }
        Ok(items)
    }

    async fn value<T>(&mut self, decode: impl Decode<T>) -> Result<T, ApiError> {
        loop {
            let mut values = serde_json::Deserializer::from_slice(&self.buffer).into_iter::<&RawValue>();
            // A number may go on in the next chunk, and serde takes one that is cut after its point for a flaw.
            match (values.next(), values.byte_offset()) {
                (Some(Ok(json)), end) if end < self.buffer.len() => {
                    let value = decode(json.get());
                    self.buffer.advance(end);
                    return value.map_err(ApiError::no_answer);
                }
                _ => self.fill().await?,
            }
        }
    }

    /// Enters an object or an array. False if that is empty, and so has ended.
    async fn open(&mut self, start: char, end: char) -> Result<bool, ApiError> {
        self.expect(start).await?;
        Ok(!self.skip(end).await?)
    }

    /// Whether another field or item follows.
    async fn goes_on(&mut self, end: char) -> Result<bool, ApiError> {
        Ok(self.skip(',').await? || self.expect(end).await.map(|()| false)?)
    }

    async fn expect(&mut self, mark: char) -> Result<(), ApiError> {
        self.skip(mark).await?.then_some(()).ok_or_else(|| ApiError::no_answer(anyhow!("the list lacks a `{mark}`")))
    }

    async fn skip(&mut self, mark: char) -> Result<bool, ApiError> {
        let is_next = self.peek().await? == mark;
        self.buffer.advance(is_next.into());
        Ok(is_next)
    }

    async fn peek(&mut self) -> Result<char, ApiError> {
        loop {
            self.buffer.advance(self.buffer.len() - self.buffer.trim_ascii_start().len());
            match self.buffer.first() {
                Some(next) => return Ok(char::from(*next)),
                None => self.fill().await?,
            }
        }
    }

    /// Doubles the buffer, so that a long value is not scanned anew for each chunk.
    async fn fill(&mut self) -> Result<(), ApiError> {
        let had = self.buffer.len();
        while self.buffer.len() <= 2 * had
            && let Some(chunk) = self.chunks.try_next().await?
        {
            self.buffer.extend_from_slice(&chunk);
        }
        let has_grown = self.buffer.len() > had;
        has_grown.then_some(()).ok_or_else(|| ApiError::no_answer(anyhow!("the list is cut short, or is not JSON")))
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt, stream};
    use serde_json::Value;

    use super::*;

    const LIST: &str = r#" {"apiVersion": "v1", "count": -12.5e+3, "other": {"items": [0]},
        "items" : [{"a": "]},\"\\", "b": [-1.25, null, {}]} , {"größe": "\u00e9\ud83d\ude00"},{"metadata": true}],
        "metadata": {"resourceVersion": "7", "continue": "next"}, "last": 1000}"#;

    fn read<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> Result<Page<Value>, ApiError> {
        let chunks = stream::iter(chunks).map(|chunk| Ok(Bytes::copy_from_slice(chunk)));
        Page::read(chunks, parse).now_or_never().unwrap()
    }

    #[test]
    fn a_list_is_the_same_wherever_its_chunks_end() {
        let (whole, bytes): (Value, _) = (serde_json::from_str(LIST).unwrap(), LIST.as_bytes());
        for size in 1..=bytes.len() {
            for page in [read(bytes.chunks(size)), read([&bytes[..size], b"", &bytes[size..]])] {
                let Page { position, objects } = page.unwrap();
                assert_eq!(Value::from(objects), whole["items"], "{size}");
                assert_eq!([position.resource_version, position.r#continue], ["7", "next"]);
            }
        }
    }

    /// Taken for a shorter list, it would show objects as deleted.
    #[test]
    fn a_list_that_is_cut_or_lacks_any_mark_is_refused() {
        let bytes = LIST.as_bytes();
        for at in 0..bytes.len() {
            assert!(read(bytes[..at].chunks(7)).is_err(), "cut at {at}");
            let flawed = [&bytes[..at], &bytes[at + 1..]].concat();
            if serde_json::from_slice::<Value>(&flawed).is_err() && b"{}[]:,\"".contains(&bytes[at]) {
                assert!(read(flawed.chunks(7)).is_err(), "{}", String::from_utf8_lossy(&flawed));
            }
        }
    }

    #[test]
    fn only_an_empty_array_or_null_is_an_empty_list() {
        let with =
            |items| read([format!(r#"{{"metadata": {{"resourceVersion": "1"}}, "items": {items}}}"#).as_bytes()]);
        for items in ["[]", "[ ]", "null"] {
            assert!(with(items).unwrap().objects.is_empty());
        }
        for items in ["{}", "0", "\"\"", "true", "none", "[,]", "[{},]"] {
            assert!(with(items).is_err(), "{items}");
        }
    }
}
