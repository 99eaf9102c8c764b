//! Stops that are no hangs yet, because the rank that is waited for is at work, or because the job has come back
//! from such a stop before. Use of the CPU excuses nothing, since hung ranks spin.

use std::collections::BTreeMap;
use std::mem::{Discriminant, discriminant};

use ncclscope_model::evidence::{Standstill, Symptom};
use ncclscope_model::words::{count, time};
use ncclscope_protocol::Function;
use ncclscope_protocol::inspection::Inspection;
use rustc_hash::FxHashSet;

use super::{JobProgress, Stop, between_inspections};
use crate::inspections::{ANSWERED_WITHIN, busy_gpu};
use crate::roster::{RankId, Roster};
use crate::{Nanos, SECOND};

/// Multiples of `stall_after`.
pub(super) const LONGEST_PAUSE: Nanos = 10;
/// What was read until then belongs to the last step.
pub(super) const IO_COUNTS_AFTER: Nanos = 2 * SECOND;
const MAX_KINDS: usize = 256;

/// What makes two stops alike.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    /// The call with its bytes, and the first rank that is waited for.
    Wait((Function, u64), Option<RankId>),
    Standstill(Discriminant<Standstill>),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    Io,
    AtWork,
    Recurring,
}

#[derive(Default)]
pub(super) struct Pauses {
    current: Option<Pause>,
    /// Those that lasted at least half of `stall_after`, and ended.
    recovered: FxHashSet<Kind>,
    /// How many have ended, and their length.
    totals: BTreeMap<Reason, (usize, Nanos)>,
}

struct Pause {
    /// A standstill during start-up has none, since it says nothing of later ones.
    kind: Option<Kind>,
    /// The latest round in which an inspection showed work.
    worked_at: Option<Nanos>,
    lasted: Nanos,
    seen_at: Nanos,
    /// The latest that it had. One that became a hang has none.
    reason: Option<Reason>,
    is_excused: bool,
}

impl Pauses {
    /// Takes this round's stop, however short, and says whether it is a pause.
    pub(super) fn update(&mut self, scene: &JobProgress, stop: Option<&Stop>) -> bool {
        let after = scene.stall_after;
        if let Some(over) = self.current.take_if(|it| stop.is_none() && scene.job.advanced_at > it.seen_at) {
            self.end(&over, after);
        }
        let Some(stop) = stop.filter(|stop| !stop.idle.is_empty()) else { return false };
        let kind = match &stop.faults[0].symptom {
            Symptom::Standstill(why) => {
                scene.job.is_past_start_up().then(|| Kind::Standstill(discriminant(why)))
            }
            _ => stop.call.map(|call| Kind::Wait(call, stop.idle.iter().copied().min())),
        };
        let since = scene.now - stop.lasted;
        let does_io = |id: &RankId| {
            let last_io = scene.progress.get(id).and_then(|it| it.last_io);
            last_io.is_some_and(|at| at > since + IO_COUNTS_AFTER && scene.now - at < after)
        };
        let is_at_work = |&id: &RankId| {
            scene.job.inspections.of(id, since).flatten().is_some_and(|it| is_at_work(scene.roster, id, it))
        };
        let worked_at = stop.idle.iter().any(is_at_work).then_some(scene.now);
        let worked_at = worked_at.or(self.current.as_ref().and_then(|it| it.worked_at));
        // One inspection can fall into a long call, so it takes two to deny the work.
        let until_the_next = between_inspections(after) + ANSWERED_WITHIN;
        let at_work = worked_at.filter(|at| scene.now - at < until_the_next).map(|_| Reason::AtWork);
        let reason = stop
            .idle
            .iter()
            .any(does_io)
            .then_some(Reason::Io)
            .or(at_work)
            .or(kind.filter(|it| self.recovered.contains(it)).map(|_| Reason::Recurring));
        // Ranks that are all at work keep nobody waiting, for however long.
        let is_unlimited = at_work.is_some()
            && matches!(
                stop.faults[0].symptom,
                Symptom::Standstill(Standstill::AllOutside | Standstill::NoCalls)
            );
        let is_excused = reason.is_some() && (is_unlimited || stop.lasted < LONGEST_PAUSE * after);
        let earlier = self.current.take().and_then(|it| it.reason);
        let reason = reason.or(earlier).filter(|_| is_excused || stop.lasted < after);
        self.current =
            Some(Pause { kind, worked_at, lasted: stop.lasted, seen_at: scene.now, reason, is_excused });
        is_excused
    }

    fn end(&mut self, pause: &Pause, stall_after: Nanos) {
        if pause.lasted >= stall_after / 2 && self.recovered.len() < MAX_KINDS {
            self.recovered.extend(pause.kind);
        }
        if let Some(reason) = pause.reason {
            let (count, nanos) = self.totals.entry(reason).or_default();
            (*count, *nanos) = (*count + 1, *nanos + pause.lasted);
        }
    }

    pub(super) fn is_paused(&self) -> bool {
        self.current.as_ref().is_some_and(|it| it.is_excused)
    }

    /// The present pause has no figures, since each wording of a note is a series of its own.
    pub(super) fn notes(&self, is_running: bool) -> impl Iterator<Item = String> {
        let current =
            self.current.iter().filter(move |it| it.is_excused && is_running).filter_map(|it| it.reason);
        let current = current
            .map(|reason| format!("The job is paused {}. That is not yet called a hang.", reason.words()));
        let past = self.totals.iter().map(|(reason, &(pauses, nanos))| {
            format!(
                "The job paused {} {}, which cost it {}.",
                count(pauses, "time"),
                reason.words(),
                time(nanos as f64 / 1e9)
            )
        });
        current.chain(past)
    }
}

/// A loop that mostly waits for its GPU is seen in few places, as one that polls is.
pub(super) fn is_at_work(roster: &Roster, rank: RankId, inspection: &Inspection) -> bool {
    let moves = inspection.stacks.iter().filter(|stack| stack.is_main_thread).count() > 1;
    inspection.is_working || (moves && busy_gpu(roster, rank, inspection).is_some())
}

impl Reason {
    fn words(self) -> &'static str {
        match self {
            Self::Io => "for a rank that reads or writes in bulk, as for a checkpoint",
            Self::AtWork => "for a rank that is at work outside NCCL",
            Self::Recurring => "in a wait that it has come back from before",
        }
    }
}
