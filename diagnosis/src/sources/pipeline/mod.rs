//! Which ranks form pipeline stages, and which form parallel groups, from whom they exchange data with.
//!
//! What each rank last reported is kept after it exits, so the answer outlives the job.

mod chains;
mod groups;
mod start_up;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use ncclscope_model::evidence::Evidence;
use ncclscope_model::{Details, FindingKind, Pipeline, Stage};
use ncclscope_protocol::observation::{Group, Partner, Usage};
use ncclscope_protocol::{Reply, Request};

use crate::agents::AgentId;
use crate::job::JobContext;
use crate::lifecycle::Lifecycle;
use crate::roster::{RankId, Roster};
use crate::source::{Registration, ReplyOrigin, Source};
use start_up::StartUp;

/// A job of more ranks than this is asked in turns.
const RANKS_PER_ROUND: usize = 128;
const MAX_ROUNDS_BETWEEN_TURNS: usize = 20;
/// Of each rank's, the heaviest.
const MAX_TIES: usize = 8;

/// By the rank's number in the job.
type Works<'a> = BTreeMap<u32, &'a Work>;

/// One rank's totals. Its times are without start-up.
#[derive(Default)]
struct Work {
    number: u32,
    node: String,
    elapsed_millis: u64,
    in_nccl_millis: u64,
    /// By their numbers. A pair of ranks may talk through several communicators.
    partners: Vec<(u32, Partner)>,
    groups: Vec<Group>,
    start_up: StartUp,
}

#[derive(Default)]
struct Pipelines {
    round: usize,
    /// This round's. Ranks get their numbers only as the round ends.
    reported: Vec<(RankId, Usage)>,
    works: BTreeMap<RankId, Work>,
    /// Its time is in its stage's totals for good.
    has_had_straggler: bool,
}

inventory::submit!(Registration::of::<Pipelines>());

impl Source for Pipelines {
    fn request(&self, job: &JobContext, agent: AgentId, request: &mut Request) {
        let rounds = job.roster.size().0.div_ceil(RANKS_PER_ROUND).clamp(1, MAX_ROUNDS_BETWEEN_TURNS);
        request.wants_usage = (self.round + agent.0 as usize).is_multiple_of(rounds);
    }

    fn absorb(&mut self, JobContext { roster, .. }: &JobContext, origin: &ReplyOrigin, reply: &mut Reply) {
        let of_known_rank = |usage: Usage| Some((roster.local(origin.agent, usage.rank)?, usage));
        let usage = reply.usage.take().into_iter().flatten().take(roster.ranks_of(origin.agent));
        self.reported.extend(usage.filter_map(of_known_rank));
    }

    fn conclude(&mut self, job: &mut JobContext, findings: &Lifecycle) -> Vec<Evidence> {
        let roster = &job.roster;
        self.round += 1;
        self.has_had_straggler |= findings.open().any(|it| it.kind == FindingKind::Straggler);
        let is_running = |id: &RankId| roster.rank(*id).is_some_and(|it| it.is_listed && it.exit.is_none());
        // Workers were started anew, and may be arranged differently.
        if self.reported.iter().any(|(id, _)| !self.works.contains_key(id) && is_running(id)) {
            self.works.retain(|id, _| is_running(id));
        }
        for (id, usage) in std::mem::take(&mut self.reported) {
            if let Some(work) = Work::of(roster, id, usage, self.works.get(&id)) {
                self.works.insert(id, work);
            }
        }
        Vec::new()
    }

    fn details(&self, _: &JobContext, details: &mut Details) {
        details.pipeline = infer(&self.works.values().map(|work| (work.number, work)).collect());
        let pipeline = details.pipeline.iter().filter(|_| !self.has_had_straggler);
        details.notes.extend(pipeline.filter_map(|pipeline| overlong_stage(&pipeline.stages)));
    }
}

/// It gives no figures, since each wording of a note is a series of its own.
fn overlong_stage(stages: &[Stage]) -> Option<String> {
    /// Ratio to the other stages' mean. The last stage of a well-divided model has a little more to do.
    const OVERLONG_FROM: f64 = 1.4;
    let work = |stage: &Stage| 1.0 - stage.waiting_share;
    let longest = stages.iter().max_by(|a, b| work(a).total_cmp(&work(b))).filter(|_| stages.len() > 1)?;
    let others = (stages.iter().map(work).sum::<f64>() - work(longest)) / (stages.len() - 1) as f64;
    (work(longest) >= OVERLONG_FROM * others && others > 0.0).then(|| {
        format!(
            "Pipeline stage {} works much longer than the others, which wait for it. Give it fewer layers.",
            longest.index
        )
    })
}

impl Work {
    fn of(roster: &Roster, id: RankId, mut usage: Usage, earlier: Option<&Self>) -> Option<Self> {
        usage.partners.truncate(MAX_TIES);
        usage.groups.truncate(MAX_TIES);
        let mut start_up = earlier.map(|work| work.start_up.clone()).unwrap_or_default();
        start_up.leave_out_of(&mut usage);
        let place = &roster.rank(id)?.place;
        let numbered = |partner: &Partner| {
            // An agent that has restarted came in mid-step, and cannot tell who sent first.
            let known = earlier.and_then(|work| work.partners.iter().find(|(_, it)| it.peer == partner.peer));
            let first_contact = known.map_or(partner, |(_, it)| it).first_contact;
            let peer = roster.rank(roster.member(partner.peer)?)?;
            Some((peer.place.rank?, Partner { first_contact, ..*partner }))
        };
        Some(Self {
            number: place.rank?,
            node: place.node.clone(),
            elapsed_millis: usage.elapsed_millis,
            in_nccl_millis: usage.in_nccl_millis,
            partners: usage.partners.iter().filter_map(numbered).collect(),
            groups: usage.groups,
            start_up,
        })
    }

    fn partners_among<'a>(&'a self, numbers: &'a [u32]) -> impl Iterator<Item = &'a Partner> {
        self.partners.iter().filter(|(number, _)| numbers.contains(number)).map(|(_, partner)| partner)
    }
}

fn infer(works: &Works) -> Option<Pipeline> {
    let chains = chains::find(works);
    let length = chains.first().map_or(0, Vec::len);
    let stages: Vec<_> = (0..length).map(|index| stage(works, &chains, index)).collect();
    let (data_parallel_groups, tensor_parallel_groups) = groups::find(works, &chains);
    Some(Pipeline { stages, data_parallel_groups, tensor_parallel_groups })
        .filter(|it| *it != Pipeline::default())
}

fn stage(works: &Works, chains: &[Vec<u32>], index: usize) -> Stage {
    let (mut sent_bytes, mut elapsed, mut in_nccl, mut awaited) = (0u64, 0.0, 0.0, 0.0);
    for chain in chains {
        let work = works[&chain[index]];
        elapsed += work.elapsed_millis as f64;
        in_nccl += work.in_nccl_millis as f64;
        for partner in work.partners_among(chain) {
            sent_bytes = sent_bytes.saturating_add(partner.sent);
            awaited += partner.awaited_millis as f64;
        }
    }
    let share = |millis: f64| ((millis / f64::max(elapsed, 1.0)).min(1.0) * 1e3).round() / 1e3;
    Stage {
        index: index as u32,
        ranks: chains.iter().map(|chain| chain[index]).collect(),
        sent_bytes,
        waiting_share: share(in_nccl),
        bubble_share: share(awaited.min(in_nccl)),
    }
}
