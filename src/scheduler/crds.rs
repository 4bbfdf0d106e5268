//! Keeps `deploy/scheduler/crds.yaml` equal to the types, and adds the rules that a derive cannot state.

use std::path::Path;
use std::{env, fs};

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use operations::commands::schedule::api::{API_VERSION, ClusterSpec, ScheduleKind, Spec, Status};

const HEADER: &str = "\
# Generated from src/operations/schedule/api.rs and src/scheduler/crds.rs by `make crds`. Do not edit.
# Deleting these deletes the schedules, and no snapshot.
";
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

fn rule(schema: &mut Value, rule: &str, message: &str) {
    let rules = schema["x-kubernetes-validations"].as_array().into_iter().flatten().cloned();
    schema["x-kubernetes-validations"] = rules.chain([json!({"rule": rule, "message": message})]).collect();
}

fn selector_rules(selector: &mut Value) {
    let fields = &mut selector["properties"];
    fields["matchLabels"]["additionalProperties"]["maxLength"] = 63.into();
    rule(
        &mut fields["matchExpressions"]["items"],
        "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
        "In and NotIn need values, and Exists and DoesNotExist take none",
    );
}

fn spec_rules(spec: &mut Value) {
    rule(
        spec,
        "!has(self.volumeGroupSnapshotClassName) || !has(self.volumeSnapshotClassName)",
        "set volumeSnapshotClassName or volumeGroupSnapshotClassName, not both",
    );
    rule(
        spec,
        "!has(self.volumeGroupSnapshotClassName) || !has(self.claims.storageClassNames) \
         || size(self.claims.storageClassNames) == 0",
        "a group selects PVCs by their labels alone: remove claims.storageClassNames",
    );
    let fields = &mut spec["properties"];
    rule(
        &mut fields["schedule"],
        &format!("self.matches(r'(?i){CRON}')"),
        "use five fields (minute, hour, day, month, weekday) as in '0 2 * * *', or @hourly, @daily, @weekly, @monthly \
         or @yearly; a time zone goes in timeZone",
    );
    rule(
        &mut fields["schedule"],
        &format!("!self.matches(r'{OUT_OF_RANGE}')"),
        "minutes are 0 to 59, and hours 0 to 23",
    );
    rule(&mut fields["schedule"], &format!("self == oldSelf || !self.matches(r'{LONG_STEP}')"), LONG_STEP_REFUSAL);
    for path in ["/keep/properties/within", "/keep/properties/afterClaimDeleted", "/spread", "/readyTimeout"] {
        let duration = fields.pointer_mut(path).unwrap();
        rule(
            duration,
            "self.matches('^([0-9]+(y|mo|w|d|h|min|m|s))+$')",
            "use whole numbers of y, mo, w, d, h, min and s, as in 36h or 1w3d",
        );
        rule(duration, "!self.matches('^[0-9]+m$')", "m could be months or minutes: write mo or min");
    }
    selector_rules(&mut fields["claims"]["properties"]["selector"]);
    fields.get_mut("namespaceSelector").map(selector_rules);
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
    schema.to_value()
}

fn definition(kind: ScheduleKind) -> Value {
    let (scope, short_name, reach, mut spec) = match kind {
        ScheduleKind::Namespaced => ("Namespaced", "snapsched", "its namespace", schema_of::<Spec>()),
        ScheduleKind::Cluster => ("Cluster", "csnapsched", "many namespaces", schema_of::<ClusterSpec>()),
    };
    spec_rules(&mut spec);
    let mut schema = json!({
        "title": kind.name(),
        "description": format!("Takes snapshots of PVCs in {reach}, and deletes those that its rules no longer keep."),
        "type": "object",
        "required": ["spec"],
        "properties": {"spec": spec, "status": schema_of::<Status>()},
    });
    tidy(&mut schema);
    rule(
        &mut schema,
        "size(self.metadata.name) <= 63",
        "the name goes into a label, so it may have 63 characters at most",
    );
    // A stored schedule goes on running. Only a new one has no status.
    rule(&mut schema, &format!("has(self.status) || !self.spec.schedule.matches(r'{LONG_STEP}')"), LONG_STEP_REFUSAL);
    let (group, version) = API_VERSION.split_once('/').unwrap();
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

#[test]
fn the_shipped_crds_are_current() {
    let definitions = ScheduleKind::ALL.map(definition);
    let documents = definitions.iter().map(|definition| serde_saphyr::to_string(definition).unwrap());
    let rendered = documents.fold(HEADER.to_owned(), |file, document| file + "---\n" + &document);
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy/scheduler/crds.yaml");
    if env::var_os("WRITE_CRDS").is_some() {
        fs::write(&path, &rendered).unwrap();
    }
    let shipped = fs::read_to_string(&path).unwrap();
    assert!(shipped == rendered, "deploy/scheduler/crds.yaml is stale: run `make crds`");
    assert_eq!(serde_saphyr::from_multiple::<Value>(&shipped).unwrap(), definitions, "YAML changed a value");
}
