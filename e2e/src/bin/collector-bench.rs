//! What the collector of `ncclscope run` costs for a large job. Task 0 is the real program, and every other task is
//! a real agent in this process, with simulated ranks and a TLS connection of its own over loopback.

use std::cell::RefCell;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use futures_util::{StreamExt, TryStreamExt, stream};
use ncclscope_agent::{Agent, ProcessId};
use ncclscope_e2e::free_port;
use ncclscope_protocol::Request;
use ncclscope_protocol::Totals;
use ncclscope_rendezvous::messages::{Member, Order, Progress, Purpose, Response};
use ncclscope_rendezvous::{Meeting, SECRET_VARIABLE, Secret, Stream, receive, send};
use ncclscope_sim::collect::{Entry, Event, Job};
use ncclscope_sim::periodic::{Periodic, Schedule};
use ncclscope_sim::scenario::{Cluster, Transport};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::Value;
use tokio::task::{JoinSet, LocalSet};
use tokio::time::sleep;

const GPUS: usize = 8;
/// One thread makes all the handshakes that a thousand machines would.
const CALLS_AT_ONCE: usize = 16;
const STEP: Duration = Duration::from_millis(500);
const SETTLING: Duration = Duration::from_secs(15);
/// The link turns slow as this begins.
const MEASURED: Duration = Duration::from_secs(30);
const MAX_CORES: f64 = 1.0;
const MAX_MEGABYTES: f64 = 512.0;

/// Measures the collector of `ncclscope run`, and fails if it takes over a core or 512 MB, or misses a slow link.
#[derive(Parser)]
struct Arguments {
    /// The binary
    ncclscope: PathBuf,
    /// Nodes of 8 ranks
    #[arg(long, default_value_t = 1024)]
    nodes: usize,
}

struct World {
    job: Periodic,
    began: Instant,
    has_ended: bool,
    entries: Vec<Entry>,
    /// Each node's, with its processes.
    agents: Vec<(Agent, Vec<ProcessId>)>,
}

impl World {
    fn now(&self) -> i64 {
        self.began.elapsed().as_nanos() as i64
    }

    fn advance(&mut self) {
        self.job.run_until(self.now(), &mut self.entries);
        for Entry { pod, process, event } in self.entries.drain(..) {
            let (agent, processes) = &mut self.agents[pod];
            match event {
                Event::Started(facts) => processes.push(agent.started(facts)),
                Event::Wrote(record) => agent.record(processes[process], record),
                Event::Exited => agent.exited(processes[process]),
            }
        }
    }

    fn answer(&mut self, node: usize, request: &Request) -> (Response, Vec<u8>) {
        let (now, (agent, processes)) = (self.now(), &mut self.agents[node]);
        agent.advance(now);
        if let Some(mut scan) = agent.begin_scan() {
            self.job.scan(node, &mut scan);
            agent.finish_scan(scan);
        }
        for (process, &id) in processes.iter().enumerate() {
            agent.connections(id, self.job.connections(node, process));
        }
        let totals = Totals {
            operations: agent.totals().operations,
            running_ranks: processes.len(),
            ..Totals::default()
        };
        let progress = Progress { totals, status: self.has_ended.then_some(0), ..Progress::default() };
        (Response::Reply(now, now, progress), agent.answer(request).encode())
    }
}

async fn call(meeting: &Meeting, node: usize, tasks: usize) -> Result<Box<dyn Stream>> {
    let (number, of) = (node as u32 + 1, tasks as u32);
    let member =
        Member { number, of, instance: "only".into(), node: format!("node{node}"), ..Member::default() };
    for _ in 0..100 {
        match meeting.call(|_| Ok(Purpose::Run(member.clone()))).await {
            Ok(stream) => return Ok(stream),
            Err(_) => sleep(STEP).await,
        }
    }
    meeting.call(|_| Ok(Purpose::Run(member))).await
}

async fn answer(world: Rc<RefCell<World>>, node: usize, mut stream: Box<dyn Stream>) -> Result<()> {
    loop {
        let (response, body) = match receive(&mut stream).await? {
            (Order::Ask { .. }, request) => world.borrow_mut().answer(node, &Request::decode(&request)?),
            (Order::Ping, _) => (Response::Clock(world.borrow().now()), Vec::new()),
            _ => continue,
        };
        send(&mut stream, &response, &body).await?;
    }
}

/// The CPU seconds and the peak megabytes of the collector of this `run`.
fn usage(run: u32) -> Result<(f64, f64)> {
    let read = |pid: &str, file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let threads = fs::read_dir(format!("/proc/{run}/task"))?.flatten();
    let children: String =
        threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok()).collect();
    let pid = children
        .split(' ')
        .find(|pid| read(pid, "comm") == "collector\n")
        .context("there is no collector")?;
    let ticks: f64 =
        read(pid, "stat").split(' ').skip(13).take(2).filter_map(|it| it.parse::<f64>().ok()).sum();
    let peak = read(pid, "status")
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok());
    Ok((ticks / 100.0, peak.map(|kibibytes: f64| kibibytes * 1024.0 / 1e6).context("it has no VmHWM")?))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    LocalSet::new().run_until(measure(Arguments::parse())).await
}

async fn measure(Arguments { ncclscope, nodes }: Arguments) -> Result<()> {
    let (folder, address, secret) =
        (tempfile::tempdir()?, format!("127.0.0.1:{}", free_port()?), Secret::generate());
    let (report, secret) = (folder.path().join("report.json"), secret.derive("bench"));
    let mut run = Command::new(ncclscope);
    run.args([
        "run",
        "--nodes",
        &(nodes + 1).to_string(),
        "--node-rank=0",
        "--rendezvous",
        &address,
        "--report",
    ]);
    let mut run = run.arg(&report).arg("cat").env(SECRET_VARIABLE, &secret).stdin(Stdio::piped()).spawn()?;
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;

    let job = Periodic::new(Schedule {
        cluster: Cluster::new(nodes, GPUS, (Transport::InfiniBand, 400.0)),
        period: STEP.as_nanos() as i64,
        chunks: 32,
        operations_per_communicator: 1 << 20,
        slow_from: Some(SETTLING.as_nanos() as i64),
    });
    let agents = (0..nodes).map(|_| (Agent::new(1), Vec::new())).collect();
    let meeting =
        Meeting::At(address.parse().map_err(anyhow::Error::msg)?, Secret::given(&|_| Some(secret.clone()))?);
    let calls = stream::iter(0..nodes).map(|node| call(&meeting, node, nodes + 1)).buffered(CALLS_AT_ONCE);
    let streams: Vec<_> = calls.try_collect().await?;

    let slow_from = jiff::Timestamp::now() + SETTLING;
    let world = World { job, began: Instant::now(), has_ended: false, entries: Vec::new(), agents };
    let (world, mut tasks) = (Rc::new(RefCell::new(world)), JoinSet::new());
    for (node, stream) in streams.into_iter().enumerate() {
        tasks.spawn_local(answer(world.clone(), node, stream));
    }
    let working = async {
        loop {
            world.borrow_mut().advance();
            sleep(STEP / 2).await;
        }
    };
    let measuring = async {
        sleep(SETTLING).await;
        let (before, _) = usage(run.id())?;
        sleep(MEASURED).await;
        usage(run.id()).map(|(after, megabytes)| ((after - before) / MEASURED.as_secs_f64(), megabytes))
    };
    let (cores, megabytes) = tokio::select! {
        measured = measuring => measured?,
        Some(ended) = tasks.join_next() => return ended?,
        () = working => unreachable!(),
    };
    world.borrow_mut().has_ended = true;
    // The tasks must answer the last round.
    tokio::task::spawn_blocking(move || run.wait()).await??;

    let report: Value = serde_json::from_slice(&fs::read(report)?)?;
    println!(
        "{} ranks on {} nodes: {cores:.2} cores, at most {megabytes:.0} MB",
        report["ranks"], report["nodes"]
    );
    let [finding] = &report["findings"].as_array().context("no findings")?[..] else {
        anyhow::bail!("the slow link was not named, or not alone: {:#}", report["findings"]);
    };
    let named_at: jiff::Timestamp = serde_json::from_value(finding["detectedAt"].clone())?;
    println!("its slow link is named after {:.0} s", named_at.duration_since(slow_from).as_secs_f64());
    ensure!(report["nodes"] == nodes, "not every node was heard");
    ensure!(
        cores <= MAX_CORES && megabytes <= MAX_MEGABYTES,
        "the goal is {MAX_CORES} core and {MAX_MEGABYTES} MB"
    );
    Ok(())
}
