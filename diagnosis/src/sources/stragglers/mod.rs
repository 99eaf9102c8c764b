//! A straggler spends more time outside NCCL than the ranks that do the same work, step after step.
//!
//! Those that wait for it wait inside NCCL, so they never look late themselves. Uneven batches and
//! garbage collection make every rank late now and then, so the proof needed grows with the job's own noise.

mod lateness;
mod noise;

use std::collections::BTreeMap;

use itertools::Itertools;
use ncclscope_model::evidence::{Evidence, Fault, Symptom};
use ncclscope_model::{Component, CoverageGap, FindingKind, Location};
use ncclscope_protocol::Reply;
use ncclscope_protocol::observation::{Activity, CommId};

use crate::job::JobContext;
use crate::lifecycle::Lifecycle;
use crate::roster::RankId;
use crate::source::{Registration, ReplyOrigin, Source};
use crate::{Nanos, SECOND, hold_ups};
use lateness::Lateness;
use noise::Noise;

/// How unlikely one rank's lateness must be by chance, as a natural logarithm. A larger job needs more.
const SURPRISE: f64 = 13.0;
/// A rank that is less late than this share of the job's latest holds nobody up.
const HIDDEN_BELOW: f64 = 2.0 / 3.0;
const PUNCTUAL_BLOCKS: u32 = 6;
const FORGOTTEN_AFTER: Nanos = 600 * SECOND;
const UNCLEAR: &str = "Several ranks are late, but some of them may only wait for the others in operations that cannot be \
                       timed. So none is named.";
const HELD_UP: &str = "A rank seems late, but another process of its pod is stopped or short of CPU for as much of the \
                       time. So it is not named.";

#[derive(Default)]
struct StragglerSource {
    /// This round's, by replica group.
    activity: BTreeMap<CommId, Vec<(RankId, Activity)>>,
    ranks_by_group: BTreeMap<(RankId, CommId), Box<Lateness>>,
    /// The end of the last slice in which most of a replica group was seen.
    seen_until: BTreeMap<CommId, Nanos>,
    /// Replica groups are alike if they have as many ranks, and are alike in lying within a node or not.
    noise: BTreeMap<(u32, bool), Noise>,
}

inventory::submit!(Registration::of::<StragglerSource>());

impl Source for StragglerSource {
    fn absorb(&mut self, JobContext { roster, .. }: &JobContext, origin: &ReplyOrigin, reply: &mut Reply) {
        for activity in reply.activity.iter().filter(|_| origin.covers_slice) {
            let Some(rank) = roster.local(origin.agent, activity.rank) else { continue };
            let replica_groups = activity.replica_groups.iter().copied().take(2);
            for replica_group in
                replica_groups.filter(|&replica_group| roster.communicator(replica_group).is_some())
            {
                self.activity
                    .entry(replica_group)
                    .or_default()
                    .push((rank, Activity { replica_groups: Vec::new(), ..*activity }));
            }
        }
    }

    fn conclude(&mut self, job: &mut JobContext, findings: &Lifecycle) -> Vec<Evidence> {
        if !job.settings.stragglers {
            *self = Self::default();
            return vec![Evidence::Cleared(FindingKind::Straggler, Component::Job, job.time(job.now))];
        }
        let (mut evidence, lateness) = self.weigh(job);
        job.lateness += lateness;
        for finding in findings.restored().filter(|finding| finding.kind == FindingKind::Straggler) {
            let blamed = finding.component();
            let mut ranks =
                job.roster.ranks_by_id().filter(|(_, rank)| Component::rank(&rank.place) == blamed);
            if ranks.any(|(id, _)| self.is_seen_on_time(id)) {
                evidence.push(Evidence::Cleared(finding.kind, finding.component(), job.time(job.now)));
            }
        }
        evidence
    }
}

impl StragglerSource {
    /// Whether the rank has been on time in its latest steps.
    fn is_seen_on_time(&self, rank: RankId) -> bool {
        let mut ranks_by_group =
            self.ranks_by_group.range((rank, CommId(0))..=(rank, CommId(u64::MAX))).peekable();
        ranks_by_group.peek().is_some()
            && ranks_by_group.all(|(_, lateness)| lateness.punctual_blocks >= PUNCTUAL_BLOCKS)
    }

    /// Also returns how late the latest rank was.
    fn weigh(
        &mut self,
        job @ &JobContext { ref roster, ref settings, slice, .. }: &JobContext,
    ) -> (Vec<Evidence>, Nanos) {
        let (mut evidence, mut latest) = (Vec::new(), 0);
        let activity = std::mem::take(&mut self.activity);
        if let Some(slice) = slice {
            let surprise = SURPRISE + (self.ranks_by_group.len().max(1) as f64).ln();
            for (replica_group, mut members) in activity {
                members.sort_by_key(|&(rank, _)| rank);
                let node = |(id, _): &(RankId, _)| roster.rank(*id).map(|rank| &rank.place.node);
                let is_local = members.iter().all(|member| node(member) == node(&members[0]));
                let ranks = roster.communicator(replica_group).map_or(0, |communicator| communicator.ranks);
                let noise = self.noise.entry((ranks.max(1).ilog2(), is_local)).or_default();
                let replica_group_seen_until = self.seen_until.get(&replica_group).copied();
                if members.len() * 2 > ranks as usize {
                    self.seen_until.insert(replica_group, slice.1);
                }
                let recent_share = |(rank, _): &(RankId, _)| {
                    Some(self.ranks_by_group.get(&(*rank, replica_group))?.recent_share)
                };
                let mut shares = Vec::from_iter(members.iter().filter_map(recent_share));
                shares.sort_by(f64::total_cmp);
                let typical_share = shares.get(shares.len().saturating_sub(1) / 2).copied().unwrap_or(0.0);
                // A rank that alone saves checkpoints takes the time between two of them for its step.
                let periods = members.iter().map(|(_, activity)| activity.period_micros).sorted();
                let period_micros = periods.as_slice()[(members.len() - 1) / 2];
                for (rank, activity, excess) in excesses(members) {
                    let activity = Activity { period_micros, ..activity };
                    latest = latest.max(excess);
                    let lateness = self.ranks_by_group.entry((rank, replica_group)).or_default();
                    // It may lag in this slice only by what it spent inside NCCL in the one that it missed.
                    if replica_group_seen_until > Some(lateness.updated_at) {
                        lateness.drop_block();
                    }
                    let Some(block) = lateness.gather(slice, &activity, excess, settings) else { continue };
                    let ended = lateness.weigh(block, (surprise, typical_share), settings, noise);
                    evidence.extend(ended.zip(roster.rank(rank)).map(|(at, rank)| {
                        Evidence::Cleared(FindingKind::Straggler, Component::rank(&rank.place), job.time(at))
                    }));
                }
            }
            self.seen_until.retain(|_, until| slice.1 - *until < FORGOTTEN_AFTER);
            // A confirmed straggler stays one until it is seen to be on time, or is gone from a job that goes on.
            self.ranks_by_group.retain(|&(rank, _), lateness| {
                slice.1 - lateness.updated_at < FORGOTTEN_AFTER
                    || (lateness.is_confirmed && roster.rank(rank).is_some())
            });
        }
        evidence.extend(self.causes().map(|(rank, lateness)| self.late(lateness, rank, job)));
        (evidence, latest)
    }

    /// A rank that waits for a straggler in an untimed operation looks as late as that one does. So among several
    /// such ranks none is named, and their node only if they are part of a larger job.
    fn late(&self, lateness: &Lateness, id: RankId, job: &JobContext) -> Evidence {
        let Some(rank) = job.roster.rank(id) else { return Evidence::Unknown(FindingKind::Straggler) };
        if may_follow_a_hold_up(lateness, id, job) {
            return Evidence::Gap(CoverageGap::new("straggler_unclear", HELD_UP));
        }
        let step_seconds = lateness.period as f64 / 1e9;
        let symptom = Symptom::Late { seconds: lateness.share() * step_seconds, step_seconds };
        let at = |place| Fault::new(symptom, Location::At(place), job.time(lateness.since())).into();
        let alike = self.ranks_by_group.iter().filter(|((other, _), its)| {
            lateness.has_untimed_work && *other != id && its.recent_share >= lateness.recent_share / 2.0
        });
        let mut alike = alike.filter_map(|((other, _), _)| job.roster.rank(*other)).peekable();
        if alike.peek().is_none() {
            at(rank.place.clone())
        } else if alike.all(|it| it.place.node == rank.place.node)
            && job.roster.ranks().any(|it| it.place.node != rank.place.node)
        {
            at(rank.place.whole_node())
        } else {
            Evidence::Gap(CoverageGap::new("straggler_unclear", UNCLEAR))
        }
    }

    /// Of the ranks that are late, those that are not merely held up or hidden by a later one.
    fn causes(&self) -> impl Iterator<Item = (RankId, &Lateness)> {
        let mut confirmed: Vec<_> =
            self.ranks_by_group.iter().filter(|(_, lateness)| lateness.is_confirmed).collect();
        let mut latest = BTreeMap::<CommId, (RankId, f64)>::new();
        for &(&(rank, replica_group), lateness) in &confirmed {
            let known = latest.entry(replica_group).or_insert((rank, lateness.share()));
            *known = if lateness.share() > known.1 { (rank, lateness.share()) } else { *known };
        }
        let worst = latest.values().map(|it| it.1).fold(0.0, f64::max);
        confirmed.retain(|&(&(rank, replica_group), lateness)| {
            // A straggler's own replica group waits with it, and so falls behind its members' other replica groups.
            let replica_groups = self
                .ranks_by_group
                .range((rank, CommId(0))..=(rank, CommId(u64::MAX)))
                .map(|(&(_, replica_group), _)| replica_group);
            let mut others =
                replica_groups.filter(|&other| other != replica_group).filter_map(|other| latest.get(&other));
            lateness.share() >= worst * HIDDEN_BELOW
                && !others.any(|&(cause, share)| cause != rank && share > lateness.share())
        });
        confirmed.dedup_by_key(|((rank, _), _)| *rank);
        confirmed.into_iter().map(|(&(rank, _), lateness)| (rank, &**lateness))
    }
}

/// A rank's traffic may pass through a neighbour's thread, and is then seen late whenever that does not run.
fn may_follow_a_hold_up(lateness: &Lateness, id: RankId, job: &JobContext) -> bool {
    let span = lateness.since().max(job.now - hold_ups::KEPT_FOR)..job.now;
    let most = job.hold_ups.max_total(id.agent, &span);
    most as f64 > lateness.share() * (span.end - span.start) as f64
        && job.hold_ups.total(id, &span) < most / 2
}

/// Each member's time outside NCCL beyond the median of the others. They come in the order of their ids.
fn excesses(mut members: Vec<(RankId, Activity)>) -> Vec<(RankId, Activity, Nanos)> {
    members.dedup_by_key(|(rank, _)| *rank);
    members.sort_by_key(|(_, activity)| activity.outside_nccl_micros);
    let outside: Vec<_> =
        members.iter().map(|(_, activity)| Nanos::from(activity.outside_nccl_micros) * 1000).collect();
    let Some(others) = outside.len().checked_sub(1).filter(|&others| others > 0) else { return Vec::new() };
    let with_excess = |(own, (rank, activity))| {
        let other = |index: usize| outside[index + usize::from(index >= own)];
        (rank, activity, outside[own] - other((others - 1) / 2).midpoint(other(others / 2)))
    };
    members.into_iter().enumerate().map(with_excess).collect()
}
