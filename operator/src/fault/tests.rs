use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use ncclscope_diagnosis::{FabricFinding, Impact};
use ncclscope_model::{Finding, FindingKind, Location, Place};
use ncclscope_protocol::observation::NicCounters;
use serde_json::json;

use super::history::{self, Faults, MAX_FAULTS, MAX_JOBS, Seen};
use super::*;
use crate::fabric::JobId;
use crate::fabric::fixtures::{Cluster, WELL};
use crate::nodes::Isolation;
use crate::placement::{Fabric, RememberedFault};
use crate::profile::Run;

const NONE: [&str; 0] = [];

/// Real diagnoses and the real view of the fabric, with the objects stored as the controller would store them.
struct Rig {
    cluster: Cluster,
    remembered: Vec<RememberedFault>,
    isolated: BTreeMap<String, Isolation>,
    leading_since: Timestamp,
    stored: Faults,
    writes: usize,
}

impl Rig {
    fn new() -> Self {
        let (remembered, isolated, leading_since, stored) = Default::default();
        Self { cluster: Cluster::believing(&[]), remembered, isolated, leading_since, stored, writes: 0 }
    }

    /// The links that `is_slow` names run at half their rate.
    fn run(&mut self, seconds: i64, is_slow: fn(u32, u32) -> bool) -> &mut Self {
        for _ in 0..seconds / 2 {
            self.cluster.run(2, &|_, from, to| if is_slow(from, to) { WELL / 2 } else { WELL });
            let findings = self.cluster.snapshot.findings.clone();
            self.look(&findings, self.cluster.now());
        }
        self
    }

    fn look(&mut self, findings: &[FabricFinding<JobId>], now: Timestamp) {
        let Self { remembered, isolated, leading_since, .. } = &*self;
        let (isolated, settings, leading_since) = (Some(isolated), &self.cluster.trust, *leading_since);
        let wanted = history::update(
            &self.stored,
            &Seen { findings, remembered, isolated, settings, leading_since, now },
        );
        self.stored.retain(|spec, _| wanted.contains_key(spec));
        for (spec, status) in wanted {
            if self.stored.get(&spec).is_none_or(|old| history::is_due(old, &status, now)) {
                self.stored.insert(spec, serde_json::from_str(&json!(status).to_string()).unwrap());
                self.writes += 1;
            }
        }
    }

    fn remember(&mut self, namespace: &str, source: &str, finding: Finding) {
        let (namespace, source, last_seen_at) = (namespace.into(), source.into(), self.cluster.now());
        self.remembered.push(RememberedFault {
            namespace,
            source,
            fabric: Fabric::Rdma,
            last_seen_at,
            finding,
        });
    }

    /// As in `node1 Active: a/train b/tune`.
    fn rows(&self) -> Vec<String> {
        let row = |(spec, status): (&Spec, &Status)| {
            let jobs = status.jobs.iter().map(|job| format!(" {}/{}", job.namespace, job.run.name));
            format!("{spec} {:?}:{}", status.state, String::from_iter(itertools::sorted(jobs)))
        };
        self.stored.iter().map(row).collect()
    }

    fn only(&self) -> &Status {
        assert_eq!(self.stored.len(), 1, "{:#?}", self.stored);
        self.stored.values().next().unwrap()
    }

    fn lost_gpu_seconds(&self) -> u64 {
        self.only().jobs.iter().filter_map(|job| job.lost_gpu_seconds).sum()
    }
}

fn healthy(_: u32, _: u32) -> bool {
    false
}

fn from_node1(from: u32, _: u32) -> bool {
    from == 1
}

fn slow_nic(node: &str, nic: &str) -> Finding {
    let at = Location::At(Place { node: node.into(), nics: vec![nic.into()], ..Place::default() });
    Finding::new(nic, FindingKind::SlowNode, at, Timestamp::UNIX_EPOCH)
}

#[test]
fn a_nic_keeps_its_evidence_and_adds_up_the_jobs_that_it_hit_one_after_another() {
    let mut rig = Rig::new();
    rig.cluster.counters = Some(|node, rounds| NicCounters {
        errors: Some(u64::from(node == 1) * 50 * rounds),
        ..Default::default()
    });
    rig.cluster.start("a/train", &[1, 2, 3]);
    assert_eq!(rig.run(20, healthy).rows(), NONE);
    assert_eq!(rig.run(120, from_node1).rows(), ["node1 (mlx5_0) Active: a/train"]);
    assert!(rig.writes <= 5, "{} writes", rig.writes);
    rig.cluster.end("a/train");
    assert_eq!(rig.run(1900, healthy).rows(), ["node1 (mlx5_0) Ended: a/train"]);

    rig.cluster.start("b/tune", &[1, 4, 5, 6]);
    rig.run(20, healthy).run(60, from_node1).cluster.end("b/tune");
    assert_eq!(rig.run(20, healthy).rows(), ["node1 (mlx5_0) Ended: a/train b/tune"]);
    // At half their speed, three GPUs for 120 s and four for 60 s.
    assert!((290..=302).contains(&rig.lost_gpu_seconds()), "{:#?}", rig.only());
    let Status { job_count, lost_gpu_hours, evidence, .. } = rig.only();
    assert_eq!((*job_count, *lost_gpu_hours, &*evidence[0].kind), (2, Some(0.08), "NIC"));

    rig.look(&[], rig.cluster.now() + SignedDuration::from_hours(7 * 24));
    assert_eq!(rig.rows(), NONE);
}

#[test]
fn a_fault_that_is_traced_further_takes_its_jobs_along_and_leaves_nobody_else_accused() {
    let mut rig = Rig::new();
    rig.cluster.start("a/train", &[1, 2, 3]);
    assert_eq!(rig.run(20, healthy).run(40, from_node1).rows(), ["node1↔node2 Active: a/train"]);
    rig.remember("a", "Job train", rig.cluster.finding("a/train"));
    rig.cluster.start("b/tune", &[1, 4, 5]);
    assert_eq!(rig.run(40, from_node1).rows(), ["node1 Active: a/train b/tune"]);
    rig.cluster.end("a/train").end("b/tune");
    assert_eq!(rig.run(20, healthy).rows(), ["node1 Suspect: a/train b/tune"]);
    rig.remembered.clear();
    assert_eq!(rig.run(2, healthy).rows(), ["node1 Ended: a/train b/tune"]);
}

#[test]
fn links_that_turn_out_to_share_a_switch_count_once_under_it() {
    let (mut rig, uplink) = (Rig::new(), |from, to| (from / 10 == 1) != (to / 10 == 1));
    rig.cluster.start("a/train", &[10, 11, 20, 21]).start("c/idle", &[22, 32]);
    assert_eq!(rig.run(20, healthy).run(40, uplink).rows().len(), 2);
    rig.cluster.start("b/tune", &[12, 13, 30, 31]);
    assert_eq!(rig.run(40, uplink).rows(), ["switch=leaf1 Active: a/train b/tune"]);
    assert!(rig.stored.keys().all(|spec| spec.object_name("ncclscope").starts_with("leaf1-")));
}

#[test]
fn a_new_leader_carries_on_and_counts_nothing_twice() {
    let mut rig = Rig::new();
    rig.cluster.start("a/train", &[1, 2, 3]);
    rig.run(20, healthy).run(60, from_node1).cluster.change_leader();
    rig.leading_since = rig.cluster.now() + SignedDuration::from_millis(1);
    for _ in 0..30 {
        assert_eq!(rig.run(2, from_node1).rows(), ["node1↔node2 Active: a/train"]);
    }
    rig.cluster.end("a/train");
    assert_eq!(rig.run(20, healthy).rows(), ["node1↔node2 Ended: a/train"]);
    assert!((172..=182).contains(&rig.lost_gpu_seconds()), "{:#?}", rig.only());
}

#[test]
fn a_job_that_is_hit_twice_is_one_job_with_both_losses() {
    let mut rig = Rig::new();
    rig.cluster.start("a/train", &[1, 2, 3]);
    rig.run(20, healthy).run(40, from_node1).run(660, healthy).run(40, from_node1).run(40, healthy);
    assert_eq!((rig.rows(), rig.only().job_count), (vec!["node1↔node2 Ended: a/train a/train".into()], 1));
    assert!((112..=124).contains(&rig.lost_gpu_seconds()), "{:#?}", rig.only());

    rig.cluster.trust = Cluster::believing(&["b"]).trust;
    assert_eq!(rig.run(2, healthy).rows(), NONE, "a namespace that is no longer believed leaves nothing");
}

#[test]
fn a_probes_finding_and_a_fenced_node_are_listed_for_as_long_as_they_hold() {
    let mut rig = Rig::new();
    rig.remember("checks", "NcclProbe nightly", slow_nic("node1", "mlx5_2"));
    rig.isolated.insert("node1".into(), Isolation::Marked);
    assert_eq!(rig.run(2, healthy).rows(), ["node1 (mlx5_2) Suspect:"]);
    let Status { found_by, node_state, .. } = rig.only();
    assert_eq!(
        (found_by.as_deref(), *node_state),
        (Some("NcclProbe checks/nightly"), Some(NodeState::Marked))
    );

    rig.isolated.insert("node1".into(), Isolation::Fenced("Three jobs crashed there.".into()));
    assert_eq!(rig.run(2, healthy).only().node_state, Some(NodeState::Fenced));
    rig.remembered.clear();
    assert_eq!(rig.run(2, healthy).rows(), ["node1 Suspect:"]);
    assert_eq!(rig.only().message, "Three jobs crashed there.");
    rig.isolated.clear();
    assert_eq!(rig.run(2, healthy).rows(), NONE);
}

#[test]
fn a_flood_of_findings_is_bounded_and_any_name_of_a_nic_gives_a_valid_object() {
    let job = |number: usize| {
        let run = Run { kind: "Job".into(), name: number.to_string(), uid: None, attempt: 0 };
        let impact = Impact { finding: "f".into(), gpus: 8, lost_gpu_seconds: Some(1e300), is_current: true };
        (JobId { namespace: "a".into(), run }, impact)
    };
    let found = |number: usize| FabricFinding {
        finding: slow_nic("-Node.1", &format!("{}{number}", "訓/".repeat(30))),
        is_rdma: true,
        jobs: (0..if number == 599 { 300 } else { 1 }).map(job).collect(),
    };
    let mut rig = Rig::new();
    rig.look(&Vec::from_iter((0..600).map(found)), Timestamp::UNIX_EPOCH);
    assert_eq!(rig.stored.values().map(|it| it.jobs.len()).max(), Some(MAX_JOBS));
    let names =
        std::collections::BTreeSet::from_iter(rig.stored.keys().map(|it| it.object_name("ncclscope")));
    assert_eq!(names.len(), MAX_FAULTS);
    assert!(names.iter().all(|name| name.strip_prefix("node-1-").is_some_and(|rest| rest.len() == 8)));
}
