//! One job's dashboard: the verdict, then its links, then its operations.

use serde_json::{Value, json};

use crate::panel::{Panel, lay_out};

/// The dashboard of the job whose series carry these labels.
#[derive(Clone, Copy, Debug)]
pub struct JobDashboard<'a> {
    /// Grafana's name for it: at most 40 letters, digits and dashes, and unique in that Grafana.
    pub uid: &'a str,
    /// The `namespace` label.
    pub namespace: &'a str,
    /// The `job_kind` label.
    pub kind: &'a str,
    /// The `job_name` label.
    pub name: &'a str,
}

impl JobDashboard<'_> {
    /// The dashboard, in Grafana's format.
    pub fn to_json(&self) -> Value {
        let [namespace, kind, name] = [self.namespace, self.kind, self.name].map(quote);
        let job = format!("namespace={namespace},job_kind={kind},job_name={name}");
        let datasource =
            json!({"name": "datasource", "label": "Prometheus", "type": "datasource", "query": "prometheus"});
        json!({
            "id": null,
            "uid": self.uid,
            "title": self.title(),
            "tags": ["ncclscope"],
            "schemaVersion": 39,
            "editable": false,
            "graphTooltip": 1,
            "refresh": "30s",
            "time": {"from": "now-1h", "to": "now"},
            "templating": {"list": [datasource]},
            "panels": lay_out(vec![
                (4, verdict(&job)),
                (9, links(&job)),
                (8, operations(&job)),
                (8, network(&job)),
            ]),
        })
    }

    /// Two equal titles in a folder stop Grafana from loading any dashboard, so it ends with the UID.
    fn title(&self) -> String {
        let start =
            |text: &str, length| text.chars().filter(|c| !c.is_control()).take(length).collect::<String>();
        let (name, kind, namespace) = (start(self.name, 63), start(self.kind, 30), start(self.namespace, 40));
        format!("{name} ({kind} in {namespace}) {}", self.uid)
    }
}

fn verdict(job: &str) -> Vec<Panel> {
    vec![
        Panel::stat("Open findings", "The NcclProfile's status says what to check.", "none")
            .query("", format!("max(ncclscope_job_open_findings{{{job}}})"))
            .alarm("red"),
        Panel::stat("Slowest link", "The lowest rate lately measured on any link.", "bps")
            .query("", format!("8 * min(ncclscope_link_rate_bytes_per_second{{{job}}})")),
        Panel::stat("Unmeasured links", "Links that carry data at a rate that cannot be told.", "none")
            .query("", format!("max(ncclscope_job_links{{{job},state=\"unmeasured\"}})"))
            .alarm("yellow"),
        Panel::stat("Ranks", "Ranks seen.", "none").query("", format!("max(ncclscope_job_ranks{{{job}}})")),
        Panel::stat("Processes", "Processes that have loaded the plugin.", "none")
            .query("", format!("sum(ncclscope_processes{{{job}}})")),
        Panel::stat("Lost records", "Records overwritten before an agent read them.", "short")
            .query("", format!("sum(ncclscope_lost_records_total{{{job}}})"))
            .alarm("yellow"),
    ]
}

fn links(job: &str) -> Vec<Panel> {
    let rates = format!("min by (from_node, to_node) (ncclscope_link_rate_bytes_per_second{{{job}}})");
    vec![
        Panel::graph("Slowest links", "The rate while there is data to carry, for the 16 slowest.", "bps")
            .query("{{from_node}} → {{to_node}}", format!("8 * bottomk(16, {rates})")),
        Panel::timeline("Findings", "Each finding, for as long as it was open.")
            .query("{{kind}} {{place}}", format!("max by (kind, place) (ncclscope_finding_open{{{job}}})")),
    ]
}

fn operations(job: &str) -> Vec<Panel> {
    let rate = |metric| format!("sum by (operation) (rate({metric}{{{job}}}[$__rate_interval]))");
    let count = rate("ncclscope_operations_total");
    vec![
        Panel::graph("Operations", "Summed over ranks.", "ops").query("{{operation}}", count.clone()),
        Panel::graph("Data in operations", "Summed over ranks.", "Bps")
            .query("{{operation}}", rate("ncclscope_operation_bytes_total")),
        Panel::graph("Time per operation", "The mean over ranks, waiting included.", "s")
            .query("{{operation}}", format!("{} / ({count} > 0)", rate("ncclscope_operation_seconds_total"))),
    ]
}

fn network(job: &str) -> Vec<Panel> {
    let panel = |title, metric| {
        Panel::graph(title, "The mean over time, pauses included, for the 16 busiest nodes.", "bps").query(
            "{{node}}",
            format!("8 * topk(16, sum by (node) (rate({metric}{{{job}}}[$__rate_interval])))"),
        )
    };
    vec![
        panel("Sent to the network", "ncclscope_network_sent_bytes_total"),
        panel("Received from the network", "ncclscope_network_received_bytes_total"),
    ]
}

/// A PromQL string. Grafana expands `$name` and `[[name]]` first, so all punctuation is escaped, and not
/// only quotes.
fn quote(text: &str) -> String {
    let escape = |c: char| match c {
        '-' | '_' | '.' => c.to_string(),
        _ if c.is_ascii() && !c.is_ascii_alphanumeric() => format!("\\x{:02x}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dashboard(uid: &str, name: &str) -> Value {
        JobDashboard { uid, namespace: "team", kind: "Job", name }.to_json()
    }

    #[test]
    fn every_series_is_selected_by_its_job_whose_name_stays_text() {
        let job = r#"{namespace="team",job_kind="Job",job_name="é\x22\x7d\x0a\x24x\x5b\x5by\x5d\x5d\x5c""#;
        for panel in dashboard("u", "é\"}\n$x[[y]]\\")["panels"].as_array().unwrap() {
            let query = panel["targets"][0]["expr"].as_str().unwrap();
            assert!(query.contains(job), "{query}");
            assert_eq!(query.matches("ncclscope_").count(), query.matches(job).count(), "{query}");
        }
    }

    #[test]
    fn titles_differ_where_long_names_start_alike_and_fit_grafanas_column() {
        let [a, b] =
            ["a", "b"].map(|last| dashboard(&last.repeat(40), &format!("{}{last}", "x".repeat(252))));
        assert_ne!(a["title"], b["title"]);
        assert!(a["title"].as_str().unwrap().chars().count() <= 189);
    }
}
