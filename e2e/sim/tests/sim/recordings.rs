//! With the recordings' settings, the simulator gives the figures that were measured on them.

use ncclscope_sim::scenario::{Cluster, Defect, Noise, Scenario, Training, Transport, Workload};
use ncclscope_sim::{MILLISECOND, SECOND};

use crate::trace::{assert_near, link_rate, transfers, with};

/// One rank a node, over sockets through a shaper at 2 Gbit/s, with four buckets of 3,152,384 floats.
fn ddp(nodes: usize) -> Scenario {
    Scenario {
        seed: 1,
        cluster: Cluster { burst_bytes: 128 << 10, ..Cluster::new(nodes, 1, (Transport::Sockets, 2.0)) },
        training: Training {
            workload: Workload::Ring,
            repeats: 4,
            bytes: 4 * 3_152_384,
            channels: 2,
            compute: 15 * MILLISECOND,
            host_lead: 0.9,
            reduces_loss: false,
            has_incast: false,
        },
        noise: Noise { jitter: 0.002, ..Noise::default() },
        faults: Vec::new(),
    }
}

fn pipeline() -> Scenario {
    let Scenario { training, .. } = ddp(8);
    let workload = Workload::Pipeline { replicas: 2 };
    Scenario {
        training: Training { workload, bytes: 8 << 20, compute: 40 * MILLISECOND, ..training },
        ..ddp(8)
    }
}

#[test]
fn a_socket_takes_a_394_kb_step_in_77_us_although_the_wire_needs_1600() {
    let transfers = transfers(&ddp(8), 4 * SECOND);
    assert!(transfers.iter().all(|it| it.sent.bytes == 394_048 && !it.sent.was_held));
    let mut micros: Vec<_> = transfers.iter().map(|it| (it.sent.ended - it.sent.began) / 1000).collect();
    micros.sort_unstable();
    assert_near(micros[micros.len() / 2] as f64, 77.0, 0.15);
}

#[test]
fn rank_2_sends_about_7600_steps_in_12_s() {
    let transfers = transfers(&ddp(8), 12 * SECOND);
    assert_near(transfers.iter().filter(|it| it.from.0 == 2).count() as f64, 7615.0, 0.1);
}

#[test]
fn slow_links_read_from_both_ends_as_they_did() {
    for (job, (from, to), wire, reading) in
        [(ddp(8), (2, 3), 500.0, 478.0), (ddp(4), (3, 0), 1000.0, 958.0), (pipeline(), (3, 5), 700.0, 699.0)]
    {
        let job = with(job, Defect::SlowLink { from, to, left: wire / 2000.0 });
        assert_near(link_rate(&transfers(&job, 6 * SECOND), from, to), reading, 0.05);
    }
}

#[test]
fn healthy_ring_links_read_1925_to_2600_and_up_to_3050_before_a_slow_link() {
    let straggler = Defect::Straggler { rank: 5, by: 0.5, is_spread: false };
    let slow_link = Defect::SlowLink { from: 2, to: 3, left: 0.25 };
    for (job, most) in
        [(ddp(8), 2600.0), (with(ddp(8), straggler), 2600.0), (with(ddp(8), slow_link), 3050.0)]
    {
        let transfers = transfers(&job, 6 * SECOND);
        for from in (0..8).filter(|&from| from != 2) {
            let rate = link_rate(&transfers, from, (from + 1) % 8);
            assert!((1925.0 * 0.97..most * 1.05).contains(&rate), "{rate} from {from} with {:?}", job.faults);
        }
    }
}

/// The recorded ranks took turns on one GPU, which is not simulated. Links read up to 15% higher without it.
#[test]
fn pipeline_links_that_share_a_nic_read_near_1230_to_1840() {
    let transfers = transfers(&pipeline(), 6 * SECOND);
    let rates: Vec<_> = (0..6)
        .flat_map(|from| [link_rate(&transfers, from, from + 2), link_rate(&transfers, from + 2, from)])
        .collect();
    assert!(rates.iter().all(|rate| (1230.0..1840.0 * 1.15).contains(rate)), "{rates:?}");
    assert!(rates.iter().any(|&rate| rate < 1840.0), "{rates:?}");
}

/// Of the chunks of one link, the share that ended within a tenth of a chunk's time on the wire after another.
fn share_in_clumps(extra_queue_pairs: u64) -> f64 {
    let cluster = Cluster { extra_queue_pairs, ..Cluster::new(4, 1, (Transport::InfiniBand, 5.0)) };
    let training = Training { repeats: 2, bytes: 16 << 20, ..ddp(4).training };
    let job = with(Scenario { cluster, training, ..ddp(4) }, Defect::SlowLink { from: 0, to: 1, left: 0.5 });
    let transfers = transfers(&job, 4 * SECOND);
    assert_near(link_rate(&transfers, 0, 1), 2500.0, 0.05);
    let mut ends = Vec::from_iter(transfers.iter().filter(|it| it.from.0 == 0).map(|it| it.sent.ended));
    ends.sort_unstable();
    ends.windows(2).filter(|it| it[1] - it[0] < MILLISECOND / 3).count() as f64 / ends.len() as f64
}

/// In `ib-pairs-slow-link` it is 0.56. Simulated threads are never late, which keeps more clumps whole.
#[test]
fn on_four_queue_pairs_most_chunks_end_in_clumps() {
    let [one, four] = [0, 3].map(share_in_clumps);
    assert!(one <= 0.5 && (0.56..0.9).contains(&four), "{one}, {four}");
}
