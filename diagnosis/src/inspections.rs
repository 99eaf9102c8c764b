//! The ranks whose processes are being inspected, and what was found. Any source may ask, and read the answers.

use std::collections::BTreeMap;

use ncclscope_protocol::inspection::{GpuHealth, Inspection};

use crate::roster::{RankId, Roster};
use crate::{Nanos, SECOND};

/// A larger job is sampled.
pub(crate) const MAX_INSPECTED: usize = 256;
/// The helper's own deadline, and a little.
pub(crate) const ANSWERED_WITHIN: Nanos = 13 * SECOND;
/// Percent. A host that waits for its GPU spins, and one that waits for data sleeps.
pub(crate) const BUSY_FROM: u32 = 85;
/// In the file of a frame, these say that the job answers requests, and so may be idle.
const SERVERS: [&str; 7] = [
    "(vllm/",
    "(sglang/",
    "(tensorrt_llm/",
    "(text_generation_server/",
    "(lmdeploy/",
    "(ray/serve/",
    "(ipykernel/",
];

#[derive(Default)]
pub(crate) struct Inspections {
    /// With when each was asked.
    pub pending: BTreeMap<RankId, Nanos>,
    /// Likewise. `None` if it did not answer.
    answers: BTreeMap<RankId, (Nanos, Option<Inspection>)>,
    pub has_shown_server: bool,
}

impl Inspections {
    /// Those that matter most come first.
    pub(crate) fn ask(&mut self, now: Nanos, ranks: impl IntoIterator<Item = RankId>) {
        for rank in ranks.into_iter().take(MAX_INSPECTED.saturating_sub(self.pending.len())) {
            self.pending.entry(rank).or_insert(now);
        }
    }

    pub(crate) fn answer(&mut self, rank: RankId, inspection: Option<Inspection>) {
        let Some(asked_at) = self.pending.remove(&rank) else { return };
        self.has_shown_server |= inspection.as_ref().is_some_and(shows_server);
        self.answers.insert(rank, (asked_at, inspection));
        if self.answers.len() > MAX_INSPECTED {
            let oldest = self.answers.iter().min_by_key(|(_, (at, _))| *at).map(|(&rank, _)| rank);
            oldest.and_then(|rank| self.answers.remove(&rank));
        }
    }

    pub(crate) fn expire(&mut self, now: Nanos) {
        let late = self.pending.iter().filter(|&(_, at)| now - at >= ANSWERED_WITHIN).map(|(&rank, _)| rank);
        Vec::from_iter(late).into_iter().for_each(|rank| self.answer(rank, None));
    }

    pub(crate) fn forget_before(&mut self, time: Nanos) {
        self.answers.retain(|_, (at, _)| *at >= time);
    }

    /// `Some(None)` if it was asked since then, and did not answer.
    pub(crate) fn of(&self, rank: RankId, since: Nanos) -> Option<Option<&Inspection>> {
        self.answers.get(&rank).filter(|(at, _)| *at >= since).map(|(_, it)| it.as_ref())
    }

    pub(crate) fn show_server(&self, since: Nanos) -> bool {
        self.since(since).any(|(_, it)| shows_server(it))
    }

    pub(crate) fn since(&self, since: Nanos) -> impl Iterator<Item = (RankId, &Inspection)> + Clone {
        self.answers
            .iter()
            .filter(move |(_, (at, _))| *at >= since)
            .filter_map(|(&rank, (_, it))| Some((rank, it.as_ref()?)))
    }
}

/// The rank's own GPU, if that was busy.
pub(crate) fn busy_gpu<'a>(
    roster: &Roster,
    rank: RankId,
    inspection: &'a Inspection,
) -> Option<&'a GpuHealth> {
    let uuid = roster.rank(rank)?.place.gpu_uuid.as_ref()?;
    inspection.gpus.iter().find(|gpu| gpu.uuid == *uuid && gpu.busy_percent >= Some(BUSY_FROM))
}

fn shows_server(inspection: &Inspection) -> bool {
    let mut frames = inspection.stacks.iter().flat_map(|stack| &stack.frames);
    frames.any(|frame| SERVERS.iter().any(|name| frame.contains(name)))
}

/// So many of these, spread evenly.
pub(crate) fn sample(mut ranks: Vec<RankId>, count: usize) -> impl Iterator<Item = RankId> {
    ranks.sort_unstable();
    let stride = ranks.len().div_ceil(count).max(1);
    ranks.into_iter().step_by(stride)
}
