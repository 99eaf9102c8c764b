//! A job is healthy only if it was seen whole.

use ncclscope_diagnosis::Diagnosis;
use ncclscope_model::{FindingState, Health, Snapshot};
use ncclscope_protocol::observation::AgentTotals;
use ncclscope_protocol::{BlindSpot, Reply};

use crate::ring::{continued, fresh, gone, sending, stuck, time, watched};

fn working(node: u32) -> Option<Reply> {
    Some(sending(node, 390))
}

fn blind(reason: BlindSpot, mut reply: Reply) -> Option<Reply> {
    reply.blind_spots.insert(reason);
    Some(reply)
}

/// Were it to end now: its health, and the reasons of its gaps.
fn at_its_end(diagnosis: &Diagnosis) -> (Health, String) {
    let snapshot = Snapshot { ended_at: Some(time(0)), ..diagnosis.snapshot() };
    (snapshot.health(), Vec::from_iter(snapshot.counted_gaps().map(|gap| gap.reason.as_str())).join(" "))
}

fn unknown(reason: &str) -> (Health, String) {
    (Health::Unknown, reason.into())
}

#[test]
fn a_job_is_healthy_if_all_of_it_was_seen_and_otherwise_unknown_with_the_reason() {
    let seen = |says: &dyn Fn(u32) -> Option<Reply>| at_its_end(&watched(fresh(), 0..60, says));
    assert_eq!(seen(&working), (Health::Healthy, String::new()));
    assert_eq!(seen(&|node| blind(BlindSpot::SmallShm, sending(node, 390))), unknown("small_shm"));
    assert_eq!(seen(&|node| working(node).filter(|_| node != 5)), unknown("agents_silent"));
    let without_ranks = || Some(Reply { roster: Some(Vec::new()), ..Reply::default() });
    assert_eq!(seen(&|_| without_ranks()), unknown("no_ranks"));
    assert_eq!(
        seen(&|node| if node < 6 { working(node) } else { without_ranks() }),
        unknown("ranks_missing")
    );
    let totals = AgentTotals { records: 100, lost_records: 300, ..AgentTotals::default() };
    assert_eq!(seen(&|node| Some(Reply { totals, ..sending(node, 390) })), unknown("records_lost"));
}

#[test]
fn a_long_silence_counts_against_a_finished_job_and_not_against_one_that_runs_well_again() {
    let silent = watched(fresh(), 0..60, |node| working(node).filter(|_| node != 5));
    let heard = continued(silent, 60..120, working);
    assert_eq!((heard.snapshot().health(), at_its_end(&heard)), (Health::Healthy, unknown("agents_silent")));
    assert_eq!(at_its_end(&continued(heard, 120..1000, working)).0, Health::Healthy);
}

#[test]
fn a_job_that_is_killed_ten_seconds_into_a_hang_is_unknown_and_one_that_goes_on_is_healthy() {
    let waiting = || continued(watched(fresh(), 0..20, working), 20..40, |node| Some(stuck(node != 5)));
    let killed = continued(waiting(), 40..80, |node| Some(gone(node, true)));
    assert_eq!(at_its_end(&killed), unknown("standing_still"));
    assert_eq!(at_its_end(&continued(waiting(), 40..42, working)).0, Health::Healthy);
}

#[test]
fn a_hang_clears_when_an_operation_finishes_and_not_when_its_ranks_are_killed_or_abort() {
    let hung = || watched(fresh(), 0..180, |node| Some(stuck(node != 5)));
    for has_exited in [true, false] {
        let [hang] = &continued(hung(), 180..182, |node| Some(gone(node, has_exited))).findings()[..] else {
            panic!()
        };
        assert_eq!(hang.until, None);
        assert!((89.0..=91.0).contains(&hang.lost_seconds.unwrap()), "{hang:?}");
    }
    assert_eq!(continued(hung(), 180..182, working).findings()[0].state(false), FindingState::Cleared);
}

#[test]
fn a_finding_whose_recording_is_switched_off_is_closed_and_its_job_is_unknown() {
    let slow = watched(fresh(), 0..60, |node| Some(sending(node, if node == 2 { 100 } else { 390 })));
    assert_eq!(slow.snapshot().health(), Health::Faulty);
    let off = |_| blind(BlindSpot::SwitchedOff, Reply { roster: Some(Vec::new()), ..Reply::default() });
    let snapshot = continued(slow, 60..70, off).snapshot();
    assert_eq!(
        (snapshot.findings[0].state(false), snapshot.health()),
        (FindingState::CutShort, Health::Unknown)
    );
    assert_eq!(snapshot.open_findings().count(), 0);
}
