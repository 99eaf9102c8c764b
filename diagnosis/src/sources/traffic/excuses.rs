//! Withdraws the excuses that a link's other samples disprove.

use ncclscope_protocol::timing::Sample;

use super::grade::{BETTER_FROM, proven_rate};
use super::state::LinkReading;

/// Healthy TCP can lose a third of its rate when the same two hosts also send the other way.
const DUPLEX_ALLOWANCE: f64 = 0.25;

/// A time in which the receiver had least other traffic, and the link was no quicker for it.
#[derive(Clone, Copy)]
pub(super) struct Quiet {
    /// Of the link's chunks.
    pub(super) share: f64,
    /// What that traffic could account for, in bits a second.
    pub(super) competing: f64,
}

/// Rates are in bits a second. Each pair is of the last round that had samples, and of the one before.
#[derive(Default)]
pub(super) struct Excuses {
    /// The most that the link proved to carry.
    best: [f32; 2],
    /// The mean of what its sender's other traffic could account for.
    competing: [f32; 2],
    /// The most that has come back while the link was up to speed.
    harmless_return: f32,
}

impl Excuses {
    pub(super) fn begin_round(&mut self, readings: &[LinkReading]) {
        let proven = readings.iter().map(|it| proven_rate(&it.sample) as f32);
        self.best = [proven.fold(0.0, f32::max), self.best[0]];
        let competing: f64 = readings.iter().map(|it| it.competing_at_sender).sum();
        self.competing = [(competing / readings.len() as f64) as f32, self.competing[0]];
    }

    /// The reading's sample, with what is left of its excuses.
    pub(super) fn apply(&mut self, reading: &LinkReading, threshold: f64) -> Sample {
        let mut sample = reading.sample;
        if sample.is_sustained && proven_rate(&sample) >= threshold {
            let returning = sample.returning * sample.rate / sample.at_most;
            self.harmless_return = self.harmless_return.max(returning as f32);
        }
        if let more @ 1.0.. = sample.returning - f64::from(self.harmless_return) {
            let busier = sample.sender_at_most.max(sample.receiver_at_most);
            sample.excused_at_most = sample.excused_at_most.max(busier + DUPLEX_ALLOWANCE * more);
        }
        // The receiver's quiet time may have been that of any sample near this one, so none may have been quicker.
        let is_typical = self.best.iter().all(|&best| f64::from(best) <= sample.at_most * BETTER_FROM);
        if let Some(quiet) = reading.quiet.filter(|_| is_typical) {
            // And all of the sender's other traffic may have fallen in that time.
            let lately = f64::from(self.competing[0].max(self.competing[1]));
            let at_sender = lately.max(reading.competing_at_sender) / quiet.share;
            sample.incast_at_most = sample.incast_at_most.min(sample.at_most + quiet.competing + at_sender);
        }
        sample
    }
}
