//! What the growth of one port's counters means. Errors and times down are damage. Waits and ECN marks are
//! congestion, but a healthy job causes some itself, so they count only well above what is usual.

use ncclscope_model::words::rounded;
use ncclscope_protocol::observation::NicCounters;

use crate::{Nanos, SECOND};

/// A sound cable may have 120 errors in an hour, and they come a few at a time.
const MIN_ERRORS: u64 = 5;
const MIN_ERRORS_A_SECOND: f64 = 1.0;
/// A fault is dated by its first slow traffic, which may come so much later.
const DAMAGE_BEARS_FOR: Nanos = 60 * SECOND;

/// Between two readings. Less says nothing of congestion.
const MIN_BYTES: u64 = 1 << 20;
/// For each gigabyte: waits that take about a fiftieth of its time at 400 Gbit/s, notices, and marks.
const MIN_LEVELS: [f64; SIGNALS] = [100_000.0, 100.0, 100.0];
/// To the job's median NIC, or to its own past.
const MIN_RATIO_TO_USUAL: f64 = 4.0;
/// Readings with traffic. Its own past counts after the first number, and is the mean of about the second.
const READINGS_OF_A_PAST: (u8, u8) = (5, 50);
/// A rise that has lasted so many readings with no finding becomes usual.
const MAX_READINGS_TO_FIND_A_FAULT: u8 = 60;
/// Readings with traffic. That outlasts the recovery of a finding, which so keeps its cause to the end.
const CONGESTION_BEARS_FOR: u8 = 15;

const SIGNALS: usize = 3;
const FLOWS: [Flow; SIGNALS] = [Flow::Out, Flow::Out, Flow::In];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flow {
    Out,
    In,
}

#[derive(Default)]
pub(super) struct CounterHistory {
    totals: NicCounters,
    read_at: Nanos,
    erred_at: Option<Nanos>,
    went_down_at: Option<Nanos>,
    signals: [Signal; SIGNALS],
}

/// One counter of congestion, for each gigabyte.
#[derive(Clone, Copy, Default)]
struct Signal {
    level: Option<f32>,
    is_new: bool,
    past: f32,
    past_readings: u8,
    high_at: Nanos,
    /// In a row.
    high_readings: u8,
    /// How many more readings that bears for.
    high_for: u8,
}

impl CounterHistory {
    pub(super) fn new(totals: NicCounters, now: Nanos) -> Self {
        Self { totals, read_at: now, ..Self::default() }
    }

    pub(super) fn add(&mut self, totals: NicCounters, now: Nanos) {
        let before = std::mem::replace(&mut self.totals, totals);
        let seconds = (now - std::mem::replace(&mut self.read_at, now)) as f64 / 1e9;
        let growth =
            |of: fn(&NicCounters) -> Option<u64>| Some(of(&totals)?.saturating_sub(of(&before).unwrap_or(0)));

        if growth(|it| it.errors)
            .is_some_and(|it| it >= MIN_ERRORS && it as f64 >= MIN_ERRORS_A_SECOND * seconds)
        {
            self.erred_at = Some(now);
        }
        if growth(|it| it.times_down) > Some(0) {
            self.went_down_at = Some(now);
        }
        let (sent, received) = (growth(|it| it.sent_bytes), growth(|it| it.received_bytes));
        let counts = [
            (growth(|it| it.wait_ticks), sent),
            (growth(|it| it.congestion_notices), sent),
            (growth(|it| it.ecn_marks), received),
        ];
        for (signal, (count, bytes)) in self.signals.iter_mut().zip(counts) {
            if let Some((count, bytes)) = count.zip(bytes).filter(|&(_, bytes)| bytes >= MIN_BYTES) {
                (signal.level, signal.is_new) = (Some(count as f32 * 1e9 / bytes as f32), true);
            }
        }
    }

    /// The agent counts times down even without a counter.
    pub(super) fn is_empty(&self) -> bool {
        NicCounters { times_down: None, ..self.totals } == NicCounters::default()
    }

    /// If it has shown damage, whether it went down.
    pub(super) fn damage_since(&self, since: Nanos) -> Option<bool> {
        let [erred, went_down] =
            [self.erred_at, self.went_down_at].map(|at| at >= Some(since - DAMAGE_BEARS_FOR));
        (erred || went_down).then_some(went_down)
    }

    pub(super) fn is_congested_since(&self, flow: Flow, since: Nanos) -> bool {
        self.signals.iter().zip(FLOWS).any(|(it, its)| its == flow && it.high_for > 0 && it.high_at >= since)
    }

    pub(super) fn lines(&self) -> Vec<String> {
        let NicCounters {
            errors,
            times_down,
            retransmissions,
            wait_ticks,
            congestion_notices,
            ecn_marks,
            ..
        } = self.totals;
        let named = [
            ("errors", errors),
            ("times down", times_down),
            ("retransmissions", retransmissions),
            ("ticks waiting to send", wait_ticks),
            ("congestion notices", congestion_notices),
            ("ECN marks", ecn_marks),
        ];
        named
            .into_iter()
            .filter_map(|(name, total)| Some(format!("{name}: {}", rounded(total? as f64))))
            .collect()
    }
}

/// Of two NICs, the one is held to the other.
fn lower_median(mut levels: Vec<f64>) -> f64 {
    let middle = (levels.len() - 1) / 2;
    *levels.select_nth_unstable_by(middle, f64::total_cmp).1
}

/// Weighs the new readings of the job's NICs. What is read during a fault is no part of a NIC's past.
pub(super) fn find_congestion(mut all: Vec<&mut CounterHistory>, now: Nanos, has_fault: bool) {
    for (index, min_level) in MIN_LEVELS.into_iter().enumerate() {
        let levels = || all.iter().filter_map(|it| it.signals[index].level).map(f64::from);
        let of_peers = levels().any(|level| level >= min_level).then(|| lower_median(levels().collect()));
        for signal in all.iter_mut().map(|it| &mut it.signals[index]) {
            let Some(level) = signal.level.filter(|_| std::mem::take(&mut signal.is_new)) else { continue };
            let own = (signal.past_readings >= READINGS_OF_A_PAST.0).then_some(f64::from(signal.past));
            let is_unusual =
                own.into_iter().chain(of_peers).any(|usual| f64::from(level) >= usual * MIN_RATIO_TO_USUAL);
            let is_high = is_unusual && f64::from(level) >= min_level;
            if is_high {
                (signal.high_at, signal.high_for) = (now, CONGESTION_BEARS_FOR);
            } else {
                signal.high_for = signal.high_for.saturating_sub(1);
            }
            signal.high_readings = if is_high { signal.high_readings.saturating_add(1) } else { 0 };
            let may_be_a_fault =
                own.is_some() && (1..MAX_READINGS_TO_FIND_A_FAULT).contains(&signal.high_readings);
            if !has_fault && !may_be_a_fault {
                signal.past_readings = (signal.past_readings + 1).min(READINGS_OF_A_PAST.1);
                signal.past += (level - signal.past) / f32::from(signal.past_readings);
            }
        }
    }
}
