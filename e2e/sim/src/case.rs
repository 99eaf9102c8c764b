//! One scenario, played until its verdict is in.

use std::fmt;
use std::time::Duration;

use ncclscope_diagnosis::{NodeFacts, Settings};

use crate::collect::{Collector, Troubles};
use crate::judge::{Outcome, Truth, Verdict, judge};
use crate::scenario::{Course, Defect, Fault, NODES_PER_SWITCH, Scenario};
use crate::world::node_name;
use crate::{Nanos, SECOND, World, nanos};

/// How long past the settings' own wait a finding may take, to open or to clear: so long, or so many steps.
/// It is generous, since among uneven batches a small delay takes many steps to tell from chance.
const GRACE: Nanos = 60 * SECOND;
const GRACE_STEPS: Nanos = 120;
/// How long a job is watched after its faults are named, in case a victim is blamed too.
const AFTERMATH: Nanos = 3 * SECOND;

/// A job, and how it is watched.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Case {
    /// The job.
    pub scenario: Scenario,
    /// The profile's settings.
    #[serde(skip)]
    pub settings: Settings,
    /// Whether the profile says what rate to expect.
    pub declares_rate: bool,
    /// Whether nodes have labels that name their switches.
    #[serde(default)]
    pub has_switch_labels: bool,
    /// What goes wrong with the watching.
    pub troubles: Troubles,
    /// The least time that it is watched for.
    pub watched_for: Nanos,
}

/// A case at its end.
pub struct Played {
    /// With the job, and all that was found.
    pub collector: Collector<World>,
    /// One for each fault, then one for each false alarm.
    pub verdicts: Vec<Verdict>,
}

/// The settings that the recordings are scored with, which bring a verdict sooner than the defaults.
pub fn impatient() -> Settings {
    let (slow_for, stall_after) = (Duration::from_secs(2), Duration::from_secs(5));
    Settings { slow_for, late_for: slow_for, stall_after, ..Settings::default() }
}

impl Case {
    /// Plays it until every fault has been named for a while, or is overdue.
    pub fn play(&self) -> Played {
        let Scenario { seed, cluster, faults, .. } = &self.scenario;
        let mut collector =
            Collector::new(World::new(&self.scenario), self.settings.clone(), self.troubles, *seed);
        for node in 0..cluster.nodes {
            let share = cluster.nics_per_node() as f64 / cluster.gpus_per_node as f64;
            let bits_per_second_per_gpu =
                self.declares_rate.then(|| (cluster.gigabits_of(node) * share * 1e9) as u64);
            let topology = Vec::from_iter(
                self.has_switch_labels.then(|| format!("switch=leaf{}", node / NODES_PER_SWITCH)),
            );
            let facts = NodeFacts { bits_per_second_per_gpu, topology, ..NodeFacts::default() };
            collector.diagnosis.describe_node(&node_name(node), facts);
        }
        collector.run_until(self.watched_for);
        loop {
            let truths = collector.job.truths();
            let verdicts = judge(&truths, &collector.findings());
            let step = collector.job.usual_step(1, collector.now()).unwrap_or(self.scenario.training.compute);
            let is_over = |((fault, truth), verdict): ((&Fault, &Truth), &Verdict)| {
                collector.now() >= self.watch_until(fault, truth.from, verdict, step)
            };
            if faults.iter().zip(&truths).zip(&verdicts).all(is_over) {
                return Played { collector, verdicts };
            }
            collector.round();
        }
    }

    fn watch_until(&self, fault: &Fault, felt_at: Nanos, verdict: &Verdict, step: Nanos) -> Nanos {
        let patience = nanos(match fault.defect {
            Defect::Hang { .. } | Defect::CutLink { .. } | Defect::Standstill => self.settings.stall_after,
            Defect::Straggler { .. } => self.settings.late_for,
            _ => self.settings.slow_for,
        });
        let allowed = patience + GRACE.max(GRACE_STEPS * step);
        match (fault.course, verdict.detected_after) {
            (Course::Lasts, Some(after)) => felt_at + after + AFTERMATH,
            (Course::Lasts, None) => felt_at + allowed,
            (Course::Recovers { after }, _) if verdict.outcome == Outcome::Named => {
                fault.from + after + AFTERMATH
            }
            (Course::Recovers { after }, _) => fault.from + after + allowed,
            _ if matches!(fault.defect, Defect::Outage { .. } | Defect::Descheduled { .. }) => {
                felt_at + GRACE
            }
            // The end of its third bad spell.
            (Course::Flaps { bad_for, good_for }, _) => fault.from + 3 * bad_for + 2 * good_for,
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Scenario { cluster, training, .. } = &self.scenario;
        let mixed = if cluster.older_nodes.is_empty() { "" } else { " mixed" };
        let shape = format!("{}x{}", cluster.nodes, cluster.gpus_per_node);
        write!(f, "{} {shape} {:?}{mixed}", training.workload.name(), cluster.transport)
    }
}
