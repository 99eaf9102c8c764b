//! Which running jobs are profiled, and which of those say nothing.

use std::collections::BTreeMap;

use ncclscope_metrics::{JOB_INFO, Labels, Metric, Page};

use crate::collect::{Contact, Outlooks};
use crate::profile::Run;
use crate::provision::dashboard_uid;
use crate::survey::{Member, Survey};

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
pub(crate) struct Census(BTreeMap<(String, String), Entry>);

#[derive(Debug)]
struct Entry {
    run: Run,
    profile: String,
    has_dashboard: bool,
    has_data: bool,
    /// Its running pods that are injected, and what each was last heard to be.
    contacts: Vec<Option<Contact>>,
}

impl Census {
    pub(crate) fn take(survey: &Survey<'_>, outlooks: &Outlooks) -> Self {
        let mut runs = BTreeMap::new();
        for Member { pod, policy, run, .. } in survey.members.iter().filter(|member| member.pod.is_running())
        {
            let (policy, outlook) =
                (survey.jobs.get(run).map_or(*policy, |job| job.policy), outlooks.get(run));
            let entry = runs.entry(run).or_insert_with(|| Entry {
                run: run.clone(),
                profile: policy.profile.name().into(),
                has_dashboard: policy.spec.grafana.enabled,
                has_data: outlook.is_some_and(|outlook| outlook.has_data()),
                contacts: Vec::new(),
            });
            if pod.is_injected() {
                entry.contacts.push(outlook.and_then(|outlook| outlook.contacts.get(pod.uid()).copied()));
            }
        }
        // A job's runs have the same labels, so one speaks for it: the last that reports, or else the last.
        let mut runs: Vec<Entry> = runs.into_values().collect();
        runs.sort_by_key(|entry| entry.has_data);
        Self(
            runs.into_iter().map(|entry| ((entry.run.kind.clone(), entry.run.name.clone()), entry)).collect(),
        )
    }

    pub(super) fn write(&self, page: &mut Page, namespace: &str, labels: &Labels) {
        let mut counts = BTreeMap::from([("profiled", 0), ("silent", 0), ("unprofiled", 0)]);
        for Entry { run, profile, has_dashboard, has_data, contacts } in self.0.values() {
            let state = match (has_data, contacts.is_empty()) {
                (true, _) => "profiled",
                (false, false) => "silent",
                (false, true) => "unprofiled",
            };
            *counts.entry(state).or_default() += 1;
            if state == "unprofiled" {
                continue;
            }
            let job = super::job_labels(labels, run);
            let facts = [
                ("profile", profile.clone()),
                (
                    "dashboard_uid",
                    if *has_dashboard { dashboard_uid(&run.job_id(namespace)) } else { String::new() },
                ),
                ("job_uid", run.uid.clone().unwrap_or_default()),
                ("attempt", run.attempt.to_string()),
            ];
            page.set(JOB_INFO, &job.with(facts), 1.0);
            let reporting = contacts.iter().flatten().filter(|contact| contact.has_ranks()).count();
            page.set(PODS, &job.with([("state", "running")]), contacts.len() as f64);
            page.set(PODS, &job.with([("state", "reporting")]), reporting as f64);
            if !has_data {
                page.set(SILENT, &job.with([("reason", why_silent(contacts))]), 1.0);
            }
        }
        counts
            .into_iter()
            .for_each(|(state, count)| page.set(JOBS, &labels.with([("state", state)]), count.into()));
    }
}

/// The most telling of its pods' reasons.
fn why_silent(contacts: &[Option<Contact>]) -> &'static str {
    let reasons = contacts.iter().flatten().map(|contact| match contact {
        Contact::Blind { reason, .. } => (0, reason.label()),
        Contact::Blocked => (1, "agent_blocked"),
        Contact::Unreachable => (2, "agent_unreachable"),
        _ => (3, "nccl_not_started"),
    });
    reasons.min().map_or("agent_unreachable", |(_, reason)| reason)
}
