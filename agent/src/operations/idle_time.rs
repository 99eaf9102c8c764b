//! When a rank is in NCCL and when it is not: what stragglers are found by.

use std::collections::{BTreeMap, VecDeque};

use ncclscope_protocol::Function;
use ncclscope_protocol::observation::{Activity, CommId, LocalRank};
use ncclscope_protocol::timing::LARGE_CHUNK_BYTES;

use super::Shape;
use super::step_detector::StepDetector;
use crate::SECOND;
use crate::rounds::Now;

const SPANS_KEPT_FOR: i64 = 4 * SECOND;
const MAX_SPANS: usize = 1 << 15;
/// A slice counts if no more than one part in so many of it is in doubt.
const MAX_DOUBT: i64 = 100;
const MAX_KINDS: usize = 16;
/// An operation with less of the bytes, such as for a log line or a checkpoint, may not come in every step.
const MIN_SHARE_OF_A_STEP: f64 = 0.002;
/// Nor may one that comes so much more seldom than the longest pause.
const MAX_PAUSES_IN_A_STEP: i64 = 256;
/// Of the bytes of the other replica group: for one within two nodes, and for one across more.
const MIN_SHARE_OF_A_NEAR_GROUP: f64 = 0.7;
const MIN_SHARE_OF_A_FAR_GROUP: f64 = 0.01;
/// How soon work stops counting toward the choice of replica groups: it halves this often.
const WORK_HALVES_IN: i64 = 30 * SECOND;

#[derive(Default)]
pub(super) struct IdleTime {
    /// In operations, in the order that they were settled.
    spans: VecDeque<(i64, i64)>,
    /// Nothing is known of the time before this.
    known_since: Option<i64>,
    /// Spans of which records may be missing.
    blind: VecDeque<(i64, i64)>,
    /// Spans in which the rank entered an operation, at some moment that was not seen.
    doubtful: VecDeque<(i64, i64)>,
    /// Of all operations together.
    step_detector: StepDetector,
    /// Of each kind of collective, with its bytes.
    kinds: BTreeMap<(u64, Function), (StepDetector, f64)>,
    /// By communicator, the bytes of operations in which all members do alike.
    work: BTreeMap<u64, (Shape, f64)>,
    work_halved_at: i64,
}

impl IdleTime {
    pub(super) fn add_span(&mut self, began: i64, ended: i64) {
        self.known_since.get_or_insert(began);
        if self.spans.len() == MAX_SPANS {
            self.drop_oldest_span();
        }
        self.spans.push_back((began, ended));
        self.step_detector.add(began, ended);
    }

    /// Says what the latest span was for.
    pub(super) fn add_work(&mut self, communicator: u64, shape: Shape, function: Function, bytes: u64) {
        use Function::*;
        if matches!(function, AllReduce | AllGather | ReduceScatter | AllToAll) {
            self.work.entry(communicator).or_insert((shape, 0.0)).1 += bytes as f64;
            let has_room = self.kinds.len() < MAX_KINDS || self.kinds.contains_key(&(communicator, function));
            if let Some(&(began, ended)) =
                self.spans.back().filter(|_| has_room && bytes >= LARGE_CHUNK_BYTES.into())
            {
                let (step_detector, total) = self.kinds.entry((communicator, function)).or_default();
                step_detector.add(began, ended);
                *total += bytes as f64;
            }
        }
    }

    /// Says that the rank entered an operation between the end of the last span and this time.
    pub(super) fn doubt_until(&mut self, time: i64) {
        let from = self.spans.back().map_or(time - SPANS_KEPT_FOR, |&(_, ended)| ended);
        let is_full = self.doubtful.len() == MAX_SPANS;
        match self.doubtful.back_mut() {
            _ if from >= time => {}
            Some(last) if from <= last.1 || is_full => last.1 = last.1.max(time),
            _ => self.doubtful.push_back((from, time)),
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
        self.kinds.retain(|&(of, _), _| of != communicator);
    }

    pub(super) fn expire(&mut self, now: Now) {
        // The clock was set back, so nothing is known until it has caught up.
        if let Some(&(_, ended)) = self.spans.back().filter(|&&(_, ended)| ended > now.nanos + SECOND / 4) {
            self.spans.clear();
            self.known_since = Some(now.nanos);
            self.blind(now.nanos, ended.min(now.nanos + SPANS_KEPT_FOR));
        }
        while self.spans.front().is_some_and(|&(_, ended)| now.age_of(ended) > SPANS_KEPT_FOR) {
            self.drop_oldest_span();
        }
        self.blind.retain(|&(_, to)| now.age_of(to) <= SPANS_KEPT_FOR);
        while self.doubtful.pop_front_if(|(_, to)| now.age_of(*to) > SPANS_KEPT_FOR).is_some() {}
        self.step_detector.expire(now);
        self.kinds.values_mut().for_each(|(step_detector, _)| step_detector.expire(now));
        if now.age_of(self.work_halved_at) > WORK_HALVES_IN {
            self.work_halved_at = now.nanos;
            self.work.values_mut().for_each(|(_, bytes)| *bytes /= 2.0);
            self.kinds.values_mut().for_each(|(_, bytes)| *bytes /= 2.0);
            self.kinds.retain(|_, (_, bytes)| *bytes >= 1.0);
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
        let in_doubt = self.doubtful.iter().map(|&(began, ended)| (ended.min(to) - began.max(from)).max(0));
        let is_unseen = self.blind.iter().any(touches) || in_doubt.sum::<i64>() > (to - from) / MAX_DOUBT;
        if self.known_since? > from || from >= to || is_unseen {
            return None;
        }
        // Until the replica group's own collective has repeated, a pipeline's microbatch would pass for a step.
        let replica_groups = self.replica_groups();
        let own = self.kinds.iter().filter(|&(&(of, _), _)| replica_groups.first() == Some(&CommId(of)));
        if own.map(|(_, (step_detector, _))| step_detector.period()).max() == Some(None) {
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
            replica_groups,
            has_untimed_work: false,
        })
    }

    /// The length of a training step: the longest period of any operation that matters.
    pub(super) fn period(&self) -> Option<i64> {
        let (overall, latest) =
            (self.step_detector.period()?, self.spans.back().map_or(i64::MIN / 2, |span| span.0));
        let min_bytes = self.kinds.values().map(|(_, bytes)| bytes).sum::<f64>() * MIN_SHARE_OF_A_STEP;
        let heavy = self
            .kinds
            .values()
            .filter(|(step_detector, bytes)| *bytes >= min_bytes && !step_detector.has_lapsed(latest));
        let periods = heavy.filter_map(|(step_detector, _)| step_detector.period());
        periods.filter(|period| period / MAX_PAUSES_IN_A_STEP <= overall).max().or(Some(overall))
    }

    /// The heavy collectives run among ranks of one pipeline stage. Light ones also join unlike stages.
    fn replica_groups(&self) -> Vec<CommId> {
        let heaviest = |fits: fn(Shape) -> bool| {
            let fitting = self.work.iter().filter(|(_, (shape, _))| fits(*shape));
            fitting.max_by(|a, b| a.1.1.total_cmp(&b.1.1)).map(|(&id, &(_, bytes))| (CommId(id), bytes))
        };
        // The group across nodes shows up a whole node that is slow. Where two carry as much, both must count at all
        // times, or each would be compared in only a part of a step.
        let near = heaviest(|shape| shape.ranks > 1 && shape.nodes <= 2);
        let far = heaviest(|shape| shape.nodes > 2);
        match near.zip(far) {
            Some((near, far)) if far.1 * MIN_SHARE_OF_A_NEAR_GROUP > near.1 => vec![far.0],
            Some((near, far)) if far.1 > near.1 => vec![far.0, near.0],
            Some((near, far)) if far.1 > near.1 * MIN_SHARE_OF_A_FAR_GROUP => vec![near.0, far.0],
            _ => Vec::from_iter(near.or(far).map(|(id, _)| id)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pipelines_microbatch_is_never_taken_for_its_step() {
        let (mut idle_time, mut periods) = (IdleTime::default(), Vec::new());
        for second in 0..100 {
            let now = second * SECOND;
            idle_time.add_span(now, now + SECOND / 10);
            if second % 20 == 0 {
                idle_time.add_work(1, Shape { ranks: 4, nodes: 4 }, Function::AllGather, 1 << 30);
            }
            periods.extend(
                idle_time.activity(LocalRank(0), (now - SECOND, now), Vec::new()).map(|it| it.period_micros),
            );
        }
        periods.dedup();
        assert_eq!(periods, [20_000_000]);
    }
}
