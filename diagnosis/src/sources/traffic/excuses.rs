//! Withdraws the excuses that a link's other samples disprove.

use ncclscope_protocol::timing::Sample;

use super::grade::BETTER_FROM;
use super::state::LinkReading;

/// Healthy TCP can lose a third of its rate when the same two hosts also send the other way.
const DUPLEX_ALLOWANCE: f64 = 0.25;

/// Rates are in bits a second. Each pair is of the last round that had samples, and of the one before.
#[derive(Default)]
pub(super) struct Excuses {
    /// The most that the link proved to carry.
    best: [f32; 2],
    /// The most that its sender's NIC may have carried.
    busiest: [f32; 2],
    /// The most that has come back while the link was up to speed.
    harmless_return: f32,
}

impl Excuses {
    pub(super) fn begin_round(&mut self, readings: &[LinkReading]) {
        let most =
            |rate: fn(&Sample) -> f64| readings.iter().map(|it| rate(&it.sample) as f32).fold(0.0, f32::max);
        self.best = [most(|it| it.rate.min(it.nic_at_least)), self.best[0]];
        self.busiest = [most(|it| it.rate * it.sender_at_most / it.at_most.max(1.0)), self.busiest[0]];
    }

    /// The reading's sample, with what is left of its excuses.
    pub(super) fn apply(&mut self, reading: &LinkReading, threshold: f64) -> Sample {
        let sample = reading.sample;
        if sample.is_sustained && sample.rate.min(sample.nic_at_least) >= threshold {
            let returning = sample.returning * sample.rate / sample.at_most;
            self.harmless_return = self.harmless_return.max(returning as f32);
        }
        let duplex = DUPLEX_ALLOWANCE * (sample.returning - f64::from(self.harmless_return)).max(0.0);
        let busier = sample.sender_at_most.max(sample.receiver_at_most);
        Sample {
            excused_at_most: sample.excused_at_most.max(busier + duplex),
            when_quietest: self.when_quietest(reading).map(|rate| rate + duplex),
            ..sample
        }
    }

    /// A quiet time shows a fault only if the link was no quicker then, in this sample or in any near it.
    fn when_quietest(&self, LinkReading { sample, least_incast, .. }: &LinkReading) -> Option<f64> {
        let lately = |[last, before]: [f32; 2]| f64::from(last.max(before));
        let at_sender = sample.when_quietest.filter(|_| lately(self.best) <= sample.at_most * BETTER_FROM)?;
        // The receiver's quiet time may have been that of any sample, and so the sender's busiest.
        let at_receiver = least_incast.map(|others| lately(self.busiest).max(sample.sender_at_most) + others);
        Some(at_receiver.map_or(at_sender, |rate| rate.min(at_sender)))
    }
}
