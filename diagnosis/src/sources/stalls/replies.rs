//! Each agent's latest reply, and the waits that those show.

use std::collections::BTreeMap;

use ncclscope_protocol::observation::{Calls, Member, Progress, Wait};
use ncclscope_protocol::{BlindSpot, BlindSpots, Reply};
use rustc_hash::{FxHashMap, FxHashSet};

use super::calls::CallCounts;
use super::{Victims, WORTH_ASKING_AFTER, Waits, crashes};
use crate::agents::AgentId;
use crate::job::JobContext;
use crate::roster::{RankId, Roster};
use crate::settings::nanos;
use crate::source::ReplyOrigin;
use crate::{Nanos, SECOND};

/// A rank that ends after waiting this long was a victim. One that freezes seems to wait for less.
const VICTIM_AFTER: Nanos = 4 * SECOND;
/// A first call waits for slower ranks to start, and then for NCCL to connect, however short `stall_after` is.
const MAX_CONNECTING: Nanos = 20 * SECOND;
/// How much older than our first sight of it a wait is believed to be. Any more may be a clock that was set.
const UNSEEN_START: Nanos = 2 * SECOND;

/// By rank, communicator and sequence.
pub(super) type FirstSeen = FxHashMap<(RankId, u64, u32), Nanos>;

#[derive(Default)]
pub(super) struct Replies {
    reports: BTreeMap<AgentId, LastReply>,
    /// Of the members that have ended, which their agents soon forget.
    last_calls: BTreeMap<Member, Calls>,
}

/// An agent's latest word, on the collector's clock.
pub(super) struct LastReply {
    waits: Vec<(RankId, Wait)>,
    progress: Vec<(RankId, Progress)>,
    pub(super) calls: Vec<Calls>,
    pub(super) has_stuck_send: bool,
    blind_spots: BlindSpots,
}

impl Replies {
    pub(super) fn absorb(&mut self, roster: &Roster, origin: &ReplyOrigin, reply: &mut Reply) {
        let &ReplyOrigin { agent, offset, was_clock_set: false, .. } = origin else { return };
        let (waits, progress) = (std::mem::take(&mut reply.waits), reply.progress.take());
        let Reply { has_stuck_send, blind_spots, .. } = *reply;
        let own = reply
            .calls
            .drain(..)
            .filter(|it| roster.member(it.member).is_some_and(|rank| rank.agent == agent));
        let calls =
            Vec::from_iter(own.map(|it| Calls { latest_at: offset.to_collector(it.latest_at), ..it }));
        let has_ended =
            |it: &&Calls| roster.state_of(it.member).is_some_and(|it| roster.ended_at(it).is_some());
        self.last_calls.extend(calls.iter().filter(has_ended).map(|it| (it.member, it.clone())));
        let waits = waits.into_iter().filter_map(|wait| {
            let rank = roster.member(wait.member).filter(|rank| rank.agent == agent)?;
            Some((rank, Wait { since: offset.to_collector(wait.since), ..wait }))
        });
        let progress = progress.into_iter().flatten().filter_map(|mut progress| {
            progress.last_active = progress.last_active.map(|at| offset.to_collector(at));
            progress.stopped_since = progress.stopped_since.map(|at| offset.to_collector(at));
            progress.last_io = progress.last_io.map(|at| offset.to_collector(at));
            progress.ends.iter_mut().for_each(|end| end.quiet_since = offset.to_collector(end.quiet_since));
            Some((roster.local(agent, progress.rank)?, progress))
        });
        self.reports.insert(
            agent,
            LastReply {
                waits: waits.collect(),
                progress: progress.collect(),
                calls,
                has_stuck_send,
                blind_spots,
            },
        );
    }

    pub(super) fn retire(&mut self, agent: AgentId) {
        self.reports.remove(&agent);
    }

    pub(super) fn heard(&self, job: &JobContext) -> impl Iterator<Item = &LastReply> {
        self.reports.iter().filter(|&(&agent, _)| job.agents.is_heard(agent, job.now)).map(|(_, it)| it)
    }

    pub(super) fn is_blind_by(&self, is_so: fn(BlindSpot) -> bool) -> bool {
        self.reports.values().any(|it| it.blind_spots.iter().any(is_so))
    }

    pub(super) fn count_calls(&mut self, job @ JobContext { roster, .. }: &JobContext) -> CallCounts {
        self.last_calls
            .retain(|&member, _| roster.state_of(member).is_some_and(|it| roster.ended_at(it).is_some()));
        CallCounts::of(roster, self.last_calls.values().chain(self.heard(job).flat_map(|it| &it.calls)))
    }

    /// The waits, with their ages, and the progress of the ranks whose agents are heard.
    pub(super) fn waits<'a>(
        &'a self,
        job @ &JobContext { ref roster, ref agents, ref settings, now, .. }: &JobContext,
        calls: &'a CallCounts,
        seen: &mut FirstSeen,
        victims: &mut Victims,
    ) -> (Waits<'a>, FxHashMap<RankId, &'a Progress>) {
        let stall_after = nanos(settings.stall_after);
        let (mut waits, mut progress) = (Vec::new(), FxHashMap::default());
        let seen_before = std::mem::take(seen);
        for (&agent, report) in &self.reports {
            for (rank, wait) in &report.waits {
                let key = (*rank, wait.member.communicator.0, wait.sequence);
                let first_seen = seen_before.get(&key).copied().unwrap_or(now);
                seen.insert(key, first_seen);
                if agents.is_heard(agent, now) {
                    let age = now - wait.since.max(first_seen - UNSEEN_START);
                    let may_be_connecting = wait.is_on_host && age < MAX_CONNECTING;
                    waits.push((*rank, wait, if may_be_connecting { age.min(stall_after - 1) } else { age }));
                }
            }
            let heard = report.progress.iter().filter(|_| agents.is_heard(agent, now));
            progress.extend(heard.map(|(rank, progress)| (*rank, progress)));
        }
        let mut waiting = FxHashSet::from_iter(waits.iter().map(|it| it.0));
        for (rank, wait) in calls.waits.values() {
            let age = now - wait.since;
            let runs = progress.get(rank).is_some_and(|it: &&Progress| it.stopped_since.is_none());
            // Agents are not asked at one instant, so a job at work has counts that differ.
            if runs && age >= WORTH_ASKING_AFTER && waiting.insert(*rank) {
                waits.push((*rank, wait, age));
            }
        }
        // A rank that cannot launch what the others are running does not wait for them.
        let identity = |wait: &Wait| (wait.member.communicator, wait.function, wait.sequence, wait.bytes);
        let launched =
            FxHashSet::from_iter(waits.iter().filter(|it| !it.1.is_on_host).map(|it| identity(it.1)));
        waits.retain(|(_, wait, _)| !wait.is_on_host || !launched.contains(&identity(wait)));

        let stopped_since = |rank: &RankId| progress.get(rank).and_then(|it: &&Progress| it.stopped_since);
        // A stopped rank reports no wait. One that had hung before is still hung when it runs again.
        seen.extend(seen_before.into_iter().filter(|((rank, ..), first_seen)| {
            stopped_since(rank).is_some_and(|at| at - first_seen + UNSEEN_START >= stall_after)
        }));
        victims.retain(|rank, &mut (member, at)| {
            let has_ended = roster.state_of(member).and_then(|state| roster.ended_at(state)).is_some();
            now - at < VICTIM_AFTER
                || crashes::may_be_ending(job, at)
                || stopped_since(rank).is_some()
                || has_ended
        });
        let held = waits.iter().filter(|&&(_, _, age)| age >= VICTIM_AFTER.min(stall_after));
        victims.extend(held.map(|&(rank, wait, _)| (rank, (wait.member, now))));
        (waits, progress)
    }
}
