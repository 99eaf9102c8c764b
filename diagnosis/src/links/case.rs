//! The case against one link and its two NICs, as its samples build it up and take it down.

use ncclscope_model::timing::Sample;

use super::evidence::{Evidence, WEIGHT_OF_A_ROUND};
use super::reference::{Class, Latest, Reference};
use super::votes::{Marks, at_most, votes, vouches};
use crate::{Nanos, Settings};

/// Small steps are noisy, and count as slow only this much further down.
const SMALL_STEP_LENIENCE: f64 = 0.5;
/// Suspicion is dropped if the standard falls below this share of the one that raised it.
const STANDARD_HOLDS_TO: f64 = 0.85;
/// How many rounds in a row without suspicion show that a link is well.
const SOUND_ROUNDS: u32 = 6;
/// A job may send on a link only once in a training step. Then each sample is a moment of its own.
const WEIGHT_OF_A_LONE_SAMPLE: f64 = 3.0;

pub(super) struct Reading {
    pub(super) sample: Sample,
    /// How many samples it stands for.
    pub(super) weight: f64,
    pub(super) class: Option<Class>,
    /// Whether the sender timed it, and the receiver has not said who else sent to it meanwhile.
    pub(super) lacks_receiver: bool,
}

impl Reading {
    pub(super) fn of(sample: Sample) -> Self {
        Self { sample, weight: 1.0, class: None, lacks_receiver: false }
    }
}

#[derive(Default)]
pub(super) struct Case {
    /// That the link is slow while neither of its NICs is busy.
    pub(super) itself: Evidence,
    /// That the sender's NIC never gets up to speed, although it is not always waiting for others.
    pub(super) sender: Evidence,
    /// Likewise for the receiver's.
    pub(super) receiver: Evidence,
    pub(super) weighed_at: Option<Nanos>,
    pub(super) slow_at: Option<Nanos>,
    pub(super) shortfall: Option<Box<Shortfall>>,
    /// Whether a slow sample went unweighed for want of the receiver's word.
    pub(super) awaits_receiver: bool,
    /// When it last proved that its sender's NIC is up to speed, and its receiver's.
    vouched_at: [Option<Nanos>; 2],
    sound_rounds: u32,
}

/// What was measured while a link was slow.
pub(super) struct Shortfall {
    pub(super) reference: Reference,
    pub(super) rate: Latest<48>,
    /// What the sender's NIC carried meanwhile, and the receiver's.
    pub(super) nic_rates: [Latest<48>; 2],
}

impl Case {
    /// Takes one round's samples, and what each class of them is held to.
    pub(super) fn weigh(
        &mut self,
        readings: &[Reading],
        references: &[(Class, Reference)],
        settings: &Settings,
    ) {
        let Some(standard) = references.iter().map(|(_, reference)| reference.rate).reduce(f64::max) else {
            return;
        };
        if self.shortfall.as_ref().is_some_and(|before| standard < before.reference.rate * STANDARD_HOLDS_TO)
        {
            self.all_evidence_mut().into_iter().for_each(Evidence::drop_suspicion);
        }
        let scale = WEIGHT_OF_A_ROUND / readings.iter().map(|reading| reading.weight).sum::<f64>();
        self.awaits_receiver = false;
        for reading in readings {
            if let Some(&(class, reference)) =
                references.iter().find(|(class, _)| Some(*class) == reading.class)
            {
                let lenience = if class.is_small { SMALL_STEP_LENIENCE } else { 1.0 };
                let threshold = reference.rate * f64::from(settings.slow_below_percent) / 100.0 * lenience;
                self.weigh_one(reading, scale, (reference, threshold), settings);
            }
        }
        self.sound_rounds = if self.is_suspect() { 0 } else { self.sound_rounds.saturating_add(1) };
    }

    fn weigh_one(
        &mut self,
        reading: &Reading,
        scale: f64,
        (reference, threshold): (Reference, f64),
        settings: &Settings,
    ) {
        let sample = &reading.sample;
        let is_slow = at_most(sample) < threshold;
        let is_like_other_bursts =
            reference.in_bursts.is_none_or(|rate| at_most(sample) >= threshold * rate / reference.rate);
        if is_slow && !sample.is_sustained && is_like_other_bursts {
            return;
        }
        if is_slow && reading.lacks_receiver {
            self.awaits_receiver = true;
            return;
        }
        for (vouched_at, _) in self.vouched_at.iter_mut().zip(vouches(sample, threshold)).filter(|it| it.1) {
            *vouched_at = Some(sample.began);
        }
        let weight = reading.weight
            * scale.min(if is_slow && !sample.is_even { 1.0 } else { WEIGHT_OF_A_LONE_SAMPLE });
        let ceiling = self.shortfall.as_ref().and_then(|shortfall| shortfall.rate.quantile(0.75));
        let nic_ceilings = [0, 1].map(|end| self.shortfall.as_ref()?.nic_rates[end].quantile(0.75));
        for (evidence, vote) in
            self.all_evidence_mut().into_iter().zip(votes(sample, Marks { threshold, ceiling, nic_ceilings }))
        {
            evidence.add(vote, weight, (sample.began, sample.ended), settings);
        }
        self.weighed_at = Some(sample.ended);
        if is_slow {
            self.slow_at = Some(sample.ended);
            self.note_shortfall(sample, reference);
        } else if self.all_evidence().into_iter().all(Evidence::is_blank) {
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
            rates.push(sample.rate * at_most / sample.at_most.max(1.0));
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

    /// Whether it shows the NIC at one end to have been up to speed since that time.
    pub(super) fn vouches(&self, for_sender: bool, since: Nanos) -> bool {
        !self.is_suspect() && self.vouched_at[usize::from(!for_sender)].is_some_and(|at| at > since)
    }

    pub(super) fn is_seen_well(&self) -> bool {
        self.sound_rounds >= SOUND_ROUNDS
    }
}
