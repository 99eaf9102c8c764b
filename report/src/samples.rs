//! Readings gathered into samples of equal length, in bounded memory: when there would be too many
//! samples, neighbours are merged. Times are seconds from the job's start.

use std::collections::BTreeMap;
use std::ops::Range;

/// Less of a sample than this is the rounding of times, and not a reading that reaches into it.
const MIN_OVERLAP: f64 = 1e-6;

/// What was read in one stretch of time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Bucket {
    /// Of each reading times its seconds.
    sum: f64,
    seconds: f64,
    least: f32,
    most: f32,
}

impl Bucket {
    pub(crate) fn mean(&self) -> Option<f64> {
        self.if_seen(self.sum / self.seconds)
    }

    pub(crate) fn least(&self) -> Option<f64> {
        self.if_seen(self.least.into())
    }

    pub(crate) fn most(&self) -> Option<f64> {
        self.if_seen(self.most.into())
    }

    /// All of them as one.
    pub(crate) fn of(samples: &[Self]) -> Self {
        samples.iter().copied().fold(Self::default(), Self::and)
    }

    fn if_seen(&self, value: f64) -> Option<f64> {
        (self.seconds > 0.0).then_some(value)
    }

    fn and(self, other: Self) -> Self {
        match (self.seconds > 0.0, other.seconds > 0.0) {
            (true, true) => Self {
                sum: self.sum + other.sum,
                seconds: self.seconds + other.seconds,
                least: self.least.min(other.least),
                most: self.most.max(other.most),
            },
            (true, false) => self,
            (false, _) => other,
        }
    }
}

/// A reading's mean, and the extremes that it hides.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Aggregate {
    pub(crate) mean: f64,
    pub(crate) least: f64,
    pub(crate) most: f64,
}

/// Series that share one length of sample.
#[derive(Clone, Debug)]
pub(crate) struct Samples<Key> {
    pub(crate) interval: f64,
    pub(crate) series: BTreeMap<Key, Vec<Bucket>>,
    max_samples: usize,
    max_series: usize,
}

impl<Key: Ord> Samples<Key> {
    pub(crate) fn new(interval: f64, max_samples: usize, max_series: usize) -> Self {
        Self { interval, series: BTreeMap::new(), max_samples, max_series }
    }

    /// Counts a reading in each sample that it overlaps, for as long as it does.
    pub(crate) fn add(&mut self, key: Key, span: Range<f64>, Aggregate { mean, least, most }: Aggregate) {
        let has_room = self.series.len() < self.max_series || self.series.contains_key(&key);
        if !(has_room && [mean, least, most].iter().all(|value| (0.0..1e30).contains(value))) {
            return;
        }
        self.make_room_until(span.end);
        let (interval, count) = (self.interval, self.count_until(span.end));
        let samples = self.series.entry(key).or_default();
        samples.resize(samples.len().max(count), Bucket::default());
        for (index, sample) in samples[..count].iter_mut().enumerate().skip((span.start / interval) as usize)
        {
            let seconds =
                span.end.min((index + 1) as f64 * interval) - span.start.max(index as f64 * interval);
            if seconds > MIN_OVERLAP {
                let part = Bucket { sum: mean * seconds, seconds, least: least as f32, most: most as f32 };
                *sample = sample.and(part);
            }
        }
    }

    pub(crate) fn make_room_until(&mut self, end: f64) {
        while self.count_until(end) > self.max_samples {
            self.interval *= 2.0;
            self.series.values_mut().for_each(|samples| *samples = merged(samples, 2));
        }
    }

    /// Gives every series the samples that reach to this time, and no others.
    pub(crate) fn end_at(&mut self, end: f64) {
        self.make_room_until(end);
        let count = self.count_until(end);
        self.series.values_mut().for_each(|samples| samples.resize(count, Bucket::default()));
        self.series.retain(|_, samples| samples.iter().any(|sample| sample.mean().is_some()));
    }

    pub(crate) fn count_until(&self, end: f64) -> usize {
        ((end - MIN_OVERLAP) / self.interval).ceil() as usize
    }

    /// The samples whose middle is in the span, or else the one that the span's own middle is in.
    pub(crate) fn within<'a>(&self, samples: &'a [Bucket], span: &Range<f64>) -> &'a [Bucket] {
        let index = |time: f64| (((time / self.interval) - 0.5).ceil() as usize).min(samples.len());
        let middle = (span.start.midpoint(span.end) / self.interval) as usize;
        let inside = samples.get(index(span.start)..index(span.end)).filter(|inside| !inside.is_empty());
        inside.or(samples.get(middle..=middle)).unwrap_or_default()
    }
}

/// So many at a time as one.
pub(crate) fn merged(samples: &[Bucket], at_a_time: usize) -> Vec<Bucket> {
    samples.chunks(at_a_time).map(Bucket::of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steady(value: f64) -> Aggregate {
        Aggregate { mean: value, least: value, most: value }
    }

    #[test]
    fn a_reading_counts_for_as_long_as_it_overlaps_and_a_gap_stays_a_gap() {
        let mut samples = Samples::new(1.0, 8, 1);
        samples.add((), 0.0..0.75, steady(10.0));
        samples.add((), 0.75..2.0, steady(50.0));
        samples.add((), 3.0..4.0, steady(0.0));
        samples.add((), 2.0..3.0, steady(f64::NAN));
        let found: Vec<_> = samples.series[&()].iter().map(|it| it.mean().zip(it.most())).collect();
        assert_eq!(found, [Some((20.0, 50.0)), Some((50.0, 50.0)), None, Some((0.0, 0.0))]);
    }

    #[test]
    fn a_week_of_readings_fits_the_same_memory_and_keeps_its_mean_and_its_one_spike() {
        let (mut samples, week) = (Samples::new(1.0, 100, 1), 7 * 86_400);
        for second in 0..week {
            let value = if second == 400_000 { 99.0 } else { f64::from(second % 2) };
            samples.add((), f64::from(second)..f64::from(second + 1), steady(value));
        }
        let kept = &samples.series[&()];
        assert_eq!((samples.interval, kept.len()), (8192.0, 74));
        assert_eq!(kept.iter().position(|sample| sample.most() == Some(99.0)), Some(400_000 / 8192));
        assert_eq!(Bucket::of(kept).mean(), Some(0.5 + 99.0 / f64::from(week)));
    }
}
