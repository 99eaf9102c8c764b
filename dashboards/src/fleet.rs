//! The dashboard of all jobs, in all the clusters that one Prometheus holds.

use serde_json::Value;

use crate::alerts::{JOB, SOURCE, still_written, with_job_info};
use crate::builder::DashboardBuilder;
use crate::panel::Panel;
use crate::table::Table;

pub(crate) const FLEET_UID: &str = "ncclscope-fleet";
const CLUSTER: (&str, &str) = ("cluster", "Cluster");
const NAMESPACE: (&str, &str) = ("namespace", "Namespace");
const NAME: [(&str, &str); 2] = [("job_kind", "Launcher"), ("job_name", "Job")];

/// The fleet's dashboard, in Grafana's format.
pub fn fleet_dashboard() -> Value {
    let builder = DashboardBuilder::new(FLEET_UID, "NCCL fleet", "7d", "5m")
        .choose_any("cluster", "Cluster", "ncclscope_job_info")
        .choose_any("namespace", "Namespace", r#"ncclscope_job_info{cluster=~"$cluster"}"#)
        .define("$FLEET", r#"cluster=~"$cluster",namespace=~"$namespace""#);
    [summary, now, history].into_iter().fold(builder, |builder, part| part(builder)).finish()
}

/// `by` is empty, or such as `by (cluster)`.
fn open_findings(by: &str) -> String {
    format!("sum {by} (max by ({JOB}, {SOURCE}) ({}))", current("ncclscope_job_open_findings"))
}

/// A series for each job. `more` is empty, or such as `, reason`.
fn unknown(more: &str) -> String {
    format!(
        "max by ({JOB}{more}) ({})",
        still_written(r#"ncclscope_job_health{$FLEET,health="Unknown"}"#, "{$FLEET}")
    )
}

fn current(metric: &str) -> String {
    still_written(&format!("{metric}{{$FLEET}}"), "{$FLEET}")
}

fn jobs(by: &str, matcher: &str) -> String {
    format!("sum {by} (max by (cluster, namespace, state) (ncclscope_jobs{{$FLEET{matcher}}}))")
}

fn share_profiled(by: &str) -> String {
    format!("{} / ({} > 0)", jobs(by, r#",state="profiled""#), jobs(by, ""))
}

fn hours(by: &str, of: &str) -> String {
    format!("sum {by} (increase(ncclscope_job_{of}_seconds_total{{$FLEET}}[$__range])) / 3600")
}

fn share_lost(by: &str) -> String {
    format!("({}) / ({} > 0)", hours(by, "lost_gpu"), hours(by, "gpu"))
}

fn summary(builder: DashboardBuilder) -> DashboardBuilder {
    let lost = "What findings cost in the time range: all of a hang or stall, else as much as steps grew.";
    builder.row(
        4,
        [
            Panel::stat("Open findings", "In running jobs.", "none")
                .query("", open_findings(""))
                .alarm("red")
                .if_empty("No job"),
            Panel::stat("GPU-hours lost", lost, "short").query("", hours("", "lost_gpu")),
            Panel::stat("Share lost", lost, "percentunit").query("", share_lost("")),
            Panel::stat("Jobs profiled", "Of the running jobs that a profile matches.", "percentunit")
                .query("", share_profiled(""))
                .if_empty("No job"),
            Panel::stat(
                "Unknown jobs",
                "Nothing was found in them, but some fault could not be seen.",
                "none",
            )
            .query("", format!("count({}) or 0 * count({})", unknown(""), current("ncclscope_job_health")))
            .alarm("yellow")
            .if_empty("No job"),
        ],
    )
}

fn now(builder: DashboardBuilder) -> DashboardBuilder {
    let [launcher, name] = NAME;
    let dashboard = ("dashboard_uid", "Dashboard");
    let listed = |title, description, labels: &[_], series: &str| {
        Table::new(
            title,
            description,
            &[&[CLUSTER, NAMESPACE, launcher, name], labels, &[dashboard]].concat(),
        )
        .rows(&format!("group by ($KEY) ({})", with_job_info(series, "{$FLEET}")))
        .linking("Dashboard")
        .panel()
        .if_empty("None")
    };
    let findings = format!("max by ({JOB}, kind, place) ({})", current("ncclscope_finding_open"));
    let by = "by (cluster)";
    let clusters = Table::new("Clusters", "GPU-hours are those of the time range.", &[CLUSTER])
        .column("GPU-hours", "short", &hours(by, "gpu"))
        .column("Lost", "short", &hours(by, "lost_gpu"))
        .column("Open findings", "none", &open_findings(by))
        .column("Jobs", "none", &jobs(by, ""))
        .column("Profiled", "percentunit", &share_profiled(by))
        .sorted_by("Lost", true);
    builder
        .row(
            8,
            [listed(
                "Open findings",
                "Each job's dashboard says what to check.",
                &[("kind", "Kind"), ("place", "Place")],
                &findings,
            )],
        )
        .row(
            6,
            [
                clusters.panel(),
                listed(
                    "Jobs of unknown health",
                    "The profile's status says what to do.",
                    &[("reason", "Reason")],
                    &unknown(", reason"),
                ),
            ],
        )
}

fn history(builder: DashboardBuilder) -> DashboardBuilder {
    let named = |each: &str| {
        format!(
            "count by ($KEY) (group by (node, {JOB}{each}) (max_over_time(ncclscope_finding_node{{$FLEET}}[$__range])))"
        )
    };
    let description = "Nodes named by the most findings. A link names both its ends, so look for a node that is named in several jobs.";
    let offenders =
        Table::new("Nodes that offend again and again", description, &[CLUSTER, ("node", "Node")])
            .column("Findings", "none", &format!("topk(20, {})", named(", finding")))
            .column("Jobs", "none", &named(""))
            .sorted_by("Findings", true);
    let [launcher, name] = NAME;
    let losers =
        Table::new("Jobs that lost most", "In the time range.", &[CLUSTER, NAMESPACE, launcher, name])
            .column("GPU-hours lost", "short", &format!("topk(20, {} > 0)", hours("by ($KEY)", "lost_gpu")))
            .column("Share", "percentunit", &share_lost("by ($KEY)"))
            .sorted_by("GPU-hours lost", true);
    let by = "by (cluster)";
    // A week's steps are longer than most findings.
    let findings = format!(
        "count by (cluster, kind) (group by ({JOB}, kind, place) (max_over_time(ncclscope_finding_open{{$FLEET}}[$__rate_interval])))"
    );
    let last =
        |series, by| format!("max by ({JOB}, {SOURCE}{by}) (last_over_time({series}{{$FLEET}}[$__range]))");
    let goodput = Panel::bars(
        "Goodput",
        "All the GPU-hours of the jobs that ran in the time range, by what they went to.",
        "short",
    )
    .query(
        "{{state}}",
        format!("sum by (state) ({}) / 3600", last("ncclscope_job_goodput_gpu_seconds", ", state")),
    );
    let (lost, ranks) =
        (last("ncclscope_finding_lost_seconds", ", kind, finding"), last("ncclscope_job_ranks", ""));
    let costs = Panel::bars("Lost to findings", "GPU-hours of those jobs, by the kind of finding.", "short")
        .query("{{kind}}", format!("sum by (kind) ({lost} * on ({JOB}, {SOURCE}) group_left {ranks}) / 3600"))
        .if_empty("None");
    builder
        .section("Over time")
        .row(6, [goodput, costs])
        .row(9, [offenders, losers].map(|table| table.panel().if_empty("None")))
        .row(
            8,
            [
                Panel::graph("Findings", "Open at some time in each step.", "none")
                    .query("{{kind}} {{cluster}}", findings)
                    .if_empty("None"),
                Panel::graph("GPUs lost", "The GPUs whose work findings cost.", "short").query(
                    "lost {{cluster}}",
                    format!(
                        "sum {by} (rate(ncclscope_job_lost_gpu_seconds_total{{$FLEET}}[$__rate_interval]))"
                    ),
                ),
                Panel::graph("Jobs profiled", "Of the running jobs that a profile matches.", "percentunit")
                    .query("profiled {{cluster}}", share_profiled(by)),
            ],
        )
}
