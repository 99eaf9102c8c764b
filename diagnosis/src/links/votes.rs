//! What one sample says for and against a link.

use ncclscope_model::timing::Sample;

use super::evidence::Vote;

/// To recover takes a little more than not to be slow, or a link at the threshold would flap.
const RECOVERY_MARGIN: f64 = 1.05;
/// A sample this far below the threshold counts double.
const GRAVE_BELOW: f64 = 0.6;

/// The most that the link could have been held to by anything but a fault.
pub(super) fn at_most(sample: &Sample) -> f64 {
    sample.sender_at_most.max(sample.receiver_at_most).max(sample.opposed_at_most)
}

/// What a sample says of the link itself, of its sender's NIC, and of its receiver's.
pub(super) fn votes(sample: &Sample, threshold: f64, is_slow: bool) -> [Vote; 3] {
    let recovered_at = threshold * RECOVERY_MARGIN;
    let vote = |slow, recovered| Vote { slow, recovered };
    let own_rate = sample.rate.min(sample.nic_at_least);
    let slow = if at_most(sample) < threshold * GRAVE_BELOW { 2.0 } else { 1.0 };
    let itself = match own_rate {
        _ if is_slow => vote(slow, -2.0),
        _ if own_rate >= recovered_at => vote(-4.0, 3.0),
        _ if own_rate >= threshold => vote(-4.0, 0.0),
        // A busy NIC explains it, or a late receiver or the clocks leave it open.
        _ => vote(-1.0, if sample.nic_at_least >= recovered_at { 1.0 } else { 0.0 }),
    };
    let nic = |at_most: f64| match at_most {
        _ if is_slow => vote(slow, -1.0),
        _ if at_most >= recovered_at => vote(-4.0, 3.0),
        _ if at_most >= threshold => vote(-4.0, 0.0),
        _ => vote(-0.4, 0.0),
    };
    [itself, nic(sample.sender_at_most), nic(sample.receiver_at_most)]
}
