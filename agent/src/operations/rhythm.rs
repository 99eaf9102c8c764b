//! When a rank is in NCCL and when it is not: what stragglers are found by.

use std::collections::{BTreeMap, VecDeque};

use ncclscope_model::Function;
use ncclscope_model::observation::{Activity, CommId, LocalRank};
use ncclscope_model::timing::quantile;

use super::Shape;
use crate::SECOND;
use crate::rounds::Now;

const SPANS_KEPT_FOR: i64 = 4 * SECOND;
const MOST_SPANS: usize = 1 << 15;
/// Several steps of even a large model.
const PAUSES_KEPT_FOR: i64 = 300 * SECOND;
const MOST_PAUSES: usize = 128;
/// How soon work stops counting toward the choice of teams: it halves this often.
const WORK_HALVES_IN: i64 = 30 * SECOND;

#[derive(Default)]
pub(super) struct Rhythm {
    /// In operations, in the order that they were settled.
    spans: VecDeque<(i64, i64)>,
    /// Nothing is known of the time before this.
    known_since: Option<i64>,
    /// Spans in which the rank's entries into operations were not seen.
    blind: VecDeque<(i64, i64)>,
    last_end: Option<i64>,
    /// The longer times outside NCCL: when each ended, and its length.
    pauses: Vec<(i64, i64)>,
    has_new_pauses: bool,
    /// By communicator, the bytes of operations in which all members do alike.
    work: BTreeMap<u64, (Shape, f64)>,
    work_halved_at: i64,
}

impl Rhythm {
    pub(super) fn add_span(&mut self, began: i64, ended: i64) {
        self.known_since.get_or_insert(began);
        if self.spans.len() == MOST_SPANS {
            self.drop_oldest_span();
        }
        self.spans.push_back((began, ended));
        if let Some(last_end) = self.last_end.filter(|&last_end| last_end < began) {
            self.add_pause(began, began - last_end);
        }
        self.last_end = self.last_end.max(Some(ended));
    }

    fn add_pause(&mut self, ended: i64, nanos: i64) {
        self.pauses.push((ended, nanos));
        self.has_new_pauses = true;
        // When full, the short pauses within steps go first, and then the old ones.
        if self.pauses.len() >= MOST_PAUSES {
            let long = self.long_pause().unwrap_or(0);
            self.pauses.retain(|&(_, nanos)| nanos >= long);
            self.pauses.drain(..self.pauses.len().saturating_sub(MOST_PAUSES / 8));
        }
    }

    pub(super) fn add_work(&mut self, communicator: u64, shape: Shape, function: Function, bytes: u64) {
        use Function::*;
        if matches!(function, AllReduce | AllGather | ReduceScatter | AllToAll) {
            self.work.entry(communicator).or_insert((shape, 0.0)).1 += bytes as f64;
        }
    }

    pub(super) fn blind(&mut self, from: i64, to: i64) {
        match self.blind.back_mut() {
            Some(last) if (from - last.1).abs() < SECOND || (last.0..last.1).contains(&from) => {
                *last = (last.0.min(from), last.1.max(to));
            }
            _ => self.blind.push_back((from, to)),
        }
    }

    pub(super) fn forget(&mut self, communicator: u64) {
        self.work.remove(&communicator);
    }

    pub(super) fn expire(&mut self, now: Now) {
        while self.spans.front().is_some_and(|&(_, ended)| now.age_of(ended) > SPANS_KEPT_FOR) {
            self.drop_oldest_span();
        }
        self.blind.retain(|&(_, to)| now.age_of(to) <= SPANS_KEPT_FOR);
        self.pauses.retain(|&(ended, _)| ended <= now.nanos && now.age_of(ended) <= PAUSES_KEPT_FOR);
        self.last_end = self.last_end.min(Some(now.nanos));
        if std::mem::take(&mut self.has_new_pauses) {
            self.drop_lapsed_rhythm();
        }
        if now.age_of(self.work_halved_at) > WORK_HALVES_IN {
            self.work_halved_at = now.nanos;
            self.work.values_mut().for_each(|(_, bytes)| *bytes /= 2.0);
        }
    }

    /// Long pauses that have stopped coming, while the job goes on, were its start-up and not its steps.
    fn drop_lapsed_rhythm(&mut self) {
        let Some((long, period)) = self.long_pause().zip(self.period()) else { return };
        let since_long = self.pauses.iter().rev().take_while(|&&(_, nanos)| nanos < long);
        let last_long = self.pauses.iter().rfind(|&&(_, nanos)| nanos >= long).map_or(0, |&(ended, _)| ended);
        if since_long.filter(|&&(ended, _)| ended - last_long > period * 3 / 2).count() >= 2 {
            self.pauses.retain(|&(_, nanos)| nanos < long);
        }
    }

    fn drop_oldest_span(&mut self) {
        self.known_since = self.spans.pop_front().map(|(_, ended)| ended);
    }

    /// `None` unless the whole slice was seen, and the rank has settled into steps.
    pub(super) fn activity(
        &self,
        rank: LocalRank,
        (from, to): (i64, i64),
        unsettled: Vec<(i64, i64)>,
    ) -> Option<Activity> {
        let touches = |&(began, ended): &(i64, i64)| began < to && ended > from;
        if self.known_since? > from || from >= to || self.blind.iter().any(touches) {
            return None;
        }
        let mut spans: Vec<_> = self.spans.iter().copied().chain(unsettled).filter(touches).collect();
        spans.sort_unstable();
        let (mut outside, mut covered_until) = (0, from);
        for &(began, ended) in &spans {
            outside += (began - covered_until).max(0);
            covered_until = covered_until.max(ended.min(to));
        }
        let micros = |nanos: i64| u32::try_from(nanos / 1000).ok();
        Some(Activity {
            rank,
            outside_nccl_micros: micros(outside + (to - covered_until))?,
            has_advanced: spans.iter().any(|&(began, _)| began >= from),
            period_micros: micros(self.period()?)?,
            teams: self.teams(),
        })
    }

    /// A training step has one pause that stands out: the optimizer, the next batch, the forward pass.
    fn period(&self) -> Option<i64> {
        const STEPS: usize = 5;
        let long = self.long_pause()?;
        let ends: Vec<_> =
            self.pauses.iter().rev().filter(|(_, nanos)| *nanos >= long).take(STEPS + 1).collect();
        let mut spacings: Vec<_> = ends.windows(2).map(|pair| (pair[0].0 - pair[1].0) as f64).collect();
        // The last two overrule the rest if they are shorter, as when start-up gives way to training.
        let latest = spacings.iter().take(2).copied().reduce(f64::max)?;
        Some(quantile(&mut spacings, 0.5)?.min(latest) as i64)
    }

    /// Near the third longest, so that a checkpoint or two does not set the standard.
    fn long_pause(&self) -> Option<i64> {
        let mut lengths: Vec<_> = self.pauses.iter().map(|&(_, nanos)| nanos).collect();
        let third_longest = lengths.len().checked_sub(3)?;
        Some(*lengths.select_nth_unstable(third_longest).1 / 5 * 3)
    }

    /// The heavy collectives run among ranks of one pipeline stage. Light ones also join unlike stages.
    fn teams(&self) -> Vec<CommId> {
        let heaviest = |fits: fn(Shape) -> bool| {
            let fitting = self.work.iter().filter(|(_, (shape, _))| fits(*shape));
            fitting.max_by(|a, b| a.1.1.total_cmp(&b.1.1)).map(|(&id, &(_, bytes))| (CommId(id), bytes))
        };
        let Some((first, most_bytes)) = heaviest(|shape| shape.ranks > 1) else { return Vec::new() };
        // A second team across nodes shows up a whole node that is slow.
        let second = heaviest(|shape| shape.nodes > 2)
            .filter(|&(id, bytes)| id != first && bytes > most_bytes / 100.0);
        [first].into_iter().chain(second.map(|(id, _)| id)).collect()
    }
}
