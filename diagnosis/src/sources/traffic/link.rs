//! One direction between two ports: its samples, its history, and the evidence against it.

use ncclscope_model::Baselines;
use ncclscope_protocol::observation::{Lines, Member, Outflow};
use ncclscope_protocol::silence::MIN_STALL;
use ncclscope_protocol::timing::{Fit, Latency, Sample, Sampler, quantile};

use super::grade::tells_a_rate;
use super::incast::Incast;
use super::rate_samples::RateSamples;
use super::reference::{Class, Latest, RateHistory, Reference};
use super::state::{LinkReading, LinkState};
use crate::agents::{AgentId, Agents};
use crate::hold_ups::HoldUps;
use crate::roster::{Ports, RankId, Roster};
use crate::settings::Settings;
use crate::{Nanos, SECOND};

/// In each round.
const PEAK_FADES_TO: f64 = 0.99;
/// Even a sustained sample can make a NIC seem this much faster than it negotiated. Beyond that, a guess at its NICs
/// has missed some.
const FLATTERED_BY: f64 = 1.3;
/// In bits a second: eight of the fastest NICs. More comes of times that were stamped late, all at once.
const MAX_PLAUSIBLE_RATE: f64 = 6.4e12;
const UNCLEAR_AFTER_ROUNDS: u32 = 10;
const MAX_FLOWS: usize = 256;
/// A hold-up is told only once it is over, which may be after its samples have come. So earlier ones stand in for it.
const HOLD_UPS_RECUR_WITHIN: Nanos = 10 * SECOND;
/// Of the link's rate. A sample has about 25 ms on the wire at most, and a stall adds six times that.
const MAX_SHARE_OF_A_STALLED_SAMPLE: f64 = 0.15;

#[derive(Default)]
pub(super) struct Link {
    /// Ranks that lately sent and received on it.
    pub(super) ends: (RankId, RankId),
    pub(super) bytes: u64,
    pub(super) active_at: Nanos,
    pub(super) state: LinkState,
    /// Where it takes both ends to time it.
    pub(super) joint: Option<Box<Joint>>,
    /// Where its sender does.
    rate_samples: Option<RateSamples>,
    senders_lines: Lines,
    /// Each sending rank's bytes to each peer, as last counted.
    counted: Vec<((RankId, Member), u64)>,
    /// This round's samples.
    readings: Vec<LinkReading>,
    pub(super) histories: Vec<RateHistory>,
    pub(super) rates: Latest<9>,
    /// The highest that it was last held to.
    pub(super) standard: Option<f64>,
    /// The most that it has lately proved its NICs to carry.
    peak: f64,
    /// In a row, in which a thread that did not run may have spoilt every sample.
    held_up_rounds: u32,
}

/// What the collector keeps to time a link itself.
#[derive(Default)]
pub(super) struct Joint {
    pub(super) sampler: Sampler,
    pub(super) latency: Latency,
    pub(super) fit: Fit,
    /// How far the two clocks may be off, and the fit's latency with them.
    pub(super) uncertainty: Nanos,
}

impl Link {
    pub(super) fn new(sender: RankId, receiver: RankId) -> Box<Self> {
        // A job can have very many links, and most need one of each.
        let (counted, histories) = (Vec::with_capacity(1), Vec::with_capacity(1));
        Box::new(Self { ends: (sender, receiver), counted, histories, ..Self::default() })
    }

    pub(super) fn count(&mut self, sender: RankId, outflow: &Outflow, now: Nanos) {
        let (flow, has_room) = ((sender, outflow.peer), self.counted.len() < MAX_FLOWS);
        let before = match self.counted.iter_mut().find(|(known, _)| *known == flow) {
            Some((_, bytes)) => std::mem::replace(bytes, outflow.bytes),
            None if has_room => {
                self.counted.push((flow, outflow.bytes));
                0
            }
            None => outflow.bytes,
        };
        self.bytes = self.bytes.saturating_add(outflow.bytes.saturating_sub(before));
        self.active_at = now;
    }

    pub(super) fn forget_departed(&mut self, roster: &Roster) {
        self.counted.retain(|((_, peer), _)| roster.communicator(peer.communicator).is_some());
    }

    pub(super) fn take_sample(&mut self, sample: Sample) {
        self.active_at = self.active_at.max(sample.ended);
        self.readings.push(LinkReading::of(sample));
    }

    pub(super) fn take_rate_samples(&mut self, ends: (RankId, RankId), outflow: Outflow, now: Nanos) {
        self.senders_lines = outflow.lines.unwrap_or(self.senders_lines);
        if !outflow.rate_samples.is_empty() {
            (self.ends, self.rate_samples) =
                (ends, Some(RateSamples::after(self.rate_samples.take(), ends, outflow, now)));
        }
    }

    /// Forgets all that its sender's timing said.
    pub(super) fn stop_trusting_sender(&mut self) {
        if self.is_sender_timed() {
            let counted = std::mem::take(&mut self.counted);
            *self = Self {
                ends: self.ends,
                bytes: self.bytes,
                active_at: self.active_at,
                counted,
                ..Self::default()
            };
        }
    }

    /// Adds the receiver's view to the rate samples whose time it has reported on.
    pub(super) fn add_receivers_view(&mut self, incast: &Incast, agents: &Agents, now: Nanos) {
        let Some(rate_samples) = &mut self.rate_samples else { return };
        let heard_at = agents.get(self.ends.1.agent).and_then(|agent| agent.heard_at).unwrap_or(Nanos::MIN);
        self.readings.extend(rate_samples.due(incast, heard_at, now));
    }

    /// Excuses the samples that a thread at either end may have spoilt by not running. Those are never sustained.
    pub(super) fn excuse_hold_ups(&mut self, hold_ups: &HoldUps) {
        let agents = self.agents();
        let stalled_below = self.standard.unwrap_or(f64::MAX) * MAX_SHARE_OF_A_STALLED_SAMPLE;
        let may_have_stalled =
            |it: &&mut LinkReading| !it.sample.is_sustained && it.sample.rate < stalled_below;
        let mut excused = 0;
        for LinkReading { sample, .. } in self.readings.iter_mut().filter(may_have_stalled) {
            let span = sample.began - HOLD_UPS_RECUR_WITHIN..Nanos::MAX;
            if agents.iter().any(|&agent| hold_ups.longest(agent, &span) >= MIN_STALL) {
                (sample.excused_at_most, excused) = (f64::MAX, excused + 1);
            }
        }
        if !self.readings.is_empty() {
            self.held_up_rounds =
                if excused == self.readings.len() { self.held_up_rounds.saturating_add(1) } else { 0 };
        }
    }

    /// Whether it has long been so slow that only a held-up thread excuses it, which is no sign of health.
    pub(super) fn is_unclear(&self) -> bool {
        self.held_up_rounds >= UNCLEAR_AFTER_ROUNDS
    }

    /// Learns from this round's samples what the link can do.
    pub(super) fn learn(&mut self, roster: &Roster, (from, to): Ports, inherited: &Baselines) {
        let Some((from, to)) = roster.port(from).zip(roster.port(to)).filter(|_| !self.readings.is_empty())
        else {
            return;
        };
        let (hardware, are_ends_alike) = Class::hardware(from, to);
        let negotiated = from.hardware.negotiated_gigabits().max(to.hardware.negotiated_gigabits());
        let negotiated =
            negotiated.filter(|_| from.hardware.uses_rdma).map(|gigabits| f64::from(gigabits) * 1e9);
        self.readings.retain(|reading| reading.sample.nic_at_least <= MAX_PLAUSIBLE_RATE);
        let is_rate_known = from.hardware.is_infiniband_or_roce() && !from.hardware.are_nics_guessed;
        let assured = [from, to].into_iter().filter_map(|port| port.hardware.assured_gigabits).min();
        let of_slower_end = from.hardware.negotiated_gigabits().min(to.hardware.negotiated_gigabits());
        let of_slower_end = of_slower_end.filter(|_| is_rate_known && !to.hardware.are_nics_guessed);
        self.readings.sort_by_key(|reading| reading.sample.ended);
        for reading in &mut self.readings {
            if let Some(gigabits) = of_slower_end {
                // Chunks that overlap on several queue pairs can seem faster than any wire.
                reading.sample.rate = reading.sample.rate.min(f64::from(gigabits) * 1e9);
            }
            // One rank has another number in each communicator.
            reading.sample.senders = reading.sample.senders.min(from.ranks);
            reading.class = Class::of(&reading.sample, hardware);
            let is_limit = |most: &f64| {
                is_rate_known
                    || !reading.sample.is_sustained
                    || reading.sample.nic_at_least < most * FLATTERED_BY
            };
            if let Some(most) = negotiated.filter(is_limit) {
                reading.sample.nic_at_least = reading.sample.nic_at_least.min(most);
            }
            if let Some(gigabits) = assured {
                // What it gets while its neighbours are idle is no standard.
                reading.sample.nic_at_least = reading.sample.nic_at_least.min(f64::from(gigabits) * 1e9);
            }
            if !are_ends_alike {
                // What the faster NIC carries is no standard for a link that the slower one bounds.
                reading.sample.nic_at_least = reading.sample.nic_at_least.min(reading.sample.rate);
            }
            if let Some(class) =
                reading.class.filter(|&class| self.histories.iter().all(|known| known.class != class))
            {
                self.histories.push(RateHistory::new(class, inherited.rate(&from.place, &to.place)));
            }
        }
        let is_suspect = self.state.is_suspect();
        for history in &mut self.histories {
            let class = Some(history.class);
            let own = self.readings.iter().filter(|reading| reading.class == class);
            history.learn(own.map(|reading| &reading.sample), is_suspect);
        }
        let samples = self.readings.iter().filter(|reading| reading.class.is_some()).map(|it| it.sample);
        let telling = samples.filter(tells_a_rate);
        // Buffers and shapers let a short burst through faster than the wire could go on.
        let limit = |sample: &Sample| self.standard.filter(|_| !sample.is_sustained).unwrap_or(f64::MAX);
        let mut rates: Vec<_> = telling.map(|sample| sample.rate.min(limit(&sample))).collect();
        quantile(&mut rates, 0.5).into_iter().for_each(|rate| self.rates.push(rate));
    }

    /// Turns this round's samples into evidence.
    pub(super) fn weigh(&mut self, settings: &Settings, held_to: impl Fn(&RateHistory) -> Option<Reference>) {
        let readings = std::mem::take(&mut self.readings);
        if readings.is_empty() {
            return;
        }
        let references: Vec<_> =
            self.histories.iter().filter_map(|of| Some((of.class, held_to(of)?))).collect();
        let assumed_rate = self.max_rate().filter(|_| !self.is_sender_timed());
        self.standard =
            references.iter().map(|(_, reference)| reference.rate).reduce(f64::max).or(self.standard);
        self.peak =
            readings.iter().map(|it| it.sample.nic_at_least).fold(self.peak * PEAK_FADES_TO, f64::max);
        // Two ends' clocks were aligned by a wire of that rate, so no chunk can have seemed much quicker.
        if assumed_rate.is_none_or(|rate| Some(rate) >= self.standard) {
            self.state.weigh(&readings, &references, settings);
        }
    }

    /// With how far their latencies may be off.
    pub(super) fn lines(&self) -> (Lines, Nanos) {
        match self.joint.as_ref().filter(|_| !self.is_sender_timed()) {
            Some(joint) => (joint.fit.lines(), joint.uncertainty),
            None => (self.senders_lines, 0),
        }
    }

    /// Bytes and seconds, of the chunks whose times the clocks' uncertainty does not swamp.
    pub(super) fn fastest_by_size(&self) -> Vec<(u32, f64)> {
        let Some(joint) = self.joint.as_ref().filter(|_| !self.is_sender_timed()) else { return Vec::new() };
        let sure =
            joint.fit.fastest().iter().filter(|&&(_, nanos)| Nanos::from(nanos) > 2 * joint.uncertainty);
        sure.map(|&(bytes, nanos)| (bytes, ncclscope_model::words::rounded(nanos.into()) as f64 / 1e9))
            .collect()
    }

    pub(super) fn agents(&self) -> [AgentId; 2] {
        [self.ends.0.agent, self.ends.1.agent]
    }

    /// Whether it needs a look in the next round, even if no new sample comes.
    pub(super) fn is_active(&self) -> bool {
        let has_samples = self.rate_samples.as_ref().is_some_and(RateSamples::are_waiting);
        has_samples || self.state.awaits_receiver || self.state.is_suspect()
    }

    pub(super) fn is_sender_timed(&self) -> bool {
        self.rate_samples.is_some()
    }

    /// A rate that its wire is unlikely to exceed. What even that would not explain is latency.
    pub(super) fn max_rate(&self) -> Option<f64> {
        self.standard.map(|standard| standard.max(self.peak) * 1.1)
    }

    pub(super) fn baseline(&self) -> Option<f64> {
        self.histories.iter().filter_map(RateHistory::own_standard).reduce(f64::min)
    }

    /// Which agents should report on which peers, however many links they have.
    pub(super) fn wanted_watched(&self) -> impl Iterator<Item = (AgentId, Member)> {
        let sender_timed =
            self.rate_samples.iter().filter(|_| self.state.awaits_receiver || self.state.is_suspect());
        sender_timed.flat_map(|sender_timed| {
            [(self.ends.0.agent, sender_timed.peer), (self.ends.1.agent, sender_timed.origin)]
        })
    }
}
