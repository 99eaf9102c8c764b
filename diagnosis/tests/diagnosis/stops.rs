//! Stops with no missing rank, pauses that are no hangs, and the stacks that tell them apart.

use ncclscope_diagnosis::{Diagnosis, NodeFacts, Settings};
use ncclscope_model::{FindingKind, Health};
use ncclscope_protocol::inspection::{GpuHealth, Inspection, Stack};
use ncclscope_protocol::observation::{CommId, EncodedInspection, LocalRank, Member, Membership};
use ncclscope_protocol::{Function, Reply};

use crate::ring::{NODES, ROUND, continued, cut, fresh, member, named, rank, sending, stuck, watched};

const IN_PYTORCH: &str = "new_group (torch/distributed/distributed_c10d.py:1)";
const LOADING: &str = "load (data.py:7)";

fn inspected(frame: &str, is_working: bool, reply: Reply) -> Option<Reply> {
    let stacks = vec![Stack { is_main_thread: true, percent: 100, frames: vec![frame.into()] }];
    let bytes = Inspection { stacks, is_working, ..Inspection::default() }.encode();
    Some(Reply { inspections: vec![EncodedInspection { id: 0, rank: LocalRank(0), bytes }], ..reply })
}

fn training(mut reply: Reply) -> Reply {
    reply.steps.is_training = true;
    reply
}

/// It has worked for 10 s.
pub(crate) fn started(runs_to_completion: bool) -> Diagnosis {
    watched(Diagnosis::new(Settings { runs_to_completion, ..Settings::default() }), 0..20, |node| {
        Some(sending(node, 390))
    })
}

pub(crate) fn hang(node: &str) -> Vec<(FindingKind, String)> {
    vec![(FindingKind::Hang, node.into())]
}

/// All but rank 5 wait, from that round on.
fn waiting_since(round: i64, node: u32) -> Reply {
    let mut reply = stuck(node != 5);
    reply.waits.iter_mut().for_each(|wait| (wait.since, wait.sequence) = (round * ROUND, round as u32));
    reply
}

#[test]
fn ranks_that_all_stay_outside_nccl_hang_only_in_a_job_that_is_never_idle() {
    let found = |runs_to_completion, says: &dyn Fn(u32) -> Option<Reply>| {
        named(continued(started(runs_to_completion), 20..2000, says).findings())
    };
    assert_eq!(found(false, &|_| Some(training(stuck(false)))), hang(""));
    assert_eq!(found(true, &|_| Some(stuck(false))), hang(""));
    assert_eq!(found(false, &|_| Some(stuck(false))), [], "a server with no requests");
    assert_eq!(
        found(true, &|_| inspected("dequeue (vllm/shm.py:1)", false, stuck(false))),
        [],
        "a server in a Job"
    );
    assert_eq!(found(true, &|_| inspected(LOADING, true, training(stuck(false)))), [], "a long evaluation");
    assert_eq!(
        continued(started(false), 20..2000, |_| Some(stuck(false))).snapshot().health(),
        Health::Healthy
    );
}

#[test]
fn a_servers_workers_that_wait_for_a_small_broadcast_do_not_hang() {
    let says = |node| {
        let mut reply = waiting_since(20, node);
        reply.waits.iter_mut().for_each(|wait| wait.function = Function::Broadcast);
        Some(reply)
    };
    assert_eq!(continued(started(false), 20..400, says).findings(), []);
    assert_eq!(named(continued(started(true), 20..400, says).findings()), hang("node5"));
}

#[test]
fn a_rank_that_never_comes_to_a_new_communicator_is_named_by_the_stacks_which_stay_out_of_the_message() {
    let says = |node| inspected(if node == 5 { LOADING } else { IN_PYTORCH }, false, stuck(false));
    let findings = continued(started(false), 20..160, says).findings();
    let stacks = findings[0].evidence.iter().filter(|it| it.kind == "Stack");
    let stacks = Vec::from_iter(stacks.map(|it| (it.summary.as_str(), it.lines[0].as_str())));
    assert_eq!(stacks, [("Rank 5 on node5", LOADING), ("Ranks 0-4, 6-11", IN_PYTORCH)]);
    assert!(!findings[0].text().contains(".py"), "{}", findings[0].text());
    assert_eq!(named(findings), hang("node5"));
}

#[test]
fn a_rank_that_is_missing_from_a_communicator_of_all_is_named_with_no_stacks() {
    let joins = |node| {
        let mut rank = rank(node);
        let second =
            Membership { member: Member { communicator: CommId(2), ..member(node) }, ..rank.memberships[0] };
        rank.memberships.extend((node != 5).then_some(second));
        Some(Reply { roster: Some(vec![rank]), ..stuck(false) })
    };
    let findings = continued(started(false), 20..200, joins).findings();
    assert!(
        findings[0].evidence[0].summary.contains("has no stack, because it did not answer"),
        "{findings:#?}"
    );
    assert_eq!(named(findings), hang("node5"));
}

#[test]
fn ranks_that_are_all_in_one_operation_or_wait_for_each_other_hang_with_nobody_to_blame() {
    let all_in = watched(fresh(), 0..180, |_| Some(stuck(true))).findings();
    assert!(all_in[0].message.ends_with("Every rank is in it, and it does not finish."), "{all_in:#?}");
    let sends = |node: u32| {
        let mut reply = stuck(true);
        (reply.waits[0].function, reply.waits[0].peers) = (Function::Send, vec![(node + 1) % NODES]);
        Some(reply)
    };
    let deadlock = watched(fresh(), 0..180, sends).findings();
    assert!(deadlock[0].message.contains("which itself waits in Send"), "{deadlock:#?}");
    assert_eq!([named(all_in), named(deadlock)], [hang(""), hang("")]);
}

#[test]
fn a_rank_that_keeps_writing_is_a_pause_with_a_cost_and_a_hang_only_after_ten_times_as_long() {
    let writing_until = |last: i64, rounds: std::ops::Range<i64>| {
        rounds.fold(started(false), |diagnosis, round| {
            continued(diagnosis, round..round + 1, |node| {
                let mut reply = waiting_since(20, node);
                reply.progress.iter_mut().flatten().for_each(|it| it.last_io = Some(round.min(last) * ROUND));
                Some(reply)
            })
        })
    };
    let saved =
        continued(writing_until(i64::MAX, 20..421), 421..440, |node| Some(sending(node, 390))).snapshot();
    assert_eq!((saved.health(), &saved.findings[..]), (Health::Healthy, &[][..]));
    assert!(
        saved.details.notes[0].ends_with("as for a checkpoint, which cost it 3 min 20 s."),
        "{:?}",
        saved.details.notes
    );
    assert_eq!(writing_until(i64::MAX, 20..1210).findings(), []);
    assert_eq!(named(writing_until(i64::MAX, 20..1230).findings()), hang("node5"));
    assert_eq!(
        named(writing_until(100, 20..230).findings()),
        hang("node5"),
        "it stopped writing a minute ago"
    );
    assert_eq!(named(writing_until(20, 20..150).findings()), hang("node5"), "it read its last batch");
}

#[test]
fn a_hang_is_idle_only_from_its_last_sign_of_work_however_long_it_has_lasted() {
    let idle_since = |diagnosis: &Diagnosis| diagnosis.snapshot().idle_since.map(|at| at.as_second());
    let stack = |frame| move |node| inspected(frame, false, waiting_since(20, node));
    let hung = |frame| continued(started(false), 20..2000, stack(frame));
    for frame in [LOADING, "checkpoint (torch/utils/checkpoint.py:1)"] {
        assert_eq!(idle_since(&hung(frame)), Some(10), "{frame}");
    }
    for frame in ["_save_checkpoint (trainer.py:1)", "_save (torch/serialization.py:1)"] {
        assert_eq!(idle_since(&hung(frame)), Some(999), "{frame}");
    }
    let after_saving = continued(hung("saveModel (a.py:1)"), 2000..4000, stack(LOADING));
    assert!(idle_since(&after_saving).is_some_and(|at| (999..1070).contains(&at)));

    let writes = |node| {
        let mut reply = waiting_since(20, node);
        reply.progress.iter_mut().flatten().for_each(|it| it.last_io = Some(1900 * ROUND));
        inspected(LOADING, false, reply)
    };
    assert_eq!(
        idle_since(&continued(continued(started(false), 20..1900, stack(LOADING)), 1900..2100, writes)),
        Some(950)
    );
    assert_eq!(idle_since(&continued(hung(LOADING), 2000..2040, |_| None)), None, "nothing is seen");
    assert!(idle_since(&watched(fresh(), 0..180, |node| Some(cut(node)))).is_some(), "a link is cut");
}

#[test]
fn a_wait_that_the_job_has_come_back_from_is_a_pause_the_next_time() {
    let after_a_wait_of = |rounds: i64| {
        let once = continued(started(false), 20..20 + rounds, |node| Some(waiting_since(20, node)));
        let going = continued(once, 20 + rounds..200, |node| Some(sending(node, 390)));
        named(continued(going, 200..600, |node| Some(waiting_since(200, node))).findings())
    };
    assert_eq!([after_a_wait_of(100), after_a_wait_of(30)], [vec![], hang("node5")]);
}

#[test]
fn a_long_start_up_excuses_no_later_standstill() {
    let batch = Diagnosis::new(Settings { runs_to_completion: true, ..Settings::default() });
    let starting = watched(batch, 0..100, |_| Some(stuck(false)));
    let going = continued(starting, 100..160, |node| Some(training(sending(node, 390))));
    assert_eq!(named(continued(going, 160..300, |_| Some(training(stuck(false)))).findings()), hang(""));
}

#[test]
fn a_batch_job_that_stands_still_in_its_start_up_is_unknown_and_hangs_only_after_ten_times_as_long() {
    let batch = || Diagnosis::new(Settings { runs_to_completion: true, ..Settings::default() });
    let until = |round| watched(batch(), 0..round, |_| Some(stuck(false))).snapshot();
    assert_eq!(until(1100).health(), Health::Unknown);
    assert_eq!(named(until(1300).findings), hang(""));
}

#[test]
fn a_rank_whose_stack_moves_a_little_is_at_work_only_if_its_gpu_is_busy() {
    let found = |lines: &[u8], busy_percent| {
        let says = |node| {
            let stack = |line| Stack {
                is_main_thread: true,
                percent: 50,
                frames: vec![format!("evaluate (a.py:{line})")],
            };
            let gpus = vec![GpuHealth {
                uuid: "GPU-1".into(),
                busy_percent: Some(busy_percent),
                ..Default::default()
            }];
            let bytes =
                Inspection { stacks: lines.iter().map(stack).collect(), gpus, ..Inspection::default() }
                    .encode();
            let mut rank = rank(node);
            rank.hardware.gpu_uuid = Some("GPU-1".into());
            let inspections = vec![EncodedInspection { id: 0, rank: LocalRank(0), bytes }];
            Some(Reply { roster: Some(vec![rank]), inspections, ..waiting_since(0, node) })
        };
        named(watched(fresh(), 0..200, says).findings())
    };
    assert_eq!(
        [found(&[1, 2], 100), found(&[1, 2], 0), found(&[1], 100)],
        [vec![], hang("node5"), hang("node5")]
    );
}

#[test]
fn a_first_call_gets_time_to_connect_however_soon_a_hang_is_due() {
    let until = |round| {
        let settings = Settings { stall_after: std::time::Duration::from_secs(5), ..Settings::default() };
        let says = |node| {
            let mut reply = waiting_since(0, node);
            reply.waits.iter_mut().for_each(|wait| wait.is_on_host = true);
            Some(reply)
        };
        named(watched(Diagnosis::new(settings), 0..round, says).findings())
    };
    assert_eq!([until(36), until(46)], [vec![], hang("node5")]);
}

#[test]
fn it_takes_two_inspections_to_deny_that_ranks_are_at_work() {
    let phase = |diagnosis, rounds, is_working| {
        continued(diagnosis, rounds, |_| inspected(LOADING, is_working, training(stuck(false))))
    };
    let once_idle = || phase(phase(started(true), 20..200, true), 200..320, false);
    assert_eq!(phase(once_idle(), 320..600, true).findings(), []);
    assert_eq!(named(phase(once_idle(), 320..600, false).findings()), hang(""));
}

#[test]
fn a_job_that_trains_beside_a_server_is_unknown_while_that_is_idle_and_can_still_hang() {
    let serving =
        continued(started(false), 20..200, |_| inspected("get (vllm/q.py:1)", false, training(stuck(false))));
    assert_eq!(serving.snapshot().health(), Health::Unknown);
    let going = continued(serving, 200..240, |node| Some(training(sending(node, 390))));
    let stuck = continued(going, 240..1500, |_| inspected(LOADING, false, training(stuck(false))));
    assert_eq!(named(stuck.findings()), hang(""));
}

#[test]
fn half_of_the_ranks_in_one_communicator_and_half_in_another_blame_nobody() {
    let says = |node: u32| {
        let (mut rank, mut reply) = (rank(node), stuck(true));
        let other = Member { communicator: CommId(2), ..member(node) };
        rank.memberships.push(Membership { member: other, ..rank.memberships[0] });
        reply.waits.iter_mut().filter(|_| node >= NODES / 2).for_each(|wait| wait.member = other);
        Some(Reply { roster: Some(vec![rank]), ..reply })
    };
    assert_eq!(named(watched(fresh(), 0..180, says).findings()), hang(""));
}

#[test]
fn a_nodes_condition_is_the_cause_and_replaces_the_things_to_check() {
    let mut diagnosis = started(false);
    let conditions = vec![("SysLogsXIDError".into(), "Xid 79 on GPU 3".into())];
    diagnosis.describe_node("node5", NodeFacts { conditions, ..NodeFacts::default() });
    let text = continued(diagnosis, 20..160, |node| Some(waiting_since(20, node))).findings()[0].text();
    assert!(
        text.contains("node5 has the condition SysLogsXIDError: Xid 79 on GPU 3. Move the job off"),
        "{text}"
    );
}

#[test]
fn goodput_sums_to_the_whole_and_a_hang_is_not_also_a_pause() {
    let trains = |node| Some(training(sending(node, 390)));
    let waits = |since| move |node| Some(training(waiting_since(since, node)));
    let mut diagnosis = watched(fresh(), 0..40, |_| Some(stuck(false)));
    diagnosis = continued(continued(diagnosis, 40..100, trains), 100..140, waits(100));
    diagnosis = continued(continued(diagnosis, 140..200, trains), 200..400, waits(200));
    let snapshot = continued(diagnosis, 400..501, trains).snapshot();
    let seconds = snapshot.goodput.hours().map(|hours| hours * 3600.0 / f64::from(NODES));
    assert!(
        seconds.into_iter().zip([110.0, 20.0, 20.0, 100.0, 0.0]).all(|(it, real)| (it - real).abs() <= 1.0),
        "{seconds:?}"
    );
    assert!((snapshot.goodput.total() * 3600.0 - snapshot.gpu_seconds).abs() < 0.1);
}
