//! Finds when a job ran. A name can be used again, so a long silence ends the search for its start.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use crate::words;
use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use ncclscope_prometheus::{Client, Series, of_namespace, quote};

use super::ProgressLine;
use super::reader::scrape_interval;
use ncclscope_model::units;

/// Every agent has it, from its pod's start.
const PRESENCE: &str = "ncclscope_processes";
const DAY: i64 = 86_400;
const SEARCHED_SECONDS: i64 = 30 * DAY;
const MAX_SEARCHED_SECONDS: i64 = 400 * DAY;
const BIN_SECONDS: i64 = 300;
pub(super) const RUNS_APART_SECONDS: i64 = 1800;
const USUAL_SCRAPE_INTERVAL: Duration = Duration::from_secs(15);
const MAX_SUGGESTIONS: usize = 8;

/// Which job, and which part of its time.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    pub namespace: String,
    pub job: String,
    pub kind: Option<String>,
    pub cluster: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

/// The job is not there, or is not the only one.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoSuchJob(String);

pub(super) struct JobRun {
    /// They select its series.
    pub(super) matchers: String,
    /// As a PromQL string.
    pub(super) namespace: String,
    /// From its agents' first sample to their last.
    pub(super) span: Range<Timestamp>,
    /// Until when the operator may have told of it.
    pub(super) told_until: Timestamp,
    pub(super) scraped_every: Duration,
    pub(super) is_running: bool,
}

pub(super) async fn find(client: &Client, wanted: &Wanted, progress: &ProgressLine) -> Result<JobRun> {
    let labels = [
        ("job_name", Some(&wanted.job)),
        ("job_kind", wanted.kind.as_ref()),
        ("cluster", wanted.cluster.as_ref()),
    ];
    let matcher = |(label, value): (_, Option<&String>)| Some(format!("{label}={}", quote(value?)));
    let (namespace, job) = (quote(&wanted.namespace), labels.into_iter().filter_map(matcher).join(","));
    let presence = format!("{PRESENCE}{{namespace={namespace},{job}}}");

    let now =
        client.instant("time()", None).await?.first().context("Prometheus does not tell its time")?.value();
    let until = wanted.until.map_or(i64::MAX, Timestamp::as_second).min(now.ceil() as i64);
    let since = wanted.since.map_or(until - SEARCHED_SECONDS, Timestamp::as_second);
    ensure!(since < until, "--since must be before --until, and before now");
    ensure!(until - since <= MAX_SEARCHED_SECONDS, "at most 400 days can be read: give a later --since");
    let bins = seen_in(client, &presence, since..until, wanted.since.is_none(), progress).await?;
    let (Some(first), Some(last)) = (bins.first(), bins.last()) else {
        return Err(unknown(client, wanted, until - since).await.into());
    };
    let kinds: BTreeSet<_> = bins.iter().map(|bin| bin.flags.as_str()).collect();
    if kinds.len() > 1 {
        let flags = Vec::from_iter(kinds).join(", or ");
        return Err(NoSuchJob(format!("several jobs are called {:?} there: add {flags}", wanted.job)).into());
    }

    let at = async |query: String, at| {
        anyhow::Ok(client.instant(&query, Some(Timestamp::from_second(at)?)).await?)
    };
    let raw = || format!("{presence}[{BIN_SECONDS}s]");
    let edges = [at(raw(), first.until).await?, at(raw(), last.until).await?].concat();
    let times = || edges.iter().flat_map(|series| &series.samples).map(|&(at, _)| at);
    let start = (times().reduce(f64::min).map_or(first.until, |at| at as i64)).max(since);
    let end = (times().reduce(f64::max).map_or(last.until, |at| at.ceil() as i64)).max(start + 1);
    let scraped_every = scrape_interval(&edges).unwrap_or(USUAL_SCRAPE_INTERVAL);
    let grace = 60 + 2 * scraped_every.as_secs() as i64;
    let is_running = until - end < grace && !at(format!("count({presence})"), until).await?.is_empty();
    let displaced = format!("ncclscope_job_info{{exported_namespace={namespace},{job}}}");
    let displaced = format!("count by (namespace) (count_over_time({displaced}[{RUNS_APART_SECONDS}s]))");
    let operators = at(displaced, end).await?;
    let operators = operators.iter().map(|series| series.label("namespace"));
    Ok(JobRun {
        matchers: format!("{},{job}", of_namespace(&wanted.namespace, operators)),
        namespace,
        span: Timestamp::from_second(start)?..Timestamp::from_second(end)?,
        told_until: Timestamp::from_second((end + grace).min(until).max(end))?,
        scraped_every,
        is_running,
    })
}

/// Some minutes in which a job was seen.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Bin {
    until: i64,
    /// Those that tell it from its namesakes.
    flags: String,
}

/// In order. It goes back a day at a time.
async fn seen_in(
    client: &Client,
    presence: &str,
    seconds: Range<i64>,
    wants_only_the_last_run: bool,
    progress: &ProgressLine,
) -> Result<Vec<Bin>> {
    let query = format!("count by (job_kind, cluster) (count_over_time({presence}[{BIN_SECONDS}s]))");
    let binned = |all: Vec<Series>| {
        let bins = all.iter().flat_map(|series| {
            series.samples.iter().map(|&(at, _)| Bin { until: at as i64, flags: flags_for(series) })
        });
        Vec::from_iter(bins)
    };
    // Thanos moves a range back to multiples of its interval, which would leave out the last minutes.
    let mut bins = binned(client.instant(&query, Some(Timestamp::from_second(seconds.end)?)).await?);
    let mut bar = None;
    let days = (seconds.start + 1..=seconds.end).rev().step_by(DAY as usize);
    for (day, end) in days.enumerate() {
        if day == 1 {
            bar =
                Some(progress.of("when the job ran", ((seconds.end - seconds.start + DAY - 1) / DAY) as u64));
        }
        bar.iter().for_each(|bar| bar.set_position(day as u64));
        let start = end - (end - seconds.start - 1).min(DAY - 1) / BIN_SECONDS * BIN_SECONDS;
        let (from, to) = (Timestamp::from_second(start)?, Timestamp::from_second(end)?);
        bins.extend(binned(client.range(&query, from, to, Duration::from_secs(BIN_SECONDS as u64)).await?));
        bins.sort_unstable();
        if wants_only_the_last_run && !bins.is_empty() {
            let silence =
                bins.windows(2).rposition(|pair| pair[1].until - pair[0].until > RUNS_APART_SECONDS);
            bins.drain(..silence.map_or(0, |index| index + 1));
            if bins[0].until - start > RUNS_APART_SECONDS {
                break;
            }
        }
    }
    bar.iter().for_each(indicatif::ProgressBar::finish_and_clear);
    Ok(bins)
}

fn flags_for(series: &Series) -> String {
    let flags = [("--kind", series.label("job_kind")), ("--cluster", series.label("cluster"))];
    let known = flags.iter().filter(|(_, value)| !value.is_empty());
    known.map(|(flag, value)| format!("{flag} {value}")).join(" ")
}

async fn unknown(client: &Client, wanted: &Wanted, seconds: i64) -> NoSuchJob {
    let mut known = jobs(client).await.unwrap_or_default();
    known.sort_by_key(|it| (it.job != wanted.job, it.namespace != wanted.namespace));
    let names = known.iter().take(MAX_SUGGESTIONS).map(|it| format!("{}/{}", it.namespace, it.job));
    let advice = match Vec::from_iter(names).join(", ") {
        names if names.is_empty() => {
            "It has none at all from the last week: check that it scrapes the agents".into()
        }
        names => format!("It has {names}{}", if known.len() > MAX_SUGGESTIONS { " and others" } else { "" }),
    };
    let (Wanted { namespace, job, .. }, searched) = (wanted, words::time(seconds as f64));
    NoSuchJob(format!(
        "Prometheus has no job {job:?} in namespace {namespace:?} in the {searched} searched. {advice}"
    ))
}

/// Those that run, or were diagnosed in the last week.
pub async fn jobs(client: &Client) -> Result<Vec<Wanted>> {
    let diagnosed = r#"label_replace(count_over_time(ncclscope_job_ranks[7d]), "namespace", "$1", "exported_namespace", "(.+)")"#;
    let query = format!("count by (namespace, job_name, job_kind, cluster) ({diagnosed} or {PRESENCE})");
    let job = |series: Series| {
        let [kind, cluster] = ["job_kind", "cluster"].map(|label| series.labels.get(label).cloned());
        let [namespace, job] = ["namespace", "job_name"].map(|label| series.label(label).to_owned());
        Wanted { namespace, job, kind, cluster, since: None, until: None }
    };
    let mut jobs: Vec<_> = client.instant(&query, None).await?.into_iter().map(job).collect();
    jobs.retain(|it| !it.job.is_empty());
    jobs.sort_by(|a, b| (&a.namespace, &a.job).cmp(&(&b.namespace, &b.job)));
    Ok(jobs)
}

/// A time with its zone, or how long ago.
pub fn parse_time(text: &str) -> Result<Timestamp, String> {
    let text = text.trim().trim_end_matches(" ago");
    let days = text.strip_suffix(['d', 'D']).and_then(|days| days.trim().parse::<u16>().ok());
    let length = days
        .map(|days| Duration::from_secs(u64::from(days) * DAY as u64))
        .or(units::positive_duration(text).ok());
    let ago =
        length.and_then(|length| Timestamp::now().checked_sub(SignedDuration::try_from(length).ok()?).ok());
    // As the page spells times.
    (ago.or(text.replace(" UTC", "Z").parse().ok())).ok_or(
        "write a time with its zone, such as 2026-03-01T12:00:00Z, or how long ago, such as 90m or 7d".into(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_write_them_but_never_without_a_zone() {
        for text in ["2026-03-01T12:00:00Z", " 2026-03-01 12:00:00 UTC", "2026-03-01T13:00+01:00"] {
            assert_eq!(parse_time(text).map(Timestamp::as_second), Ok(1_772_366_400), "{text}");
        }
        let hours_ago = |text| {
            (Timestamp::now().duration_since(parse_time(text).unwrap()).as_secs_f64() / 3600.0).round()
        };
        assert_eq!(["7d", "120m", "3h ago"].map(hours_ago), [168.0, 2.0, 3.0]);
        assert!(parse_time("2026-03-01 12:00").unwrap_err().contains("with its zone"));
    }
}
