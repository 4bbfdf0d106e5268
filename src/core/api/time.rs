//! Times as the API server keeps them.

use std::fmt;
use std::num::NonZeroU64;
use std::time::Duration;

pub use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The API's `Time`: whole seconds. It is one word wide even as an `Option`, where a [`Timestamp`] takes three.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "Timestamp", into = "Timestamp")]
pub struct Time(NonZeroU64);

impl From<Timestamp> for Time {
    fn from(at: Timestamp) -> Time {
        Time(NonZeroU64::MIN.saturating_add(at.as_second().abs_diff(Timestamp::MIN.as_second())))
    }
}

impl From<Time> for Timestamp {
    fn from(Time(count): Time) -> Timestamp {
        Timestamp::MIN.checked_add(Duration::from_secs(count.get() - 1)).unwrap_or(Timestamp::MAX)
    }
}

impl Default for Time {
    fn default() -> Time {
        Timestamp::UNIX_EPOCH.into()
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Timestamp::from(*self).fmt(f)
    }
}

impl fmt::Debug for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Timestamp::from(*self).fmt(f)
    }
}

/// Zero if `since` is yet to come: the API server's clock may be ahead of ours.
pub fn age(since: impl Into<Timestamp>, now: Timestamp) -> Duration {
    now.duration_since(since.into()).try_into().unwrap_or_default()
}

/// As kubectl shows an age: two units at most, and one once the second no longer matters.
pub fn span(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86400);
    let pair = |large, unit, small, small_unit| match small {
        0 => format!("{large}{unit}"),
        _ => format!("{large}{unit}{small}{small_unit}"),
    };
    match minutes {
        0..2 => format!("{seconds}s"),
        2..10 => pair(minutes, 'm', seconds % 60, 's'),
        10..180 => format!("{minutes}m"),
        _ if hours < 8 => pair(hours, 'h', minutes % 60, 'm'),
        _ if hours < 48 => format!("{hours}h"),
        _ if days < 8 => pair(days, 'd', hours % 24, 'h'),
        _ => format!("{days}d"),
    }
}

pub fn whole_seconds(at: Timestamp) -> Timestamp {
    Time::from(at).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_read_as_kubectls_ages() {
        let spans = [0, 119, 120, 150, 601, 11_100, 86_400, 180_000, 900_000].map(|s| span(Duration::from_secs(s)));
        assert_eq!(spans, ["0s", "119s", "2m", "2m30s", "10m", "3h5m", "24h", "2d2h", "10d"]);
    }

    #[test]
    fn a_time_keeps_its_second_and_its_order() {
        let at = |text: &str| text.parse::<Timestamp>().unwrap();
        let rising = [
            (Timestamp::MIN, "-009999-01-02T01:59:59Z"),
            (at("0001-01-01T00:00:00Z"), "0001-01-01T00:00:00Z"),
            (Timestamp::UNIX_EPOCH, "1970-01-01T00:00:00Z"),
            (at("2026-03-29T01:59:59.999+01:00"), "2026-03-29T00:59:59Z"),
            (Timestamp::MAX, "9999-12-30T22:00:00Z"),
        ];
        for (given, kept) in rising {
            assert_eq!(whole_seconds(given).to_string(), kept);
        }
        assert!(rising.is_sorted_by(|(a, _), (b, _)| Time::from(*a) < Time::from(*b)));
    }
}
