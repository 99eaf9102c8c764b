//! Remembers hardware findings across jobs and probes, and marks their nodes if the installer allows it.
//!
//! ```text
//! jobs, probes -> evidence -> memory (a ConfigMap) -> marks (a label on Nodes) -> new pods prefer other nodes
//! ```
//!
//! Only `controller` and `marker` have I/O. The last step is the webhook's. `fence` takes its suspects from the memory.

mod controller;
mod fault;
mod incidents;
mod marker;
mod marks;
mod memory;
mod suspects;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use ncclscope_model::{Finding, Link};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;

pub(crate) use self::controller::keep;
pub(crate) use self::fault::{Fabric, RememberedFault};
pub(crate) use self::memory::Memory;
pub(crate) use self::suspects::Suspicion;
use crate::job_records::JobStates;
use crate::profile::Run;
use ncclscope_collector::JobState;

/// A probe's verdict waits no longer for the marks that follow from it.
const TAKEN_IN_WITHIN: Duration = Duration::from_secs(10);

/// What one job or one run of a probe says of the hardware.
#[derive(Clone, Copy, Debug)]
struct Measurements<'a> {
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
pub(crate) struct ProbeResult {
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
    inbox: Mutex<Inbox>,
    degraded: Mutex<BTreeMap<String, bool>>,
    memory: Mutex<Option<Arc<Memory>>>,
    has_probe_result: Notify,
}

#[derive(Debug, Default)]
struct Inbox {
    /// The latest of each job, by its namespace.
    jobs: BTreeMap<(String, Run), Arc<JobState>>,
    /// Each sender is dropped once its probe result has been acted on.
    probes: Vec<(ProbeResult, oneshot::Sender<()>)>,
}

impl Placement {
    pub(crate) fn add_jobs(&self, namespace: &str, job_states: &JobStates) {
        let heard = job_states.iter().filter(|(_, job_state)| job_state.snapshot.ranks > 0);
        let heard = heard.map(|(run, job_state)| ((namespace.to_owned(), run.clone()), job_state.clone()));
        self.inbox.lock().jobs.extend(heard);
    }

    /// Returns once it is stored and the Nodes show it, so that whoever waits for a probe can start a job at once.
    pub(crate) async fn add_probe(&self, probe_result: ProbeResult) {
        let (receipt, taken_in) = oneshot::channel();
        self.inbox.lock().probes.push((probe_result, receipt));
        self.has_probe_result.notify_one();
        let _ = timeout(TAKEN_IN_WITHIN, taken_in).await;
    }

    /// The nodes that remembered findings blame, with whether each is marked.
    pub(crate) fn degraded_nodes(&self) -> BTreeMap<String, bool> {
        self.degraded.lock().clone()
    }

    /// `None` until the leader has read what is stored.
    pub(crate) fn memory(&self) -> Option<Arc<Memory>> {
        self.memory.lock().clone()
    }

    /// For a replica that no longer leads.
    pub(crate) fn clear(&self) {
        (*self.inbox.lock(), *self.degraded.lock(), *self.memory.lock()) = Default::default();
    }
}
