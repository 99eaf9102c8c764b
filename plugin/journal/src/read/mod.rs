//! The agent's side. A journal is another program's file, so it is read with `pread` (through a
//! mapping, a truncated one would kill the reader) and nothing in it is believed unchecked.

mod connections;
mod file;
mod members;
pub(crate) mod ring;

use std::path::Path;
use std::{fmt, io};

use crate::clock::{Anchor, Conversion};
use crate::layout::{self, header, kind};
use crate::{
    Algorithm, CallState, Clock, Connection, ConnectionState, Context, CopyFunction, Member, OperationId,
    Process, Protocol, Record, Vitals,
};
use connections::ConnectionTable;
use file::{WordFile, text};
use members::Members;
use ring::{RingCursor, Sealed};

/// Why a file cannot be read as a journal.
#[derive(Debug)]
pub enum OpenError {
    /// It could not be opened, or is too short.
    Unreadable(io::Error),
    /// It is some other file.
    NotAJournal,
    /// Another release of the plugin wrote it.
    Version(u64),
}

impl fmt::Display for OpenError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreadable(error) => write!(f, "cannot read it: {error}"),
            Self::NotAJournal => write!(f, "it is not a journal"),
            Self::Version(found) => write!(
                f,
                "it has format {found}, and this agent reads format {}: use an agent as new as the plugin",
                layout::VERSION
            ),
        }
    }
}

impl std::error::Error for OpenError {}

/// Follows one journal. Reading takes nothing away, so a second reader sees all that is still there.
pub struct Reader {
    file: WordFile,
    process: Process,
    clock: Clock,
    anchor: Anchor,
    cursor: RingCursor,
    members: Members,
    connections: ConnectionTable,
    dropped: u64,
    panics: u64,
    is_switched_off: bool,
    vitals: Vitals,
    /// The starts that the plugin was last given, in nanoseconds and in ticks.
    windows: Vec<(i64, u64)>,
}

impl Reader {
    /// Starts at the oldest record that the journal still has.
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        let file = WordFile::open(path).map_err(OpenError::Unreadable)?;
        let words: [u64; header::HCA_LIST + header::HCA_LIST_WORDS] =
            file.array(0).map_err(OpenError::Unreadable)?;
        match (words[header::MAGIC], words[header::VERSION]) {
            (layout::MAGIC, layout::VERSION) => {}
            (layout::MAGIC, other) => return Err(OpenError::Version(other)),
            _ => return Err(OpenError::NotAJournal),
        }
        Ok(Self {
            file,
            process: Process {
                pid: words[header::PID] as u32,
                node: text(&words[header::NODE..][..header::NODE_WORDS]),
                setup: text(&words[header::SETUP..][..header::SETUP_WORDS]),
                verbs_devices: (0..64 * header::VERBS_DEVICES_WORDS as u32)
                    .filter(|number| {
                        words[header::VERBS_DEVICES + *number as usize / 64] >> (number % 64) & 1 == 1
                    })
                    .collect(),
                hca_list: text(&words[header::HCA_LIST..]),
                job_rank: (words[header::JOB_RANK] as u32).checked_sub(1),
                uses_rdma: words[header::USES_RDMA] == 1,
                nccl_version: Some(words[header::NCCL_VERSION] as u32).filter(|&version| version != 0),
            },
            clock: if words[header::COUNTS_CYCLES] == 1 { Clock::Cycles } else { Clock::Monotonic },
            anchor: Anchor { ticks: words[header::ANCHOR_TICKS], nanos: words[header::ANCHOR_NANOS] as i64 },
            cursor: RingCursor::default(),
            members: Members::default(),
            connections: ConnectionTable::default(),
            dropped: 0,
            panics: 0,
            is_switched_off: false,
            vitals: Vitals::default(),
            windows: Vec::new(),
        })
    }

    /// Who writes it.
    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Whether that process still runs. Ask from another process: a lock does not show to its owner.
    pub fn writer_is_alive(&self) -> bool {
        self.file.is_locked()
    }

    /// That process's id in our own PID namespace, if it runs and can be seen from there.
    pub fn writers_pid(&self) -> Option<u32> {
        self.file.lock_holder()
    }

    /// Asks for the process to be inspected, which it looks for once a second.
    pub fn ask_for_inspection(&self) -> io::Result<()> {
        self.file.write(header::INSPECTION, &[crate::monotonic_nanos() as u64])
    }

    /// Each member's latest call into NCCL.
    pub fn calls(&mut self) -> Vec<CallState> {
        self.members.calls(&self.file)
    }

    /// Has the plugin record each connection's silences of this length or more.
    pub fn ask_for_silences(&self, min_nanos: i64) -> io::Result<()> {
        let (time, now) = (Conversion::now(self.clock, self.anchor), crate::monotonic_nanos());
        self.file.write(header::MIN_SILENCE, &[time.ticks(now + min_nanos).wrapping_sub(time.ticks(now))])
    }

    /// Has the plugin write chunks only in windows of so many records each.
    /// The starts are in order. One that was not given in advance would begin a window late, and is left out.
    pub fn schedule_windows(&mut self, starts: &[i64], records: u32) -> io::Result<()> {
        let (time, now) = (Conversion::now(self.clock, self.anchor), crate::monotonic_nanos());
        // The latest that has passed stays, for a writer that has been idle since.
        let passed = self.windows.iter().copied().rfind(|&(nanos, _)| nanos <= now);
        let known = |start| self.windows.iter().copied().find(|&(nanos, _)| nanos == start);
        let coming = starts.iter().filter(|&&start| start > now);
        let coming = coming.map(|&start| known(start).unwrap_or((start, time.ticks(start))));
        let windows = Vec::from_iter(passed.into_iter().chain(coming).take(header::WINDOWS));
        if windows == self.windows {
            return Ok(());
        }
        let mut words: [u64; header::WINDOWS + 1] =
            std::array::from_fn(|it| windows.get(it).map_or(0, |it| it.1));
        words[header::WINDOW_BLOCKS - header::WINDOW_STARTS] =
            u64::from(records) / layout::ring::BLOCK_RECORDS;
        self.windows = windows;
        self.file.write(header::WINDOW_STARTS, &words)
    }

    /// How often the plugin had failed, as of the last drain. It records nothing after that.
    pub fn panics(&self) -> u64 {
        self.panics
    }

    /// As of the last drain.
    pub fn vitals(&self) -> Vitals {
        self.vitals
    }

    /// Tells the plugin to stop recording, which it does at its next launch, and for good.
    pub fn switch_off(&self) -> io::Result<()> {
        self.file.write(header::SWITCHED_OFF, &[1])
    }

    /// Whether any reader had done so, as of the last drain.
    pub fn is_switched_off(&self) -> bool {
        self.is_switched_off
    }

    /// Hands over what was written since the last call.
    pub fn drain(&mut self, mut take: impl FnMut(Record)) -> io::Result<()> {
        let Self { file, cursor, members, connections, .. } = self;
        let words: [u64; header::NODE] = file.array(0)?;
        // A writer whose file was cut short or emptied falls silent, which must not pass for a hang.
        file.array::<1>(layout::WORDS - 1)?;
        if words[header::MAGIC] != layout::MAGIC {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "it has been overwritten"));
        }
        let left = members.refresh(file, words[header::MEMBER_CHANGES], &mut take)?;
        let time = Conversion::now(self.clock, self.anchor);
        let mut lost = words[header::DROPPED].saturating_sub(self.dropped).min(u32::MAX.into());
        (self.dropped, self.panics) = (words[header::DROPPED], words[header::PANICS]);
        self.is_switched_off = words[header::SWITCHED_OFF] != 0;
        self.vitals = Vitals {
            heartbeat: Some(words[header::HEARTBEAT] as i64).filter(|&nanos| nanos > 0),
            exit_status: words[header::EXIT_STATUS].checked_sub(1).map(|status| status as u8),
            last_io: Some(words[header::LAST_IO] as i64).filter(|&nanos| nanos > 0),
            held_up_nanos: words[header::HELD_UP],
            omissions: words[header::OMISSIONS],
        };

        let mut unknown = 0;
        lost += cursor.advance(file, |Sealed { tag, payload }| {
            let record = if tag & 0xff == kind::CHUNK {
                connections.chunk(file, tag >> 8, payload, time).map(Record::Chunk)
            } else if tag & 0xff == kind::SILENCE {
                connections.silence(file, tag >> 8, payload, time).map(Record::Silence)
            } else if tag == kind::CHUNKS_SKIPPED {
                Some(Record::ChunksSkipped { from: time.nanos(payload[1]) })
            } else if tag == kind::CARRYING {
                let operation = OperationId::from_bits(payload[0]).of(Context(payload[2]).member());
                Some(Record::Sending { operation, at: time.nanos(payload[1]) })
            } else {
                let operation = members.operation(file, OperationId::from_bits(payload[0]), &mut take);
                if matches!(tag, kind::COLLECTIVE | kind::MESSAGE) && payload[2] & kind::UNTIMED != 0 {
                    operation.into_iter().for_each(|operation| take(Record::Untimed(operation)));
                }
                operation.and_then(|operation| about(operation, tag, payload, time))
            };
            record.map_or_else(|| unknown += 1, &mut take);
        })?;
        if lost + unknown > 0 {
            take(Record::Lost(lost + unknown));
        }
        left.into_iter().map(Record::Left).for_each(take);
        Ok(())
    }

    /// Every connection that the process has, and those lately closed.
    pub fn connections(&self) -> io::Result<Vec<ConnectionState>> {
        connections::states(&self.file, Conversion::now(self.clock, self.anchor))
    }

    /// The connections that are driven by the proxy thread of another rank than their origin, each with that rank.
    pub fn carriers(&self) -> io::Result<Vec<(Connection, Member)>> {
        connections::carriers(&self.file)
    }
}

/// Whether a file can be opened, and no living process holds it as its journal.
pub(crate) fn is_unlocked(path: &Path) -> bool {
    WordFile::open(path).is_ok_and(|file| !file.is_locked())
}

fn about(operation: crate::Operation, tag: u32, [_, b, c]: [u64; 3], time: Conversion) -> Option<Record> {
    Some(match tag {
        kind::COLLECTIVE => Record::Collective {
            operation,
            bytes: b,
            algorithm: Algorithm::from_code(c >> 8 & 0xff),
            protocol: Protocol::from_code(c & 0xff),
        },
        kind::COPIES => {
            Record::Copies { member: operation.member, function: CopyFunction::from_code(c), bytes: b }
        }
        kind::MESSAGE => Record::Message { operation, bytes: b, peer: (c >> 1) as u32, sends: c & 1 == 1 },
        kind::KERNEL_STARTED => Record::KernelStarted { operation, at: time.nanos(b), gpu_nanos: c },
        kind::KERNEL_STOPPED => Record::KernelStopped { operation, at: time.nanos(b), gpu_nanos: c },
        kind::TRANSFER_OPENED => Record::TransferOpened { operation, chunks_to_send: b as u32 },
        kind::TRANSFER_CLOSED => Record::TransferClosed { operation, at: time.nanos(b), sends: c == 1 },
        kind::SENDING => Record::Sending { operation, at: time.nanos(b) },
        _ => return None,
    })
}
