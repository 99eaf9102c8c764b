//! A recording as a job: each rank's calls go through the plugin's own callbacks into a real journal.

use std::cell::Cell;
use std::ptr;

use anyhow::{Context, Result};
use nccl_profiler_scope::{Platform, Recorder, v5};
use ncclscope_agent::Scan;
use ncclscope_diagnosis::AgentIdentity;
use ncclscope_journal::{Clock, ConnectionState, Process, Reader, Writer};
use ncclscope_replay::{Call, Player, Profiler, Truth};
use ncclscope_sim::Nanos;
use ncclscope_sim::collect::{Entry, Event, Job};

use crate::sysfs::RecordedSysfs;

thread_local! {
    /// The rank whose call is being made, and when.
    static CALLER: Cell<(*const Recorder, u64)> = const { Cell::new((ptr::null(), 0)) };
}

struct VirtualHost;

impl Platform for VirtualHost {
    fn prepare(_: *const std::ffi::c_void, _: &dyn Fn(&str)) {}

    fn recorder() -> Option<&'static Recorder> {
        // SAFETY: set just before each call, from a rank that outlives it, and the plugin keeps nothing after one.
        unsafe { CALLER.get().0.as_ref() }
    }

    fn now() -> u64 {
        CALLER.get().1
    }

    fn give_up() {
        unreachable!("the plugin panicked");
    }
}

static CALLBACKS: v5::Profiler = v5::Profiler::of::<VirtualHost>();

pub(crate) struct RecordedJob<'a> {
    truth: &'a Truth,
    ranks: Vec<Rank<'a>>,
    ranks_per_node: usize,
    starts_at: Nanos,
}

struct Rank<'a> {
    calls: &'a [Call],
    made: usize,
    player: Player,
    recorder: Recorder,
    reader: Reader,
}

impl<'a> RecordedJob<'a> {
    pub(crate) fn new(truth: &'a Truth, calls: &'a [Vec<Call>], starts_at: Nanos) -> Result<Self> {
        let rank = |(rank, calls): (u32, &'a Vec<Call>)| {
            let folder = tempfile::tempdir()?;
            let process = Process {
                pid: rank + 1,
                node: truth.node_of(rank),
                job_rank: Some(rank),
                uses_rdma: truth.nics_per_node > 0,
                verbs_devices: (0..truth.nics_per_node).collect(),
                ..Process::default()
            };
            let recorder = Recorder::new(Writer::create(Some(folder.path()), &process, Clock::Monotonic)?);
            let journal = folder.path().read_dir()?.next().context("the plugin made no journal")??;
            // SAFETY: it is the plugin's own table.
            let player = Player::new(unsafe { Profiler::from_table((&raw const CALLBACKS).cast()) });
            let reader = Reader::open(&journal.path())?;
            reader.ask_for_silences(ncclscope_agent::MIN_SILENCE)?;
            Ok(Rank { calls, made: 0, player, recorder, reader })
        };
        let ranks = (0..).zip(calls).map(rank).collect::<Result<_>>()?;
        Ok(Self {
            truth,
            ranks,
            ranks_per_node: truth.ranks_per_node.map_or(1, |ranks| ranks.get() as usize),
            starts_at,
        })
    }

    pub(crate) fn ends_at(&self) -> Nanos {
        let last_calls = self.ranks.iter().filter_map(|rank| rank.calls.last());
        self.starts_at + last_calls.map(|call| call.at.as_nanos() as Nanos).max().unwrap_or(0)
    }
}

impl Job for RecordedJob<'_> {
    fn pods(&self) -> Vec<AgentIdentity> {
        let pod =
            |node| AgentIdentity { id: format!("pod{node}"), pod: None, node: Some(format!("node{node}")) };
        (0..self.ranks.len() / self.ranks_per_node).map(pod).collect()
    }

    fn run_until(&mut self, time: Nanos, entries: &mut Vec<Entry>) {
        for (index, rank) in self.ranks.iter_mut().enumerate() {
            let (pod, process) = (index / self.ranks_per_node, index % self.ranks_per_node);
            let mut report = |event| entries.push(Entry { pod, process, event });
            let time_of = |call: &Call| self.starts_at + call.at.as_nanos() as Nanos;
            let due = &rank.calls[rank.made..];
            let due = &due[..due.iter().take_while(|call| time_of(call) <= time).count()];
            if due.is_empty() {
                continue;
            }
            if rank.made == 0 {
                report(Event::Started(rank.reader.process().clone()));
            }
            for call in due {
                CALLER.set((&raw const rank.recorder, time_of(call) as u64));
                rank.player.perform(call);
            }
            rank.made += due.len();
            rank.reader.drain(|record| report(Event::Wrote(record))).expect("the journal is whole");
            if rank.made == rank.calls.len() {
                report(Event::Exited);
            }
        }
    }

    fn connections(&mut self, pod: usize, process: usize) -> Vec<ConnectionState> {
        self.ranks[pod * self.ranks_per_node + process].reader.connections().expect("the journal is whole")
    }

    fn scan(&self, _: usize, scan: &mut Scan) {
        scan.read(&RecordedSysfs(self.truth));
    }
}
