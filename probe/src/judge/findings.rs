//! Puts what was located in the profile's words.

use std::collections::{BTreeMap, BTreeSet};

use ncclscope_model::{Finding, FindingKind, Place};
use ring::digest::{SHA256, digest};

use super::locate::{Culprit, Located, Side};
use super::paths::{Path, Port, whole_node};
use crate::words::{count, port, rate, rounded};

const FABRIC: &str = "the whole fabric";

/// The worst first.
pub(super) fn name(paths: &[Path], located: &Located) -> Vec<Finding> {
    let fine = || paths.iter().filter(|path| path.is_fine());
    let fine_pairs: BTreeSet<_> = fine().map(|path| &path.nodes).collect();
    let fine_ports: BTreeSet<_> = fine().flat_map(|path| &path.ports).collect();
    // Both directions share a cable, and so may all GPUs where none of them runs well.
    let mut cables = BTreeMap::<_, Vec<_>>::new();
    for path in located.unplaced.iter().map(|&index| &paths[index]).filter(|path| path.nodes.len() <= 2) {
        let ports = path.ports.iter().filter(|_| path.is_exact() && fine_pairs.contains(&path.nodes));
        cables.entry((&path.nodes, ports.collect::<BTreeSet<_>>())).or_default().push(path);
    }
    let of_cables = cables.into_values().map(worst_first).map(|bad| match bad[0].nodes.len() {
        1 => inside_node(bad[0]),
        _ => link(&bad, &fine_ports),
    });
    let of_culprits = located.culprits.iter().map(|culprit| node(paths, culprit, located));
    let fabric = worst_first(located.fabric.iter().map(|&index| &paths[index]).collect());
    let mut findings: Vec<_> = of_culprits.chain(of_cables).chain(whole_fabric(&fabric)).collect();
    let share = |finding: &Finding| {
        finding.bits_per_second.unwrap_or(0) as f64
            / finding.expected_bits_per_second.unwrap_or(1).max(1) as f64
    };
    findings.sort_by(|one, other| share(one).total_cmp(&share(other)));
    let mut ids = BTreeSet::new();
    findings.retain(|finding| ids.insert(finding.id.clone()));
    findings
}

fn worst_first<'p, 'a>(mut paths: Vec<&'p Path<'a>>) -> Vec<&'p Path<'a>> {
    paths.sort_by(|one, other| one.share().total_cmp(&other.share()));
    paths
}

fn node(paths: &[Path], culprit: &Culprit, located: &Located) -> Finding {
    let witnesses = worst_first(culprit.witnesses.iter().map(|&index| &paths[index]).collect());
    let typical = witnesses[witnesses.len() / 2];
    let Port { node, gpu } = culprit.port;
    let on_node = || typical.places().filter(|place| place.node == node);
    let at = on_node().find(|place| gpu.is_some() && place.gpu.as_deref() == gpu).cloned();
    let at = at.or_else(|| on_node().next().map(whole_node)).unwrap_or_default();
    let partners = witnesses.iter().flat_map(|path| &path.nodes).collect::<BTreeSet<_>>().len() - 1;
    let verb = match culprit.side {
        Side::Sending => "sends",
        Side::Receiving => "receives",
        Side::Either => "carries",
    };
    let recurrences = gpu.map_or(0, |gpu| located.recurrences(gpu));
    let clue = if culprit.among.len() > 1 {
        format!(" It is one of the GPUs {}, which ran together.", culprit.among.join(", "))
    } else if recurrences > 1 {
        format!(" The GPU in this slot is slow on {recurrences} nodes, so check what they share too.")
    } else {
        String::new()
    };
    let message = format!(
        "{} {verb} {}, with {}.{}{clue} Check its NIC, the NIC's PCIe link, its cable and its switch port.",
        port(&at),
        shortfall(typical),
        count(partners, "partner"),
        failure(typical)
    );
    identified(Finding { at: Some(at), ..finding(FindingKind::SlowNode, typical, message) }, "")
}

fn inside_node(path: &Path) -> Finding {
    let at = whole_node(&path.trial.from);
    let message = format!(
        "{} carries {}, among its own GPUs. Check its NVLinks and PCIe links.{}",
        at.node,
        shortfall(path),
        failure(path)
    );
    identified(Finding { at: Some(at), ..finding(FindingKind::SlowNode, path, message) }, "inside")
}

/// `bad` are between the same two nodes, the worst first.
fn link(bad: &[&Path], fine_ports: &BTreeSet<&Port>) -> Finding {
    let worst = bad[0];
    let is_one_pair = bad.iter().all(|path| path.ports.iter().all(|port| worst.ports.contains(port)));
    let [from, to] = worst.ends().map(|end| if is_one_pair { end } else { whole_node(&end) });
    let back = bad.iter().find(|path| !path.trial.is_both_ways && path.trial.from.node == to.node);
    let direction = match back.and_then(|path| path.rate()) {
        Some(back) => format!(" The other direction is slow too, at {}.", rate(back)),
        None if worst.trial.is_both_ways => " The test cannot tell which direction.".to_owned(),
        None => String::new(),
    };
    let untried = [&from, &to]
        .into_iter()
        .filter(|end| worst.is_exact() && is_one_pair && !fine_ports.contains(&Port::of(end)));
    let doubt = match &untried.collect::<Vec<_>>()[..] {
        _ if !worst.is_exact() => {
            " Several GPUs took part, so it may be one GPU's NIC on either node.".to_owned()
        }
        [end] => format!(" {} has not run well with any partner, so it may be its NIC.", port(end)),
        _ => String::new(),
    };
    let advice = "Check the cable, transceivers and switch ports between them, and whether other traffic shares the path.";
    let message = match &worst.trial.outcome {
        Ok(_) => format!(
            "{} to {} carries {}.{direction}{doubt} {advice}",
            port(&from),
            port(&to),
            shortfall(worst)
        ),
        Err(failure) => failure.message.clone(),
    };
    between(from, to, worst, message)
}

fn whole_fabric(bad: &[&Path]) -> Option<Finding> {
    let worst = bad.first()?;
    let message = format!(
        "No link measured well; the worst of {} carries {}.{} Check the expected rate, and what they have in \
         common (switches, congestion, GPUDirect and NCCL's settings), before any one cable.",
        bad.len(),
        shortfall(worst),
        failure(worst)
    );
    let [from, to] = worst.ends();
    let link = between(from, to, worst, message);
    Some(Finding { id: id(&link.kind.to_string(), [], FABRIC), shared: Some(FABRIC.to_owned()), ..link })
}

fn between(from: Place, to: Place, path: &Path, message: String) -> Finding {
    let kind = if path.rate().is_some() { FindingKind::SlowLink } else { FindingKind::StalledLink };
    identified(Finding { from: Some(from), to: Some(to), ..finding(kind, path, message) }, "")
}

/// As in "958 Mbit/s, 50% of the 1.93 Gbit/s that like links reach".
fn shortfall(path: &Path) -> String {
    let Some((measured, reference)) = path.rate().zip(path.reference) else { return "nothing".to_owned() };
    let test = if path.trial.group.is_empty() { String::new() } else { format!(" in {}", path.trial.group) };
    let percent = 100.0 * path.share();
    format!(
        "{}, {percent:.0}% of the {} that {}{test}",
        rate(measured),
        rate(reference.rate),
        reference.basis
    )
}

fn failure(path: &Path) -> String {
    path.trial.outcome.as_ref().err().map(|failure| format!(" For one, {failure}")).unwrap_or_default()
}

fn finding(kind: FindingKind, path: &Path, message: String) -> Finding {
    Finding {
        id: String::new(),
        kind,
        from: None,
        to: None,
        at: None,
        shared: None,
        bits_per_second: path.rate().map(rounded),
        expected_bits_per_second: path.reference.map(|reference| rounded(reference.rate)),
        delay_seconds: None,
        message,
        since: path.trial.at,
        detected_at: path.trial.at,
        until: None,
    }
}

fn identified(finding: Finding, detail: &str) -> Finding {
    let places = [&finding.from, &finding.to, &finding.at].into_iter().flatten();
    Finding { id: id(&finding.kind.to_string(), places, detail), ..finding }
}

fn id<'a>(kind: &str, places: impl IntoIterator<Item = &'a Place>, detail: &str) -> String {
    let places = places.into_iter().flat_map(|place| [&place.node, place.gpu.as_deref().unwrap_or("")]);
    let key = [kind, detail].into_iter().chain(places).collect::<Vec<_>>().join("\n");
    digest(&SHA256, key.as_bytes()).as_ref()[..6].iter().map(|byte| format!("{byte:02x}")).collect()
}
