//! Panels that draw series. Those that list them are in `table`.

use serde_json::{Value, json};

pub(crate) struct Panel(pub(crate) Value);

/// Provisioning fills in no placeholder, so panels follow a variable.
pub(crate) fn datasource() -> Value {
    json!({"type": "prometheus", "uid": "${datasource}"})
}

impl Panel {
    /// One figure, at the end of the time range.
    pub(crate) fn stat(title: &str, description: &str, unit: &str) -> Self {
        let options = json!({"colorMode": "none", "graphMode": "none", "reduceOptions": {"calcs": ["last"]}});
        Self::new("stat", title, description, unit, options)
    }

    /// A bar for each series, at the end of the time range.
    pub(crate) fn bars(title: &str, description: &str, unit: &str) -> Self {
        let options = json!({"displayMode": "basic", "orientation": "horizontal", "reduceOptions": {"calcs": ["last"]}});
        Self::new("bargauge", title, description, unit, options)
            .with_default("min", json!(0))
            .with_default("color", json!({"mode": "fixed", "fixedColor": "blue"}))
    }

    pub(crate) fn graph(title: &str, description: &str, unit: &str) -> Self {
        let legend = json!({"showLegend": true, "displayMode": "list", "placement": "bottom", "calcs": []});
        let options = json!({"legend": legend, "tooltip": {"mode": "multi", "sort": "asc"}});
        Self::new("timeseries", title, description, unit, options).with_default("min", json!(0))
    }

    /// A red bar for as long as each series is there.
    pub(crate) fn timeline(title: &str, description: &str) -> Self {
        let options = json!({"showValue": "never", "legend": {"showLegend": false}});
        Self::new("state-timeline", title, description, "none", options)
            .with_default("color", json!({"mode": "fixed", "fixedColor": "red"}))
    }

    /// Adds a query. Its legend names labels as in `{{node}}`.
    pub(crate) fn query(mut self, legend: &str, expression: impl Into<String>) -> Self {
        let instant = !matches!(self.0["type"].as_str(), Some("timeseries" | "state-timeline"));
        let targets = self.0["targets"].as_array_mut().expect("a panel has targets");
        targets.push(json!({
            "refId": char::from(b'A' + targets.len() as u8),
            "expr": expression.into(),
            "legendFormat": legend,
            "instant": instant,
            "range": !instant,
        }));
        self
    }

    /// Three lines, however many series there are.
    pub(crate) fn spread(self, expression: &str) -> Self {
        self.query("least", format!("min({expression})"))
            .query("median", format!("quantile(0.5, {expression})"))
            .query("most", format!("max({expression})"))
    }

    /// Green at zero, and `color` above. With no data it has neither.
    pub(crate) fn alarm(mut self, color: &str) -> Self {
        let steps = json!([{"color": "text", "value": null}, {"color": "green", "value": 0}, {"color": color, "value": 1}]);
        self.0["options"]["colorMode"] = json!("value");
        self.with_default("thresholds", json!({"mode": "absolute", "steps": steps}))
    }

    /// Shows words in place of values, each given with its words and their colour.
    pub(crate) fn worded(self, words: &[(i32, &str, &str)]) -> Self {
        let options: Value = words
            .iter()
            .map(|(value, text, color)| (value.to_string(), json!({"text": text, "color": color})))
            .collect();
        self.with_default("mappings", json!([{"type": "value", "options": options}]))
    }

    /// Rewrites each legend that matches one of these patterns as a whole.
    pub(crate) fn rewording(mut self, rules: &[(&str, &str)]) -> Self {
        let step = |(pattern, words): &(&str, &str)| json!({"id": "renameByRegex", "options": {"regex": pattern, "renamePattern": words}});
        self.0["transformations"] = rules.iter().map(step).collect();
        self
    }

    /// What it says in place of "No data".
    pub(crate) fn if_empty(self, text: &str) -> Self {
        self.with_default("noValue", json!(text))
    }

    pub(crate) fn new(kind: &str, title: &str, description: &str, unit: &str, options: Value) -> Self {
        Self(json!({
            "type": kind,
            "title": title,
            "description": description,
            "datasource": datasource(),
            "fieldConfig": {"defaults": {"unit": unit}, "overrides": []},
            "options": options,
            "targets": [],
        }))
    }

    pub(crate) fn with_default(mut self, key: &str, value: Value) -> Self {
        self.0["fieldConfig"]["defaults"][key] = value;
        self
    }
}
