//! The parts of a job that could not be seen: by its agents' word, by their silence, or by NCCL's count of its ranks.

use std::collections::{BTreeMap, BTreeSet};

use ncclscope_model::evidence::Evidence;
use ncclscope_model::words::count;
use ncclscope_model::{Component, CoverageGap};
use ncclscope_protocol::{BlindSpots, Reply};

use crate::agents::AgentId;
use crate::job::JobContext;
use crate::lifecycle::Lifecycle;
use crate::source::{Registration, ReplyOrigin, Source};
use crate::{Nanos, SECOND};

/// An agent is away for a moment when it restarts, and ends a moment before its pod is seen to.
const SILENCE_COUNTS_AFTER: Nanos = 10 * SECOND;
/// Of the job's time, or of its records. A fault that hid in less cost little.
const MIN_UNSEEN_SHARE: f64 = 0.05;
const MAX_PODS_NAMED: usize = 4;

#[derive(Default)]
struct CoverageSource {
    blind_spots: BTreeMap<AgentId, BlindSpots>,
    /// Those that each agent has had ranks on.
    nodes: BTreeMap<AgentId, BTreeSet<String>>,
    records: f64,
    lost_records: f64,
    /// By reason, each gap that can come and go, and how long it has held in all.
    history: BTreeMap<String, (CoverageGap, Nanos)>,
    concluded_at: Nanos,
}

inventory::submit!(Registration::of::<CoverageSource>());

impl Source for CoverageSource {
    fn absorb(&mut self, _: &JobContext, origin: &ReplyOrigin, reply: &mut Reply) {
        if reply.blind_spots == BlindSpots::default() {
            self.blind_spots.remove(&origin.agent);
        } else {
            self.blind_spots.insert(origin.agent, reply.blind_spots);
        }
        self.records += origin.growth.records as f64;
        self.lost_records += origin.growth.lost_records as f64;
    }

    fn retire(&mut self, agent: AgentId) {
        self.blind_spots.remove(&agent);
        self.nodes.remove(&agent);
    }

    fn conclude(&mut self, job: &mut JobContext, _: &Lifecycle) -> Vec<Evidence> {
        for (id, rank) in job.roster.ranks_by_id().filter(|(_, it)| job.has_roster_changed && it.is_listed) {
            self.nodes.entry(id.agent).or_default().insert(rank.place.node.clone());
        }
        let reasons = BTreeSet::from_iter(self.blind_spots.values().flat_map(|reasons| reasons.iter()));
        let told = reasons.into_iter().map(|reason| CoverageGap::new(reason.label(), reason.message()));
        let mut gaps = Vec::from_iter(told.chain(silent_agents(job)));
        let past = self.remember(&gaps, job.now);
        gaps.extend(missing_ranks(job).filter(|it| gaps.is_empty() || it.reason != CoverageGap::NO_RANKS));
        gaps.extend(self.lost_records().into_iter().chain(past));
        gaps.into_iter()
            .map(Evidence::Gap)
            .chain(self.unseen(job).into_iter().map(Evidence::Unseen))
            .collect()
    }
}

impl CoverageSource {
    /// Returns those that no longer hold, and did for long enough to matter.
    fn remember(&mut self, current: &[CoverageGap], now: Nanos) -> Vec<CoverageGap> {
        let elapsed = now - std::mem::replace(&mut self.concluded_at, now);
        for gap in current {
            let held = self.history.get(&gap.reason).map_or(0, |&(_, held)| held);
            self.history
                .insert(gap.reason.clone(), (CoverageGap { is_past: true, ..gap.clone() }, held + elapsed));
        }
        let matters = |(gap, held): &&(CoverageGap, Nanos)| {
            *held as f64 > now as f64 * MIN_UNSEEN_SHARE && current.iter().all(|it| it.reason != gap.reason)
        };
        self.history.values().filter(matters).map(|(gap, _)| gap.clone()).collect()
    }

    fn lost_records(&self) -> Option<CoverageGap> {
        let share = self.lost_records / (self.records + self.lost_records).max(1.0);
        // In tenths, since each wording is a series of its own.
        let percent = ((share * 10.0).round() * 10.0).clamp(10.0, 90.0);
        let message = format!(
            "About {percent}% of the job's records were overwritten before they were read, so faults may have been \
             missed. Give ncclscope more CPU, and check that it was not stopped."
        );
        (share >= MIN_UNSEEN_SHARE).then(|| CoverageGap::new("records_lost", message))
    }

    /// The nodes whose ranks were recorded and no longer are, or the job if those are all.
    fn unseen(&self, job: &JobContext) -> Vec<Component> {
        let ends_recording = |reasons: &BlindSpots| {
            reasons.iter().any(|reason| CoverageGap::new(reason.label(), "").ends_recording())
        };
        let blind =
            self.blind_spots.iter().filter(|&(&id, it)| ends_recording(it) && job.roster.ranks_of(id) == 0);
        let blind: Vec<_> = blind.map(|(agent, _)| agent).collect();
        if !blind.is_empty() && !job.roster.is_running() {
            return vec![Component::Job];
        }
        blind
            .into_iter()
            .filter_map(|it| self.nodes.get(it))
            .flatten()
            .cloned()
            .map(Component::Node)
            .collect()
    }
}

fn silent_agents(job: &JobContext) -> Option<CoverageGap> {
    let silent = job.agents.unheard_since(job.now - SILENCE_COUNTS_AFTER);
    let silent = silent.filter(|&agent| job.roster.has_running_ranks(agent)).count();
    let message = format!(
        "There is no data from {silent} of the job's agents, so nothing is known of their ranks and links. Check \
         their nodes, and the agents' logs."
    );
    (silent > 0).then(|| CoverageGap::new("agents_silent", message))
}

fn missing_ranks(job: &JobContext) -> Option<CoverageGap> {
    let mut gap = too_few_ranks(job)?;
    let pods = BTreeSet::from_iter(job.agents.unreported_pods());
    if !pods.is_empty() {
        let named = Vec::from_iter(pods.iter().copied().take(MAX_PODS_NAMED)).join(", ");
        let more = pods.len().checked_sub(MAX_PODS_NAMED + 1).map(|more| format!(" and {} more", more + 1));
        gap.message += &format!(" No rank has reported from {named}{}.", more.unwrap_or_default());
    }
    Some(gap)
}

fn too_few_ranks(job: &JobContext) -> Option<CoverageGap> {
    match (job.roster.size().0, job.roster.largest_communicator()) {
        (0, _) => Some(CoverageGap::new(
            CoverageGap::NO_RANKS,
            "No process was seen to make an NCCL communicator with the plugin loaded. If the job uses NCCL, check \
             that it is 2.27 or later and that its ranks inherit our variables, LD_LIBRARY_PATH too. NCCL_DEBUG=INFO makes NCCL say what \
             it loaded.",
        )),
        (seen, named) if seen < named => Some(CoverageGap::new(
            "ranks_missing",
            format!(
                "Only {seen} of the job's {} were seen. Nothing is known of the others or of the links to them. \
                 Check that every rank has the plugin and reports to the same place.",
                count(named, "rank")
            ),
        )),
        _ => None,
    }
}
