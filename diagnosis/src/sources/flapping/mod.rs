//! Links that stand still again and again, and run at their full rate between.
//!
//! The silences at a connection's two ends become stalls (`matching`), and a link's stalls a pattern (`history`).

mod history;
mod matching;

use std::collections::{BTreeMap, BTreeSet};

use ncclscope_model::evidence::{Evidence, Stall, StallCourse};
use ncclscope_model::{Component, CoverageGap, FindingKind, Place, words};
use ncclscope_protocol::observation::Cursor;
use ncclscope_protocol::{Reply, Request};
use rustc_hash::FxHashMap;

use self::history::{History, Pattern};
use self::matching::Matching;
use crate::agents::AgentId;
use crate::job::JobContext;
use crate::lifecycle::Lifecycle;
use crate::roster::{PortId, Ports};
use crate::settings::nanos;
use crate::source::{Registration, ReplyOrigin, Source};
use crate::{Nanos, SECOND};

/// Each connection falls silent once in a step. So in a larger job, agents tell all their silences only after a send
/// of theirs, or to them, has been slow to complete.
const MAX_RANKS_ALL_WATCHED: usize = 256;
const MAX_WATCHED_AGENTS: usize = 64;
const WATCHED_FOR: Nanos = 120 * SECOND;
const MAX_LINKS: usize = 4096;
const MAX_LINKS_OF_A_PORT: usize = 64;
/// So many links with no port in common are not that many bad cables.
const MIN_LINKS_OF_A_WIDE_CAUSE: usize = 3;

#[derive(Default)]
struct FlappingSource {
    matching: Matching,
    links: BTreeMap<Ports, History>,
    /// Each outage of a port catches whichever link is in use, so no one link may stall often enough.
    ports: BTreeMap<PortId, PortHistory>,
    /// How far each agent's silences have been read.
    cursors: FxHashMap<AgentId, Cursor>,
    /// Until when.
    watched: FxHashMap<AgentId, Nanos>,
    /// The job's, as of the last round.
    advanced_at: Nanos,
}

#[derive(Default)]
struct PortHistory {
    history: History,
    /// In the order of their first stalls.
    links: Vec<Ports>,
}

inventory::submit!(Registration::of::<FlappingSource>());

impl Source for FlappingSource {
    fn request(&self, job: &JobContext, agent: AgentId, request: &mut Request) {
        if self.is_watched(job, agent) {
            request.silences_after = Some(self.cursors.get(&agent).copied().unwrap_or_default());
        }
    }

    fn absorb(&mut self, job: &JobContext, origin: &ReplyOrigin, reply: &mut Reply) {
        let has_told_all = reply.hold_ups.is_some() && self.is_watched(job, origin.agent);
        for send in reply.silences.iter().filter(|it| it.sends && it.could_be_a_stall()) {
            let receiver = job.roster.member(send.connection.receiver()).map(|rank| rank.agent);
            if self.watched.len() < MAX_WATCHED_AGENTS || self.watched.contains_key(&origin.agent) {
                let until = origin.answered_at + WATCHED_FOR;
                self.watched.extend(receiver.into_iter().chain([origin.agent]).map(|agent| (agent, until)));
            }
        }
        if has_told_all {
            self.cursors.insert(origin.agent, reply.cursor);
        }
        if has_told_all && !origin.was_clock_set {
            self.matching.take(&job.roster, origin, &reply.silences);
        }
    }

    fn retire(&mut self, agent: AgentId) {
        self.cursors.remove(&agent);
    }

    fn conclude(&mut self, job: &mut JobContext, findings: &Lifecycle) -> Vec<Evidence> {
        self.watched.retain(|_, until| *until > job.now);
        let idle_for = job.advanced_at - std::mem::replace(&mut self.advanced_at, job.advanced_at);
        if idle_for > job.longest_usual_gap() {
            let of_ports = self.ports.values_mut().map(|port| &mut port.history);
            self.links.values_mut().chain(of_ports).for_each(|history| history.note_pause(idle_for));
        }
        for (ports, stall) in self.matching.stalls(job) {
            if self.links.len() < MAX_LINKS || self.links.contains_key(&ports) {
                for port in [ports.0, ports.1] {
                    let PortHistory { history, links } = self.ports.entry(port).or_default();
                    history.add(stall.clone());
                    if !links.contains(&ports) && links.len() < MAX_LINKS_OF_A_PORT {
                        links.push(ports);
                    }
                }
                self.links.entry(ports).or_default().add(stall);
            }
        }
        let mut evidence = self.recoveries(job, findings);
        let (mut flapping, mut unclear) = (Vec::new(), None);
        for (&ports, history) in &mut self.links {
            let Some([from, to]) = places(job, ports) else { continue };
            match history.pattern(nanos(job.settings.slow_for)) {
                Some(Pattern::Flaps { since, flaps }) => flapping.push(Stall {
                    from: from.clone(),
                    to: to.clone(),
                    since: job.time(since),
                    course: StallCourse::Recurs(flaps),
                }),
                Some(Pattern::HeldUp) => unclear = unclear.or(Some(held_up(from, to))),
                Some(Pattern::DropsPackets) => unclear = unclear.or(Some(drops_packets(from, to))),
                None => {}
            }
        }
        flapping.extend(self.links_of_flapping_ports(job));
        match wider_cause(&flapping, job.roster.has_used_rdma()) {
            Some(message) => unclear = Some(message),
            None => evidence.extend(flapping.into_iter().map(|stall| Evidence::Stall(Box::new(stall)))),
        }
        evidence.extend(unclear.map(|message| Evidence::Gap(CoverageGap::new("stalls_unclear", message))));
        evidence
    }
}

impl FlappingSource {
    fn is_watched(&self, job: &JobContext, agent: AgentId) -> bool {
        job.roster.size().0 <= MAX_RANKS_ALL_WATCHED || self.watched.contains_key(&agent)
    }

    /// Those that do not flap by themselves. A port that one flapping link leads to is no more than its far end.
    fn links_of_flapping_ports(&mut self, job: &JobContext) -> Vec<Stall> {
        let mut stalls = BTreeMap::new();
        for PortHistory { history, links } in self.ports.values_mut() {
            let flaps_alone = |ports: &Ports| self.links.get(ports).is_some_and(History::is_flapping);
            let has_several_peers = links.iter().any(|&(a, b)| ![(a, b), (b, a)].contains(&links[0]));
            let is_spread =
                has_several_peers && history.has_stalls_to_spare() && !links.iter().any(flaps_alone);
            if !history.is_flapping() && !is_spread {
                continue;
            }
            let Some(Pattern::Flaps { since, flaps }) = history.pattern(nanos(job.settings.slow_for)) else {
                continue;
            };
            for (order, &ports) in links.iter().enumerate().filter(|(_, ports)| !flaps_alone(ports)) {
                let Some([from, to]) = places(job, ports).map(|ends| ends.map(Place::clone)) else {
                    continue;
                };
                let (since, course) = (job.time(since + order as Nanos), StallCourse::Recurs(flaps));
                stalls.entry(ports).or_insert(Stall { from, to, since, course });
            }
        }
        stalls.into_values().collect()
    }

    /// A link has recovered only if the job has gone on using it.
    fn recoveries(&mut self, job: &JobContext, findings: &Lifecycle) -> Vec<Evidence> {
        let cleared = |link, at| Evidence::Cleared(FindingKind::FlappingLink, link, job.time(at));
        let link = |[from, to]: [&Place; 2]| Component::link(Component::port(from), Component::port(to));
        let over = self.links.extract_if(.., |_, history| history.is_over(job.advanced_at));
        let mut ends = Vec::from_iter(over.map(|(ports, history)| (ports, history.latest_end())));
        for (_, port) in self.ports.extract_if(.., |_, port| port.history.is_over(job.advanced_at)) {
            let links = port.links.iter().filter(|_| port.history.is_flapping());
            ends.extend(links.map(|&ports| (ports, port.history.latest_end())));
        }
        let mut evidence = Vec::from_iter(
            ends.into_iter().filter_map(|(ports, at)| Some(cleared(link(places(job, ports)?), at))),
        );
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
