//! Cases from seeds. Most are small, since a job's cost is its number of transfers.

use std::collections::BTreeSet;

use ncclscope_diagnosis::Settings;

use crate::collect::Troubles;
use crate::dice::Dice;
use crate::machine::Layout;
use crate::scenario::{
    Cluster, Course, Defect, Fault, Hang, NODES_PER_SWITCH, Noise, Pauses, Scenario, Training, Transport,
    Workload,
};
use crate::world::Plan;
use crate::{Case, MILLISECOND, Nanos, SECOND, nanos, scaled};

/// A job with more transfers in a training step is made simpler, as far as it can be.
const MANY_CHUNKS: u64 = 4_000;
/// A healthy job is watched for about this many transfers, within the two times below.
const HEALTHY_CHUNKS: f64 = 120_000.0;
const HEALTHY_FOR: (Nanos, Nanos) = (30 * SECOND, 1800 * SECOND);

impl Case {
    /// A job with nothing wrong, and much that looks as if there were.
    pub fn healthy(seed: u64, settings: &Settings) -> Self {
        let (mut case, plan) = draw_job(seed, settings);
        let load = plan.chunks() + plan.programs.iter().map(|program| 2 * program.len() as u64).sum::<u64>();
        case.watched_for = scaled(case.scenario.training.compute, HEALTHY_CHUNKS / load as f64)
            .clamp(HEALTHY_FOR.0, HEALTHY_FOR.1);
        case.troubles = draw_troubles(case.watched_for, &mut Dice::new(seed, "troubles"));
        case
    }

    /// A job with one fault, or now and then two.
    pub fn faulty(seed: u64, settings: &Settings) -> Self {
        let (mut case, plan) = draw_job(seed, settings);
        let dice = &mut Dice::new(seed, "faults");
        let Scenario { training, noise, faults, .. } = &mut case.scenario;
        let settled_at = noise.warm_up + 4 * training.compute + 2 * SECOND;
        let spell = nanos(settings.slow_for.max(settings.late_for)) + (6 * training.compute).max(4 * SECOND);

        faults.push(time_fault(draw_defect(&plan, dice), settled_at, spell, dice));
        let second = time_fault(draw_defect(&plan, dice), settled_at, spell, dice);
        if dice.chance(0.4) && can_coincide(&plan.cluster, &faults[0], &second) {
            faults.push(second);
        }
        // A link with no past and no healthy peer can only be held to a declared rate. That is a GPU's,
        // which says too little of a NIC that eight of them share.
        for fault in
            faults.iter_mut().filter(|fault| fault.from == 0 && !has_healthy_peer(&plan, fault.defect))
        {
            match plan.cluster.nics_per_node() == plan.cluster.gpus_per_node {
                true => case.declares_rate = true,
                false => fault.from = settled_at,
            }
        }
        // These are known only by a change in a job that reduces gradients.
        let dice = &mut Dice::new(seed, "whole job");
        if training.workload != Workload::AllToAll && training.bytes >= 1 << 20 && dice.chance(0.1) {
            let slowdown =
                Defect::Slowdown { by: dice.pick(&[0.3, 0.5, 1.0, 2.0]), in_turn: dice.chance(0.4) };
            let defect = dice.weighted(&[(2, Defect::Standstill), (3, slowdown)]);
            *faults = vec![Fault {
                defect,
                from: settled_at + 5 * SECOND + 50 * training.compute,
                course: Course::Lasts,
            }];
        }
        case.troubles = draw_troubles(settled_at + spell, &mut Dice::new(seed, "troubles"));
        case
    }

    /// A faulty job with over 32 ranks and several switches. In one of four, a switch is slow.
    pub fn large(seed: u64, settings: &Settings) -> Self {
        let is_large = |seed: &u64| {
            let cluster = draw_cluster(&mut Dice::new(*seed, "job"));
            cluster.ranks() > 32 && cluster.nodes >= 4 * NODES_PER_SWITCH
        };
        let mut case = Self::faulty((seed << 16..).find(is_large).unwrap_or(seed), settings);
        let dice = &mut Dice::new(seed, "switch");
        if dice.chance(0.25) {
            let Scenario { cluster, training, noise, faults, .. } = &mut case.scenario;
            let (switch, left) =
                (dice.below(cluster.nodes / NODES_PER_SWITCH), dice.pick(&[0.6, 0.5, 0.25, 0.1]));
            let from = noise.warm_up + 4 * training.compute + 2 * SECOND;
            *faults =
                vec![Fault { defect: Defect::SlowSwitch { switch, left }, from, course: Course::Lasts }];
        }
        Self { has_switch_labels: true, ..case }
    }

    /// A job whose link or NIC is down for 0.2 to 6 s at a time, or else one in which that befalls a proxy thread.
    pub fn flapping(seed: u64, settings: &Settings) -> Self {
        let (mut case, plan) = draw_job(seed, settings);
        let dice = &mut Dice::new(seed, "flapping");
        let Scenario { training, noise, faults, cluster, .. } = &mut case.scenario;
        let settled_at = noise.warm_up + 4 * training.compute + 2 * SECOND;
        let paths = plan.bulk_paths();
        if !paths.is_empty() {
            let ((from, to), rank) = (dice.pick(&paths), dice.below(cluster.ranks()));
            let defects = [
                Defect::Outage { from, to: Some(to) },
                Defect::Outage { from, to: None },
                Defect::Descheduled { rank },
            ];
            let bad_for = dice.time_of_any_order(200 * MILLISECOND, 6 * SECOND);
            let course =
                Course::Flaps { bad_for, good_for: dice.time(bad_for, (8 * bad_for).min(10 * SECOND)) };
            faults.push(Fault { defect: dice.pick(&defects), from: settled_at, course });
        }
        case.troubles = draw_troubles(settled_at, &mut Dice::new(seed, "troubles"));
        case
    }
}

fn draw_job(seed: u64, settings: &Settings) -> (Case, Plan) {
    let dice = &mut Dice::new(seed, "job");
    let mut cluster = draw_cluster(dice);
    let mut training = draw_training(&cluster, dice);
    cluster.machine.layout = draw_layout(&cluster, training.workload, &mut Dice::new(seed, "machine"));
    if cluster.transport == Transport::InfiniBand {
        cluster.extra_queue_pairs = Dice::new(seed, "queue pairs").weighted(&[(6, 0), (1, 1), (1, 3)]);
    }
    let mut plan = Plan::new(&cluster, &training);
    if plan.chunks() > MANY_CHUNKS {
        training.repeats = if training.workload == Workload::Sharded { 2 } else { 1 };
        training.compute = training.compute.max(SECOND);
        plan = Plan::new(&cluster, &training);
    }
    let scenario =
        Scenario { seed, cluster, training, noise: draw_noise(settings, dice), faults: Vec::new() };
    let (settings, troubles) = (settings.clone(), Troubles::default());
    (
        Case {
            scenario,
            settings,
            declares_rate: dice.chance(0.2),
            has_switch_labels: false,
            troubles,
            watched_for: 0,
        },
        plan,
    )
}

fn draw_cluster(dice: &mut Dice) -> Cluster {
    let gpus_per_node = dice.weighted(&[(3, 1), (2, 8)]);
    let nodes = dice.weighted(match gpus_per_node {
        1 => &[(24, 2), (20, 3), (60, 4), (30, 6), (44, 8), (12, 16), (5, 32), (3, 64), (1, 128), (1, 512)],
        _ => &[(24, 1), (44, 2), (44, 3), (60, 4), (18, 8), (6, 16), (2, 32), (2, 64)],
    });
    let (transport, gigabits) = dice.weighted(&[
        (9, (Transport::InfiniBand, 400.0)),
        (3, (Transport::EfaRdma, 400.0)),
        (2, (Transport::EfaSendRecv, 100.0)),
        (3, (Transport::Sockets, 25.0)),
        (2, (Transport::Sockets, 10.0)),
        (1, (Transport::Sockets, 2.0)),
    ]);
    // Only an RDMA device tells its model, without which an older NIC is just a slow one.
    let is_mixed = transport.uses_rdma() && nodes > 2 && dice.chance(0.12);
    let older_nodes =
        if is_mixed { (nodes - 1 - dice.below(nodes / 2)..nodes).collect() } else { Vec::new() };
    let gigabits = if gpus_per_node > 1 { f64::max(gigabits, 10.0) } else { gigabits };
    let usual = Cluster::new(nodes, gpus_per_node, (transport, gigabits));
    let socket_window_bytes = usual.socket_window_bytes * dice.pick(&[1, 1, 4]);
    Cluster { older_nodes, socket_window_bytes, ..usual }
}

/// Those on which each NIC is one rank's, so that a fault has an exact place.
fn draw_layout(cluster: &Cluster, workload: Workload, dice: &mut Dice) -> Layout {
    let (rdma, infiniband) =
        (usize::from(cluster.transport.uses_rdma()), usize::from(cluster.transport == Transport::InfiniBand));
    let wide = rdma * usize::from(cluster.gpus_per_node > 1);
    dice.weighted(&[
        (6, Layout::Dedicated),
        (3 * wide * usize::from(workload != Workload::TensorAndData), Layout::Paired),
        (infiniband, Layout::Cluttered),
        (infiniband, Layout::VirtualFunctions),
        (wide, Layout::Flat),
    ])
}

fn draw_training(cluster: &Cluster, dice: &mut Dice) -> Training {
    let (ranks, nodes, width) = (cluster.ranks(), cluster.nodes, cluster.gpus_per_node);
    let replicas = match (width, nodes) {
        (1, 32..) => nodes / 8,
        (1, 8..) => dice.pick(&[2, 4]),
        (1, _) | (_, 1) => 2,
        (_, 8..) => width * nodes / 4,
        _ => width,
    };
    // NCCL itself leaves rings for trees as jobs grow.
    let rings = usize::from(ranks <= 64);
    let workload = dice.weighted(&[
        (4 * rings, Workload::Ring),
        (2 * rings, Workload::Sharded),
        (rings * usize::from(nodes > 1), Workload::Graph),
        (3 * usize::from(nodes > 1), Workload::Tree),
        (3 * usize::from(ranks <= 32 && nodes <= 16), Workload::AllToAll),
        (3 * usize::from(ranks >= 4 && ranks <= 128 * width), Workload::Pipeline { replicas }),
        (5 * usize::from(width > 1 && nodes > 1), Workload::TensorAndData),
    ]);
    let channels = dice.pick(&[2, 2, 4]).min(if ranks > 32 { 2 } else { 4 });
    let lanes = channels.max(cluster.nics_per_node()) as u64;
    let slice =
        dice.pick(&[128, 256, 394, 512, 1024]).min(if cluster.gigabits < 100.0 { 394 } else { 1024 }) << 10;
    let bytes = match workload {
        Workload::Graph if dice.chance(0.3) => 32 << 10,
        Workload::Ring | Workload::Sharded | Workload::Graph => 2 * slice * lanes * ranks as u64,
        Workload::TensorAndData => 2 * slice * (channels * nodes) as u64,
        Workload::Tree => dice.pick(&[2, 4, 8]) * (lanes << 20),
        Workload::AllToAll if width > 1 => dice.pick(&[256, 512]) << 10,
        Workload::AllToAll => dice.pick(&[1, 2, 4]) << 20,
        Workload::Pipeline { .. } => dice.pick(&[2, 4, 8]).min(if ranks > 16 { 2 } else { 8 }) << 20,
    };
    Training {
        workload,
        repeats: dice.pick(&[2, 2, 3, 4]),
        bytes,
        channels,
        compute: dice.time_of_any_order(200 * MILLISECOND, 1200 * MILLISECOND),
        host_lead: dice.pick(&[0.0, 0.3, 0.9]),
        reduces_loss: dice.chance(0.5),
        has_incast: dice.chance(0.15),
    }
}

fn draw_noise(settings: &Settings, dice: &mut Dice) -> Noise {
    let mut pauses = |probability, every: (Nanos, Nanos), up_to: (Nanos, Nanos)| {
        let pauses = Pauses { every: dice.time(every.0, every.1), up_to: dice.time(up_to.0, up_to.1) };
        dice.chance(probability).then_some(pauses)
    };
    // A longer wait for one rank is a hang, by the user's own word.
    let harmless = nanos(settings.stall_after) / 2;
    Noise {
        descheduling: pauses(0.7, (100 * MILLISECOND, 2 * SECOND), (MILLISECOND, 20 * MILLISECOND)),
        garbage_collection: pauses(0.5, (20 * SECOND, 120 * SECOND), (50 * MILLISECOND, 400 * MILLISECOND)),
        lost_records: pauses(0.25, (10 * SECOND, 120 * SECOND), (50 * MILLISECOND, 500 * MILLISECOND)),
        checkpoints: pauses(0.5, (60 * SECOND, 300 * SECOND), (harmless / 5, harmless)),
        one_rank_saves: dice.chance(0.5),
        jitter: dice.between(0.005, 0.04),
        uneven_batches: dice.pick(&[0.0, 0.01, 0.03, 0.08]),
        warm_up: dice.time(200 * MILLISECOND, harmless.clamp(200 * MILLISECOND, 13 * SECOND)),
    }
}

fn draw_troubles(within: Nanos, dice: &mut Dice) -> Troubles {
    let share = if dice.chance(0.2) { 0.03 } else { 0.0 };
    let step = dice.time_of_any_order(MILLISECOND, 60 * SECOND) * dice.pick(&[-1, 1]);
    Troubles {
        clock_offset: 60 * SECOND,
        drift_ppm: dice.pick(&[5.0, 20.0, 100.0]),
        clock_step: dice.chance(0.05).then(|| (dice.time(0, within), step)),
        late_replies: share,
        lost_replies: share,
        repeated_replies: share,
        agent_restarts_at: dice.chance(0.05).then(|| dice.time(0, within)),
    }
}

/// Whether each path that it slows has one between the same models of NIC that it does not.
fn has_healthy_peer(plan: &Plan, defect: Defect) -> bool {
    let cluster = &plan.cluster;
    let is_slowed = |&(a, b): &(usize, usize)| match defect {
        Defect::SlowLink { from, to, .. } => (a, b) == (from, to),
        Defect::SlowNic { nic, .. } => a == nic || b == nic,
        Defect::SlowRail { slot, .. } => [a, b].iter().any(|nic| nic % cluster.nics_per_node() == slot),
        defect => matches!(defect, Defect::SlowFabric { .. }),
    };
    let older_ends = |&(a, b): &(usize, usize)| {
        [a, b].iter().filter(|&&nic| cluster.older_nodes.contains(&cluster.node_of_nic(nic))).count()
    };
    let (slowed, healthy): (Vec<_>, Vec<_>) = plan.bulk_paths().into_iter().partition(is_slowed);
    let models: BTreeSet<_> = healthy.iter().map(older_ends).collect();
    slowed.iter().all(|path| models.contains(&older_ends(path)))
}

fn draw_defect(plan: &Plan, dice: &mut Dice) -> Defect {
    let cluster = &plan.cluster;
    let paths = plan.bulk_paths();
    let (from, to) = if paths.is_empty() { (0, 0) } else { dice.pick(&paths) };
    let (rank, left) = (dice.below(cluster.ranks()), dice.pick(&[0.7, 0.7, 0.6, 0.5, 0.5, 0.35, 0.25, 0.1]));
    let by = dice.pick(&[0.1, 0.1, 0.15, 0.25, 0.5, 1.0]);
    let hangs = [Hang::HostStuck, Hang::GpuStuck, Hang::Exited, Hang::OtherFunction, Hang::OtherSize];
    let how = dice.pick(&hangs[..if cluster.ranks() > 2 { 5 } else { 3 }]);
    let (networked, wide) =
        (usize::from(!paths.is_empty()), usize::from(!paths.is_empty() && cluster.nodes > 2));
    let defects = [
        (26 * networked, Defect::SlowLink { from, to, left }),
        (18 * networked, Defect::SlowNic { nic: from, left }),
        (10 * networked, Defect::CutLink { from, to }),
        (
            8 * wide * usize::from(cluster.nics_per_node() > 1),
            Defect::SlowRail { slot: from % cluster.nics_per_node(), left },
        ),
        (3 * wide, Defect::SlowFabric { left }),
        (22, Defect::Straggler { rank, by, is_spread: dice.chance(0.5) }),
        (18, Defect::Hang { rank, how }),
    ];
    dice.weighted(&defects)
}

/// `spell` is long enough for a fault to be found in.
fn time_fault(defect: Defect, settled_at: Nanos, spell: Nanos, dice: &mut Dice) -> Fault {
    let (recovers, flaps) =
        (Course::Recovers { after: 2 * spell }, Course::Flaps { bad_for: spell, good_for: spell });
    let (course, at_once) = match defect {
        Defect::Hang { .. } | Defect::CutLink { .. } => (Course::Lasts, 0.0),
        Defect::Straggler { .. } => (dice.weighted(&[(9, Course::Lasts), (1, recovers)]), 0.25),
        _ => (dice.weighted(&[(16, Course::Lasts), (2, recovers), (1, flaps)]), 0.3),
    };
    let is_from_the_start = course == Course::Lasts && dice.chance(at_once);
    Fault { defect, from: if is_from_the_start { 0 } else { settled_at + dice.time(0, 2 * SECOND) }, course }
}

/// Two faults must leave the job running, lie on different nodes, and leave some of those healthy.
fn can_coincide(cluster: &Cluster, first: &Fault, second: &Fault) -> bool {
    let nodes = |fault: &Fault| match fault.defect {
        _ if fault.course != Course::Lasts => None,
        Defect::SlowLink { from, to, .. } => Some([from, to].map(|nic| cluster.node_of_nic(nic))),
        Defect::SlowNic { nic, .. } => Some([cluster.node_of_nic(nic); 2]),
        Defect::Straggler { rank, .. } => Some([cluster.node_of(rank); 2]),
        _ => None,
    };
    // Two slow NICs may share a path, and the later of two stragglers hides the other.
    let are_alike = matches!(
        (first.defect, second.defect),
        (Defect::SlowNic { .. }, Defect::SlowNic { .. })
            | (Defect::Straggler { .. }, Defect::Straggler { .. })
    );
    let are_apart =
        nodes(first).zip(nodes(second)).is_some_and(|(a, b)| !a.iter().any(|node| b.contains(node)));
    cluster.nodes >= 4 && are_apart && !are_alike
}
