//! A dashboard: its variables, and its panels' places on Grafana's grid.

use serde_json::{Value, json};

use crate::panel::{Panel, datasource};

const GRID_WIDTH: usize = 24;

pub(crate) struct DashboardBuilder {
    json: Value,
    panels: Vec<Value>,
    /// Placeholders in queries, and what each stands for.
    terms: Vec<(&'static str, String)>,
    min_step: Option<String>,
    last_id: usize,
    bottom: usize,
}

impl DashboardBuilder {
    /// It opens on the last `span` of time, such as `1h`.
    pub(crate) fn new(uid: &str, title: &str, span: &str, refresh: &str) -> Self {
        let datasource =
            json!({"name": "datasource", "label": "Prometheus", "type": "datasource", "query": "prometheus"});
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
        Self { json, panels: Vec::new(), terms: Vec::new(), min_step: None, last_id: 0, bottom: 0 }
    }

    /// Has it open on a time in the past, given in RFC 3339, and stay there.
    pub(crate) fn fixed_on(mut self, from: String, to: String) -> Self {
        (self.json["time"], self.json["refresh"]) = (json!({"from": from, "to": to}), json!(""));
        self
    }

    /// Tells the panels that follow how far apart samples are, so that `$__rate_interval` spans several.
    pub(crate) fn scraped_every(mut self, seconds: u64) -> Self {
        self.min_step = Some(format!("{seconds}s"));
        self
    }

    /// Writes `meaning` for `placeholder` in the queries that follow. Quoted text has no `$`, so it is never taken for one.
    pub(crate) fn define(mut self, placeholder: &'static str, meaning: impl Into<String>) -> Self {
        self.terms.push((placeholder, meaning.into()));
        self
    }

    /// A menu of the values that a label has on `series`, for `label="$label"`. If none has it, that selects them all.
    pub(crate) fn choose_one(self, label: &str, title: &str, series: &str) -> Self {
        self.with_variable(menu(label, title, series))
    }

    /// The same for `label=~"$label"`, with all chosen at first.
    pub(crate) fn choose_any(self, label: &str, title: &str, series: &str) -> Self {
        let mut menu = menu(label, title, series);
        (menu["multi"], menu["includeAll"], menu["allValue"]) = (json!(true), json!(true), json!(".*"));
        menu["current"] = json!({"text": "All", "value": "$__all"});
        self.with_variable(menu)
    }

    /// For a long text that many queries need, as `${name:raw}`.
    pub(crate) fn constant(self, name: &str, text: &str) -> Self {
        self.with_variable(json!({"name": name, "type": "constant", "hide": 2, "query": text}))
    }

    /// Starts a section.
    pub(crate) fn section(self, title: &str) -> Self {
        self.heading(title, false)
    }

    /// Starts a section that runs no query until it is opened.
    pub(crate) fn folded_section(self, title: &str) -> Self {
        self.heading(title, true)
    }

    /// Adds panels side by side, which share the width.
    pub(crate) fn row<const N: usize>(mut self, height: usize, panels: [Panel; N]) -> Self {
        for (column, Panel(mut panel)) in panels.into_iter().enumerate() {
            let [left, right] = [column, column + 1].map(|edge| edge * GRID_WIDTH / N);
            self.place(&mut panel, left, right - left, height);
            panel["targets"].as_array_mut().into_iter().flatten().for_each(|target| self.complete(target));
            let folded = self.panels.last_mut().filter(|last| last["collapsed"] == true);
            match folded.and_then(|section| section["panels"].as_array_mut()) {
                Some(inside) => inside.push(panel),
                None => self.panels.push(panel),
            }
        }
        self.bottom += height;
        self
    }

    pub(crate) fn finish(mut self) -> Value {
        self.json["panels"] = self.panels.into();
        self.json
    }

    fn heading(mut self, title: &str, is_folded: bool) -> Self {
        let mut heading = json!({"type": "row", "title": title, "collapsed": is_folded, "panels": []});
        self.place(&mut heading, 0, GRID_WIDTH, 1);
        self.panels.push(heading);
        self.bottom += 1;
        self
    }

    fn place(&mut self, panel: &mut Value, left: usize, width: usize, height: usize) {
        self.last_id += 1;
        panel["id"] = json!(self.last_id);
        panel["gridPos"] = json!({"x": left, "y": self.bottom, "w": width, "h": height});
    }

    fn complete(&self, target: &mut Value) {
        let query = target["expr"].as_str().expect("a target has a query").to_owned();
        target["expr"] =
            self.terms.iter().fold(query, |query, (term, meaning)| query.replace(term, meaning)).into();
        if let Some(step) = &self.min_step {
            target["interval"] = json!(step);
        }
    }

    fn with_variable(mut self, variable: Value) -> Self {
        self.json["templating"]["list"].as_array_mut().expect("there is a list").push(variable);
        self
    }
}

fn menu(label: &str, title: &str, series: &str) -> Value {
    json!({
        "name": label,
        "label": title,
        "type": "query",
        "datasource": datasource(),
        "query": format!("label_values({series}, {label})"),
        // When the time range changes, and in alphabetical order.
        "refresh": 2,
        "sort": 1,
    })
}
