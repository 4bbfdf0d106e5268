//! Label selectors, for a group's claims and a volume's nodes.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{List, Text};

pub type Labels = BTreeMap<Text, Text>;

/// Matches labels that meet every requirement.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector(pub List<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct Requirement {
    pub key: Text,
    pub operator: Operator,
    #[serde(default)]
    pub values: Vec<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    #[serde(other)]
    Unknown,
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.is_met_by(labels.get(&requirement.key)))
    }

    /// The key of a requirement that Kubernetes would refuse in a label selector. The group CRD lets those through.
    pub fn invalid_key(&self) -> Option<&Text> {
        let invalid = |requirement: &&Requirement| match requirement.operator {
            Operator::In | Operator::NotIn => requirement.values.is_empty(),
            Operator::Exists | Operator::DoesNotExist => !requirement.values.is_empty(),
            Operator::Gt | Operator::Lt | Operator::Unknown => true,
        };
        self.0.iter().find(invalid).map(|requirement| &requirement.key)
    }
}

impl Requirement {
    fn is_met_by(&self, value: Option<&Text>) -> bool {
        let numbers = || value?.parse::<i64>().ok().zip(self.values.first()?.parse::<i64>().ok());
        match self.operator {
            Operator::In => value.is_some_and(|value| self.values.contains(value)),
            Operator::NotIn => value.is_none_or(|value| !self.values.contains(value)),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
            Operator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
            Operator::Unknown => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_operator_has_its_kubernetes_meaning() {
        let labels = Labels::from([("tier".into(), "3".into())]);
        for (key, operator, values, matches, valid) in [
            ("tier", "In", vec!["2", "3"], true, true),
            ("zone", "In", vec!["3"], false, true),
            ("tier", "NotIn", vec!["3"], false, true),
            ("zone", "NotIn", vec!["3"], true, true),
            ("tier", "NotIn", vec![], true, false),
            ("tier", "Exists", vec![], true, true),
            ("tier", "DoesNotExist", vec![], false, true),
            ("tier", "Gt", vec!["2"], true, false),
            ("tier", "Lt", vec!["3"], false, false),
            ("tier", "Like", vec!["3"], false, false),
        ] {
            let requirement = serde_json::json!({"key": key, "operator": operator, "values": values});
            let selector = Selector([serde_json::from_value(requirement).unwrap()].into());
            assert_eq!((selector.matches(&labels), selector.invalid_key().is_none()), (matches, valid), "{selector:?}");
        }
    }
}
