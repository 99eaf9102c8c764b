//! A dashboard: its variables, and its panels' places on Grafana's grid.

use serde_json::{Value, json};

use crate::panel::{Panel, datasource};

const GRID_WIDTH: usize = 24;

pub(crate) struct DashboardBuilder {
    json: Value,
    /// Each with its height.
    rows: Vec<(usize, Vec<Panel>)>,
    /// Placeholders in queries, and what each stands for.
    terms: Vec<(&'static str, String)>,
    min_step: Option<String>,
}

impl DashboardBuilder {
    /// It opens on the last `span` of time, such as `1h`.
    pub(crate) fn new(uid: &str, title: &str, span: &str, refresh: &str) -> Self {
        let datasource = json!({
            "name": "datasource",
            "label": "Prometheus",
            "type": "datasource",
            "query": "prometheus",
            // Given none, Grafana takes the first by name.
            "current": {"text": "default", "value": "default"},
        });
        let json = json!({
            "id": null,
            "uid": uid,
            "title": title,
            "tags": ["ncclscope"],
            "schemaVersion": 39,
            "editable": false,
            "graphTooltip": 1,
            "refresh": refresh,
            "time": {"from": format!("now-{span}"), "to": "now"},
            "templating": {"list": [datasource]},
        });
        Self { json, rows: Vec::new(), terms: Vec::new(), min_step: None }
    }

    /// Has it open on the data source with this name or UID, and not on Grafana's default.
    pub(crate) fn reading_from(&mut self, datasource: &str) {
        self.json["templating"]["list"][0]["current"] = json!({"text": datasource, "value": datasource});
    }

    /// Has it open on a time in the past, given in RFC 3339, and stay there.
    pub(crate) fn fixed_on(&mut self, from: String, to: String) {
        (self.json["time"], self.json["refresh"]) = (json!({"from": from, "to": to}), json!(""));
    }

    /// Tells the panels how far apart samples are, so that `$__rate_interval` spans several.
    pub(crate) fn scraped_every(&mut self, seconds: u64) {
        self.min_step = Some(format!("{seconds}s"));
    }

    /// Writes `meaning` for `placeholder` in the queries. Quoted text has no `$`, so it is never taken for one.
    pub(crate) fn define(&mut self, placeholder: &'static str, meaning: impl Into<String>) {
        self.terms.push((placeholder, meaning.into()));
    }

    /// A menu of the values that a label has on `series`, for `label="$label"`. If none has it, that selects them all.
    pub(crate) fn choose_one(&mut self, label: &str, title: &str, series: &str) -> &mut Value {
        let series = self.expand(series);
        self.variable(json!({
            "name": label,
            "label": title,
            "type": "query",
            "datasource": datasource(),
            "query": format!("label_values({series}, {label})"),
            // When the time range changes, and in alphabetical order.
            "refresh": 2,
            "sort": 1,
        }))
    }

    /// The same for `label=~"$label"`, with all chosen at first.
    pub(crate) fn choose_any(&mut self, label: &str, title: &str, series: &str) {
        let menu = self.choose_one(label, title, series);
        (menu["multi"], menu["includeAll"], menu["allValue"]) = (json!(true), json!(true), json!(".*"));
        menu["current"] = json!({"text": "All", "value": "$__all"});
    }

    /// For a long text that many queries need, as `${name:raw}`.
    pub(crate) fn constant(&mut self, name: &str, text: &str) {
        self.variable(json!({"name": name, "type": "constant", "hide": 2, "query": text}));
    }

    /// Starts a section.
    pub(crate) fn section(&mut self, title: &str) -> &mut Self {
        self.row(1).add(Panel::heading(title, false));
        self
    }

    /// Starts a section that runs no query until it is opened.
    pub(crate) fn folded_section(&mut self, title: &str) -> &mut Self {
        self.row(1).add(Panel::heading(title, true));
        self
    }

    /// The panels that follow stand side by side, and share the width.
    pub(crate) fn row(&mut self, height: usize) -> &mut Self {
        self.rows.push((height, Vec::new()));
        self
    }

    pub(crate) fn add(&mut self, panel: Panel) -> &mut Panel {
        self.rows.last_mut().expect("a panel is in a row").1.push_mut(panel)
    }

    pub(crate) fn finish(mut self) -> Value {
        let (mut panels, mut ids, mut top) = (Vec::<Value>::new(), 1.., 0);
        for (height, row) in std::mem::take(&mut self.rows) {
            let columns = row.len();
            for (column, mut panel) in row.into_iter().map(Panel::finish).enumerate() {
                let [left, right] = [column, column + 1].map(|edge| edge * GRID_WIDTH / columns);
                panel["id"] = json!(ids.next());
                panel["gridPos"] = json!({"x": left, "y": top, "w": right - left, "h": height});
                let targets = panel.get_mut("targets").and_then(Value::as_array_mut);
                targets.into_iter().flatten().for_each(|target| self.complete(target));
                let folded =
                    panels.last_mut().filter(|last| last["collapsed"] == true && panel["type"] != "row");
                match folded.and_then(|section| section["panels"].as_array_mut()) {
                    Some(inside) => inside.push(panel),
                    None => panels.push(panel),
                }
            }
            top += height;
        }
        self.json["panels"] = panels.into();
        self.json
    }

    fn complete(&self, target: &mut Value) {
        target["expr"] = self.expand(target["expr"].as_str().expect("a target has a query")).into();
        if let Some(step) = &self.min_step {
            target["interval"] = json!(step);
        }
    }

    fn expand(&self, query: &str) -> String {
        self.terms.iter().fold(query.into(), |query, (term, meaning)| query.replace(term, meaning))
    }

    fn variable(&mut self, variable: Value) -> &mut Value {
        self.json["templating"]["list"].as_array_mut().expect("there is a list").push_mut(variable)
    }
}
