//! A job's own traffic, as evidence about its links. Transfers become samples (`join`, `rate_samples`), each sample is
//! graded against what the link should do (`reference`, `grade`), and the grades add up (`cusum`, `state`).

mod align;
mod clear_to_send;
mod cusum;
mod excuses;
mod grade;
mod incast;
mod join;
mod link;
mod notes;
mod rate_samples;
mod reference;
mod sampling;
mod selection;
mod skipping;
mod state;
mod summary;
mod timed;
mod two_ended;

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use ncclscope_model::evidence::Evidence;
use ncclscope_model::{Baselines, Component, Details, Finding, FindingKind, Fit, Links, Place, words};
use ncclscope_protocol::observation::{Inflow, Line, Lines, Member, Outflow, SampleWindow};
use ncclscope_protocol::{Reply, Request};
use rustc_hash::FxHashMap;

use self::incast::Incast;
use self::join::Join;
use self::link::Link;
use self::sampling::Sampling;
use self::selection::Selection;
use self::skipping::Skipping;
use self::summary::Summary;
use crate::Nanos;
use crate::agents::AgentId;
use crate::fabric::{PathFilter, TimedPath};
use crate::job::JobContext;
use crate::lifecycle::Lifecycle;
use crate::roster::{Ports, Roster};
use crate::settings::{COLLECT_EVERY, SETTLING, nanos};
use crate::source::{Registration, ReplyOrigin, Source};

/// In all-to-all there are more links than could be followed. Past this many, the idlest are forgotten.
const MAX_LINKS_PER_RANK: usize = 4;
const MAX_LINKS_OF_A_SMALL_JOB: usize = 16_384;
const MAX_WATCHED_PER_AGENT: usize = 512;
/// Beyond this a job is large: its healthy links are read in turns, and its summary is not made in every round.
const MAX_RANKS_ALL_READ: usize = 2048;
const ROUNDS_TO_A_SUMMARY: u64 = 8;
/// Of a NIC's bytes. A lighter flow, such as that of a loss which all ranks reduce, takes nothing from the others.
const MIN_SHARE_OF_A_HEAVY_FLOW: f64 = 0.001;

#[derive(Default)]
struct TrafficSource {
    all: BTreeMap<Ports, Box<Link>>,
    /// The links that have samples to weigh, or are in doubt. No others need a look in a round.
    active: BTreeSet<Ports>,
    summary: Summary,
    skipping: Skipping,
    round: u64,
    join: Join,
    clear_to_send: clear_to_send::ClearToSend,
    incast: Incast,
    watched: FxHashMap<AgentId, Vec<Member>>,
    /// `None` before the first round.
    sampling: Option<Sampling>,
}

inventory::submit!(Registration::of::<TrafficSource>());

impl Source for TrafficSource {
    fn request(&self, job: &JobContext, agent: AgentId, request: &mut Request) {
        let offset = job.agents.get(agent).and_then(|agent| agent.offset);
        // An instant that every agent hears of in this round, before it comes.
        let from = offset.map(|offset| offset.to_agent(job.now + 2 * nanos(COLLECT_EVERY)));
        let chunks = self.sampling.as_ref().and_then(|sampling| sampling.chunks(agent));
        request.keep = from.zip(chunks).map(|(from, chunks)| SampleWindow { from, chunks });
        request.max_links = self.sampling.as_ref().unwrap_or(&Sampling::default()).links_per_rank();
        request.watched = self.watched.get(&agent).cloned().unwrap_or_default();
    }

    fn absorb(&mut self, job: &JobContext, origin: &ReplyOrigin, reply: &mut Reply) {
        if origin.was_clock_set {
            return self.join.discard(origin.agent, origin.answered_at);
        }
        self.join.take(&job.roster, origin.agent, std::mem::take(&mut reply.chunks));
        let (agent, roster) = (origin.agent, &job.roster);
        // A pod's last reply has its final counts of bytes.
        let may_skip = self.skipping.may_skip(agent, self.round, &reply.outflows)
            && !self.watched.contains_key(&agent)
            && roster.has_running_ranks(agent);
        if !may_skip {
            self.take_inflows(roster, origin, std::mem::take(&mut reply.inflows));
            self.take_outflows(job, origin, std::mem::take(&mut reply.outflows));
        }
    }

    fn retire(&mut self, agent: AgentId) {
        self.skipping.retire(agent);
    }

    fn conclude(&mut self, job: &mut JobContext, findings: &Lifecycle) -> Vec<Evidence> {
        if job.has_roster_changed {
            self.all.retain(|&(from, to), _| job.roster.port(from).and(job.roster.port(to)).is_some());
            job.roster.retain_ports(self.all.keys().flat_map(|&(from, to)| [from, to]).collect());
            self.all.values_mut().for_each(|link| link.forget_departed(&job.roster));
        }
        // The time until which all agents have reported.
        let horizon = job.agents.all_heard_until(job.now).unwrap_or(job.now) - SETTLING;
        self.learn(job, horizon);
        let are_many_active = self.active.len() * 4 >= self.all.len();
        if !is_large(job) || are_many_active || self.round.is_multiple_of(ROUNDS_TO_A_SUMMARY) {
            self.summarize(job);
        }
        let mut evidence = self.weigh(job);
        self.forget_idlest(&job.roster);
        self.watch_suspects();
        self.plan_sampling(job);
        self.round += 1;

        let over = findings.restored().filter(|finding| self.is_seen_well(&job.roster, finding));
        evidence.extend(over.map(|it| Evidence::Cleared(it.kind, it.component(), job.time(job.now))));
        evidence.extend(self.summary.gap.clone().map(Evidence::Gap));
        // With nothing to explain, a large job's healthy links are not worth listing.
        if self.active().any(|(_, link)| link.state.is_confirmed()) {
            let suspects = self.active().filter(|(_, link)| link.state.is_suspect()).map(|(ports, _)| ports);
            let selection = Selection::of(job, self.all.len(), &Vec::from_iter(suspects));
            let shown = self.all.iter().filter(|&(&ports, link)| selection.has(ports, link.agents()));
            let paths = shown.filter_map(|(&(from, to), link)| {
                link.state.path(job, horizon, [job.roster.port(from)?, job.roster.port(to)?])
            });
            evidence.extend(paths.map(Evidence::Path));
        }
        evidence
    }

    fn details(&self, job: &JobContext, details: &mut Details) {
        let links = self.list(&job.roster);
        details.notes.extend(notes::idle_rdma(&job.roster, &links));
        details.links = Links::new(links);
        let known =
            self.placed(&job.roster).filter_map(|(from, to, link)| Some((from, to, link.baseline()?)));
        details.baselines =
            Some(Baselines::of(known)).filter(|own| !own.is_empty()).unwrap_or(job.baselines.clone());
    }

    fn paths(&self, job: &JobContext, is_wanted: &mut PathFilter) -> Vec<TimedPath> {
        let paths = self.all.iter().filter_map(|(&(from, to), link)| {
            let ends = Some([job.roster.port(from)?, job.roster.port(to)?]);
            let ends = ends.filter(|ends| is_wanted(ends.map(|port| &*port.place)))?;
            Some((link.state.path(job, job.now, ends)?, link.rates.median().unwrap_or(0.0)))
        });
        paths.collect()
    }
}

impl TrafficSource {
    /// Whether the links that a finding blames have been timed for a while, and none looks slow.
    fn is_seen_well(&self, roster: &Roster, finding: &Finding) -> bool {
        let has =
            |at: &Place, port: &Place| at.node == port.node && (at.nics.is_empty() || at.nics == port.nics);
        let blamed = self.placed(roster).filter(|(from, to, _)| {
            finding.location.ends().is_some_and(|ends| has(ends.0, from) && has(ends.1, to))
                || finding.location.at().is_some_and(|at| has(at, from) || has(at, to))
        });
        let blamed: Vec<_> = blamed.map(|(_, _, link)| link).collect();
        matches!(finding.kind, FindingKind::SlowLink | FindingKind::SlowNode)
            && blamed.iter().any(|link| link.state.is_seen_well())
            && !blamed.iter().any(|link| link.state.is_suspect())
    }

    fn active(&self) -> impl Iterator<Item = (Ports, &Link)> {
        self.active.iter().filter_map(|&ports| Some((ports, &**self.all.get(&ports)?)))
    }

    fn placed<'a>(&'a self, roster: &'a Roster) -> impl Iterator<Item = (&'a Place, &'a Place, &'a Link)> {
        self.all.iter().filter_map(|(&(from, to), link)| {
            Some((&*roster.port(from)?.place, &*roster.port(to)?.place, &**link))
        })
    }

    fn take_inflows(&mut self, roster: &Roster, from: &ReplyOrigin, inflows: Vec<Inflow>) {
        for inflow @ Inflow { carrier, origin, .. } in inflows {
            if let Some((receiver, sender)) = roster.local(from.agent, carrier).zip(roster.member(origin)) {
                self.incast.take((receiver, origin.communicator, sender.agent), inflow, from.answered_at);
            }
        }
    }

    fn take_outflows(&mut self, job: &JobContext, origin: &ReplyOrigin, outflows: Vec<Outflow>) {
        let (&ReplyOrigin { agent, answered_at: now, .. }, roster) = (origin, &job.roster);
        let mut placed = Vec::from_iter(outflows.into_iter().filter_map(|outflow| {
            let (sender, receiver) = (roster.local(agent, outflow.carrier)?, roster.member(outflow.peer)?);
            Some((roster.between(sender, receiver)?, sender, receiver, outflow))
        }));
        placed.sort_by_key(|&((from, _), ..)| from);
        for of_port in placed.chunk_by_mut(|a, b| a.0.0 == b.0.0).filter(|flows| flows.len() > 1) {
            let bytes = of_port.iter().map(|it| it.3.bytes as f64).sum::<f64>();
            let heavy = |outflow: &Outflow| outflow.bytes as f64 >= bytes * MIN_SHARE_OF_A_HEAVY_FLOW;
            let mut flows = Vec::from_iter(of_port.iter_mut().filter(|it| heavy(&it.3)));
            if flows.len() > 1 && flows.iter().map(|it| it.0).all_equal() {
                flows.iter_mut().flat_map(|it| &mut it.3.rate_samples).for_each(rate_samples::widen_to_nic);
            }
        }
        let (mut standard, mut are_all_well) = (None, is_large(job));
        for (ports, sender, receiver, outflow) in placed {
            let link = self.all.entry(ports).or_insert_with(|| Link::new(sender, receiver));
            link.count(sender, &outflow, now);
            if !self.clear_to_send.is_disproved() {
                if !outflow.rate_samples.is_empty() {
                    self.active.insert(ports);
                    are_all_well &= link.state.is_seen_well();
                    standard = standard.into_iter().chain(link.standard).reduce(f64::max);
                }
                link.take_rate_samples((sender, receiver), outflow, now);
            }
        }
        let threshold = |standard| standard * f64::from(job.settings.slow_below_percent) / 100.0;
        self.skipping.plan(agent, self.round, standard.filter(|_| are_all_well).map(threshold));
    }

    fn learn(&mut self, JobContext { roster, agents, baselines, hold_ups, .. }: &JobContext, horizon: Nanos) {
        let passages = self.join.until(horizon, roster, agents);
        self.active.extend(passages.keys());
        two_ended::sample(passages, horizon, roster, &mut self.all, &mut self.clear_to_send);

        self.incast.expire(horizon);
        for &ports in &self.active {
            let Some(link) = self.all.get_mut(&ports) else { continue };
            link.add_receivers_view(&self.incast, agents, horizon);
            link.excuse_hold_ups(hold_ups);
            link.learn(roster, ports, baselines);
        }
    }

    fn is_sender_timed(&self, link: &Link) -> bool {
        !self.clear_to_send.is_disproved() && link.is_sender_timed()
    }

    fn summarize(&mut self, job: &mut JobContext) {
        self.summary = Summary::of(&self.all, |link| self.is_sender_timed(link));
        job.sender_timed.clear();
        job.sender_timed
            .extend(self.all.iter().filter(|(_, link)| self.is_sender_timed(link)).map(|it| *it.0));
    }

    /// Returns the recoveries, which are confirmed some time after they began.
    fn weigh(&mut self, job @ JobContext { roster, settings, .. }: &JobContext) -> Vec<Evidence> {
        let mut evidence = Vec::new();
        self.active.retain(|&ports| {
            let Some(link) = self.all.get_mut(&ports) else { return false };
            link.weigh(settings, |history| self.summary.references.for_link(roster, ports, history));
            evidence
                .extend(link.state.take_end().and_then(|at| recovery(job, ports, at)).into_iter().flatten());
            link.is_active()
        });
        evidence
    }

    fn forget_idlest(&mut self, roster: &Roster) {
        let most = (roster.size().0 * MAX_LINKS_PER_RANK).max(MAX_LINKS_OF_A_SMALL_JOB);
        if self.all.len() > most {
            let mut times: Vec<_> = self.all.values().map(|link| link.active_at).collect();
            let oldest_kept = *times.select_nth_unstable(self.all.len() - most * 3 / 4).1;
            self.all.retain(|_, link| link.active_at >= oldest_kept || link.state.is_suspect());
        }
    }

    fn watch_suspects(&mut self) {
        let mut watched = FxHashMap::<_, Vec<_>>::default();
        for (agent, member) in self.active().flat_map(|(_, link)| link.wanted_watched()) {
            let its = watched.entry(agent).or_default();
            if its.len() < MAX_WATCHED_PER_AGENT {
                its.push(member);
            }
        }
        self.watched = watched;
    }

    fn plan_sampling(&mut self, job: &JobContext) {
        let suspects =
            self.active().filter(|(_, link)| link.state.is_suspect() && !self.is_sender_timed(link));
        let suspects = Vec::from_iter(suspects.flat_map(|(_, link)| link.agents()));
        self.sampling.get_or_insert_default().plan(&job.roster, &self.summary, &suspects);
    }

    fn list(&self, roster: &Roster) -> Vec<ncclscope_model::Link> {
        let listed = self.placed(roster).map(|(from, to, link)| ncclscope_model::Link {
            from: from.clone(),
            to: to.clone(),
            bytes: link.bytes,
            bits_per_second: link.rates.median().map(words::rounded),
            latest_bits_per_second: link.rates.last().map(words::rounded),
            fit_of_fastest: fit(link, |lines| lines.fastest),
            fit_of_all: fit(link, |lines| lines.all),
            fastest_by_size: link.fastest_by_size(),
        });
        listed.sorted_by(|a, b| (&a.from, &a.to).cmp(&(&b.from, &b.to))).collect()
    }
}

fn is_large(job: &JobContext) -> bool {
    job.roster.size().0 > MAX_RANKS_ALL_READ
}

fn recovery(job: &JobContext, (from, to): Ports, at: Nanos) -> Option<[Evidence; 3]> {
    let [from, to] = [job.roster.port(from)?, job.roster.port(to)?].map(|port| Component::port(&port.place));
    let cleared = |kind, component| Evidence::Cleared(kind, component, job.time(at));
    let link = cleared(FindingKind::SlowLink, Component::link(from.clone(), to.clone()));
    Some([link, cleared(FindingKind::SlowNode, from), cleared(FindingKind::SlowNode, to)])
}

fn fit(link: &Link, mode: fn(Lines) -> Option<Line>) -> Option<Fit> {
    let (lines, uncertainty) = link.lines();
    let Line { latency_nanos, megabits } = mode(lines)?;
    let is_swamped = Nanos::from(latency_nanos) < 2 * uncertainty;
    Some(Fit {
        latency_seconds: (!is_swamped).then(|| words::rounded(latency_nanos.into()) as f64 / 1e9),
        bits_per_second: words::rounded(f64::from(megabits) * 1e6),
    })
}
