//! The rules of NCCL and of networks hold, whatever diagnosis makes of them.

use ncclscope_sim::collect::Job;
use ncclscope_sim::scenario::{Cluster, Defect, Noise, Scenario, Training, Transport, Workload};
use ncclscope_sim::{Case, MILLISECOND, SECOND, World, impatient};

use crate::trace::{assert_near, entries, link_rate, transfers, two_ended_rate, with};

const INFINIBAND_MEGABITS: f64 = 390_000.0;

fn job(workload: Workload, nodes: usize, gpus_per_node: usize, bytes: u64) -> Scenario {
    let (compute, reduces_loss, has_incast) = (100 * MILLISECOND, false, false);
    Scenario {
        seed: 1,
        cluster: Cluster::new(nodes, gpus_per_node, (Transport::InfiniBand, 400.0)),
        training: Training {
            workload,
            repeats: 1,
            bytes,
            channels: 2,
            compute,
            host_lead: 0.0,
            reduces_loss,
            has_incast,
        },
        noise: Noise::default(),
        faults: Vec::new(),
    }
}

#[test]
fn a_seed_decides_everything() {
    let play = |seed| entries(&Case::faulty(seed, &impatient()).scenario, 5 * SECOND);
    assert!(play(1) == play(1));
    assert!(play(1) != play(2));
    let findings = || Case::faulty(3, &impatient()).play().collector.findings();
    assert_eq!(findings(), findings());
}

#[test]
fn healthy_jobs_keep_going_and_nothing_arrives_before_it_is_sent() {
    for seed in 0..60 {
        let mut scenario = Case::healthy(seed, &impatient()).scenario;
        (scenario.noise.lost_records, scenario.noise.checkpoints) = (None, None);
        let until = scenario.noise.warm_up + 4 * scenario.training.compute + 2 * SECOND;
        let mut world = World::new(&scenario);
        world.run_until(until, &mut Vec::new());
        assert!(world.usual_step(1, until).is_some(), "seed {seed} is stuck");
        for it in transfers(&scenario, until / 2) {
            assert_eq!(it.sent.bytes, it.received.bytes, "seed {seed}");
            assert!(it.sent.began.max(it.received.began) < it.received.ended, "seed {seed}");
            if scenario.cluster.transport == Transport::InfiniBand {
                assert!(it.received.began < it.sent.began, "seed {seed}: sent before it was posted");
            }
        }
    }
}

#[test]
fn infiniband_holds_the_sends_to_a_late_rank_and_its_link_stays_fast() {
    let late =
        with(job(Workload::Ring, 4, 1, 64 << 20), Defect::Straggler { rank: 2, by: 0.5, is_spread: false });
    let transfers = transfers(&late, 2 * SECOND);
    assert!(transfers.iter().any(|it| it.to.0 == 2 && it.sent.was_held));
    assert_near(link_rate(&transfers, 1, 2), INFINIBAND_MEGABITS, 0.05);
}

#[test]
fn links_share_a_nic_and_together_fill_it() {
    let transfers = transfers(&job(Workload::AllToAll, 5, 1, 16 << 20), SECOND);
    assert_near(two_ended_rate(&transfers, |it| it.to.0 == 1), INFINIBAND_MEGABITS, 0.05);
    assert_near(link_rate(&transfers, 0, 1), INFINIBAND_MEGABITS / 4.0, 0.1);
}

#[test]
fn pxn_keeps_traffic_on_the_receivers_rail() {
    let transfers = transfers(&job(Workload::AllToAll, 2, 8, 1 << 20), SECOND / 2);
    assert!(transfers.iter().all(|it| it.from.1 == it.to.1));
    let relayed =
        transfers.iter().filter(|it| it.sent.connection.origin.rank as usize % 8 != it.from.1).count();
    assert_eq!(8 * relayed, 7 * transfers.len());
}

#[test]
fn a_slow_link_counts_only_where_it_holds_traffic_back() {
    let is_felt = |job| {
        let mut world = World::new(&with(job, Defect::SlowLink { from: 0, to: 1, left: 0.6 }));
        world.run_until(SECOND, &mut Vec::new());
        world.truths()[0].is_felt
    };
    assert!(is_felt(job(Workload::Ring, 5, 1, 64 << 20)));
    assert!(!is_felt(job(Workload::Ring, 5, 1, 16 << 10)), "small messages pay only latency");
    assert!(!is_felt(job(Workload::AllToAll, 5, 1, 16 << 20)), "it would get only a quarter of the NIC");
}
