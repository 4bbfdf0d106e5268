//! Validation rules that the API server enforces. Their texts are part of the API: clients match on the messages.

use schemars::{Schema, transform::Transform};
use serde_json::{Value, json};

use super::schema::{Era, VALIDATIONS};

/// A CEL rule, for `#[schemars(transform = ...)]`.
pub struct Rule(Value);

impl Rule {
    pub fn new(rule: &str, message: &str) -> Self {
        Self(json!({ "rule": rule, "message": message }))
    }

    /// Leaves the rule out of `v1beta1`.
    pub fn after_v1beta1(mut self) -> Self {
        self.0[Era::KEY] = json!(Era::Later);
        self
    }
}

impl Transform for Rule {
    fn transform(&mut self, schema: &mut Schema) {
        let rules = schema.ensure_object().entry(VALIDATIONS).or_insert(json!([]));
        rules.as_array_mut().expect("rules are a list").push(self.0.clone());
    }
}

pub fn unchanged(message: &str) -> Rule {
    Rule::new("self == oldSelf", message)
}

pub fn immutable(field: &str) -> Rule {
    unchanged(&format!("{field} is immutable"))
}

/// Immutability that the group API gained in `v1beta2`.
pub fn set_once(field: &str) -> Rule {
    unchanged(&format!("{field} is immutable once set")).after_v1beta1()
}

/// On the parent of an immutable field, whose own rule does not run when the field is removed.
pub fn kept(field: &str) -> Rule {
    Rule::new(&format!("!has(oldSelf.{field}) || has(self.{field})"), &format!("{field} is required once set"))
}

pub fn exactly_one(a: &str, b: &str) -> Rule {
    Rule::new(
        &format!("(has(self.{a}) && !has(self.{b})) || (!has(self.{a}) && has(self.{b}))"),
        &format!("exactly one of {a} and {b} must be set"),
    )
}

pub fn not_empty(field: &str) -> Rule {
    Rule::new("size(self) > 0", &format!("{field} must not be the empty string when set"))
}

pub fn names_an_object(field: &str) -> Rule {
    Rule::new(
        "has(self.name) && has(self.__namespace__)",
        &format!("both {field}.name and {field}.namespace must be set"),
    )
}
