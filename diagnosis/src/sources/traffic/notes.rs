//! Advice on a job's links that blames no place.

use std::collections::BTreeSet;

use ncclscope_model::Link;

use crate::roster::Roster;

pub(super) fn idle_rdma(roster: &Roster, links: &[Link]) -> Option<String> {
    let senders: BTreeSet<_> = links.iter().map(|link| &link.from.node).collect();
    let on_sockets =
        roster.ranks().filter(|rank| !rank.hardware.uses_rdma && senders.contains(&rank.place.node));
    let (node, nic) =
        on_sockets.filter_map(|rank| Some((&rank.place.node, &rank.hardware.nics.first()?.name))).min()?;
    Some(format!(
        "NCCL uses sockets although {node} has a working RDMA device, {nic}. Check that the job is given \
         /dev/infiniband, that its image has libibverbs, and that NCCL_IB_DISABLE is not set."
    ))
}

pub(super) fn unmeasured(links: &[Link]) -> Option<String> {
    let busy = || links.iter().filter(|link| link.is_busy());
    let count = busy().filter(|link| link.bits_per_second.is_none()).count();
    (count > 0).then(|| {
        format!(
            "{count} of {} busy links are unmeasured: they carried too little, or too small chunks, to be timed. \
             That does not show them to be healthy.",
            busy().count()
        )
    })
}
