//! The state of one connection, as its two proxies and the network hold it.

use std::collections::VecDeque;

use ncclscope_agent::MIN_SILENCE;
use ncclscope_journal::{Chunk, Connection, ConnectionState, Operation, Record, Silence};

use crate::{NEVER, Nanos};

/// A wire's two ends, and the chunks between them. Each count is of the chunks that have got that far.
pub(super) struct Pipe {
    pub sender: End,
    pub receiver: End,
    pub parcels: VecDeque<ChunkInFlight>,
    pub forgotten: u64,
    pub filled: u64,
    pub buffered: u64,
    pub departed: u64,
    pub landed: u64,
    pub consumed: u64,
    pub freed: u64,
    /// Since when the network has declined the next send.
    pub held_since: Option<Nanos>,
    pub in_send_buffer: u32,
    /// When the next chunk to arrive will have been read from its socket, once that is known.
    pub read_at: Option<Nanos>,
    pub posted_at: [Nanos; 8],
}

pub(super) struct End {
    pub connection: Connection,
    /// The rank whose proxy drives it.
    pub proxy: usize,
    /// The lane that is at work on it.
    pub lane: Option<usize>,
    pub transfers: VecDeque<Transfer>,
    pub promised: u64,
    pub begun: u64,
    pub finished: u64,
    pub bytes: u64,
    pub last_end: Nanos,
}

/// One operation's chunks on a connection.
pub(super) struct Transfer {
    pub operation: Operation,
    /// Under PXN the operation is another process's.
    pub is_own: bool,
    pub first: u64,
    pub end: u64,
    pub depth: u64,
}

pub(super) struct ChunkInFlight {
    pub bytes: u32,
    pub held_since: Option<Nanos>,
    pub ready_at: Nanos,
    pub taken_at: Nanos,
    pub completes_at: Nanos,
    pub arrives_at: Nanos,
    pub consumed_at: Nanos,
}

impl End {
    pub(super) fn new(connection: Connection, proxy: usize) -> Self {
        let transfers = VecDeque::new();
        Self {
            connection,
            proxy,
            lane: None,
            transfers,
            promised: 0,
            begun: 0,
            finished: 0,
            bytes: 0,
            last_end: 0,
        }
    }

    pub(super) fn open(&mut self, (operation, is_own): (Operation, bool), chunks: u64, depth: u64) {
        self.transfers.push_back(Transfer {
            operation,
            is_own,
            first: self.promised,
            end: self.promised + chunks,
            depth,
        });
        self.promised += chunks;
    }

    pub(super) fn finish(
        &mut self,
        bytes: u32,
        began: Nanos,
        ended: Nanos,
        held_since: Option<Nanos>,
    ) -> impl Iterator<Item = Record> + use<> {
        let (connection, ordinal) = (self.connection, self.finished as u32);
        let from = if ordinal == 0 { began } else { self.last_end.max(held_since.unwrap_or(0)) };
        let was_held = held_since.is_some();
        let silence = Silence { connection, ordinal, from, began, until: ended, was_held };
        let silence = (ordinal == 0 || ended - from >= MIN_SILENCE).then_some(Record::Silence(silence));
        (self.finished, self.bytes, self.last_end) =
            (self.finished + 1, self.bytes + u64::from(bytes), ended);
        silence.into_iter().chain([Record::Chunk(Chunk {
            connection,
            ordinal,
            bytes,
            began,
            ended,
            was_held,
        })])
    }

    pub(super) fn close(&mut self, chunks: u64) -> Option<Record> {
        let Transfer { operation, is_own, .. } =
            self.transfers.pop_front_if(|transfer| transfer.end == chunks)?;
        is_own.then_some(Record::TransferClosed {
            operation,
            at: self.last_end,
            sends: self.connection.route.sends,
        })
    }
}

impl Pipe {
    pub(super) fn new(sender: End, receiver: End) -> Self {
        Self {
            sender,
            receiver,
            parcels: VecDeque::new(),
            forgotten: 0,
            filled: 0,
            buffered: 0,
            departed: 0,
            landed: 0,
            consumed: 0,
            freed: 0,
            held_since: None,
            in_send_buffer: 0,
            read_at: None,
            posted_at: [0; 8],
        }
    }

    pub(super) fn fill(&mut self, bytes: u32, ready_at: Nanos) {
        let (taken_at, completes_at, arrives_at, consumed_at) = (NEVER, NEVER, NEVER, NEVER);
        self.parcels.push_back(ChunkInFlight {
            bytes,
            held_since: None,
            ready_at,
            taken_at,
            completes_at,
            arrives_at,
            consumed_at,
        });
        self.filled += 1;
    }

    pub(super) fn consume(&mut self, at: Nanos) {
        self.parcel_mut(self.consumed).consumed_at = at;
        self.consumed += 1;
    }

    /// None until an operation has used it.
    pub(super) fn state(&self, sends: bool) -> Option<ConnectionState> {
        let end = if sends { &self.sender } else { &self.receiver };
        let oldest = match end.finished {
            next if next == end.begun => 0,
            next if sends => self.parcel(next).taken_at,
            next => self.posted_at[next as usize % 8],
        };
        (end.promised > 0).then_some(ConnectionState {
            connection: end.connection,
            begun: end.begun,
            finished: end.finished,
            bytes: end.bytes,
            is_held: sends && self.held_since.is_some(),
            quiet_since: end.last_end.max(oldest),
        })
    }

    pub(super) fn parcel(&self, ordinal: u64) -> &ChunkInFlight {
        &self.parcels[(ordinal - self.forgotten) as usize]
    }

    pub(super) fn parcel_mut(&mut self, ordinal: u64) -> &mut ChunkInFlight {
        &mut self.parcels[(ordinal - self.forgotten) as usize]
    }
}
