//! Lengths of time as users write them, for retention and the recycle bin.

use jiff::Span;

/// Reads `7d`, `1y6mo` or `36h`. An `m` is months to restic and minutes to Kubernetes, so it is taken only where the
/// units around it show which is meant.
pub fn parse(text: &str) -> Result<Span, String> {
    let unreadable =
        || format!("{text:?} is no duration; use whole numbers of y, mo, w, d, h, min and s in that order, as in 1w3d");
    let units: Vec<_> = text.split(|c: char| c.is_ascii_digit()).filter(|unit| !unit.is_empty()).collect();
    let numbers = text.split(|c: char| !c.is_ascii_digit()).filter(|number| !number.is_empty());
    if !text.starts_with(|c: char| c.is_ascii_digit()) || text.ends_with(|c: char| c.is_ascii_digit()) {
        return Err(unreadable());
    }
    let mut spelled_out = String::new();
    for (index, number) in numbers.enumerate() {
        let unit = match (&units[..index], units[index], &units[index + 1..]) {
            ([], "m", []) => {
                return Err(format!("{text:?} could be months or minutes; write {number}mo or {number}min"));
            }
            ([.., "y"], "m", _) | (_, "m", ["w" | "d" | "h", ..]) => "mo",
            (_, unit @ ("y" | "mo" | "w" | "d" | "h" | "min" | "m" | "s"), _) => unit,
            _ => return Err(unreadable()),
        };
        spelled_out.extend([number, unit]);
    }
    match spelled_out.parse::<Span>() {
        Ok(span) if span.is_zero() => Err(format!("{text:?} is no time at all; to turn the rule off, leave it out")),
        parsed => parsed.map_err(|_| unreadable()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restics_and_gos_spellings_keep_their_meaning() {
        for (text, meant) in [
            ("2y5m7d3h", "P2Y5M7DT3H"),
            ("1y6m", "P1Y6M"),
            ("1m15d", "P1M15D"),
            ("6mo", "P6M"),
            ("2w", "P2W"),
            ("168h0m0s", "PT168H"),
            ("1h30m", "PT1H30M"),
            ("1m30s", "PT1M30S"),
            ("90min", "PT90M"),
        ] {
            assert_eq!(parse(text).map(|span| span.to_string()).as_deref(), Ok(meant), "{text}");
        }
    }

    #[test]
    fn what_is_unclear_is_refused() {
        assert!(parse("6m").unwrap_err().contains("write 6mo or 6min"));
        assert!(parse("0d").unwrap_err().contains("leave it out"));
        for text in ["", "7", "d", "7d3", "-7d", "1.5d", "7 d", "7D", "3h7d", "1d1d", "7d ago", "99999999999999999999d"]
        {
            assert!(parse(text).unwrap_err().contains("is no duration"), "{text}");
        }
    }
}
