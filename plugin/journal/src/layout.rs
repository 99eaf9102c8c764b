//! Where everything is in a journal, in native-endian 64-bit words. Any change here needs a new `VERSION`,
//! except a new kind of record, which an older reader counts as lost, and a spare word for which 0 means unknown.

pub(crate) const MAGIC: u64 = u64::from_le_bytes(*b"NCCLSCOP");
pub(crate) const VERSION: u64 = 1;

pub(crate) const WORD_BYTES: usize = 8;
pub(crate) const WORDS: usize = ring::START + ring::RECORDS * ring::RECORD_WORDS;
pub(crate) const BYTES: usize = WORDS * WORD_BYTES;

pub(crate) mod header {
    pub(crate) const MAGIC: usize = 0;
    pub(crate) const VERSION: usize = 1;
    pub(crate) const PID: usize = 2;
    /// 1 if times are cycle counts, 0 if they are monotonic nanoseconds.
    pub(crate) const COUNTS_CYCLES: usize = 3;
    pub(crate) const ANCHOR_TICKS: usize = 4;
    pub(crate) const ANCHOR_NANOS: usize = 5;
    /// The launcher's number for this rank, plus one; 0 if it gave none.
    pub(crate) const JOB_RANK: usize = 6;
    pub(crate) const USES_RDMA: usize = 7;
    /// Counts changes to the table of members, so that the reader knows when to look.
    pub(crate) const MEMBER_CHANGES: usize = 8;
    /// Events that found no room in a table.
    pub(crate) const DROPPED: usize = 9;
    pub(crate) const PANICS: usize = 10;
    /// A reader writes this: anything but 0 stops recording for good.
    pub(crate) const SWITCHED_OFF: usize = 11;
    pub(crate) const NCCL_VERSION: usize = 12;
    /// When the process last ran, in monotonic nanoseconds; 0 while nothing is promised.
    pub(crate) const HEARTBEAT: usize = 13;
    /// What the process passed to `exit`, plus one; 0 if it has not called that.
    pub(crate) const EXIT_STATUS: usize = 14;
    /// A bit for each [`crate::Omission`].
    pub(crate) const OMISSIONS: usize = 15;
    /// The next block of the ring to hand out. Its cache line has only what each chunk needs.
    pub(crate) const NEXT_BLOCK: usize = 16;
    /// Chunks are written while the next block is below this.
    pub(crate) const BLOCK_LIMIT: usize = 17;
    /// 1 once it has been announced that chunks beyond that limit are skipped.
    pub(crate) const IS_SKIPPING: usize = 18;
    /// When to look at the schedule again.
    pub(crate) const SCHEDULE_DUE: usize = 19;
    /// The start of the present sampling window.
    pub(crate) const WINDOW_START: usize = 20;
    /// A reader writes this: a connection's silence of so many ticks is recorded. With 0, none is.
    pub(crate) const MIN_SILENCE: usize = 21;
    /// When the process was last seen to read or write in bulk, in monotonic nanoseconds.
    pub(crate) const LAST_IO: usize = 24;
    /// A reader writes this too: a new value asks for the process to be inspected.
    pub(crate) const INSPECTION: usize = 25;
    /// A reader writes the schedule too: when sampling windows start, in ticks, and the next word.
    pub(crate) const WINDOW_STARTS: usize = 26;
    pub(crate) const WINDOWS: usize = 4;
    /// How many blocks a window may take.
    pub(crate) const WINDOW_BLOCKS: usize = 30;
    /// The nanoseconds for which the process has been stopped, or a proxy thread has had no CPU, at most.
    pub(crate) const HELD_UP: usize = 31;
    pub(crate) const NODE: usize = 32;
    pub(crate) const NODE_WORDS: usize = 32;
    /// See [`crate::Process::setup`].
    pub(crate) const SETUP: usize = 64;
    pub(crate) const SETUP_WORDS: usize = 96;
    /// A bit for each of [`crate::Process::verbs_devices`].
    pub(crate) const VERBS_DEVICES: usize = 160;
    pub(crate) const VERBS_DEVICES_WORDS: usize = 16;
    /// See [`crate::Process::hca_list`].
    pub(crate) const HCA_LIST: usize = 176;
    pub(crate) const HCA_LIST_WORDS: usize = 64;
    pub(crate) const WORDS: usize = 512;
}

/// A lane is one thread's place in the ring.
pub(crate) mod lane {
    pub(crate) const START: usize = super::header::WORDS;
    pub(crate) const COUNT: usize = 256;
    pub(crate) const WORDS: usize = 8;
    pub(crate) const OWNER: usize = 0;
    /// The position of the thread's next record, under a signature of the thread that stored it.
    pub(crate) const NEXT: usize = 1;
    pub(crate) const POSITION: u64 = (1 << 52) - 1;
}

/// A member is one rank of one communicator.
pub(crate) mod member {
    pub(crate) const START: usize = super::lane::START + super::lane::COUNT * super::lane::WORDS;
    pub(crate) const COUNT: usize = 1024;
    pub(crate) const WORDS: usize = 40;
    /// The context while the communicator lives, else 0.
    pub(crate) const LIVE: usize = 0;
    /// The context, which stays until the slot is used again.
    pub(crate) const CONTEXT: usize = 1;
    pub(crate) const GENERATION: usize = 2;
    pub(crate) const ID: usize = 3;
    pub(crate) const RANKS: usize = 4;
    pub(crate) const NODES: usize = 5;
    /// The CPU clock of the thread that moves its data; 0 until one has.
    pub(crate) const PROXY_CLOCK: usize = 6;
    /// 1 once that thread has ended.
    pub(crate) const PROXY_STOPPED: usize = 7;
    /// Counts launches in its low half. The high half has the serial of the latest call that could be timed.
    /// The job's threads write it, so it is kept off the proxy's cache lines.
    pub(crate) const GROUPS: usize = 8;
    pub(crate) const NAME: usize = 9;
    pub(crate) const NAME_WORDS: usize = 7;
    /// Per function, the last operation that had data to send.
    pub(crate) const SENDING: usize = 16;
    pub(crate) const BUS_ID: usize = 24;
    pub(crate) const BUS_ID_WORDS: usize = 2;
    pub(crate) const UUID: usize = 26;
    pub(crate) const UUID_WORDS: usize = 5;
    /// The latest call into NCCL: see [`super::call`].
    pub(crate) const CALL: usize = 31;
    /// Per function, the least number that the next collective may have.
    pub(crate) const NEXT_SEQUENCE: usize = 32;
    /// Of eager calls: the collectives in the low half, and in the high half the groups that could not be timed.
    pub(crate) const CALL_COUNTS: usize = 39;
}

/// The parts of [`member::CALL`], from the low bits.
pub(crate) mod call {
    pub(crate) const IS_OPEN: u64 = 1;
    pub(crate) const SENDS: u64 = 2;
    pub(crate) const FUNCTION_SHIFT: u32 = 2;
    /// Counts calls, so that two alike are not taken for one that lasts.
    pub(crate) const SERIAL_SHIFT: u32 = 5;
    pub(crate) const SERIAL: u64 = (1 << BYTES_SHIFT) - (1 << SERIAL_SHIFT);
    pub(crate) const BYTES_SHIFT: u32 = 24;

    /// Given that word and [`super::member::GROUPS`].
    #[inline(always)]
    pub(crate) fn is_timed(call: u64, groups: u64) -> bool {
        call & SERIAL == groups >> 32
    }
}

/// A connection is one direction of one channel between two members.
pub(crate) mod connection {
    pub(crate) const START: usize = super::member::START + super::member::COUNT * super::member::WORDS;
    pub(crate) const COUNT: usize = 8192;
    pub(crate) const WORDS: usize = 24;
    /// A hash of origin and route while the connection is open, else 0.
    pub(crate) const KEY: usize = 0;
    pub(crate) const ORIGIN: usize = 1;
    /// The route in the low half. The high half has the slot's generation, and above that the thread that drives it.
    pub(crate) const ROUTE: usize = 2;
    pub(crate) const BEGUN: usize = 3;
    pub(crate) const FINISHED: usize = 4;
    pub(crate) const BYTES: usize = 5;
    pub(crate) const LAST_END: usize = 6;
    /// 1 once the next send has been offered to the network, and then the time of its second offer. Where the
    /// connection receives, the size of its latest transfer's first chunk.
    pub(crate) const OFFERS: usize = 7;
    /// Two words a chunk: when it began (0 if not in flight), and its `chunk_word`.
    pub(crate) const IN_FLIGHT: usize = 8;
    /// NCCL's `NCCL_STEPS`.
    pub(crate) const MAX_IN_FLIGHT: usize = 8;

    pub(crate) const GENERATIONS: u64 = 1 << 11;
    pub(crate) const THREAD_SHIFT: u32 = 32 + GENERATIONS.ilog2();
    pub(crate) const CHUNK_BYTES: u64 = (1 << 31) - 1;
    pub(crate) const CHUNK_WAS_HELD: u64 = 1 << 31;
}

pub(crate) mod ring {
    use super::connection;

    pub(crate) const START: usize = connection::START + connection::COUNT * connection::WORDS;
    pub(crate) const RECORD_WORDS: usize = 4;
    pub(crate) const BLOCK_RECORDS: u64 = 64;
    pub(crate) const BLOCKS: u64 = 2048;
    pub(crate) const RECORDS: usize = (BLOCKS * BLOCK_RECORDS) as usize;

    /// The ring's dimensions, which only the model checker makes smaller.
    pub(crate) trait Size {
        const LANES: usize = super::lane::COUNT;
        const BLOCKS: u64 = BLOCKS;
        const BLOCK_RECORDS: u64 = BLOCK_RECORDS;

        #[inline(always)]
        fn first_word_of(position: u64) -> usize {
            START + (position % (Self::BLOCKS * Self::BLOCK_RECORDS)) as usize * RECORD_WORDS
        }
    }

    /// A record's last word: its tag, under a checksum of the record and of its position.
    ///
    /// The checksum is the only thing that makes a record valid, so one that is half written, left
    /// from the last lap or garbled is never believed, in whatever order its bytes were copied.
    #[inline(always)]
    pub(crate) fn seal(position: u64, tag: u32, [a, b, c]: [u64; 3]) -> u64 {
        let mixed = (a ^ b.rotate_left(21) ^ c.rotate_left(42) ^ u64::from(tag).rotate_left(29))
            .wrapping_add(position);
        super::scatter(mixed) & !0xffff_ffff | u64::from(tag)
    }
}

/// The low byte of a record's tag.
pub(crate) mod kind {
    pub(crate) const COLLECTIVE: u32 = 1;
    pub(crate) const MESSAGE: u32 = 2;
    pub(crate) const KERNEL_STARTED: u32 = 3;
    pub(crate) const KERNEL_STOPPED: u32 = 4;
    pub(crate) const TRANSFER_OPENED: u32 = 5;
    pub(crate) const TRANSFER_CLOSED: u32 = 6;
    pub(crate) const SENDING: u32 = 7;
    /// The rest of the tag is the connection's slot and generation.
    pub(crate) const CHUNK: u32 = 8;
    pub(crate) const COPIES: u32 = 9;
    /// `SENDING`, for an operation of the process whose context it holds.
    pub(crate) const CARRYING: u32 = 10;
    /// Tagged as `CHUNK` is. Its last word has the chunk's time in flight in place of its bytes.
    pub(crate) const SILENCE: u32 = 11;
    /// That time is in units of so many ticks.
    pub(crate) const SILENCE_UNIT: u64 = 1 << 10;
    pub(crate) const CHUNKS_SKIPPED: u32 = 12;
    /// In the last word of a `COLLECTIVE` or a `MESSAGE`: nothing more will be heard of it.
    pub(crate) const UNTIMED: u64 = 1 << 63;
}

/// Fibonacci hashing: every bit of the input reaches the high bits of the result.
#[inline(always)]
pub(crate) fn scatter(value: u64) -> u64 {
    value.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
