//! Decides which probes to start and to end, which nodes to fence and to release, and what to tell the admin.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};

use super::breaker::Breaker;
use super::case::{Case, is_recent};
use super::node::{Fence, NodeView};
use super::verdict::{Outcome, ProbeView, Verdict};
use super::{Summary, partners};
use crate::config::fence::Settings;
use crate::placement::{Fabric, Memory};
use crate::profile::Mode;

/// As many as one namespace runs at a time.
const MAX_RUNNING_PROBES: usize = 4;
/// For people to read, after its node is settled.
const PROBE_IS_KEPT_FOR: SignedDuration = SignedDuration::from_hours(24);
/// So that a new leader does not repeat old verdicts.
const VERDICT_IS_NEWS_FOR: SignedDuration = SignedDuration::from_mins(1);

pub(super) struct Seen<'a> {
    pub settings: &'a Settings,
    pub nodes: &'a [NodeView],
    pub probes: &'a [ProbeView],
    pub memory: &'a Memory,
    /// The switches that the view of the fabric has lately blamed.
    pub shared_causes: &'a BTreeSet<String>,
    pub now: Timestamp,
}

/// The same in a dry run, which carries out less of it.
#[derive(Debug, Default)]
pub(super) struct Plan {
    /// By node.
    pub changes: BTreeMap<String, Change>,
    pub obsolete_probes: Vec<ProbeView>,
    /// Each node with its partners.
    pub new_probes: BTreeMap<String, Vec<String>>,
    /// All that hold now. Those that are new become Events.
    pub notices: BTreeSet<Notice>,
    pub summary: Summary,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Change {
    Fence { fabric: Fabric, message: String },
    Release { reason: &'static str, message: String },
}

/// It names no job or namespace of a tenant's, since others than their owners read it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Notice {
    /// `None` if it is of the whole cluster.
    pub node: Option<String>,
    pub reason: &'static str,
    pub note: String,
}

pub(super) fn decide(seen: &Seen<'_>) -> Plan {
    let Seen { settings, nodes, probes, memory, .. } = *seen;
    let with_gpus = nodes.iter().filter(|node| node.has_gpus).count();
    let mut suspects = memory.suspects(if with_gpus > 0 { with_gpus } else { nodes.len() });
    let by_node: BTreeMap<_, _> = probes.iter().map(|probe| (&probe.node, probe)).collect();
    let cases = nodes.iter().map(|node| {
        let (suspicion, probe) = (suspects.remove(&*node.name), by_node.get(&node.name).copied());
        Case::new(node, suspicion, probe, memory, &settings.confirm_namespace)
    });
    let cases: Vec<_> = cases.collect();

    let mut plan = Plan::default();
    for case in &cases {
        plan.report(case, seen.now);
    }
    let running = plan.end_probes(seen, &cases);
    plan.start_probes(seen, &cases, &running);
    if settings.fence_mode != Mode::Off {
        plan.fence(seen, &cases);
    }
    plan
}

impl Plan {
    fn tell(&mut self, case: &Case<'_>, reason: &'static str, note: String) {
        self.notices.insert(Notice { node: Some(case.node.name.clone()), reason, note });
    }

    fn report(&mut self, case: &Case<'_>, now: Timestamp) {
        let NodeView { name, fence, .. } = case.node;
        if case.has_failed() || matches!(fence, Fence::Ours { .. }) {
            self.summary.faulty.push((name.clone(), fence.is_up()));
        } else if case.suspicion.is_some() {
            self.summary.suspects.push(name.clone());
        }
        let news =
            case.outcome.as_ref().filter(|it| now.duration_since(it.finished_at) < VERDICT_IS_NEWS_FOR);
        match news.map(|it| &it.verdict) {
            Some(Verdict::Faulty(_, why)) => self.tell(case, "NodeProbeFailed", why.clone()),
            Some(Verdict::Inconclusive(why)) => self.tell(case, "NodeProbeInconclusive", why.clone()),
            Some(Verdict::Well(fabric)) => {
                let note = format!("Its links are well over {fabric}. How its GPUs compute was not tested.");
                self.tell(case, "NodeProbePassed", note);
            }
            None => {}
        }
    }

    /// Returns those that run on. A job that comes to a probe's nodes ends it, since each would slow the other.
    fn end_probes<'a>(&mut self, seen: &Seen<'a>, cases: &[Case<'_>]) -> Vec<&'a ProbeView> {
        let case_of = |node: &String| cases.iter().find(|case| case.node.name == *node);
        let is_free = |node: &String| case_of(node).is_some_and(|case| case.node.is_free());
        let (kept, obsolete): (Vec<_>, Vec<_>) = seen.probes.iter().partition(|&probe| {
            case_of(&probe.node).filter(|case| case.probe == Some(probe)).is_some_and(|case| {
                match &probe.outcome {
                    None => is_free(&probe.node) && probe.partners.iter().all(is_free),
                    Some(it) => {
                        case.needs_probe() || seen.now.duration_since(it.finished_at) < PROBE_IS_KEPT_FOR
                    }
                }
            })
        });
        self.obsolete_probes = obsolete.into_iter().cloned().collect();
        kept.into_iter().filter(|probe| probe.outcome.is_none()).collect()
    }

    /// Those that have waited longest go first, and no node is in two probes.
    fn start_probes(
        &mut self,
        Seen { settings, now, .. }: &Seen<'_>,
        cases: &[Case<'_>],
        running: &[&ProbeView],
    ) {
        let interval =
            SignedDuration::try_from(settings.confirm_interval.duration()).unwrap_or(SignedDuration::MAX);
        let can_test_rdma = settings.confirm_probe.get("transport").is_some_and(|it| it == "NCCL");
        let taken = running.iter().flat_map(|probe| probe.partners.iter().chain([&probe.node]));
        let mut taken: BTreeSet<_> = taken.map(String::as_str).collect();
        let due = cases.iter().filter_map(|case| Some((case.due_at(interval).filter(|at| at <= now)?, case)));
        for (_, case) in due.sorted_by_key(|(due_at, _)| *due_at) {
            let (name, why) =
                (&case.node.name, case.suspicion.as_ref().map_or("It has failed a probe", |it| &it.reason));
            let partners = if case.fabric() == Some(Fabric::Rdma) && !can_test_rdma {
                Err("the chart's confirm.probe has the transport NCCL, since TCP says nothing of RDMA".into())
            } else if !case.node.is_free() {
                Err("it is ready and has no job".into())
            } else if taken.contains(&**name) || running.len() + self.new_probes.len() >= MAX_RUNNING_PROBES {
                continue;
            } else {
                partners::choose(case, cases, &taken)
            };
            match partners {
                Err(awaited) => {
                    self.tell(case, "NodeSuspect", format!("{why}. It is to be probed once {awaited}."))
                }
                Ok(_) if settings.confirm_mode != Mode::Active => {
                    self.tell(case, "NodeWouldBeProbed", format!("{why}. Dry run: it would be probed now."));
                }
                Ok(partners) => {
                    let note =
                        format!("{why}. It is being probed against {}.", partners.iter().sorted().join(", "));
                    self.tell(case, "NodeProbeStarted", note);
                    taken.extend(partners.iter().copied().chain([name.as_str()]));
                    self.obsolete_probes.extend(case.probe.filter(|it| it.outcome.is_some()).cloned());
                    self.new_probes.insert(name.clone(), partners.into_iter().map(Into::into).collect());
                }
            }
        }
    }

    /// An open breaker stops no release, and no probe: only those can close it.
    fn fence(&mut self, Seen { settings, shared_causes, now, .. }: &Seen<'_>, cases: &[Case<'_>]) {
        let breaker = Breaker::new(cases, settings.max_unhealthy_percent, *now);
        self.summary.is_breaker_open = Some(breaker.is_open());
        if breaker.is_open() {
            let note = format!(
                "Too many nodes look bad at once: the chart's fence.maxUnhealthyPercent allows {}. No more are fenced \
                 until fewer do. Look for a cause that they share.",
                breaker.limit
            );
            self.notices.insert(Notice { node: None, reason: "FenceBreakerOpen", note });
        }
        for case in cases {
            let change = match (case.node.fence, &case.outcome) {
                (Fence::Ours { .. }, _) if case.is_cleared => {
                    Change::Release { reason: "ClearedByAdmin", message: "An admin has cleared it.".into() }
                }
                (
                    Fence::Ours { since, .. },
                    Some(Outcome { verdict: Verdict::Well(fabric), started_at, .. }),
                ) if since <= *started_at => {
                    let message = format!("A probe has found its links well over {fabric}.");
                    Change::Release { reason: "ProbePassed", message }
                }
                (fence, Some(Outcome { verdict: Verdict::Faulty(fabric, why), finished_at, .. }))
                    if !fence.is_up() && is_recent(*finished_at, *now) =>
                {
                    let shared = case.node.topology.iter().find(|group| shared_causes.contains(*group));
                    let doubt = shared.map(|group| format!("the fault may be in {group}"));
                    if let Some(doubt) = doubt.or(breaker.is_open().then(|| "too many nodes look bad".into()))
                    {
                        self.tell(case, "NodeNotFenced", format!("It has failed its probe, but {doubt}."));
                        continue;
                    }
                    Change::Fence {
                        fabric: *fabric,
                        message: format!("A probe over {fabric} has failed. {why}"),
                    }
                }
                _ => continue,
            };
            self.changes.insert(case.node.name.clone(), change);
        }
    }
}
