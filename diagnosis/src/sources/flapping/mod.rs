//! Links that stand still again and again, and run at their full rate between.
//!
//! The silences at a connection's two ends become stalls (`matching`), and a link's stalls a verdict (`history`).

mod history;
mod matching;

use std::collections::{BTreeMap, BTreeSet};

use ncclscope_model::evidence::{Evidence, Stall, StallCourse};
use ncclscope_model::{Component, CoverageGap, FindingKind, Place, words};
use ncclscope_protocol::observation::Cursor;
use ncclscope_protocol::{Reply, Request};
use rustc_hash::FxHashMap;

use self::history::{History, Verdict};
use self::matching::Matching;
use crate::agents::AgentId;
use crate::job::JobContext;
use crate::lifecycle::Lifecycle;
use crate::roster::Ports;
use crate::settings::nanos;
use crate::source::{Registration, ReplyOrigin, Source};
use crate::{Nanos, SECOND};

/// Each connection falls silent once in a step. So in a larger job, agents tell all their silences only after a send
/// of theirs, or to them, has been slow to complete.
const MAX_RANKS_ALL_WATCHED: usize = 256;
const MAX_WATCHED_AGENTS: usize = 64;
const WATCHED_FOR: Nanos = 120 * SECOND;
const MAX_LINKS: usize = 4096;
/// So many links with no port in common are not that many bad cables.
const MIN_LINKS_OF_A_WIDE_CAUSE: usize = 3;

#[derive(Default)]
struct FlappingSource {
    matching: Matching,
    links: BTreeMap<Ports, History>,
    /// How far each agent's silences have been read.
    cursors: FxHashMap<AgentId, Cursor>,
    /// Until when.
    watched: FxHashMap<AgentId, Nanos>,
}

inventory::submit!(Registration::of::<FlappingSource>());

impl Source for FlappingSource {
    fn request(&self, job: &JobContext, agent: AgentId, request: &mut Request) {
        if job.roster.size().0 <= MAX_RANKS_ALL_WATCHED || self.watched.contains_key(&agent) {
            request.silences_after = Some(self.cursors.get(&agent).copied().unwrap_or_default());
        }
    }

    fn absorb(&mut self, job: &JobContext, origin: &ReplyOrigin, reply: &mut Reply) {
        for send in reply.silences.iter().filter(|it| it.sends && it.could_be_a_stall()) {
            let receiver = job.roster.member(send.connection.receiver()).map(|rank| rank.agent);
            if self.watched.len() < MAX_WATCHED_AGENTS || self.watched.contains_key(&origin.agent) {
                let until = origin.answered_at + WATCHED_FOR;
                self.watched.extend(receiver.into_iter().chain([origin.agent]).map(|agent| (agent, until)));
            }
        }
        let Some(hold_ups) = reply.hold_ups.take() else { return };
        self.cursors.insert(origin.agent, reply.cursor);
        if !origin.was_clock_set {
            self.matching.take(&job.roster, origin, &reply.silences, &hold_ups);
        }
    }

    fn retire(&mut self, agent: AgentId) {
        self.cursors.remove(&agent);
    }

    fn conclude(&mut self, job: &mut JobContext, findings: &Lifecycle) -> Vec<Evidence> {
        self.watched.retain(|_, until| *until > job.now);
        for (ports, stall) in self.matching.stalls(&job.roster, job.now) {
            if self.links.len() < MAX_LINKS || self.links.contains_key(&ports) {
                self.links.entry(ports).or_default().add(stall);
            }
        }
        let mut evidence = self.recoveries(job, findings);
        let (mut flapping, mut unclear) = (Vec::new(), None);
        for (&ports, history) in &mut self.links {
            let Some([from, to]) = places(job, ports) else { continue };
            match history.verdict(nanos(job.settings.slow_for)) {
                Some(Verdict::Flaps { since, flaps }) => flapping.push(Stall {
                    from: from.clone(),
                    to: to.clone(),
                    since: job.time(since),
                    course: StallCourse::Recurs(flaps),
                }),
                Some(Verdict::HeldUp) => unclear = unclear.or(Some(held_up(from, to))),
                Some(Verdict::DropsPackets) => unclear = unclear.or(Some(drops_packets(from, to))),
                None => {}
            }
        }
        match wider_cause(&flapping, job.roster.has_used_rdma()) {
            Some(message) => unclear = Some(message),
            None => evidence.extend(flapping.into_iter().map(|stall| Evidence::Stall(Box::new(stall)))),
        }
        evidence.extend(unclear.map(|message| Evidence::Gap(CoverageGap::new("stalls_unclear", message))));
        evidence
    }
}

impl FlappingSource {
    /// A link has recovered only if the job has gone on using it.
    fn recoveries(&mut self, job: &JobContext, findings: &Lifecycle) -> Vec<Evidence> {
        let cleared = |link, at| Evidence::Cleared(FindingKind::FlappingLink, link, job.time(at));
        let link = |[from, to]: [&Place; 2]| Component::link(Component::port(from), Component::port(to));
        let over = self.links.extract_if(.., |_, history| history.is_over(job.advanced_at));
        let mut evidence =
            Vec::from_iter(over.filter_map(|(ports, history)| {
                Some(cleared(link(places(job, ports)?), history.latest_end()))
            }));
        for finding in findings.restored().filter(|it| it.kind == FindingKind::FlappingLink) {
            let mut stalling = self.links.keys().filter_map(|&ports| places(job, ports));
            if job.advanced_at > WATCHED_FOR && !stalling.any(|ends| link(ends) == finding.component()) {
                evidence.push(cleared(finding.component(), job.now));
            }
        }
        evidence
    }
}

fn places(job: &JobContext, (from, to): Ports) -> Option<[&Place; 2]> {
    Some([&*job.roster.port(from)?.place, &*job.roster.port(to)?.place])
}

fn held_up(from: &Place, to: &Place) -> String {
    format!(
        "Transfers from {} to {} keep standing still, but a process at one end may have been stopped or short of CPU \
         at those times. So the link is not blamed.",
        from.port_name(),
        to.port_name()
    )
}

fn drops_packets(from: &Place, to: &Place) -> String {
    format!(
        "Connections from {} to {} keep standing still, one at a time, as TCP does after a dropped packet. A crowded \
         switch drops packets too, so the link is not blamed. Check the error counters along it.",
        from.port_name(),
        to.port_name()
    )
}

/// TCP waits 200 ms or more for a packet that a crowded queue has dropped, on a healthy cable too.
fn wider_cause(links: &[Stall], uses_rdma: bool) -> Option<String> {
    let mut ports = BTreeSet::new();
    for Stall { from, to, .. } in links {
        if !ports.contains(from) && !ports.contains(to) {
            ports.extend([from, to]);
        }
    }
    let is_incast = !uses_rdma && links.len() > 1 && links.iter().all(|it| it.to == links[0].to);
    let place = match ports.len() / 2 {
        MIN_LINKS_OF_A_WIDE_CAUSE.. => "across the fabric".into(),
        _ if is_incast => format!("into {}", links[0].to.port_name()),
        _ => return None,
    };
    Some(format!(
        "Transfers keep standing still on {} {place}, so no one cable is blamed. Check the switches for dropped packets \
         and pause frames.",
        words::count(links.len(), "link")
    ))
}
