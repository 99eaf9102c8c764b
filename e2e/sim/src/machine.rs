//! What a job's machines are like inside, and the sysfs that the agent finds on them.

use ncclscope_agent::Sysfs;
use ncclscope_journal::Process;

use crate::scenario::{Cluster, Transport};

/// With the physical one, they fill a PCI device's eight functions.
const VIRTUAL_FUNCTIONS: usize = 7;

/// The same for all of a job's nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Machine {
    /// Where its NICs are.
    pub layout: Layout,
    /// What its ports show of a slow link or NIC.
    pub shows: PortSign,
}

/// GPUs and NICs on the PCI bus.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Layout {
    /// A GPU and its NIC on each switch.
    #[default]
    Dedicated,
    /// Two of each on a switch. A communicator with one GPU of each node spreads its channels over both NICs.
    Paired,
    /// Beside each GPU's NIC are a dead one, a slower one for storage, and one that `NCCL_IB_HCA` excludes.
    Cluttered,
    /// The pod sees every virtual function, and is given one of each NIC.
    VirtualFunctions,
    /// No bridges, as in a virtual machine. The NICs are in the reverse order of their GPUs.
    Flat,
    /// The same with only two NICs.
    FlatWithTwoNics,
    /// Each process has an RDMA device open, although sockets carry the data.
    IdleRdma,
}

/// With any but the first, the senders on a slow path also count waits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum PortSign {
    /// Only timing can find it.
    #[default]
    Nothing,
    /// The slow NIC counts errors, or the receiver of the slow link.
    Errors,
    /// The slow NIC has half its PCIe lanes.
    NarrowPcie,
    /// The waits alone.
    Congestion,
}

/// What has become of one of a node's NICs.
#[derive(Clone, Copy, Default)]
pub(crate) struct PortState {
    pub sent_bytes: u64,
    pub received_bytes: u64,
    pub errors: u64,
    pub wait_ticks: u64,
    pub is_narrow: bool,
}

/// One node's sysfs at one moment. It is in memory, since a job can have thousands of nodes.
pub(crate) struct NodeSysfs<'a> {
    cluster: &'a Cluster,
    node: usize,
    ports: Vec<PortState>,
    devices: Vec<Device>,
}

struct Device {
    name: String,
    /// Of the GPU that it is beside.
    slot: usize,
    role: Role,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Compute,
    Virtual(usize),
    Dead,
    Storage,
    Excluded,
}

pub(crate) fn gpu_bus_id(slot: usize) -> String {
    format!("0000:{:02x}:00.0", 0x18 + 0x10 * slot)
}

/// Adds what the plugin would find of RDMA.
pub(crate) fn with_rdma(cluster: &Cluster, process: Process) -> Process {
    let (layout, devices) = (cluster.machine.layout, devices(cluster));
    // MPI holds every device open, so only NCCL's own list tells which it uses.
    let is_open = |it: &Device| {
        layout != Layout::VirtualFunctions || it.role == Role::Virtual(1 + it.slot % VIRTUAL_FUNCTIONS)
    };
    let open = (0..).zip(&devices).filter(|(_, it)| is_open(it)).map(|(number, _)| number);
    let hca_list = if layout == Layout::Cluttered { "^spare".into() } else { String::new() };
    Process { uses_rdma: !devices.is_empty(), verbs_devices: open.collect(), hca_list, ..process }
}

fn devices(cluster: &Cluster) -> Vec<Device> {
    let prefix = match cluster.transport {
        Transport::Sockets if cluster.machine.layout != Layout::IdleRdma => return Vec::new(),
        Transport::InfiniBand | Transport::Sockets => "mlx5_",
        Transport::EfaRdma | Transport::EfaSendRecv => "rdmap",
    };
    let others = match cluster.machine.layout {
        Layout::Cluttered => vec![Role::Dead, Role::Storage, Role::Excluded],
        Layout::VirtualFunctions => (1..=VIRTUAL_FUNCTIONS).map(Role::Virtual).collect(),
        _ => Vec::new(),
    };
    let device = |slot, role| {
        let name = match role {
            Role::Compute => format!("{prefix}{slot}"),
            Role::Virtual(number) => format!("{prefix}{}", 10 * number + slot),
            Role::Dead => format!("{prefix}{}", 10 + slot),
            Role::Storage => format!("{prefix}{}", 20 + slot),
            Role::Excluded => format!("spare{slot}"),
        };
        Device { name, slot, role }
    };
    let roles = || [Role::Compute].into_iter().chain(others.iter().copied());
    (0..cluster.nics_per_node()).flat_map(|slot| roles().map(move |role| device(slot, role))).collect()
}

impl<'a> NodeSysfs<'a> {
    /// `ports` has one for each of the node's NICs, or none.
    pub(crate) fn new(cluster: &'a Cluster, node: usize, ports: Vec<PortState>) -> Self {
        Self { cluster, node, ports, devices: devices(cluster) }
    }

    fn is_flat(&self) -> bool {
        matches!(self.cluster.machine.layout, Layout::Flat | Layout::FlatWithTwoNics)
    }

    /// The device that a path under `class/infiniband` names, and the rest of the path.
    fn device<'p>(&self, path: &'p str) -> Option<(&Device, &'p str)> {
        let (name, rest) = path.strip_prefix("class/infiniband/")?.split_once('/')?;
        Some((self.devices.iter().find(|it| it.name == name)?, rest))
    }

    /// Likewise a GPU's slot, under `bus/pci/devices`.
    fn gpu<'p>(&self, path: &'p str) -> Option<(usize, &'p str)> {
        let path = path.strip_prefix("bus/pci/devices/")?;
        let (bus_id, rest) = path.split_once('/').unwrap_or((path, ""));
        Some(((0..self.cluster.gpus_per_node).find(|&slot| gpu_bus_id(slot) == bus_id)?, rest))
    }

    fn bridges(&self, slot: usize) -> String {
        let root = 0x10 + 0x10 * if self.cluster.machine.layout == Layout::Paired { slot & !1 } else { slot };
        match self.is_flat() {
            true => "/sys/devices/pci0000:00".into(),
            false => {
                format!("/sys/devices/pci0000:{root:02x}/0000:{root:02x}:01.0/0000:{:02x}:00.0", root + 1)
            }
        }
    }

    fn pci_file(&self, slot: usize, file: &str) -> Option<String> {
        Some(match file {
            "numa_node" if self.is_flat() => "-1".into(),
            "numa_node" => (slot / 4).to_string(),
            "max_link_width" | "current_link_width" => "16".into(),
            "max_link_speed" | "current_link_speed" => "32.0 GT/s PCIe".into(),
            _ => return None,
        })
    }

    fn device_file(&self, &Device { slot, role, .. }: &Device, file: &str) -> Option<String> {
        let is_efa = matches!(self.cluster.transport, Transport::EfaRdma | Transport::EfaSendRecv);
        let is_older = usize::from(self.cluster.older_nodes.contains(&self.node));
        let state =
            self.ports.get(slot).filter(|_| self.cluster.transport.uses_rdma()).copied().unwrap_or_default();
        let own = if role == Role::Compute { state } else { PortState::default() };
        let carries = match self.cluster.machine.layout {
            Layout::VirtualFunctions => Role::Virtual(1 + slot % VIRTUAL_FUNCTIONS),
            _ => Role::Compute,
        };
        let traffic = if role == carries { state } else { PortState::default() };
        // Totals go back to the machine's start.
        let total = |growth: u64| (growth + 977).to_string();
        let gigabits = self.cluster.gigabits_of(self.node) / if role == Role::Storage { 4.0 } else { 1.0 };
        Some(match (file.strip_prefix("ports/1/"), is_efa) {
            (Some("state"), _) => if role == Role::Dead { "1: DOWN" } else { "4: ACTIVE" }.into(),
            (Some("rate"), _) => format!("{gigabits} Gb/sec (4X NDR)"),
            (Some("hw_counters/tx_bytes"), true) => total(traffic.sent_bytes),
            (Some("hw_counters/rx_bytes"), true) => total(traffic.received_bytes),
            (Some("counters/port_xmit_data"), false) => total(traffic.sent_bytes / 4),
            (Some("counters/port_rcv_data"), false) => total(traffic.received_bytes / 4),
            (Some("counters/symbol_error"), false) => total(own.errors),
            (Some("counters/link_downed"), false) => "2".into(),
            (Some("counters/port_xmit_wait"), false) => total(own.wait_ticks),
            (Some(_), _) => return None,
            (None, _) => match file.strip_prefix("device/")?.trim_start_matches("physfn/") {
                "vendor" => if is_efa { "0x1d0f" } else { "0x15b3" }.into(),
                "device" => {
                    (if is_efa { ["0xefa2", "0xefa1"] } else { ["0x1021", "0x101b"] })[is_older].into()
                }
                "current_link_width" if own.is_narrow => "8".into(),
                file => self.pci_file(slot, file)?,
            },
        })
    }
}

impl Sysfs for NodeSysfs<'_> {
    fn read(&self, path: &str) -> Option<String> {
        if let Some((device, file)) = self.device(path) {
            return self.device_file(device, file);
        }
        if let Some((slot, file)) = self.gpu(path) {
            return if file == "class" { Some("0x030200".into()) } else { self.pci_file(slot, file) };
        }
        if path == "class/net/eth0/statistics/tx_bytes" {
            let over_sockets = self.ports.first().filter(|_| !self.cluster.transport.uses_rdma());
            return Some(over_sockets.map_or(0, |port| port.sent_bytes * 1514 / 1448).to_string());
        }
        let number: usize =
            path.strip_prefix("class/infiniband_verbs/uverbs")?.strip_suffix("/ibdev")?.parse().ok()?;
        Some(self.devices.get(number)?.name.clone())
    }

    fn list(&self, path: &str) -> Vec<String> {
        match path {
            "class/infiniband" => self.devices.iter().map(|it| it.name.clone()).collect(),
            "bus/pci/devices" => (0..self.cluster.gpus_per_node).map(gpu_bus_id).collect(),
            "class/net" => vec!["eth0".into()],
            _ => Vec::from_iter(self.device(path).filter(|it| it.1 == "ports").map(|_| "1".into())),
        }
    }

    fn resolve(&self, path: &str) -> Option<String> {
        if let Some((slot, "")) = self.gpu(path) {
            return Some(format!("{}/{}", self.bridges(slot), gpu_bus_id(slot)));
        }
        let (&Device { slot, role, .. }, link) = self.device(path)?;
        let (card, function) = match (role, link) {
            (Role::Compute, "device") | (Role::Virtual(_), "device/physfn") => (3, 0),
            (Role::Virtual(number), "device") => (3, number),
            (Role::Dead, "device") => (0, 0),
            (Role::Storage, "device") => (1, 0),
            (Role::Excluded, "device") => (2, 0),
            _ => return None,
        };
        let position = if self.is_flat() { self.cluster.nics_per_node() - 1 - slot } else { slot };
        Some(format!("{}/0000:{:02x}:00.{function}", self.bridges(slot), 0x19 + 0x10 * position + card))
    }
}
