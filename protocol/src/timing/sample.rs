//! The bounds that a few transfers put on a link's rate.
//!
//! The first chunks of a queue arrive after an unknown latency, or out of a buffer. Those behind them
//! arrive at the wire's own rate, on one clock. So a queue is timed from its first arrivals on.

use super::load::Views;
use super::{LOST_TO_INCAST, LatencyAllowance, Transfer};

/// Chunks are lumpy if a third of them took less than this share of the mean.
const LUMPY_BELOW: f64 = 0.6;
/// Lumps excuse no more than this, or a wire could be as slow as it liked beside a busy processor.
const MIN_EVENNESS: f64 = 0.45;
/// Fewer do not show that clumps come regularly.
pub(super) const MIN_CLUMPS: usize = 3;
/// A chunk that took so many times less than the mean is part of a clump.
const CLUMPED_FROM: i64 = 3;
/// Bounds agree if they are within this factor.
const AGREE_WITHIN: f64 = 1.25;
/// How many samples back a burst's rate is remembered.
const BURST_MEMORY: u32 = 16;
/// Healthy TCP loses up to a third of its rate when the same two hosts also send the other way.
const DUPLEX_ALLOWANCE: f64 = 0.25;
/// And about as much when its acknowledgements follow another link's traffic. Behind an incast it can lose all.
const MAX_LOST_TO_ACKNOWLEDGEMENTS: f64 = 1.5;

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
    /// What all other traffic could account for, that in the other direction too.
    pub excused_at_most: f64,
    /// What an incast could account for. That excuses the link, but neither NIC.
    pub incast_at_most: f64,
    /// Whether its upper bounds come from a queue that moved evenly, as no stalled thread makes one move.
    pub is_even: bool,
    /// Whether the lower bound agrees with that, so that neither latency, buffers nor clocks colour it.
    pub is_sustained: bool,
    /// The size of the chunks that its bytes went in.
    pub chunk_bytes: u32,
    /// How many ranks sent them.
    pub senders: u32,
}

/// A transfer, with what went on around it.
#[derive(Clone, Copy, Debug)]
pub(super) struct TimedTransfer {
    pub(super) transfer: Transfer,
    pub(super) rivals: CompetingBytes,
    /// The nanoseconds that its busier NIC took for a byte while it had its connection.
    pub(super) nic_rate_sample: f64,
    /// Whether it was waiting when the transfer before it arrived, or nearly.
    pub(super) is_queued: bool,
    pub(super) follows_idleness: bool,
    pub(super) follows_unseen: bool,
}

impl TimedTransfer {
    pub(super) fn certain_nanos(&self) -> i64 {
        self.transfer.arrived - self.transfer.latest
    }
}

/// Chunks, counted so that the tiny ones among large ones hardly count.
#[derive(Default)]
pub(super) struct ChunkSizes {
    bytes: f64,
    squares: f64,
}

impl ChunkSizes {
    pub(super) fn of(turns: &[TimedTransfer]) -> Self {
        let mut sizes = Self::default();
        turns.iter().for_each(|turn| sizes.add(turn));
        sizes
    }

    pub(super) fn add(&mut self, turn: &TimedTransfer) {
        let bytes = f64::from(turn.transfer.bytes.max(1));
        (self.bytes, self.squares) = (self.bytes + bytes, self.squares + bytes * bytes);
    }

    fn usual(&self) -> f64 {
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
    pub(super) opposing: f64,
    pub(super) contending: f64,
    pub(super) returning: f64,
}

/// Bytes, and the time that they took.
#[derive(Clone, Copy, Debug, Default)]
struct BytesAndTime {
    bytes: f64,
    rivals: CompetingBytes,
    nanos: f64,
}

impl BytesAndTime {
    fn add(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.nanos += other.nanos;
        for view in 0..self.rivals.at_sender.len() {
            self.rivals.at_sender[view] += other.rivals.at_sender[view];
            self.rivals.at_receiver[view] += other.rivals.at_receiver[view];
        }
        self.rivals.at_busier += other.rivals.at_busier;
        self.rivals.opposing += other.rivals.opposing;
        self.rivals.contending += other.rivals.contending;
        self.rivals.returning += other.rivals.returning;
    }

    fn of(turn: &TimedTransfer) -> Self {
        Self { bytes: turn.transfer.bytes.into(), rivals: turn.rivals, nanos: turn.certain_nanos() as f64 }
    }

    fn sum(tallies: impl IntoIterator<Item = Self>) -> Self {
        let mut sum = Self::default();
        tallies.into_iter().for_each(|tally| sum.add(tally));
        sum
    }

    fn busier(&self) -> f64 {
        let least = |[likely, thin, _]: Views| likely.min(thin);
        self.bytes + least(self.rivals.at_sender).max(least(self.rivals.at_receiver))
    }

    /// At the sender's NIC, at the receiver's, and at whichever was busier at each moment.
    fn max_carried(&self) -> [f64; 3] {
        let CompetingBytes { at_sender, at_receiver, at_busier, .. } = self.rivals;
        let [sender, receiver] = [at_sender, at_receiver].map(|views| views.into_iter().fold(0.0, f64::max));
        [sender, receiver, at_busier.max(sender).max(receiver)].map(|rivals| self.bytes + rivals)
    }

    fn max_nic_rate(&self) -> f64 {
        self.rate_of(self.max_carried()[2])
    }

    fn rate_of(&self, bytes: f64) -> f64 {
        bytes * 8e9 / self.nanos.max(1.0)
    }

    fn nic_rate(&self) -> f64 {
        self.rate_of(self.busier())
    }

    fn opposed(&self) -> f64 {
        let (busier, CompetingBytes { opposing, contending, returning, .. }) =
            (self.max_carried()[2], self.rivals);
        let delayed = opposing.min(busier * MAX_LOST_TO_ACKNOWLEDGEMENTS);
        (busier + DUPLEX_ALLOWANCE * returning).max(delayed).max(contending)
    }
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
    let all = BytesAndTime::sum(timed.iter().copied().map(BytesAndTime::of));
    let queues: Vec<_> = turns.chunk_by(|_, next| next.is_queued).filter(|run| has_a_line(run)).collect();
    let queued_bytes = BytesAndTime::sum(queues.iter().copied().flatten().map(BytesAndTime::of)).bytes;
    let queues = if queued_bytes * 3.0 >= all.bytes { &queues[..] } else { &[] };

    let bodies: Vec<_> = queues.iter().flat_map(|queue| body(queue)).collect();
    let in_queues =
        (!bodies.is_empty()).then(|| excused(&bodies, queues.len() as i64 * slack.jitter, slack.clump));
    let overall = excused(&timed, 0, slack.clump).0;
    let (most, is_even) = match in_queues {
        Some((most, is_even)) if most.max_nic_rate() < overall.max_nic_rate() => (most, is_even),
        other => (overall, other.is_some_and(|(_, is_even)| is_even)),
    };

    let mut least = BytesAndTime {
        nanos: longest(turns) as f64,
        ..BytesAndTime::sum(turns.iter().map(BytesAndTime::of))
    };
    if turns[0].follows_idleness {
        *burst = Burst::default();
    }
    let mut proven = least.nic_rate().min(burst.rate_with(least));
    let behind = BytesAndTime::sum(queues.iter().filter_map(|queue| behind_the_head(queue, slack)));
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
    let [sender, receiver, busier] = most.max_carried();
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
        incast_at_most: most.rate_of(most.bytes + (busier - most.bytes) * LOST_TO_INCAST),
        is_even,
        is_sustained: is_even && most.nic_rate() < proven * AGREE_WITHIN,
        chunk_bytes: ChunkSizes::of(turns).usual() as u32,
        senders: senders.count_ones(),
    })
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
fn behind_the_head(whole: &[TimedTransfer], slack: LatencyAllowance) -> Option<BytesAndTime> {
    // On several queue pairs, chunks that end right after the first have crossed beside it.
    let mean_nanos = whole.iter().map(TimedTransfer::certain_nanos).sum::<i64>() / whole.len().max(1) as i64;
    let is_beside =
        |turn: &&TimedTransfer| slack.clump > 1 && turn.certain_nanos() * CLUMPED_FROM < mean_nanos;
    let queue = &whole[whole.iter().skip(1).take_while(is_beside).count()..];
    let (head, last) = (queue.first()?.transfer, queue.last()?.transfer);
    let crossed = |turn: &TimedTransfer| match turn.transfer.not_before >= head.arrived {
        true => BytesAndTime::of(turn),
        false => BytesAndTime { bytes: 0.0, ..BytesAndTime::of(turn) },
    };
    let nanos = (last.arrived - head.arrived + slack.jitter) as f64;
    (head.is_prompt && !whole[0].is_queued)
        .then(|| BytesAndTime { nanos, ..BytesAndTime::sum(queue[1..].iter().map(crossed)) })
}

/// The least time that the wire can have taken, and whether the chunks were much alike.
///
/// A slow wire slows every chunk. A descheduled thread stalls a few, and then the wire's rate is that of
/// the quicker ones. Connections may take turns or interleave, so it is enough that the chunks are alike in one view.
/// On several queue pairs they end in regular clumps. Those are no excuse, but a starved thread makes them too.
fn excused(turns: &[&TimedTransfer], jitter: i64, clump: usize) -> (BytesAndTime, bool) {
    let tally = BytesAndTime::sum(turns.iter().copied().map(BytesAndTime::of));
    let of_nic = turns.iter().map(|turn| (turn.nic_rate_sample, f64::from(turn.transfer.bytes)));
    let on_the_link = |together: usize| {
        let sums =
            turns.windows(together).map(|it| BytesAndTime::sum(it.iter().copied().map(BytesAndTime::of)));
        quick_share(sums.map(|sum| (sum.nanos / sum.bytes.max(1.0), sum.bytes)).collect())
    };
    let evenness = quick_share(of_nic.collect()).max(on_the_link(1));
    let lanes = turns.iter().fold(0_u64, |lanes, turn| lanes | 1 << turn.transfer.lane()).count_ones();
    let together = (clump * lanes as usize).min(turns.len() / MIN_CLUMPS);
    let in_clumps = if clump > 1 && together >= clump { on_the_link(together) } else { 0.0 };
    let nanos = tally.nanos * evenness.max(in_clumps).max(MIN_EVENNESS) - jitter as f64;
    (BytesAndTime { nanos, ..tally }, evenness == 1.0)
}

/// Of times for a byte, each with its bytes: the quicker ones' as a share of the mean, or 1 if they are much alike.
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
