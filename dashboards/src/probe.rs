//! The dashboard of NcclProbes, and of the nodes that placement remembers.

use serde_json::Value;

use crate::builder::DashboardBuilder;
use crate::panel::Panel;
use crate::table::Table;

const CLUSTER: (&str, &str) = ("cluster", "Cluster");
const PROBE: [(&str, &str); 3] = [CLUSTER, ("namespace", "Namespace"), ("probe", "Probe")];
const RATE: &str = "8 * ncclscope_probe_link_rate_bytes_per_second{$PROBES}";
const LATENCY: &str = "ncclscope_probe_link_latency_seconds{$PROBES}";

/// The probes' dashboard, in Grafana's format.
pub fn probe_dashboard() -> Value {
    let builder = DashboardBuilder::new("ncclscope-probes", "NCCL probes", "30d", "1m")
        .choose_any("cluster", "Cluster", "ncclscope_probe_phase")
        .choose_any("namespace", "Namespace", r#"ncclscope_probe_phase{cluster=~"$cluster"}"#)
        .choose_any("probe", "Probe", r#"ncclscope_probe_phase{cluster=~"$cluster",namespace=~"$namespace"}"#)
        .define("$PROBES", r#"cluster=~"$cluster",namespace=~"$namespace",probe=~"$probe""#)
        .define("$NODES", r#"cluster=~"$cluster""#);
    [verdicts, links].into_iter().fold(builder, |builder, part| part(builder)).finish()
}

fn verdicts(builder: DashboardBuilder) -> DashboardBuilder {
    let in_phase = |phase: &str| {
        format!(
            r#"sum(max by (cluster, namespace, probe) (ncclscope_probe_phase{{$PROBES,phase="{phase}"}}))"#
        )
    };
    let stat = |phase: &str, description| {
        Panel::stat(phase, description, "none").query("", in_phase(phase)).if_empty("No probe")
    };
    let with_phase = |series: &str| {
        let phases = "max by (cluster, namespace, probe, phase) (ncclscope_probe_phase{$PROBES} == 1)";
        format!(
            "{phases} * on (cluster, namespace, probe) group_left max by (cluster, namespace, probe) ({series})"
        )
    };
    let targets = |state: &str| with_phase(&format!(r#"ncclscope_probe_targets{{$PROBES,state="{state}"}}"#));
    let probes =
        Table::new("Probes", "A probe's status says why.", &[&PROBE[..], &[("phase", "Phase")]].concat())
            .rows("group by ($KEY) (ncclscope_probe_phase{$PROBES} == 1)")
            .column("Tested", "none", &targets("tested"))
            .column("Untested", "none", &targets("untested"))
            .column(
                "Last run",
                "dateTimeFromNow",
                &with_phase("1000 * ncclscope_probe_finish_time_seconds{$PROBES}"),
            );
    let places = [("kind", "Kind"), ("place", "Place")];
    let findings = Table::new("Findings", "Of each probe's last run.", &[&PROBE[..], &places].concat())
        .rows("group by ($KEY) (ncclscope_probe_finding_open{$PROBES})");
    let remembered =
        "Blamed by a job or a probe, and not yet seen to be well. Jobs can avoid those that are marked.";
    let nodes = Table::new("Degraded nodes", remembered, &[CLUSTER, ("node", "Node"), ("marked", "Marked")])
        .rows("group by ($KEY) (ncclscope_node_degraded{$NODES})");
    builder
        .row(
            4,
            [
                stat("Failed", "Probes with a finding that blames a target.").alarm("red"),
                stat("Inconclusive", "Probes that could not test or judge every target.").alarm("yellow"),
                stat("Passed", "Probes whose every target was tested and is well."),
                stat("Running", "Probes that are measuring now."),
            ],
        )
        .row(7, [probes.panel().if_empty("None")])
        .row(7, [findings, nodes].map(|table| table.panel().if_empty("None")))
}

fn links(builder: DashboardBuilder) -> DashboardBuilder {
    let ends = [("from_node", "From"), ("from_gpu", "From GPU"), ("to_node", "To"), ("to_gpu", "To GPU")];
    let slowest = Table::new("Slowest links", "Up to 64 of each probe.", &[&PROBE[..], &ends].concat())
        .column("Rate", "bps", &format!("min by ($KEY) ({RATE})"))
        .column("Latency", "s", &format!("max by ($KEY) ({LATENCY})"))
        .sorted_by("Rate", false);
    let matrix = Panel::matrix(
        "Rates between nodes",
        "From the node at the side to the one on top, through the slowest GPU.",
        "bps",
        ["from_node", "to_node"],
        &format!("min by (from_node, to_node) ({RATE})"),
    );
    let (by, legend) = ("by (cluster, namespace, probe)", "{{namespace}}/{{probe}} {{cluster}}");
    let sinking = "A line that sinks from run to run is a link that is wearing out.";
    builder.section("Links").row(9, [slowest.panel()]).row(12, [matrix]).section("Over time").row(
        8,
        [
            Panel::graph("Slowest rate", sinking, "bps").query(legend, format!("min {by} ({RATE})")),
            Panel::graph("Highest latency", "Of the slowest links.", "s")
                .query(legend, format!("max {by} ({LATENCY})")),
            Panel::timeline("Degraded nodes", "For as long as a finding was remembered.")
                .query("{{node}} {{cluster}}", "max by (cluster, node) (ncclscope_node_degraded{$NODES})")
                .if_empty("None"),
        ],
    )
}
