//! Steps kept whole, for the collector to match with those of the other end.
//!
//! A fast rank makes far more than could be sent. So the collector names an instant, the same for
//! both ends, and steps are kept from then until a rank has had its share. For a job of modest rates the
//! next instant comes first, and nothing is left out.

use std::collections::{BTreeMap, VecDeque};

use ncclscope_journal as journal;
use ncclscope_model::observation::{Keep, LocalRank, Step, Steps};
use rustc_hash::FxHashMap;

use crate::rank::connection;
use crate::rounds::{Now, Recent};

/// At about 12 bytes each, and at worst 50, these fit in a reply.
const MOST_KEPT: usize = 1 << 16;
const MOST_PER_RANK: u32 = 8192;
/// Those planned or under way, and enough past ones to cover all that is kept.
const MOST_STRETCHES: usize = 16;

pub(crate) struct KeptSteps {
    stretches: VecDeque<Stretch>,
    steps: Recent<(LocalRank, journal::Step), MOST_KEPT>,
}

struct Stretch {
    keep: Keep,
    counts: FxHashMap<LocalRank, u32>,
    /// When the first rank had had its share. All stop there, or a shared NIC would look half idle.
    until: i64,
}

impl Stretch {
    fn new(keep: Keep) -> Self {
        Self { keep, counts: FxHashMap::default(), until: i64::MAX }
    }
}

impl Default for KeptSteps {
    fn default() -> Self {
        // Covers the time until the collector's first instant.
        let first = Stretch::new(Keep { from: i64::MIN, steps: 2048 });
        Self { stretches: VecDeque::from([first]), steps: Recent::default() }
    }
}

impl KeptSteps {
    /// A collector that has met this agent before, and asks for no steps, wants none.
    pub(crate) fn end_first_stretch(&mut self, now: Now) {
        if let Some(first) = self.stretches.front_mut().filter(|first| first.keep.from == i64::MIN) {
            first.until = first.until.min(now.nanos);
        }
    }

    pub(crate) fn plan(&mut self, keep: Keep) {
        while self.stretches.pop_back_if(|later| later.keep.from >= keep.from).is_some() {}
        if self.stretches.len() == MOST_STRETCHES {
            self.stretches.pop_front();
        }
        self.stretches.push_back(Stretch::new(Keep { steps: keep.steps.min(MOST_PER_RANK), ..keep }));
    }

    pub(crate) fn offer(&mut self, now: Now, carrier: LocalRank, step: &journal::Step) {
        let stretch = self.stretches.iter_mut().rfind(|stretch| stretch.keep.from <= step.ended);
        let Some(stretch) = stretch.filter(|stretch| step.ended <= stretch.until) else { return };
        let count = stretch.counts.entry(carrier).or_default();
        *count += 1;
        if *count >= stretch.keep.steps {
            stretch.until = step.ended - 1;
        }
        self.steps.push(now, (carrier, *step));
    }

    pub(crate) fn expire(&mut self, now: Now) {
        self.steps.expire(now);
    }

    pub(crate) fn after(&self, round: u64) -> Vec<Steps> {
        let mut runs = BTreeMap::<_, Vec<Step>>::new();
        for &(carrier, step) in self.steps.after(round) {
            let journal::Step { ordinal, bytes, began, ended, .. } = step;
            let stretch = self.stretches.iter().rfind(|stretch| stretch.keep.from <= ended);
            if stretch.is_some_and(|stretch| ended <= stretch.until) {
                let key = (carrier, connection(step.connection), step.connection.route.sends);
                runs.entry(key).or_default().push(Step { ordinal, bytes, began, ended });
            }
        }
        runs.into_iter()
            .map(|((carrier, connection, sends), steps)| Steps { carrier, connection, sends, steps })
            .collect()
    }
}
