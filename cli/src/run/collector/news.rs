//! What to print of the findings, as they open, are explained and clear.

use std::collections::BTreeMap;

use ncclscope_model::{EvidenceItem, Finding, FindingKind, Location};

/// Of a stack. The report has the rest.
const MAX_LINES: usize = 8;

#[derive(Default)]
pub(super) struct News(BTreeMap<String, Shown>);

/// All of a finding that is worth telling again when it changes.
#[derive(PartialEq)]
struct Shown {
    kind: FindingKind,
    is_open: bool,
    remedy: String,
    has_evidence: bool,
}

impl News {
    pub(super) fn lines(&mut self, findings: &[Finding]) -> Vec<String> {
        let before = std::mem::take(&mut self.0);
        let line = |finding: &Finding| {
            let Finding { kind, remedy, evidence, .. } = finding;
            let shown = Shown {
                kind: *kind,
                is_open: finding.is_open(),
                remedy: remedy.clone(),
                has_evidence: !evidence.is_empty(),
            };
            let earlier = before.get(&finding.id);
            let is_news = earlier != Some(&shown);
            let is_only_evidence = earlier.is_some_and(|it| {
                it.is_open && (it.kind, true, &it.remedy) == (*kind, shown.is_open, remedy)
            });
            self.0.insert(finding.id.clone(), shown);
            is_news.then(|| {
                if is_only_evidence {
                    format!("Evidence for the {kind}:{}", evidence_lines(finding))
                } else {
                    words(finding)
                }
            })
        };
        findings.iter().filter_map(line).collect()
    }
}

fn evidence_lines(finding: &Finding) -> String {
    let item = |item: &EvidenceItem| {
        let lines = item.lines.iter().take(MAX_LINES).map(|line| format!("\n    {line}"));
        format!("\n  {}{}", item.summary, String::from_iter(lines))
    };
    finding.evidence.iter().filter(|item| item.kind != "Threads").map(item).collect()
}

fn words(finding: &Finding) -> String {
    let (kind, site) = (finding.kind, site(&finding.location));
    match finding.until {
        None => format!("{kind}: {}{}", finding.text(), evidence_lines(finding)),
        Some(_) if finding.is_end_unseen => format!("{kind}{site} can no longer be seen"),
        Some(until) => format!(
            "{kind}{site} has cleared, after {:.0} s",
            until.duration_since(finding.since).as_secs_f64()
        ),
    }
}

fn site(location: &Location) -> String {
    match location {
        Location::Job => String::new(),
        Location::At(place) => format!(" at {}", place.node),
        Location::Link { from, to } | Location::Shared { from, to, .. } => {
            format!(" from {} to {}", from.node, to.node)
        }
    }
}
