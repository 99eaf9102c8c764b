//! Asks about one run of a job, a piece of its time after another, so that no query passes a server's limits.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::{SignedDuration, Timestamp};
use ncclscope_prometheus::{Client, Error, Series};
use ncclscope_report::{Chronicle, Reading, Span, Steps};

use super::search::Run;
use crate::say;

const LONGEST_PIECE_SECONDS: i64 = 12 * 3600;
const MOST_POINTS: i64 = 4096;
/// A piece that the server cannot manage is halved, up to so often.
const MOST_HALVINGS: u32 = 4;
/// How far back to look for the last samples of another exporter.
const GLANCE: Duration = Duration::from_secs(600);

/// Whether to say how far the reading has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::report) enum Progress {
    Shown,
    Hidden,
}

impl Progress {
    /// A bar on a terminal, and elsewhere a line. A short job needs neither.
    pub(super) fn of(self, what: &str, pieces: u64) -> ProgressBar {
        if self == Self::Hidden || pieces < 2 {
            return ProgressBar::hidden();
        }
        let style = ProgressStyle::with_template("ncclscope: reading {msg} {bar:24} {pos}/{len}");
        let bar =
            ProgressBar::new(pieces).with_style(style.expect("it is valid")).with_message(what.to_owned());
        if bar.is_hidden() {
            say(format_args!("reading {what}, in {pieces} pieces"));
        }
        bar
    }
}

pub(super) struct Reader<'a> {
    pub(super) client: &'a Client,
    pub(super) run: &'a Run,
    pub(super) steps: Steps,
    pub(super) progress: Progress,
}

/// Series of one exporter, and how often it is scraped.
pub(super) struct Source {
    pub(super) selector: String,
    pub(super) scraped_every: Duration,
}

impl Source {
    /// Its rate over the last step and no longer, or there would be smoothing.
    pub(super) fn rate(&self, step: Duration) -> String {
        match step < 2 * self.scraped_every {
            true => format!("irate({}[{}])", self.selector, window(self.scraped_every * 5 / 2)),
            false => format!("rate({}[{}])", self.selector, window(step + self.scraped_every)),
        }
    }

    /// Such as `avg` or `max`. A window shorter than the time between scrapes would make gaps of its own.
    pub(super) fn over(&self, function: &str, step: Duration) -> String {
        let least = self.scraped_every + self.scraped_every / 10;
        format!("{function}_over_time({}[{}])", self.selector, window(step.max(least)))
    }
}

fn window(length: Duration) -> String {
    format!("{}ms", length.as_millis())
}

impl Reader<'_> {
    /// One of our metrics, of this job.
    pub(super) fn own(&self, metric: &str) -> Source {
        Source {
            selector: format!("{metric}{{{}}}", self.run.matchers),
            scraped_every: self.run.scraped_every,
        }
    }

    /// Another exporter's series with their samples of some minutes in mid-job, if there are any.
    pub(super) async fn glance(&self, selector: String) -> Result<Option<(Source, Vec<Series>)>> {
        let found = self.midway(&format!("{selector}[{}]", window(self.length().min(GLANCE)))).await?;
        let scraped_every = scrape_interval(&found).unwrap_or(self.run.scraped_every);
        Ok((!found.is_empty()).then_some((Source { selector, scraped_every }, found)))
    }

    pub(super) async fn midway(&self, query: &str) -> Result<Vec<Series>> {
        let at = (self.run.span.start + (self.length() / 2).max(GLANCE)).min(self.run.span.end);
        Ok(self.client.instant(query, Some(at)).await?)
    }

    /// Each series, with its last value in each piece of the run.
    pub(super) async fn latest(&self, what: &str, Source { selector, .. }: &Source) -> Result<Vec<Series>> {
        // The operator's last word on a job can come a scrape after its agents'.
        let (start, end) = (self.run.span.start.as_second() - 1, self.run.told_until.as_second());
        let pieces = (end - start + LONGEST_PIECE_SECONDS - 1) / LONGEST_PIECE_SECONDS;
        let (bar, mut all) = (self.progress.of(what, pieces as u64), Gathered::default());
        for from in (start..end).step_by(LONGEST_PIECE_SECONDS as usize) {
            let until = end.min(from + LONGEST_PIECE_SECONDS);
            let query = format!("last_over_time({selector}[{}s])", until - from);
            let found = self.client.instant(&query, Some(Timestamp::from_second(until)?)).await;
            all.add(found.with_context(|| format!("reading {what}"))?);
            bar.inc(1);
        }
        bar.finish_and_clear();
        Ok(all.into_series())
    }

    /// The query's value at the end of each step.
    pub(super) async fn range(&self, what: &str, query: &str, step: Duration) -> Result<Vec<Series>> {
        let seconds = step.as_secs().max(1) as i64;
        let points = (self.length().as_secs() as i64 + seconds - 1) / seconds;
        let time = |point: i64| self.run.span.start + SignedDuration::from_secs(point * seconds);
        let mut at_a_time = (LONGEST_PIECE_SECONDS / seconds).clamp(1, MOST_POINTS);
        let bar = self.progress.of(what, ((points + at_a_time - 1) / at_a_time) as u64);
        let (mut all, mut done, mut halvings) = (Gathered::default(), 0, 0);
        while done < points {
            let last = points.min(done + at_a_time);
            match self.client.range(query, time(done + 1), time(last), step).await {
                Err(Error::Failed(_) | Error::TooLong(_) | Error::TimedOut(_))
                    if halvings < MOST_HALVINGS && last - done > 1 =>
                {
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

    /// Each series of the first query, with each step's span, its value, and the second query's or else the same.
    pub(super) async fn pairs(
        &self,
        what: &str,
        (first, second): (String, Option<String>),
        step: Duration,
    ) -> Result<Vec<(Series, Vec<(Span, f64, f64)>)>> {
        let mut seconds = BTreeMap::new();
        if let Some(second) = second {
            seconds
                .extend(self.range(what, &second, step).await?.into_iter().map(|it| (it.labels, it.samples)));
        }
        let pair = |mut series: Series| {
            let others = seconds.remove(&series.labels).unwrap_or_default();
            let sample = |(at, value): (f64, f64)| {
                let other =
                    others.binary_search_by(|other| other.0.total_cmp(&at)).map_or(value, |it| others[it].1);
                let end = Timestamp::from_second(at as i64).ok()?;
                Some((end - step..end, value, other))
            };
            let samples = std::mem::take(&mut series.samples).into_iter().filter_map(sample).collect();
            (series, samples)
        };
        Ok(self.range(what, &first, step).await?.into_iter().map(pair).collect())
    }

    /// Notes a resource, from the queries for its mean and, if it has one, for its maximum. `like` gives each
    /// series' name and capacity.
    pub(super) async fn note(
        &self,
        chronicle: &mut Chronicle,
        what: &str,
        queries: (String, Option<String>),
        like: impl Fn(&Series) -> Reading,
    ) -> Result<()> {
        for (series, samples) in self.pairs(what, queries, self.steps.resources).await? {
            let reading = like(&series);
            for (span, mean, max) in samples {
                chronicle.note(&span, Reading { mean, max, ..reading.clone() });
            }
        }
        Ok(())
    }

    fn length(&self) -> Duration {
        self.run.span.end.duration_since(self.run.span.start).unsigned_abs()
    }
}

/// The pieces of each series, put together again.
#[derive(Default)]
struct Gathered(BTreeMap<BTreeMap<String, String>, Vec<(f64, f64)>>);

impl Gathered {
    fn add(&mut self, piece: Vec<Series>) {
        for Series { labels, samples } in piece {
            self.0
                .entry(labels)
                .or_default()
                .extend(samples.into_iter().filter(|(_, value)| value.is_finite()));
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
    let median = ncclscope_model::timing::quantile(&mut gaps, 0.5)?;
    Some(Duration::from_secs(median.round().clamp(1.0, 600.0) as u64))
}

/// What a counter has counted, through its resets.
pub(super) fn total(series: &Series) -> f64 {
    let mut before = 0.0;
    let more = |&(_, now): &(f64, f64)| match std::mem::replace(&mut before, now) {
        before if before <= now => now - before,
        _ => now,
    };
    series.samples.iter().map(more).sum()
}
