//! The ranks' time in NCCL. An operation's whole time is counted when it ends, so a reading is spread
//! back over the time that it can have taken.

use super::{Interval, Reading, TimelineBuilder};
use crate::Resource;

pub(super) const COMMUNICATING: &str = "communicating";
pub(super) const WAITING: &str = "waiting";
/// Readings that add up to more time than there was wait for so many more, at most.
const MAX_OVERDRAWN: u32 = 4;

/// Readings that are not yet in a sample.
#[derive(Clone, Debug)]
pub(super) struct Pending {
    span: Interval,
    seconds: f64,
    waiting_seconds: f64,
    overdrawn: u32,
}

impl TimelineBuilder {
    /// Takes the time of the operations that ended in the span, and the waiting among it, each as a share of the
    /// ranks' time in the span. Spans must come in order.
    pub fn note_time_in_nccl(&mut self, span: &Interval, share: f64, waiting_share: f64) {
        let fresh = Pending { span: span.clone(), seconds: 0.0, waiting_seconds: 0.0, overdrawn: 0 };
        let mut pending = self.pending.take().filter(|it| it.span.end == span.start).unwrap_or(fresh);
        // What fits in its own span shows that the ranks were outside NCCL before it.
        if pending.seconds == 0.0 && share > 0.0 && share <= 1.0 {
            self.note_pending(&Pending { span: pending.span.start..span.start, ..pending });
            pending.span.start = span.start;
        }
        pending.span.end = span.end;
        pending.seconds += share * length(span);
        pending.waiting_seconds += waiting_share * length(span);

        let room = length(&pending.span);
        pending.overdrawn += u32::from(pending.seconds > room);
        if pending.seconds <= 0.0 || (pending.seconds > room && pending.overdrawn <= MAX_OVERDRAWN) {
            self.pending = Some(pending);
        } else {
            self.note_pending(&pending);
        }
    }

    /// Where no operation has ended, the ranks may as well be waiting in one, so that time stays a gap.
    pub(super) fn note_last_time_in_nccl(&mut self) {
        if let Some(pending) = self.pending.take().filter(|pending| pending.seconds > 0.0) {
            self.note_pending(&pending);
        }
    }

    fn note_pending(&mut self, pending: &Pending) {
        let percent = |seconds: f64| 100.0 * seconds / length(&pending.span).max(pending.seconds);
        let waiting = pending.waiting_seconds.clamp(0.0, pending.seconds);
        for (name, seconds) in [(COMMUNICATING, pending.seconds - waiting), (WAITING, waiting)] {
            self.note(&pending.span, Reading::new(Resource::Nccl, name, percent(seconds)));
        }
    }
}

pub(super) fn length(span: &Interval) -> f64 {
    span.end.duration_since(span.start).as_secs_f64()
}
