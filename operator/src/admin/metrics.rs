//! The operator's `/metrics`. A link's rate needs both of its ends, so it is here and not in an agent's.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use itertools::Itertools;
use ncclscope_metrics::{CONTENT_TYPE, Labels, MetricSet, write_job};

use super::{Admin, probe_metrics};
use crate::fabric;
use crate::scrape_state::{NamespaceState, job_labels};
use crate::telemetry::OWN;

pub(super) async fn answer(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    // A large fleet's page takes a while, and the webhook shares our threads.
    let text = tokio::task::block_in_place(|| page(&admin).to_string());
    ([(header::CONTENT_TYPE, CONTENT_TYPE)], text)
}

fn page(Admin { config, parts, .. }: &Admin) -> MetricSet {
    let (mut page, cluster) =
        (MetricSet::default(), Labels::default().with([("cluster", &config.cluster_name)]));
    OWN.write(&mut page);
    for state in parts.scrape_state.namespace_states().unwrap_or_default() {
        write_jobs(&mut page, &cluster, &state);
    }
    fabric::metrics::write(&mut page, &cluster, &parts.fabric.latest());
    probe_metrics::write(&mut page, &cluster, parts);
    page
}

fn write_jobs(page: &mut MetricSet, cluster: &Labels, state: &NamespaceState) {
    let labels = cluster.with([("namespace", &state.namespace)]);
    state.job_counts.write(page, &state.namespace, &labels);
    // A job that sends nothing has no more series: zero findings would say that it is healthy.
    let jobs = state.jobs.iter().rev().filter(|(_, job)| job.has_data() || job.has_crashed());
    // A job's runs have the same labels, so the last speaks for it.
    for (run, job) in jobs.dedup_by(|(a, _), (b, _)| (&a.kind, &a.name) == (&b.kind, &b.name)) {
        write_job(page, &job_labels(&labels, run), &job.snapshot, &job.messages);
    }
}

#[cfg(test)]
mod tests {
    use ncclscope_protocol::BlindSpot;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{gpu_pod, profile, slow_link};
    use crate::job_index::JobIndex;
    use crate::job_records::JobStates;
    use crate::profile::Run;
    use crate::scrape_state::JobCounts;
    use ncclscope_collector::AgentState;
    use ncclscope_collector::JobState;
    use ncclscope_model::Snapshot;

    /// Each job has one pod, which is injected if it has a contact.
    fn metrics(jobs: &[(&str, Option<AgentState>)]) -> String {
        let (mut pods, mut job_states) = (Vec::new(), JobStates::new());
        for (index, &(job, contact)) in jobs.iter().enumerate() {
            let pod = gpu_pod(&format!("p{index}")).owner("Job", job);
            let pod = if contact.is_some() { pod.admitted(json!({})) } else { pod }.running().view();
            let snapshot = Snapshot { findings: vec![slow_link(3, 0, 958)], ..Snapshot::default() };
            let agents = contact.map(|contact| (pod.uid().into(), contact)).into_iter().collect();
            let job_state = JobState { snapshot, agents, ..JobState::default() };
            job_states.insert(Run::of(&pod), Arc::new(job_state));
            pods.push(pod);
        }
        let profiles = [profile("all", json!({}))];
        let job_counts = JobCounts::take(&JobIndex::of(&profiles, &pods), &job_states);
        let jobs = job_states.into_iter().collect();
        let mut page = MetricSet::default();
        write_jobs(
            &mut page,
            &Labels::default(),
            &NamespaceState { namespace: "team".into(), jobs, job_counts, ..NamespaceState::default() },
        );
        page.to_string()
    }

    #[test]
    fn a_silent_job_says_why_and_does_not_pass_for_healthy() {
        let too_old = AgentState::Blind { reason: BlindSpot::NcclTooOld, has_ranks: false };
        let text =
            metrics(&[("good", Some(AgentState::Reporting)), ("old", Some(too_old)), ("missed", None)]);
        for state in ["profiled", "silent", "unprofiled"] {
            assert!(
                text.contains(&format!(r#"ncclscope_jobs{{namespace="team",state="{state}"}} 1"#)),
                "{text}"
            );
        }
        let names = |job: &str| {
            let lines = text.lines().filter(|line| line.contains(&format!("job_name=\"{job}\"")));
            Vec::from_iter(lines.map(|line| line.split_once('{').unwrap().0.trim_start_matches("ncclscope_")))
        };
        assert_eq!(names("old"), ["job_health", "job_info", "job_pods", "job_pods", "job_silent"]);
        assert!(text.contains(r#"job_name="old",reason="nccl_too_old"} 1"#), "{text}");
        assert!(names("missed").is_empty() && names("good").contains(&"finding_open"));
        assert!(!names("good").contains(&"job_silent"));
    }

    #[test]
    fn a_jobs_name_stays_text() {
        let line = r#"ncclscope_job_open_findings{namespace="team",job_kind="Job",job_name="a\"} 7\n\\"} 1"#;
        assert!(metrics(&[("a\"} 7\n\\", Some(AgentState::Reporting))]).contains(line));
    }
}
