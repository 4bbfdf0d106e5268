//! An object's UID, in 16 bytes and with no allocation.

use std::fmt;
use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Text;

/// Two are equal only if their text is, and each is shown as it was written.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "Text", into = "String")]
pub struct Uid(Form);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Form {
    /// As the API server writes one. Its upper half is never zero, which leaves room for the other form.
    Uuid(NonZeroU64, u64),
    /// A reference may hold any text.
    Other(Text),
}

impl From<&str> for Uid {
    fn from(text: &str) -> Uid {
        let is_as_written = |uuid: &Uuid| uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer()) == text;
        let halves = Uuid::try_parse(text).ok().filter(is_as_written).map(|uuid| uuid.as_u64_pair());
        let packed = halves.and_then(|(upper, lower)| Some(Form::Uuid(NonZeroU64::new(upper)?, lower)));
        Uid(packed.unwrap_or_else(|| Form::Other(text.into())))
    }
}

impl From<Text> for Uid {
    fn from(text: Text) -> Uid {
        text.as_str().into()
    }
}

impl From<Uid> for String {
    fn from(uid: Uid) -> String {
        uid.to_string()
    }
}

/// That of an object that is yet to be created.
impl Default for Uid {
    fn default() -> Uid {
        Uid(Form::Other(Text::default()))
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Form::Uuid(upper, lower) => Uuid::from_u64_pair(upper.get(), *lower).fmt(f),
            Form::Other(text) => f.write_str(text),
        }
    }
}

impl fmt::Debug for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.to_string())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_spelling_stays_itself() {
        let spellings = [
            "0a1b2c3d-0000-4000-8000-00000000000f",
            "0A1B2C3D-0000-4000-8000-00000000000F",
            "0a1b2c3d00004000800000000000000f",
            "{0a1b2c3d-0000-4000-8000-00000000000f}",
            "urn:uuid:0a1b2c3d-0000-4000-8000-00000000000f",
            "00000000-0000-0000-8000-00000000000f",
            "é",
            "",
        ];
        for spelling in spellings {
            let uid: Uid = serde_json::from_value(spelling.into()).unwrap();
            assert_eq!((uid.to_string(), serde_json::json!(uid)), (spelling.into(), spelling.into()));
        }
        assert_eq!(BTreeSet::from(spellings.map(Uid::from)).len(), spellings.len());
        assert!(matches!(Uid::from(spellings[0]).0, Form::Uuid(..)));
    }
}
