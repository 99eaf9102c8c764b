//! What the differences between a sample's chunks say of why it was slow.
//!
//! A slow wire slows every chunk alike. A descheduled thread stalls a few, and other traffic holds back those that meet it.

use super::turns::{BytesAndTime, TimedTransfer, lanes};
use super::{CHUNKS_OF_A_PACE, is_same_pace};

/// Chunks are lumpy if a third of them took less than this share of the mean.
const LUMPY_BELOW: f64 = 0.6;
/// Lumps excuse no more than this, or a wire could be as slow as it liked beside a busy processor.
const MIN_EVENNESS: f64 = 0.45;
/// Fewer do not show that clumps come regularly.
pub(super) const MIN_CLUMPS: usize = 3;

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

/// Whether it kept one pace throughout.
pub(super) fn is_steady(turns: &[&TimedTransfer]) -> bool {
    let whole = BytesAndTime::sum(turns.iter().copied());
    let together = lanes(turns.iter().copied()).max(CHUNKS_OF_A_PACE);
    turns.len() >= together
        && parts(turns, together)
            .all(|part| is_same_pace(part.rate_of(part.bytes), whole.rate_of(whole.bytes)))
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
