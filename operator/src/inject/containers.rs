//! The volume and the two containers that we add: one puts the plugin in place, the other is the agent.

use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};

use crate::config::Image;
use crate::names::{
    AGENT_CONTAINER, AGENT_PORTS, INSTALL_CONTAINER, JOURNALS_PATH, MOUNT_PATH, PORT_NAME, VOLUME, hash,
};
use crate::pod::{Container, Pod};
use crate::profile::Spec;
use crate::quantity::Quantity;

/// Our image's own user.
const NON_ROOT_UID: i64 = 65532;

/// In memory, since writing to a page that a disk backs can block the job's thread. The cluster autoscaler also
/// removes a node only if its pods' volumes are in memory.
pub(super) fn volume() -> Value {
    json!({"name": VOLUME, "emptyDir": {"medium": "Memory", "sizeLimit": "256Mi"}})
}

pub(super) fn mount() -> Value {
    json!({"name": VOLUME, "mountPath": MOUNT_PATH})
}

/// What both containers have in common.
pub(super) struct ContainerBase(Value);

impl ContainerBase {
    pub(super) fn new(pod: &Pod, workload: &Container, image: &Image, resources: Value) -> Self {
        let mut container = json!({
            "image": image.reference,
            "imagePullPolicy": image.pull_policy,
            "volumeMounts": [mount()],
            "securityContext": security_context(pod, workload),
        });
        if !resources.is_null() {
            container["resources"] = resources;
        }
        Self(container)
    }

    /// It leaves word of the detail in the volume, for ranks that the variable does not reach.
    pub(super) fn install(&self, spec: &Spec) -> Value {
        let mut install = self.running(INSTALL_CONTAINER, &["agent", "install", MOUNT_PATH]);
        if let Some((name, value)) = super::variables::detail(spec) {
            install["env"] = json!([{"name": name, "value": value}]);
        }
        install
    }

    /// It has no probes: they would hold up the job's start, or count toward its readiness.
    pub(super) fn agent(&self, pod: &Pod, listen: IpAddr, port: u16) -> Value {
        let address = SocketAddr::new(listen, port).to_string();
        let mut agent =
            self.running(AGENT_CONTAINER, &["agent", "serve", "--dir", JOURNALS_PATH, "--listen", &address]);
        agent["restartPolicy"] = json!("Always");
        // On the host's network a declared port is a host port, which the scheduler would have to find free.
        let name_is_taken = pod.all_containers().flat_map(|c| &c.ports).any(|port| port.name == PORT_NAME);
        if !pod.spec.host_network && !name_is_taken {
            agent["ports"] = json!([{"name": PORT_NAME, "containerPort": port}]);
        }
        agent
    }

    fn running(&self, name: &str, args: &[&str]) -> Value {
        let mut container = self.0.clone();
        container["name"] = json!(name);
        container["args"] = json!(args);
        container
    }
}

/// The port that an agent was told to listen on.
pub(super) fn port_of(agent: &Container) -> Option<u16> {
    agent.args.last()?.parse::<SocketAddr>().ok().map(|address| address.port())
}

/// What each of our containers could ask for, the best first.
pub(super) fn resource_choices(pod: &Pod, spec: &Spec) -> Result<Vec<Value>, String> {
    // A pod with a budget of its own may have none to spare, so there we share it.
    if !(pod.spec.resources.requests.is_empty() && pod.spec.resources.limits.is_empty()) {
        return Ok(vec![Value::Null]);
    }
    if is_guaranteed(pod) {
        return Ok(vec![spec.agent.resources.resolve(true)?]);
    }
    let full = spec.agent.resources.resolve(false)?;
    let unreserved = json!({"requests": {"cpu": "0", "memory": "0"}, "limits": full["limits"]});
    Ok(vec![full, unreserved])
}

/// The first port that the pod does not declare. Pods on the host's network share its ports, so there
/// the search starts at a place that `seed` picks.
pub(super) fn free_port(pod: &Pod, seed: &str) -> Option<u16> {
    let taken: std::collections::HashSet<_> =
        pod.all_containers().flat_map(|container| &container.ports).map(|port| port.container_port).collect();
    let start = if pod.spec.host_network { hash(&[seed]) as usize % AGENT_PORTS.len() } else { 0 };
    AGENT_PORTS.cycle().skip(start).take(AGENT_PORTS.len()).find(|&port| !taken.contains(&port.into()))
}

/// Whatever admits the workload must admit this too, or OpenShift would refuse the pod or choose another SCC for it,
/// and with that another user. Every SCC allows the fixed fields. A UID and a seccomp profile follow the workload.
pub(crate) fn security_context(pod: &Pod, workload: &Container) -> Value {
    let (pods, workloads) = (&pod.spec.security_context, &workload.security_context);
    let mut context = json!({
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": true,
        "runAsNonRoot": true,
    });
    let uid = match (pods.run_as_user, workloads.run_as_user) {
        (_, Some(uid @ 1..)) => Some(uid),
        // Given none, we would inherit 0, or get it from an SCC whose range begins there, and then never start.
        (Some(0), _) | (None, Some(0)) => Some(NON_ROOT_UID),
        _ => None,
    };
    if let Some(uid) = uid {
        context["runAsUser"] = json!(uid);
    }
    // SCCs such as anyuid allow no profile, while Pod Security's "restricted" level demands one.
    let profile = workloads.seccomp_profile.as_ref().filter(|profile| match profile.type_.as_str() {
        "RuntimeDefault" => true,
        // One that was made for the workload may forbid calls that we need.
        "Localhost" => pods.seccomp_profile.is_none(),
        _ => false,
    });
    if let Some(profile) = profile {
        context["seccompProfile"] = json!(profile);
    }
    context
}

/// A Guaranteed pod can have CPUs to itself, and one container of ours could take that away.
fn is_guaranteed(pod: &Pod) -> bool {
    pod.all_containers().all(|container| {
        ["cpu", "memory"].into_iter().all(|resource| {
            let limit = container.resources.limits.get(resource).and_then(Quantity::amount);
            let request = container.resources.requests.get(resource).map_or(limit, Quantity::amount);
            limit > Some(0.0) && request == limit
        })
    })
}
