//! How much else came into a NIC while one peer's data did. A sender cannot see that others send to the
//! same NIC, and would take an incast for a slow link.

use std::collections::BTreeMap;

use ncclscope_protocol::timing::{Load, Transfer, quantile};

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
        between(from, from.midpoint(to)).max(between(from.midpoint(to), to))
    };
    let operations = transfers.chunk_by(|before, next| next.earliest < before.arrived);
    quantile(&mut operations.map(competing_traffic).collect::<Vec<_>>(), 2.0 / 3.0).unwrap_or(0.0).max(0.0)
}
