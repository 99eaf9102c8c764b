//! Communicators with heavy collectives combine either gradients or activations. NCCL is not told which,
//! so they are told apart by how often they run, how large they are and where their ranks lie.

use std::collections::{BTreeMap, BTreeSet};

use ncclscope_protocol::observation::{CommId, Group};

use super::{Work, Works};

/// Fewer are a start-up.
const MIN_OPERATIONS: u64 = 3;
/// Frameworks gather gradients into buckets of megabytes.
const MIN_BUCKET_BYTES: u64 = 256 << 10;
/// Activations are combined in every layer, and gradients once in a step.
const BUSIER: f64 = 1.5;

/// The data-parallel groups, and the tensor-parallel ones.
pub(super) fn find(works: &Works, chains: &[Vec<u32>]) -> (Vec<Vec<u32>>, Vec<Vec<u32>>) {
    let seats: BTreeMap<_, _> = chains
        .iter()
        .flat_map(|chain| (0..).zip(chain).map(move |(stage, rank)| (rank, (stage, chain))))
        .collect();
    let mut members = BTreeMap::<CommId, Vec<u32>>::new();
    for (&number, work) in works {
        heavy(work).for_each(|group| members.entry(group.communicator).or_default().push(number));
    }
    // Tied embeddings and gradient norms join unlike stages.
    let stage_of = |number: &u32| seats.get(number).map(|&(stage, _): &(u32, _)| stage);
    members.retain(|_, ranks| {
        ranks.dedup();
        ranks.len() > 1 && ranks.iter().all(|rank| stage_of(rank) == stage_of(&ranks[0]))
    });

    let (mut data, mut tensor) = (BTreeSet::new(), BTreeSet::new());
    for (&communicator, ranks) in &members {
        let work = works[&ranks[0]];
        let Some(group) = heavy(work).find(|group| group.communicator == communicator) else { continue };
        let is_in_one_node = ranks.iter().all(|rank| works[rank].node == work.node);
        let crosses = |other: &&Group| {
            let shares_only_this_rank =
                |others: &Vec<u32>| ranks[1..].iter().all(|rank| others.binary_search(rank).is_err());
            members.get(&other.communicator).is_some_and(shares_only_this_rank)
        };
        let chain = seats.get(&ranks[0]).map_or(&[][..], |(_, chain)| chain);
        let is_tensor = mean_bytes(group) < MIN_BUCKET_BYTES
            || is_in_one_node
                && (heavy(work).filter(crosses).any(|other| outpaces(group, other, ranks.len()))
                    || follows_microbatches(group, work, chain, ranks.len()));
        if is_tensor { &mut tensor } else { &mut data }.insert(ranks.clone());
    }
    (data.into_iter().collect(), tensor.into_iter().collect())
}

/// Beside a group with buckets, one with small operations only carries metrics.
fn heavy(work: &Work) -> impl Iterator<Item = &Group> {
    let max_bytes = work.groups.iter().map(|group| group.bytes).max();
    work.groups.iter().filter(move |group| {
        group.operations >= MIN_OPERATIONS
            && (mean_bytes(group) >= MIN_BUCKET_BYTES || Some(group.bytes) == max_bytes)
    })
}

fn mean_bytes(group: &Group) -> u64 {
    group.bytes / group.operations.max(1)
}

/// In hybrid sharding the busier group is data-parallel too: the other all-reduces just what it has scattered.
fn outpaces(group: &Group, other: &Group, ranks: usize) -> bool {
    let shards = group.scattered_bytes as f64 / ranks as f64;
    let is_sharding = other.scattered_bytes == 0 && (0.8..1.25).contains(&(other.bytes as f64 / shards));
    !is_sharding && group.operations as f64 > BUSIER * other.operations as f64
}

/// Whether it runs for each microbatch, on data of the size that the stages hand over, or of its parts together.
fn follows_microbatches(group: &Group, work: &Work, chain: &[u32], ranks: usize) -> bool {
    work.partners_among(chain).any(|partner| {
        let message = (partner.sent as f64 + partner.received as f64) / partner.messages.max(1) as f64;
        group.operations >= partner.messages
            && (0.8..1.25 * ranks as f64).contains(&(mean_bytes(group) as f64 / message))
    })
}
