//! The settings that all of a job's ranks should share. They are a fixed list, so none can hold a secret.

use std::path::Path;

use crate::gpu;

const VARIABLES: [&str; 20] = [
    "NCCL_ALGO",
    "NCCL_BUFFSIZE",
    "NCCL_COLLNET_ENABLE",
    "NCCL_CROSS_NIC",
    "NCCL_CUMEM_ENABLE",
    "NCCL_IB_DISABLE",
    "NCCL_IB_QPS_PER_CONNECTION",
    "NCCL_IB_SPLIT_DATA_ON_QPS",
    "NCCL_IB_TC",
    "NCCL_MAX_CTAS",
    "NCCL_MAX_NCHANNELS",
    "NCCL_MIN_CTAS",
    "NCCL_MIN_NCHANNELS",
    "NCCL_NET",
    "NCCL_NET_GDR_LEVEL",
    "NCCL_NVLS_ENABLE",
    "NCCL_P2P_DISABLE",
    "NCCL_PROTO",
    "NCCL_PXN_DISABLE",
    "NCCL_SHM_DISABLE",
];
const MAX_VALUE_CHARS: usize = 32;
/// Where NCCL looks for the kernel module that GPUDirect needs without DMA-BUF.
const PEER_MEMORY: [&str; 3] = [
    "/sys/module/nvidia_peermem/version",
    "/sys/kernel/mm/memory_peers/nv_mem/version",
    "/sys/kernel/mm/memory_peers/nv_mem_nc/version",
];

/// See [`ncclscope_journal::Process::setup`].
pub(crate) fn describe(setting: impl Fn(&str) -> Option<String>, uses_rdma: bool) -> String {
    let entry = |name| {
        let value =
            String::from_iter(setting(name)?.chars().filter(char::is_ascii_graphic).take(MAX_VALUE_CHARS));
        Some(format!("{name}={value}"))
    };
    let gpudirect = (uses_rdma && is_gpudirect_off(&setting)).then(|| "GPUDirect=off".into());
    Vec::from_iter(gpudirect.into_iter().chain(VARIABLES.into_iter().filter_map(entry))).join(" ")
}

fn is_gpudirect_off(setting: impl Fn(&str) -> Option<String>) -> bool {
    let is_forbidden =
        setting("NCCL_NET_GDR_LEVEL").is_some_and(|it| it == "0" || it.eq_ignore_ascii_case("LOC"));
    let lacks_dma_buf =
        || setting("NCCL_DMABUF_ENABLE").as_deref() == Some("0") || gpu::supports_dma_buf() == Some(false);
    is_forbidden || (lacks_dma_buf() && !PEER_MEMORY.iter().any(|file| Path::new(file).exists()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listed_variables_are_told_and_gpudirect_is_off_only_where_it_could_be_used() {
        let set = [("NCCL_PROTO", "LL, Simple"), ("NCCL_NET_GDR_LEVEL", "loc"), ("NCCL_TOKEN", "s3cret")];
        let setting = |name: &str| set.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        assert_eq!(describe(setting, false), "NCCL_NET_GDR_LEVEL=loc NCCL_PROTO=LL,Simple");
        assert!(describe(setting, true).starts_with("GPUDirect=off NCCL_"));
    }
}
