//! Remembers hardware findings across jobs and probes, and marks their nodes if the installer allows it.
//!
//! ```text
//! jobs, probes -> evidence -> memory (a ConfigMap) -> marks (a label on Nodes) -> new pods prefer other nodes
//! ```
//!
//! `fault`, `memory` and `marks` are pure. The last step is the webhook's.

mod fault;
mod keeper;
mod marker;
mod marks;
mod memory;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use ncclscope_model::{Finding, Link};
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;

pub(crate) use self::fault::Fabric;
pub(crate) use self::keeper::keep;
use crate::collect::{Outlook, Outlooks};
use crate::profile::{Period, Run, Selector};

/// A probe's verdict waits no longer for the marks that follow from it.
const TAKEN_IN_WITHIN: Duration = Duration::from_secs(10);

/// The installer's settings, which no tenant can change.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "placement")]
pub(crate) struct Settings {
    /// Label the Nodes that have a remembered hardware finding
    #[arg(long, requires = "evidence_namespaces")]
    mark_nodes: bool,
    /// A namespace whose jobs and probes are believed about hardware, or * [default: all]
    #[arg(long = "evidence-namespace", value_name = "NAMESPACE")]
    evidence_namespaces: Vec<String>,
    /// The Nodes that may be marked, as a label selector in JSON
    #[arg(long, value_name = "SELECTOR", default_value = "{}", value_parser = crate::fleet::selector)]
    markable_nodes: Selector,
    /// The largest share of those that is marked at one time
    #[arg(long, value_name = "PERCENT", default_value_t = 25)]
    #[arg(value_parser = clap::value_parser!(u8).range(0..=100))]
    max_marked_percent: u8,
    /// How long a hardware finding is remembered after it was last seen
    #[arg(long, value_name = "TIME", default_value = "7d")]
    #[arg(value_parser = |text: &str| Period::try_from(text.to_owned()))]
    forget_findings_after: Period,
}

impl Settings {
    fn believes(&self, namespace: &str) -> bool {
        let listed = &self.evidence_namespaces;
        listed.is_empty() || listed.iter().any(|name| name == "*" || name == namespace)
    }
}

/// What one job or one run of a probe says of the hardware.
#[derive(Clone, Copy, Debug)]
struct Evidence<'a> {
    namespace: &'a str,
    /// Such as `NcclProbe nightly`.
    source: &'a str,
    fabric: Fabric,
    findings: &'a [Finding],
    links: &'a [Link],
    /// No link was measured earlier.
    began_at: Timestamp,
}

/// A probe's evidence.
#[derive(Debug)]
pub(crate) struct Testimony {
    pub namespace: String,
    pub source: String,
    pub fabric: Fabric,
    pub findings: Vec<Finding>,
    pub links: Vec<Link>,
    pub began_at: Timestamp,
}

/// Where the leader's tasks leave their evidence, and where its metrics find the outcome.
#[derive(Debug, Default)]
pub(crate) struct Placement {
    state: Mutex<State>,
    has_testimony: Notify,
}

#[derive(Debug, Default)]
struct State {
    inbox: Inbox,
    degraded: BTreeMap<String, bool>,
}

#[derive(Debug, Default)]
struct Inbox {
    /// The latest of each job, by its namespace.
    jobs: BTreeMap<(String, Run), Arc<Outlook>>,
    /// Each sender is dropped once its testimony has been acted on.
    probes: Vec<(Testimony, oneshot::Sender<()>)>,
}

impl Placement {
    pub(crate) fn hear_jobs(&self, namespace: &str, outlooks: &Outlooks) {
        let heard = outlooks.iter().filter(|(_, outlook)| outlook.ranks > 0);
        let heard = heard.map(|(run, outlook)| ((namespace.to_owned(), run.clone()), outlook.clone()));
        self.lock().inbox.jobs.extend(heard);
    }

    /// Returns once it is stored and the Nodes show it, so that whoever waits for a probe can start a job at once.
    pub(crate) async fn hear_probe(&self, testimony: Testimony) {
        let (receipt, taken_in) = oneshot::channel();
        self.lock().inbox.probes.push((testimony, receipt));
        self.has_testimony.notify_one();
        let _ = timeout(TAKEN_IN_WITHIN, taken_in).await;
    }

    /// The nodes that remembered findings blame, with whether each is marked.
    pub(crate) fn degraded_nodes(&self) -> BTreeMap<String, bool> {
        self.lock().degraded.clone()
    }

    /// For a replica that no longer leads.
    pub(crate) fn clear(&self) {
        *self.lock() = State::default();
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
