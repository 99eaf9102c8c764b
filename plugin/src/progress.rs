//! What the states and stops of events leave in the journal. These are most of the callbacks, and all come
//! on the thread that moves the job's data. A handle says all that they need, so they take no recorder.

use ncclscope_journal::{OperationId, Pages};

use crate::event::state;
use crate::handle::{Handle, kind};

/// Counts an offer of a send, and says whether it is the first of its transfer, and so needs a time.
#[inline(always)]
pub(crate) fn is_first_offer(journal: &Pages, chunk: Handle, now: impl FnOnce() -> u64) -> bool {
    chunk.kind() == kind::SEND_CHUNK
        && !journal.chunk_is_held(chunk.connection())
        && journal.chunk_offered(chunk.connection(), now)
        && chunk.is_first_chunk()
}

/// `argument` is read only for states that have one. Of a transfer's offers, pass only the first.
#[inline(always)]
pub(crate) fn state(
    journal: &Pages,
    handle: Handle,
    state: i32,
    argument: impl FnOnce() -> u64,
    now: impl FnOnce() -> u64,
) {
    let (slot, chunk) = (handle.connection(), handle.chunk_number());
    match (state, handle.kind()) {
        (state::SEND_OFFERED, _) if handle.operation() != OperationId::NONE => {
            journal.sending(handle.operation(), now);
        }
        (state::SEND_OFFERED, _) => {
            if let Some(operation) = handle.carried_operation() {
                journal.carrying(slot, operation, now());
            }
        }
        (state::SEND_TAKEN, kind::SEND_CHUNK) => journal.send_began(slot, chunk, argument(), now()),
        (state::RECEIVE_POSTED, kind::RECEIVE_CHUNK) => journal.receive_began(slot, chunk, now()),
        (state::RECEIVE_ARRIVED, kind::RECEIVE_CHUNK) => {
            let bytes = journal.received_bytes(slot, handle.is_first_chunk(), argument());
            journal.chunk_ended(slot, chunk, bytes, now());
        }
        (state::SEND_COMPLETED, _) => journal.chunk_ended(slot, chunk, 0, now()),
        (state::KERNEL_STOPPED, kind::KERNEL) => {
            journal.kernel_stopped(handle.operation(), now(), argument())
        }
        (state::GROUP_ENDED, _) => journal.group_ended(handle.operation()),
        (state::TRANSFER_ENDED, _) if handle.operation() != OperationId::NONE => {
            // A transfer ends with its last chunk, whose time we already have.
            let last_chunk = handle.is_transfer().then(|| journal.last_chunk_end(slot));
            let at = last_chunk.flatten().unwrap_or_else(now);
            journal.transfer_closed(handle.operation(), at, handle.kind() == kind::SENDING);
        }
        _ => {}
    }
}
