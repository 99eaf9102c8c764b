//! What the differences between a sample's chunks say of why it was slow.
//!
//! A slow wire slows every chunk alike. A descheduled thread stalls a few, and other traffic holds back those that meet it.

use super::turns::{BytesAndTime, TimedTransfer, lanes};
use super::{QUIET_CHUNKS, QUIET_SHARE, quantile};

/// Chunks are lumpy if a third of them took less than this share of the mean.
const LUMPY_BELOW: f64 = 0.6;
/// Lumps excuse no more than this, or a wire could be as slow as it liked beside a busy processor.
const MIN_EVENNESS: f64 = 0.45;
/// Fewer do not show that clumps come regularly.
pub(super) const MIN_CLUMPS: usize = 3;
/// A pace is steady if no part of a sample was quicker or slower than the whole by this factor.
const STEADY_WITHIN: f64 = 1.3;

/// The least time that the wire can have taken, and whether the chunks were much alike.
///
/// If they were not, the wire's rate is that of the quicker ones. Connections may take turns or interleave, so it is
/// enough that the chunks are alike in one view. On several queue pairs they end in regular clumps. Those are no
/// excuse, but a starved thread makes them too.
pub(super) fn excused(turns: &[&TimedTransfer], jitter: i64, clump: usize) -> (BytesAndTime, bool) {
    let tally = BytesAndTime::sum(turns.iter().copied());
    let evenness = evenness(turns);
    let in_clumps = (evenness < 1.0 && clump > 1)
        .then(|| (clump * lanes(turns.iter().copied())).min(turns.len() / MIN_CLUMPS))
        .filter(|&together| together >= clump)
        .map_or(0.0, |together| on_the_link(turns, together));
    let nanos = tally.nanos * evenness.max(in_clumps).max(MIN_EVENNESS) - jitter as f64;
    (BytesAndTime { nanos, ..tally }, evenness == 1.0)
}

/// The quicker chunks' time as a share of the mean, or 1 if they are much alike.
pub(super) fn evenness(turns: &[&TimedTransfer]) -> f64 {
    let of_nic = turns.iter().map(|turn| (turn.nic_rate_sample, f64::from(turn.transfer.bytes)));
    quick_share(of_nic.collect()).max(on_the_link(turns, 1))
}

/// A link that others hold back speeds up when they thin out. If it never did, they explain no more than they do where
/// they were fewest, which is the rate returned.
pub(super) fn when_quietest(turns: &[&TimedTransfer]) -> Option<f64> {
    let parts = Vec::from_iter(parts(turns, lanes(turns.iter().copied()).max(QUIET_CHUNKS)));
    let whole = BytesAndTime::sum(turns.iter().copied());
    let mean = whole.rate_of(whole.bytes);
    let is_steady = |part: &BytesAndTime| {
        (1.0 / STEADY_WITHIN..=STEADY_WITHIN).contains(&(part.rate_of(part.bytes) / mean))
    };
    let excuse = |part: &BytesAndTime| part.rate_of(part.opposed().max(part.with_incast())).max(mean);
    parts
        .iter()
        .all(is_steady)
        .then(|| quantile(&mut Vec::from_iter(parts.iter().map(excuse)), QUIET_SHARE))?
}

/// Each run of so many chunks.
fn parts(turns: &[&TimedTransfer], together: usize) -> impl Iterator<Item = BytesAndTime> {
    turns.windows(together).map(|part| BytesAndTime::sum(part.iter().copied()))
}

fn on_the_link(turns: &[&TimedTransfer], together: usize) -> f64 {
    quick_share(parts(turns, together).map(|sum| (sum.nanos / sum.bytes.max(1.0), sum.bytes)).collect())
}

/// Takes times for a byte, each with its bytes.
fn quick_share(mut paces: Vec<(f64, f64)>) -> f64 {
    paces.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let all_bytes: f64 = paces.iter().map(|(_, bytes)| bytes).sum();
    let mean = paces.iter().map(|(pace, bytes)| pace * bytes).sum::<f64>() / all_bytes;
    let mut quicker = 0.0;
    let quick = paces.iter().find(|(_, bytes)| {
        quicker += bytes;
        quicker * 3.0 > all_bytes
    });
    quick.map(|(pace, _)| pace / mean).filter(|&share| share < LUMPY_BELOW).unwrap_or(1.0)
}
