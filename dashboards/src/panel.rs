//! Panels, and their places on Grafana's grid.

use serde_json::{Value, json};

const GRID_WIDTH: u32 = 24;

pub(crate) struct Panel(Value);

/// Provisioning fills in no placeholder, so panels follow a variable.
fn datasource() -> Value {
    json!({"type": "prometheus", "uid": "${datasource}"})
}

impl Panel {
    /// One figure, as it is now.
    pub(crate) fn stat(title: &str, description: &str, unit: &str) -> Self {
        Self::new("stat", title, description, unit).with(
            "/options",
            json!({"colorMode": "none", "graphMode": "none", "reduceOptions": {"calcs": ["last"]}}),
        )
    }

    pub(crate) fn graph(title: &str, description: &str, unit: &str) -> Self {
        let legend = json!({"showLegend": true, "displayMode": "list", "placement": "bottom", "calcs": []});
        Self::new("timeseries", title, description, unit)
            .with("/options", json!({"legend": legend, "tooltip": {"mode": "multi", "sort": "asc"}}))
            .with_default("min", json!(0))
    }

    /// A red bar for as long as each series is there.
    pub(crate) fn timeline(title: &str, description: &str) -> Self {
        Self::new("state-timeline", title, description, "none")
            .with("/options", json!({"showValue": "never", "legend": {"showLegend": false}}))
            .with_default("color", json!({"mode": "fixed", "fixedColor": "red"}))
    }

    pub(crate) fn query(mut self, legend: &str, expression: String) -> Self {
        let instant = self.0["type"] == "stat";
        self.0["targets"] = json!([{
            "refId": "A",
            "datasource": datasource(),
            "expr": expression,
            "legendFormat": legend,
            "instant": instant,
            "range": !instant,
        }]);
        self
    }

    /// Green at zero, and `color` above. With no data it has neither.
    pub(crate) fn alarm(self, color: &str) -> Self {
        let steps = json!([{"color": "text", "value": null}, {"color": "green", "value": 0}, {"color": color, "value": 1}]);
        self.with("/options/colorMode", json!("value"))
            .with_default("thresholds", json!({"mode": "absolute", "steps": steps}))
    }

    fn new(kind: &str, title: &str, description: &str, unit: &str) -> Self {
        Self(json!({
            "type": kind,
            "title": title,
            "description": description,
            "datasource": datasource(),
            "fieldConfig": {"defaults": {"unit": unit}, "overrides": []},
            "options": {},
        }))
    }

    fn with(mut self, pointer: &str, value: Value) -> Self {
        *self.0.pointer_mut(pointer).expect("the panel has this field") = value;
        self
    }

    fn with_default(mut self, key: &str, value: Value) -> Self {
        self.0["fieldConfig"]["defaults"][key] = value;
        self
    }
}

/// Stacks rows of the given heights, sharing each row's width among its panels.
pub(crate) fn lay_out(rows: Vec<(u32, Vec<Panel>)>) -> Vec<Value> {
    let mut placed = Vec::new();
    let mut y = 0;
    for (height, panels) in rows {
        let width = GRID_WIDTH / panels.len() as u32;
        for (column, Panel(mut panel)) in (0..).zip(panels) {
            panel["id"] = json!(placed.len() + 1);
            panel["gridPos"] = json!({"x": column * width, "y": y, "w": width, "h": height});
            placed.push(panel);
        }
        y += height;
    }
    placed
}
