//! `ncclscope probe import`

use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use ncclscope_probe::import::Import;
use ncclscope_probe::words::{rate, time};
use ncclscope_probe_report::{Results, Source, TestSummary};

use super::{Threshold, print, tables, write};
use crate::report::ReportFile;
use crate::say;

/// Of each list on a terminal. The report has them all.
const MAX_LINES: usize = 40;

#[derive(clap::Args)]
#[group(id = "import")]
pub(super) struct Arguments {
    /// Logs or JSON of nccl-tests or perftest, NetPIPE's output, folders of them, or - for standard input
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Also write FILE.json, or FILE.html with the map and the curves
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    threshold: Threshold,
}

pub(super) fn run(Arguments { paths, report, threshold }: Arguments) -> Result<()> {
    let file = report.map(|path| ReportFile::prepare("--report", path)).transpose()?;
    let import = Import::read(&paths)?;
    let skipped = import.unreadable.iter().chain(&import.skipped);
    skipped.take(MAX_LINES).for_each(|why| say(format_args!("skipped {why}")));
    let results = Results::new(import.judge(&threshold.rules(), Timestamp::now()), Source::Import(import));
    print(&text(&results))?;
    file.map_or(Ok(()), |file| write(&file, &results))
}

fn text(results: &Results) -> String {
    let failed = some_lines(&results.failed_pairs(), |pair| format!("  {}", pair.sentence()));
    let parts = [
        tests(results),
        if failed.is_empty() { failed } else { format!("Failed to run:\n{failed}") },
        tables::findings(results),
        format!("{}\n{}\n", results.coverage(), results.summary()),
    ];
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n")
}

/// Those with a run that finished.
fn tests(results: &Results) -> String {
    let figures = |test: TestSummary| {
        let [lowest, median, highest] = test.rates?.map(|bits| rate(bits as f64));
        let latency = test.latency_seconds.map(time).unwrap_or_default();
        Some([test.title.to_owned(), (test.runs - test.failed).to_string(), lowest, median, highest, latency])
    };
    let rows = Vec::from_iter(results.tests().into_iter().filter_map(figures));
    let Some(width) = rows.iter().take(MAX_LINES).map(|[title, ..]| title.chars().count()).max() else {
        return String::new();
    };
    let line = |[test, runs, lowest, median, highest, latency]: &[String; 6]| {
        format!("{test:width$} {runs:>5} {lowest:>13} {median:>13} {highest:>13} {latency:>9}")
            .trim_end()
            .to_owned()
    };
    let latency = if rows.iter().all(|[.., latency]| latency.is_empty()) { "" } else { "latency" };
    let headings = ["test", "runs", "lowest", "median", "highest", latency].map(str::to_owned);
    format!("{}\n{}{}\n", line(&headings), some_lines(&rows, line), results.measures().join("\n"))
}

fn some_lines<T>(items: &[T], line: impl Fn(&T) -> String) -> String {
    let more =
        items.len().checked_sub(MAX_LINES).filter(|&more| more > 0).map(|more| format!("  and {more} more"));
    items.iter().take(MAX_LINES).map(line).chain(more).map(|line| line + "\n").collect()
}
