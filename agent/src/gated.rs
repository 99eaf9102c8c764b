//! Timing links whose sends wait for the receiver, as on InfiniBand and RoCE. There the sender's own
//! span is the wire's, so the agent reduces steps to a few paces by itself.
//!
//! The work is bounded at any rate: of each window of time, only the first steps are looked at.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use ncclscope_journal::Step;
use ncclscope_model::observation::{Hardware, Inflow, LocalRank, Member, Pace};
use ncclscope_model::timing::{self, LARGE_STEP_BYTES, Load, Rivals, Sample, Sampler, Transfer};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::rank::connection;
use crate::rounds::{Now, Recent};
use crate::{MILLISECOND, SECOND};

const WINDOW: i64 = 250 * MILLISECOND;
const STEPS_PER_WINDOW: u32 = 2048;
/// A network that is merely busy declines a send now and then. One that waits for the receiver does so all the time.
const HELD_SENDS_THAT_PROVE_GATING: u32 = 16;
/// How many arrivals a receiving NIC's rate is taken over.
const CROWD: usize = 8;
const IDLE_LINK_STAYS_FOR: i64 = 60 * SECOND;

/// Equal for ranks that share a NIC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SharedNic {
    id: u64,
    /// Otherwise it takes held sends to show that.
    is_known_to_gate: bool,
    most_latency: i64,
}

impl SharedNic {
    /// Ranks that are nearest to the same RDMA devices share them. With none known, each has its own.
    pub(crate) fn of(rank: LocalRank, hardware: &Hardware) -> Self {
        let names: Vec<_> = hardware.nics.iter().map(|nic| &nic.name).collect();
        Self {
            id: FxBuildHasher.hash_one((names.is_empty().then_some(rank), names)),
            is_known_to_gate: hardware.is_infiniband_or_roce(),
            most_latency: timing::most_latency(hardware),
        }
    }
}

/// A rank's NIC, and the member at the other end.
type LinkKey = (LocalRank, Member);

#[derive(Default)]
pub(crate) struct Gated {
    held_sends: u32,
    windows: BTreeMap<(i64, SharedNic), Window>,
    links: FxHashMap<LinkKey, Link>,
    swept_at: Option<i64>,
    /// With a rank whose data the link carried.
    samples: Recent<(LinkKey, u32, Sample), { 1 << 15 }>,
    crowding: Recent<(LinkKey, f64), { 1 << 15 }>,
}

struct Window {
    steps: Vec<(LocalRank, Step)>,
    counts: Vec<(LocalRank, u32)>,
    /// The steps of every rank on the NIC are here up to this time.
    whole_until: i64,
}

#[derive(Default)]
struct Link {
    sampler: Sampler,
    last_arrival: i64,
    latency: Option<i64>,
    /// The last window through which all of its steps were seen.
    whole_through: Option<i64>,
}

impl Gated {
    pub(crate) fn offer(&mut self, carrier: LocalRank, nic: SharedNic, step: &Step) {
        self.held_sends = self.held_sends.saturating_add(step.was_held.into());
        let window = self.windows.entry((step.ended.div_euclid(WINDOW), nic));
        let window =
            window.or_insert(Window { steps: Vec::new(), counts: Vec::new(), whole_until: i64::MAX });
        if step.ended > window.whole_until {
            return;
        }
        let index = window.counts.iter().position(|(rank, _)| *rank == carrier).unwrap_or_else(|| {
            window.counts.push((carrier, 0));
            window.counts.len() - 1
        });
        window.counts[index].1 += 1;
        if window.counts[index].1 >= STEPS_PER_WINDOW {
            window.whole_until = step.ended - 1;
        }
        window.steps.push((carrier, *step));
    }

    /// With steps missing, those that were seen would be charged with their time.
    pub(crate) fn note_loss(&mut self) {
        self.windows.clear();
    }

    /// Looks at the windows that were over when records were last read.
    pub(crate) fn advance(&mut self, now: Now) {
        let settled = (now.nanos - 100 * MILLISECOND).div_euclid(WINDOW);
        let over: Vec<_> = self.windows.extract_if(.., |&(number, _), _| number < settled).collect();
        for ((number, nic), Window { mut steps, whole_until, .. }) in over {
            steps.retain(|(_, step)| step.ended <= whole_until);
            steps.sort_by_key(|(_, step)| step.ended);
            let (sends, receives): (Vec<_>, Vec<_>) =
                steps.into_iter().partition(|(_, step)| step.connection.route.sends);
            self.time_receives(now, &receives);
            if nic.is_known_to_gate || self.held_sends >= HELD_SENDS_THAT_PROVE_GATING {
                self.time_sends(now, nic, sends, number, whole_until == i64::MAX);
            }
        }
        self.windows.retain(|&(number, _), _| number * WINDOW < now.nanos + SECOND);
        if self.swept_at.is_none_or(|at| now.age_of(at) > IDLE_LINK_STAYS_FOR) {
            self.swept_at = Some(now.nanos);
            self.links.retain(|_, link| now.age_of(link.last_arrival) < IDLE_LINK_STAYS_FOR);
        }
        self.samples.expire(now);
        self.crowding.expire(now);
    }

    fn time_sends(
        &mut self,
        now: Now,
        nic: SharedNic,
        sends: Vec<(LocalRank, Step)>,
        window: i64,
        is_whole: bool,
    ) {
        let mut by_link = BTreeMap::<LinkKey, (u32, Vec<Transfer>)>::new();
        for (carrier, Step { connection: end, bytes, began, ended, .. }) in sends {
            let transfer = Transfer::new(connection(end), bytes, (began, began), ended);
            let key = (carrier, connection(end).receiver());
            by_link.entry(key).or_insert((end.origin.rank, Vec::new())).1.push(transfer);
        }
        for (key, (_, transfers)) in &mut by_link {
            let link = self.links.entry(*key).or_default();
            let began_here = transfers.iter().all(|transfer| transfer.earliest >= window * WINDOW);
            if link.whole_through != Some(window - 1) && !began_here {
                link.sampler.interrupt();
            }
            timing::start_groups_together(transfers);
            // The least of late, since a link that has a queue shows only more.
            let seen =
                timing::latency(transfers.iter().map(|it| (it.bytes, it.arrived - it.earliest))).unwrap_or(0);
            let latency = link
                .latency
                .map_or(seen, |known| seen.min(known + known / 64 + 1))
                .clamp(0, nic.most_latency);
            link.latency = Some(latency);
            // EFA sends small steps eagerly, so their time may include waiting for the receiver.
            transfers.retain(|transfer| transfer.bytes >= LARGE_STEP_BYTES);
            // EFA sprays packets over many paths, so its latency varies more.
            let jitter = if nic.is_known_to_gate { latency / 4 } else { latency * 3 / 4 };
            transfers.iter_mut().for_each(|transfer| transfer.latest += latency + jitter);
            timing::take_turns(transfers, Some(link.last_arrival.min(window * WINDOW)));
        }
        let load = Load::of(by_link.values().flat_map(|(_, transfers)| transfers));
        for (key, (origin, transfers)) in by_link {
            let link = self.links.entry(key).or_default();
            link.whole_through = is_whole.then_some(window);
            for transfer in &transfers {
                link.last_arrival = transfer.arrived;
                let rivals = Rivals { at_sender: load.beside(transfer), ..Rivals::default() };
                if let Some(sample) = link.sampler.add(transfer, rivals) {
                    self.samples.push(now, (key, origin, sample));
                }
            }
        }
    }

    /// A sender cannot see that others send to the same NIC. The receiver can, by who arrives in between.
    fn time_receives(&mut self, now: Now, receives: &[(LocalRank, Step)]) {
        let key = |(carrier, step): &(LocalRank, Step)| (*carrier, connection(step.connection).sender());
        let mut by_link: BTreeMap<LinkKey, Vec<f64>> =
            receives.iter().map(|receive| (key(receive), Vec::new())).collect();
        // Running totals of bytes, and of changes of sender, so that any crowd takes two look-ups.
        let mut totals = vec![(0.0, 0)];
        for (before, receive) in receives.iter().zip(receives.iter().skip(1)) {
            let (bytes, changes) = totals[totals.len() - 1];
            totals
                .push((bytes + f64::from(receive.1.bytes), changes + u32::from(key(before) != key(receive))));
        }
        let rate_around = |index: usize, crowd: usize| {
            let first = index.saturating_sub(crowd / 2).min(receives.len().saturating_sub(crowd + 1));
            let last = (first + crowd).min(receives.len() - 1);
            let nanos = (receives[last].1.ended - receives[first].1.ended).max(1);
            if totals[last].1 == totals[first].1 {
                0.0
            } else {
                (totals[last].0 - totals[first].0) * 8e9 / nanos as f64
            }
        };
        // Senders that share the NIC evenly all finish together, so a crowd must also span a turn of each.
        let crowds = [CROWD, CROWD.max(2 * by_link.len())];
        for (index, receive) in receives.iter().enumerate() {
            let rate = crowds.map(|crowd| rate_around(index, crowd)).into_iter().fold(0.0, f64::max);
            by_link.entry(key(receive)).or_default().push(rate);
        }
        for (key, mut rates) in by_link {
            // An upper quantile, because a crowd that spans a pause reads low.
            self.crowding.push(now, (key, timing::quantile(&mut rates, 2.0 / 3.0).unwrap_or(0.0)));
        }
    }

    pub(crate) fn after(&self, round: u64, now: Now) -> Timings {
        let mut timings = Timings::default();
        for &(key, origin, sample) in self.samples.after(round) {
            timings.paces.entry(key).or_insert((origin, Vec::new())).1.push(Pace {
                age_millis: (now.age_of(sample.ended) / MILLISECOND) as u32,
                weight: 1,
                rate: megabits(sample.rate),
                nic_at_least: megabits(sample.nic_at_least),
                nic_at_most: megabits(sample.sender_at_most),
                is_sustained: sample.is_sustained,
            });
        }
        for &(key, rate) in self.crowding.after(round) {
            let busiest = timings.crowding.entry(key).or_default();
            *busiest = megabits(rate).max(*busiest);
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
    paces: FxHashMap<LinkKey, (u32, Vec<Pace>)>,
    crowding: BTreeMap<LinkKey, u32>,
}

impl Timings {
    /// With a rank whose data the link carried.
    pub(crate) fn paces(&self, carrier: LocalRank, peer: Member) -> Option<(u32, Vec<Pace>)> {
        self.paces.get(&(carrier, peer)).cloned()
    }

    pub(crate) fn inflows(&self, carrier: LocalRank) -> Vec<Inflow> {
        let its = self.crowding.iter().filter(|((rank, _), _)| *rank == carrier);
        its.map(|(&(_, origin), &crowded_rate)| Inflow { carrier, origin, crowded_rate }).collect()
    }
}
