//! Whether a job is scraped, and if not, the likely cause.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use ncclscope_prometheus::{Series, of_cluster, of_namespace, quote};

use super::external_profiler::Readings;
use crate::config::Config;
use crate::job_index::Job;
use crate::pod::Pod;
use crate::profile::{Period, Scrape};

/// Stands among pods for the operator, whose series every job's dashboard needs.
const OPERATOR: &str = "";

/// How Prometheus is meant to learn of a job's agents.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DiscoveryMethod {
    Discovery,
    PodMonitor { is_labelled: bool },
    PodMonitoring,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ScrapeVerdict {
    /// `pods` of the job's `of` running pods show the fault. The operator's faults have none.
    Faulty {
        fault: ScrapeProblem,
        pods: usize,
        of: usize,
    },
    Unknown(String),
    Up,
    Pending,
    Off,
}

/// The most telling first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ScrapeProblem {
    EmptyStore,
    MonitorUnlabelled,
    MonitorIgnored,
    PodMonitoringIgnored,
    NotDiscovered,
    TargetDown,
    SeriesDropped,
    LabelsMissing,
    NoProfilerMetrics,
    OperatorNotScraped,
    OperatorLabelsReplaced,
    ScrapedTwice,
}

/// What Prometheus has of one namespace's agents.
#[derive(Debug, Default)]
pub(super) struct ScrapedTargets {
    /// By pod, then by the name of a fact in [`Self::query`].
    facts: BTreeMap<String, BTreeMap<String, f64>>,
    pub store_is_empty: bool,
}

impl ScrapedTargets {
    /// Every agent has `ncclscope_processes`, from its start.
    pub(super) fn query(config: &Config, namespace: &str) -> String {
        let (cluster, run) = (of_cluster(&config.cluster_name), "job_kind, job_name, job_uid, attempt");
        let ours = format!("namespace={}{cluster}", quote(namespace));
        let operators = format!("{}{cluster}", of_namespace(namespace, [&*config.namespace]));
        let facts = [
            ("up", format!("max by (pod) (up{{{ours},job_kind!=\"\",pod!=\"\"}})")),
            ("labelled", format!("count by (pod) (ncclscope_processes{{{ours},job_kind!=\"\",pod!=\"\"}})")),
            ("copies", format!("count by (pod) (ncclscope_processes{{{ours},pod!=\"\"}})")),
            ("copies", format!("max(count by ({run}) (ncclscope_job_info{{{operators}}}))")),
            ("displaced", format!("group(ncclscope_job_info{{exported_{ours}}})")),
        ];
        facts.map(|(name, query)| format!(r#"label_replace({query}, "fact", "{name}", "", "")"#)).join(" or ")
    }

    pub(super) fn of(answer: &[Series]) -> Self {
        let mut sighting = Self::default();
        for series in answer {
            let facts = sighting.facts.entry(series.label("pod").into()).or_default();
            facts.insert(series.label("fact").into(), series.value());
        }
        sighting
    }

    pub(super) fn is_blank(&self) -> bool {
        self.facts.is_empty()
    }

    fn fact(&self, pod: &str, name: &str) -> Option<f64> {
        self.facts.get(pod)?.get(name).copied()
    }

    /// A remote store may be sent our series and not `up`, so those decide.
    fn fault_of(&self, pod: &str, route: DiscoveryMethod) -> Option<ScrapeProblem> {
        Some(match ["up", "labelled", "copies"].map(|name| self.fact(pod, name)) {
            [Some(0.0), ..] => ScrapeProblem::TargetDown,
            [_, Some(_), Some(copies)] if copies > 1.0 => ScrapeProblem::ScrapedTwice,
            [_, Some(_), _] => return None,
            [_, None, Some(_)] => ScrapeProblem::LabelsMissing,
            [Some(_), None, None] => ScrapeProblem::SeriesDropped,
            _ if self.store_is_empty => ScrapeProblem::EmptyStore,
            _ => match route {
                DiscoveryMethod::PodMonitoring => ScrapeProblem::PodMonitoringIgnored,
                DiscoveryMethod::Discovery => ScrapeProblem::NotDiscovered,
                DiscoveryMethod::PodMonitor { is_labelled: false } => ScrapeProblem::MonitorUnlabelled,
                DiscoveryMethod::PodMonitor { is_labelled: true } => ScrapeProblem::MonitorIgnored,
            },
        })
    }

    fn operators_fault(&self) -> Option<ScrapeProblem> {
        match self.fact(OPERATOR, "copies") {
            Some(copies) => (copies > 1.0).then_some(ScrapeProblem::ScrapedTwice),
            None if self.fact(OPERATOR, "displaced").is_some() => Some(ScrapeProblem::OperatorLabelsReplaced),
            None => Some(ScrapeProblem::OperatorNotScraped),
        }
    }
}

/// Holds a fault back until it has lasted: a new PodMonitor takes up to two minutes to reach Prometheus, and one failed
/// scrape is no news.
#[derive(Default)]
pub(super) struct Debounce {
    reading_interval: Duration,
    /// Pods that run as we begin are timed from their creation, so that a new leader changes no verdict.
    is_first_round: bool,
    /// By pod UID, as of the last round and of this one.
    last: BTreeMap<String, ScrapeHistory>,
    next: BTreeMap<String, ScrapeHistory>,
}

#[derive(Clone, Copy)]
struct ScrapeHistory {
    was_well: bool,
    faulty_since: Option<Timestamp>,
}

/// What is said of a pod.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum PodScrapeState {
    Faulty(ScrapeProblem),
    Awaited,
    Well,
}

impl Debounce {
    pub(super) fn new(reading_interval: Period) -> Self {
        Self { reading_interval: reading_interval.duration(), is_first_round: true, ..Self::default() }
    }

    pub(super) fn of_agents(
        &mut self,
        job: &Job<'_>,
        sighting: &ScrapedTargets,
        route: DiscoveryMethod,
        now: Timestamp,
    ) -> ScrapeVerdict {
        let verdict = self.of_pods(job, |pod| sighting.fault_of(pod.name(), route), now);
        let oldest = job.pods().filter_map(Pod::created_at).min();
        match (verdict, self.standing(OPERATOR, oldest, sighting.operators_fault(), job, now)) {
            (ScrapeVerdict::Up, PodScrapeState::Faulty(fault)) => {
                ScrapeVerdict::Faulty { fault, pods: 0, of: 0 }
            }
            (ScrapeVerdict::Up, PodScrapeState::Awaited) => ScrapeVerdict::Pending,
            (verdict, _) => verdict,
        }
    }

    pub(super) fn of_readings(&mut self, job: &Job, readings: &Readings, now: Timestamp) -> ScrapeVerdict {
        self.of_pods(job, |pod| (!readings.cover(pod)).then_some(ScrapeProblem::NoProfilerMetrics), now)
    }

    /// Forgets the pods that were not judged since the last call.
    pub(super) fn end_round(&mut self) {
        self.is_first_round = false;
        self.last = std::mem::take(&mut self.next);
    }

    fn of_pods(
        &mut self,
        job: &Job<'_>,
        fault_of: impl Fn(&Pod) -> Option<ScrapeProblem>,
        now: Timestamp,
    ) -> ScrapeVerdict {
        let running = job.pods().filter(|pod| pod.is_running());
        let standings: Vec<_> =
            running.map(|pod| self.standing(pod.uid(), pod.created_at(), fault_of(pod), job, now)).collect();
        match standings.iter().min() {
            Some(&worst @ PodScrapeState::Faulty(fault)) => ScrapeVerdict::Faulty {
                fault,
                pods: standings.iter().filter(|it| **it == worst).count(),
                of: standings.len(),
            },
            _ if standings.contains(&PodScrapeState::Well) => ScrapeVerdict::Up,
            _ => ScrapeVerdict::Pending,
        }
    }

    fn standing(
        &mut self,
        uid: &str,
        created_at: Option<Timestamp>,
        fault: Option<ScrapeProblem>,
        job: &Job<'_>,
        now: Timestamp,
    ) -> PodScrapeState {
        let first_seen = created_at.filter(|_| self.is_first_round).unwrap_or(now);
        let new = ScrapeHistory { was_well: false, faulty_since: Some(first_seen) };
        let last = self.last.get(uid).unwrap_or(&new);
        let since = last.faulty_since.unwrap_or(now);
        let history =
            ScrapeHistory { was_well: last.was_well || fault.is_none(), faulty_since: fault.map(|_| since) };
        self.next.insert(uid.into(), history);
        let grace = 4 * self.reading_interval + 2 * job.policy.spec.prometheus.interval.duration();
        match fault {
            Some(fault) if now >= since + grace => PodScrapeState::Faulty(fault),
            _ if history.was_well => PodScrapeState::Well,
            _ => PodScrapeState::Awaited,
        }
    }
}

impl ScrapeVerdict {
    pub(crate) fn scrape(&self) -> Scrape {
        match *self {
            Self::Faulty { fault: ScrapeProblem::ScrapedTwice, .. } => Scrape::Duplicated,
            Self::Faulty { pods, of, .. } if pods == 0 || pods < of => Scrape::Partial,
            Self::Faulty { fault: ScrapeProblem::TargetDown, .. } => Scrape::Down,
            Self::Faulty { .. } => Scrape::Missing,
            Self::Unknown(_) => Scrape::Unknown,
            Self::Up => Scrape::Up,
            Self::Pending => Scrape::Pending,
            Self::Off => Scrape::Off,
        }
    }

    /// If something is wrong: its likely cause in one word, and what to do.
    pub(crate) fn cause(&self) -> Option<(String, String)> {
        match self {
            Self::Faulty { fault, pods, of } => {
                let whose = if *pods == 0 { "the operator".into() } else { format!("{pods} of {of} pods") };
                Some((format!("{fault:?}"), format!("{whose}: {}", fault.advice())))
            }
            Self::Unknown(problem) => Some(("PrometheusUnavailable".into(), problem.clone())),
            Self::Up | Self::Pending | Self::Off => None,
        }
    }
}

impl ScrapeProblem {
    fn advice(self) -> &'static str {
        match self {
            Self::EmptyStore => {
                "Prometheus shows no target of any kind: check the chart's prometheus.query.url and tenant, and that it has the scrape_configs from the chart's notes"
            }
            Self::MonitorUnlabelled => {
                "Prometheus ignores the job's PodMonitor, which has no labels to select it by: for kube-prometheus-stack set prometheus.monitorLabels.release to its release. One that reads no PodMonitors needs /v1/targets/all"
            }
            Self::MonitorIgnored => {
                "Prometheus ignores the job's PodMonitor: compare its labels with Prometheus's podMonitorSelector and podMonitorNamespaceSelector, and see that Prometheus may list pods here. One that reads no PodMonitors needs /v1/targets/all"
            }
            Self::PodMonitoringIgnored => {
                "Google's collectors have none of the agent's series: see the status of the job's PodMonitoring, and any NetworkPolicy. They cannot find an agent on the host's network"
            }
            Self::NotDiscovered => {
                "Prometheus has no such target: give it the scrape_configs from the chart's notes with the token that they name, and see that it can reach the operator's port 8080"
            }
            Self::TargetDown => {
                "Prometheus fails to scrape the agent: its Targets page says why. Most often a NetworkPolicy keeps it from ports 61000 to 64999, or its sample limit is too low"
            }
            Self::SeriesDropped => {
                "Prometheus scrapes the agent, but ncclscope_* series are not stored: look for a metric or remote-write relabeling that drops them"
            }
            Self::LabelsMissing => {
                "the agent is scraped by some other configuration, without the job_kind and job_name that dashboards select by: use the PodMonitor or the chart's notes"
            }
            Self::NoProfilerMetrics => {
                "Prometheus has none of Inspector's or Mosaic's metrics for the pod's host name: see that NCCL has started, and that they are exported (NCCL_INSPECTOR_PROM_DUMP=1, or Mosaic's collector)"
            }
            Self::OperatorNotScraped => {
                "its series, which have the findings and links, are not in Prometheus: check the PodMonitor in its namespace, its port 8080, and the token that it asks for"
            }
            Self::OperatorLabelsReplaced => {
                "its scrape replaces the job's namespace with one that is not the operator's either: set honor_labels"
            }
            Self::ScrapedTwice => {
                "its series are stored more than once, which doubles sums: use PodMonitors or /v1/targets/all and not both, deduplicate Prometheus's replicas, and set clusterName where clusters share a store"
            }
        }
    }
}
