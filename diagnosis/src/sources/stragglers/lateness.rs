//! One rank's lateness over time, and whether chance could have produced it.

use ncclscope_protocol::observation::Activity;

use super::noise::Noise;
use crate::settings::nanos;
use crate::{Nanos, SECOND, Settings};

/// Ranks that are late in turn each get one in such a time.
const RECENT_STEPS: Nanos = 16;
const MIN_RECENT: Nanos = 10 * SECOND;
/// Ratio to the lateness of the typical rank, below which a rank is only taking its turn.
const STANDS_OUT_FROM: f64 = 2.5;
const MIN_BLOCKS: u32 = 3;
/// One long pause can lie in three blocks: its start, its body and its end.
const MIN_LATE_BLOCKS: u32 = 4;
/// How unlikely it must be that a straggler was on time for so long by chance, as a natural logarithm.
const SURPRISE_OF_RECOVERY: f64 = 10.0;
/// So many blocks are remembered of a rank that has long been late.
const REMEMBERED_BLOCKS: Nanos = 64;

/// Slices of one rank's time, gathered until they hold a whole training step.
#[derive(Clone, Copy, Default)]
pub(super) struct Block {
    began: Nanos,
    nanos: Nanos,
    /// Its time outside NCCL beyond its replica group's median.
    excess: Nanos,
}

impl Block {
    fn share(&self) -> f64 {
        self.excess as f64 / self.nanos.max(1) as f64
    }
}

/// Blocks that have been on one side of a mark on the whole: a CUSUM.
#[derive(Clone, Copy, Default)]
struct Streak {
    began: Nanos,
    blocks: u32,
    beyond_the_mark: u32,
    score: f64,
    deviations: f64,
}

impl Streak {
    /// `lead` is how far the block is past the mark, and `distance` how far from what is to be disproved.
    fn add(&mut self, began: Nanos, (lead, distance): (f64, f64), noise: &Noise) {
        let most = noise.max_deviations();
        let limit = most * noise.deviation();
        if self.blocks == 0 {
            self.began = began;
        }
        self.blocks += 1;
        self.beyond_the_mark += u32::from(lead >= 0.0);
        self.score += lead.clamp(-limit, limit);
        self.deviations += (distance / noise.deviation()).clamp(-most, most);
    }

    fn is_broken(&self) -> bool {
        self.score <= 0.0
    }

    /// Whether chance would not produce it, by a natural logarithm of `surprise`.
    fn proves(&self, surprise: f64) -> bool {
        self.blocks >= MIN_BLOCKS
            && self.beyond_the_mark * 2 > self.blocks
            && self.deviations.max(0.0).powi(2) >= 2.0 * surprise * f64::from(self.blocks)
    }
}

#[derive(Default)]
pub(super) struct Lateness {
    pub(super) updated_at: Nanos,
    pub(super) period: Nanos,
    pub(super) is_confirmed: bool,
    pub(super) has_untimed_work: bool,
    /// In a row, whether or not it was ever late.
    pub(super) punctual_blocks: u32,
    /// Its mean lateness of late, as a share of the time.
    pub(super) recent_share: f64,
    block: Block,
    last_share: Option<f64>,
    late: Streak,
    /// The late streak's blocks after the first, which the onset cuts in two.
    lateness: Block,
    on_time: Streak,
}

pub(super) fn tolerated(settings: &Settings) -> f64 {
    f64::from(settings.late_by_percent.max(1)) / 100.0
}

impl Lateness {
    /// Returns the block if this slice completes it. One long pause, such as a checkpoint, is no step, and is left out.
    pub(super) fn gather(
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
        self.has_untimed_work = activity.has_untimed_work;
        let memory = (RECENT_STEPS * self.period).max(MIN_RECENT).max(to - from);
        self.recent_share += (excess as f64 - self.recent_share * (to - from) as f64) / memory as f64;
        let length = self.period.max(nanos(settings.late_for) / 4);
        // A little short will do, or a length just over a whole number of slices would cost one more.
        let is_complete = self.block.nanos >= length / 10 * 9 && activity.has_advanced;
        is_complete
            .then(|| std::mem::take(&mut self.block))
            .filter(|block| block.nanos <= 2 * length + 2 * (to - from))
    }

    pub(super) fn drop_block(&mut self) {
        self.block = Block::default();
    }

    /// Returns when a confirmed run ended, if it has.
    pub(super) fn weigh(
        &mut self,
        block: Block,
        (surprise, typical_share): (f64, f64),
        settings: &Settings,
        noise: &mut Noise,
    ) -> Option<Nanos> {
        let (share, tolerated) = (block.share(), tolerated(settings));
        self.punctual_blocks = if share < tolerated { self.punctual_blocks.saturating_add(1) } else { 0 };
        if let Some(last) = self.last_share.replace(share) {
            let is_pause_over = last > tolerated.max(3.0 * noise.deviation()) && share < tolerated;
            if is_pause_over && !self.is_confirmed {
                noise.add_pause();
            }
            // A straggler's blocks differ by where they cut its steps.
            if !self.is_confirmed && last.min(share).max(-last.max(share)) < 3.0 * noise.deviation() {
                noise.add(share - last);
            }
        }
        if self.is_confirmed {
            return self.weigh_recovery(block, tolerated, noise);
        }
        if self.late.blocks > 0 {
            self.add_lateness(block);
        }
        // Healthy ranks are not quite alike, so it is a little lateness that must be disproved.
        self.late.add(block.began, (share - tolerated, share - tolerated / 4.0), noise);
        let has_lasted = self.updated_at - self.late.began >= nanos(settings.late_for);
        let is_repeated = self.late.beyond_the_mark >= MIN_LATE_BLOCKS;
        let is_still_late = share >= tolerated.max(self.share() / 3.0);
        let stands_out = self.recent_share >= STANDS_OUT_FROM * typical_share;
        self.is_confirmed =
            stands_out && is_repeated && is_still_late && has_lasted && self.late.proves(surprise);
        if self.late.is_broken() {
            self.restart();
        }
        None
    }

    fn weigh_recovery(&mut self, block: Block, tolerated: f64, noise: &Noise) -> Option<Nanos> {
        let mark = (tolerated / 2.0 + noise.deviation()).min(self.share() / 2.0);
        self.on_time.add(block.began, (mark - block.share(), self.share() - block.share()), noise);
        if self.on_time.is_broken() {
            self.on_time = Streak::default();
            self.add_lateness(block);
        }
        let ended = self.on_time.proves(SURPRISE_OF_RECOVERY).then_some(self.on_time.began);
        ended.inspect(|_| self.restart())
    }

    fn add_lateness(&mut self, block: Block) {
        let Block { nanos, excess, .. } = &mut self.lateness;
        if *nanos > REMEMBERED_BLOCKS * block.nanos {
            (*nanos, *excess) = (*nanos / 2, *excess / 2);
        }
        (*nanos, *excess) = (*nanos + block.nanos, *excess + block.excess);
    }

    fn restart(&mut self) {
        let Self { updated_at, period, punctual_blocks, last_share, recent_share, .. } = *self;
        *self = Self { updated_at, period, punctual_blocks, last_share, recent_share, ..Self::default() };
    }

    /// How much of the time it is late by.
    pub(super) fn share(&self) -> f64 {
        self.lateness.share()
    }

    pub(super) fn since(&self) -> Nanos {
        self.late.began
    }
}
