//! Reading Kubernetes' objects as JSON.

use anyhow::{Context, Result};
use ncclscope_server::token;
use serde_json::Value;

/// A list's items, or none if it is absent.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The condition of this type, or null.
pub fn condition<'a>(status: &'a Value, name: &str) -> &'a Value {
    items(&status["conditions"]).iter().find(|condition| condition["type"] == name).unwrap_or(&Value::Null)
}

/// The job's token that the webhook gave a pod's agent.
pub fn metrics_token(pod: &Value) -> Result<&str> {
    let mut variables = items(&pod["spec"]["initContainers"]).iter().flat_map(|it| items(&it["env"]));
    let variable = variables.find(|it| it["name"] == token::VARIABLE);
    variable.and_then(|it| it["value"].as_str()).context("the pod has no token")
}
