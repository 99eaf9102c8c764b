//! Pods belong to tenants. Whatever their agents say, diagnosis goes on, and names only places that the API gave it.

use std::time::Duration;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use ncclscope_diagnosis::{AgentIdentity, Diagnosis, Settings};
use ncclscope_protocol::observation::*;
use ncclscope_protocol::silence::{HoldUp, Silence};
use ncclscope_protocol::{Function, Reply};

const PODS: u32 = 4;
const ROUND: i64 = 500_000_000;

/// Says mostly plausible things, so that they get far, and now and then the most extreme that decoding allows.
struct Stranger {
    dice: Rng,
    pod: u32,
    now: i64,
}

impl Stranger {
    fn number(&mut self, usual: u32) -> u32 {
        if self.dice.u8(..20) == 0 { [0, u32::MAX][self.dice.usize(..2)] } else { self.dice.u32(..usual) }
    }

    fn time(&mut self) -> i64 {
        if self.dice.u8(..50) == 0 {
            [-1 << 60, 1 << 60][self.dice.usize(..2)]
        } else {
            self.now - self.dice.i64(0..4 * ROUND)
        }
    }

    fn some<T>(&mut self, most: usize, make: impl Fn(&mut Self) -> T) -> Vec<T> {
        (0..self.dice.usize(..=most)).map(|_| make(self)).collect()
    }

    fn member(&mut self) -> Member {
        Member { communicator: CommId(1), rank: self.number(PODS) }
    }

    fn connection(&mut self) -> Connection {
        let (from, to) = (self.number(PODS), self.number(PODS));
        Connection { communicator: CommId(1), from, to, channel: 0, point_to_point: from % 2 == 0 }
    }

    fn chunks(&mut self) -> Chunks {
        let (connection, first) = (self.connection(), (self.now / ROUND * 40) as u32);
        let sends = connection.from == self.pod;
        let chunk = |index| {
            let (began, ended) = (self.time(), self.time());
            Chunk {
                ordinal: first + index,
                bytes: [1 << 20, u32::MAX][usize::from(index == 7)],
                began: began.min(ended),
                ended,
            }
        };
        Chunks { carrier: LocalRank(0), connection, sends, chunks: (0..40).map(chunk).collect() }
    }

    fn rate_sample(&mut self) -> RateSample {
        let [age_millis, weight, rate, nic_at_least, nic_at_most] =
            [500, 9, 900, 900, 900].map(|usual| self.number(usual));
        let [at_most, origin_percent, incast_at_most] =
            [900, 100, 900].map(|usual| self.dice.bool().then(|| self.number(usual)));
        let (is_sustained, is_even) = (self.dice.bool(), self.dice.bool());
        RateSample {
            age_millis,
            weight,
            rate,
            nic_at_least,
            nic_at_most,
            is_sustained,
            is_even,
            at_most,
            origin_percent,
            incast_at_most,
            is_steady: self.dice.bool(),
        }
    }

    fn end(&mut self) -> End {
        let [begun, finished] = [3, 2].map(|usual| self.number(usual).into());
        let (connection, quiet_since) = (self.connection(), self.time());
        End { connection, sends: self.dice.bool(), begun, finished, is_held: self.dice.bool(), quiet_since }
    }

    fn usage(&mut self) -> Usage {
        let contacts = [Contact::Sent, Contact::SentBeforeAll, Contact::Received, Contact::Swapped];
        let partner = |it: &mut Self| {
            let [messages, sent, received, awaited_millis] = [(); 4].map(|()| it.dice.u64(..));
            let (peer, first_contact) = (it.member(), contacts[it.dice.usize(..4)]);
            Partner { peer, first_contact, messages, sent, received, awaited_millis }
        };
        let group = |it: &mut Self| {
            let [operations, bytes, scattered_bytes] = [(); 3].map(|()| it.dice.u64(..) >> it.dice.u8(..64));
            Group { communicator: it.member().communicator, operations, bytes, scattered_bytes }
        };
        let (elapsed_millis, in_nccl_millis) = (self.number(1000).into(), self.dice.u64(..));
        let (partners, groups) = (self.some(3, partner), self.some(3, group));
        Usage { rank: LocalRank(0), elapsed_millis, in_nccl_millis, partners, groups }
    }

    fn reply(&mut self, after: Cursor) -> Reply {
        let (own, carrier) = (Member { communicator: CommId(1), rank: self.pod }, LocalRank(0));
        let rank = Rank {
            id: carrier,
            pid: 1,
            node: "forged".into(),
            job_rank: Some(self.number(PODS)),
            has_exited: self.dice.u8(..30) == 0,
            exit_status: self.dice.bool().then(|| self.dice.u8(..2)),
            exit_signal: self.dice.bool().then(|| self.dice.u8(..16)),
            ended_at: (self.dice.u8(..30) == 0).then(|| self.time()),
            setup: format!("a={} ==", self.dice.u8(..2)),
            memberships: vec![Membership {
                member: own,
                ranks: self.number(PODS + 1),
                has_left: false,
                has_proxy_stopped: self.dice.u8(..30) == 0,
            }],
            hardware: Hardware { uses_rdma: self.pod > 1, ..Hardware::default() },
        };
        let clock = if self.dice.u8(..40) == 0 { self.time() } else { self.now };
        let (outside_nccl_micros, period_micros) =
            (self.number(100_000 * (1 + self.pod)), self.number(500_000));
        let progress = Progress {
            rank: carrier,
            last_active: Some(self.time()),
            entered: vec![],
            ends: self.some(9, Self::end),
            sees_kernels: true,
            last_io: self.dice.bool().then(|| self.time()),
            stopped_since: (self.dice.u8(..10) == 0).then(|| self.time()),
        };
        Reply {
            after,
            cursor: Cursor { instance: 1, round: after.round + 1 },
            asked_at: clock,
            answered_at: clock,
            roster: Some(vec![rank]),
            blind_spots: Default::default(),
            totals: ncclscope_protocol::observation::AgentTotals {
                operations: self.dice.u64(..),
                records: self.dice.u64(..),
                lost_records: self.dice.u64(..),
                step_micros: Some(self.dice.u32(..)),
            },
            steps: StepTotals {
                steps: self.dice.u64(..) >> self.dice.u8(..64),
                nanos: self.dice.u64(..),
                bytes: self.dice.u64(..2),
                operations: [(Function::AllReduce, self.dice.u64(..))].into(),
                is_training: self.dice.bool(),
            },
            nics: self.some(3, |it| {
                let mut count = || it.dice.bool().then(|| it.dice.u64(..) >> it.dice.u8(..64));
                let [sent_bytes, received_bytes, errors, times_down, wait_ticks, ecn_marks] =
                    [(); 6].map(|()| count());
                let counters = NicCounters {
                    sent_bytes,
                    received_bytes,
                    errors,
                    times_down,
                    wait_ticks,
                    ecn_marks,
                    ..NicCounters::default()
                };
                NicStatus {
                    name: it.dice.u8(..3).to_string(),
                    is_used: it.dice.bool(),
                    is_up: it.dice.bool(),
                    gigabits: Some(it.dice.u32(..)),
                    pcie: Some(PcieLink { lanes: it.dice.u8(..), gigatransfers: it.dice.u8(..) }),
                    counters,
                    ..NicStatus::default()
                }
            }),
            inspections: Vec::new(),
            silences: self.some(20, |it| {
                let (End { connection, sends, .. }, [from, began, until]) =
                    (it.end(), [(); 3].map(|()| it.time()));
                Silence {
                    carrier,
                    connection,
                    sends,
                    ordinal: it.number(40),
                    from,
                    began,
                    until,
                    was_held: true,
                }
            }),
            hold_ups: Some(self.some(2, |it| HoldUp {
                rank: carrier,
                from: it.time(),
                until: it.time(),
                millis: it.number(300),
            })),
            calls: self.some(3, |it| ncclscope_protocol::observation::Calls {
                member: if it.dice.bool() { own } else { it.member() },
                collectives: it.dice.u32(..),
                untimed: it.dice.bool().then(|| (Function::AllReduce, it.dice.u64(..))),
                latest_at: it.time(),
            }),
            usage: Some(self.some(3, Self::usage)),
            has_stuck_send: self.dice.bool(),
            chunks: self.some(30, Self::chunks),
            outflows: self.some(3, |it| Outflow {
                carrier,
                peer: it.member(),
                origin: own.rank,
                bytes: it.dice.u64(..),
                rate_samples: it.some(usize::from(own.rank > 1) * 9, Self::rate_sample),
                lines: Some(Lines {
                    fastest: Some(Line { latency_nanos: it.number(9), megabits: it.number(9) }),
                    all: None,
                }),
            }),
            inflows: self.some(9, |it| Inflow {
                carrier,
                origin: it.member(),
                incast_rate: it.number(100),
                competing_percent: it.dice.bool().then(|| it.number(100)),
                quiet: it.dice.bool().then(|| QuietTime {
                    percent: it.number(50),
                    competing_percent: it.number(50),
                    megabits: it.number(900),
                }),
            }),
            activity: vec![Activity {
                rank: carrier,
                outside_nccl_micros,
                has_advanced: true,
                period_micros,
                replica_groups: vec![CommId(1)],
                has_untimed_work: self.dice.bool(),
            }],
            waits: self.some(2, |it| Wait {
                member: own,
                function: [Function::AllReduce, Function::Recv][it.dice.usize(..2)],
                sequence: it.number(2),
                bytes: it.number(2).into(),
                since: it.time(),
                is_on_host: it.dice.bool(),
                peers: it.some(2, |it| it.number(PODS)),
            }),
            progress: Some(vec![progress]),
        }
    }
}

#[test]
fn nonsense_from_agents_neither_panics_nor_forges_a_node() {
    let (second, mut findings) = (Duration::from_secs(1), 0);
    for seed in 0..30 {
        let settings =
            Settings { slow_for: second, late_for: second, stall_after: second, ..Settings::default() };
        let mut diagnosis = Diagnosis::new(settings);
        for round in 0..60 {
            let time = Timestamp::UNIX_EPOCH + SignedDuration::from_nanos(round * ROUND);
            for pod in 0..PODS {
                let source =
                    AgentIdentity { id: pod.to_string(), pod: None, node: Some(format!("node{pod}")) };
                let dice = Rng::with_seed((seed * 1000 + round as u64) * 10 + u64::from(pod));
                let reply =
                    Stranger { dice, pod, now: round * ROUND }.reply(diagnosis.request(&source).after);
                diagnosis.absorb(&source, time, time, Reply::decode(&reply.encode()).unwrap());
            }
            diagnosis.conclude(time);
            let stages = diagnosis.snapshot().details.pipeline.clone().unwrap_or_default().stages;
            assert!(stages.iter().all(|stage| (stage.bubble_share..=1.0).contains(&stage.waiting_share)));
        }
        for finding in diagnosis.findings() {
            findings += 1;
            let mut places = finding.location.places();
            assert!(places.all(|place| place.node.starts_with("node")), "seed {seed}: {finding:?}");
            assert!(finding.measure.delay_seconds().is_none_or(f64::is_finite), "seed {seed}: {finding:?}");
        }
    }
    assert!(findings > 30, "only {findings} findings: the nonsense no longer reaches the detectors");
}
