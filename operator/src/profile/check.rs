//! Reads a spec that has not been through the API server, with those of its checks that bear on injection.

use anyhow::{Result, anyhow, ensure};
use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{NcclProfile, Spec};
use crate::pod::without_nulls;

impl Spec {
    /// Also returns the paths of fields that this release does not have.
    pub fn check(spec: &Value) -> Result<(Self, Vec<String>)> {
        let spec = if spec.is_null() { json!({}) } else { without_nulls(spec) };
        ensure!(spec.is_object(), "spec: must be a map");
        let definition = json!(NcclProfile::crd());
        let schema = &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
        let mut unknown = Vec::new();
        check("spec", &spec, schema, &mut unknown)?;
        let spec: Self = serde_path_to_error::deserialize(spec).map_err(|error| anyhow!("spec.{error}"))?;
        spec.problem().map_or(Ok((spec, unknown)), |problem| Err(anyhow!(problem)))
    }
}

/// Holds a value to its schema's sizes and ranges.
fn check(path: &str, value: &Value, schema: &Value, unknown: &mut Vec<String>) -> Result<()> {
    let (size, least, most, unit) = match value {
        Value::Number(number) => (number.as_f64(), "minimum", "maximum", ""),
        Value::String(text) => (Some(text.chars().count() as f64), "minLength", "maxLength", " characters"),
        Value::Array(items) => (Some(items.len() as f64), "minItems", "maxItems", " items"),
        Value::Object(fields) => (Some(fields.len() as f64), "minProperties", "maxProperties", " items"),
        _ => return Ok(()),
    };
    let (least, most) = (schema[least].as_f64(), schema[most].as_f64());
    ensure!(least.is_none() || size >= least, "{path}: must be at least {}{unit}", least.unwrap_or_default());
    ensure!(most.is_none() || size <= most, "{path}: must be at most {}{unit}", most.unwrap_or_default());

    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        check(&format!("{path}[{index}]"), item, &schema["items"], unknown)?;
    }
    for (name, field) in value.as_object().filter(|_| schema["properties"].is_object()).into_iter().flatten()
    {
        match schema["properties"].get(name) {
            Some(schema) => check(&format!("{path}.{name}"), field, schema, unknown)?,
            None => unknown.push(format!("{path}.{name}")),
        }
    }
    Ok(())
}
