//! How each trial did, for outputs that list them all.

use std::collections::BTreeMap;

use super::paths::{PathGrade, Port, TestedPath, ports};
use super::{Rules, Trial};

/// A group, whether both ways, and each port's node, GPU and NICs.
type PathKey = (String, bool, Vec<(String, Option<String>, Vec<String>)>);

/// The grade of every path that was judged.
#[derive(Clone, Debug, PartialEq)]
pub struct Grades {
    by_path: BTreeMap<PathKey, (PathGrade, Option<f64>)>,
    slow_below_percent: u8,
}

impl Grades {
    pub(super) fn new(paths: &[TestedPath], rules: &Rules) -> Self {
        let entry = |path: &TestedPath| (key(path.trial), (path.grade, path.reference.map(|(rate, _)| rate)));
        Self { by_path: paths.iter().map(entry).collect(), slow_below_percent: rules.slow_below_percent }
    }

    /// A trial's grade, and the rate that it was compared with. A slow one is doubtful if its path did well in another.
    pub fn of(&self, trial: &Trial) -> Option<(PathGrade, Option<f64>)> {
        let &(grade, reference) = self.by_path.get(&key(trial))?;
        let least = reference.unwrap_or(0.0) * f64::from(self.slow_below_percent) / 100.0;
        let is_slow = trial.outcome.as_ref().is_ok_and(|&rate| (rate as f64) < least);
        Some((if is_slow && grade != PathGrade::Bad { PathGrade::Doubtful } else { grade }, reference))
    }
}

fn key(trial: &Trial) -> PathKey {
    let owned = |port: Port| (port.node.to_owned(), port.gpu.map(str::to_owned), port.nics.to_vec());
    (trial.group.clone(), trial.is_both_ways, ports(trial).into_iter().map(owned).collect())
}
