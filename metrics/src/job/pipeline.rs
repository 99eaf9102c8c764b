//! A job's pipeline stages and data-parallel groups as series.

use ncclscope_model::{Pipeline, words};

use super::MAX_TEXT;
use crate::{Labels, Metric, MetricSet};

const RANKS: Metric = Metric::gauge("ncclscope_pipeline_stage_ranks", "How many ranks a pipeline stage has");
const SENT: Metric =
    Metric::gauge("ncclscope_pipeline_stage_sent_bytes", "Bytes that a stage has sent to other stages");
const WAIT: Metric = Metric::gauge(
    "ncclscope_pipeline_stage_wait_ratio",
    "The share of a stage's time spent in NCCL operations",
);
const BUBBLE: Metric = Metric::gauge(
    "ncclscope_pipeline_stage_bubble_ratio",
    "The share of a stage's time spent waiting to receive from another stage",
);
const GROUP_RANKS: Metric =
    Metric::gauge("ncclscope_data_parallel_group_ranks", "How many ranks a data-parallel group has");

const MAX_STAGES: usize = 128;
const MAX_GROUPS: usize = 256;

pub(super) fn write(page: &mut MetricSet, job: &Labels, pipeline: &Pipeline) {
    for stage in pipeline.stages.iter().take(MAX_STAGES) {
        let labels = job.with([("stage", stage.index)]);
        page.set(RANKS, &labels.with([("ranks", list(&stage.ranks))]), stage.ranks.len() as f64);
        page.set(SENT, &labels, stage.sent_bytes as f64);
        page.set(WAIT, &labels, stage.waiting_share);
        page.set(BUBBLE, &labels, stage.bubble_share);
    }
    for (index, ranks) in pipeline.data_parallel_groups.iter().enumerate().take(MAX_GROUPS) {
        let labels = job.with([("group", index.to_string()), ("ranks", list(ranks))]);
        page.set(GROUP_RANKS, &labels, ranks.len() as f64);
    }
}

/// Such as `0-3,8`, in the order given. A list that is cut short ends in `,…`.
pub(super) fn list(ranks: &[u32]) -> String {
    let mut text = String::new();
    for (run, _) in words::runs(ranks) {
        text += if text.is_empty() { "" } else { "," };
        if text.len() > MAX_TEXT {
            return text + "…";
        }
        text += &run;
    }
    text
}
