//! What is kept for the collector. Each answer ends a round, and a cursor names the last round that
//! its holder has. Items go by age, never because they were read.

use std::collections::VecDeque;

use crate::SECOND;

/// Long enough for a new leader, or for a few lost replies.
const KEPT_FOR: i64 = 6 * SECOND;

/// The round under way, and the time.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Now {
    pub(crate) round: u64,
    pub(crate) nanos: i64,
}

impl Now {
    /// How long ago `time` was. A time from before the clock was set back counts as old too.
    pub(crate) fn age_of(self, time: i64) -> i64 {
        (self.nanos - time).abs()
    }
}

pub(crate) struct Recent<T, const MAX: usize>(VecDeque<(Now, T)>);

impl<T, const MAX: usize> Default for Recent<T, MAX> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T, const MAX: usize> Recent<T, MAX> {
    pub(crate) fn push(&mut self, now: Now, item: T) {
        if self.0.len() == MAX {
            self.0.pop_front();
        }
        self.0.push_back((now, item));
    }

    pub(crate) fn expire(&mut self, now: Now) {
        while self.0.pop_front_if(|(made, _)| now.age_of(made.nanos) > KEPT_FOR).is_some() {}
    }

    pub(crate) fn after(&self, round: u64) -> impl Iterator<Item = &T> {
        self.0.range(self.0.partition_point(|(made, _)| made.round <= round)..).map(|(_, item)| item)
    }
}
