//! Which namespaces and labels are valid. Each error says what to write instead.

use super::text::{is_dns_label, is_dns_subdomain};

pub fn namespace(text: &str) -> Result<String, String> {
    let rule = "use up to 63 lower-case letters, digits and '-', with a letter or digit at each end";
    if is_dns_label(text) { Ok(text.into()) } else { Err(rule.into()) }
}

pub fn label_key(text: &str) -> Result<&str, String> {
    let (prefix, name) = text.split_once('/').unwrap_or(("x", text));
    let is_valid = is_dns_subdomain(prefix) && is_word(name);
    is_valid.then_some(text).ok_or_else(|| format!("{text:?} is no label key; use one such as app or example.com/tier"))
}

pub fn label_value(text: &str) -> Result<&str, String> {
    let rule = || format!("{text:?} is no label value; use up to 63 letters, digits, '-', '_' and '.'");
    (text.is_empty() || is_word(text)).then_some(text).ok_or_else(rule)
}

fn is_word(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || "-_.".contains(c))
}
