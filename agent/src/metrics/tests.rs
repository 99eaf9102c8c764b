//! Metrics as a scrape shows them, of operations whose times are known. Times are in microseconds.

use std::collections::BTreeMap;

use ncclscope_journal::{
    Algorithm, Chunk, Communicator, Connection, ConnectionState, Function, Member, Operation, Process,
    Protocol, Record, Route,
};
use ncclscope_metrics::{Labels, MetricSet};
use ncclscope_protocol::BlindSpot;

use super::{MetricSettings, Regression};
use crate::{Agent, Exporter, ProcessId, SECOND};

const MIB: u64 = 1 << 20;

struct Rank {
    agent: Agent,
    process: ProcessId,
    micros: i64,
    sequence: u32,
}

impl Rank {
    fn new(settings: MetricSettings) -> Self {
        let mut agent = Agent::new(1);
        agent.configure_metrics(settings);
        let process = agent.started(Process { node: "node0".into(), ..Process::default() });
        Self { agent, process, micros: 0, sequence: 0 }
    }

    fn hears(&mut self, record: Record) {
        self.agent.record(self.process, record);
    }

    fn joins(&mut self, id: u64, name: &str, ranks: u32, nodes: u32) -> Member {
        let member = Member { communicator: id, rank: 0 };
        self.hears(Record::Joined(Communicator { member, id, name: name.into(), ranks, nodes, gpu: None }));
        member
    }

    fn begins(&mut self, member: Member, function: Function) -> Operation {
        self.sequence += 1;
        Operation { member, function, sequence: self.sequence }
    }

    fn runs(&mut self, operation: Operation, micros: i64) {
        let at = self.micros * 1000 + 1000;
        self.hears(Record::KernelStarted { operation, at, gpu_nanos: at as u64 });
        let at = at + micros * 1000;
        self.hears(Record::KernelStopped { operation, at, gpu_nanos: at as u64 });
        self.micros += micros + 1;
    }

    fn collective(&mut self, member: Member, function: Function, bytes: u64, micros: i64) -> Operation {
        let operation = self.begins(member, function);
        self.hears(Record::Collective {
            operation,
            bytes,
            algorithm: Algorithm::Ring,
            protocol: Protocol::Simple,
        });
        self.runs(operation, micros);
        operation
    }

    fn exchange(&mut self, member: Member, to: &[u32], from: &[u32], bytes: u64, micros: i64) {
        let operation = self.begins(member, Function::PointToPoint);
        for (peers, sends) in [(to, true), (from, false)] {
            peers.iter().for_each(|&peer| self.hears(Record::Message { operation, bytes, peer, sends }));
        }
        self.runs(operation, micros);
    }

    fn rests(&mut self, seconds: i64) {
        self.micros += seconds * 1_000_000;
        self.agent.advance(self.micros * 1000);
    }

    fn scrape(&mut self) -> Series {
        self.rests(1);
        Series::of(&self.agent.page(&Labels::default()))
    }
}

#[derive(Debug)]
struct Series(BTreeMap<String, f64>);

impl Series {
    fn of(page: &MetricSet) -> Self {
        let text = page.to_string();
        let lines =
            text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '));
        Self(lines.map(|(series, value)| (series.into(), value.parse().unwrap())).collect())
    }

    /// Of those that have all these pieces.
    fn sum(&self, pieces: &[&str]) -> f64 {
        let matching = self.0.iter().filter(|(series, _)| pieces.iter().all(|piece| series.contains(piece)));
        matching.map(|(_, value)| value).sum()
    }

    #[track_caller]
    fn assert(&self, pieces: &[&str], expected: f64) {
        let sum = self.sum(pieces);
        assert!((sum - expected).abs() <= expected * 1e-6, "{pieces:?} is {sum}, not {expected}: {self:#?}");
    }
}

#[test]
fn inspectors_gauges_have_its_labels_its_sizes_and_its_means() {
    let (job_id, cluster) = (Some("42".into()), Some("eos".into()));
    let mut rank = Rank::new(MetricSettings { job_id, cluster, ..MetricSettings::default() });
    let info = rank.joins(1, "", 4, 2);
    rank.collective(info, Function::AllGather, 1_500_000, 1000);
    rank.collective(info, Function::AllGather, 1_500_000, 4000);
    for bytes in [8191, 8192, MIB - 1] {
        rank.collective(info, Function::AllReduce, bytes, 10);
    }
    rank.exchange(info, &[1, 2], &[3], 2 * MIB, 1000);
    let series = rank.scrape();

    let own = r#"cluster="eos",version="v5.1",slurm_job_id="42",node="node0",gpu="GPU0",comm_name="unknown",n_nodes="2",nranks="4""#;
    let gather = format!(r#"{{{own},collective="AllGather",message_size="1-2MB",algo_proto="RING_SIMPLE"}}"#);
    // 4.5 and 1.125 GB/s.
    series.assert(&["nccl_bus_bandwidth_gbs", &gather], 2.25);
    series.assert(&["nccl_collective_exec_time_microseconds", &gather], 2500.0);
    for (size, micros) in [("7-8KB", 0.0), ("8-9KB", 10.0), ("1023-1024KB", 10.0)] {
        series.assert(&["nccl_collective_exec", &format!("message_size=\"{size}\"")], micros);
    }
    for operation in ["Send", "Recv"] {
        let labels = format!(r#"{{{own},p2p_operation="{operation}",message_size="2-3MB"}}"#);
        series.assert(&["nccl_p2p_bus_bandwidth_gbs", &labels], 2.097152);
    }

    rank.rests(20);
    rank.rests(20);
    rank.scrape().assert(&["nccl_bus_bandwidth_gbs", &gather], 2.25);
    rank.rests(120);
    rank.scrape().assert(&["nccl_bus_bandwidth_gbs"], 0.0);
}

#[test]
fn no_series_hides_a_label_that_prometheus_or_mimir_adds() {
    let mut rank = Rank::new(MetricSettings::default());
    let info = rank.joins(1, "", 4, 2);
    rank.collective(info, Function::AllReduce, MIB, 1000);
    let mut series = rank.scrape();
    series.0.extend(mosaics_series(Regression::Fastest).0);
    assert!(series.sum(&["nccl_bus_bandwidth_gbs"]) > 0.0 && series.sum(&["nccl_profiler_"]) > 0.0);
    for label in ["cluster", "job", "instance", "replica", "__replica__", "prometheus", "prometheus_replica"]
    {
        let has_it =
            |name: &&String| name.split(['{', ',']).any(|pair| pair.starts_with(&format!("{label}=")));
        assert_eq!(series.0.keys().find(has_it), None);
    }
}

#[test]
fn communicators_with_odd_names_keep_them_and_their_own_series() {
    let mut rank = Rank::new(MetricSettings::default());
    let long = "x".repeat(252);
    let names = ["a\"} 1\n", "a\\\"} 1\\n", "${a}{{b}}", "訓練", &format!("{long}1"), &format!("{long}2")];
    for (id, name) in (1..).zip(names.iter().chain(&["", "unknown"])) {
        let info = rank.joins(id, name, 4, 2);
        rank.collective(info, Function::AllReduce, MIB, 100 * id as i64);
    }
    let series = rank.scrape();
    for (name, micros) in names.iter().zip(1..).map(|(name, id)| (*name, 100 * id)).chain([("unknown", 750)])
    {
        series.assert(&["nccl_collective_exec", &format!("comm_name={name:?},")], micros.into());
    }
}

#[test]
fn waiting_is_the_time_beyond_the_fastest_of_the_same_size() {
    let mut rank = Rank::new(MetricSettings::default());
    let info = rank.joins(1, "", 4, 1);
    for (bytes, micros) in [(MIB, 1000), (64 * MIB, 50_000), (MIB, 41_000), (MIB, 1000)] {
        rank.collective(info, Function::AllReduce, bytes, micros);
    }
    let series = rank.scrape();
    series.assert(&["ncclscope_wait_seconds_total"], 0.040);
    series.assert(&["ncclscope_communication_seconds_total"], 0.093);
    let class = r#"{operation="AllReduce",size="1048576",algorithm="RING",scope="node"}"#;
    series.assert(&["ncclscope_sized_operation_bus_bytes_total", class], 3.0 * 1.5 * MIB as f64);
    series.assert(&["ncclscope_operation_duration_seconds_bucket", r#"le="0.001""#], 2.0);
}

#[test]
fn the_fastest_operation_is_forgotten_with_its_communicator() {
    let mut rank = Rank::new(MetricSettings::default());
    for micros in [1000, 9000] {
        let info = rank.joins(1, "", 4, 1);
        rank.collective(info, Function::AllReduce, MIB, micros);
        rank.hears(Record::Left(info));
        rank.rests(60);
    }
    let series = rank.scrape();
    series.assert(&["ncclscope_communication_seconds_total"], 0.010);
    series.assert(&["ncclscope_wait_seconds_total"], 0.0);
}

#[test]
fn a_rank_that_does_everything_has_at_most_200_series_and_what_matters_keeps_its_own() {
    use Function::*;
    let mut rank = Rank::new(MetricSettings::default());
    let replica_groups: Vec<_> =
        (1..=40).map(|id| rank.joins(id, &format!("\"{id}\"\n"), 4 + id as u32, 1 + id as u32 % 3)).collect();
    let four = rank.joins(41, "", 4, 2);
    let mut timed = 0.0;
    for round in 0..4000_u64 {
        let (info, bytes) =
            (replica_groups[round as usize % 40], 1 + (round * 2_654_435_761) % (1 << (10 + round % 23)));
        for function in [AllReduce, AllGather, ReduceScatter, Broadcast, Reduce, Other] {
            rank.collective(info, function, bytes, 5);
        }
        for (to, from) in [(&[1][..], &[][..]), (&[], &[1]), (&[1], &[2]), (&[1, 2, 3], &[1, 2, 3])] {
            rank.exchange(four, to, from, bytes, 5);
        }
        timed += 10.0;
        if round % 100 == 0 {
            rank.rests(1);
        }
    }
    for function in [ncclscope_journal::CopyFunction::Gather, ncclscope_journal::CopyFunction::Scatter] {
        rank.hears(Record::Copies { member: four, function, bytes: 1 });
    }
    rank.collective(four, AllReduce, 1 << 40, 900_000);
    let state = |channel| ConnectionState {
        connection: Connection {
            origin: four,
            route: Route { peer: 1, channel, sends: true, point_to_point: false },
        },
        begun: 1,
        finished: 1,
        bytes: 10,
        is_held: false,
        quiet_since: 0,
    };
    rank.agent.connections(rank.process, (0..64).map(state).collect());
    use BlindSpot::*;
    for reason in [NcclTooOld, NoJournal, UnreadableJournal, PluginFailed, SwitchedOff] {
        rank.agent.note_blind_spot(reason);
    }
    rank.rests(1);
    let (mut exporter, folder) =
        (Exporter::new(Labels::default(), Default::default()), tempfile::tempdir().unwrap());
    exporter.write_to(folder.path()).unwrap();
    let mut page = rank.agent.page(&Labels::default());
    exporter.write_failures(&mut page, &Labels::default());
    let series = Series::of(&page);

    // A second output's failures would be one more.
    assert!((180..=199).contains(&series.0.len()), "{}", series.0.len());
    series.assert(&["ncclscope_operations_total"], timed + 3.0);
    series.assert(&["ncclscope_channel_sent_bytes_total"], 640.0);
    let folded = series.sum(&["ncclscope_folded_operations_total"]);
    assert!(folded > timed / 2.0);
    series.assert(&["ncclscope_sized_operations_total", r#"size="other""#], folded);
    series.assert(&["ncclscope_sized_operation_seconds_total", r#"size="1099511627776""#], 0.9);
    series.assert(&["nccl_collective_exec_time_microseconds", r#"message_size="1-2TB""#], 900_000.0);
}

#[test]
fn varied_sizes_fold_into_a_series_that_inspectors_dashboard_still_finds() {
    let mut rank = Rank::new(MetricSettings::default());
    let info = rank.joins(1, "", 8, 2);
    (8..1000).for_each(|kilobytes| rank.exchange(info, &[1], &[], kilobytes << 10, 100));
    let series = rank.scrape();
    series.assert(
        &["nccl_p2p_exec", r#"n_nodes="2",nranks="8",p2p_operation="Send",message_size="other""#],
        100.0,
    );
    series.assert(&["nccl_p2p_exec"], 28.0 * 100.0);
}

#[test]
fn a_rank_that_is_long_gone_leaves_no_series() {
    let mut rank = Rank::new(MetricSettings::default());
    rank.joins(1, "", 2, 2);
    rank.rests(1000);
    rank.agent.exited(rank.process);
    rank.rests(500);
    rank.scrape().assert(&["ncclscope_rank_info"], 1.0);
    rank.agent.advance(rank.micros * 1000 + 200 * SECOND);
    Series::of(&rank.agent.page(&Labels::default())).assert(&["ncclscope_rank_info"], 0.0);
}

fn has_sent(connection: Connection, bytes: u64) -> ncclscope_journal::ConnectionState {
    ncclscope_journal::ConnectionState {
        connection,
        begun: 1,
        finished: 1,
        bytes,
        is_held: false,
        quiet_since: 0,
    }
}

/// Each all-reduce sends 30 chunks, of which three are sampled. They take 20 us and 1 us a kilobyte, and `queued` us more.
fn mosaics_series(regression: Regression) -> Series {
    let mut rank = Rank::new(MetricSettings { mosaic: Some(regression), ..MetricSettings::default() });
    let origin = rank.joins(77, "", 4, 4);
    let connection =
        Connection { origin, route: Route { peer: 1, channel: 3, sends: true, point_to_point: false } };
    for queued in [0, 20] {
        let mut ended = rank.micros * 1000;
        for bytes in [100_000, 200_000, 300_000] {
            let began = ended;
            ended = began + (20 + queued) * 1000 + i64::from(bytes);
            rank.hears(Record::Chunk(Chunk { connection, ordinal: 0, bytes, began, ended, was_held: false }));
        }
        let operation = rank.collective(origin, Function::AllReduce, 400_000, 1000);
        rank.hears(Record::TransferOpened { operation, chunks_to_send: 30 });
        rank.hears(Record::TransferClosed { operation, at: ended, sends: true });
    }
    rank.agent.connections(rank.process, vec![has_sent(connection, 12_000_000)]);
    rank.agent.exited(rank.process);
    rank.scrape()
}

#[test]
fn mosaics_histograms_have_one_mean_for_each_window() {
    let series = mosaics_series(Regression::Fastest);
    let operation = r#"communicator="77",comm_nranks="4",comm_type="COLLECTIVE",local_rank="0",rank="0",operation="Comm77_AllReduce_RING_SIMPLE_1Chnl"}"#;
    let link = r#"source_rank="0",dest_rank="1"}"#;
    for (name, labels, value) in [
        ("collective_bytes_total", operation, 800_000.0),
        ("collective_count_sum", operation, 2.0),
        ("collective_count_count", operation, 1.0),
        ("collective_time_microseconds_sum", operation, 1000.0),
        ("collective_num_transfers_count_sum", operation, 30.0),
        ("collective_transfer_size_bytes_sum", operation, 200_000.0),
        ("collective_transfer_time_microseconds_sum", operation, 230.0),
        ("rank_bytes_total", link, 12_000_000.0),
        ("rank_rate_MB_per_second_sum", link, 1_200_000.0 / 1380.0),
        ("rank_latency_microseconds_sum", link, 20.0),
        ("transfer_latency_microseconds_sum", r#"dest_rank="1",channel="3"}"#, 20.0),
    ] {
        series.assert(&[&format!("nccl_profiler_{name}{{"), labels], value);
    }
    mosaics_series(Regression::All).assert(&["rank_latency_microseconds_sum", link], 30.0);
}

#[test]
fn mosaics_panels_of_sends_find_those_of_a_large_communicator() {
    let mut rank = Rank::new(MetricSettings { mosaic: Some(Regression::All), ..MetricSettings::default() });
    let info = rank.joins(1, "", 8, 8);
    rank.exchange(info, &[2], &[], MIB, 100);
    rank.agent.exited(rank.process);
    rank.scrape().assert(&["nccl_profiler_p2p_bytes_sum", r#"comm_type="P2P""#], MIB as f64);
}

#[test]
fn mosaics_series_fold_past_their_cap_and_lose_no_byte() {
    let mut rank =
        Rank::new(MetricSettings { mosaic: Some(Regression::Fastest), ..MetricSettings::default() });
    let origin = rank.joins(1, "", 4096, 512);
    let mut states = Vec::new();
    for (peer, channel) in (1..4096).flat_map(|peer| [(peer, 0), (peer, 1)]) {
        let connection =
            Connection { origin, route: Route { peer, channel, sends: true, point_to_point: true } };
        rank.hears(Record::Chunk(Chunk {
            connection,
            ordinal: 0,
            bytes: 1,
            began: 0,
            ended: 9,
            was_held: false,
        }));
        states.push(has_sent(connection, 1));
    }
    rank.agent.connections(rank.process, states);
    rank.rests(20);
    let series = rank.scrape();
    series.assert(&["nccl_profiler_rank_bytes_total"], 2.0 * 4095.0);
    assert!(series.0.len() < 1200, "{}", series.0.len());
}

#[test]
fn a_rank_that_hangs_counts_as_waiting_before_its_operation_ends_and_only_once() {
    let mut rank = Rank::new(MetricSettings::default());
    let member = rank.joins(7, "", 4, 1);
    rank.collective(member, Function::AllReduce, MIB, 1000);
    rank.rests(1);
    let operation = rank.begins(member, Function::AllReduce);
    let (algorithm, protocol) = (Algorithm::Ring, Protocol::Simple);
    rank.hears(Record::Collective { operation, bytes: MIB, algorithm, protocol });
    let at = rank.micros * 1000;
    rank.hears(Record::KernelStarted { operation, at, gpu_nanos: at as u64 });
    (0..29).for_each(|_| rank.rests(1));
    assert_eq!(rank.scrape().sum(&["ncclscope_wait_seconds_total"]).round(), 30.0);

    let at = rank.micros * 1000;
    rank.hears(Record::KernelStopped { operation, at, gpu_nanos: at as u64 });
    assert_eq!(rank.scrape().sum(&["ncclscope_wait_seconds_total"]).round(), 30.0);
}
