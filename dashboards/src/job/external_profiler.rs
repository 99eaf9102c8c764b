//! The panels of a job that keeps its own profiler. Those metrics name no job, so they are found by host name.

use std::collections::BTreeSet;

use ncclscope_prometheus::any_of;
use serde::{Deserialize, Serialize};

use super::operations::OPERATIONS;
use super::{hardware, verdict};
use crate::builder::DashboardBuilder;

const HOSTS: &str = "${hosts:raw}";

/// A job that runs another profiler. It is stored in the job's record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExternalProfiler {
    /// Whether that may be NCCL Inspector.
    pub inspector: bool,
    /// Whether it may be Mosaic.
    pub mosaic: bool,
    /// The host names that its processes see.
    pub hosts: BTreeSet<String>,
    /// Its pods.
    pub pods: BTreeSet<String>,
}

impl ExternalProfiler {
    pub(super) fn panels(&self, page: &mut DashboardBuilder) {
        page.constant("hosts", &any_of(&self.hosts));
        page.constant("pods", &any_of(&self.pods));
        verdict::findings(page);
        if self.inspector {
            inspector(page);
        }
        if self.mosaic {
            mosaic(page);
        }
        hardware::dcgm(page, |metric| hardware::of_pods(metric, "=~${pods:raw}"));
    }
}

/// A scrape that sets `node` moves Inspector's aside. Our agents' copies of these metrics have a `job_kind`.
fn inspected(metric: &str, matchers: &str) -> String {
    let by = |label| format!("nccl_{metric}{{{label}=~{HOSTS},job_kind=\"\"{matchers}}}");
    let (moved, own) = (by("exported_node"), by(r#"exported_node="",node"#));
    format!(r#"(label_replace({moved}, "node", "$1", "exported_node", "(.+)") or {own})"#)
}

fn inspector(page: &mut DashboardBuilder) {
    let times =
        inspected("collective_exec_time_microseconds", r#",collective=~"AllReduce|AllGather|ReduceScatter""#);
    let like = "(collective, message_size, nranks, algo_proto)";
    let relative = format!("avg by (node, gpu) ({times} / on {like} group_left () avg by {like} ({times}))");
    let description =
        "A GPU's time in collectives, against the mean of all. One far below the rest holds them up.";
    page.section("Who waits for whom, by Inspector").row(8);
    page.bars("Waited for", description, "percentunit")
        .query("{{gpu}} of {{node}}", format!("sort(bottomk(8, {relative}))"));
    page.graph("Time in collectives", description, "percentunit").spread(&relative);

    for operation in OPERATIONS {
        let (label, bandwidth, time) = match operation {
            "Send" | "Recv" => ("p2p_operation", "p2p_bus_bandwidth_gbs", "p2p_exec_time_microseconds"),
            _ => ("collective", "bus_bandwidth_gbs", "collective_exec_time_microseconds"),
        };
        page.folded_section(&format!("{operation} by size"));
        for (is, place) in [("=", "within a node"), ("!=", "over the network")] {
            let matchers = format!(",{label}=\"{operation}\",n_nodes{is}\"1\"");
            page.row(7);
            for (what, unit, metric) in [("Bus bandwidth", "GBs", bandwidth), ("Time", "µs", time)] {
                page.graph(&format!("{what} {place}"), "The mean over GPUs, waiting included.", unit)
                    .query(
                        "{{message_size}}",
                        format!("avg by (message_size) {}", inspected(metric, &matchers)),
                    )
                    .if_empty("None");
            }
        }
    }
}

fn mosaic(page: &mut DashboardBuilder) {
    let job = format!("{{hostname=~{HOSTS},job_kind=\"\"}}");
    let rate =
        |by, metric: &str| format!("sum by ({by}) (rate(nccl_profiler_{metric}{job}[$__rate_interval]))");
    let mean = |by, metric| {
        format!("{} / ({} > 0)", rate(by, &format!("{metric}_sum")), rate(by, &format!("{metric}_count")))
    };
    let pair = "hostname, source_rank, dest_rank";
    let doubt = "Mosaic times the sender alone. Over sockets, or behind a late receiver, that is not the link's rate.";
    let senders = [("hostname", "Host"), ("source_rank", "From"), ("dest_rank", "To")];
    page.section("Links, by Mosaic").row(9);
    page.table("Slowest senders", doubt, &senders)
        .column("Rate", "MBs", &format!("bottomk(20, {})", mean(pair, "rank_rate_MB_per_second")))
        .sorted_by("Rate", false);
    page.graph("Senders' rates", doubt, "MBs").spread(&mean(pair, "rank_rate_MB_per_second"));
    page.graph("Latency", "Over pairs of ranks.", "µs").spread(&mean(pair, "rank_latency_microseconds"));

    page.section("Operations, by Mosaic").row(8);
    page.graph("Data in collectives", "Over hosts.", "Bps")
        .spread(&rate("hostname", "collective_bytes_total"));
    page.graph("Time per collective", "Over hosts, with the time queued behind other work.", "µs")
        .spread(&mean("hostname", "collective_time_microseconds"));
    page.graph("Time per transfer, by channel", "The mean over ranks.", "µs")
        .query("channel {{channel}}", mean("channel", "transfer_time_microseconds"));
}
