//! The evidence of several jobs on one network, and what its healthy paths prove.

use std::collections::BTreeSet;

use ncclscope_model::evidence::{FabricFact, Path};
use ncclscope_model::{Location, Place, Topology};
use rustc_hash::FxHashMap;

use super::evidence::{JobEvidence, JobFault, is_of_rate};
use crate::settings::SLOW_BELOW_PERCENT;

/// Links. Fewer may have found a good route through a group that has few left.
const MIN_LINKS_TO_CLEAR_A_GROUP: usize = 2;

#[derive(Default)]
pub(super) struct Survey<'a> {
    pub topology: Topology,
    pub claims: Vec<Claim<'a>>,
    healthy: Vec<Healthy<'a>>,
    /// The same by a port, and which end of them it is.
    healthy_at: FxHashMap<(&'a Place, usize), Vec<Healthy<'a>>>,
    /// Of each port on any path, the nearest first.
    groups: FxHashMap<&'a Place, Vec<String>>,
}

/// One job's fault.
#[derive(Clone, Copy)]
pub(super) struct Claim<'a> {
    /// An index among the jobs surveyed.
    pub job: usize,
    pub is_running: bool,
    pub of: &'a JobFault,
}

#[derive(Clone, Copy)]
struct Healthy<'a> {
    job: usize,
    path: &'a Path,
    rate: f64,
}

impl<'a> Survey<'a> {
    /// Takes each job's evidence, and whether it still runs.
    pub(super) fn new(jobs: &[(&'a JobEvidence, bool)]) -> Self {
        let running = jobs.iter().filter(|(_, is_running)| *is_running);
        let earliest = running.flat_map(|(evidence, _)| &evidence.faults).map(|it| it.fault.since).min();
        let mut survey = Self::default();
        let Some(earliest) = earliest else { return survey };
        for (job, &(evidence, is_running)) in jobs.iter().enumerate() {
            evidence.labels.iter().for_each(|(node, labels)| survey.topology.describe(node, labels.clone()));
            survey.claims.extend(evidence.faults.iter().map(|of| Claim { job, is_running, of }));
            let healthy = evidence.healthy.iter().map(|(path, rate)| Healthy { job, path, rate: *rate });
            let is_recent = |it: &Healthy| it.path.ends.iter().any(|end| end.healthy_until > Some(earliest));
            survey.healthy.extend(healthy.filter(is_recent));
        }
        for healthy in &survey.healthy {
            for (end, it) in healthy.path.ends.iter().enumerate() {
                survey.healthy_at.entry((&it.place, end)).or_default().push(*healthy);
            }
        }
        let slow = survey.claims.iter().flat_map(|it| &it.of.paths);
        for end in slow.chain(survey.healthy.iter().map(|it| it.path)).flat_map(|path| &path.ends) {
            survey.groups.entry(&end.place).or_insert_with(|| survey.topology.groups(&end.place).collect());
        }
        // What a job that has ended held against a group cannot be told from its own settings any more.
        let mut claims = std::mem::take(&mut survey.claims);
        claims.retain(|it| it.is_running || !(it.is_shared() || survey.has_recovered(it)));
        Self { claims, ..survey }
    }

    /// The healthy paths that bear on these claims. A job that has never been faster takes a slow path for healthy,
    /// so another job's path counts only if it reached what the nearest slow paths should.
    pub(super) fn healthy_beside(&self, claims: &[Claim<'a>]) -> Vec<(usize, &'a Path)> {
        let mut standards = FxHashMap::<&str, (f64, BTreeSet<usize>)>::default();
        for claim in claims {
            for name in claim.of.paths.iter().flat_map(|it| &it.ends).flat_map(|end| self.around(&end.place))
            {
                let (rate, jobs) = standards.entry(name).or_default();
                *rate = rate.max(claim.min_healthy_rate());
                jobs.insert(claim.job);
            }
        }
        let counts = |it: &&Healthy<'a>| {
            let nearest = |port| self.around(port).find_map(|name| standards.get(name));
            let mut standards = it.path.ends.iter().filter_map(|end| nearest(&end.place));
            standards.any(|(rate, jobs)| it.rate >= *rate || jobs.contains(&it.job))
        };
        self.healthy.iter().filter(counts).map(|it| (it.job, it.path)).collect()
    }

    /// What other jobs' healthy paths say of the place that a claim blames.
    pub(super) fn cleared(&self, claim: &Claim<'a>) -> Option<FabricFact> {
        let JobFault { fault, paths, .. } = claim.of;
        // A link that stalls now and then still reads its full rate.
        if !is_of_rate(fault.symptom.kind()) || paths.is_empty() {
            return None;
        }
        let by_another = |port, end| self.proofs(claim, port, end).any(|it| it.job != claim.job);
        match &fault.location {
            Location::Job => None,
            Location::Link { from, to } if !by_another(from, 0) && !by_another(to, 1) => None,
            Location::Link { from, to } => {
                Some(match [(from, 0), (to, 1)].map(|(port, end)| self.proofs(claim, port, end).next()) {
                    [Some(_), Some(_)] => FabricFact::BothEndsAreWell,
                    [Some(_), None] => FabricFact::StartAt(to.node.clone()),
                    [None, _] => FabricFact::StartAt(from.node.clone()),
                })
            }
            Location::At(at) => {
                let ends = paths.iter().flat_map(|path| path.ends.iter().enumerate());
                let mut blamed = ends.filter(|(_, it)| it.place.node == at.node);
                blamed.all(|(end, it)| by_another(&it.place, end)).then_some(FabricFact::IsWell)
            }
            Location::Shared { name, .. } => self.others_clear(name, claim).then_some(FabricFact::IsWell),
        }
    }

    /// Whether other jobs get through a group well, by the way that the claim's paths take.
    pub(super) fn others_clear(&self, name: &str, claim: &Claim) -> bool {
        let mut others = self.healthy_through(name, claim, |job| job != claim.job);
        others.nth(MIN_LINKS_TO_CLEAR_A_GROUP - 1).is_some()
    }

    /// The healthy paths of some jobs that cross a group as the claim's do. Those within it and those that leave it
    /// cross different cables.
    pub(super) fn healthy_through(
        &self,
        name: &str,
        claim: &Claim,
        is_of: impl Fn(usize) -> bool,
    ) -> impl Iterator<Item = &'a Path> {
        let ways: BTreeSet<_> = claim.of.paths.iter().map(|path| self.ends_in(name, path)).collect();
        let is_alike = move |it: &&Healthy| {
            let ends = self.ends_in(name, it.path);
            ends > 0 && ways.contains(&ends)
        };
        let clears = move |it: &&Healthy| is_of(it.job) && (it.clears(claim, 0) || it.clears(claim, 1));
        self.healthy.iter().filter(clears).filter(is_alike).map(|it| it.path)
    }

    /// How many of a path's ends are in a group.
    pub(super) fn ends_in(&self, name: &str, path: &Path) -> usize {
        path.ends.iter().filter(|end| self.groups[&*end.place].iter().any(|group| group == name)).count()
    }

    /// A port's node, and then its groups.
    fn around(&self, port: &'a Place) -> impl Iterator<Item = &str> {
        [&port.node].into_iter().chain(&self.groups[port]).map(String::as_str)
    }

    /// The paths that show a port to be well as a sender, which is end 0, or as a receiver.
    fn proofs(&self, claim: &Claim, port: &'a Place, end: usize) -> impl Iterator<Item = &Healthy<'a>> {
        self.healthy_at.get(&(port, end)).into_iter().flatten().filter(move |it| it.clears(claim, end))
    }

    /// Whether another job has since found one of its paths well.
    fn has_recovered(&self, claim: &Claim<'a>) -> bool {
        claim.of.paths.iter().any(|Path { ends, .. }| {
            let mut proofs = self.proofs(claim, &ends[0].place, 0);
            proofs.any(|it| it.job != claim.job && it.path.ends[1].place == ends[1].place)
        })
    }
}

impl Claim<'_> {
    pub(super) fn is_shared(&self) -> bool {
        self.of.fault.location.shared().is_some()
    }

    /// In bits a second.
    fn min_healthy_rate(&self) -> f64 {
        let reference = self.of.fault.symptom.shortfall().and_then(|shortfall| shortfall.reference);
        reference.map_or(0.0, |(rate, _)| rate * f64::from(SLOW_BELOW_PERCENT) / 100.0)
    }
}

impl Healthy<'_> {
    fn clears(&self, claim: &Claim, end: usize) -> bool {
        self.path.ends[end].healthy_until > Some(claim.of.fault.since)
            && (self.job == claim.job || self.rate >= claim.min_healthy_rate())
    }
}
