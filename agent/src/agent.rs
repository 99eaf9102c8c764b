//! Sorts records to the ranks that they are about, and puts answers together.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use ncclscope_journal::{
    self as journal, CallState, Communicator, Connection, ConnectionState, Record, Vitals,
};
use ncclscope_metrics::{Labels, MetricSet};
use ncclscope_protocol::Totals;
use ncclscope_protocol::observation::{AgentTotals, Cursor, LocalRank, Reply, Request, StepTotals};
use ncclscope_protocol::timing::quantile;
use ncclscope_protocol::{BlindSpot, BlindSpots};

use crate::SECOND;
use crate::kept::KeptChunks;
use crate::metrics::{self, MetricSettings, Metrics};
use crate::nics::{Nics, Ranks, Scan};
use crate::operations::{NodeViews, OperationSummary, Span, Summaries};
use crate::process::ProcessState;
use crate::rank::Rank;
use crate::rounds::Now;
use crate::segment_file::NamedSegment;
use crate::sender_timed::SenderTimed;
use crate::silences::Silences;

/// How long a process that has exited stays in the roster, so that the collector hears of it.
const EXITED_STAYS_FOR: i64 = 10 * SECOND;
/// The oldest that have exited go sooner beyond this, which a reply's limit sets.
const MAX_RANKS: usize = 1024;
/// For each rank. That is room for the chunks that are looked at, and for the records of their operations.
const RECORDS_PER_WINDOW: u32 = 6144;

/// A process, within its agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProcessId(u64);

/// All that is known of one pod's ranks. Times are nanoseconds on the clock of the records.
pub struct Agent {
    instance: u64,
    now: Now,
    processes: BTreeMap<ProcessId, ProcessState>,
    next_process: u64,
    next_rank: u32,
    roster_changed_in: u64,
    nics: Nics,
    kept: KeptChunks,
    sender_timed: SenderTimed,
    silences: Silences,
    summaries: Summaries,
    keeps_spans: bool,
    /// When a plugin was last found to skip chunks.
    skipped_at: Option<i64>,
    /// First sends that one process made for another, whose journal may not have been read yet.
    carried: Vec<(journal::Operation, i64)>,
    metrics: Metrics,
    records: u64,
    steps: StepTotals,
    blind_spots: BlindSpots,
    /// Of those, the ones that still hold.
    lasting_blind_spots: BlindSpots,
}

fn running(processes: &mut BTreeMap<ProcessId, ProcessState>) -> Ranks<'_> {
    let running = processes.values_mut().filter(|process| process.exited_at.is_none());
    running.flat_map(|ProcessState { facts, ranks, .. }| std::iter::repeat(&*facts).zip(ranks)).collect()
}

impl Agent {
    /// `instance` must differ from that of any earlier agent of the pod.
    pub fn new(instance: u64) -> Self {
        Self {
            instance,
            now: Now { round: 1, nanos: 0 },
            processes: BTreeMap::new(),
            next_process: 0,
            next_rank: 0,
            roster_changed_in: 1,
            nics: Nics::default(),
            kept: KeptChunks::default(),
            sender_timed: SenderTimed::default(),
            silences: Silences::default(),
            summaries: Summaries::default(),
            keeps_spans: false,
            skipped_at: None,
            carried: Vec::new(),
            metrics: Metrics::default(),
            records: 0,
            steps: StepTotals::default(),
            blind_spots: BlindSpots::default(),
            lasting_blind_spots: BlindSpots::default(),
        }
    }

    /// Moves the clock on, and settles what is over. Call it before each batch of records.
    pub fn advance(&mut self, nanos: i64) {
        let before = std::mem::replace(&mut self.now.nanos, nanos);
        // A plugin that was not told of a window has gone on skipping, while its neighbours may not have.
        if nanos - before > SenderTimed::SCHEDULED_AHEAD
            && self.skipped_at.is_some_and(|at| before - at < SECOND)
        {
            self.sender_timed.distrust_until(nanos);
            self.kept.drop_stretches_between(before, nanos);
        }
        if nanos < before {
            let ranks = self.processes.values_mut().flat_map(|process| &mut process.ranks);
            ranks.for_each(|rank| rank.operations.note_clock_set_back(before - nanos));
        }
        let mut excess = self.ranks().count().saturating_sub(MAX_RANKS / 2);
        let (now, before) = (self.now, self.processes.len());
        self.processes.retain(|_, process| match process.exited_at {
            Some(at) if excess > 0 || now.age_of(at) > EXITED_STAYS_FOR => {
                excess = excess.saturating_sub(process.ranks.len());
                false
            }
            _ => true,
        });
        if self.processes.len() != before {
            self.roster_changed_in = now.round;
        }
        self.metrics.advance(now, self.processes.values().flat_map(|it| &it.ranks).map(|rank| rank.label));
        self.share_within_node();
        for rank in self.processes.values_mut().flat_map(|process| &mut process.ranks) {
            rank.settle(now, &mut self.summaries, &mut self.metrics);
            self.metrics.lost(std::mem::take(&mut rank.operations.refused));
        }
        self.kept.expire(now);
        self.silences.expire(now);
        self.sender_timed.advance(now);
    }

    /// Starts following a process.
    pub fn started(&mut self, facts: journal::Process) -> ProcessId {
        self.lasting_blind_spots.remove(BlindSpot::SwitchedOff);
        self.next_process += 1;
        let id = ProcessId(self.next_process);
        self.processes.insert(id, ProcessState::new(facts));
        self.count_processes();
        id
    }

    /// Takes what a process says of its own life.
    pub fn vitals(&mut self, process: ProcessId, vitals: Vitals) {
        let Some(process) = self.processes.get_mut(&process) else { return };
        let before = process.update_vitals(vitals);
        if let Some(from) = before.heartbeat {
            let nanos = vitals.held_up_nanos.saturating_sub(before.held_up_nanos);
            self.silences.add_hold_up(self.now, process.ranks.iter().map(|rank| rank.id), from, nanos);
        }
        process.blind_spots().into_iter().for_each(|reason| self.note_blind_spot(reason));
    }

    /// Takes the latest calls into NCCL of a process's members.
    pub fn calls(&mut self, process: ProcessId, calls: &[CallState]) {
        let Some(process) = self.processes.get_mut(&process) else { return };
        for &call in calls {
            let rank = process.rank_of(call.operation.member);
            rank.into_iter().for_each(|rank| rank.operations.calls.update(self.now, call));
        }
    }

    /// When the coming windows start in which a process is to write its chunks, and how many records each may take.
    pub(crate) fn sampling_schedule(&self, process: ProcessId) -> (Vec<i64>, u32) {
        let mut starts = Vec::from_iter(SenderTimed::window_starts(self.now).chain(self.kept.starts()));
        starts.sort_unstable();
        let ranks = self.processes.get(&process).map_or(1, |process| process.ranks.len().clamp(1, 8));
        (starts, RECORDS_PER_WINDOW * ranks as u32)
    }

    /// Takes the kernel's word on how a process has ended.
    pub fn exit_status(&mut self, process: ProcessId, status: ExitStatus) {
        if let Some(process) = self.processes.get_mut(&process) {
            process.exit_signal = status.signal().map(|signal| signal as u8);
            process.vitals.exit_status = status.code().map(|code| code as u8);
        }
    }

    pub(crate) fn process_of(&self, rank: LocalRank) -> Option<ProcessId> {
        self.processes
            .iter()
            .find(|(_, process)| process.ranks.iter().any(|it| it.id == rank))
            .map(|(&id, _)| id)
    }

    /// Says that a process has ended, after its last record.
    pub fn exited(&mut self, process: ProcessId) {
        let Some(process) = self.processes.get_mut(&process) else { return };
        process.exited_at = Some(self.now.nanos);
        for rank in &mut process.ranks {
            rank.exit(self.now, &mut self.summaries, &mut self.metrics);
        }
        self.roster_changed_in = self.now.round;
        self.count_processes();
    }

    /// Says that nothing more can be known of a process, which may well be running. It leaves the roster,
    /// so that its silence is not taken for a hang.
    pub fn lost_sight_of(&mut self, process: ProcessId) {
        self.processes.remove(&process);
        self.roster_changed_in = self.now.round;
        self.count_processes();
    }

    /// Takes one record of a process's journal.
    pub fn record(&mut self, id: ProcessId, record: Record) {
        let Some(process) = self.processes.get_mut(&id) else { return };
        self.records += 1;
        match record {
            Record::Chunk(chunk) => {
                let Some(carrier) = process.carrier_of(chunk.connection) else { return };
                self.kept.offer(self.now, carrier.id, &chunk);
                if carrier.hardware.uses_rdma {
                    self.sender_timed.offer(carrier.id, carrier.nic, &chunk);
                }
                if self.metrics.wants_chunks() {
                    carrier.count_chunk(&chunk, &mut self.metrics);
                }
            }
            Record::ChunksSkipped { from } => {
                self.skipped_at = Some(self.now.nanos);
                self.kept.end_stretch(from);
                process.ranks.iter().for_each(|rank| self.sender_timed.end_window(rank.nic, from));
            }
            Record::Silence(silence) => {
                let carrier = process.carrier_of(silence.connection);
                carrier.into_iter().for_each(|carrier| self.silences.add(self.now, carrier.id, silence));
            }
            Record::Joined(communicator) => self.join(id, &communicator),
            Record::Left(member) => {
                process.rank_of(member).into_iter().for_each(|rank| rank.leave(member, self.now));
                self.roster_changed_in = self.now.round;
            }
            Record::ProxyStopped(member) => {
                process.rank_of(member).into_iter().for_each(|rank| rank.note_proxy_stopped(member));
                self.roster_changed_in = self.now.round;
            }
            Record::Copies { member, function, bytes } => {
                process
                    .rank_of(member)
                    .into_iter()
                    .for_each(|rank| rank.operations.copied(member, function, bytes));
            }
            Record::Lost(records) => {
                process.ranks.iter_mut().for_each(|rank| rank.operations.note_loss(self.now));
                process.ranks.iter().for_each(|rank| self.sender_timed.note_loss(rank.nic));
                self.metrics.lost(records);
            }
            Record::Collective { operation, .. }
            | Record::Message { operation, .. }
            | Record::KernelStarted { operation, .. }
            | Record::KernelStopped { operation, .. }
            | Record::Untimed(operation)
            | Record::TransferOpened { operation, .. }
            | Record::TransferClosed { operation, .. }
            | Record::Sending { operation, .. } => match (process.rank_of(operation.member), &record) {
                (Some(rank), _) => rank.operations.record(self.now, operation, &record),
                (None, &Record::Sending { at, .. }) => self.carried.push((operation, at)),
                (None, _) => {}
            },
        }
    }

    pub(crate) fn has_several_gpus(&self, process: ProcessId) -> bool {
        self.processes.get(&process).is_some_and(|process| process.ranks.len() > 1)
    }

    /// Takes [`journal::Reader::carriers`]. Call it before [`Self::connections`].
    pub(crate) fn carriers(&mut self, process: ProcessId, carriers: Vec<(Connection, journal::Member)>) {
        let Some(process) = self.processes.get_mut(&process) else { return };
        process.add_carriers(carriers);
    }

    /// Takes the present state of all of a process's connections. Call it before an answer.
    pub fn connections(&mut self, process: ProcessId, states: Vec<ConnectionState>) {
        let Some(process) = self.processes.get_mut(&process) else { return };
        process.update_connections(states, &mut self.metrics);
    }

    /// A reading of sysfs, if one is due. Give it to [`Self::finish_scan`] before asking for another.
    pub fn begin_scan(&mut self) -> Option<Scan> {
        let is_due = self.nics.is_due(self.now, self.running_ranks());
        is_due.then(|| self.nics.begin_scan(self.now, running(&mut self.processes)))
    }

    /// Takes what a scan has read of the ranks' NICs.
    pub fn finish_scan(&mut self, scan: Scan) {
        if self.nics.finish_scan(self.now, scan, running(&mut self.processes)) {
            self.roster_changed_in = self.now.round;
        }
    }

    /// Answers as of the last [`Self::advance`], which is also the time that the reply is stamped with.
    pub fn answer(&mut self, request: &Request) -> Reply {
        let now = self.now;
        let after = if request.after.instance == self.instance { request.after.round } else { 0 };
        match request.keep {
            Some(keep) => self.kept.plan(keep),
            None if request.slice.is_some() => self.kept.end_first_stretch(now),
            None => {}
        }
        for rank in self.processes.values_mut().flat_map(|process| &mut process.ranks) {
            self.steps.add(&rank.operations.rhythm.take_steps());
        }
        let is_training = self.running_ranks().any(|rank| rank.operations.rhythm.is_training());
        let mut reply = Reply {
            steps: StepTotals { is_training, ..self.steps.clone() },
            after: request.after,
            cursor: Cursor { instance: self.instance, round: now.round },
            asked_at: now.nanos,
            answered_at: now.nanos,
            roster: (self.roster_changed_in > after).then(Vec::new),
            nics: if self.nics.read_in > after { self.nics.statuses.clone() } else { Vec::new() },
            chunks: self.kept.after(after),
            progress: request.wants_progress.then(Vec::new),
            usage: request.wants_usage.then(Vec::new),
            blind_spots: self.lasting_blind_spots,
            totals: AgentTotals {
                operations: self.metrics.totals.operations,
                records: self.records,
                lost_records: self.metrics.lost_records,
                step_micros: self.step_seconds().map(|seconds| (seconds * 1e6) as u32),
            },
            ..Reply::default()
        };
        self.silences.report(request, after, &mut reply);
        let timings = self.sender_timed.after(after, now);
        let running =
            self.processes.values().flat_map(|process| process.ranks.iter().map(move |rank| (process, rank)));
        for (process, rank) in running.take(MAX_RANKS) {
            if let Some(roster) = &mut reply.roster {
                roster.push(rank.describe(&process.facts, process.vitals.exit_status, process.exit_signal));
            }
            rank.report(request, now, process.vitals, &timings, &mut reply);
        }
        self.now.round += 1;
        reply
    }

    /// The operations that were settled since the last call. The first call, which should come before any
    /// record, makes the agent keep them.
    pub fn take_spans(&mut self) -> Vec<Span> {
        self.keeps_spans = true;
        self.processes
            .values_mut()
            .flat_map(|process| &mut process.ranks)
            .flat_map(Rank::take_spans)
            .collect()
    }

    /// Every kind and size of operation so far, over all ranks.
    pub fn operations(&self) -> Vec<OperationSummary> {
        self.summaries.list()
    }

    /// The metrics, in Prometheus's text format.
    pub fn metrics(&self) -> String {
        self.page(&Labels::default()).to_string()
    }

    /// The metrics, each series with these labels too. If they name a node, a rank's series name that rank's own.
    pub fn page(&self, labels: &Labels) -> MetricSet {
        let mut page = self.metrics.page(labels, self.step_seconds(), self.blind_spots);
        metrics::nics::write(&mut page, labels, &self.nics.statuses);
        page
    }

    /// What the job last said that it is doing.
    pub fn segment(&self) -> Option<&NamedSegment> {
        self.metrics.segment.as_ref()
    }

    pub(crate) fn begin_segment(&mut self, segment: NamedSegment) {
        self.metrics.segment = Some(segment);
    }

    /// The gist of the metrics.
    pub fn totals(&self) -> Totals {
        let (running_ranks, step_seconds) = (self.running_ranks().count(), self.step_seconds());
        Totals { running_ranks, step_seconds, ..self.metrics.totals.clone() }
    }

    fn running_ranks(&self) -> impl Iterator<Item = &Rank> {
        self.processes.values().filter(|it| it.exited_at.is_none()).flat_map(|it| &it.ranks)
    }

    fn step_seconds(&self) -> Option<f64> {
        let periods = self.running_ranks().filter_map(|rank| rank.operations.period());
        quantile(&mut Vec::from_iter(periods.map(|nanos| nanos as f64 / 1e9)), 0.5)
    }

    pub(crate) fn configure_metrics(&mut self, settings: MetricSettings) {
        self.metrics.settings = settings;
    }

    /// Each reason why some work has gone unrecorded.
    pub fn blind_spots(&self) -> Vec<BlindSpot> {
        self.blind_spots.iter().collect()
    }

    pub(crate) fn note_blind_spot(&mut self, reason: BlindSpot) {
        self.lasting_blind_spots.insert(reason);
        if self.blind_spots.insert(reason) && !reason.is_chosen() {
            tracing::warn!("{reason}");
        }
    }

    /// Tells each rank what the others saw of its operations.
    fn share_within_node(&mut self) {
        let mut ranks: Vec<_> = self.processes.values_mut().flat_map(|process| &mut process.ranks).collect();
        for (operation, at) in self.carried.drain(..) {
            let origin = ranks.iter_mut().find(|rank| rank.has(operation.member));
            origin.into_iter().for_each(|rank| rank.operations.carried(operation, at));
        }
        if ranks.len() < 2 {
            return;
        }
        let mut views = NodeViews::default();
        ranks.iter().for_each(|rank| views.gather(&rank.operations));
        views.keep_whole_nodes(|communicator| {
            ranks.iter().filter_map(|rank| rank.shape_in(communicator)).collect()
        });
        ranks.into_iter().for_each(|rank| views.show(&mut rank.operations));
    }

    fn join(&mut self, process: ProcessId, communicator: &Communicator) {
        let Some(ProcessState { facts, ranks, .. }) = self.processes.get_mut(&process) else { return };
        let index = ranks.iter().position(|rank| rank.could_join(communicator)).unwrap_or_else(|| {
            self.next_rank += 1;
            ranks.push(Rank::new(LocalRank(self.next_rank), facts, communicator, ranks.is_empty()));
            ranks.len() - 1
        });
        ranks[index].join(communicator, self.now);
        self.metrics.joined(ranks[index].label, facts, communicator);
        if self.keeps_spans {
            ranks[index].operations.spans.get_or_insert_default();
        }
        self.roster_changed_in = self.now.round;
    }

    fn ranks(&self) -> impl Iterator<Item = &Rank> {
        self.processes.values().flat_map(|process| &process.ranks)
    }

    fn count_processes(&mut self) {
        self.metrics.processes(self.processes.values().filter(|process| process.exited_at.is_none()).count());
    }
}
