//! `--sort-by`.

use std::cmp::Ordering;

use serde_json::Value;

use crate::terminal::Path;
use operations::domain::diagnosis::State;
use operations::support::quantity;

#[derive(Clone)]
pub enum SortKey {
    State,
    Path(Path),
}

/// What is missing comes first.
#[derive(PartialEq, PartialOrd)]
enum Rank {
    Missing,
    Number(f64),
    Text(String),
}

impl SortKey {
    pub fn parse(text: &str) -> Result<SortKey, String> {
        let path = match text.to_lowercase().as_str() {
            "state" => return Ok(SortKey::State),
            "name" => ".metadata.name",
            "source" => ".spec.source.*",
            "size" => ".status.restoreSize",
            "cut" => ".status.creationTime",
            "age" => ".metadata.creationTimestamp",
            _ if text.contains('.') => text,
            _ => {
                return Err(
                    "use name, source, state, size, cut, age, or a JSONPath such as .status.creationTime".into()
                );
            }
        };
        Path::parse(path).map(SortKey::Path)
    }

    /// `describe` gives an item's object and state. Equal items keep their order.
    pub fn sort<T>(&self, items: Vec<T>, describe: impl Fn(&T) -> (Value, State)) -> Vec<T> {
        let mut ranked: Vec<_> = items.into_iter().map(|item| (self.rank(describe(&item)), item)).collect();
        ranked.sort_by(|(a, _), (b, _)| a.partial_cmp(b).unwrap_or(Ordering::Equal));
        ranked.into_iter().map(|(_, item)| item).collect()
    }

    fn rank(&self, (object, state): (Value, State)) -> Rank {
        let SortKey::Path(path) = self else { return Rank::Text(state.word().into()) };
        match path.find(&object).first() {
            None | Some(Value::Null) => Rank::Missing,
            // As in kubectl, 900Mi comes before 1Gi.
            Some(Value::String(text)) => {
                quantity::bytes(text).map_or_else(|| Rank::Text(text.clone()), |bytes| Rank::Number(bytes as f64))
            }
            Some(other) => other.as_f64().map_or_else(|| Rank::Text(other.to_string()), Rank::Number),
        }
    }
}
