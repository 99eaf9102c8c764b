//! How a link's transfers become samples of its rate. An agent does this where the sender alone can
//! time a link, and the collector where it takes both ends.
//!
//! When a transfer's time on the wire began is seldom known exactly, so a rate has two bounds. Only
//! the upper one may accuse a link, and only the lower one may vouch for it or set the standard for others.

mod evenness;
mod fit;
mod latency;
mod load;
mod overtaking;
mod sample;
mod sampler;
mod transfer;
mod turns;

pub use fit::Fit;
pub use latency::{Latency, LatencyAllowance, beyond_the_wire};
pub use load::{Load, NearbyLoads, Opposing};
pub use overtaking::Departures;
pub use sample::Sample;
pub use sampler::Sampler;
pub use transfer::{Transfer, start_groups_together, take_turns};

/// Chunks below this say more about latency than about the wire.
pub const LARGE_CHUNK_BYTES: u32 = 64 << 10;

/// A connection's first chunks pay for registration and slow start. NCCL's buffer has this many slots.
pub const COLD_CHUNKS: u32 = 8;

/// Flows that meet in one NIC do not quite fill it, so each rival counts for this much more.
pub const LOST_TO_INCAST: f64 = 1.25;

/// A flow's pace is taken over so many chunks, at its sender and its receiver alike.
pub const CHUNKS_OF_A_PACE: usize = 4;

/// Whether two rates are as near as those of so few chunks on one wire are.
pub fn is_same_pace(a: f64, b: f64) -> bool {
    a.max(b) <= a.min(b) * 1.3
}

/// The value that `share` of the others lie below, rounding up. It reorders them.
pub fn quantile(values: &mut [f64], share: f64) -> Option<f64> {
    let index = (values.len().checked_sub(1)? as f64 * share).ceil() as usize;
    Some(*values.select_nth_unstable_by(index, f64::total_cmp).1)
}
