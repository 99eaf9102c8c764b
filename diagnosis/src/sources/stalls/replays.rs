//! A hang among CUDA graphs, whose replays NCCL does not report. Such a job is silent whether it works, idles or
//! hangs, so a few of its ranks are inspected now and then.
//!
//! A kernel that waits for a peer keeps its GPU busy and the GPU's memory idle. That alone could be a loop of tiny
//! operations, so it is a hang only if other ranks of the communicator run nothing at all.

use std::collections::BTreeMap;

use ncclscope_model::evidence::{Fault, Standstill, Symptom};
use ncclscope_model::{Component, FindingKind, Location};
use ncclscope_protocol::inspection::Inspection;

use super::{JobProgress, Stop};
use crate::inspections::{ANSWERED_WITHIN, BUSY_FROM, MAX_INSPECTED, sample};
use crate::roster::RankId;
use crate::{Nanos, SECOND};

const MIN_BETWEEN_LOOKS: Nanos = 5 * SECOND;
/// While nothing is suspected. Of any two, one waits if a single rank hangs.
const RANKS_IN_TURN: usize = 2;
/// Percent, of a GPU, its memory or a thread.
const IDLE_UP_TO: u32 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Doing {
    /// Its GPU runs a kernel that touches no memory, and its thread does not move.
    Waiting,
    Nothing,
    Work,
}

#[derive(Default)]
pub(super) struct Replays {
    asked: Vec<RankId>,
    asked_at: Option<Nanos>,
    turns: usize,
    /// The latest look at which some rank answered, and none waited.
    pub(super) worked_at: Nanos,
    /// For each rank that is not at work: what it does, and the first and the latest look that showed it.
    seen: BTreeMap<RankId, (Doing, Nanos, Nanos)>,
}

impl Replays {
    /// Takes the answers that have come, and returns the ranks to inspect next.
    pub(super) fn look(&mut self, scene: &JobProgress) -> Vec<RankId> {
        let JobProgress { job, roster, now, .. } = *scene;
        let asked_at = self.asked_at.unwrap_or(Nanos::MIN / 2);
        let has_answered = |&id: &RankId| job.inspections.of(id, asked_at).is_some();
        if !self.asked.iter().all(has_answered) && now - asked_at <= ANSWERED_WITHIN {
            return Vec::new();
        }
        let was_suspicious = self.is_suspicious();
        let was_seen = self.asked.iter().any(|&id| job.inspections.of(id, asked_at).flatten().is_some());
        for id in std::mem::take(&mut self.asked) {
            match job.inspections.of(id, asked_at).flatten().map_or(Doing::Work, |it| doing(scene, id, it)) {
                Doing::Work => _ = self.seen.remove(&id),
                doing => {
                    let since = self.seen.get(&id).filter(|it| it.0 == doing).map_or(asked_at, |it| it.1);
                    self.seen.insert(id, (doing, since, asked_at));
                }
            }
        }
        self.seen.retain(|id, _| scene.progress.contains_key(id));
        let is_suspicious = self.is_suspicious();
        if !is_suspicious {
            self.seen.clear();
            self.worked_at = if was_seen { now } else { self.worked_at };
        }
        let is_due = now - asked_at >= (scene.stall_after / 2).max(MIN_BETWEEN_LOOKS);
        if !is_due && is_suspicious <= was_suspicious {
            return Vec::new();
        }
        let mut ranks = Vec::from_iter(roster.working().map(|(id, _)| id));
        ranks.sort_unstable();
        if is_suspicious {
            self.asked.extend(sample(ranks, MAX_INSPECTED));
        } else if !ranks.is_empty() {
            let skipped = self.turns * RANKS_IN_TURN % ranks.len();
            self.asked.extend(ranks.iter().cycle().skip(skipped).take(RANKS_IN_TURN.min(ranks.len())));
        }
        (self.asked_at, self.turns) = (Some(now), self.turns + 1);
        self.asked.clone()
    }

    fn is_suspicious(&self) -> bool {
        self.seen.values().any(|&(doing, ..)| doing == Doing::Waiting)
    }

    /// Whether some rank has been seen to wait for as long as makes a hang.
    pub(super) fn has_long_wait(&self, stall_after: Nanos) -> bool {
        self.seen
            .values()
            .any(|&(doing, first, latest)| doing == Doing::Waiting && latest - first >= stall_after)
    }

    /// In the smallest communicator whose ranks all wait or do nothing, and have for long.
    pub(super) fn find(&self, scene: &JobProgress) -> Option<Stop> {
        let stuck =
            scene.roster.communicators().filter(|_| self.has_long_wait(scene.stall_after)).filter_map(|it| {
                let lasting = |id: RankId| {
                    let &(doing, first, latest) = self.seen.get(&id)?;
                    (latest - first >= scene.stall_after / 2).then_some((id, doing, first))
                };
                let ranks: Vec<_> =
                    it.members.values().map(|member| lasting(member.rank)).collect::<Option<_>>()?;
                let (idle, waiting): (Vec<_>, Vec<_>) =
                    ranks.into_iter().partition(|it| it.1 == Doing::Nothing);
                let since = waiting.iter().map(|it| it.2).min().filter(|_| !idle.is_empty())?;
                Some((Vec::from_iter(idle.into_iter().map(|it| it.0)), waiting.len(), since))
            });
        let (idle, waiting, since) =
            stuck.min_by_key(|(idle, waiting, _)| (idle.len() + waiting, idle[0]))?;
        let blamed = scene.roster.rank(idle[0]).filter(|_| idle.len() == 1);
        let location = blamed.map_or(Location::Job, |rank| Location::At(rank.place.clone()));
        let symptom = Symptom::Standstill(Standstill::InGraphs { waiting, idle: idle.len() });
        let fault = Fault::new(symptom, location, scene.job.time(since));
        let faults = vec![Fault { explains: vec![(FindingKind::Hang, Component::Job)], ..fault }];
        Some(Stop { faults, idle, call: None, lasted: scene.now - since })
    }
}

/// By an inspection since then.
pub(super) fn waits_for_its_gpu(scene: &JobProgress, id: RankId, since: Nanos) -> bool {
    scene.job.inspections.of(id, since).flatten().is_some_and(|it| doing(scene, id, it) == Doing::Waiting)
}

fn doing(scene: &JobProgress, id: RankId, inspection: &Inspection) -> Doing {
    let uuid_of = |id| scene.roster.rank(id).and_then(|rank| rank.place.gpu_uuid.as_ref());
    let gpu = inspection.gpus.iter().find(|gpu| Some(&gpu.uuid) == uuid_of(id));
    let Some((busy, memory)) = gpu.and_then(|gpu| gpu.busy_percent.zip(gpu.memory_busy_percent)) else {
        return Doing::Work;
    };
    let is_shared = || scene.roster.working().any(|(other, _)| other != id && uuid_of(other) == uuid_of(id));
    let moves = inspection.is_working || inspection.stacks.iter().filter(|it| it.is_main_thread).count() > 1;
    match (busy, memory) {
        (..=IDLE_UP_TO, _) => Doing::Nothing,
        // A shared GPU says nothing of who keeps it busy. A thread that waits for its GPU spins.
        (_, ..=IDLE_UP_TO) if u32::from(inspection.host.running) <= IDLE_UP_TO && is_shared() => {
            Doing::Nothing
        }
        // A server's idle stage may wait in a receive.
        (BUSY_FROM.., ..=IDLE_UP_TO) if !moves && !scene.calls.exchanging.contains(&id) => Doing::Waiting,
        _ => Doing::Work,
    }
}
