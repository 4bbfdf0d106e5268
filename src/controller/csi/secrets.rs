//! A secret's data. The type has no `Debug` or `Display`, so it cannot reach a log by accident.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

/// Shorter values, such as "1" or "on", would match all over an innocent message.
const SHORTEST_REDACTED: usize = 4;

#[derive(Default)]
pub struct Secrets(HashMap<String, String>);

impl Secrets {
    /// The error never quotes the data.
    pub fn decode(json: &[u8]) -> Result<Secrets, String> {
        #[derive(Deserialize)]
        struct Secret {
            kind: Option<String>,
            data: Option<HashMap<String, String>>,
        }
        const NO_SECRET: &str = "the API server's answer is no secret";
        let is_secret = |it: &Secret| it.kind.as_ref().is_none_or(|kind| kind == "Secret");
        let secret = serde_json::from_slice(json).ok().filter(is_secret).ok_or(NO_SECRET)?;
        let text = |(key, value): (String, String)| match String::from_utf8(
            BASE64_STANDARD.decode(value).map_err(|_| NO_SECRET)?,
        ) {
            Ok(value) => Ok((key, value)),
            Err(_) => Err(format!("its key \"{key}\" is not UTF-8 text, which CSI requires")),
        };
        secret.data.into_iter().flatten().map(text).collect::<Result<_, _>>().map(Secrets)
    }

    pub(super) fn reveal(&self) -> HashMap<String, String> {
        self.0.clone()
    }

    /// Drivers quote their requests in errors, and errors go into status and events.
    pub(super) fn redact(&self, text: &str) -> String {
        let mut values: Vec<_> =
            self.0.values().map(|value| value.trim()).filter(|value| value.len() >= SHORTEST_REDACTED).collect();
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        values.into_iter().fold(text.into(), |text, value| text.replace(value, "***"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_taken_out_of_a_drivers_text() {
        let secrets =
            Secrets([("a", "pass"), ("b", "password\n"), ("c", "1")].map(|(k, v)| (k.into(), v.into())).into());
        assert_eq!(secrets.redact("try 1: password refused"), "try 1: *** refused");
    }

    #[test]
    fn binary_data_is_refused_by_its_key() {
        let error = Secrets::decode(br#"{"data": {"key": "/w=="}}"#).err().unwrap();
        assert_eq!(error, "its key \"key\" is not UTF-8 text, which CSI requires");
    }
}
