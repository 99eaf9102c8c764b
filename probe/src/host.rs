//! What a host says of itself.

use std::fs;
use std::net::IpAddr;
use std::path::Path;

use if_addrs::Interface;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::channel::Channel;
use crate::{Cause, Failure, Transport, words};

/// The variable that holds the node's name. Two ends that both have one are the same host only if it is the same.
pub const NODE_VARIABLE: &str = "NCCLSCOPE_NODE_NAME";

/// What a listener can measure with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Host {
    /// The node's name, else the hostname.
    #[serde(deserialize_with = "words::foreign")]
    pub name: String,
    /// Its address on the interface that it was told to use. Peers should measure against that.
    pub address: Option<IpAddr>,
    /// In CUDA's order.
    pub gpus: Vec<Gpu>,
    /// Why it cannot measure through NCCL.
    #[serde(deserialize_with = "words::foreign_option")]
    pub no_nccl: Option<String>,
}

/// One of a host's GPUs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Gpu {
    /// As in `0000:9d:00.0`.
    #[serde(deserialize_with = "words::foreign")]
    pub bus_id: String,
    /// As in `GPU-4b1c...`.
    #[serde(deserialize_with = "words::foreign")]
    pub uuid: String,
    /// Its model.
    #[serde(deserialize_with = "words::foreign")]
    pub name: String,
}

/// One end of a measurement.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct End {
    /// The node's name, else the hostname.
    #[serde(deserialize_with = "words::foreign")]
    pub name: String,
    /// Whether the name came from [`NODE_VARIABLE`].
    pub is_node_name: bool,
    /// The address that it used.
    pub address: Option<IpAddr>,
    /// The interface that has that address.
    #[serde(deserialize_with = "words::foreign_option")]
    pub interface: Option<String>,
    /// That interface's speed. Through NCCL, that of all the RDMA ports together if it is higher.
    pub negotiated_bits_per_second: Option<u64>,
    /// Whether that speed is made up, as a veth's is.
    pub is_virtual: bool,
    /// The GPU that NCCL used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu: Option<Gpu>,
    /// The same for all processes under one kernel.
    #[serde(deserialize_with = "words::foreign")]
    pub boot_id: String,
    /// Under one kernel, the same for all processes of one network namespace.
    #[serde(deserialize_with = "words::foreign")]
    pub network_id: String,
}

impl End {
    /// This host, as one end of a connection.
    pub(crate) fn of(channel: &Channel, transport: Transport) -> Self {
        let (address, bound) = (channel.local_address(), channel.socket.device().ok().flatten());
        let is_used = |found: &Interface| {
            bound.as_ref().map_or(Some(found.ip()) == address, |name| found.name.as_bytes() == name)
        };
        let interface = interfaces().into_iter().find(is_used);
        let speed = interface.as_ref().and_then(speed);
        let rdma = (transport == Transport::Nccl).then(|| rdma_speed(Path::new("/sys/class/infiniband")));
        let speed = speed.max(rdma.flatten().map(|rate| (rate, false)));
        let network = fs::read_link("/proc/thread-self/ns/net").unwrap_or_default();
        Self {
            name: name(),
            is_node_name: node_name().is_some(),
            address,
            interface: interface.map(|interface| interface.name),
            negotiated_bits_per_second: speed.map(|(rate, _)| rate),
            is_virtual: speed.is_some_and(|(_, is_virtual)| is_virtual),
            gpu: None,
            boot_id: line("/proc/sys/kernel/random/boot_id").unwrap_or_default(),
            network_id: network.to_string_lossy().into_owned(),
        }
    }

    pub(crate) fn shares_kernel_with(&self, other: &Self) -> bool {
        !self.boot_id.is_empty() && self.boot_id == other.boot_id
    }

    /// Whether traffic between the two passes no interface but loopback.
    pub fn shares_network_with(&self, other: &Self) -> bool {
        self.shares_kernel_with(other) && self.network_id == other.network_id
    }

    pub(crate) fn is_same_host(&self, other: &Self) -> bool {
        if self.is_node_name && other.is_node_name {
            self.name == other.name
        } else {
            self.shares_kernel_with(other)
        }
    }

    /// Its name, or its address where both ends go by one name.
    pub fn label(&self, other: &Self) -> String {
        let address = self.address.filter(|_| self.name == other.name && self.address != other.address);
        address.map_or_else(|| self.name.clone(), |address| address.to_string())
    }
}

pub(crate) fn name() -> String {
    let name = node_name().or_else(|| line("/proc/sys/kernel/hostname"));
    words::printable(name.as_deref().unwrap_or("localhost"))
}

fn node_name() -> Option<String> {
    std::env::var(NODE_VARIABLE).ok().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty())
}

/// An interface's address, IPv4 for choice.
pub(crate) fn address_of(interface: &str) -> Result<IpAddr, Failure> {
    let all = interfaces();
    all.iter().filter(|found| found.name == interface).map(Interface::ip).min().ok_or_else(|| {
        let names = all.iter().map(|found| &found.name).sorted().dedup().join(", ");
        let message = format!("no interface {interface} has an address here. These do: {names}.");
        Failure::new(Cause::Setup, message)
    })
}

fn interfaces() -> Vec<Interface> {
    if_addrs::get_if_addrs().unwrap_or_default()
}

/// In bits per second, and whether it is made up.
fn speed(interface: &Interface) -> Option<(u64, bool)> {
    let folder = Path::new("/sys/class/net").join(&interface.name);
    let number = |name| line(folder.join(name))?.parse::<u64>().ok();
    // /sys shows the network namespace that mounted it, which may not be ours.
    number("ifindex").filter(|&index| Some(index) == interface.index.map(u64::from))?;
    let is_real = folder.join("device").exists() || folder.join("bonding").exists();
    Some((number("speed").filter(|&megabits| megabits > 0)?.saturating_mul(1_000_000), !is_real))
}

/// NCCL may use any of the ports, or several at once. One that is down reports a rate too.
fn rdma_speed(devices: &Path) -> Option<u64> {
    let inside =
        |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let ports = inside(devices).flat_map(|device| inside(&device.join("ports")));
    let ports = ports.filter(|port| line(port.join("state")).is_some_and(|state| state.ends_with("ACTIVE")));
    let gigabits = ports.filter_map(|port| line(port.join("rate"))?.split(' ').next()?.parse::<f64>().ok());
    Some((gigabits.sum::<f64>() * 1e9) as u64).filter(|&rate| rate > 0)
}

fn line(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_is_down_adds_nothing_to_the_rate() {
        let devices = tempfile::tempdir().unwrap();
        for (name, state, rate) in
            [("rxe0", "4: ACTIVE", "10 Gb/sec (1X FDR10)"), ("rxe1", "1: DOWN", "2.5 Gb/sec (1X SDR)")]
        {
            let port = devices.path().join(name).join("ports/1");
            fs::create_dir_all(&port).unwrap();
            fs::write(port.join("state"), state).unwrap();
            fs::write(port.join("rate"), rate).unwrap();
        }
        assert_eq!(rdma_speed(devices.path()), Some(10_000_000_000));
    }
}
