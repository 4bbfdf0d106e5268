//! Turns one Rust type into the OpenAPI schema of each API version.

use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde::Serialize;
use serde_json::{Value, json};

pub const VALIDATIONS: &str = "x-kubernetes-validations";

#[derive(JsonSchema)]
#[schemars(extend("format" = "date-time"))]
#[expect(dead_code, reason = "only its schema is used")]
pub struct Time(String);

#[derive(JsonSchema)]
#[schemars(extend(
    "x-kubernetes-int-or-string" = true,
    "pattern" = r"^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$",
))]
#[expect(dead_code, reason = "only its schema is used")]
pub struct Quantity(String);

/// Both API groups changed shape once, after `v1beta1`. A field or rule that is marked with an era exists only there.
#[derive(Clone, Copy, Serialize)]
pub enum Era {
    V1beta1,
    Later,
}

impl Era {
    pub const KEY: &str = "x-era";

    /// Takes the mark off a field or rule, and tells whether it belongs to this era.
    fn claims(self, part: &mut Value) -> bool {
        part.as_object_mut().and_then(|part| part.remove(Self::KEY)).is_none_or(|era| era == json!(self))
    }
}

/// Marks a field, for `#[schemars(transform = ...)]`.
pub fn only_in(era: Era) -> impl FnMut(&mut Schema) {
    move |schema| {
        schema.insert(Era::KEY.into(), json!(era));
    }
}

pub fn of<T: JsonSchema>(era: Era) -> Schema {
    let settings = SchemaSettings::openapi3().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings
        .with_transform(RecursiveTransform(move |schema: &mut Schema| narrow(schema, era)))
        .with_transform(RecursiveTransform(tidy))
        .into_generator()
        .into_root_schema_for::<T>();
    let fields = schema.get_mut("properties").expect("a kind is a struct");
    fields["apiVersion"] = json!({ "type": "string", "description": "The API group and version of this object." });
    fields["kind"] = json!({ "type": "string", "description": "The kind of this object." });
    fields["metadata"] = json!({ "type": "object" });
    schema
}

fn narrow(schema: &mut Schema, era: Era) {
    if let Some(Value::Object(fields)) = schema.get_mut("properties") {
        fields.retain(|_, field| era.claims(field));
    }
    if let Some(Value::Array(mut rules)) = schema.remove(VALIDATIONS) {
        rules.retain_mut(|rule| era.claims(rule));
        if !rules.is_empty() {
            schema.insert(VALIDATIONS.into(), rules.into());
        }
    }
}

fn tidy(schema: &mut Schema) {
    // In Kubernetes an optional field is absent, never null.
    schema.remove("nullable");
    schema.remove("title");
    if let Some(Value::String(text)) = schema.get_mut("description") {
        *text = text.replace('\n', " ");
    }
}
