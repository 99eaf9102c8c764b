//! Has the ranks at a fault inspected, and adds what was found: their stacks (`items`), and what their hardware
//! and hosts say is wrong (`causes`).

mod causes;
mod items;

use std::collections::BTreeMap;

use itertools::Itertools;
use ncclscope_model::evidence::{Evidence, Fact, Fault};
use ncclscope_model::{FindingKind, Place};
use ncclscope_protocol::inspection::{GpuHealth, Inspection};
use ncclscope_protocol::observation::InspectionRequest;
use ncclscope_protocol::{Reply, Request};

use self::causes::Readings;
use crate::agents::AgentId;
use crate::inspections::sample;
use crate::job::JobContext;
use crate::lifecycle::Lifecycle;
use crate::roster::RankId;
use crate::source::{Registration, ReplyOrigin, Source};
use crate::{Nanos, SECOND};

/// To compare a straggler with.
const PEERS: usize = 7;
const RENEW_EVERY: Nanos = 600 * SECOND;
const MAX_FINDINGS: usize = 8;

#[derive(Default)]
struct ProcessSource {
    answers: Vec<(RankId, Option<Inspection>)>,
    /// By finding.
    asked_at: BTreeMap<String, Nanos>,
}

inventory::submit!(Registration::of::<ProcessSource>());

impl Source for ProcessSource {
    fn request(&self, job: &JobContext, agent: AgentId, request: &mut Request) {
        request.inspect = request_for(job, agent);
    }

    fn absorb(&mut self, job: &JobContext, &ReplyOrigin { agent, .. }: &ReplyOrigin, reply: &mut Reply) {
        let asked = reply.inspections.first().and_then(|_| request_for(job, agent));
        let Some(InspectionRequest { id, ranks }) = asked else { return };
        for answer in
            reply.inspections.iter().filter(|it| it.id == id && ranks.contains(&it.rank)).take(ranks.len())
        {
            let rank = job.roster.local(agent, answer.rank);
            self.answers.extend(rank.map(|rank| (rank, Inspection::decode(&answer.bytes))));
        }
    }

    fn conclude(&mut self, job: &mut JobContext, findings: &Lifecycle) -> Vec<Evidence> {
        self.answers.drain(..).for_each(|(rank, answer)| job.inspections.answer(rank, answer));
        job.inspections.expire(job.now);
        if findings.open().next().is_none() {
            job.inspections.forget_before(job.advanced_at - RENEW_EVERY);
        }
        // Hangs and slowdowns ask before they are findings.
        self.asked_at.retain(|id, at| job.now - *at < RENEW_EVERY && findings.open().any(|it| it.id == *id));
        let placed =
            findings.open().filter(|it| matches!(it.kind, FindingKind::Straggler | FindingKind::Crash));
        for finding in placed.take(MAX_FINDINGS) {
            let Some(place) = finding.location.at().filter(|_| !self.asked_at.contains_key(&finding.id))
            else {
                continue;
            };
            self.asked_at.insert(finding.id.clone(), job.now);
            let working = job.roster.working();
            let ranks = match finding.kind {
                // A neighbour can still read its GPU.
                FindingKind::Crash => {
                    Vec::from_iter(working.filter(|(_, it)| it.place.node == place.node).map(|it| it.0).min())
                }
                _ => rank_at(job, place)
                    .into_iter()
                    .chain(sample(working.map(|it| it.0).collect(), PEERS))
                    .collect(),
            };
            job.inspections.ask(job.now, ranks);
        }
        Vec::new()
    }

    fn annotate(&self, job: &JobContext, fault: &mut Fault) {
        let (kind, since) = (fault.symptom.kind(), job.nanos(fault.since).max(0));
        if kind.blames_network() {
            return;
        }
        let blamed = fault.location.at().and_then(|place| rank_at(job, place));
        let all =
            job.inspections.since(since).filter_map(|(id, it)| Some((id, &job.roster.rank(id)?.place, it)));
        let (own, others): (Vec<_>, Vec<_>) = all.partition(|&(id, ..)| Some(id) == blamed);
        let (own, others) = (own.first().map(|it| it.2), others.iter().map(|it| (it.1, it.2)).collect_vec());
        let peers = others.iter().map(|(at, it)| Readings { gpu: gpu_of(at, it), host: Some(it.host) });
        let peers = peers.collect_vec();

        let causes = match fault.location.at() {
            Some(place) => {
                let neighbours = || others.iter().find_map(|(_, it)| gpu_of(place, it));
                let readings = Readings {
                    gpu: own.and_then(|it| gpu_of(place, it)).or_else(neighbours),
                    host: own.map(|it| it.host),
                };
                if kind != FindingKind::Crash
                    && blamed.is_some_and(|it| job.inspections.of(it, since).is_some())
                {
                    fault.items.extend(items::of_rank(place, own, kind == FindingKind::Straggler));
                }
                fault.items.extend(items::readings(place, readings));
                causes::of_rank(readings, &peers, kind)
            }
            None => causes::of_most(&peers, kind),
        };
        if kind != FindingKind::Crash {
            let is_sample = job.roster.size().0 > others.len() + usize::from(blamed.is_some());
            fault.items.extend(items::grouped(&others, is_sample));
        }
        let shown = if fault.location.at().is_some() { own } else { others.first().map(|it| it.1) };
        let has_stacks = shown.is_some_and(|it| !it.stacks.is_empty());
        fault.facts.extend(causes.into_iter().map(Fact::Cause).chain(has_stacks.then_some(Fact::HasStacks)));
    }
}

/// Its id is a time, so that a new leader's differs from the last one's.
fn request_for(job: &JobContext, agent: AgentId) -> Option<InspectionRequest> {
    let pending = job.inspections.pending.iter().filter(|(rank, _)| rank.agent == agent);
    let id = job.time(pending.clone().map(|(_, &at)| at).max()?).as_millisecond() as u64;
    let ranks = pending.filter_map(|(&rank, _)| Some(job.roster.rank(rank)?.local)).collect();
    Some(InspectionRequest { id, ranks })
}

/// One that has ended will do, or a finding would lose its cause as its job ends.
fn rank_at(job: &JobContext, place: &Place) -> Option<RankId> {
    let there = job.roster.ranks_by_id().filter(|(_, rank)| rank.place == *place);
    there.max_by_key(|(_, rank)| rank.ended_at.unwrap_or(Nanos::MAX)).map(|(id, _)| id)
}

fn gpu_of<'a>(place: &Place, inspection: &'a Inspection) -> Option<&'a GpuHealth> {
    inspection.gpus.iter().find(|gpu| Some(&gpu.uuid) == place.gpu_uuid.as_ref())
}
