//! One job's diagnosis: what happens in a round, in order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use ncclscope_model::evidence::{Evidence, Fault};
use ncclscope_model::{Baselines, Component, CoverageGap, Details, Finding, FindingKind, Snapshot, Topology};
use ncclscope_protocol::{Reply, Request};

use crate::agents::Validity;
use crate::fabric::{JobEvidence, Suspects, key_of};
use crate::goodput::IdleTime;
use crate::input::{AgentIdentity, ExternalMetrics, NodeFacts, Notice};
use crate::job::JobContext;
use crate::lifecycle::{Lifecycle, first_finding};
use crate::locate::{Located, LocatorContext, locate};
use crate::places;
use crate::pod_groups::pod_groups;
use crate::settings::{SETTLING, Settings};
use crate::source::{self, ReplyOrigin, Source};

/// All that is known of one job. Every time given to it must come from one clock that never steps.
pub struct Diagnosis {
    job: JobContext,
    sources: Vec<Box<dyn Source>>,
    lifecycle: Lifecycle,
    gaps: Vec<CoverageGap>,
    idle: IdleTime,
    /// The last round's, as the job's own evidence locates them. Each has the kind and component of its finding.
    network_faults: Vec<(Fault, (FindingKind, Component))>,
    has_concluded: bool,
}

impl Diagnosis {
    /// A job of which nothing is known yet.
    pub fn new(settings: Settings) -> Self {
        Self::resume(settings, Vec::new(), Baselines::default())
    }

    /// Carries on from an earlier diagnosis of the job. Open findings keep their ids, and stay open until they are
    /// seen to have ended.
    pub fn resume(settings: Settings, findings: Vec<Finding>, baselines: Baselines) -> Self {
        let mut job = JobContext::default();
        (job.settings, job.baselines) = (settings, baselines);
        Self {
            job,
            sources: source::all(),
            lifecycle: Lifecycle::restore(findings),
            gaps: Vec::new(),
            idle: IdleTime::default(),
            network_faults: Vec::new(),
            has_concluded: false,
        }
    }

    /// Changes the settings, and keeps what was learnt.
    pub fn configure(&mut self, settings: Settings) {
        self.job.settings = settings;
    }

    /// Says what is known of a node from outside the job.
    pub fn describe_node(&mut self, node: &str, facts: NodeFacts) {
        self.job.conditions.insert(node.into(), facts.conditions);
        self.job.topology.describe(node, facts.topology);
        self.job.roster.declare_rate(node, facts.bits_per_second_per_gpu);
    }

    /// What to ask of an agent in this round.
    pub fn request(&mut self, identity: &AgentIdentity) -> Request {
        let (id, agent) = self.job.agents.enter(identity);
        agent.asked_slice = agent.offset.and(self.job.slice);
        let slice =
            agent.offset.zip(self.job.slice).map(|(it, (from, to))| (it.to_agent(from), it.to_agent(to)));
        let mut request = Request { after: agent.cursor, slice, ..Request::default() };
        self.sources.iter().for_each(|source| source.request(&self.job, id, &mut request));
        request
    }

    /// Takes an agent's reply, with the times at which its request left and at which it came.
    pub fn absorb(
        &mut self,
        identity: &AgentIdentity,
        asked_at: Timestamp,
        answered_at: Timestamp,
        mut reply: Reply,
    ) {
        let job = &mut self.job;
        let (asked_at, answered_at) = (job.enter_time(asked_at), job.enter_time(answered_at));
        let (id, agent) = job.agents.enter(identity);
        let heard_before_restart = agent.heard_at.filter(|_| agent.cursor.instance != reply.cursor.instance);
        let validity = agent.hear((asked_at, answered_at), &reply);
        let Some(offset) = agent.offset.filter(|_| validity != Validity::Stale) else { return };
        if let Some(mut ranks) = reply.roster.take() {
            for at in ranks.iter_mut().filter_map(|rank| rank.ended_at.as_mut()) {
                *at = offset.to_collector(*at).min(answered_at);
            }
            agent.has_seen_ranks |= !ranks.is_empty();
            // A new agent that finds the pod's other processes, and not these, has missed their end.
            let ended_at = heard_before_restart.filter(|_| !ranks.is_empty());
            let missing = job.roster.replace(id, identity, ranks, answered_at);
            ended_at.into_iter().for_each(|at| job.roster.end(&missing, at));
        }
        agent.is_training = reply.steps.is_training;
        let growth = agent.count(&reply);
        job.operations = job.operations.saturating_add(growth.operations);
        if growth.operations > 0 {
            job.advanced_at = job.advanced_at.max(answered_at);
        }
        let was_clock_set = validity == Validity::ClockSet;
        let covers_slice = !was_clock_set && agent.asked_slice.is_some() && agent.asked_slice == job.slice;
        let origin = ReplyOrigin { agent: id, offset, answered_at, was_clock_set, covers_slice, growth };
        if let Some(hold_ups) = reply.hold_ups.as_ref().filter(|_| !was_clock_set) {
            let time = |time| origin.offset.to_collector(time).min(origin.answered_at);
            job.hold_ups.take(&job.roster, origin.agent, hold_ups, time);
        }
        self.sources.iter_mut().for_each(|source| source.absorb(job, &origin, &mut reply));
    }

    /// Takes what another profiler has measured, in a job that has no agents.
    pub fn absorb_metrics(&mut self, metrics: &ExternalMetrics) {
        self.sources.iter_mut().for_each(|source| source.absorb_metrics(metrics));
    }

    /// Takes word of something that no agent can see. A pod's end must come before [`Self::retire`].
    pub fn absorb_notice(&mut self, notice: &Notice) {
        self.sources.iter_mut().for_each(|source| source.absorb_notice(&self.job, notice));
    }

    /// Says that an agent's pod is gone.
    pub fn retire(&mut self, identity: &AgentIdentity) {
        if let Some((id, agent)) = self.job.agents.remove(identity) {
            self.job.roster.retire(id, agent.heard_at.unwrap_or(0));
            self.sources.iter_mut().for_each(|source| source.retire(id));
        }
    }

    /// Ends a round: weighs what has come, and opens and clears findings.
    pub fn conclude(&mut self, time: Timestamp) {
        let Self { job, sources, lifecycle, gaps, idle, network_faults, has_concluded } = self;
        let before = std::mem::replace(has_concluded, true).then_some(job.now);
        job.now = job.enter_time(time);
        job.has_roster_changed = job.roster.tidy();
        job.hold_ups.expire(job.now);

        let evidence: Vec<_> =
            sources.iter_mut().flat_map(|source| source.conclude(job, lifecycle)).collect();
        let context =
            LocatorContext { topology: &job.topology, findings: lifecycle, known_good: &BTreeSet::new() };
        let mut faults = locate(&evidence, &context).faults;
        let of_network = |fault: &&Fault| fault.symptom.kind().blames_network();
        let own = Vec::from_iter(faults.iter().filter(of_network).cloned());
        sources.iter_mut().for_each(|source| source.relocate(job, &mut faults));
        *network_faults = own.into_iter().zip(faults.iter().filter(of_network).map(key_of)).collect();
        for fault in faults.iter_mut().chain(network_faults.iter_mut().map(|(fault, _)| fault)) {
            sources.iter().for_each(|source| source.annotate(job, fault));
        }
        lifecycle.update(time, faults, &evidence);
        lifecycle.count_cost(time, (job.roster.size().0, job.roster.is_running()), &job.step_times);
        idle.update(job, lifecycle.cost());
        *gaps = Vec::from_iter(
            evidence.into_iter().filter_map(|it| if let Evidence::Gap(gap) = it { Some(gap) } else { None }),
        );
        gaps.sort_by_key(|gap| gap.is_past);

        job.slice =
            before.filter(|&before| before < job.now).map(|before| (before - SETTLING, job.now - SETTLING));
    }

    /// What has been concluded so far.
    pub fn snapshot(&self) -> Snapshot {
        let places = places::of(&self.job.roster, &self.findings());
        let mut details = Details { places, ..Details::default() };
        self.sources.iter().for_each(|source| source.details(&self.job, &mut details));
        if self.lifecycle.open().next().is_some() {
            details.pod_groups = pod_groups(&self.job.roster);
        }
        self.snapshot_with(Arc::new(details))
    }

    /// The same with an earlier snapshot's details, which is quick however large the job.
    pub fn snapshot_with(&self, details: Arc<Details>) -> Snapshot {
        let ((ranks, nodes), cost) = (self.job.roster.size(), self.lifecycle.cost());
        let mut snapshot = Snapshot {
            began_at: self.job.began_at(),
            ended_at: None,
            ranks,
            nodes,
            uses_rdma: self.job.roster.has_used_rdma(),
            findings: self.findings(),
            gaps: self.gaps.clone(),
            whereabouts: Vec::new(),
            full_whereabouts: Arc::default(),
            operations: self.job.operations,
            step_seconds: self.job.step_times.latest(),
            idle_since: None,
            gpu_seconds: cost.gpu_seconds,
            lost_gpu_seconds: cost.lost_gpu_seconds,
            goodput: self.idle.goodput(&self.job, cost),
            details,
        };
        self.sources.iter().for_each(|source| source.snapshot(&mut snapshot));
        snapshot
    }

    /// The snapshot's findings alone.
    pub fn findings(&self) -> Vec<Finding> {
        self.lifecycle.findings()
    }

    /// What the job tells a [`crate::FabricView`], which says what it suspects.
    pub fn fabric_evidence(&self, suspects: &Suspects) -> JobEvidence {
        let Self { job, sources, lifecycle, network_faults, .. } = self;
        let open: BTreeMap<_, _> = lifecycle.open().map(|it| ((it.kind, it.component()), it)).collect();
        let faults = network_faults.iter().filter_map(|(fault, key)| Some((fault, *open.get(key)?)));
        let shape = (job.roster.has_used_rdma(), job.roster.size().0);
        JobEvidence::of(shape, faults.collect(), (&job.topology, suspects), |is_wanted| {
            sources.iter().flat_map(|source| source.paths(job, is_wanted)).collect()
        })
    }

    /// Whether this agent has seen a process that loaded the plugin.
    pub fn is_reporting(&self, identity: &AgentIdentity) -> bool {
        self.job.agents.find(identity).is_some_and(|agent| agent.has_seen_ranks)
    }
}

/// What evidence with no history shows.
pub struct LocatedFindings {
    /// The worst first. They have no ids.
    pub findings: Vec<Finding>,
    /// The NICs and nodes that are blamed for their links.
    pub blamed: Vec<ncclscope_model::Component>,
    /// The indexes in the evidence of the slow paths that no group, node or NIC explains.
    pub unexplained: Vec<usize>,
}

/// Locates the faults in measurements that were made once. `known_good` nodes are blamed only for what no other
/// node explains.
pub fn diagnose_once(evidence: &[Evidence], known_good: &BTreeSet<String>) -> LocatedFindings {
    let context =
        LocatorContext { topology: &Topology::default(), findings: &Lifecycle::default(), known_good };
    let Located { faults, blamed, unexplained } = locate(evidence, &context);
    let mut findings: Vec<_> = faults.iter().map(|fault| first_finding(fault, fault.since)).collect();
    findings.sort_by_key(Finding::percent_left);
    LocatedFindings { findings, blamed, unexplained }
}
