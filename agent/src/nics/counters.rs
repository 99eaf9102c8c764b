//! The growth of a port's counters. Their totals go back to the machine's start, and anyone may reset them.
//!
//! Linux has these files only in the network namespace that owns the device, so most pods have none.

use ncclscope_protocol::observation::NicCounters;

use super::sysfs::Sysfs;

type Field = fn(&mut NicCounters) -> &mut Option<u64>;

/// Under `ports/N`, with what each unit counts for. A virtual function has its own.
const OF_TRAFFIC: [(&str, u64, Field); 9] = [
    ("counters/port_xmit_data", 4, |it| &mut it.sent_bytes),
    ("counters/port_rcv_data", 4, |it| &mut it.received_bytes),
    ("hw_counters/local_ack_timeout_err", 1, |it| &mut it.retransmissions),
    ("hw_counters/packet_seq_err", 1, |it| &mut it.retransmissions),
    ("hw_counters/rp_cnp_handled", 1, |it| &mut it.congestion_notices),
    ("hw_counters/np_ecn_marked_roce_packets", 1, |it| &mut it.ecn_marks),
    // EFA's.
    ("hw_counters/retrans_pkts", 1, |it| &mut it.retransmissions),
    ("hw_counters/tx_bytes", 1, |it| &mut it.sent_bytes),
    ("hw_counters/rx_bytes", 1, |it| &mut it.received_bytes),
];
/// Some drivers count bytes in both ways.
const OTHER_NAMES_FOR_BYTES: usize = 2;

/// These are the physical port's.
const OF_THE_CABLE: [(&str, u64, Field); 7] = [
    ("counters/symbol_error", 1, |it| &mut it.errors),
    ("counters/port_rcv_errors", 1, |it| &mut it.errors),
    ("counters/local_link_integrity_errors", 1, |it| &mut it.errors),
    ("counters/link_error_recovery", 1, |it| &mut it.errors),
    ("counters/link_downed", 1, |it| &mut it.times_down),
    ("counters/port_xmit_wait", 1, |it| &mut it.wait_ticks),
    // Soft RoCE's, which has no `counters`.
    ("hw_counters/link_downed", 1, |it| &mut it.times_down),
];

#[derive(Clone)]
pub(super) struct Counter {
    path: String,
    unit: u64,
    field: Field,
    total: u64,
}

impl Counter {
    pub(super) fn of_traffic(sysfs: &dyn Sysfs, port: &str) -> Vec<Self> {
        let has_usual_bytes =
            sysfs.read(&format!("{port}/{}", OF_TRAFFIC[0].0)).is_some_and(|it| it.parse::<u64>().is_ok());
        let wanted = OF_TRAFFIC.len() - if has_usual_bytes { OTHER_NAMES_FOR_BYTES } else { 0 };
        Self::present(sysfs, port, &OF_TRAFFIC[..wanted])
    }

    pub(super) fn of_the_cable(sysfs: &dyn Sysfs, port: &str) -> Vec<Self> {
        Self::present(sysfs, port, &OF_THE_CABLE)
    }

    fn present(sysfs: &dyn Sysfs, port: &str, files: &[(&str, u64, Field)]) -> Vec<Self> {
        let counter = |&(file, unit, field): &(&str, u64, Field)| {
            let path = format!("{port}/{file}");
            Some(Self { total: sysfs.read(&path)?.parse().ok()?, path, unit, field })
        };
        files.iter().filter_map(counter).collect()
    }

    pub(super) fn add_growth(&mut self, sysfs: &dyn Sysfs, counters: &mut NicCounters) {
        let Some(total) = sysfs.read(&self.path).and_then(|text| text.parse::<u64>().ok()) else { return };
        let growth = total.saturating_sub(std::mem::replace(&mut self.total, total));
        let sum = (self.field)(counters).get_or_insert(0);
        *sum = sum.saturating_add(growth.saturating_mul(self.unit));
    }
}
