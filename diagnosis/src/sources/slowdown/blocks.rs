//! A few training steps at a time, and whether they have grown for good.

use std::collections::{BTreeMap, VecDeque};

use ncclscope_protocol::Function;
use ncclscope_protocol::observation::StepTotals;

use crate::Nanos;

/// Ratio to the usual step. Healthy jobs drift by less.
const SLOW_FROM: f64 = 1.15;
const RECOVERED_BELOW: f64 = 1.07;
/// Ratio of bytes in a step, beyond which the job does other work.
const OTHER_WORK_FROM: f64 = 1.15;
/// Standard errors of the usual step, so that a lucky start is no standard.
const MIN_DEVIATIONS: f64 = 4.0;
/// Ratio to the median, beyond which a block has a pause in it, such as a checkpoint.
const PAUSED_FROM: f64 = 3.0;
const MIN_USUAL_BLOCKS: usize = 3;
const MIN_SLOW_BLOCKS: usize = 6;
/// In a row.
const BLOCKS_TO_CHANGE: usize = 3;
const MAX_BLOCKS: usize = 64;

#[derive(Clone, Default)]
pub(super) struct Block {
    pub(super) began: Nanos,
    pub(super) ended: Nanos,
    pub(super) totals: StepTotals,
    /// See [`crate::job::JobContext::lateness`].
    pub(super) lateness: Nanos,
}

impl Block {
    fn step(&self) -> f64 {
        self.totals.nanos as f64 / 1e9 / self.totals.steps.max(1) as f64
    }

    fn bytes(&self) -> f64 {
        self.totals.bytes as f64 / self.totals.steps.max(1) as f64
    }
}

/// A mean step, in seconds.
pub(super) struct Step {
    pub(super) length: f64,
    pub(super) operations: BTreeMap<Function, f64>,
    pub(super) lateness: f64,
}

impl Step {
    fn of<'a>(blocks: impl Iterator<Item = &'a Block> + Clone) -> Self {
        let longest = PAUSED_FROM * median(blocks.clone().map(Block::step));
        let (mut totals, mut lateness, mut elapsed) = (StepTotals::default(), 0, 1);
        for block in blocks.filter(|it| it.step() <= longest) {
            totals.add(&block.totals);
            (lateness, elapsed) = (lateness + block.lateness, elapsed + block.ended - block.began);
        }
        let each = |nanos: u64| nanos as f64 / 1e9 / totals.steps.max(1) as f64;
        let operations = totals.operations.iter().map(|(&function, &nanos)| (function, each(nanos)));
        let length = each(totals.nanos);
        Self { length, operations: operations.collect(), lateness: length * lateness as f64 / elapsed as f64 }
    }
}

/// What a block turned out to be.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Grade {
    Usual,
    Slow,
    /// The job has changed, and nothing earlier is a standard.
    OtherWork,
}

#[derive(Default)]
pub(super) struct History {
    /// Spread over all of its healthy time, or a slow creep would become the standard.
    usual: Vec<Block>,
    usual_seen: usize,
    stride: usize,
    /// Since steps grew.
    recent: VecDeque<Block>,
    pub(super) slow_since: Option<Nanos>,
    /// In a row.
    quick: usize,
    unlike: usize,
}

impl History {
    pub(super) fn add(&mut self, block: Block, is_open: bool) -> Grade {
        if !self.usual.is_empty() {
            let ratio = block.bytes() / median(self.usual.iter().map(Block::bytes));
            self.unlike = if ratio.max(1.0 / ratio) >= OTHER_WORK_FROM { self.unlike + 1 } else { 0 };
        }
        if self.unlike >= BLOCKS_TO_CHANGE {
            *self = Self::default();
            return Grade::OtherWork;
        }
        let is_slow = self.usual.len() >= MIN_USUAL_BLOCKS
            && block.step() >= self.usual_step() * if is_open { RECOVERED_BELOW } else { SLOW_FROM };
        match (self.unlike, is_slow) {
            (1.., _) => return Grade::Slow,
            (_, true) => (self.quick, self.slow_since) = (0, self.slow_since.or(Some(block.began))),
            (_, false) => self.quick += 1,
        }
        if self.slow_since.is_some() && self.quick < if is_open { BLOCKS_TO_CHANGE } else { 2 } {
            self.recent.push_front(block);
            self.recent.truncate(MAX_BLOCKS);
            return Grade::Slow;
        }
        self.forget_slow_blocks();
        self.add_usual(block);
        Grade::Usual
    }

    /// When the latest run of quick blocks began.
    pub(super) fn recovered_at(&self) -> Option<Nanos> {
        self.recent.get(self.quick).map(|last_slow| last_slow.ended)
    }

    pub(super) fn forget_slow_blocks(&mut self) {
        (self.recent, self.slow_since) = Default::default();
    }

    pub(super) fn has_standard(&self) -> bool {
        self.usual.len() >= MIN_SLOW_BLOCKS
    }

    /// Whether steps have been longer for so long, and by more than chance could make them seem.
    pub(super) fn is_slow_for(&self, nanos: Nanos) -> bool {
        let (Some(since), Some(latest)) = (self.slow_since, self.recent.front()) else { return false };
        let (usual, steps) = (self.usual_step(), Vec::from_iter(self.recent.iter().map(Block::step)));
        let slow = steps.iter().filter(|&&step| step >= usual * SLOW_FROM).count();
        let noise = median(steps.windows(2).map(|pair| (pair[0] - pair[1]).abs()));
        let error = noise / (self.usual.len() as f64).sqrt();
        latest.ended - since >= nanos
            && self.quick == 0
            && slow >= MIN_SLOW_BLOCKS
            && slow * 4 >= steps.len() * 3
            && median(steps.into_iter()) - usual >= MIN_DEVIATIONS * error
    }

    /// The usual one, and the slow one.
    pub(super) fn steps(&self) -> (Step, Step) {
        let limit = self.usual_step() * SLOW_FROM;
        // The onset cuts the oldest in two.
        let slow = self.recent.iter().rev().skip(1).rev().skip(self.quick);
        (Step::of(self.usual.iter().filter(|it| it.step() < limit)), Step::of(slow))
    }

    fn usual_step(&self) -> f64 {
        median(self.usual.iter().map(Block::step))
    }

    fn add_usual(&mut self, block: Block) {
        self.usual_seen += 1;
        if self.usual_seen.is_multiple_of(self.stride.max(1)) {
            self.usual.push(block);
        }
        if self.usual.len() == MAX_BLOCKS {
            self.usual = self.usual.drain(..).step_by(2).collect();
            self.stride = 2 * self.stride.max(1);
        }
    }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    crate::median(values).unwrap_or(0.0)
}
