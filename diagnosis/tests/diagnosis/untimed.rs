//! Jobs with no kernel events, where waits are told from counts of calls and from what the GPUs do.

use ncclscope_diagnosis::Diagnosis;
use ncclscope_model::{FindingKind, Health};
use ncclscope_protocol::inspection::{GpuHealth, Inspection, Stack};
use ncclscope_protocol::observation::{Activity, Calls, CommId, EncodedInspection, LocalRank};
use ncclscope_protocol::{BlindSpot, Function, Reply};

use crate::ring::{ROUND, continued, fresh, member, named, rank, sending, stuck, watched};
use crate::stops::{hang, started};

/// What a node says whose latest call, in round 20, nothing times.
fn has_called(node: u32, collectives: u32, function: Function) -> Reply {
    let mut reply = stuck(false);
    reply.progress.iter_mut().flatten().for_each(|it| it.sees_kernels = false);
    reply.blind_spots.insert(BlindSpot::KernelsTooCostly);
    let calls = Calls {
        member: member(node),
        collectives,
        untimed: Some((function, 1 << 20)),
        latest_at: 20 * ROUND,
    };
    Reply { calls: vec![calls], ..reply }
}

fn later(says: impl Fn(u32) -> Reply) -> Diagnosis {
    continued(started(false), 20..300, |node| Some(says(node)))
}

#[test]
fn the_rank_that_has_called_the_fewest_collectives_is_named_however_far_the_others_have_run_on() {
    for least in [7, u32::MAX - 3] {
        let count = |node| if node == 5 { least } else { least.wrapping_add(1 + node) };
        let findings = later(|node| has_called(node, count(node), Function::AllReduce)).findings();
        assert!(findings[0].message.starts_with("11 ranks wait in AllReduce"), "{findings:?}");
        assert_eq!(named(findings), hang("node5"));
    }
}

#[test]
fn ranks_that_have_made_the_same_calls_are_an_idle_server_or_a_hang_that_claims_no_more_than_is_known() {
    let alike = |node| has_called(node, 7, Function::AllReduce);
    let idle = later(alike);
    assert_eq!((idle.findings(), idle.snapshot().health()), (vec![], Health::Unknown));
    let training = later(|node| {
        let mut reply = alike(node);
        reply.steps.is_training = true;
        reply
    });
    assert!(training.findings()[0].message.contains("Whether their last calls have finished cannot be seen"));
}

#[test]
fn a_rank_that_may_wait_in_an_untimed_receive_is_not_blamed() {
    let says = |node| {
        if node == 5 { has_called(node, 7, Function::Recv) } else { has_called(node, 8, Function::AllReduce) }
    };
    assert_eq!(named(later(says).findings()), hang(""));
}

#[test]
fn a_rank_whose_host_has_run_on_past_a_timed_operation_is_still_blamed_for_never_entering_it() {
    let says = |node| {
        let calls = Calls {
            member: member(node),
            collectives: 8 + u32::from(node == 5),
            untimed: None,
            latest_at: 0,
        };
        Reply { calls: vec![calls], ..stuck(node != 5) }
    };
    assert_eq!(named(later(says).findings()), hang("node5"));
}

#[test]
fn where_only_some_ranks_are_seen_to_wait_the_one_that_was_in_the_operation_before_is_named_or_else_nobody() {
    let says = |node: u32, fifth_was_seen: bool| {
        let mut reply = stuck(node.is_multiple_of(4));
        reply.blind_spots.insert(BlindSpot::CudaGraphs);
        for progress in reply.progress.iter_mut().flatten() {
            progress.sees_kernels = false;
            progress.entered.extend((node == 5 && fifth_was_seen).then_some((
                member(5),
                Function::AllReduce,
                6,
            )));
        }
        reply
    };
    assert_eq!(named(later(|node| says(node, true)).findings()), hang("node5"));
    assert_eq!(named(later(|node| says(node, false)).findings()), hang(""));
}

/// What a node that replays graphs says, whose GPU and its memory are so busy.
fn replaying(node: u32, (busy, memory): (u32, u32)) -> Option<Reply> {
    let mut rank = rank(node);
    let uuid = rank.hardware.gpu_uuid.insert(format!("GPU-{node}")).clone();
    let gpu = GpuHealth {
        uuid,
        busy_percent: Some(busy),
        memory_busy_percent: Some(memory),
        ..GpuHealth::default()
    };
    let stacks =
        vec![Stack { is_main_thread: true, percent: 100, frames: vec!["step (vllm/worker.py:1)".into()] }];
    let bytes = Inspection { stacks, gpus: vec![gpu], ..Inspection::default() }.encode();
    let inspections = vec![EncodedInspection { id: 0, rank: LocalRank(0), bytes }];
    let mut reply = Reply { roster: Some(vec![rank]), inspections, ..stuck(false) };
    reply.blind_spots.insert(BlindSpot::CudaGraphs);
    Some(reply)
}

#[test]
fn among_graphs_a_hang_is_a_gpu_that_runs_nothing_while_the_others_spin() {
    let (works, idles, spins) = ((100, 40), (0, 0), (100, 0));
    let after = |others, fifth| {
        let serving = continued(started(true), 20..200, |node| replaying(node, works));
        continued(serving, 200..400, move |node| replaying(node, if node == 5 { fifth } else { others }))
    };
    for (others, fifth) in [(works, works), (idles, idles), (works, idles), (spins, works), (spins, spins)] {
        let diagnosis = after(others, fifth);
        assert_eq!((diagnosis.findings(), diagnosis.snapshot().health()), (vec![], Health::Unknown));
    }
    assert!(after(spins, spins).snapshot().gaps.iter().any(|gap| gap.message.contains("No rank stands out")));
    let hung = after(spins, idles);
    assert_eq!(named(hung.findings()), hang("node5"));
    assert!(!continued(hung, 400..500, |node| replaying(node, works)).findings()[0].is_open());
}

#[test]
fn of_late_ranks_that_may_wait_for_each_other_unseen_none_is_named() {
    let with_late = |late: &'static [u32], has_untimed_work| {
        watched(fresh(), 0..200, move |node| {
            let activity = Activity {
                rank: LocalRank(0),
                outside_nccl_micros: if late.contains(&node) { 400_000 } else { 200_000 },
                has_advanced: true,
                period_micros: 500_000,
                replica_groups: vec![CommId(1)],
                has_untimed_work,
            };
            Some(Reply { activity: vec![activity], ..sending(node, 390) })
        })
    };
    assert_eq!(with_late(&[5, 6], false).findings().len(), 2);
    assert_eq!(named(with_late(&[5], true).findings()), [(FindingKind::Straggler, "node5".into())]);
    let unclear = with_late(&[5, 6], true);
    assert_eq!((unclear.findings(), unclear.snapshot().health()), (vec![], Health::Unknown));
}

#[test]
fn a_rank_that_is_behind_only_because_it_waits_for_its_gpu_is_not_blamed() {
    for (gpu, expected) in [((0, 0), "node5"), ((100, 0), "")] {
        let says = |node| {
            let calls = has_called(node, 7 + u32::from(node != 5), Function::AllReduce).calls;
            Reply { calls, ..replaying(node, if node == 5 { gpu } else { (100, 0) }).unwrap() }
        };
        assert_eq!(named(later(says).findings()), hang(expected));
    }
}

#[test]
fn a_stopped_rank_among_graphs_is_a_hang_from_when_it_stopped() {
    let serving = continued(started(false), 20..400, |node| replaying(node, (100, 40)));
    let stopped = |node| {
        let mut reply = replaying(node, (100, 0))?;
        reply
            .progress
            .iter_mut()
            .flatten()
            .for_each(|it| it.stopped_since = (node == 5).then_some(400 * ROUND));
        Some(reply)
    };
    let soon_after = continued(serving, 400..460, stopped);
    assert_eq!(soon_after.findings(), []);
    assert_eq!(named(continued(soon_after, 460..540, stopped).findings()), hang("node5"));
}
