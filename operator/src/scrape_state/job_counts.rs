//! Which running jobs are profiled, and which of those say nothing.

use std::collections::BTreeMap;

use itertools::Itertools;
use ncclscope_metrics::{JOB_INFO, Labels, Metric, MetricSet, write_health};
use ncclscope_model::Health;

use crate::job_index::{JobIndex, Member};
use crate::job_records::JobStates;
use crate::profile::Run;
use crate::provision::dashboard_uid;
use ncclscope_collector::AgentState;

const JOBS: Metric =
    Metric::gauge("ncclscope_jobs", "Running jobs that a profile matches, by whether they report");
const PODS: Metric = Metric::gauge(
    "ncclscope_job_pods",
    "A job's injected pods that run, and those that have loaded the plugin",
);
const SILENT: Metric =
    Metric::gauge("ncclscope_job_silent", "1 while a job's injected pods run and none reports");

/// A namespace's running jobs, by kind and name.
#[derive(Debug, Default)]
pub(crate) struct JobCounts(BTreeMap<(String, String), JobCount>);

#[derive(Debug)]
struct JobCount {
    run: Run,
    profile: String,
    has_dashboard: bool,
    has_data: bool,
    /// Its running pods that are injected, and what each was last heard to be.
    contacts: Vec<Option<AgentState>>,
}

impl JobCounts {
    pub(crate) fn take(job_index: &JobIndex<'_>, job_states: &JobStates) -> Self {
        let mut runs = BTreeMap::new();
        let running = job_index.members.iter().filter(|member| member.pod.is_running());
        for Member { pod, policy, run, .. } in running {
            let (policy, state) =
                (job_index.jobs.get(run).map_or(*policy, |it| it.policy), job_states.get(run));
            let entry = runs.entry(run).or_insert_with(|| JobCount {
                run: run.clone(),
                profile: policy.profile.name().into(),
                has_dashboard: policy.spec.grafana.enabled,
                has_data: state.is_some_and(|it| it.has_data()),
                contacts: Vec::new(),
            });
            if pod.is_injected() {
                entry.contacts.push(state.and_then(|it| it.agents.get(pod.uid()).copied()));
            }
        }
        // A job's runs have the same labels, so one speaks for it: the last that reports, or else the last.
        let runs = runs.into_values().sorted_by_key(|entry| entry.has_data);
        Self(runs.map(|entry| ((entry.run.kind.clone(), entry.run.name.clone()), entry)).collect())
    }

    pub(crate) fn write(&self, page: &mut MetricSet, namespace: &str, labels: &Labels) {
        let mut counts = BTreeMap::from([("profiled", 0), ("silent", 0), ("unprofiled", 0)]);
        for JobCount { run, profile, has_dashboard, has_data, contacts } in self.0.values() {
            let state = match (has_data, contacts.is_empty()) {
                (true, _) => "profiled",
                (false, false) => "silent",
                (false, true) => "unprofiled",
            };
            *counts.entry(state).or_default() += 1;
            if state == "unprofiled" {
                continue;
            }
            let job = job_labels(labels, run);
            let dashboard = has_dashboard.then(|| dashboard_uid(&run.job_id(namespace)));
            let facts = [
                ("profile", profile.clone()),
                ("dashboard_uid", dashboard.unwrap_or_default()),
                ("job_uid", run.uid.clone().unwrap_or_default()),
                ("attempt", run.attempt.to_string()),
            ];
            page.set(JOB_INFO, &job.with(facts), 1.0);
            let reporting = contacts.iter().flatten().filter(|contact| contact.has_ranks()).count();
            page.set(PODS, &job.with([("state", "running")]), contacts.len() as f64);
            page.set(PODS, &job.with([("state", "reporting")]), reporting as f64);
            if !has_data {
                page.set(SILENT, &job.with([("reason", why_silent(contacts))]), 1.0);
                write_health(page, &job, Health::Unknown, why_silent(contacts));
            }
        }
        counts
            .into_iter()
            .for_each(|(state, count)| page.set(JOBS, &labels.with([("state", state)]), count.into()));
    }
}

pub(crate) fn job_labels(namespace: &Labels, run: &Run) -> Labels {
    namespace.with([("job_kind", &run.kind), ("job_name", &run.name)])
}

/// The most telling of its pods' reasons.
fn why_silent(contacts: &[Option<AgentState>]) -> &'static str {
    let reasons = contacts.iter().flatten().map(|contact| match contact {
        AgentState::Blind { reason, .. } => (0, reason.label()),
        AgentState::Blocked => (1, "agent_blocked"),
        AgentState::Unreachable => (2, "agent_unreachable"),
        AgentState::Outdated => (1, "agent_outdated"),
        _ => (3, "nccl_not_started"),
    });
    reasons.min().map_or("agent_unreachable", |(_, reason)| reason)
}
