//! One rank's operations, from their records to what the collector needs to know of them.

mod calls;
mod done;
mod idle_time;
mod local_ranks;
mod open;
mod rhythm;
mod span;
mod step_detector;
mod summaries;
#[cfg(test)]
mod tests;
mod usage;

use std::collections::BTreeMap;

use ncclscope_journal::{self as journal, CopyFunction, Operation, Record};
use ncclscope_protocol::observation::{self, Activity, CommId, LocalRank, Progress, Wait, is_later};
use ncclscope_protocol::{Function, MAX_WAKE_UP_BYTES};
use rustc_hash::FxHashMap;

use crate::rank::member;
use crate::rounds::Now;
use crate::{MILLISECOND, SECOND};
use calls::LatestCalls;
pub(crate) use done::{Done, Method};
use idle_time::IdleTime;
pub(crate) use local_ranks::NodeViews;
use open::Open;
use rhythm::Rhythm;
pub use span::Span;
pub use summaries::OperationSummary;
pub(crate) use summaries::Summaries;
use usage::UsageCounter;

/// Nothing announces an operation's last event, so it is settled once it has been quiet this long.
const QUIET_FOR: i64 = 100 * MILLISECOND;
/// One that never ends because events were lost is settled this long after a later one.
const OVERTAKEN_FOR: i64 = SECOND;
const WAIT_WORTH_REPORTING: i64 = SECOND;
const MAX_OPEN: usize = 1 << 14;

/// The size of a communicator.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub(crate) ranks: u32,
    pub(crate) nodes: u32,
}

#[derive(Default)]
pub(crate) struct Operations {
    open: FxHashMap<Operation, Open>,
    /// Collectives that were given to the copy engines since the last settling.
    copies: Vec<(journal::Member, CopyFunction, u64)>,
    seen: u64,
    histories: FxHashMap<journal::Member, OperationHistory>,
    idle_time: IdleTime,
    usage: UsageCounter,
    pub(crate) rhythm: Rhythm,
    pub(crate) calls: LatestCalls,
    /// Whether its process replays graphs whose operations it cannot see.
    pub(crate) has_unseen_graphs: bool,
    /// Whether some of its process's communicators have given up kernel events.
    pub(crate) has_given_up_kernels: bool,
    /// Records that found no room, since they were last counted.
    pub(crate) refused: u64,
    /// Kept only while somebody takes them.
    pub(crate) spans: Option<Vec<Span>>,
    last_end: Option<i64>,
    sees_kernels: bool,
    /// When records were last lost. What began or ended around then cannot be known.
    lost_at: Option<i64>,
}

/// What one membership's settled operations leave behind.
#[derive(Default)]
struct OperationHistory {
    latest_first_seen: i64,
    last_end: i64,
    last_gpu_start: u64,
    entered: BTreeMap<Function, u32>,
}

impl Operations {
    pub(crate) fn record(&mut self, now: Now, operation: Operation, record: &Record) {
        if self.open.len() >= MAX_OPEN && !self.open.contains_key(&operation) {
            self.refused += 1;
            return self.note_loss(now);
        }
        let open = self.open.entry(operation).or_insert_with(|| {
            self.seen += 1;
            Open::new(self.seen, now.nanos, self.sees_kernels)
        });
        open.last_seen = now.nanos;
        open.record(operation.member.rank, record);
    }

    /// A neighbour saw the operation's first send. That may come long after it was taken to be over, and is then no news.
    pub(crate) fn carried(&mut self, operation: Operation, at: i64) {
        if let Some(open) = self.open.get_mut(&operation) {
            open.record(operation.member.rank, &Record::Sending { operation, at });
        }
    }

    pub(crate) fn copied(&mut self, member: journal::Member, function: CopyFunction, bytes: u64) {
        self.copies.push((member, function, bytes));
    }

    pub(crate) fn note_loss(&mut self, now: Now) {
        self.lost_at = Some(now.nanos);
        self.idle_time.blind(now.nanos - SECOND, now.nanos + OVERTAKEN_FOR);
    }

    /// Says that nothing more will come of these.
    pub(crate) fn abandon(&mut self, which: impl Fn(&Operation) -> bool) {
        self.open
            .iter_mut()
            .filter(|(operation, _)| which(operation))
            .for_each(|(_, open)| open.is_abandoned = true);
    }

    pub(crate) fn forget(&mut self, member: journal::Member) {
        self.histories.remove(&member);
        self.calls.forget(member);
        self.idle_time.forget(member.communicator);
        self.usage.forget(CommId(member.communicator));
    }

    pub(crate) fn settle(
        &mut self,
        now: Now,
        shape_of: impl Fn(journal::Member) -> Option<Shape>,
        mut take: impl FnMut(Done),
    ) {
        for (member, function, bytes) in self.copies.drain(..) {
            shape_of(member)
                .into_iter()
                .for_each(|shape| take(Done::by_copy_engines(member.communicator, function, bytes, shape)));
        }
        // A table that is full drops its older half, whatever keeps those from ending.
        let dropped_until = if self.open.len() >= MAX_OPEN { self.seen - MAX_OPEN as u64 / 2 } else { 0 };
        let is_settled = |operation: &Operation, open: &mut Open| {
            let quiet_for = now.age_of(open.last_seen);
            let is_overtaken = self.histories.get(&operation.member).is_some_and(|past| {
                let latest = shape_of(operation.member)
                    .and_then(|shape| past.entered.get(&open.function(operation.function, shape)));
                past.latest_first_seen > open.first_seen
                    || latest.is_some_and(|&it| is_later(it, operation.sequence))
            });
            let is_hopeless = open.number <= dropped_until || (is_overtaken && quiet_for >= OVERTAKEN_FOR);
            open.is_abandoned || is_hopeless || (open.is_over() && quiet_for >= QUIET_FOR)
        };
        let mut settled: Vec<_> = self.open.extract_if(is_settled).collect();
        settled.sort_unstable_by_key(|(_, open)| {
            (open.ended().filter(|_| open.is_over()).unwrap_or(i64::MAX), open.number)
        });
        // An operation that never finished is no work done, and nor are those that were queued behind it.
        let mut is_behind = false;
        for (operation, open) in settled {
            let Some(shape) = shape_of(operation.member) else { continue };
            self.account(now, operation, &open, shape);
            is_behind |=
                self.is_cut_short(&open) && open.began(open.function(operation.function, shape)).is_some();
            let is_done = open.is_over() || !is_behind;
            self.finish(operation, &open, shape).filter(|_| is_done).into_iter().for_each(&mut take);
        }
        // In case the clock was set back.
        self.last_end = self.last_end.min(Some(now.nanos));
        self.idle_time.expire(now);
    }

    /// What was seen before must not seem later than what is yet to come.
    pub(crate) fn note_clock_set_back(&mut self, by: i64) {
        for open in self.open.values_mut() {
            (open.first_seen, open.last_seen) = (open.first_seen - by, open.last_seen - by);
        }
        for history in self.histories.values_mut() {
            (history.latest_first_seen, history.last_end) =
                (history.latest_first_seen - by, history.last_end - by);
        }
        self.lost_at = self.lost_at.map(|at| at - by);
    }

    /// An earlier loss may have taken its end, and then it was no hang.
    fn is_cut_short(&self, open: &Open) -> bool {
        open.is_abandoned && !open.is_over() && !open.may_have_ended(self.lost_at)
    }

    /// Adds a settled operation to the rank's totals and to its timeline.
    fn account(&mut self, now: Now, operation: Operation, open: &Open, shape: Shape) {
        let function = open.function(operation.function, shape);
        let (communicator, bytes) = (operation.member.communicator, open.bytes(function, shape));
        let span = open.span(function);
        if function != Function::AllToAll {
            self.usage.add_exchanges(now, CommId(communicator), &open.exchanges, span);
        }
        self.usage.add_collective(now, CommId(communicator), function, bytes.unwrap_or(0));
        span.into_iter().for_each(|span| self.usage.add_span(span));

        let is_cut_short = self.is_cut_short(open);
        let Some(spans) = &mut self.spans else { return };
        let span =
            if is_cut_short { open.began(function).map(|began| (began, now.nanos.max(began))) } else { span };
        spans.extend(span.map(|(began, ended)| Span {
            rank: 0,
            communicator,
            ranks: shape.ranks,
            function,
            sequence: operation.sequence,
            bytes,
            peers: open.peers(function),
            began,
            ended,
            is_finished: !is_cut_short,
        }));
    }

    pub(crate) fn usage(&self, rank: LocalRank, now: Now) -> Option<observation::Usage> {
        self.usage.report(rank, now)
    }

    fn finish(&mut self, operation: Operation, open: &Open, shape: Shape) -> Option<Done> {
        let function = open.function(operation.function, shape);
        let bytes = open.bytes(function, shape);
        let history = self.histories.entry(operation.member).or_default();
        if open.is_untimed {
            note_entry(&mut history.entered, function, operation.sequence);
        }
        if open.has_stirred() {
            history.latest_first_seen = history.latest_first_seen.max(open.first_seen);
            note_entry(&mut history.entered, function, operation.sequence);
            // The plugin may give kernel events up.
            self.sees_kernels = open.has_kernel_events();
        }

        let span = open.span(function);
        let nanos = span.and_then(|(began, ended)| {
            let on_host = ended - began.max(history.last_end.min(ended));
            let on_gpu = open
                .gpu
                .start
                .zip(open.gpu.stop)
                .filter(|&(start, stop)| start < stop && start != history.last_gpu_start);
            history.last_gpu_start = open.gpu.start.unwrap_or(0);
            history.last_end = ended;
            if open.has_true_kernel() {
                on_gpu.map(|(start, stop)| (stop - start).min(1 << 60) as i64)
            } else {
                Some(on_host)
            }
        });
        let entered_by = span.map(|(began, _)| began).or(open.ended());
        if let Some(entered_by) =
            entered_by.filter(|_| span.is_none() || !open.has_exact_start(function, shape))
        {
            self.idle_time.doubt_until(entered_by);
        }
        if let Some((began, ended)) = span {
            self.last_end = self.last_end.max(Some(ended));
            if self.may_await_a_request(function, bytes) {
                self.idle_time.doubt_until(ended);
            }
            self.idle_time.add_span(began, ended);
            self.rhythm.add((operation.member.communicator, function, bytes.unwrap_or(0)), (began, ended));
            self.idle_time.add_work(operation.member.communicator, shape, function, bytes.unwrap_or(0));
        }
        let (method, details) = (Method::of(open.plan), open.details(operation.member.communicator));
        Some(Done { function, bytes: bytes?, nanos, ranks: shape.ranks, method, details })
    }

    /// A server's workers wait in a small broadcast while their leader is idle, which does not make that one late.
    fn may_await_a_request(&self, function: Function, bytes: Option<u64>) -> bool {
        function == Function::Broadcast && bytes <= Some(MAX_WAKE_UP_BYTES) && !self.rhythm.is_training()
    }

    /// The length of a training step.
    pub(crate) fn period(&self) -> Option<i64> {
        self.idle_time.period()
    }

    /// Each unsettled operation that the rank has entered, with its function and when it began.
    fn entered(
        &self,
        shape_of: impl Fn(journal::Member) -> Option<Shape>,
    ) -> impl Iterator<Item = Entered<'_>> {
        self.open.iter().filter(|(_, open)| !open.is_abandoned).filter_map(move |(&operation, open)| {
            let shape = shape_of(operation.member)?;
            let function = open.function(operation.function, shape);
            Some(Entered { operation, open, shape, function, began: open.began(function)? })
        })
    }

    pub(crate) fn activity(
        &self,
        rank: LocalRank,
        slice: (i64, i64),
        shape_of: impl Fn(journal::Member) -> Option<Shape>,
    ) -> Option<Activity> {
        let mut unsettled = Vec::new();
        for Entered { open, shape, function, began, .. } in self.entered(shape_of) {
            let may_be_idle = self.may_await_a_request(function, open.bytes(function, shape));
            if began < slice.1 && (may_be_idle || !open.has_exact_start(function, shape)) {
                return None;
            }
            unsettled.push((began, open.ended().filter(|_| open.is_over()).unwrap_or(i64::MAX)));
        }
        let has_untimed_work = self.has_unseen_graphs || self.calls.has_untimed_work(slice.1);
        self.idle_time.activity(rank, slice, unsettled).map(|it| Activity { has_untimed_work, ..it })
    }

    /// The oldest operation of each membership that has held the rank up for a while.
    pub(crate) fn waits(&self, now: Now, shape_of: impl Fn(journal::Member) -> Option<Shape>) -> Vec<Wait> {
        // A rank that goes on finishing other operations is not held up; this one's end was lost.
        let is_waiting = |Entered { open, began, .. }: &Entered| {
            let is_stuck = self.last_end.is_none_or(|end| now.nanos - end >= WAIT_WORTH_REPORTING);
            let may_have_ended = open.may_have_ended(self.lost_at);
            !open.is_over() && !may_have_ended && now.nanos - began >= WAIT_WORTH_REPORTING && is_stuck
        };
        let mut waiting: Vec<_> = self.entered(&shape_of).filter(is_waiting).collect();
        waiting.sort_by_key(|entered| (entered.operation.member, entered.began, entered.open.number));
        waiting.dedup_by_key(|entered| entered.operation.member);
        let wait = |Entered { operation, open, shape, function, began }: Entered| Wait {
            member: member(operation.member),
            function,
            sequence: operation.sequence,
            bytes: open.bytes(function, shape).unwrap_or(0),
            since: began,
            peers: open.peers(function),
            is_on_host: false,
        };
        // A call may also block behind an earlier operation, which is then the one that matters.
        let calls = self
            .calls
            .open_since(now.nanos - WAIT_WORTH_REPORTING, &shape_of)
            .filter(|_| self.open.is_empty());
        waiting.into_iter().map(wait).chain(calls).collect()
    }

    pub(crate) fn progress(
        &self,
        rank: LocalRank,
        shape_of: impl Fn(journal::Member) -> Option<Shape>,
    ) -> Progress {
        let mut latest: BTreeMap<_, _> =
            self.histories.iter().map(|(&member, past)| (member, past.entered.clone())).collect();
        let (mut last_active, mut sees_kernels) =
            (self.last_end.max(self.calls.last_untimed_call()), self.sees_kernels);
        for Entered { operation, open, function, began, .. } in self.entered(&shape_of) {
            note_entry(latest.entry(operation.member).or_default(), function, operation.sequence);
            last_active = last_active.max(Some(began));
            sees_kernels |= open.has_kernel_events();
        }
        sees_kernels &= !self.has_given_up_kernels;
        // A rank with nothing to send may be in one of these unseen.
        for (operation, open) in &self.open {
            let has_no_true_kernels = |shape: &Shape| {
                if open.has_kernel_events() {
                    open.node.is_some()
                } else {
                    !sees_kernels && shape.ranks > shape.nodes
                }
            };
            let Some(shape) = shape_of(operation.member).filter(has_no_true_kernels) else { continue };
            let function = open.function(operation.function, shape);
            note_entry(latest.entry(operation.member).or_default(), function, operation.sequence);
        }
        sees_kernels &= self.lost_at.is_none_or(|lost_at| last_active.is_some_and(|at| at > lost_at));
        let entered = latest.into_iter().flat_map(|(own, functions)| {
            functions.into_iter().map(move |(function, sequence)| (member(own), function, sequence))
        });
        Progress {
            rank,
            last_active,
            entered: entered.collect(),
            ends: Vec::new(),
            sees_kernels,
            stopped_since: None,
            last_io: None,
        }
    }
}

struct Entered<'a> {
    operation: Operation,
    open: &'a Open,
    shape: Shape,
    function: Function,
    began: i64,
}

fn note_entry(entered: &mut BTreeMap<Function, u32>, function: Function, sequence: u32) {
    if !function.is_point_to_point() {
        let latest = entered.entry(function).or_insert(sequence);
        *latest = if is_later(sequence, *latest) { sequence } else { *latest };
    }
}
