//! A few cases through the real agent and diagnosis. The campaigns are the `sim` binary's.

use ncclscope_diagnosis::Settings;
use ncclscope_sim::collect::Troubles;
use ncclscope_sim::judge::Outcome;
use ncclscope_sim::scenario::{
    Cluster, Course, Defect, Fault, Hang, Noise, Pauses, Scenario, Training, Transport, Workload,
};
use ncclscope_sim::{Case, MILLISECOND, SECOND, impatient};

const FABRICS: [(Transport, f64); 2] = [(Transport::InfiniBand, 400.0), (Transport::Sockets, 2.0)];
const DEFECTS: [Defect; 5] = [
    Defect::SlowLink { from: 2, to: 3, left: 0.4 },
    Defect::SlowNic { nic: 4, left: 0.4 },
    Defect::CutLink { from: 1, to: 2 },
    Defect::Straggler { rank: 5, by: 0.3, is_spread: false },
    Defect::Hang { rank: 3, how: Hang::HostStuck },
];

fn ring(fabric: (Transport, f64), defect: Defect, troubles: Troubles) -> Case {
    let scenario = Scenario {
        seed: 1,
        cluster: Cluster::new(6, 1, fabric),
        training: Training {
            workload: Workload::Ring,
            repeats: 2,
            bytes: 12 << 20,
            channels: 2,
            compute: 200 * MILLISECOND,
            host_lead: 0.3,
            reduces_loss: false,
            has_incast: false,
        },
        noise: Noise { jitter: 0.01, warm_up: SECOND, ..Noise::default() },
        faults: vec![Fault { defect, from: 6 * SECOND, course: Course::Lasts }],
    };
    Case {
        scenario,
        settings: impatient(),
        declares_rate: false,
        has_switch_labels: false,
        troubles,
        watched_for: 0,
    }
}

fn assert_all_named(troubles: Troubles) {
    let cases = FABRICS.into_iter().flat_map(|fabric| DEFECTS.map(|defect| ring(fabric, defect, troubles)));
    let verdicts =
        cases.flat_map(|case| case.play().verdicts.into_iter().map(move |it| (case.to_string(), it)));
    let failures: Vec<_> = verdicts.filter(|(_, verdict)| verdict.outcome != Outcome::Named).collect();
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn each_kind_of_fault_is_named_on_both_kinds_of_transport() {
    assert_all_named(Troubles::default());
}

#[test]
fn faults_are_named_although_clocks_differ_and_replies_go_astray() {
    assert_all_named(Troubles {
        clock_offset: 60 * SECOND,
        drift_ppm: 100.0,
        clock_step: Some((2 * SECOND, 10 * SECOND)),
        late_replies: 0.03,
        lost_replies: 0.03,
        repeated_replies: 0.03,
        agent_restarts_at: Some(3 * SECOND),
    });
}

#[test]
fn the_first_healthy_jobs_raise_no_alarm() {
    for seed in 0..8 {
        let case = Case { watched_for: 60 * SECOND, ..Case::healthy(seed, &Settings::default()) };
        assert_eq!(case.play().verdicts, [], "seed {seed}: {case}");
    }
}

#[test]
fn a_slow_link_says_what_it_costs_the_job() {
    let played = ring(FABRICS[1], DEFECTS[0], Troubles::default()).play();
    let step = |from, until| played.collector.job.usual_step(from, until).unwrap() as f64;
    let slow_for = (played.collector.now() - 6 * SECOND) as f64 / 1e9;
    let lost = slow_for * (1.0 - step(1, 6 * SECOND) / step(7 * SECOND, played.collector.now()));
    let said = played.collector.findings()[0].lost_seconds.unwrap();
    assert!((said / lost - 1.0).abs() < 0.15, "{said} s, and not {lost} s");
}

/// With the default settings: 1.2 s in every 4.2, for a minute.
fn now_and_then(fabric: (Transport, f64), defect: Defect) -> Case {
    let mut case = Case { settings: Settings::default(), ..ring(fabric, defect, Troubles::default()) };
    case.scenario.faults[0].course = Course::Flaps { bad_for: 1200 * MILLISECOND, good_for: 3 * SECOND };
    case
}

#[test]
fn a_link_or_nic_that_flaps_is_named_with_how_long_it_stands_still_and_what_that_costs() {
    for (fabric, to) in FABRICS.into_iter().flat_map(|fabric| [(fabric, Some(3)), (fabric, None)]) {
        let played = now_and_then(fabric, Defect::Outage { from: 2, to }).play();
        let ([verdict], [finding]) = (&played.verdicts[..], &played.collector.findings()[..]) else {
            panic!("{fabric:?} {to:?}: {:#?}", played.verdicts)
        };
        assert!(
            verdict.outcome == Outcome::Named && verdict.detected_after < Some(20 * SECOND),
            "{verdict:?}"
        );
        assert!((0.9..1.25).contains(&finding.measure.delay_seconds().unwrap()), "{finding:?}");
        assert!((13.0..19.0).contains(&finding.lost_seconds.unwrap()), "{finding:?}");
        assert_eq!(finding.remedy.contains("Start at node2"), to.is_none(), "{finding:?}");
    }
}

#[test]
fn a_thread_that_loses_its_cpu_as_often_is_no_fault_of_the_network() {
    for fabric in FABRICS {
        let findings = now_and_then(fabric, Defect::Descheduled { rank: 2 }).play().collector.findings();
        assert!(!findings.iter().any(|it| it.kind.blames_network()), "{findings:#?}");
    }
}

#[test]
fn a_link_so_slow_that_each_chunk_looks_like_a_stall_is_slow_and_does_not_flap() {
    let case = ring(FABRICS[1], Defect::SlowLink { from: 2, to: 3, left: 0.01 }, Troubles::default());
    let findings =
        Case { watched_for: 90 * SECOND, settings: Settings::default(), ..case }.play().collector.findings();
    assert_eq!(Vec::from_iter(findings.iter().map(|it| it.kind.to_string())), ["SlowLink"]);
}

#[test]
fn a_rank_that_alone_saves_a_checkpoint_every_minute_is_no_straggler() {
    let mut case = Case {
        settings: Settings::default(),
        watched_for: 900 * SECOND,
        ..ring(FABRICS[0], DEFECTS[0], Troubles::default())
    };
    let Scenario { faults, noise, training, .. } = &mut case.scenario;
    faults.clear();
    (noise.checkpoints, noise.one_rank_saves) =
        (Some(Pauses { every: 60 * SECOND, up_to: 20 * SECOND }), true);
    training.compute = SECOND;
    assert_eq!(case.play().verdicts, []);
}

#[test]
fn sends_that_pile_up_in_two_sockets_set_no_standard_for_a_healthy_link() {
    let mut case = ring((Transport::Sockets, 10.0), DEFECTS[0], Troubles::default());
    (case.settings, case.watched_for) = (Settings::default(), 100 * SECOND);
    let Scenario { cluster, training, noise, faults, .. } = &mut case.scenario;
    faults.clear();
    (cluster.nodes, cluster.socket_window_bytes) = (4, 3200 << 10);
    (training.workload, training.bytes, training.host_lead) =
        (Workload::Pipeline { replicas: 2 }, 2 << 20, 0.0);
    noise.uneven_batches = 0.08;
    let played = case.play();
    let known = played.collector.diagnosis.snapshot().details.baselines.clone();
    let links = played.collector.diagnosis.snapshot().details.links.listed.clone();
    let best = links.iter().filter_map(|link| known.rate(&link.from, &link.to)).fold(0.0, f64::max);
    assert!(played.verdicts.is_empty() && (9e9..10e9).contains(&best), "{best} {:?}", played.verdicts);
}

#[test]
fn a_very_slow_link_beside_a_thread_that_loses_its_cpu_is_not_blamed_and_not_called_healthy() {
    let defect = Defect::SlowLink { from: 2, to: 3, left: 0.05 };
    let mut case = Case { watched_for: 30 * SECOND, ..ring(FABRICS[0], defect, Troubles::default()) };
    case.scenario.cluster.extra_queue_pairs = 3;
    let course = Course::Flaps { bad_for: 200 * MILLISECOND, good_for: 8 * SECOND };
    case.scenario.faults.push(Fault { defect: Defect::Descheduled { rank: 2 }, from: 3 * SECOND, course });
    let snapshot = case.play().collector.diagnosis.snapshot();
    assert!(snapshot.open_findings().all(|it| !it.kind.blames_network()), "{:?}", snapshot.findings);
    assert!(format!("{snapshot:?}").contains("A link keeps reading very slow"));
}
