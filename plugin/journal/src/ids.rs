//! Integers that carry their own meaning. NCCL holds them in place of pointers, and under PXN hands
//! them to other processes, so any value must be safe to receive.

use crate::Operation;
use crate::layout::{connection, member, scatter};

/// One rank of one communicator, named alike in every process of the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Member {
    /// A hash of NCCL's communicator id.
    pub communicator: u64,
    /// The rank within that communicator.
    pub rank: u32,
}

/// What NCCL keeps for a communicator: a [`Member`], and its slot in the journal of the process that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Context(pub u64);

const SLOT_BITS: u32 = member::COUNT.ilog2();
const RANK_BITS: u32 = 18;

impl Context {
    /// Records nothing, and is not null.
    pub const INERT: Self = Self(1);
    /// How many a process can have at one time.
    pub const SLOTS: usize = member::COUNT;
    pub(crate) const MAX_RANKS: u32 = 1 << RANK_BITS;

    pub(crate) fn new(communicator_id: u64, rank: u32, slot: usize) -> Self {
        let hash = (scatter(communicator_id) >> (SLOT_BITS + RANK_BITS)).max(1);
        Self((hash << RANK_BITS | u64::from(rank)) << SLOT_BITS | slot as u64)
    }

    /// Its place among its process's contexts.
    #[inline(always)]
    pub fn slot(self) -> usize {
        self.0 as usize % member::COUNT
    }

    /// Whose it is.
    #[inline(always)]
    pub fn member(self) -> Member {
        Member {
            communicator: self.0 >> (SLOT_BITS + RANK_BITS),
            rank: (self.0 >> SLOT_BITS) as u32 % Self::MAX_RANKS,
        }
    }
}

/// Declares an enum that is stored as a small number, with its last variant standing for unknown numbers.
macro_rules! coded {
    ($(#[$doc:meta])* $name:ident { $($variant:ident),+ ; $other:ident }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[allow(missing_docs)]
        pub enum $name { $($variant,)+ $other }

        impl $name {
            /// The reverse of `as u64`.
            #[inline(always)]
            pub fn from_code(code: u64) -> Self {
                [$(Self::$variant),+].get(code as usize).copied().unwrap_or(Self::$other)
            }
        }
    };
}

coded! {
    /// What an operation does. All the sends and receives of one launch are one `PointToPoint`.
    Function { PointToPoint, AllReduce, AllGather, ReduceScatter, Broadcast, Reduce; Other }
}
coded! {
    /// What a collective does that the GPU's copy engines carry out, with no kernel.
    CopyFunction { AllGather, AllToAll, Gather, Scatter; Other }
}
coded! {
    /// How NCCL routes a collective.
    Algorithm { Ring, Tree, CollnetDirect, CollnetChain, Nvls, NvlsTree, Pat; Unknown }
}

impl Algorithm {
    /// Whether switches do the reducing, as with SHARP. NCCL opens transfers for that, and never closes them.
    #[inline(always)]
    pub fn is_in_switches(self) -> bool {
        matches!(self, Self::CollnetDirect | Self::CollnetChain | Self::Nvls)
    }
}

coded! {
    /// How NCCL frames a collective's data.
    Protocol { Simple, Ll, Ll128; Unknown }
}

/// An operation within its process: its member's slot and generation, its function and its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OperationId(u64);

const GENERATION_BITS: u32 = 5;
const FUNCTION_BITS: u32 = 3;
const SEQUENCE_BITS: u32 = 24;

impl OperationId {
    /// How many low bits [`Self::bits`] uses.
    pub const BITS: u32 = SLOT_BITS + GENERATION_BITS + FUNCTION_BITS + SEQUENCE_BITS;
    /// Belongs to another process, or to nothing that we know. Generations start at 1.
    pub const NONE: Self = Self(0);
    pub(crate) const GENERATIONS: u64 = 1 << GENERATION_BITS;

    #[inline(always)]
    pub(crate) fn new(slot: usize, generation: u64, function: Function, sequence: u64) -> Self {
        let head = (sequence % (1 << SEQUENCE_BITS)) << FUNCTION_BITS | function as u64;
        Self((head << GENERATION_BITS | (generation % Self::GENERATIONS)) << SLOT_BITS | slot as u64)
    }

    /// Ignores all but the low [`Self::BITS`].
    #[inline(always)]
    pub fn from_bits(bits: u64) -> Self {
        Self(bits % (1 << Self::BITS))
    }

    /// For packing into a handle.
    #[inline(always)]
    pub fn bits(self) -> u64 {
        self.0
    }

    /// Also true to its name for an operation of another process.
    #[inline(always)]
    pub fn is_point_to_point(self) -> bool {
        self.function_code() == Function::PointToPoint as usize
    }

    #[inline(always)]
    pub(crate) fn function_code(self) -> usize {
        (self.0 >> (SLOT_BITS + GENERATION_BITS)) as usize % (1 << FUNCTION_BITS)
    }

    #[inline(always)]
    pub(crate) fn slot(self) -> usize {
        self.0 as usize % member::COUNT
    }

    pub(crate) fn of(self, member: Member) -> Operation {
        Operation {
            member,
            function: Function::from_code(self.function_code() as u64),
            sequence: self.sequence(),
        }
    }

    pub(crate) fn generation(self) -> u64 {
        (self.0 >> SLOT_BITS) % Self::GENERATIONS
    }

    /// Its number within its communicator and function, which wraps at 2²⁴.
    pub fn sequence(self) -> u32 {
        (self.0 >> (SLOT_BITS + GENERATION_BITS + FUNCTION_BITS)) as u32
    }
}

/// Where a connection leads from its origin. Its chunks match those of the other end one to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    /// The other end's rank in the origin's communicator.
    pub peer: u32,
    /// NCCL's channel.
    pub channel: u8,
    /// Whether the origin sends or receives.
    pub sends: bool,
    /// Point-to-point traffic has connections apart from collectives'.
    pub point_to_point: bool,
}

impl Route {
    #[inline(always)]
    pub(crate) fn bits(self) -> u32 {
        let flags = u32::from(self.sends) << 1 | u32::from(self.point_to_point);
        ((self.peer % Context::MAX_RANKS) << 8 | u32::from(self.channel)) << 2 | flags
    }

    pub(crate) fn from_bits(bits: u32) -> Self {
        Self {
            peer: bits >> 10,
            channel: (bits >> 2) as u8,
            sends: bits & 2 != 0,
            point_to_point: bits & 1 != 0,
        }
    }
}

/// A connection's place in the journal's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectionSlot(u16);

impl ConnectionSlot {
    /// How many low bits [`Self::bits`] uses.
    pub const BITS: u32 = connection::COUNT.ilog2();

    /// Ignores all but the low [`Self::BITS`].
    #[inline(always)]
    pub fn from_bits(bits: u64) -> Self {
        Self((bits % connection::COUNT as u64) as u16)
    }

    /// For packing into a handle.
    #[inline(always)]
    pub fn bits(self) -> u64 {
        u64::from(self.0)
    }

    #[inline(always)]
    pub(crate) fn first_word(self) -> usize {
        connection::START + usize::from(self.0) % connection::COUNT * connection::WORDS
    }
}
