//! Parsers for what users type. Each error says what would have been accepted.

pub mod access;
pub mod labels;

use operations::name::Target;
use snapshot_core::api::{Family, Kind};

pub use connection::duration;
pub use operations::name::{name, namespace};

pub const VOLUME_MODES: [&str; 2] = ["Filesystem", "Block"];

pub fn name_prefix(text: &str) -> Result<String, String> {
    name(&format!("{text}x")).map(|_| text.into())
}

pub fn size(text: &str) -> Result<String, String> {
    operations::quantity::bytes(text)
        .map(|_| text.into())
        .ok_or_else(|| "use a size such as 500Mi, 10Gi or 1.5T".into())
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
