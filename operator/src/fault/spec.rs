//! Which hardware an NcclFault is about. The comments on these fields are what `kubectl explain` shows.

use std::fmt;

use itertools::Itertools;
use ncclscope_model::{Finding, Place};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::status::Status;
use crate::names::{clip, digest};

const MAX_NAME_BYTES: usize = 48;

/// Which hardware it is.
#[serde_with::skip_serializing_none]
#[derive(
    Clone,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    kube::CustomResource,
)]
#[kube(
    group = "ncclscope.dev",
    version = "v1alpha1",
    kind = "NcclFault",
    status = "Status",
    doc = "A node, NIC, link or switch that was found at fault, with the jobs that it hit. The operator writes it."
)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// The node, unless the fault is in what many share.
    pub node: Option<String>,
    /// Its RDMA devices, or the GPU whose NIC it is. Empty for the node as a whole, as over sockets.
    pub nic: Option<String>,
    /// The node at a link's other end, where the evidence does not point to one end.
    pub peer_node: Option<String>,
    /// The NIC at that end.
    #[serde(rename = "peerNIC")]
    pub peer_nic: Option<String>,
    /// What several faulty links have in common, such as a switch or a rail.
    pub shared: Option<String>,
    /// RDMA or TCP. Empty for a node that is only known to be fenced.
    pub transport: Option<String>,
}

impl Spec {
    /// What a finding blames, in words that are the same for every job and probe.
    pub(super) fn of(finding: &Finding, is_rdma: bool) -> Self {
        let transport = Some(if is_rdma { "RDMA" } else { "TCP" }.into());
        if let Some(name) = finding.location.shared() {
            return Self { shared: Some(name.into()), transport, ..Self::default() };
        }
        let port = |Place { node, gpu, nics, .. }: &Place| {
            let by_gpu = || gpu.as_ref().filter(|_| is_rdma).map(|gpu| format!("GPU {gpu}"));
            (node.clone(), if nics.is_empty() { by_gpu() } else { Some(nics.join(",")) })
        };
        let mut ports = match finding.suspects().exactly_one() {
            Ok(suspect) => vec![port(suspect)].into_iter(),
            Err(_) => finding.location.places().map(port).sorted(),
        };
        let [(node, nic), (peer_node, peer_nic)] = [ports.next().unzip(), ports.next().unzip()];
        Self { node, nic: nic.flatten(), peer_node, peer_nic: peer_nic.flatten(), shared: None, transport }
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = &str> {
        self.node.iter().chain(&self.peer_node).map(String::as_str)
    }

    /// Whether one fault could be located at both, as more becomes known.
    pub(super) fn may_be(&self, other: &Self) -> bool {
        self.transport == other.transport
            && (self.shared.is_some()
                || other.shared.is_some()
                || self.nodes().any(|it| other.nodes().contains(&it)))
    }

    /// Such as `node3-mlx5-2-5f0c1d7a`. Each release has objects of its own.
    pub(super) fn object_name(&self, release: &str) -> String {
        let value = self.shared.as_ref().and_then(|label| label.rsplit('=').next());
        let text = value.map_or_else(|| self.to_string(), str::to_owned).to_ascii_lowercase();
        let digest = digest(&[release, &json!(self).to_string()]);
        let words = clip(&text, MAX_NAME_BYTES).split(|it: char| !it.is_ascii_alphanumeric());
        words.filter(|word| !word.is_empty()).chain([&digest[..8]]).join("-")
    }
}

/// Such as `node3 (mlx5_2)`, `node0↔node3` or `switch=leaf-7`.
impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ports = [(&self.node, &self.nic), (&self.peer_node, &self.peer_nic)].map(|port| match port {
            (Some(node), Some(nic)) => Some(format!("{node} ({nic})")),
            (node, _) => node.clone(),
        });
        f.write_str(&ports.iter().chain([&self.shared]).flatten().join("↔"))
    }
}
