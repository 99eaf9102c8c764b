//! Jobs in which nothing moves: a link that delivers nothing (`transfers`), or a rank that the others
//! wait for (`hangs`). Only what agents say now counts, so a silent agent is never blamed.

mod absence;
mod hangs;
mod transfers;
mod whereabouts;

use std::collections::BTreeMap;
use std::time::Duration;

use ncclscope_model::evidence::{Call, Evidence};
use ncclscope_model::{Component, CoverageGap, FindingKind, Snapshot, words};
use ncclscope_protocol::observation::{Member, Progress, Wait};
use ncclscope_protocol::{Reply, Request};
use rustc_hash::FxHashMap;

use crate::agents::{AgentId, Agents};
use crate::job::JobContext;
use crate::lifecycle::Lifecycle;
use crate::roster::{RankId, Roster};
use crate::settings::nanos;
use crate::source::{Registration, ReplyOrigin, Source};
use crate::{Nanos, SECOND};

const KINDS: [FindingKind; 2] = [FindingKind::Hang, FindingKind::StalledLink];

/// Once a rank has waited this long, all are asked where they stand.
const WORTH_ASKING_AFTER: Nanos = 2 * SECOND;
/// A rank that ends after waiting this long was a victim. One that freezes seems to wait for less.
const VICTIM_AFTER: Nanos = 4 * SECOND;
/// A job that has finished nothing for so long, and for so many of its steps, is not known to be healthy.
const STILL_AFTER: Nanos = 5 * SECOND;
const STILL_AFTER_STEPS: f64 = 3.0;
/// How much older than our first sight of it a wait is believed to be. Any more may be a clock that was set.
const UNSEEN_START: Nanos = 2 * SECOND;

#[derive(Default)]
struct StallSource {
    reports: BTreeMap<AgentId, LastReply>,
    /// When each wait was first seen.
    first_seen: FxHashMap<(RankId, u64, u32), Nanos>,
    /// Where and when each rank was last seen in a long wait, unless it has run on since.
    victims: FxHashMap<RankId, (Member, Nanos)>,
    transfers: transfers::Transfers,
    wants_progress: bool,
    /// Since when every agent has been heard, and no rank has waited long.
    moving_since: Option<Nanos>,
    /// The latest round with a hang or a stall, unless an operation has finished since. Ranks that are killed
    /// no longer wait, and have not recovered.
    stuck_at: Option<Nanos>,
    /// Likewise for a wait of the whole job that is too short to be a hang, with its call.
    still: Option<(Nanos, Call)>,
    /// As of the latest round in which the job stood still.
    whereabouts: Vec<String>,
}

/// An agent's latest word, on the collector's clock.
struct LastReply {
    waits: Vec<(RankId, Wait)>,
    progress: Vec<(RankId, Progress)>,
    has_stuck_send: bool,
}

/// Where the job stands, by the agents that are heard.
struct JobProgress<'a> {
    job: &'a JobContext,
    roster: &'a Roster,
    agents: &'a Agents,
    now: Nanos,
    stall_after: Nanos,
    /// With how long each has lasted.
    waits: Vec<(RankId, &'a Wait, Nanos)>,
    progress: FxHashMap<RankId, &'a Progress>,
    victims: &'a FxHashMap<RankId, (Member, Nanos)>,
}

inventory::submit!(Registration::of::<StallSource>());

impl Source for StallSource {
    fn request(&self, _: &JobContext, _: AgentId, request: &mut Request) {
        request.wants_progress = self.wants_progress;
    }

    fn absorb(&mut self, JobContext { roster, .. }: &JobContext, origin: &ReplyOrigin, reply: &mut Reply) {
        let &ReplyOrigin { agent, offset, was_clock_set: false, .. } = origin else { return };
        let (waits, progress) = (std::mem::take(&mut reply.waits), reply.progress.take());
        let has_stuck_send = reply.has_stuck_send;
        let waits = waits.into_iter().filter_map(|wait| {
            let rank = roster.member(wait.member).filter(|rank| rank.agent == agent)?;
            Some((rank, Wait { since: offset.to_collector(wait.since), ..wait }))
        });
        let progress = progress.into_iter().flatten().filter_map(|mut progress| {
            progress.last_active = progress.last_active.map(|at| offset.to_collector(at));
            progress.stopped_since = progress.stopped_since.map(|at| offset.to_collector(at));
            progress.ends.iter_mut().for_each(|end| end.quiet_since = offset.to_collector(end.quiet_since));
            Some((roster.local(agent, progress.rank)?, progress))
        });
        self.reports.insert(
            agent,
            LastReply { waits: waits.collect(), progress: progress.collect(), has_stuck_send },
        );
    }

    fn retire(&mut self, agent: AgentId) {
        self.reports.remove(&agent);
    }

    fn conclude(&mut self, job: &mut JobContext, _: &Lifecycle) -> Vec<Evidence> {
        let mut evidence = Vec::new();
        if job.settings.stalls {
            evidence = self.weigh(job);
        } else {
            *self = Self::default();
        }
        let is_moving = self
            .moving_since
            .is_some_and(|since| job.now - since >= 2 * WORTH_ASKING_AFTER && job.advanced_at >= since);
        let mut exits = job.roster.ranks().map(|rank| rank.exit.and_then(|exit| exit.status)).peekable();
        let has_succeeded = exits.peek().is_some() && exits.all(|status| status == Some(0));
        if !job.settings.stalls || is_moving || has_succeeded {
            evidence.extend(KINDS.map(|kind| Evidence::Cleared(kind, Component::Job, job.time(job.now))));
        }
        evidence
    }

    fn snapshot(&self, snapshot: &mut Snapshot) {
        if snapshot.open_findings().any(|finding| finding.kind.stops_job()) {
            snapshot.whereabouts.clone_from(&self.whereabouts);
        }
    }
}

impl StallSource {
    fn weigh(
        &mut self,
        job @ &JobContext { ref roster, ref agents, ref settings, now, .. }: &JobContext,
    ) -> Vec<Evidence> {
        let stall_after = nanos(settings.stall_after);
        let (mut waits, mut progress) = (Vec::new(), FxHashMap::default());
        let seen_before = std::mem::take(&mut self.first_seen);
        for (&agent, report) in &self.reports {
            for (rank, wait) in &report.waits {
                let key = (*rank, wait.member.communicator.0, wait.sequence);
                let first_seen = seen_before.get(&key).copied().unwrap_or(now);
                self.first_seen.insert(key, first_seen);
                if agents.is_heard(agent, now) {
                    waits.push((*rank, wait, now - wait.since.max(first_seen - UNSEEN_START)));
                }
            }
            let heard = report.progress.iter().filter(|_| agents.is_heard(agent, now));
            progress.extend(heard.map(|(rank, progress)| (*rank, progress)));
        }
        let stopped_since = |rank: &RankId| progress.get(rank).and_then(|it: &&Progress| it.stopped_since);
        // A stopped rank reports no wait. One that had hung before is still hung when it runs again.
        self.first_seen.extend(seen_before.into_iter().filter(|((rank, ..), first_seen)| {
            stopped_since(rank).is_some_and(|at| at - first_seen + UNSEEN_START >= stall_after)
        }));
        self.victims.retain(|rank, &mut (member, at)| {
            let has_ended = roster.state_of(member).and_then(|state| roster.ended_at(state)).is_some();
            now - at < VICTIM_AFTER || stopped_since(rank).is_some() || has_ended
        });
        let any_is_stopped = progress.keys().any(|rank| stopped_since(rank).is_some());
        let is_suspended = waits.is_empty() && self.victims.keys().any(|rank| stopped_since(rank).is_some());
        let held = waits.iter().filter(|&&(_, _, age)| age >= VICTIM_AFTER.min(stall_after));
        self.victims.extend(held.map(|&(rank, wait, _)| (rank, (wait.member, now))));
        let scene =
            JobProgress { job, roster, agents, now, stall_after, waits, progress, victims: &self.victims };
        let has_stuck_send =
            self.reports.iter().any(|(&agent, it)| it.has_stuck_send && agents.is_heard(agent, now));
        self.wants_progress = has_stuck_send
            || any_is_stopped
            || scene.waits.iter().any(|&(_, _, age)| age >= WORTH_ASKING_AFTER.min(stall_after / 2));

        let any_is_silent = agents.silent(now) > 0;
        let (mut evidence, any_is_stuck) = self.transfers.evidence(&scene, any_is_silent);
        // A stalled link leaves ranks waiting and others idle, and is the cause of both.
        if !any_is_stuck {
            evidence.extend(hangs::faults(&scene, any_is_silent).into_iter().map(Evidence::from));
        }
        if !evidence.is_empty() && !scene.waits.is_empty() {
            self.whereabouts = whereabouts::lines(&scene);
        }
        let is_running = roster.ranks().any(|rank| rank.exit.is_none());
        let is_moving = is_running && !any_is_silent && !self.wants_progress;
        self.moving_since = is_moving.then(|| self.moving_since.unwrap_or(now));
        let is_unseen = any_is_silent && (self.wants_progress || scene.progress.is_empty());

        let is_stuck = !evidence.is_empty();
        self.stuck_at = is_stuck.then_some(now).or(self.stuck_at.filter(|&at| job.advanced_at <= at));
        let is_unknown = is_unseen || is_suspended || (self.stuck_at.is_some() && !is_stuck);
        evidence.extend(KINDS.map(Evidence::Unknown).into_iter().filter(|_| is_unknown));

        let patience =
            STILL_AFTER.max((STILL_AFTER_STEPS * job.step_times.latest().unwrap_or(0.0) * 1e9) as Nanos);
        let longest = scene.waits.iter().max_by_key(|&&(_, _, age)| age);
        let longest = longest.filter(|&&(_, _, age)| age.min(now - job.advanced_at) >= patience);
        let earlier = self.still.take().filter(|&(at, _)| job.advanced_at <= at);
        self.still =
            longest.map(|&(_, wait, _)| (now, call(wait))).or(earlier).filter(|_| self.stuck_at.is_none());
        evidence.extend(self.still.iter().map(|(_, call)| standing_still(call, settings.stall_after)));
        evidence
    }
}

fn standing_still(call: &Call, stall_after: Duration) -> Evidence {
    let message = format!(
        "When the ranks were last seen, they were waiting in {}, and no operation had finished for some time. That \
         is not called a hang until it has lasted {}. If the job was ended for it, set a shorter time.",
        call.function,
        words::time(stall_after.as_secs_f64())
    );
    Evidence::Gap(CoverageGap::new(CoverageGap::STANDING_STILL, message))
}

fn call(wait: &Wait) -> Call {
    let sequence = (!wait.function.is_point_to_point()).then_some(wait.sequence);
    Call { function: wait.function.to_string(), sequence, bytes: wait.bytes }
}
