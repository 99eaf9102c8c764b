//! The dashboard of NcclProbes, and of the nodes that placement remembers.

use serde_json::Value;

use crate::alerts::NAMESPACE;
use crate::builder::DashboardBuilder;

const CLUSTER: (&str, &str) = ("cluster", "Cluster");
const PROBE: [(&str, &str); 3] = [CLUSTER, ("namespace", "Namespace"), ("probe", "Probe")];
const RATE: &str = "8 * ncclscope_probe_link_rate_bytes_per_second{$PROBES}";
const LATENCY: &str = "ncclscope_probe_link_latency_seconds{$PROBES}";

/// The probes' dashboard, in Grafana's format.
pub fn probe_dashboard() -> Value {
    let mut page = DashboardBuilder::new("ncclscope-probes", "NCCL probes", "30d", "1m");
    page.choose_any("cluster", "Cluster", "ncclscope_probe_phase");
    page.choose_any("namespace", "Namespace", r#"ncclscope_probe_phase{cluster=~"$cluster"}"#);
    page.choose_any(
        "probe",
        "Probe",
        r#"ncclscope_probe_phase{cluster=~"$cluster",namespace=~"$namespace"}"#,
    );
    page.define("$PROBES", r#"cluster=~"$cluster",namespace=~"$namespace",probe=~"$probe""#);
    page.define("$EACH", format!("cluster, {NAMESPACE}, probe"));
    page.define("$NODES", r#"cluster=~"$cluster""#);
    verdicts(&mut page);
    links(&mut page);
    page.finish()
}

fn verdicts(page: &mut DashboardBuilder) {
    page.row(4);
    for (phase, description, alarm) in [
        ("Failed", "Probes with a finding that blames a target.", Some("red")),
        ("Inconclusive", "Probes that could not test or judge every target.", Some("yellow")),
        ("Passed", "Probes whose every target was tested and is well.", None),
        ("Running", "Probes that are measuring now.", None),
    ] {
        let series = format!(r#"ncclscope_probe_phase{{$PROBES,phase="{phase}"}}"#);
        let stat = page.stat(phase, description, "none").if_empty("No probe");
        stat.query("", format!("sum(max by ($EACH) ({series}))"));
        if let Some(color) = alarm {
            stat.alarm(color);
        }
    }
    let with_phase = |series: &str| {
        let phases = "max by ($EACH, phase) (ncclscope_probe_phase{$PROBES} == 1)";
        format!("{phases} * on ($EACH) group_left max by ($EACH) ({series})")
    };
    let targets = |state: &str| with_phase(&format!(r#"ncclscope_probe_targets{{$PROBES,state="{state}"}}"#));
    let finished = with_phase("1000 * ncclscope_probe_finish_time_seconds{$PROBES}");
    page.row(7);
    page.table("Probes", "A probe's status says why.", &[&PROBE[..], &[("phase", "Phase")]].concat())
        .rows("group by ($KEY) (ncclscope_probe_phase{$PROBES} == 1)")
        .column("Tested", "none", &targets("tested"))
        .column("Untested", "none", &targets("untested"))
        .column("Last run", "dateTimeFromNow", &finished)
        .if_empty("None");

    page.row(7);
    let places = [("kind", "Kind"), ("place", "Place")];
    page.table("Findings", "Of each probe's last run.", &[&PROBE[..], &places].concat())
        .rows("group by ($KEY) (ncclscope_probe_finding_open{$PROBES})")
        .if_empty("None");
    let remembered =
        "Blamed by a job or a probe, and not yet seen to be well. Jobs can avoid those that are marked.";
    page.table("Degraded nodes", remembered, &[CLUSTER, ("node", "Node"), ("marked", "Marked")])
        .rows("group by ($KEY) (ncclscope_node_degraded{$NODES})")
        .if_empty("None");
}

fn links(page: &mut DashboardBuilder) {
    let ends = [("from_node", "From"), ("from_gpu", "From GPU"), ("to_node", "To"), ("to_gpu", "To GPU")];
    page.section("Links").row(9);
    page.table("Slowest links", "Up to 64 of each probe.", &[&PROBE[..], &ends].concat())
        .column("Rate", "bps", &format!("min by ($KEY) ({RATE})"))
        .column("Latency", "s", &format!("max by ($KEY) ({LATENCY})"))
        .sorted_by("Rate", false);
    let sides = "From the node at the side to the one on top, through the slowest GPU.";
    let rates = format!("min by (from_node, to_node) ({RATE})");
    page.row(12).matrix("Rates between nodes", sides, "bps", ["from_node", "to_node"], &rates);

    page.section("Over time").row(8);
    let (by, legend) = ("by ($EACH)", "{{namespace}}/{{probe}} {{cluster}}");
    let sinking = "A line that sinks from run to run is a link that is wearing out.";
    page.graph("Slowest rate", sinking, "bps").query(legend, format!("min {by} ({RATE})"));
    page.graph("Highest latency", "Of the slowest links.", "s")
        .query(legend, format!("max {by} ({LATENCY})"));
    page.timeline("Degraded nodes", "For as long as a finding was remembered.")
        .query("{{node}} {{cluster}}", "max by (cluster, node) (ncclscope_node_degraded{$NODES})")
        .if_empty("None");
}
