//! Since when a job that has stopped has shown no sign of work. This is stricter than `pauses`, which end after a time
//! so that somebody looks: a job may be restarted on the strength of it, so here work excuses a stop of any length.

use ncclscope_protocol::inspection::Inspection;
use rustc_hash::FxHashSet;

use super::JobProgress;
use super::pauses::{IO_COUNTS_AFTER, is_at_work};
use crate::Nanos;
use crate::inspections::Inspections;
use crate::roster::RankId;

/// In the file of a frame. Each of these only saves or loads.
const CHECKPOINT_FILES: [&str; 5] = [
    "torch/serialization.py",
    "torch/distributed/checkpoint/",
    "dist_checkpointing/",
    "safetensors/",
    "orbax/",
];
/// In the name of a function, beside `save` or `load`. Alone, "checkpoint" also means recomputing activations.
const CHECKPOINT_WORDS: [&str; 6] = ["checkpoint", "ckpt", "pretrained", "model", "state", "snapshot"];

#[derive(Default)]
pub(super) struct Activity {
    /// When this round's stop began, if there is one.
    stopped_at: Option<Nanos>,
    /// The latest sign of work during a stop.
    worked_at: Option<Nanos>,
}

impl Activity {
    pub(super) fn begin_round(&mut self) {
        self.stopped_at = None;
    }

    /// Takes this round's stop, and the ranks that hold it up if those are known.
    pub(super) fn note_stop(&mut self, scene: &JobProgress, lasted: Nanos, idle: &[RankId]) {
        let since = scene.now - lasted;
        // Any rank's writing counts, since it may be saving in the background.
        let last_io = scene.progress.values().filter_map(|it| it.last_io).max();
        let idle = FxHashSet::from_iter(idle);
        let mut suspects =
            scene.job.inspections.since(since).filter(|(id, _)| idle.is_empty() || idle.contains(id));
        let shows_work = suspects.any(|(id, it)| is_at_work(scene.roster, id, it) || is_in_checkpoint(it));
        let signs = [self.worked_at, last_io, shows_work.then_some(scene.now)].into_iter().flatten();
        self.worked_at = signs.max().filter(|&at| at > since + IO_COUNTS_AFTER);
        self.stopped_at = Some(since);
    }

    /// If so, it takes further inspections to tell when the work ends.
    pub(super) fn has_shown_work(&self) -> bool {
        self.stopped_at.and(self.worked_at).is_some()
    }

    /// `None` also while the stop's first stacks are awaited.
    pub(super) fn idle_since(&self, inspections: &Inspections) -> Option<Nanos> {
        let stopped_at = self.stopped_at?;
        let is_inspected = inspections.pending.keys().all(|&id| inspections.of(id, stopped_at).is_some());
        is_inspected.then(|| self.worked_at.unwrap_or(stopped_at))
    }
}

/// Storage that is slow to answer leaves no other sign of a checkpoint.
fn is_in_checkpoint(inspection: &Inspection) -> bool {
    let frames = inspection.stacks.iter().filter(|it| it.is_main_thread).flat_map(|it| &it.frames);
    frames.filter_map(|frame| frame.split_once(" (")).any(|(function, file)| {
        let function = function.to_lowercase();
        let has_any = |words: &[&str]| words.iter().any(|word| function.contains(word));
        CHECKPOINT_FILES.iter().any(|it| file.contains(it))
            || (has_any(&["save", "load"]) && has_any(&CHECKPOINT_WORDS))
    })
}
