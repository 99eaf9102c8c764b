//! Counts of outcomes, in all and by kind of job and of fault.

use std::collections::BTreeMap;
use std::fmt;

use ncclscope_sim::judge::{Outcome, Verdict};
use ncclscope_sim::scenario::Course;
use ncclscope_sim::{Case, Nanos, seconds};

const COLUMNS: [(Outcome, &str); 6] = [
    (Outcome::Named, "named"),
    (Outcome::Missed, "missed"),
    (Outcome::Inexact, "inexact"),
    (Outcome::WrongPlace, "wrong place"),
    (Outcome::FalseAlarm, "false alarm"),
    (Outcome::NotFelt, "not felt"),
];

/// Rows by their section and name. The first is the total.
#[derive(Default)]
pub(crate) struct Tally(BTreeMap<(usize, String), Row>);

#[derive(Default)]
struct Row {
    watched: Nanos,
    outcomes: BTreeMap<Outcome, usize>,
    figures_off: usize,
    delays: Vec<Nanos>,
}

impl Tally {
    pub(crate) fn add(&mut self, case: &Case, watched: Nanos, verdicts: &[Verdict]) {
        let (cluster, faults) = (&case.scenario.cluster, &case.scenario.faults);
        let of_job = [
            (0, "all".to_owned()),
            (3, case.scenario.training.workload.name().to_owned()),
            (4, if cluster.nodes > 1 { format!("{:?}", cluster.transport) } else { "one node".into() }),
            (5, format!("{} GPUs a node", cluster.gpus_per_node)),
            (
                6,
                format!(
                    "ranks up to {:3}",
                    [8, 32, 128, 512].iter().find(|&&it| cluster.ranks() <= it).unwrap_or(&512)
                ),
            ),
        ];
        of_job.iter().for_each(|key| self.0.entry(key.clone()).or_default().watched += watched);
        for verdict in verdicts {
            let of_fault = verdict.fault.map(|index| faults[index]).map(|fault| {
                let course = match fault.course {
                    _ if faults.len() > 1 => "one of two",
                    Course::Lasts if fault.from == 0 => "from the start",
                    Course::Lasts => "later",
                    Course::Recovers { .. } => "recovering",
                    Course::Flaps { .. } => "flapping",
                };
                [(1, fault.defect.name()), (2, course.to_owned())]
            });
            for key in of_job.iter().cloned().chain(of_fault.into_iter().flatten()) {
                let row = self.0.entry(key).or_default();
                *row.outcomes.entry(verdict.outcome).or_default() += 1;
                if verdict.outcome == Outcome::Named {
                    row.figures_off += usize::from(verdict.is_figure_off);
                    row.delays.extend(verdict.detected_after);
                }
            }
        }
    }

    pub(crate) fn count(&self, outcome: Outcome) -> usize {
        self.0.values().next().map_or(0, |all| all.count(outcome))
    }

    /// Those that count.
    pub(crate) fn faults(&self) -> usize {
        [Outcome::Named, Outcome::Missed, Outcome::Inexact, Outcome::WrongPlace]
            .map(|it| self.count(it))
            .iter()
            .sum()
    }

    pub(crate) fn hours(&self) -> f64 {
        self.0.values().next().map_or(0.0, |all| seconds(all.watched) / 3600.0)
    }
}

impl Row {
    fn count(&self, outcome: Outcome) -> usize {
        self.outcomes.get(&outcome).copied().unwrap_or(0)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{:20}  job-hours", "")?;
        COLUMNS.iter().try_for_each(|(_, title)| write!(f, "  {title}"))?;
        writeln!(f, "  figure off  seconds: median, 95%, most")?;
        let mut last_section = 0;
        for ((section, name), row) in &self.0 {
            if std::mem::replace(&mut last_section, *section) != *section {
                writeln!(f)?;
            }
            match row.watched {
                0 => write!(f, "{name:31}"),
                watched => write!(f, "{name:20}  {:9.2}", seconds(watched) / 3600.0),
            }?;
            COLUMNS
                .iter()
                .try_for_each(|(outcome, title)| write!(f, "  {:1$}", row.count(*outcome), title.len()))?;
            write!(f, "  {:10}         ", row.figures_off)?;
            let mut delays = row.delays.clone();
            delays.sort_unstable();
            for percent in [50, 95, 100].into_iter().filter(|_| !delays.is_empty()) {
                write!(f, " {:5.1}", seconds(delays[(delays.len() - 1) * percent / 100]))?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
