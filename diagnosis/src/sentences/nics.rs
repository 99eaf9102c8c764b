//! The words for what NICs say of themselves, and for which end of a link is at fault.

use ncclscope_model::evidence::{FabricFact, Fact, Fault, NicLimit, Shortfall, Symptom};
use ncclscope_model::words::rate;
use ncclscope_model::{Location, NetworkCause, SuspectEnd};

/// The message, and the remedy.
pub(super) fn degraded(
    port: &str,
    shortfall: &Shortfall,
    limit: NicLimit,
    is_used: bool,
) -> (String, String) {
    let own = rate(*shortfall.rate.as_ref().unwrap_or(&0.0));
    let usual = rate(shortfall.reference.map_or(0.0, |(usual, _)| usual));
    let (what, remedy) = match limit {
        NicLimit::Down => ("is down".into(), "Check its cable, its transceiver and its switch port."),
        NicLimit::PortRate => (
            format!("has negotiated {own}"),
            "Have its cable reseated or replaced, and check its switch port's speed.",
        ),
        NicLimit::Pcie { lanes, gigatransfers } => (
            format!("has a PCIe link of x{lanes} at {gigatransfers} GT/s, which carries about {own}"),
            "Move the job off the node, and have the NIC reseated.",
        ),
    };
    let unused = if is_used { "" } else { " NCCL has passed it over, so the node has a NIC too few." };
    (format!("{port} {what}, where the same NIC on other nodes has {usual}.{unused}"), remedy.into())
}

pub(super) fn damage(node: &str, nic: &str, went_down: bool) -> String {
    format!(" {nic} on {node} {}.", if went_down { "has gone down" } else { "counts errors" })
}

pub(super) fn congestion(node: &str, nic: &str, is_sending: bool) -> String {
    match is_sending {
        true => format!(" The network holds back what {nic} on {node} sends."),
        false => format!(" Packets reach {nic} on {node} with ECN marks."),
    }
}

/// What a message ends with.
pub(super) fn verdict(fault: &Fault) -> String {
    if fault.cause() == Some(NetworkCause::Congestion) {
        return " No port counts errors, so this points to congestion.".into();
    }
    let Location::Link { from, to } = &fault.location else { return String::new() };
    let is_damaged = fault.cause().is_some();
    let is_told_by_others = fault
        .facts
        .iter()
        .any(|it| matches!(it, Fact::Fabric(FabricFact::StartAt(_) | FabricFact::BothEndsAreWell)));
    let [from, to] = [from, to].map(|end| end.port_name());
    match (fault.suspect_end(), &fault.symptom) {
        (Some(SuspectEnd::From), _) if is_damaged => format!(" That points to damage at {from}."),
        (Some(SuspectEnd::To), _) if is_damaged => format!(" That points to damage at {to}."),
        // These have said what they know of the ends.
        _ if is_told_by_others => String::new(),
        (Some(_), Symptom::Stalled { .. }) | (None, Symptom::SlowLink { doubt: Some(_), .. }) => {
            String::new()
        }
        (Some(SuspectEnd::From), _) => {
            format!(" {to} receives well from others, so the fault is at {from} or between them.")
        }
        (Some(SuspectEnd::To), _) => {
            format!(" {from} sends well to others, so the fault is at {to} or between them.")
        }
        (Some(SuspectEnd::Neither), _) => " Both work well with others, so the fault is between them.".into(),
        (None, _) => " Which end is at fault is not known.".into(),
    }
}

/// One that replaces the list of things to check.
pub(super) fn remedy(fault: &Fault) -> Option<String> {
    let damaged = fault.facts.iter().filter_map(|fact| match fact {
        Fact::Damage { node, nic, .. } => Some(format!("{nic} on {node}")),
        _ => None,
    });
    let damaged = Vec::from_iter(damaged).join(" and of ");
    match (fault.cause(), fault.suspect_end()) {
        (Some(NetworkCause::Congestion), _) => Some(
            "Look for other traffic on the path, and check the fabric's routing and congestion control."
                .into(),
        ),
        _ if !damaged.is_empty() => {
            Some(format!("Have the cable and transceivers of {damaged} reseated or replaced."))
        }
        (_, Some(SuspectEnd::Neither)) => Some(
            "Check the switches and cables between them, and whether other traffic shares the path.".into(),
        ),
        _ => None,
    }
}
