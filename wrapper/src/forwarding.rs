//! Which signals to forward: those that the witness did not receive at about the same time.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use crate::signals::SignalSet;

/// Slurm signals a step's processes one after another, in either order, and may lose its CPU in between.
const MAX_SKEW: Duration = Duration::from_millis(150);

#[derive(Default)]
pub(crate) struct Forwarding {
    /// Received by us, and not yet by the witness.
    ours: Vec<(c_int, Instant)>,
    /// The other way round.
    witnessed: Vec<(c_int, Instant)>,
}

impl Forwarding {
    /// Takes what each has received since the last step, and gives what to forward now.
    pub(crate) fn step(&mut self, now: Instant, ours: SignalSet, witnessed: SignalSet) -> SignalSet {
        for signal in ours.iter() {
            match self.witnessed.iter().position(|&(other, _)| other == signal) {
                Some(index) => drop(self.witnessed.remove(index)),
                None => self.ours.push((signal, now)),
            }
        }
        for signal in witnessed.iter() {
            // All of them, since the kernel merges a signal with one that is still pending.
            if self.ours.extract_if(.., |(other, _)| *other == signal).count() == 0 {
                self.witnessed.push((signal, now));
            }
        }
        self.witnessed.retain(|&(_, at)| now - at < MAX_SKEW);
        self.ours.extract_if(.., |&mut (_, at)| now - at >= MAX_SKEW).map(|(signal, _)| signal).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When TERM is forwarded, given when we and the witness receive it. Times are in milliseconds.
    fn forwarded(ours: &[u64], witnessed: &[u64]) -> Vec<u64> {
        let (start, mut forwarding) = (Instant::now(), Forwarding::default());
        let forwards = |millis: &u64| {
            let at = |times: &[u64]| times.contains(millis).then_some(libc::SIGTERM).into_iter().collect();
            let now = start + Duration::from_millis(*millis);
            forwarding.step(now, at(ours), at(witnessed)).contains(libc::SIGTERM)
        };
        (0..1000).step_by(50).filter(forwards).collect()
    }

    #[test]
    fn a_signal_to_us_alone_is_forwarded_each_time() {
        assert_eq!(forwarded(&[0, 50], &[]), [150, 200]);
    }

    #[test]
    fn a_signal_to_every_process_is_not_forwarded_whoever_gets_it_first() {
        for (ours, witnessed) in [(100, 100), (0, 100), (100, 0)] {
            assert_eq!(forwarded(&[ours], &[witnessed]), [0; 0]);
        }
    }

    #[test]
    fn two_signals_that_merged_in_the_witness_are_not_forwarded() {
        assert_eq!(forwarded(&[0, 50], &[50]), [0; 0]);
    }

    #[test]
    fn what_the_witness_received_earlier_does_not_hide_a_later_signal() {
        assert_eq!(forwarded(&[0, 50], &[0]), [200]);
        assert_eq!(forwarded(&[500], &[0]), [650]);
    }
}
