//! Whether NCCL uses RDMA, and with which devices. It tells a profiler neither.

use std::fs;

/// In the name of any external network plugin.
pub(crate) const NET_PLUGIN: &str = "libnccl-net";

/// The names of the open files in /dev/infiniband. NCCL has opened its devices by the time it starts a profiler.
pub(crate) fn open_devices() -> Vec<String> {
    let descriptors = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let files = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok());
    files.filter_map(|file| Some(file.strip_prefix("/dev/infiniband").ok()?.to_str()?.to_owned())).collect()
}

/// MPI, UCX and NCCL itself open the devices even so. AWS's plugin pays no heed to `NCCL_IB_DISABLE`.
pub(crate) fn is_forbidden(
    setting: impl Fn(&str) -> Option<String>,
    has_net_plugin: impl Fn() -> bool,
) -> bool {
    setting("NCCL_NET").is_some_and(|net| net.eq_ignore_ascii_case("socket"))
        || (setting("NCCL_IB_DISABLE").is_some_and(|it| it.parse::<i64>().is_ok_and(|it| it != 0))
            && !has_net_plugin())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn open_devices_do_not_count_where_nccl_is_told_to_use_sockets() {
        for (name, value, has_plugin, expected) in [
            ("NCCL_NET", "Socket", true, true),
            ("NCCL_NET", "IB", false, false),
            ("NCCL_IB_DISABLE", "1", false, true),
            ("NCCL_IB_DISABLE", "1", true, false),
            ("NCCL_IB_DISABLE", "0", false, false),
        ] {
            let setting = |asked: &str| (asked == name).then(|| value.to_owned());
            assert_eq!(is_forbidden(setting, || has_plugin), expected, "{name}={value}");
        }
    }
}
