//! Tells start-up, training and pauses apart, by when operations finished. Goodput and a report's segments both go by it.

use std::cmp::Reverse;
use std::ops::Range;

const MIN_PAUSE_SECONDS: f64 = 2.0;
const MIN_PAUSE_STEPS: f64 = 2.5;
/// Where no step's length is known, a silence is part of a step if it comes this often,
const REGULAR_FROM: usize = 4;
/// and such silences take this much of the time.
const REGULAR_SHARE: f64 = 0.3;
/// A stretch of operations may be a warm-up only if the longest is so many times longer.
const MAX_OVER_WARM_UP: usize = 4;

/// Training has begun once operations come at this share of their usual rate.
const TRAINING_FROM: f64 = 0.5;

/// How a job's operations went, in samples of equal length.
pub struct Throughput<'a> {
    /// The rate at which operations finished, in each sample. Where that is unknown, nothing is called a pause.
    pub operations: &'a [Option<f64>],
    /// The length of a sample.
    pub sample_seconds: f64,
    /// The length of a training step, if it is known.
    pub step_seconds: Option<f64>,
}

impl Throughput<'_> {
    /// The first sample after start-up, and the pauses from there on. `None` if no operation was ever seen.
    pub fn training(&self) -> Option<(usize, Vec<Range<usize>>)> {
        let first = self.operations.iter().position(|rate| rate.is_some_and(|rate| rate > 0.0))?;
        let end = self.operations.len();
        let mut pauses = self.silences(first);
        let least = self.min_pause(&pauses, end - first);
        let first = self.after_first_steps(first, least);
        pauses.retain(|pause| pause.len() >= least && pause.start > first);

        let starts = [first].into_iter().chain(pauses.iter().map(|pause| pause.end));
        let ends = pauses.iter().map(|pause| pause.start).chain([end]);
        let stretches: Vec<_> = starts.zip(ends).map(|(start, end)| start..end).collect();
        let longest = stretches.iter().map(Range::len).max().unwrap_or(0);
        let is_warm_up = |(stretch, pause): &(&Range<usize>, &Range<usize>)| {
            stretch.len() < pause.len() && stretch.len() * MAX_OVER_WARM_UP < longest
        };
        let warm_ups = stretches.iter().zip(&pauses).take_while(is_warm_up).count();
        Some((stretches[warm_ups].start, pauses.split_off(warm_ups)))
    }

    /// The first step is slow: it makes connections and compiles, one pipeline stage after another. So training
    /// begins where the job has fallen furthest behind its usual pace, if it has done no more by then than it
    /// usually does in `few_steps` samples.
    fn after_first_steps(&self, first: usize, few_steps: usize) -> usize {
        let usual = self.usual_work(first, few_steps);
        let (mut done, mut due, mut furthest) = (0.0, 0.0, (first, 0.0));
        for (index, rate) in self.operations.iter().enumerate().skip(first) {
            let Some(rate) = *rate else { continue };
            if done > usual {
                // Still falling behind, the job was just slow then.
                return if due - done > furthest.1 { first } else { furthest.0 };
            }
            if rate > 0.0 && due - done > furthest.1 {
                furthest = (index, due - done);
            }
            done += rate;
            due += TRAINING_FROM * usual / few_steps as f64;
        }
        furthest.0
    }

    /// The work in so many samples: a median weighted by the work, in which idle time counts for nothing.
    fn usual_work(&self, first: usize, samples: usize) -> f64 {
        let mut works: Vec<f64> =
            self.operations[first..].chunks(samples).map(|some| some.iter().flatten().sum()).collect();
        works.sort_unstable_by(f64::total_cmp);
        let mut rest = works.iter().sum::<f64>() / 2.0;
        let is_middle = |work: &f64| {
            rest -= work;
            rest <= 0.0
        };
        works.into_iter().find(is_middle).unwrap_or(0.0)
    }

    fn silences(&self, from: usize) -> Vec<Range<usize>> {
        let is_silent = |count: &Option<f64>| *count == Some(0.0);
        let mut start = from;
        let runs = self.operations[from..].chunk_by(|a, b| is_silent(a) == is_silent(b));
        runs.filter_map(|run| {
            start += run.len();
            is_silent(&run[0]).then_some(start - run.len()..start)
        })
        .collect()
    }

    /// In samples.
    fn min_pause(&self, silences: &[Range<usize>], samples: usize) -> usize {
        let step = self.step_seconds.unwrap_or_else(|| {
            let mut lengths: Vec<_> = silences.iter().map(Range::len).collect();
            lengths.sort_unstable_by_key(|&length| Reverse(length));
            let usual = lengths.get(REGULAR_FROM - 1).copied().unwrap_or(0);
            let alike = lengths.iter().skip(REGULAR_FROM - 1).filter(|&&length| length * 2 >= usual);
            let taken = alike.sum::<usize>() + usual * (REGULAR_FROM - 1);
            let is_regular = taken as f64 >= REGULAR_SHARE * samples as f64;
            if is_regular { usual as f64 * self.sample_seconds } else { 0.0 }
        });
        ((step * MIN_PAUSE_STEPS).max(MIN_PAUSE_SECONDS) / self.sample_seconds).ceil() as usize
    }
}
