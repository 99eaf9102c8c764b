//! Samples of links whose sends do not wait for the receiver. A socket's buffer takes the data at once,
//! so the sender's time says nothing; a chunk is on the wire from when both ends are ready until it arrives.

use std::collections::BTreeMap;

use ncclscope_protocol::timing::{NearbyLoads, Opposing, Sample, Sampler};
use rustc_hash::{FxHashMap, FxHashSet};

use super::clear_to_send::ClearToSend;
use super::join::Traffic;
use super::link::Link;
use super::timed::{Loads, Timed};
use crate::Nanos;
use crate::roster::{Ports, Roster};

/// Gives each link the samples of its traffic until `horizon`.
pub(super) fn sample(
    traffic: FxHashMap<Ports, Traffic>,
    horizon: Nanos,
    roster: &Roster,
    links: &mut BTreeMap<Ports, Box<Link>>,
    clear_to_send: &mut ClearToSend,
) {
    traffic.values().for_each(|traffic| clear_to_send.weigh(traffic));
    let mut timed_here = FxHashSet::default();
    for (&ports, traffic) in &traffic {
        let link = links.entry(ports).or_insert_with(|| Link::new(traffic.ends.0, traffic.ends.1));
        link.ends = traffic.ends;
        if clear_to_send.is_disproved() {
            link.stop_trusting_sender();
        }
        if !link.is_sender_timed() {
            timed_here.extend([ports.0, ports.1]);
        }
    }
    // A link that its sender times still loads the NICs that it shares with others.
    let matters = |((from, to), _): &(Ports, Traffic)| timed_here.contains(from) || timed_here.contains(to);
    let timed = |(ports, traffic): (Ports, Traffic)| {
        let sender = &roster.port(ports.0)?.hardware;
        let is_buffered = !sender.uses_rdma || clear_to_send.is_buffered();
        Some(Timed::of(ports, &traffic, links.get_mut(&ports)?, sender, is_buffered))
    };
    let all: Vec<_> = traffic.into_iter().filter(matters).filter_map(timed).collect();
    let loads = Loads::of(&all);
    for timed in &all {
        if let Some(link) = links.get_mut(&timed.ports).filter(|link| !link.is_sender_timed()) {
            let sampler = &mut link.joint.get_or_insert_default().sampler;
            samples(timed, &loads, sampler, horizon).into_iter().for_each(|sample| link.take_sample(sample));
        }
    }
}

fn samples(timed: &Timed, loads: &Loads, sampler: &mut Sampler, horizon: Nanos) -> Vec<Sample> {
    let (from, to) = timed.ports;
    let (sender, receiver) = (loads.leaving.get(&from), loads.entering.get(&to));
    let opposing = [loads.few_links_of(to, true), loads.few_links_of(from, false)];
    let mut around = NearbyLoads { sender, receiver, ..NearbyLoads::default() };
    if !timed.is_rdma {
        let nics = [(loads.leaving.get(&to), &opposing[0]), (loads.entering.get(&from), &opposing[1])];
        around.opposing = nics.map(|(nic, links)| nic.map(|nic| Opposing { nic, links }));
        around.returning = loads.links.get(&(to, from));
    }
    let mut breaks = timed.breaks.iter().peekable();
    for transfer in &timed.whole {
        while breaks.next_if(|&&at| at <= transfer.arrived).is_some() {
            sampler.interrupt();
        }
        around.sender_skew = timed.skew_at(transfer.arrived);
        sampler.add(transfer, &loads.links[&timed.ports], &around, timed.slack);
    }
    if breaks.next().is_some() {
        sampler.interrupt();
    }
    sampler.samples(horizon, timed.slack)
}
