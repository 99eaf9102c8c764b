//! What the plugin has written and no agent has read.

use ncclscope_journal::{Operation, Record};

use super::noise::Episodes;
use crate::Nanos;
use crate::collect::{Entry, Event};
use crate::dice::Dice;
use crate::scenario::Scenario;

pub(super) struct Journals {
    unread: Vec<Entry>,
    /// Written by a thread that has yet to get its CPU back.
    delayed: Vec<(Nanos, Entry)>,
    /// The end of the stretch that is being played.
    read_at: Nanos,
    writers: Vec<Writer>,
    ranks_per_pod: usize,
    dice: Dice,
}

struct Writer {
    overflows: Episodes,
    lost: u64,
    sending: Option<Operation>,
}

impl Journals {
    pub(super) fn new(scenario: &Scenario) -> Self {
        let mut dice = Dice::new(scenario.seed, "journals");
        let writer = |_| Writer {
            overflows: Episodes::new(scenario.noise.lost_records, &mut dice),
            lost: 0,
            sending: None,
        };
        let writers = (0..scenario.cluster.ranks()).map(writer).collect();
        let ranks_per_pod = scenario.cluster.gpus_per_node;
        Self { unread: Vec::new(), delayed: Vec::new(), read_at: 0, writers, ranks_per_pod, dice }
    }

    /// For what the reader learns from tables and locks, which is never lost.
    pub(super) fn announce(&mut self, rank: usize, event: Event) {
        self.unread.push(self.entry(rank, event));
    }

    pub(super) fn write(&mut self, rank: usize, at: Nanos, record: Record) {
        let writer = &mut self.writers[rank];
        if writer.overflows.until(at, &mut self.dice).is_some() {
            writer.lost += 1;
            return;
        }
        self.announce_loss(rank);
        let entry = self.entry(rank, Event::Wrote(record));
        if at > self.read_at { self.delayed.push((at, entry)) } else { self.unread.push(entry) }
    }

    fn announce_loss(&mut self, rank: usize) {
        if let lost @ 1.. = std::mem::take(&mut self.writers[rank].lost) {
            self.announce(rank, Event::Wrote(Record::Lost(lost)));
        }
    }

    /// Only an operation's first offer of data is recorded.
    pub(super) fn sending(&mut self, rank: usize, at: Nanos, operation: Operation) {
        if self.writers[rank].sending.replace(operation) != Some(operation) {
            self.write(rank, at, Record::Sending { operation, at });
        }
    }

    pub(super) fn begin_stretch(&mut self, until: Nanos) {
        self.read_at = until;
        self.unread.extend(self.delayed.extract_if(.., |(at, _)| *at <= until).map(|(_, entry)| entry));
    }

    pub(super) fn hand_over(&mut self, entries: &mut Vec<Entry>) {
        (0..self.writers.len()).for_each(|rank| self.announce_loss(rank));
        if entries.is_empty() {
            std::mem::swap(entries, &mut self.unread)
        } else {
            entries.append(&mut self.unread)
        }
    }

    fn entry(&self, rank: usize, event: Event) -> Entry {
        Entry { pod: rank / self.ranks_per_pod, process: rank % self.ranks_per_pod, event }
    }
}
