use ncclscope_protocol::observation::Contact::{self, Received, Sent, SentBeforeAll, Swapped};
use ncclscope_protocol::observation::{CommId, Member};

use super::*;

const MIB: u64 = 1 << 20;

/// Ranks on nodes of four.
struct JobContext(Vec<Work>);

fn job(ranks: u32) -> JobContext {
    let work = |number| Work { number, node: format!("node{}", number / 4), ..Work::default() };
    JobContext((0..ranks).map(work).collect())
}

impl JobContext {
    /// A hundred messages of these sizes each way, and how each end first saw the other.
    fn tie(mut self, ends: (u32, u32), contacts: (Contact, Contact), (there, back): (u64, u64)) -> Self {
        for (own, rank, first_contact, sent, received) in
            [(ends.0, ends.1, contacts.0, there, back), (ends.1, ends.0, contacts.1, back, there)]
        {
            let peer = Member { communicator: CommId(0), rank };
            let messages = 100 * (u64::from(sent > 0) + u64::from(received > 0));
            let (sent, received) = (100 * sent, 100 * received);
            let partner = Partner { peer, first_contact, messages, sent, received, awaited_millis: 100 };
            self.0[own as usize].partners.push((rank, partner));
        }
        self
    }

    fn chain(self, ranks: &[u32], back: u64) -> Self {
        ranks.windows(2).fold(self, |job, pair| {
            let contact = if pair[0] == ranks[0] { SentBeforeAll } else { Sent };
            job.tie((pair[0], pair[1]), (contact, Received), (8 * MIB, back))
        })
    }

    fn groups(mut self, all: &[&[u32]], operations: u64, bytes: u64, scatters: u64) -> Self {
        for ranks in all {
            let communicator = CommId(self.0.iter().map(|work| work.groups.len() as u64).sum());
            let (scattered_bytes, bytes) = (scatters * bytes, operations * bytes);
            for &rank in *ranks {
                self.0[rank as usize].groups.push(Group { communicator, operations, bytes, scattered_bytes });
            }
        }
        self
    }

    fn inferred(&self) -> Pipeline {
        infer(&self.0.iter().map(|work| (work.number, work)).collect()).unwrap_or_default()
    }

    fn stages(&self) -> Vec<Vec<u32>> {
        self.inferred().stages.into_iter().map(|stage| stage.ranks).collect()
    }
}

#[test]
fn stages_follow_the_data_and_not_the_ranks_numbers() {
    assert_eq!(
        job(6).chain(&[4, 0, 3], 8 * MIB).chain(&[5, 2, 1], 8 * MIB).stages(),
        [[4, 5], [0, 2], [3, 1]]
    );
}

#[test]
fn a_stage_has_its_bytes_and_its_shares_of_time() {
    let mut job = job(3).chain(&[0, 1, 2], 2 * MIB);
    (job.0[1].elapsed_millis, job.0[1].in_nccl_millis) = (1000, 450);
    let expected =
        Stage { index: 1, ranks: vec![1], sent_bytes: 1000 * MIB, waiting_share: 0.45, bubble_share: 0.2 };
    assert_eq!(job.inferred().stages[1], expected);
}

#[test]
fn interleaved_stages_begin_at_the_rank_that_began() {
    let job = job(4).chain(&[2, 3, 0, 1], 8 * MIB).tie((1, 2), (Sent, Received), (4 * MIB, 4 * MIB));
    assert_eq!(job.stages(), [[2], [3], [0], [1]]);
}

#[test]
fn inference_is_a_pipeline_although_tokens_come_back() {
    assert_eq!(
        job(3).chain(&[0, 1, 2], 0).tie((2, 0), (Sent, Received), (4096, 0)).stages(),
        [[0], [1], [2]]
    );
}

#[test]
fn ring_attention_beside_a_pipeline_is_no_part_of_it() {
    let ring = |job: JobContext, ranks: [u32; 3]| {
        (0..3).fold(job, |job, at| job.tie((ranks[at], ranks[(at + 1) % 3]), (Sent, Received), (64 * MIB, 0)))
    };
    let pipelines = (0..3).fold(job(6), |job, rank| job.chain(&[rank, rank + 3], 8 * MIB));
    assert_eq!(ring(ring(pipelines, [0, 1, 2]), [3, 4, 5]).stages(), [[0, 1, 2], [3, 4, 5]]);
}

#[test]
fn rings_halos_and_stars_are_no_pipelines() {
    let ring = job(3).chain(&[0, 1, 2], 0).tie((2, 0), (Sent, Received), (8 * MIB, 0));
    let halo = job(3).tie((0, 1), (Swapped, Swapped), (MIB, MIB)).tie((1, 2), (Swapped, Swapped), (MIB, MIB));
    let gather = (1..4).fold(job(4), |job, rank| job.chain(&[rank, 0], 0));
    let scatter = (1..4).fold(job(4), |job, rank| job.chain(&[0, rank], 0));
    for job in [ring, halo, gather, scatter] {
        assert_eq!(job.inferred(), Pipeline::default());
    }
}

#[test]
fn the_busier_group_within_a_node_is_tensor_parallel() {
    let across: &[&[u32]] = &[&[0, 4], &[1, 5], &[2, 6], &[3, 7]];
    let within: &[&[u32]] = &[&[0, 1, 2, 3], &[4, 5, 6, 7]];
    let found = job(8).groups(within, 800, 4 * MIB, 400).groups(across, 100, 25 * MIB, 0).inferred();
    assert_eq!(found.tensor_parallel_groups, within);
    assert_eq!(found.data_parallel_groups, across);

    let hybrid_sharding =
        job(8).groups(within, 300, 100 * MIB, 100).groups(across, 100, 25 * MIB, 0).inferred();
    assert_eq!(
        (hybrid_sharding.data_parallel_groups.len(), hybrid_sharding.tensor_parallel_groups.len()),
        (6, 0)
    );
}

#[test]
fn a_stages_only_group_is_told_by_the_microbatches_and_tied_embeddings_are_no_group() {
    let pipelines = || job(4).chain(&[0, 2], 8 * MIB).chain(&[1, 3], 8 * MIB);
    let stages: &[&[u32]] = &[&[0, 1], &[2, 3]];
    assert_eq!(pipelines().groups(stages, 1600, 8 * MIB, 0).inferred().tensor_parallel_groups, stages);
    let tied = pipelines().groups(stages, 25, 50 * MIB, 0).groups(&[&[0, 2], &[1, 3]], 25, 90 * MIB, 0);
    assert_eq!(tied.inferred().data_parallel_groups, stages);
}
