//! How a slow link, port or shared cause is put to the person on call.

use super::locate::{Witness, median, onset};
use super::reference::{Basis, Reference};
use crate::ledger::{Cause, Claim, Figure, Site};
use crate::roster::{PortId, Roster};
use crate::words;

pub(super) fn link(roster: &Roster, slow: &Witness, back: Option<&Witness>) -> Option<Claim> {
    let (from, to) = roster.port(slow.ports.0).zip(roster.port(slow.ports.1))?;
    let other_way =
        back.map(|back| format!(" The other direction is slow too, at {}.", words::rate(back.rate)));
    let message = format!(
        "{} to {} carries {}.{} Check the cable, transceivers and switch ports between them, and whether \
             other traffic shares the path.{}{}",
        words::port(&from.place),
        words::port(&to.place),
        shortfall(slow.rate, slow.reference),
        other_way.unwrap_or_default(),
        words::nic_reports(&from.place, &from.hardware),
        words::nic_reports(&to.place, &to.hardware),
    );
    Some(Claim {
        cause: Cause::slow_link(slow.ports),
        site: Site::Between(from.place.clone(), to.place.clone()),
        figure: Figure::Rate { measured: slow.rate, expected: slow.reference.rate },
        message,
        since: slow.since,
        explains: Vec::new(),
    })
}

pub(super) fn port(roster: &Roster, id: PortId, witnesses: &[Witness]) -> Option<Claim> {
    let (port, reference) = (roster.port(id)?, witnesses.first()?.reference);
    let rate = median(witnesses.iter().map(|witness| witness.nic_rate))?;
    let message = format!(
        "{} carries {}, on {} of its links at once. Check its NIC, the NIC's PCIe link, its cable and its switch port.{}",
        words::port(&port.place),
        shortfall(rate, reference),
        witnesses.len(),
        words::nic_reports(&port.place, &port.hardware),
    );
    Some(Claim {
        cause: Cause::SlowNode(id),
        site: Site::At(port.place.clone()),
        figure: Figure::Rate { measured: rate, expected: reference.rate },
        message,
        since: onset(witnesses),
        explains: Vec::new(),
    })
}

pub(super) fn shared(roster: &Roster, name: String, witnesses: &[Witness]) -> Option<Claim> {
    let worst = witnesses.iter().min_by(|a, b| a.share().total_cmp(&b.share()))?;
    let message = format!(
        "{} links that share {name} are slow together; the worst carries {}. Check what they have in common \
             (switches, congestion, GPUDirect and NCCL's settings) before any one cable.",
        witnesses.len(),
        shortfall(worst.rate, worst.reference),
    );
    Some(Claim { cause: Cause::Shared(name), message, ..link(roster, worst, None)? })
}

/// As in "958 Mbit/s, 50% of the 1.93 Gbit/s that it reached before".
fn shortfall(rate: f64, reference: Reference) -> String {
    let basis = match reference.basis {
        Basis::OwnPast => "it reached before",
        Basis::LikeLinks => "the job's like links reach",
        Basis::Declared => "its declared rate should give",
    };
    let percent = 100.0 * rate / reference.rate;
    format!("{}, {percent:.0}% of the {} that {basis}", words::rate(rate), words::rate(reference.rate))
}
