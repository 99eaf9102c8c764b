//! Records of operations. Each names its operation in full, so it makes sense even if earlier ones were lost.

use super::Pages;
use super::members::first_word;
use crate::layout::{kind, member};
use crate::{Algorithm, Context, CopyFunction, Function, OperationId, Protocol};

impl Pages {
    /// Numbers a launch, whose sends and receives make one operation.
    #[inline(always)]
    pub fn launch(&self, context: Context) -> Option<OperationId> {
        let groups = first_word(context.slot()) + member::GROUPS;
        self.owns(context).then(|| {
            let before = self.get(groups);
            self.set(groups, before & !0xffff_ffff | before.wrapping_add(1) & 0xffff_ffff);
            self.operation(context, Function::PointToPoint, before)
        })
    }

    /// Records that a collective was enqueued. Without kernel events NCCL gives every replay of a CUDA
    /// graph the same number, so the numbering is carried on here as NCCL would have with them.
    #[inline(always)]
    pub fn collective(
        &self,
        context: Context,
        (function, sequence): (Function, u64),
        bytes: u64,
        (algorithm, protocol): (Algorithm, Protocol),
        is_timed: bool,
    ) -> Option<OperationId> {
        self.owns(context).then(|| {
            let next = first_word(context.slot()) + member::NEXT_SEQUENCE + function as usize;
            let sequence = sequence.max(self.get(next));
            self.set(next, sequence.wrapping_add(1));
            let operation = self.operation(context, function, sequence);
            let method = (algorithm as u64) << 8 | protocol as u64;
            self.append(kind::COLLECTIVE, [operation.bits(), bytes, method | timing(is_timed)]);
            operation
        })
    }

    /// Records that a collective was given to the copy engines. It takes no number from the kernels' collectives.
    #[inline(always)]
    pub fn copies(&self, context: Context, function: CopyFunction, bytes: u64) {
        if self.owns(context) {
            let member = self.operation(context, Function::Other, 0);
            self.append(kind::COPIES, [member.bits(), bytes, function as u64]);
        }
    }

    /// Records that a send or a receive was enqueued in a launch.
    #[inline(always)]
    pub fn message(&self, launch: OperationId, bytes: u64, peer: u32, sends: bool, is_timed: bool) {
        let route = u64::from(peer) << 1 | u64::from(sends);
        self.append(kind::MESSAGE, [launch.bits(), bytes, route | timing(is_timed)]);
    }

    /// Records that one channel of an operation's kernel started.
    #[inline(always)]
    pub fn kernel_started(&self, operation: OperationId, now: u64, gpu_nanos: u64) {
        self.append(kind::KERNEL_STARTED, [operation.bits(), now, gpu_nanos]);
    }

    /// Records that one channel of an operation's kernel stopped.
    #[inline(always)]
    pub fn kernel_stopped(&self, operation: OperationId, now: u64, gpu_nanos: u64) {
        self.append(kind::KERNEL_STOPPED, [operation.bits(), now, gpu_nanos]);
    }

    /// Records that the proxy was given one connection's share of an operation.
    #[inline(always)]
    pub fn transfer_opened(&self, operation: OperationId, chunks_to_send: u32) {
        self.append(kind::TRANSFER_OPENED, [operation.bits(), chunks_to_send.into(), 0]);
    }

    /// Records that the proxy finished such a share.
    #[inline(always)]
    pub fn transfer_closed(&self, operation: OperationId, at: u64, sends: bool) {
        self.append(kind::TRANSFER_CLOSED, [operation.bits(), at, sends.into()]);
    }

    /// Records that an operation has data to send. Only its first channel to say so reads the clock.
    #[inline(always)]
    pub fn sending(&self, operation: OperationId, now: impl FnOnce() -> u64) {
        let latest = first_word(operation.slot()) + member::SENDING + operation.function_code();
        if self.get(latest) != operation.bits() {
            self.set(latest, operation.bits());
            self.append(kind::SENDING, [operation.bits(), now(), 0]);
        }
    }

    #[inline(always)]
    pub(super) fn operation(&self, context: Context, function: Function, sequence: u64) -> OperationId {
        let generation = self.get(first_word(context.slot()) + member::GENERATION);
        OperationId::new(context.slot(), generation, function, sequence)
    }
}

#[inline(always)]
fn timing(is_timed: bool) -> u64 {
    if is_timed { 0 } else { kind::UNTIMED }
}
