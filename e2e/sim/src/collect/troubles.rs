//! What goes wrong with the watching, and not with the job.

use ncclscope_journal::Record;

use crate::dice::Dice;
use crate::{MILLISECOND, NEVER, Nanos, SECOND, scaled};

/// How long the nodes have been up, so that no clock reads below zero.
const UPTIME: Nanos = 3600 * SECOND;

/// The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Troubles {
    /// Each node's clock is off by up to this, either way.
    pub clock_offset: Nanos,
    /// Each runs fast or slow by up to this many parts in a million.
    pub drift_ppm: f64,
    /// When one node's clock steps, and by how much.
    pub clock_step: Option<(Nanos, Nanos)>,
    /// The share of replies that come up to two seconds late.
    pub late_replies: f64,
    /// The share that never come.
    pub lost_replies: f64,
    /// The share that come twice.
    pub repeated_replies: f64,
    /// When one agent dies. Another starts a second later.
    pub agent_restarts_at: Option<Nanos>,
}

impl Troubles {
    pub(super) fn clock(&self, is_stepped: bool, dice: &mut Dice) -> Clock {
        let (steps_at, step) = self.clock_step.filter(|_| is_stepped).unwrap_or((NEVER, 0));
        let offset = UPTIME + dice.time(-self.clock_offset, self.clock_offset);
        Clock { offset, drift: dice.between(-self.drift_ppm, self.drift_ppm) / 1e6, steps_at, step }
    }

    /// How late each copy of a reply is.
    pub(super) fn deliveries(&self, dice: &mut Dice) -> impl Iterator<Item = Nanos> + use<> {
        let delay = if dice.chance(self.late_replies) { dice.time(10 * MILLISECOND, 2 * SECOND) } else { 0 };
        let first = (!dice.chance(self.lost_replies)).then_some(delay);
        first.into_iter().chain(dice.chance(self.repeated_replies).then(|| delay + dice.time(0, SECOND)))
    }
}

/// A node's clock.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    offset: Nanos,
    drift: f64,
    steps_at: Nanos,
    step: Nanos,
}

impl Clock {
    pub(super) fn read(&self, time: Nanos) -> Nanos {
        time + self.offset + scaled(time, self.drift) + if time >= self.steps_at { self.step } else { 0 }
    }

    pub(super) fn restamp(&self, record: &mut Record) {
        match record {
            Record::Chunk(step) => (step.began, step.ended) = (self.read(step.began), self.read(step.ended)),
            Record::Silence(it) => {
                [it.from, it.began, it.until] = [it.from, it.began, it.until].map(|at| self.read(at))
            }
            Record::KernelStarted { at, .. }
            | Record::KernelStopped { at, .. }
            | Record::TransferClosed { at, .. }
            | Record::ChunksSkipped { from: at }
            | Record::Sending { at, .. } => *at = self.read(*at),
            Record::Joined(_)
            | Record::Left(_)
            | Record::ProxyStopped(_)
            | Record::Copies { .. }
            | Record::Collective { .. }
            | Record::Message { .. }
            | Record::TransferOpened { .. }
            | Record::Untimed(_)
            | Record::Lost(_) => {}
        }
    }
}
