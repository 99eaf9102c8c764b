//! One view of the fabric, from the evidence of many jobs.
//!
//! ```text
//! each job's evidence ─→ survey ─→ causes (the locator) ─┬─→ tracker (the lifecycle) ─→ findings, for the admin
//!                                                        └─→ verdicts, for each job
//! ```
//!
//! Jobs may lie, so the caller says each time whose evidence counts.

mod causes;
mod counters;
mod evidence;
mod survey;
mod tracker;
mod verdict;

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};

pub use self::evidence::{JobEvidence, Suspects};
pub(crate) use self::evidence::{PathFilter, TimedPath, key_of};
use self::survey::Survey;
use self::tracker::Tracker;
pub use self::tracker::{FabricFinding, Impact};
pub use self::verdict::Verdict;
pub(crate) use self::verdict::{Ruling, take_over_groups};

/// A GPU's NIC serves one job at a time, so it is often the next job that shows which end was at fault.
const ENDED_JOB_COUNTS_FOR: SignedDuration = SignedDuration::from_mins(30);
const MAX_ENDED_JOBS: usize = 256;

/// `J` names a job.
#[derive(educe::Educe)]
#[educe(Default(bound(false)))]
pub struct FabricView<J> {
    /// Each with when it ended.
    jobs: BTreeMap<J, (Arc<JobEvidence>, Option<Timestamp>)>,
    /// For sockets, and for RDMA.
    trackers: [Tracker<J>; 2],
}

impl<J: Clone + Ord> FabricView<J> {
    /// Takes the latest evidence of all running jobs.
    pub fn observe(&mut self, now: Timestamp, running: impl IntoIterator<Item = (J, Arc<JobEvidence>)>) {
        self.jobs.values_mut().for_each(|(_, ended_at)| _ = ended_at.get_or_insert(now));
        self.jobs.extend(running.into_iter().map(|(job, evidence)| (job, (evidence, None))));
        self.jobs.retain(|_, (evidence, ended_at)| {
            (evidence.has_faults() || !evidence.healthy.is_empty())
                && ended_at.is_none_or(|at| now.duration_since(at) < ENDED_JOB_COUNTS_FOR)
        });
        let ended =
            self.jobs.iter().filter_map(|(job, (it, at))| Some((it.has_faults(), (*at)?, job.clone())));
        for (.., job) in ended.sorted().rev().skip(MAX_ENDED_JOBS) {
            self.jobs.remove(&job);
        }
    }

    /// What jobs are to be asked about.
    pub fn suspects(&self) -> Suspects {
        let mut suspects = Suspects::default();
        for (evidence, _) in self.jobs.values().filter(|(_, ended_at)| ended_at.is_none()) {
            for end in evidence.faults.iter().flat_map(|it| &it.paths).flat_map(|path| &path.ends) {
                let switch = evidence.labels.get(&end.place.node).and_then(|labels| labels.first());
                suspects.0.extend(switch.into_iter().chain([&end.place.node]).cloned());
            }
        }
        suspects
    }

    /// Opens and clears findings by the jobs that count, and returns them in the order of
    /// [`ncclscope_model::Finding::worst_first`].
    pub fn conclude(&mut self, now: Timestamp, counts: impl Fn(&J) -> bool) -> Vec<FabricFinding<J>> {
        let mut findings = Vec::new();
        for (tracker, is_rdma) in self.trackers.iter_mut().zip([false, true]) {
            let (jobs, survey) = survey(&self.jobs, is_rdma, &counts);
            let causes = causes::of(&survey).into_iter().filter(|cause| !cause.is_refuted()).collect();
            tracker.update(now, causes, &jobs, &survey.topology);
            findings.extend(tracker.findings(is_rdma));
        }
        findings.sort_by_cached_key(|it| it.finding.worst_first());
        findings
    }

    /// What the jobs that count tell each other.
    pub fn verdicts(&self, counts: impl Fn(&J) -> bool) -> BTreeMap<J, Vec<Verdict>> {
        let mut verdicts = BTreeMap::<J, Vec<_>>::new();
        for is_rdma in [false, true] {
            let (jobs, survey) = survey(&self.jobs, is_rdma, &counts);
            for (job, verdict) in causes::of(&survey).iter().flat_map(|cause| verdict::of(&survey, cause)) {
                verdicts.entry(jobs[job].0.clone()).or_default().push(verdict);
            }
        }
        verdicts
    }
}

/// Also returns the name and the ranks of each job in it.
fn survey<'a, J>(
    jobs: &'a BTreeMap<J, (Arc<JobEvidence>, Option<Timestamp>)>,
    is_rdma: bool,
    counts: &impl Fn(&J) -> bool,
) -> (Vec<(&'a J, usize)>, Survey<'a>) {
    let counted = jobs.iter().filter(|(job, (evidence, _))| evidence.is_rdma == is_rdma && counts(job));
    let (names, evidence): (Vec<_>, Vec<_>) =
        counted.map(|(job, (it, ended_at))| ((job, it.ranks), (&**it, ended_at.is_none()))).unzip();
    (names, Survey::new(&evidence))
}
