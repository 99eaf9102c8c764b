//! One process's journal, and what else can be learnt of that process from outside.

use std::fs::{self, OpenOptions};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use ncclscope_journal::{INSPECTION_EXTENSION, Omission, Reader};
use ncclscope_protocol::BlindSpot;
use ncclscope_protocol::inspection::MAX_INSPECTION_BYTES;
use tracing::warn;

use crate::agent::{Agent, ProcessId};
use crate::silences::MIN_SILENCE;

pub(crate) struct Journal {
    pub(crate) id: ProcessId,
    pub(crate) reader: Reader,
    /// In our own PID namespace. A sidecar has none.
    pid: Option<u32>,
    inspection_path: PathBuf,
    /// The id of the latest request, and its answer.
    inspection: (u64, Option<Vec<u8>>),
}

impl Journal {
    pub(crate) fn new(path: &Path, reader: Reader, agent: &mut Agent) -> Self {
        let (id, pid) = (agent.started(reader.process().clone()), reader.writers_pid());
        let _ = reader.ask_for_silences(MIN_SILENCE);
        Self {
            id,
            reader,
            pid,
            inspection_path: path.with_extension(INSPECTION_EXTENSION),
            inspection: (0, None),
        }
    }

    /// Reads what is new, and says whether there may be more to come.
    pub(crate) fn follow(&mut self, agent: &mut Agent, path: &Path, is_switched_off: bool) -> bool {
        let Self { id, ref mut reader, pid, .. } = *self;
        // Asked first, so that whatever it wrote before it ended is read below.
        let is_alive = reader.writer_is_alive();
        let status = pid.filter(|_| !is_alive).and_then(failure_of);
        let blind_spot = match reader.drain(|record| agent.record(id, record)) {
            Err(error) => {
                warn!("giving up on {path:?}: {error}");
                Some(BlindSpot::UnreadableJournal)
            }
            Ok(()) if reader.panics() > 0 => Some(BlindSpot::PluginFailed),
            Ok(()) if reader.vitals().omits(Omission::MaskOverridden) => Some(BlindSpot::MaskOverridden),
            Ok(()) => (is_switched_off || reader.is_switched_off()).then_some(BlindSpot::SwitchedOff),
        };
        if let Some(blind_spot) = blind_spot {
            // Nobody reads on, so the job need not pay for recording.
            if let Err(error) = reader.switch_off() {
                warn!("cannot tell process {} to stop recording: {error}", reader.process().pid);
            }
            agent.note_blind_spot(blind_spot);
            agent.lost_sight_of(id);
            return false;
        }
        agent.vitals(id, reader.vitals());
        if is_alive {
            self.schedule_windows(agent);
        } else {
            self.read_totals(agent);
            status.into_iter().for_each(|status| agent.exit_status(id, status));
            agent.exited(id);
            let _ = fs::remove_file(&self.inspection_path);
        }
        is_alive
    }

    pub(crate) fn read_totals(&mut self, agent: &mut Agent) {
        let Self { id, ref mut reader, .. } = *self;
        agent.calls(id, &reader.calls());
        // Read first, so that none of them is newer than the carriers.
        let states = reader.connections();
        if agent.has_several_gpus(id) {
            reader.carriers().into_iter().for_each(|carriers| agent.carriers(id, carriers));
        }
        states.into_iter().for_each(|states| agent.connections(id, states));
    }

    /// A plugin that cannot be told writes every chunk.
    pub(crate) fn schedule_windows(&mut self, agent: &Agent) {
        let (starts, records) = agent.sampling_schedule(self.id);
        let _ = self.reader.schedule_windows(&starts, records);
    }

    /// Starts an inspection if the request is new, and returns what it found once that is there.
    pub(crate) fn inspect(&mut self, request: u64) -> Option<Vec<u8>> {
        if self.inspection.0 != request {
            self.inspection = (request, None);
            let _ = fs::remove_file(&self.inspection_path);
            self.reader.ask_for_inspection().ok()?;
        } else if self.inspection.1.is_none() {
            let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
            let file = OpenOptions::new().read(true).custom_flags(flags).open(&self.inspection_path).ok()?;
            let _ = file.take(MAX_INSPECTION_BYTES as u64).read_to_end(self.inspection.1.insert(Vec::new()));
            let _ = fs::remove_file(&self.inspection_path);
        }
        self.inspection.1.clone()
    }
}

/// The kernel tells it until the parent has reaped the process. It tells 0 to whoever may not know.
fn failure_of(pid: u32) -> Option<ExitStatus> {
    const EXIT_CODE_AFTER_NAME: usize = 49;
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let raw = String::from_utf8_lossy(&stat)
        .rsplit_once(") ")?
        .1
        .split_whitespace()
        .nth(EXIT_CODE_AFTER_NAME)?
        .parse()
        .ok();
    raw.filter(|&raw| raw != 0).map(ExitStatus::from_raw)
}
