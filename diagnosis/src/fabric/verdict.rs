//! What the view tells a job of its own faults. A verdict can name only the job's own nodes and their groups, and has
//! no field for another job's name, nodes, rates or number.

use ncclscope_model::evidence::{FabricFact, Fault};
use ncclscope_model::{Component, FindingKind, Location, Place, Topology};

use super::causes::{Cause, distinct};
use super::evidence::{is_of_rate, key_of};
use super::survey::{Claim, Survey};

/// What other jobs' traffic adds to one fault of a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// The fault, as the job locates it by itself.
    pub(crate) key: (FindingKind, Component),
    pub(crate) ruling: Ruling,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Ruling {
    /// The cause is at this end of the link: its port, or else the whole node.
    AtEnd { node: String, is_whole_node: bool },
    /// The cause is this group, in which the job has so many slow links. `worst` has the ends of one of those.
    InGroup { name: String, links: usize, worst: Box<[Place; 2]> },
    /// The place stays, and some of it has been seen to be well.
    Cleared(FabricFact),
}

/// Each with the index of its job.
pub(super) fn of(survey: &Survey, cause: &Cause) -> Vec<(usize, Verdict)> {
    let ruling = |claim: &Claim| match &cause.fault.location {
        _ if !is_of_rate(claim.of.key.0) => None,
        _ if key_of(&claim.of.fault) == key_of(&cause.fault) => survey.cleared(claim).map(Ruling::Cleared),
        Location::At(at) => {
            Some(Ruling::AtEnd { node: at.node.clone(), is_whole_node: *at == at.whole_node() })
        }
        Location::Shared { name, .. } => {
            let own =
                distinct(&Vec::from_iter(cause.claims.iter().copied().filter(|it| it.job == claim.job)));
            let worst = own.first().map(|path| [0, 1].map(|end| (*path.ends[end].place).clone()))?;
            Some(Ruling::InGroup { name: name.clone(), links: own.len(), worst: worst.into() })
        }
        Location::Link { .. } | Location::Job => None,
    };
    let running = cause.claims.iter().filter(|claim| claim.is_running);
    running.filter_map(|it| Some((it.job, Verdict { key: it.of.key.clone(), ruling: ruling(it)? }))).collect()
}

/// A group is named more or less widely as other jobs come and go. This has its fault keep its finding.
pub(crate) fn take_over_groups(faults: &mut [Fault], topology: &Topology) {
    let named = Vec::from_iter(faults.iter().map(key_of));
    for fault in faults.iter_mut().filter(|fault| fault.location.shared().is_some()) {
        let groups = fault.location.places().flat_map(|place| topology.groups(place));
        let keys = groups.map(|name| (fault.symptom.kind(), Component::Group(name)));
        fault.explains.extend(keys.filter(|key| !named.contains(key)));
    }
}
