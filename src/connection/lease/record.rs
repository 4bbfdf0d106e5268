//! A Lease, kept as JSON so that an update preserves the fields that we do not know.

use serde::Deserialize;
use serde_json::Value;

use crate::error::ApiError;

/// Refuses what the elector could not index into, or add to, without a panic.
pub fn parse(json: &str) -> Result<Value, ApiError> {
    let record: Value = serde_json::from_str(json).map_err(ApiError::no_answer)?;
    let (metadata, spec) = (&record["metadata"], &record["spec"]);
    let is_map = |value: &Value| value.is_object() || value.is_null();
    let is_count = |field| Option::<i32>::deserialize(&spec[field]).is_ok();
    let is_lease = record["kind"] == "Lease"
        && [metadata, &metadata["labels"], spec].into_iter().all(is_map)
        && ["leaseDurationSeconds", "leaseTransitions"].into_iter().all(is_count);
    if is_lease { Ok(record) } else { Err(ApiError::no_answer(anyhow::anyhow!("the answer is no lease"))) }
}

#[test]
fn only_the_shape_of_a_lease_passes() {
    let passes = |fields: &str| parse(&format!(r#"{{"kind": "Lease", {fields}}}"#)).is_ok();
    assert!(passes(r#""metadata": {}, "spec": {"leaseDurationSeconds": 15, "strategy": "new"}"#));
    for fields in [
        r#""spec": []"#,
        r#""metadata": "text""#,
        r#""metadata": {"labels": 1}"#,
        r#""spec": {"leaseDurationSeconds": 18446744073709551615}"#,
        r#""spec": {"leaseTransitions": 9223372036854775807}"#,
    ] {
        assert!(!passes(fields), "{fields}");
    }
    for other in ["[]", "null", r#"{"kind": "Status"}"#] {
        assert!(parse(other).is_err(), "{other}");
    }
}
