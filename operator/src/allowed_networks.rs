//! Which addresses the operator may call, or give to Prometheus. A pod's address is the kubelet's word, but
//! whoever may write pods' status can put any there.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::IpNet;

use crate::config::Config;
use crate::pod::Pod;

/// Where clouds serve credentials, outside the link-local ranges: Alibaba's, Azure's, Amazon's and Google's.
const METADATA: [IpAddr; 4] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

#[derive(Clone, Debug, Default)]
pub(crate) struct AllowedNetworks {
    /// An operator on loopback is not in a cluster, and neither are its agents.
    is_on_loopback: bool,
    /// Empty if the installer has not said where pods are.
    networks: Vec<IpNet>,
}

impl AllowedNetworks {
    pub(crate) fn of(config: &Config) -> Self {
        Self { is_on_loopback: config.pod_ip.is_loopback(), networks: config.agent_networks.clone() }
    }

    pub(crate) fn agent_of(&self, pod: &Pod) -> Option<SocketAddr> {
        pod.agent_address().filter(|address| self.includes(address.ip()))
    }

    pub(crate) fn includes(&self, ip: IpAddr) -> bool {
        let is_special = match ip {
            IpAddr::V4(ip) => ip.is_link_local() || ip.is_broadcast() || ip.octets()[0] == 0,
            // The last is an IPv4 address in disguise, or the unspecified one.
            IpAddr::V6(ip) => ip.is_unicast_link_local() || (ip.to_ipv4().is_some() && !ip.is_loopback()),
        };
        ip.is_loopback() == self.is_on_loopback
            && !(is_special || ip.is_multicast() || METADATA.contains(&ip))
            && (self.networks.is_empty() || self.networks.iter().any(|network| network.contains(&ip)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::gpu_pod;
    use crate::names::AGENT_PORT_ANNOTATION;

    fn is_called(networks: &[&str], ip: &str, port: &str) -> bool {
        let networks = networks.iter().map(|network| network.parse().unwrap()).collect();
        let pod = gpu_pod("p").admitted(json!({})).running().with("/status/podIP", json!(ip));
        let pod = pod.annotation(AGENT_PORT_ANNOTATION, port).view();
        AllowedNetworks { is_on_loopback: false, networks }.agent_of(&pod).is_some()
    }

    #[test]
    fn an_address_that_no_pod_can_have_is_never_called() {
        assert!(is_called(&[], "10.0.0.5", "61000") && is_called(&[], "fd12::5", "64999"));
        let v4 =
            "127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 169.254.169.254 100.100.100.200 224.0.0.1 255.255.255.255";
        let v6 = ":: ::1 ::ffff:127.0.0.1 ::ffff:169.254.169.254 fe80::1 fe80::1%eth0 ff02::1 fd00:ec2::254";
        for ip in
            [v4, v6, "localhost example.com 2130706433 10.0.0.5:80"].iter().flat_map(|ips| ips.split(' '))
        {
            assert!(!is_called(&[], ip, "61000"), "{ip}");
        }
    }

    #[test]
    fn only_the_agents_ports_are_called() {
        for port in ["0", "80", "443", "10250", "60999", "65000", "126536", "61000/x", "61000@example.com"] {
            assert!(!is_called(&[], "10.0.0.5", port), "{port}");
        }
    }

    #[test]
    fn the_installer_can_narrow_the_addresses_and_cannot_widen_them() {
        assert!(is_called(&["10.1.0.0/16", "10.0.0.0/24"], "10.0.0.5", "61000"));
        assert!(!is_called(&["10.1.0.0/16"], "10.0.0.5", "61000"));
        assert!(!is_called(&["0.0.0.0/0"], "169.254.169.254", "61000"));
    }
}
