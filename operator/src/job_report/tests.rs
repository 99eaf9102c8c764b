//! From a collector's snapshots, through the records, to the report.

use ncclscope_collector::JobState;
use ncclscope_model::{Details, EvidenceItem, Finding, FindingKind, Health, Location, Place, Snapshot};
use ncclscope_report::Report;
use serde_json::json;

use super::assemble::{Found, reports};
use super::*;
use crate::fixtures::{at, gpu_pod, profile};
use crate::job_index::JobIndex;
use crate::job_records::{JobRecords, KeptDetails, Record};
use crate::profile::{Phase, Run};

const IN_FULL: &str = "ranks 0, 2: waiting";

fn run(kind: &str, uid: &str, attempt: u32) -> Run {
    Run { kind: kind.into(), name: "llama".into(), uid: Some(uid.into()), attempt }
}

fn working(node: &str) -> Snapshot {
    let place = |rank| Place { rank: Some(rank), node: node.into(), ..Place::default() };
    let details = Details { places: (0..3).map(place).collect(), ..Details::default() };
    Snapshot { began_at: at(0), ranks: 3, operations: 100, details: details.into(), ..Snapshot::default() }
}

fn hung() -> Snapshot {
    let hang = Finding {
        evidence: vec![EvidenceItem::new("Stack", "Rank 1", &["load (data.py:7)".into()])],
        ..Finding::new("hang", FindingKind::Hang, Location::Job, at(1))
    };
    let (whereabouts, full_whereabouts) = (vec!["in brief".into()], [IN_FULL.into()].into());
    Snapshot { findings: vec![hang], whereabouts, full_whereabouts, ..working("old-node") }
}

/// As it is stored after a snapshot for each second. With `None`, the job's pods are gone.
fn stored(snapshots: &[Option<Snapshot>]) -> Record {
    let (profiles, mut records) = ([profile("all", json!({}))], JobRecords::default());
    let pod = gpu_pod("p").owner("Job", "llama").admitted(json!({})).running().view();
    for (second, snapshot) in (1..).zip(snapshots) {
        let pods = Vec::from_iter(snapshot.iter().map(|_| pod.clone()));
        let state = |snapshot| (Run::of(&pod), Arc::new(JobState { snapshot, ..JobState::default() }));
        let states = snapshot.clone().map(state).into_iter().collect();
        records.update(&profiles, &JobIndex::of(&profiles, &pods), &states, at(second));
    }
    let (run, record) = records.into_all().pop_first().unwrap();
    let mut read = Record::from_text(&record.to_text(&run), "uid-all").unwrap().1;
    read.details = record.details.and_then(|it| it.compressed()).map(KeptDetails::Compressed);
    read
}

fn incident() -> Record {
    let ending = Snapshot { details: Arc::default(), full_whereabouts: ["exited".into()].into(), ..hung() };
    stored(&[Some(working("old-node")), Some(hung()), Some(ending), None])
}

fn healthy() -> Record {
    stored(&[Some(working("new-node"))])
}

fn llama() -> Wanted {
    Wanted { namespace: "team".into(), name: "llama".into(), ..Wanted::default() }
}

fn report(wanted: &Wanted, stored: Vec<(Run, Record)>, now: i64) -> Result<Report> {
    Ok(reports(wanted, Found { stored, names: vec!["mistral".into()], ..Found::default() }, at(now))?.report)
}

#[test]
fn a_hangs_stack_and_each_ranks_place_and_whereabouts_outlive_the_pods() {
    let report = report(&llama(), vec![(run("Job", "a", 0), incident())], 9000).unwrap();
    assert_eq!((report.health, &report.findings), (Some(Health::Faulty), &hung().findings));
    assert_eq!((&report.places, &*report.whereabouts["hang"][0]), (&hung().details.places, IN_FULL));
    let page = report.to_html();
    assert!(
        page.contains("load (data.py:7)") && page.contains(IN_FULL) && page.contains("until the job ended")
    );
}

#[test]
fn a_restarted_job_has_its_earlier_findings_and_each_attempt_its_own_ranks() {
    let both = || vec![(run("Job", "a", 0), incident()), (run("Job", "a", 1), healthy())];
    let latest = report(&llama(), both(), 10).unwrap();
    let [hang] = &latest.findings[..] else { panic!("{latest:?}") };
    assert_eq!((hang.stacks(), hang.until, hang.is_end_unseen), (1, Some(at(4)), true));
    assert_eq!((latest.health, &*latest.places[0].node), (Some(Health::Healthy), "new-node"));
    assert!(latest.to_html().contains(IN_FULL) && latest.notes[0].ends_with("its number: 0."));
    let first = report(&Wanted { attempt: Some(0), ..llama() }, both(), 10).unwrap();
    assert_eq!((first.health, &*first.places[0].node), (Some(Health::Faulty), "old-node"));
}

#[test]
fn a_job_that_was_created_again_takes_no_finding_from_its_namesake_but_leads_to_it() {
    let both = || vec![(run("Job", "old-uid", 3), incident()), (run("Job", "new-uid", 0), healthy())];
    let latest = report(&llama(), both(), 10).unwrap();
    assert!(latest.findings.is_empty() && latest.notes[0].ends_with("its UID: old-uid."), "{latest:?}");
    assert_eq!(report(&Wanted { uid: Some("old".into()), ..llama() }, both(), 10).unwrap().findings.len(), 1);
}

#[test]
fn a_running_job_whose_record_has_gone_stale_is_not_called_healthy() {
    let health = |now| report(&llama(), vec![(run("Job", "a", 0), healthy())], now).unwrap().health;
    assert_eq!([health(700), health(1000)], [Some(Health::Healthy), Some(Health::Unknown)]);
}

#[test]
fn a_record_with_no_details_or_with_damaged_ones_still_gives_its_findings() {
    for (details, note) in
        [(None, "No charts"), (Some(KeptDetails::Compressed([1, 2].into())), "cannot be read")]
    {
        let mut record = incident();
        record.details = details;
        let report = report(&llama(), vec![(run("Job", "a", 0), record)], 10).unwrap();
        assert_eq!((report.findings[0].stacks(), &*report.whereabouts["hang"][0]), (1, "in brief"));
        assert!(report.notes[0].contains(note), "{:?}", report.notes);
    }
}

#[test]
fn a_status_is_fresher_than_a_record_but_takes_no_stack_from_it() {
    let (run, mut profile) = (run("Job", "a", 0), Arc::unwrap_or_clone(profile("all", json!({}))));
    let mut listed = json!(Finding { until: Some(at(8)), evidence: Vec::new(), ..hung().findings.remove(0) });
    listed["job"] = json!(run);
    profile.status.findings = vec![serde_json::from_value(listed).unwrap()];
    let record = stored(&[Some(hung())]);
    assert_eq!(record.phase, Phase::Running);
    let found = Found { profiles: vec![profile.into()], stored: vec![(run, record)], ..Found::default() };
    let hang = reports(&llama(), found, at(10)).unwrap().report.findings.remove(0);
    assert_eq!((hang.until, hang.stacks()), (Some(at(8)), 1));
}

#[test]
fn a_job_that_cannot_be_told_is_answered_with_what_there_is() {
    let all = || vec![(run("Job", "a", 0), healthy()), (run("RayJob", "b", 2), healthy())];
    let of_kind = |kind: &str| Wanted { kind: Some(kind.into()), ..llama() };
    for (wanted, answer) in [
        (Wanted { name: "lama".into(), ..llama() }, "These are: mistral"),
        (llama(), "write KIND/llama, with one of these kinds: RayJob, Job"),
        (of_kind("pod"), "kinds: RayJob, Job"),
        (Wanted { uid: Some("b".into()), ..of_kind("jobs.batch") }, "has that UID. On record are: a"),
        (Wanted { attempt: Some(0), ..of_kind("rayjob") }, "no such attempt. On record are: 2"),
    ] {
        let said = report(&wanted, all(), 10).unwrap_err().to_string();
        assert!(said.ends_with(answer), "{said}");
    }
}
