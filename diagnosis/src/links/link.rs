//! One direction between two ports: its samples, its history, and the evidence against it.

use ncclscope_model::observation::{Member, Outflow, Pace};
use ncclscope_model::timing::{LARGE_STEP_BYTES, Sample, Sampler, quantile};

use super::Ports;
use super::evidence::{Evidence, WEIGHT_OF_A_ROUND};
use super::reference::{Class, History, Latest, Reference};
use super::votes::{at_most, votes};
use crate::agents::AgentId;
use crate::roster::{RankId, Roster};
use crate::{MILLISECOND, Nanos, Settings};

/// Small steps are noisy, and count as slow only this much further down.
const SMALL_STEP_LENIENCE: f64 = 0.5;
/// Suspicion is dropped if the standard falls below this share of the one that raised it.
const STANDARD_HOLDS_TO: f64 = 0.85;
const MOST_PACES: usize = 64;
const MOST_FLOWS: usize = 256;

pub(super) struct Link {
    /// Ranks that lately sent and received on it.
    pub(super) ends: (RankId, RankId),
    pub(super) bytes: u64,
    pub(super) active_at: Nanos,
    pub(super) sampler: Sampler,
    /// That the link is slow while neither of its NICs is busy.
    pub(super) itself: Evidence,
    /// That the sender's NIC never gets up to speed, although it is not always waiting for others.
    pub(super) sender: Evidence,
    /// Likewise for the receiver's.
    pub(super) receiver: Evidence,
    pub(super) weighed_at: Option<Nanos>,
    /// What was measured while it was slow.
    pub(super) shortfall: Option<Box<Shortfall>>,
    /// Each sending rank's bytes to each peer, as last counted.
    counted: Vec<((RankId, Member), u64)>,
    gated: Option<Gated>,
    /// This round's samples.
    readings: Vec<Reading>,
    histories: Vec<History>,
    rates: Latest<9>,
}

pub(super) struct Shortfall {
    pub(super) reference: Reference,
    pub(super) rate: Latest<48>,
    /// What the sender's NIC carried meanwhile, and the receiver's.
    pub(super) nic_rates: [Latest<48>; 2],
}

/// A link that its sender times alone.
struct Gated {
    peer: Member,
    origin: Member,
    /// The receiver has yet to say whether other senders explain a slow sample.
    awaits_receiver: bool,
}

struct Reading {
    sample: Sample,
    weight: f64,
    class: Option<Class>,
    /// For a pace, whose flow it is at the receiver, until the receiver's view has been added.
    lacks_receiver: Option<(RankId, Member)>,
}

impl Link {
    pub(super) fn new(sender: RankId, receiver: RankId) -> Self {
        Self {
            ends: (sender, receiver),
            bytes: 0,
            active_at: 0,
            sampler: Sampler::default(),
            itself: Evidence::default(),
            sender: Evidence::default(),
            receiver: Evidence::default(),
            weighed_at: None,
            shortfall: None,
            counted: Vec::new(),
            gated: None,
            readings: Vec::new(),
            histories: Vec::new(),
            rates: Latest::default(),
        }
    }

    pub(super) fn count(&mut self, sender: RankId, outflow: &Outflow, now: Nanos) {
        let (flow, has_room) = ((sender, outflow.peer), self.counted.len() < MOST_FLOWS);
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
        self.readings.push(Reading { sample, weight: 1.0, class: None, lacks_receiver: None });
    }

    pub(super) fn take_paces(
        &mut self,
        ends: (RankId, RankId),
        Outflow { peer, origin, paces, .. }: Outflow,
        now: Nanos,
    ) {
        let origin = Member { rank: origin, ..peer };
        let awaits_receiver = self.gated.as_ref().is_some_and(|gated| gated.awaits_receiver);
        (self.ends, self.gated) = (ends, Some(Gated { peer, origin, awaits_receiver }));
        let room = MOST_PACES.saturating_sub(self.readings.len());
        self.readings.extend(paces.into_iter().take(room).map(|pace| Reading {
            sample: sample_of(pace, now),
            weight: pace.weight.into(),
            class: None,
            lacks_receiver: Some((ends.1, origin)),
        }));
    }

    /// Forgets all that its sender's timing said.
    pub(super) fn stop_trusting_sender(&mut self) {
        if self.gated.is_some() {
            let counted = std::mem::take(&mut self.counted);
            *self = Self {
                bytes: self.bytes,
                active_at: self.active_at,
                counted,
                ..Self::new(self.ends.0, self.ends.1)
            };
        }
    }

    /// Completes this round's samples, and learns from them what the link can do.
    pub(super) fn learn(
        &mut self,
        roster: &Roster,
        (from, to): Ports,
        crowding: impl Fn(RankId, Member) -> Option<f64>,
    ) {
        let Some((from, to)) = roster.port(from).zip(roster.port(to)).filter(|_| !self.readings.is_empty())
        else {
            return;
        };
        let (hardware, are_ends_alike) = Class::hardware(from, to);
        self.readings.sort_by_key(|reading| reading.sample.ended);
        for reading in &mut self.readings {
            reading.class = Class::of(&reading.sample, hardware);
            if !are_ends_alike {
                // What the faster NIC carries is no standard for a link that the slower one bounds.
                reading.sample.nic_at_least = reading.sample.nic_at_least.min(reading.sample.rate);
            }
            if let Some(crowded) =
                reading.lacks_receiver.and_then(|(receiver, origin)| crowding(receiver, origin))
            {
                reading.sample.receiver_at_most = reading.sample.receiver_at_most.max(crowded);
                reading.lacks_receiver = None;
            }
            if let Some(class) =
                reading.class.filter(|&class| self.histories.iter().all(|known| known.class != class))
            {
                self.histories.push(History::new(class));
            }
        }
        let is_suspect = self.is_suspect();
        for history in &mut self.histories {
            let class = Some(history.class);
            history.learn(
                self.readings.iter().filter(|reading| reading.class == class).map(|reading| &reading.sample),
                is_suspect,
            );
        }
        let classed = self.readings.iter().filter(|reading| reading.class.is_some());
        let mut rates: Vec<_> = classed.map(|reading| reading.sample.rate).collect();
        quantile(&mut rates, 0.5).into_iter().for_each(|rate| self.rates.push(rate));
    }

    /// Turns this round's samples into evidence.
    pub(super) fn weigh(
        &mut self,
        settings: &Settings,
        reference_for: impl Fn(&History) -> Option<Reference>,
    ) {
        let readings = std::mem::take(&mut self.readings);
        if readings.is_empty() {
            return;
        }
        let references: Vec<_> =
            self.histories.iter().filter_map(|of| Some((of.class, reference_for(of)?))).collect();
        let scale = (WEIGHT_OF_A_ROUND / readings.iter().map(|reading| reading.weight).sum::<f64>()).min(1.0);
        let standard = references.iter().map(|(_, reference)| reference.rate).reduce(f64::max);
        let held_to = self.shortfall.as_ref().map(|shortfall| shortfall.reference.rate);
        if standard.zip(held_to).is_some_and(|(now, before)| now < before * STANDARD_HOLDS_TO) {
            self.all_evidence_mut().into_iter().for_each(Evidence::drop_suspicion);
        }
        let mut awaits_receiver = false;
        for Reading { sample, weight, class, lacks_receiver } in readings {
            let Some(&(class, reference)) = references.iter().find(|(known, _)| Some(*known) == class) else {
                continue;
            };
            let lenience = if class.is_small { SMALL_STEP_LENIENCE } else { 1.0 };
            let threshold = reference.rate * f64::from(settings.slow_below_percent) / 100.0 * lenience;
            let is_slow = at_most(&sample) < threshold;
            let is_like_other_bursts =
                reference.in_bursts.is_none_or(|rate| at_most(&sample) >= threshold * rate / reference.rate);
            if is_slow && !sample.is_sustained && is_like_other_bursts {
                continue;
            }
            if is_slow && lacks_receiver.is_some() {
                awaits_receiver = true;
                continue;
            }
            for (evidence, vote) in
                self.all_evidence_mut().into_iter().zip(votes(&sample, threshold, is_slow))
            {
                evidence.add(vote, weight * scale, (sample.began, sample.ended), settings);
            }
            self.weighed_at = Some(sample.ended);
            if is_slow {
                self.note_shortfall(&sample, reference);
            }
        }
        self.gated.iter_mut().for_each(|gated| gated.awaits_receiver = awaits_receiver);
        if !self.is_suspect() {
            self.shortfall = None;
        }
    }

    fn note_shortfall(&mut self, sample: &Sample, reference: Reference) {
        let fresh =
            || Box::new(Shortfall { reference, rate: Latest::default(), nic_rates: Default::default() });
        let shortfall = self.shortfall.get_or_insert_with(fresh);
        shortfall.reference = reference;
        shortfall.rate.push(sample.rate);
        for (rates, at_most) in
            shortfall.nic_rates.iter_mut().zip([sample.sender_at_most, sample.receiver_at_most])
        {
            rates.push(at_most.min(sample.nic_at_least.max(sample.rate)));
        }
    }

    /// In the order of `votes`.
    fn all_evidence(&self) -> [&Evidence; 3] {
        [&self.itself, &self.sender, &self.receiver]
    }

    fn all_evidence_mut(&mut self) -> [&mut Evidence; 3] {
        [&mut self.itself, &mut self.sender, &mut self.receiver]
    }

    pub(super) fn is_suspect(&self) -> bool {
        self.all_evidence().into_iter().any(|evidence| evidence.suspect_since().is_some())
    }

    pub(super) fn is_confirmed(&self) -> bool {
        self.all_evidence().into_iter().any(Evidence::is_confirmed)
    }

    /// When a confirmed fault ended, told once.
    pub(super) fn take_end(&mut self) -> Option<Nanos> {
        self.all_evidence_mut().into_iter().filter_map(Evidence::take_end).max()
    }

    pub(super) fn is_gated(&self) -> bool {
        self.gated.is_some()
    }

    pub(super) fn rate(&self) -> Option<f64> {
        self.rates.median()
    }

    pub(super) fn histories(&self) -> &[History] {
        &self.histories
    }

    /// Which agents should report on which peers, however many links they have.
    pub(super) fn wanted_watched(&self) -> impl Iterator<Item = (AgentId, Member)> {
        let gated = self.gated.iter().filter(|gated| gated.awaits_receiver || self.is_suspect());
        gated.flat_map(|gated| [(self.ends.0.agent, gated.peer), (self.ends.1.agent, gated.origin)])
    }
}

fn sample_of(pace: Pace, replied_at: Nanos) -> Sample {
    let (bits, ended) =
        (|megabits: u32| f64::from(megabits) * 1e6, replied_at - Nanos::from(pace.age_millis) * MILLISECOND);
    Sample {
        began: ended,
        ended,
        rate: bits(pace.rate),
        nic_at_least: bits(pace.nic_at_least),
        sender_at_most: bits(pace.nic_at_most),
        // The same allowance for latency as the sender's NIC got.
        receiver_at_most: bits(pace.rate) * bits(pace.nic_at_most) / bits(pace.nic_at_least.max(1)),
        opposed_at_most: 0.0,
        is_sustained: pace.is_sustained,
        step_bytes: LARGE_STEP_BYTES,
        senders: 1,
    }
}
