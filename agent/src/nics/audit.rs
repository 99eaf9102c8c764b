//! Holds the choice of ports against their byte counters. Others may send through a port too, so its bytes can rule
//! it out, and never prove it.

use super::choice::{self, Candidates, Choice, Ports, Sharing};
use super::machine::{Gpu, Machine};

/// Less could be anything's.
const MIN_BYTES: u64 = 64 << 20;
/// A port that sent less than one part in so many of what it should have is not in use.
const IDLE_BELOW_ONE_IN: u64 = 4;

/// What a rank has sent since the counters were first read for it.
#[derive(Default)]
pub(super) struct Audit {
    /// Its total when it was next counted after that.
    sent_before: Option<u64>,
    sent: u64,
    /// As of the start of the latest scan, so that the ports' counters cover all of it.
    covered: u64,
    ruled_out: Ports,
}

impl Audit {
    pub(super) fn count(&mut self, total: u64) {
        self.sent = total.saturating_sub(*self.sent_before.get_or_insert(total));
    }

    pub(super) fn begin_scan(&mut self) {
        self.covered = self.sent;
    }

    pub(super) fn covered_bytes(&self) -> u64 {
        self.covered
    }

    /// Mends a choice that the counters contradict, and names one that they leave no doubt of.
    pub(super) fn correct(
        &mut self,
        machine: &Machine,
        candidates: &Candidates,
        gpu: Option<&Gpu>,
        choice: Choice,
    ) -> Choice {
        let sent = |index: usize| machine.ports[index].growth.sent_bytes;
        // Counters that do not show where the bytes went instead may not count at all.
        let in_all = candidates.usable.iter().filter_map(|&index| sent(index)).fold(0, u64::saturating_add);
        if self.covered >= MIN_BYTES && in_all >= self.covered {
            let least = self.covered / choice.ports.len().max(1) as u64 / IDLE_BELOW_ONE_IN;
            self.ruled_out.extend(
                candidates.usable.iter().filter(|&&index| sent(index).is_some_and(|bytes| bytes < least)),
            );
        }
        // One that was idle only in the job's first phase comes back.
        let has_caught_up =
            |&index: &usize| sent(index) >= Some(self.covered / choice.ports.len().max(1) as u64 / 2);
        self.ruled_out = self.ruled_out.iter().copied().filter(|index| !has_caught_up(index)).collect();
        if self.ruled_out.is_empty() {
            return choice;
        }
        let (kept, possible) = (
            &choice.ports - &self.ruled_out,
            choice::best_of(machine, &(&candidates.usable - &self.ruled_out), gpu),
        );
        let cards = choice::cards(machine, &possible);
        match (kept.is_empty(), choice.sharing, &cards[..]) {
            (false, Sharing::Guessed, _) if kept == possible => {
                Choice { ports: kept, sharing: Sharing::Exact }
            }
            (false, ..) if kept == choice.ports => choice,
            (false, Sharing::Striped(_), _) => Choice { ports: kept, sharing: Sharing::Pooled },
            (false, sharing, _) => Choice { ports: kept, sharing },
            (true, _, []) => choice,
            (true, _, [_]) => Choice { ports: possible, sharing: Sharing::Exact },
            (true, _, [first, ..]) => Choice { ports: first.clone(), sharing: Sharing::Guessed },
        }
    }
}

/// Whether what NCCL sent left through the network interfaces, and through no RDMA port.
pub(super) fn went_over_sockets(machine: &Machine, interface_bytes: u64, nccl_bytes: u64) -> bool {
    let mut up = machine.ports.iter().filter(|port| port.is_up);
    let through_ports = up.try_fold(0, |sum: u64, port| Some(sum.saturating_add(port.growth.sent_bytes?)));
    nccl_bytes >= MIN_BYTES
        && interface_bytes >= nccl_bytes
        && through_ports.is_some_and(|bytes| bytes < nccl_bytes / 100)
}
