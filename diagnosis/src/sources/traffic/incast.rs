//! What receivers say of the competing traffic that each flow had, kept until its sender's samples of that time come.

use ncclscope_protocol::observation::{CommId, Inflow, QuietTime};
use ncclscope_protocol::timing::{LOST_TO_INCAST, is_same_pace};
use rustc_hash::FxHashMap;

use super::excuses::Quiet;
use super::state::LinkReading;
use crate::agents::AgentId;
use crate::roster::RankId;
use crate::{MILLISECOND, Nanos, SECOND};

/// An agent reports on a moment at most this much later.
pub(super) const REPORTED_WITHIN: Nanos = 400 * MILLISECOND;
pub(super) const KEPT_FOR: Nanos = 3 * SECOND;

/// A receiver, and where data comes from. Under PXN one link carries that of all the ranks of a pod.
pub(super) type Flow = (RankId, CommId, AgentId);

/// With when each report came.
#[derive(Default)]
pub(super) struct Incast(FxHashMap<Flow, Vec<(Nanos, Inflow)>>);

impl Incast {
    pub(super) fn take(&mut self, flow: Flow, inflow: Inflow, now: Nanos) {
        let reports = self.0.entry(flow).or_default();
        match reports.last_mut() {
            Some((at, known)) if *at >= now => *known = std::cmp::max_by_key(*known, inflow, incast_of),
            _ => reports.push((now, inflow)),
        }
    }

    pub(super) fn expire(&mut self, now: Nanos) {
        self.0.retain(|_, reports| {
            reports.retain(|&(at, _)| now - at < KEPT_FOR);
            !reports.is_empty()
        });
    }

    /// The most crowded of the reports that can be about this time.
    pub(super) fn around(&self, flow: Flow, time: Nanos) -> Option<Inflow> {
        let reports = self.0.get(&flow)?;
        let [first, last] =
            [time, time + REPORTED_WITHIN].map(|time| reports.partition_point(|it| it.0 < time));
        let about = reports[first..].iter().take(last - first + 1).map(|&(_, inflow)| inflow);
        about.max_by_key(incast_of)
    }
}

fn incast_of(inflow: &Inflow) -> (Option<u32>, u32) {
    (inflow.competing_percent, inflow.incast_rate)
}

/// Completes a sender's sample of a link, of whose traffic the flow is `flow_share`.
pub(super) fn add_to(reading: &mut LinkReading, inflow: Inflow, flow_share: f64) {
    let sample = &mut reading.sample;
    let Some(percent) = inflow.competing_percent else {
        sample.receiver_at_most = sample.at_most.max(f64::from(inflow.incast_rate) * 1e6);
        sample.incast_at_most = sample.incast_at_most.max(sample.receiver_at_most);
        return;
    };
    let own = sample.at_most;
    let others = |percent: u32| own * (flow_share * (1.0 + f64::from(percent) / 100.0) - 1.0).max(0.0);
    sample.receiver_at_most = own + others(percent);
    reading.competing_at_sender = (sample.incast_at_most - own).max(0.0);
    let kept_pace =
        |it: &QuietTime| sample.is_steady && is_same_pace(f64::from(it.megabits) * 1e6, own * flow_share);
    reading.quiet = inflow.quiet.filter(kept_pace).map(|it| Quiet {
        share: f64::from(it.percent) / 100.0,
        competing: others(it.competing_percent) * LOST_TO_INCAST,
    });
    if others(percent) > 0.1 * own {
        // Neither end knows whether the other's NIC was shared at the same time as its own, or by turns.
        let is_overtaken = sample.incast_at_most < sample.sender_at_most;
        let at_sender = if is_overtaken { own } else { own * sample.nic_at_least / sample.rate.max(1.0) };
        sample.incast_at_most = at_sender.max(sample.incast_at_most) + others(percent) * LOST_TO_INCAST;
    }
    sample.incast_at_most = sample.incast_at_most.max(sample.receiver_at_most);
}
