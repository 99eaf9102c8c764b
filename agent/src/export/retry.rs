//! When to try again after a failure, by OTLP's rules. What is then sent is the latest page.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_OWN_PAUSE: Duration = Duration::from_secs(30);
/// After this, Prometheus takes a pushed series for gone.
const MAX_ASKED_PAUSE: Duration = Duration::from_secs(300);

pub(super) struct PushError {
    pub(super) error: anyhow::Error,
    pub(super) retry: Retry,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Retry {
    /// The same page would fail again.
    WithTheNextPage,
    /// After a pause that doubles each time, and is at least this long.
    After(Duration),
}

impl<E: Into<anyhow::Error>> From<E> for PushError {
    fn from(error: E) -> Self {
        Self { error: error.into(), retry: Retry::WithTheNextPage }
    }
}

impl Retry {
    pub(super) const SOON: Self = Self::After(Duration::ZERO);

    /// `header` is a `Retry-After`: a number of seconds, or a date.
    pub(super) fn as_asked(header: &str, now: Timestamp) -> Self {
        let until =
            || DateTimeParser::new().parse_timestamp(header).ok()?.duration_since(now).try_into().ok();
        let asked = header.parse().ok().map(Duration::from_secs).or_else(until);
        Self::After(asked.unwrap_or_default().min(MAX_ASKED_PAUSE))
    }

    /// Part of it is by chance, so that a job's agents do not all come back at once.
    pub(super) fn pause(self, earlier_failures: u32) -> Option<Duration> {
        let Self::After(asked) = self else { return None };
        let own = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(earlier_failures)).min(MAX_OWN_PAUSE);
        let chance = RandomState::new().hash_one(()) as f64 / u64::MAX as f64;
        Some(asked.max(own / 2) + (own / 2).mul_f64(chance))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_collector_is_left_alone_for_as_long_as_it_asks_within_reason() {
        let now = "2030-01-01T00:00:00Z".parse().unwrap();
        for (header, seconds) in [
            ("120", 120),
            ("Tue, 01 Jan 2030 00:01:30 GMT", 90),
            ("Mon, 31 Dec 2029 00:00:00 GMT", 0),
            ("86400", 300),
            ("", 0),
        ] {
            assert_eq!(Retry::as_asked(header, now), Retry::After(Duration::from_secs(seconds)), "{header}");
        }
        let pauses = [0, 3, 99].map(|failures| Retry::SOON.pause(failures).unwrap().as_secs_f64());
        assert!(pauses.iter().zip([1.0, 8.0, 30.0]).all(|(pause, most)| (most / 2.0..=most).contains(pause)));
    }

    proptest! {
        #![proptest_config(crate::export::seeded())]

        #[test]
        fn no_answer_makes_us_spin_or_give_up(
            header in "-?[0-9]{0,25}|Tue, [0-9]{2} Jan [0-9]{4} [0-9:]{8} GMT|.*",
            failures: u32,
        ) {
            let pause = Retry::as_asked(&header, Timestamp::UNIX_EPOCH).pause(failures).unwrap();
            prop_assert!((FIRST_PAUSE / 2..MAX_ASKED_PAUSE + MAX_OWN_PAUSE).contains(&pause));
        }
    }
}
