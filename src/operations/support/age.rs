//! Lengths of time, as kubectl shows them.

use std::time::Duration;

use snapshot_core::api::Timestamp;

pub fn age(since: impl Into<Timestamp>, now: Timestamp) -> String {
    span(snapshot_core::api::time::age(since, now))
}

/// Two units at most, and one once the second no longer matters.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_read_as_kubectls_ages() {
        let spans = [0, 119, 120, 150, 601, 11_100, 86_400, 180_000, 900_000].map(|s| span(Duration::from_secs(s)));
        assert_eq!(spans, ["0s", "119s", "2m", "2m30s", "10m", "3h5m", "24h", "2d2h", "10d"]);
    }
}
