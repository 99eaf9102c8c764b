//! A job's own traffic, as evidence about its links. Transfers become samples (`join`, `rate_samples`), each sample is
//! graded against what the link should do (`reference`, `grade`), and the grades add up (`cusum`, `state`).

mod align;
mod clear_to_send;
mod cusum;
mod grade;
mod incast;
mod join;
mod link;
mod notes;
mod rate_samples;
mod reference;
mod sampling;
mod state;
mod timed;
mod two_ended;

use std::collections::BTreeMap;

use itertools::Itertools;
use ncclscope_model::evidence::Evidence;
use ncclscope_model::{Baselines, Component, Details, Finding, FindingKind, Fit, Links, Place, words};
use ncclscope_protocol::observation::{Inflow, Line, Lines, Member, SampleWindow};
use ncclscope_protocol::{Reply, Request};
use rustc_hash::FxHashMap;

use self::incast::Incast;
use self::join::Join;
use self::link::Link;
use self::reference::References;
use self::sampling::Sampling;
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

#[derive(Default)]
struct TrafficSource {
    all: BTreeMap<Ports, Box<Link>>,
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
        self.take_flows(&job.roster, origin, reply);
    }

    fn conclude(&mut self, job: &mut JobContext, findings: &Lifecycle) -> Vec<Evidence> {
        if job.has_roster_changed {
            self.all.retain(|&(from, to), _| job.roster.port(from).and(job.roster.port(to)).is_some());
            job.roster.retain_ports(self.all.keys().flat_map(|&(from, to)| [from, to]).collect());
            self.all.values_mut().for_each(|link| link.forget_departed(&job.roster));
        }
        // The time until which all agents have reported.
        let horizon = job.agents.all_heard_until(job.now).unwrap_or(job.now) - SETTLING;
        self.weigh(job, horizon);
        self.forget_idlest(&job.roster);
        self.watch_suspects();
        self.plan_sampling(job);

        let mut evidence = self.recoveries(job);
        let over = findings.restored().filter(|finding| self.is_seen_well(&job.roster, finding));
        evidence.extend(over.map(|it| Evidence::Cleared(it.kind, it.component(), job.time(job.now))));
        let links = self.all.values().map(|link| (link.bytes, link.rates.last().is_some()));
        evidence.extend(notes::unmeasured(links).map(Evidence::Gap));
        // With nothing to explain, a large job's healthy links are not worth listing.
        if self.all.values().any(|link| link.state.is_confirmed()) {
            let paths = self.all.iter().filter_map(|(&(from, to), link)| {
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

    /// A recovery is confirmed some time after it began.
    fn recoveries(&mut self, job: &JobContext) -> Vec<Evidence> {
        let mut evidence = Vec::new();
        for (&(from, to), link) in &mut self.all {
            let Some(at) = link.state.take_end().map(|at| job.time(at)) else { continue };
            let Some((from, to)) = job.roster.port(from).zip(job.roster.port(to)) else { continue };
            let [from, to] = [from, to].map(|port| Component::port(&port.place));
            let link = Component::link(from.clone(), to.clone());
            evidence.push(Evidence::Cleared(FindingKind::SlowLink, link, at));
            evidence.extend([from, to].map(|port| Evidence::Cleared(FindingKind::SlowNode, port, at)));
        }
        evidence
    }

    fn placed<'a>(&'a self, roster: &'a Roster) -> impl Iterator<Item = (&'a Place, &'a Place, &'a Link)> {
        self.all.iter().filter_map(|(&(from, to), link)| {
            Some((&*roster.port(from)?.place, &*roster.port(to)?.place, &**link))
        })
    }

    fn take_flows(&mut self, roster: &Roster, origin: &ReplyOrigin, reply: &mut Reply) {
        let &ReplyOrigin { agent, answered_at: now, .. } = origin;
        for inflow @ Inflow { carrier, origin, .. } in std::mem::take(&mut reply.inflows) {
            if let Some((receiver, sender)) = roster.local(agent, carrier).zip(roster.member(origin)) {
                self.incast.take((receiver, origin.communicator, sender.agent), inflow, now);
            }
        }
        let placed = std::mem::take(&mut reply.outflows).into_iter().filter_map(|outflow| {
            let (sender, receiver) = (roster.local(agent, outflow.carrier)?, roster.member(outflow.peer)?);
            Some((roster.between(sender, receiver)?, sender, receiver, outflow))
        });
        let placed = Vec::from_iter(placed);
        let receivers = placed.iter().map(|it| it.0).into_group_map();
        for (ports, sender, receiver, mut outflow) in placed {
            if receivers[&ports.0].len() > 1 && receivers[&ports.0].iter().all_equal() {
                outflow.rate_samples.iter_mut().for_each(rate_samples::widen_to_nic);
            }
            let link = self.all.entry(ports).or_insert_with(|| Link::new(sender, receiver));
            link.count(sender, &outflow, now);
            if !self.clear_to_send.is_disproved() {
                link.take_rate_samples((sender, receiver), outflow, now);
            }
        }
    }

    fn weigh(&mut self, JobContext { roster, agents, settings, baselines, .. }: &JobContext, horizon: Nanos) {
        let passages = self.join.until(horizon, roster, agents);
        two_ended::sample(passages, horizon, roster, &mut self.all, &mut self.clear_to_send);

        self.incast.expire(horizon);
        for (&ports, link) in &mut self.all {
            link.add_receivers_view(&self.incast, agents, horizon);
            link.learn(roster, ports, baselines);
        }
        let references = References::of(self.all.values().map(Box::as_ref));
        for (&ports, link) in &mut self.all {
            link.weigh(settings, |history| references.for_link(roster, ports, history));
        }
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
        self.watched.clear();
        for (agent, member) in self.all.values().flat_map(|link| link.wanted_watched()) {
            let watched = self.watched.entry(agent).or_default();
            if watched.len() < MAX_WATCHED_PER_AGENT {
                watched.push(member);
            }
        }
    }

    fn plan_sampling(&mut self, job: &mut JobContext) {
        let is_sender_timed = |link: &Link| !self.clear_to_send.is_disproved() && link.is_sender_timed();
        job.sender_timed.clear();
        job.sender_timed
            .extend(self.all.iter().filter(|(_, link)| is_sender_timed(link)).map(|(&ports, _)| ports));
        let mut timed = self.all.values().filter(|link| link.rates.median().is_some()).peekable();
        let are_all_sender_timed = timed.peek().is_some() && timed.all(|link| is_sender_timed(link));
        let ends = self.all.values().map(|link| {
            (link.ends.0.agent, link.ends.1.agent, link.state.is_suspect() && !is_sender_timed(link))
        });
        self.sampling.get_or_insert_default().plan(&job.roster, are_all_sender_timed, ends);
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

fn fit(link: &Link, mode: fn(Lines) -> Option<Line>) -> Option<Fit> {
    let (lines, uncertainty) = link.lines();
    let Line { latency_nanos, megabits } = mode(lines)?;
    let is_swamped = Nanos::from(latency_nanos) < 2 * uncertainty;
    Some(Fit {
        latency_seconds: (!is_swamped).then(|| words::rounded(latency_nanos.into()) as f64 / 1e9),
        bits_per_second: words::rounded(f64::from(megabits) * 1e6),
    })
}
