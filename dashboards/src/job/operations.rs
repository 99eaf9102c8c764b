//! Operations: all together, then each kind by size.

use crate::builder::DashboardBuilder;

/// Those that have a section of their own.
pub(super) const OPERATIONS: [&str; 5] = ["Send", "Recv", "ReduceScatter", "AllReduce", "AllGather"];
/// `≤ 16 MB` for `≤ 16777216 B`.
const SHORT_SIZES: [(&str, &str); 4] = [
    (r"(.*\d)\d{9} B", "$1 GB"),
    (r"(.*\d)\d{6} B", "$1 MB"),
    (r"(.*\d)\d{3} B", "$1 kB"),
    ("(.*)≤ other B", "$1other sizes"),
];

pub(super) fn overview(page: &mut DashboardBuilder) {
    let rate = |metric| {
        format!("sum by (operation) (rate(ncclscope_{metric}_total{{$JOB,$NODES}}[$__rate_interval]))")
    };
    let count = rate("operations");
    page.section("Operations").row(8);
    page.graph("Operations", "Summed over ranks.", "ops").query("{{operation}}", &count);
    page.graph("Data in operations", "Summed over ranks.", "Bps")
        .query("{{operation}}", rate("operation_bytes"));
    page.graph("Time per operation", "The mean over ranks, waiting included.", "s")
        .query("{{operation}}", format!("{} / ({count} > 0)", rate("operation_seconds")));
}

pub(super) fn by_size(page: &mut DashboardBuilder) {
    for operation in OPERATIONS {
        sizes(page.folded_section(&format!("{operation} by size")), &format!("=\"{operation}\""), "");
    }
    let others = format!("!~\"{}\"", OPERATIONS.join("|"));
    sizes(page.folded_section("Other operations by size"), &others, "{{operation}} ");
}

fn sizes(page: &mut DashboardBuilder, matcher: &str, legend: &str) {
    for (scope, place) in [("node", "within a node"), ("network", "over the network")] {
        let [count, seconds, bytes] =
            ["operations", "operation_seconds", "operation_bus_bytes"].map(|name| {
                let series = format!(
                    "ncclscope_sized_{name}_total{{$JOB,$NODES,operation{matcher},scope=\"{scope}\"}}"
                );
                format!("sum by (operation, size) (rate({series}[$__rate_interval]))")
            });
        page.row(7);
        for (what, description, unit, over, under) in [
            ("Bus bandwidth", "As nccl-tests counts it, waiting included.", "Bps", &bytes, &seconds),
            ("Time", "The mean over ranks, waiting included.", "s", &seconds, &count),
        ] {
            page.graph(&format!("{what} {place}"), description, unit)
                .query(&format!("{legend}≤ {{{{size}}}} B"), format!("{over} / ({under} > 0)"))
                .rewording(&SHORT_SIZES)
                .if_empty("None");
        }
    }
}
