//! The segments that a job names itself. Each lasts until the next begins.

use std::ops::Range;

use jiff::Timestamp;

use super::TimelineBuilder;

const MAX_NAMED: usize = 128;

/// Times are seconds from the job's start.
#[derive(Clone, Debug, Default)]
pub(super) struct NamedSpans {
    /// The longest of those that have ended, in order.
    pub(super) ended: Vec<(String, Range<f64>)>,
    left_out: usize,
    current: (String, f64),
}

impl TimelineBuilder {
    /// Takes the job's name for what it did from then on, which is empty if it only ended the segment before. Any
    /// number of its nodes may say the same.
    pub fn note_segment(&mut self, since: Timestamp, name: &str) {
        self.named.begin(name, self.seconds(since));
    }
}

impl NamedSpans {
    pub(super) fn begin(&mut self, name: &str, at: f64) {
        if name == self.current.0 || at < self.current.1 {
            return;
        }
        let (name, since) = std::mem::replace(&mut self.current, (name.into(), at));
        if !name.is_empty() && since < at {
            self.ended.push((name, since..at));
        }
        if self.ended.len() > MAX_NAMED {
            let length = |&index: &usize| self.ended[index].1.end - self.ended[index].1.start;
            let shortest = (0..self.ended.len()).rev().min_by(|a, b| length(a).total_cmp(&length(b)));
            self.ended.remove(shortest.unwrap_or_default());
            self.left_out += 1;
        }
    }

    /// If there are too many to list.
    pub(super) fn note(&self) -> Option<String> {
        let count = self.ended.len() + self.left_out;
        (self.left_out > 0)
            .then(|| format!("The job named {count} segments. Only the {MAX_NAMED} longest are listed."))
    }
}
