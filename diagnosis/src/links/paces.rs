//! A link that its sender times alone. Its samples wait here for what the receiver says of that time.

use ncclscope_model::observation::{Member, Outflow, Pace};
use ncclscope_model::timing::{LARGE_STEP_BYTES, LOST_TO_CROWDING, Sample};

use super::case::Reading;
use super::crowding::{self, Crowding, Flow};
use crate::roster::RankId;
use crate::{MILLISECOND, Nanos};

const MOST_WAITING: usize = 64;

pub(super) struct Paces {
    pub(super) peer: Member,
    pub(super) origin: Member,
    waiting: Vec<Waiting>,
}

struct Waiting {
    reading: Reading,
    flow: Flow,
    /// How much of the link's traffic is that of the origin that the receiver reports on.
    flow_share: f64,
}

impl Paces {
    pub(super) fn after(
        earlier: Option<Self>,
        (sender, receiver): (RankId, RankId),
        outflow: Outflow,
        now: Nanos,
    ) -> Self {
        let Outflow { peer, origin, paces, .. } = outflow;
        let mut waiting = earlier.map(|earlier| earlier.waiting).unwrap_or_default();
        let wait = |pace: Pace| Waiting {
            reading: Reading {
                weight: pace.weight.into(),
                lacks_receiver: true,
                ..Reading::of(sample_of(pace, now))
            },
            flow: (receiver, peer.communicator, sender.agent),
            flow_share: f64::from(pace.origin_percent.unwrap_or(100)) / 100.0,
        };
        waiting.extend(paces.into_iter().take(MOST_WAITING - waiting.len()).map(wait));
        Self { peer, origin: Member { rank: origin, ..peer }, waiting }
    }

    /// Those whose time the receiver, last heard at `heard_at`, has reported on or never will.
    pub(super) fn due(&mut self, crowding: &Crowding, heard_at: Nanos, now: Nanos) -> Vec<Reading> {
        let is_reported = |sample: &Sample| heard_at >= sample.ended + crowding::REPORTED_WITHIN;
        let is_due = |Waiting { reading, .. }: &mut Waiting| {
            is_reported(&reading.sample) || (now - reading.sample.ended).abs() >= crowding::KEPT_FOR
        };
        let complete = |Waiting { mut reading, flow, flow_share }| {
            let inflow = crowding.around(flow, reading.sample.ended).filter(|_| is_reported(&reading.sample));
            if let Some(inflow) = inflow {
                crowding::add_to(&mut reading.sample, inflow, flow_share);
                reading.lacks_receiver = false;
            }
            reading
        };
        self.waiting.extract_if(.., is_due).map(complete).collect()
    }
}

fn sample_of(pace: Pace, replied_at: Nanos) -> Sample {
    let (bits, ended) =
        (|megabits: u32| f64::from(megabits) * 1e6, replied_at - Nanos::from(pace.age_millis) * MILLISECOND);
    let at_most = match pace.is_even {
        Some(_) => bits(pace.at_most.unwrap_or(pace.nic_at_most)),
        // An older agent's, with the same allowance for latency as its NIC got.
        None => bits(pace.rate) * bits(pace.nic_at_most) / bits(pace.nic_at_least.max(1)),
    };
    Sample {
        began: ended,
        ended,
        rate: bits(pace.rate),
        nic_at_least: bits(pace.nic_at_least),
        sender_at_most: bits(pace.nic_at_most),
        at_most,
        receiver_at_most: at_most,
        is_even: pace.is_even.unwrap_or(pace.is_sustained),
        excused_at_most: 0.0,
        crowded_at_most: at_most + (bits(pace.nic_at_most) - at_most) * LOST_TO_CROWDING,
        is_sustained: pace.is_sustained,
        step_bytes: LARGE_STEP_BYTES,
        senders: 1,
    }
}
