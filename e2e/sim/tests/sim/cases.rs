//! A seeded few cases through the real agent and diagnosis. The campaigns are the `sim` binary's.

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
fn look_alikes_that_once_raised_an_alarm_raise_none() {
    let cases = [
        (61, "short EFA bursts, with a declared rate"),
        (20593, "incast"),
        (20707, "one rank's checkpoint"),
        (20874, "a pipeline over sockets with large buffers"),
        (40133, "a tree whose NICs are shared by turns"),
        (40214, "EFA, with clocks that drift fast"),
        (120245, "a rank that is unseen in each step while it gathers from the others"),
        (110188, "a past that a buffer made faster than the NIC"),
    ];
    for (seed, look_alike) in cases {
        let case = Case { watched_for: 60 * SECOND, ..Case::healthy(seed, &Settings::default()) };
        assert_eq!(case.play().verdicts, [], "{look_alike}");
    }
}

#[test]
fn look_alikes_that_once_fooled_an_eager_profile_raise_no_alarm() {
    let cases = [
        (150792, 30, "an incast that crowds only the end of a message"),
        (150635, 125, "a tree that crowds only the start of one"),
        (150439, 75, "one rank's checkpoint, which reaches into three steps"),
    ];
    for (seed, seconds, look_alike) in cases {
        let case = Case { watched_for: seconds * SECOND, ..Case::healthy(seed, &impatient()) };
        assert_eq!(case.play().verdicts, [], "{look_alike}");
    }
}

/// Each of these was once missed.
#[test]
fn mild_faults_are_named() {
    let cases = [
        (30144, "half of a link, in short bursts"),
        (30188, "seven tenths of a NIC"),
        (30353, "a link that is used once in a training step"),
        (30264, "a fabric on which most links only trickle"),
        (30830, "a straggler of a tenth, in a pipeline"),
        (50980, "a cut link under PXN and a CUDA graph"),
    ];
    for (seed, fault) in cases {
        let verdicts = Case::faulty(seed, &impatient()).play().verdicts;
        assert!(verdicts.iter().all(|verdict| verdict.outcome == Outcome::Named), "{fault}: {verdicts:#?}");
    }
}

#[test]
fn a_slow_link_says_what_it_costs_the_job() {
    let played = ring(FABRICS[1], DEFECTS[0], Troubles::default()).play();
    let step = |from, until| played.collector.job.usual_step(from, until).unwrap() as f64;
    let lost = 100.0 * (1.0 - step(1, 6 * SECOND) / step(7 * SECOND, played.collector.now()));
    let message = played.collector.findings().remove(0).message;
    let said = message.split_once("loses about ").and_then(|(_, rest)| rest.split_once('%')).unwrap().0;
    assert!((said.parse::<f64>().unwrap() - lost).abs() < 3.0, "{lost:.0}%: {message}");
}

/// Each of these once blamed a healthy place.
#[test]
fn victims_are_not_blamed() {
    let cases = [
        (20, "sends that wait for a hung rank's share of a PXN group"),
        (55, "EFA links that trickle behind a slow NIC"),
        (118, "the InfiniBand link after a slow one"),
        (10513, "the stages that wait on a stuck GPU whose receive is posted"),
        (10863, "buffered EFA links that trickle behind a slow NIC"),
        (11022, "the ranks on a straggler's node"),
        (10308, "ranks that cannot be seen to enter a CUDA graph"),
        (176, "links that are slower than a socket's buffer drains"),
        (30027, "a node with a heavy batch, before a step's length is known"),
        (30116, "a rank that has two numbers, held to twice a declared rate"),
        (30215, "EFA links whose receives are posted late"),
        (30578, "a rank that waits behind one that called another size"),
        (30647, "a link that shares its receiver with one that is timed otherwise"),
        (30884, "links that share a NIC with data for a straggler's buffer"),
        (30917, "a rank whose records were lost as the job hung"),
        (60258, "an incast on a second communicator between the same NICs"),
        (50115, "a waiting rank whose clock is set back"),
        (91041, "a link held to the last steps of a queue whose start went unseen"),
        (90391, "a link whose NIC also fills a straggler's buffer, in bursts shorter than the clocks' error"),
        (100274, "ranks that are unseen in a CUDA graph, and so missing from another's odd call"),
        (100524, "the NIC between a slow NIC and a slow link"),
    ];
    for (seed, victims) in cases {
        let verdicts = Case::faulty(seed, &impatient()).play().verdicts;
        let is_blameless = verdicts.iter().all(|verdict| verdict.outcome < Outcome::WrongPlace);
        assert!(is_blameless, "{victims}: {verdicts:#?}");
    }
}

#[test]
fn small_steps_load_the_nic_that_they_share() {
    // A pipeline's last stage begins to reduce in steps of 48 KiB while its last gradients are still leaving.
    let case = Case::faulty(100937, &impatient());
    let scenario = Scenario { faults: Vec::new(), ..case.scenario };
    assert_eq!(Case { scenario, watched_for: 120 * SECOND, ..case }.play().verdicts, []);
}

#[test]
fn links_into_a_stragglers_buffer_are_not_shown_as_slow() {
    let played = Case::faulty(90391, &impatient()).play();
    let links = played.collector.diagnosis.links();
    // Two links share each NIC of 25 Gbit/s.
    let rates = Vec::from_iter(links.iter().filter_map(|link| link.bits_per_second));
    assert!(rates.len() == 6 && rates.iter().all(|&rate| rate > 10_000_000_000), "{rates:?}");
}
