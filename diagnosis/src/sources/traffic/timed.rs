//! One link's chunks of a round, made ready for timing, and the loads that links put on the NICs they share.

use ncclscope_protocol::observation::Hardware;
use ncclscope_protocol::timing::{self, LatencyAllowance, Load, Transfer};
use rustc_hash::FxHashMap;

use super::align::{self, Aligned};
use super::join::{MatchedChunk, Traffic};
use super::link::Link;
use crate::roster::{PortId, Ports};
use crate::{Nanos, SECOND};

pub(super) struct Timed {
    pub(super) ports: Ports,
    pub(super) is_rdma: bool,
    pub(super) slack: LatencyAllowance,
    /// Seen at both ends, after `take_turns`.
    pub(super) whole: Vec<Transfer>,
    /// Times at which the link carried something that is not among `whole`.
    pub(super) breaks: Vec<Nanos>,
    /// Seen at one end. They only load the NICs.
    partial: Vec<Transfer>,
    /// From each of these times on, what to take off a time to have it on the sender's clock.
    skews: Vec<(Nanos, Nanos)>,
    is_buffered: bool,
    standard: Option<f64>,
}

impl Timed {
    pub(super) fn of(
        ports: Ports,
        traffic: &Traffic,
        link: &mut Link,
        sender: &Hardware,
        is_buffered: bool,
    ) -> Self {
        let (slack, standard, max_rate) = (LatencyAllowance::of(sender), link.standard, link.max_rate());
        let joint = link.joint.get_or_insert_default();
        // A latency that is remembered must not rest on a standard that may yet rise.
        let at_best =
            sender.negotiated_gigabits().zip(max_rate).map(|(said, seen)| seen.max(f64::from(said) * 1e9));
        let acknowledged =
            (!is_buffered).then(|| align::by_acknowledgement(traffic, &mut joint.latency, at_best, slack));
        let acknowledged = acknowledged.flatten();
        joint.uncertainty = if acknowledged.is_some() { 0 } else { traffic.uncertainty };
        let aligned = acknowledged.unwrap_or_else(|| align::by_quickest(traffic, max_rate, slack));
        for Aligned { transfer, nanos, .. } in &aligned {
            nanos.iter().for_each(|&nanos| joint.fit.add(transfer.bytes, nanos));
        }
        let mut skews: Vec<_> = aligned.iter().map(|it| (it.transfer.arrived, it.skew)).collect();
        skews.dedup_by_key(|(_, skew)| *skew);
        let (is_rdma, whole) = (sender.uses_rdma, aligned.into_iter().map(|it| it.transfer).collect());
        let (breaks, partial) = Default::default();
        let mut timed = Self { ports, is_rdma, slack, whole, breaks, partial, skews, is_buffered, standard };
        traffic.passages.iter().for_each(|passage| timed.note(passage));
        timing::take_turns(&mut timed.whole, joint.sampler.previous_arrival());
        timed.breaks.sort_unstable();
        timed
    }

    fn note(&mut self, &MatchedChunk { connection, bytes, sent, received, follows_gap, .. }: &MatchedChunk) {
        let is_whole = |arrived| self.whole.binary_search_by_key(&arrived, |it| it.arrived).is_ok();
        match (sent, received) {
            (Some(_), Some((_, arrived))) if is_whole(arrived) => {
                self.breaks.extend(follows_gap.then_some(arrived))
            }
            (_, Some((_, arrived))) => {
                self.partial.push(Transfer::new(connection, bytes, arrived, arrived));
                self.breaks.push(arrived);
            }
            (Some((taken, completed)), None) => {
                let skew = self.skew_at(taken);
                // It may as well be waiting in a buffer, so it proves no load.
                let sent = Transfer::new(connection, bytes, taken + skew, completed + skew);
                self.partial.push(Transfer { not_before: taken - 60 * SECOND, ..sent });
            }
            (None, None) => {}
        }
    }

    pub(super) fn skew_at(&self, time: Nanos) -> Nanos {
        let index = self.skews.partition_point(|&(from, _)| from <= time).saturating_sub(1);
        self.skews.get(index).map_or(0, |&(_, skew)| skew)
    }

    fn transfers(&self) -> impl Iterator<Item = &Transfer> {
        self.whole.iter().chain(&self.partial)
    }
}

/// A NIC that only one link uses has no load but that link's, and is left out.
pub(super) struct Loads {
    pub(super) leaving: FxHashMap<PortId, Load>,
    pub(super) entering: FxHashMap<PortId, Load>,
    pub(super) links: FxHashMap<Ports, Load>,
    /// By port, and whether they leave it.
    by_port: FxHashMap<(PortId, bool), Vec<Ports>>,
}

impl Loads {
    pub(super) fn of(all: &[Timed]) -> Self {
        let leaving = of_ports(all, |(from, _)| from, |timed, transfer| timed.skew_at(transfer.arrived));
        let entering = of_ports(all, |(_, to)| to, |_, _| 0);
        let load = |timed: &Timed| {
            let has_rivals = leaving.contains_key(&timed.ports.0) || entering.contains_key(&timed.ports.1);
            match has_rivals && timed.is_buffered {
                true => Load::buffered(&timed.transfers().copied().collect::<Vec<_>>(), None),
                false => Load::of(timed.transfers()),
            }
        };
        let links = all.iter().map(|timed| (timed.ports, load(timed))).collect();
        let mut by_port = FxHashMap::<_, Vec<_>>::default();
        for ports @ (from, to) in all.iter().map(|timed| timed.ports) {
            by_port.entry((from, true)).or_default().push(ports);
            by_port.entry((to, false)).or_default().push(ports);
        }
        Self { leaving, entering, links, by_port }
    }

    /// The links that leave or enter a port, unless they are so many that they surely contend.
    pub(super) fn few_links_of(&self, port: PortId, leave: bool) -> Vec<&Load> {
        let few = self.by_port.get(&(port, leave)).filter(|links| links.len() <= 4);
        few.into_iter().flatten().map(|ports| &self.links[ports]).collect()
    }
}

fn of_ports(
    all: &[Timed],
    port: fn(Ports) -> PortId,
    skew: fn(&Timed, &Transfer) -> Nanos,
) -> FxHashMap<PortId, Load> {
    let mut by_port = FxHashMap::<PortId, Vec<&Timed>>::default();
    all.iter().for_each(|timed| by_port.entry(port(timed.ports)).or_default().push(timed));
    by_port.retain(|_, links| links.len() > 1);
    let on_its_clock = |timed: &Timed, transfer: &Transfer| {
        let skew = skew(timed, transfer);
        let [likely, arrived, sent, not_before] =
            [transfer.likely, transfer.arrived, transfer.sent, transfer.not_before].map(|time| time - skew);
        Transfer { likely, arrived, sent, not_before, ..*transfer }
    };
    let load = |links: Vec<&Timed>| {
        let transfers: Vec<_> =
            links.iter().flat_map(|timed| timed.transfers().map(|it| on_its_clock(timed, it))).collect();
        let standard = links.iter().filter_map(|timed| timed.standard).reduce(f64::max);
        let is_buffered = links.iter().any(|timed| timed.is_buffered);
        if is_buffered { Load::buffered(&transfers, standard) } else { Load::of(&transfers) }
    };
    by_port.into_iter().map(|(port, links)| (port, load(links))).collect()
}
