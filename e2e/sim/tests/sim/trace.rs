//! A job's records, and arithmetic on them that owes nothing to the product's.

use std::collections::HashMap;

use ncclscope_journal::{Chunk, Record};
use ncclscope_sim::collect::{Entry, Event, Job};
use ncclscope_sim::scenario::{Course, Defect, Fault, Scenario};
use ncclscope_sim::{Nanos, World};

pub(crate) fn entries(scenario: &Scenario, until: Nanos) -> Vec<Entry> {
    let mut entries = Vec::new();
    World::new(scenario).run_until(until, &mut entries);
    entries
}

pub(crate) fn with(scenario: Scenario, defect: Defect) -> Scenario {
    Scenario { faults: vec![Fault { defect, from: 0, course: Course::Lasts }], ..scenario }
}

/// One step, from both ends.
pub(crate) struct Transfer {
    /// The pod and process that recorded each end.
    pub from: (usize, usize),
    pub to: (usize, usize),
    pub sent: Chunk,
    pub received: Chunk,
}

pub(crate) fn transfers(scenario: &Scenario, until: Nanos) -> Vec<Transfer> {
    let (mut sends, mut receives) = (Vec::new(), HashMap::new());
    for Entry { pod, process, event } in entries(scenario, until) {
        let Event::Wrote(Record::Chunk(step)) = event else { continue };
        let (origin, route) = (step.connection.origin, step.connection.route);
        let ends = if route.sends { (origin.rank, route.peer) } else { (route.peer, origin.rank) };
        let key = (origin.communicator, ends, route.channel, route.point_to_point, step.ordinal);
        match route.sends {
            true => sends.push((key, (pod, process), step)),
            false => assert!(receives.insert(key, ((pod, process), step)).is_none()),
        }
    }
    let pair =
        |(key, from, sent)| receives.get(&key).map(|&(to, received)| Transfer { from, to, sent, received });
    sends.into_iter().filter_map(pair).collect()
}

/// Bytes over the union of the spans from the later of send and post until arrival, in Mbit/s.
pub(crate) fn two_ended_rate(transfers: &[Transfer], is_chosen: impl Fn(&Transfer) -> bool) -> f64 {
    let chosen = || transfers.iter().filter(|transfer| is_chosen(transfer));
    let mut spans: Vec<_> =
        chosen().map(|it| (it.sent.began.max(it.received.began), it.received.ended)).collect();
    spans.sort_unstable();
    let (mut busy, mut covered) = (0, 0);
    for (from, to) in spans {
        busy += (to - from.max(covered)).max(0);
        covered = covered.max(to);
    }
    chosen().map(|it| f64::from(it.sent.bytes)).sum::<f64>() * 8e3 / busy as f64
}

pub(crate) fn link_rate(transfers: &[Transfer], from: usize, to: usize) -> f64 {
    two_ended_rate(transfers, |it| (it.from.0, it.to.0) == (from, to))
}

#[track_caller]
pub(crate) fn assert_near(figure: f64, expected: f64, tolerance: f64) {
    assert!(
        (figure / expected - 1.0).abs() <= tolerance,
        "{figure:.0} is not within {tolerance} of {expected}"
    );
}
