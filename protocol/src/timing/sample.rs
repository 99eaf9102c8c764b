//! The bounds that a few transfers put on a link's rate.
//!
//! The first chunks of a queue arrive after an unknown latency, or out of a buffer. Those behind them
//! arrive at the wire's own rate, on one clock. So a queue is timed from its first arrivals on.

use super::LatencyAllowance;
use super::evenness::{excused, is_steady};
use super::turns::{BytesAndTime, ChunkSizes, TimedTransfer};

/// Fewer chunks are too few to time.
pub(super) const MIN_CHUNKS: usize = 4;
/// Bounds agree if they are within this factor.
const AGREE_WITHIN: f64 = 1.25;
/// How many samples back a burst's rate is remembered.
const BURST_MEMORY: u32 = 16;

/// A link's rate over a few transfers. Rates are in bits a second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    /// When its first transfer began.
    pub began: i64,
    /// When its last transfer arrived.
    pub ended: i64,
    /// What the link itself carried, at least.
    pub rate: f64,
    /// And at most.
    pub at_most: f64,
    /// What the busier of its two NICs carried meanwhile, at least.
    pub nic_at_least: f64,
    /// What the sender's NIC carried, at most.
    pub sender_at_most: f64,
    /// What the receiver's NIC carried, at most.
    pub receiver_at_most: f64,
    /// What all other links' traffic could account for, that in the other direction too.
    pub excused_at_most: f64,
    /// What came back on the same link meanwhile, over sockets.
    pub returning: f64,
    /// What an incast could account for. That excuses the link, but neither NIC.
    pub incast_at_most: f64,
    /// Whether it kept one pace throughout.
    pub is_steady: bool,
    /// Whether its upper bounds come from a queue that moved evenly, as no stalled thread makes one move.
    pub is_even: bool,
    /// Whether the lower bound agrees with that, so that neither latency, buffers nor clocks colour it.
    pub is_sustained: bool,
    /// The size of the chunks that its bytes went in.
    pub chunk_bytes: u32,
    /// How many ranks sent them.
    pub senders: u32,
}

/// A link's samples since it was last idle. Data that piled up in a buffer while the receiver was away
/// arrives faster than any wire, so only a rate over the whole burst is proof of what the wire can do.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Burst {
    samples: u32,
    bytes: f64,
    nanos: f64,
}

impl Burst {
    fn from(first: BytesAndTime) -> Self {
        Self { samples: 1, bytes: first.busier(), nanos: first.nanos }
    }

    fn rate_with(&mut self, more: BytesAndTime) -> f64 {
        let kept = if self.samples >= BURST_MEMORY { 1.0 - 1.0 / f64::from(BURST_MEMORY) } else { 1.0 };
        *self = Self {
            samples: self.samples.saturating_add(1),
            bytes: self.bytes * kept + more.busier(),
            nanos: self.nanos * kept + more.nanos,
        };
        self.bytes * 8e9 / self.nanos.max(1.0)
    }
}

/// `None` if none of the turns can be timed.
pub(super) fn sample(turns: &[TimedTransfer], burst: &mut Burst, slack: LatencyAllowance) -> Option<Sample> {
    let timed: Vec<_> = turns.iter().filter(|turn| !turn.follows_unseen).collect();
    let all = BytesAndTime::sum(timed.iter().copied());
    let queues: Vec<_> = turns.chunk_by(|_, next| next.is_queued).filter(|run| has_a_line(run)).collect();
    let queued_bytes = BytesAndTime::sum(queues.iter().copied().flatten()).bytes;
    let queues = if queued_bytes * 3.0 >= all.bytes { &queues[..] } else { &[] };
    let (most, is_even) = upper_bound(&timed, queues, slack);

    let mut least = BytesAndTime { nanos: longest(turns) as f64, ..BytesAndTime::sum(turns) };
    if turns[0].follows_idleness {
        *burst = Burst::default();
    }
    let mut proven = least.nic_rate().min(burst.rate_with(least));
    let mut behind = BytesAndTime::default();
    queues.iter().filter_map(|queue| behind_the_head(queue, slack)).for_each(|it| behind.add(it));
    let is_better = behind.nic_rate() > proven && behind.nic_rate() < most.nic_rate() * AGREE_WITHIN;
    if is_better && turns[1..].iter().all(|turn| turn.is_queued) {
        *burst = Burst::from(behind);
    } else if turns.iter().any(|turn| turn.follows_idleness) {
        *burst = Burst::from(least);
    }
    if is_better {
        (least, proven) = (behind, behind.nic_rate());
    }

    let senders = turns.iter().fold(0_u64, |mask, turn| mask | 1 << (turn.transfer.connection.from % 64));
    let rate = least.rate_of(least.bytes);
    let [sender, receiver, _] = most.max_carried();
    let at_most = |bytes| most.rate_of(bytes).max(rate);
    Some(Sample {
        began: timed.first()?.transfer.latest,
        ended: timed.last()?.transfer.arrived,
        rate,
        at_most: at_most(most.bytes),
        nic_at_least: proven,
        sender_at_most: at_most(sender),
        receiver_at_most: at_most(receiver),
        excused_at_most: at_most(most.opposed()),
        returning: most.rate_of(most.rivals.returning),
        incast_at_most: most.rate_of(most.with_incast()),
        is_steady: is_steady(&timed),
        is_even,
        is_sustained: is_even && most.nic_rate() < proven * AGREE_WITHIN,
        chunk_bytes: ChunkSizes::of(turns).usual() as u32,
        senders: senders.count_ones(),
    })
}

/// The lowest of the upper bounds, and whether it comes from a queue that moved evenly.
fn upper_bound(
    timed: &[&TimedTransfer],
    queues: &[&[TimedTransfer]],
    slack: LatencyAllowance,
) -> (BytesAndTime, bool) {
    let overall = excused(timed, 0, slack.clump).0;
    let bodies = Vec::from_iter(queues.iter().flat_map(|queue| body(queue)));
    // Where a link only just keeps up, few chunks wait, and the allowance for latency swamps the others.
    let waits = Vec::from_iter(
        timed.chunk_by(|_, next| next.has_waited).map(|run| &run[usize::from(!run[0].has_waited)..]),
    );
    let waited = waits.concat();
    let runs = waits.iter().filter(|run| !run.is_empty()).count();
    let in_queues = [(bodies, queues.len(), 1), (waited, runs, MIN_CHUNKS)]
        .into_iter()
        .filter(|(turns, _, fewest)| ChunkSizes::of(turns.iter().copied()).chunks() >= *fewest)
        .map(|(turns, runs, _)| excused(&turns, runs as i64 * slack.jitter, slack.clump))
        .min_by(|a, b| a.0.max_nic_rate().total_cmp(&b.0.max_nic_rate()));
    match in_queues {
        Some((most, is_even)) if most.max_nic_rate() < overall.max_nic_rate() => (most, is_even),
        other => (overall, other.is_some_and(|(_, is_even)| is_even)),
    }
}

/// The most time that the turns can have had the wire. After a gap in what was seen, those behind the first
/// may have been crossing beside the unseen ones already.
fn longest(turns: &[TimedTransfer]) -> i64 {
    let (mut nanos, mut crossing_since) = (0, i64::MAX);
    for TimedTransfer { transfer, follows_unseen, .. } in turns.iter().rev() {
        crossing_since = crossing_since.min(transfer.not_before);
        let began = if *follows_unseen { crossing_since.min(transfer.earliest) } else { transfer.earliest };
        nanos += transfer.arrived - began;
    }
    nanos
}

/// Whether some chunk waited behind another of its own connection. Chunks of several that leave together
/// arrive together, whatever the wire's rate.
fn has_a_line(run: &[TimedTransfer]) -> bool {
    let usual = ChunkSizes::of(run).usual();
    let mut large = run.iter().map(|turn| &turn.transfer).filter(|it| f64::from(it.bytes) * 4.0 >= usual);
    let head = large.next().map_or(i64::MAX, |it| it.arrived);
    large.any(|it| it.follows.is_some_and(|at| at >= head))
}

/// A queue without the chunks that flatter it most at its head, but with at least half of its time.
fn body(queue: &[TimedTransfer]) -> &[TimedTransfer] {
    if queue[0].is_queued {
        return queue;
    }
    let nanos: i64 = queue[1..].iter().map(TimedTransfer::certain_nanos).sum();
    let (mut tail, mut slowest) = (BytesAndTime::default(), (1, f64::INFINITY));
    for (index, turn) in queue.iter().enumerate().skip(1).rev() {
        tail.add(BytesAndTime::of(turn));
        if tail.nanos * 2.0 >= nanos as f64 && tail.max_nic_rate() < slowest.1 {
            slowest = (index, tail.max_nic_rate());
        }
    }
    &queue[slowest.0..]
}

/// What certainly crossed after a queue's first arrival.
fn behind_the_head(queue: &[TimedTransfer], slack: LatencyAllowance) -> Option<BytesAndTime> {
    let (head, rest) = queue.split_first().filter(|(head, _)| head.transfer.is_prompt && !head.is_queued)?;
    let crossed = rest.iter().filter(|turn| turn.transfer.not_before >= head.transfer.arrived);
    let bytes = BytesAndTime::sum(crossed).bytes;
    let nanos = (rest.last()?.transfer.arrived - head.transfer.arrived + slack.jitter) as f64;
    // On several queue pairs the first chunk is late because others cross beside it. They were no quicker than all.
    let whole = BytesAndTime::sum(queue);
    let at_least = if slack.clump > 1 { whole.nanos * bytes / whole.bytes } else { 0.0 };
    Some(BytesAndTime { bytes, nanos: nanos.max(at_least), ..BytesAndTime::sum(rest) })
}
