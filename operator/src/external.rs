//! Pods that keep NCCL Inspector or Mosaic. Those metrics name no job, so they are found by host name.

use std::collections::BTreeSet;
use std::sync::Arc;

use ncclscope_dashboards::ExternalProfiler;

use crate::inject::SkipReason;
use crate::names::{PLUGIN_VARIABLE, clip};
use crate::pod::Pod;
use crate::profile::{Mode, Policy};

const MAX_HOST: usize = 63;
/// Of a job's host names, and of its pods', so that its dashboard and its record fit their ConfigMaps.
const MAX_NAME_BYTES: usize = 96 << 10;

/// Whether a pod that we would profile keeps Inspector or Mosaic instead.
pub(crate) fn is_external_profiler(pod: &Pod, policy: Policy<'_>) -> bool {
    let skip_reason = || SkipReason::noted_on(pod).or_else(|| SkipReason::find(pod, policy));
    !pod.is_injected()
        && policy.mode() == Mode::Active
        && skip_reason() == Some(SkipReason::OtherProfiler)
        && profilers(pod) != [false; 2]
}

/// Whether it may be Inspector, and Mosaic. A value that comes from elsewhere could be either.
fn profilers(pod: &Pod) -> [bool; 2] {
    let values = pod.spec.containers.iter().filter_map(|container| container.variable(PLUGIN_VARIABLE));
    let values = values.map(|variable| variable.value.to_lowercase()).collect::<String>();
    ["inspector", "otel"].map(|name| values.is_empty() || values.contains("$(") || values.contains(name))
}

/// What `gethostname` may say in it. A node's own name can be the short form of Kubernetes's for it.
pub(crate) fn hosts(pod: &Pod) -> Vec<String> {
    if pod.spec.host_network {
        let names = pod.spec.node_name.iter().flat_map(|node| [node.split('.').next().unwrap_or(node), node]);
        return names.map(String::from).collect();
    }
    let name = pod.spec.hostname.as_deref().unwrap_or(pod.name());
    vec![clip(name, MAX_HOST).trim_end_matches(['-', '.']).into()]
}

/// Adds a job's pods to what its dashboard selects by. Those that have gone stay, for their history.
pub(crate) fn note_pods<'a>(known: &mut Arc<ExternalProfiler>, pods: impl Iterator<Item = &'a Pod>) {
    let has_room =
        |names: &BTreeSet<String>| names.iter().map(|name| name.len() + 8).sum::<usize>() < MAX_NAME_BYTES;
    for pod in pods {
        if known.pods.contains(pod.name()) && hosts(pod).iter().all(|host| known.hosts.contains(host)) {
            continue;
        } else if !(has_room(&known.pods) && has_room(&known.hosts)) {
            return;
        }
        let ([inspector, mosaic], known) = (profilers(pod), Arc::make_mut(known));
        (known.inspector, known.mosaic) = (known.inspector || inspector, known.mosaic || mosaic);
        known.hosts.extend(hosts(pod));
        known.pods.insert(pod.name().into());
    }
}
