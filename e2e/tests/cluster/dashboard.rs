//! Does for a dashboard what Grafana would: finds its queries and fills in their variables.

use serde_json::Value;

/// Grafana makes it four scrape intervals.
const RATE_INTERVAL: &str = "8s";

pub(crate) fn queries(dashboard: &Value) -> Vec<String> {
    expressions(dashboard).into_iter().map(|query| query.replace("$__rate_interval", RATE_INTERVAL)).collect()
}

fn expressions(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().flat_map(expressions).collect(),
        Value::Object(fields) => fields
            .get("expr")
            .and_then(Value::as_str)
            .into_iter()
            .chain(fields.values().flat_map(expressions))
            .collect(),
        _ => Vec::new(),
    }
}
