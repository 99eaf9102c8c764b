//! Operations as real NCCL reports them, with events that are missing, late or wrong. Times are in microseconds.

use ncclscope_journal::{
    Algorithm, Communicator, CopyFunction, Function, Member, Operation, Process, Protocol, Record,
};
use ncclscope_protocol::Request;

use crate::{Agent, OperationSummary, ProcessId, SECOND};

const MEMBER: Member = Member { communicator: 1, rank: 0 };
const MEGABYTE: u64 = 1_000_000;

struct Rank {
    agent: Agent,
    process: ProcessId,
    now: i64,
}

impl Rank {
    fn among(ranks: u32) -> Self {
        let mut agent = Agent::new(1);
        let process = agent.started(Process::default());
        let communicator =
            Communicator { member: MEMBER, id: 1, name: String::new(), ranks, nodes: 2, gpu: None };
        agent.record(process, Record::Joined(communicator));
        Self { agent, process, now: 0 }
    }

    fn hears(&mut self, records: impl IntoIterator<Item = Record>) {
        records.into_iter().for_each(|record| self.agent.record(self.process, record));
    }

    fn enqueues(&mut self, function: Function, sequence: u32, bytes: u64) -> Operation {
        let operation = Operation { member: MEMBER, function, sequence };
        let (algorithm, protocol) = (Algorithm::Ring, Protocol::Simple);
        self.hears([Record::Collective { operation, bytes, algorithm, protocol }]);
        operation
    }

    /// One launch of sends and receives, of a megabyte each.
    fn exchanges(&mut self, to: &[u32], from: &[u32]) -> Operation {
        let operation = Operation { member: MEMBER, function: Function::PointToPoint, sequence: 0 };
        for (peers, sends) in [(to, true), (from, false)] {
            self.hears(peers.iter().map(|&peer| Record::Message { operation, bytes: MEGABYTE, peer, sends }));
        }
        operation
    }

    /// What has been counted some seconds later, by when the rank must be waiting in nothing.
    fn settled(&mut self) -> Vec<OperationSummary> {
        for _ in 0..3 {
            self.now += 2 * SECOND;
            self.agent.advance(self.now);
        }
        assert_eq!(self.agent.answer(&Request::default()).waits, []);
        self.agent.operations()
    }

    /// The count and the median time of each kind and size, to the nearest 100.
    fn times(&mut self) -> Vec<(u64, Option<u64>)> {
        let micros = |seconds: f64| (seconds * 1e4).round() as u64 * 100;
        self.settled().iter().map(|summary| (summary.count, summary.median_seconds.map(micros))).collect()
    }
}

/// One channel's kernel, as the host noticed it and as the GPU timed it.
fn kernel(operation: Operation, host: (i64, i64), gpu: (u64, u64)) -> [Record; 2] {
    [
        Record::KernelStarted { operation, at: host.0 * 1000, gpu_nanos: gpu.0 * 1000 },
        Record::KernelStopped { operation, at: host.1 * 1000, gpu_nanos: gpu.1 * 1000 },
    ]
}

fn transfer(operation: Operation, from: i64, until: i64) -> [Record; 3] {
    [
        Record::TransferOpened { operation, chunks_to_send: 0 },
        Record::Sending { operation, at: from * 1000 },
        Record::TransferClosed { operation, at: until * 1000, sends: false },
    ]
}

#[test]
fn inside_a_node_the_gpus_own_clock_times_an_operation_over_all_its_channels() {
    let mut rank = Rank::among(4);
    let operation = rank.enqueues(Function::AllReduce, 0, MEGABYTE);
    rank.hears(kernel(operation, (9000, 9010), (5000, 5800)));
    rank.hears(kernel(operation, (9020, 9030), (5100, 6000)));
    assert_eq!(rank.times(), [(1, Some(1000))]);
}

#[test]
fn bandwidths_are_those_of_nccl_tests() {
    // NCCL gives the size of one rank's share, even where it has rewritten the datatype to bytes.
    for (function, algorithm_rate, bus_rate) in [
        (Function::AllReduce, 1e9, 1.75e9),
        (Function::AllGather, 8e9, 7e9),
        (Function::ReduceScatter, 8e9, 7e9),
        (Function::Broadcast, 1e9, 1e9),
        (Function::Reduce, 1e9, 1e9),
    ] {
        let mut rank = Rank::among(8);
        let operation = rank.enqueues(function, 0, MEGABYTE);
        rank.hears(kernel(operation, (0, 1000), (1, 1001)));
        let summary = &rank.settled()[0];
        let rates = [summary.algorithm_bytes_per_second(), summary.bus_bytes_per_second()];
        for (rate, expected) in rates.into_iter().zip([algorithm_rate, bus_rate]) {
            assert!((rate.unwrap() as f64 / expected - 1.0).abs() < 0.003, "{summary:?}");
        }
        let exported = format!("operation=\"{}\"}} {}\n", summary.function, bus_rate / 1000.0);
        assert!(rank.agent.metrics().contains(&exported), "{exported}");
    }
}

#[test]
fn the_commonest_algorithm_and_protocol_are_named() {
    let mut rank = Rank::among(4);
    let (tree, nvls) = ((Algorithm::Tree, Protocol::Ll128), (Algorithm::Nvls, Protocol::Simple));
    for (sequence, (algorithm, protocol)) in (0..).zip([nvls, tree, tree, tree, nvls]) {
        let operation = Operation { member: MEMBER, function: Function::AllReduce, sequence };
        rank.hears([Record::Collective { operation, bytes: 8, algorithm, protocol }]);
        rank.hears(kernel(operation, (0, 1), (1, 2)));
    }
    let [summary] = &rank.settled()[..] else { panic!("one kind and size") };
    assert_eq!((summary.count, summary.algorithm, summary.protocol), (5, Some("TREE"), Some("LL128")));
}

#[test]
fn one_launchs_messages_are_one_operation_although_few_of_them_get_kernel_events() {
    type Peers = &'static [u32];
    let cases: [(u32, Peers, Peers, &str, u64, f64); 6] = [
        (4, &[0, 1, 2, 3], &[0, 1, 2, 3], "AllToAll", 4, 0.75),
        (2, &[0, 1], &[0, 1], "AllToAll", 2, 0.5),
        (2, &[1], &[1], "SendRecv", 1, 1.0),
        (4, &[1], &[3], "SendRecv", 1, 1.0),
        (4, &[1], &[], "Send", 1, 1.0),
        (4, &[], &[1, 2], "Recv", 2, 1.0),
    ];
    for (ranks, to, from, name, megabytes, factor) in cases {
        let mut rank = Rank::among(ranks);
        let operation = rank.exchanges(to, from);
        rank.hears(kernel(operation, (0, 1000), (1, 1001)));
        let [it] = &rank.settled()[..] else { panic!("{name}") };
        let seen = (it.function.name(), it.count, it.bytes, it.bus_factor, it.algorithm);
        assert_eq!(seen, (name, 1, megabytes * MEGABYTE, factor, None));
    }
}

#[test]
fn a_graphs_kernel_that_stops_before_its_data_is_timed_by_the_network() {
    let mut rank = Rank::among(4);
    let operation = rank.enqueues(Function::AllReduce, 0, MEGABYTE);
    rank.hears(kernel(operation, (100, 101), (7, 107)));
    rank.hears(transfer(operation, 1000, 4000));
    assert_eq!(rank.times(), [(1, Some(3000))]);
}

#[test]
fn gpu_timers_that_stand_still_or_run_backwards_time_nothing() {
    let mut rank = Rank::among(4);
    for (sequence, gpu) in (0..).zip([(1000, 2000), (1000, 2000), (9000, 3000)]) {
        let operation = rank.enqueues(Function::AllReduce, sequence, sequence.into());
        rank.hears(kernel(operation, (100, 101), gpu));
    }
    assert_eq!(rank.times(), [(1, Some(1000)), (1, None), (1, None)]);
}

#[test]
fn a_kernels_stop_may_overtake_its_start_and_numbers_may_be_skipped() {
    let mut rank = Rank::among(4);
    for sequence in [0, 7] {
        let operation = rank.enqueues(Function::AllReduce, sequence, MEGABYTE);
        let gpu = 5000 * u64::from(sequence + 1);
        rank.hears(kernel(operation, (0, 900), (gpu, gpu + 1000)).into_iter().rev());
    }
    assert_eq!(rank.times(), [(2, Some(1000))]);
}

#[test]
fn an_operation_that_never_ends_is_no_wait_once_a_later_one_has() {
    let mut rank = Rank::among(4);
    let [collnet, unstopped, later] = [0, 1, 2].map(|number| rank.enqueues(Function::AllReduce, number, 8));
    rank.hears([Record::TransferOpened { operation: collnet, chunks_to_send: 0 }]);
    rank.hears(kernel(collnet, (0, 1000), (1, 1001)));
    rank.hears(kernel(unstopped, (2000, 3000), (2001, 3001)).into_iter().take(1));
    rank.hears(kernel(later, (4000, 5000), (4001, 5001)));
    assert_eq!(rank.times(), [(3, Some(1000))]);
}

#[test]
fn reductions_in_switches_are_timed_by_their_kernels_though_their_transfers_never_end() {
    let mut rank = Rank::among(4);
    for (sequence, algorithm) in (0..).zip([Algorithm::Nvls, Algorithm::CollnetChain]) {
        let operation = Operation { member: MEMBER, function: Function::AllReduce, sequence };
        let opened = Record::TransferOpened { operation, chunks_to_send: 0 };
        let enqueued = Record::Collective { operation, bytes: 8, algorithm, protocol: Protocol::Simple };
        rank.hears([opened.clone(), enqueued, opened]);
        let gpu = 5000 * u64::from(sequence + 1);
        rank.hears(kernel(operation, (0, 900), (gpu, gpu + 1000)));
    }
    assert_eq!(rank.times(), [(2, Some(1000))]);
}

#[test]
fn an_untimed_operation_is_counted_at_once_and_never_waited_in() {
    let mut rank = Rank::among(4);
    let operation = rank.enqueues(Function::AllReduce, 0, MEGABYTE);
    rank.hears([Record::Untimed(operation)]);
    assert_eq!(rank.times(), [(1, None)]);
}

#[test]
fn an_operation_that_hangs_is_a_wait_though_it_was_read_before_an_earlier_one() {
    let mut rank = Rank::among(4);
    let [hung, earlier] = [1, 0].map(|sequence| rank.enqueues(Function::AllReduce, sequence, 8));
    rank.hears(kernel(earlier, (0, 1000), (1, 1001)));
    rank.hears(kernel(hung, (2000, 3000), (2001, 3001)).into_iter().take(1));
    (1..4).for_each(|seconds| rank.agent.advance(2 * seconds * SECOND));
    let waits = rank.agent.answer(&Request::default()).waits;
    assert_eq!(Vec::from_iter(waits.iter().map(|it| it.sequence)), [1]);
}

#[test]
fn operations_are_timed_in_the_order_in_which_they_ran_and_not_as_they_were_read() {
    let mut rank = Rank::among(4);
    let [later, earlier] =
        [(1, 8), (0, MEGABYTE)].map(|(it, bytes)| rank.enqueues(Function::AllReduce, it, bytes));
    rank.hears(transfer(earlier, 0, 3000));
    rank.hears(transfer(later, 3000, 4000));
    assert_eq!(rank.times(), [(1, Some(1000)), (1, Some(3000))]);
}

#[test]
fn a_full_table_drops_its_older_half_and_counts_what_it_had_no_room_for() {
    let mut rank = Rank::among(4);
    let many = super::MAX_OPEN as u32;
    for number in 0..many + 3 {
        let operation = rank.enqueues(Function::AllReduce, number, 8);
        rank.hears([Record::TransferOpened { operation, chunks_to_send: 1 }]);
    }
    assert_eq!(rank.times(), [(u64::from(many / 2), None)]);
    assert!(rank.agent.metrics().contains("ncclscope_lost_records_total 6\n"));
    let later = rank.enqueues(Function::AllGather, 0, MEGABYTE);
    rank.hears(kernel(later, (0, 1000), (1, 1001)));
    assert!(rank.times().contains(&(1, Some(1000))));
}

#[test]
fn copy_engine_collectives_are_counted_with_their_size_and_never_waited_in() {
    use CopyFunction::{AllGather, AllToAll, Gather, Scatter};
    let mut rank = Rank::among(4);
    let copies = |function| Record::Copies { member: MEMBER, function, bytes: 100 };
    rank.hears([AllGather, AllToAll, Gather, Scatter].map(copies));
    let seen =
        rank.settled().into_iter().map(|it| (it.function.name(), it.bytes, it.algorithm, it.median_seconds));
    let expected =
        ["AllGather", "AllToAll", "Gather", "Scatter"].map(|name| (name, 400, Some("COPY_ENGINE"), None));
    assert_eq!(Vec::from_iter(seen), expected);
}

/// Two ranks of one node, in a CUDA graph. The first only sends, through the second, which only receives.
#[test]
fn with_stale_kernels_a_rank_enters_at_its_first_send_and_leaves_with_its_nodes_last_transfer() {
    let mut agent = Agent::new(1);
    let ranks = [0, 1].map(|rank| {
        let (process, member) = (agent.started(Process::default()), Member { rank, ..MEMBER });
        let communicator = Communicator { member, id: 1, name: String::new(), ranks: 4, nodes: 2, gpu: None };
        agent.record(process, Record::Joined(communicator));
        (process, Operation { member, function: Function::AllReduce, sequence: 0 })
    });
    agent.take_spans();
    for (process, operation) in ranks {
        let (algorithm, protocol) = (Algorithm::Ring, Protocol::Simple);
        agent.record(process, Record::Collective { operation, bytes: MEGABYTE, algorithm, protocol });
        kernel(operation, (10, 11), (5000, 5800)).into_iter().for_each(|it| agent.record(process, it));
    }
    let [(_, sent), (neighbour, received)] = ranks;
    agent.record(neighbour, Record::TransferOpened { operation: received, chunks_to_send: 0 });
    agent.advance(SECOND);
    assert_eq!(agent.operations(), [], "the GPU is still computing");

    agent.record(neighbour, Record::Sending { operation: sent, at: SECOND });
    agent.advance(3 * SECOND);
    assert_eq!(agent.answer(&Request::default()).waits.len(), 1);
    agent.record(neighbour, Record::TransferClosed { operation: received, at: 3 * SECOND, sends: false });
    agent.advance(4 * SECOND);
    let spans: Vec<_> = agent.take_spans().iter().map(|span| (span.rank, span.began, span.ended)).collect();
    assert_eq!(spans, [(0, SECOND, 3 * SECOND)]);
}

#[test]
fn a_send_that_a_neighbour_makes_for_an_operation_long_over_is_no_wait() {
    let mut rank = Rank::among(4);
    let operation = rank.enqueues(Function::AllReduce, 0, MEGABYTE);
    rank.hears(kernel(operation, (10, 11), (5000, 5800)));
    rank.settled();
    let neighbour = rank.agent.started(Process::default());
    rank.agent.record(neighbour, Record::Sending { operation, at: rank.now });
    assert_eq!(rank.times(), [(1, Some(800))]);
}

#[test]
fn time_in_a_small_broadcast_is_compared_with_no_peers_since_a_server_may_be_idle_in_it() {
    let is_reported = |function| {
        let mut rank = Rank::among(2);
        for step in 0..20 {
            let (operation, began) = (rank.enqueues(function, step, 8), i64::from(step) * 500_000);
            rank.hears(kernel(
                operation,
                (began, began + 400_000),
                (began as u64 + 1, began as u64 + 400_000),
            ));
            rank.agent.advance((began + 500_000) * 1000);
        }
        let request = Request { slice: Some((8 * SECOND, 9 * SECOND)), ..Request::default() };
        !rank.agent.answer(&request).activity.is_empty()
    };
    assert_eq!([Function::AllReduce, Function::Broadcast].map(is_reported), [true, false]);
}
