//! Payload through NCCL.
//!
//! A call into NCCL or CUDA can block for ever, and cannot be interrupted. So each end makes them in a worker
//! process, one for each measurement, and keeps its deadline by killing that.

#[allow(unsafe_code)]
mod ffi;
mod libraries;
mod worker;

use std::os::fd::OwnedFd;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{io, thread};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};
pub use worker::work;

use crate::channel::{Channel, ChannelError, Deadline};
use crate::protocol::Request;
use crate::sweep::{RoundTrip, Streamed, Wire};
use crate::{Cause, Failure, Gpu, Measurement, Plan, Prober, SECRET_VARIABLE, host};

/// A stream's messages, which are large enough to fill a 400 Gbit/s link.
const MESSAGE_BYTES: u64 = 64 << 20;
const MAX_STREAM_BYTES: u64 = 1 << 46;

/// What a worker is told to do. The caller's is rank 0.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum WorkerTask {
    /// The reply is a list of `Gpu`.
    List,
    /// Takes a GPU, and two buffers on it. The reply is the `Gpu`.
    Open {
        gpu: u32,
        buffer_bytes: u64,
    },
    /// The reply is an id for both to join.
    Invite,
    /// The reply is whether NCCL has an RDMA device open.
    Join {
        id: Vec<u8>,
        rank: u8,
    },
    /// The reply is an `Exchanged`.
    RoundTrip(RoundTrip),
    Leave,
}

#[derive(Serialize, Deserialize)]
struct Exchanged {
    took: Duration,
    is_intact: bool,
}

/// A worker process, which is killed when this is dropped.
pub(crate) struct Worker {
    process: Option<Child>,
    channel: Channel,
}

impl Worker {
    fn start(prober: &Prober, limit: &Deadline) -> Result<Self, Failure> {
        let cannot =
            |error| Failure::new(Cause::NoNccl, format!("cannot start a process for NCCL: {error}."));
        let (program, arguments) =
            prober.worker.split_first().ok_or_else(|| cannot(io::ErrorKind::NotFound.into()))?;
        let (ours, theirs) = Socket::pair(Domain::UNIX, Type::STREAM, None).map_err(cannot)?;
        let channel = Channel::new(ours, limit.clone()).map_err(cannot)?;
        let mut command = Command::new(program);
        // NCCL logs to standard output, which is for results.
        command.args(arguments).stdin(OwnedFd::from(theirs)).stdout(io::stderr());
        // A job's settings for where ranks meet, and for calls that return early, would override ours.
        command.env_remove(SECRET_VARIABLE).env_remove("NCCL_COMM_ID").env_remove("NCCL_COMM_BLOCKING");
        command.envs(prober.interface.iter().map(|name| ("NCCL_SOCKET_IFNAME", format!("={name}"))));
        Ok(Self { process: Some(command.spawn().map_err(cannot)?), channel })
    }

    fn tell(&self, task: &WorkerTask) -> Result<(), ChannelError> {
        self.channel.send(task).map_err(as_workers)
    }

    fn reply<T: DeserializeOwned>(&self) -> Result<T, ChannelError> {
        self.channel.reply().map_err(as_workers)
    }
}

fn as_workers(fault: ChannelError) -> ChannelError {
    match fault {
        ChannelError::Failed(failure) => failure.of(&format!("on {}", host::name())).into(),
        ChannelError::Closed | ChannelError::Garbled => {
            let message = format!("NCCL's process on {} crashed. Run it with NCCL_DEBUG=INFO.", host::name());
            Failure::new(Cause::Nccl, message).into()
        }
        other => other,
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let Some(mut process) = self.process.take() else { return };
        let _ = process.kill();
        // A process that is stuck in the GPU's driver takes its time to die.
        let _ = thread::Builder::new().spawn(move || process.wait());
    }
}

/// This host's GPUs, if NCCL can use them.
pub(crate) fn gpus(prober: &Prober, limit: &Deadline) -> Result<Vec<Gpu>, Failure> {
    let worker = Worker::start(prober, limit)?;
    worker.tell(&WorkerTask::List).and_then(|()| worker.reply()).map_err(|fault| match fault {
        ChannelError::Failed(failure) => failure,
        _ => Failure::new(Cause::NoNccl, "CUDA did not start in time."),
    })
}

/// The listener's half: passes a task to the connection's worker, and its reply back.
pub(crate) fn relay(
    prober: &Prober,
    caller: &Channel,
    task: &WorkerTask,
    worker: &mut Option<Worker>,
) -> Result<(), ChannelError> {
    let mut pass_on = || {
        let worker = match worker {
            Some(worker) => worker,
            None => worker.insert(Worker::start(prober, &caller.limit)?),
        };
        worker.tell(task)?;
        worker.reply::<serde_json::Value>()
    };
    match pass_on() {
        Ok(reply) => caller.send(&Ok::<_, Failure>(reply)),
        Err(ChannelError::Failed(failure)) => caller.send(&Err::<(), _>(failure)),
        Err(fault) => Err(fault),
    }
}

/// The caller's half.
pub(crate) struct Nccl<'a> {
    plan: &'a Plan,
    near: Worker,
    far: Channel,
}

impl<'a> Nccl<'a> {
    /// Makes a communicator of two, and notes what it runs on.
    pub(crate) fn start(
        prober: &Prober,
        plan: &'a Plan,
        far: Channel,
        found: &mut Measurement,
    ) -> Result<Self, ChannelError> {
        let nccl = Self { plan, near: Worker::start(prober, &far.limit)?, far };
        let buffer_bytes = plan.max_bytes.max(MESSAGE_BYTES);
        let patience = || nccl.far.limit.left().saturating_sub(plan.patience());
        let open = [plan.gpu, plan.peer_gpu].map(|gpu| WorkerTask::Open { gpu, buffer_bytes });
        let gpus: [Gpu; 2] = nccl.both(open, patience()).map_err(|fault| match fault {
            ChannelError::Silent => Failure::new(Cause::NoNccl, "CUDA did not start in time.").into(),
            other => other,
        })?;
        // NCCL would only say "invalid usage".
        if gpus[0] == gpus[1] && found.near.is_same_host(&found.far) {
            let message =
                "both ends are one GPU of the same host. Listen on another host, or choose another GPU.";
            return Err(Failure::new(Cause::SameHost, message).into());
        }
        nccl.near.tell(&WorkerTask::Invite)?;
        let id: Vec<u8> = nccl.near.reply()?;
        let uses_rdma: [bool; 2] =
            nccl.both([0, 1].map(|rank| WorkerTask::Join { id: id.clone(), rank }), patience())?;
        [found.near.gpu, found.far.gpu] = gpus.map(Some);
        found.uses_rdma = uses_rdma == [true; 2];
        Ok(nccl)
    }

    /// Lets both ends free what they hold. The figures stand whatever comes of it.
    pub(crate) fn finish(self) {
        let _ = self.both::<()>([WorkerTask::Leave, WorkerTask::Leave], Duration::from_secs(3));
    }

    /// When one end fails the other waits for ever, so it listens to both.
    fn both<T: DeserializeOwned>(
        &self,
        [near, far]: [WorkerTask; 2],
        patience: Duration,
    ) -> Result<[T; 2], ChannelError> {
        self.far.call(Request::Nccl(far))?;
        self.near.tell(&near)?;
        let (began, mut near, mut far) = (Instant::now(), None, None);
        while !self.far.limit.is_over() {
            if near.is_none() && self.near.channel.has_spoken() {
                near = Some(self.near.reply()?);
            }
            if far.is_none() && self.far.has_spoken() {
                far = Some(self.far.reply()?);
            }
            match (near, far) {
                (Some(near), Some(far)) => return Ok([near, far]),
                _ if began.elapsed() > patience => return Err(ChannelError::Silent),
                so_far => (near, far) = so_far,
            }
        }
        Err(ChannelError::OutOfTime)
    }
}

impl Wire for Nccl<'_> {
    fn exchange(&mut self, exchange: RoundTrip, expected: Duration) -> Result<Duration, ChannelError> {
        let tasks = [WorkerTask::RoundTrip(exchange), WorkerTask::RoundTrip(exchange)];
        let [near, far]: [Exchanged; 2] = self.both(tasks, self.plan.patience() + expected * 2)?;
        if near.is_intact && far.is_intact {
            Ok(near.took)
        } else {
            Err(ChannelError::Corrupted { backward: far.is_intact })
        }
    }

    /// Both ends must know beforehand how much will be sent, so the amount grows until it takes long enough.
    fn stream(&mut self, backward: bool) -> Result<Streamed, ChannelError> {
        let (goal, mut bytes, mut expected) = (self.plan.stream_for, 256 << 10, Duration::ZERO);
        loop {
            let took = self.exchange(RoundTrip::one_way(bytes, backward), expected)?;
            if took >= goal / 2 || bytes >= MAX_STREAM_BYTES {
                return Ok(Streamed {
                    bits_per_second: bytes as f64 * 8.0 / took.as_secs_f64(),
                    is_cpu_bound: false,
                });
            }
            let growth = goal.div_duration_f64(took).min(16.0);
            (bytes, expected) =
                (((bytes as f64 * growth) as u64).next_multiple_of(4096), took.mul_f64(growth));
        }
    }
}
