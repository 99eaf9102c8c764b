//! How a link's transfers become samples of its rate. An agent does this where the sender alone can
//! time a link, and the collector where it takes both ends.
//!
//! When a transfer's time on the wire began is seldom known exactly, so a rate has two bounds. Only
//! the upper one may accuse a link, and only the lower one may vouch for it or set the standard for others.

use crate::observation::{Connection, Hardware};

/// Steps below this say more about latency than about the wire.
pub const LARGE_STEP_BYTES: u32 = 64 << 10;
/// 800 Gbit/s. No wire takes less time for a step than this one.
const FASTEST_BYTES_PER_NANO: i64 = 100;

const SAMPLE_STEPS: u32 = 16;
/// A sample with this much time on the wire may have fewer steps.
const SAMPLE_NANOS: i64 = 25_000_000;
/// Connections share the wire and finish in clumps, so a sample spans several turns of each.
const TURNS_PER_CONNECTION: u32 = 4;
/// A sample is lumpy if a third of its steps took less than this share of the mean.
const LUMPY_BELOW: f64 = 0.6;
/// Lumps excuse no more than this, or a wire could be as slow as it liked beside a busy processor.
const LEAST_EVENNESS: f64 = 0.45;
/// How many samples back a burst's rate is remembered.
const BURST_MEMORY: u32 = 16;
/// `NCCL_NET_IB_MAX_RECVS`.
const MOST_IN_A_GROUP: usize = 8;

/// One step's passage over a link, in nanoseconds on any one clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// It cannot have started before this.
    pub earliest: i64,
    /// By this time both ends were certainly ready.
    pub latest: i64,
    /// When it had arrived.
    pub arrived: i64,
    /// Its size on the wire.
    pub bytes: u32,
    /// Which connection of the link carried it.
    pub connection: Connection,
    /// Its time on that connection, which [`take_turns`] works out.
    own_nanos: i64,
}

impl Transfer {
    /// One that began within `(earliest, latest)`.
    pub fn new(connection: Connection, bytes: u32, (earliest, latest): (i64, i64), arrived: i64) -> Self {
        Self { earliest, latest, arrived, bytes, connection, own_nanos: 0 }
    }

    /// A number below 64 that mostly differs between a link's connections.
    fn lane(&self) -> usize {
        let Connection { communicator, from, to, channel, point_to_point } = self.connection;
        let others =
            (communicator.0 as usize).wrapping_add(usize::from(point_to_point) * 29 + to as usize * 32);
        others.wrapping_add(from as usize * 8 + usize::from(channel)) % 64
    }

    /// How much of it crossed while it was certainly under way, if it crossed evenly.
    fn certain_bytes(&self) -> f64 {
        f64::from(self.bytes) * (self.arrived - self.latest) as f64
            / (self.arrived - self.earliest).max(1) as f64
    }
}

/// The most of a step's time, in nanoseconds, that is put down to latency.
pub fn most_latency(hardware: &Hardware) -> i64 {
    match hardware.uses_rdma {
        true if hardware.is_infiniband_or_roce() => 15_000,
        true => 100_000,
        false => 300_000,
    }
}

/// An upper estimate of a link's latency, from the sizes and times of its steps. Steps that trickle over
/// a healthy link overlap by their latency, and would pass for a queue unless each starts this much later.
pub fn latency(steps: impl Iterator<Item = (u32, i64)>) -> Option<i64> {
    let beyond_the_wire =
        steps.map(|(bytes, nanos)| (nanos - i64::from(bytes) / FASTEST_BYTES_PER_NANO) as f64);
    // Not the very quickest: a sender that is descheduled stamps its send late.
    quantile(&mut beyond_the_wire.collect::<Vec<_>>(), 0.02).map(|nanos| nanos as i64)
}

/// Under PXN, several ranks' point-to-point sends to one peer are posted together, once the last of
/// them is ready. Call this on an RDMA link's transfers before [`take_turns`].
pub fn start_groups_together(transfers: &mut [Transfer]) {
    let group = |transfer: &Transfer| Connection { from: 0, ..transfer.connection };
    transfers.sort_by_key(|transfer| (group(transfer), transfer.arrived));
    let chunks = transfers.chunk_by_mut(|a, b| group(a) == group(b));
    for sends in chunks.filter(|sends| sends[0].connection.point_to_point) {
        if sends.iter().all(|send| send.connection.from == sends[0].connection.from) {
            continue;
        }
        let originals = sends.to_vec();
        for (index, send) in sends.iter_mut().enumerate() {
            // A group completes as one, so it is the send of each rank that arrived closest to this one.
            let nearby =
                index.saturating_sub(MOST_IN_A_GROUP - 1)..originals.len().min(index + MOST_IN_A_GROUP);
            let mut group: Vec<_> =
                originals[nearby].iter().filter(|other| other.earliest < send.arrived).collect();
            group.sort_by_key(|other| (other.connection.from, (other.arrived - send.arrived).abs()));
            group.dedup_by_key(|other| other.connection.from);
            for other in group {
                (send.earliest, send.latest) =
                    (send.earliest.max(other.earliest), send.latest.max(other.latest));
            }
        }
    }
}

/// Puts one link's transfers in order of arrival, and gives each the link's busy time since the arrival
/// before it. Their spans then never overlap, and add up to the union of the original ones.
pub fn take_turns(transfers: &mut [Transfer], previous_arrival: Option<i64>) {
    transfers.sort_by_key(|transfer| transfer.arrived);
    let mut arrivals = [previous_arrival.unwrap_or(i64::MIN); 64];
    for transfer in transfers.iter_mut() {
        let before = std::mem::replace(&mut arrivals[transfer.lane()], transfer.arrived);
        transfer.own_nanos = (transfer.arrived - transfer.latest.max(before)).max(0);
    }
    let (mut earliest, mut latest) = (i64::MAX, i64::MAX);
    for index in (0..transfers.len()).rev() {
        let before = index.checked_sub(1).map(|before| transfers[before].arrived).or(previous_arrival);
        let transfer = &mut transfers[index];
        (earliest, latest) = (earliest.min(transfer.earliest), latest.min(transfer.latest));
        transfer.earliest = earliest.max(before.unwrap_or(earliest)).min(transfer.arrived);
        transfer.latest = latest.clamp(transfer.earliest, transfer.arrived);
    }
}

/// The bytes that crossed one direction of a NIC, over time.
#[derive(Debug, Default)]
pub struct Load {
    /// A time, the bytes until then, and the bytes per nanosecond from then on.
    corners: Vec<(i64, f64, f64)>,
}

impl Load {
    /// Spreads each transfer evenly from its earliest start to its arrival.
    pub fn of<'a>(transfers: impl IntoIterator<Item = &'a Transfer>) -> Self {
        let mut corners = Vec::new();
        for transfer in transfers {
            let start = transfer.earliest.min(transfer.arrived - 1);
            let rate = f64::from(transfer.bytes) / (transfer.arrived - start) as f64;
            corners.extend([(start, 0.0, rate), (transfer.arrived, 0.0, -rate)]);
        }
        corners.sort_by_key(|corner| corner.0);
        for index in 1..corners.len() {
            let (time, bytes, rate) = corners[index - 1];
            let corner = &mut corners[index];
            (corner.1, corner.2) = (bytes + rate * (corner.0 - time) as f64, rate + corner.2);
        }
        Self { corners }
    }

    /// The bytes that crossed while `transfer` was certainly under way.
    pub fn during(&self, transfer: &Transfer) -> f64 {
        (self.until(transfer.arrived) - self.until(transfer.latest)).max(0.0)
    }

    /// The same, for a load that `transfer` is part of, without its own bytes.
    pub fn beside(&self, transfer: &Transfer) -> f64 {
        (self.during(transfer) - transfer.certain_bytes()).max(0.0)
    }

    fn until(&self, time: i64) -> f64 {
        let corner = self.corners.partition_point(|corner| corner.0 <= time).checked_sub(1);
        corner
            .map(|index| self.corners[index])
            .map_or(0.0, |(at, bytes, rate)| bytes + rate * (time - at) as f64)
    }
}

/// Bytes of other links that competed with a transfer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rivals {
    /// Out of the sender's NIC.
    pub at_sender: f64,
    /// Into the receiver's NIC.
    pub at_receiver: f64,
    /// On the busier NIC, the other way. TCP's acknowledgements queue behind these.
    pub opposing: f64,
    /// On the same link, the other way.
    pub returning: f64,
}

/// A link's rate over a few transfers. Rates are in bits a second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    /// When its first transfer began.
    pub began: i64,
    /// When its last transfer arrived.
    pub ended: i64,
    /// What the link itself carried.
    pub rate: f64,
    /// What the busier of its two NICs carried meanwhile, at least.
    pub nic_at_least: f64,
    /// What the sender's NIC carried, at most.
    pub sender_at_most: f64,
    /// What the receiver's NIC carried, at most.
    pub receiver_at_most: f64,
    /// What traffic in the other direction could account for, at most.
    pub opposed_at_most: f64,
    /// Whether transfers queued throughout, so that neither latency, buffers nor clocks colour it.
    pub is_sustained: bool,
    /// The mean size of its steps.
    pub step_bytes: u32,
    /// How many ranks sent them.
    pub senders: u32,
}

/// Gathers one link's transfers, after [`take_turns`], into samples.
#[derive(Clone, Debug, Default)]
pub struct Sampler {
    previous_arrival: Option<i64>,
    sum: Sum,
    burst: Burst,
}

/// A link's samples since it was last idle. Data that piled up in a buffer while the receiver was away
/// arrives faster than any wire, so only a rate over the whole burst is proof of what the wire can do.
#[derive(Clone, Copy, Debug, Default)]
struct Burst {
    samples: u32,
    bits: f64,
    seconds: f64,
}

impl Burst {
    fn rate_with(&mut self, bits: f64, seconds: f64) -> f64 {
        let kept = if self.samples >= BURST_MEMORY { 1.0 - 1.0 / f64::from(BURST_MEMORY) } else { 1.0 };
        *self = Self {
            samples: self.samples.saturating_add(1),
            bits: self.bits * kept + bits,
            seconds: self.seconds * kept + seconds,
        };
        self.bits / self.seconds
    }
}

#[derive(Clone, Debug, Default)]
struct Sum {
    began: Option<i64>,
    steps: u32,
    bursts: u32,
    bytes: f64,
    longest_nanos: i64,
    shortest_nanos: i64,
    rivals: Rivals,
    /// Each step's nanoseconds a byte, on its own connection and on the link.
    paces: [Vec<f64>; 2],
    /// Whether the link was certainly idle at some time within it.
    has_idled: bool,
    lanes: u64,
    senders: u64,
}

impl Sampler {
    /// When the last transfer arrived, unless some may have been missed since.
    pub fn previous_arrival(&self) -> Option<i64> {
        self.previous_arrival
    }

    /// Says that some of the link's transfers were not seen, so the next one only marks a time.
    pub fn interrupt(&mut self) {
        self.previous_arrival = None;
    }

    /// Adds a transfer, and returns a sample if that completes one.
    pub fn add(&mut self, transfer: &Transfer, rivals: Rivals) -> Option<Sample> {
        let Some(previous_arrival) = self.previous_arrival.replace(transfer.arrived) else {
            // Its wait may be what lets the next ones arrive so fast.
            let seconds = (transfer.arrived - transfer.earliest) as f64 / 1e9;
            self.burst = Burst { samples: 1, bits: f64::from(transfer.bytes) * 8.0, seconds };
            return None;
        };
        let sum = &mut self.sum;
        let began = *sum.began.get_or_insert(transfer.latest);
        sum.steps += 1;
        sum.bursts += u32::from(transfer.latest > previous_arrival);
        sum.bytes += f64::from(transfer.bytes);
        sum.longest_nanos = sum.longest_nanos.saturating_add(transfer.arrived - transfer.earliest);
        sum.shortest_nanos = sum.shortest_nanos.saturating_add(transfer.arrived - transfer.latest);
        sum.rivals.at_sender += rivals.at_sender;
        sum.rivals.at_receiver += rivals.at_receiver;
        sum.rivals.opposing += rivals.opposing;
        sum.rivals.returning += rivals.returning;
        for (paces, nanos) in
            sum.paces.iter_mut().zip([transfer.own_nanos, transfer.arrived - transfer.latest])
        {
            paces.push(nanos as f64 / f64::from(transfer.bytes.max(1)));
        }
        sum.has_idled |= transfer.earliest > previous_arrival;
        sum.lanes |= 1 << transfer.lane();
        sum.senders |= 1 << (transfer.connection.from % 64);

        let has_turns = sum.steps >= TURNS_PER_CONNECTION * sum.lanes.count_ones();
        let is_enough = sum.steps >= SAMPLE_STEPS || sum.shortest_nanos >= SAMPLE_NANOS;
        if !(has_turns && is_enough) {
            return None;
        }
        Some(std::mem::take(sum).sample((began, transfer.arrived), &mut self.burst))
    }
}

impl Sum {
    fn sample(&mut self, (began, ended): (i64, i64), burst: &mut Burst) -> Sample {
        /// Healthy TCP loses up to a third of its rate when the same two hosts also send the other way.
        const DUPLEX_ALLOWANCE: f64 = 0.25;
        /// And about as much on a shared NIC, when its acknowledgements queue behind other traffic.
        const MOST_LOST_TO_ACKNOWLEDGEMENTS: f64 = 1.5;
        let evenness = self.evenness();
        let Rivals { at_sender, at_receiver, opposing, returning } = self.rivals;
        let busier = self.bytes + at_sender.max(at_receiver);
        let longest = self.longest_nanos.max(1) as f64 / 1e9;
        let shortest = (self.shortest_nanos as f64 * evenness).max(1.0) / 1e9;
        let opposing = if busier > self.bytes * 1.25 { opposing } else { 0.0 };
        let opposed =
            (busier + DUPLEX_ALLOWANCE * returning).max(opposing.min(busier * MOST_LOST_TO_ACKNOWLEDGEMENTS));

        let nic_rate = busier * 8.0 / longest;
        let over_burst = burst.rate_with(busier * 8.0, longest);
        if self.has_idled {
            *burst = Burst { samples: 1, bits: busier * 8.0, seconds: longest };
        }
        let is_queued =
            self.bursts <= 1 && self.longest_nanos - self.shortest_nanos <= self.shortest_nanos / 5;
        Sample {
            began,
            ended,
            rate: self.bytes * 8.0 / longest,
            nic_at_least: nic_rate.min(over_burst),
            sender_at_most: (self.bytes + at_sender) * 8.0 / shortest,
            receiver_at_most: (self.bytes + at_receiver) * 8.0 / shortest,
            opposed_at_most: opposed * 8.0 / shortest,
            is_sustained: is_queued && evenness == 1.0 && nic_rate < over_burst * 1.25,
            step_bytes: (self.bytes / f64::from(self.steps)) as u32,
            senders: self.senders.count_ones(),
        }
    }

    /// A slow wire slows every step. A descheduled thread stalls a few, and then the wire's pace is
    /// that of the quicker ones: this is their share of the mean, or 1 if the steps are much alike.
    /// Connections may take turns or interleave, so it is enough that they are alike in either view.
    fn evenness(&mut self) -> f64 {
        let share = |paces: &mut Vec<f64>| {
            let mean = paces.iter().sum::<f64>() / paces.len() as f64;
            quantile(paces, 1.0 / 3.0)
                .map(|quick| quick / mean)
                .filter(|&share| share < LUMPY_BELOW)
                .unwrap_or(1.0)
        };
        self.paces.iter_mut().map(share).fold(LEAST_EVENNESS, f64::max)
    }
}

/// The value that `share` of the others lie below, rounding up. It reorders them.
pub fn quantile(values: &mut [f64], share: f64) -> Option<f64> {
    let index = (values.len().checked_sub(1)? as f64 * share).ceil() as usize;
    Some(*values.select_nth_unstable_by(index, f64::total_cmp).1)
}
