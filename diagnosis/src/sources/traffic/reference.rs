//! What a link should be able to do: by its own past, by comparable links, or by the profile's word.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use ncclscope_model::evidence::Basis;
use ncclscope_protocol::timing::{LARGE_CHUNK_BYTES, Sample, quantile};
use rustc_hash::FxBuildHasher;

use super::link::Link;
use crate::roster::{Port, Ports, Roster};

/// What NCCL gets of a link's nominal rate, at least.
const DELIVERED_SHARE: f64 = 0.9;
/// Above the median, so that the standard holds while up to two thirds of the links are slow.
const STANDARD_QUANTILE: f64 = 2.0 / 3.0;
/// Smaller chunks say nothing of the wire.
const MIN_CHUNK_BYTES: u32 = 4 << 10;
/// Ratio of what a NIC carried to what one link did.
pub(super) const ALONE_WITHIN: f64 = 1.05;

const SAMPLES_TO_SET_A_STANDARD: usize = 4;
const ROUNDS_TO_SET_A_STANDARD: usize = 3;

/// Samples are compared within a class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Class {
    /// The transport, and the models of NIC at the two ends.
    hardware: u64,
    pub(super) is_small: bool,
    /// Where a node has several NICs that we cannot tell apart, more ranks may get more through.
    senders_log2: u8,
}

impl Class {
    /// Also says whether the two ends are alike.
    pub(super) fn hardware(from: &Port, to: &Port) -> (u64, bool) {
        let [from, to] = [from, to].map(|Port { hardware, .. }| {
            let nics = hardware.nics.iter().filter(|_| hardware.uses_rdma);
            FxBuildHasher.hash_one((hardware.uses_rdma, nics.map(|nic| &nic.model).collect::<Vec<_>>()))
        });
        (from.wrapping_add(to), from == to)
    }

    pub(super) fn of(sample: &Sample, hardware: u64) -> Option<Self> {
        let senders_log2 = sample.senders.max(1).ilog2() as u8;
        let is_small = sample.chunk_bytes < LARGE_CHUNK_BYTES;
        (sample.chunk_bytes >= MIN_CHUNK_BYTES).then_some(Self { hardware, is_small, senders_log2 })
    }
}

/// The last few values of something, for their median.
#[derive(Clone, Debug, educe::Educe)]
#[educe(Default)]
pub(super) struct Latest<const N: usize> {
    #[educe(Default = [0.0; N])]
    values: [f32; N],
    count: usize,
}

impl<const N: usize> Latest<N> {
    pub(super) fn push(&mut self, value: f64) {
        self.values[self.count % N] = value as f32;
        self.count += 1;
    }

    /// The best that the median has been, given what it had been.
    fn best_since(&self, best: Option<f64>) -> Option<f64> {
        /// Undoes the luck in a maximum, over minutes: far slower than a fault is found.
        const FADE: f64 = 0.001;
        let Some(median) = self.median().filter(|_| self.count >= 4) else { return best };
        Some(best.map_or(median, |best| median.max(best - (best - median) * FADE)))
    }

    pub(super) fn last(&self) -> Option<f64> {
        Some(self.values[self.count.checked_sub(1)? % N].into())
    }

    pub(super) fn median(&self) -> Option<f64> {
        self.quantile(0.5)
    }

    pub(super) fn quantile(&self, share: f64) -> Option<f64> {
        quantile(&mut self.values.map(f64::from)[..self.count.min(N)], share)
    }
}

/// What one link has shown its NICs to carry, in one class.
#[derive(Default)]
pub(super) struct RateHistory {
    pub(super) class: Class,
    samples: usize,
    lately: Latest<9>,
    sustained: Latest<15>,
    /// The best that `sustained` has been.
    past: Option<f64>,
    /// Those of `sustained` in which it had its NICs to itself, and the best that they have been.
    alone: Latest<5>,
    past_alone: Option<f64>,
    /// The best that `lately` has been, for a link that is never sustained.
    past_in_bursts: Option<f64>,
}

impl RateHistory {
    pub(super) fn new(class: Class, inherited: Option<f64>) -> Self {
        let past = inherited.filter(|_| !class.is_small);
        Self { class, past, past_alone: past, ..Self::default() }
    }

    /// Takes one round's samples of its class.
    pub(super) fn learn<'a>(&mut self, samples: impl Iterator<Item = &'a Sample> + Clone, is_suspect: bool) {
        let proven = |only_sustained: bool, share| {
            let fitting = samples.clone().filter(|sample| sample.is_sustained || !only_sustained);
            quantile(&mut fitting.map(|sample| sample.nic_at_least).collect::<Vec<_>>(), share)
        };
        self.samples += samples.clone().count();
        // An upper quantile, because a late receiver drags the lower bound down.
        proven(false, STANDARD_QUANTILE).into_iter().for_each(|rate| self.lately.push(rate));
        // Small chunks move at the speed of the processors, which comes and goes: they have no past to fall short of.
        if !self.class.is_small && !is_suspect {
            proven(true, 0.5).into_iter().for_each(|rate| self.sustained.push(rate));
            self.past = self.sustained.best_since(self.past);
            let alone = samples.filter(|it| it.is_sustained && it.nic_at_least <= it.rate * ALONE_WITHIN);
            let mut alone = Vec::from_iter(alone.map(|it| it.nic_at_least));
            quantile(&mut alone, 0.5).into_iter().for_each(|rate| self.alone.push(rate));
            self.past_alone = self.alone.best_since(self.past_alone);
            self.past_in_bursts = self.lately.best_since(self.past_in_bursts);
        }
    }

    pub(super) fn own_standard(&self) -> Option<f64> {
        /// A shaper or a buffer can flatter short bursts.
        const OF_BURSTS: f64 = 0.85;
        // Buffers can make links that share a NIC add up to more than it carries.
        let past = self.past.map(|past| self.past_alone.map_or(past, |alone| alone.min(past)));
        past.or(self.past_in_bursts.map(|rate| rate * OF_BURSTS))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Reference {
    pub(super) rate: f64,
    pub(super) basis: Basis,
    /// The standard for short bursts, which reach no nominal rate: only what has been measured.
    pub(super) in_bursts: Option<f64>,
}

/// The standard that the job's links set, by class.
#[derive(Default)]
pub(super) struct References(BTreeMap<Class, f64>);

impl References {
    pub(super) fn of<'a>(links: impl Iterator<Item = &'a Link>) -> Self {
        let mut by_class = BTreeMap::<Class, (Vec<f64>, Vec<f64>)>::new();
        let histories = links.flat_map(|link| &link.histories);
        for history in histories.filter(|history| history.samples >= SAMPLES_TO_SET_A_STANDARD) {
            let (lately, sustained) = by_class.entry(history.class).or_default();
            let has_enough = history.sustained.count >= ROUNDS_TO_SET_A_STANDARD;
            lately.extend(history.lately.median());
            sustained.extend(history.past.or_else(|| history.sustained.median().filter(|_| has_enough)));
        }
        let standard = |class: Class| {
            // What fewer senders get through, more can.
            let like = by_class.range(Class { senders_log2: 0, ..class }..=class).map(|(_, rates)| rates);
            let lately = like.clone().flat_map(|(lately, _)| lately).copied().collect();
            standard(lately, like.flat_map(|(_, sustained)| sustained).copied().collect())
        };
        Self(by_class.keys().filter_map(|&class| Some((class, standard(class)?))).collect())
    }

    pub(super) fn for_link(&self, roster: &Roster, ports: Ports, history: &RateHistory) -> Option<Reference> {
        let (sender, receiver) = (roster.port(ports.0)?, roster.port(ports.1)?);
        let declared = roster.declared_rate(sender).zip(roster.declared_rate(receiver));
        let declared = declared.filter(|_| !history.class.is_small);
        let like = self.0.get(&history.class).map(|&rate| (rate, Basis::ComparableLinks));
        let own = history.own_standard().map(|rate| (rate, Basis::OwnPast));
        // Over sockets a node's GPUs share its NIC. Those that send are owed their shares, and may get all the rest.
        let (sending, sharing) = match sender.hardware.uses_rdma {
            true => (1, 1),
            false => (1 << history.class.senders_log2, sender.ranks.min(receiver.ranks)),
        };
        let by_declaration = |(from, to): (u64, u64)| {
            let [owed, most] =
                [sending, sharing].map(|gpus| from.min(to) as f64 * f64::from(gpus) * DELIVERED_SHARE);
            like.filter(|&(rate, _)| owed < rate && rate < most)
                .unwrap_or((like.map_or(owed, |(rate, _)| rate.min(most).max(owed)), Basis::Declared))
        };
        let outside = declared.map(by_declaration).or(like);
        let (rate, basis) = outside.into_iter().chain(own).max_by(|a, b| a.0.total_cmp(&b.0))?;
        let in_bursts = like.into_iter().chain(own).map(|(rate, _)| rate).reduce(f64::max);
        Some(Reference { rate, basis, in_bursts })
    }
}

/// Short bursts read low by latency or high by buffers, so sustained rates are the better standard.
/// But a slow link is the one most likely to be sustained: they count only if enough links agree, within reason.
fn standard(mut lately: Vec<f64>, mut sustained: Vec<f64>) -> Option<f64> {
    let overall = quantile(&mut lately, STANDARD_QUANTILE).filter(|_| lately.len() > 1)?;
    let are_enough = sustained.len() >= lately.len().min(3);
    let agreed =
        quantile(&mut sustained, STANDARD_QUANTILE).filter(|&rate| are_enough && rate >= overall * 2.0 / 3.0);
    Some(agreed.unwrap_or(overall))
}
