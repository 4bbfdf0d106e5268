//! Durations as users type them in flags.

use std::time::Duration;

/// Longer durations are cut to this, so that no deadline overflows. Ten years is as good as never.
pub const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

/// Each unit, in seconds. Go takes two look-alike characters for "micro".
const UNITS: [(&str, f64); 8] =
    [("h", 3600.0), ("m", 60.0), ("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("µs", 1e-6), ("μs", 1e-6), ("ns", 1e-9)];

/// A Go duration, such as `1m30s`, with a negative one read as zero.
pub fn duration(text: &str) -> Result<Duration, String> {
    let is_numeral = |byte: &u8| matches!(byte, b'0'..=b'9' | b'.');
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    // A term ends where the next number begins.
    let terms = unsigned.as_bytes().chunk_by(|this, next| is_numeral(this) || !is_numeral(next));
    let seconds = terms.map(seconds_in).sum::<Option<f64>>().filter(|_| !unsigned.is_empty());
    let seconds = seconds.or((unsigned == "0").then_some(0.0));
    let length = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let length = length.ok_or("use a duration with a unit, such as 500ms, 30s or 1m30s")?;
    Ok(if text.starts_with('-') { Duration::ZERO } else { length.min(LONGEST) })
}

fn seconds_in(term: &[u8]) -> Option<f64> {
    let term = str::from_utf8(term).ok()?;
    UNITS.iter().find_map(|(unit, size)| Some(term.strip_suffix(unit)?.parse::<f64>().ok()? * size))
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
    let bad_signs = ["-", "--5s", "+-5s", "1m-1s"];
    let bad_numbers = ["", "s", ".s", "1.2.3s", "1e3s", "infs", "nans", "9999999999999999999999h"];
    for text in bad_signs.into_iter().chain(bad_numbers).chain(["5", "1m0", "1m30", "1d", "1S", "1 s", "1s "]) {
        assert!(duration(text).is_err(), "{text}");
    }
}
