//! Parsers for what users type. Each error says what would have been accepted.

pub mod labels;
pub mod quantity;

use snapshot_core::api::text::{is_dns_label, is_dns_subdomain, some_of};
use snapshot_core::api::{Family, Kind};

pub use connection::duration;

pub const VOLUME_MODES: [&str; 2] = ["Filesystem", "Block"];

pub fn name(text: &str) -> Result<String, String> {
    let rule = "use up to 253 lower-case letters, digits, '-' and '.', with a letter or digit at each end";
    if is_dns_subdomain(text) { Ok(text.into()) } else { Err(rule.into()) }
}

pub fn name_prefix(text: &str) -> Result<String, String> {
    name(&format!("{text}x")).map(|_| text.into())
}

pub fn namespace(text: &str) -> Result<String, String> {
    let rule = "use up to 63 lower-case letters, digits and '-', with a letter or digit at each end";
    if is_dns_label(text) { Ok(text.into()) } else { Err(rule.into()) }
}

/// A snapshot as a user names it: `NAME`, or `KIND/NAME` as `-o name` prints it.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub family: Option<Family>,
    pub name: String,
}

pub fn target(text: &str) -> Result<Target, String> {
    let Some((kind, rest)) = text.split_once('/') else { return Ok(Target { family: None, name: name(text)? }) };
    let word = kind.split('.').next().unwrap_or_default().to_lowercase();
    let is_meant = |family: &Family| {
        let kind = Kind::Snapshot(*family);
        [family.pick("vs", "vgs"), kind.resource(), &kind.name().to_lowercase()].contains(&word.as_str())
    };
    let family = Family::ALL.into_iter().find(is_meant);
    let family =
        family.ok_or("use NAME, volumesnapshot/NAME or volumegroupsnapshot/NAME; a namespace goes after -n")?;
    Ok(Target { family: Some(family), name: name(rest)? })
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

    #[test]
    fn a_target_may_carry_its_kind() {
        for (text, family) in [
            ("a.b", None),
            ("vs/a.b", Some(Family::Single)),
            ("volumesnapshot.snapshot.storage.k8s.io/a.b", Some(Family::Single)),
            ("VolumeGroupSnapshots/a.b", Some(Family::Group)),
        ] {
            assert_eq!(target(text), Ok(Target { family, name: "a.b".into() }));
        }
        assert!(["prod/a", "vs/", "vs/a/b", "A"].iter().all(|text| target(text).is_err()));
    }
}
