//! Joins several jobs' faults into the fewest causes, by giving the locator all their paths at once.
//!
//! A job may be slow everywhere by its own settings. So what it holds against a group is never turned against single
//! NICs, and a group never takes in the fault of a job whose other paths through it are well.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use ncclscope_model::evidence::{Evidence, FabricFact, Fact, Fault, Path, Shortfall, Symptom};
use ncclscope_model::{Component, FABRIC, FindingKind, Location};
use rustc_hash::FxHashSet;

use super::counters;
use super::evidence::{is_of_rate, key_of, labels, link_of};
use super::survey::{Claim, Survey};
use crate::lifecycle::Lifecycle;
use crate::locate::{LocatorContext, locate};

/// Share of a job's slow paths that a cause must explain. Otherwise it would hide the rest.
const MIN_EXPLAINED_SHARE: f64 = 0.75;
/// A job's healthy paths through a group, for each slow one, as the locator allows.
const MAX_HEALTHY_PER_SLOW: f64 = 0.25;
/// Any two cables have the fabric in common, though each may count as two slow links.
const MIN_CABLES_WITHOUT_A_LABEL: usize = 3;

/// A fault of the fabric, and the jobs' faults that it accounts for.
pub(super) struct Cause<'a> {
    pub fault: Fault,
    pub claims: Vec<Claim<'a>>,
}

/// Those that some running job suffers from.
pub(super) fn of<'a>(survey: &Survey<'a>) -> Vec<Cause<'a>> {
    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    for claim in &survey.claims {
        by_kind.entry(Some(claim.of.key.0).filter(|&kind| !is_of_rate(kind))).or_default().push(*claim);
    }
    let mut causes = Vec::new();
    for mut claims in by_kind.into_values() {
        causes.extend(join(survey, &mut claims));
        let (shared, mut claims): (Vec<_>, Vec<_>) = claims.into_iter().partition(Claim::is_shared);
        causes.extend(join(survey, &mut claims));
        // The oldest speaks for those at one place, so that the finding does not turn round as others come.
        let alone = shared.into_iter().chain(claims).filter(|it| it.is_running);
        let alone = alone.sorted_by_key(|it| it.of.fault.since);
        causes.extend(alone.map(|claim| Cause { fault: claim.of.fault.clone(), claims: vec![claim] }));
    }
    let mut by_place = BTreeMap::<_, Cause>::new();
    for Cause { fault, claims } in causes.into_iter().filter(|it| it.claims.iter().any(|it| it.is_running)) {
        by_place.entry(key_of(&fault)).or_insert(Cause { fault, claims: Vec::new() }).claims.extend(claims);
    }
    by_place.into_values().map(|cause| cause.described(survey)).collect()
}

/// Takes out the claims that a group, a node or a NIC explains.
fn join<'a>(survey: &Survey<'a>, claims: &mut Vec<Claim<'a>>) -> Vec<Cause<'a>> {
    let Some(first) = claims.first().filter(|it| claims.len() > 1 || it.is_shared()) else {
        return Vec::new();
    };
    let is_of_rate = is_of_rate(first.of.key.0);
    let healthy = survey.healthy_beside(claims);
    let slow = distinct(claims);
    let faulty: FxHashSet<_> = slow.iter().filter(|_| !is_of_rate).map(|path| link_of(path)).collect();
    let well = healthy.iter().map(|(_, path)| *path).filter(|path| !faulty.contains(&link_of(path)));
    let evidence = slow.into_iter().chain(well).cloned().map(Evidence::Path).collect_vec();
    // It is told of no open finding, since an open group would take in every later fault within it.
    let (findings, known_good) = (&Lifecycle::default(), &BTreeSet::new());
    let faults =
        locate(&evidence, &LocatorContext { topology: &survey.topology, findings, known_good }).faults;

    // A group can come twice: for the paths within it, and for those that leave it.
    let mut places = BTreeMap::<_, (Fault, FxHashSet<Component>)>::new();
    for fault in faults {
        let explained = fault.explains.iter().map(|(_, component)| component.clone()).collect_vec();
        places.entry(key_of(&fault)).or_insert((fault, FxHashSet::default())).1.extend(explained);
    }
    let mut causes = Vec::new();
    for (fault, explained) in places.into_values() {
        let belongs = |claim: &Claim| {
            let paths = &claim.of.paths;
            let count = paths.iter().filter(|path| explained.contains(&link_of(path))).count();
            count > 0
                && count as f64 >= MIN_EXPLAINED_SHARE * paths.len() as f64
                && match &fault.location {
                    Location::Shared { name, .. } => claim.is_shared() || !is_spared(survey, name, claim),
                    Location::At(_) => is_of_rate && !claim.is_shared(),
                    Location::Link { .. } | Location::Job => false,
                }
        };
        let (members, rest): (Vec<_>, Vec<_>) = claims.iter().copied().partition(belongs);
        let fault = match fault.location.shared() {
            Some(name) => group_fault(survey, name, &members),
            None => Some(fault),
        };
        // A job knows its own paths better. Alone, it can only learn how far its group reaches. It may have so many
        // more paths than the others that the locator takes their healthy ones for noise.
        let adds_something = |fault: &Fault| match members.iter().map(|it| it.job).all_equal_value() {
            Ok(job) => {
                let stands =
                    |it: &Claim| fault.location.shared().is_some_and(|name| !survey.others_clear(name, it));
                members.iter().all(|it| it.is_shared() && stands(it)) && healthy.iter().any(|it| it.0 != job)
            }
            Err(_) => !members.is_empty(),
        };
        if let Some(fault) = fault.filter(adds_something) {
            *claims = rest;
            causes.push(Cause { fault, claims: members });
        }
    }
    causes
}

/// Each direction of a link once, by the job that has found it slowest.
pub(super) fn distinct<'a>(claims: &[Claim<'a>]) -> Vec<&'a Path> {
    let paths =
        claims.iter().flat_map(|claim| &claim.of.paths).sorted_by(|a, b| share(a).total_cmp(&share(b)));
    paths.unique_by(|path| [&path.ends[0].place, &path.ends[1].place]).collect()
}

fn share(path: &Path) -> f64 {
    path.shortfall.as_deref().map_or(1.0, Shortfall::share)
}

/// Whether the claim's own job gets through the group well by other paths.
fn is_spared(survey: &Survey, name: &str, claim: &Claim) -> bool {
    let paths = survey.claims.iter().filter(|it| it.job == claim.job).flat_map(|it| &it.of.paths);
    let slow = paths.filter(|path| survey.ends_in(name, path) > 0).count();
    let healthy = survey.healthy_through(name, claim, |job| job == claim.job).count();
    is_of_rate(claim.of.key.0) && healthy as f64 > MAX_HEALTHY_PER_SLOW * slow as f64
}

/// The locator names the widest group that nothing contradicts. Much of a cluster may be idle, and contradict
/// nothing, so this names the nearest switch that all the paths cross.
fn group_fault(survey: &Survey, widest: &str, claims: &[Claim]) -> Option<Fault> {
    let paths = distinct(claims);
    let crossed = crossed_by_all(survey, &paths);
    let nearer = crossed.iter().take_while(|tier| !tier.iter().any(|name| name == widest));
    let is_rail = widest != FABRIC && !crossed.iter().flatten().any(|name| name == widest);
    let nearest = nearer.filter(|tier| tier.len() == 1 && !is_rail).flatten().next();
    let name = nearest.map_or(widest, String::as_str);
    let cables = paths.iter().map(|path| link_of(path)).unique().count();
    if cables < MIN_CABLES_WITHOUT_A_LABEL && (name == FABRIC || is_rail) {
        return None;
    }
    let worst = paths.first()?;
    let [from, to] = [0, 1].map(|end| (*worst.ends[end].place).clone());
    let location = Location::Shared { name: name.into(), from, to };
    let since = claims.iter().map(|it| it.of.fault.since).min()?;
    let owner = claims.iter().find(|it| it.of.paths.iter().any(|path| std::ptr::eq(path, *worst)))?;
    Some(if is_of_rate(owner.of.key.0) {
        let shortfall = worst.shortfall.as_deref()?.clone();
        Fault::new(Symptom::SlowGroup { shortfall, links: paths.len() }, location, since)
    } else {
        let facts = vec![Fact::Fabric(FabricFact::SharedBy(cables))];
        Fault { facts, ..Fault::new(owner.of.fault.symptom.clone(), location, since) }
    })
}

/// The labelled groups in which each path has an end, by tier and nearest first.
fn crossed_by_all(survey: &Survey, paths: &[&Path]) -> Vec<Vec<String>> {
    let mut tiers = BTreeMap::<_, BTreeSet<_>>::new();
    for end in paths.first().into_iter().flat_map(|path| &path.ends) {
        for (tier, name) in labels(&survey.topology, &end.place.node).into_iter().enumerate() {
            if paths.iter().all(|path| survey.ends_in(&name, path) > 0) {
                tiers.entry(tier).or_default().insert(name);
            }
        }
    }
    tiers.into_values().map(Vec::from_iter).collect()
}

impl Cause<'_> {
    pub(super) fn has_several_jobs(&self) -> bool {
        !self.claims.iter().map(|it| it.job).all_equal()
    }

    /// What healthy paths say of its place, where that is just the place which its first job has named.
    fn cleared(&self) -> Option<&FabricFact> {
        self.fault.facts.iter().find_map(|fact| match fact {
            Fact::Fabric(FabricFact::SharedBy(_) | FabricFact::AlsoCross(_)) => None,
            Fact::Fabric(fact) => Some(fact),
            _ => None,
        })
    }

    /// Whether other jobs have shown that the group which it names is not the cause. Several jobs that are slow
    /// everywhere may still share a switch that has no label.
    pub(super) fn is_refuted(&self) -> bool {
        let is_suspect = |name| name == FABRIC && self.has_several_jobs();
        self.cleared().is_some() && self.fault.location.shared().is_some_and(|name| !is_suspect(name))
    }

    fn described(mut self, survey: &Survey) -> Self {
        let paths = distinct(&self.claims);
        let is_its_own = |claim: &&Claim| claim.of.fault == self.fault || !self.has_several_jobs();
        let is_at_its_place = |claim: &&Claim| key_of(&claim.of.fault) == key_of(&self.fault);
        let mut facts = Vec::from_iter(
            self.claims.first().filter(is_its_own).filter(is_at_its_place).and_then(|it| survey.cleared(it)),
        );
        if let Some(name) = self.fault.location.shared() {
            let tier =
                crossed_by_all(survey, &paths).into_iter().find(|tier| tier.iter().any(|it| it == name));
            facts.extend(tier.into_iter().flatten().filter(|it| it != name).map(FabricFact::AlsoCross));
        }
        counters::combine(&mut self.fault, &self.claims);
        self.fault.facts.extend(facts.into_iter().map(Fact::Fabric));
        let links = paths.iter().map(|path| (FindingKind::SlowLink, link_of(path)));
        let links = links.filter(|_| is_of_rate(self.fault.symptom.kind()));
        self.fault.explains = self.claims.iter().map(|it| key_of(&it.of.fault)).chain(links).collect();
        self
    }
}
