//! Jobs in rings on one fabric, each with a real diagnosis, on a virtual clock. Nodes are numbered, ten to a leaf
//! switch and a hundred to a spine. A healthy link carries 400 Gbit/s.

use std::collections::BTreeMap;

use clap::{Args, Command, FromArgMatches};
use jiff::{SignedDuration, Timestamp};
use ncclscope_diagnosis::{AgentIdentity, COLLECT_EVERY, Diagnosis, NodeFacts, Notice};
use ncclscope_metrics::{Labels, MetricSet};
use ncclscope_model::Finding;
use ncclscope_protocol::Reply;
use ncclscope_protocol::observation::*;

use super::summary::Summary;
use super::view::{FabricSnapshot, JobId, View};
use super::{events, metrics};
use crate::config::placement::Settings;
use crate::profile::Run;

pub(crate) const WELL: u32 = 400;

/// The Gbit/s of a job, given by its namespace and name, from one node to another. At 0, the link is cut.
type Rates<'a> = &'a dyn Fn(&str, u32, u32) -> u32;
type Counters = fn(u32, u64) -> NicCounters;

pub(crate) struct Cluster {
    pub has_labels: bool,
    pub snapshot: FabricSnapshot,
    /// Given a node and the rounds in which its job was slow, its NIC's counters. With none, jobs name no NIC.
    pub counters: Option<Counters>,
    /// Each one's reason and note.
    pub events: Vec<String>,
    /// By namespace and name, as in `a/train`.
    jobs: BTreeMap<&'static str, Job>,
    view: View,
    pub trust: Settings,
    round: i64,
}

struct Job {
    nodes: Vec<u32>,
    diagnosis: Diagnosis,
    is_new: bool,
    slow_rounds: u64,
}

fn id(job: &str) -> JobId {
    let (namespace, name) = job.split_once('/').unwrap();
    JobId {
        namespace: namespace.into(),
        run: Run { kind: "Job".into(), name: name.into(), uid: None, attempt: 0 },
    }
}

impl Cluster {
    pub(crate) fn believing(namespaces: &[&str]) -> Self {
        let flags = namespaces.iter().map(|name| format!("--evidence-namespace={name}"));
        let flags = Settings::augment_args(Command::new("").no_binary_name(true)).get_matches_from(flags);
        let (trust, (snapshot, events, jobs, view)) =
            (Settings::from_arg_matches(&flags).unwrap(), Default::default());
        Self { has_labels: true, counters: None, snapshot, events, jobs, view, trust, round: 0 }
    }

    pub(crate) fn start(&mut self, job: &'static str, nodes: &[u32]) -> &mut Self {
        let mut diagnosis = Diagnosis::new(Default::default());
        for node in nodes.iter().filter(|_| self.has_labels) {
            let topology = vec![format!("switch=leaf{}", node / 10), format!("core=spine{}", node / 100)];
            diagnosis.describe_node(&format!("node{node}"), NodeFacts { topology, ..NodeFacts::default() });
        }
        self.jobs.insert(job, Job { nodes: nodes.into(), diagnosis, is_new: true, slow_rounds: 0 });
        self
    }

    pub(crate) fn end(&mut self, job: &str) -> &mut Self {
        self.jobs.remove(job).unwrap();
        self
    }

    /// Twenty healthy seconds, and then forty at these rates.
    pub(crate) fn degrade(&mut self, rates: Rates) -> &mut Self {
        self.run(20, &|_, _, _| WELL).run(40, rates)
    }

    pub(crate) fn run(&mut self, seconds: i64, rates: Rates) -> &mut Self {
        for _ in 0..2 * seconds {
            self.round += 1;
            let (now, mut evidence) = (self.now(), Vec::new());
            for (name, job) in &mut self.jobs {
                let advice = self.snapshot.advice(&id(name).namespace, &id(name).run);
                job.diagnosis.absorb_notice(&Notice::Verdicts(advice.verdicts));
                job.round(name, now, rates, self.counters);
                evidence.push((id(name), job.diagnosis.fabric_evidence(&advice.suspects).into()));
            }
            if self.round % 4 == 0 {
                let snapshot = self.view.update(evidence, &self.trust, now);
                let events = events::announce(&self.snapshot.findings, &snapshot.findings);
                self.events
                    .extend(events.into_iter().map(|it| format!("{}: {}", it.reason, it.note.unwrap())));
                self.snapshot = snapshot;
            }
        }
        self
    }

    pub(crate) fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::try_from(COLLECT_EVERY).unwrap() * self.round as i32
    }

    /// The jobs keep their findings, as they do by their records.
    pub(crate) fn change_leader(&mut self) {
        (self.view, self.snapshot) = Default::default();
    }

    /// The admin's open findings, as in `SlowLink switch=leaf1: a/train b/tune`.
    pub(crate) fn fabric(&self) -> Vec<String> {
        let open = self.snapshot.findings.iter().filter(|it| it.finding.is_open()).map(|it| {
            let jobs = it.jobs.keys().map(|job| format!(" {}/{}", job.namespace, job.run.name));
            format!("{} {}:{}", it.finding.kind, Summary::of(it).place, String::from_iter(jobs))
        });
        itertools::sorted(open).collect()
    }

    /// All that a job has had, which must be one.
    #[track_caller]
    pub(crate) fn finding(&self, job: &str) -> Finding {
        let findings = self.jobs[job].diagnosis.findings();
        assert_eq!(findings.len(), 1, "{findings:#?}");
        findings[0].clone()
    }

    /// As in `SlowNode node3`.
    #[track_caller]
    pub(crate) fn blamed(&self, job: &str) -> String {
        format!("{} {}", self.finding(job).kind, self.finding(job).location)
    }

    pub(crate) fn metrics(&self) -> String {
        let mut page = MetricSet::default();
        metrics::write(&mut page, &Labels::default(), &self.snapshot);
        page.to_string()
    }
}

impl Job {
    fn round(&mut self, name: &str, now: Timestamp, rates: Rates, counters: Option<Counters>) {
        let (size, nanos) = (self.nodes.len() as u32, now.as_nanosecond() as i64);
        let node = |rank: u32| self.nodes[(rank % size) as usize];
        let rates = Vec::from_iter((0..size).map(|rank| rates(name, node(rank), node(rank + 1))));
        let slowest = *rates.iter().min().unwrap();
        self.slow_rounds += u64::from(slowest < WELL);
        for rank in 0..size {
            let nic = counters.map(|of| nic(of(node(rank), self.slow_rounds)));
            let (pod, node) = (Some(format!("{name}-{rank}")), Some(format!("node{}", node(rank))));
            let agent = AgentIdentity { id: rank.to_string(), pod, node };
            let mut reply = if slowest == 0 { waiting(rank, &rates) } else { sending(rank, &rates) };
            // A step takes 100 ms at full speed, and is all traffic.
            reply.totals.step_micros = (100_000 * WELL).checked_div(slowest);
            reply.totals.operations = if slowest == 0 { 0 } else { nanos as u64 };
            reply.roster = self.is_new.then(|| vec![introduction(rank, size, nic.as_ref())]);
            reply.nics.extend(nic);
            let after = self.diagnosis.request(&agent).after;
            self.diagnosis.absorb(
                &agent,
                now,
                now,
                Reply { after, asked_at: nanos, answered_at: nanos, ..reply },
            );
        }
        self.is_new = false;
        self.diagnosis.conclude(now);
    }
}

fn member(rank: u32) -> Member {
    Member { communicator: CommId(1), rank }
}

fn nic(counters: NicCounters) -> NicStatus {
    NicStatus { name: "mlx5_0".into(), is_used: true, is_up: true, counters, ..NicStatus::default() }
}

fn introduction(rank: u32, ranks: u32, nic: Option<&NicStatus>) -> Rank {
    let nics = Vec::from_iter(nic.map(|it| Nic { name: it.name.clone(), ..Nic::default() }));
    Rank {
        job_rank: Some(rank),
        memberships: vec![Membership {
            member: member(rank),
            ranks,
            has_left: false,
            has_proxy_stopped: false,
        }],
        hardware: Hardware { uses_rdma: true, nics, ..Hardware::default() },
        ..Rank::default()
    }
}

fn sending(rank: u32, rates: &[u32]) -> Reply {
    let (size, carrier, rate) = (rates.len() as u32, LocalRank(0), rates[rank as usize] * 1000);
    let sample = RateSample {
        weight: 8,
        rate,
        nic_at_least: rate,
        nic_at_most: rate,
        is_sustained: true,
        ..Default::default()
    };
    let (peer, origin) = (member((rank + 1) % size), member((rank + size - 1) % size));
    Reply {
        outflows: vec![Outflow {
            carrier,
            peer,
            origin: rank,
            bytes: 1,
            rate_samples: vec![sample],
            lines: None,
        }],
        inflows: vec![Inflow { carrier, origin, incast_rate: 0, competing_percent: None, quiet: None }],
        ..Reply::default()
    }
}

/// While some link of the ring is cut.
fn waiting(rank: u32, rates: &[u32]) -> Reply {
    let cut = (0..)
        .zip(rates)
        .filter(|(_, rate)| **rate == 0)
        .map(|(from, _)| (from, (from + 1) % rates.len() as u32));
    let ends = cut.filter(|&(from, to)| rank == from || rank == to).map(|(from, to)| {
        let connection = Connection { communicator: CommId(1), from, to, channel: 0, point_to_point: false };
        End { connection, sends: rank == from, begun: 9, finished: 8, is_held: false, quiet_since: 0 }
    });
    let progress = Progress {
        rank: LocalRank(0),
        last_active: Some(0),
        entered: Vec::new(),
        ends: ends.collect(),
        sees_kernels: true,
        stopped_since: None,
        last_io: None,
    };
    let (member, function, peers) = (member(rank), ncclscope_protocol::Function::AllReduce, Vec::new());
    let wait = Wait { member, function, sequence: 7, bytes: 8, since: 0, peers, is_on_host: false };
    Reply { waits: vec![wait], progress: Some(vec![progress]), ..Reply::default() }
}
