//! Whether a job is scraped, and if not, the likely cause.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use ncclscope_prometheus::Series;

use super::guest::Readings;
use crate::pod::Pod;
use crate::profile::{Period, Scrape};
use crate::survey::Job;

/// Stands among pods for the operator, whose series every job's dashboard needs.
const OPERATOR: &str = "";

/// How Prometheus is meant to learn of a job's agents.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Route {
    Discovery,
    PodMonitor { is_labelled: bool },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Verdict {
    /// `pods` of the job's `of` running pods show the fault. The operator's faults have none.
    Faulty {
        fault: Fault,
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
pub(crate) enum Fault {
    EmptyStore,
    MonitorUnlabelled,
    MonitorIgnored,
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
pub(super) struct Sighting {
    /// By pod, then by the name of a fact in [`Self::query`].
    facts: BTreeMap<String, BTreeMap<String, f64>>,
    pub store_is_empty: bool,
}

impl Sighting {
    /// `namespace` is quoted, and `cluster` is a further matcher. Every agent has `ncclscope_processes`, from its start.
    pub(super) fn query(namespace: &str, cluster: &str) -> String {
        let ours = format!("namespace={namespace}{cluster}");
        let facts = [
            ("up", format!("max by (pod) (up{{{ours},job_kind!=\"\",pod!=\"\"}})")),
            ("labelled", format!("count by (pod) (ncclscope_processes{{{ours},job_kind!=\"\",pod!=\"\"}})")),
            ("copies", format!("count by (pod) (ncclscope_processes{{{ours},pod!=\"\"}})")),
            (
                "copies",
                format!(
                    "max(count by (job_kind, job_name, job_uid, attempt) (ncclscope_job_info{{{ours}}}))"
                ),
            ),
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
    fn fault_of(&self, pod: &str, route: Route) -> Option<Fault> {
        Some(match ["up", "labelled", "copies"].map(|name| self.fact(pod, name)) {
            [Some(0.0), ..] => Fault::TargetDown,
            [_, Some(_), Some(copies)] if copies > 1.0 => Fault::ScrapedTwice,
            [_, Some(_), _] => return None,
            [_, None, Some(_)] => Fault::LabelsMissing,
            [Some(_), None, None] => Fault::SeriesDropped,
            _ if self.store_is_empty => Fault::EmptyStore,
            _ if route == Route::Discovery => Fault::NotDiscovered,
            _ if route == (Route::PodMonitor { is_labelled: false }) => Fault::MonitorUnlabelled,
            _ => Fault::MonitorIgnored,
        })
    }

    fn operators_fault(&self) -> Option<Fault> {
        match self.fact(OPERATOR, "copies") {
            Some(copies) => (copies > 1.0).then_some(Fault::ScrapedTwice),
            None if self.fact(OPERATOR, "displaced").is_some() => Some(Fault::OperatorLabelsReplaced),
            None => Some(Fault::OperatorNotScraped),
        }
    }
}

/// Holds a fault back until it has lasted: a new PodMonitor takes up to two minutes to reach Prometheus, and one failed
/// scrape is no news.
pub(super) struct Patience {
    reading_interval: Duration,
    /// Pods that run as we begin are timed from their creation, so that a new leader changes no verdict.
    is_first_round: bool,
    /// By pod UID, as of the last round and of this one.
    last: BTreeMap<String, History>,
    next: BTreeMap<String, History>,
}

#[derive(Clone, Copy)]
struct History {
    was_well: bool,
    faulty_since: Option<Timestamp>,
}

/// What is said of a pod.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Faulty(Fault),
    Awaited,
    Well,
}

impl Patience {
    pub(super) fn new(reading_interval: Period) -> Self {
        Self {
            reading_interval: reading_interval.duration(),
            is_first_round: true,
            last: BTreeMap::new(),
            next: BTreeMap::new(),
        }
    }

    pub(super) fn of_agents(
        &mut self,
        job: &Job<'_>,
        sighting: &Sighting,
        route: Route,
        now: Timestamp,
    ) -> Verdict {
        let verdict = self.of_pods(job, |pod| sighting.fault_of(pod.name(), route), now);
        let oldest = job.pods().filter_map(Pod::created_at).min();
        match (verdict, self.standing(OPERATOR, oldest, sighting.operators_fault(), job, now)) {
            (Verdict::Up, Standing::Faulty(fault)) => Verdict::Faulty { fault, pods: 0, of: 0 },
            (Verdict::Up, Standing::Awaited) => Verdict::Pending,
            (verdict, _) => verdict,
        }
    }

    pub(super) fn of_guest(&mut self, job: &Job<'_>, readings: &Readings, now: Timestamp) -> Verdict {
        self.of_pods(job, |pod| (!readings.cover(pod)).then_some(Fault::NoProfilerMetrics), now)
    }

    /// Forgets the pods that were not judged since the last call.
    pub(super) fn end_round(&mut self) {
        self.is_first_round = false;
        self.last = std::mem::take(&mut self.next);
    }

    fn of_pods(
        &mut self,
        job: &Job<'_>,
        fault_of: impl Fn(&Pod) -> Option<Fault>,
        now: Timestamp,
    ) -> Verdict {
        let running = job.pods().filter(|pod| pod.is_running());
        let standings: Vec<_> =
            running.map(|pod| self.standing(pod.uid(), pod.created_at(), fault_of(pod), job, now)).collect();
        match standings.iter().min() {
            Some(&worst @ Standing::Faulty(fault)) => Verdict::Faulty {
                fault,
                pods: standings.iter().filter(|it| **it == worst).count(),
                of: standings.len(),
            },
            _ if standings.contains(&Standing::Well) => Verdict::Up,
            _ => Verdict::Pending,
        }
    }

    fn standing(
        &mut self,
        uid: &str,
        created_at: Option<Timestamp>,
        fault: Option<Fault>,
        job: &Job<'_>,
        now: Timestamp,
    ) -> Standing {
        let first_seen = created_at.filter(|_| self.is_first_round).unwrap_or(now);
        let last = self
            .last
            .get(uid)
            .copied()
            .unwrap_or(History { was_well: false, faulty_since: Some(first_seen) });
        let since = last.faulty_since.unwrap_or(now);
        let history =
            History { was_well: last.was_well || fault.is_none(), faulty_since: fault.map(|_| since) };
        self.next.insert(uid.into(), history);
        let grace = 4 * self.reading_interval + 2 * job.policy.spec.prometheus.interval.duration();
        match fault {
            Some(fault) if now >= since + grace => Standing::Faulty(fault),
            _ if history.was_well => Standing::Well,
            _ => Standing::Awaited,
        }
    }
}

impl Verdict {
    pub(crate) fn scrape(&self) -> Scrape {
        match *self {
            Self::Faulty { fault: Fault::ScrapedTwice, .. } => Scrape::Duplicated,
            Self::Faulty { pods, of, .. } if pods == 0 || pods < of => Scrape::Partial,
            Self::Faulty { fault: Fault::TargetDown, .. } => Scrape::Down,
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
            Self::Faulty { fault, pods: 0, .. } => {
                Some((format!("{fault:?}"), format!("the operator: {}", fault.advice())))
            }
            Self::Faulty { fault, pods, of } => {
                Some((format!("{fault:?}"), format!("{pods} of {of} pods: {}", fault.advice())))
            }
            Self::Unknown(problem) => Some(("PrometheusUnavailable".into(), problem.clone())),
            Self::Up | Self::Pending | Self::Off => None,
        }
    }
}

impl Fault {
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
                "its scrape replaces the job's namespace with the operator's own: set honor_labels"
            }
            Self::ScrapedTwice => {
                "its series are stored more than once, which doubles sums: use PodMonitors or /v1/targets/all and not both, deduplicate Prometheus's replicas, and set clusterName where clusters share a store"
            }
        }
    }
}
