//! Labels and label selectors, as kubectl spells them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

pub fn label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("use KEY=VALUE, with commas between several")?;
    Ok((self::key(key)?.into(), self::value(value)?.into()))
}

/// The selector as a manifest holds it.
pub fn selector(text: &str) -> Result<LabelSelector, String> {
    let mut selector = LabelSelector::default();
    let mut in_set = false;
    let ends_term = |c: char| {
        in_set = c == '(' || (in_set && c != ')');
        c == ',' && !in_set
    };
    for term in text.split(ends_term) {
        match requirement(term.trim())? {
            // Upstream's controller reads matchLabels only, so all that fits goes there.
            (key, "In", values)
                if values.len() == 1
                    && !selector.match_labels.as_ref().is_some_and(|labels| labels.contains_key(key)) =>
            {
                selector.match_labels.get_or_insert_default().insert(key.into(), values[0].into());
            }
            (key, operator, values) => {
                selector.match_expressions.get_or_insert_default().push(LabelSelectorRequirement {
                    key: key.into(),
                    operator: operator.into(),
                    values: (!values.is_empty()).then(|| values.into_iter().map(String::from).collect()),
                })
            }
        }
    }
    Ok(selector)
}

/// The selector as it was typed. An empty one, as from an unset shell variable, would select everything.
pub fn selector_text(text: &str) -> Result<String, String> {
    selector(text).map(|_| text.into())
}

fn requirement(term: &str) -> Result<(&str, &'static str, Vec<&str>), String> {
    if let Some((head, set)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
        let values = set.split(',').map(value).collect::<Result<_, _>>()?;
        return match head.split_whitespace().collect::<Vec<_>>()[..] {
            [name, "in"] => Ok((key(name)?, "In", values)),
            [name, "notin"] => Ok((key(name)?, "NotIn", values)),
            _ => Err("write a set as 'KEY in (A,B)' or 'KEY notin (A,B)'".into()),
        };
    }
    for (sign, operator) in [("!=", "NotIn"), ("==", "In"), ("=", "In")] {
        if let Some((left, right)) = term.split_once(sign) {
            return Ok((key(left)?, operator, vec![value(right)?]));
        }
    }
    match term.strip_prefix('!') {
        Some(name) => Ok((key(name)?, "DoesNotExist", Vec::new())),
        None => Ok((key(term)?, "Exists", Vec::new())),
    }
}

fn key(text: &str) -> Result<&str, String> {
    operations::support::name::label_key(text.trim())
}

fn value(text: &str) -> Result<&str, String> {
    operations::support::name::label_value(text.trim())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    fn selector(text: &str) -> Result<Value, String> {
        super::selector(text).map(|selector| json!(selector))
    }

    #[test]
    fn every_form_of_a_selector_keeps_its_meaning() {
        assert_eq!(selector("a=1, x.io/b == 2"), Ok(json!({"matchLabels": {"a": "1", "x.io/b": "2"}})));
        assert_eq!(
            selector("a!=1,b in (1, 2),c notin(3),d,!e"),
            Ok(json!({"matchExpressions": [
                {"key": "a", "operator": "NotIn", "values": ["1"]},
                {"key": "b", "operator": "In", "values": ["1", "2"]},
                {"key": "c", "operator": "NotIn", "values": ["3"]},
                {"key": "d", "operator": "Exists"},
                {"key": "e", "operator": "DoesNotExist"},
            ]}))
        );
    }

    #[test]
    fn a_repeated_key_narrows_the_selection() {
        let second = json!([{"key": "a", "operator": "In", "values": ["2"]}]);
        assert_eq!(selector("a=1,a=2"), Ok(json!({"matchLabels": {"a": "1"}, "matchExpressions": second})));
    }

    #[test]
    fn a_selector_that_makes_no_sense_never_selects_everything() {
        for text in ["", " ", "a=1,", "=1", "a b", "a in (1", "a like (1)", "a=b=c", "a>1", "a: b"] {
            assert!(selector(text).is_err(), "{text}");
        }
    }
}
