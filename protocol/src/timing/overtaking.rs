//! An RDMA NIC serves its queue pairs in turn, so when it is full their chunks are all as slow. A chunk that another
//! link's overtook was therefore not held back by the NIC that they both left.

use super::{LARGE_CHUNK_BYTES, Transfer};

/// By how much the other must have been quicker.
const OVERTAKES_FROM: f64 = 1.5;
/// Of the chunks that were sent next.
const MAX_TRIED: usize = 16;

/// The large chunks that left one NIC, in order of sending, each with the number of its link.
#[derive(Debug, Default)]
pub struct Departures(Vec<(usize, Transfer)>);

impl Departures {
    /// Takes each link's transfers, before any allowance is made for latency.
    pub fn of<'a>(links: impl IntoIterator<Item = &'a Vec<Transfer>>) -> Self {
        let numbered =
            links.into_iter().enumerate().flat_map(|(link, its)| its.iter().map(move |it| (link, *it)));
        let mut large = Vec::from_iter(numbered.filter(|(_, it)| it.bytes >= LARGE_CHUNK_BYTES));
        large.sort_unstable_by_key(|(_, it)| it.earliest);
        Self(large)
    }

    /// Marks those of a link's transfers that were overtaken. Call it after [`super::take_turns`].
    pub fn mark_overtaken(&self, link: usize, transfers: &mut [Transfer]) {
        // Under PXN several ranks' chunks share a queue pair, and a larger group takes longer.
        if transfers
            .windows(2)
            .any(|it| it[0].connection.point_to_point && it[0].connection.from != it[1].connection.from)
        {
            return;
        }
        let pace = |it: &Transfer, from: i64| (it.arrived - from) as f64 / f64::from(it.bytes);
        for own in transfers {
            let later = &self.0[self.0.partition_point(|(_, it)| it.earliest < own.likely)..];
            let mut meanwhile = later.iter().take(MAX_TRIED).take_while(|(_, it)| it.earliest < own.arrived);
            own.was_overtaken = meanwhile.any(|(of, it)| {
                *of != link
                    && it.arrived <= own.arrived
                    && pace(it, it.earliest) * OVERTAKES_FROM < pace(own, own.likely)
            });
        }
    }
}
