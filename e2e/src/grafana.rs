//! Does for a dashboard what Grafana would: finds its queries, and fills in their variables.

use serde_json::Value;

use crate::object::items;

/// One query of one panel.
#[derive(Clone, Debug)]
pub struct Query {
    /// The panel's section and title, and the query's letter, as in `Links/Worst links/A`.
    pub name: String,
    /// In PromQL.
    pub expression: String,
}

/// All of a dashboard's queries. `choices` give menus' values; the rest have "All", or else nothing.
pub fn dashboard_queries(dashboard: &Value, choices: &[(&str, &str)]) -> Vec<Query> {
    let variables = items(&dashboard["templating"]["list"]).iter().flat_map(|variable| {
        let name = text(&variable["name"]);
        let default = text(&variable[if variable["type"] == "constant" { "query" } else { "allValue" }]);
        let value = choices.iter().find(|(chosen, _)| *chosen == name).map_or(default, |(_, value)| value);
        [(format!("${name}"), value), (format!("${{{name}:raw}}"), value)]
    });
    // Grafana makes the first four scrape intervals, and the second the time range.
    let times = [("$__rate_interval".into(), "8s"), ("$__range".into(), "10m")];
    let variables: Vec<(String, &str)> = variables.chain(times).collect();
    let fill = |query: &str| {
        variables.iter().fold(query.to_owned(), |query, (name, value)| query.replace(name, value))
    };

    let menus = items(&dashboard["templating"]["list"]).iter().filter_map(|variable| {
        let (series, label) = text(&variable["query"]).strip_prefix("label_values(")?.rsplit_once(", ")?;
        let name = format!("Menus/{}/A", text(&variable["label"]));
        Some(Query { name, expression: fill(&format!("group by ({label} ({series})")) })
    });
    let (mut queries, mut section): (Vec<_>, _) = (menus.collect(), "");
    for panel in items(&dashboard["panels"])
        .iter()
        .flat_map(|panel| [panel].into_iter().chain(items(&panel["panels"])))
    {
        if panel["type"] == "row" {
            section = text(&panel["title"]);
        }
        queries.extend(items(&panel["targets"]).iter().map(|target| Query {
            name: format!("{section}/{}/{}", text(&panel["title"]), text(&target["refId"])),
            expression: fill(text(&target["expr"])),
        }));
    }
    queries
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
