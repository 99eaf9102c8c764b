//! What the NICs' counters in several jobs say of one cause: damage, congestion or nothing.

use itertools::Itertools;
use ncclscope_model::evidence::{Fact, Fault};
use ncclscope_model::{NetworkCause, Place};

use super::survey::Claim;

/// Gives a cause the counters that its jobs have read at its place. Damage that one job has seen is enough, and makes
/// senders wait too. Congestion acquits the hardware, so all must have seen it.
pub(super) fn combine(cause: &mut Fault, claims: &[Claim]) {
    let is_congested = claims.iter().all(|it| it.of.fault.cause() == Some(NetworkCause::Congestion));
    let is_at_its_place = |node: &String, nic: &String| {
        let has_it = |at: &Place| at.node == *node && (at.nics.is_empty() || at.nics.contains(nic));
        cause.location.places().any(has_it)
    };
    let counts = |fact: &&Fact| match fact {
        // A group's worst link is only an example, and its damage says nothing of the rest.
        Fact::Damage { node, nic, .. } => cause.location.shared().is_none() && is_at_its_place(node, nic),
        Fact::Congestion { node, nic, .. } => is_congested && is_at_its_place(node, nic),
        _ => false,
    };
    let (mut facts, mut items) = (Vec::new(), cause.items.clone());
    for fault in claims.iter().map(|it| &it.of.fault) {
        let new = fault.facts.iter().filter(counts).filter(|it| !facts.contains(*it)).cloned().collect_vec();
        items.extend(fault.items.iter().filter(|_| !new.is_empty()).cloned());
        facts.extend(new);
    }
    cause.facts.retain(|it| !matches!(it, Fact::Damage { .. } | Fact::Congestion { .. }));
    cause.facts.append(&mut facts);
    cause.items = items.into_iter().unique_by(|it| it.summary.clone()).collect();
}
