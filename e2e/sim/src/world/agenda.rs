//! Who acts next. An actor has one appointment, the earliest asked for, and makes its next when it acts.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::{NEVER, Nanos};

#[derive(Clone, Copy)]
pub(super) enum Actor {
    Faults,
    Rank(usize),
    Sender(usize),
    Receiver(usize),
    Path(usize),
}

const KINDS: usize = 4;

pub(super) struct Agenda {
    pub now: Nanos,
    /// The time above the actor's number, so that one comparison orders two entries.
    queue: BinaryHeap<Reverse<u128>>,
    appointments: Vec<Nanos>,
}

impl Agenda {
    pub(super) fn new(max_of_a_kind: usize) -> Self {
        Self { now: 0, queue: BinaryHeap::new(), appointments: vec![NEVER; 1 + KINDS * max_of_a_kind] }
    }

    pub(super) fn wake(&mut self, actor: Actor, at: Nanos) {
        let number = match actor {
            Actor::Faults => 0,
            Actor::Rank(index) => KINDS * index + 1,
            Actor::Sender(index) => KINDS * index + 2,
            Actor::Receiver(index) => KINDS * index + 3,
            Actor::Path(index) => KINDS * index + 4,
        };
        let at = at.max(self.now);
        if at < self.appointments[number] {
            self.appointments[number] = at;
            self.queue.push(Reverse((at as u128) << 64 | number as u128));
        }
    }

    /// Moves the clock to the next appointment, or to `until` if that is sooner.
    pub(super) fn next(&mut self, until: Nanos) -> Option<Actor> {
        while let Some(&Reverse(entry)) = self.queue.peek() {
            let (at, number) = ((entry >> 64) as Nanos, entry as usize);
            if at > until {
                break;
            }
            self.queue.pop();
            if self.appointments[number] == at {
                (self.now, self.appointments[number]) = (at, NEVER);
                return Some(match number.checked_sub(1).map(|rest| (rest % KINDS, rest / KINDS)) {
                    None => Actor::Faults,
                    Some((0, index)) => Actor::Rank(index),
                    Some((1, index)) => Actor::Sender(index),
                    Some((2, index)) => Actor::Receiver(index),
                    Some((_, index)) => Actor::Path(index),
                });
            }
        }
        self.now = until;
        None
    }
}
