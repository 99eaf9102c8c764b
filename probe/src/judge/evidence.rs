//! Graded paths, as evidence for the locator.

use std::sync::Arc;

use jiff::Timestamp;
use ncclscope_model::evidence::{self, Confidence, Evidence, Fault, PathEnd, Shortfall, Suspicion, Symptom};
use ncclscope_model::{Finding, Location, Place};
use ring::digest::{SHA256, digest};

use super::paths::{PathGrade, TestedPath};

pub(super) fn of(path: &TestedPath) -> Evidence {
    let (trial, test) = (path.trial, Some(Arc::from(path.trial.group.as_str())));
    let rate = trial.outcome.as_ref().map(|&rate| rate as f64).map_err(ToString::to_string);
    let shortfall = Shortfall { rate, reference: path.reference, test: test.clone() };
    let suspicion = (path.grade == PathGrade::Bad)
        .then_some(Suspicion { since: trial.at, confidence: Confidence::Confirmed });
    if suspicion.is_some() && path.nodes.len() == 1 {
        let at = Location::At(trial.from.whole_node());
        return Fault::new(Symptom::SlowInsideNode { shortfall }, at, trial.at).into();
    }
    // The hardware is taken to be the same for all the trials, in whatever order they ran.
    let healthy_until = path.is_fine().then_some(Timestamp::MAX);
    let end =
        |place: &Place| PathEnd { place: place.clone().into(), suspicion, total_rate: None, healthy_until };
    Evidence::Path(evidence::Path {
        ends: path.places().map(end).collect(),
        is_both_ways: trial.is_both_ways,
        test,
        shortfall: Some(shortfall.into()),
        suspicion,
        last_slow_at: None,
    })
}

/// The same in each run that finds the same fault.
pub(super) fn id(finding: &Finding) -> String {
    let (kind, shared) = (finding.kind.to_string(), finding.location.shared());
    let places = finding.location.places().filter(|_| shared.is_none());
    let places = places.flat_map(|place| {
        [place.node.as_str(), place.gpu.as_ref().or(place.nics.first()).map_or("", String::as_str)]
    });
    let key = Vec::from_iter([&kind, shared.unwrap_or("")].into_iter().chain(places)).join("\n");
    digest(&SHA256, key.as_bytes()).as_ref()[..6].iter().map(|byte| format!("{byte:02x}")).collect()
}
