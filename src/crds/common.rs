//! Types that snapshots and groups share.
#![expect(dead_code, reason = "only the schemas of these types are used")]

use schemars::JsonSchema;

use super::definition::Column;

pub const CLASS_COLUMNS: &[Column] =
    &[("Driver", "string", ".driver"), ("DeletionPolicy", "string", ".deletionPolicy")];

#[derive(JsonSchema)]
pub enum DeletionPolicy {
    Delete,
    Retain,
}

#[derive(JsonSchema)]
#[schemars(extend("format" = "date-time"))]
pub struct Time(String);

#[derive(JsonSchema)]
#[schemars(extend(
    "x-kubernetes-int-or-string" = true,
    "pattern" = r"^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$",
))]
pub struct Quantity(String);

/// The latest failure. The work is tried again, and success removes this field.
#[derive(JsonSchema)]
pub struct Failure {
    /// What went wrong, in the driver's own words if it came from the driver.
    message: Option<String>,
    /// When it went wrong.
    time: Option<Time>,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase", extend("x-kubernetes-map-type" = "atomic"))]
pub struct Reference {
    /// The object's API group and version.
    api_version: Option<String>,
    /// Not used.
    field_path: Option<String>,
    /// The object's kind.
    kind: Option<String>,
    /// The object's name.
    name: Option<String>,
    /// The object's namespace.
    namespace: Option<String>,
    /// The object's version when this reference was made. It plays no part in binding.
    resource_version: Option<String>,
    /// The object's UID. Leave it out of an import: the controller fills it in when it binds the two.
    uid: Option<String>,
}
