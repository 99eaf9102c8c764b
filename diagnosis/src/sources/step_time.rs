//! How long the job's training steps take, which tells what a fault costs it.

use ncclscope_model::evidence::{Evidence, Fact, Fault, Symptom};
use ncclscope_protocol::Reply;
use ncclscope_protocol::timing::quantile;

use crate::job::JobContext;
use crate::lifecycle::Lifecycle;
use crate::source::{Registration, ReplyOrigin, Source};

/// Steps vary by this much anyway.
const NOTICEABLE: f64 = 1.03;
/// Share of a straggler's extra time outside NCCL. If steps grew by less, the job hides its delay, as a pipeline can.
const MIN_SHARE_OF_A_DELAY: f64 = 0.5;

#[derive(Default)]
struct StepTimeSource {
    /// This round's, one for each agent, in seconds.
    steps: Vec<f64>,
}

inventory::submit!(Registration::of::<StepTimeSource>());

impl Source for StepTimeSource {
    fn absorb(&mut self, _: &JobContext, origin: &ReplyOrigin, reply: &mut Reply) {
        // An agent remembers the length while nothing happens.
        let micros = reply.totals.step_micros.filter(|&micros| micros > 0 && origin.growth.operations > 0);
        self.steps.extend(micros.map(|micros| f64::from(micros) / 1e6));
    }

    fn conclude(&mut self, job: &mut JobContext, findings: &Lifecycle) -> Vec<Evidence> {
        if let Some(seconds) = quantile(&mut std::mem::take(&mut self.steps), 0.5) {
            job.step_times.add(job.time(job.now), seconds, findings.open().next().is_some());
        }
        Vec::new()
    }

    fn annotate(&self, job: &JobContext, fault: &mut Fault) {
        let Some((usual_seconds, seconds)) = job.step_times.around(fault) else { return };
        let growth = seconds - usual_seconds;
        match &mut fault.symptom {
            // Where work overlaps operations, as in DDP, the others do some of theirs while they wait in NCCL. The
            // straggler's extra time outside NCCL then overstates its delay.
            Symptom::Late { seconds: delay, .. } if growth >= *delay * MIN_SHARE_OF_A_DELAY => {
                *delay = delay.min(growth)
            }
            symptom if symptom.shortfall().is_some() && seconds >= usual_seconds * NOTICEABLE => {
                fault.facts.push(Fact::StepTime { usual_seconds, seconds });
            }
            _ => {}
        }
    }
}
