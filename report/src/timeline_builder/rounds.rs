//! Turns what a collector knows after each round, which is mostly running totals, into readings.

use std::collections::BTreeMap;

use jiff::Timestamp;
use ncclscope_model::{Link, Place};

use super::{Reading, TimelineBuilder};

/// What is known of a job after a round.
#[derive(Clone, Debug, Default)]
pub struct RoundSummary {
    /// How many operations all its ranks have finished so far.
    pub operations: u64,
    /// Their time in NCCL so far, and of that their time waiting, in seconds.
    pub in_nccl: (f64, f64),
    /// How many of them are running.
    pub ranks: usize,
    /// The length of a training step, if they have a rhythm.
    pub step_seconds: Option<f64>,
    /// With their latest rates.
    pub links: Vec<Link>,
}

/// The round before.
#[derive(Clone, Debug, Default)]
pub(super) struct Previous {
    at: Option<Timestamp>,
    operations: u64,
    in_nccl: (f64, f64),
    ranks: usize,
    bytes: BTreeMap<(Place, Place), u64>,
}

impl TimelineBuilder {
    /// Takes a round that ended at this time.
    pub fn note_round(&mut self, at: Timestamp, round: RoundSummary) {
        let RoundSummary { operations, in_nccl, ranks, step_seconds, links } = round;
        let before = std::mem::take(&mut self.previous);
        let span = before.at.unwrap_or(self.since)..at;
        let seconds = super::in_nccl::length(&span);
        self.note_operations(&span, operations.saturating_sub(before.operations) as f64 / seconds);
        // A step's length and a link's rate are remembered while nothing happens, and are then no readings.
        if let Some(step) = step_seconds.filter(|_| operations > before.operations) {
            self.note(&span, Reading::step(step));
        }
        if let rank_seconds @ f64::MIN_POSITIVE.. = ranks.max(before.ranks) as f64 * seconds {
            let [all, waiting] = [in_nccl.0 - before.in_nccl.0, in_nccl.1 - before.in_nccl.1];
            self.note_time_in_nccl(&span, all / rank_seconds, waiting / rank_seconds);
        }

        let (mut bytes, mut sent) = (BTreeMap::new(), 0);
        for link in links {
            let ends = (link.from, link.to);
            // Its ends may have been renamed, so a link's first round does not count.
            let more = before.bytes.get(&ends).map_or(0, |&before| link.bytes.saturating_sub(before));
            if let Some(rate) = link.bits_per_second.filter(|_| more > 0) {
                self.note_link(&span, ends.clone(), rate as f64, rate as f64);
            }
            sent += more;
            bytes.insert(ends, link.bytes);
        }
        if !bytes.is_empty() {
            self.note(&span, Reading::sent_by_nccl(8.0 * sent as f64 / seconds));
        }
        self.previous = Previous { at: Some(at), operations, in_nccl, ranks, bytes };
    }
}
