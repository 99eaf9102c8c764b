//! Puts the two ends' times for a chunk on one clock, the receiver's, and says when it can have had the wire.

use itertools::Itertools;
use ncclscope_protocol::timing::{self, Latency, LatencyAllowance, Transfer};

use super::join::{MatchedChunk, Traffic};
use crate::clock::DRIFT;
use crate::{MILLISECOND, Nanos};

/// Clocks drift apart by a few microseconds in this time.
const MOMENT: Nanos = 25 * MILLISECOND;

/// A chunk that both ends saw.
#[derive(Clone, Copy)]
pub(super) struct Aligned {
    pub(super) transfer: Transfer,
    /// What to take off its times to have them on the sender's clock.
    pub(super) skew: Nanos,
    /// From its send to its arrival, unless the receiver kept it waiting.
    pub(super) nanos: Option<Nanos>,
}

/// The transfer as the sender stamped it, when its send completed, and when its receive was posted.
type Stamps = (Transfer, Nanos, Nanos);

fn stamps(traffic: &Traffic) -> Vec<Stamps> {
    let of = |&MatchedChunk { connection, bytes, sent, received, .. }: &MatchedChunk| {
        let ((taken, completed), (posted, arrived)) = sent.zip(received)?;
        Some((Transfer::new(connection, bytes, taken, arrived), completed, posted))
    };
    let warm = traffic.passages.iter().filter(|it| !it.is_cold);
    warm.filter_map(of).sorted_by_key(|(transfer, ..)| transfer.arrived).collect()
}

fn moments(stamps: &[Stamps]) -> Vec<&[Stamps]> {
    let (mut moments, mut rest) = (Vec::new(), stamps);
    while let Some((first, ..)) = rest.first() {
        let count = rest.partition_point(|(transfer, ..)| transfer.arrived < first.arrived + MOMENT);
        moments.extend(rest.split_off(..count));
    }
    moments
}

fn median(values: impl Iterator<Item = Nanos>) -> Nanos {
    crate::median(values.map(|it| it as f64)).unwrap_or(0.0) as Nanos
}

/// Where a send completes once the far NIC has it, each chunk tells how the two clocks stand.
/// `None` if the sends do not behave so.
pub(super) fn by_acknowledgement(
    traffic: &Traffic,
    latency: &mut Latency,
    max_rate: Option<f64>,
    slack: LatencyAllowance,
) -> Option<Vec<Aligned>> {
    let (mut transfers, mut skews) = (Vec::new(), Vec::new());
    let stamps = stamps(traffic);
    let sends: Vec<_> =
        stamps.iter().map(|&(sent, completed, _)| Transfer { arrived: completed, ..sent }).collect();
    for moment in moments(&stamps) {
        let skew = median(moment.iter().map(|(transfer, completed, _)| transfer.arrived - completed));
        // A thread was descheduled, or these are not acknowledgements.
        let is_plausible = skew.abs() <= traffic.uncertainty + slack.max_latency;
        for &(sent, _, posted) in moment.iter().filter(|_| is_plausible) {
            let taken = sent.earliest + skew;
            let is_prompt = sent.arrived - posted > slack.spread;
            transfers.push(Transfer { earliest: taken, latest: taken.max(posted), is_prompt, ..sent });
            skews.push((skew, (posted <= taken).then_some(sent.arrived - taken)));
        }
    }
    timing::start_groups_together(&mut transfers);
    if transfers.is_empty() {
        return None;
    }
    let latency = latency.learn(&sends, max_rate, slack);
    transfers.iter_mut().for_each(|transfer| transfer.allow_for(latency, slack));
    let aligned =
        transfers.into_iter().zip(skews).map(|(transfer, (skew, nanos))| Aligned { transfer, skew, nanos });
    Some(aligned.collect())
}

/// A socket's send completes when the kernel has the bytes. Only the quickest chunks of about the same
/// time, the latency and the clocks' uncertainty bound how much later than it seems one began to arrive.
pub(super) fn by_quickest(traffic: &Traffic, max_rate: Option<f64>, slack: LatencyAllowance) -> Vec<Aligned> {
    let (stamps, uncertainty) = (stamps(traffic), traffic.uncertainty);
    // Chunks that arrive before they are sent have been mismatched.
    if median(stamps.iter().map(|(sent, ..)| sent.arrived - sent.earliest)) < -uncertainty {
        return Vec::new();
    }
    let mut aligned = Vec::new();
    for moment in moments(&stamps) {
        let quickest = timing::beyond_the_wire(moment.iter().map(|(sent, ..)| sent), max_rate).unwrap_or(0);
        let lasts = moment[moment.len() - 1].0.arrived - moment[0].0.arrived;
        let shift = (quickest + lasts / DRIFT).clamp(-uncertainty, uncertainty + slack.max_latency);
        aligned.extend(moment.iter().map(|&(sent, _, posted)| {
            let (taken, due) = (sent.earliest, sent.earliest + shift + slack.spread);
            let (earliest, likely, latest) = (taken - uncertainty, taken + shift, posted.max(due));
            Aligned {
                transfer: Transfer { earliest, likely, latest, is_prompt: posted <= earliest, ..sent },
                skew: shift,
                nanos: (posted <= taken + uncertainty).then_some(sent.arrived - taken),
            }
        }));
    }
    aligned
}
