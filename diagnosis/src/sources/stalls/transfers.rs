//! Transfers that both ends are ready for, and that do not arrive.
//!
//! A crash, an abort or a revoke leaves such transfers on healthy links. So time counts only until the
//! communicator broke, a member fell silent, or the process at either end stopped.

use std::collections::{BTreeMap, BTreeSet};

use ncclscope_model::Location;
use ncclscope_model::evidence::{Evidence, Fault, Stall, StallCourse, Symptom};
use ncclscope_protocol::observation::{CommId, Connection, End};
use rustc_hash::{FxHashMap, FxHashSet};

use super::JobProgress;
use crate::roster::{Ports, RankId};
use crate::{Nanos, SECOND};

/// How long a transfer can have been stuck before we first see it: ranks are asked only once some have waited.
const UNSEEN_START: Nanos = 3 * SECOND + SECOND / 2;
/// RDMA gives up after about 30 s and the job dies, sooner than a stall is due. This long will do then.
const STUCK_WHEN_A_JOB_DIES: Nanos = 10 * SECOND;
/// How long after one rank's death the others can still finish transfers.
const MAX_CRASH_SPREAD: Nanos = 5 * SECOND;
const FATAL_STALL_STAYS_FOR: Nanos = 600 * SECOND;

#[derive(Default)]
pub(super) struct Transfers {
    stuck: BTreeMap<Connection, Stuck>,
    /// What to report if the job dies before the next round. By then its pods and their places may be gone.
    if_fatal: Vec<Evidence>,
    /// Stalls that their jobs did not outlive, with when that was.
    fatal: Vec<(Evidence, Nanos)>,
}

#[derive(Clone, Copy)]
struct Stuck {
    ends: (RankId, RankId),
    /// How many chunks had arrived.
    arrived: u64,
    since: Nanos,
    first_seen: Nanos,
    last_seen: Nanos,
    /// From when on something other than the link explains it.
    explained_at: Option<Nanos>,
    /// The sender's NIC says that all it was given has been acknowledged.
    is_all_sent: bool,
}

impl Stuck {
    /// Nothing at first sight: the two ends were not asked at the same instant.
    fn lasted(&self) -> Nanos {
        let until = self.last_seen.min(self.explained_at.unwrap_or(Nanos::MAX));
        if self.first_seen == self.last_seen {
            0
        } else {
            until - self.since.max(self.first_seen - UNSEEN_START)
        }
    }
}

impl Transfers {
    /// Also says whether any transfer looks stuck, if not yet for long enough.
    pub(super) fn evidence(&mut self, scene: &JobProgress, any_is_silent: bool) -> (Vec<Evidence>, bool) {
        let before = std::mem::replace(&mut self.stuck, stuck(scene));
        let has_ended =
            |member| scene.roster.state_of(member).is_none_or(|state| scene.roster.ended_at(state).is_some());
        let mut breaks = FxHashMap::default();
        let mut explained_at = |Connection { communicator, .. }, stuck: &Stuck| {
            let (broken_at, silences) = breaks
                .entry(communicator)
                .or_insert_with(|| (scene.roster.broken_at(communicator), silences(scene, communicator)));
            // A job that went on after an agent fell silent has not lost that agent's ranks.
            let silent_at = silences.range(stuck.since - MAX_CRASH_SPREAD..).next().copied();
            let stopped = [stuck.ends.0, stuck.ends.1].map(|rank| scene.progress.get(&rank)?.stopped_since);
            stopped.into_iter().chain([*broken_at, silent_at]).flatten().min()
        };
        for (&connection, stuck) in &mut self.stuck {
            stuck.explained_at = explained_at(connection, stuck);
        }
        let is_heard =
            |(sender, receiver)| [sender, receiver].iter().all(|rank| scene.progress.contains_key(rank));
        let could_be_fatal = |stuck: &Stuck| stuck.lasted() >= STUCK_WHEN_A_JOB_DIES.min(scene.stall_after);
        let mut has_died = false;
        for (connection, mut earlier) in before {
            earlier.explained_at = explained_at(connection, &earlier).or(earlier.explained_at);
            let is_remembered = scene.now - earlier.last_seen < 5 * SECOND
                || (any_is_silent && earlier.lasted() >= scene.stall_after);
            match self.stuck.get_mut(&connection) {
                Some(stuck) if stuck.arrived == earlier.arrived => stuck.first_seen = earlier.first_seen,
                Some(_) => {}
                None if has_ended(connection.sender()) || has_ended(connection.receiver()) => {
                    has_died |= could_be_fatal(&earlier)
                }
                // One end has not been heard this round.
                None if is_remembered && !is_heard(earlier.ends) => {
                    self.stuck.insert(connection, earlier);
                }
                None => {}
            }
        }
        self.stuck.retain(|_, stuck| stuck.explained_at.is_none() || could_be_fatal(stuck));
        if has_died && self.fatal.is_empty() {
            self.fatal.extend(self.if_fatal.drain(..).map(|stall| (stall, scene.now)));
        }
        let long_stuck = self.stuck.values().copied().filter(could_be_fatal).collect();
        self.if_fatal = stalls(long_stuck, scene, StallCourse::WasFatal);
        self.fatal.retain(|(_, at)| scene.now - at < FATAL_STALL_STAYS_FOR);

        // One that is explained by now had lasted long enough before, and will get no longer.
        let is_due = |stuck: &Stuck| stuck.lasted() >= scene.stall_after || stuck.explained_at.is_some();
        let due = self.stuck.values().copied().filter(is_due).collect();
        let mut evidence: Vec<_> = self.fatal.iter().map(|(stall, _)| stall.clone()).collect();
        if evidence.is_empty() {
            evidence = stalls(due, scene, StallCourse::Lasts);
        }
        (
            evidence,
            !self.fatal.is_empty()
                || self.stuck.values().any(|stuck| is_due(stuck) || stuck.lasted() >= scene.stall_after / 2),
        )
    }
}

/// When the agents that have fallen silent were last heard. Their nodes may have died.
fn silences(scene: &JobProgress, communicator: CommId) -> BTreeSet<Nanos> {
    let members = scene.roster.communicator(communicator).into_iter().flat_map(|it| it.members.values());
    let agents = members.filter_map(|member| scene.agents.get(member.rank.agent));
    agents.filter(|agent| !agent.is_heard(scene.now)).filter_map(|agent| agent.heard_at).collect()
}

fn stuck(scene: &JobProgress) -> BTreeMap<Connection, Stuck> {
    let ends = || {
        scene.progress.iter().flat_map(|(&rank, progress)| progress.ends.iter().map(move |end| (rank, end)))
    };
    let sends: FxHashMap<Connection, (RankId, &End)> =
        ends().filter(|(_, end)| end.sends).map(|(rank, end)| (end.connection, (rank, end))).collect();
    let posted = ends().filter(|(_, end)| !end.sends && end.begun > end.finished);
    let ready = |receive: &End| {
        let &(sender, send) = sends.get(&receive.connection)?;
        let is_ready = send.begun > receive.finished || (send.is_held && send.begun == receive.finished);
        is_ready.then_some((sender, send))
    };
    // Under PXN a node's sends to one peer leave together, so none is ready until all are.
    let group = |receive: &End| {
        let sender = scene.roster.rank(scene.roster.member(receive.connection.sender())?)?;
        let is_grouped = receive.connection.point_to_point && sender.hardware.uses_rdma;
        is_grouped.then_some((Connection { from: 0, ..receive.connection }, &sender.place.node))
    };
    let unready = posted.clone().filter(|(_, receive)| ready(receive).is_none());
    let incomplete: FxHashSet<_> = unready.filter_map(|(_, receive)| group(receive)).collect();
    let stuck = posted.filter_map(|(receiver, receive)| {
        let (sender, send) =
            ready(receive).filter(|_| group(receive).is_none_or(|group| !incomplete.contains(&group)))?;
        let stuck = Stuck {
            ends: (sender, receiver),
            arrived: receive.finished,
            since: receive.quiet_since,
            first_seen: scene.now,
            last_seen: scene.now,
            explained_at: None,
            is_all_sent: send.finished > receive.finished,
        };
        Some((receive.connection, stuck))
    });
    stuck.collect()
}

/// One for each link.
fn stalls(
    mut stuck: Vec<Stuck>,
    &JobProgress { job, roster, .. }: &JobProgress,
    course: StallCourse,
) -> Vec<Evidence> {
    stuck.sort_by_key(|stuck| stuck.since);
    let (mut links, mut seen) = (Vec::<(Ports, Stuck)>::new(), FxHashSet::default());
    for stuck in stuck {
        let ports = roster.between(stuck.ends.0, stuck.ends.1);
        links.extend(ports.filter(|&ports| seen.insert(ports)).map(|ports| (ports, stuck)));
    }
    // RDMA completes a send only once the far NIC has it. Then the data is there, and the process is not taking it.
    let delivered =
        links.iter().filter(|(ports, stuck)| stuck.is_all_sent && job.sender_timed.contains(ports));
    let mut evidence = Vec::new();
    for ((_, receiver), stuck) in Vec::from_iter(delivered.copied()) {
        if links.extract_if(.., |((from, to), _)| *from == receiver || *to == receiver).count() > 0 {
            let location = roster.rank(stuck.ends.1).map(|rank| Location::At(rank.place.clone()));
            evidence.extend(
                location.map(|at| Fault::new(Symptom::NotReceiving, at, job.time(stuck.since)).into()),
            );
        }
    }
    evidence.extend(links.into_iter().filter_map(|((from, to), stuck)| {
        let [from, to] = [roster.port(from)?, roster.port(to)?].map(|port| (*port.place).clone());
        Some(Evidence::Stall(Box::new(Stall { from, to, since: job.time(stuck.since), course })))
    }));
    evidence
}
