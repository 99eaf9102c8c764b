//! One job's dashboard. In its queries `$JOB` stands for the job's labels, and `$NAMESPACE` for its namespace.
//! `$NODES` narrows an agent's series to the nodes that are chosen in the menu.
//!
//! No panel draws a line for each rank or link: it shows the worst few, or the least, the median and the most.

mod external_profiler;
mod hardware;
mod operations;
mod ranks;
mod verdict;

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use ncclscope_prometheus::{of_cluster, of_namespace, quote};
use serde_json::Value;

pub use self::external_profiler::ExternalProfiler;
use crate::builder::DashboardBuilder;

/// Of the dashboard on which one chooses the job.
pub(crate) const ANY_JOB_UID: &str = "ncclscope-job";
/// The operator's series come no more often than this.
const MIN_INTERVAL: Duration = Duration::from_secs(15);
const HOUR: Duration = Duration::from_secs(3600);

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

/// What else shapes a job's dashboard.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DashboardOptions {
    /// The `cluster` label, if there is one, which keeps out another cluster's job of the same name.
    pub cluster: String,
    /// The operator's namespace, which some stores give to its series in place of the job's.
    pub operator_namespace: String,
    /// The name or UID of the data source to open on, if not Grafana's default.
    pub datasource: Option<String>,
    /// How often the job is scraped.
    pub interval: Duration,
    /// A finished job's dashboard opens on its last hour.
    pub finished_at: Option<Timestamp>,
    /// If the job runs another profiler, whose metrics are then shown in place of the agents'.
    pub external_profiler: Option<Arc<ExternalProfiler>>,
}

impl JobDashboard<'_> {
    /// The dashboard, in Grafana's format.
    pub fn under(&self, circumstances: &DashboardOptions) -> Value {
        let DashboardOptions {
            cluster,
            operator_namespace,
            datasource,
            interval,
            finished_at,
            external_profiler,
        } = circumstances;
        let [namespace, kind, name] = [self.namespace, self.kind, self.name].map(quote);
        let cluster = of_cluster(cluster);
        let mut page = DashboardBuilder::new(self.uid, &self.title(), "1h", "30s");
        page.scraped_every(MIN_INTERVAL.max(*interval).as_secs());
        let home = of_namespace(self.namespace, [&**operator_namespace]);
        page.define("$JOB", format!("{home},job_kind={kind},job_name={name}{cluster}"));
        page.define("$NAMESPACE", namespace);
        if let Some(datasource) = datasource {
            page.reading_from(datasource);
        }
        if let Some(end) = finished_at {
            let from = end.saturating_sub(HOUR).unwrap_or(*end);
            page.fixed_on(format!("{from:.3}"), format!("{end:.3}"));
        }
        match external_profiler {
            Some(external_profiler) => external_profiler.panels(&mut page),
            None => panels(&mut page),
        }
        page.finish()
    }

    /// Two equal titles in a folder stop Grafana from loading any dashboard, so it ends with the UID.
    fn title(&self) -> String {
        let start =
            |text: &str, length| text.chars().filter(|c| !c.is_control()).take(length).collect::<String>();
        let (name, kind, namespace) = (start(self.name, 63), start(self.kind, 30), start(self.namespace, 40));
        format!("{name} ({kind} in {namespace}) {}", self.uid)
    }
}

/// The same dashboard with menus to choose the job, for those who import it by hand.
pub fn any_job_dashboard() -> Value {
    let menus =
        [("cluster", "Cluster"), ("namespace", "Namespace"), ("job_kind", "Kind"), ("job_name", "Job")];
    let mut page = DashboardBuilder::new(ANY_JOB_UID, "NCCL job", "1h", "30s");
    for (index, (label, title)) in menus.iter().enumerate() {
        let earlier = menus[..index].iter().map(|(label, _)| format!("{label}=\"${label}\"")).join(",");
        page.choose_one(label, title, &format!("ncclscope_job_info{{{earlier}}}"));
    }
    // Grafana escapes no line break in a menu's value, and by default no quote. Between backticks none is needed,
    // though a job whose name has a backtick cannot then be chosen.
    page.define("$JOB", menus.map(|(label, _)| format!("{label}=`${{{label}:raw}}`")).join(","));
    page.define("$NAMESPACE", "`${namespace:raw}`");
    panels(&mut page);
    page.finish()
}

fn panels(page: &mut DashboardBuilder) {
    page.choose_any("node", "Node", "ncclscope_processes{$JOB}");
    page.define("$NODES", r#"node=~"$node""#);
    verdict::summary(page);
    verdict::findings(page);
    verdict::links(page);
    ranks::waiting(page);
    ranks::pipeline(page);
    operations::overview(page);
    operations::by_size(page);
    hardware::network(page);
    hardware::nics(page);
    hardware::gpus(page);
}

/// A job's gauge, folded as in `min by (node)`. Once all its series have gone with their job, their last values. One
/// that went alone is not shown: it may be a link that has recovered, and is no longer among the slowest.
fn latest(fold: &str, series: &str) -> String {
    format!("({fold} ({series}) or {fold} (last_over_time({series}[$__range])) unless on () group({series}))")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dashboard(uid: &str, name: &str) -> Value {
        JobDashboard { uid, namespace: "team", kind: "Job", name }.under(&DashboardOptions::default())
    }

    #[test]
    fn every_series_is_selected_by_its_job_whose_name_stays_text() {
        let job = r#"{namespace="team",job_kind="Job",job_name="é\x22\x7d\x0a\x24JOB\x5b\x5by\x5d\x5d\x5c""#;
        let text = dashboard("u", "é\"}\n$JOB[[y]]\\")["panels"].to_string();
        let job = Value::from(job).to_string();
        let selected = text.matches(&job[1..job.len() - 1]).count();
        assert!(selected > 50 && selected == text.matches("ncclscope_").count(), "{text}");
    }

    #[test]
    fn it_opens_on_grafanas_default_data_source_unless_one_is_named() {
        let opens_on = |datasource: Option<&str>| {
            let options = DashboardOptions { datasource: datasource.map(Into::into), ..Default::default() };
            let json = JobDashboard { uid: "u", namespace: "n", kind: "k", name: "j" }.under(&options);
            ["text", "value"].map(|field| json["templating"]["list"][0]["current"][field].clone())
        };
        assert_eq!([opens_on(None), opens_on(Some("Mimir"))], [["default"; 2], ["Mimir"; 2]]);
    }

    #[test]
    fn titles_differ_where_long_names_start_alike_and_fit_grafanas_column() {
        let [a, b] =
            ["a", "b"].map(|last| dashboard(&last.repeat(40), &format!("{}{last}", "x".repeat(252))));
        assert_ne!(a["title"], b["title"]);
        assert!(a["title"].as_str().unwrap().chars().count() <= 189);
    }

    #[test]
    fn the_longest_names_leave_it_within_a_config_map() {
        let (namespace, kind, name) = (&"n".repeat(63), &"$".repeat(63), &"$".repeat(253));
        let circumstances = DashboardOptions {
            cluster: "$".repeat(63),
            operator_namespace: "o".repeat(63),
            ..DashboardOptions::default()
        };
        let bytes = JobDashboard { uid: "u", namespace, kind, name }.under(&circumstances).to_string().len();
        assert!(bytes < 3 << 18, "{bytes} leaves less than a quarter of its MiB");
    }

    #[test]
    fn a_finished_jobs_opens_on_its_last_hour_and_a_slow_scrape_widens_rates() {
        let circumstances = DashboardOptions {
            finished_at: Some("2027-01-15T08:00:00Z".parse().unwrap()),
            interval: Duration::from_secs(120),
            ..DashboardOptions::default()
        };
        let json = JobDashboard { uid: "u", namespace: "n", kind: "k", name: "j" }.under(&circumstances);
        assert_eq!(
            [&json["time"]["from"], &json["time"]["to"]],
            ["2027-01-15T07:00:00.000Z", "2027-01-15T08:00:00.000Z"]
        );
        assert_eq!(json["panels"][0]["targets"][0]["interval"], "120s");
    }
}
