//! Feeds an agent from a folder of journals, and removes each once its process has ended and it is read.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use ncclscope_journal::{FILE_SUFFIX, NoJournalReason, Reader, SWITCH_FILE, is_abandoned, monotonic_nanos};
use ncclscope_protocol::observation::{EncodedInspection, InspectionRequest};
use ncclscope_protocol::{BlindSpot, Reply, Request};
use tracing::warn;

use crate::agent::Agent;
use crate::journal::Journal;
use crate::metrics::MetricSettings;
use crate::nics::Scan;
use crate::operations::Span;
use crate::{segment_file, switch};

/// How often to call [`Folder::read`]. A journal holds ten times this of the busiest rank.
pub const READ_EVERY: Duration = Duration::from_millis(50);
/// More are left until some have ended.
const MAX_JOURNALS: usize = 256;
/// At one time. Each is a process in the job's container.
const MAX_INSPECTIONS: usize = 16;

/// A folder of journals, and the agent that reads them.
pub struct Folder {
    path: PathBuf,
    agent: Agent,
    journals: BTreeMap<PathBuf, Journal>,
    /// Files that were complained of once, or could not be removed.
    ignored: BTreeSet<PathBuf>,
    scan: Option<JoinHandle<Scan>>,
    is_switched_off: bool,
    has_existed: bool,
}

impl Folder {
    /// The folder need not exist yet.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let instance = SystemTime::UNIX_EPOCH.elapsed().map_or(1, |time| time.as_millis() as u32);
        let agent = Agent::new(instance.into());
        Self {
            path: path.into(),
            agent,
            journals: BTreeMap::new(),
            ignored: BTreeSet::new(),
            scan: None,
            is_switched_off: false,
            has_existed: false,
        }
    }

    /// Says what its metrics are to include. Call it before anything is read.
    pub fn configure_metrics(&mut self, settings: MetricSettings) {
        self.agent.configure_metrics(settings);
    }

    /// What has been read so far.
    pub fn agent(&self) -> &Agent {
        &self.agent
    }

    /// See [`Agent::take_spans`].
    pub fn take_spans(&mut self) -> Vec<Span> {
        self.agent.take_spans()
    }

    /// Reads all that is new. A journal that cannot be read costs its data and nothing else.
    pub fn read(&mut self) {
        self.agent.advance(monotonic_nanos());
        self.discover();
        if let Some(segment) = segment_file::next(&self.path, self.agent.segment(), Timestamp::now()) {
            self.agent.begin_segment(segment);
        }

        let is_over = |path: &PathBuf, journal: &mut Journal| {
            !journal.follow(&mut self.agent, path, self.is_switched_off)
        };
        for (path, _) in self.journals.extract_if(.., is_over) {
            if fs::remove_file(&path).is_err() {
                self.ignored.insert(path);
            }
        }
        self.scan_sysfs();
    }

    /// Reads, and brings the running totals up to date too.
    pub fn read_with_totals(&mut self) {
        self.read();
        self.journals.values_mut().for_each(|journal| journal.read_totals(&mut self.agent));
    }

    /// Reads, and answers the collector.
    pub fn answer(&mut self, request: &Request) -> Reply {
        let asked_at = monotonic_nanos();
        if let Some(is_off) = request.is_off.filter(|&is_off| is_off != self.is_switched_off) {
            switch::turn(&self.path, is_off);
        }
        self.read_with_totals();
        let reply = self.agent.answer(request);
        // The request may name an instant that comes before the next read.
        self.journals.values_mut().for_each(|journal| journal.schedule_windows(&self.agent));
        let inspections = request.inspect.as_ref().map(|it| self.inspect(it)).unwrap_or_default();
        Reply { asked_at, answered_at: monotonic_nanos(), inspections, ..reply }
    }

    fn inspect(
        &mut self,
        &InspectionRequest { id, ref ranks }: &InspectionRequest,
    ) -> Vec<EncodedInspection> {
        let answer = |&rank| {
            let process = self.agent.process_of(rank)?;
            let bytes = self.journals.values_mut().find(|journal| journal.id == process)?.inspect(id)?;
            Some(EncodedInspection { id, rank, bytes })
        };
        ranks.iter().take(MAX_INSPECTIONS).filter_map(answer).collect()
    }

    fn discover(&mut self) {
        let entries = fs::read_dir(&self.path);
        if self.has_existed && entries.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            self.agent.note_blind_spot(BlindSpot::FolderRemoved);
        }
        self.has_existed |= entries.is_ok();
        let entries = entries.into_iter().flatten().flatten();
        let paths: BTreeSet<_> = entries.map(|entry| entry.path()).take(16 * MAX_JOURNALS).collect();
        self.ignored.retain(|path| paths.contains(path));
        self.is_switched_off = paths.contains(&self.path.join(SWITCH_FILE));
        if self.is_switched_off {
            self.agent.note_blind_spot(BlindSpot::SwitchedOff);
        }
        for path in paths {
            let is_journal = path.as_os_str().as_encoded_bytes().ends_with(FILE_SUFFIX.as_bytes());
            if let Some(reason) = NoJournalReason::of(&path) {
                self.agent.note_blind_spot(match reason {
                    NoJournalReason::NcclTooOld => BlindSpot::NcclTooOld,
                    NoJournalReason::NoJournal => BlindSpot::NoJournal,
                });
            } else if is_journal && !self.ignored.contains(&path) {
                self.open(path);
            } else if is_abandoned(&path) {
                // Nobody will ever read it, and it fills the volume like any other.
                let _ = fs::remove_file(&path);
            }
        }
    }

    fn open(&mut self, path: PathBuf) {
        if self.journals.len() >= MAX_JOURNALS || self.journals.contains_key(&path) {
            return;
        }
        match Reader::open(&path) {
            Ok(reader) => {
                let journal = Journal::new(&path, reader, &mut self.agent);
                self.journals.insert(path, journal);
            }
            Err(error) => {
                warn!("ignoring {path:?}: {error}");
                self.agent.note_blind_spot(BlindSpot::UnreadableJournal);
                self.ignored.insert(path);
            }
        }
    }

    /// On a thread of its own, since journals overflow sooner than a faulty NIC may answer.
    fn scan_sysfs(&mut self) {
        if let Some(Ok(scan)) = self.scan.take_if(|thread| thread.is_finished()).map(JoinHandle::join) {
            self.agent.finish_scan(scan);
        }
        if self.scan.is_none()
            && let Some(mut scan) = self.agent.begin_scan()
        {
            let read = move || {
                scan.read(&PathBuf::from("/sys"));
                scan
            };
            self.scan = thread::Builder::new().name("sysfs".into()).spawn(read).ok();
        }
    }
}
