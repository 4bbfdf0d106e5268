//! Times as users type and read them, in their own zone.

use std::time::Duration;

use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan, Zoned};
use serde::{Deserialize, Serialize};

/// A time that the user has typed. `2h` stands for another one a moment later, so a rerun goes by the text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    pub text: String,
    pub time: Timestamp,
}

pub fn local(time: Timestamp) -> String {
    time.to_zoned(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S %Z").to_string()
}

/// RFC 3339, a date and a time in the zone of `now`, the last time that the clock showed a time, or `age` ago.
pub fn parse(text: &str, age: Option<Duration>, now: &Zoned) -> Result<Moment, String> {
    // To guess wrong by an hour could choose a snapshot that has the accident in it.
    let in_zone = |civil: DateTime| {
        let zoned = now.time_zone().to_ambiguous_timestamp(civil).unambiguous();
        zoned.map_err(|_| format!("the clocks changed around {civil}; add the offset, as in {civil}+01:00"))
    };
    let time = if let Some(age) = age {
        now.timestamp().checked_sub(age).map_err(|_| "that is too long ago")?
    } else if let Ok(time) = text.parse() {
        time
    } else if let Some(civil) = text.parse().ok().filter(|_| text.contains(':')) {
        in_zone(civil)?
    } else if let Ok(time) = Time::strptime("%H:%M", text).or_else(|_| Time::strptime("%H:%M:%S", text)) {
        let today = now.date().to_datetime(time);
        in_zone(if time > now.time() { today.saturating_sub(1.day()) } else { today })?
    } else {
        return Err("use a time such as 14:02, '2026-03-01 14:02' or 2026-03-01T14:02:00Z, or an age such as 2h".into());
    };
    if time > now.timestamp() {
        return Err(format!("that is in the future; it is now {}", now.strftime("%Y-%m-%d %H:%M:%S %Z")));
    }
    Ok(Moment { text: text.into(), time })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_berlin(text: &str, age: Option<Duration>) -> Result<String, String> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let now = "2026-10-25T12:00:00Z".parse::<Timestamp>().unwrap().to_zoned(zone);
        parse(text, age, &now).map(|moment| moment.time.to_string())
    }

    #[test]
    fn each_form_gives_the_time_that_the_user_means() {
        for (text, time) in [
            ("9:30", "2026-10-25T08:30:00Z"),
            ("12:59:30", "2026-10-25T11:59:30Z"),
            ("14:02", "2026-10-24T12:02:00Z"),
            ("2026-03-01 14:02", "2026-03-01T13:02:00Z"),
            ("2026-03-01T14:02:00-05:00", "2026-03-01T19:02:00Z"),
        ] {
            assert_eq!(in_berlin(text, None).as_deref(), Ok(time), "{text}");
        }
        assert_eq!(in_berlin("2h", Some(Duration::from_secs(7200))).as_deref(), Ok("2026-10-25T10:00:00Z"));
    }

    #[test]
    fn what_is_unclear_or_yet_to_come_is_refused() {
        for (text, why) in [
            ("02:30", "the clocks changed"),
            ("2026-03-29 02:30", "the clocks changed"),
            ("2026-10-25 14:02", "in the future"),
            ("2026-03-01", "use a time"),
            ("1402", "use a time"),
            ("25:00", "use a time"),
        ] {
            assert!(in_berlin(text, None).unwrap_err().contains(why), "{text}");
        }
    }
}
