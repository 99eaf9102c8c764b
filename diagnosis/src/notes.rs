//! Advice that blames no place.

use std::collections::BTreeSet;

use ncclscope_model::Link;

use crate::roster::Roster;

/// Start-up leaves links that carried a few bytes once.
const WORTH_A_NOTE_FROM_BYTES: u64 = 1 << 20;

pub(crate) fn about(roster: &Roster, links: &[Link], silent_agents: usize) -> Vec<String> {
    [silence(silent_agents), unseen_ranks(roster), idle_rdma(roster, links), unmeasured(links)]
        .into_iter()
        .flatten()
        .collect()
}

fn silence(agents: usize) -> Option<String> {
    (agents > 0).then(|| format!("There is no data from {agents} of the job's agents, so nothing is known of their ranks and links."))
}

fn unseen_ranks(roster: &Roster) -> Option<String> {
    let (seen, named) = (roster.size().0, roster.largest_communicator());
    (seen < named).then(|| {
        format!("Only {seen} of the job's {named} ranks were seen. Links to the others are unmeasured, since it takes both ends to time one.")
    })
}

fn idle_rdma(roster: &Roster, links: &[Link]) -> Option<String> {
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

fn unmeasured(links: &[Link]) -> Option<String> {
    let links: Vec<_> = links.iter().filter(|link| link.bytes >= WORTH_A_NOTE_FROM_BYTES).collect();
    let count = links.iter().filter(|link| link.bits_per_second.is_none()).count();
    (count > 0).then(|| {
        format!(
            "{count} of {} busy links are unmeasured: they carried too little, or too small steps, to be timed. \
             That does not show them to be healthy.",
            links.len()
        )
    })
}
