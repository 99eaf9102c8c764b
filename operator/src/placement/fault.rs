//! One remembered finding, and which measurements are of its path.

use jiff::Timestamp;
use ncclscope_model::{Finding, Link, Place};
use serde::{Deserialize, Serialize};

use super::Evidence;
use crate::status::{shortened, words};

/// A path is well again from this share of the rate that it should have had.
const WELL_FROM_PERCENT: u128 = 80;

/// What carried the traffic. The two seldom share a NIC or a switch, so neither speaks for the other.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Fabric {
    /// NCCL's sockets too.
    Tcp,
    Rdma,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Fault {
    pub namespace: String,
    pub source: String,
    pub fabric: Fabric,
    pub last_seen_at: Timestamp,
    pub finding: Finding,
}

/// The places that a finding names.
pub(super) fn places(finding: &Finding) -> impl Iterator<Item = &Place> {
    [&finding.from, &finding.to, &finding.at].into_iter().flatten()
}

impl Fault {
    /// `None` unless the finding is open and blames the hardware of particular nodes. Stragglers and hangs are a
    /// program's doing, and what many links share is no one node's.
    pub(super) fn of(finding: &Finding, evidence: &Evidence<'_>, now: Timestamp) -> Option<Self> {
        let is_placed = finding.at.is_some() || (finding.from.is_some() && finding.to.is_some());
        let is_hardware = finding.kind.blames_network() && finding.shared.is_none();
        (finding.is_open() && is_hardware && is_placed).then(|| Self {
            namespace: evidence.namespace.into(),
            source: evidence.source.into(),
            fabric: evidence.fabric,
            last_seen_at: now,
            finding: shortened(finding),
        })
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = &str> {
        places(&self.finding).map(|place| place.node.as_str())
    }

    pub(super) fn is_of_a_node(&self) -> bool {
        self.finding.at.is_some()
    }

    /// Such as `SlowLink at node3→node0 over RDMA`. It has no figure, so it stays the same.
    pub(super) fn reason(&self) -> String {
        let fabric = format!("{:?}", self.fabric).to_uppercase();
        format!("{} at {} over {fabric}", self.finding.kind, words::place(&self.finding))
    }

    /// Of the rate that it should have. A stalled link has none.
    pub(super) fn percent_left(&self) -> u64 {
        let rates = self.finding.bits_per_second.zip(self.finding.expected_bits_per_second);
        rates.map_or(0, |(rate, expected)| rate.saturating_mul(100) / expected.max(1))
    }

    pub(super) fn has_the_path_of(&self, other: &Self) -> bool {
        let is_same = |(ours, theirs): (&Place, &Place)| {
            ours.node == theirs.node
                && (self.fabric == Fabric::Tcp || (slot(ours), &ours.nics) == (slot(theirs), &theirs.nics))
        };
        (self.fabric, self.is_of_a_node()) == (other.fabric, other.is_of_a_node())
            && places(&self.finding).zip(places(&other.finding)).all(is_same)
    }

    /// Whether the evidence measured this path later, found it well, and holds nothing against its nodes.
    /// `links` are those of the evidence that could matter.
    pub(super) fn is_cleared_by(&self, evidence: &Evidence<'_>, links: &[&Link]) -> bool {
        if evidence.fabric != self.fabric || evidence.began_at <= self.last_seen_at {
            return false;
        }
        let least = u128::from(self.finding.expected_bits_per_second.unwrap_or(1)) * WELL_FROM_PERCENT;
        let is_well = |link: &Link| link.bits_per_second.is_some_and(|rate| u128::from(rate) * 100 >= least);
        let some_well =
            |is_on_path: &dyn Fn(&Link) -> bool| links.iter().any(|link| is_well(link) && is_on_path(link));
        let is_shown_well = match (&self.finding.at, &self.finding.from, &self.finding.to) {
            // A NIC can be slow in one direction only.
            (Some(at), ..) => {
                some_well(&|link| self.is_at(at, &link.from)) && some_well(&|link| self.is_at(at, &link.to))
            }
            (_, Some(from), Some(to)) => {
                some_well(&|link| self.is_at(from, &link.from) && self.is_at(to, &link.to))
            }
            _ => false,
        };
        let open = evidence.findings.iter().filter(|it| it.is_open() && it.kind.blames_network());
        is_shown_well && !open.flat_map(places).any(|place| self.nodes().any(|node| node == place.node))
    }

    /// Sockets share the node's NIC, and over RDMA each GPU has its own.
    fn is_at(&self, blamed: &Place, measured: &Place) -> bool {
        let is_same_nic = || match (slot(blamed), slot(measured)) {
            _ if !blamed.nics.is_empty() && !measured.nics.is_empty() => blamed.nics == measured.nics,
            (Some(blamed), measured) => Some(blamed) == measured,
            // Several GPUs share the NIC. A probe names no NIC, but goes through every GPU.
            (None, _) => measured.nics.is_empty(),
        };
        blamed.node == measured.node && (self.fabric == Fabric::Tcp || is_same_nic())
    }
}

/// CUDA and NVML spell one bus id as `0000:9d:00.0` and `00000000:9D:00.0`.
fn slot(place: &Place) -> Option<String> {
    Some(place.gpu.as_ref()?.trim_start_matches('0').to_lowercase())
}
