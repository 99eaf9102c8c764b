//! A job in which nothing finishes, and no rank is in NCCL. A server that has no requests looks the same, so it is a
//! hang only if a rank has dropped out, the ranks' stacks show them waiting for each other, or the job is never idle.

use ncclscope_model::evidence::{Fault, Standstill, Symptom};
use ncclscope_model::{Component, FindingKind, Location};
use ncclscope_protocol::inspection::Inspection;
use rustc_hash::FxHashSet;

use super::pauses::LONGEST_PAUSE;
use super::{JobProgress, Stop};
use crate::roster::RankId;
use crate::settings::nanos;
use crate::{Nanos, SECOND};

/// Operations that were under way may still finish after a rank has left.
const MAX_AFTERMATH: Nanos = 2 * SECOND;

/// The job has stood still since then.
pub(super) fn find(scene: &JobProgress, since: Nanos) -> Option<Stop> {
    let JobProgress { job, roster, .. } = scene;
    let working = Vec::from_iter(roster.working().map(|(id, _)| id));
    let running = roster.ranks().filter(|rank| rank.is_listed && rank.exit.is_none()).count();
    let is_seen_whole =
        running >= roster.largest_communicator() && working.iter().all(|id| scene.progress.contains_key(id));
    if !is_seen_whole || working.len() * 2 <= running {
        return None;
    }
    let stop = |why, blamed: Option<RankId>, idle| {
        let location =
            blamed.and_then(|id| roster.rank(id)).map_or(Location::Job, |it| Location::At(it.place.clone()));
        let fault = Fault::new(Symptom::Standstill(why), location, job.time(since));
        let faults = vec![Fault { explains: vec![(FindingKind::Hang, Component::Job)], ..fault }];
        Some(Stop { faults, idle, call: None, lasted: scene.now - since })
    };
    if let Some(stopped) =
        working.iter().copied().filter(|id| scene.progress[id].stopped_since.is_some()).min()
    {
        return stop(Standstill::Stopped, Some(stopped), Vec::new());
    }
    if let Some((why, rank)) = dropout(scene, &working) {
        return stop(why, Some(rank), working);
    }
    if job.is_server() {
        return None;
    }
    let read = job.inspections.since(since).filter(|(_, it)| !it.stacks.is_empty());
    let (waiting, elsewhere): (Vec<_>, Vec<_>) = read.partition(|(_, it)| waits_for_peers(it));
    let idle = Vec::from_iter(elsewhere.iter().map(|&(id, _)| id));
    match idle[..] {
        [] | [_] if waiting.is_empty() => {}
        [only] if waiting.len() + 1 == working.len() => {
            return stop(Standstill::Elsewhere(waiting.len()), Some(only), idle);
        }
        _ if waiting.len() >= idle.len() => {
            return stop(Standstill::WaitingForPeers(waiting.len()), None, idle);
        }
        _ => {}
    }
    // Loading a model and compiling it can take minutes, in ways that no inspection shows.
    let may_be_starting =
        !job.is_past_start_up() && scene.now - since < LONGEST_PAUSE * nanos(job.settings.stall_after);
    let is_never_idle = job.agents.any_is_training() || (job.settings.runs_to_completion && !may_be_starting);
    let why = if scene.has_untimed_calls { Standstill::NoCalls } else { Standstill::AllOutside };
    stop(why, None, working).filter(|_| is_never_idle)
}

/// One of a few ranks that are not in a communicator which the rest are in.
fn dropout(
    &JobProgress { job, roster, .. }: &JobProgress,
    working: &[RankId],
) -> Option<(Standstill, RankId)> {
    let dropouts = roster.communicators().filter_map(|communicator| {
        let (members, ranks) = (|| communicator.members.values(), communicator.ranks as usize);
        let left =
            || members().filter(|it| it.left_at.is_some_and(|at| job.advanced_at <= at + MAX_AFTERMATH));
        if (1..ranks.div_ceil(2)).contains(&left().count()) {
            return Some((Standstill::LeftCommunicator, left().map(|it| it.rank).min()?));
        }
        // Only in a communicator of the whole job is it known who should have come.
        if ranks != working.len() || !(1..ranks.div_ceil(2)).contains(&ranks.saturating_sub(members().len()))
        {
            return None;
        }
        let joined = FxHashSet::from_iter(members().map(|it| it.rank));
        Some((Standstill::NeverJoined, working.iter().copied().filter(|id| !joined.contains(id)).min()?))
    });
    dropouts.min_by_key(|&(_, rank)| rank)
}

/// Whether it is in a call of PyTorch's that needs its peers. A server waits for work in a receive or a broadcast.
fn waits_for_peers(inspection: &Inspection) -> bool {
    let innermost = inspection.stacks.first().and_then(|stack| stack.frames.first()?.split_once(" ("));
    innermost.is_some_and(|(function, file)| {
        let is_of_calls = ["distributed_c10d.py", "rendezvous.py", "utils.py"]
            .iter()
            .any(|it| file.strip_prefix("torch/distributed/").is_some_and(|name| name.starts_with(it)));
        is_of_calls && !function.contains("recv") && !function.contains("broadcast") && !inspection.is_working
    })
}
