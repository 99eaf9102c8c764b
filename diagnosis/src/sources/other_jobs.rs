//! What other jobs' traffic says of this job's faults. It comes as verdicts on the job's own hardware, so nothing of
//! another job can reach a finding, and no verdict can open one.

use std::collections::BTreeSet;

use ncclscope_model::evidence::{Direction, FabricFact, Fact, Fault, Side, Symptom};
use ncclscope_model::{Component, FindingKind, Location};

use crate::fabric::{Ruling, Verdict, key_of, take_over_groups};
use crate::input::Notice;
use crate::job::JobContext;
use crate::source::{Registration, Source};

#[derive(Default)]
struct OtherJobs {
    verdicts: Vec<Verdict>,
    /// The places that verdicts have named. The locator then holds on to them by itself.
    named: BTreeSet<(FindingKind, Component)>,
}

inventory::submit!(Registration::of::<OtherJobs>());

impl Source for OtherJobs {
    fn absorb_notice(&mut self, _: &JobContext, notice: &Notice) {
        if let Notice::Verdicts(verdicts) = notice {
            self.verdicts.clone_from(verdicts);
        }
    }

    fn relocate(&mut self, job: &JobContext, faults: &mut [Fault]) {
        for fault in faults.iter_mut() {
            let key = key_of(fault);
            let Some(Verdict { ruling, .. }) = self.verdicts.iter().find(|it| it.key == key) else {
                continue;
            };
            if let Ruling::Cleared(fact) = ruling {
                fault.facts.push(Fact::Fabric(fact.clone()));
                self.named.remove(&key);
            } else if let Some(moved) = moved(fault, ruling) {
                (fault.symptom, fault.location) = moved;
                fault.explains.push(key);
                self.named.insert(key_of(fault));
            }
        }
        self.named.retain(|key| faults.iter().any(|fault| key_of(fault) == *key));
        for key in &self.named {
            let mut alike = Vec::from_iter(faults.iter_mut().filter(|fault| key_of(fault) == *key));
            // They become one finding, which tells of the worst.
            let share = |fault: &Fault| fault.symptom.shortfall().map_or(1.0, |shortfall| shortfall.share());
            alike.sort_by(|a, b| share(a).total_cmp(&share(b)));
            let worst = (alike[0].symptom.clone(), alike[0].location.clone());
            for fault in alike {
                (fault.symptom, fault.location) = worst.clone();
                fault.facts.push(Fact::Fabric(FabricFact::Agrees));
            }
        }
        take_over_groups(faults, &job.topology);
    }
}

fn moved(Fault { symptom, location, .. }: &Fault, ruling: &Ruling) -> Option<(Symptom, Location)> {
    let shortfall = symptom.shortfall()?.clone();
    match ruling {
        Ruling::InGroup { name, links, worst } => {
            let (from, to) = location.ends().unwrap_or((&worst[0], &worst[1]));
            let location = Location::Shared { name: name.clone(), from: from.clone(), to: to.clone() };
            Some((Symptom::SlowGroup { shortfall, links: *links }, location))
        }
        Ruling::AtEnd { node, is_whole_node } => {
            let Symptom::SlowLink { direction, .. } = symptom else { return None };
            let (end, place) = location.places().enumerate().find(|(_, place)| place.node == *node)?;
            let side = if *direction == Direction::One {
                [Side::Sending, Side::Receiving][end]
            } else {
                Side::Either
            };
            let symptom =
                Symptom::SlowPort { shortfall, side, partners: 1, among: Vec::new(), recurrences: 0 };
            let is_wider = *is_whole_node && !place.nics.is_empty();
            Some((symptom, Location::At(if is_wider { place.whole_node() } else { place.clone() })))
        }
        Ruling::Cleared(_) => None,
    }
}
