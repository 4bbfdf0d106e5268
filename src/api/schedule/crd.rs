//! The schedules' CRDs, and the validation rules that are too long to stand beside their fields.

use kube::Resource;
use schemars::generate::SchemaSettings;
use schemars::transform::Transform;
use schemars::{JsonSchema, Schema, json_schema};
use serde_json::{Value, json};

use super::{ClusterSpec, Schedule, ScheduleKind, Spec, Status};
use crate::crd::rules::Rule;

const CRON: &str = r"^\s*(@(hourly|daily|midnight|weekly|monthly|yearly|annually)|([0-9*,/-]+\s+){2}([0-9a-z*,/?#+-]+\s+){2}[0-9a-z*,/?#+-]+)\s*$";
/// A minute over 59 or an hour over 23, other than as a step.
const OUT_OF_RANGE: &str =
    r"^\s*((\S*[,-])?0*([6-9][0-9]|[1-9][0-9]{2})|\S+\s+(\S*[,-])?0*(2[4-9]|[3-9][0-9]|[1-9][0-9]{2}))";
/// A step that is longer than its field: over 60, 24, 31, 12 and 7.
const LONG_STEP: &str = concat!(
    r"^\s*(\S*/0*(6[1-9]|[7-9][0-9]|[1-9][0-9]{2})|\S+\s+\S*/0*(2[5-9]|[3-9][0-9]|[1-9][0-9]{2})",
    r"|(\S+\s+){2}\S*/0*(3[2-9]|[4-9][0-9]|[1-9][0-9]{2})|(\S+\s+){3}\S*/0*(1[3-9]|[2-9][0-9]|1[0-9]{2})",
    r"|(\S+\s+){4}\S*/0*([89]|[1-9][0-9]))",
);
const LONG_STEP_REFUSAL: &str = "a step is longer than its field, where it would be ignored: for every 8 hours write \
                                 '0 */8 * * *', and not '*/480 * * * *'";

pub fn schedule_crds() -> [Value; 2] {
    ScheduleKind::ALL.map(definition)
}

fn rule(schema: &mut Schema, rule: &str, message: &str) {
    Rule::new(rule, message).transform(schema);
}

pub fn cron_line(field: &mut Schema) {
    rule(
        field,
        &format!("self.matches(r'(?i){CRON}')"),
        "use five fields (minute, hour, day, month, weekday) as in '0 2 * * *', or @hourly, @daily, @weekly, @monthly \
         or @yearly; a time zone goes in timeZone",
    );
    rule(field, &format!("!self.matches(r'{OUT_OF_RANGE}')"), "minutes are 0 to 59, and hours 0 to 23");
    rule(field, &format!("self == oldSelf || !self.matches(r'{LONG_STEP}')"), LONG_STEP_REFUSAL);
}

pub fn duration(field: &mut Schema) {
    rule(
        field,
        "self.matches('^([0-9]+(y|mo|w|d|h|min|m|s))+$')",
        "use whole numbers of y, mo, w, d, h, min and s, as in 36h or 1w3d",
    );
    rule(field, "!self.matches('^[0-9]+m$')", "m could be months or minutes: write mo or min");
}

/// Takes out what Kubernetes has no use for: an optional field is absent and never null, and a number is an int32.
fn tidy(schema: &mut Value) {
    let Value::Object(fields) = schema else { return };
    fields.remove("nullable");
    if let Some(Value::Array(required)) = fields.get_mut("required") {
        required.sort_by_key(Value::to_string);
    }
    if fields.get("format").is_some_and(|format| format == "uint32") {
        fields.extend([("format", json!("int32")), ("minimum", json!(0))].map(|(key, value)| (key.into(), value)));
    }
    fields.values_mut().for_each(tidy);
}

fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("$schema");
    schema.remove("title");
    let mut schema = schema.to_value();
    tidy(&mut schema);
    schema
}

fn definition(kind: ScheduleKind) -> Value {
    let (scope, short_name, reach, spec) = match kind {
        ScheduleKind::Namespaced => ("Namespaced", "snapsched", "its namespace", schema_of::<Spec>()),
        ScheduleKind::Cluster => ("Cluster", "csnapsched", "many namespaces", schema_of::<ClusterSpec>()),
    };
    let mut schema = json_schema!({
        "title": kind.name(),
        "description": format!("Takes snapshots of PVCs in {reach}, and deletes those that its rules no longer keep."),
        "type": "object",
        "required": ["spec"],
        "properties": {"spec": spec, "status": schema_of::<Status>()},
    });
    rule(
        &mut schema,
        "size(self.metadata.name) <= 63",
        "the name goes into a label, so it may have 63 characters at most",
    );
    // A stored schedule goes on running. Only a new one has no status.
    rule(&mut schema, &format!("has(self.status) || !self.spec.schedule.matches(r'{LONG_STEP}')"), LONG_STEP_REFUSAL);
    let (group, version) = (Schedule::group(&kind), Schedule::version(&kind));
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{}.{group}", kind.plural()),
            "labels": {"app.kubernetes.io/version": env!("CARGO_PKG_VERSION")},
            "annotations": {"helm.sh/resource-policy": "keep"},
        },
        "spec": {
            "group": group,
            "scope": scope,
            "names": {
                "kind": kind.name(),
                "plural": kind.plural(),
                "singular": kind.name().to_lowercase(),
                "shortNames": [short_name],
            },
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "schema": {"openAPIV3Schema": schema},
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns(),
            }],
        },
    })
}

fn columns() -> Value {
    let ready = |field| format!(".status.conditions[?(@.type==\"Ready\")].{field}");
    // A column of type date shows a time in the future as invalid.
    let columns = [
        ("Schedule", "string", ".spec.schedule".into(), 0),
        ("Zone", "string", ".spec.timeZone".into(), 1),
        ("Suspend", "boolean", ".spec.suspend".into(), 0),
        ("Ready", "string", ready("status"), 0),
        ("Claims", "integer", ".status.matchedClaims".into(), 0),
        ("Failed", "integer", ".status.failedClaims".into(), 0),
        ("Overdue", "integer", ".status.overdueClaims".into(), 0),
        ("Last-Success", "date", ".status.lastSuccessfulTime".into(), 0),
        ("Checked", "date", ".status.lastCheckTime".into(), 0),
        ("Next", "string", ".status.nextScheduleTime".into(), 0),
        ("Age", "date", ".metadata.creationTimestamp".into(), 0),
        ("Message", "string", ready("message"), 1),
    ];
    let column =
        |(name, kind, path, priority)| json!({"name": name, "type": kind, "jsonPath": path, "priority": priority});
    json!(columns.map(column))
}
