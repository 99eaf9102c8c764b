//! Panels that draw series. Those that list them are in `table`.

use serde_json::{Value, json};

use crate::builder::DashboardBuilder;
use crate::table::Columns;

pub(crate) struct Panel {
    pub(crate) json: Value,
    /// Only a table has any.
    pub(crate) columns: Columns,
}

/// Provisioning fills in no placeholder, so panels follow a variable.
pub(crate) fn datasource() -> Value {
    json!({"type": "prometheus", "uid": "${datasource}"})
}

impl DashboardBuilder {
    /// One figure, at the end of the time range.
    pub(crate) fn stat(&mut self, title: &str, description: &str, unit: &str) -> &mut Panel {
        let options = json!({"colorMode": "none", "graphMode": "none", "reduceOptions": {"calcs": ["last"]}});
        self.add(Panel::new("stat", title, description, unit, options))
    }

    /// A bar for each series, at the end of the time range.
    pub(crate) fn bars(&mut self, title: &str, description: &str, unit: &str) -> &mut Panel {
        let options = json!({"displayMode": "basic", "orientation": "horizontal", "reduceOptions": {"calcs": ["last"]}});
        self.add(Panel::new("bargauge", title, description, unit, options))
            .with_default("min", json!(0))
            .with_default("color", json!({"mode": "fixed", "fixedColor": "blue"}))
    }

    pub(crate) fn graph(&mut self, title: &str, description: &str, unit: &str) -> &mut Panel {
        let legend = json!({"showLegend": true, "displayMode": "list", "placement": "bottom", "calcs": []});
        let options = json!({"legend": legend, "tooltip": {"mode": "multi", "sort": "asc"}});
        self.add(Panel::new("timeseries", title, description, unit, options)).with_default("min", json!(0))
    }

    /// A red bar for as long as each series is there.
    pub(crate) fn timeline(&mut self, title: &str, description: &str) -> &mut Panel {
        let options = json!({"showValue": "never", "legend": {"showLegend": false}});
        self.add(Panel::new("state-timeline", title, description, "none", options))
            .with_default("color", json!({"mode": "fixed", "fixedColor": "red"}))
    }
}

impl Panel {
    /// Adds a query. Its legend names labels as in `{{node}}`.
    pub(crate) fn query(&mut self, legend: &str, expression: impl Into<String>) -> &mut Self {
        let instant = !matches!(self.json["type"].as_str(), Some("timeseries" | "state-timeline"));
        let targets = self.json["targets"].as_array_mut().expect("a panel has targets");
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
    pub(crate) fn spread(&mut self, expression: &str) -> &mut Self {
        self.query("least", format!("min({expression})"))
            .query("median", format!("quantile(0.5, {expression})"))
            .query("most", format!("max({expression})"))
    }

    /// Green at zero, and `color` above. With no data it has neither.
    pub(crate) fn alarm(&mut self, color: &str) -> &mut Self {
        let steps = json!([{"color": "text", "value": null}, {"color": "green", "value": 0}, {"color": color, "value": 1}]);
        self.json["options"]["colorMode"] = json!("value");
        self.with_default("thresholds", json!({"mode": "absolute", "steps": steps}))
    }

    /// Shows words in place of values, each given with its words and their colour.
    pub(crate) fn worded(&mut self, words: &[(i32, &str, &str)]) -> &mut Self {
        let options: Value = words
            .iter()
            .map(|(value, text, color)| (value.to_string(), json!({"text": text, "color": color})))
            .collect();
        self.with_default("mappings", json!([{"type": "value", "options": options}]))
    }

    /// Rewrites each legend that matches one of these patterns as a whole.
    pub(crate) fn rewording(&mut self, rules: &[(&str, &str)]) -> &mut Self {
        let step = |(pattern, words): &(&str, &str)| json!({"id": "renameByRegex", "options": {"regex": pattern, "renamePattern": words}});
        self.json["transformations"] = rules.iter().map(step).collect();
        self
    }

    /// What it says in place of "No data".
    pub(crate) fn if_empty(&mut self, text: &str) -> &mut Self {
        self.with_default("noValue", json!(text))
    }

    pub(crate) fn new(kind: &str, title: &str, description: &str, unit: &str, options: Value) -> Self {
        let json = json!({
            "type": kind,
            "title": title,
            "description": description,
            "datasource": datasource(),
            "fieldConfig": {"defaults": {"unit": unit}, "overrides": []},
            "options": options,
            "targets": [],
        });
        Self { json, columns: Columns::default() }
    }

    pub(crate) fn heading(title: &str, is_folded: bool) -> Self {
        let json = json!({"type": "row", "title": title, "collapsed": is_folded, "panels": []});
        Self { json, columns: Columns::default() }
    }

    pub(crate) fn with_default(&mut self, key: &str, value: Value) -> &mut Self {
        self.json["fieldConfig"]["defaults"][key] = value;
        self
    }
}
