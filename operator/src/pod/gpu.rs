//! Whether a container has a GPU.

use super::{Claim, Container, Pod, Resources};

pub(super) const VISIBLE_DEVICES: &str = "NVIDIA_VISIBLE_DEVICES";

/// A pod reaches the webhook before it is validated, and each of its claims is compared with each.
const MAX_CLAIMS: usize = 64;
/// What a claim is for is written in another object, so its names have to tell. A wrong yes costs an idle agent.
const GPU_WORDS: [&str; 3] = ["gpu", "mig", "nvidia"];
const OTHER_WORDS: [&str; 13] = [
    "cpu",
    "dranet",
    "efa",
    "fpga",
    "ib",
    "infiniband",
    "net",
    "network",
    "nic",
    "rdma",
    "roce",
    "sriov",
    "tpu",
];

impl Pod {
    pub fn asks_for_gpu(&self, container: &Container) -> bool {
        let Resources { requests, limits, claims } = &container.resources;
        let declared = || self.spec.resource_claims.iter().take(MAX_CLAIMS);
        let may_be_gpu = |name: &str| declared().any(|claim| claim.name == name && claim.may_be_gpu());
        limits.iter().chain(requests).any(|(name, count)| is_gpu(name) && count.amount() > Some(0.0))
            || claims.iter().take(MAX_CLAIMS).any(|used| may_be_gpu(&used.name))
    }
}

impl Container {
    /// Whether it has the runtime hand it GPUs behind the scheduler's back.
    pub fn sees_gpus(&self) -> bool {
        self.variable(VISIBLE_DEVICES).is_some_and(|devices| !["", "void", "none"].contains(&&*devices.value))
    }
}

fn is_gpu(resource: &str) -> bool {
    match resource.strip_prefix("deviceclass.resource.kubernetes.io/") {
        Some(class) => ["gpu.nvidia.com", "mig.nvidia.com"].contains(&class),
        None => {
            matches!(resource, "nvidia.com/gpu" | "nvidia.com/gpu.shared")
                || resource.starts_with("nvidia.com/mig-")
        }
    }
}

impl Claim {
    /// The name within the pod is heard first: the others often hold the job's.
    fn may_be_gpu(&self) -> bool {
        let verdict = |name: &String| {
            let has = |words: &[&str]| {
                let mut parts = name.split(|c: char| !c.is_ascii_alphabetic());
                parts.any(|part| words.contains(&part.strip_suffix('s').unwrap_or(part)))
            };
            if has(&GPU_WORDS) { Some(true) } else { has(&OTHER_WORDS).then_some(false) }
        };
        let names = [&self.name, &self.resource_claim_name, &self.resource_claim_template_name];
        names.into_iter().find_map(verdict).unwrap_or(true)
    }
}
