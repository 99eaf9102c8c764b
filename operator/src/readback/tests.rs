use std::sync::Arc;

use ncclscope_model::FindingKind;
use ncclscope_prometheus::Series;
use serde_json::{Value, json};

use super::external_profiler::Readings;
use super::queries::Facts;
use super::scrapes::ScrapedTargets;
use super::*;
use crate::fixtures::{RawPod, at, gpu_pod, profile};
use crate::profile::Scrape;
use ncclscope_collector::JobState;

/// With the default intervals.
const GRACE: i64 = 150;

struct Scene {
    judge: Evaluator,
    spec: Value,
    pods: Vec<RawPod>,
    route: DiscoveryMethod,
}

fn series(labels: &[(&str, &str)], value: f64) -> Series {
    Series {
        labels: labels.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        samples: vec![(0.0, value)],
    }
}

/// Each is a pod, a fact and its value. The operator is the pod with no name.
fn sighted(facts: &[(&str, &str, f64)]) -> Answers {
    let all: Vec<_> =
        facts.iter().map(|&(pod, fact, value)| series(&[("pod", pod), ("fact", fact)], value)).collect();
    Ok(Facts { agents: ScrapedTargets::of(&all), ..Facts::default() })
}

fn well(pod: &str) -> Vec<(&str, &str, f64)> {
    vec![(pod, "up", 1.0), (pod, "labelled", 1.0), (pod, "copies", 1.0), ("", "copies", 1.0)]
}

/// Inspector's series for GPU0 of hosts p0, p1 and so on, in milliseconds.
fn inspected(collective: &str, ranks: usize, milliseconds: &[f64]) -> Vec<Series> {
    let one = |(host, time): (usize, &f64)| {
        let (host, ranks) = (format!("p{host}"), ranks.to_string());
        let labels = [
            ("node", &*host),
            ("gpu", "GPU0"),
            ("nranks", &ranks),
            ("collective", collective),
            ("message_size", "8-9MB"),
        ];
        series(&labels, time * 1e3)
    };
    milliseconds.iter().enumerate().map(one).collect()
}

fn keeping(plugin: &str, pod: &str) -> RawPod {
    let env = json!([{"name": "NCCL_PROFILER_PLUGIN", "value": plugin}]);
    gpu_pod(pod).owner("Job", "llama").with("/spec/containers/0/env", env).admitted(json!({})).running()
}

impl Scene {
    fn of(pods: Vec<RawPod>) -> Self {
        Self {
            judge: Evaluator::new(Period::seconds(30)),
            spec: json!({}),
            pods,
            route: DiscoveryMethod::Discovery,
        }
    }

    fn agents(names: &[&str]) -> Self {
        Self::of(
            names
                .iter()
                .map(|name| gpu_pod(name).owner("Job", "llama").admitted(json!({})).running())
                .collect(),
        )
    }

    fn external_profilers() -> Self {
        Self::of((0..4).map(|n| keeping("/opt/libnccl-profiler-inspector.so", &format!("p{n}"))).collect())
    }

    fn step(&mut self, news: Option<&Answers>, now: i64) -> (Scrape, Option<String>, Option<Arc<JobState>>) {
        let (profiles, pods) =
            ([profile("all", self.spec.clone())], Vec::from_iter(self.pods.iter().map(RawPod::view)));
        let job_states = self.judge.weigh(
            news,
            &JobIndex::of(&profiles, &pods),
            &JobRecords::default(),
            |_, _| self.route,
            at(now),
        );
        let verdict = self.judge.verdicts.values().next().unwrap();
        (verdict.scrape(), verdict.cause().map(|(reason, _)| reason), job_states.into_values().next())
    }

    fn read(&mut self, inspector: Vec<Series>, mosaic: Vec<Series>, now: i64) -> Arc<JobState> {
        let external_profilers =
            [(Run::of(&self.pods[0].view()), Ok(Readings::of(inspector, mosaic)))].into();
        self.step(Some(&Ok(Facts { external_profilers, ..Facts::default() })), now).2.unwrap()
    }

    /// A dump in which the figures have all moved a little.
    fn dump(&mut self, milliseconds: [f64; 4], now: i64) -> Arc<JobState> {
        self.read(
            inspected("AllReduce", 4, &milliseconds.map(|time| time + now as f64 / 1e3)),
            Vec::new(),
            now,
        )
    }
}

#[test]
fn each_way_of_not_being_scraped_has_its_cause() {
    let (labelled, unlabelled) = (
        DiscoveryMethod::PodMonitor { is_labelled: true },
        DiscoveryMethod::PodMonitor { is_labelled: false },
    );
    let agent = [("a", "labelled", 1.0), ("a", "copies", 1.0)];
    for (facts, route, scrape, reason) in [
        (well("a"), labelled, Scrape::Up, None),
        (well("other"), DiscoveryMethod::Discovery, Scrape::Missing, Some("NotDiscovered")),
        (vec![], unlabelled, Scrape::Missing, Some("MonitorUnlabelled")),
        (vec![], labelled, Scrape::Missing, Some("MonitorIgnored")),
        (vec![], DiscoveryMethod::PodMonitoring, Scrape::Missing, Some("PodMonitoringIgnored")),
        (vec![("a", "up", 0.0)], labelled, Scrape::Down, Some("TargetDown")),
        (vec![("a", "up", 1.0)], labelled, Scrape::Missing, Some("SeriesDropped")),
        (vec![("a", "copies", 1.0)], labelled, Scrape::Missing, Some("LabelsMissing")),
        (
            [well("a"), vec![("a", "copies", 2.0)]].concat(),
            labelled,
            Scrape::Duplicated,
            Some("ScrapedTwice"),
        ),
        (agent.into(), labelled, Scrape::Partial, Some("OperatorNotScraped")),
        (
            [&agent[..], &[("", "displaced", 1.0)]].concat(),
            labelled,
            Scrape::Partial,
            Some("OperatorLabelsReplaced"),
        ),
    ] {
        let (said, cause, _) = Scene { route, ..Scene::agents(&["a"]) }.step(Some(&sighted(&facts)), GRACE);
        assert_eq!((said, cause.as_deref()), (scrape, reason), "{facts:?}");
    }
}

#[test]
fn a_new_pod_is_given_time_and_one_failed_scrape_is_no_news() {
    let mut scene = Scene::agents(&["a"]);
    assert_eq!(scene.step(None, 0).0, Scrape::Pending);
    assert_eq!(scene.step(Some(&sighted(&[])), GRACE - 1).0, Scrape::Pending);
    assert_eq!(scene.step(Some(&sighted(&well("a"))), 200).0, Scrape::Up);

    scene.pods = Scene::agents(&["a", "b"]).pods;
    assert_eq!(scene.step(Some(&sighted(&[("a", "up", 0.0)])), 1000).0, Scrape::Up);
    assert_eq!(scene.step(Some(&sighted(&well("a"))), 1000 + GRACE - 1).0, Scrape::Up);
    assert_eq!(scene.step(Some(&sighted(&well("a"))), 1000 + GRACE).0, Scrape::Partial);
    assert_eq!(scene.step(None, 2000).0, Scrape::Partial);
    let (_, message) = scene.judge.verdicts.values().next().unwrap().cause().unwrap();
    assert!(message.starts_with("1 of 2 pods: Prometheus has no such target"), "{message}");
}

#[test]
fn a_profile_can_turn_it_off_and_on() {
    let mut scene = Scene { spec: json!({"prometheus": {"enabled": false}}), ..Scene::agents(&["a"]) };
    assert_eq!(scene.step(Some(&sighted(&[])), GRACE).0, Scrape::Off);
    scene.spec = json!({});
    assert_eq!(scene.step(None, GRACE).0, Scrape::Pending);
}

#[test]
fn only_inspector_and_mosaic_are_external_profilers_and_only_of_an_active_profile() {
    let is_one = |plugin, spec| {
        let (profiles, pods) = ([profile("all", spec)], [keeping(plugin, "p").view()]);
        JobIndex::of(&profiles, &pods).external_profilers.len() == 1
    };
    assert!(["inspector", "otel", "$(PROFILER)", ""].into_iter().all(|plugin| is_one(plugin, json!({}))));
    assert!(!is_one("none", json!({})) && !is_one("libnccl-profiler-comma.so", json!({})));
    assert!(!is_one("otel", json!({"mode": "DryRun"})) && !is_one("otel", json!({"jobPercent": 0})));
}

#[test]
fn a_pods_host_name_is_the_kubelets() {
    let hosts = |pod: RawPod| crate::external::hosts(&pod.view());
    assert_eq!(hosts(gpu_pod(&format!("{}-b", "a".repeat(62)))), ["a".repeat(62)]);
    assert_eq!(hosts(gpu_pod("p").with("/spec/hostname", json!("llama-0"))), ["llama-0"]);
    let on_the_host =
        gpu_pod("p").with("/spec/hostNetwork", json!(true)).with("/spec/nodeName", json!("gpu1.example"));
    assert_eq!(hosts(on_the_host), ["gpu1", "gpu1.example"]);
}

#[test]
fn a_rank_that_is_late_in_three_dumps_is_named_held_while_prometheus_is_down_and_cleared() {
    let (mut scene, late, even) = (Scene::external_profilers(), [60.0, 61.0, 20.0, 60.0], [20.0; 4]);
    for (now, dump) in [(30, late), (60, late), (90, even), (120, late), (150, late)] {
        assert_eq!(scene.dump(dump, now).snapshot.findings, []);
    }
    let job_state = scene.dump(late, 180);
    let [finding] = &job_state.snapshot.findings[..] else { panic!("{job_state:?}") };
    assert_eq!((finding.kind, finding.since, job_state.snapshot.ranks), (FindingKind::Straggler, at(120), 4));
    assert!(
        finding.message.contains("40 ms or more in each AllReduce of 8-9MB for GPU0 of pod p2"),
        "{finding:?}"
    );

    let (scrape, _, held) = scene.step(Some(&Err("it is down".into())), 210);
    assert_eq!((scrape, &held.unwrap().snapshot.findings), (Scrape::Unknown, &job_state.snapshot.findings));
    let ends = [240, 270, 300].map(|now| scene.dump(even, now).snapshot.findings[0].until);
    assert_eq!(ends, [None, None, Some(at(300))]);
}

#[test]
fn a_file_that_a_dead_process_left_accuses_nobody() {
    let mut scene = Scene::external_profilers();
    for now in [30, 60, 90, 120] {
        let moving = 60.0 + now as f64 / 1e3;
        assert_eq!(
            scene
                .read(inspected("AllReduce", 4, &[moving, moving, 20.0, moving]), Vec::new(), now)
                .snapshot
                .findings,
            []
        );
    }
}

#[test]
fn figures_that_stand_still_are_a_note_and_no_finding() {
    let mut scene = Scene::of(vec![keeping("otel", "p0")]);
    let mut read = |bytes, now| scene.read(Vec::new(), vec![series(&[("hostname", "p0")], bytes)], now);
    let notes = [(1.0, 0), (2.0, 30), (2.0, 209), (2.0, 210), (3.0, 240)].map(|(bytes, now)| {
        let job_state = read(bytes, now);
        assert!(job_state.has_data() && job_state.snapshot.findings.is_empty());
        job_state.snapshot.details.notes.len()
    });
    assert_eq!(notes, [1, 1, 1, 2, 1]);
}
