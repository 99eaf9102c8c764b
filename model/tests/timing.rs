//! A link's samples, from transfers whose true rate is known.

use ncclscope_model::observation::{CommId, Connection};
use ncclscope_model::timing::{Load, Rivals, Sample, Sampler, Transfer, start_groups_together, take_turns};

/// At 1 Gbit/s, a step of this size takes `STEP`.
const BYTES: u32 = 12_500;
const STEP: i64 = 100_000;

fn transfer(from: u32, channel: u8, ready: i64, arrived: i64) -> Transfer {
    let connection = Connection { communicator: CommId(1), from, to: 9, channel, point_to_point: true };
    Transfer::new(connection, BYTES, (ready, ready), arrived)
}

/// Steps that were all ready at the start, and arrive after each of these gaps.
fn queue(gaps: impl Iterator<Item = i64>) -> Vec<Transfer> {
    let arrivals = gaps.scan(0, |time, gap| {
        *time += gap;
        Some(*time)
    });
    arrivals.map(|arrived| transfer(0, 0, 0, arrived)).collect()
}

fn samples(mut own: Vec<Transfer>, mut others: Vec<Transfer>) -> Vec<Sample> {
    take_turns(&mut own, None);
    take_turns(&mut others, None);
    let (load, mut sampler) = (Load::of(own.iter().chain(&others)), Sampler::default());
    own.iter()
        .filter_map(|it| sampler.add(it, Rivals { at_sender: load.beside(it), ..Rivals::default() }))
        .collect()
}

fn gigabits(rate: f64) -> f64 {
    (rate / 1e7).round() / 100.0
}

#[test]
fn channels_that_share_a_wire_add_up_to_its_rate() {
    let steps = (0..129).map(|n| transfer(0, (n % 4) as u8, 0, (n + 3) / 4 * 4 * STEP));
    let rates: Vec<_> = samples(steps.collect(), vec![]).iter().map(|sample| gigabits(sample.rate)).collect();
    assert_eq!(rates, [1.0; 8]);
}

#[test]
fn idle_time_is_not_held_against_a_link() {
    let steps = (0..17).map(|n| transfer(0, 0, n * 50 * STEP, n * 50 * STEP + STEP));
    let sample = samples(steps.collect(), vec![])[0];
    assert_eq!((gigabits(sample.rate), sample.is_sustained), (1.0, false));
}

#[test]
fn a_link_with_half_of_a_nic_shows_the_whole_of_it() {
    let half = || queue(std::iter::repeat_n(2 * STEP, 17));
    let sample = samples(half(), half())[0];
    assert_eq!([sample.rate, sample.nic_at_least, sample.sender_at_most].map(gigabits), [0.5, 0.97, 1.0]);
}

#[test]
fn a_slow_wire_is_accused_but_a_stalled_thread_at_the_same_mean_is_not() {
    let wire = samples(queue(std::iter::repeat_n(2 * STEP, 17)), vec![])[0];
    let thread = samples(queue((0..17).map(|n| if n % 8 == 4 { 9 * STEP } else { STEP })), vec![])[0];
    assert_eq!([wire.rate, wire.sender_at_most].map(gigabits), [0.5, 0.5]);
    assert_eq!([thread.rate, thread.sender_at_most].map(gigabits), [0.5, 1.0]);
}

#[test]
fn data_that_piled_up_in_a_buffer_proves_no_fast_wire() {
    let drained = samples(queue((0..17).map(|n| if n == 0 { 17 * STEP } else { STEP / 100 })), vec![])[0];
    assert_eq!([drained.rate, drained.nic_at_least].map(gigabits), [100.0, 0.99]);
    assert!(!drained.is_sustained);
}

#[test]
fn grouped_sends_start_with_the_last_of_their_own_group() {
    let mut sends =
        [transfer(0, 0, 0, 100), transfer(1, 0, 80, 100), transfer(0, 0, 90, 300), transfer(1, 0, 250, 300)];
    start_groups_together(&mut sends);
    assert_eq!(sends.map(|send| send.latest), [80, 80, 250, 250]);
}
