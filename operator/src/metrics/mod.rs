//! The operator's `/metrics`. A link's rate needs both of its ends, so it is here and not in an agent's.

mod own;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::Router;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use ncclscope_model::Place;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

pub(crate) use own::OWN;

use crate::board::Posting;
use crate::collect::{Figures, Outlook};
use crate::inject::Decision;
use crate::operator::Context;
use crate::status::words;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// For each job.
const MOST_FINDINGS: usize = 50;

type Labels = Vec<(&'static str, String)>;
type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;

/// The webhook's calls, by outcome.
#[derive(Debug, Default)]
pub(crate) struct Admissions(Family<[(&'static str, &'static str); 1], Counter>);

impl Admissions {
    pub(crate) fn count(&self, decision: &anyhow::Result<Decision>) {
        let outcome = match decision {
            Ok(Decision::Inject { patch, .. }) if patch.0.is_empty() => "already_injected",
            Ok(Decision::Inject { .. }) => "injected",
            Ok(Decision::Unmatched) => "unmatched",
            Ok(Decision::Skip { .. }) => "skipped",
            Err(_) => "failed",
        };
        self.0.get_or_create(&[("outcome", outcome)]).inc();
    }
}

pub(crate) fn routes() -> Router<Arc<Context>> {
    let metrics = async |State(context): State<Arc<Context>>| {
        (
            [(CONTENT_TYPE, OPENMETRICS)],
            render(&context.admissions, &context.board.postings().unwrap_or_default()),
        )
    };
    Router::new().route("/metrics", get(metrics))
}

/// Made anew for each scrape, so a finished job leaves no series behind.
fn render(admissions: &Admissions, postings: &[Arc<Posting>]) -> String {
    let mut registry = Registry::with_prefix("ncclscope");
    registry.register("admissions", "Calls to the webhook, by outcome", admissions.0.clone());
    OWN.register(&mut registry);
    let gauges = JobGauges::register(&mut registry);
    for Posting { namespace, jobs, .. } in postings.iter().map(Arc::as_ref) {
        // A job that sends nothing has no series: zero findings would say that it is healthy.
        for (run, outlook) in jobs.iter().filter(|(_, outlook)| outlook.has_data()) {
            let job = [("namespace", namespace), ("job_kind", &run.kind), ("job_name", &run.name)];
            gauges.set(&job.map(|(label, value)| (label, value.clone())), outlook);
        }
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).expect("a String takes any text");
    text
}

struct JobGauges {
    ranks: Gauges,
    links: Gauges,
    open_findings: Gauges,
    finding: Gauges,
    link_rate: Gauges,
}

impl JobGauges {
    fn register(registry: &mut Registry) -> Self {
        let mut gauges = |name: &str, help: &str| {
            let family = Gauges::default();
            registry.register(name, help, family.clone());
            family
        };
        Self {
            ranks: gauges("job_ranks", "Ranks seen in a job"),
            links: gauges("job_links", "A job's links, by whether their rate is measured"),
            open_findings: gauges("job_open_findings", "A job's open findings"),
            finding: gauges("finding_open", "1 for each open finding, by kind and place"),
            link_rate: gauges("link_rate_bytes_per_second", "The rate of a link while it has data to carry"),
        }
    }

    fn set(&self, job: &[(&'static str, String)], outlook: &Outlook) {
        let set = |gauges: &Gauges, more: &[(&'static str, String)], value: f64| {
            gauges.get_or_create(&[job, more].concat()).set(value);
        };
        set(&self.ranks, &[], outlook.ranks as f64);

        let open = || outlook.findings.iter().filter(|finding| finding.is_open());
        set(&self.open_findings, &[], open().count() as f64);
        for finding in open().take(MOST_FINDINGS) {
            set(&self.finding, &[("kind", finding.kind.to_string()), ("place", words::place(finding))], 1.0);
        }

        let Figures { coverage, slowest } = &*outlook.figures;
        set(
            &self.links,
            &[("state", "measured".into())],
            (coverage.links - coverage.unmeasured_links) as f64,
        );
        set(&self.links, &[("state", "unmeasured".into())], coverage.unmeasured_links as f64);
        // The slowest go last, so that they win where ranks have no numbers to tell two links apart.
        for (bits_per_second, link) in
            slowest.iter().rev().filter_map(|link| Some((link.bits_per_second?, link)))
        {
            let rank = |place: &Place| place.rank.map(|rank| rank.to_string()).unwrap_or_default();
            let ends = [
                ("from_node", link.from.node.clone()),
                ("from_rank", rank(&link.from)),
                ("to_node", link.to.node.clone()),
                ("to_rank", rank(&link.to)),
            ];
            set(&self.link_rate, &ends, bits_per_second as f64 / 8.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use ncclscope_model::Link;

    use super::*;
    use crate::collect::Contact;
    use crate::fixtures::{gpu_pod, slow_link};
    use crate::profile::Run;

    fn metrics(job: &str, links: u32) -> String {
        let link = |n| {
            let ends = slow_link(n, n + 1, 0);
            let bits_per_second = Some(8 * u64::from(links - n));
            Link {
                from: ends.from.unwrap(),
                to: ends.to.unwrap(),
                bytes: 1,
                bits_per_second,
                ..Link::default()
            }
        };
        let outlook = Outlook {
            findings: vec![slow_link(3, 0, 958)],
            figures: Arc::new(Figures::new((0..links).map(link).collect(), &[])),
            contacts: [("uid".into(), Contact::Reporting)].into(),
            ..Outlook::default()
        };
        let jobs = vec![(Run::of(&gpu_pod("p").owner("Job", job).view()), Arc::new(outlook))];
        render(
            &Admissions::default(),
            &[Arc::new(Posting { namespace: "team".into(), jobs, targets: vec![] })],
        )
    }

    #[test]
    fn only_a_jobs_slowest_links_get_a_series() {
        let text = metrics("llama", 1000);
        let rates = text.lines().filter(|line| line.starts_with("ncclscope_link_rate_bytes_per_second{"));
        let rates: Vec<f64> = rates.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect();
        assert_eq!(rates.len(), 256);
        assert!(rates.iter().all(|rate| (1.0..=256.0).contains(rate)));
        assert!(text.contains(r#"job_name="llama",state="measured"} 1000"#), "{text}");
    }

    #[test]
    fn a_jobs_name_stays_text() {
        let line = r#"ncclscope_job_open_findings{namespace="team",job_kind="Job",job_name="a\"} 7\n\\"} 1"#;
        assert!(metrics("a\"} 7\n\\", 1).contains(line));
    }
}
