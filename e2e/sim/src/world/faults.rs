//! Breaking the job, and saying by the physics alone what should be found.

use ncclscope_journal::Function;
use ncclscope_model::FindingKind;

use super::agenda::Actor;
use super::{World, node_name};
use crate::judge::{Cause, ExpectedPlace, Truth};
use crate::scenario::{Course, Defect, Fault, Hang, Transport};
use crate::{NEVER, Nanos, SECOND, scaled, seconds};

/// RDMA gives up on a dead path after its retries, and the job dies.
const RDMA_GIVES_UP_AFTER: Nanos = 30 * SECOND;
/// A slow path counts if its traffic got no more than this share of what it would have had. That is 70%,
/// and a little for the latency, which no fault here changes.
const FELT_BELOW: f64 = 0.75;
/// A straggler counts if the job's steps grew by this share of its delay, which a pipeline's bubble can hide.
const FELT_DELAY: f64 = 0.5;
/// Outages count if traffic waited for them for this share of the time.
const FELT_OUTAGES: f64 = 0.05;

/// What became of a fault of a rank.
#[derive(Clone, Copy, Default)]
pub(super) struct Effect {
    began: Option<Nanos>,
    delay: Nanos,
    healthy_step: Nanos,
    /// Of a fault of every rank.
    first_step: u64,
}

impl World {
    pub(super) fn drive_faults(&mut self) {
        let now = self.agenda.now;
        for (index, fault) in self.faults.clone().into_iter().enumerate() {
            let (is_on, next_change) = fault.at(now);
            next_change.into_iter().for_each(|at| self.agenda.wake(Actor::Faults, at));
            let Some(left) = share_left(fault.defect) else { continue };
            let left = if is_on { left } else { 1.0 };
            let nics = self.nics_of(fault.defect);
            nics.iter().for_each(|&nic| self.fabric.throttle_nic(nic, left));
            for path in self.paths_of(fault.defect) {
                if left == 0.0 && self.plan.cluster.transport == Transport::InfiniBand {
                    self.fabric.silence_receiver(path, now..next_change.unwrap_or(NEVER));
                }
                self.fabric.throttle(
                    path,
                    if nics.is_empty() { left } else { 1.0 },
                    is_on.then_some(index),
                    &mut self.agenda,
                );
            }
            if is_on
                && matches!(fault.defect, Defect::CutLink { .. })
                && self.plan.cluster.transport.uses_rdma()
            {
                let gives_up_at = fault.from + RDMA_GIVES_UP_AFTER;
                match now < gives_up_at {
                    true => self.agenda.wake(Actor::Faults, gives_up_at),
                    false => (0..self.ranks.len()).for_each(|rank| self.exit(rank)),
                }
            }
        }
    }

    /// Until when a fault keeps a rank's proxy thread from running.
    pub(super) fn descheduled_until(&self, rank: usize) -> Option<Nanos> {
        let its = self.faults.iter().filter(|fault| fault.defect == Defect::Descheduled { rank });
        its.map(|fault| fault.at(self.agenda.now)).find_map(|(is_on, until)| until.filter(|_| is_on))
    }

    /// What the kernel has counted of that, which it does when the thread runs again.
    pub(super) fn run_delay(&self, rank: usize) -> Option<Nanos> {
        let fault = self.faults.iter().find(|fault| fault.defect == Defect::Descheduled { rank })?;
        let Course::Flaps { bad_for, good_for } = fault.course else { return None };
        Some((self.agenda.now - fault.from + good_for).max(0) / (bad_for + good_for) * bad_for)
    }

    /// Slows a straggler's new step, and says how long it pauses first.
    pub(super) fn straggle(&mut self, rank: usize) -> Nanos {
        let now = self.agenda.now;
        let of_rank = |(index, fault): (usize, &Fault)| match fault.defect {
            Defect::Straggler { rank: late, by, is_spread } if late == rank && fault.at(now).0 => {
                Some((index, by, is_spread))
            }
            _ => None,
        };
        let Some((index, by, is_spread)) = self.faults.iter().enumerate().find_map(of_rank) else { return 0 };
        if self.effects[index].began.is_none() {
            let Some(healthy_step) = self.usual_step(1, now) else { return 0 };
            self.effects[index] =
                Effect { began: Some(now), delay: scaled(healthy_step, by), healthy_step, first_step: 0 };
        }
        let delay = self.effects[index].delay;
        if !is_spread {
            return delay;
        }
        let computing: Nanos = self.plan.programs[rank].iter().map(|stage| stage.compute).sum();
        self.ranks[rank].pace += delay as f64 / computing as f64;
        0
    }

    /// How long a rank pauses before a new step, for a fault of the whole job.
    pub(super) fn hold_up(&mut self, rank: usize, step: u64) -> Nanos {
        const FOR_EVER: Nanos = 1_000_000 * SECOND;
        let now = self.agenda.now;
        let is_of_the_job =
            |it: &Fault| matches!(it.defect, Defect::Standstill | Defect::Slowdown { .. }) && it.at(now).0;
        let Some(index) = self.faults.iter().position(is_of_the_job) else { return 0 };
        if self.effects[index].first_step == 0 {
            let first_step = self.ranks.iter().map(|it| it.steps).max().unwrap_or(0) + 1;
            let healthy_step = self.usual_step(1, now).unwrap_or(0);
            self.effects[index] = Effect { first_step, healthy_step, ..Effect::default() };
        }
        let effect = &mut self.effects[index];
        if step < effect.first_step {
            return 0;
        }
        effect.began.get_or_insert(now);
        let Defect::Slowdown { by, in_turn } = self.faults[index].defect else { return FOR_EVER };
        effect.delay = scaled(effect.healthy_step, by);
        if in_turn && step as usize % self.ranks.len() != rank { 0 } else { effect.delay }
    }

    /// How a rank fails the call that it is about to make.
    pub(super) fn hang_of(&mut self, rank: usize, meeting: usize) -> Option<Hang> {
        let (now, meeting) = (self.agenda.now, &self.plan.meetings[meeting]);
        // Of two ranks that disagree, neither is the odd one.
        let can_mismatch = meeting.call.function != Function::PointToPoint
            && self.plan.communicators[meeting.communicator].len() > 2;
        let (index, how) = self.faults.iter().enumerate().find_map(|(index, fault)| match fault.defect {
            Defect::Hang { how: Hang::OtherFunction | Hang::OtherSize, .. } if !can_mismatch => None,
            Defect::Hang { rank: stuck, how } if stuck == rank && now >= fault.from => Some((index, how)),
            _ => None,
        })?;
        self.effects[index].began = Some(now);
        Some(how)
    }

    /// The median length of the training steps that lay within these times.
    pub fn usual_step(&self, from: Nanos, until: Nanos) -> Option<Nanos> {
        let within = self.step_starts.windows(2).filter(|step| step[0] >= from && step[1] <= until);
        let mut lengths: Vec<_> = within.map(|step| step[1] - step[0]).collect();
        lengths.sort_unstable();
        lengths.get(lengths.len().saturating_sub(1) / 2).copied()
    }

    /// What has been done to the job so far, fault by fault.
    pub fn truths(&self) -> Vec<Truth> {
        self.faults.iter().enumerate().map(|(index, fault)| self.truth(index, fault)).collect()
    }

    fn truth(&self, index: usize, fault: &Fault) -> Truth {
        let (effect, exposure) = (self.effects[index], self.fabric.exposures[index]);
        let until = match fault.course {
            Course::Recovers { after } => Some(fault.from + after),
            _ => None,
        };
        let began = effect.began.or(exposure.first_felt);
        let paths: Vec<_> =
            self.paths_of(fault.defect).iter().map(|&path| self.fabric.paths[path].nics).collect();
        let rate = |nics, left: f64| Some(left * self.fabric.healthy_rate(nics));
        let (cause, figure) = match fault.defect {
            Defect::SlowLink { from, to, left } => {
                (Cause::SlowLink(self.nic(from), self.nic(to)), rate((from, to), left))
            }
            Defect::CutLink { from, to } => (Cause::CutLink(self.nic(from), self.nic(to)), None),
            Defect::Outage { .. } => (
                Cause::Flapping(paths.iter().map(|&(from, to)| (self.nic(from), self.nic(to))).collect()),
                None,
            ),
            Defect::Descheduled { rank } => (Cause::Straggler(self.rank(rank)), None),
            Defect::SlowNic { nic, left } => {
                let bulk = self.plan.bulk_paths();
                let mut peers =
                    paths.iter().filter(|path| bulk.contains(path)).map(|&(from, to)| from + to - nic);
                let only_peer = peers.next().filter(|&first| peers.all(|peer| peer == first));
                (
                    Cause::SlowNic { at: self.nic(nic), only_peer: only_peer.map(|nic| self.nic(nic)) },
                    rate((nic, nic), left),
                )
            }
            Defect::SlowRail { .. } | Defect::SlowSwitch { .. } | Defect::SlowFabric { .. } => (
                Cause::SlowLinks(paths.iter().map(|&(from, to)| (self.nic(from), self.nic(to))).collect()),
                None,
            ),
            Defect::Straggler { rank, .. } => {
                (Cause::Straggler(self.rank(rank)), Some(seconds(effect.delay)))
            }
            Defect::Hang { rank, how: Hang::Exited } => (Cause::Crash(self.rank(rank)), None),
            Defect::Hang { rank, .. } => (Cause::Hang(self.rank(rank)), None),
            Defect::Standstill => (Cause::WholeJob(FindingKind::Hang), None),
            Defect::Slowdown { .. } => (Cause::WholeJob(FindingKind::Slowdown), Some(seconds(effect.delay))),
        };
        let is_felt = began.is_some_and(|began| match fault.defect {
            Defect::Hang { .. } | Defect::CutLink { .. } | Defect::Standstill => true,
            Defect::Straggler { .. } | Defect::Slowdown { .. } => self
                .usual_step(began, until.unwrap_or(self.agenda.now))
                .is_some_and(|step| step - effect.healthy_step >= scaled(effect.delay, FELT_DELAY)),
            Defect::Outage { .. } => {
                exposure.took / paths.len() as f64 >= FELT_OUTAGES * (self.agenda.now - fault.from) as f64
            }
            _ => exposure.needed < FELT_BELOW * exposure.took,
        });
        Truth { cause, from: began.unwrap_or(fault.from), until, figure, is_felt }
    }

    fn nics_of(&self, defect: Defect) -> Vec<usize> {
        let slots = self.plan.cluster.nics_per_node();
        let all = 0..slots * self.plan.cluster.nodes;
        match defect {
            Defect::SlowNic { nic, .. } | Defect::Outage { from: nic, to: None } => vec![nic],
            Defect::SlowRail { slot, .. } => all.skip(slot).step_by(slots).collect(),
            Defect::SlowFabric { .. } => all.collect(),
            _ => Vec::new(),
        }
    }

    pub(super) fn paths_of(&self, defect: Defect) -> Vec<usize> {
        let nics = self.nics_of(defect);
        let is_hit = |(sender, receiver): (usize, usize)| match defect {
            Defect::SlowLink { from, to, .. }
            | Defect::CutLink { from, to }
            | Defect::Outage { from, to: Some(to) } => (sender, receiver) == (from, to),
            Defect::SlowSwitch { switch, .. } => self.plan.cluster.leaves_switch((sender, receiver), switch),
            _ => nics.contains(&sender) || nics.contains(&receiver),
        };
        (0..self.fabric.paths.len()).filter(|&path| is_hit(self.fabric.paths[path].nics)).collect()
    }

    fn rank(&self, rank: usize) -> ExpectedPlace {
        ExpectedPlace { node: node_name(self.plan.cluster.node_of(rank)), rank: Some(rank as u32) }
    }

    /// A NIC is known by its GPU's rank, unless it is the whole node's.
    fn nic(&self, nic: usize) -> ExpectedPlace {
        let cluster = &self.plan.cluster;
        ExpectedPlace {
            node: node_name(cluster.node_of_nic(nic)),
            rank: (cluster.nics_per_node() > 1).then_some(nic as u32),
        }
    }
}

fn share_left(defect: Defect) -> Option<f64> {
    match defect {
        Defect::SlowLink { left, .. }
        | Defect::SlowNic { left, .. }
        | Defect::SlowRail { left, .. }
        | Defect::SlowSwitch { left, .. }
        | Defect::SlowFabric { left } => Some(left),
        Defect::CutLink { .. } | Defect::Outage { .. } => Some(0.0),
        Defect::Straggler { .. }
        | Defect::Descheduled { .. }
        | Defect::Hang { .. }
        | Defect::Standstill
        | Defect::Slowdown { .. } => None,
    }
}
