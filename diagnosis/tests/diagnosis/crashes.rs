//! Ranks of the ring that end or freeze, and what they leave behind.

use ncclscope_diagnosis::{Diagnosis, Notice};
use ncclscope_model::evidence::PodEnding;
use ncclscope_model::{Finding, FindingKind};
use ncclscope_protocol::Reply;
use ncclscope_protocol::observation::Rank;

use crate::ring::{ROUND, continued, cut, fresh, named, rank, sending, source, stuck, time, watched};

/// A rank's last word: killed, exited with a status, aborted, and revoked or met an error.
const ENDINGS: [fn(&mut Rank); 4] = [killed, |rank| exits(rank, 1), destroys, stops_proxy];

fn killed(rank: &mut Rank) {
    rank.has_exited = true;
}

fn exits(rank: &mut Rank, status: u8) {
    (rank.has_exited, rank.exit_status) = (true, Some(status));
}

fn destroys(rank: &mut Rank) {
    rank.memberships[0].has_left = true;
}

fn stops_proxy(rank: &mut Rank) {
    rank.memberships[0].has_proxy_stopped = true;
}

/// What a node says after this has become of its rank, where it would otherwise say `reply`.
fn after(ending: impl Fn(&mut Rank), node: u32, reply: Reply) -> Reply {
    let mut rank = rank(node);
    ending(&mut rank);
    let is_gone = rank.has_exited || rank.memberships[0].has_left;
    Reply { roster: Some(vec![rank]), ..if is_gone { Reply::default() } else { reply } }
}

fn frozen(since_round: i64, mut reply: Reply) -> Reply {
    reply.waits.clear();
    reply.progress.iter_mut().flatten().for_each(|it| it.stopped_since = Some(since_round * ROUND));
    reply
}

fn all_killed(diagnosis: Diagnosis, round: i64) -> Vec<Finding> {
    watched(diagnosis, round..round + 4, |node| Some(after(killed, node, cut(node)))).findings()
}

fn open(diagnosis: &Diagnosis) -> Vec<Finding> {
    diagnosis.findings().into_iter().filter(Finding::is_open).collect()
}

/// The link from node 2 to node 3 stands still from round 0, and a rank ends in `ends_in`.
fn stalled_until(ends_in: i64, (ended, ending): (u32, fn(&mut Rank)), last: i64) -> Diagnosis {
    let says = |node| Some(if node == ended { after(ending, node, cut(node)) } else { cut(node) });
    watched(watched(fresh(), 0..ends_in, |node| Some(cut(node))), ends_in..last, says)
}

#[test]
fn a_transfer_left_open_by_a_crash_an_abort_or_a_revoke_accuses_no_link() {
    for (ended, ending) in [2, 3, 4, 9].into_iter().flat_map(|node| ENDINGS.map(|ending| (node, ending))) {
        // The launcher ends the rest after 20 s, or only long after a stall would be due.
        for last in [40, 400] {
            let findings = all_killed(stalled_until(2, (ended, ending), last), last);
            assert!(findings.iter().all(|it| !it.kind.blames_network()), "{findings:#?}");
            assert!(
                findings.iter().filter_map(|it| it.location.at()).all(|at| at.rank == Some(ended)),
                "{findings:#?}"
            );
        }
    }
}

#[test]
fn a_link_that_had_stalled_for_ten_seconds_before_the_first_end_is_named_at_once_and_stays() {
    let link = [(FindingKind::StalledLink, "node2 to node3".to_owned())];
    for (ended, ending) in [2, 3, 9].into_iter().flat_map(|node| ENDINGS.map(|ending| (node, ending))) {
        let diagnosis = stalled_until(22, (ended, ending), 24);
        assert_eq!(named(open(&diagnosis)), link);
        assert_eq!(named(all_killed(diagnosis, 24).into_iter().filter(Finding::is_open).collect()), link);
        assert!(
            all_killed(stalled_until(18, (ended, ending), 60), 60).iter().all(|it| !it.kind.blames_network())
        );
    }
}

#[test]
fn a_transfer_that_stops_as_a_node_falls_silent_accuses_no_link() {
    let mut diagnosis = watched(fresh(), 0..200, |node| (node != 4).then(|| cut(node)));
    (0..12).for_each(|node| diagnosis.retire(&source(node)));
    diagnosis.conclude(time(200));
    assert_eq!(diagnosis.findings(), []);
}

#[test]
fn a_frozen_process_is_not_a_stalled_link() {
    let freezes = |last| {
        let unnoticed = watched(fresh(), 0..6, |node| Some(cut(node)));
        watched(unnoticed, 6..last, |node| Some(if node == 3 { frozen(0, cut(node)) } else { cut(node) }))
    };
    assert_eq!(all_killed(freezes(60), 60), [], "a core dump of 30 s");
    let findings = open(&freezes(130));
    assert!(findings[0].message.contains("Rank 3 on node3 is stopped"), "{findings:#?}");
    assert_eq!(named(findings), [(FindingKind::Hang, "node3".into())]);
}

#[test]
fn operations_left_open_by_a_revoke_are_no_hang() {
    let revoked = watched(fresh(), 0..180, |node| Some(after(stops_proxy, node, stuck(node != 5))));
    assert_eq!(revoked.findings(), []);
}

#[test]
fn when_the_rest_finish_the_rank_that_made_a_call_too_many_waits_alone_and_nobody_is_blamed() {
    let clean: [fn(&mut Rank); 3] = [|rank| exits(rank, 0), destroys, killed];
    for ending in clean {
        // One of them is well ahead of the others.
        let first = |node| Some(if node == 7 { after(ending, node, stuck(false)) } else { stuck(node == 0) });
        let rest = |node| Some(if node == 0 { stuck(true) } else { after(ending, node, stuck(false)) });
        let findings = watched(watched(fresh(), 0..4, first), 4..180, rest).findings();
        assert!(findings[0].message.contains("Rank 0 on node0 is waiting"), "{findings:#?}");
        assert!(!findings[0].message.contains("out-of-memory"), "{findings:#?}");
        assert_eq!(named(findings), [(FindingKind::Hang, String::new())]);
    }
}

#[test]
fn a_failed_final_save_is_a_crash_though_the_other_pods_have_finished_and_gone() {
    let finish =
        |node| Some(if node == 0 { stuck(false) } else { after(|it| exits(it, 0), node, stuck(false)) });
    let mut diagnosis = continued(watched(fresh(), 0..20, |node| Some(sending(node, 390))), 20..24, finish);
    (1..12).for_each(|node| diagnosis.retire(&source(node)));
    let saving = continued(diagnosis, 24..40, |node| (node == 0).then(|| stuck(false)));
    let failed =
        continued(saving, 40..50, |node| (node == 0).then(|| after(|it| exits(it, 1), 0, stuck(false))));
    assert_eq!(named(failed.findings()), [(FindingKind::Crash, "node0".into())]);
}

#[test]
fn a_rank_that_finishes_early_is_not_said_to_have_been_killed() {
    let says =
        |node| Some(if node == 5 { after(|it| exits(it, 0), node, stuck(false)) } else { stuck(true) });
    let message = watched(fresh(), 0..180, says).findings()[0].text();
    assert!(
        message.ends_with("node5 exited with status 0. Check whether it ran out of data before the others.")
    );
}

#[test]
fn ranks_that_a_crash_takes_with_it_are_not_blamed() {
    let without = |gone: &'static [u32]| {
        move |node| Some(if gone.contains(&node) { after(killed, node, stuck(false)) } else { stuck(true) })
    };
    let in_turn = watched(watched(fresh(), 0..3, without(&[5])), 3..180, without(&[4, 5, 6]));
    assert_eq!(named(in_turn.findings()), [(FindingKind::Crash, "node5".into())]);
    let at_once = watched(fresh(), 0..180, without(&[4, 5, 6]));
    assert_eq!(named(at_once.findings()), [(FindingKind::Crash, String::new())]);
}

#[test]
fn a_rank_whose_watchdog_ends_it_early_in_a_hang_is_not_blamed() {
    let hung = watched(fresh(), 0..40, |node| Some(stuck(node != 5)));
    let says = |node| Some(if node == 0 { after(killed, node, stuck(false)) } else { stuck(node != 5) });
    assert_eq!(named(watched(hung, 40..400, says).findings()), [(FindingKind::Hang, "node5".into())]);
}

#[test]
fn an_agent_that_fell_silent_long_before_does_not_hide_a_stalled_link() {
    let mut diagnosis = watched(fresh(), 0..2, |_| Some(Reply::default()));
    let cut_later = |node| {
        let mut reply = cut(node);
        let ends = reply.progress.iter_mut().flatten().flat_map(|it| &mut it.ends);
        ends.for_each(|end| end.quiet_since = 40 * ROUND);
        (node != 7).then_some(reply)
    };
    diagnosis = continued(diagnosis, 40..200, cut_later);
    assert_eq!(named(open(&diagnosis)), [(FindingKind::StalledLink, "node2 to node3".into())]);
}

#[test]
fn a_hang_does_not_clear_because_the_job_is_suspended() {
    let hung = |node| Some(stuck(node != 5));
    let suspended =
        watched(watched(fresh(), 0..180, hung), 180..300, |node| Some(frozen(178, stuck(node != 5))));
    assert_eq!(named(open(&suspended)), [(FindingKind::Hang, "node5".into())]);
    let [before] = &open(&suspended)[..] else { panic!() };
    let later = Finding { lost_seconds: Some(151.5), ..before.clone() };
    assert_eq!(open(&watched(suspended, 300..304, hung)), [later]);
}

#[test]
fn a_short_wait_is_no_hang_because_the_job_was_suspended_in_it() {
    let waiting = |node| Some(stuck(node != 5));
    let suspended =
        watched(watched(fresh(), 0..20, waiting), 20..300, |node| Some(frozen(18, stuck(node != 5))));
    assert_eq!(watched(suspended, 300..320, waiting).findings(), []);
}

/// A node, a number of milliseconds, and an ending.
type End = (u32, i64, fn(&mut Rank));

/// After 10 s of work, these ranks end so many milliseconds later, and the rest wait for 20 s.
fn ended(ends: &[End], notices: &[(u32, PodEnding)]) -> Vec<Finding> {
    let mut diagnosis = watched(fresh(), 0..20, |node| Some(sending(node, 390)));
    for (node, ending) in notices {
        diagnosis.absorb_notice(&Notice::Ended(source(*node), ending.clone()));
    }
    for round in 20..60 {
        diagnosis = continued(diagnosis, round..round + 1, |node| {
            let mut waiting = stuck(true);
            waiting.waits[0].since = 20 * ROUND;
            let end = ends.iter().map(|&(of, millis, how)| (of, 20 * ROUND + millis * 1_000_000, how));
            Some(match end.into_iter().find(|&(of, at, _)| of == node && at <= round * ROUND) {
                Some((_, at, how)) => after(
                    |rank| {
                        how({
                            rank.ended_at = Some(at);
                            rank
                        })
                    },
                    node,
                    waiting,
                ),
                None => waiting,
            })
        });
    }
    diagnosis.findings()
}

fn by_signal<const SIGNAL: u8>(rank: &mut Rank) {
    (rank.has_exited, rank.exit_signal) = (true, Some(SIGNAL));
}

/// Rank 5 ends first, and all the others so much later.
fn one_then_all(first: fn(&mut Rank), millis: i64, rest: fn(&mut Rank)) -> Vec<End> {
    (0..12).map(|node| if node == 5 { (node, 0, first) } else { (node, millis, rest) }).collect()
}

#[test]
fn the_first_rank_to_end_is_named_within_seconds_with_how_it_ended() {
    let fails: fn(&mut Rank) = |rank| exits(rank, 1);
    for (ends, notices, words) in [
        (vec![(5, 0, killed as fn(&mut Rank))], vec![], "it gave no exit status."),
        (one_then_all(by_signal::<11>, 400, fails), vec![], "it was killed by SIGSEGV. 11 others followed."),
        (
            one_then_all(by_signal::<9>, 50, by_signal::<15>),
            vec![],
            "it was killed by SIGKILL. 11 others followed.",
        ),
        (one_then_all(fails, 50, by_signal::<15>), vec![], "it exited with status 1. 11 others followed."),
        (
            one_then_all(|rank| exits(rank, 0), 900, fails),
            vec![],
            "it exited with status 0. 11 others followed.",
        ),
        (one_then_all(killed, 400, killed), vec![(5, PodEnding::OutOfMemory)], "(OOMKilled)."),
        (
            vec![(5, 0, killed)],
            vec![(5, PodEnding::Evicted("TerminationByKubelet".into()))],
            "evicted (TerminationByKubelet).",
        ),
        (vec![(5, 0, killed)], vec![(5, PodEnding::Cancelled)], "The pod was deleted, evicted or preempted."),
    ] {
        let findings = ended(&ends, &notices);
        assert!(findings[0].message.ends_with(words) && findings[0].detected_at <= time(32), "{findings:#?}");
        assert_eq!(named(findings), [(FindingKind::Crash, "node5".into())]);
    }
}

#[test]
fn a_job_that_ends_well_or_is_cancelled_as_a_whole_has_no_crash() {
    let all_cancelled = Vec::from_iter((0..12).map(|node| (node, PodEnding::Cancelled)));
    for (ends, notices) in [
        (one_then_all(|rank| exits(rank, 0), 3000, |rank| exits(rank, 0)), vec![]),
        (one_then_all(killed, 900, killed), vec![]),
        (one_then_all(by_signal::<15>, 900, by_signal::<15>), vec![]),
        (one_then_all(by_signal::<9>, 20, by_signal::<9>), vec![]),
        (one_then_all(|rank| exits(rank, 1), 8000, by_signal::<6>), all_cancelled),
    ] {
        assert_eq!(ended(&ends, &notices), []);
    }
}

#[test]
fn nobody_is_blamed_where_the_first_to_end_cannot_be_told() {
    let fails: fn(&mut Rank) = |rank| exits(rank, 1);
    assert_eq!(named(ended(&one_then_all(fails, 20, fails), &[])), [(FindingKind::Crash, String::new())]);
    let unheard = continued(watched(fresh(), 0..20, |node| Some(sending(node, 390))), 20..22, |node| {
        (node != 7).then(|| stuck(true))
    });
    let says =
        |node| (node != 7).then(|| if node == 6 { after(fails, node, stuck(true)) } else { stuck(true) });
    let findings = continued(unheard, 22..40, says).findings();
    assert!(findings[0].message.starts_with("Ranks ended after node7 had fallen silent"), "{findings:#?}");
    assert_eq!(named(findings), [(FindingKind::Crash, String::new())]);
}

#[test]
fn a_watchdog_that_ends_a_short_hang_makes_it_a_hang_and_no_crash() {
    let hung = watched(fresh(), 0..50, |node| Some(stuck(node != 5)));
    let says =
        |node| Some(if node == 0 { after(by_signal::<6>, node, stuck(false)) } else { stuck(node != 5) });
    let findings = continued(hung, 50..60, says).findings();
    assert!(
        findings[0].message.ends_with("never entered it. The job died while it waited."),
        "{findings:#?}"
    );
    assert_eq!(named(findings), [(FindingKind::Hang, "node5".into())]);
}

#[test]
fn so_it_does_if_the_waits_were_out_of_sight_before_the_end_unless_the_job_ran_on() {
    let says = |node| Some(if node == 0 { after(by_signal::<6>, node, stuck(false)) } else { stuck(false) });
    for (ran_on, expected) in [(false, (FindingKind::Hang, "node5")), (true, (FindingKind::Crash, "node0"))] {
        let hung = watched(fresh(), 0..50, |node| Some(stuck(node != 5)));
        let between =
            continued(hung, 50..62, |node| Some(if ran_on { sending(node, 390) } else { stuck(false) }));
        assert_eq!(named(continued(between, 62..72, says).findings()), [(expected.0, expected.1.into())]);
    }
}

#[test]
fn a_crash_costs_the_time_until_new_workers_finish_an_operation() {
    let running = watched(fresh(), 0..20, |node| Some(sending(node, 390)));
    let dies =
        |node| Some(after(if node == 5 { by_signal::<11> } else { by_signal::<15> }, node, stuck(false)));
    let again =
        |node| Some(Reply { roster: Some(vec![Rank { pid: 2, ..rank(node) }]), ..sending(node, 390) });
    let [crash] = &continued(continued(running, 20..80, dies), 80..100, again).findings()[..] else {
        panic!()
    };
    assert_eq!(
        (crash.kind, crash.until, crash.lost_seconds),
        (FindingKind::Crash, Some(time(80)), Some(30.0))
    );
}
