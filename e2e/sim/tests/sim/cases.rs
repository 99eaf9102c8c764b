//! A few cases through the real agent and diagnosis. The campaigns are the `sim` binary's.

use ncclscope_diagnosis::Settings;
use ncclscope_sim::collect::Troubles;
use ncclscope_sim::judge::Outcome;
use ncclscope_sim::scenario::{
    Cluster, Course, Defect, Fault, Hang, Noise, Scenario, Training, Transport, Workload,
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
    Case { scenario, settings: impatient(), declares_rate: false, troubles, watched_for: 0 }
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
