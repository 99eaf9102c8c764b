//! Transfers, a few at a time, as samples of a link's rate.

use super::{Transfer, quantile};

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

/// Gathers one link's transfers, after [`super::take_turns`], into samples.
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
