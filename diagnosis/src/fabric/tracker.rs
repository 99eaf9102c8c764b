//! One network's causes over time, with the jobs that each has hit.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use ncclscope_model::evidence::Fault;
use ncclscope_model::{Component, Finding, FindingKind, Place, SuspectEnd, Topology};

use super::causes::Cause;
use super::evidence::key_of;
use super::verdict::take_over_groups;
use crate::lifecycle::Lifecycle;

/// Jobs see one fault begin and end some seconds apart. A cause must be there for so long to open its finding, and be
/// gone for so long to close it, so that the stages between make no findings.
const SETTLES_IN: SignedDuration = SignedDuration::from_secs(4);
/// For one finding. Past it, those that it no longer hits and that it cost least are forgotten.
const MAX_JOBS: usize = 1000;

/// A fault of the hardware, whichever jobs it hits.
#[derive(Clone, Debug)]
pub struct FabricFinding<J> {
    /// Its places have no rank or pod.
    pub finding: Finding,
    /// Otherwise sockets carried the traffic. The two seldom share a NIC or a switch.
    pub is_rdma: bool,
    /// Those that it hits now, and those that it has hit.
    pub jobs: BTreeMap<J, Impact>,
}

impl<J> FabricFinding<J> {
    /// The one end of its link that the evidence points to.
    pub fn suspect_end(&self) -> Option<&Place> {
        let (from, to) = self.finding.location.ends()?;
        match self.finding.suspect_end? {
            SuspectEnd::From => Some(from),
            SuspectEnd::To => Some(to),
            SuspectEnd::Neither => None,
        }
    }
}

/// What a fault has done to one job.
#[derive(Clone, Debug, PartialEq)]
pub struct Impact {
    /// The id of the job's own finding.
    pub finding: String,
    /// The job's ranks.
    pub gpus: usize,
    /// `None` if the job's usual speed is not known.
    pub lost_gpu_seconds: Option<f64>,
    /// Whether the job still suffers from it.
    pub is_current: bool,
}

#[derive(educe::Educe)]
#[educe(Default(bound(false)))]
pub(super) struct Tracker<J> {
    candidates: BTreeMap<(FindingKind, Component), Candidate<J>>,
    lifecycle: Lifecycle,
    /// By the finding's id.
    impacts: BTreeMap<String, BTreeMap<J, Impact>>,
}

struct Candidate<J> {
    fault: Fault,
    impacts: Vec<(J, Impact)>,
    first_seen_at: Timestamp,
    missing_since: Option<Timestamp>,
}

impl<J: Clone + Ord> Tracker<J> {
    /// `jobs` has the name and the ranks of each that the causes refer to.
    pub(super) fn update(
        &mut self,
        now: Timestamp,
        causes: Vec<Cause>,
        jobs: &[(&J, usize)],
        topology: &Topology,
    ) {
        self.candidates.values_mut().for_each(|it| _ = it.missing_since.get_or_insert(now));
        for cause in causes {
            let key = key_of(&cause.fault);
            let first_seen_at = self.candidates.get(&key).map_or(now, |it| it.first_seen_at);
            self.candidates.insert(key, Candidate::new(cause, jobs, first_seen_at));
        }
        let has_settled = |from: Timestamp, until: Timestamp| until.duration_since(from) >= SETTLES_IN;
        self.candidates.retain(|_, it| {
            it.missing_since.is_none_or(|at| has_settled(it.first_seen_at, at) && !has_settled(at, now))
        });
        let settled = self.candidates.values().filter(|it| has_settled(it.first_seen_at, now));
        let mut faults = Vec::from_iter(settled.map(|it| it.fault.clone()));
        // A finding is taken over only once its own cause is gone.
        faults.iter_mut().for_each(|it| it.explains.retain(|key| !self.candidates.contains_key(key)));
        take_over_groups(&mut faults, topology);
        self.lifecycle.update(now, faults, &[]);
        self.count_impacts();
    }

    fn count_impacts(&mut self) {
        let mut earlier = std::mem::take(&mut self.impacts);
        for finding in self.lifecycle.findings() {
            let mut impacts = earlier.remove(&finding.id).unwrap_or_default();
            impacts.values_mut().for_each(|impact| impact.is_current = false);
            for (job, new) in self.candidate(&finding).into_iter().flat_map(|it| &it.impacts) {
                // A job's findings at one time slow the same steps, so the worst one counts.
                let known = impacts.entry(job.clone()).or_insert_with(|| new.clone());
                let is_current = known.is_current || new.is_current;
                if new.lost_gpu_seconds > known.lost_gpu_seconds {
                    known.clone_from(new);
                }
                known.is_current = is_current;
            }
            while impacts.len() > MAX_JOBS {
                let worth = |it: &Impact| (it.is_current, it.lost_gpu_seconds.unwrap_or(0.0) as u64);
                let least = impacts.iter().min_by_key(|(_, it)| worth(it)).map(|(job, _)| job.clone());
                impacts.remove(&least.expect("it is not empty"));
            }
            self.impacts.insert(finding.id, impacts);
        }
    }

    fn candidate(&self, finding: &Finding) -> Option<&Candidate<J>> {
        self.candidates.get(&(finding.kind, finding.component())).filter(|_| finding.is_open())
    }

    pub(super) fn findings(&self, is_rdma: bool) -> impl Iterator<Item = FabricFinding<J>> {
        self.lifecycle.findings().into_iter().map(move |finding| {
            let jobs = self.impacts.get(&finding.id).cloned().unwrap_or_default();
            // Each network's lifecycle counts its ids by itself.
            let id = format!("{}-{}", if is_rdma { "rdma" } else { "tcp" }, finding.id);
            FabricFinding { finding: Finding { id, ..finding.shortened() }, is_rdma, jobs }
        })
    }
}

impl<J: Clone> Candidate<J> {
    fn new(cause: Cause, jobs: &[(&J, usize)], first_seen_at: Timestamp) -> Self {
        let impacts = cause.claims.iter().map(|claim| {
            let ((job, gpus), finding) = (jobs[claim.job], claim.of.finding.clone());
            let lost_gpu_seconds = claim.of.lost_seconds.map(|seconds| seconds * gpus as f64);
            (job.clone(), Impact { finding, gpus, lost_gpu_seconds, is_current: claim.is_running })
        });
        Self { impacts: impacts.collect(), fault: cause.fault, first_seen_at, missing_since: None }
    }
}
