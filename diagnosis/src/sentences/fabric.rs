//! What other jobs' traffic adds to a finding. A tenant reads these, so none says whose traffic it was.

use ncclscope_model::evidence::{FabricFact, Fact, Fault};
use ncclscope_model::{Location, Place};

const OTHERS: &str = "Other measurements in the cluster";

pub(super) fn message(fact: &FabricFact, location: &Location) -> String {
    let shared = location.shared().unwrap_or_default();
    match fact {
        FabricFact::Agrees => {
            format!(" {OTHERS} point to {}.", location.at().map_or(shared.into(), Place::port_name))
        }
        FabricFact::StartAt(node) => {
            let well = location.places().find(|place| place.node != *node).map(Place::port_name);
            format!(" {OTHERS} show {} at full speed, so it is not the cause.", well.unwrap_or_default())
        }
        FabricFact::BothEndsAreWell => {
            format!(" {OTHERS} show both ends at full speed, so the cause lies between them.")
        }
        FabricFact::IsWell => format!(
            " {OTHERS} reach full speed there, so only a part of it may be slow, or the job's own settings may be the cause."
        ),
        FabricFact::SharedBy(links) => format!(" In all, {links} links that share {shared} have this fault."),
        FabricFact::AlsoCross(name) => format!(" They all cross {name} too, which is as likely a cause."),
    }
}

/// What a remedy begins with.
pub(super) fn start(Fault { facts, location, .. }: &Fault) -> String {
    let place = facts.iter().find_map(|fact| match fact {
        Fact::Fabric(FabricFact::StartAt(node)) => {
            location.places().find(|place| place.node == *node).map(Place::port_name)
        }
        Fact::Fabric(FabricFact::SharedBy(_)) => location.shared().map(Into::into),
        _ => None,
    });
    place.map(|place| format!("Start at {place}. ")).unwrap_or_default()
}
