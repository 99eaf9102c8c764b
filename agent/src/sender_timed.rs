//! Timing links whose sends wait for the receiver, as on InfiniBand and RoCE. There the sender's own
//! span is the wire's, so the agent reduces chunks to a few rate samples by itself.
//!
//! The work is bounded at any rate: of each window of time, only the first chunks are looked at.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use ncclscope_journal::Chunk;
use ncclscope_protocol::observation::{Hardware, Inflow, Lines, LocalRank, Member, RateSample};
use ncclscope_protocol::timing::{
    self, COLD_CHUNKS, Departures, Fit, LARGE_CHUNK_BYTES, Latency, LatencyAllowance, Load, NearbyLoads,
    Sample, Sampler, Transfer,
};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::incast::Competition;
use crate::rank::connection;
use crate::rounds::{Now, Recent};
use crate::{MAX_CLOCK_ERROR, MILLISECOND, SECOND, incast};

const WINDOW: i64 = 250 * MILLISECOND;
const CHUNKS_PER_WINDOW: u32 = 2048;
/// A network that is merely busy declines a send now and then. One that waits for the receiver does so all the time.
const HELD_SENDS_THAT_PROVE_GATING: u32 = 16;
/// A fit changes slowly, so it is sent in one round of so many.
const ROUNDS_A_FIT: u64 = 7;
const IDLE_LINK_STAYS_FOR: i64 = 60 * SECOND;

/// Equal for ranks that share a NIC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SharedNic {
    id: u64,
    /// Otherwise it takes held sends to show that.
    is_known_to_gate: bool,
    /// EFA posts each send of a group at once, where NCCL's own code waits for the last.
    posts_alone: bool,
    slack: LatencyAllowance,
    /// What its ports negotiated, where they are known to say so truly.
    gigabits: Option<u32>,
}

impl SharedNic {
    /// Ranks with the same RDMA devices share them. With none known, each has its own.
    pub(crate) fn of(rank: LocalRank, hardware: &Hardware) -> Self {
        let names: Vec<_> = hardware.nics.iter().map(|nic| &nic.name).collect();
        let is_own = names.is_empty() || hardware.has_own_share || hardware.are_nics_guessed;
        Self {
            id: FxBuildHasher.hash_one((is_own.then_some(rank), names)),
            is_known_to_gate: hardware.is_infiniband_or_roce(),
            posts_alone: hardware.is_efa(),
            slack: LatencyAllowance::of(hardware),
            gigabits: hardware.negotiated_gigabits().filter(|_| hardware.is_infiniband_or_roce()),
        }
    }
}

/// A rank's NIC, and the member at the other end.
type LinkKey = (LocalRank, Member);

#[derive(Default)]
pub(crate) struct SenderTimed {
    held_sends: u32,
    distrusted_until: Option<i64>,
    windows: BTreeMap<(i64, SharedNic), Window>,
    links: FxHashMap<LinkKey, LinkTimer>,
    swept_at: Option<i64>,
    samples: Recent<(LinkKey, OriginBytes, Sample), { 1 << 15 }>,
    incast: Recent<(LinkKey, Competition), { 1 << 15 }>,
}

/// One of the ranks whose data a link carried, by which the receiver knows the flow.
#[derive(Clone, Copy)]
struct OriginBytes {
    rank: u32,
    percent: u32,
}

impl OriginBytes {
    fn of(transfers: &[Transfer]) -> Option<Self> {
        let rank = transfers.iter().map(|transfer| transfer.connection.from).min()?;
        let bytes = |transfer: &Transfer| u64::from(transfer.bytes);
        let own: u64 = transfers.iter().filter(|transfer| transfer.connection.from == rank).map(bytes).sum();
        Some(Self {
            rank,
            percent: (100 * own).div_ceil(transfers.iter().map(bytes).sum::<u64>().max(1)) as u32,
        })
    }
}

struct Window {
    chunks: Vec<(LocalRank, Chunk)>,
    counts: Vec<(LocalRank, u32)>,
    /// The chunks of every rank on the NIC are here up to this time.
    whole_until: i64,
}

#[derive(Default)]
struct LinkTimer {
    sampler: Sampler,
    last_arrival: i64,
    latency: Latency,
    fit: Fit,
    /// The last window through which all of its chunks were seen.
    whole_through: Option<i64>,
}

impl SenderTimed {
    /// At least.
    pub(crate) const SCHEDULED_AHEAD: i64 = WINDOW;

    pub(crate) fn offer(&mut self, carrier: LocalRank, nic: SharedNic, chunk: &Chunk) {
        self.held_sends = self.held_sends.saturating_add(chunk.was_held.into());
        let window = self.window(nic, chunk.ended);
        if chunk.ended > window.whole_until {
            return;
        }
        let index = window.counts.iter().position(|(rank, _)| *rank == carrier).unwrap_or_else(|| {
            window.counts.push((carrier, 0));
            window.counts.len() - 1
        });
        window.counts[index].1 += 1;
        if window.counts[index].1 >= CHUNKS_PER_WINDOW {
            window.whole_until = chunk.ended - 1;
        }
        window.chunks.push((carrier, *chunk));
    }

    /// With chunks missing, those that were seen would be charged with their time.
    pub(crate) fn note_loss(&mut self, nic: SharedNic) {
        self.windows.retain(|&(_, of), _| of != nic);
    }

    /// Says that some of a NIC's chunks are missing from then until the next window.
    pub(crate) fn end_window(&mut self, nic: SharedNic, from: i64) {
        let window = self.window(nic, from);
        window.whole_until = window.whole_until.min(from - 1);
    }

    /// Passes over the windows that have begun by then.
    pub(crate) fn distrust_until(&mut self, time: i64) {
        self.distrusted_until = Some(time);
    }

    /// The next few. Each is a little early, since the plugin's clock is converted to ours and back.
    pub(crate) fn window_starts(now: Now) -> impl Iterator<Item = i64> {
        (1..=3).map(move |ahead| (now.nanos.div_euclid(WINDOW) + ahead) * WINDOW - MAX_CLOCK_ERROR)
    }

    fn window(&mut self, nic: SharedNic, time: i64) -> &mut Window {
        let new = || Window { chunks: Vec::new(), counts: Vec::new(), whole_until: i64::MAX };
        self.windows.entry((time.div_euclid(WINDOW), nic)).or_insert_with(new)
    }

    /// Looks at the windows that were over when records were last read.
    pub(crate) fn advance(&mut self, now: Now) {
        let settled = (now.nanos - 100 * MILLISECOND).div_euclid(WINDOW);
        let over: Vec<_> = self.windows.extract_if(.., |&(number, _), _| number < settled).collect();
        for ((number, nic), Window { mut chunks, whole_until, .. }) in over {
            if Some(number * WINDOW) <= self.distrusted_until {
                continue;
            }
            chunks.retain(|(_, chunk)| chunk.ended <= whole_until);
            chunks.sort_by_key(|(_, chunk)| chunk.ended);
            let (sends, receives): (Vec<_>, Vec<_>) =
                chunks.into_iter().partition(|(_, chunk)| chunk.connection.route.sends);
            self.time_receives(now, receives);
            if nic.is_known_to_gate || self.held_sends >= HELD_SENDS_THAT_PROVE_GATING {
                self.time_sends(now, nic, sends, number, whole_until);
            }
        }
        self.windows.retain(|&(number, _), _| number * WINDOW < now.nanos + SECOND);
        if self.swept_at.is_none_or(|at| now.age_of(at) > IDLE_LINK_STAYS_FOR) {
            self.swept_at = Some(now.nanos);
            self.links.retain(|_, link| now.age_of(link.last_arrival) < IDLE_LINK_STAYS_FOR);
        }
        self.samples.expire(now);
        self.incast.expire(now);
    }

    fn time_sends(
        &mut self,
        now: Now,
        nic: SharedNic,
        sends: Vec<(LocalRank, Chunk)>,
        window: i64,
        whole_until: i64,
    ) {
        let mut by_link = BTreeMap::<LinkKey, Vec<Transfer>>::new();
        let warm = sends.into_iter().filter(|(_, chunk)| chunk.ordinal >= COLD_CHUNKS);
        for (carrier, Chunk { connection: end, bytes, began, ended, .. }) in warm {
            let transfer = Transfer::new(connection(end), bytes, began, ended);
            let key = (carrier, connection(end).receiver());
            by_link.entry(key).or_default().push(transfer);
        }
        if !nic.posts_alone {
            by_link.values_mut().for_each(|transfers| timing::start_groups_together(transfers));
        }
        let departures = (by_link.len() > 1).then(|| Departures::of(by_link.values()));
        let mut untimed = Vec::new();
        for (number, (key, transfers)) in by_link.iter_mut().enumerate() {
            let link = self.links.entry(*key).or_default();
            let began_here = transfers.iter().all(|transfer| transfer.earliest >= window * WINDOW);
            if link.whole_through != Some(window - 1) && !began_here {
                link.sampler.interrupt();
            }
            transfers.iter().for_each(|it| link.fit.add(it.bytes, it.arrived - it.earliest));
            let latency =
                link.latency.learn(transfers, nic.gigabits.map(|it| f64::from(it) * 1e9), nic.slack);
            transfers.iter_mut().for_each(|transfer| transfer.allow_for(latency, nic.slack));
            // EFA sends small chunks eagerly, so their time may include waiting for the receiver. They still load the NIC.
            let small = untimed.len();
            untimed.extend(transfers.extract_if(.., |transfer| transfer.bytes < LARGE_CHUNK_BYTES));
            timing::take_turns(&mut untimed[small..], None);
            timing::take_turns(transfers, Some(link.last_arrival.min(window * WINDOW)));
            departures.iter().for_each(|it| it.mark_overtaken(number, transfers));
        }
        let has_rivals = by_link.len() > 1 || !untimed.is_empty();
        let shared = has_rivals.then(|| Load::of(by_link.values().flatten().chain(&untimed)));
        let around = NearbyLoads { sender: shared.as_ref(), ..NearbyLoads::default() };
        for (key, transfers) in &by_link {
            let (link, own) = (self.links.entry(*key).or_default(), Load::of(transfers));
            link.whole_through = (whole_until == i64::MAX).then_some(window);
            for transfer in transfers {
                link.last_arrival = transfer.arrived;
                link.sampler.add(transfer, &own, &around, nic.slack);
            }
            let Some(mut origin) = OriginBytes::of(transfers) else { continue };
            if !nic.is_known_to_gate {
                // Only where ranks' sends leave as a group are the others known to be among its competing traffic.
                origin.percent = 100;
            }
            for sample in link.sampler.samples(whole_until.min((window + 1) * WINDOW), nic.slack) {
                self.samples.push(now, (*key, origin, sample));
            }
        }
    }

    fn time_receives(&mut self, now: Now, receives: Vec<(LocalRank, Chunk)>) {
        let mut flows = BTreeMap::<LinkKey, Vec<Transfer>>::new();
        let mut small = Vec::new();
        for (carrier, Chunk { connection: end, bytes, began, ended, .. }) in receives {
            let transfer = |ready| Transfer::new(connection(end), bytes, ready, ended);
            if bytes < LARGE_CHUNK_BYTES {
                small.push(transfer(ended));
            } else {
                flows.entry((carrier, connection(end).sender())).or_default().push(transfer(began));
            }
        }
        for flow in incast::competing_traffic(flows, &small) {
            self.incast.push(now, flow);
        }
    }

    pub(crate) fn after(&self, round: u64, now: Now) -> Timings {
        let mut timings = Timings::default();
        for &(key, origin, sample) in self.samples.after(round) {
            timings.rate_samples.entry(key).or_insert((origin.rank, Vec::new())).1.push(RateSample {
                age_millis: (now.age_of(sample.ended) / MILLISECOND) as u32,
                weight: 1,
                rate: megabits(sample.rate),
                nic_at_least: megabits(sample.nic_at_least),
                nic_at_most: megabits(sample.sender_at_most),
                is_sustained: sample.is_sustained,
                at_most: Some(megabits(sample.at_most)).filter(|&own| own < megabits(sample.sender_at_most)),
                origin_percent: Some(origin.percent).filter(|&percent| percent < 100),
                is_even: sample.is_even,
                incast_at_most: Some(megabits(sample.incast_at_most))
                    .filter(|_| sample.sender_at_most > sample.at_most),
                is_steady: sample.is_steady,
            });
        }
        if now.round.is_multiple_of(ROUNDS_A_FIT) {
            timings.lines = self.links.iter().map(|(&key, link)| (key, link.fit.lines())).collect();
        }
        for &(key, competition) in self.incast.after(round) {
            let busiest = timings.incast.entry(key).or_insert(competition);
            *busiest = competition.max(*busiest);
        }
        timings
    }
}

fn megabits(bits_per_second: f64) -> u32 {
    (bits_per_second / 1e6).round() as u32
}

/// What has been timed since a cursor.
#[derive(Default)]
pub(crate) struct Timings {
    rate_samples: FxHashMap<LinkKey, (u32, Vec<RateSample>)>,
    lines: FxHashMap<LinkKey, Lines>,
    incast: BTreeMap<LinkKey, Competition>,
}

impl Timings {
    /// With a rank whose data the link carried.
    pub(crate) fn rate_samples(&self, carrier: LocalRank, peer: Member) -> Option<(u32, Vec<RateSample>)> {
        self.rate_samples.get(&(carrier, peer)).cloned()
    }

    pub(crate) fn lines(&self, carrier: LocalRank, peer: Member) -> Option<Lines> {
        self.lines.get(&(carrier, peer)).copied()
    }

    pub(crate) fn inflows(&self, carrier: LocalRank) -> Vec<Inflow> {
        let its = self.incast.iter().filter(|((rank, _), _)| *rank == carrier);
        let inflow = |(&(_, origin), &Competition { percent, quiet }): (&LinkKey, &Competition)| {
            let incast_rate = if percent == 0 { 0 } else { u32::MAX };
            Inflow { carrier, origin, incast_rate, competing_percent: Some(percent), quiet }
        };
        its.map(inflow).collect()
    }
}
