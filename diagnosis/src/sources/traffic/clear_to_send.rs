//! Whether the job's network makes a send wait for its receiver, by the evidence of chunks seen at both ends.

use ncclscope_protocol::timing::LARGE_CHUNK_BYTES;

use super::join::Traffic;

/// Evidence that the job's network takes sends before their receives are posted. If it does, a sender's
/// own timing includes waiting for late receivers, and must not be used however sender-timed it looks.
#[derive(Default)]
pub(super) struct ClearToSend {
    large_chunks: u64,
    sent_before_posted: u64,
    completed_before_posted: u64,
}

impl ClearToSend {
    pub(super) fn is_disproved(&self) -> bool {
        self.is_proof(self.sent_before_posted)
    }

    /// Whether sends even complete without their receiver, as into a socket's buffer.
    pub(super) fn is_buffered(&self) -> bool {
        self.is_proof(self.completed_before_posted)
    }

    /// A thread descheduled between posting and saying so gives the odd false proof.
    fn is_proof(&self, chunks: u64) -> bool {
        chunks >= 16 && chunks * 50 >= self.large_chunks
    }

    pub(super) fn weigh(&mut self, traffic: &Traffic) {
        for passage in traffic.passages.iter().filter(|passage| passage.bytes >= LARGE_CHUNK_BYTES) {
            if let Some(((taken, completed), (posted, _))) = passage.sent.zip(passage.received) {
                self.large_chunks += 1;
                self.sent_before_posted += u64::from(taken + traffic.uncertainty < posted);
                self.completed_before_posted += u64::from(completed + traffic.uncertainty < posted);
            }
        }
    }
}
