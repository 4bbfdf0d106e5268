//! Parsers for what users type. Each error says what would have been accepted.

pub mod access;
pub mod application;
pub mod keep;
pub mod labels;
pub mod output;
pub mod overrides;
pub mod pod;
pub mod words;

use std::time::Duration;

use operations::domain::selection::Selection;
use operations::support::name::Target;
use operations::support::time::{self, Moment};
use snapshot_core::api::{Family, Kind};

pub use connection::duration;
pub use operations::support::name::{name, namespace};

pub const VOLUME_MODES: [&str; 2] = ["Filesystem", "Block"];

pub fn name_prefix(text: &str) -> Result<String, String> {
    name(&format!("{text}x")).map(|_| text.into())
}

/// A duration that may begin with days, as ages are printed: `30d`, `2d12h`, `90m`.
pub fn age(text: &str) -> Result<Duration, String> {
    let parse = || {
        let (days, rest) = text.split_once('d').unwrap_or(("0", text));
        let rest = if rest.is_empty() && !text.is_empty() { Duration::ZERO } else { duration(rest).ok()? };
        Duration::from_secs(days.parse::<u64>().ok()?.checked_mul(86_400)?).checked_add(rest)
    };
    parse().ok_or_else(|| "use an age with a unit, such as 90m, 12h or 30d".into())
}

pub fn time(text: &str) -> Result<Moment, String> {
    time::parse(text, age(text).ok(), &jiff::Zoned::now())
}

pub fn size(text: &str) -> Result<String, String> {
    operations::support::quantity::bytes(text)
        .map(|_| text.into())
        .ok_or_else(|| "use a size such as 500Mi, 10Gi or 1.5T".into())
}

/// `NAME`, or `KIND/NAME` with any of kubectl's words for the kind.
fn name_of(kind: &str, resource: &str, short: &[&str], text: &str) -> Result<String, String> {
    let Some((typed, rest)) = text.split_once('/') else { return name(text) };
    let word = typed.split('.').next().unwrap_or_default().to_lowercase();
    if word == kind.to_lowercase() || word == resource || short.contains(&word.as_str()) {
        return name(rest);
    }
    Err(format!("use NAME or {}/NAME; a namespace goes after -n", short[0]))
}

/// The parser for the name of an object of this kind.
pub fn named(kind: Kind) -> impl Fn(&str) -> Result<String, String> + Clone + Send + Sync {
    let short: &[&str] = match kind {
        Kind::Snapshot(family) => family.pick(&["vs"], &["vgs"]),
        Kind::Content(family) => family.pick(&["vsc", "vscs"], &["vgsc", "vgscs"]),
        Kind::Class(family) => family.pick(&["vsclass", "vsclasses"], &["vgsclass", "vgsclasses"]),
        Kind::Claim => &["pvc"],
        Kind::Volume => &["pv"],
        Kind::Node => &["no"],
    };
    move |text| name_of(kind.name(), kind.resource(), short, text)
}

pub fn pvc(text: &str) -> Result<String, String> {
    named(Kind::Claim)(text)
}

pub fn snapshot(text: &str) -> Result<String, String> {
    named(Kind::Snapshot(Family::Single))(text)
}

pub fn content(text: &str) -> Result<String, String> {
    named(Kind::Content(Family::Single))(text)
}

pub fn class(text: &str) -> Result<String, String> {
    named(Kind::Class(Family::Single))(text)
}

pub fn storage_class(text: &str) -> Result<String, String> {
    name_of("StorageClass", "storageclasses", &["sc"], text)
}

pub fn target(text: &str) -> Result<Target, String> {
    let Some((_, rest)) = text.split_once('/') else { return Ok(Target { family: None, name: name(text)? }) };
    let name = name(rest)?;
    let family = Family::ALL.into_iter().find(|family| named(Kind::Snapshot(*family))(text).is_ok());
    let family =
        family.ok_or("use NAME, volumesnapshot/NAME or volumegroupsnapshot/NAME; a namespace goes after -n")?;
    Ok(Target { family: Some(family), name })
}

/// A [`target`], or `pvc/NAME` for that PVC's latest ready snapshot.
pub fn selection(text: &str) -> Result<Selection, String> {
    target(text).map(Selection::Named).or_else(|error| pvc(text).map(Selection::Latest).map_err(|_| error))
}

#[cfg(test)]
mod tests {
    use super::*;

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
