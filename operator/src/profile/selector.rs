//! Kubernetes' label selector, with bounds and rules in its schema.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

const VALUES_ADVICE: &str = "In and NotIn need values, and Exists and DoesNotExist take none";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Selector {
    /// Labels that must all have these values.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 32))]
    match_labels: BTreeMap<String, String>,
    /// Requirements that must all hold.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    match_expressions: Vec<Requirement>,
}

/// A requirement on one label.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [json!({
    "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "message": VALUES_ADVICE,
})]))]
struct Requirement {
    /// The label's key.
    #[schemars(length(min = 1, max = 317))]
    key: String,
    /// How the label must relate to the values.
    operator: Operator,
    /// The values for In and NotIn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 63)))]
    values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn problem(&self) -> Option<&'static str> {
        let is_odd =
            |it: &Requirement| matches!(it.operator, Operator::In | Operator::NotIn) == it.values.is_empty();
        self.match_expressions.iter().any(is_odd).then_some(VALUES_ADVICE)
    }

    /// As a node affinity spells them.
    pub fn requirements(&self) -> Vec<serde_json::Value> {
        let labels = self.match_labels.iter();
        let labels = labels.map(|(key, value)| json!({"key": key, "operator": "In", "values": [value]}));
        labels.chain(self.match_expressions.iter().map(|requirement| json!(requirement))).collect()
    }

    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.match_labels.iter().all(|(key, value)| label(key) == Some(value))
            && self.match_expressions.iter().all(|requirement| requirement.admits(label(&requirement.key)))
    }
}

impl Requirement {
    fn admits(&self, value: Option<&str>) -> bool {
        let listed = || self.values.iter().any(|listed| Some(listed.as_str()) == value);
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_mean_what_they_do_in_kubernetes() {
        let expression = |key, operator, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
        let cases = [
            (json!({}), true),
            (json!({"matchLabels": {"team": "llm"}}), true),
            (json!({"matchLabels": {"team": "llm", "tier": ""}}), false),
            (expression("team", "In", &["vision", "llm"]), true),
            (expression("tier", "In", &[""]), false),
            (expression("team", "NotIn", &["llm"]), false),
            (expression("tier", "NotIn", &["llm"]), true),
            (expression("team", "Exists", &[]), true),
            (expression("team", "DoesNotExist", &[]), false),
        ];
        for (text, expected) in cases {
            let selector = Selector::deserialize(&text).unwrap();
            assert_eq!(selector.matches(|key| (key == "team").then_some("llm")), expected, "{text}");
        }
    }
}
