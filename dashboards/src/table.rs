//! Panels that list series, as they are at the end of the time range.

use serde_json::{Value, json};

use crate::alerts::NAMESPACE;
use crate::builder::DashboardBuilder;
use crate::panel::Panel;

/// A label's name, and its column's heading.
pub(crate) type Label = (&'static str, &'static str);

#[derive(Default)]
pub(crate) struct Columns {
    /// The labels that tell rows apart.
    key: String,
    first_query: Option<String>,
    /// Grafana's name for each column that is shown, and its heading.
    shown: Vec<(String, &'static str)>,
}

impl DashboardBuilder {
    /// A row for each series of its first query. `labels` are its first columns.
    pub(crate) fn table(&mut self, title: &str, description: &str, labels: &[Label]) -> &mut Panel {
        let options = json!({"showHeader": true, "cellHeight": "sm"});
        let table = self.add(Panel::new("table", title, description, "none", options));
        let keys = labels.iter().map(|&(label, _)| if label == "namespace" { NAMESPACE } else { label });
        table.columns.key = Vec::from_iter(keys).join(", ");
        table.columns.shown = labels.iter().map(|&(label, heading)| (label.into(), heading)).collect();
        // At Grafana's own least width, the last columns of half a row's table are out of sight.
        table.with_default("custom", json!({"minWidth": 80}))
    }

    /// A grid of one query's values, with one label down its side and one across. Low is red, and high green.
    pub(crate) fn matrix(&mut self, title: &str, help: &str, unit: &str, labels: [&str; 2], query: &str) {
        let [down, across] = labels;
        let options = json!({"showHeader": true, "cellHeight": "sm", "frozenColumns": {"left": 1}});
        let cells = json!({"align": "center", "minWidth": 50, "cellOptions": {"type": "color-background", "mode": "basic"}});
        let nothing = json!({"match": "null", "result": {"text": " ", "color": "transparent"}});
        let sort = |field: &str| json!({"id": "sortBy", "options": {"sort": [{"field": field}]}});
        let grid =
            json!({"rowField": down, "columnField": across, "valueField": "Value", "emptyValue": "null"});
        let grid = json!({"id": "groupingToMatrix", "options": grid});
        self.add(Panel::new("table", title, help, unit, options))
            .query("", query)
            .with_default("custom", cells)
            .with_default("min", json!(0))
            .with_default("color", json!({"mode": "continuous-RdYlGr"}))
            .with_default("mappings", json!([{"type": "special", "options": nothing}]))
            .with_override(("byType", "string"), "custom.cellOptions", json!({"type": "auto"}))
            .with_override(("byType", "string"), "custom.minWidth", json!(160))
            .tabulate(json!([sort(across), grid, sort(&format!("{down}\\{across}"))]));
    }
}

impl Panel {
    /// Decides a table's rows, where their values say nothing. `$KEY` stands for its labels.
    pub(crate) fn rows(&mut self, expression: &str) -> &mut Self {
        let expression = expression.replace("$KEY", &self.columns.key);
        let query = match &self.columns.first_query {
            Some(first) => format!("({expression}) and on ({}) ({first})", self.columns.key),
            None => self.columns.first_query.insert(expression).clone(),
        };
        if self.columns.key.contains(NAMESPACE) {
            return self.query(
                "",
                format!(r#"label_replace({query}, "namespace", "$1", "exported_namespace", "(.+)")"#),
            );
        }
        self.query("", query)
    }

    /// Adds a column of values. The first also decides the rows.
    pub(crate) fn column(&mut self, heading: &'static str, unit: &str, expression: &str) -> &mut Self {
        self.rows(expression);
        let targets = self.json["targets"].as_array().expect("a panel has targets");
        // Grafana leaves the letter out when only one query has an answer.
        if targets.len() == 1 {
            self.columns.shown.push(("Value".into(), heading));
        }
        let letter = targets[targets.len() - 1]["refId"].as_str().expect("a query has a letter");
        self.columns.shown.push((format!("Value #{letter}"), heading));
        self.with_override(("byName", heading), "unit", json!(unit))
    }

    pub(crate) fn sorted_by(&mut self, heading: &str, descending: bool) -> &mut Self {
        self.json["options"]["sortBy"] = json!([{"displayName": heading, "desc": descending}]);
        self
    }

    /// For a column of sentences.
    pub(crate) fn wrapping(&mut self, heading: &str) -> &mut Self {
        self.with_override(("byName", heading), "custom.wrapText", json!(true))
    }

    /// Leaves the rest of the width to the other columns.
    pub(crate) fn narrow(&mut self, heading: &str, pixels: u32) -> &mut Self {
        self.with_override(("byName", heading), "custom.width", json!(pixels))
    }

    /// For a column of dashboards' UIDs.
    pub(crate) fn linking(&mut self, heading: &str) -> &mut Self {
        let url = "/d/${__value.text:percentencode}?${datasource:queryparam}";
        let link = json!({"title": "Open the job's dashboard", "url": url});
        self.with_override(("byName", heading), "links", json!([link]))
    }

    pub(crate) fn finish(mut self) -> Value {
        let columns = &self.columns.shown;
        if !columns.is_empty() {
            let names: Vec<_> = columns.iter().map(|(name, _)| name).collect();
            let places: Value = names.iter().zip(0..).map(|(name, place)| (name.as_str(), place)).collect();
            let headings: Value = columns.iter().map(|(name, heading)| (name.as_str(), *heading)).collect();
            self.tabulate(json!([
                {"id": "merge", "options": {}},
                {"id": "filterFieldsByName", "options": {"include": {"names": names}}},
                {"id": "organize", "options": {"indexByName": places, "renameByName": headings}},
            ]));
        }
        self.json
    }

    fn tabulate(&mut self, transformations: Value) {
        self.json["transformations"] = transformations;
        for target in self.json["targets"].as_array_mut().expect("a panel has targets") {
            target["format"] = json!("table");
        }
    }

    fn with_override(&mut self, (by, which): (&str, &str), property: &str, value: Value) -> &mut Self {
        let overrides = self.json["fieldConfig"]["overrides"].as_array_mut().expect("a panel has overrides");
        let matcher = json!({"id": by, "options": which});
        overrides.push(json!({"matcher": matcher, "properties": [{"id": property, "value": value}]}));
        self
    }
}
