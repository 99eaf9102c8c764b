//! One pod's agent, fed as a folder of journals would feed it.

use std::collections::VecDeque;

use ncclscope_agent::{Agent, ProcessId};
use ncclscope_diagnosis::AgentIdentity;
use ncclscope_journal::{Communicator, Process, Record, Vitals};
use ncclscope_protocol::Request;

use super::troubles::Clock;
use super::{Event, Job};
use crate::{Nanos, SECOND};

const RESTART_TAKES: Nanos = SECOND;
const RECORDS_IN_THE_RING: usize = 4096;

pub(super) struct Pod {
    pub source: AgentIdentity,
    index: usize,
    clock: Clock,
    pub agent: Agent,
    journals: Vec<Option<Journal>>,
    dies_at: Option<Nanos>,
    /// The latest records, which a new agent finds in the ring. Kept only if there is to be one.
    ring: VecDeque<(usize, Record)>,
    /// What is written while there is no agent.
    backlog: Option<Vec<(usize, Event)>>,
}

/// A running process, with the tables that a new agent would read.
struct Journal {
    id: ProcessId,
    process: Process,
    communicators: Vec<Communicator>,
}

impl Pod {
    pub(super) fn new(index: usize, source: AgentIdentity, clock: Clock, dies_at: Option<Nanos>) -> Self {
        let agent = Agent::new(1);
        Self {
            source,
            index,
            clock,
            agent,
            journals: Vec::new(),
            dies_at,
            ring: VecDeque::new(),
            backlog: None,
        }
    }

    pub(super) fn advance(&mut self, now: Nanos, job: &mut impl Job) {
        match self.dies_at {
            Some(at) if now >= at + RESTART_TAKES => self.restart(now, job),
            Some(at) if now >= at => _ = self.backlog.get_or_insert_default(),
            _ => self.agent.advance(self.clock.read(now)),
        }
        if let Some(mut scan) = self.agent.begin_scan() {
            job.scan(self.index, &mut scan);
            self.agent.finish_scan(scan);
        }
    }

    pub(super) fn take(&mut self, number: usize, event: Event, job: &mut impl Job) {
        if let Some(backlog) = &mut self.backlog {
            return backlog.push((number, event));
        }
        if self.journals.len() <= number {
            self.journals.resize_with(number + 1, || None);
        }
        match (event, &mut self.journals[number]) {
            (Event::Started(process), slot) => {
                *slot = Some(Journal {
                    id: self.agent.started(process.clone()),
                    process,
                    communicators: Vec::new(),
                });
            }
            (Event::Wrote(mut record), Some(journal)) => {
                match &record {
                    Record::Joined(communicator) => journal.communicators.push(communicator.clone()),
                    Record::Left(member) => journal.communicators.retain(|it| it.member != *member),
                    _ => {
                        self.clock.restamp(&mut record);
                        self.ring.extend(self.dies_at.map(|_| (number, record.clone())));
                        self.ring.drain(..self.ring.len().saturating_sub(RECORDS_IN_THE_RING));
                    }
                }
                self.agent.record(journal.id, record);
            }
            (Event::Exited, _) => {
                self.read_connections(number, job);
                self.journals[number].take().into_iter().for_each(|journal| self.agent.exited(journal.id));
            }
            (Event::Wrote(_), None) => {}
        }
    }

    pub(super) fn answer(&mut self, request: &[u8], now: Nanos, job: &mut impl Job) -> Option<Vec<u8>> {
        if self.dies_at.is_some_and(|at| now >= at) {
            return None;
        }
        (0..self.journals.len()).for_each(|number| self.read_connections(number, job));
        let request = Request::decode(request).expect("an agent takes what a collector sends");
        Some(self.agent.answer(&request).encode())
    }

    fn read_connections(&mut self, number: usize, job: &mut impl Job) {
        let Some(journal) = &self.journals[number] else { return };
        let mut states = job.connections(self.index, number);
        states.iter_mut().for_each(|state| state.quiet_since = self.clock.read(state.quiet_since));
        let vitals = job.vitals(self.index, number);
        self.agent.vitals(
            journal.id,
            Vitals { heartbeat: vitals.heartbeat.map(|at| self.clock.read(at)), ..vitals },
        );
        self.agent.connections(journal.id, states);
    }

    /// The new agent finds the tables, the latest records, and those that the old one never read.
    fn restart(&mut self, now: Nanos, job: &mut impl Job) {
        (self.agent, self.dies_at) = (Agent::new(2), None);
        self.agent.advance(self.clock.read(now));
        for journal in self.journals.iter_mut().flatten() {
            journal.id = self.agent.started(journal.process.clone());
            for communicator in &journal.communicators {
                self.agent.record(journal.id, Record::Joined(communicator.clone()));
            }
        }
        for (number, record) in std::mem::take(&mut self.ring) {
            self.journals[number].iter().for_each(|journal| self.agent.record(journal.id, record.clone()));
        }
        for (number, event) in self.backlog.take().unwrap_or_default() {
            self.take(number, event, job);
        }
    }
}
