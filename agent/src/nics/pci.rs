//! Where a device is in the tree of PCI bridges.

use ncclscope_protocol::observation::PcieLink;

use super::sysfs::{Sysfs, leading_number};

#[derive(Clone, Debug, Default)]
pub(super) struct PciPlace {
    /// As in `0000:9a:00.1`. It is empty for a device in software.
    pub(super) address: String,
    /// The root bus, such as `pci0000:97`, and the bridges below it.
    bridges: Vec<String>,
    numa_node: Option<String>,
}

/// The nearer is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Nearness {
    /// 1 is the root bus alone, and more is a switch.
    pub(super) common_bridges: usize,
    pub(super) is_same_socket: bool,
}

impl PciPlace {
    pub(super) fn read(sysfs: &dyn Sysfs, device: &str) -> Option<Self> {
        let path = sysfs.resolve(device)?;
        let (above, address) = path.rsplit_once('/')?;
        let from_root = above.split('/').skip_while(|name| !(name.starts_with("pci") && name.contains(':')));
        let mut bridges = Vec::from_iter(from_root.map(str::to_owned));
        if let Some(switch) = bridges.iter().skip(1).position(|bridge| is_flattened(sysfs, bridge)) {
            bridges.truncate(switch + 2);
        }
        Some(Self { address: address.into(), bridges, numa_node: sysfs.read(&format!("{device}/numa_node")) })
    }

    pub(super) fn nearness(&self, other: &Self) -> Nearness {
        Nearness {
            common_bridges: self.bridges.iter().zip(&other.bridges).take_while(|(a, b)| a == b).count(),
            is_same_socket: self.numa_node == other.numa_node,
        }
    }

    /// The same for the functions of one card, whose ports NCCL fuses.
    pub(super) fn card(&self) -> Option<&str> {
        Some(self.address.rsplit_once('.')?.0)
    }
}

/// Broadcom's PEX switches show as two levels, which NCCL takes for one.
fn is_flattened(sysfs: &dyn Sysfs, bridge: &str) -> bool {
    let is = |file: &str, ids: &[&str]| {
        sysfs.read(&format!("bus/pci/devices/{bridge}/{file}")).is_some_and(|id| ids.contains(&&*id))
    };
    is("device", &["0xc010", "0xc030"]) && is("vendor", &["0x1000"]) && is("subsystem_vendor", &["0x1000"])
}

/// `which` is `current` or `max`.
pub(super) fn link(sysfs: &dyn Sysfs, device: &str, which: &str) -> Option<PcieLink> {
    // A width that is unknown may read as 63 or 255.
    let number = |what: &str, most: u32| {
        leading_number(sysfs, &format!("{device}/{which}_link_{what}"))
            .filter(|&it| it <= most)
            .map(|it| it as u8)
    };
    Some(PcieLink { lanes: number("width", 32)?, gigatransfers: number("speed", 128)? })
}
