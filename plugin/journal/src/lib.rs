//! The journal: one memory-mapped file per process, which the plugin writes and the agent reads.
//!
//! It has two halves. A ring holds what happened and overwrites its oldest records. Tables hold
//! what is true now (communicators, connections, chunks in flight, running totals), so they stay
//! right when the reader falls behind. The writer never waits for the reader.

mod clock;
mod folder;
mod ids;
mod layout;
mod owner;
mod read;
mod record;
#[cfg(test)]
mod tests;
mod write;

pub use clock::{Clock, monotonic_nanos};
pub use folder::{
    FILE_SUFFIX, INSPECTION_EXTENSION, NOT_ALLOWED_STATUS, NoJournalReason, SWITCH_FILE, is_abandoned,
};
pub use ids::{
    Algorithm, ConnectionSlot, Context, CopyFunction, Function, Member, OperationId, Protocol, Route,
};
pub use owner::{OwnerLock, has_lost_its_owner};
pub use read::{OpenError, Reader};
pub use record::{
    CallState, Chunk, Communicator, Connection, ConnectionState, Gpu, Omission, Operation, Process, Record,
    Silence, Vitals,
};
pub use write::{Pages, Writer};
