//! The ring's steps grow.

use ncclscope_diagnosis::Diagnosis;
use ncclscope_model::{Finding, FindingKind};
use ncclscope_protocol::Function;
use ncclscope_protocol::observation::StepTotals;

use crate::ring::{ROUND, continued, fresh, sending, watched};

const MILLISECOND: u64 = 1_000_000;

/// For so many seconds: a step's milliseconds, those of them in an all-reduce, and its bytes.
type Phase = (i64, [u64; 3]);

fn played(phases: &[Phase], slow_link_from: i64) -> Diagnosis {
    let (mut diagnosis, mut totals) =
        (watched(fresh(), 0..1, |node| Some(sending(node, 390))), StepTotals::default());
    let rounds = phases.iter().flat_map(|&(seconds, step)| std::iter::repeat_n(step, 2 * seconds as usize));
    for (round, [millis, in_nccl, bytes]) in (1..).zip(rounds) {
        while (totals.nanos + millis * MILLISECOND) as i64 <= round * ROUND {
            let operations = [(Function::AllReduce, in_nccl * MILLISECOND)].into();
            totals.add(&StepTotals {
                steps: 1,
                nanos: millis * MILLISECOND,
                bytes,
                operations,
                is_training: true,
            });
        }
        diagnosis = continued(diagnosis, round..round + 1, |node| {
            let gigabits = if node == 2 && round >= 2 * slow_link_from { 100 } else { 390 };
            Some(ncclscope_protocol::Reply { steps: totals.clone(), ..sending(node, gigabits) })
        });
    }
    diagnosis
}

fn findings(phases: &[Phase]) -> Vec<Finding> {
    played(phases, 1 << 20).findings()
}

const USUAL: Phase = (30, [200, 50, 100]);

#[test]
fn a_lasting_growth_says_where_the_time_goes_and_what_it_cost() {
    for (in_nccl, words) in [(50, "The time goes outside NCCL"), (250, "The time goes into AllReduce")] {
        let [slowdown] = &findings(&[USUAL, (60, [400, in_nccl, 100]), USUAL])[..] else { panic!() };
        assert!(
            slowdown.message.starts_with(&format!("A training step takes 400 ms instead of 200 ms. {words}")),
            "{slowdown:#?}"
        );
        assert!(
            !slowdown.is_open() && (27.0..33.0).contains(&slowdown.lost_seconds.unwrap()),
            "{slowdown:#?}"
        );
    }
}

#[test]
fn a_brief_or_small_growth_a_pause_and_other_work_are_no_slowdown() {
    for other in
        [(10, [400, 50, 100]), (300, [220, 50, 100]), (40, [40_000, 50, 100]), (300, [400, 100, 200])]
    {
        assert_eq!(findings(&[USUAL, other, USUAL]), [], "{other:?}");
    }
}

#[test]
fn a_slow_creep_does_not_become_the_standard() {
    let creep = Vec::from_iter((0..60).map(|stage| (30, [200 + 2 * stage, 50, 100])));
    assert_eq!(Vec::from_iter(findings(&creep).iter().map(|it| it.kind)), [FindingKind::Slowdown]);
}

#[test]
fn a_slowdown_that_a_link_explains_is_one_finding_whichever_is_found_first() {
    for slow_link_from in [30, 70] {
        let findings = played(&[USUAL, (90, [400, 250, 100])], slow_link_from).findings();
        assert_eq!(Vec::from_iter(findings.iter().map(|it| it.kind)), [FindingKind::SlowLink]);
    }
}
