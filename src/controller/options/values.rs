//! Parsers for single values. Each error says what would have been accepted.

use std::{ops::RangeInclusive, path::PathBuf, time::Duration};

pub(super) use connection::duration;

/// Linux keeps a socket's path in 108 bytes, with a final NUL.
const LONGEST_SOCKET_PATH: usize = 107;

pub(super) fn boolean(text: &str) -> Result<bool, String> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
        _ => Err("use true or false".into()),
    }
}

/// An integer as Go reads it: `0x10` is 16, and `010` is 8.
pub(super) fn integer(text: &str) -> Result<i64, String> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text).to_ascii_lowercase().replace('_', "");
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0o", digits)) => (8, digits),
        Some(("0b", digits)) => (2, digits),
        _ => (if unsigned.starts_with('0') { 8 } else { 10 }, unsigned.as_str()),
    };
    match i64::from_str_radix(digits, radix) {
        Ok(value) if !digits.starts_with(['-', '+']) => Ok(if text.starts_with('-') { -value } else { value }),
        _ => Err("use a whole number".into()),
    }
}

pub(super) fn integer_in(range: RangeInclusive<u32>) -> impl Fn(&str) -> Result<u32, String> + Clone {
    move |text| {
        let value = integer(text).ok().and_then(|value| u32::try_from(value).ok());
        value
            .filter(|value| range.contains(value))
            .ok_or_else(|| format!("use a whole number from {} to {}", range.start(), range.end()))
    }
}

pub(super) fn rate(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|rate: &f64| rate.is_finite() && (*rate <= 0.0 || *rate >= 0.001))
        .ok_or_else(|| "use a number of requests per second from 0.001 up, or -1 for no limit".into())
}

pub(super) fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|value| !value.is_zero()).ok_or_else(|| "use a duration above zero".into())
}

/// A length of 0 would give every snapshot the same name, and so the same backend snapshot.
pub(super) fn uuid_length(text: &str) -> Result<i64, String> {
    integer(text)
        .ok()
        .filter(|length| matches!(length, -1 | 1..=32))
        .ok_or_else(|| "use a length from 1 to 32, or -1 for the whole UID".into())
}

pub(super) fn prefix(text: &str) -> Result<String, String> {
    if text.is_empty() { Err("give a prefix, or leave the flag out".into()) } else { Ok(text.into()) }
}

pub(super) type Labels = Vec<(String, String)>;

/// `key:value,key:value`. A label that the API server refuses would fail every write of the lease.
pub(super) fn labels(text: &str) -> Result<Labels, String> {
    let label = |item: &str| {
        let (key, value) = item.split_once(':')?;
        let key_is_valid = match key.split_once('/') {
            Some((domain, name)) => domain.len() <= 253 && domain.split('.').all(is_dns_label) && is_label_value(name),
            None => is_label_value(key),
        };
        (key_is_valid && (value.is_empty() || is_label_value(value))).then(|| (key.into(), value.into()))
    };
    text.split(',')
        .filter(|item| !item.is_empty())
        .map(|item| label(item).ok_or_else(|| format!("{item:?} is not a Kubernetes label written as key:value")))
        .collect()
}

pub(super) fn namespace(text: &str) -> Result<String, String> {
    if is_dns_label(text) {
        Ok(text.into())
    } else {
        Err("use a namespace's name: up to 63 lower-case letters, digits and '-'".into())
    }
}

pub(super) fn socket_path(text: &str) -> Result<PathBuf, String> {
    let path = text.strip_prefix("unix://").or_else(|| text.strip_prefix("unix:"));
    match path.or(text.starts_with('/').then_some(text)) {
        None | Some("") => Err("use the socket's absolute path, such as /csi/csi.sock or unix:///csi/csi.sock".into()),
        Some(path) if path.len() > LONGEST_SOCKET_PATH => {
            Err(format!("a socket's path has at most {LONGEST_SOCKET_PATH} bytes; mount its folder at a shorter one"))
        }
        Some(path) => Ok(path.into()),
    }
}

pub(super) fn host_and_port(text: &str) -> Result<(Option<String>, u16), String> {
    let parse = || {
        let (host, port) = text.rsplit_once(':')?;
        let host = match host.strip_prefix('[') {
            Some(bracketed) => bracketed.strip_suffix(']')?,
            None if host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) => host,
            None => return None,
        };
        // Go listens on both IP families for each of these.
        let everywhere = matches!(host, "" | "0.0.0.0" | "::");
        Some(((!everywhere).then(|| host.into()), port.parse().ok()?))
    };
    parse().ok_or_else(|| "use a port and an optional host, such as :8080, 10.0.0.1:8080 or [::1]:8080".into())
}

pub(super) fn metrics_path(text: &str) -> Result<String, String> {
    match text {
        "/healthz/leader-election" | "/readyz" => Err("a probe has that path; use another, such as /metrics".into()),
        _ if text.starts_with('/') => Ok(text.into()),
        _ => Err("use a path that starts with '/', such as /metrics".into()),
    }
}

fn is_dns_label(text: &str) -> bool {
    is_label_value(text) && !text.contains(|c: char| c.is_ascii_uppercase() || "_.".contains(c))
}

fn is_label_value(text: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
        && text.chars().all(|c| alphanumeric(c) || "-_.".contains(c))
}
