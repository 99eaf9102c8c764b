//! Whether a container has a GPU.

use std::collections::BTreeSet;

use super::{Claim, Container, Pod, Resources};

pub(super) const VISIBLE_DEVICES: &str = "NVIDIA_VISIBLE_DEVICES";

const DEVICE_CLASS: &str = "deviceclass.resource.kubernetes.io/";
/// NVIDIA's plugins can name a resource after its model, as in `nvidia.com/H100`. Its NICs have the same prefix.
const MODEL_LETTERS: [&str; 12] = ["a", "ad", "b", "ga", "gb", "gh", "h", "l", "p", "rtx", "t", "v"];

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
        let declared = || self.spec.resource_claims.iter().take(MAX_CLAIMS);
        let may_be_gpu = |name: &str| declared().any(|claim| claim.name == name && claim.may_be_gpu());
        container.devices().any(is_gpu)
            || container.resources.claims.iter().take(MAX_CLAIMS).any(|used| may_be_gpu(&used.name))
    }

    /// The extended resources that its containers ask for, such as `amd.com/gpu`.
    pub(crate) fn devices(&self) -> BTreeSet<&str> {
        self.spec.containers.iter().flat_map(Container::devices).collect()
    }

    /// Whether it gets a GPU through Dynamic Resource Allocation.
    pub(crate) fn claims_gpu(&self) -> bool {
        self.spec.resource_claims.iter().take(MAX_CLAIMS).any(Claim::may_be_gpu)
            || self.devices().iter().any(|name| name.starts_with(DEVICE_CLASS) && is_gpu(name))
    }
}

impl Container {
    fn devices(&self) -> impl Iterator<Item = &str> {
        let Resources { requests, limits, .. } = &self.resources;
        let asked = limits.iter().chain(requests).filter(|(_, count)| count.amount() > Some(0.0));
        asked.map(|(name, _)| &**name).filter(|name| name.contains('/'))
    }

    /// Whether it has the runtime hand it GPUs behind the scheduler's back.
    pub fn sees_gpus(&self) -> bool {
        self.variable(VISIBLE_DEVICES).is_some_and(|devices| !["", "void", "none"].contains(&&*devices.value))
    }
}

fn is_gpu(resource: &str) -> bool {
    if let Some(class) = resource.strip_prefix(DEVICE_CLASS) {
        return ["gpu.nvidia.com", "mig.nvidia.com"].contains(&class);
    }
    let Some(name) = resource.strip_prefix("nvidia.com/").map(str::to_ascii_lowercase) else {
        return resource == "volcano.sh/vgpu-number";
    };
    let (letters, rest) = name.split_at(name.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(name.len()));
    ["gpu", "pgpu", "vgpu", "mig", "nvidia", "tesla"].contains(&letters)
        || (MODEL_LETTERS.contains(&letters) && rest.starts_with(|c: char| c.is_ascii_digit()))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nvidias_gpus_are_told_from_its_nics_and_from_others_gpus() {
        let nvidia = |names: &str| Vec::from_iter(names.split(' ').map(|it| format!("nvidia.com/{it}")));
        let gpus = nvidia("gpu gpu.shared pgpu mig-1g.10gb H100 a100-80gb L4 GH100_H100_SXM5_80GB Tesla-T4");
        for name in gpus.iter().map(String::as_str).chain(["volcano.sh/vgpu-number"]) {
            assert!(is_gpu(name), "{name}");
        }
        let nics = nvidia("hostdev mlnxnics rdma_shared_device_a ib0 vf1 cx7 roce_gdr gpudirect");
        for name in nics.iter().map(String::as_str).chain(["amd.com/gpu", "gpu.intel.com/i915"]) {
            assert!(!is_gpu(name), "{name}");
        }
    }
}
