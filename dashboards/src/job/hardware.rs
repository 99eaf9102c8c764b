//! What the job runs on: the network's latency and channels, the NICs and the GPUs.

use crate::builder::DashboardBuilder;

pub(super) fn network(page: &mut DashboardBuilder) {
    let rate = |by, metric| {
        format!("8 * sum by ({by}) (rate(ncclscope_{metric}_bytes_total{{$JOB,$NODES}}[$__rate_interval]))")
    };
    let durations =
        "sum by (le) (rate(ncclscope_operation_duration_seconds_bucket{$JOB,$NODES}[$__rate_interval]))";
    let quantile = |q| format!("histogram_quantile({q}, {durations}) >= 0");
    page.folded_section("Latency and channels").row(8);
    page.graph("Link latency", "The time of an empty transfer, over links.", "s")
        .spread("ncclscope_link_latency_seconds{$JOB}")
        .if_empty("No link carries enough sizes to tell");
    page.graph("Operation latency", "Of all kinds and sizes, to within a factor of ten.", "s")
        .query("median", quantile(0.5))
        .query("99th percentile", quantile(0.99));
    let description = "Summed over ranks. A channel below the rest has less of the work.";
    page.graph("Sent, by channel", description, "bps")
        .query("channel {{channel}}", rate("channel", "channel_sent"));

    page.row(8);
    let description = "Over nodes, pauses included.";
    page.graph("Sent to the network", description, "bps").spread(&rate("node", "network_sent"));
    page.graph("Received from the network", description, "bps").spread(&rate("node", "network_received"));
}

pub(super) fn nics(page: &mut DashboardBuilder) {
    const LEGEND: &str = "{{node}} {{nic}}";
    // Most pods see no counters, which must not look like counters that stay at zero.
    const UNSEEN: &str = "The job's pods see no such counter";
    // Each pod of a node may report the same NIC.
    let worst = |function, name| {
        let each = format!(
            "max by (node, nic) ({function}(ncclscope_nic_{name}_total{{$JOB,$NODES}}[$__rate_interval]))"
        );
        format!(r#"topk(8, {each} > 0) or on () label_replace(max({each}), "node", "all", "", "")"#)
    };
    page.folded_section("RDMA NICs").row(8);
    let description = "Over NICs. One that is below the rest has a bad cable, unless it is for storage.";
    page.graph("Negotiated rate", description, "bps")
        .spread("8 * ncclscope_nic_rate_bytes_per_second{$JOB,$NODES}")
        .if_empty("The job does not use RDMA");
    page.graph("Errors", "A second, at the NICs with most. They point to a cable or a transceiver.", "short")
        .query(LEGEND, worst("rate", "errors"))
        .if_empty(UNSEEN);
    page.graph("Times down", "Of the ports that went down most.", "short")
        .query(LEGEND, worst("increase", "downs"))
        .if_empty(UNSEEN);

    page.row(8);
    for (title, description, name) in [
        (
            "Waits to send",
            "Ticks a second, at the NICs with most. Without errors they point to congestion.",
            "wait_ticks",
        ),
        (
            "ECN marks",
            "A second, at the NICs that receive most. On RoCE they point to congestion.",
            "ecn_marks",
        ),
        (
            "Retransmissions",
            "A second, at the NICs with most. Packets were lost somewhere on the path.",
            "retransmissions",
        ),
    ] {
        page.graph(title, description, "short").query(LEGEND, worst("rate", name)).if_empty(UNSEEN);
    }
}

pub(super) fn gpus(page: &mut DashboardBuilder) {
    let uuids =
        r#"label_replace(ncclscope_rank_info{$JOB,$NODES,gpu_uuid!=""}, "UUID", "$1", "gpu_uuid", "(.+)")"#;
    dcgm(page, |metric| {
        let by_pod = of_pods(metric, "");
        format!(
            "(({metric} and on (UUID) {uuids}) or on (UUID) ({by_pod} and on (pod) ncclscope_processes{{$JOB,$NODES}}))"
        )
    });
}

/// DCGM's series of the namespace's pods. Its `pod` is the exporter's own unless its scrape honours labels.
pub(super) fn of_pods(metric: &str, matcher: &str) -> String {
    let [exported, own] = ["exported_pod", "pod"].map(|label| match matcher {
        "" => String::new(),
        _ => format!(",{label}{matcher}"),
    });
    format!(
        r#"(label_replace({metric}{{exported_namespace=$NAMESPACE{exported}}}, "pod", "$1", "exported_pod", "(.+)") or {metric}{{namespace=$NAMESPACE,exported_pod=""{own}}})"#
    )
}

/// `select` narrows one of DCGM's metrics to the job's GPUs.
pub(super) fn dcgm(page: &mut DashboardBuilder, select: impl Fn(&str) -> String) {
    let waiting = "Over GPUs. This falls when they wait.";
    page.folded_section("GPUs").row(8);
    for (title, description, unit, metric) in [
        ("GPU use", "Over GPUs. A GPU that waits in NCCL counts as busy.", "percent", "DCGM_FI_DEV_GPU_UTIL"),
        ("Tensor cores", waiting, "percentunit", "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE"),
        ("GPU memory", "Over GPUs.", "mbytes", "DCGM_FI_DEV_FB_USED"),
    ] {
        page.graph(title, description, unit)
            .spread(&select(metric))
            .if_empty("dcgm-exporter has no such series");
    }
}
