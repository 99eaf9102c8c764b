//! A link that its sender times alone. Its samples wait here for what the receiver says of that time.

use ncclscope_protocol::observation::{Member, Outflow, RateSample};
use ncclscope_protocol::timing::{LARGE_CHUNK_BYTES, LOST_TO_INCAST, Sample};

use super::incast::{self, Flow, Incast};
use super::state::LinkReading;
use crate::roster::RankId;
use crate::{MILLISECOND, Nanos};

const MAX_WAITING: usize = 64;

pub(super) struct RateSamples {
    pub(super) peer: Member,
    pub(super) origin: Member,
    waiting: Vec<PendingSample>,
}

struct PendingSample {
    reading: LinkReading,
    flow: Flow,
    /// How much of the link's traffic is that of the origin that the receiver reports on.
    flow_share: f64,
}

impl RateSamples {
    pub(super) fn after(earlier: Option<Self>, ends: (RankId, RankId), outflow: Outflow, now: Nanos) -> Self {
        let Outflow { peer, origin, rate_samples, .. } = outflow;
        let mut waiting = earlier.map(|earlier| earlier.waiting).unwrap_or_default();
        let wait = |rate_sample: RateSample| PendingSample {
            reading: LinkReading {
                weight: rate_sample.weight.into(),
                lacks_receiver: true,
                ..LinkReading::of(sample_of(rate_sample, now))
            },
            flow: (ends.1, peer.communicator, ends.0.agent),
            flow_share: f64::from(rate_sample.origin_percent.unwrap_or(100)) / 100.0,
        };
        waiting.extend(rate_samples.into_iter().take(MAX_WAITING - waiting.len()).map(wait));
        Self { peer, origin: Member { rank: origin, ..peer }, waiting }
    }

    pub(super) fn are_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Those whose time the receiver, last heard at `heard_at`, has reported on or never will.
    pub(super) fn due(&mut self, incast: &Incast, heard_at: Nanos, now: Nanos) -> Vec<LinkReading> {
        let is_reported = |sample: &Sample| heard_at >= sample.ended + incast::REPORTED_WITHIN;
        let is_due = |PendingSample { reading, .. }: &mut PendingSample| {
            is_reported(&reading.sample) || (now - reading.sample.ended).abs() >= incast::KEPT_FOR
        };
        let complete = |PendingSample { mut reading, flow, flow_share }| {
            let inflow = incast.around(flow, reading.sample.ended).filter(|_| is_reported(&reading.sample));
            if let Some(inflow) = inflow {
                incast::add_to(&mut reading, inflow, flow_share);
                reading.lacks_receiver = false;
            }
            reading
        };
        let due = self.waiting.extract_if(.., is_due).map(complete).collect();
        self.waiting.shrink_to_fit();
        due
    }
}

fn sample_of(rate_sample: RateSample, replied_at: Nanos) -> Sample {
    let bits = |megabits: u32| f64::from(megabits) * 1e6;
    let ended = replied_at - Nanos::from(rate_sample.age_millis) * MILLISECOND;
    let at_most = bits(rate_sample.at_most.unwrap_or(rate_sample.nic_at_most));
    Sample {
        began: ended,
        ended,
        rate: bits(rate_sample.rate),
        nic_at_least: bits(rate_sample.nic_at_least),
        sender_at_most: bits(rate_sample.nic_at_most),
        at_most,
        receiver_at_most: at_most,
        is_even: rate_sample.is_even,
        excused_at_most: 0.0,
        returning: 0.0,
        incast_at_most: rate_sample
            .incast_at_most
            .map_or(at_most + (bits(rate_sample.nic_at_most) - at_most) * LOST_TO_INCAST, bits),
        is_steady: rate_sample.is_steady,
        is_sustained: rate_sample.is_sustained,
        chunk_bytes: LARGE_CHUNK_BYTES,
        senders: 1,
    }
}

/// An agent times each rank's flow to each peer. Where all of a NIC's flows take one link, that carried them all.
pub(super) fn widen_to_nic(sample: &mut RateSample) {
    let own_percent = u64::from(sample.origin_percent.unwrap_or(100)) * u64::from(sample.rate);
    sample.rate = sample.rate.max(sample.nic_at_least);
    sample.origin_percent = Some(own_percent.div_ceil(sample.rate.max(1).into()) as u32);
    (sample.at_most, sample.incast_at_most) = (None, None);
}
