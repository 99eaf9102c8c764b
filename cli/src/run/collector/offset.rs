//! What pings tell of a task's clock. Links are timed across two clocks, and the less is known of those, the lower
//! their rates read. A round's requests and replies queue behind each other, so they alone tell little.

use jiff::{SignedDuration, Timestamp};

/// As in diagnosis: two clocks drift apart by at most one part in this many.
const DRIFT: i64 = 5_000;

/// Bounds on the task's clock less the collector's, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Offset {
    least: i64,
    most: i64,
    known_at: i64,
}

fn nanos(time: Timestamp) -> i64 {
    time.as_nanosecond() as i64
}

impl Offset {
    /// The task's clock read `theirs` between the two times.
    pub(super) fn after_ping(known: Option<Self>, (sent, came): (Timestamp, Timestamp), theirs: i64) -> Self {
        let new = Self { least: theirs - nanos(came), most: theirs - nanos(sent), known_at: nanos(came) };
        let both = known.map(|known| known.at(came)).map(|(least, most)| Self {
            least: least.max(new.least),
            most: most.min(new.most),
            ..new
        });
        both.filter(|it| it.least <= it.most).unwrap_or(new)
    }

    fn at(self, time: Timestamp) -> (i64, i64) {
        let drift = (nanos(time) - self.known_at).abs() / DRIFT;
        (self.least - drift, self.most + drift)
    }

    /// The narrowest span that must hold the time from when the task took a request until it had its reply.
    pub(super) fn narrow(
        self,
        span: (Timestamp, Timestamp),
        (taken, given): (i64, i64),
    ) -> (Timestamp, Timestamp) {
        let (least, most) = self.at(span.1);
        let [from, to] =
            [taken - most, given - least].map(|it| Timestamp::UNIX_EPOCH + SignedDuration::from_nanos(it));
        // They contradict each other after a machine has slept.
        Some((from.max(span.0), to.min(span.1))).filter(|(from, to)| from <= to).unwrap_or(span)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AHEAD: i64 = 7_000_000_000;

    fn span(from: i64, to: i64) -> (Timestamp, Timestamp) {
        [from, to].map(|micros| Timestamp::from_microsecond(micros).unwrap()).into()
    }

    fn theirs(micros: i64) -> i64 {
        AHEAD + micros * 1000
    }

    #[test]
    fn a_quick_way_out_and_a_quick_way_back_narrow_a_slow_exchange_and_a_clock_that_jumped_does_not() {
        let out = Offset::after_ping(None, span(0, 500), theirs(20));
        let both = Offset::after_ping(Some(out), span(500, 1000), theirs(970));
        let (from, to) = both.narrow(span(1000, 6000), (theirs(3000), theirs(4000)));
        assert_eq!([from, to].map(Timestamp::as_microsecond), [2978, 4031]);
        assert_eq!(both.narrow(span(1000, 6000), (theirs(93_000), theirs(94_000))), span(1000, 6000));
    }
}
