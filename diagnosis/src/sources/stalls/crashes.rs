//! Follows the ranks that end, until it is clear whether the first of them crashed (`first_to_end`).

use std::collections::BTreeMap;

use ncclscope_model::evidence::{Ending, Fact, Fault, PodEnding, Symptom};
use ncclscope_model::{Component, FindingKind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::JobProgress;
use super::first_to_end::{End, Ends, Verdict};
use crate::agents::AgentId;
use crate::job::JobContext;
use crate::roster::{RankId, Roster};
use crate::{Nanos, SECOND};

/// By then a job that is ended as a whole has lost most of its ranks, and a silent agent is known to be.
const SETTLES_IN: Nanos = 2 * SECOND + SECOND / 2;
/// Operations finish for so long after one rank's death. Later ones show that the job goes on.
const MAX_AFTERMATH: Nanos = 5 * SECOND;
/// A large job's pods are deleted one after another, with no longer gaps than this.
const DELETIONS_END_AFTER: Nanos = 5 * SECOND;
/// A container's status may come so long after its ranks have ended.
const FORGOTTEN_AFTER: Nanos = 15 * SECOND;
/// A peer that has waited so long misses the rank.
const MISSED_AFTER: Nanos = 2 * SECOND;

#[derive(Default)]
pub(super) struct Crashes {
    ends: BTreeMap<RankId, (End, bool)>,
    /// The roster's greatest size. It bounds `ends`, which a pod could otherwise grow for ever.
    peak_ranks: usize,
    /// Ranks whose ends are dealt with.
    settled: FxHashSet<RankId>,
    /// With when we heard of it.
    pods: FxHashMap<AgentId, (PodEnding, Nanos)>,
    peers: Option<Peers>,
    /// The hang that the job was lately in, though not yet for long enough, and when it was last seen.
    short_hang: (Vec<Fault>, Nanos),
    faults: Vec<Fault>,
}

/// The ranks that communicators join to one rank, directly or not.
struct Peers {
    of: RankId,
    ranks: FxHashSet<RankId>,
    are_all_seen: bool,
}

impl Crashes {
    /// A pod that is deleted because it has failed has still failed, and one that fails as it is deleted has not.
    pub(super) fn note(&mut self, agent: AgentId, ending: PodEnding, now: Nanos) {
        let is_news = |(known, at): &(PodEnding, Nanos)| match known {
            PodEnding::Cancelled | PodEnding::Evicted(_) => false,
            PodEnding::Failed(_) if ending == PodEnding::OutOfMemory => true,
            _ => now - at > FORGOTTEN_AFTER,
        };
        if self.pods.get(&agent).is_none_or(is_news) {
            self.pods.insert(agent, (ending, now));
        }
    }

    /// A pod that goes with no word of why was deleted, unless its ranks had finished.
    pub(super) fn retire(&mut self, agent: AgentId, now: Nanos) {
        let mut ends = self.ends.values().filter(|(end, _)| end.agent == agent).peekable();
        if ends.peek().is_none() || !ends.all(|(end, _)| end.is_good()) {
            self.note(agent, PodEnding::Cancelled, now);
        }
    }

    /// Takes this round's hang, however short. One that a watchdog ends is out of sight a little before its ranks end.
    pub(super) fn note_hang(&mut self, job: &JobContext, hang: Option<&[Fault]>) {
        match hang {
            _ if !self.ends.is_empty() => {}
            Some(faults) => self.short_hang = (faults.to_vec(), job.now),
            None if may_be_ending(job, self.short_hang.1) => {}
            None => self.short_hang.0.clear(),
        }
    }

    /// `is_explained` says that the job had stopped for another reason, which the ends follow from.
    pub(super) fn faults(&mut self, scene: &JobProgress, is_explained: bool) -> &[Fault] {
        if scene.job.has_roster_changed {
            self.follow(scene);
        }
        let (Some(last), Some((&first, first_at))) = (
            self.ends.values().map(|(end, _)| end.at).max(),
            self.ends.iter().map(|(id, (end, _))| (id, end.at)).min_by_key(|it| it.1),
        ) else {
            return &[];
        };
        if self.peers.as_ref().is_none_or(|it| it.of != first && !it.ranks.contains(&first)) {
            self.peers = Some(Peers::of(first, scene.roster));
        }
        let is_over = self
            .peers
            .iter()
            .flat_map(|it| &it.ranks)
            .all(|id| self.ends.contains_key(id) || self.settled.contains(id));
        if scene.job.advanced_at > last + MAX_AFTERMATH
            || (is_over && self.faults.is_empty() && scene.now - last > FORGOTTEN_AFTER)
        {
            self.settled.extend(std::mem::take(&mut self.ends).into_keys());
            (self.peers, self.faults) = Default::default();
        } else if is_explained {
            self.faults.retain(|it| it.symptom.kind() == FindingKind::Crash);
        } else if scene.now - first_at >= SETTLES_IN || !scene.roster.is_running() {
            // What was once a crash stays one, though more ends blur it.
            self.faults = self.judge(scene, first).unwrap_or(std::mem::take(&mut self.faults));
        }
        &self.faults
    }

    fn follow(&mut self, JobProgress { roster, agents, victims, .. }: &JobProgress) {
        self.settled.retain(|&id| roster.rank(id).is_some_and(|rank| rank.ended_at.is_some()));
        self.ends.retain(|&id, _| roster.rank(id).is_none_or(|rank| rank.ended_at.is_some()));
        self.peak_ranks = self.peak_ranks.max(roster.ranks().count());
        for (id, rank) in roster.ranks_by_id().filter(|(id, _)| !self.settled.contains(id)) {
            let Some(at) = rank.ended_at else { continue };
            if self.ends.len() >= 2 * self.peak_ranks && !self.ends.contains_key(&id) {
                continue;
            }
            let end = End { at, how: rank.ending(), agent: id.agent, place: rank.place.clone() };
            self.ends.entry(id).or_insert((end, victims.contains_key(&id))).0.how = rank.ending();
        }
        let in_use = FxHashSet::from_iter(self.ends.keys().map(|id| id.agent));
        self.pods.retain(|&id, _| agents.get(id).is_some() || in_use.contains(&id));
    }

    fn judge(&self, scene: &JobProgress, first: RankId) -> Option<Vec<Fault>> {
        let (peers, (first_end, had_waited)) = (self.peers.as_ref()?, &self.ends[&first]);
        let pod_of = |agent: AgentId| {
            let (ending, at) = self.pods.get(&agent)?;
            let is_lasting = matches!(ending, PodEnding::Cancelled | PodEnding::Evicted(_));
            (is_lasting || *at > first_end.at - MAX_AFTERMATH).then_some(ending)
        };
        let cancelled = peers
            .ranks
            .iter()
            .filter_map(|id| self.pods.get(&id.agent))
            .filter(|it| it.0 == PodEnding::Cancelled);
        let (cancelled, cancelled_at) =
            cancelled.fold((0, None), |(count, latest), it| (count + 1, latest.max(Some(it.1))));
        if pod_of(first.agent) == Some(&PodEnding::Cancelled)
            && (cancelled * 2 > peers.ranks.len() || cancelled_at > Some(scene.now - DELETIONS_END_AFTER))
        {
            return None;
        }
        // A watchdog ends a rank that has waited too long in one of these ways.
        let has_given_up = match first_end.how {
            Ending::Failed(_) | Ending::Killed(6) => true,
            Ending::Vanished | Ending::Left => matches!(pod_of(first.agent), Some(PodEnding::Failed(_))),
            _ => false,
        };
        let could_have = has_given_up || matches!(first_end.how, Ending::Vanished | Ending::Left);
        if *had_waited
            && could_have
            && !self.short_hang.0.is_empty()
            && matches!(pod_of(first.agent), None | Some(PodEnding::Failed(_)))
        {
            let fatal = |hang: &Fault| Fault { facts: vec![Fact::WasFatal], ..hang.clone() };
            return has_given_up.then(|| self.short_hang.0.iter().map(fatal).collect());
        }

        let silent = peers.ranks.iter().filter(|id| !self.ends.contains_key(id)).filter_map(|&id| {
            let heard_at = scene.agents.get(id.agent).filter(|it| !it.is_heard(scene.now))?.heard_at?;
            (heard_at <= first_end.at).then_some(&scene.roster.rank(id)?.place.node)
        });
        let ends = Ends {
            all: self
                .ends
                .iter()
                .filter(|(id, _)| peers.ranks.contains(id))
                .map(|(_, (end, _))| end)
                .collect(),
            ranks: peers.ranks.len(),
            are_all_seen: peers.are_all_seen,
            silent_node: silent.min(),
            is_missed: scene
                .waits
                .iter()
                .any(|(id, _, age)| *age >= MISSED_AFTER && peers.ranks.contains(id)),
            pod_of: &pod_of,
        };
        let Verdict { crash, location, at } = ends.verdict()?;
        let fault = Fault::new(Symptom::Crash(crash), location, scene.job.time(at));
        Some(vec![Fault { explains: vec![(FindingKind::Crash, Component::Job)], ..fault }])
    }
}

/// Whether a job that was waiting until then could be on its way down. An abort makes its last operations finish.
pub(super) fn may_be_ending(job: &JobContext, waited_until: Nanos) -> bool {
    job.now - waited_until < FORGOTTEN_AFTER && job.advanced_at - waited_until < SETTLES_IN
}

impl Peers {
    fn of(rank: RankId, roster: &Roster) -> Self {
        let mut peers = Self { of: rank, ranks: FxHashSet::from_iter([rank]), are_all_seen: true };
        let mut rest = Vec::from_iter(roster.communicators());
        loop {
            let joined =
                Vec::from_iter(rest.extract_if(.., |it| {
                    it.members.values().any(|member| peers.ranks.contains(&member.rank))
                }));
            if joined.is_empty() {
                return peers;
            }
            for communicator in joined {
                peers.ranks.extend(communicator.members.values().map(|member| member.rank));
                peers.are_all_seen &= communicator.members.len() >= communicator.ranks as usize;
            }
        }
    }
}
