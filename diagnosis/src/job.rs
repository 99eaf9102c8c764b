//! What every source knows of the job.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use ncclscope_model::{Baselines, Topology};
use rustc_hash::FxHashSet;

use crate::agents::Agents;
use crate::cost::StepTimes;
use crate::hold_ups::HoldUps;
use crate::inspections::Inspections;
use crate::roster::{Ports, Roster};
use crate::settings::Settings;
use crate::{Nanos, SECOND};

/// A job that has finished so many has started, though it keeps no rhythm.
const MAX_OPERATIONS_IN_START_UP: u64 = 1000;

#[derive(Default)]
pub(crate) struct JobContext {
    pub settings: Settings,
    pub agents: Agents,
    pub roster: Roster,
    pub topology: Topology,
    /// Whether ranks came or went in this round.
    pub has_roster_changed: bool,
    /// The links whose sends complete only once the far NIC has the data, so that the sender alone can time them.
    pub sender_timed: FxHashSet<Ports>,
    /// From an earlier diagnosis of the job.
    pub baselines: Baselines,
    pub step_times: StepTimes,
    pub inspections: Inspections,
    /// As agents have read them from the kernel.
    pub hold_ups: HoldUps,
    /// By node, its conditions that say that it is at fault.
    pub conditions: BTreeMap<String, Vec<(String, String)>>,
    /// Over all slices, the time outside NCCL by which the latest rank exceeded its peers.
    pub lateness: Nanos,
    /// How many have finished.
    pub operations: u64,
    /// When we last heard that an operation had finished.
    pub advanced_at: Nanos,
    /// When the latest round was concluded.
    pub now: Nanos,
    /// The span of time that this round's replies tell the ranks' activity for.
    pub slice: Option<(Nanos, Nanos)>,
    epoch: Option<Timestamp>,
}

impl JobContext {
    pub(crate) fn is_past_start_up(&self) -> bool {
        self.agents.any_is_training() || self.operations > MAX_OPERATIONS_IN_START_UP
    }

    /// Whether it answers requests. One that trains may run a server too, as in reinforcement learning, so there
    /// only the stacks since the last operation count.
    pub(crate) fn is_server(&self) -> bool {
        self.inspections.has_shown_server
            && (!self.agents.any_is_training() || self.inspections.show_server(self.advanced_at))
    }

    /// The first time that it is given is zero.
    pub(crate) fn enter_time(&mut self, time: Timestamp) -> Nanos {
        self.epoch.get_or_insert(time);
        self.nanos(time)
    }

    /// A job that has finished nothing for so long stands still.
    pub(crate) fn longest_usual_gap(&self) -> Nanos {
        const MIN_GAP: Nanos = 5 * SECOND;
        const STEPS: f64 = 3.0;
        MIN_GAP.max((STEPS * self.step_times.latest().unwrap_or(0.0) * 1e9) as Nanos)
    }

    pub(crate) fn nanos(&self, time: Timestamp) -> Nanos {
        time.duration_since(self.began_at()).as_nanos() as Nanos
    }

    pub(crate) fn time(&self, nanos: Nanos) -> Timestamp {
        self.began_at().checked_add(SignedDuration::from_nanos(nanos)).unwrap_or(self.began_at())
    }

    pub(crate) fn began_at(&self) -> Timestamp {
        self.epoch.unwrap_or_default()
    }
}
