//! Machines of each layout, whose NICs the agent finds in sysfs, and what their ports show of a fault.

use ncclscope_model::{Finding, FindingKind, NetworkCause, Place, SuspectEnd};
use ncclscope_sim::collect::Troubles;
use ncclscope_sim::judge::Outcome;
use ncclscope_sim::machine::{Layout, Machine, PortSign};
use ncclscope_sim::scenario::{
    Cluster, Course, Defect, Fault, Noise, Scenario, Training, Transport, Workload,
};
use ncclscope_sim::{Case, MILLISECOND, Played, SECOND, impatient};

const INFINIBAND: (Transport, f64) = (Transport::InfiniBand, 400.0);
const PIPELINE: Workload = Workload::Pipeline { replicas: 4 };
/// The second of the second node.
const SLOW_NIC: Defect = Defect::SlowNic { nic: 5, left: 0.5 };

fn on(layout: Layout) -> Cluster {
    Cluster { machine: Machine { layout, ..Machine::default() }, ..Cluster::new(3, 4, INFINIBAND) }
}

fn play(cluster: Cluster, workload: Workload, defect: Option<Defect>) -> Played {
    let training = Training {
        workload,
        repeats: 2,
        bytes: if workload == PIPELINE { 8 << 20 } else { 24 << 20 },
        channels: 2,
        compute: 400 * MILLISECOND,
        host_lead: 0.3,
        reduces_loss: false,
        has_incast: false,
    };
    let noise = Noise { jitter: 0.02, uneven_batches: 0.01, warm_up: SECOND, ..Noise::default() };
    let faults =
        Vec::from_iter(defect.map(|defect| Fault { defect, from: 8 * SECOND, course: Course::Lasts }));
    let scenario = Scenario { seed: 1, cluster, training, noise, faults };
    let (settings, troubles) = (impatient(), Troubles::default());
    Case {
        scenario,
        settings,
        declares_rate: false,
        has_switch_labels: false,
        troubles,
        watched_for: 20 * SECOND,
    }
    .play()
}

fn only_finding(played: &Played) -> Finding {
    let (findings, links) =
        (played.collector.findings(), &played.collector.diagnosis.snapshot().details.links);
    let rates = Vec::from_iter(links.listed.iter().map(|link| link.bits_per_second));
    assert_eq!(findings.len(), 1, "{findings:?} {rates:?}");
    findings[0].clone()
}

#[test]
fn healthy_jobs_raise_no_alarm_on_any_layout() {
    use Layout::*;
    for layout in [Paired, Cluttered, VirtualFunctions, Flat, FlatWithTwoNics] {
        for workload in [PIPELINE, Workload::TensorAndData] {
            let played = play(on(layout), workload, None);
            assert_eq!(played.verdicts, [], "{layout:?} {workload:?}");
            assert!(
                played.collector.diagnosis.snapshot().details.links.measured > 0,
                "{layout:?} {workload:?}"
            );
        }
    }
}

#[test]
fn a_slow_nic_is_named_alone_wherever_sysfs_can_tell_it() {
    use Layout::*;
    for (layout, expected) in
        [(Paired, "mlx5_1"), (Cluttered, "mlx5_1"), (VirtualFunctions, "mlx5_1"), (Flat, "GPU 0000:28:00.0")]
    {
        let played = play(on(layout), PIPELINE, Some(SLOW_NIC));
        assert_eq!(played.verdicts[0].outcome, Outcome::Named, "{layout:?} {:?}", played.verdicts);
        assert_eq!(
            only_finding(&played).location.at().map(Place::port_name),
            Some(format!("node1 ({expected})"))
        );
    }
}

#[test]
fn where_two_gpus_spread_their_channels_over_two_nics_a_slow_one_is_named_as_the_pair() {
    let slow_nic = Defect::SlowNic { nic: 5, left: 0.25 };
    let finding = only_finding(&play(on(Layout::Paired), Workload::TensorAndData, Some(slow_nic)));
    assert!(finding.suspects().any(|it| it.port_name() == "node1 (mlx5_0, mlx5_1)"), "{finding:?}");
}

#[test]
fn a_job_on_sockets_is_found_out_although_it_has_rdma_devices_open() {
    let cluster = Cluster { transport: Transport::Sockets, gigabits: 25.0, ..on(Layout::IdleRdma) };
    let played = play(cluster, Workload::Ring, None);
    let snapshot = played.collector.diagnosis.snapshot();
    assert_eq!(
        (played.verdicts, snapshot.uses_rdma, snapshot.details.links.listed.len()),
        (vec![], false, 3)
    );
    assert!(snapshot.details.notes.iter().any(|it| it.starts_with("NCCL uses sockets although")));
}

#[test]
fn ports_tell_damage_from_congestion_and_which_end() {
    use {FindingKind::*, NetworkCause::*};
    let link = Defect::SlowLink { from: 1, to: 5, left: 0.5 };
    for (shows, defect, expected) in [
        (PortSign::Nothing, link, (SlowLink, None, None)),
        (PortSign::Errors, link, (SlowLink, Some(Damage), Some(SuspectEnd::To))),
        (PortSign::Congestion, link, (SlowLink, Some(Congestion), Some(SuspectEnd::Neither))),
        (PortSign::Errors, SLOW_NIC, (SlowNode, Some(Damage), None)),
        (PortSign::NarrowPcie, SLOW_NIC, (SlowNode, Some(Damage), None)),
    ] {
        let cluster = Cluster { machine: Machine { shows, ..Machine::default() }, ..on(Layout::Dedicated) };
        let played = play(cluster, Workload::Ring, Some(defect));
        let finding = only_finding(&played);
        assert_eq!(played.verdicts[0].outcome, Outcome::Named, "{:?}", played.verdicts);
        assert_eq!((finding.kind, finding.cause, finding.suspect_end), expected, "{}", finding.message);
    }
}
