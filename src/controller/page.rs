//! One page of a list, decoded as it arrives. Each object becomes a record before the next is read.

use std::fmt;
use std::io::BufReader;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use connection::{Client, Error, Request};
use snapshot_core::api::{Kind, Object, decode};

pub struct Page {
    pub position: Position,
    pub objects: Vec<Object>,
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

impl Page {
    pub async fn get(client: &Client, kind: Kind, request: Request) -> Result<Page, Error> {
        let parse = move |body: &mut dyn std::io::Read| {
            serde_json::Deserializer::from_reader(BufReader::new(body)).deserialize_map(PageOf(kind))
        };
        client.read(request, parse).await
    }
}

struct PageOf(Kind);
struct ItemsOf(Kind);

impl<'de> Visitor<'de> for PageOf {
    type Value = Page;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a list of {}", self.0.resource())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Page, A::Error> {
        let (mut position, mut objects) = (None, Vec::new());
        while let Some(name) = fields.next_key::<String>()? {
            match name.as_str() {
                "metadata" => position = Some(fields.next_value()?),
                "items" => objects = fields.next_value_seed(ItemsOf(self.0))?,
                _ => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        Ok(Page { position: position.ok_or_else(|| de::Error::missing_field("metadata"))?, objects })
    }
}

impl<'de> DeserializeSeed<'de> for ItemsOf {
    type Value = Vec<Object>;

    fn deserialize<D: Deserializer<'de>>(self, items: D) -> Result<Vec<Object>, D::Error> {
        items.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ItemsOf {
    type Value = Vec<Object>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0.resource())
    }

    /// Go writes an empty list as null.
    fn visit_unit<E: de::Error>(self) -> Result<Vec<Object>, E> {
        Ok(Vec::new())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<Object>, A::Error> {
        let mut objects = Vec::new();
        while let Some(item) = items.next_element::<Box<RawValue>>()? {
            objects.push(decode::object(self.0, item.get()).map_err(de::Error::custom)?);
        }
        Ok(objects)
    }
}
