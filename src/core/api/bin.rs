//! The record of a content in the recycle bin.

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::{Content, Policy, Time, Timestamp, Uid, period};

/// This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Binned {
    /// The content's own. A copy in another cluster has another, and nobody has deleted a snapshot there.
    pub uid: Uid,
    /// When its snapshot was deleted.
    pub at: Time,
    /// None while the period cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
}

impl Binned {
    /// When a period that begins `at` is over, or why that cannot be told.
    pub fn end_of(period: &str, at: Time) -> Result<Time, String> {
        let end = Timestamp::from(at).to_zoned(TimeZone::UTC).checked_add(period::parse(period)?);
        end.map(|end| end.timestamp().into()).map_err(|_| format!("{period:?} is too long"))
    }
}

impl Content {
    /// Its record, if that is its own. It may have been retained or deleted since.
    pub fn binned(&self) -> Option<&Binned> {
        self.bin_record.as_deref().filter(|record| record.uid == self.meta.uid && !self.is_unbound())
    }

    pub fn is_in_bin(&self) -> bool {
        self.binned().is_some() && self.policy == Policy::Delete && !self.meta.is_terminating()
    }
}
