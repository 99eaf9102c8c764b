//! A machine's RDMA ports and GPUs, as sysfs shows them.

use std::collections::{BTreeMap, BTreeSet};

use ncclscope_protocol::observation::{MAX_NIC_STATUSES, NicCounters, PcieLink};

use super::counters::Counter;
use super::pci::{self, PciPlace};
use super::sysfs::{Sysfs, leading_number};

/// Of one port. A privileged pod opens every virtual function that NCCL has room for.
const MAX_FUNCTIONS: usize = 33;

#[derive(Clone, Default)]
pub(super) struct Machine {
    /// Each keeps its index.
    pub(super) ports: Vec<Port>,
    /// By bus id, whether or not they are the job's.
    pub(super) gpus: BTreeMap<String, Gpu>,
    /// What the network interfaces have sent. RDMA bypasses them.
    pub(super) interface_bytes: u64,
}

#[derive(Clone)]
pub(super) struct Gpu {
    pub(super) pci: PciPlace,
    pub(super) pcie: Option<PcieLink>,
}

/// A physical port, with its virtual functions folded in.
#[derive(Clone, Default)]
pub(super) struct Port {
    pub(super) number: u32,
    pub(super) pci: PciPlace,
    pub(super) model: Option<String>,
    /// The physical function if the pod sees it, or else a virtual one, and then the virtual ones that are open.
    pub(super) functions: Vec<Function>,
    pub(super) is_up: bool,
    pub(super) gigabits: Option<u32>,
    pub(super) pcie: Option<PcieLink>,
    pub(super) growth: NicCounters,
    /// The physical function's folder.
    device: String,
    counters: Vec<Counter>,
}

#[derive(Clone)]
pub(super) struct Function {
    pub(super) name: String,
    /// Its number in /dev/infiniband, if a process has it open.
    pub(super) verbs_device: Option<u32>,
}

impl Machine {
    /// Adds what is new. `open` are the job's verbs devices, and `gpus` its GPUs.
    pub(super) fn discover(&mut self, sysfs: &dyn Sysfs, open: &BTreeSet<u32>, gpus: &BTreeSet<String>) {
        let device_of = |&number: &u32| {
            Some((sysfs.read(&format!("class/infiniband_verbs/uverbs{number}/ibdev"))?, number))
        };
        let open = BTreeMap::from_iter(open.iter().filter_map(device_of));
        let with_parent = |name: String| {
            let parent = format!("class/infiniband/{name}/device/physfn");
            (sysfs.resolve(&parent).map(|_| parent), name)
        };
        let mut devices = Vec::from_iter(sysfs.list("class/infiniband").into_iter().map(with_parent));
        devices
            .sort_by_cached_key(|(parent, name)| (parent.is_some(), !open.contains_key(name), name.clone()));
        for (parent, name) in devices {
            let device = parent.unwrap_or_else(|| format!("class/infiniband/{name}/device"));
            let function = Function { verbs_device: open.get(&name).copied(), name };
            let numbers = sysfs.list(&format!("class/infiniband/{}/ports", function.name));
            for number in BTreeSet::from_iter(numbers.iter().filter_map(|number| number.parse().ok())) {
                self.add(sysfs, &device, number, function.clone());
            }
        }
        if self.ports.is_empty() {
            return;
        }
        let listed = if self.gpus.is_empty() { sysfs.list("bus/pci/devices") } else { Vec::new() };
        for bus_id in listed.iter().filter(|bus_id| is_gpu(sysfs, bus_id)).chain(gpus) {
            let device = format!("bus/pci/devices/{bus_id}");
            let is_new = !self.gpus.contains_key(bus_id)
                && bus_id.starts_with(|c: char| c.is_ascii_hexdigit())
                && !bus_id.contains('/');
            if let Some(pci) = is_new.then(|| PciPlace::read(sysfs, &device)).flatten() {
                self.gpus.insert(bus_id.clone(), Gpu { pci, pcie: pci::link(sysfs, &device, "max") });
            }
        }
    }

    fn add(&mut self, sysfs: &dyn Sysfs, device: &str, number: u32, function: Function) {
        let pci = PciPlace::read(sysfs, device).unwrap_or_default();
        let is_same = |port: &Port| {
            let is_same_device = match pci.card() {
                Some(_) => port.pci.address == pci.address,
                None => port.functions[0].name == function.name,
            };
            port.number == number && is_same_device
        };
        let folder = format!("class/infiniband/{}/ports/{number}", function.name);
        match self.ports.iter().position(is_same) {
            Some(index) => {
                let port = &mut self.ports[index];
                if let Some(known) = port.functions.iter_mut().find(|known| known.name == function.name) {
                    known.verbs_device = known.verbs_device.or(function.verbs_device);
                } else if function.verbs_device.is_some() && port.functions.len() < MAX_FUNCTIONS {
                    port.counters.extend(Counter::of_traffic(sysfs, &folder));
                    port.functions.push(function);
                }
            }
            None if self.ports.len() < MAX_NIC_STATUSES => {
                let id = |file: &str| sysfs.read(&format!("{device}/{file}"));
                self.ports.push(Port {
                    model: id("vendor")
                        .zip(id("device"))
                        .map(|(vendor, device)| format!("{vendor}:{device}")),
                    counters: [Counter::of_the_cable(sysfs, &folder), Counter::of_traffic(sysfs, &folder)]
                        .concat(),
                    functions: vec![function],
                    device: device.into(),
                    number,
                    pci,
                    ..Port::default()
                });
            }
            None => {}
        }
    }

    /// Reads what can change.
    pub(super) fn refresh(&mut self, sysfs: &dyn Sysfs) {
        for port in &mut self.ports {
            let folder = format!("class/infiniband/{}/ports/{}", port.functions[0].name, port.number);
            // As in "4: ACTIVE".
            let is_up = sysfs.read(&format!("{folder}/state")).is_none_or(|state| state.ends_with("ACTIVE"));
            // A port that is down reports a rate that means nothing.
            if is_up {
                port.gigabits = leading_number(sysfs, &format!("{folder}/rate"));
            }
            port.pcie = pci::link(sysfs, &port.device, "current");
            let times_down = port.growth.times_down;
            port.counters.iter_mut().for_each(|counter| counter.add_growth(sysfs, &mut port.growth));
            // Not every driver counts that.
            if std::mem::replace(&mut port.is_up, is_up) && !is_up && port.growth.times_down == times_down {
                port.growth.times_down = Some(times_down.unwrap_or(0).saturating_add(1));
            }
        }
        let interfaces = sysfs.list("class/net").into_iter().filter(|name| name != "lo");
        let sent = |name| sysfs.read(&format!("class/net/{name}/statistics/tx_bytes"))?.parse::<u64>().ok();
        self.interface_bytes = interfaces.filter_map(sent).fold(0, u64::saturating_add);
    }
}

impl Port {
    pub(super) fn name(&self) -> String {
        let name = &self.functions[0].name;
        if self.number == 1 { name.clone() } else { format!("{name}:{}", self.number) }
    }
}

/// A 3D controller, or NVIDIA's VGA controller. A server's own is another vendor's.
fn is_gpu(sysfs: &dyn Sysfs, bus_id: &str) -> bool {
    let read = |file: &str| sysfs.read(&format!("bus/pci/devices/{bus_id}/{file}")).unwrap_or_default();
    match read("class").get(..6) {
        Some("0x0302") => true,
        Some("0x0300") => read("vendor") == "0x10de",
        _ => false,
    }
}
