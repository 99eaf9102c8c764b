//! The distinct paths that trials took.

use std::collections::{BTreeMap, BTreeSet};

use ncclscope_model::Place;
use ncclscope_model::evidence::Basis;

use super::Trial;
use crate::Cause;

/// Where a path leaves or enters a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Port<'a> {
    pub(super) node: &'a str,
    pub(super) gpu: Option<&'a str>,
    pub(super) nics: &'a [String],
}

impl<'a> Port<'a> {
    pub(super) fn of(place: &'a Place) -> Self {
        Self { node: &place.node, gpu: place.gpu.as_deref(), nics: &place.nics }
    }
}

/// How a path did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathGrade {
    /// Up to its reference.
    Healthy,
    /// Not slow, but by a reference that could itself be.
    Unconfirmed,
    /// Slow, but that is no evidence.
    Doubtful,
    /// Slow, or failed in a way that accuses the network.
    Bad,
    /// Failed for another reason.
    NotRun,
}

pub(super) struct TestedPath<'a> {
    /// The one that counts.
    pub(super) trial: &'a Trial,
    pub(super) ports: Vec<Port<'a>>,
    pub(super) nodes: BTreeSet<&'a str>,
    pub(super) grade: PathGrade,
    pub(super) reference: Option<(f64, Basis)>,
}

impl<'a> TestedPath<'a> {
    pub(super) fn rate(&self) -> Option<f64> {
        self.trial.outcome.as_ref().ok().map(|&rate| rate as f64)
    }

    /// Of the rate that it should have.
    pub(super) fn share(&self) -> f64 {
        self.rate().map_or(0.0, |rate| self.reference.map_or(1.0, |(reference, _)| rate / reference.max(1.0)))
    }

    pub(super) fn is_fine(&self) -> bool {
        matches!(self.grade, PathGrade::Healthy | PathGrade::Unconfirmed)
    }

    /// Whether it is between two ports, so that all its traffic passed both.
    pub(super) fn is_exact(&self) -> bool {
        self.ports.len() == 2 && self.nodes.len() == 2
    }

    pub(super) fn places(&self) -> impl Iterator<Item = &'a Place> + use<'a> {
        [&self.trial.from, &self.trial.to].into_iter().chain(&self.trial.others)
    }

    pub(super) fn senders(&self) -> impl Iterator<Item = &'a Place> + use<'a> {
        self.places().take(if self.trial.is_both_ways { usize::MAX } else { 1 })
    }

    pub(super) fn receivers(&self) -> impl Iterator<Item = &'a Place> + use<'a> {
        self.places().skip(usize::from(!self.trial.is_both_ways))
    }

    /// With their GPUs only where no others took part.
    pub(super) fn ends(&self) -> [Place; 2] {
        [&self.trial.from, &self.trial.to]
            .map(|end| if self.is_exact() { end.clone() } else { end.whole_node() })
    }
}

/// In an order that does not depend on the trials'.
pub(super) fn distinct(trials: &[Trial]) -> Vec<TestedPath<'_>> {
    let mut paths = BTreeMap::<_, TestedPath>::new();
    for trial in trials {
        let ports = ports(trial);
        let nodes = ports.iter().map(|port| port.node).collect();
        let key = (&trial.group, trial.is_both_ways, ports.clone());
        let untried = TestedPath { trial, ports, nodes, grade: PathGrade::NotRun, reference: None };
        let path = paths.entry(key).or_insert(untried);
        if weight(trial) >= weight(path.trial) {
            path.trial = trial;
        }
    }
    paths.into_values().collect()
}

/// The same for all trials of one path.
pub(super) fn ports(trial: &Trial) -> Vec<Port<'_>> {
    let mut ports: Vec<_> = [&trial.from, &trial.to].into_iter().chain(&trial.others).map(Port::of).collect();
    if trial.is_both_ways {
        ports.sort_unstable();
    }
    ports
}

/// A retry that passes does not undo changed bytes.
fn weight(trial: &Trial) -> (u8, u64) {
    match &trial.outcome {
        Err(failure) if failure.cause == Cause::Corrupted => (2, 0),
        Ok(rate) => (1, *rate),
        Err(_) => (0, 0),
    }
}
