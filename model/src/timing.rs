//! How a link's transfers become samples of its rate. An agent does this where the sender alone can
//! time a link, and the collector where it takes both ends.
//!
//! When a transfer's time on the wire began is seldom known exactly, so a rate has two bounds. Only
//! the upper one may accuse a link, and only the lower one may vouch for it or set the standard for others.

/// Steps below this say more about latency than about the wire.
pub const LARGE_STEP_BYTES: u32 = 64 << 10;
/// What starting a burst may cost over RDMA, in nanoseconds, with no fault.
pub const RDMA_LATENCY: i64 = 20_000;
/// Likewise over sockets.
pub const SOCKET_LATENCY: i64 = 200_000;

const SAMPLE_STEPS: u32 = 16;
/// A sample with this much time on the wire may have fewer steps.
const SAMPLE_NANOS: i64 = 25_000_000;
/// Channels share the wire and finish in clumps, so a sample spans several turns of each.
const TURNS_PER_CHANNEL: u32 = 4;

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
    /// Its channel.
    pub channel: u8,
    /// Tells apart the ranks that send over one link.
    pub sender: u8,
}

impl Transfer {
    /// How much of it crossed while it was certainly under way, if it crossed evenly.
    fn certain_bytes(&self) -> f64 {
        f64::from(self.bytes) * (self.arrived - self.latest) as f64
            / (self.arrived - self.earliest).max(1) as f64
    }
}

/// Puts one link's transfers in order of arrival, and gives each the link's busy time since the arrival
/// before it. Their spans then never overlap, and add up to the union of the original ones.
pub fn take_turns(transfers: &mut [Transfer], previous_arrival: Option<i64>) {
    transfers.sort_by_key(|transfer| transfer.arrived);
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
    /// What the link itself carried, at least.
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
    channels: u64,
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

    /// Adds a transfer, and returns a sample if that completes one. Each burst is forgiven `latency`.
    pub fn add(&mut self, transfer: &Transfer, rivals: Rivals, latency: i64) -> Option<Sample> {
        let previous_arrival = self.previous_arrival.replace(transfer.arrived)?;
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
        sum.channels |= 1 << (transfer.channel % 64);
        sum.senders |= 1 << (transfer.sender % 64);

        let has_turns = sum.steps >= TURNS_PER_CHANNEL * sum.channels.count_ones() * sum.senders.count_ones();
        let is_enough = sum.steps >= SAMPLE_STEPS || sum.shortest_nanos >= SAMPLE_NANOS;
        (has_turns && is_enough).then(|| std::mem::take(sum).sample(began, transfer.arrived, latency))
    }
}

impl Sum {
    fn sample(&self, began: i64, ended: i64, latency: i64) -> Sample {
        /// Healthy TCP loses up to a third of its rate when the same two hosts also send the other way.
        const DUPLEX_ALLOWANCE: f64 = 0.25;
        let rate = |rivals: f64, nanos: i64| (self.bytes + rivals) * 8e9 / nanos.max(1) as f64;
        let shortest = self.shortest_nanos - i64::from(self.bursts) * latency;
        let Rivals { at_sender, at_receiver, opposing, returning } = self.rivals;
        let busier = at_sender.max(at_receiver);
        let duplex = busier + DUPLEX_ALLOWANCE * returning;
        Sample {
            began,
            ended,
            rate: rate(0.0, self.longest_nanos),
            nic_at_least: rate(busier, self.longest_nanos),
            sender_at_most: rate(at_sender, shortest),
            receiver_at_most: rate(at_receiver, shortest),
            opposed_at_most: rate(duplex.max(opposing - self.bytes), shortest),
            is_sustained: self.bursts <= 1
                && self.longest_nanos - self.shortest_nanos <= self.shortest_nanos / 10,
            step_bytes: (self.bytes / f64::from(self.steps)) as u32,
            senders: self.senders.count_ones(),
        }
    }
}

/// The value that `share` of the others lie below, rounding up. It reorders them.
pub fn quantile(values: &mut [f64], share: f64) -> Option<f64> {
    let index = (values.len().checked_sub(1)? as f64 * share).ceil() as usize;
    Some(*values.select_nth_unstable_by(index, f64::total_cmp).1)
}
