//! How suspect one link and its two NICs are, by its samples so far.

use ncclscope_model::evidence::{Confidence, Path, PathEnd, Shortfall, Suspicion};
use ncclscope_protocol::timing::Sample;

use super::cusum::{Detector, WEIGHT_OF_A_ROUND};
use super::excuses::{Excuses, Quiet};
use super::grade::{GradeLimits, at_most, grades, link_at_most, proves_healthy, tells_a_rate};
use super::reference::{ALONE_WITHIN, Class, Latest, Reference};
use crate::job::JobContext;
use crate::roster::Port;
use crate::settings::Settings;
use crate::{Nanos, SECOND};

/// How long a link's last samples speak for or against a cause.
const COUNTS_FOR: Nanos = 30 * SECOND;
/// And how long, if it has looked slow at one moment only.
const DOUBT_COUNTS_FOR: Nanos = 4 * SECOND;

/// Small chunks are noisy, and count as slow only this much further down.
const SMALL_CHUNK_LENIENCE: f64 = 0.5;
/// Suspicion is dropped if the standard falls below this share of the one that raised it.
const STANDARD_HOLDS_TO: f64 = 0.85;
/// How many rounds in a row without suspicion show that a link is well.
const HEALTHY_ROUNDS: u32 = 6;
/// A job may send on a link only once in a training step. Then each sample is a moment of its own.
const WEIGHT_OF_A_LONE_SAMPLE: f64 = 3.0;

pub(super) struct LinkReading {
    pub(super) sample: Sample,
    /// How many samples it stands for.
    pub(super) weight: f64,
    pub(super) class: Option<Class>,
    /// Whether the sender timed it, and the receiver has not said who else sent to it meanwhile.
    pub(super) lacks_receiver: bool,
    /// What the sender's other traffic could account for, in bits a second.
    pub(super) competing_at_sender: f64,
    pub(super) quiet: Option<Quiet>,
}

impl LinkReading {
    pub(super) fn of(sample: Sample) -> Self {
        Self {
            sample,
            weight: 1.0,
            class: None,
            lacks_receiver: false,
            quiet: None,
            competing_at_sender: 0.0,
        }
    }
}

#[derive(Default)]
pub(super) struct LinkState {
    /// In the order of `grades`: that the link is slow while neither of its NICs is busy; that the sender's NIC never
    /// gets up to speed, although it is not always waiting for others; and likewise for the receiver's.
    detectors: [Detector; 3],
    weighed_at: Option<Nanos>,
    slow_at: Option<Nanos>,
    slow_rates: Option<Box<SlowRates>>,
    /// Whether a slow sample went unweighed for want of the receiver's word.
    pub(super) awaits_receiver: bool,
    /// When it last proved that its sender's NIC is up to speed, and its receiver's.
    healthy_at: [Option<Nanos>; 2],
    healthy_rounds: u32,
    excuses: Excuses,
}

/// What was measured while a link was slow.
struct SlowRates {
    reference: Reference,
    rate: Latest<48>,
    /// What the sender's NIC carried meanwhile, and the receiver's.
    nic_rates: [Latest<48>; 2],
    /// The same three for the finding, from all samples that bound them. Those that prove a fault are the lowest.
    typical: [Latest<48>; 3],
}

impl LinkState {
    /// Takes one round's samples, and what each class of them is held to.
    pub(super) fn weigh(
        &mut self,
        readings: &[LinkReading],
        references: &[(Class, Reference)],
        settings: &Settings,
    ) {
        let Some(standard) = references.iter().map(|(_, reference)| reference.rate).reduce(f64::max) else {
            return;
        };
        if self.slow_rates.as_ref().is_some_and(|before| standard < before.reference.rate * STANDARD_HOLDS_TO)
        {
            self.detectors.iter_mut().for_each(Detector::drop_suspicion);
        }
        let scale = WEIGHT_OF_A_ROUND / readings.iter().map(|reading| reading.weight).sum::<f64>();
        self.awaits_receiver = false;
        self.excuses.begin_round(readings);
        for reading in readings {
            if let Some(&(class, reference)) =
                references.iter().find(|(class, _)| Some(*class) == reading.class)
            {
                let lenience = if class.is_small { SMALL_CHUNK_LENIENCE } else { 1.0 };
                let threshold = reference.rate * f64::from(settings.slow_below_percent) / 100.0 * lenience;
                self.weigh_one(reading, scale, (reference, threshold), settings);
            }
        }
        self.healthy_rounds = if self.is_suspect() { 0 } else { self.healthy_rounds.saturating_add(1) };
    }

    fn weigh_one(
        &mut self,
        reading: &LinkReading,
        scale: f64,
        (reference, threshold): (Reference, f64),
        settings: &Settings,
    ) {
        let sample = &self.excuses.apply(reading, threshold);
        let excused = at_most(sample).min(link_at_most(sample));
        let is_slow = excused < threshold;
        let is_like_other_bursts =
            reference.in_bursts.is_none_or(|rate| excused >= threshold * rate / reference.rate);
        if is_slow && !sample.is_sustained && is_like_other_bursts {
            return;
        }
        if is_slow && reading.lacks_receiver {
            self.awaits_receiver = true;
            return;
        }
        for (healthy_at, _) in
            self.healthy_at.iter_mut().zip(proves_healthy(sample, threshold)).filter(|it| it.1)
        {
            *healthy_at = Some(sample.began);
        }
        let weight = reading.weight
            * scale.min(if is_slow && !sample.is_even { 1.0 } else { WEIGHT_OF_A_LONE_SAMPLE });
        let slow_rate = self.slow_rates.as_ref().and_then(|slow_rates| slow_rates.rate.quantile(0.75));
        let slow_nic_rates = [0, 1].map(|end| self.slow_rates.as_ref()?.nic_rates[end].quantile(0.75));
        let limits = GradeLimits { threshold, slow_rate, slow_nic_rates };
        // A sample may span several operations, and a fault may have begun in any of them.
        for (detector, grade) in self.detectors.iter_mut().zip(grades(sample, limits)) {
            detector.add(grade, weight, (sample.began.midpoint(sample.ended), sample.ended), settings);
        }
        self.weighed_at = Some(sample.ended);
        if is_slow {
            self.slow_at = Some(sample.ended);
            self.note_slow_rates(sample, reference);
        } else if self.detectors.iter().all(Detector::is_blank) {
            self.slow_rates = None;
        }
        let is_alone = at_most(sample) <= sample.at_most * ALONE_WITHIN;
        if let Some(slow_rates) = &mut self.slow_rates
            && (is_slow || (is_alone && sample.rate < threshold && tells_a_rate(sample)))
        {
            let [sender, receiver] = nic_rates(sample);
            slow_rates
                .typical
                .iter_mut()
                .zip([sample.rate, sender, receiver])
                .for_each(|(all, it)| all.push(it));
        }
    }

    fn note_slow_rates(&mut self, sample: &Sample, reference: Reference) {
        let fresh = || {
            Box::new(SlowRates {
                reference,
                rate: Latest::default(),
                nic_rates: Default::default(),
                typical: Default::default(),
            })
        };
        let slow_rates = self.slow_rates.get_or_insert_with(fresh);
        slow_rates.reference = reference;
        slow_rates.rate.push(sample.rate);
        slow_rates.nic_rates.iter_mut().zip(nic_rates(sample)).for_each(|(all, it)| all.push(it));
    }

    pub(super) fn is_suspect(&self) -> bool {
        self.detectors.iter().any(|detector| detector.suspect_since().is_some())
    }

    pub(super) fn is_confirmed(&self) -> bool {
        self.detectors.iter().any(Detector::is_confirmed)
    }

    /// When a confirmed fault ended, told once.
    pub(super) fn take_end(&mut self) -> Option<Nanos> {
        self.detectors.iter_mut().filter_map(Detector::take_end).max()
    }

    /// `None` if it was weighed too long ago to speak for or against anything.
    pub(super) fn path(&self, job: &JobContext, now: Nanos, ends: [&Port; 2]) -> Option<Path> {
        let is_newer_than = |age| self.weighed_at.is_some_and(|at| now - at < age);
        if !self.is_confirmed() && !is_newer_than(COUNTS_FOR) {
            return None;
        }
        let suspicion = |detector: &Detector| {
            Some(Suspicion { since: job.time(detector.suspect_since()?), confidence: detector.confidence() })
        };
        let slow_rates = self.slow_rates.as_ref().filter(|_| self.is_suspect());
        let [itself, nics @ ..] = &self.detectors;
        let end = |end: usize| {
            let own = suspicion(&nics[end]);
            let either = suspicion(itself).into_iter().chain(own).reduce(Suspicion::merge);
            PathEnd {
                place: ends[end].place.clone(),
                suspicion: either
                    .filter(|it| it.confidence > Confidence::Possible || is_newer_than(DOUBT_COUNTS_FOR)),
                total_rate: slow_rates.and_then(|rates| rates.typical[1 + end].median()),
                healthy_until: self.healthy_at[end].filter(|_| !self.is_suspect()).map(|at| job.time(at)),
            }
        };
        let shortfall = slow_rates.and_then(|it| {
            let reference = Some((it.reference.rate, it.reference.basis));
            Some(Box::new(Shortfall { rate: Ok(it.typical[0].median()?), reference, test: None }))
        });
        let (suspicion, last_slow_at) = (suspicion(itself), self.slow_at.map(|at| job.time(at)));
        Some(Path { ends: vec![end(0), end(1)], shortfall, suspicion, last_slow_at, ..Path::default() })
    }

    pub(super) fn is_seen_well(&self) -> bool {
        self.healthy_rounds >= HEALTHY_ROUNDS
    }
}

/// What the sender's NIC carried, and the receiver's.
fn nic_rates(sample: &Sample) -> [f64; 2] {
    [sample.sender_at_most, sample.receiver_at_most]
        .map(|at_most| sample.rate * at_most / sample.at_most.max(1.0))
}
