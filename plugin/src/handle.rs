//! What NCCL holds for an event in place of a pointer: all that its later callbacks will need.
//! Nothing is allocated for one, so nothing leaks when NCCL never stops it, or stops it twice.

use ncclscope_journal::{ConnectionSlot, OperationId};

/// From the low bits: the kind, a chunk's number, a connection, an operation, whether the chunk is the first,
/// whether the operation is another process's, and a flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Handle(u64);

/// The kinds of handle. A transfer's chunks have the transfer's kind plus `CHUNK`.
pub(crate) mod kind {
    /// Only with an operation, since all zeros is [`super::Handle::NONE`].
    pub(crate) const GROUP: u64 = 0;
    pub(crate) const OPERATION: u64 = 1;
    pub(crate) const KERNEL: u64 = 2;
    /// A transfer that found no room in the table of connections.
    pub(crate) const UNTRACKED: u64 = 3;
    pub(crate) const SENDING: u64 = 4;
    pub(crate) const RECEIVING: u64 = 5;
    pub(crate) const SEND_CHUNK: u64 = SENDING + CHUNK;
    pub(crate) const RECEIVE_CHUNK: u64 = RECEIVING + CHUNK;
    pub(super) const CHUNK: u64 = 2;
}

const CHUNK_SHIFT: u32 = 3;
/// NCCL has at most eight chunks of a transfer open.
const CHUNK_BITS: u32 = 3;
const CONNECTION_SHIFT: u32 = CHUNK_SHIFT + CHUNK_BITS;
const OPERATION_SHIFT: u32 = CONNECTION_SHIFT + ConnectionSlot::BITS;
const FIRST_CHUNK: u64 = 1 << (OPERATION_SHIFT + OperationId::BITS);
const CARRIED: u64 = FIRST_CHUNK << 1;
const FLAG: u64 = CARRIED << 1;

impl Handle {
    /// NCCL reports nothing more of an event that got this.
    pub(crate) const NONE: Self = Self(0);

    #[inline(always)]
    pub(crate) fn new(kind: u64, operation: OperationId) -> Self {
        Self(operation.bits() << OPERATION_SHIFT | kind)
    }

    #[inline(always)]
    pub(crate) fn on(self, connection: ConnectionSlot) -> Self {
        Self(self.0 | connection.bits() << CONNECTION_SHIFT)
    }

    /// Says that its operation is another process's, whose data PXN sends through this one.
    #[inline(always)]
    pub(crate) fn carried(self) -> Self {
        Self(self.0 | CARRIED)
    }

    /// For a group, the flag says that it is captured. For an operation, it says that its kernel events are its own.
    #[inline(always)]
    pub(crate) fn with_flag(self, is_set: bool) -> Self {
        Self(self.0 | if is_set { FLAG } else { 0 })
    }

    #[inline(always)]
    pub(crate) fn has_flag(self) -> bool {
        self.0 & FLAG != 0
    }

    #[inline(always)]
    pub(crate) fn bits(self) -> u64 {
        self.0
    }

    /// The handle of this transfer's chunk; `NONE` if this is no transfer.
    #[inline(always)]
    pub(crate) fn chunk(self, number: u32) -> Self {
        let first = if number == 0 { FIRST_CHUNK } else { 0 };
        let chunk = self.0 | kind::CHUNK | first | (u64::from(number) % (1 << CHUNK_BITS)) << CHUNK_SHIFT;
        if self.is_transfer() { Self(chunk) } else { Self::NONE }
    }

    #[inline(always)]
    pub(crate) fn kind(self) -> u64 {
        self.0 % (1 << CHUNK_SHIFT)
    }

    #[inline(always)]
    pub(crate) fn is_transfer(self) -> bool {
        matches!(self.kind(), kind::SENDING | kind::RECEIVING)
    }

    #[inline(always)]
    pub(crate) fn is_any_transfer(self) -> bool {
        self.is_transfer() || self.kind() == kind::UNTRACKED
    }

    /// `NONE` if it is another process's.
    #[inline(always)]
    pub(crate) fn operation(self) -> OperationId {
        if self.0 & CARRIED == 0 {
            OperationId::from_bits(self.0 >> OPERATION_SHIFT)
        } else {
            OperationId::NONE
        }
    }

    #[inline(always)]
    pub(crate) fn carried_operation(self) -> Option<OperationId> {
        (self.0 & CARRIED != 0).then(|| OperationId::from_bits(self.0 >> OPERATION_SHIFT))
    }

    #[inline(always)]
    pub(crate) fn connection(self) -> ConnectionSlot {
        ConnectionSlot::from_bits(self.0 >> CONNECTION_SHIFT)
    }

    #[inline(always)]
    pub(crate) fn chunk_number(self) -> u64 {
        (self.0 >> CHUNK_SHIFT) % (1 << CHUNK_BITS)
    }

    #[inline(always)]
    pub(crate) fn is_first_chunk(self) -> bool {
        self.0 & FIRST_CHUNK != 0
    }
}
