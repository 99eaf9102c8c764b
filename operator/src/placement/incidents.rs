//! The crashes and stragglers of recent jobs. One is the job's own doing. Those of several jobs on one node may not be.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use ncclscope_model::FindingKind;
use serde::{Deserialize, Serialize};

use super::Measurements;
use crate::names::clip;

const COUNTS_FOR: SignedDuration = SignedDuration::from_hours(24);
const MIN_JOBS: usize = 3;
/// Times the other nodes' mean. Where jobs crash everywhere, three on one node are chance.
const MIN_EXCESS: usize = 4;
/// With the faults, so many still fit the ConfigMap.
const MAX_INCIDENTS: usize = 400;
const MAX_SOURCE_BYTES: usize = 96;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Incident {
    at: Timestamp,
    node: String,
    namespace: String,
    source: String,
}

/// The latest of each job on each node, the oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Incidents(BTreeSet<Incident>);

impl Incidents {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn learn(&mut self, evidence: &Measurements<'_>) {
        let findings = evidence.findings.iter();
        for finding in findings.filter(|it| matches!(it.kind, FindingKind::Crash | FindingKind::Straggler)) {
            let Some(place) = finding.location.at() else { continue };
            let new = Incident {
                at: finding.detected_at,
                node: place.node.clone(),
                namespace: evidence.namespace.into(),
                source: clip(evidence.source, MAX_SOURCE_BYTES).into(),
            };
            let is_same = |it: &&Incident| {
                (&it.node, &it.namespace, &it.source) == (&new.node, &new.namespace, &new.source)
            };
            let known = self.0.iter().find(is_same).cloned();
            self.0.extend(known.iter().chain([&new]).max().cloned());
            if let Some(older) = known.filter(|known| *known < new) {
                self.0.remove(&older);
            }
        }
        // The namespace with most loses its oldest, so that it cannot push out the others'.
        while self.0.len() > MAX_INCIDENTS {
            let counts = self.0.iter().counts_by(|it| &it.namespace);
            let least = self.0.iter().min_by_key(|it| Reverse(counts[&it.namespace])).cloned();
            self.0.remove(&least.expect("it is not empty"));
        }
    }

    /// Also forgets those of which `keeps` denies the namespace, or the node at that time.
    pub(super) fn forget(&mut self, now: Timestamp, keeps: impl Fn(&str, &str, Timestamp) -> bool) {
        self.0.retain(|it| now.duration_since(it.at) < COUNTS_FOR && keeps(&it.namespace, &it.node, it.at));
    }

    /// Those of so many nodes that stand out, each with its number of jobs and the time of the latest.
    pub(super) fn outliers(&self, nodes: usize) -> impl Iterator<Item = (&str, (usize, Timestamp))> {
        let mut by_node = BTreeMap::<&str, (usize, Timestamp)>::new();
        for incident in &self.0 {
            let (jobs, latest) = by_node.entry(&incident.node).or_default();
            (*jobs, *latest) = (*jobs + 1, incident.at);
        }
        by_node.into_iter().filter(move |&(_, (jobs, _))| {
            jobs >= MIN_JOBS && jobs * nodes.saturating_sub(1) >= MIN_EXCESS * (self.0.len() - jobs)
        })
    }
}
