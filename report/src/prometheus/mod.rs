//! A job's report from what a Prometheus holds of it: our own metrics, DCGM's and cAdvisor's.

#![allow(missing_docs, reason = "an item is documented where its name is not enough")]

mod findings;
mod gpus;
mod links;
mod pods;
mod progress;
mod reader;
mod search;
mod segments;
mod work;

use std::collections::BTreeSet;

use crate::{Id, Job, Report, TimelineBuilder};
use anyhow::Result;
use jiff::Timestamp;
use ncclscope_model::{CoverageGap, Goodput};
use ncclscope_prometheus::{Client, Series};

pub use progress::ProgressLine;
use reader::RangeReader;
pub use search::{NoSuchJob, Wanted, jobs, parse_time};

pub async fn report(client: &Client, wanted: &Wanted, progress: &ProgressLine) -> Result<Report> {
    let client = &client.taking_partial_answers();
    // A job that was not found may be in the store that did not answer.
    let found = search::find(client, wanted, progress).await;
    let mut run = found.map_err(|error| client.partial().map_or(error, Into::into))?;
    if wanted.since.is_none() {
        let intervals = TimelineBuilder::new(run.span.start, run.scraped_every).intervals_until(run.span.end);
        let created_at = created_again_at(&RangeReader { client, run: &run, intervals, progress }).await?;
        run.span.start = created_at.filter(|at| run.span.contains(at)).unwrap_or(run.span.start);
    }
    let mut timeline = TimelineBuilder::new(run.span.start, run.scraped_every);
    let intervals = timeline.intervals_until(run.span.end);
    let reader = RangeReader { client, run: &run, intervals, progress };

    let agents = reader.latest("pods", "ncclscope_processes").await?;
    let ranks = reader.latest("ranks", "ncclscope_rank_info").await?;
    let diagnosed = reader.latest("the job's size", "ncclscope_job_ranks").await?;
    let most = |all: &[Series]| all.iter().flat_map(|it| &it.samples).map(|it| it.1 as usize).max();
    let nodes = most(&reader.latest("the job's size", "ncclscope_job_nodes").await?);
    let info = reader.latest("the job's ids", "ncclscope_job_info").await?;
    let told_until = reader.seen("the job's size", "max", "ncclscope_job_ranks").await?;
    let told_until = told_until.iter().map(Series::value).fold(0.0, f64::max);
    let (mut gaps, notes) = last_notes(&reader, told_until).await?;

    let mut report = Report {
        ranks: most(&diagnosed).unwrap_or(ranks.len()),
        nodes: nodes.unwrap_or(values_of(&agents, "node").len()),
        findings: findings::read(&reader, told_until).await?,
        notes,
        goodput: goodput(&reader).await?,
        operations: work::operations(&reader).await?,
        pipeline: work::pipeline(&reader).await?,
        ..Report::default()
    };
    links::read(&reader, &mut timeline, &mut report).await?;
    work::over_time(&reader, &mut timeline).await?;
    or_noted(segments::read(&reader, &mut timeline).await, "named segments", &mut report.notes)?;
    let pods = values_of(&agents, "pod");
    let gpus = gpus::read(&reader, &mut timeline, &ranks, &pods).await;
    let gpus = or_noted(gpus, "GPUs", &mut report.notes)?;
    let cpus = pods::read(&reader, &mut timeline, &pods).await;
    let cpus = or_noted(cpus, "pods", &mut report.notes)?;

    if diagnosed.is_empty() {
        let message = "Prometheus has none of the operator's metrics for this job, and so no findings or links. Check that it scrapes the operator.";
        gaps.push(CoverageGap::new("not_scraped", message));
    }
    gaps.extend(client.partial().map(|doubt| CoverageGap::new("partial_answer", format!("{doubt}."))));
    let joined =
        |all, label| Some(Vec::from_iter(values_of(all, label)).join(", ")).filter(|it| !it.is_empty());
    let ids = [
        ("Namespace", Some(wanted.namespace.clone())),
        ("Kind", joined(&agents, "job_kind")),
        ("Cluster", joined(&agents, "cluster")),
        ("UID", joined(&info, "job_uid")),
        ("Attempt", joined(&info, "attempt")),
    ];
    let job = Job {
        name: wanted.job.clone(),
        ids: ids.into_iter().filter_map(|(name, value)| Some(Id::new(name, value?))).collect(),
        until: run.span.end,
        is_running: run.is_running,
        are_findings_unknown: diagnosed.is_empty(),
        gpus: gpus.count.or(Some(values_of(&ranks, "gpu_uuid").len()).filter(|&count| count > 0)),
        gpu_model: gpus.model,
        cpus,
        nccl_version: joined(&ranks, "nccl_version"),
        ..Job::default()
    };
    Ok(timeline.complete(report.judged(gaps, !run.is_running), job))
}

/// A server may refuse a query that names a large job's every GPU or pod. The rest of the report is still of use.
fn or_noted<T: Default>(read: Result<T>, whose: &str, notes: &mut Vec<String>) -> Result<T> {
    read.or_else(|error| match error.downcast_ref() {
        Some(cause) if reader::is_too_much(cause) => {
            notes.push(format!("Figures of the job's {whose} are missing. {cause}"));
            Ok(T::default())
        }
        _ => Err(error),
    })
}

/// When the last job of this name was first seen, if one that was deleted had the name before it.
async fn created_again_at(reader: &RangeReader<'_>) -> Result<Option<Timestamp>> {
    let first_seen = reader.seen("the job's ids", "min", "ncclscope_job_info").await?;
    let first_of = |uid| {
        first_seen.iter().filter(move |it| it.label("job_uid") == uid).map(|it| it.value() as i64).min()
    };
    let starts: Vec<_> = values_of(&first_seen, "job_uid").into_iter().filter_map(first_of).collect();
    Ok(starts.iter().max().filter(|_| starts.len() > 1).and_then(|&at| Timestamp::from_second(at).ok()))
}

/// Under `run`, each node has series of its own.
async fn goodput(reader: &RangeReader<'_>) -> Result<Option<Goodput>> {
    let all = reader.latest("goodput", "ncclscope_job_goodput_gpu_seconds").await?;
    let hours = |state| {
        let of_state = || all.iter().filter(|it| it.label("state") == state);
        let sources = BTreeSet::from_iter(of_state().map(|it| (it.label("node"), it.label("task"))));
        let last = |source| {
            of_state()
                .filter(|it| (it.label("node"), it.label("task")) == source)
                .max_by_key(|it| last_seen(it))
        };
        sources.into_iter().filter_map(last).map(Series::value).sum::<f64>() / 3600.0
    };
    Ok(Some(Goodput::of_hours(Goodput::STATES.map(hours))).filter(|it| it.total() > 0.0))
}

/// The gaps and the advice that still held at the job's last diagnosis.
async fn last_notes(reader: &RangeReader<'_>, told_until: f64) -> Result<(Vec<CoverageGap>, Vec<String>)> {
    let series = "ncclscope_job_note";
    let mut held = reader.seen("notes", "max", series).await?;
    held.retain(|note| reader.has_lasted(note.value(), told_until));
    held.sort_by(|a, b| b.value().total_cmp(&a.value()));
    let values = reader.latest("notes", series).await?;
    let (mut gaps, mut advice) = (Vec::<CoverageGap>::new(), BTreeSet::new());
    for note in &held {
        let (reason, message) = (note.label("reason"), note.label("note"));
        if reason.is_empty() {
            advice.insert(message.to_owned());
        } else if gaps.iter().all(|gap| gap.reason != reason) {
            let is_past = values.iter().filter(|it| it.label("note") == message).all(|it| it.value() == 0.0);
            gaps.push(CoverageGap { is_past, ..CoverageGap::new(reason, message) });
        }
    }
    Ok((gaps, advice.into_iter().collect()))
}

fn last_seen(series: &Series) -> i64 {
    series.samples.last().map_or(0, |&(at, _)| at as i64)
}

fn values_of<'a>(all: &'a [Series], label: &str) -> BTreeSet<&'a str> {
    all.iter().map(|series| series.label(label)).filter(|value| !value.is_empty()).collect()
}
