//! What the ports of the ranks' NICs say of themselves.

use ncclscope_metrics::{Labels, Metric, MetricSet};
use ncclscope_protocol::observation::NicStatus;

const UP: Metric = Metric::gauge("ncclscope_nic_up", "1 while the port is active");
const RATE: Metric =
    Metric::gauge("ncclscope_nic_rate_bytes_per_second", "The rate that the port negotiated");
const PCIE_LANES: Metric = Metric::gauge("ncclscope_nic_pcie_lanes", "The width of the NIC's PCIe link");
const SENT: Metric =
    Metric::counter("ncclscope_nic_sent_bytes_total", "Bytes that the port sent, for anyone");
const ERRORS: Metric =
    Metric::counter("ncclscope_nic_errors_total", "Errors of the signal on the port's cable");
const DOWNS: Metric = Metric::counter("ncclscope_nic_downs_total", "Times that the port went down");
const RETRANSMISSIONS: Metric = Metric::counter(
    "ncclscope_nic_retransmissions_total",
    "Retransmissions after a loss anywhere on the path",
);
const WAITS: Metric = Metric::counter(
    "ncclscope_nic_wait_ticks_total",
    "Ticks in which the port had data and the switch had no room",
);
const NOTICES: Metric = Metric::counter(
    "ncclscope_nic_congestion_notices_total",
    "Packets that told the NIC to send more slowly",
);
const MARKS: Metric = Metric::counter("ncclscope_nic_ecn_marks_total", "Packets that came with an ECN mark");

pub(crate) fn write(page: &mut MetricSet, base: &Labels, nics: &[NicStatus]) {
    for NicStatus { name, is_up, gigabits, pcie, counters, .. } in nics {
        let labels = base.with([("nic", name)]);
        page.set(UP, &labels, f64::from(*is_up));
        page.set_some(RATE, &labels, gigabits.filter(|_| *is_up).map(|it| f64::from(it) * 1e9 / 8.0));
        page.set_some(PCIE_LANES, &labels, pcie.map(|link| link.lanes.into()));
        for (metric, total) in [
            (SENT, counters.sent_bytes),
            (ERRORS, counters.errors),
            (DOWNS, counters.times_down),
            (RETRANSMISSIONS, counters.retransmissions),
            (WAITS, counters.wait_ticks),
            (NOTICES, counters.congestion_notices),
            (MARKS, counters.ecn_marks),
        ] {
            page.set_some(metric, &labels, total.map(|total| total as f64));
        }
    }
}
