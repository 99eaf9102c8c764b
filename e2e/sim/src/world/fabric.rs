//! The network as a fluid. Connections share each NIC fairly, and what one cannot use goes to the others.
//!
//! Rates are bytes a nanosecond. A change rebalances only the two ports that it touches. A path which that
//! leaves short of its share catches up at its next chunk, and no port ever carries more than it can.

use std::collections::BTreeMap;
use std::ops::Range;

use super::agenda::{Actor, Agenda};
use super::plan::Plan;
use crate::dice::Dice;
use crate::{Nanos, scaled};

/// Healthy NICs differ by this much.
const SPREAD: f64 = 0.01;

pub(super) struct Fabric {
    /// Each NIC's way out, and then its way in.
    ports: Vec<Port>,
    pub paths: Vec<Path>,
    path_of_wire: Vec<usize>,
    /// One for each fault.
    pub exposures: Vec<Exposure>,
    latency: Nanos,
    burst: f64,
    touched: Vec<usize>,
    demands: Vec<(f64, f64)>,
}

#[derive(Default)]
struct Port {
    healthy: f64,
    capacity: f64,
    used: f64,
    /// The most that one connection gets.
    level: f64,
    connections: usize,
    busy_paths: Vec<usize>,
    idle_since: Nanos,
}

/// From one NIC to another.
#[derive(Default)]
pub(super) struct Path {
    pub nics: (usize, usize),
    limit: f64,
    fault: Option<usize>,
    rate: f64,
    /// What it would get among the same traffic with nothing wrong.
    healthy_rate: f64,
    is_short: bool,
    /// Its latest outage, on a network where that also stops the receiver's word that it is ready.
    down: Range<Nanos>,
    /// Until when the time that sends waited for that word has been counted.
    waited_until: Nanos,
    settled_at: Nanos,
    /// Each chunk that is being sent: its wire, and the bytes that are left.
    flows: Vec<(usize, f64)>,
}

/// What traffic made of a fault.
#[derive(Clone, Copy, Default)]
pub(super) struct Exposure {
    pub first_felt: Option<Nanos>,
    /// The time that its paths were busy, and what the same bytes would have needed without it.
    pub took: f64,
    pub needed: f64,
}

impl Path {
    fn ports(&self) -> [usize; 2] {
        [2 * self.nics.0, 2 * self.nics.1 + 1]
    }
}

impl Fabric {
    pub(super) fn new(plan: &Plan, faults: usize, dice: &mut Dice) -> Self {
        let (cluster, manners) = (&plan.cluster, plan.cluster.manners());
        let port = |index: usize| {
            let nominal = cluster.gigabits_of(cluster.node_of_nic(index / 2)) / 8.0;
            let healthy = nominal * manners.efficiency * dice.between(1.0 - SPREAD, 1.0 + SPREAD);
            Port { healthy, capacity: healthy, level: healthy, ..Port::default() }
        };
        let (mut paths, mut known) = (Vec::new(), BTreeMap::new());
        let path_of = |nics| {
            *known.entry(nics).or_insert_with(|| {
                paths.push(Path { nics, limit: f64::INFINITY, ..Path::default() });
                paths.len() - 1
            })
        };
        Self {
            ports: (0..2 * cluster.nodes * cluster.nics_per_node()).map(port).collect(),
            path_of_wire: plan.wires.iter().map(|wire| plan.nics_of(wire)).map(path_of).collect(),
            paths,
            exposures: vec![Exposure::default(); faults],
            latency: manners.latency,
            burst: cluster.burst_bytes.into(),
            touched: Vec::new(),
            demands: Vec::new(),
        }
    }

    /// In bits a second.
    pub(super) fn healthy_rate(&self, (from, to): (usize, usize)) -> f64 {
        8e9 * self.ports[2 * from].healthy.min(self.ports[2 * to + 1].healthy)
    }

    /// Leaves a NIC this share of its rate, both ways. Its paths must be throttled next.
    pub(super) fn throttle_nic(&mut self, nic: usize, left: f64) {
        self.ports[2 * nic..][..2].iter_mut().for_each(|port| port.capacity = port.healthy * left);
    }

    /// Leaves a path this share of its rate, and counts its traffic against a fault.
    pub(super) fn throttle(&mut self, index: usize, left: f64, fault: Option<usize>, agenda: &mut Agenda) {
        self.settle(index, agenda.now);
        self.paths[index].limit = self.healthy_rate(self.paths[index].nics) / 8e9 * left;
        self.paths[index].fault = fault;
        self.rebalance(index, agenda);
    }

    /// Says that no word from a path's receiver gets through in this time.
    pub(super) fn silence_receiver(&mut self, index: usize, down: Range<Nanos>) {
        let path = &mut self.paths[index];
        if path.down.end != down.end {
            path.down = down;
        }
    }

    /// When a sender that is waiting `now` hears of a receive that was posted then.
    pub(super) fn clear_to_send(&mut self, wire: usize, posted_at: Nanos, now: Nanos) -> Nanos {
        let path = &mut self.paths[self.path_of_wire[wire]];
        if !path.down.contains(&posted_at) {
            return posted_at + self.latency;
        }
        if let Some(exposure) = path.fault.map(|fault| &mut self.exposures[fault]) {
            exposure.first_felt.get_or_insert(now);
            // Chunks that are stuck on the wire count this time already.
            let waits = path.down.end - std::mem::replace(&mut path.waited_until, path.down.end).max(now);
            exposure.took += if path.flows.is_empty() { waits.max(0) as f64 } else { 0.0 };
        }
        path.down.end.saturating_add(self.latency)
    }

    /// Puts a chunk on a wire that has an idle queue pair.
    pub(super) fn start(&mut self, wire: usize, bytes: f64, agenda: &mut Agenda) {
        let index = self.path_of_wire[wire];
        self.settle(index, agenda.now);
        let path = &mut self.paths[index];
        let out = &self.ports[path.ports()[0]];
        let idle = if out.connections == 0 { agenda.now - out.idle_since } else { 0 };
        let saved_up = self.burst.min(idle as f64 * out.capacity.min(path.limit));
        path.flows.push((wire, (bytes - saved_up).max(0.0)));
        let was_idle = path.flows.len() == 1;
        for port in path.ports() {
            self.ports[port].connections += 1;
            self.ports[port].busy_paths.extend(was_idle.then_some(index));
        }
        if let Some(fault) = path.fault.filter(|_| was_idle) {
            // A burst pays the latency either way, so a fault hardly touches small messages.
            self.exposures[fault].took += 2.0 * self.latency as f64;
            self.exposures[fault].needed += 2.0 * self.latency as f64;
        }
        self.rebalance(index, agenda);
    }

    /// A wire of this path whose chunk is through. It must be given to [`Self::go_on`].
    pub(super) fn finished(&mut self, index: usize, agenda: &mut Agenda) -> Option<usize> {
        self.settle(index, agenda.now);
        let wire = self.paths[index].flows.iter().find(|(_, left)| *left < 0.5).map(|&(wire, _)| wire);
        if wire.is_none() {
            self.schedule(index, agenda);
        }
        wire
    }

    /// Follows a finished chunk with the next, if there is one.
    pub(super) fn go_on(&mut self, wire: usize, next_bytes: Option<f64>, agenda: &mut Agenda) {
        let index = self.path_of_wire[wire];
        let path = &mut self.paths[index];
        let Some(flow) = path.flows.iter().position(|flow| flow.0 == wire && flow.1 < 0.5) else { return };
        if let Some(bytes) = next_bytes {
            path.flows[flow].1 = bytes;
            if path.is_short {
                self.rebalance(index, agenda);
            }
            return;
        }
        path.flows.swap_remove(flow);
        for port in path.ports() {
            let port = &mut self.ports[port];
            (port.connections, port.idle_since) = (port.connections - 1, agenda.now);
            if path.flows.is_empty() {
                port.busy_paths.retain(|&busy| busy != index);
                port.used = if port.connections == 0 { 0.0 } else { port.used - path.rate };
            }
        }
        if path.flows.is_empty() {
            path.rate = 0.0;
        }
        self.rebalance(index, agenda);
    }

    fn settle(&mut self, index: usize, now: Nanos) {
        let path = &mut self.paths[index];
        let elapsed = (now - std::mem::replace(&mut path.settled_at, now)) as f64;
        if path.flows.is_empty() {
            return;
        }
        let each = path.rate * elapsed / path.flows.len() as f64;
        path.flows.iter_mut().for_each(|(_, left)| *left -= each);
        if let Some(exposure) = path.fault.map(|fault| &mut self.exposures[fault]) {
            exposure.first_felt.get_or_insert(now);
            exposure.took += if now <= path.waited_until { 0.0 } else { elapsed };
            exposure.needed += if path.rate > 0.0 { elapsed * path.rate / path.healthy_rate } else { 0.0 };
        }
    }

    fn rebalance(&mut self, changed: usize, agenda: &mut Agenda) {
        let [out, into] = self.paths[changed].ports();
        let mut touched = std::mem::take(&mut self.touched);
        touched.clear();
        touched.extend(&self.ports[out].busy_paths);
        touched.extend(self.ports[into].busy_paths.iter().filter(|&&path| path != changed));
        self.ports[into].level = self.ports[into].capacity;
        // Each level depends on the other, and the first pass took the far end to be free.
        for port in [out, into, out] {
            self.ports[port].level = self.level(port);
        }
        // Those with too much give way before the others take.
        for may_rise in [false, true] {
            for &index in &touched {
                if !may_rise {
                    self.settle(index, agenda.now);
                }
                self.set_rate(index, may_rise);
            }
        }
        touched.iter().for_each(|&index| self.schedule(index, agenda));
        self.touched = touched;
    }

    /// Water-filling: connections that are held back elsewhere get what they can use, and the rest share alike.
    fn level(&mut self, index: usize) -> f64 {
        let port = &self.ports[index];
        if port.busy_paths.len() < 2 {
            return port.capacity / port.connections.max(1) as f64;
        }
        self.demands.clear();
        self.demands.extend(port.busy_paths.iter().map(|&path| {
            let path = &self.paths[path];
            let (far_end, flows) = (&self.ports[path.ports()[1 - index % 2]], path.flows.len() as f64);
            (far_end.level.min(path.limit / flows), flows)
        }));
        self.demands.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let (mut spare, mut sharing) = (port.capacity, port.connections as f64);
        for &(demand, flows) in &self.demands[..self.demands.len() - 1] {
            if demand * sharing >= spare {
                break;
            }
            (spare, sharing) = (spare - demand * flows, sharing - flows);
        }
        spare / sharing
    }

    fn set_rate(&mut self, index: usize, may_rise: bool) {
        let path = &mut self.paths[index];
        let [out, into] = path.ports().map(|port| &self.ports[port]);
        let flows = path.flows.len() as f64;
        let share = path.limit.min(flows * out.level.min(into.level));
        let free = (out.capacity - out.used).min(into.capacity - into.used).max(0.0);
        let rate = share.min(if may_rise { path.rate + free } else { path.rate });
        path.is_short = rate < share * 0.99;
        path.healthy_rate =
            flows * (out.healthy / out.connections as f64).min(into.healthy / into.connections as f64);
        path.ports().into_iter().for_each(|port| self.ports[port].used += rate - path.rate);
        path.rate = rate;
    }

    fn schedule(&self, index: usize, agenda: &mut Agenda) {
        let path = &self.paths[index];
        let least = path.flows.iter().map(|flow| flow.1).reduce(f64::min);
        if let Some(least) = least.filter(|_| path.rate > 1e-9) {
            let wait = scaled(path.flows.len() as Nanos, least.max(0.0) / path.rate);
            agenda.wake(Actor::Path(index), agenda.now + wait + 1);
        }
    }
}
