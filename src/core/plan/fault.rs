//! The failures that go into `status.error`. Backup tools match on parts of these texts, so those parts are upstream's.

use std::fmt;

use crate::api::text::{fit, some_of};
use crate::api::{Family, Id, Kind, Text, Unreadable};

/// The most that we write into `status.error`.
pub(super) const ERROR_LIMIT: usize = 2048;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fault {
    pub family: Family,
    pub stage: Stage,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stage {
    GetClass,
    DefaultClass,
    CreateContent,
    Bind,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    Unreadable {
        id: Id,
        why: Text,
    },
    ClassMissing(Id),
    NoDefaultClass {
        driver: Text,
    },
    DefaultClasses {
        driver: Text,
        classes: Vec<Text>,
    },
    BadParameter {
        class: Id,
        why: Text,
    },
    ClaimMissing(Id),
    ClaimsUnbound(Vec<Id>),
    ClaimTerminating(Id),
    /// The claim's volume is missing, or is another claim's.
    VolumeMisbound {
        claim: Id,
        volume: Id,
    },
    NotCsi {
        claim: Id,
        volume: Id,
    },
    WrongDriver {
        class: Id,
        driver: Text,
        claims: Vec<(Id, Text)>,
    },
    MixedDrivers(Vec<(Id, Text)>),
    BadSelector {
        key: Text,
    },
    NothingSelected {
        namespace: Text,
    },
    ContentMissing(Id),
    /// An import names a content that was cut from a volume, or the reverse.
    ContentMismatch(Id),
    ContentMisbound {
        content: Id,
        import: bool,
    },
    ContentTerminating(Id),
}

impl From<&Unreadable> for Cause {
    fn from(unreadable: &Unreadable) -> Cause {
        Cause::Unreadable { id: unreadable.meta.id.clone(), why: unreadable.why.clone() }
    }
}

impl Fault {
    pub fn message(&self) -> Text {
        let noun = self.family.noun();
        let message = match self.stage {
            Stage::GetClass => format!("Failed to get {noun} class with error {}", Told(self)),
            Stage::DefaultClass => format!("Failed to set default {noun} class with error {}", Told(self)),
            Stage::CreateContent => format!("Failed to create {noun} content with error {}", Told(self)),
            Stage::Bind => Told(self).to_string(),
        };
        fit(&message, ERROR_LIMIT)
    }

    pub fn event_reason(&self) -> &'static str {
        let (single, group) = match (self.stage, &self.cause) {
            (Stage::GetClass, _) => ("GetSnapshotClassFailed", "GetGroupSnapshotClassFailed"),
            (Stage::DefaultClass, _) => ("SetDefaultSnapshotClassFailed", "SetDefaultGroupSnapshotClassFailed"),
            (Stage::CreateContent, _) => ("SnapshotContentCreationFailed", "GroupSnapshotContentCreationFailed"),
            (_, Cause::ContentMissing(_)) => ("SnapshotContentMissing", "GroupSnapshotContentMissing"),
            (_, Cause::ContentMismatch(_)) => ("SnapshotContentMismatch", "GroupSnapshotContentMismatch"),
            (_, Cause::ContentMisbound { .. }) => ("SnapshotContentMisbound", "GroupSnapshotContentMisbound"),
            (Stage::Bind, _) => ("SnapshotBindFailed", "GroupSnapshotBindFailed"),
        };
        self.family.pick(single, group)
    }
}

/// A fault's cause and its remedy.
struct Told<'a>(&'a Fault);

impl fmt::Display for Told<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Fault { family, cause, .. } = self.0;
        let (noun, default) = (family.noun(), family.names().default_class);
        let with_drivers = |claims: &[(Id, Text)]| {
            some_of(&claims.iter().map(|(claim, driver)| format!("{} ({driver})", claim.name)).collect::<Vec<_>>())
        };
        match cause {
            Cause::Unreadable { id, why } => write!(f, "{id} cannot be read: {why}; correct that object"),
            Cause::ClassMissing(class) => {
                write!(f, "{} \"{}\" not found; create it, or name another class", class.kind.name(), class.name)
            }
            Cause::NoDefaultClass { driver } => {
                write!(
                    f,
                    "cannot find default {noun} class for driver {driver}; name a class, or annotate one with {default}=true"
                )
            }
            Cause::DefaultClasses { driver, classes } => write!(
                f,
                "{} default snapshot classes were found for driver {driver}: {}; name a class, or leave {default} on only one",
                classes.len(),
                some_of(classes)
            ),
            Cause::BadParameter { class, why } => write!(f, "{why}; correct {class}"),
            Cause::ClaimMissing(claim) => write!(f, "{claim} not found; create it, or delete this {noun}"),
            Cause::ClaimsUnbound(claims) => {
                let names: Vec<_> = claims.iter().map(|claim| &claim.name).collect();
                write!(f, "the PVC {} is not yet bound to a PV; the {noun} is taken once it is", some_of(&names))
            }
            Cause::ClaimTerminating(claim) => {
                write!(f, "{claim} is being deleted, so it is too late to take a {noun} of it")
            }
            Cause::VolumeMisbound { claim, volume } => {
                write!(f, "{volume} is missing or its claimRef does not name {claim}; mend that binding")
            }
            Cause::NotCsi { claim, volume } => {
                write!(f, "{claim} is bound to {volume}, which is no CSI volume; only those have snapshots")
            }
            Cause::WrongDriver { class, driver, claims } => write!(
                f,
                "{class} is for driver {driver}, which is not that of the PVC {}; use a class of the volume's driver",
                with_drivers(claims)
            ),
            Cause::MixedDrivers(claims) => {
                write!(
                    f,
                    "the selected PVCs have different drivers: {}; select those of one driver",
                    with_drivers(claims)
                )
            }
            Cause::BadSelector { key } => write!(
                f,
                "the selector's expression on \"{key}\" is invalid; use In or NotIn with values, or Exists or DoesNotExist with none"
            ),
            Cause::NothingSelected { namespace } => {
                write!(f, "the selector matches no PVC in namespace {namespace}; label the PVCs, or delete this {noun}")
            }
            Cause::ContentMissing(content) => {
                write!(f, "{} is missing: {}; create it, or delete this {noun}", content.kind.name(), content.name)
            }
            Cause::ContentMismatch(content) => write!(
                f,
                "{content} and this {noun} disagree on whether it is pre-provisioned; an import needs a content with a snapshot handle in its spec"
            ),
            Cause::ContentMisbound { content, import: true } => write!(
                f,
                "{} [{}] is bound to a different {noun}; its reference must name this one, with this UID or none",
                content.kind.name(),
                content.name
            ),
            Cause::ContentMisbound { content, import: false } => write!(
                f,
                "{} is not bound to the {} correctly: the reference in {} must name this {noun} and its UID",
                content.kind.name(),
                Kind::Snapshot(*family).name(),
                content.name
            ),
            Cause::ContentTerminating(content) => {
                write!(f, "{content} is being deleted; import the {noun} through a new content")
            }
        }
    }
}
