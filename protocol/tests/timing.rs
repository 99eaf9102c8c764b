//! A link's samples, from transfers whose true rate is known.

use ncclscope_protocol::observation::{CommId, Connection, Line};
use ncclscope_protocol::timing::{
    Departures, Fit, Latency, LatencyAllowance, Load, NearbyLoads, Sample, Sampler, Transfer,
    start_groups_together, take_turns,
};

/// At 1 Gbit/s, a chunk of this size takes `STEP`.
const BYTES: u32 = 12_500;
const STEP: i64 = 100_000;

fn transfer(from: u32, channel: u8, ready: i64, arrived: i64) -> Transfer {
    let connection = Connection { communicator: CommId(1), from, to: 9, channel, point_to_point: true };
    Transfer::new(connection, BYTES, ready, arrived)
}

/// Chunks that were all ready at the start, and arrive after each of these gaps.
fn queue(gaps: impl Iterator<Item = i64>) -> Vec<Transfer> {
    let arrivals = gaps.scan(0, |time, gap| {
        *time += gap;
        Some(*time)
    });
    arrivals.map(|arrived| transfer(0, 0, 0, arrived)).collect()
}

fn samples(own: Vec<Transfer>, others: Vec<Transfer>) -> Vec<Sample> {
    samples_with(LatencyAllowance::default(), own, others)
}

fn samples_with(slack: LatencyAllowance, mut own: Vec<Transfer>, mut others: Vec<Transfer>) -> Vec<Sample> {
    take_turns(&mut own, None);
    take_turns(&mut others, None);
    let (link, nic, mut sampler) = (Load::of(&own), Load::of(own.iter().chain(&others)), Sampler::default());
    let around = NearbyLoads { sender: Some(&nic), ..NearbyLoads::default() };
    own.iter().for_each(|transfer| sampler.add(transfer, &link, &around, slack));
    sampler.samples(i64::MAX / 2, slack)
}

fn gigabits(rate: f64) -> f64 {
    (rate / 1e7).round() / 100.0
}

#[test]
fn channels_that_share_a_wire_add_up_to_its_rate() {
    let chunks = (0..128).map(|n| transfer(0, (n % 4) as u8, 0, (n / 4 + 1) * 4 * STEP));
    let bounds: Vec<_> =
        samples(chunks.collect(), vec![]).iter().map(|it| [it.rate, it.at_most].map(gigabits)).collect();
    assert_eq!(bounds, [[1.0; 2]; 8]);
}

#[test]
fn idle_time_is_not_held_against_a_link() {
    let chunks = (0..17).map(|n| transfer(0, 0, n * 50 * STEP, n * 50 * STEP + STEP));
    let sample = samples(chunks.collect(), vec![])[0];
    assert_eq!((gigabits(sample.rate), sample.is_sustained), (1.0, false));
}

#[test]
fn a_short_queue_gives_the_wires_rate_whatever_the_latency() {
    for (latency, allowed) in [(0, 0), (20 * STEP, 20 * STEP), (20 * STEP, 19 * STEP), (20 * STEP, 21 * STEP)]
    {
        let mut chunks = queue((0..6).map(|n| if n == 0 { latency + STEP } else { STEP }));
        chunks.iter_mut().for_each(|chunk| chunk.allow_for(allowed, LatencyAllowance::default()));
        let sample = samples(chunks, vec![])[0];
        assert_eq!(([sample.rate, sample.at_most].map(gigabits), sample.is_sustained), ([1.0; 2], true));
    }
}

#[test]
fn a_link_with_half_of_a_nic_shows_the_whole_of_it() {
    let half = || queue(std::iter::repeat_n(2 * STEP, 17));
    let sample = samples(half(), half())[0];
    assert_eq!([sample.rate, sample.nic_at_least, sample.sender_at_most].map(gigabits), [0.5, 1.0, 1.0]);
}

#[test]
fn a_busy_nic_is_no_excuse_for_chunks_that_another_links_overtook() {
    let excuse = |nanos_of_a_rival| {
        let large = |it: Transfer| Transfer { bytes: 10 * BYTES, ..it };
        let mut own = Vec::from_iter(queue(std::iter::repeat_n(40 * STEP, 17)).into_iter().map(large));
        let ready = (0..17).map(|n| n * 40 * STEP + STEP);
        let others = Vec::from_iter(ready.map(|at| large(transfer(1, 0, at, at + nanos_of_a_rival))));
        let departures = Departures::of([&own, &others]);
        take_turns(&mut own, None);
        departures.mark_overtaken(0, &mut own);
        let sample = samples(own, others)[0];
        [sample.sender_at_most, sample.incast_at_most].map(gigabits)
    };
    assert_eq!([excuse(13 * STEP), excuse(39 * STEP)], [[0.5, 0.25], [0.5, 0.56]]);
}

#[test]
fn the_few_chunks_that_queued_show_a_wire_that_only_just_keeps_up() {
    // Each chunk takes three steps on the wire. Two of every six are sent early, and wait.
    let ready = |n: i64| (3 * n - [0, 0, 0, 0, 2, 2][n as usize % 6]) * STEP;
    let mut chunks = Vec::from_iter((0..17).map(|n| transfer(0, 0, ready(n), 3 * (n + 1) * STEP)));
    let slack = LatencyAllowance { spread: 2 * STEP, ..LatencyAllowance::default() };
    chunks.iter_mut().for_each(|chunk| chunk.allow_for(0, slack));
    assert_eq!(gigabits(samples_with(slack, chunks, vec![])[0].at_most), 0.33);
}

#[test]
fn a_slow_wire_is_accused_but_a_stalled_thread_at_the_same_mean_is_not() {
    let wire = samples(queue(std::iter::repeat_n(2 * STEP, 17)), vec![])[0];
    let thread = samples(queue((0..17).map(|n| if n % 8 == 4 { 9 * STEP } else { STEP })), vec![])[0];
    assert_eq!(([wire.rate, wire.sender_at_most].map(gigabits), wire.is_even), ([0.5, 0.5], true));
    assert_eq!((gigabits(thread.sender_at_most), thread.is_even), (1.0, false));
}

#[test]
fn chunks_that_end_in_fours_on_as_many_queue_pairs_do_not_excuse_a_slow_wire() {
    let at_most = |gap: fn(i64) -> i64| {
        let slack = LatencyAllowance { clump: 4, ..LatencyAllowance::default() };
        gigabits(samples_with(slack, queue((0..17).map(gap)), vec![])[0].sender_at_most)
    };
    assert_eq!(at_most(|n| if n % 4 == 0 { 8 * STEP } else { 0 }), 0.5);
    assert!(at_most(|n| if n % 8 == 4 { 9 * STEP } else { STEP }) >= 0.85, "a stalled thread");
}

#[test]
fn chunks_that_crossed_beside_the_first_prove_no_faster_wire() {
    let slack = LatencyAllowance { clump: 4, ..LatencyAllowance::default() };
    let gaps = (0..12).map(|n| if n % 4 == 0 { 4 * STEP - 3000 } else { 1000 });
    assert_eq!(gigabits(samples_with(slack, queue(gaps), vec![])[0].rate), 1.0);
}

#[test]
fn tiny_chunks_among_large_ones_do_not_excuse_a_slow_wire() {
    let mut chunks = queue((0..32).map(|n| if n % 2 == 0 { 2 * STEP } else { 1 }));
    chunks.iter_mut().skip(1).step_by(2).for_each(|chunk| chunk.bytes = 8);
    assert_eq!(gigabits(samples(chunks, vec![])[0].sender_at_most), 0.5);
}

#[test]
fn data_that_piled_up_in_a_buffer_proves_no_fast_wire() {
    let mut chunks = queue((0..64).map(|n| if n == 0 { 64 * STEP } else { STEP / 100 }));
    chunks.iter_mut().for_each(|chunk| (chunk.latest, chunk.is_prompt) = (64 * STEP, false));
    let drained = samples(chunks, vec![]);
    assert_eq!(drained.len(), 4);
    assert!(drained.iter().all(|sample| sample.nic_at_least <= 1e9 && !sample.is_sustained), "{drained:?}");
}

#[test]
fn one_odd_batch_does_not_lower_the_latency_but_a_fault_does_not_raise_it() {
    let slack = LatencyAllowance { max_latency: 100 * STEP, ..LatencyAllowance::default() };
    let mut latency = Latency::default();
    let mut learn =
        |chunks: i64| latency.learn(&[transfer(0, 0, 0, (chunks + 1) * STEP)], Some(1e9), slack) / STEP;
    assert_eq!([5, 5, 1, 5, 9, 9].map(&mut learn), [5; 6]);
}

#[test]
fn the_queue_behind_a_slow_wire_is_not_taken_for_latency() {
    let slack = LatencyAllowance { max_latency: 100 * STEP, ..LatencyAllowance::default() };
    let sends = queue((0..32).map(|n| if n == 0 { 7 * STEP } else { 2 * STEP }));
    assert_eq!(Latency::default().learn(&sends, Some(1e9), slack), 6 * STEP);
}

#[test]
fn the_fastest_chunks_give_the_path_and_all_of_them_its_queues() {
    let mut fit = Fit::default();
    for bytes in [1_000, 500_000, 1_000_000] {
        [5_000, 7_000].into_iter().for_each(|latency| fit.add(bytes, latency + i64::from(bytes) / 50));
    }
    let line = |latency_nanos| Some(Line { latency_nanos, megabits: 400_000 });
    assert_eq!((fit.lines().fastest, fit.lines().all), (line(5_000), line(6_000)));
}

#[test]
fn two_sizes_or_a_scatter_give_no_line() {
    for chunks in [&[(1_000, 10), (9_000, 90)][..], &[(1_000, 10), (5_000, 900), (9_000, 20)]] {
        let mut fit = Fit::default();
        chunks.iter().for_each(|&(bytes, nanos)| fit.add(bytes, nanos));
        assert_eq!((fit.lines().fastest, fit.lines().all), (None, None));
    }
}

#[test]
fn grouped_sends_start_with_the_last_of_their_own_group() {
    let mut sends =
        [transfer(0, 0, 0, 100), transfer(1, 0, 80, 100), transfer(0, 0, 90, 300), transfer(1, 0, 250, 300)];
    start_groups_together(&mut sends);
    assert_eq!(sends.map(|send| send.latest), [80, 80, 250, 250]);
}

#[test]
fn groups_that_end_together_on_several_queue_pairs_all_start_with_their_late_rank() {
    let ready = |rank| if rank == 7 { 50 * STEP } else { 0 };
    let mut sends =
        Vec::from_iter((0..32).map(|n| transfer(n / 4, 0, ready(n / 4), 60 * STEP + i64::from(n))));
    start_groups_together(&mut sends);
    assert!(sends.iter().all(|send| send.earliest == 50 * STEP));
}
