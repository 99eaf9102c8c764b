//! The page of curves. Its words are plain HTML, and `page.js` draws the rest.

use ncclscope_model::Finding;
use ncclscope_probe::import::{ImportedRun, RunGroup};
use ncclscope_probe::words::{count, rate, time};
use ncclscope_probe::{Measurement, Point, Verdict};
use ncclscope_report::{Shell, escape};
use serde::Serialize;

use super::{import, measure, tables};

/// As many as there are colours.
const MAX_CURVES: usize = 8;
const MAX_CHARTS: usize = 24;

#[derive(Serialize)]
struct ChartData {
    /// The headings, and then the rows.
    table: Vec<Vec<String>>,
    charts: Vec<Chart>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Chart {
    title: String,
    /// What the size over the time is called.
    rate_title: &'static str,
    curves: Vec<ChartCurve>,
}

#[derive(Serialize)]
struct ChartCurve {
    name: String,
    /// Bytes and seconds.
    points: Vec<(u64, f64)>,
}

impl ChartCurve {
    fn new(name: String, points: &[Point]) -> Self {
        Self { name, points: points.iter().map(|point| (point.bytes, point.seconds)).collect() }
    }
}

pub(super) fn of_probe(results: &measure::Results) -> String {
    let measure::Results { findings, notes, measurements, failures, .. } = results;
    let row = |found: &Measurement| {
        let [out, back] =
            [found.forward_bits_per_second, found.backward_bits_per_second].map(|bits| rate(bits as f64));
        vec![tables::title(found), time(found.latency_seconds), out, back]
    };
    let headings = ["pair", "latency", "stream out", "stream back"].map(str::to_owned).into();
    let curve = |found: &Measurement| ChartCurve::new(found.far.label(&found.near), &found.points);
    let chart = |some: &[Measurement]| Chart {
        title: "By message size".to_owned(),
        rate_title: "Ping-pong bandwidth",
        curves: some.iter().map(curve).collect(),
    };
    let data = ChartData {
        table: [headings].into_iter().chain(measurements.iter().map(row)).collect(),
        charts: measurements.chunks(MAX_CURVES).map(chart).collect(),
    };
    let tail = [(findings.len(), "finding"), (failures.len(), "failure")]
        .into_iter()
        .filter(|&(number, _)| number > 0);
    let tail: String = tail.map(|(number, noun)| format!(", {}", count(number, noun))).collect();
    let doubt =
        if results.verdict == Verdict::Inconclusive { " The links are not known to be healthy." } else { "" };
    let warnings = measurements.iter().flat_map(|found| &found.warnings);
    let notes: Vec<_> = warnings.chain(notes).cloned().collect();
    let failures: Vec<_> = failures.iter().map(ToString::to_string).collect();
    page(
        &format!("{} measured{tail}.{doubt}", count(measurements.len(), "pair")),
        results.verdict,
        findings,
        &notes,
        &failures,
        &data,
    )
}

pub(super) fn of_import(results: &import::Results, kinds: &[RunGroup]) -> String {
    let rows = [import::headings(kinds)].into_iter().chain(kinds.iter().map(import::figures));
    let mut largest: Vec<_> = kinds.iter().collect();
    largest.sort_by_key(|kind| std::cmp::Reverse(kind.runs.len()));
    let data = ChartData {
        table: rows.map(Vec::from).collect(),
        charts: largest.into_iter().take(MAX_CHARTS).map(median_and_slowest).collect(),
    };
    let failures: Vec<_> = results.failed_pairs.iter().map(import::FailedPair::sentence).collect();
    page(
        &results.summary(),
        results.verdict,
        &results.report.findings,
        &results.report.notes,
        &failures,
        &data,
    )
}

fn median_and_slowest(RunGroup { title, runs }: &RunGroup) -> Chart {
    let name = |run: &ImportedRun| match (&run.ranks[..], run.nodes()) {
        ([one, other], _) => format!("{}, {}", one.port_name(), other.port_name()),
        (_, nodes) if matches!(nodes.len(), 1 | 2) => nodes.join(", "),
        _ => run.file.clone(),
    };
    let median = runs.len() / 2;
    let others = (0..runs.len()).filter(|&index| index != median).take(MAX_CURVES - 1);
    let curve = |index: usize| {
        let mark = if index == median && runs.len() > 2 { "median: " } else { "" };
        ChartCurve::new(format!("{mark}{}", name(runs[index])), &runs[index].points)
    };
    Chart {
        title: if runs.len() > MAX_CURVES {
            format!("{title}: the median and the slowest")
        } else {
            title.clone()
        },
        rate_title: if runs[0].is_netpipe() { "Ping-pong bandwidth" } else { "Algorithm bandwidth" },
        curves: [median].into_iter().chain(others).map(curve).collect(),
    }
}

fn page(
    summary: &str,
    verdict: Verdict,
    findings: &[Finding],
    notes: &[String],
    failures: &[String],
    data: &ChartData,
) -> String {
    let list = |items: &[String]| {
        let items: String = items.iter().map(|item| format!("<li>{}</li>", escape(item))).collect();
        if items.is_empty() { items } else { format!(r#"<ul class="notes">{items}</ul>"#) }
    };
    let finding = |finding: &Finding| {
        let kind = finding.kind;
        format!(
            r#"<p style="margin-top: 10px"><span class="chip">{kind}</span> {}</p>"#,
            escape(&finding.text())
        )
    };
    let tone = match verdict {
        Verdict::Failed => "bad",
        Verdict::Inconclusive => "unknown",
        Verdict::Passed => "good",
    };
    let findings: String = findings.iter().map(finding).collect();
    let mut body = format!(
        r#"<section id="verdict" class="{tone}"><h1>{}</h1>{findings}{}</section>"#,
        escape(summary),
        list(notes)
    );
    if !failures.is_empty() {
        body += &format!("<section><h2>Failed to run</h2>{}</section>", list(failures));
    }
    Shell { title: "ncclscope probe", body: &body, data, script: include_str!("page.js") }.to_html()
}
