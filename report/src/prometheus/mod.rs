//! A job's report from what a Prometheus holds of it: our own metrics, DCGM's and cAdvisor's.

#![allow(missing_docs, reason = "an item is documented where its name is not enough")]

mod findings;
mod gpus;
mod links;
mod pods;
mod progress;
mod reader;
mod search;
mod work;

use std::collections::BTreeSet;

use crate::{Id, Job, Report, TimelineBuilder};
use anyhow::Result;
use ncclscope_prometheus::{Client, Series};

pub use progress::ProgressLine;
use reader::RangeReader;
pub use search::{NoSuchJob, Wanted, jobs, parse_time};

pub async fn report(client: &Client, wanted: &Wanted, progress: &ProgressLine) -> Result<Report> {
    let run = search::find(client, wanted, progress).await?;
    let mut timeline_builder = TimelineBuilder::new(run.span.start, run.scraped_every);
    let intervals = timeline_builder.intervals_until(run.span.end);
    let reader = RangeReader { client, run: &run, intervals, progress };

    let agents = reader.latest("pods", &reader.own("ncclscope_processes")).await?;
    let ranks = reader.latest("ranks", &reader.own("ncclscope_rank_info")).await?;
    let diagnosed = reader.latest("the job's size", &reader.own("ncclscope_job_ranks")).await?;
    let most = |all: &[Series]| all.iter().flat_map(|it| &it.samples).map(|it| it.1 as usize).max();
    let nodes = most(&reader.latest("the job's size", &reader.own("ncclscope_job_nodes")).await?);
    let info = reader.latest("the job's ids", &reader.own("ncclscope_job_info")).await?;
    let notes = reader.latest("notes", &reader.own("ncclscope_job_note")).await?;

    let mut report = Report {
        ranks: most(&diagnosed).unwrap_or(ranks.len()),
        nodes: nodes.unwrap_or(values_of(&agents, "node").len()),
        findings: findings::read(&reader).await?,
        notes: values_of(&still_held(notes, &diagnosed), "note").into_iter().map(Into::into).collect(),
        operations: work::operations(&reader).await?,
        pipeline: work::pipeline(&reader).await?,
        ..Report::default()
    };
    links::read(&reader, &mut timeline_builder, &mut report).await?;
    work::over_time(&reader, &mut timeline_builder).await?;
    let pods = values_of(&agents, "pod");
    let gpus = gpus::read(&reader, &mut timeline_builder, &ranks, &pods).await;
    let gpus = or_noted(gpus, "GPUs", &mut report.notes)?;
    let cpus = pods::read(&reader, &mut timeline_builder, &pods).await;
    let cpus = or_noted(cpus, "pods", &mut report.notes)?;

    if diagnosed.is_empty() {
        report.notes.push("Prometheus has none of the operator's metrics for this job, and so no findings or links. Check that it scrapes the operator.".into());
    }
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
    Ok(timeline_builder.complete(report, job))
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

/// Leaves out what had gone by the last piece of time in which the job was diagnosed.
fn still_held(mut notes: Vec<Series>, diagnosed: &[Series]) -> Vec<Series> {
    let last = diagnosed.iter().map(last_seen).max();
    notes.retain(|note| Some(last_seen(note)) >= last);
    notes
}

fn last_seen(series: &Series) -> i64 {
    series.samples.last().map_or(0, |&(at, _)| at as i64)
}

fn values_of<'a>(all: &'a [Series], label: &str) -> BTreeSet<&'a str> {
    all.iter().map(|series| series.label(label)).filter(|value| !value.is_empty()).collect()
}
