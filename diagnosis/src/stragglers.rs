//! A straggler spends more time outside NCCL than the ranks that do the same work, step after step.
//!
//! Those that wait for it wait inside NCCL, so they never look late themselves. Uneven batches and
//! garbage collection make every rank late now and then, so the proof needed grows with the job's own noise.

use std::collections::BTreeMap;

use ncclscope_model::observation::{Activity, CommId};

use crate::agents::AgentId;
use crate::ledger::{Cause, Claim, Figure, Site, Verdict};
use crate::roster::{RankId, Roster};
use crate::settings::nanos;
use crate::{Nanos, SECOND, Settings, words};

const LEAST_LATE_BLOCKS: u32 = 3;
/// How unlikely a run of late blocks must be by chance, over the whole job, as a natural logarithm.
const SURPRISE: f64 = 15.0;
/// One long pause must not make a job look noisy for good.
const MOST_EXCESS_AS_NOISE: f64 = 0.3;
/// Until a job has shown how steady it is, it is presumed to be noisy.
const PRESUMED_SQUARES: f64 = 0.04;
/// Nor must one long pause convict.
const MOST_EXCESS_AS_PROOF: f64 = 0.5;
const FORGOTTEN_AFTER: Nanos = 600 * SECOND;

#[derive(Default)]
pub(crate) struct Stragglers {
    /// This round's, by team.
    activity: BTreeMap<CommId, Vec<(RankId, Activity)>>,
    runs: BTreeMap<(RankId, CommId), Run>,
    noise: Noise,
}

/// Slices of one rank's time, gathered until they hold a whole training step.
#[derive(Clone, Copy, Default)]
struct Block {
    began: Nanos,
    nanos: Nanos,
    /// Its time outside NCCL beyond its team's median.
    excess: Nanos,
}

impl Block {
    fn share(&self) -> f64 {
        self.excess as f64 / self.nanos as f64
    }
}

/// A rank's blocks since it was last on time: a CUSUM of its excess over what is tolerated.
#[derive(Default)]
struct Run {
    block: Block,
    updated_at: Nanos,
    period: Nanos,
    score: f64,
    first: Block,
    /// The blocks after the first, which the onset cuts in two.
    rest: Block,
    tally: Noise,
    is_confirmed: bool,
    /// Blocks on time in a row, and when they began.
    on_time: (u32, Nanos),
}

/// How late ranks are when nothing is wrong.
#[derive(Clone, Copy, Default)]
struct Noise {
    blocks: f64,
    late_blocks: f64,
    squares: f64,
}

impl Noise {
    fn add(&mut self, other: Self) {
        self.blocks += other.blocks;
        self.late_blocks += other.late_blocks;
        self.squares += other.squares;
    }

    fn fade_to(&mut self, blocks: f64) {
        let kept = (blocks / self.blocks).min(1.0);
        *self = Self {
            blocks: self.blocks * kept,
            late_blocks: self.late_blocks * kept,
            squares: self.squares * kept,
        };
    }

    /// The score, and the number of late blocks, that chance would not reach in a job of so many runs.
    fn proof(&self, runs: usize, tolerated: f64) -> (f64, f64) {
        let surprise = SURPRISE + (runs.max(1) as f64).ln();
        // Only lateness was counted, which is half of the variance.
        let variance = (2.0 * self.squares + PRESUMED_SQUARES) / (self.blocks + 1.0);
        let chance = ((self.late_blocks - 1.0) / self.blocks.max(1.0)).clamp(f64::MIN_POSITIVE, 0.5);
        (surprise * variance / (2.0 * tolerated), (surprise / -chance.ln()).max(LEAST_LATE_BLOCKS.into()))
    }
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

    pub(crate) fn conclude(
        &mut self,
        roster: &Roster,
        settings: &Settings,
        slice: Option<(Nanos, Nanos)>,
    ) -> Vec<Verdict> {
        let mut verdicts = Vec::new();
        let activity = std::mem::take(&mut self.activity);
        if let Some(slice) = slice {
            let proof = self.noise.proof(self.runs.len(), tolerated(settings));
            for (team, members) in activity {
                for (rank, activity, excess) in excesses(members) {
                    let run = self.runs.entry((rank, team)).or_default();
                    let Some(block) = run.gather(slice, &activity, excess, settings) else { continue };
                    let ended = run.weigh(block, slice.1, proof, settings, &mut self.noise);
                    verdicts.extend(ended.map(|at| Verdict::Ended(Cause::Straggler(rank), at)));
                }
            }
            // A confirmed straggler stays one until it is seen to be on time, or is gone from a job that goes on.
            self.runs.retain(|&(rank, _), run| {
                slice.1 - run.updated_at < FORGOTTEN_AFTER
                    || (run.is_confirmed && roster.rank(rank).is_some())
            });
            self.noise.fade_to((self.runs.len() as f64 * 50.0).max(2000.0));
        }
        let mut confirmed: Vec<_> = self.runs.iter().filter(|(_, run)| run.is_confirmed).collect();
        // A straggler's own team waits with it, and so falls behind its members' other teams.
        let causes: BTreeMap<_, _> =
            confirmed.iter().map(|&(&(rank, team), run)| (team, (rank, run.rest.share()))).collect();
        confirmed.retain(|&(&(rank, team), run)| {
            let teams =
                self.runs.range((rank, CommId(0))..=(rank, CommId(u64::MAX))).map(|(&(_, team), _)| team);
            let mut others = teams.filter(|&other| other != team).filter_map(|other| causes.get(&other));
            !others.any(|&(cause, share)| cause != rank && share > run.rest.share())
        });
        confirmed.dedup_by_key(|((rank, _), _)| *rank);
        verdicts.extend(confirmed.into_iter().map(|(&(rank, _), run)| run.verdict(rank, roster)));
        verdicts
    }
}

fn tolerated(settings: &Settings) -> f64 {
    f64::from(settings.late_by_percent.max(1)) / 100.0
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

impl Run {
    /// Returns the block if this slice completes it. One long pause, such as a checkpoint, is no step, and is left out.
    fn gather(
        &mut self,
        (from, to): (Nanos, Nanos),
        activity: &Activity,
        excess: Nanos,
        settings: &Settings,
    ) -> Option<Block> {
        // Lateness is dated from the first slice that shows it.
        if self.block.nanos == 0 || (excess > 0 && self.block.share() < tolerated(settings) / 5.0) {
            self.block.began = from;
        }
        self.block.nanos += to - from;
        self.block.excess += excess;
        (self.period, self.updated_at) = (Nanos::from(activity.period_micros) * 1000, to);
        let length = self.period.max(nanos(settings.late_for) / 4);
        // A little short will do, or a length just over a whole number of slices would cost one more.
        let is_complete = self.block.nanos >= length / 10 * 9 && activity.has_advanced;
        is_complete
            .then(|| std::mem::take(&mut self.block))
            .filter(|block| block.nanos <= 2 * length + 2 * (to - from))
    }

    /// Returns when a confirmed run ended, if it has.
    fn weigh(
        &mut self,
        block: Block,
        now: Nanos,
        proof: (f64, f64),
        settings: &Settings,
        noise: &mut Noise,
    ) -> Option<Nanos> {
        let (share, tolerated) = (block.share(), tolerated(settings));
        if self.is_confirmed && share < tolerated / 2.0 {
            self.on_time =
                (self.on_time.0 + 1, if self.on_time.0 == 0 { block.began } else { self.on_time.1 });
            let (blocks, since) = self.on_time;
            return (f64::from(blocks) >= proof.1).then(|| self.restart()).map(|()| since);
        }
        self.on_time.0 = 0;
        if self.tally.blocks == 0.0 {
            self.first = block;
        } else {
            self.rest.nanos += block.nanos;
            self.rest.excess += block.excess;
        }
        let late_blocks = f64::from(u8::from(share >= tolerated));
        self.tally.add(Noise {
            blocks: 1.0,
            late_blocks,
            squares: share.clamp(0.0, MOST_EXCESS_AS_NOISE).powi(2),
        });
        self.score += share.min(MOST_EXCESS_AS_PROOF) - tolerated;
        let is_steady =
            self.tally.late_blocks >= proof.1 && self.tally.late_blocks * 3.0 >= self.tally.blocks * 2.0;
        let has_lasted = now - self.first.began >= nanos(settings.late_for);
        self.is_confirmed |= share >= tolerated && self.score >= proof.0 && is_steady && has_lasted;

        let has_petered_out = self.tally.late_blocks * 2.0 < self.tally.blocks;
        if !self.is_confirmed && (self.score <= 0.0 || has_petered_out) {
            noise.add(self.tally);
            self.restart();
        }
        None
    }

    fn restart(&mut self) {
        *self = Self { updated_at: self.updated_at, period: self.period, ..Self::default() };
    }

    fn verdict(&self, id: RankId, roster: &Roster) -> Verdict {
        let Some(rank) = roster.rank(id) else {
            return Verdict::NoData(ncclscope_model::FindingKind::Straggler);
        };
        let delay = self.rest.share() * self.period as f64;
        let message = format!(
            "{} is {} late in each step of {}, so the job loses about {:.0}% of its time. The time goes outside NCCL, \
             not on its links. Check its GPU's clocks and temperature, its CPU and data loading, and whether it is \
             given more work.",
            words::rank(&rank.place),
            words::time(delay as Nanos),
            words::time(self.period),
            100.0 * self.rest.share(),
        );
        let (site, figure) = (Site::At(rank.place.clone()), Figure::Delay { seconds: delay / 1e9 });
        Claim {
            cause: Cause::Straggler(id),
            site,
            figure,
            message,
            since: self.first.began,
            explains: Vec::new(),
        }
        .into()
    }
}
