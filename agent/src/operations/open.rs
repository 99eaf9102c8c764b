//! One operation, pieced together from records that come in any order and may be missing.
//!
//! NCCL's kernel events are the best timing there is, except that under CUDA graphs and after a send to
//! oneself they describe some earlier kernel. The network's events tell when that has happened.

use ncclscope_journal::{self as journal, Algorithm, Protocol, Record};
use ncclscope_protocol::Function;

use super::Shape;
use super::done::OperationDetails;
use super::local_ranks::NodeView;

/// A kernel may finish on data whose arrival the proxy has yet to notice.
const ARRIVAL_LAG: i64 = 50_000;
const MAX_PEERS: usize = 16;

#[derive(Default)]
pub(super) struct Open {
    /// Its place in the order in which the rank's operations were first seen. It only breaks ties, because the
    /// journal keeps no order between threads, and PyTorch enqueues gradients on a thread of their own.
    pub(super) number: u64,
    pub(super) first_seen: i64,
    pub(super) last_seen: i64,
    /// Its communicator or process is gone.
    pub(super) is_abandoned: bool,
    /// Nothing will be heard of it but that it was enqueued.
    pub(super) is_untimed: bool,
    /// With other ranks.
    pub(super) exchanges: Vec<PeerBytes>,
    /// The rank's kernels are being reported, so one that is not has not started.
    expects_kernel: bool,
    is_described: bool,
    /// How NCCL chose to run a collective.
    pub(super) plan: Option<(Algorithm, Protocol)>,
    sends_to_itself: bool,
    /// A collective's, or those of all the sends.
    bytes: u64,
    received_bytes: u64,
    sends: u32,
    receives: u32,
    channels: u32,
    chunks_to_send: u32,
    running_kernels: i32,
    pub(super) open_transfers: i32,
    kernel: TimeRange<i64>,
    pub(super) gpu: TimeRange<u64>,
    sending_at: Option<i64>,
    last_arrival: Option<i64>,
    pub(super) last_transfer: Option<i64>,
    /// Only where a rank of the node has found its kernel events missing or stale.
    pub(super) node: Option<NodeView>,
}

/// The bytes that one launch sends to a peer, and receives from it.
pub(super) struct PeerBytes {
    pub(super) peer: u32,
    pub(super) sent: u64,
    pub(super) received: u64,
}

/// The first start and the last stop, over all channels.
#[derive(Clone, Copy, Default)]
pub(super) struct TimeRange<T> {
    pub(super) start: Option<T>,
    pub(super) stop: Option<T>,
}

impl<T: Ord + Copy> TimeRange<T> {
    fn started(&mut self, at: T) {
        self.start = Some(self.start.map_or(at, |start| start.min(at)));
    }

    fn stopped(&mut self, at: T) {
        self.stop = self.stop.max(Some(at));
    }
}

impl Open {
    pub(super) fn new(number: u64, now: i64, expects_kernel: bool) -> Self {
        Self { number, first_seen: now, expects_kernel, ..Self::default() }
    }

    /// As much as is known before NCCL has enqueued it.
    pub(super) fn of_call(bytes: u64, sends: bool) -> Self {
        Self {
            is_described: true,
            bytes,
            received_bytes: bytes,
            receives: u32::from(!sends),
            ..Self::default()
        }
    }

    pub(super) fn record(&mut self, own_rank: u32, record: &Record) {
        match *record {
            Record::Collective { bytes, algorithm, protocol, .. } => {
                (self.is_described, self.plan, self.bytes) = (true, Some((algorithm, protocol)), bytes);
                if self.is_reduced_in_switches() {
                    self.open_transfers = 0;
                }
            }
            Record::Message { bytes, peer, sends, .. } => {
                let (count, total) = if sends {
                    (&mut self.sends, &mut self.bytes)
                } else {
                    (&mut self.receives, &mut self.received_bytes)
                };
                (*count, *total) =
                    (count.saturating_add(u32::from(peer != own_rank)), total.saturating_add(bytes));
                self.is_described = true;
                self.sends_to_itself |= peer == own_rank;
                if peer != own_rank {
                    self.exchange(peer, bytes, sends);
                }
            }
            Record::KernelStarted { at, gpu_nanos, .. } => {
                self.running_kernels = self.running_kernels.saturating_add(1);
                self.channels = self.channels.saturating_add(1);
                self.kernel.started(at);
                self.gpu.started(gpu_nanos);
            }
            Record::KernelStopped { at, gpu_nanos, .. } => {
                self.running_kernels = self.running_kernels.saturating_sub(1);
                self.kernel.stopped(at);
                self.gpu.stopped(gpu_nanos);
            }
            Record::Untimed(_) => self.is_untimed = true,
            Record::TransferOpened { .. } if self.is_reduced_in_switches() => {}
            Record::TransferOpened { chunks_to_send, .. } => {
                self.open_transfers = self.open_transfers.saturating_add(1);
                self.chunks_to_send = self.chunks_to_send.saturating_add(chunks_to_send);
            }
            Record::TransferClosed { at, sends, .. } => {
                self.open_transfers = self.open_transfers.saturating_sub(1);
                self.last_transfer = self.last_transfer.max(Some(at));
                self.last_arrival = self.last_arrival.max((!sends).then_some(at));
            }
            Record::Sending { at, .. } => {
                self.sending_at = Some(self.sending_at.map_or(at, |first| first.min(at)))
            }
            Record::Joined(_)
            | Record::Left(_)
            | Record::ProxyStopped(_)
            | Record::Copies { .. }
            | Record::Chunk(_)
            | Record::ChunksSkipped { .. }
            | Record::Silence(_)
            | Record::Lost(_) => {}
        }
    }

    fn is_reduced_in_switches(&self) -> bool {
        self.plan.is_some_and(|(algorithm, _)| algorithm.is_in_switches())
    }

    fn exchange(&mut self, peer: u32, bytes: u64, sends: bool) {
        let index = self.exchanges.iter().take_while(|exchange| exchange.peer != peer).count();
        if index == self.exchanges.len() && index < MAX_PEERS {
            self.exchanges.push(PeerBytes { peer, sent: 0, received: 0 });
        }
        if let Some(PeerBytes { sent, received, .. }) = self.exchanges.get_mut(index) {
            let total = if sends { sent } else { received };
            *total = total.saturating_add(bytes);
        }
    }

    /// An all-to-all's are everyone, and are not listed.
    pub(super) fn peers(&self, function: Function) -> Vec<u32> {
        self.exchanges.iter().filter(|_| function != Function::AllToAll).map(|it| it.peer).collect()
    }

    pub(super) fn function(&self, recorded: journal::Function, shape: Shape) -> Function {
        match recorded {
            journal::Function::AllReduce => Function::AllReduce,
            journal::Function::AllGather => Function::AllGather,
            journal::Function::ReduceScatter => Function::ReduceScatter,
            journal::Function::Broadcast => Function::Broadcast,
            journal::Function::Reduce => Function::Reduce,
            journal::Function::Other => Function::Other,
            journal::Function::PointToPoint => match (self.sends, self.receives) {
                (_, 0) => Function::Send,
                (0, _) => Function::Recv,
                // A middle stage of a three-stage pipeline looks the same, but all-to-all is the likelier.
                (sends, receives) if sends.min(receives) >= shape.ranks.saturating_sub(1).max(2) => {
                    Function::AllToAll
                }
                _ if shape.ranks == 2 && self.sends_to_itself => Function::AllToAll,
                _ => Function::SendRecv,
            },
        }
    }

    /// As nccl-tests counts them; `None` if the record that says so was lost.
    pub(super) fn bytes(&self, function: Function, shape: Shape) -> Option<u64> {
        self.is_described.then(|| match function {
            Function::AllGather | Function::ReduceScatter => self.bytes.saturating_mul(shape.ranks.into()),
            Function::Recv => self.received_bytes,
            _ => self.bytes,
        })
    }

    pub(super) fn is_over(&self) -> bool {
        let has_run = self.is_untimed || self.kernel.stop.is_some() || self.last_transfer_of_node().is_some();
        let is_node_busy = self.node.is_some_and(|node| node.is_busy);
        has_run && self.running_kernels <= 0 && self.open_transfers <= 0 && !is_node_busy
    }

    /// Whether it has transfers to go by, and no kernel events that are its own, nor any to come.
    pub(super) fn lacks_kernel(&self) -> bool {
        let has_transfers = self.open_transfers > 0 || self.last_transfer.is_some();
        has_transfers && !self.has_true_kernel() && (self.has_stirred() || !self.expects_kernel)
    }

    fn last_transfer_of_node(&self) -> Option<i64> {
        self.last_transfer.max(self.node.and_then(|node| node.last_transfer))
    }

    /// Whether its kernel events are its own, as far as the network can tell.
    pub(super) fn has_true_kernel(&self) -> bool {
        let Some(stop) = self.kernel.stop.filter(|_| self.running_kernels <= 0) else {
            return self.kernel.start.is_some();
        };
        let is_before_its_data =
            self.open_transfers > 0 && self.sending_at.is_none() && self.last_transfer.is_none();
        let is_too_early =
            self.sending_at.max(self.last_arrival).is_some_and(|data| data > stop + ARRIVAL_LAG);
        self.kernel.start.is_some() && !is_before_its_data && !is_too_early && self.node.is_none()
    }

    /// When the rank entered it, if it has. With nothing to send and no kernel, that can only be guessed.
    pub(super) fn began(&self, function: Function) -> Option<i64> {
        if self.has_true_kernel() {
            return self.kernel.start;
        }
        let may_only_receive = matches!(function, Function::Recv | Function::Broadcast | Function::Reduce);
        let has_transfers = self.open_transfers > 0 || self.last_transfer.is_some();
        let is_held_back = self.expects_kernel && !self.has_stirred();
        let guess = self.last_transfer.map_or(self.first_seen, |last| last.min(self.first_seen));
        self.sending_at.or((may_only_receive && has_transfers && !is_held_back).then_some(guess))
    }

    /// Whether `began` is when the rank entered, and not when data first reached it through other ranks.
    pub(super) fn has_exact_start(&self, function: Function, shape: Shape) -> bool {
        let is_ring = matches!(self.plan, Some((Algorithm::Ring, _)));
        let is_chain = matches!(function, Function::Broadcast | Function::Reduce);
        let is_whole_node = shape.nodes == shape.ranks || (self.node.is_some() && !is_chain);
        let sends_at_once = function.is_point_to_point() || (is_ring && is_whole_node);
        self.has_true_kernel() || (sends_at_once && self.sending_at.is_some())
    }

    /// The latest end that is known.
    pub(super) fn ended(&self) -> Option<i64> {
        if self.has_true_kernel() { self.kernel.stop } else { self.last_transfer_of_node() }
    }

    pub(super) fn span(&self, function: Function) -> Option<(i64, i64)> {
        self.began(function).zip(self.ended()).filter(|(began, ended)| began <= ended)
    }

    /// Whether its end may be among the records that were lost then.
    pub(super) fn may_have_ended(&self, lost_at: Option<i64>) -> bool {
        lost_at.is_some_and(|at| self.last_seen <= at && self.first_seen < at)
    }

    pub(super) fn details(&self, communicator: u64) -> OperationDetails {
        let count = |with_others: u32| with_others.saturating_add(self.sends_to_itself.into());
        OperationDetails {
            communicator,
            ended: self.ended(),
            last_transfer: self.last_transfer,
            channels: self.channels,
            chunks_sent: self.chunks_to_send,
            sent: (count(self.sends), self.bytes),
            received: (count(self.receives), self.received_bytes),
            receiver: self.exchanges.iter().find(|exchange| exchange.sent > 0).map(|exchange| exchange.peer),
        }
    }

    pub(super) fn has_kernel_events(&self) -> bool {
        self.kernel.start.is_some()
    }

    /// Whether it has done anything that could be timed.
    pub(super) fn has_stirred(&self) -> bool {
        self.has_kernel_events() || self.last_transfer_of_node().is_some()
    }
}
