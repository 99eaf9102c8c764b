//! How much else came into a NIC while one peer's data did. A sender cannot see that others send to the
//! same NIC, and would take an incast for a slow link.

use std::collections::BTreeMap;
use std::iter;

use ncclscope_protocol::timing::{Load, Transfer, quantile};

/// An operation's time is cut into so many, to see whether a flow's pace depends on the others.
const PARTS: i64 = 4;
const MIN_CHUNKS_OF_A_PART: usize = 4;
/// The most by which its pace may vary, and the least by which the NIC's load must.
const STEADY_WITHIN: f64 = 1.35;
const LOAD_VARIES_FROM: f64 = 2.0;

/// For each flow, the bytes of others that came with one of its own. A transfer's `earliest` is when its
/// receive was posted, and they are in order of arrival. `small` are the chunks that are competing traffic and no more.
pub(crate) fn competing_traffic<K: Ord + Copy>(
    flows: BTreeMap<K, Vec<Transfer>>,
    small: &[Transfer],
) -> Vec<(K, f64)> {
    if flows.is_empty() || (flows.len() == 1 && small.is_empty()) {
        return flows.into_keys().map(|key| (key, 0.0)).collect();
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
    flows.iter().map(|(key, transfers)| (*key, max_competing(transfers, &nic))).collect()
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

/// An upper quantile over the flow's operations, since it may be alone in some and crowded in others.
fn max_competing(transfers: &[Transfer], nic: &Load) -> f64 {
    let own = Load::of(transfers);
    let between = |from, to| nic.between(from, to) / own.between(from, to).max(1.0) - 1.0;
    let competing_traffic = |operation: &[Transfer]| {
        let in_line = operation.iter().filter(|it| is_in_line(it)).map(|it| it.likely).min();
        let (from, to) = (in_line.unwrap_or(operation[0].earliest), operation[operation.len() - 1].arrived);
        // The sender times only the part in which it had a queue, and competing traffic is what makes one.
        let most = between(from, from.midpoint(to)).max(between(from.midpoint(to), to));
        // A collective's flows feed each other, so the most crowded of them sets one pace for all.
        let is_independent = operation.iter().all(|it| it.connection.point_to_point);
        let least = is_independent.then(|| least_if_steady(&own, nic, (from, to), operation.len())).flatten();
        least.filter(|least| 1.0 + most > (1.0 + least) * LOAD_VARIES_FROM).unwrap_or(most)
    };
    let operations = transfers.chunk_by(|before, next| next.earliest < before.arrived);
    // By their chunks, since a window's edge leaves scraps of operations.
    let by_chunk = operations.flat_map(|it| iter::repeat_n(competing_traffic(it), it.len()));
    quantile(&mut Vec::from_iter(by_chunk), 2.0 / 3.0).unwrap_or(0.0).max(0.0)
}

/// A flow that keeps its pace while the others come and go is not held back by them. Then its quietest time counts.
fn least_if_steady(own: &Load, nic: &Load, (from, to): (i64, i64), chunks: usize) -> Option<f64> {
    let corner = |part| from + (to - from) / PARTS * part;
    let parts = Vec::from_iter(
        (0..PARTS).map(|part| [own, nic].map(|it| it.between(corner(part), corner(part + 1)))),
    );
    let least = parts.iter().map(|[own, _]| *own).fold(f64::MAX, f64::min);
    let is_steady = chunks >= MIN_CHUNKS_OF_A_PART * PARTS as usize
        && parts.iter().all(|[own, _]| *own < least * STEADY_WITHIN);
    is_steady.then(|| parts.iter().map(|[own, nic]| nic / own - 1.0).fold(f64::MAX, f64::min))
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
    fn a_rival_excuses_a_flow_that_speeds_up_when_it_has_gone_and_not_one_that_keeps_its_pace() {
        let competing = |own| competing_traffic([flow(0, own), flow(1, &[(160, 1000)])].into(), &[])[0].1;
        assert_eq!(competing(&[(16, 10_000), (80, 1000)]).round(), 10.0);
        assert_eq!(competing(&[(32, 10_000)]).round(), 0.0);
    }

    #[test]
    fn a_collectives_flow_is_excused_although_it_keeps_its_pace() {
        let mut own = flow(0, &[(32, 10_000)]);
        own.1.iter_mut().for_each(|it| it.connection.point_to_point = false);
        assert!(competing_traffic([own, flow(1, &[(160, 1000)])].into(), &[])[0].1 > 8.0);
    }
}
