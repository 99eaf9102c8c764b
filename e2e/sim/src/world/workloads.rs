//! The calls that each kind of job makes in a training step.

use ncclscope_journal::Function::{AllGather, AllReduce, ReduceScatter};

use super::plan::Plan;
use crate::Nanos;
use crate::scenario::{Cluster, Training, Workload};

const WORLD: usize = 0;
const MAX_IN_INCAST: usize = 16;
const INCAST_BYTES: u64 = 1 << 20;
const ACTIVATION_BYTES: u64 = 32 << 20;

impl Plan {
    pub(crate) fn new(cluster: &Cluster, training: &Training) -> Self {
        let mut plan = Self::empty(cluster);
        match training.workload {
            Workload::Pipeline { replicas } => plan.pipeline(training, replicas),
            Workload::TensorAndData => plan.tensor_and_data(training),
            _ => plan.data_parallel(training),
        }
        if training.reduces_loss {
            plan.tree(WORLD, 4, 1);
        }
        if training.has_incast && cluster.nodes > 2 {
            let leaders = (0..cluster.nodes.min(MAX_IN_INCAST + 1)).map(|node| node * cluster.gpus_per_node);
            let leaders = plan.communicator(leaders);
            let senders: Vec<_> = (1..plan.communicators[leaders].len()).collect();
            plan.send(leaders, &senders, 0, INCAST_BYTES);
        }
        plan
    }

    fn data_parallel(&mut self, &Training { workload, repeats, bytes, channels, compute, .. }: &Training) {
        let ranks = self.cluster.ranks();
        // The forward pass, which is a third of the work, comes before the first bucket.
        self.compute(0..ranks, compute / 3);
        for repeat in 0..repeats {
            self.compute(0..ranks, compute * 2 / 3 / repeats as Nanos);
            match workload {
                Workload::Tree => self.tree(WORLD, bytes, channels),
                Workload::AllToAll => {
                    self.all_to_all(WORLD, |to| if to == ranks / 3 { 2 * bytes } else { bytes })
                }
                Workload::Sharded if 2 * repeat < repeats => self.ring(WORLD, AllGather, bytes, channels),
                Workload::Sharded => self.ring(WORLD, ReduceScatter, bytes, channels),
                _ => self.ring(WORLD, AllReduce, bytes, channels),
            }
        }
    }

    /// All microbatches go forward, then all go back, then each stage reduces its gradients.
    fn pipeline(&mut self, &Training { repeats, bytes, channels, compute, .. }: &Training, replicas: usize) {
        let stages = self.cluster.ranks() / replicas;
        let ranks_of = |stage: usize| stage * replicas..(stage + 1) * replicas;
        let forward = compute / 3 / (repeats + stages - 1) as Nanos;
        for is_backward in [false, true] {
            let stage_at = |turn: usize| if is_backward { stages - 1 - turn } else { turn };
            for turn in (0..repeats).flat_map(|_| 0..stages) {
                // The last stage also computes the loss, so the stages are unequal by design.
                let extra = if stage_at(turn) == stages - 1 { forward / 4 } else { 0 };
                self.compute(ranks_of(stage_at(turn)), (forward + extra) << u8::from(is_backward));
                if turn + 1 < stages {
                    for (from, to) in ranks_of(stage_at(turn)).zip(ranks_of(stage_at(turn + 1))) {
                        self.send(WORLD, &[from], to, bytes);
                    }
                }
            }
        }
        for stage in 0..stages {
            let peers = self.communicator(ranks_of(stage));
            self.ring(peers, AllReduce, bytes * 3 / 2, channels);
        }
    }

    fn tensor_and_data(&mut self, &Training { repeats, bytes, channels, compute, .. }: &Training) {
        let (ranks, width) = (self.cluster.ranks(), self.cluster.gpus_per_node);
        let layers = 2 * repeats;
        for first in (0..ranks).step_by(width) {
            let node = self.communicator(first..first + width);
            for _ in 0..layers {
                self.compute(first..first + width, compute / (layers + 1) as Nanos);
                self.ring(node, AllReduce, ACTIVATION_BYTES, channels);
            }
        }
        self.compute(0..ranks, compute / (layers + 1) as Nanos);
        for slot in 0..width {
            let peers = self.communicator((slot..ranks).step_by(width));
            self.ring(peers, AllReduce, bytes, channels);
        }
    }
}
