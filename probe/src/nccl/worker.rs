//! The process that calls NCCL. Its standard input is a socket, over which tasks come and replies go.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use serde_json::{Value, json};

use super::ffi::{self, Device, Libraries, PairCommunicator};
use super::{Exchanged, WorkerTask};
use crate::channel::{Channel, Deadline, TICK, is_closed};
use crate::pattern::Pattern;
use crate::sweep::RoundTrip;
use crate::{Cause, Failure, words};

/// How much of a buffer is in the host's memory at a time.
const COPY_BYTES: usize = 4 << 20;

/// Does as the process that started this one says, and ends with it. It returns only if there is no such process.
pub fn work() -> io::Error {
    let socket = io::stdin().as_fd().try_clone_to_owned();
    let channel = match socket.and_then(|socket| Channel::new(socket.into(), Deadline::new(Duration::MAX))) {
        Ok(channel) => channel,
        Err(error) => return error,
    };
    // A parent that was itself killed cannot kill us.
    let parent = channel.socket.clone();
    thread::spawn(move || {
        while !is_closed(&parent) {
            thread::sleep(TICK);
        }
        ffi::exit_at_once()
    });
    let mut state = State::default();
    while channel.receive().and_then(|task| channel.send(&state.perform(task))).is_ok() {}
    ffi::exit_at_once()
}

#[derive(Default)]
struct State {
    /// Until it joins.
    device: Option<Device>,
    pair: Option<PairCommunicator>,
}

impl State {
    fn perform(&mut self, task: WorkerTask) -> Result<Value, Failure> {
        let out_of_turn = || Failure::new(Cause::Protocol, "NCCL was given a task out of turn.");
        Ok(match task {
            WorkerTask::List => json!(Libraries::load()?.gpus()?),
            WorkerTask::Open { gpu, buffer_bytes } => {
                let libraries = Libraries::load()?;
                let gpus = libraries.gpus()?;
                let chosen = gpus.get(gpu as usize).ok_or_else(|| {
                    let there = words::count(gpus.len(), "GPU");
                    let message = format!("there is no GPU {gpu}: CUDA sees {there}, counted from 0.");
                    Failure::new(Cause::NoNccl, message)
                })?;
                fill(self.device.insert(libraries.open(gpu, buffer_bytes.max(1) as usize)?))?;
                json!(chosen)
            }
            WorkerTask::Invite => json!(self.device.as_ref().ok_or_else(out_of_turn)?.invite()?),
            WorkerTask::Join { id, rank } => {
                let pair = self.pair.insert(self.device.take().ok_or_else(out_of_turn)?.join(&id, rank)?);
                // NCCL connects on first use.
                run(pair, RoundTrip::one_way(1, false))?;
                json!(has_rdma_open())
            }
            WorkerTask::RoundTrip(exchange) => {
                json!(timed(self.pair.as_ref().ok_or_else(out_of_turn)?, exchange)?)
            }
            WorkerTask::Leave => json!(self.pair.take().ok_or_else(out_of_turn)?.leave()?),
        })
    }
}

/// NCCL keeps open the devices whose ports it can use, and prefers them unless it is told not to.
fn has_rdma_open() -> bool {
    let descriptors = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let mut files = descriptors.filter_map(|descriptor| fs::read_link(descriptor.path()).ok());
    let is_told_not_to = env::var("NCCL_NET").is_ok_and(|net| net.eq_ignore_ascii_case("socket"));
    !is_told_not_to && files.any(|file| file.starts_with("/dev/infiniband"))
}

fn fill(device: &Device) -> Result<(), Failure> {
    let (mut pattern, mut offset) = (Pattern::starting_at(0), 0);
    while offset < device.buffer_bytes() {
        let bytes = pattern.next(device.buffer_bytes() - offset);
        device.write_outgoing(offset, bytes)?;
        offset += bytes.len();
    }
    Ok(())
}

/// Every message lands in one buffer, so it is the last that is verified.
fn timed(pair: &PairCommunicator, exchange: RoundTrip) -> Result<Exchanged, Failure> {
    let arriving = if pair.leads() { exchange.back } else { exchange.out };
    let arriving = pair.device.buffer_bytes().min(arriving as usize);
    pair.device.clear_incoming(arriving)?;
    // The clock starts once the peer is known to be ready.
    run(pair, RoundTrip::one_way(1, false))?;
    let began = Instant::now();
    run(pair, exchange)?;
    let took = began.elapsed();

    let (mut pattern, mut copy, mut is_intact) =
        (Pattern::starting_at(0), vec![0; arriving.min(COPY_BYTES)], true);
    for offset in (0..arriving).step_by(COPY_BYTES) {
        let copy = &mut copy[..COPY_BYTES.min(arriving - offset)];
        pair.device.read_incoming(offset, copy)?;
        is_intact &= pattern.goes_on_with(copy);
    }
    Ok(Exchanged { took, is_intact })
}

/// What does not fit the buffer goes as several messages.
fn run(pair: &PairCommunicator, RoundTrip { out, back, trips }: RoundTrip) -> Result<(), Failure> {
    let most = pair.device.buffer_bytes();
    let transfer = |bytes: u64, sends: bool| {
        let mut sizes = (0..bytes).step_by(most).map(|done| most.min((bytes - done) as usize));
        sizes.try_for_each(|size| if sends { pair.send(size) } else { pair.receive(size) })
    };
    for _ in 0..trips {
        transfer(out, pair.leads())?;
        transfer(back, !pair.leads())?;
    }
    pair.wait()
}
