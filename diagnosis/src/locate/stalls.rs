//! Stalled or flapping links that meet in a port are one cable. The one that stalled first is named.

use ncclscope_model::evidence::{Evidence, Fact, Fault, Stall, Symptom};
use ncclscope_model::{Component, FindingKind, Location, Place, SuspectEnd};

use super::thresholds::MAX_STALLS;

/// `faults` are those of slow paths. A queue before one overflows, so its stalls are no second fault.
pub(super) fn add_to(faults: &mut Vec<Fault>, evidence: &[Evidence]) {
    for fault in locate(evidence) {
        let (kind, ends) =
            (fault.symptom.kind(), Vec::from_iter(fault.location.places().map(Component::port)));
        let link = fault.location.component(kind);
        let is_cause = |slow: &&mut Fault| {
            let blamed = slow.location.component(slow.symptom.kind());
            let has_link = blamed.overlaps(&link) || ends.iter().any(|end| blamed.contains(end));
            slow.symptom.shortfall().is_some() && (has_link || slow.location.shared().is_some())
        };
        match faults.iter_mut().filter(|_| kind == FindingKind::FlappingLink).find(is_cause) {
            Some(cause) => cause.explains.push((kind, link)),
            None => faults.push(fault),
        }
    }
}

fn locate(evidence: &[Evidence]) -> Vec<Fault> {
    let stalls =
        evidence.iter().filter_map(|it| if let Evidence::Stall(stall) = it { Some(&**stall) } else { None });
    let mut stalls = Vec::from_iter(stalls);
    stalls.sort_by_key(|stall| stall.since);
    let mut faults = Vec::new();
    while let Some(&first) = stalls.first().filter(|_| faults.len() < MAX_STALLS) {
        let kind = first.course.kind();
        let touches = |stall: &Stall, port: &Place| {
            stall.course.kind() == kind && [&stall.from, &stall.to].contains(&port)
        };
        let links_of = |port: &&Place| stalls.iter().filter(|stall| touches(stall, port)).count();
        let hub = std::cmp::max_by_key(&first.to, &first.from, links_of);
        let link = |it: &Stall| Component::link(Component::port(&it.from), Component::port(&it.to));
        let explained = Vec::from_iter(stalls.extract_if(.., |stall| touches(stall, hub)));
        // The two directions of one cable meet in both its ends.
        let (end, far) =
            if *hub == first.from { (SuspectEnd::From, &first.to) } else { (SuspectEnd::To, &first.from) };
        let facts = Vec::from_iter(
            explained.iter().any(|stall| !touches(stall, far)).then_some(Fact::OtherLinks(end)),
        );
        let explains: Vec<_> = explained.into_iter().map(|stall| (kind, link(stall))).collect();
        let hub = (explains.len() > 1).then(|| (hub.clone(), explains.len()));
        let location = Location::Link { from: first.from.clone(), to: first.to.clone() };
        let symptom = Symptom::Stalled { hub, course: first.course };
        faults.push(Fault { explains, facts, ..Fault::new(symptom, location, first.since) });
    }
    faults
}
