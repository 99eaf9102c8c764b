//! Advice on a job's links that blames no place.

use std::collections::BTreeSet;

use ncclscope_model::{CoverageGap, Link};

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

/// `links` gives each one's bytes, and whether it has a rate.
pub(super) fn unmeasured(links: impl Iterator<Item = (u64, bool)> + Clone) -> Option<CoverageGap> {
    let (untimed, busy) = Link::count_untimed(links);
    let message = format!(
        "{untimed} of {busy} busy links are unmeasured: they carried too little, or too small chunks, to be timed. \
         A probe can test them."
    );
    (untimed > 0).then(|| CoverageGap::new("links_unmeasured", message))
}

pub(super) fn held_up() -> CoverageGap {
    CoverageGap::new(
        "stalls_unclear",
        "A link keeps reading very slow, but a process at one end has been stopped or short of CPU. So the link is not blamed.",
    )
}
