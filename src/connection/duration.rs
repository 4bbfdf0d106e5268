//! Durations as users type them in flags.

use std::time::Duration;

/// Longer durations are cut to this, so that no deadline overflows. Ten years is as good as never.
pub const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

/// A Go duration, such as `1m30s`, with a negative one read as zero.
pub fn duration(text: &str) -> Result<Duration, String> {
    let length = unsigned(text.trim_start_matches('+').trim_start_matches('-'));
    let length = length.ok_or("use a duration with a unit, such as 500ms, 30s or 1m30s")?;
    Ok(if text.starts_with('-') { Duration::ZERO } else { length.min(LONGEST) })
}

fn unsigned(mut text: &str) -> Option<Duration> {
    let mut total = Duration::ZERO;
    if text.is_empty() {
        return None;
    }
    while !matches!(text, "" | "0") {
        let (number, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
        let (unit, rest) = rest.split_at(rest.find(|c: char| !c.is_alphabetic()).unwrap_or(rest.len()));
        let seconds = match unit {
            "ns" => 1e-9,
            // The micro sign, and the Greek letter.
            "us" | "\u{b5}s" | "\u{3bc}s" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            _ => return None,
        };
        total = total.checked_add(Duration::try_from_secs_f64(number.parse::<f64>().ok()? * seconds).ok()?)?;
        text = rest;
    }
    Some(total)
}

#[test]
fn durations_are_read_as_in_go() {
    let in_microseconds = [
        ("0", 0),
        ("-5s", 0),
        ("+1h1m1s", 3_661_000_000),
        ("1s1m", 61_000_000),
        ("1.5m.5s", 90_500_000),
        ("1ms2us3\u{b5}s4\u{3bc}s1000ns", 1010),
    ];
    for (text, length) in in_microseconds {
        assert_eq!(duration(text), Ok(Duration::from_micros(length)), "{text}");
    }
    assert_eq!(duration("999999999h"), Ok(LONGEST));
    for text in
        ["", "-", "5", "s", ".s", "1d", "1S", "1 s", "1s ", "1m-1s", "1.2.3s", "1e3s", "9999999999999999999999h"]
    {
        assert!(duration(text).is_err(), "{text}");
    }
}
