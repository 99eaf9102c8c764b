//! Keeps a service mesh's proxy off the agent's port, where strict mTLS would refuse the operator and Prometheus.

use serde_json::json;

use super::patch::Additions;
use crate::names::AGENT_PORT_ANNOTATION;
use crate::pod::Pod;

struct Mesh {
    proxy: &'static str,
    /// The label or annotation by which a pod asks for the proxy, and its value.
    request: (&'static str, &'static str),
    /// The annotation that lists the ports to leave alone.
    exempt_ports: &'static str,
}

const MESHES: [Mesh; 2] = [
    Mesh {
        proxy: "istio-proxy",
        request: ("sidecar.istio.io/inject", "true"),
        exempt_ports: "traffic.sidecar.istio.io/excludeInboundPorts",
    },
    Mesh {
        proxy: "linkerd-proxy",
        request: ("linkerd.io/inject", "enabled"),
        exempt_ports: "config.linkerd.io/skip-inbound-ports",
    },
];

pub(super) fn exempt_agent(additions: &mut Additions, pod: &Pod) -> anyhow::Result<()> {
    let noted = additions.result()["metadata"]["annotations"][AGENT_PORT_ANNOTATION].as_str();
    let Some(port) = noted.and_then(|port| port.parse::<u16>().ok()).map(|port| port.to_string()) else {
        return Ok(());
    };
    for mesh in MESHES.iter().filter(|mesh| mesh.has(pod)) {
        let ports = match pod.annotation(mesh.exempt_ports).unwrap_or_default() {
            listed if listed.split(',').any(|it| [&*port, "*"].contains(&it.trim())) => continue,
            listed if listed.trim().is_empty() || listed.trim().ends_with(',') => format!("{listed}{port}"),
            listed => format!("{listed},{port}"),
        };
        additions.set(&["metadata", "annotations"], mesh.exempt_ports, json!(ports))?;
    }
    Ok(())
}

impl Mesh {
    fn has(&self, pod: &Pod) -> bool {
        let (key, value) = self.request;
        pod.all_containers().any(|container| container.name == self.proxy)
            || pod.label(key).or(pod.annotation(key)) == Some(value)
            || pod.annotation(self.exempt_ports).is_some()
    }
}
