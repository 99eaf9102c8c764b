//! The series that take the whole job to know. The operator and `ncclscope run` both write them here.

mod findings;
mod links;
mod pipeline;
mod tally;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use ncclscope_model::{Finding, Pipeline};

pub use findings::place;
pub use links::LinkTable;
pub use tally::Tally;

use crate::{Labels, Metric, Page};

/// Not part of [`Job::write`], since a job that sends nothing has it too.
pub const JOB_INFO: Metric = Metric::gauge("ncclscope_job_info", "1 for each running job that is profiled");

const RANKS: Metric = Metric::gauge("ncclscope_job_ranks", "The most ranks seen in a job at one time");
const NODES: Metric = Metric::gauge("ncclscope_job_nodes", "The nodes that a job's ranks were on");
const START: Metric = Metric::gauge("ncclscope_job_start_time_seconds", "When a job's diagnosis began");
const NOTE: Metric = Metric::gauge("ncclscope_job_note", "1 for each piece of advice that blames no place");
const GPU_SECONDS: Metric = Metric::counter(
    "ncclscope_job_gpu_seconds_total",
    "A job's ranks times the time that they were followed",
);
const LOST_GPU_SECONDS: Metric = Metric::counter(
    "ncclscope_job_lost_gpu_seconds_total",
    "GPU time that was lost while findings were open",
);

const MOST_NOTES: usize = 4;
const LONGEST_TEXT: usize = 1024;

/// What diagnosis has concluded of a job.
#[allow(missing_docs)]
pub struct Job<'a> {
    pub began_at: Timestamp,
    pub ranks: usize,
    pub nodes: usize,
    /// The open ones first.
    pub findings: &'a [Finding],
    pub notes: &'a [String],
    pub links: &'a LinkTable,
    pub pipeline: Option<&'a Pipeline>,
    pub tally: &'a Tally,
}

impl Job<'_> {
    /// Adds its series to a page, each with the labels `job`.
    pub fn write(&self, page: &mut Page, job: &Labels) {
        page.set(RANKS, job, self.ranks as f64);
        page.set(NODES, job, self.nodes as f64);
        page.set(START, job, unix_seconds(self.began_at));
        page.set(GPU_SECONDS, job, self.tally.gpu_seconds);
        page.set(LOST_GPU_SECONDS, job, self.tally.lost_gpu_seconds);
        for note in self.notes.iter().take(MOST_NOTES) {
            page.set(NOTE, &job.with([("note", clip(note, LONGEST_TEXT))]), 1.0);
        }
        findings::write(page, job, self.findings, self.tally);
        self.links.write(page, job);
        self.pipeline.into_iter().for_each(|pipeline| pipeline::write(page, job, pipeline));
    }
}

fn unix_seconds(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1e3
}

fn bytes_per_second(bits_per_second: u64) -> f64 {
    bits_per_second as f64 / 8.0
}

fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

fn rank_label(rank: Option<u32>) -> String {
    rank.map(|rank| rank.to_string()).unwrap_or_default()
}
