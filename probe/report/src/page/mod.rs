//! The page. Its words are plain HTML, so they show where no script runs. The scripts in `page/` draw the rest.

mod data;

use itertools::Itertools;
use jiff::Timestamp;
use ncclscope_model::words::{clip, count};
use ncclscope_probe::Verdict;
use ncclscope_report::{Shell, escape};

use crate::{FailedPair, Paragraph, Results, Source};

const STYLE: &str = include_str!("../../page/probe.css");
const SCRIPT: &str = concat!(
    include_str!("../../page/runs.js"),
    include_str!("../../page/pairs.js"),
    include_str!("../../page/sweeps.js"),
    include_str!("../../page/probe.js"),
);
/// Of a list, any more are folded away.
const MAX_OPEN_ITEMS: usize = 8;
/// A shell's pattern can stand for thousands of files.
const MAX_COMMAND_BYTES: usize = 600;

/// How a page came to be made.
#[derive(Clone, Debug)]
pub struct Invocation {
    /// As a shell would take it.
    pub command: String,
    /// When it ran.
    pub at: Timestamp,
}

impl Results {
    /// The text of an `.html` file, which loads nothing.
    pub fn to_html(&self, invocation: &Invocation) -> String {
        let body =
            format!("<style>\n{STYLE}</style>{}{}", self.verdict_section(invocation), self.failed_section());
        let title = format!("ncclscope probe · {}", invocation.at.strftime("%F"));
        Shell { title: &title, body: &body, data: &data::of(self), script: SCRIPT }.to_html()
    }

    fn verdict_section(&self, Invocation { command, at }: &Invocation) -> String {
        let tone = match self.verdict {
            Verdict::Failed => "bad",
            Verdict::Inconclusive => "unknown",
            Verdict::Passed => "good",
        };
        let (paragraphs, summary, coverage) = (self.paragraphs(), self.summary(), self.coverage());
        let (headline, scope) = match &paragraphs[..] {
            [] => (summary, coverage),
            [only] => (format!("{}.", only.headline), format!("{summary} {coverage}")),
            [worst, others @ ..] => {
                let more = count(others.iter().map(|it| it.findings.len()).sum(), "more finding");
                (format!("{} ({more}).", worst.headline), format!("{summary} {coverage}"))
            }
        };
        let warnings = match &self.source {
            Source::Probe { pairs, .. } => pairs.iter().flat_map(|it| &it.measurement.warnings).collect(),
            Source::Import(_) => Vec::new(),
        };
        let notes = warnings.into_iter().unique().chain(&self.notes);
        let cut = if command.len() > MAX_COMMAND_BYTES { " …" } else { "" };
        format!(
            r#"<section id="verdict" class="{tone}"><h1>{}</h1><p id="coverage">{}</p>{}{}
<p id="origin" class="muted"><time datetime="{at}">{}</time> <code>{}{cut}</code></p></section>"#,
            escape(&headline),
            escape(&scope),
            folded(paragraphs.iter().map(paragraph).collect(), str::to_owned),
            bullets(notes),
            at.strftime("%F %T UTC"),
            escape(clip(command, MAX_COMMAND_BYTES)),
        )
    }

    fn failed_section(&self) -> String {
        let (failures, unread): (Vec<_>, Vec<_>) = match &self.source {
            Source::Probe { failures, .. } => {
                (failures.iter().map(ToString::to_string).collect(), Vec::new())
            }
            Source::Import(import) => (
                self.failed_pairs().iter().map(FailedPair::sentence).collect(),
                import.unreadable.iter().chain(&import.skipped).cloned().collect(),
            ),
        };
        let sections =
            [("failed", "Failed to run", failures), ("skipped", "Files that were skipped", unread)];
        let filled = sections.into_iter().filter(|(.., items)| !items.is_empty());
        filled
            .map(|(id, title, items)| {
                format!(r#"<section id="{id}"><h2>{title}</h2>{}</section>"#, bullets(&items))
            })
            .join("")
    }
}

fn paragraph(Paragraph { kind, message, remedy, findings, .. }: &Paragraph) -> String {
    let each = match findings.len() {
        1 => String::new(),
        _ => {
            let items = findings.iter().map(|it| format!("<li>{}</li>", escape(&it.message))).join("");
            format!(
                r#"<details><summary>Each node's figures</summary><ul class="notes">{items}</ul></details>"#
            )
        }
    };
    format!(
        r#"<div class="finding"><p><span class="chip">{kind}</span> {}</p><p><strong>What to do:</strong> {}</p>{each}</div>"#,
        escape(message),
        escape(remedy)
    )
}

fn bullets<'a>(texts: impl IntoIterator<Item = &'a String>) -> String {
    let items = texts.into_iter().map(|text| format!("<li>{}</li>", escape(text)));
    folded(items.collect(), |items| format!(r#"<ul class="notes">{items}</ul>"#))
}

/// `items` are HTML, and `wrap` puts some of them in their list.
fn folded(items: Vec<String>, wrap: fn(&str) -> String) -> String {
    match items.split_at(items.len().min(MAX_OPEN_ITEMS)) {
        ([], _) => String::new(),
        (open, []) => wrap(&open.concat()),
        (open, rest) => {
            let (more, [open, rest]) = (rest.len(), [open, rest].map(|items| wrap(&items.concat())));
            format!("{open}<details><summary>{more} more</summary>{rest}</details>")
        }
    }
}
