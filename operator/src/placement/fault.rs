//! One remembered finding, and which measurements are of its path.

use itertools::Itertools;
use jiff::Timestamp;
use ncclscope_diagnosis::SLOW_BELOW_PERCENT;
use ncclscope_model::{Component, Finding, Link, Location, Place};
use serde::{Deserialize, Serialize};

use super::Measurements;

/// What carried the traffic. The two seldom share a NIC or a switch, so neither speaks for the other.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema, strum::Display)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Fabric {
    // NCCL's sockets too.
    Tcp,
    Rdma,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RememberedFault {
    pub namespace: String,
    pub source: String,
    pub fabric: Fabric,
    pub last_seen_at: Timestamp,
    pub finding: Finding,
}

impl RememberedFault {
    /// `None` unless the finding is open and blames the hardware of particular nodes. Stragglers and hangs are a
    /// program's doing. Congestion, and what many links share, are no one node's.
    pub(super) fn of(finding: &Finding, evidence: &Measurements<'_>, now: Timestamp) -> Option<Self> {
        let is_placed = matches!(finding.location, Location::At(_) | Location::Link { .. })
            && finding.suspects().next().is_some();
        (finding.is_open() && finding.kind.blames_network() && is_placed).then(|| Self {
            namespace: evidence.namespace.into(),
            source: evidence.source.into(),
            fabric: evidence.fabric,
            last_seen_at: now,
            finding: Finding { evidence: Vec::new(), ..finding.shortened() },
        })
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = &str> {
        self.finding.location.places().map(|place| place.node.as_str())
    }

    /// Those of them that may be at fault themselves.
    pub(super) fn suspects(&self) -> impl Iterator<Item = &str> {
        self.finding.suspects().map(|place| place.node.as_str())
    }

    /// Whether it leaves a choice of two nodes.
    pub(super) fn is_ambiguous(&self) -> bool {
        self.suspects().count() > 1
    }

    pub(super) fn is_of_a_node(&self) -> bool {
        self.finding.location.at().is_some()
    }

    /// Such as `SlowLink at node3→node0 over RDMA`. It has no figure, so it stays the same.
    pub(super) fn reason(&self) -> String {
        format!("{} at {} over {}", self.finding.kind, self.finding.location, self.fabric)
    }

    pub(super) fn has_the_path_of(&self, other: &Self) -> bool {
        let is_same = |(ours, theirs): (&Place, &Place)| match self.fabric {
            Fabric::Tcp => ours.node == theirs.node,
            Fabric::Rdma => Component::port(ours) == Component::port(theirs),
        };
        (self.fabric, self.is_of_a_node()) == (other.fabric, other.is_of_a_node())
            && self.finding.location.places().zip(other.finding.location.places()).all(is_same)
    }

    /// Whether the evidence measured this path later, found it well, and holds nothing against its nodes.
    /// `links` are those of the evidence that could matter.
    pub(super) fn is_cleared_by(&self, evidence: &Measurements<'_>, links: &[&Link]) -> bool {
        if evidence.fabric != self.fabric || evidence.began_at <= self.last_seen_at {
            return false;
        }
        let least = u128::from(self.finding.measure.expected_bits_per_second().unwrap_or(1))
            * u128::from(SLOW_BELOW_PERCENT);
        let is_well = |link: &Link| link.bits_per_second.is_some_and(|rate| u128::from(rate) * 100 >= least);
        let some_well =
            |is_on_path: &dyn Fn(&Link) -> bool| links.iter().any(|link| is_well(link) && is_on_path(link));
        let is_shown_well = match &self.finding.location {
            // A NIC can be slow in one direction only.
            Location::At(at) => {
                some_well(&|link| self.is_at(at, &link.from)) && some_well(&|link| self.is_at(at, &link.to))
            }
            Location::Link { from, to } => {
                some_well(&|link| self.is_at(from, &link.from) && self.is_at(to, &link.to))
            }
            _ => false,
        };
        let open = evidence.findings.iter().filter(|it| it.is_open() && it.kind.blames_network());
        let mut accused = open.flat_map(|it| it.location.places());
        is_shown_well && !accused.any(|place| self.nodes().contains(&&*place.node))
    }

    /// Sockets share the node's NIC, and over RDMA each GPU has its own.
    fn is_at(&self, blamed: &Place, measured: &Place) -> bool {
        let is_same_nic = || match (Component::gpu(blamed), Component::gpu(measured)) {
            _ if !blamed.nics.is_empty() && !measured.nics.is_empty() => blamed.nics == measured.nics,
            (Some(blamed), measured) => Some(blamed) == measured,
            // Several GPUs share the NIC. A probe names no NIC, but goes through every GPU.
            (None, _) => measured.nics.is_empty(),
        };
        blamed.node == measured.node && (self.fabric == Fabric::Tcp || is_same_nic())
    }
}
