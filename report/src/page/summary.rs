//! The top of the page: the verdict, the findings with what to do, suggestions, and what changed since another run.

use itertools::Itertools;
use ncclscope_model::words::capitalized;
use ncclscope_model::{EvidenceItem, Finding, FindingState, Goodput, Place};

use crate::verdict::{self, MAX_FINDINGS};
use crate::{Change, Comparison, Report, escape, words};

/// The rest are folded away.
const SHOWN_FINDINGS: usize = 3;

pub(super) fn of(report: &Report) -> String {
    let name = report.job.as_ref().map_or("Job report".into(), |job| escape(&job.name));
    let tone = report.tone();
    format!(
        r#"<header><span class="job-name">{name}</span><span id="health" class="chip {tone}">{}</span><span class="product">ncclscope</span></header>
<section id="verdict" class="{tone}"><h1>{}</h1>
{}{}</section>
{}{}{}<noscript><p class="muted">The job's profile and charts need JavaScript: save this file and open it.</p></noscript>"#,
        report.health(),
        escape(&report.verdict()),
        findings(report),
        list(&report.notes),
        suggestions(report),
        report.goodput.map(|it| goodput(report, it)).unwrap_or_default(),
        report.comparison.as_ref().map(comparison).unwrap_or_default(),
    )
}

fn findings(report: &Report) -> String {
    let mut all = report.findings.iter().take(MAX_FINDINGS).map(|it| finding(report, it));
    let (shown, folded): (String, String) = (all.by_ref().take(SHOWN_FINDINGS).collect(), all.collect());
    if folded.is_empty() {
        return shown;
    }
    let more = words::count(report.findings.len().min(MAX_FINDINGS) - SHOWN_FINDINGS, "more finding");
    format!("{shown}<details><summary>{more}</summary>\n{folded}</details>\n")
}

fn finding(report: &Report, finding: &Finding) -> String {
    let remedy = Some(&finding.remedy).filter(|remedy| !remedy.is_empty());
    let remedy = remedy.map(|remedy| format!("<p><strong>What to do:</strong> {}</p>", escape(remedy)));
    let (class, state) = match finding.state(report.job.as_ref().is_some_and(|job| !job.is_running)) {
        FindingState::Open => ("bad", "Open"),
        FindingState::CutShort => ("bad", "Never cleared"),
        FindingState::Cleared => ("cleared", "Cleared"),
    };
    let places = finding.location.places().filter_map(hardware);
    format!(
        r#"<article class="finding" data-finding="{}"><div class="finding-head"><h2>{}</h2>
<span class="chip {class}">{state}</span></div>
<p>{}</p>{}<p class="cost">{}</p>{}{}</article>
"#,
        escape(&finding.id),
        escape(&verdict::title(finding)),
        escape(&finding.message),
        remedy.unwrap_or_default(),
        report.cost_of(finding),
        places.collect::<String>(),
        evidence(&finding.evidence, report.whereabouts.get(&finding.id)),
    )
}

fn evidence(items: &[EvidenceItem], whereabouts: Option<&Vec<String>>) -> String {
    let whereabouts = whereabouts.map(|lines| EvidenceItem {
        summary: "What each rank was doing".into(),
        lines: lines.clone(),
        ..EvidenceItem::default()
    });
    let item = |item: &EvidenceItem| {
        let lines =
            (!item.lines.is_empty()).then(|| format!("<pre>{}</pre>", escape(&item.lines.join("\n"))));
        format!("<p>{}</p>{}", escape(&item.summary), lines.unwrap_or_default())
    };
    let all: String = EvidenceItem::fitting(items).iter().chain(&whereabouts).map(item).collect();
    if all.is_empty() {
        all
    } else {
        format!(r#"<details class="evidence"><summary>Evidence</summary>{all}</details>"#)
    }
}

fn suggestions(report: &Report) -> String {
    match list(&report.suggestions()) {
        none if none.is_empty() => none,
        all => format!(r#"<section id="suggestions"><h2>What the statistics suggest</h2>{all}</section>"#),
    }
}

/// The whole by what it went to, and then the findings that cost most.
fn goodput(report: &Report, goodput: Goodput) -> String {
    let hours = |hours: f64| format!("{hours:.*}", if goodput.total() < 10.0 { 3 } else { 1 });
    let state = |(name, own): (&str, f64)| {
        let share = words::percent(own / goodput.total().max(f64::MIN_POSITIVE));
        let (name, hours) = (capitalized(name), hours(own));
        format!("<div><dt>{name}</dt><dd>{share}<small>{hours} GPU-hours</small></dd></div>")
    };
    let costs = report.findings.iter().filter_map(|it| Some((it.lost_seconds?, verdict::title(it))));
    let costs = costs.sorted_by(|a, b| b.0.total_cmp(&a.0));
    let cost = |(seconds, title): (f64, String)| {
        format!("{title} cost {} GPU-hours.", hours(seconds * report.ranks as f64 / 3600.0))
    };
    format!(
        r#"<section id="goodput"><h2>Goodput</h2><dl class="facts">{}</dl>{}</section>
"#,
        String::from_iter(Goodput::STATES.into_iter().zip(goodput.hours()).map(state)),
        list(&Vec::from_iter(costs.take(SHOWN_FINDINGS).map(cost))),
    )
}

/// What a technician needs beyond the node's name, if anything is known.
fn hardware(place: &Place) -> Option<String> {
    let facts = [("pod", &place.pod), ("GPU", &place.gpu), ("UUID", &place.gpu_uuid)];
    let fact = |(name, value): (&str, &Option<String>)| {
        Some(format!("{name} <code>{}</code>", escape(value.as_ref()?)))
    };
    let facts: Vec<_> = facts.into_iter().filter_map(fact).collect();
    (!facts.is_empty())
        .then(|| format!(r#"<p class="muted">{}: {}</p>"#, escape(&place.node), facts.join(", ")))
}

fn comparison(comparison: &Comparison) -> String {
    let row = |class: &str, change: &Change| {
        let ([before, after, by], name) = (change.figures(), escape(&change.name));
        format!(
            r#"<tr><th scope="row">{name}</th><td>{before}</td><td>{after}</td><td class="{class}">{by}</td></tr>"#
        )
    };
    let slower = comparison.slower.iter().map(|change| row("slower", change));
    let rows: String = slower.chain(comparison.faster.iter().map(|change| row("faster", change))).collect();
    let against = escape(&comparison.against);
    let table = (!rows.is_empty()).then(|| {
        format!(
            r#"<div class="table" tabindex="0"><table><thead><tr><th>What</th><th>{against}</th><th>This run</th>
<th>Change</th></tr></thead><tbody>{rows}</tbody></table></div>"#
        )
    });
    let new: Vec<_> =
        comparison.new_findings.iter().take(MAX_FINDINGS).map(|it| format!("New: {it}")).collect();
    format!(
        r#"<section id="comparison"><h2>Against {against}</h2><p>{}</p>{}{}</section>
"#,
        escape(&comparison.summary),
        table.unwrap_or_default(),
        list(&[new, comparison.notes.clone()].concat()),
    )
}

fn list(sentences: &[String]) -> String {
    let items: String = sentences.iter().map(|sentence| format!("<li>{}</li>", escape(sentence))).collect();
    if items.is_empty() { items } else { format!(r#"<ul class="notes">{items}</ul>"#) }
}
