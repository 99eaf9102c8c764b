//! Panels that list series, as they are at the end of the time range.

use serde_json::{Value, json};

use crate::panel::Panel;

/// A row for each series of its first query.
pub(crate) struct Table {
    panel: Panel,
    /// The labels that tell rows apart.
    key: String,
    first_query: Option<String>,
    /// Grafana's name for each column that is shown, and its heading.
    columns: Vec<(String, &'static str)>,
}

impl Table {
    /// `labels` are its first columns, each with its heading.
    pub(crate) fn new(title: &str, description: &str, labels: &[(&str, &'static str)]) -> Self {
        let options = json!({"showHeader": true, "cellHeight": "sm"});
        Self {
            // At Grafana's own least width, the last columns of half a row's table are out of sight.
            panel: Panel::new("table", title, description, "none", options)
                .with_default("custom", json!({"minWidth": 80})),
            key: labels.iter().map(|(label, _)| *label).collect::<Vec<_>>().join(", "),
            first_query: None,
            columns: labels.iter().map(|&(label, heading)| (label.into(), heading)).collect(),
        }
    }

    /// Decides the rows, where their values say nothing. `$KEY` stands for the table's labels.
    pub(crate) fn rows(mut self, expression: &str) -> Self {
        let expression = expression.replace("$KEY", &self.key);
        let query = match &self.first_query {
            Some(first) => format!("({expression}) and on ({}) ({first})", self.key),
            None => self.first_query.insert(expression).clone(),
        };
        self.panel = self.panel.query("", query);
        self
    }

    /// Adds a column of values. The first also decides the rows.
    pub(crate) fn column(self, heading: &'static str, unit: &str, expression: &str) -> Self {
        let mut table = self.rows(expression);
        let targets = table.panel.0["targets"].as_array().expect("a panel has targets");
        // Grafana leaves the letter out when only one query has an answer.
        if targets.len() == 1 {
            table.columns.push(("Value".into(), heading));
        }
        let letter = targets[targets.len() - 1]["refId"].as_str().expect("a query has a letter");
        table.columns.push((format!("Value #{letter}"), heading));
        table.with_override(heading, "unit", json!(unit))
    }

    pub(crate) fn sorted_by(mut self, heading: &str, descending: bool) -> Self {
        self.panel.0["options"]["sortBy"] = json!([{"displayName": heading, "desc": descending}]);
        self
    }

    /// For a column of sentences.
    pub(crate) fn wrapping(self, heading: &str) -> Self {
        self.with_override(heading, "custom.wrapText", json!(true))
    }

    /// Leaves the rest of the width to the other columns.
    pub(crate) fn narrow(self, heading: &str, pixels: u32) -> Self {
        self.with_override(heading, "custom.width", json!(pixels))
    }

    /// For a column of dashboards' UIDs.
    pub(crate) fn linking(self, heading: &str) -> Self {
        let link = json!({"title": "Open the job's dashboard", "url": "/d/${__value.text:percentencode}"});
        self.with_override(heading, "links", json!([link]))
    }

    pub(crate) fn panel(self) -> Panel {
        let Self { mut panel, columns, .. } = self;
        let names: Vec<_> = columns.iter().map(|(name, _)| name).collect();
        let places: Value = names.iter().zip(0..).map(|(name, place)| (name.as_str(), place)).collect();
        let headings: Value = columns.iter().map(|(name, heading)| (name.as_str(), *heading)).collect();
        let steps = json!([
            {"id": "merge", "options": {}},
            {"id": "filterFieldsByName", "options": {"include": {"names": names}}},
            {"id": "organize", "options": {"indexByName": places, "renameByName": headings}},
        ]);
        panel.tabulate(steps);
        panel
    }

    fn with_override(mut self, heading: &str, property: &str, value: Value) -> Self {
        self.panel.add_override(json!({"id": "byName", "options": heading}), property, value);
        self
    }
}

impl Panel {
    /// A grid of one query's values, with one label down its side and one across. Low is red, and high green.
    pub(crate) fn matrix(
        title: &str,
        description: &str,
        unit: &str,
        [down, across]: [&str; 2],
        query: &str,
    ) -> Self {
        let options = json!({"showHeader": true, "cellHeight": "sm", "frozenColumns": {"left": 1}});
        let cells = json!({"align": "center", "minWidth": 50, "cellOptions": {"type": "color-background", "mode": "basic"}});
        let nothing = json!({"match": "null", "result": {"text": " ", "color": "transparent"}});
        let mut panel = Self::new("table", title, description, unit, options)
            .query("", query)
            .with_default("custom", cells)
            .with_default("min", json!(0))
            .with_default("color", json!({"mode": "continuous-RdYlGr"}))
            .with_default("mappings", json!([{"type": "special", "options": nothing}]));
        let names = json!({"id": "byType", "options": "string"});
        panel.add_override(names.clone(), "custom.cellOptions", json!({"type": "auto"}));
        panel.add_override(names, "custom.minWidth", json!(160));
        let sort = |field: &str| json!({"id": "sortBy", "options": {"sort": [{"field": field}]}});
        let grid =
            json!({"rowField": down, "columnField": across, "valueField": "Value", "emptyValue": "null"});
        panel.tabulate(json!([
            sort(across),
            {"id": "groupingToMatrix", "options": grid},
            sort(&format!("{down}\\{across}")),
        ]));
        panel
    }

    fn tabulate(&mut self, transformations: Value) {
        self.0["transformations"] = transformations;
        for target in self.0["targets"].as_array_mut().expect("a panel has targets") {
            target["format"] = json!("table");
        }
    }

    fn add_override(&mut self, matcher: Value, property: &str, value: Value) {
        let overrides = self.0["fieldConfig"]["overrides"].as_array_mut().expect("a panel has overrides");
        overrides.push(json!({"matcher": matcher, "properties": [{"id": property, "value": value}]}));
    }
}
