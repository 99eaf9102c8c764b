//! `ncclscope probe import`

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use ncclscope_probe::import::{Import, ImportedRun, RunGroup};
use ncclscope_probe::words::{count, rate, time};
use ncclscope_probe::{Judgement, Verdict};
use ncclscope_report::Report;
use serde::Serialize;

use super::{Threshold, page, print, tables, to_json};
use crate::report::ReportFile;
use crate::say;

/// Of each list on a terminal. The report has them all.
const MAX_LINES: usize = 40;

#[derive(clap::Args)]
#[group(id = "import")]
pub(super) struct Arguments {
    /// Logs of nccl-tests, NetPIPE's output, folders of them, or - for standard input
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Also write FILE.json, or FILE.html with the curves
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    threshold: Threshold,
}

/// A job's report, and what only an import has.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Results<'a> {
    #[serde(flatten)]
    pub(super) report: Report,
    pub(super) verdict: Verdict,
    pub(super) failed_pairs: Vec<FailedPair<'a>>,
    runs: &'a [ImportedRun],
}

/// Nodes of which some run failed. A run that names no nodes stands alone.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct FailedPair<'a> {
    nodes: Vec<&'a str>,
    failed_runs: usize,
    runs: usize,
    /// Of the first that failed.
    file: &'a str,
    reason: &'a str,
}

impl FailedPair<'_> {
    pub(super) fn sentence(&self) -> String {
        let Self { nodes, failed_runs, runs, file, reason } = self;
        let who = if nodes.is_empty() { "Unknown nodes".to_owned() } else { nodes.join(", ") };
        format!("{who}: {failed_runs} of {} failed. In {file}: {reason}", count(*runs, "run"))
    }
}

pub(super) fn run(Arguments { paths, report, threshold }: Arguments) -> Result<()> {
    let file = report.map(|path| ReportFile::prepare("--report", path)).transpose()?;
    let import = Import::read(&paths)?;
    let skipped = import.unreadable.iter().chain(&import.skipped);
    skipped.take(MAX_LINES).for_each(|why| say(format_args!("skipped {why}")));
    let (results, kinds) =
        (results(&import, import.judge(&threshold.rules(), Timestamp::now())), import.kinds());
    print(&text(&results, &kinds))?;
    let Some(file) = file else { return Ok(()) };
    file.write_text(&if file.is_page() { page::of_import(&results, &kinds) } else { to_json(&results) })
}

fn results(import: &Import, judgement: Judgement) -> Results<'_> {
    let Judgement { verdict, findings, mut notes, links, .. } = judgement;
    let skipped = import.skipped.len();
    notes.extend((skipped > 0).then(|| format!("{} held no result.", count(skipped, "file"))));
    let nodes = import.runs.iter().flat_map(ImportedRun::nodes).collect::<BTreeSet<_>>().len();
    let ranks = import.runs.iter().map(|run| run.ranks.len()).max().unwrap_or(0);
    let failed_pairs = failed_pairs(&import.runs);
    let failed = import.runs.iter().filter(|run| run.failure.is_some()).count();
    notes.extend((failed > 0).then(|| format!("{failed} of {} failed.", count(import.runs.len(), "run"))));
    Results {
        report: Report {
            health: Some(verdict.health()),
            ranks,
            nodes,
            findings,
            notes,
            links,
            ..Report::default()
        },
        verdict,
        failed_pairs,
        runs: &import.runs,
    }
}

/// Those that failed most often first.
fn failed_pairs(runs: &[ImportedRun]) -> Vec<FailedPair<'_>> {
    let mut by_nodes = BTreeMap::<_, Vec<_>>::new();
    for run in runs {
        by_nodes.entry((run.nodes(), run.ranks.is_empty().then_some(&run.file))).or_default().push(run);
    }
    let pairs = by_nodes.into_iter().filter_map(|((nodes, _), runs)| {
        let mut failed = runs.iter().filter_map(|run| Some((&run.file, run.failure.as_ref()?)));
        let (file, reason) = failed.next()?;
        Some(FailedPair { nodes, failed_runs: 1 + failed.count(), runs: runs.len(), file, reason })
    });
    let mut pairs: Vec<_> = pairs.collect();
    pairs.sort_by_key(|pair| std::cmp::Reverse(pair.failed_runs));
    pairs
}

impl Results<'_> {
    /// What it all comes to.
    pub(super) fn summary(&self) -> String {
        let files = self.runs.iter().map(|run| &run.file).collect::<BTreeSet<_>>().len();
        let failed = self.failed_pairs.iter().map(|pair| pair.failed_runs).sum();
        let found = match (self.report.findings.len(), self.verdict) {
            (0, Verdict::Passed) => "no slow link or node was found".into(),
            (0, Verdict::Failed) => "some results were wrong".into(),
            (0, _) if failed == self.runs.len() => "nothing was measured".into(),
            (0, _) => "the links are not known to be healthy".into(),
            (findings, _) => count(findings, "finding"),
        };
        let failed =
            if failed == 0 { String::new() } else { format!(", and {} failed", count(failed, "run")) };
        format!("{} in {}: {found}{failed}.", count(self.runs.len(), "run"), count(files, "file"))
    }
}

/// Of a kind's runs: how many, their lowest, median and highest rate, and NetPIPE's median latency.
pub(super) fn figures(kind: &RunGroup) -> [String; 6] {
    let runs = &kind.runs;
    let picked = [0, runs.len() / 2, runs.len() - 1].map(|index| runs[index]);
    let [lowest, median, highest] = picked.map(|run| {
        let bits = run.bits_per_second.unwrap_or(0) as f64;
        // nccl-tests' users know their bus bandwidth in bytes.
        if run.is_netpipe() { rate(bits) } else { format!("{:.2} GB/s", bits / 8e9) }
    });
    let latency = if picked[1].is_netpipe() { time(picked[1].latency_seconds()) } else { String::new() };
    [kind.title.clone(), runs.len().to_string(), lowest, median, highest, latency]
}

pub(super) fn headings(kinds: &[RunGroup]) -> [String; 6] {
    let has_latency = kinds.iter().any(|kind| kind.runs[0].is_netpipe());
    ["test", "runs", "lowest", "median", "highest", if has_latency { "latency" } else { "" }]
        .map(str::to_owned)
}

fn text(results: &Results, kinds: &[RunGroup]) -> String {
    let width = kinds.iter().take(MAX_LINES).map(|kind| kind.title.chars().count()).max().unwrap_or(0);
    let row = |[test, runs, lowest, median, highest, latency]: [String; 6]| {
        format!("{test:width$} {runs:>5} {lowest:>13} {median:>13} {highest:>13} {latency:>9}")
            .trim_end()
            .to_owned()
    };
    let mut parts = Vec::new();
    if !kinds.is_empty() {
        parts.push(format!("{}\n{}", row(headings(kinds)), some_lines(kinds, |kind| row(figures(kind)))));
    }
    if !results.failed_pairs.is_empty() {
        parts.push(format!(
            "Failed to run:\n{}",
            some_lines(&results.failed_pairs, |pair| format!("  {}", pair.sentence()))
        ));
    }
    parts.push(tables::findings(&results.report.findings, &results.report.notes));
    parts.push(results.summary() + "\n");
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

fn some_lines<T>(items: &[T], line: impl Fn(&T) -> String) -> String {
    let more =
        items.len().checked_sub(MAX_LINES).filter(|&more| more > 0).map(|more| format!("  and {more} more"));
    items.iter().take(MAX_LINES).map(line).chain(more).map(|line| line + "\n").collect()
}
