//! The hardware findings that are remembered, and how they are stored: JSON that people read too. A later release may
//! add fields to version 1.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use ncclscope_model::Link;
use serde::{Deserialize, Serialize};

use super::Measurements;
use super::fault::RememberedFault;
use super::incidents::Incidents;

const VERSION: u32 = 1;
/// Indented, that still fits a ConfigMap's 1 MiB.
const MAX_BYTES: usize = 384 << 10;
const MAX_CLEARED: usize = 256;
/// Stands for every node, in what an admin clears.
const EVERY_NODE: &str = "*";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Memory {
    faults: Vec<RememberedFault>,
    /// By node, when an admin cleared it. A job that still shows an older finding does not bring that back.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    cleared_at: BTreeMap<String, Timestamp>,
    #[serde(skip_serializing_if = "Incidents::is_empty")]
    incidents: Incidents,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    #[serde(flatten)]
    rest: T,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Unreadable {
    #[error("it has version {0}, and this release reads {VERSION}")]
    OtherVersion(u32),
    #[error("it is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
}

impl Memory {
    pub(super) fn from_text(text: &str) -> Result<Self, Unreadable> {
        let text = text.trim_start_matches('\u{feff}');
        match serde_json::from_str::<Stored<serde_json::Value>>(text)? {
            Stored { version: VERSION, rest } => Ok(serde_json::from_value(rest)?),
            Stored { version, .. } => Err(Unreadable::OtherVersion(version)),
        }
    }

    pub(super) fn to_text(&self) -> String {
        let stored = Stored { version: VERSION, rest: self };
        serde_json::to_string_pretty(&stored).expect("it has only text for keys") + "\n"
    }

    pub(crate) fn faults(&self) -> &[RememberedFault] {
        &self.faults
    }

    pub(super) fn incidents(&self) -> &Incidents {
        &self.incidents
    }

    /// When an admin last said that the node is well.
    pub(crate) fn cleared_at(&self, node: &str) -> Option<Timestamp> {
        [node, EVERY_NODE].into_iter().filter_map(|name| self.cleared_at.get(name)).max().copied()
    }

    /// Whether it differs from `other` in more than figures and times.
    pub(super) fn has_news_for(&self, other: &Self) -> bool {
        self.cleared_at != other.cleared_at
            || self.incidents != other.incidents
            || self.faults.len() != other.faults.len()
            || self
                .faults
                .iter()
                .zip(&other.faults)
                .any(|(ours, theirs)| !ours.has_the_path_of(theirs) || !ours.suspects().eq(theirs.suspects()))
    }

    pub(super) fn learn<'a>(&mut self, all: impl IntoIterator<Item = Measurements<'a>>, now: Timestamp) {
        let all: Vec<_> = all.into_iter().collect();
        // First, so that what one job still sees is not cleared by another.
        let mut has_grown = false;
        for evidence in &all {
            has_grown |= self.take_findings(evidence, now);
            self.incidents.learn(evidence);
        }
        let blamed: BTreeSet<_> =
            self.faults.iter().flat_map(RememberedFault::nodes).map(str::to_owned).collect();
        for evidence in all.iter().filter(|_| !blamed.is_empty()) {
            let matters = |link: &&Link| blamed.contains(&link.from.node) || blamed.contains(&link.to.node);
            let links: Vec<_> = evidence.links.iter().filter(matters).collect();
            self.faults.retain(|fault| links.is_empty() || !fault.is_cleared_by(evidence, &links));
        }
        if has_grown {
            self.make_room();
        }
    }

    /// Returns whether a path is new.
    fn take_findings(&mut self, evidence: &Measurements<'_>, now: Timestamp) -> bool {
        let mut has_grown = false;
        // To switch recording off does not mend the hardware.
        for finding in evidence.findings.iter().filter(|it| !it.is_end_unseen) {
            let seen = RememberedFault::of(finding, evidence, now).filter(|fault| !self.is_cleared(fault));
            // The job saw it end, or has traced it to another place.
            self.faults.retain(|known| {
                (&*known.namespace, &*known.source, &known.finding.id)
                    != (evidence.namespace, evidence.source, &finding.id)
                    || seen.as_ref().is_some_and(|seen| seen.has_the_path_of(known))
            });
            let Some(seen) = seen else { continue };
            match self.faults.iter_mut().find(|known| known.has_the_path_of(&seen)) {
                Some(known) => *known = seen,
                None => {
                    self.faults.push(seen);
                    has_grown = true;
                }
            }
        }
        has_grown
    }

    fn is_cleared(&self, fault: &RememberedFault) -> bool {
        fault.nodes().any(|node| Some(fault.finding.detected_at) <= self.cleared_at(node))
    }

    /// The namespace with most faults loses its mildest, so that it cannot push out the others'.
    fn make_room(&mut self) {
        let size = |fault: &RememberedFault| serde_json::to_vec(fault).map_or(0, |json| json.len());
        let mut bytes: usize = self.faults.iter().map(size).sum();
        while bytes > MAX_BYTES {
            let counts = self.faults.iter().counts_by(|fault| &*fault.namespace);
            let min_needed = (0..self.faults.len()).max_by_key(|&index| {
                let fault = &self.faults[index];
                (counts[&*fault.namespace], !fault.is_of_a_node(), fault.finding.percent_left())
            });
            bytes -= size(&self.faults.remove(min_needed.expect("only faults take bytes")));
        }
    }

    /// An admin's word that a node is well, or with `*` that all are.
    pub(super) fn clear(&mut self, node: &str, now: Timestamp) {
        self.faults.retain(|fault| node != EVERY_NODE && fault.nodes().all(|blamed| blamed != node));
        self.cleared_at.insert(node.into(), now);
        if self.cleared_at.len() > MAX_CLEARED {
            let oldest = self.cleared_at.iter().min_by_key(|(_, at)| **at).map(|(node, _)| node.clone());
            self.cleared_at.remove(&oldest.unwrap_or_default());
        }
    }

    /// Forgets what was last seen longer ago than `age`, and what came from a namespace that is no longer believed.
    pub(super) fn forget(&mut self, age: Duration, is_believed: impl Fn(&str) -> bool, now: Timestamp) {
        let is_recent = |at: Timestamp| now.duration_since(at).as_secs_f64() < age.as_secs_f64();
        self.faults.retain(|fault| is_recent(fault.last_seen_at) && is_believed(&fault.namespace));
        let mut incidents = std::mem::take(&mut self.incidents);
        incidents.forget(now, |namespace, node, at| {
            is_recent(at) && is_believed(namespace) && Some(at) > self.cleared_at(node)
        });
        self.incidents = incidents;
        self.cleared_at.retain(|_, at| is_recent(*at));
    }

    /// Each blamed node with the fault that weighs most. A link's far end is spared if its near end explains it.
    pub(super) fn blame(&self) -> BTreeMap<&str, &RememberedFault> {
        let mut blame = BTreeMap::<&str, &RememberedFault>::new();
        for fault in self
            .faults
            .iter()
            .sorted_by_key(|it| (it.is_ambiguous(), !it.is_of_a_node(), it.finding.percent_left()))
        {
            let explains = |worst: &&RememberedFault| !worst.is_ambiguous() && worst.fabric == fault.fabric;
            if !fault.suspects().any(|node| blame.get(node).is_some_and(explains)) {
                for node in fault.suspects() {
                    blame.entry(node).or_insert(fault);
                }
            }
        }
        blame
    }
}
