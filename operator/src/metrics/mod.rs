//! The operator's `/metrics`. A link's rate needs both of its ends, so it is here and not in an agent's.

mod census;
mod own;
mod probes;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::header;
use axum::routing::get;
use ncclscope_metrics::{CONTENT_TYPE, Job, Labels, Page};

pub(crate) use census::Census;
pub(crate) use own::{Admissions, OWN};

use crate::board::Posting;
use crate::collect::Outlook;
use crate::operator::Context;
use crate::profile::Run;

pub(crate) fn routes() -> Router<Arc<Context>> {
    let metrics = async |State(context): State<Arc<Context>>| {
        // A large fleet's page takes a while, and the webhook shares our threads.
        let text = tokio::task::block_in_place(|| page(&context).to_string());
        ([(header::CONTENT_TYPE, CONTENT_TYPE)], text)
    };
    Router::new().route("/metrics", get(metrics))
}

fn page(context: &Context) -> Page {
    let (mut page, cluster) =
        (Page::default(), Labels::default().with([("cluster", &context.config.cluster_name)]));
    context.admissions.write(&mut page);
    OWN.write(&mut page);
    for posting in context.board.postings().unwrap_or_default() {
        write_jobs(&mut page, &cluster, &posting);
    }
    probes::write(&mut page, &cluster, &context.probes.all(), &context.placement.degraded_nodes());
    page
}

fn write_jobs(page: &mut Page, cluster: &Labels, Posting { namespace, jobs, census, .. }: &Posting) {
    let labels = cluster.with([("namespace", namespace)]);
    census.write(page, namespace, &labels);
    // A job that sends nothing has no more series: zero findings would say that it is healthy.
    let mut jobs: Vec<_> = jobs.iter().rev().filter(|(_, outlook)| outlook.has_data()).collect();
    // A job's runs have the same labels, so the last speaks for it.
    jobs.dedup_by(|(a, _), (b, _)| (&a.kind, &a.name) == (&b.kind, &b.name));
    for (run, outlook) in jobs {
        let &Outlook { began_at, ranks, nodes, ref findings, ref figures, ref tally, .. } = &**outlook;
        let (notes, links, pipeline) = (&figures.coverage.notes, &figures.links, figures.pipeline.as_ref());
        Job { began_at, ranks, nodes, findings, notes, links, pipeline, tally }
            .write(page, &job_labels(&labels, run));
    }
}

fn job_labels(namespace: &Labels, run: &Run) -> Labels {
    namespace.with([("job_kind", &run.kind), ("job_name", &run.name)])
}

#[cfg(test)]
mod tests {
    use ncclscope_model::BlindSpot;
    use serde_json::json;

    use super::*;
    use crate::collect::{Contact, Outlooks};
    use crate::fixtures::{gpu_pod, profile, slow_link};
    use crate::survey::Survey;

    /// Each job has one pod, which is injected if it has a contact.
    fn metrics(jobs: &[(&str, Option<Contact>)]) -> String {
        let (mut pods, mut outlooks) = (Vec::new(), Outlooks::new());
        for (index, &(job, contact)) in jobs.iter().enumerate() {
            let pod = gpu_pod(&format!("p{index}")).owner("Job", job);
            let pod = if contact.is_some() { pod.admitted(json!({})) } else { pod }.running().view();
            let contacts = contact.map(|contact| (pod.uid().into(), contact)).into_iter().collect();
            let outlook = Outlook { findings: vec![slow_link(3, 0, 958)], contacts, ..Outlook::default() };
            outlooks.insert(Run::of(&pod), Arc::new(outlook));
            pods.push(pod);
        }
        let profiles = [profile("all", json!({}))];
        let census = Census::take(&Survey::of(&profiles, &pods), &outlooks);
        let jobs = outlooks.into_iter().collect();
        let mut page = Page::default();
        write_jobs(
            &mut page,
            &Labels::default(),
            &Posting { namespace: "team".into(), jobs, census, ..Posting::default() },
        );
        page.to_string()
    }

    #[test]
    fn a_silent_job_says_why_and_does_not_pass_for_healthy() {
        let too_old = Contact::Blind { reason: BlindSpot::NcclTooOld, has_ranks: false };
        let text = metrics(&[("good", Some(Contact::Reporting)), ("old", Some(too_old)), ("missed", None)]);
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
        assert_eq!(names("old"), ["job_info", "job_pods", "job_pods", "job_silent"]);
        assert!(text.contains(r#"job_name="old",reason="nccl_too_old"} 1"#), "{text}");
        assert!(names("missed").is_empty() && names("good").contains(&"finding_open"));
        assert!(!names("good").contains(&"job_silent"));
    }

    #[test]
    fn a_jobs_name_stays_text() {
        let line = r#"ncclscope_job_open_findings{namespace="team",job_kind="Job",job_name="a\"} 7\n\\"} 1"#;
        assert!(metrics(&[("a\"} 7\n\\", Some(Contact::Reporting))]).contains(line));
    }
}
