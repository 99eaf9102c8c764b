//! What delays healthy jobs.

use super::World;
use crate::dice::Dice;
use crate::scenario::{Pauses, Workload};
use crate::{NEVER, Nanos};

/// Stretches of time that come at random. Most are short, and a few are long.
pub(super) struct Episodes {
    pauses: Option<Pauses>,
    from: Nanos,
    until: Nanos,
}

impl Episodes {
    pub(super) fn new(pauses: Option<Pauses>, dice: &mut Dice) -> Self {
        let mut spells = Self { pauses, from: NEVER, until: NEVER };
        spells.follow(0, dice);
        spells
    }

    /// The end of the spell that `now` is in.
    pub(super) fn until(&mut self, now: Nanos, dice: &mut Dice) -> Option<Nanos> {
        while now >= self.until {
            self.follow(self.until, dice);
        }
        (now >= self.from).then_some(self.until)
    }

    fn follow(&mut self, after: Nanos, dice: &mut Dice) {
        if let Some(Pauses { every, up_to }) = self.pauses {
            self.from = after + dice.wait(every);
            self.until = self.from + dice.time_of_any_order(up_to / 50, up_to);
        }
    }
}

/// The latest checkpoint, which the first rank to find it due decides for all.
#[derive(Default)]
pub(super) struct Checkpoint {
    step: u64,
    takes: Nanos,
    next_at: Option<Nanos>,
    latest_step: u64,
}

impl World {
    /// Sets a rank's pace for a new training step, and says how long it pauses first.
    pub(super) fn begin_step(&mut self, rank: usize) -> Nanos {
        let now = self.agenda.now;
        self.ranks[rank].steps += 1;
        let step = self.ranks[rank].steps;
        if rank == 0 {
            self.step_starts.push(now);
        }
        let batch = match self.training.workload {
            Workload::Pipeline { replicas } => rank % replicas,
            Workload::TensorAndData => self.plan.cluster.node_of(rank),
            _ => rank,
        };
        let cost = Dice::new(self.seed ^ step << 32 ^ (batch as u64) << 16, "batch").bell();
        let state = &mut self.ranks[rank];
        state.pace = 1.0 + self.noise.uneven_batches * cost;
        let mut pause = if step == 1 { self.dice.time(0, self.noise.warm_up) } else { 0 };
        if let Some(Pauses { every, up_to }) = self.noise.garbage_collection
            && now >= state.next_collection
        {
            pause += self.dice.time(up_to / 4, up_to);
            state.next_collection = now + self.dice.wait(every);
        }
        pause + self.saving(rank, step) + self.straggle(rank) + self.hold_up(rank, step)
    }

    fn saving(&mut self, rank: usize, step: u64) -> Nanos {
        let Some(Pauses { every, up_to }) = self.noise.checkpoints else { return 0 };
        let (now, checkpoint) = (self.agenda.now, &mut self.checkpoint);
        let next_at = *checkpoint.next_at.get_or_insert_with(|| self.dice.time(0, every));
        if step > checkpoint.latest_step && now >= next_at {
            (checkpoint.step, checkpoint.takes) = (step, self.dice.time(up_to / 2, up_to));
            checkpoint.next_at = Some(now + every);
        }
        checkpoint.latest_step = checkpoint.latest_step.max(step);
        match (step == checkpoint.step, self.noise.one_rank_saves) {
            (true, false) => self.dice.time(checkpoint.takes * 3 / 4, checkpoint.takes),
            (true, true) if rank == 0 => checkpoint.takes,
            _ => 0,
        }
    }
}
