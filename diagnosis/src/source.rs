//! What a source is. It turns one kind of input into evidence, and knows nothing of what becomes of that.

use ncclscope_model::evidence::{Evidence, Fault};
use ncclscope_model::{Details, Snapshot};
use ncclscope_protocol::observation::AgentTotals;
use ncclscope_protocol::{Reply, Request};

use crate::Nanos;
use crate::agents::AgentId;
use crate::clock::Offset;
use crate::fabric::{PathFilter, TimedPath};
use crate::input::{ExternalMetrics, Notice};
use crate::job::JobContext;
use crate::lifecycle::Lifecycle;

/// In the order of a round. A source has the methods that it needs, and must not rely on the order of sources.
#[allow(unused_variables)]
pub(crate) trait Source: Send {
    /// Adds what it wants of an agent.
    fn request(&self, job: &JobContext, agent: AgentId, request: &mut Request) {}

    /// Reads an agent's reply. It may take a field that no other source reads.
    fn absorb(&mut self, job: &JobContext, origin: &ReplyOrigin, reply: &mut Reply) {}

    /// Reads another profiler's metrics.
    fn absorb_metrics(&mut self, metrics: &ExternalMetrics) {}

    /// Reads what the collector has learnt by other means.
    fn absorb_notice(&mut self, job: &JobContext, notice: &Notice) {}

    /// An agent's pod is gone.
    fn retire(&mut self, agent: AgentId) {}

    /// All that it holds for and against components now.
    fn conclude(&mut self, job: &mut JobContext, findings: &Lifecycle) -> Vec<Evidence> {
        Vec::new()
    }

    /// Moves faults to a cause that the job's own evidence cannot show. Each keeps its index.
    fn relocate(&mut self, job: &JobContext, faults: &mut [Fault]) {}

    /// Adds what it knows of a fault that has been located, by whichever source's evidence.
    fn annotate(&self, job: &JobContext, fault: &mut Fault) {}

    /// Adds its part of each round's snapshot.
    fn snapshot(&self, snapshot: &mut Snapshot) {}

    /// Adds what is too costly to make in each round.
    fn details(&self, job: &JobContext, details: &mut Details) {}

    /// The paths that it has lately timed, for the view of the fabric.
    fn paths(&self, job: &JobContext, is_wanted: &mut PathFilter) -> Vec<TimedPath> {
        Vec::new()
    }
}

/// Where a reply is from, and how far its times can be trusted.
pub(crate) struct ReplyOrigin {
    pub agent: AgentId,
    pub offset: Offset,
    pub answered_at: Nanos,
    /// The agent's clock was set, so the times in the reply mean nothing.
    pub was_clock_set: bool,
    /// Whether its activity is for [`JobContext::slice`].
    pub covers_slice: bool,
    /// What its totals have grown by.
    pub growth: AgentTotals,
}

/// A source's file ends with `inventory::submit!(Registration::of::<ItsType>());`.
pub(crate) struct Registration {
    name: fn() -> &'static str,
    new: fn() -> Box<dyn Source>,
}

inventory::collect!(Registration);

impl Registration {
    pub(crate) const fn of<S: Source + Default + 'static>() -> Self {
        Self { name: std::any::type_name::<S>, new: || Box::new(S::default()) }
    }
}

/// One of each, in an order that does not depend on the linker's.
pub(crate) fn all() -> Vec<Box<dyn Source>> {
    let mut all = Vec::from_iter(inventory::iter::<Registration>);
    all.sort_by_key(|source| (source.name)());
    all.into_iter().map(|source| (source.new)()).collect()
}
