//! How much else came into a NIC while one peer's data did. A sender cannot see that others send to the
//! same NIC, and would take an incast for a slow link.

use std::collections::BTreeMap;
use std::iter;

use ncclscope_protocol::timing::{Load, QUIET_CHUNKS, QUIET_SHARE, Transfer, quantile};

/// The bytes of others that came with one of a flow's own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Competition {
    /// In its crowded times.
    pub(crate) most: f64,
    /// In its quiet times.
    pub(crate) least: f64,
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
    let runs = operations().flat_map(|it| it.windows(QUIET_CHUNKS));
    let by_run = runs.map(|run| between(run[0].likely, run[QUIET_CHUNKS - 1].arrived));
    Competition { most, least: quantile(&mut Vec::from_iter(by_run), QUIET_SHARE).unwrap_or(most) }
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
    fn a_flow_that_outlasts_its_rival_has_a_quiet_time() {
        let competing = |own| {
            let Competition { most, least } =
                competing_traffic([flow(0, own), flow(1, &[(160, 1000)])].into(), &[])[0].1;
            [most, least].map(f64::round)
        };
        assert_eq!(competing(&[(16, 10_000)]), [10.0, 10.0]);
        assert_eq!(competing(&[(32, 10_000)]), [10.0, 0.0]);
    }
}
