//! The one fault that NCCL Inspector's metrics can place: a rank that the others wait for has the shortest collectives.
//!
//! They hold means with no counts, and name no communicator. Where a job has several, a rank can be late in one because
//! it waited in another. So only a job whose every operation is among all its ranks is judged.

use std::collections::{BTreeMap, BTreeSet};

use ncclscope_prometheus::Series;

use crate::names::clip;

/// In these no rank can finish before all have begun.
const SYMMETRIC: [&str; 3] = ["AllReduce", "AllGather", "ReduceScatter"];
/// With no step's length to compare it with, a delay must be large by itself, and beside the operation.
const LEAST_SECONDS: f64 = 0.005;
const LEAST_SHARE: f64 = 0.1;

/// One GPU's mean time for one kind and size of operation.
#[derive(Debug)]
pub(super) struct Timing {
    pub host: String,
    pub gpu: String,
    /// Empty for a send or receive.
    collective: String,
    size: String,
    /// What else keeps operations apart.
    manner: String,
    ranks: usize,
    seconds: f64,
}

#[derive(Debug, PartialEq)]
pub(super) struct Lateness {
    pub host: String,
    pub gpu: String,
    /// Such as `AllReduce of 16-17MB`.
    pub operation: String,
    /// Its own time in that, and the next shortest.
    pub seconds: [f64; 2],
}

impl Timing {
    pub(super) fn of(series: &Series) -> Self {
        // Whoever exports these chooses their text.
        let label = |name| clip(series.label(name), 253).replace(char::is_control, " ");
        Self {
            host: Some(label("exported_node"))
                .filter(|host| !host.is_empty())
                .unwrap_or_else(|| label("node")),
            gpu: label("gpu"),
            collective: label("collective"),
            size: label("message_size"),
            manner: label("comm_name") + " " + &label("algo_proto"),
            ranks: series.label("nranks").parse().unwrap_or(0),
            seconds: series.value() / 1e6,
        }
    }

    fn rank(&self) -> (&str, &str) {
        (&self.host, &self.gpu)
    }
}

pub(super) fn lateness(timings: &[Timing]) -> Option<Lateness> {
    let ranks = timings.iter().map(Timing::rank).collect::<BTreeSet<_>>().len();
    let is_plain = |timing: &Timing| {
        timing.ranks == ranks && !timing.collective.is_empty() && timing.seconds.is_finite()
    };
    if ranks < 3 || !timings.iter().all(is_plain) {
        return None;
    }
    let mut alike: BTreeMap<_, Vec<&Timing>> = BTreeMap::new();
    for timing in timings {
        alike.entry((&timing.collective, &timing.size, &timing.manner)).or_default().push(timing);
    }
    alike.values_mut().for_each(|group| group.sort_by(|a, b| a.seconds.total_cmp(&b.seconds)));
    let median = |group: &[&Timing]| group[group.len() / 2].seconds;
    let lead = |group: &[&Timing]| group[1].seconds - group[0].seconds;

    // A rank that is there twice is another job's too, or is scraped twice.
    let is_whole = |group: &[&Timing]| {
        group.len() == ranks && group.iter().map(|it| it.rank()).collect::<BTreeSet<_>>().len() == ranks
    };
    let judged = alike.values().filter(|group| SYMMETRIC.contains(&&*group[0].collective) && is_whole(group));
    let group = judged.max_by(|a, b| lead(a).total_cmp(&lead(b)))?;
    let (suspect, delay) = (group[0], lead(group));
    let stands_out =
        delay >= LEAST_SECONDS.max(LEAST_SHARE * median(group)).max(median(group) - group[1].seconds);
    // Behind a slow link, a rank is the last to leave one operation, and so comes late to the next.
    let was_held_up = alike.values().any(|other| {
        other
            .iter()
            .any(|timing| timing.rank() == suspect.rank() && timing.seconds - median(other) > delay / 2.0)
    });
    (stands_out && !was_held_up).then(|| Lateness {
        host: suspect.host.clone(),
        gpu: suspect.gpu.clone(),
        operation: format!("{} of {}", suspect.collective, suspect.size),
        seconds: [suspect.seconds, group[1].seconds],
    })
}
