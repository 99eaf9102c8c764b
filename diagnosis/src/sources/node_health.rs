//! What a Node's conditions, and NVIDIA's driver, say of the hardware at a fault's place.

use std::collections::VecDeque;

use ncclscope_model::evidence::{Cause, Ending, Fact, Fault, Symptom};
use ncclscope_model::{EvidenceItem, Location, words};

use crate::input::Notice;
use crate::job::JobContext;
use crate::source::{Registration, Source};
use crate::{Nanos, SECOND};

const MAX_XIDS: usize = 64;
const MAX_PER_PLACE: usize = 2;
const MAX_MESSAGE_BYTES: usize = 160;
/// A process may take so long to die of its GPU's error.
const XID_BEARS_FOR: Nanos = 60 * SECOND;

#[derive(Default)]
struct NodeHealth {
    /// When, on which GPU, and which.
    xids: VecDeque<(Nanos, String, u64)>,
}

inventory::submit!(Registration::of::<NodeHealth>());

impl Source for NodeHealth {
    fn absorb_notice(&mut self, job: &JobContext, notice: &Notice) {
        if let Notice::Xid(gpu, code) = notice {
            self.xids.retain(|(_, other, its)| (other, its) != (gpu, code));
            self.xids.push_back((job.now, gpu.clone(), *code));
            self.xids.drain(..self.xids.len().saturating_sub(MAX_XIDS));
        }
    }

    fn annotate(&self, job: &JobContext, fault: &mut Fault) {
        // A group's worst link is only an example.
        if matches!(fault.location, Location::Shared { .. }) {
            return;
        }
        let (kind, since) = (fault.symptom.kind(), job.nanos(fault.since) - XID_BEARS_FOR);
        for place in fault.location.places() {
            let xids =
                self.xids.iter().filter(|(at, gpu, _)| *at >= since && place.gpu_uuid.as_ref() == Some(gpu));
            // A program's own error ends that program, which on a shared GPU may be another job. It does so
            // by an exception or an abort, and not by SIGKILL or SIGSEGV.
            let bears = |code: u64| {
                if Cause::Xid(code).is_the_programs() {
                    matches!(&fault.symptom, Symptom::Crash(it) if !matches!(it.how, Ending::Killed(9 | 11)))
                } else {
                    !kind.blames_network()
                }
            };
            let xids = xids.filter(|it| bears(it.2)).take(MAX_PER_PLACE);
            fault.facts.extend(xids.map(|&(.., code)| Fact::Cause(Cause::Xid(code))));
            for (name, message) in job.conditions.get(&place.node).into_iter().flatten().take(MAX_PER_PLACE) {
                let (node, name) = (place.node.clone(), name.clone());
                fault.items.push(EvidenceItem::new("Node", &format!("{node} has {name}: {message}"), &[]));
                let message = words::plain(words::clip(message, MAX_MESSAGE_BYTES));
                fault.facts.push(Fact::Cause(Cause::NodeCondition { node, name, message }));
            }
        }
    }
}
