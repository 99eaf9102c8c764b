//! Samples of links whose sends do not wait for the receiver. A socket's buffer takes the data at once,
//! so the sender's time says nothing; a step is on the wire from when both ends are ready until it arrives.

use std::collections::BTreeMap;

use ncclscope_model::observation::Hardware;
use ncclscope_model::timing::{self, LARGE_STEP_BYTES, Load, Rivals, Transfer};
use rustc_hash::FxHashMap;

use super::Ports;
use super::join::{Passage, Traffic};
use super::link::Link;
use crate::Nanos;
use crate::roster::{PortId, Roster};

/// Evidence that the job's network takes sends before their receives are posted. If it does, a sender's
/// own timing includes waiting for late receivers, and must not be used however gated it looks.
#[derive(Default)]
pub(super) struct Gating {
    large_steps: u64,
    sent_before_posted: u64,
}

impl Gating {
    pub(super) fn is_disproved(&self) -> bool {
        // A thread descheduled between posting and saying so gives the odd false proof.
        self.sent_before_posted >= 16 && self.sent_before_posted * 50 >= self.large_steps
    }

    fn weigh(&mut self, traffic: &Traffic) {
        for passage in traffic.passages.iter().filter(|passage| passage.bytes >= LARGE_STEP_BYTES) {
            if let Some(((taken, _), (posted, _))) = passage.sent.zip(passage.received) {
                self.large_steps += 1;
                self.sent_before_posted += u64::from(taken + traffic.uncertainty < posted);
            }
        }
    }
}

/// One link's traffic, ready to be timed.
struct Timed {
    ports: Ports,
    is_rdma: bool,
    /// Seen at both ends, after `take_turns`.
    whole: Vec<Transfer>,
    /// Seen at one end. They only load the NICs.
    partial: Vec<Transfer>,
    /// Times at which the link carried something that is not among `whole`.
    breaks: Vec<Nanos>,
}

/// Gives each link the samples of its traffic.
pub(super) fn sample(
    traffic: FxHashMap<Ports, Traffic>,
    roster: &Roster,
    links: &mut BTreeMap<Ports, Link>,
    gating: &mut Gating,
) {
    traffic.values().for_each(|traffic| gating.weigh(traffic));
    let mut all = Vec::new();
    for (ports, traffic) in traffic {
        let link = links.entry(ports).or_insert_with(|| Link::new(traffic.ends.0, traffic.ends.1));
        link.ends = traffic.ends;
        if gating.is_disproved() {
            link.stop_trusting_sender();
        }
        if let Some(sender) = roster.port(ports.0).filter(|_| !link.is_gated()) {
            all.push(timed(ports, &sender.hardware, &traffic, link.sampler.previous_arrival()));
        }
    }
    let leaving = loads(&all, |(from, _)| from);
    let entering = loads(&all, |(_, to)| to);
    let by_ports: FxHashMap<_, _> = all.iter().map(|timed| (timed.ports, timed)).collect();
    let idle = Load::default();
    for Timed { ports: (from, to), is_rdma, whole, breaks, .. } in &all {
        let Some(link) = links.get_mut(&(*from, *to)) else { continue };
        let returning = Load::of(by_ports.get(&(*to, *from)).into_iter().flat_map(|back| back.transfers()));
        let opposing = [leaving.get(to).unwrap_or(&idle), entering.get(from).unwrap_or(&idle)];
        let mut breaks = breaks.iter().peekable();
        for transfer in whole {
            while breaks.next_if(|&&at| at <= transfer.arrived).is_some() {
                link.sampler.interrupt();
            }
            let mut rivals = Rivals {
                at_sender: leaving[from].beside(transfer),
                at_receiver: entering[to].beside(transfer),
                ..Rivals::default()
            };
            if !is_rdma {
                rivals.opposing = opposing[0].during(transfer).max(opposing[1].during(transfer));
                rivals.returning = returning.during(transfer);
            }
            let sample = link.sampler.add(transfer, rivals);
            sample.into_iter().for_each(|sample| link.take_sample(sample));
        }
        if breaks.next().is_some() {
            link.sampler.interrupt();
        }
    }
}

impl Timed {
    fn transfers(&self) -> impl Iterator<Item = &Transfer> {
        self.whole.iter().chain(&self.partial)
    }
}

fn loads(all: &[Timed], port: fn(Ports) -> PortId) -> FxHashMap<PortId, Load> {
    let mut by_port = FxHashMap::<PortId, Vec<&Timed>>::default();
    all.iter().for_each(|timed| by_port.entry(port(timed.ports)).or_default().push(timed));
    by_port
        .into_iter()
        .map(|(port, links)| (port, Load::of(links.into_iter().flat_map(Timed::transfers))))
        .collect()
}

fn timed(ports: Ports, sender: &Hardware, traffic: &Traffic, previous_arrival: Option<Nanos>) -> Timed {
    let is_rdma = sender.uses_rdma;
    let mut timed = Timed { ports, is_rdma, whole: Vec::new(), partial: Vec::new(), breaks: Vec::new() };
    let latest_shift = latest_shift(traffic, timing::most_latency(sender));
    for &Passage { connection, bytes, sent, received, follows_gap } in &traffic.passages {
        let transfer =
            |earliest, latest, arrived| Transfer::new(connection, bytes, (earliest, latest), arrived);
        match (sent, received, latest_shift) {
            (Some((taken, _)), Some((posted, arrived)), Some(shift)) => {
                timed.whole.push(transfer(taken - traffic.uncertainty, posted.max(taken + shift), arrived));
                timed.breaks.extend(follows_gap.then_some(arrived));
            }
            (_, Some((_, arrived)), _) => {
                timed.partial.push(transfer(arrived, arrived, arrived));
                timed.breaks.push(arrived);
            }
            (Some((taken, completed)), None, _) => timed.partial.push(transfer(taken, taken, completed)),
            (None, None, _) => {}
        }
    }
    if is_rdma {
        timing::start_groups_together(&mut timed.whole);
    }
    timing::take_turns(&mut timed.whole, previous_arrival);
    timed.breaks.sort_unstable();
    timed
}

/// How much later than it seems a send can have begun to arrive. The clocks' uncertainty and the latency bound
/// that, and so does the quickest step. `None` if steps arrive before they are sent, and so are mismatched.
fn latest_shift(traffic: &Traffic, most_latency: Nanos) -> Option<Nanos> {
    let delays = || traffic.passages.iter().filter_map(|it| Some((it.bytes, it.received?.1 - it.sent?.0)));
    let typical =
        timing::quantile(&mut delays().map(|(_, delay)| delay as f64).collect::<Vec<_>>(), 0.5)? as Nanos;
    let shift = timing::latency(delays())?.clamp(-traffic.uncertainty, traffic.uncertainty + most_latency);
    let jitter = most_latency / 4;
    (typical >= -traffic.uncertainty).then_some(shift + jitter)
}
