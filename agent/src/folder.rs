//! Feeds an agent from a folder of journals, and removes each once its process has ended and it is read.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ncclscope_journal::{FILE_SUFFIX, Reader, monotonic_nanos};
use ncclscope_model::{Reply, Request};
use tracing::warn;

use crate::SECOND;
use crate::agent::{Agent, ProcessId};
use crate::nics::Devices;

/// How often to call [`Folder::read`]. A journal holds ten times this of the busiest rank.
pub const READ_EVERY: Duration = Duration::from_millis(50);
const DESCRIBE_EVERY: i64 = 10 * SECOND;
/// More are left until some have ended.
const MOST_JOURNALS: usize = 256;

/// A folder of journals, and the agent that reads them.
pub struct Folder {
    path: PathBuf,
    agent: Agent,
    journals: BTreeMap<PathBuf, (ProcessId, Reader)>,
    /// Files that were complained of once, or could not be removed.
    ignored: BTreeSet<PathBuf>,
    described_at: Option<i64>,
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
            described_at: None,
        }
    }

    /// What has been read so far.
    pub fn agent(&self) -> &Agent {
        &self.agent
    }

    /// Reads all that is new. A journal that cannot be read costs its data and nothing else.
    pub fn read(&mut self) {
        let now = monotonic_nanos();
        self.agent.advance(now);
        let journals_before = self.journals.len();
        self.discover();
        let has_news = self.journals.len() > journals_before;

        let agent = &mut self.agent;
        for (path, _) in self.journals.extract_if(.., |path, (id, reader)| !follow(agent, path, *id, reader))
        {
            if fs::remove_file(&path).is_err() {
                self.ignored.insert(path);
            }
        }
        if has_news {
            // Its first communicator may be a moment away.
            self.described_at = Some(now - DESCRIBE_EVERY + SECOND / 4);
        } else if self.described_at.is_some_and(|at| now - at > DESCRIBE_EVERY) {
            self.described_at = Some(now);
            self.describe_hardware();
        }
    }

    /// Reads, and brings the running totals up to date too.
    pub fn read_with_totals(&mut self) {
        self.read();
        for (id, reader) in self.journals.values() {
            reader.connections().into_iter().for_each(|states| self.agent.connections(*id, states));
        }
    }

    /// Reads, and answers the collector.
    pub fn answer(&mut self, request: &Request) -> Reply {
        let asked_at = monotonic_nanos();
        self.read_with_totals();
        let reply = self.agent.answer(request);
        Reply { asked_at, answered_at: monotonic_nanos(), ..reply }
    }

    fn discover(&mut self) {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        let is_journal =
            |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes().ends_with(FILE_SUFFIX.as_bytes());
        let paths: BTreeSet<_> =
            entries.filter(is_journal).map(|entry| entry.path()).take(16 * MOST_JOURNALS).collect();
        self.ignored.retain(|path| paths.contains(path));
        for path in paths {
            if self.journals.len() >= MOST_JOURNALS
                || self.journals.contains_key(&path)
                || self.ignored.contains(&path)
            {
                continue;
            }
            match Reader::open(&path) {
                Ok(reader) => {
                    let id = self.agent.started(reader.process().clone());
                    self.journals.insert(path, (id, reader));
                }
                Err(error) => {
                    warn!("ignoring {path:?}: {error}");
                    self.ignored.insert(path);
                }
            }
        }
    }

    fn describe_hardware(&mut self) {
        let devices = Devices::read(Path::new("/sys"));
        self.agent.describe_hardware(|_, hardware| {
            hardware.nics = match &hardware.gpu {
                _ if !hardware.uses_rdma => devices.that_are_up(),
                Some(gpu) => devices.nearest(gpu),
                None => Vec::new(),
            };
        });
    }
}

/// Reads one journal, and says whether there may be more to come.
fn follow(agent: &mut Agent, path: &Path, id: ProcessId, reader: &mut Reader) -> bool {
    // Asked first, so that whatever it wrote before it ended is read below.
    let is_alive = reader.writer_is_alive();
    let panics_before = reader.panics();
    let outcome = reader.drain(|record| agent.record(id, record));
    if let Err(error) = &outcome {
        warn!("giving up on {path:?}: {error}");
    }
    if reader.panics() > panics_before {
        warn!(
            "the plugin in process {} failed and has stopped recording; the job goes on",
            reader.process().pid
        );
    }
    if outcome.is_err() || reader.panics() > 0 {
        agent.lost_sight_of(id);
        return false;
    }
    if !is_alive {
        reader.connections().into_iter().for_each(|states| agent.connections(id, states));
        agent.exited(id);
    }
    is_alive
}
