//! Findings as they are read. The same GPU slot or NIC on several nodes is said once, as it likely has one cause.

use itertools::Itertools;
use ncclscope_model::words::{capitalized, count};
use ncclscope_model::{Finding, FindingKind, Location, Place};

const SHARED_CAUSE: &str = "These may share a cause, such as their rail's switch or a PCIe setting.";

/// One finding, or several that are alike.
#[derive(Clone, Debug, PartialEq)]
pub struct Paragraph<'a> {
    /// What is wrong.
    pub kind: FindingKind,
    /// In a few words.
    pub headline: String,
    /// In full.
    pub message: String,
    /// What to do.
    pub remedy: String,
    /// The findings that it stands for.
    pub findings: Vec<&'a Finding>,
}

/// In the order of each one's worst finding.
pub(crate) fn of(findings: &[Finding]) -> Vec<Paragraph<'_>> {
    let mut by_slot = findings.iter().filter_map(|it| Some((slot(it)?, it))).into_group_map();
    let paragraphs = findings.iter().filter_map(|finding| match slot(finding) {
        None => Some(alone(finding)),
        Some(slot) => by_slot.remove(&slot).map(|alike| match alike[..] {
            [finding] => alone(finding),
            _ => together(&slot, alike),
        }),
    });
    paragraphs.collect()
}

/// Of a port that has a rate.
fn slot(finding: &Finding) -> Option<String> {
    finding.measure.bits_per_second().zip(finding.measure.expected_bits_per_second())?;
    let Place { gpu, nics, .. } = finding.location.at()?;
    nics.first()
        .map(|nic| format!("the NIC {nic}"))
        .or_else(|| Some(format!("the network path of the GPU in slot {}", gpu.as_ref()?)))
}

fn alone(finding: &Finding) -> Paragraph<'_> {
    let state = if finding.measure.bits_per_second().is_some() { "is slow" } else { "carries nothing" };
    let headline = match &finding.location {
        Location::At(place) => format!("{} {state}", place.port_name()),
        Location::Link { from, to } => {
            format!("The link from {} to {} {state}", from.port_name(), to.port_name())
        }
        Location::Shared { name, .. } => format!("Links that share {name} are slow"),
        Location::Job => finding.kind.to_string(),
    };
    let (message, remedy) = (finding.message.clone(), finding.remedy.clone());
    Paragraph { kind: finding.kind, headline, message, remedy, findings: vec![finding] }
}

fn together<'a>(slot: &str, findings: Vec<&'a Finding>) -> Paragraph<'a> {
    let nodes = findings.iter().filter_map(|it| Some(&it.location.at()?.node)).sorted().dedup().collect_vec();
    let share = |finding: &&Finding| {
        let (own, usual) =
            finding.measure.bits_per_second().zip(finding.measure.expected_bits_per_second())?;
        Some((100.0 * own as f64 / usual.max(1) as f64).round() as u64)
    };
    let (least, most) = findings.iter().filter_map(share).minmax().into_option().unwrap_or_default();
    let shares = if least == most { format!("{least}%") } else { format!("{least}% to {most}%") };
    let headline = format!("{} is slow on {}", capitalized(slot), count(nodes.len(), "node"));
    Paragraph {
        kind: findings[0].kind,
        message: format!("{headline}: {}. It carries {shares} of what it should.", nodes.iter().join(", ")),
        headline,
        remedy: format!("{} {SHARED_CAUSE}", findings[0].remedy),
        findings,
    }
}
