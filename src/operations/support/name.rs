//! The names that users give: which are valid, and what a mistyped one may have meant.

use snapshot_core::api::Family;
use snapshot_core::api::text::{is_dns_label, is_dns_subdomain, some_of};

pub fn name(text: &str) -> Result<String, String> {
    let rule = "use up to 253 lower-case letters, digits, '-' and '.', with a letter or digit at each end";
    if is_dns_subdomain(text) { Ok(text.into()) } else { Err(rule.into()) }
}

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

/// A snapshot as a user names it: `NAME`, or `KIND/NAME` as `-o name` prints it.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub family: Option<Family>,
    pub name: String,
}

/// The names that `typed` may be a slip for, likeliest first.
pub fn near<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let scored = names.into_iter().map(|name| (strsim::damerau_levenshtein(typed, name), name));
    let is_near = |(distance, name): &(usize, &str)| {
        *distance <= (typed.len() / 3).max(1) || name.contains(typed) || typed.contains(name)
    };
    let mut near: Vec<_> = scored.filter(is_near).collect();
    near.sort_unstable();
    near.into_iter().take(3).map(|(_, name)| name).collect()
}

/// A sentence, with a space before it, on what exists in place of `typed`.
pub fn suggestion(typed: &str, names: &[&str]) -> String {
    match near(typed, names.iter().copied()) {
        _ if names.is_empty() => " There are none.".into(),
        near if near.is_empty() => format!(" These exist: {}.", some_of(names)),
        near => format!(" Did you mean {}?", near.join(" or ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slips_get_the_nearest_names_and_strangers_the_whole_list() {
        let names = ["data-postgres-0", "date", "logs"];
        assert_eq!(suggestion("data", &names), " Did you mean date or data-postgres-0?");
        assert_eq!(suggestion("lgos", &names), " Did you mean logs?");
        assert_eq!(suggestion("cache", &names), " These exist: data-postgres-0, date, logs.");
        assert_eq!(suggestion("cache", &[]), " There are none.");
    }
}
