//! Eight ranks that saturate their NICs, through real journals in real time: what their agent costs, and whether it
//! loses records or verdicts. Two nodes have four each. Rank 2's link drops to half its rate part way through.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, process, thread};

use cpu_time::ThreadTime;
use jiff::Timestamp;
use ncclscope_agent::{Folder, MetricSettings, READ_EVERY, Regression};
use ncclscope_diagnosis::{AgentIdentity, COLLECT_EVERY, Diagnosis, Settings};
use ncclscope_journal::{
    Algorithm, Clock, ConnectionSlot, Context, Function, OperationId, Process, Protocol, Route, Writer,
    monotonic_nanos,
};
use ncclscope_protocol::Reply;
use ncclscope_sim::{Nanos, SECOND, seconds};

const RANKS_PER_NODE: u32 = 4;
const RANKS: u32 = 2 * RANKS_PER_NODE;
const GIGABITS: u64 = 800;
const CHUNK_BYTES: u64 = 128 << 10;
const CHUNK_NANOS: Nanos = (CHUNK_BYTES * 8 / GIGABITS) as Nanos;
const CHANNELS: usize = 4;
/// On each channel.
const CHUNKS_IN_FLIGHT: u64 = 8;
/// Each way.
const CHUNKS_OF_AN_OPERATION: u64 = 1024;
const SLOW_RANK: u32 = 2;
const SLOW_FROM: Nanos = 10 * SECOND;
const DURATION: Nanos = 30 * SECOND;
/// The agent's default limit.
const MAX_CORES: f64 = 0.2;

pub(crate) fn run() -> bool {
    println!("| Mosaic's metrics | Chunks a second, a rank | Lost records | Cores | Findings |");
    println!("| --- | --- | --- | --- | --- |");
    [None, Some(Regression::Fastest)].map(measure) == [true; 2]
}

fn measure(mosaic: Option<Regression>) -> bool {
    let root = PathBuf::from(format!("/dev/shm/ncclscope-saturated-{}", process::id()));
    let began = monotonic_nanos() + 2 * SECOND;
    let mut nodes = [0, 1].map(|node| {
        let path = root.join(node.to_string());
        fs::create_dir_all(&path).expect("/dev/shm takes a folder");
        let mut writer = Command::new(env::current_exe().expect("it has a path"));
        writer.arg("saturate").arg(&path).args([node.to_string(), began.to_string()]);
        let mut folder = Folder::new(path);
        folder.configure_metrics(MetricSettings { mosaic, ..MetricSettings::default() });
        let identity = AgentIdentity { id: node.to_string(), pod: None, node: Some(format!("node{node}")) };
        (identity, folder, writer.spawn().expect("it can start itself"))
    });
    let (mut diagnosis, mut cpu) = (Diagnosis::new(Settings::default()), Duration::ZERO);
    let (mut asked_at, mut named_at, mut lost) = (0, None, [0; 2]);
    while monotonic_nanos() < began + DURATION {
        thread::sleep(READ_EVERY);
        let is_round = monotonic_nanos() - asked_at >= COLLECT_EVERY.as_nanos() as Nanos;
        for ((identity, folder, _), lost) in nodes.iter_mut().zip(&mut lost) {
            let request = is_round.then(|| diagnosis.request(identity));
            let (sent, stopwatch) = (Timestamp::now(), ThreadTime::now());
            folder.read();
            let reply = request.map(|request| folder.answer(&request).encode());
            cpu += stopwatch.elapsed();
            if let Some(reply) = reply.map(|bytes| Reply::decode(&bytes).expect("an agent's own reply")) {
                *lost = reply.totals.lost_records;
                diagnosis.absorb(identity, sent, Timestamp::now(), reply);
            }
        }
        if is_round {
            asked_at = monotonic_nanos();
            diagnosis.conclude(Timestamp::now());
            named_at = named_at.or((!diagnosis.findings().is_empty()).then_some(asked_at));
        }
    }
    let have_kept_up = nodes.map(|(.., mut writer)| writer.wait().is_ok_and(|status| status.success()));
    let _ = fs::remove_dir_all(root);
    assert_eq!(have_kept_up, [true; 2], "the ranks fell behind: run it on an idle machine");

    let (findings, lost, cores) =
        (diagnosis.findings(), lost[0] + lost[1], cpu.as_secs_f64() / seconds(DURATION));
    let after = named_at.map_or(f64::NAN, |at| seconds(at - began - SLOW_FROM));
    let messages = Vec::from_iter(findings.iter().map(|it| &*it.message)).join(" ");
    let rate = 2 * SECOND / CHUNK_NANOS;
    println!("| {} | {rate} | {lost} | {cores:.3} | After {after:.1} s: {messages} |", mosaic.is_some());
    let senders =
        Vec::from_iter(findings.iter().map(|it| it.location.places().next().and_then(|place| place.rank)));
    lost == 0 && cores <= MAX_CORES && after > 0.0 && senders == [Some(SLOW_RANK)]
}

/// One node's ranks. Each event is written a moment after the time that it bears. Says whether it kept up.
pub(crate) fn write(folder: &Path, node: u32, began: Nanos) -> bool {
    let ranks = (node * RANKS_PER_NODE..).take(RANKS_PER_NODE as usize);
    let mut ranks = Vec::from_iter(ranks.map(|rank| Rank::new(folder, rank, began)));
    let mut now = began;
    while now < began + DURATION + SECOND / 2 {
        thread::sleep(Duration::from_millis(1));
        let lag = monotonic_nanos() - now;
        if lag > SECOND {
            return false;
        }
        now += lag.max(0);
        ranks.iter_mut().for_each(|rank| rank.run_until(now));
    }
    true
}

struct Rank {
    journal: Writer,
    context: Context,
    operation: OperationId,
    /// It sends on the first, and receives on the second.
    streams: [Stream; 2],
}

struct Stream {
    slots: [ConnectionSlot; CHANNELS],
    finished: u64,
    /// When the latest chunk ended.
    time: Nanos,
    slow_from: Nanos,
}

impl Rank {
    fn new(folder: &Path, rank: u32, began: Nanos) -> Self {
        let node = format!("node{}", rank / RANKS_PER_NODE);
        let process =
            Process { pid: rank + 1, node, job_rank: Some(rank), uses_rdma: true, ..Process::default() };
        let journal =
            Writer::create(Some(folder), &process, Clock::Monotonic).expect("there is room for a journal");
        let (context, peer) = (journal.join(1, b"", (rank, RANKS), 2, None), (rank + RANKS_PER_NODE) % RANKS);
        let streams = [(true, rank), (false, peer)].map(|(sends, sender)| {
            let route = |channel| Route { peer, channel: channel as u8, sends, point_to_point: false };
            let slots =
                std::array::from_fn(|it| journal.connection(context, route(it)).expect("there is room"));
            let slow_from = if sender == SLOW_RANK { began + SLOW_FROM } else { Nanos::MAX };
            Stream { slots, finished: 0, time: began, slow_from }
        });
        Self { journal, context, operation: OperationId::NONE, streams }
    }

    fn run_until(&mut self, now: Nanos) {
        loop {
            let sends = self.streams[0].time <= self.streams[1].time;
            let stream = &mut self.streams[usize::from(!sends)];
            let time =
                stream.time + if stream.time < stream.slow_from { CHUNK_NANOS } else { 2 * CHUNK_NANOS };
            if time > now {
                return;
            }
            let (journal, number, at) = (&self.journal, stream.finished, time as u64);
            let (slot, chunk) =
                (stream.slots[number as usize % CHANNELS], number / CHANNELS as u64 % CHUNKS_IN_FLIGHT);
            (stream.time, stream.finished) = (time, number + 1);
            journal.chunk_ended(slot, chunk, if sends { 0 } else { CHUNK_BYTES }, at);
            if !sends {
                journal.receive_began(slot, chunk, at);
                continue;
            }
            // Offered twice, as a send is that waits for the receiver.
            _ = [(); 2].map(|()| journal.chunk_offered(slot, || 0));
            journal.send_began(slot, chunk, CHUNK_BYTES, at);
            if number.is_multiple_of(CHUNKS_OF_AN_OPERATION) {
                self.next_operation(at);
            }
        }
    }

    /// With a kernel and two transfers on each channel.
    fn next_operation(&mut self, at: u64) {
        let (journal, last) = (&self.journal, self.operation);
        let (bytes, method) = (CHUNKS_OF_AN_OPERATION * CHUNK_BYTES, (Algorithm::NvlsTree, Protocol::Simple));
        let next = journal.collective(self.context, (Function::AllReduce, 0), bytes, method, true);
        self.operation = next.expect("it has joined");
        for _ in 0..CHANNELS {
            if last != OperationId::NONE {
                [true, false].into_iter().for_each(|sends| journal.transfer_closed(last, at, sends));
                journal.kernel_stopped(last, at, at);
            }
            [CHUNKS_OF_AN_OPERATION as u32 / CHANNELS as u32, 0]
                .into_iter()
                .for_each(|it| journal.transfer_opened(self.operation, it));
            journal.kernel_started(self.operation, at, at);
        }
        journal.sending(self.operation, || at);
    }
}
