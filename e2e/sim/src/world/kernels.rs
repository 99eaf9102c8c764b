//! NCCL's kernels, which pass chunks on as buffers allow and end when all their lanes have.

use ncclscope_journal::Function;

use super::World;
use super::agenda::Actor;
use crate::{MICROSECOND, Nanos, scaled};

/// One thread block's copying, and NVLink's, in bytes a nanosecond.
const LANE_RATE: f64 = 80.0;
const NVLINK_RATE: f64 = 360.0;
const CHUNK_OVERHEAD: Nanos = MICROSECOND;
const KERNEL_OVERHEAD: Nanos = 8 * MICROSECOND;

#[derive(Clone, Copy, Default)]
pub(super) struct LaneState {
    is_running: bool,
    turns: u64,
    busy_until: Nanos,
}

#[derive(Clone, Copy, Default)]
pub(super) struct MeetingState {
    present: usize,
    lanes_done: usize,
    ends_at: Nanos,
}

impl World {
    /// A rank's kernel starts. One that is in another collective sends its first chunks, and is never present.
    pub(super) fn enter(&mut self, rank: usize, index: usize, is_present: bool) {
        let (meeting, state) = (&self.plan.meetings[index], &mut self.meetings[index]);
        state.present += usize::from(is_present);
        let local = scaled(meeting.local_bytes as Nanos, 1.0 / NVLINK_RATE);
        state.ends_at = state.ends_at.max(self.agenda.now + KERNEL_OVERHEAD + local);
        let wakes_all =
            state.present == meeting.seats.len() && meeting.call.function != Function::PointToPoint;
        let lanes = meeting.lanes.clone();
        if lanes.is_empty() {
            return self.end_if_done(index);
        }
        for number in lanes {
            let lane = &self.plan.lanes[number];
            if lane.owner == rank {
                self.lanes[number] = LaneState { is_running: true, turns: 0, busy_until: 0 };
                lane.inputs.iter().for_each(|&wire| self.pipes[wire].receiver.lane = Some(number));
                lane.outputs.iter().for_each(|&wire| self.pipes[wire].sender.lane = Some(number));
            }
            if lane.owner == rank || wakes_all {
                self.drive_lane(number);
            }
        }
    }

    pub(super) fn drive_lane(&mut self, number: usize) {
        let (lane, state) = (&self.plan.lanes[number], &mut self.lanes[number]);
        let (meeting, slicing) = (&self.plan.meetings[lane.meeting], lane.slicing);
        let may_pass_on = meeting.call.function == Function::PointToPoint
            || self.meetings[lane.meeting].present == meeting.seats.len();
        let turns_in_loop = slicing.chunks + slicing.lead;
        while state.is_running {
            let turn = state.turns % turns_in_loop;
            let inputs = if turn >= slicing.lead { &lane.inputs[..] } else { &[] };
            let outputs = if turn < slicing.chunks { &lane.outputs[..] } else { &[] };
            let has_data = |&wire: &usize| self.pipes[wire].consumed < self.pipes[wire].receiver.finished;
            let has_room =
                |&wire: &usize| self.pipes[wire].filled < self.pipes[wire].sender.finished + slicing.depth;
            if !(may_pass_on || turn < slicing.lead)
                || !inputs.iter().all(has_data)
                || !outputs.iter().all(has_room)
            {
                return;
            }
            let done_at = state.busy_until.max(self.agenda.now)
                + CHUNK_OVERHEAD
                + scaled(slicing.bytes.into(), 1.0 / LANE_RATE);
            for &wire in inputs {
                self.pipes[wire].consume(done_at);
                self.agenda.wake(Actor::Receiver(wire), done_at);
            }
            for &wire in outputs {
                self.pipes[wire].fill(slicing.bytes, done_at);
                self.agenda.wake(Actor::Sender(wire), done_at);
            }
            (state.turns, state.busy_until) = (state.turns + 1, done_at);
            if state.turns == turns_in_loop * slicing.loops {
                state.is_running = false;
                let meeting = &mut self.meetings[lane.meeting];
                (meeting.lanes_done, meeting.ends_at) =
                    (meeting.lanes_done + 1, meeting.ends_at.max(done_at));
                return self.end_if_done(lane.meeting);
            }
        }
    }

    fn end_if_done(&mut self, index: usize) {
        let (meeting, state) = (&self.plan.meetings[index], self.meetings[index]);
        if state.present == meeting.seats.len() && state.lanes_done == meeting.lanes.len() {
            self.meetings[index] = MeetingState::default();
            for seat in &meeting.seats {
                self.agenda.wake(Actor::Rank(seat.rank), state.ends_at + self.dice.time(0, 4 * MICROSECOND));
            }
        }
    }
}
