use std::sync::Arc;
use std::time::Duration;

use ncclscope_model::{Details, Finding, Link, Links, Location, Place, Snapshot};
use serde_json::{Value, json};

use super::*;
use crate::fixtures::{NAMESPACE, RawPod, at, gpu_pod, profile, shared, slow_link};
use crate::profile::Truth;
use ncclscope_collector::{AgentState, JobState};

/// A profile, with one job whose pods are as a test leaves them.
struct Scene {
    profile: Profile,
    pods: Vec<RawPod>,
    job_state: Option<JobState>,
}

fn worker(name: &str) -> RawPod {
    gpu_pod(name).owner("Job", "llama").admitted(json!({})).running()
}

fn scene(spec: Value, findings: Vec<Finding>) -> Scene {
    let agents = [("uid-a".into(), AgentState::Reporting)].into();
    let snapshot = Snapshot { began_at: at(0), ranks: 4, nodes: 4, findings, ..Snapshot::default() };
    let job_state = JobState { snapshot, agents, ..JobState::default() };
    Scene {
        profile: Arc::unwrap_or_clone(profile("all", spec)),
        pods: vec![worker("a")],
        job_state: Some(job_state),
    }
}

fn with(findings: Vec<Finding>) -> Scene {
    scene(json!({}), findings)
}

fn closed(finding: Finding) -> Finding {
    Finding { until: Some(at(50)), ..finding }
}

impl Scene {
    fn after(mut self, stored: &Status) -> Self {
        self.profile.status = serde_json::from_value(json!(stored)).unwrap();
        self
    }

    fn status(&self, now: i64) -> Status {
        let profiles = [Arc::new(self.profile.clone())];
        let pods: Vec<_> = self.pods.iter().map(RawPod::view).collect();
        let job_state =
            self.job_state.clone().map(|job_state| (Run::of(&worker("a").view()), Arc::new(job_state)));
        let (job_index, job_states) = (JobIndex::of(&profiles, &pods), job_state.into_iter().collect());
        let mut job_records = JobRecords::restore(&profiles, Vec::new());
        job_records.update(&profiles, &job_index, &job_states, at(now));
        let seen = Seen {
            namespace: NAMESPACE,
            job_index: &job_index,
            job_records: &job_records,
            job_states: &job_states,
            failures: &Failures::default(),
            scrapes: None,
            is_excluded: false,
            is_opted_out: false,
            webhook_problem: None,
            image: &crate::fixtures::injector().image,
            allowed_networks: AllowedNetworks::default(),
            node_access: NodeAccess::NotAllowed,
        };
        describe(&self.profile, &seen, at(now))
    }
}

fn condition<'a>(status: &'a Status, name: &str) -> (Truth, &'a str) {
    let condition = status.conditions.iter().find(|condition| condition.r#type == name).unwrap();
    (condition.status, &condition.reason)
}

fn ids(findings: &[JobFinding]) -> Vec<&str> {
    findings.iter().map(|listed| listed.finding.id.as_str()).collect()
}

#[test]
fn a_slow_link_degrades_the_profile_and_leaves_it_ready() {
    let status =
        with(vec![closed(slow_link(0, 1, 10)), slow_link(1, 2, 1500), slow_link(3, 0, 958)]).status(60);
    assert_eq!(condition(&status, "Ready"), (Truth::True, "Injecting"));
    assert_eq!(condition(&status, "Degraded"), (Truth::True, "SlowLink"));
    assert_eq!(status.worst_link.as_deref(), Some("node3→node0 958 Mbit/s of 2 Gbit/s"));
    assert_eq!(ids(&status.degraded_links), ["slow-3-0", "slow-1-2"]);
    assert_eq!(ids(&status.findings), ["slow-3-0", "slow-1-2", "slow-0-1"]);
    assert_eq!(status.totals, Some(Totals { jobs: 1, degraded_links: 2, open_findings: 2 }));
}

#[test]
fn a_job_that_sends_no_data_is_not_called_healthy() {
    assert_eq!(condition(&with(vec![]).status(60), "Degraded"), (Truth::False, "NoFindings"));
    let silent = Scene { job_state: Some(JobState::default()), ..with(vec![]) };
    assert_eq!(condition(&silent.status(60), "Degraded"), (Truth::Unknown, "NoData"));
    let mut half_silent = with(vec![]);
    half_silent.pods.push(worker("cut"));
    half_silent.job_state.as_mut().unwrap().agents.insert("uid-cut".into(), AgentState::Unreachable);
    assert_eq!(condition(&half_silent.status(60), "Degraded"), (Truth::Unknown, "NoData"));
}

#[test]
fn a_job_that_is_switched_off_is_not_called_healthy() {
    for (mode, gap) in [("Off", "Off"), ("Active", "SwitchedOff")] {
        let mut scene = scene(json!({"mode": mode}), vec![]);
        let stopped =
            AgentState::Blind { reason: ncclscope_protocol::BlindSpot::SwitchedOff, has_ranks: true };
        scene.job_state.as_mut().unwrap().agents.insert("uid-a".into(), stopped);
        let status = scene.status(60);
        assert_eq!(condition(&status, "Degraded"), (Truth::Unknown, "NoData"));
        assert_eq!(status.pods.unwrap().gaps[0].reason, gap);
    }
}

#[test]
fn a_finished_jobs_slow_link_stays_as_evidence_but_is_no_longer_open() {
    let stored = with(vec![slow_link(3, 0, 958)]).status(60);
    let status = Scene { pods: vec![], job_state: None, ..with(vec![]) }.after(&stored).status(70);
    assert_eq!(status.findings, [JobFinding { job_has_finished: true, ..stored.findings[0].clone() }]);
    assert_eq!((ids(&status.degraded_links), &status.worst_link), (vec![], &None));
    assert_eq!(status.totals, Some(Totals { jobs: 1, degraded_links: 0, open_findings: 0 }));
    assert_eq!((status.jobs[0].phase, status.jobs[0].ranks), (Phase::Finished, 4));
    assert_eq!(condition(&status, "Degraded"), (Truth::False, "NoRunningJobs"));
}

#[test]
fn a_pod_with_an_unrecorded_process_has_its_agents_reason() {
    let mut scene = with(vec![]);
    let blind = AgentState::Blind { reason: ncclscope_protocol::BlindSpot::NcclTooOld, has_ranks: false };
    scene.job_state.as_mut().unwrap().agents.insert("uid-old".into(), blind);
    scene.pods.push(worker("old"));
    let pods = scene.status(60).pods.unwrap();
    assert_eq!((pods.reporting, &*pods.gaps[0].reason, &*pods.gaps[0].example), (1, "NcclTooOld", "old"));
    assert!(pods.gaps[0].message.contains("2.27 or later"));
}

#[test]
fn each_pod_that_is_not_reporting_has_a_reason() {
    let mut scene = with(vec![]);
    let contacts = &mut scene.job_state.as_mut().unwrap().agents;
    contacts.extend([("uid-idle".into(), AgentState::Idle), ("uid-cut".into(), AgentState::Unreachable)]);
    contacts.insert("uid-dropped".into(), AgentState::Blocked);
    let waiting = |pod, container, reason| {
        let statuses = json!([{"name": container, "state": {"waiting": {"reason": reason}}}]);
        worker(pod).with("/status/initContainerStatuses", statuses)
    };
    scene.pods.extend([
        worker("idle"),
        worker("cut"),
        worker("dropped"),
        waiting("crashed", "ncclscope-agent", "CrashLoopBackOff"),
        waiting("unpulled", "ncclscope-install", "ErrImagePull").with("/status/phase", json!("Pending")),
        worker("queued").with("/status", json!({"phase": "Pending"})),
        worker("done").finished(5),
        gpu_pod("old").with("/metadata/creationTimestamp", json!(at(-5))),
        gpu_pod("missed-2"),
        gpu_pod("missed-1"),
        gpu_pod("own")
            .with("/spec/containers/0/env", json!([{"name": "NCCL_PROFILER_PLUGIN", "value": "x"}])),
        gpu_pod("out").label("ncclscope.dev/inject", "false"),
    ]);
    let pods = scene.status(60).pods.unwrap();
    assert_eq!((pods.matched, pods.injected, pods.reporting), (11, 7, 1));
    let gaps: Vec<_> = pods.gaps.iter().map(|gap| (&*gap.reason, gap.count, &*gap.example)).collect();
    let expected = [
        ("ImagePullFailed", 1, "unpulled"),
        ("OtherProfiler", 1, "own"),
        ("StartedBeforeProfile", 1, "old"),
        ("MissedByWebhook", 2, "missed-1"),
        ("Starting", 1, "queued"),
        ("AgentCrashed", 1, "crashed"),
        ("NetworkBlocked", 1, "dropped"),
        ("AgentUnreachable", 1, "cut"),
        ("NcclNotStarted", 1, "idle"),
    ];
    assert_eq!(gaps, expected);
}

#[test]
fn a_job_that_has_comma_says_so_whichever_profiler_is_loaded() {
    let mut scene = with(vec![]);
    assert!(scene.status(60).conditions.iter().all(|it| it.r#type != "ProfilerConflict"));
    scene.pods = vec![worker("a").annotation("ncclscope.dev/other-profiler", "CoMMA")];
    assert_eq!(condition(&scene.status(60), "ProfilerConflict"), (Truth::True, "CoMMA"));
    scene.job_state.as_mut().unwrap().agents.insert("uid-a".into(), AgentState::Idle);
    assert_eq!(scene.status(60).pods.unwrap().gaps[0].reason, "CoMMAMayBeLoaded");
}

#[test]
fn an_invalid_spec_stalls_the_profile_but_running_jobs_are_still_followed() {
    let spec = json!({"agent": {"resources": {"limits": {"memory": "128m"}}}});
    let status = scene(spec, vec![slow_link(3, 0, 958)]).status(60);
    assert_eq!(condition(&status, "Ready"), (Truth::False, "InvalidSpec"));
    assert_eq!(condition(&status, "Stalled"), (Truth::True, "InvalidSpec"));
    assert_eq!(ids(&status.degraded_links), ["slow-3-0"]);
}

#[test]
fn lists_are_capped_and_totals_are_not() {
    let text = || "é".repeat(512);
    let long = |n| Finding {
        message: text().repeat(9),
        remedy: text().repeat(9),
        location: Location::Shared {
            name: text(),
            from: Place::default(),
            to: Place { gpu: Some(text()), nics: vec![text(); 32], ..Place::default() },
        },
        ..slow_link(n, n + 1, 1500 - u64::from(n))
    };
    let mut scene = with((0..500).map(long).collect());
    scene.pods.extend((0..99).map(|n| gpu_pod(&format!("bare-{n}")).admitted(json!({})).running()));
    let status = scene.status(60);
    assert_eq!((status.jobs.len(), status.findings.len(), status.degraded_links.len()), (50, 50, 20));
    assert_eq!(status.totals, Some(Totals { jobs: 100, degraded_links: 500, open_findings: 500 }));
    assert_eq!(status.jobs[0].run.name, "llama");
    assert!(json!(status).to_string().len() < 256 * 1024);
}

#[test]
fn news_is_written_at_once_figures_seldom_and_no_change_never() {
    let stored = with(vec![slow_link(3, 0, 958), slow_link(1, 2, 1000)]).status(60);
    let due = |findings, age: i64| {
        pacing::is_due(
            &stored,
            &with(findings).after(&stored).status(60 + age),
            Some((&stored, Duration::from_secs(age as u64))),
        )
    };
    assert!(!due(vec![slow_link(3, 0, 958), slow_link(1, 2, 1000)], 3600));
    assert!(!due(vec![slow_link(3, 0, 1100), slow_link(1, 2, 900)], 29));
    assert!(due(vec![slow_link(3, 0, 1100), slow_link(1, 2, 900)], 30));
    assert!(due(vec![closed(slow_link(3, 0, 958)), slow_link(1, 2, 1000)], 1));
    assert!(due(vec![slow_link(3, 0, 958), slow_link(1, 2, 1000), slow_link(2, 3, 1000)], 1));
}

#[test]
fn findings_that_trade_places_in_a_full_list_are_no_news() {
    for count in [30, 80] {
        let links = |rate: fn(u64) -> u64| (0..count).map(|n| slow_link(n, n + 1, rate(n.into()))).collect();
        let stored = with(links(|n| 100 + 20 * n)).status(60);
        let scene = with(links(|n| 1700 - 20 * n)).after(&stored);
        let current = scene.status(65);
        assert_ne!(ids(&current.degraded_links), ids(&stored.degraded_links));
        assert!(!pacing::is_due(&stored, &current, Some((&stored, Duration::from_secs(29)))));
        assert!(events::announce(&scene.profile, &current, &[]).is_empty());
    }
}

#[test]
fn a_write_that_did_not_stay_is_not_repeated_each_second() {
    let current = with(vec![]).status(60);
    let due = |age| pacing::is_due(&Status::default(), &current, Some((&current, Duration::from_secs(age))));
    assert_eq!([due(9), due(10)], [false, true]);
}

#[test]
fn the_worst_link_names_what_it_shares_with_others() {
    let status = with(vec![shared("switch=leaf-7", slow_link(3, 0, 958))]).status(60);
    assert_eq!(status.worst_link.as_deref(), Some("switch=leaf-7: node3→node0 958 Mbit/s of 2 Gbit/s"));
}

#[test]
fn a_jobs_notes_and_unmeasured_links_are_capped_figures_that_outlive_it() {
    let link = |bits_per_second| Link { bytes: 1, bits_per_second, ..Link::default() };
    let mut scene = with(vec![]);
    let before = scene.status(60);
    let links = Links::new(vec![link(None), link(Some(1)), link(None)]);
    let details = Details { links, notes: vec!["é".repeat(9000); 9], ..Details::default() };
    scene.job_state.as_mut().unwrap().snapshot.details = Arc::new(details);
    let stored = scene.status(60);
    let coverage = &stored.jobs[0].coverage;
    assert_eq!((coverage.links, coverage.unmeasured_links), (3, 2));
    assert_eq!(coverage.notes, vec!["é".repeat(256); 4]);
    assert!(!pacing::is_due(&before, &stored, Some((&before, Duration::from_secs(29)))));
    let finished =
        Scene { pods: vec![], job_state: Some(JobState::default()), ..scene }.after(&stored).status(70);
    assert_eq!(&finished.jobs[0].coverage, coverage);
}

#[test]
fn rates_that_need_nodes_we_may_not_read_are_said_not_to_apply() {
    let status = |selector| {
        let expected = json!([{"nodeSelector": selector, "ratePerGPU": "400G"}]);
        scene(json!({"detection": {"links": {"expected": expected}}}), vec![]).status(60)
    };
    assert_eq!(condition(&status(json!({})), "RatesApplied"), (Truth::True, "Applied"));
    let selective = status(json!({"matchLabels": {"pool": "new"}}));
    assert_eq!(condition(&selective, "RatesApplied"), (Truth::False, "NodesNotAllowed"));
    assert_eq!(condition(&selective, "Ready").0, Truth::True);
}

#[test]
fn a_finding_is_announced_once_as_it_opens_and_once_as_it_closes() {
    let mut stored = Status::default();
    let mut announced = |finding| {
        let scene = with(vec![finding]).after(&stored);
        stored = scene.status(60);
        let events = events::announce(&scene.profile, &stored, &[]);
        events.into_iter().map(|(_, event)| event.note.unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(announced(slow_link(3, 0, 958)), ["Job llama: it runs at 958 Mbit/s"]);
    assert!(announced(slow_link(3, 0, 900)).is_empty());
    assert_eq!(announced(closed(slow_link(3, 0, 900))), ["Job llama: the SlowLink at node3→node0 is closed"]);
    assert!(announced(closed(slow_link(3, 0, 900))).is_empty());
}
