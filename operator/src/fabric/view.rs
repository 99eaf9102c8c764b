//! Whose evidence counts for whom. Pods may lie, so a job's finding rests only on its own namespace and on those that
//! the installer has listed. The admin's findings rest on the listed ones, or with no list on all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use ncclscope_collector::FabricAdvice;
use ncclscope_diagnosis::{FabricFinding, FabricView, JobEvidence, Suspects, Verdict};
use ncclscope_metrics::Messages;

use crate::config::placement::Settings;
use crate::profile::Run;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct JobId {
    pub namespace: String,
    pub run: Run,
}

/// All that has been concluded about the fabric.
#[derive(Debug, Default)]
pub(crate) struct FabricSnapshot {
    /// The open ones first. They name every tenant's jobs, and so are for the admin alone.
    pub findings: Vec<FabricFinding<JobId>>,
    pub(super) messages: Messages,
    suspects: Arc<Suspects>,
    verdicts: BTreeMap<JobId, Vec<Verdict>>,
}

impl FabricSnapshot {
    pub(crate) fn advice(&self, namespace: &str, run: &Run) -> FabricAdvice {
        let verdicts = self.verdicts.get(&JobId { namespace: namespace.into(), run: run.clone() });
        FabricAdvice { suspects: self.suspects.clone(), verdicts: verdicts.cloned().unwrap_or_default() }
    }
}

#[derive(Default)]
pub(super) struct View {
    fabric: FabricView<JobId>,
    messages: Messages,
}

impl View {
    pub(super) fn update(
        &mut self,
        running: impl IntoIterator<Item = (JobId, Arc<JobEvidence>)>,
        trust: &Settings,
        now: Timestamp,
    ) -> FabricSnapshot {
        let running = Vec::from_iter(running);
        // The listed namespaces all hear the same evidence, and are `None` here.
        let audience = |job: &JobId| (!trust.lists(&job.namespace)).then(|| job.namespace.clone());
        let audiences: BTreeSet<_> = running
            .iter()
            .filter(|(_, evidence)| evidence.has_faults())
            .map(|(job, _)| audience(job))
            .collect();
        self.fabric.observe(now, running);

        let mut verdicts = BTreeMap::new();
        for own in audiences {
            let counts = |job: &JobId| trust.lists(&job.namespace) || Some(&job.namespace) == own.as_ref();
            verdicts.extend(self.fabric.verdicts(counts).into_iter().filter(|(job, _)| audience(job) == own));
        }
        let findings = self.fabric.conclude(now, |job| trust.believes(&job.namespace));
        self.messages.update(now, &Vec::from_iter(findings.iter().map(|it| it.finding.clone())));
        let (messages, suspects) = (self.messages.clone(), self.fabric.suspects().into());
        FabricSnapshot { findings, messages, suspects, verdicts }
    }
}
