//! A place in a job. It is stored with findings, so a field can be added but never renamed or removed.

use serde::{Deserialize, Serialize};

/// Where something is, as exactly as is known.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Place {
    /// The rank's number in the job.
    pub rank: Option<u32>,
    /// The node's name.
    pub node: String,
    /// The pod's name.
    pub pod: Option<String>,
    /// The GPU's PCI bus id.
    pub gpu: Option<String>,
    /// The GPU's UUID.
    #[serde(rename = "gpuUUID")]
    pub gpu_uuid: Option<String>,
    /// The RDMA devices that NCCL gives the GPU.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nics: Vec<String>,
}

impl Place {
    /// Its node and pod alone.
    pub fn whole_node(&self) -> Self {
        Self { node: self.node.clone(), pod: self.pod.clone(), ..Self::default() }
    }

    /// As the end of a link: `node3 (mlx5_2)`, `node3 (GPU 0000:9d:00.0)` or `node3`.
    pub fn port_name(&self) -> String {
        match (&self.nics[..], &self.gpu) {
            ([], None) => self.node.clone(),
            ([], Some(gpu)) => format!("{} (GPU {gpu})", self.node),
            (nics, _) => format!("{} ({})", self.node, nics.join(", ")),
        }
    }

    /// As a process: `rank 5 on node3`.
    pub fn rank_name(&self) -> String {
        self.rank.map_or(format!("a rank on {}", self.node), |rank| format!("rank {rank} on {}", self.node))
    }
}
