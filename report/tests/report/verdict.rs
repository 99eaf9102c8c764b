//! The sentence at the top.

use ncclscope_model::CoverageGap;
use ncclscope_report::{Job, Reading, Report, SegmentKind};

use crate::{built, first_release, second};

#[test]
fn each_kind_of_finding_has_its_sentence() {
    let alone = |finding| Report { findings: vec![finding], ..first_release() }.verdict();
    assert_eq!(
        Vec::from_iter(first_release().findings.into_iter().map(alone)),
        [
            "Links that share switch=leaf-7 ran at 964 Mbit/s instead of 1.93 Gbit/s.",
            "Rank 1 on node1 was 250 ms late in every step, and held up the others for 60 s.",
            "The network of node2 ran at only 500 Mbit/s for 60 s.",
            "The job hung for 2 min, waiting for rank 2 on node2.",
            "Nothing moved on the link from node0 to node1 for 2 min.",
        ]
    );
}

#[test]
fn an_open_finding_leads_and_else_the_longest() {
    let mut report = first_release();
    assert!(report.verdict().ends_with("1.93 Gbit/s; there are 4 more findings."), "{}", report.verdict());
    report.findings.remove(0);
    assert!(report.verdict().starts_with("The job hung"), "{}", report.verdict());
}

#[test]
fn what_was_not_seen_is_never_called_healthy() {
    let healthy = Report { findings: Vec::new(), ..first_release() };
    assert_eq!(healthy.verdict(), "No slow link, straggler or hang was found.");
    let mut untimed = healthy.clone();
    untimed.links[1].bits_per_second = None;
    let undiagnosed = Report { job: Some(Job { are_findings_unknown: true, ..Job::default() }), ..healthy };
    for (report, words) in [
        (untimed, "some faults could not have been seen"),
        (undiagnosed, "does not say whether it was healthy"),
        (Report::default(), "nothing to judge"),
    ] {
        assert!(report.verdict().contains(words), "{}", report.verdict());
        assert!(report.to_html().contains(r#"id="verdict" class="unknown""#));
    }
}

#[test]
fn much_time_in_pauses_is_in_the_verdict_even_if_they_are_too_many_to_list() {
    let report = built(Report { ranks: 2, ..Report::default() }, 2000, |timeline_builder, i| {
        timeline_builder.note_operations(&second(i), f64::from(!(10..15).contains(&(i % 20))));
        timeline_builder.note(&second(i), Reading::step(0.5));
    });
    assert!(report.verdict().ends_with("but pauses took 25% of the job's time."), "{}", report.verdict());
    assert_eq!(report.notes, ["The job paused 100 times. Only the 48 longest pauses are segments."]);
}

#[test]
fn a_silence_at_the_end_is_a_shutdown_only_if_the_job_was_recorded_and_did_not_stand_still() {
    let ending = |reason: Option<&str>| {
        let gaps = Vec::from_iter(reason.map(|reason| CoverageGap::new(reason, "")));
        let report = built(Report::default().judged(gaps, true), 60, |timeline_builder, i| {
            timeline_builder.note_operations(&second(i), f64::from(i < 30));
        });
        report.segments.last().unwrap().kind
    };
    assert_eq!(
        [None, Some("switched_off"), Some(CoverageGap::STANDING_STILL)].map(ending),
        [SegmentKind::Shutdown, SegmentKind::Unrecorded, SegmentKind::Pause]
    );
}
