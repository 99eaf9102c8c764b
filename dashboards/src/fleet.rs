//! The dashboard of all jobs, in all the clusters that one Prometheus holds.

use serde_json::Value;

use crate::alerts::{JOB, NAMESPACE, SOURCE, still_written, with_job_info};
use crate::builder::DashboardBuilder;
use crate::table::Label;

pub(crate) const FLEET_UID: &str = "ncclscope-fleet";
const CLUSTER: Label = ("cluster", "Cluster");
const JOB_COLUMNS: [Label; 4] =
    [CLUSTER, ("namespace", "Namespace"), ("job_kind", "Launcher"), ("job_name", "Job")];
const BY_CLUSTER: &str = "by (cluster)";

/// The fleet's dashboard, in Grafana's format.
pub fn fleet_dashboard() -> Value {
    let mut page = DashboardBuilder::new(FLEET_UID, "NCCL fleet", "7d", "5m");
    page.choose_any("cluster", "Cluster", "ncclscope_job_info");
    page.choose_any("namespace", "Namespace", r#"ncclscope_job_info{cluster=~"$cluster"}"#);
    page.define("$FLEET", r#"cluster=~"$cluster",namespace=~"$namespace""#);
    page.define("$FABRIC", r#"cluster=~"$cluster""#);
    summary(&mut page);
    now(&mut page);
    fabric(&mut page);
    history(&mut page);
    page.finish()
}

/// `by` is empty, or such as `by (cluster)`.
fn open_findings(by: &str) -> String {
    format!("sum {by} (max by ({JOB}, {SOURCE}) ({}))", current("ncclscope_job_open_findings"))
}

/// A series for each job. `more` is empty, or such as `, reason`.
fn unknown(more: &str) -> String {
    let series = still_written(r#"ncclscope_job_health{$FLEET,health="Unknown"}"#, "{$FLEET}");
    format!("max by ({JOB}{more}) ({series})")
}

fn current(metric: &str) -> String {
    still_written(&format!("{metric}{{$FLEET}}"), "{$FLEET}")
}

fn jobs(by: &str, matcher: &str) -> String {
    format!("sum {by} (max by (cluster, {NAMESPACE}, state) (ncclscope_jobs{{$FLEET{matcher}}}))")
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

fn summary(page: &mut DashboardBuilder) {
    let lost = "What findings cost in the time range: all of a hang or stall, else as much as steps grew.";
    page.row(4);
    page.stat("Open findings", "In running jobs.", "none")
        .query("", open_findings(""))
        .alarm("red")
        .if_empty("No job");
    page.stat("GPU-hours lost", lost, "short").query("", hours("", "lost_gpu"));
    page.stat("Share lost", lost, "percentunit").query("", share_lost(""));
    page.stat("Jobs profiled", "Of the running jobs that a profile matches.", "percentunit")
        .query("", share_profiled(""))
        .if_empty("No job");
    page.stat("Unknown jobs", "Nothing was found in them, but some fault could not be seen.", "none")
        .query("", format!("count({}) or 0 * count({})", unknown(""), current("ncclscope_job_health")))
        .alarm("yellow")
        .if_empty("No job");
}

fn now(page: &mut DashboardBuilder) {
    let findings = format!("max by ({JOB}, kind, place) ({})", current("ncclscope_finding_open"));
    let places = [("kind", "Kind"), ("place", "Place")];
    list_jobs(page.row(8), "Open findings", "Each job's dashboard says what to check.", &places, &findings);

    page.row(6);
    page.table("Clusters", "GPU-hours are those of the time range.", &[CLUSTER])
        .column("GPU-hours", "short", &hours(BY_CLUSTER, "gpu"))
        .column("Lost", "short", &hours(BY_CLUSTER, "lost_gpu"))
        .column("Open findings", "none", &open_findings(BY_CLUSTER))
        .column("Jobs", "none", &jobs(BY_CLUSTER, ""))
        .column("Profiled", "percentunit", &share_profiled(BY_CLUSTER))
        .sorted_by("Lost", true);
    let advice = "The profile's status says what to do.";
    list_jobs(page, "Jobs of unknown health", advice, &[("reason", "Reason")], &unknown(", reason"));
}

/// Each with some `more` labels, and a link to its dashboard.
fn list_jobs(page: &mut DashboardBuilder, title: &str, help: &str, more: &[Label], of: &str) {
    page.table(title, help, &[&JOB_COLUMNS, more, &[("dashboard_uid", "Dashboard")]].concat())
        .rows(&format!("group by ($KEY) ({})", with_job_info(of, "{$FLEET}")))
        .linking("Dashboard")
        .if_empty("None");
}

/// Its series belong to no namespace, so that menu does not narrow them.
fn fabric(page: &mut DashboardBuilder) {
    page.section("Fabric").row(6);
    let now = |metric: &str| format!("max by ($KEY) (ncclscope_fabric_finding_{metric}{{$FABRIC}})");
    let columns = [CLUSTER, ("kind", "Kind"), ("place", "Place"), ("transport", "Transport")];
    page.table("Faults now", "Each is listed once, however many jobs it hits.", &columns)
        .column("Jobs", "none", &now("jobs"))
        .column("GPUs", "none", &now("gpus"))
        .column("Rate", "percentunit", &now("rate_ratio"))
        .column("GPU-hours lost", "short", &format!("{} / 3600", now("lost_gpu_seconds")))
        .sorted_by("GPUs", true)
        .if_empty("None");

    let components = [("switch", "switches"), ("nic", "NICs"), ("link", "links")];
    page.row(8);
    for (component, plural) in components {
        let over_time = |function: &str, metric: &str| {
            format!(
                r#"{function}_over_time(ncclscope_fabric_{metric}{{$FABRIC,component="{component}"}}[$__range])"#
            )
        };
        // By the job's own finding, whose cost carries on through a change of leader.
        let each = "$KEY, job_namespace, job_kind, job_name";
        let lost = over_time("max", "job_lost_gpu_seconds");
        let lost = format!("sum by ($KEY) (max by ({each}, finding) ({lost})) / 3600");
        let jobs = format!("count by ($KEY) (group by ({each}) ({}))", over_time("max", "job_gpus"));
        let description = "In the time range. A fault that was there from a job's start has no known cost.";
        page.table(&format!("Worst {plural}"), description, &[CLUSTER, ("place", "Place")])
            .rows(&format!("topk(20, {lost} or 0 * {jobs})"))
            .column("GPU-hours lost", "short", &lost)
            .column("Jobs", "none", &jobs)
            .column(
                "Lowest rate",
                "percentunit",
                &format!("min by ($KEY) ({})", over_time("min", "finding_rate_ratio")),
            )
            .sorted_by("GPU-hours lost", true)
            .if_empty("None");
    }
    page.row(8);
    for (component, plural) in components {
        let gpus = format!(r#"ncclscope_fabric_finding_gpus{{$FABRIC,component="{component}"}}"#);
        let gpus = format!("max_over_time({gpus}[$__rate_interval])");
        page.graph(&format!("GPUs behind bad {plural}"), "Those of the jobs that each fault hit.", "none")
            .query("{{place}} {{cluster}}", format!("topk(10, max by (cluster, place) ({gpus}))"))
            .if_empty("None");
    }
}

fn history(page: &mut DashboardBuilder) {
    page.section("Over time").row(6);
    let last =
        |series, by| format!("max by ({JOB}, {SOURCE}{by}) (last_over_time({series}{{$FLEET}}[$__range]))");
    let goodput = format!("sum by (state) ({}) / 3600", last("ncclscope_job_goodput_gpu_seconds", ", state"));
    let description = "All the GPU-hours of the jobs that ran in the time range, by what they went to.";
    page.bars("Goodput", description, "short").query("{{state}}", goodput);
    let (lost, ranks) =
        (last("ncclscope_finding_lost_seconds", ", kind, finding"), last("ncclscope_job_ranks", ""));
    page.bars("Lost to findings", "GPU-hours of those jobs, by the kind of finding.", "short")
        .query("{{kind}}", format!("sum by (kind) ({lost} * on ({JOB}, {SOURCE}) group_left {ranks}) / 3600"))
        .if_empty("None");

    page.row(9);
    let nodes = "max_over_time(ncclscope_finding_node{$FLEET}[$__range])";
    let named = |each: &str| format!("count by ($KEY) (group by (node, {JOB}{each}) ({nodes}))");
    let description = "Nodes named by the most findings. A link may name both its ends, so look for a node that is named in several jobs.";
    page.table("Nodes that offend again and again", description, &[CLUSTER, ("node", "Node")])
        .column("Findings", "none", &format!("topk(20, {})", named(", finding")))
        .column("Jobs", "none", &named(""))
        .sorted_by("Findings", true)
        .if_empty("None");
    page.table("Jobs that lost most", "In the time range.", &JOB_COLUMNS)
        .column("GPU-hours lost", "short", &format!("topk(20, {} > 0)", hours("by ($KEY)", "lost_gpu")))
        .column("Share", "percentunit", &share_lost("by ($KEY)"))
        .sorted_by("GPU-hours lost", true)
        .if_empty("None");

    page.row(8);
    // A week's steps are longer than most findings.
    let open = "max_over_time(ncclscope_finding_open{$FLEET}[$__rate_interval])";
    let findings = format!("count by (cluster, kind) (group by ({JOB}, kind, place) ({open}))");
    page.graph("Findings", "Open at some time in each step.", "none")
        .query("{{kind}} {{cluster}}", findings)
        .if_empty("None");
    let lost = "sum by (cluster) (rate(ncclscope_job_lost_gpu_seconds_total{$FLEET}[$__rate_interval]))";
    page.graph("GPUs lost", "The GPUs whose work findings cost.", "short").query("lost {{cluster}}", lost);
    page.graph("Jobs profiled", "Of the running jobs that a profile matches.", "percentunit")
        .query("profiled {{cluster}}", share_profiled(BY_CLUSTER));
}
