//! The names that users give: which are valid, and what a mistyped one may have meant.

use snapshot_core::api::Family;
pub use snapshot_core::api::syntax::{label_key, label_value, namespace};
use snapshot_core::api::text::{is_dns_subdomain, some_of};

pub fn name(text: &str) -> Result<String, String> {
    let rule = "use up to 253 lower-case letters, digits, '-' and '.', with a letter or digit at each end";
    if is_dns_subdomain(text) { Ok(text.into()) } else { Err(rule.into()) }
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
pub fn suggestion(typed: &str, names: &[impl AsRef<str>]) -> String {
    let names = &Vec::from_iter(names.iter().map(AsRef::as_ref));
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
        assert_eq!(suggestion("cache", &names[..0]), " There are none.");
    }
}
