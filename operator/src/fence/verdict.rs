//! What one of our probes says of the node that it tests.

use jiff::Timestamp;
use kube::ResourceExt;
use ncclscope_model::Finding;

use super::partners::MIN_PARTNERS;
use crate::placement::Fabric;
use crate::probe::{Phase, Probe, Status};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ProbeView {
    pub name: String,
    pub uid: String,
    pub created_at: Timestamp,
    pub node: String,
    pub partners: Vec<String>,
    /// `None` while it runs.
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Outcome {
    pub started_at: Timestamp,
    pub finished_at: Timestamp,
    pub verdict: Verdict,
}

/// Each text is one or more sentences.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Verdict {
    Faulty(Fabric, String),
    Well(Fabric),
    Inconclusive(String),
}

impl ProbeView {
    /// `None` if someone has edited it into another kind of probe.
    pub(super) fn of(probe: &Probe) -> Option<Self> {
        let (spec, status) = (probe.spec.as_ref().ok()?, &probe.status);
        let [node] = &spec.targets.node_names[..] else { return None };
        let created_at = probe.creation_timestamp()?.0;
        let is_over = matches!(status.phase, Some(Phase::Passed | Phase::Failed | Phase::Inconclusive));
        let outcome = is_over.then(|| Outcome {
            // One that was refused has never run.
            started_at: status.started_at.unwrap_or(created_at),
            finished_at: status.finished_at.unwrap_or(created_at),
            verdict: verdict(node, status, spec.slow_below_percent),
        });
        let partners = spec.partners.as_ref()?.node_names.clone();
        Some(Self {
            name: probe.name().into(),
            uid: probe.uid()?,
            created_at,
            node: node.clone(),
            partners,
            outcome,
        })
    }
}

pub(super) fn verdict(node: &str, status: &Status, slow_below_percent: u8) -> Verdict {
    let at_node = status.findings.iter().find(|it| is_at(node, it));
    match (status.network, at_node) {
        (Some(fabric), _) if status.phase == Some(Phase::Passed) => Verdict::Well(fabric),
        (Some(fabric), Some(finding)) if partners_did_better(node, finding, status, slow_below_percent) => {
            Verdict::Faulty(fabric, finding.message.clone())
        }
        (_, Some(finding)) => {
            Verdict::Inconclusive(format!("{} But its partners were not shown to be well.", finding.message))
        }
        (_, None) => {
            let why = status.conditions.first().map_or("", |it| it.message.trim_end_matches('.'));
            Verdict::Inconclusive(format!("No finding blames the node itself: {why}."))
        }
    }
}

/// The locator blames a target before its partners, so a slow switch or fabric could be put down to it. A partner that
/// is blamed too becomes a suspect, and is not chosen next time.
fn partners_did_better(node: &str, finding: &Finding, status: &Status, slow_below_percent: u8) -> bool {
    let totals = status.totals.clone().unwrap_or_default();
    let among_partners = status.links.iter().filter(|it| it.from.node != node && it.to.node != node);
    let rate = u128::from(finding.measure.bits_per_second().unwrap_or(0));
    let is_slower = match among_partners.map(|link| link.bits_per_second).max() {
        Some(best) => rate * 100 < u128::from(best) * u128::from(slow_below_percent),
        // Only the slowest are listed.
        None => totals.links > status.links.len(),
    };
    is_slower && totals.partners >= MIN_PARTNERS && status.findings.iter().all(|it| is_at(node, it))
}

fn is_at(node: &str, finding: &Finding) -> bool {
    finding.location.at().is_some_and(|at| at.node == node)
}
