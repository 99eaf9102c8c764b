//! A straggler spends more time outside NCCL than the ranks that do the same work, step after step.
//!
//! Those that wait for it wait inside NCCL, so they never look late themselves. Uneven batches and
//! garbage collection make every rank late now and then, so the proof needed grows with the job's own noise.

mod noise;
mod run;

use std::collections::BTreeMap;

use ncclscope_model::FindingKind;
use ncclscope_model::observation::{Activity, CommId};

use crate::agents::AgentId;
use crate::ledger::{Cause, Claim, Figure, Site, Verdict};
use crate::roster::{RankId, Roster};
use crate::{Nanos, SECOND, Settings, words};
use noise::Noise;
use run::Run;

/// How unlikely one rank's lateness must be by chance, as a natural logarithm. A larger job needs more.
const SURPRISE: f64 = 13.0;
/// A rank that is less late than this share of its team's latest holds nobody up.
const HIDDEN_BELOW: f64 = 2.0 / 3.0;
const PUNCTUAL_BLOCKS: u32 = 6;
const FORGOTTEN_AFTER: Nanos = 600 * SECOND;

#[derive(Default)]
pub(crate) struct Stragglers {
    /// This round's, by team.
    activity: BTreeMap<CommId, Vec<(RankId, Activity)>>,
    runs: BTreeMap<(RankId, CommId), Run>,
    /// The end of the last slice in which most of a team was seen.
    seen_until: BTreeMap<CommId, Nanos>,
    /// Teams are alike if they have as many ranks, and are alike in lying within a node or not.
    noise: BTreeMap<(u32, bool), Noise>,
}

impl Stragglers {
    pub(crate) fn take(&mut self, roster: &Roster, agent: AgentId, activity: Vec<Activity>) {
        for mut activity in activity {
            let Some(rank) = roster.local(agent, activity.rank) else { continue };
            let teams = std::mem::take(&mut activity.teams).into_iter().take(2);
            for team in teams.filter(|&team| roster.communicator(team).is_some()) {
                self.activity.entry(team).or_default().push((rank, activity.clone()));
            }
        }
    }

    /// Whether the rank has been on time in its latest steps.
    pub(crate) fn is_seen_on_time(&self, rank: RankId) -> bool {
        let mut runs = self.runs.range((rank, CommId(0))..=(rank, CommId(u64::MAX))).peekable();
        runs.peek().is_some() && runs.all(|(_, run)| run.punctual_blocks >= PUNCTUAL_BLOCKS)
    }

    pub(crate) fn conclude(
        &mut self,
        roster: &Roster,
        settings: &Settings,
        slice: Option<(Nanos, Nanos)>,
    ) -> Vec<Verdict> {
        let mut verdicts = Vec::new();
        let activity = std::mem::take(&mut self.activity);
        if let Some(slice) = slice {
            let surprise = SURPRISE + (self.runs.len().max(1) as f64).ln();
            for (team, members) in activity {
                let node = |(id, _): &(RankId, _)| roster.rank(*id).map(|rank| &rank.place.node);
                let is_local = members.iter().all(|member| node(member) == node(&members[0]));
                let ranks = roster.communicator(team).map_or(0, |communicator| communicator.ranks);
                let noise = self.noise.entry((ranks.max(1).ilog2(), is_local)).or_default();
                let team_seen_until = self.seen_until.get(&team).copied();
                if members.len() * 2 > ranks as usize {
                    self.seen_until.insert(team, slice.1);
                }
                for (rank, activity, excess) in excesses(members) {
                    let run = self.runs.entry((rank, team)).or_default();
                    // It may lag in this slice only by what it spent inside NCCL in the one that it missed.
                    if team_seen_until > Some(run.updated_at) {
                        run.drop_block();
                    }
                    let Some(block) = run.gather(slice, &activity, excess, settings) else { continue };
                    let ended = run.weigh(block, surprise, settings, noise);
                    verdicts.extend(ended.map(|at| Verdict::Ended(Cause::Straggler(rank), at)));
                }
            }
            self.seen_until.retain(|_, until| slice.1 - *until < FORGOTTEN_AFTER);
            // A confirmed straggler stays one until it is seen to be on time, or is gone from a job that goes on.
            self.runs.retain(|&(rank, _), run| {
                slice.1 - run.updated_at < FORGOTTEN_AFTER
                    || (run.is_confirmed && roster.rank(rank).is_some())
            });
        }
        verdicts.extend(self.causes().map(|(rank, run)| verdict(run, rank, roster)));
        verdicts
    }

    /// Of the ranks that are late, those that are not merely held up or hidden by a later one.
    fn causes(&self) -> impl Iterator<Item = (RankId, &Run)> {
        let mut confirmed: Vec<_> = self.runs.iter().filter(|(_, run)| run.is_confirmed).collect();
        let mut latest = BTreeMap::<CommId, (RankId, f64)>::new();
        for &(&(rank, team), run) in &confirmed {
            let known = latest.entry(team).or_insert((rank, run.share()));
            *known = if run.share() > known.1 { (rank, run.share()) } else { *known };
        }
        confirmed.retain(|&(&(rank, team), run)| {
            // A straggler's own team waits with it, and so falls behind its members' other teams.
            let teams =
                self.runs.range((rank, CommId(0))..=(rank, CommId(u64::MAX))).map(|(&(_, team), _)| team);
            let mut others = teams.filter(|&other| other != team).filter_map(|other| latest.get(&other));
            run.share() >= latest[&team].1 * HIDDEN_BELOW
                && !others.any(|&(cause, share)| cause != rank && share > run.share())
        });
        confirmed.dedup_by_key(|((rank, _), _)| *rank);
        confirmed.into_iter().map(|(&(rank, _), run)| (rank, run))
    }
}

/// Each member's time outside NCCL beyond the median of the others.
fn excesses(mut members: Vec<(RankId, Activity)>) -> Vec<(RankId, Activity, Nanos)> {
    members.sort_by_key(|&(rank, _)| rank);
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

fn verdict(run: &Run, id: RankId, roster: &Roster) -> Verdict {
    let Some(rank) = roster.rank(id) else { return Verdict::NoData(FindingKind::Straggler) };
    let delay = run.share() * run.period as f64;
    let message = format!(
        "{} is {} late in each step of {}, so the job loses about {:.0}% of its time. The time goes outside NCCL, \
         not on its links. Check its GPU's clocks and temperature, its CPU and data loading, and whether it is \
         given more work.",
        words::rank(&rank.place),
        words::time(delay as Nanos),
        words::time(run.period),
        100.0 * run.share(),
    );
    let (site, figure) = (Site::At(rank.place.clone()), Figure::Delay { seconds: delay / 1e9 });
    Claim { cause: Cause::Straggler(id), site, figure, message, since: run.since(), explains: Vec::new() }
        .into()
}
