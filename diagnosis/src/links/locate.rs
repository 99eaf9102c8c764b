//! Traces slow links to the smallest cause that explains them and that no healthy link contradicts:
//! something that many share, else a port, else the link itself.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use ncclscope_model::timing::quantile;

use super::case::Case;
use super::evidence::Evidence;
use super::link::Link;
use super::reference::Reference;
use super::{Ports, claims};
use crate::ledger::{Cause, Claim, Ledger, Verdict};
use crate::roster::{PortId, Roster};
use crate::{Nanos, SECOND};

/// A link that was last weighed longer ago neither supports a cause nor contradicts it.
const COUNTS_FOR: Nanos = 30 * SECOND;
/// Links that one port holds back run at about one rate.
const ALIKE_WITHIN: f64 = 1.3;
/// How long after a fault's start or end its links may still disagree about it.
const SETTLES_IN: Nanos = 4 * SECOND;
/// So many links are not slow at once by chance, whatever their rates.
const TOO_MANY_FOR_CHANCE: usize = 6;
/// If more of them meet in one port, it is that port and a bystander or two. Each port of three has two thirds.
const MOST_IN_ONE_PORT: f64 = 0.7;
const FABRIC: &str = "the whole fabric";

/// A link under suspicion, as a witness for some cause.
#[derive(Clone, Copy)]
pub(super) struct Witness {
    pub(super) ports: Ports,
    pub(super) since: Nanos,
    is_confirmed: bool,
    is_firm: bool,
    pub(super) rate: f64,
    pub(super) nic_rate: f64,
    pub(super) reference: Reference,
}

impl Witness {
    fn of(ports: Ports, link: &Case, evidence: &[Evidence]) -> Option<Self> {
        let shortfall = link.shortfall.as_ref()?;
        Some(Self {
            ports,
            since: evidence.iter().filter_map(Evidence::suspect_since).min()?,
            is_confirmed: evidence.iter().any(Evidence::is_confirmed),
            is_firm: evidence.iter().any(Evidence::is_firm),
            rate: shortfall.rate.median()?,
            nic_rate: shortfall.nic_rates.iter().filter_map(|rates| rates.median()).reduce(f64::max)?,
            reference: shortfall.reference,
        })
    }

    pub(super) fn share(&self) -> f64 {
        self.rate / self.reference.rate
    }
}

pub(super) fn verdicts(
    links: &mut BTreeMap<Ports, Link>,
    roster: &Roster,
    now: Nanos,
    ledger: &Ledger,
) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    for (&(from, to), link) in links.iter_mut() {
        if let Some(at) = link.case.take_end() {
            let causes = [Cause::slow_link((from, to)), Cause::SlowNode(from), Cause::SlowNode(to)];
            verdicts.extend(causes.map(|cause| Verdict::Ended(cause, at)));
        }
    }
    if links.values().any(|link| link.case.is_confirmed()) {
        let counts =
            |link: &Case| link.is_confirmed() || link.weighed_at.is_some_and(|at| now - at < COUNTS_FOR);
        let unexplained =
            links.iter().map(|(&ports, link)| (ports, &link.case)).filter(|(_, link)| counts(link)).collect();
        let mut search =
            Search { roster, ledger, now, unexplained, troubled: BTreeSet::new(), claims: Vec::new() };
        search.shared_causes();
        search.slow_ports();
        search.slow_links();
        verdicts.extend(search.claims.into_iter().map(Verdict::from));
    }
    verdicts
}

struct Search<'a> {
    roster: &'a Roster,
    ledger: &'a Ledger,
    now: Nanos,
    unexplained: BTreeMap<Ports, &'a Case>,
    /// The ends of the links that have been explained.
    troubled: BTreeSet<PortId>,
    claims: Vec<Claim>,
}

impl Search<'_> {
    fn shared_causes(&mut self) {
        let slow = |(&ports, link): (&Ports, &&Case)| {
            Witness::of(ports, link, &[link.itself, link.sender, link.receiver])
        };
        if self.unexplained.iter().filter_map(slow).count() < 2 && !self.ledger.has_open_shared() {
            return;
        }
        // The links within a group and those that leave it cross different cables.
        let mut sets = BTreeMap::<(String, bool), Vec<Ports>>::new();
        for &(from, to) in self.unexplained.keys() {
            let (near, far) = (self.groups(from), self.groups(to));
            for group in near.union(&far) {
                sets.entry((group.clone(), near.contains(group) && far.contains(group)))
                    .or_default()
                    .push((from, to));
            }
        }
        let mut sets: Vec<_> = sets.into_iter().collect();
        sets.sort_by_key(|((name, _), members)| (Reverse(members.len()), name != FABRIC));
        for ((name, _), members) in sets {
            let witnesses: Vec<_> =
                members.iter().filter_map(|ports| slow(self.unexplained.get_key_value(ports)?)).collect();
            // While it recovers, its last slow links are still its own.
            if self.ledger.is_open(&Cause::Shared(name.clone())) || self.is_wide(&members, &witnesses) {
                let claim = claims::shared(self.roster, name, &witnesses);
                self.explain(&witnesses, claim);
            }
        }
    }

    /// Links that only trickle behind slow ones say nothing either way, so it is ports that are counted.
    fn is_wide(&self, members: &[Ports], witnesses: &[Witness]) -> bool {
        let mut meeting: BTreeMap<_, usize> = members.iter().flat_map(|&(a, b)| [(a, 0), (b, 0)]).collect();
        for port in witnesses.iter().flat_map(|of| [of.ports.0, of.ports.1]) {
            *meeting.entry(port).or_default() += 1;
        }
        let is_spread = witnesses.len() >= 3
            && meeting.values().all(|&links| links as f64 <= witnesses.len() as f64 * MOST_IN_ONE_PORT)
            && meeting.values().filter(|&&links| links > 0).count() * 3 >= meeting.len() * 2;
        let since = onset(witnesses);
        let links = members.iter().filter_map(|ports| self.unexplained.get(ports));
        let healthy = links.filter(|link| link.vouches(true, since) || link.vouches(false, since)).count();
        let shares = || witnesses.iter().map(|of| of.nic_rate / of.reference.rate);
        let agree = median(shares()).is_some_and(|typical| {
            shares().filter(|&share| are_alike(share, typical)).count() * 4 >= witnesses.len() * 3
        });
        is_spread && healthy * 4 <= witnesses.len() && (agree || witnesses.len() >= TOO_MANY_FOR_CHANCE)
    }

    /// What a port has in common with others.
    fn groups(&self, port: PortId) -> BTreeSet<String> {
        let Some(port) = self.roster.port(port) else { return BTreeSet::new() };
        let rail = (!port.place.nics.is_empty()).then(|| format!("rail {}", port.place.nics.join("+")));
        let topology = self.roster.facts(port).into_iter().flat_map(|facts| facts.topology.iter().cloned());
        topology.chain(rail).chain([FABRIC.to_owned()]).collect()
    }

    fn slow_ports(&mut self) {
        let mut touching = BTreeMap::<PortId, Vec<Ports>>::new();
        for (&(from, to), _) in self.unexplained.iter().filter(|(_, link)| link.is_suspect()) {
            touching.extend([(from, Vec::new()), (to, Vec::new())]);
        }
        for &ports in self.unexplained.keys() {
            for port in [ports.0, ports.1] {
                touching.entry(port).and_modify(|links| links.push(ports));
            }
        }
        // A port that is already blamed comes first, then the one that explains most, then one whose links fell together.
        let mut candidates: Vec<_> =
            touching.iter().map(|(&port, links)| (port, links, self.against(port, links))).collect();
        candidates.retain(|(.., explained)| !explained.is_empty());
        candidates.sort_by_cached_key(|(port, _, explained)| {
            let apart: Nanos = explained.iter().map(|it| (it.since - onset(explained)).abs()).sum();
            (Reverse((self.ledger.is_open(&Cause::SlowNode(*port)), explained.len())), apart)
        });
        for (port, links, _) in candidates {
            let mut witnesses = self.against(port, links);
            let firm = witnesses.iter().filter(|witness| witness.is_firm);
            let is_ripe = peers(port, firm) >= 2 || self.ledger.is_recent(&Cause::SlowNode(port), self.now);
            witnesses.retain(|witness| is_ripe || !self.ledger.is_open(&Cause::slow_link(witness.ports)));
            let claim = claims::port(self.roster, port, &witnesses).filter(|_| is_ripe);
            self.explain(&witnesses, claim);
        }
    }

    /// The slow links that a port explains. A NIC can be slow in one direction only.
    fn against(&self, port: PortId, links: &[Ports]) -> Vec<Witness> {
        let seen = links.iter().filter_map(|&ports| {
            let link = self.unexplained.get(&ports)?;
            let side = if ports.0 == port { link.sender } else { link.receiver };
            let nic_rate =
                link.shortfall.as_ref().and_then(|of| of.nic_rates[usize::from(ports.0 != port)].median());
            let witness = Witness::of(ports, link, &[link.itself, side]).zip(nic_rate);
            let witness = witness.map(|(witness, nic_rate)| Witness { nic_rate, ..witness });
            let is_current = link.weighed_at.is_some_and(|at| self.now - at < SETTLES_IN);
            Some((
                ports.0 == port,
                *link,
                witness.filter(|it| (it.is_firm || is_current) && !self.is_bystander(it)),
            ))
        });
        let seen: Vec<_> = seen.collect();
        let witnesses = |side: Option<bool>| {
            let of_side = || seen.iter().filter(|(sends, ..)| side.is_none_or(|side| side == *sends));
            let slow: Vec<_> = of_side().filter_map(|(.., witness)| *witness).collect();
            let typical = median(slow.iter().map(|witness| witness.nic_rate))?;
            // Where links share the NIC its total is only roughly known.
            let is_shared = slow.iter().any(|of| of.nic_rate > of.rate * ALIKE_WITHIN);
            let fits = |of: &&Witness| is_shared || are_alike(of.nic_rate, typical);
            let (since, alike) = (onset(&slow), slow.iter().filter(fits).count());
            let healthy = of_side().filter(|(sends, link, _)| link.vouches(*sends, since)).count();
            let is_convincing = alike >= 2 * (healthy + slow.len() - alike)
                && (peers(port, slow.iter().filter(fits)) >= 2
                    || self.ledger.is_recent(&Cause::SlowNode(port), self.now));
            // While it recovers, its last slow links are still its own.
            let (lasting, cleared) = of_side().partition::<Vec<_>, _>(|(.., witness)| witness.is_some());
            let slow_at =
                |links: &[&(bool, &Case, _)]| links.iter().filter_map(|(_, link, _)| link.slow_at).max();
            let is_one_link = healthy > 0
                && peers(port, slow.iter()) == 1
                && slow_at(&lasting) > slow_at(&cleared).map(|at| at + 2 * SETTLES_IN);
            (is_convincing || (self.ledger.is_open(&Cause::SlowNode(port)) && !is_one_link)).then_some(slow)
        };
        [None, Some(true), Some(false)].into_iter().find_map(witnesses).unwrap_or_default()
    }

    fn slow_links(&mut self) {
        let witness = |ports: Ports| {
            self.unexplained.get(&ports).and_then(|link| Witness::of(ports, link, &[link.itself]))
        };
        let mut found = Vec::new();
        for forth in
            self.unexplained.keys().filter_map(|&ports| witness(ports)).filter(|forth| forth.is_confirmed)
        {
            if self.is_bystander(&forth) {
                continue;
            }
            // A slow direction delays the other's acknowledgements, and a bad cable slows both: blame the slower.
            let back = witness((forth.ports.1, forth.ports.0));
            let standing = |of: &Witness| of.share() * if of.ports.0 < of.ports.1 { 1.0 } else { 1.1 };
            let is_known = self.ledger.is_open(&Cause::slow_link(forth.ports));
            if back.is_none_or(|back| standing(&forth) <= standing(&back) || (is_known && !back.is_confirmed))
            {
                // What was taken for a slow port has turned out to be this link alone.
                let ends =
                    [forth.ports.0, forth.ports.1].into_iter().filter(|port| !self.troubled.contains(port));
                let explains = ends.map(Cause::SlowNode).collect();
                found.extend(
                    claims::link(self.roster, &forth, back.as_ref()).map(|it| Claim { explains, ..it }),
                );
            }
        }
        self.claims.append(&mut found);
    }

    /// Traffic to a slow place loads a NIC earlier than it seems to, so its neighbours there can read somewhat low.
    fn is_bystander(&self, witness: &Witness) -> bool {
        let has_company =
            witness.nic_rate > witness.rate * 1.25 && witness.nic_rate > witness.reference.rate / 2.0;
        has_company && [witness.ports.0, witness.ports.1].iter().any(|port| self.troubled.contains(port))
    }

    /// Its witnesses are explained even while the claim is not ripe, so that none is blamed by itself meanwhile.
    fn explain(&mut self, witnesses: &[Witness], claim: Option<Claim>) {
        for witness in witnesses {
            self.unexplained.remove(&witness.ports);
            self.troubled.extend([witness.ports.0, witness.ports.1]);
        }
        if let Some(claim) = claim.filter(|_| witnesses.iter().any(|witness| witness.is_confirmed)) {
            let ports = witnesses.iter().flat_map(|of| [of.ports.0, of.ports.1]).map(Cause::SlowNode);
            let ports = ports.filter(|_| matches!(claim.cause, Cause::Shared(_)));
            let explains =
                witnesses.iter().map(|witness| Cause::slow_link(witness.ports)).chain(ports).collect();
            self.claims.push(Claim { explains, ..claim });
        }
    }
}

fn peers<'a>(port: PortId, witnesses: impl Iterator<Item = &'a Witness>) -> usize {
    let peer = |of: &Witness| if of.ports.0 == port { of.ports.1 } else { of.ports.0 };
    witnesses.map(peer).collect::<BTreeSet<_>>().len()
}

pub(super) fn onset(witnesses: &[Witness]) -> Nanos {
    median(witnesses.iter().map(|witness| witness.since as f64)).map_or(Nanos::MAX, |since| since as Nanos)
}

fn are_alike(a: f64, b: f64) -> bool {
    a.max(b) <= a.min(b) * ALIKE_WITHIN
}

pub(super) fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    quantile(&mut values.collect::<Vec<_>>(), 0.5)
}
