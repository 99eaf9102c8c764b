//! Training steps that have grown longer for good, with no other finding to explain it, and where the time goes.
//!
//! A job that sends other amounts has changed its own work. So has one whose GPUs are kept busy for longer.

mod blocks;

use ncclscope_model::evidence::{Delay, Evidence, Fault, Symptom};
use ncclscope_model::words::time;
use ncclscope_model::{Component, Details, FindingKind, Location};
use ncclscope_protocol::Reply;
use ncclscope_protocol::observation::StepTotals;
use rustc_hash::FxHashMap;

use self::blocks::{Block, Grade, History, Step};
use crate::agents::AgentId;
use crate::inspections::{BUSY_FROM, busy_gpu, sample};
use crate::job::JobContext;
use crate::lifecycle::Lifecycle;
use crate::roster::RankId;
use crate::settings::nanos;
use crate::source::{Registration, ReplyOrigin, Source};
use crate::{MILLISECOND, Nanos, SECOND};

const MIN_BLOCK: Nanos = 1400 * MILLISECOND;
const MIN_BLOCK_STEPS: Nanos = 4;
/// The detectors that name a cause come first, so this is a multiple of their patience.
const TIMES_SLOW_FOR: Nanos = 2;
const MIN_SLOW_FOR: Nanos = 20 * SECOND;
const INSPECTED_RANKS: usize = 16;
const WAIT_FOR_INSPECTIONS: Nanos = 5 * SECOND;
/// NVML's bits for a clock that heat or the power supply holds down.
const THROTTLED: u64 = 0x8 | 0x20 | 0x40 | 0x80;
/// Share of a step's growth that a cause must explain.
const MIN_SHARE: f64 = 0.5;

#[derive(Default)]
struct SlowdownSource {
    /// With the instance of the agent that gave them.
    totals: FxHashMap<AgentId, (u64, StepTotals)>,
    block: Block,
    lateness_before: Nanos,
    history: History,
    ranks: FxHashMap<RankId, OutsideNccl>,
    asked_at: Option<Nanos>,
    symptom: Option<Symptom>,
    note: Option<String>,
}

/// A rank's time outside NCCL, and the time that it was seen for.
#[derive(Clone, Copy, Default)]
struct OutsideNccl {
    in_block: [f64; 2],
    usual: [f64; 2],
    slow: [f64; 2],
}

inventory::submit!(Registration::of::<SlowdownSource>());

impl Source for SlowdownSource {
    fn absorb(&mut self, job: &JobContext, origin: &ReplyOrigin, reply: &mut Reply) {
        let before = self.totals.insert(origin.agent, (reply.cursor.instance, reply.steps.clone()));
        if let Some((_, before)) = before.filter(|it| it.0 == reply.cursor.instance && !origin.was_clock_set)
        {
            self.block.totals.add(&reply.steps.clone().since(&before));
        }
        let Some((from, to)) = job.slice.filter(|_| origin.covers_slice) else { return };
        for activity in &reply.activity {
            let Some(rank) = job.roster.local(origin.agent, activity.rank) else { continue };
            let [outside, seen] = &mut self.ranks.entry(rank).or_default().in_block;
            (*outside, *seen) =
                (*outside + f64::from(activity.outside_nccl_micros) * 1e3, *seen + (to - from) as f64);
        }
    }

    fn retire(&mut self, agent: AgentId) {
        self.totals.remove(&agent);
    }

    fn conclude(&mut self, job: &mut JobContext, findings: &Lifecycle) -> Vec<Evidence> {
        if job.has_roster_changed {
            self.ranks.retain(|&id, _| job.roster.rank(id).is_some());
        }
        let mut cleared_at = None;
        let is_explained = findings.open().any(|it| it.kind != FindingKind::Slowdown && !it.kind.stops_job());
        if is_explained || !job.settings.slowdowns {
            self.history.forget_slow_blocks();
            (self.symptom, self.asked_at, cleared_at) = (None, None, Some(job.now));
            self.take_block(job);
            self.ranks
                .values_mut()
                .for_each(|it| *it = OutsideNccl { usual: it.usual, ..OutsideNccl::default() });
        } else if self.is_block_complete(job.now) {
            cleared_at = self.grade_block(job);
        }
        if self.symptom.is_none() {
            self.confirm(job);
        }
        let since = job.time(self.history.slow_since.unwrap_or(job.now));
        let fault = self.symptom.clone().map(|symptom| Fault::new(symptom, Location::Job, since).into());
        let cleared =
            cleared_at.map(|at| Evidence::Cleared(FindingKind::Slowdown, Component::Job, job.time(at)));
        fault.into_iter().chain(cleared).collect()
    }

    fn details(&self, _: &JobContext, details: &mut Details) {
        details.notes.extend(self.note.clone());
    }
}

impl SlowdownSource {
    /// By time, since in a CUDA graph only some of the ranks count steps. A few steps in a long pause make no block.
    fn is_block_complete(&self, now: Nanos) -> bool {
        let (StepTotals { steps, nanos, .. }, elapsed) = (&self.block.totals, now - self.block.began);
        let min_nanos = |step: u64| MIN_BLOCK.max(MIN_BLOCK_STEPS.saturating_mul(step as Nanos));
        *nanos as Nanos >= elapsed / 2
            && nanos.checked_div(*steps).is_some_and(|step| elapsed >= min_nanos(step))
    }

    fn take_block(&mut self, job: &JobContext) -> Block {
        let lateness = job.lateness - std::mem::replace(&mut self.lateness_before, job.lateness);
        let block = std::mem::replace(&mut self.block, Block { began: job.now, ..Block::default() });
        Block { ended: job.now, lateness, ..block }
    }

    /// Returns when a slowdown ended, if steps are now known to be usual.
    fn grade_block(&mut self, job: &JobContext) -> Option<Nanos> {
        let (block, recovered_at) = (self.take_block(job), self.history.recovered_at());
        let grade = self.history.add(block, self.symptom.is_some());
        for rank in self.ranks.values_mut() {
            let sum = |[a, b]: [f64; 2]| [a + rank.in_block[0], b + rank.in_block[1]];
            *rank = match grade {
                Grade::Usual => OutsideNccl { usual: sum(rank.usual), ..OutsideNccl::default() },
                Grade::Slow => OutsideNccl { usual: rank.usual, slow: sum(rank.slow), in_block: [0.0; 2] },
                Grade::OtherWork => OutsideNccl::default(),
            };
        }
        if grade == Grade::Slow {
            self.symptom = self.symptom.is_some().then(|| self.describe(job));
            return None;
        }
        self.asked_at = None;
        let was_open = self.symptom.take().is_some();
        (was_open || self.history.has_standard())
            .then(|| recovered_at.filter(|_| was_open).unwrap_or(job.now))
    }

    fn confirm(&mut self, job: &mut JobContext) {
        let Some(asked_at) = self.asked_at else {
            let patience =
                (TIMES_SLOW_FOR * nanos(job.settings.slow_for.max(job.settings.late_for))).max(MIN_SLOW_FOR);
            if self.history.is_slow_for(patience) && job.agents.any_is_training() {
                self.asked_at = Some(job.now);
                job.inspections
                    .ask(job.now, sample(job.roster.working().map(|it| it.0).collect(), INSPECTED_RANKS));
            }
            return;
        };
        if !job.inspections.pending.is_empty() && job.now - asked_at < WAIT_FOR_INSPECTIONS {
            return;
        }
        match self.describe(job) {
            // Its "steps" follow its load.
            _ if job.inspections.show_server(asked_at) => self.forget_steps(),
            Symptom::Slowdown { usual_seconds, seconds, delay: Delay::OutsideNccl }
                if are_gpus_busy(job, asked_at) =>
            {
                self.note = Some(format!(
                    "A training step grew from {} to {} while the GPUs stayed busy, as when a job enlarges its batch.",
                    time(usual_seconds),
                    time(seconds)
                ));
                self.forget_steps();
            }
            symptom => self.symptom = Some(symptom),
        }
    }

    fn forget_steps(&mut self) {
        (self.history, self.ranks, self.asked_at) = Default::default();
    }

    fn describe(&self, job: &JobContext) -> Symptom {
        let (usual, slow) = self.history.steps();
        let delay = self.delay(job, &usual, &slow);
        Symptom::Slowdown { usual_seconds: usual.length, seconds: slow.length, delay }
    }

    fn delay(&self, job: &JobContext, usual: &Step, slow: &Step) -> Delay {
        let enough = MIN_SHARE * (slow.length - usual.length);
        let growth = |(&function, seconds): (&_, &f64)| {
            (seconds - usual.operations.get(&function).unwrap_or(&0.0), function)
        };
        let in_nccl = slow.operations.values().sum::<f64>() - usual.operations.values().sum::<f64>();
        let is_busier = |it: &OutsideNccl| {
            it.slow[0] / it.slow[1] * slow.length - it.usual[0] / it.usual[1] * usual.length >= enough
        };
        let busier = self.ranks.iter().filter(|(_, it)| is_busier(it));
        let busier = Vec::from_iter(busier.filter_map(|(&id, _)| job.roster.rank(id)?.place.rank));
        match slow.operations.iter().map(growth).max_by(|a, b| a.0.total_cmp(&b.0)) {
            _ if !busier.is_empty() && busier.len() * 2 <= self.ranks.len() => Delay::SomeRanks(busier),
            _ if in_nccl < enough => Delay::OutsideNccl,
            _ if slow.lateness - usual.lateness >= enough => Delay::InTurn,
            most => most.map_or(Delay::OutsideNccl, |(_, function)| Delay::Operation(function.to_string())),
        }
    }
}

/// On most of the ranks that were inspected, and at their full speed.
fn are_gpus_busy(job: &JobContext, since: Nanos) -> bool {
    let inspected = job.inspections.since(since);
    let busy = inspected.clone().filter(|&(id, it)| {
        busy_gpu(&job.roster, id, it).is_some_and(|gpu| gpu.throttle_bits & THROTTLED == 0)
            && u32::from(it.host.running) >= BUSY_FROM
    });
    busy.count() * 2 > inspected.count()
}
