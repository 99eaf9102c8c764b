//! How much else came into a NIC while one peer's data did. A sender cannot see that others send to the
//! same NIC, and would take an incast for a slow link.

use std::cmp::max_by_key;
use std::collections::BTreeMap;
use std::iter;

use ncclscope_protocol::observation::QuietTime;
use ncclscope_protocol::timing::{CHUNKS_OF_A_PACE, Load, Transfer, quantile};

/// A flow's quiet time is at least this share of it, so that no one misreading decides.
const MIN_QUIET_SHARE: f64 = 0.2;
/// It also takes in what is no more crowded than by so many bytes of others for one of its own.
const QUIET_WITHIN: f64 = 0.25;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Competition {
    /// The bytes of others that came with a hundred of the flow's own, in its crowded times.
    pub(crate) percent: u32,
    pub(crate) quiet: Option<QuietTime>,
}

impl Competition {
    /// The more crowded of two windows, in each respect.
    pub(crate) fn max(self, other: Self) -> Self {
        let quiet = self.quiet.zip(other.quiet).map(|(a, b)| max_by_key(a, b, |it| it.competing_percent));
        Self { percent: self.percent.max(other.percent), quiet }
    }
}

/// A transfer's `earliest` is when its receive was posted, and a flow's
/// transfers are in order of arrival. `small` are the chunks that are competing traffic and no more.
pub(crate) fn competing_traffic<K: Ord + Copy>(
    flows: BTreeMap<K, Vec<Transfer>>,
    small: &[Transfer],
) -> Vec<(K, Competition)> {
    if flows.is_empty() || (flows.len() == 1 && small.is_empty()) {
        return flows.into_keys().map(|key| (key, Competition::default())).collect();
    }
    let mut flows: Vec<_> = flows.into_iter().collect();
    let mut gaps = Vec::new();
    for (_, transfers) in &mut flows {
        follow_on(transfers, &mut gaps);
    }
    // A receive may be posted long before its data is sent. It most likely took as long as chunks do.
    let usual_gap = quantile(&mut gaps, 0.5).unwrap_or(0.0) as i64;
    let heads = flows.iter_mut().flat_map(|(_, transfers)| transfers).filter(|it| !is_in_line(it));
    heads.for_each(|head| head.likely = head.earliest.max(head.arrived - usual_gap));
    let nic = Load::of(flows.iter().flat_map(|(_, transfers)| transfers).chain(small));
    flows.iter().map(|(key, transfers)| (*key, competition(transfers, &nic))).collect()
}

/// Starts each chunk that was posted behind another of its connection at that one's arrival.
fn follow_on(transfers: &mut [Transfer], gaps: &mut Vec<f64>) {
    let mut arrivals = BTreeMap::new();
    for transfer in transfers {
        let before = arrivals.insert(transfer.connection, transfer.arrived);
        if let Some(before) = before.filter(|&before| before > transfer.earliest) {
            (transfer.likely, transfer.latest) = (before, before);
            gaps.push((transfer.arrived - before) as f64);
        }
    }
}

fn is_in_line(transfer: &Transfer) -> bool {
    transfer.latest > transfer.earliest
}

fn competition(transfers: &[Transfer], nic: &Load) -> Competition {
    let own = Load::of(transfers);
    let between = |from, to| (nic.between(from, to) / own.between(from, to).max(1.0) - 1.0).max(0.0);
    let at_most = |operation: &[Transfer]| {
        let in_line = operation.iter().filter(|it| is_in_line(it)).map(|it| it.likely).min();
        let (from, to) = (in_line.unwrap_or(operation[0].earliest), operation[operation.len() - 1].arrived);
        // The sender times only the part in which it had a queue, and competing traffic is what makes one.
        between(from, from.midpoint(to)).max(between(from.midpoint(to), to))
    };
    let operations = || transfers.chunk_by(|before, next| next.earliest < before.arrived);
    // An upper quantile, since it may be alone in some operations and crowded in others. By their chunks, since a
    // window's edge leaves scraps of operations.
    let by_chunk = operations().flat_map(|it| iter::repeat_n(at_most(it), it.len()));
    let most = quantile(&mut Vec::from_iter(by_chunk), 2.0 / 3.0).unwrap_or(0.0);
    let runs = operations().flat_map(|it| it.windows(CHUNKS_OF_A_PACE));
    Competition { percent: percent(most), quiet: quiet_time(runs, &own, nic) }
}

fn quiet_time<'a>(runs: impl Iterator<Item = &'a [Transfer]>, own: &Load, nic: &Load) -> Option<QuietTime> {
    let others = |from, to| (nic.between(from, to) - own.between(from, to)).max(0.0);
    let of_run = |run: &[Transfer]| {
        let (from, to) = (run[0].likely, run[run.len() - 1].arrived);
        let bytes = own.between(from, to).max(1.0);
        // On several queue pairs, chunks that arrive just after a run were crossing during it.
        (others(from, to).max(others(to, 2 * to - from)) / bytes, bytes * 8e3 / (to - from).max(1) as f64)
    };
    let runs = Vec::from_iter(runs.map(of_run));
    let limit = quantile(&mut Vec::from_iter(runs.iter().map(|it| it.0)), MIN_QUIET_SHARE)? + QUIET_WITHIN;
    let (competing, mut megabits): (Vec<_>, Vec<_>) = runs.iter().copied().filter(|it| it.0 <= limit).unzip();
    Some(QuietTime {
        percent: percent(competing.len() as f64 / runs.len() as f64),
        competing_percent: percent(competing.into_iter().fold(0.0, f64::max)),
        megabits: quantile(&mut megabits, 0.5)? as u32,
    })
}

fn percent(share: f64) -> u32 {
    (share * 100.0).round() as u32
}

#[cfg(test)]
mod tests {
    use ncclscope_protocol::observation::{CommId, Connection};

    use super::*;

    /// Chunks that were all posted at the start, and arrive after each of these gaps.
    fn flow(from: u32, gaps: &[(usize, i64)]) -> (u32, Vec<Transfer>) {
        let connection =
            Connection { communicator: CommId(1), from, to: 9, channel: 0, point_to_point: true };
        let arrivals =
            gaps.iter().flat_map(|&(count, gap)| iter::repeat_n(gap, count)).scan(0, |time, gap| {
                *time += gap;
                Some(Transfer::new(connection, 1 << 17, 0, *time))
            });
        (from, arrivals.collect())
    }

    #[test]
    fn a_flow_that_outlasts_its_rival_has_a_quiet_time_at_the_pace_that_it_kept_then() {
        let quiet = |own| {
            let competition = competing_traffic([flow(0, own), flow(1, &[(160, 1000)])].into(), &[])[0].1;
            competition.quiet.map(|it| (it.competing_percent, it.megabits / 1000))
        };
        assert_eq!(quiet(&[(32, 10_000)]), Some((0, 104)));
        assert_eq!(quiet(&[(16, 10_000), (80, 1000)]), Some((0, 1048)));
        assert!(quiet(&[(16, 10_000)]).is_some_and(|(competing, _)| competing > 900));
    }
}
