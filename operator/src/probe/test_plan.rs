//! One run's reasoning: the first rounds, then retests of whatever they put in doubt, until nothing more can be learnt.

use std::collections::{BTreeMap, BTreeSet};

use ncclscope_model::Place;
use ncclscope_probe::{Judgement, Rules, Trial, judge};

use super::pairing::{End, EndPair, PairRound, first_rounds, pack};
use super::spec::Spec;

/// Of a nominal rate, as in a profile. The rest goes to headers.
const DELIVERED_SHARE: f64 = 0.9;
/// A pod can claim any, and a status holds only 63 bits.
const MAX_RATE: u64 = 1 << 53;
/// Each may clear a fluke, and so put the blame elsewhere.
const MAX_PASSES: usize = 6;
/// An accused end has so many of its slow pairs measured again, and meets so many good ends for the first time.
const RETESTS: usize = 2;
/// Up to so many retests are made one at a time, in case it was other pairs' traffic that slowed them.
const MAX_ALONE: usize = 8;

#[derive(Default)]
pub(super) struct TestPlan {
    /// By node and GPU, the targets first.
    places: Vec<Vec<Place>>,
    ends: BTreeMap<Place, End>,
    targets: usize,
    rules: Rules,
    expected: Option<u64>,
    trials: Vec<Trial>,
    /// How often each pair has been planned.
    times: BTreeMap<EndPair, usize>,
    /// The ends that have met good ones on purpose.
    introduced: BTreeSet<End>,
    passes: usize,
}

impl TestPlan {
    pub(super) fn new(places: Vec<Vec<Place>>, targets: usize, spec: &Spec) -> Self {
        let ends = places.iter().enumerate().flat_map(|(node, its)| {
            its.iter().enumerate().map(move |(gpu, place)| (place.clone(), End { node, gpu }))
        });
        let known_good = places[targets..].iter().map(|its| its[0].node.clone()).collect();
        let expected =
            spec.expected_rate_per_gpu.map(|it| (it.bits_per_second as f64 * DELIVERED_SHARE) as u64);
        let rules = Rules { slow_below_percent: spec.slow_below_percent, known_good };
        Self { ends: ends.collect(), targets, rules, expected, places, ..Self::default() }
    }

    pub(super) fn expecting(self, expected: Option<u64>) -> Self {
        Self { expected, ..self }
    }

    pub(super) fn place(&self, end: End) -> &Place {
        &self.places[end.node][end.gpu]
    }

    pub(super) fn record(&mut self, trials: Vec<Trial>) {
        for mut trial in trials {
            trial.expected_bits_per_second = self.expected;
            trial.outcome = trial.outcome.map(|rate| rate.min(MAX_RATE));
            self.trials.push(trial);
        }
    }

    pub(super) fn judgement(&self) -> Judgement {
        judge(&self.trials, &self.rules)
    }

    /// The targets with an end of which no trial tells anything, each with the last failure there, if any.
    pub(super) fn untested(&self) -> Vec<(&str, Option<&Trial>)> {
        let tells = |trial: &&Trial| trial.outcome.as_ref().err().is_none_or(|it| it.cause.blames_path());
        let tested: BTreeSet<_> =
            self.trials.iter().filter(tells).flat_map(|it| [&it.from, &it.to]).collect();
        let last: BTreeMap<_, _> = self.trials.iter().flat_map(|it| [(&it.from, it), (&it.to, it)]).collect();
        let gaps =
            self.places[..self.targets].iter().filter_map(|its| its.iter().find(|it| !tested.contains(it)));
        gaps.map(|place| (place.node.as_str(), last.get(place).copied())).collect()
    }

    /// Empty once the test plan is over. The trials of earlier rounds must have been recorded.
    pub(super) fn next_rounds(&mut self) -> Vec<PairRound> {
        self.passes += 1;
        let rounds = match self.passes {
            _ if self.targets == 0 => Vec::new(),
            1 => first_rounds(&self.places.iter().map(Vec::len).collect::<Vec<_>>(), self.targets),
            2..=MAX_PASSES => match self.retests() {
                few if few.len() <= MAX_ALONE => few.into_iter().map(|pair| vec![pair]).collect(),
                many => pack(many),
            },
            _ => Vec::new(),
        };
        rounds.iter().flatten().for_each(|&pair| *self.times.entry(pair).or_default() += 1);
        rounds
    }

    fn retests(&mut self) -> BTreeSet<EndPair> {
        let judgement = self.judgement();
        let end = |place: &Place| self.end_of(place);
        let healthy: BTreeSet<_> = judgement.healthy.iter().filter_map(|(a, b)| end(a).zip(end(b))).collect();
        let is_doubtful =
            |pair: &EndPair| !(healthy.contains(&(pair.0, pair.1)) && healthy.contains(&(pair.1, pair.0)));
        let doubtful: Vec<_> = self.times.keys().copied().filter(is_doubtful).collect();
        let mut good: Vec<_> = judgement.good.iter().filter_map(end).collect();
        good.sort_by_key(|end| end.node < self.targets);

        let mut retests = BTreeSet::new();
        // No link is named on one reading.
        let links = judgement.findings.iter().filter_map(|it| it.location.ends());
        let links = links.filter_map(|(from, to)| end(from).zip(end(to)));
        retests.extend(links.map(|(a, b)| EndPair::of(a, b)).filter(|pair| self.times.get(pair) == Some(&1)));
        let blamed = judgement.findings.iter().filter_map(|finding| finding.location.at());
        let failed = judgement.failed.iter().flat_map(|trial| [&trial.from, &trial.to]);
        let suspects: BTreeSet<_> = judgement.suspects.iter().filter_map(end).collect();
        let accused: BTreeSet<_> = blamed.chain(failed).flat_map(|place| self.ends_at(place)).collect();
        for &accused in accused.union(&suspects) {
            let its = doubtful.iter().copied().filter(|pair| pair.has(accused));
            let (repeated, fresh): (Vec<_>, Vec<_>) = its.partition(|pair| self.times[pair] > 1);
            retests.extend(fresh.into_iter().take(RETESTS.saturating_sub(repeated.len())));
        }
        for (turn, &suspect) in suspects.iter().enumerate() {
            if self.introduced.insert(suspect) {
                retests.extend(self.strangers(suspect, &good, turn));
            }
        }
        retests
    }

    /// Good ends on the suspect's rail that it has not met. Suspects start at different ones, and so can go at once.
    fn strangers(&self, suspect: End, good: &[End], turn: usize) -> Vec<EndPair> {
        let is_fit =
            |end: &&End| end.node != suspect.node && end.gpu == suspect.gpu % self.places[end.node].len();
        let mut pairs: Vec<_> = good.iter().filter(is_fit).map(|&end| EndPair::of(suspect, end)).collect();
        pairs.retain(|pair| !self.times.contains_key(pair));
        let start = turn * RETESTS % pairs.len().max(1);
        pairs.rotate_left(start);
        pairs.truncate(RETESTS);
        pairs
    }

    fn end_of(&self, place: &Place) -> Option<End> {
        self.ends.get(place).copied()
    }

    /// A finding that names no GPU is of all the node's.
    fn ends_at(&self, place: &Place) -> Vec<End> {
        let of_node =
            || self.ends.iter().filter(|(its, _)| its.node == place.node).map(|(_, &end)| end).collect();
        self.end_of(place).map_or_else(of_node, |end| vec![end])
    }
}
