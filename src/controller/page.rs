//! One page of a list, decoded as it arrives. Each object becomes a record before the next is read.

use std::fmt;
use std::io::{self, BufReader};
use std::marker::PhantomData;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use kube::Client;
use kube::api::ListParams;
use kube::core::Request;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tokio_util::io::{StreamReader, SyncIoBridge};

use connection::{ApiError, Timeout};

/// Makes a record of one item's JSON.
pub trait Decode<T>: Fn(&str) -> anyhow::Result<T> + Copy + Send + 'static {}

impl<T, F: Fn(&str) -> anyhow::Result<T> + Copy + Send + 'static> Decode<T> for F {}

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

impl<T: Send + 'static> Page<T> {
    pub async fn get(
        client: &Client,
        collection: &Request,
        params: &ListParams,
        timeout: Duration,
        decode: impl Decode<T>,
    ) -> Result<Page<T>, ApiError> {
        let mut request = collection.list(params).map_err(kube::Error::BuildRequest)?;
        request.extensions_mut().insert(Timeout(timeout));
        let chunks = client.send(request.map(Into::into)).await?.into_body().into_data_stream();
        // serde can only block, so it gets a thread. That must end with this future, or the process could not exit.
        let (_alive, dropped) = tokio::sync::oneshot::channel::<()>();
        let chunks = chunks.map_err(|error| io::Error::other(ApiError::from(error))).take_until(dropped);
        let mut json =
            serde_json::Deserializer::from_reader(BufReader::new(SyncIoBridge::new(StreamReader::new(chunks))));
        let page = tokio::task::spawn_blocking(move || json.deserialize_map(PageOf(ItemsOf(decode, PhantomData))));
        page.await.map_err(ApiError::no_answer)?.map_err(|error| match error.is_io() {
            true => io::Error::from(error).downcast().unwrap_or_else(ApiError::no_answer),
            false => ApiError::no_answer(error),
        })
    }
}

struct PageOf<F, T>(ItemsOf<F, T>);
struct ItemsOf<F, T>(F, PhantomData<T>);

impl<'de, T, F: Decode<T>> Visitor<'de> for PageOf<F, T> {
    type Value = Page<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Page<T>, A::Error> {
        let (mut position, mut objects) = (None, Vec::new());
        while let Some(name) = fields.next_key::<String>()? {
            match name.as_str() {
                "metadata" => position = Some(fields.next_value()?),
                "items" => objects = fields.next_value_seed(ItemsOf(self.0.0, PhantomData))?,
                _ => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        Ok(Page { position: position.ok_or_else(|| de::Error::missing_field("metadata"))?, objects })
    }
}

impl<'de, T, F: Decode<T>> DeserializeSeed<'de> for ItemsOf<F, T> {
    type Value = Vec<T>;

    fn deserialize<D: Deserializer<'de>>(self, items: D) -> Result<Vec<T>, D::Error> {
        items.deserialize_any(self)
    }
}

impl<'de, T, F: Decode<T>> Visitor<'de> for ItemsOf<F, T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the items of a list")
    }

    /// Go writes an empty list as null.
    fn visit_unit<E: de::Error>(self) -> Result<Vec<T>, E> {
        Ok(Vec::new())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
        let mut objects = Vec::new();
        while let Some(item) = items.next_element::<Box<RawValue>>()? {
            objects.push(self.0(item.get()).map_err(de::Error::custom)?);
        }
        Ok(objects)
    }
}
