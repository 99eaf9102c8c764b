//! What one sample says of a link, of its sender's NIC and of its receiver's.
//!
//! A faulty link is never fast, whereas a healthy one is often slow for a moment. So the rule is:
//!
//! - a slow sample scores 1, or 2 if it is very slow;
//! - a fast sample takes 4 away, and one that is not fast but beats the slow ones takes 2;
//! - any other takes a quarter from a link and a half from a NIC, so that suspicion fades unless it is renewed;
//! - but it takes next to nothing if there was too little to send for a queue to form.
//!
//! Once a fault is confirmed, the same scores with their signs reversed count toward its end.

use ncclscope_protocol::timing::{LOST_TO_INCAST, Sample};

/// To recover takes a little more than not to be slow, or a link at the threshold would flap.
const RECOVERY_MARGIN: f64 = 1.05;
/// As a share of the threshold.
const VERY_SLOW_BELOW: f64 = 0.6;
/// A rate beats the slow ones if it is this many times theirs.
pub(super) const BETTER_FROM: f64 = 1.2;
/// Bounds that are further apart are those of data that lay in a buffer, or of times that the clocks swamp.
/// To show the lower one would make a healthy link look slow.
const TELLS_A_RATE_WITHIN: f64 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Grade {
    VerySlow,
    Slow,
    /// A busy NIC explains it.
    Inconclusive,
    /// Latency leaves it open, and it proves no more than the slow ones did.
    Unclear,
    /// The other NIC may have held this one back.
    NicInconclusive,
    /// It had too little to send, as behind a slow link of its own.
    NicIdle,
    /// Not fast, but faster than the fault would allow.
    Better,
    /// Fast, but only just.
    Borderline,
    Fast,
}

impl Grade {
    /// Toward a fault.
    pub(super) fn score(self) -> f64 {
        match self {
            Self::VerySlow => 2.0,
            Self::Slow => 1.0,
            Self::Inconclusive => -0.25,
            Self::Unclear => -0.05,
            Self::NicInconclusive => -0.5,
            Self::NicIdle => 0.0,
            Self::Better => -2.0,
            Self::Borderline | Self::Fast => -4.0,
        }
    }

    /// Toward its end. A sample that leaves it open ends no finding.
    pub(super) fn recovery_score(self) -> f64 {
        match self {
            Self::VerySlow | Self::Slow | Self::Better | Self::Fast => -self.score(),
            _ => 0.0,
        }
    }
}

/// What a sample is held against, in bits a second.
#[derive(Clone, Copy)]
pub(super) struct GradeLimits {
    /// Below this it is slow.
    pub(super) threshold: f64,
    /// What the link carried in its slow samples, if it has had some lately.
    pub(super) slow_rate: Option<f64>,
    /// And what its sender's NIC carried then, and its receiver's.
    pub(super) slow_nic_rates: [Option<f64>; 2],
}

/// The most that either NIC may have carried, or that other traffic could account for.
pub(super) fn at_most(sample: &Sample) -> f64 {
    sample.sender_at_most.max(sample.receiver_at_most).max(sample.excused_at_most)
}

/// The most that the link itself could have been held to by anything but a fault.
pub(super) fn link_at_most(sample: &Sample) -> f64 {
    sample.at_most.max(sample.incast_at_most).max(sample.excused_at_most)
}

/// What the link itself certainly carried.
pub(super) fn proven_rate(sample: &Sample) -> f64 {
    sample.rate.min(sample.nic_at_least)
}

pub(super) fn tells_a_rate(sample: &Sample) -> bool {
    sample.at_most <= sample.rate * TELLS_A_RATE_WITHIN
}

/// Whether it proves the sender's NIC to be up to speed, and the receiver's.
pub(super) fn proves_healthy(sample: &Sample, threshold: f64) -> [bool; 2] {
    let Sample { sender_at_most: sender, receiver_at_most: receiver, .. } = *sample;
    let is_alone_fast = proven_rate(sample) >= threshold;
    [sender > receiver, receiver > sender]
        .map(|is_busier| is_alone_fast || (is_busier && sample.nic_at_least >= threshold))
}

/// For the link itself, its sender's NIC and its receiver's.
pub(super) fn grades(sample: &Sample, limits: GradeLimits) -> [Grade; 3] {
    let GradeLimits { threshold, slow_rate, slow_nic_rates } = limits;
    let fast = |rate| if rate >= threshold * RECOVERY_MARGIN { Grade::Fast } else { Grade::Borderline };
    let slow = |rate| if rate < threshold * VERY_SLOW_BELOW { Grade::VerySlow } else { Grade::Slow };
    let slow_link = Some(link_at_most(sample)).filter(|&rate| rate < threshold).map(slow);
    if at_most(sample) < threshold {
        let itself = slow_link.unwrap_or(Grade::Inconclusive);
        // Two NICs that were full by turns each carried less on the whole.
        let by_turns = sample.at_most + (sample.incast_at_most - sample.at_most) / LOST_TO_INCAST;
        let unproven = if by_turns < threshold { slow(at_most(sample)) } else { Grade::NicIdle };
        let [sender, receiver] = proves_healthy(sample, threshold)
            .map(|is_well| if is_well { fast(sample.nic_at_least) } else { unproven });
        return [itself, sender, receiver];
    }
    let own_rate = proven_rate(sample);
    let beats = |rate: f64, slow: f64| rate > slow * BETTER_FROM;
    let itself = match own_rate {
        _ if own_rate >= threshold => fast(own_rate),
        _ if slow_rate.is_none_or(|slow| beats(own_rate, slow)) => Grade::Better,
        _ if sample.at_most >= threshold && !sample.is_sustained => Grade::Unclear,
        _ => Grade::Inconclusive,
    };
    let nic = |at_most: f64, slow_nic_rate: Option<f64>| match at_most >= threshold {
        true if slow_rate.is_none_or(|slow| beats(sample.nic_at_least, slow)) => fast(at_most),
        // The other NIC holds the link back, but to more than this one could give it before.
        false if slow_nic_rate.is_some_and(|slow| beats(own_rate, slow)) => Grade::Better,
        true if !sample.is_sustained => Grade::NicIdle,
        _ => Grade::NicInconclusive,
    };
    [
        slow_link.unwrap_or(itself),
        nic(sample.sender_at_most, slow_nic_rates[0]),
        nic(sample.receiver_at_most, slow_nic_rates[1]),
    ]
}

#[cfg(test)]
mod tests {
    use super::Grade::*;
    use super::*;

    /// A link that has been slow at 40, of which the sender's NIC carried `sender` in all. The threshold is 80.
    fn graded(rate: f64, sender: f64) -> [Grade; 3] {
        let sample = Sample {
            began: 0,
            ended: 0,
            rate,
            at_most: rate,
            nic_at_least: sender,
            sender_at_most: sender,
            receiver_at_most: rate,
            excused_at_most: 0.0,
            returning: 0.0,
            incast_at_most: sender,
            is_steady: false,
            is_even: true,
            is_sustained: true,
            chunk_bytes: 1 << 20,
            senders: 1,
        };
        grades(
            &sample,
            GradeLimits { threshold: 80.0, slow_rate: Some(40.0), slow_nic_rates: [Some(40.0); 2] },
        )
    }

    #[test]
    fn a_link_that_has_its_nics_to_itself_is_graded_by_its_rate() {
        assert_eq!(
            [40.0, 70.0, 82.0, 99.0].map(|rate| graded(rate, rate)),
            [VerySlow, Slow, Borderline, Fast].map(|it| [it; 3])
        );
    }

    #[test]
    fn a_busy_nic_is_healthy_and_leaves_its_link_open_unless_that_beats_its_slow_rate() {
        assert_eq!(graded(40.0, 99.0), [Inconclusive, Fast, NicInconclusive]);
        assert_eq!(graded(60.0, 99.0), [Better, Fast, Better]);
    }
}
