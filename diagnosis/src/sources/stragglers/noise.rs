//! How late the ranks of comparable replica groups are by chance: through uneven batches, or garbage collection.

/// Until a job has shown how steady it is. As shares of a step.
const PRESUMED_DEVIATION: f64 = 0.03;
const MIN_DEVIATION: f64 = 0.01;
/// However quiet a job has been, a pause can come in one step of so many.
const PRESUMED_STEPS_A_PAUSE: f64 = 800.0;
const REMEMBERED_BLOCKS: f64 = 4000.0;
/// A change of more deviations than this is a pause or a fault, and no measure of the usual.
const OUTLYING: f64 = 4.0;

#[derive(Clone, Copy, Default)]
pub(super) struct Noise {
    blocks: f64,
    changes: f64,
    pauses: f64,
}

impl Noise {
    /// Takes the change in a rank's lateness from one block to the next, which steady lateness leaves small.
    pub(super) fn add(&mut self, change: f64) {
        let outlying = OUTLYING * self.deviation();
        let kept = if self.blocks >= REMEMBERED_BLOCKS { 1.0 - 1.0 / REMEMBERED_BLOCKS } else { 1.0 };
        *self = Self {
            blocks: self.blocks * kept + 1.0,
            changes: self.changes * kept + change.abs().min(outlying),
            pauses: self.pauses * kept,
        };
    }

    /// Says that a rank was far later than usual, and is on time again.
    pub(super) fn add_pause(&mut self) {
        self.pauses += 1.0;
    }

    /// Of one block's lateness, and rather more while few have been seen.
    pub(super) fn deviation(&self) -> f64 {
        /// The mean distance between two draws from a normal distribution, in deviations.
        const MEAN_CHANGE: f64 = 1.128;
        let seen = (self.changes / MEAN_CHANGE + PRESUMED_DEVIATION) / (self.blocks + 1.0);
        (seen * (1.0 + 2.0 / (self.blocks + 1.0).sqrt())).max(MIN_DEVIATION)
    }

    /// The most deviations that one block counts for: as many as are as rare as a pause.
    pub(super) fn max_deviations(&self) -> f64 {
        let chance = (self.pauses / self.blocks.max(1.0)).clamp(1.0 / PRESUMED_STEPS_A_PAUSE, 0.2);
        (-2.0 * chance.ln()).sqrt()
    }
}
