//! One page of a list, decoded as it arrives. Each object becomes a record before the next is read.

use std::fmt;
use std::io::BufReader;
use std::marker::PhantomData;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use connection::{Client, Error, Request};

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
    pub async fn get(client: &Client, decode: impl Decode<T>, request: Request) -> Result<Page<T>, Error> {
        let parse = move |body: &mut dyn std::io::Read| {
            serde_json::Deserializer::from_reader(BufReader::new(body))
                .deserialize_map(PageOf(ItemsOf(decode, PhantomData)))
        };
        client.read(request, parse).await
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
