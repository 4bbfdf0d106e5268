//! Durations as users type them in flags.

use std::time::Duration;

/// Longer durations are cut to this, so that no deadline overflows. Ten years is as good as never.
pub const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

/// A Go duration, with a negative one read as zero.
pub fn duration(text: &str) -> Result<Duration, String> {
    match text.parse::<kube::core::Duration>() {
        // kube takes "" and a lone sign for zero; Go does not.
        Ok(parsed) if text.contains(|c: char| c.is_ascii_digit()) => {
            Ok(if parsed.is_negative() { Duration::ZERO } else { LONGEST.min(parsed.into()) })
        }
        _ => Err("use a duration with a unit, such as 500ms, 30s or 1m30s".into()),
    }
}
