//! What one sample says for and against a link.

use ncclscope_model::timing::Sample;

use super::evidence::Vote;

/// To recover takes a little more than not to be slow, or a link at the threshold would flap.
const RECOVERY_MARGIN: f64 = 1.05;
/// A sample this far below the threshold counts double.
const GRAVE_BELOW: f64 = 0.6;
/// Rates up to this much above a ceiling are taken to be at it.
const AT_THE_CEILING: f64 = 1.2;

/// What a sample is held against.
#[derive(Clone, Copy)]
pub(super) struct Marks {
    pub(super) threshold: f64,
    /// What the link carried in its slow samples, if it has had some lately.
    pub(super) ceiling: Option<f64>,
    /// And what its sender's NIC carried then, and its receiver's.
    pub(super) nic_ceilings: [Option<f64>; 2],
}

/// The most that the link could have been held to by anything but a fault.
pub(super) fn at_most(sample: &Sample) -> f64 {
    sample.sender_at_most.max(sample.receiver_at_most).max(sample.excused_at_most)
}

/// Whether it proves the sender's NIC to be up to speed, and the receiver's.
pub(super) fn vouches(sample: &Sample, threshold: f64) -> [bool; 2] {
    let Sample { sender_at_most: sender, receiver_at_most: receiver, .. } = *sample;
    let is_alone_fast = sample.rate.min(sample.nic_at_least) >= threshold;
    [sender > receiver, receiver > sender]
        .map(|is_busier| is_alone_fast || (is_busier && sample.nic_at_least >= threshold))
}

/// What a sample says of the link itself, of its sender's NIC, and of its receiver's.
///
/// Many a sample is neither slow nor fast: a busy NIC explains it, or latency leaves it open. If it stays
/// under the ceiling of the slow ones it hardly speaks against a fault, and if it goes through, it does.
pub(super) fn votes(sample: &Sample, Marks { threshold, ceiling, nic_ceilings }: Marks) -> [Vote; 3] {
    let vote = |slow, recovered| Vote { slow, recovered };
    if at_most(sample) < threshold {
        let slow = if at_most(sample) < threshold * GRAVE_BELOW { 2.0 } else { 1.0 };
        let itself = if sample.crowded_at_most < threshold { vote(slow, -2.0) } else { vote(-0.25, 0.0) };
        let [sender, receiver] = vouches(sample, threshold)
            .map(|is_well| if is_well { vote(-4.0, 1.0) } else { vote(slow, -1.0) });
        return [itself, sender, receiver];
    }
    let fast = |rate: f64| vote(-4.0, if rate >= threshold * RECOVERY_MARGIN { 3.0 } else { 0.0 });
    let own_rate = sample.rate.min(sample.nic_at_least);
    let is_under = |rate: f64| ceiling.is_some_and(|ceiling| rate <= ceiling * AT_THE_CEILING);
    let itself = match own_rate {
        _ if own_rate >= threshold => fast(own_rate),
        _ if !is_under(own_rate) => vote(-2.0, 1.0),
        _ => vote(if is_under(sample.at_most) { -0.25 } else { -0.5 }, 0.1),
    };
    let nic = |at_most: f64, nic_ceiling: Option<f64>| match at_most {
        // The other NIC holds the link back, but to more than this one could give it before.
        _ if at_most < threshold
            && nic_ceiling.is_some_and(|ceiling| own_rate > ceiling * AT_THE_CEILING) =>
        {
            vote(-2.0, 1.0)
        }
        _ if at_most < threshold => vote(-0.4, 0.0),
        // Behind its own slow inflow a NIC mostly trickles, which says nothing either way.
        _ if is_under(sample.nic_at_least) && !sample.is_sustained => vote(-0.1, 0.1),
        _ if is_under(sample.nic_at_least) => vote(-0.5, 0.1),
        _ => fast(at_most),
    };
    [itself, nic(sample.sender_at_most, nic_ceilings[0]), nic(sample.receiver_at_most, nic_ceilings[1])]
}
