//! Finds pods in a kind that we know nothing of, by their shape.

use json_patch::jsonptr::Token;
use serde_json::Value;

/// Something in an object that makes pods.
pub(super) enum Found<'a> {
    /// It has a pod's `spec`, and so may have its `metadata`.
    Template,
    /// A pod's spec under some other name.
    Spec,
    /// A whole object, as an AppWrapper holds.
    Object(&'a Value),
}

/// Each with its JSON pointer, and the name of the innermost list item around it that has one.
pub(super) fn pods_in(object: &Value) -> Vec<(String, &str, Found<'_>)> {
    fn walk<'a>(value: &'a Value, at: &str, role: &'a str, into: &mut Vec<(String, &'a str, Found<'a>)>) {
        if !at.is_empty() && value["apiVersion"].is_string() && value["kind"].is_string() {
            return into.push((at.into(), role, Found::Object(value)));
        } else if is_pod_spec(&value["spec"]) {
            return into.push((at.into(), role, Found::Template));
        } else if is_pod_spec(value) {
            return into.push((at.into(), role, Found::Spec));
        }
        for (key, field) in value.as_object().into_iter().flatten().filter(|(key, _)| *key != "status") {
            walk(field, &format!("{at}/{}", Token::new(key).encoded()), role, into);
        }
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            walk(item, &format!("{at}/{index}"), item["name"].as_str().unwrap_or(role), into);
        }
    }
    let mut found = Vec::new();
    walk(object, "", "", &mut found);
    found
}

/// Whether a field outside any list of containers is about GPUs, as Spark's `gpu` is.
pub(super) fn has_gpu_field(value: &Value) -> bool {
    match value {
        Value::Object(fields) => {
            let mut others =
                fields.iter().filter(|(key, _)| !["containers", "nodeSelector"].contains(&&***key));
            others.any(|(key, field)| key.to_ascii_lowercase().contains("gpu") || has_gpu_field(field))
        }
        Value::Array(items) => items.iter().any(has_gpu_field),
        _ => false,
    }
}

fn is_pod_spec(value: &Value) -> bool {
    let is_container = |it: &Value| it["name"].is_string() || it["image"].is_string();
    value["containers"].as_array().is_some_and(|all| !all.is_empty() && all.iter().all(is_container))
}
