//! A link's transfers, each with its turn on the wire and the traffic that it met, and their sums.

use super::load::Views;
use super::{LOST_TO_INCAST, Transfer};

/// TCP is held back when its acknowledgements follow another link's traffic. Behind an incast it can lose all.
const MAX_LOST_TO_ACKNOWLEDGEMENTS: f64 = 1.5;

/// A transfer, with what went on around it.
#[derive(Clone, Copy, Debug)]
pub(super) struct TimedTransfer {
    pub(super) transfer: Transfer,
    pub(super) rivals: CompetingBytes,
    /// The nanoseconds that its busier NIC took for a byte while it had its connection.
    pub(super) nic_rate_sample: f64,
    /// Whether it was waiting when the transfer before it arrived, or nearly.
    pub(super) is_queued: bool,
    /// Whether it was certainly waiting then, so that all the time between the two was the wire's.
    pub(super) has_waited: bool,
    pub(super) follows_idleness: bool,
    pub(super) follows_unseen: bool,
}

impl TimedTransfer {
    pub(super) fn certain_nanos(&self) -> i64 {
        self.transfer.arrived - self.transfer.latest
    }
}

/// About how many connections they took.
pub(super) fn lanes<'a>(turns: impl IntoIterator<Item = &'a TimedTransfer>) -> usize {
    turns.into_iter().fold(0_u64, |lanes, turn| lanes | 1 << turn.transfer.lane()).count_ones() as usize
}

/// Chunks, counted so that the tiny ones among large ones hardly count.
#[derive(Default)]
pub(super) struct ChunkSizes {
    bytes: f64,
    squares: f64,
}

impl ChunkSizes {
    pub(super) fn of<'a>(turns: impl IntoIterator<Item = &'a TimedTransfer>) -> Self {
        let mut sizes = Self::default();
        turns.into_iter().for_each(|turn| sizes.add(turn));
        sizes
    }

    pub(super) fn add(&mut self, turn: &TimedTransfer) {
        let bytes = f64::from(turn.transfer.bytes.max(1));
        (self.bytes, self.squares) = (self.bytes + bytes, self.squares + bytes * bytes);
    }

    pub(super) fn usual(&self) -> f64 {
        self.squares / self.bytes
    }

    pub(super) fn chunks(&self) -> usize {
        (self.bytes / self.usual()).round() as usize
    }
}

/// Bytes of other links that competed with a transfer.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct CompetingBytes {
    pub(super) at_sender: Views,
    pub(super) at_receiver: Views,
    pub(super) at_busier: f64,
    /// Those of `at_sender` that cannot have held it back.
    pub(super) overtaking: f64,
    pub(super) opposing: f64,
    pub(super) contending: f64,
    pub(super) returning: f64,
}

/// Bytes, and the time that they took.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct BytesAndTime {
    pub(super) bytes: f64,
    pub(super) rivals: CompetingBytes,
    pub(super) nanos: f64,
}

impl BytesAndTime {
    pub(super) fn add(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.nanos += other.nanos;
        for view in 0..self.rivals.at_sender.len() {
            self.rivals.at_sender[view] += other.rivals.at_sender[view];
            self.rivals.at_receiver[view] += other.rivals.at_receiver[view];
        }
        self.rivals.at_busier += other.rivals.at_busier;
        self.rivals.overtaking += other.rivals.overtaking;
        self.rivals.opposing += other.rivals.opposing;
        self.rivals.contending += other.rivals.contending;
        self.rivals.returning += other.rivals.returning;
    }

    pub(super) fn of(turn: &TimedTransfer) -> Self {
        Self { bytes: turn.transfer.bytes.into(), rivals: turn.rivals, nanos: turn.certain_nanos() as f64 }
    }

    pub(super) fn sum<'a>(turns: impl IntoIterator<Item = &'a TimedTransfer>) -> Self {
        let mut sum = Self::default();
        turns.into_iter().for_each(|turn| sum.add(Self::of(turn)));
        sum
    }

    pub(super) fn busier(&self) -> f64 {
        let least = |[likely, thin, _]: Views| likely.min(thin);
        self.bytes + least(self.rivals.at_sender).max(least(self.rivals.at_receiver))
    }

    /// At the sender's NIC, at the receiver's, and at whichever was busier at each moment.
    pub(super) fn max_carried(&self) -> [f64; 3] {
        let CompetingBytes { at_sender, at_receiver, at_busier, .. } = self.rivals;
        let [sender, receiver] = [at_sender, at_receiver].map(|views| views.into_iter().fold(0.0, f64::max));
        [sender, receiver, at_busier.max(sender).max(receiver)].map(|rivals| self.bytes + rivals)
    }

    pub(super) fn max_nic_rate(&self) -> f64 {
        self.rate_of(self.max_carried()[2])
    }

    pub(super) fn rate_of(&self, bytes: f64) -> f64 {
        bytes * 8e9 / self.nanos.max(1.0)
    }

    pub(super) fn nic_rate(&self) -> f64 {
        self.rate_of(self.busier())
    }

    /// What the flows that met in the busier NIC could account for.
    pub(super) fn with_incast(&self) -> f64 {
        self.bytes + (self.max_carried()[2] - self.bytes - self.rivals.overtaking) * LOST_TO_INCAST
    }

    pub(super) fn opposed(&self) -> f64 {
        let (busier, CompetingBytes { opposing, contending, .. }) = (self.max_carried()[2], self.rivals);
        let delayed = opposing.min(busier * MAX_LOST_TO_ACKNOWLEDGEMENTS);
        busier.max(delayed).max(contending)
    }
}
