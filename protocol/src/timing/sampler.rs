//! Gathers a link's transfers, a few at a time, for samples of its rate.

use std::cmp::Reverse;

use super::evenness::{MIN_CLUMPS, evenness};
use super::sample::{Burst, MIN_CHUNKS, sample};
use super::turns::{BytesAndTime, ChunkSizes, CompetingBytes, TimedTransfer, lanes};
use super::{LatencyAllowance, Load, NearbyLoads, Sample, Transfer};

const SAMPLE_CHUNKS: usize = 16;
/// A sample with this much time on the wire may have fewer chunks.
const SAMPLE_NANOS: i64 = 25_000_000;
const MAX_TURNS: usize = 512;

/// One link's transfers that are not in a sample yet.
#[derive(Clone, Debug, Default)]
pub struct Sampler {
    previous_arrival: Option<i64>,
    /// When the last of the transfers that have been seen arrived, even if others were missed.
    seen_until: i64,
    turns: Vec<TimedTransfer>,
    burst: Burst,
}

impl Sampler {
    /// When the last transfer arrived, unless some may have been missed since.
    pub fn previous_arrival(&self) -> Option<i64> {
        self.previous_arrival
    }

    /// Says that some of the link's transfers were not seen, so the next one only marks a time.
    pub fn interrupt(&mut self) {
        self.previous_arrival = None;
    }

    /// Adds a transfer, after [`super::take_turns`]. `own` is the load of its link.
    pub fn add(&mut self, transfer: &Transfer, own: &Load, around: &NearbyLoads, slack: LatencyAllowance) {
        let previous = self.previous_arrival.replace(transfer.arrived);
        let (start, end) = (transfer.latest, transfer.arrived);
        let during = |load: Option<&Load>| load.map_or(0.0, |it| it.between(start, end));
        let beside = |from: i64| {
            let nics = [(around.sender, around.sender_skew), (around.receiver, 0)];
            nics.map(|(nic, skew)| nic.map_or([0.0; 3], |nic| nic.beside(own, (from, end), skew)))
        };
        let ([at_sender, at_receiver], [out, into]) = (beside(start), beside(transfer.likely));
        let busiest = own.between(transfer.likely, end) + out[0].max(into[0]);
        let [near, far] = around.opposing.map(|nic| nic.map_or((0.0, 0.0), |it| it.between(start, end)));
        self.turns.push(TimedTransfer {
            transfer: *transfer,
            rivals: CompetingBytes {
                at_sender,
                at_receiver,
                at_busier: at_sender[0].max(at_receiver[0]),
                overtaking: if transfer.was_overtaken { at_sender[0] } else { 0.0 },
                opposing: near.0.max(far.0),
                contending: near.1.max(far.1),
                returning: during(around.returning),
            },
            nic_rate_sample: (end - transfer.likely) as f64 / busiest.max(1.0),
            is_queued: previous.is_some_and(|at| transfer.latest <= at + slack.spread),
            has_waited: previous.is_some_and(|at| transfer.latest <= at),
            follows_idleness: previous.is_none_or(|at| transfer.earliest > at),
            follows_unseen: previous.is_none(),
        });
        self.seen_until = transfer.arrived;
    }

    /// The samples that are complete. All transfers that arrived until `now` must have been added.
    pub fn samples(&mut self, now: i64, slack: LatencyAllowance) -> Vec<Sample> {
        let (mut samples, mut from) = (Vec::new(), 0);
        while let Some(count) = next_sample(&self.turns[from..], now - self.seen_until, slack) {
            samples.extend(sample(&self.turns[from..][..count], &mut self.burst, slack));
            from += count;
        }
        self.turns.drain(..from);
        self.turns.shrink_to_fit();
        samples
    }
}

/// How many turns the next sample takes. It runs on to the end of a queue that has few left, since a
/// queue's last chunks finish what was begun earlier and look quick by themselves.
fn next_sample(turns: &[TimedTransfer], idle_for: i64, slack: LatencyAllowance) -> Option<usize> {
    let clump = slack.clump;
    let Some(enough) = enough(turns, slack) else {
        let (busy_for, chunks) = (BytesAndTime::sum(turns).nanos as i64, ChunkSizes::of(turns).chunks());
        let awaits_clumps = || {
            clump > 1 && chunks < MIN_CLUMPS * clump * lanes(turns) && evenness(&Vec::from_iter(turns)) < 1.0
        };
        return (chunks >= MIN_CHUNKS && idle_for > 2 * busy_for && !awaits_clumps()).then_some(turns.len());
    };
    let rest = turns[enough..].iter().take(enough).take_while(|turn| turn.is_queued).count();
    if rest < enough {
        return Some(enough + rest);
    }
    // The rest of a clump would have no time of its own, so the next sample begins with a clump's first chunk.
    let ahead =
        turns[enough..].iter().take(if clump > 1 || lanes(&turns[..enough]) > 1 { enough / 2 } else { 1 });
    Some(enough + ahead.enumerate().min_by_key(|(_, turn)| Reverse(turn.certain_nanos()))?.0)
}

fn enough(turns: &[TimedTransfer], slack: LatencyAllowance) -> Option<usize> {
    let (mut lanes, mut nanos, mut longest, mut sizes) = (0_u64, 0_i64, 0_i64, ChunkSizes::default());
    let is_enough = |(index, turn): (usize, &TimedTransfer)| {
        (lanes, nanos) = (lanes | 1 << turn.transfer.lane(), nanos.saturating_add(turn.certain_nanos()));
        longest = longest.max(turn.certain_nanos());
        sizes.add(turn);
        // A clump's first chunk has all of its time, and it takes several clumps to tell them from a stall.
        let is_clumped = longest > nanos / (MIN_CLUMPS as i64 + 1);
        let of_each = slack.turns.max(if is_clumped { MIN_CLUMPS * slack.clump } else { 0 });
        let has_turns = sizes.chunks() >= of_each * lanes.count_ones() as usize;
        (has_turns && (sizes.chunks() >= SAMPLE_CHUNKS || nanos >= SAMPLE_NANOS)) || index >= MAX_TURNS
    };
    turns.iter().enumerate().position(is_enough).map(|index| index + 1)
}
