//! Asks about one run of a job, a piece of its time after another, so that no query passes a server's limits.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Interval, Intervals, Reading, TimelineBuilder};
use anyhow::{Context, Result};
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use ncclscope_prometheus::{Client, Error, Series};

use super::search::{JobRun, RUNS_APART_SECONDS};
use super::{ProgressLine, last_seen};

const MAX_PIECE_SECONDS: i64 = 12 * 3600;
const MAX_POINTS: i64 = 4096;
/// A piece that the server cannot manage is halved, up to so often.
const MAX_HALVINGS: u32 = 4;
/// How far back to look for the last samples of another exporter.
const GLANCE: Duration = Duration::from_secs(600);

pub(super) struct RangeReader<'a> {
    pub(super) client: &'a Client,
    pub(super) run: &'a JobRun,
    pub(super) intervals: Intervals,
    pub(super) progress: &'a ProgressLine,
}

/// Series of one exporter, and how often it is scraped.
pub(super) struct Exporter {
    pub(super) selector: String,
    pub(super) scraped_every: Duration,
}

impl Exporter {
    /// Its rate over the last interval and no longer, or there would be smoothing.
    pub(super) fn rate(&self, interval: Duration) -> String {
        match interval < 2 * self.scraped_every {
            true => format!("irate({}[{}])", self.selector, window(self.scraped_every * 5 / 2)),
            false => format!("rate({}[{}])", self.selector, window(interval + self.scraped_every)),
        }
    }

    /// Such as `avg` or `max`. A window shorter than the time between scrapes would make gaps of its own.
    pub(super) fn over(&self, function: &str, interval: Duration) -> String {
        let least = self.scraped_every + self.scraped_every / 10;
        format!("{function}_over_time({}[{}])", self.selector, window(interval.max(least)))
    }
}

fn window(length: Duration) -> String {
    format!("{}ms", length.as_millis())
}

impl RangeReader<'_> {
    /// One of our metrics, of this job.
    pub(super) fn own(&self, metric: &str) -> Exporter {
        let JobRun { matchers, scraped_every, .. } = self.run;
        Exporter { selector: format!("{metric}{{{matchers}}}"), scraped_every: *scraped_every }
    }

    /// Another exporter's series with their samples of some minutes, if there are any.
    pub(super) async fn glance(&self, selector: String) -> Result<Option<(Exporter, Vec<Series>)>> {
        let found = self.sometime(&format!("{selector}[{}]", window(self.length().min(GLANCE)))).await?;
        let scraped_every = scrape_interval(&found).unwrap_or(self.run.scraped_every);
        Ok((!found.is_empty()).then_some((Exporter { selector, scraped_every }, found)))
    }

    /// The query's value in mid-job or, since an exporter may just then have been down, near either end.
    pub(super) async fn sometime(&self, query: &str) -> Result<Vec<Series>> {
        let after = |time: Duration| (self.run.span.start + time).min(self.run.span.end);
        let mut times = vec![after(GLANCE.max(self.length() / 2)), self.run.span.end, after(GLANCE)];
        times.dedup();
        for at in times {
            let found = self.client.instant(query, Some(at)).await?;
            if !found.is_empty() {
                return Ok(found);
            }
        }
        Ok(Vec::new())
    }

    /// The same for a query that gives one number.
    pub(super) async fn figure(&self, query: &str) -> Result<Option<f64>> {
        Ok(self.sometime(query).await?.first().map(Series::value))
    }

    /// Each series of one of our metrics, with its last value in each piece of the run.
    pub(super) async fn latest(&self, what: &str, metric: &str) -> Result<Vec<Series>> {
        let selector = self.own(metric).selector;
        self.in_pieces(what, |seconds, _| format!("last_over_time({selector}[{seconds}s])")).await
    }

    /// Each of the operator's leaders has series of its own, and for each key the last to lead knows best.
    pub(super) async fn last_values<K: Ord>(
        &self,
        what: &str,
        metric: &str,
        key: fn(&Series) -> Option<K>,
    ) -> Result<BTreeMap<K, f64>> {
        let all = self.latest(what, metric).await?.into_iter().sorted_by_key(last_seen);
        Ok(all.filter_map(|series| Some((key(&series)?, series.value()))).collect())
    }

    /// Each series, with the time of its last sample as its value. `function` is `max`, or `min` for the first.
    pub(super) async fn seen(&self, what: &str, function: &str, metric: &str) -> Result<Vec<Series>> {
        let (selector, every) = (self.own(metric).selector, window(self.run.scraped_every));
        let query = |seconds, _| format!("{function}_over_time(timestamp({selector})[{seconds}s:{every}])");
        let mut all = self.in_pieces(what, query).await?;
        all.iter_mut().filter(|_| function == "min").for_each(|series| series.samples.truncate(1));
        Ok(all)
    }

    /// Whether a series that was last seen at one time was in the scrape of the other.
    pub(super) fn has_lasted(&self, last_seen: f64, until: f64) -> bool {
        until - last_seen < self.run.scraped_every.as_secs_f64() / 2.0
    }

    /// What counters grew by in each piece of the run, summed by these labels. `increase` would extrapolate, and
    /// miss all that a series counted before its first scrape.
    pub(super) async fn counted(&self, what: &str, metric: &str, labels: &str) -> Result<Vec<Series>> {
        let selector = self.own(metric).selector;
        self.in_pieces(what, |seconds, before| {
            let now = format!("last_over_time({selector}[{seconds}s])");
            let earlier = format!("last_over_time({selector}[{before}s] offset {seconds}s)");
            format!("sum by ({labels}) (({now} - {earlier} >= 0) or {now})")
        })
        .await
    }

    /// Asks at the end of each piece. `query` is given its seconds, and how many before it belong to the same run.
    async fn in_pieces(&self, what: &str, query: impl Fn(i64, i64) -> String) -> Result<Vec<Series>> {
        // The operator's last word on a job can come a scrape after its agents'.
        let (start, end) = (self.run.span.start.as_second() - 1, self.run.told_until.as_second());
        let pieces = (end - start + MAX_PIECE_SECONDS - 1) / MAX_PIECE_SECONDS;
        let (bar, mut all) = (self.progress.of(what, pieces as u64), Gathered::default());
        for from in (start..end).step_by(MAX_PIECE_SECONDS as usize) {
            let until = end.min(from + MAX_PIECE_SECONDS);
            let before = if from == start { RUNS_APART_SECONDS } else { MAX_PIECE_SECONDS };
            let found =
                self.client.instant(&query(until - from, before), Some(Timestamp::from_second(until)?)).await;
            all.add(found.with_context(|| format!("reading {what}"))?);
            bar.inc(1);
        }
        bar.finish_and_clear();
        Ok(all.into_series())
    }

    /// The query's value at the end of each interval.
    pub(super) async fn range(&self, what: &str, query: &str, interval: Duration) -> Result<Vec<Series>> {
        let seconds = interval.as_secs().max(1) as i64;
        let points = (self.length().as_secs() as i64 + seconds - 1) / seconds;
        let time = |point: i64| self.run.span.start + SignedDuration::from_secs(point * seconds);
        let mut at_a_time = (MAX_PIECE_SECONDS / seconds).clamp(1, MAX_POINTS);
        let bar = self.progress.of(what, ((points + at_a_time - 1) / at_a_time) as u64);
        let (mut all, mut done, mut halvings) = (Gathered::default(), 0, 0);
        while done < points {
            let last = points.min(done + at_a_time);
            match self.client.range(query, time(done + 1), time(last), interval).await {
                Err(error) if is_too_much(&error) && halvings < MAX_HALVINGS && last - done > 1 => {
                    (at_a_time, halvings) = ((last - done + 1) / 2, halvings + 1);
                    bar.set_length(bar.position() + ((points - done + at_a_time - 1) / at_a_time) as u64);
                }
                found => {
                    all.add(found.with_context(|| format!("reading {what}"))?);
                    done = last;
                    bar.inc(1);
                }
            }
        }
        bar.finish_and_clear();
        Ok(all.into_series())
    }

    /// Each series of the first query, with each interval's span, its value, and the second query's or else the same.
    pub(super) async fn pairs(
        &self,
        what: &str,
        (first, second): (String, Option<String>),
        interval: Duration,
    ) -> Result<Vec<(Series, Vec<(Interval, f64, f64)>)>> {
        let seconds = match second {
            Some(second) => self.range(what, &second, interval).await?,
            None => Vec::new(),
        };
        let mut seconds: BTreeMap<_, _> = seconds.into_iter().map(|it| (it.labels, it.samples)).collect();
        let pair = |mut series: Series| {
            let others = seconds.remove(&series.labels).unwrap_or_default();
            let sample = |(at, value): (f64, f64)| {
                let other =
                    others.binary_search_by(|other| other.0.total_cmp(&at)).map_or(value, |it| others[it].1);
                let end = Timestamp::from_second(at as i64).ok()?;
                Some((end - interval..end, value, other))
            };
            let samples = std::mem::take(&mut series.samples).into_iter().filter_map(sample).collect();
            (series, samples)
        };
        Ok(self.range(what, &first, interval).await?.into_iter().map(pair).collect())
    }

    /// Notes a resource, from the queries for its mean and, if it has one, for its maximum. `like` gives each
    /// series' name and capacity.
    pub(super) async fn note(
        &self,
        timeline: &mut TimelineBuilder,
        what: &str,
        queries: (String, Option<String>),
        like: impl Fn(&Series) -> Reading,
    ) -> Result<()> {
        for (series, samples) in self.pairs(what, queries, self.intervals.resources).await? {
            let reading = like(&series);
            for (span, mean, max) in samples {
                timeline.note(&span, Reading { mean, max, ..reading.clone() });
            }
        }
        Ok(())
    }

    fn length(&self) -> Duration {
        self.run.span.end.duration_since(self.run.span.start).unsigned_abs()
    }
}

/// Whether the server is there and lets us in, but could not manage this query.
pub(super) fn is_too_much(error: &Error) -> bool {
    matches!(error, Error::Failed(_) | Error::TooLong(_) | Error::TimedOut(_))
}

/// The pieces of each series, put together again.
#[derive(Default)]
struct Gathered(BTreeMap<BTreeMap<String, String>, Vec<(f64, f64)>>);

impl Gathered {
    fn add(&mut self, piece: Vec<Series>) {
        for Series { labels, samples } in piece {
            self.0.entry(labels).or_default().extend(samples.into_iter().filter(|it| it.1.is_finite()));
        }
    }

    fn into_series(self) -> Vec<Series> {
        let found = self.0.into_iter().filter(|(_, samples)| !samples.is_empty());
        found.map(|(labels, samples)| Series { labels, samples }).collect()
    }
}

/// The median time between raw samples, in whole seconds.
pub(super) fn scrape_interval(raw: &[Series]) -> Option<Duration> {
    let mut gaps: Vec<_> =
        raw.iter().flat_map(|it| it.samples.windows(2)).map(|pair| pair[1].0 - pair[0].0).collect();
    gaps.sort_by(f64::total_cmp);
    let median = gaps.get(gaps.len() / 2)?;
    Some(Duration::from_secs(median.round().clamp(1.0, 600.0) as u64))
}
