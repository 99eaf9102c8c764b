//! What the job runs on: the network's latency and channels, and the GPUs.

use crate::builder::DashboardBuilder;
use crate::panel::Panel;

pub(super) fn network(builder: DashboardBuilder) -> DashboardBuilder {
    let rate = |by, metric| {
        format!("8 * sum by ({by}) (rate(ncclscope_{metric}_bytes_total{{$JOB}}[$__rate_interval]))")
    };
    let durations = "sum by (le) (rate(ncclscope_operation_duration_seconds_bucket{$JOB}[$__rate_interval]))";
    let quantile = |q| format!("histogram_quantile({q}, {durations}) >= 0");
    builder
        .folded_section("Latency and channels")
        .row(
            8,
            [
                Panel::graph("Link latency", "The time of an empty transfer, over links.", "s")
                    .spread("ncclscope_link_latency_seconds{$JOB}")
                    .if_empty("No link carries enough sizes to tell"),
                Panel::graph("Operation latency", "Of all kinds and sizes, to within a factor of ten.", "s")
                    .query("median", quantile(0.5))
                    .query("99th percentile", quantile(0.99)),
                Panel::graph(
                    "Sent, by channel",
                    "Summed over ranks. A channel below the rest has less of the work.",
                    "bps",
                )
                .query("channel {{channel}}", rate("channel", "channel_sent")),
            ],
        )
        .row(
            8,
            [("Sent to the network", "network_sent"), ("Received from the network", "network_received")].map(
                |(title, metric)| {
                    Panel::graph(title, "Over nodes, pauses included.", "bps").spread(&rate("node", metric))
                },
            ),
        )
}

pub(super) fn gpus(builder: DashboardBuilder) -> DashboardBuilder {
    let uuids = r#"label_replace(ncclscope_rank_info{$JOB,gpu_uuid!=""}, "UUID", "$1", "gpu_uuid", "(.+)")"#;
    dcgm(builder, |metric| {
        format!(
            "(({metric} and on (UUID) {uuids}) or on (UUID) ({} and on (pod) ncclscope_processes{{$JOB}}))",
            of_pods(metric, "")
        )
    })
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
pub(super) fn dcgm(builder: DashboardBuilder, select: impl Fn(&str) -> String) -> DashboardBuilder {
    let graph = |title, description, unit, metric| {
        Panel::graph(title, description, unit)
            .spread(&select(metric))
            .if_empty("dcgm-exporter has no such series")
    };
    builder.folded_section("GPUs").row(
        8,
        [
            graph(
                "GPU use",
                "Over GPUs. A GPU that waits in NCCL counts as busy.",
                "percent",
                "DCGM_FI_DEV_GPU_UTIL",
            ),
            graph(
                "Tensor cores",
                "Over GPUs. This falls when they wait.",
                "percentunit",
                "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE",
            ),
            graph("GPU memory", "Over GPUs.", "mbytes", "DCGM_FI_DEV_FB_USED"),
        ],
    )
}
