//! The CPU, memory and network of a job's pods, from cAdvisor, and their limits, from kube-state-metrics.

use std::collections::BTreeSet;

use crate::{Reading, Resource, TimelineBuilder};
use anyhow::Result;
use ncclscope_prometheus::{Series, any_of};

use super::reader::{Exporter, RangeReader};

/// A pod's own cgroup would count each container again, and our agent is not the job.
const CONTAINERS: &str = r#"container!~"|POD|ncclscope-agent""#;

/// Returns how many CPUs the pods have.
pub(super) async fn read(
    reader: &RangeReader<'_>,
    timeline: &mut TimelineBuilder,
    pods: &BTreeSet<&str>,
) -> Result<Option<f64>> {
    if pods.is_empty() {
        return Ok(None);
    }
    let matchers = format!("namespace={},pod=~{}", reader.run.namespace, any_of(pods));
    // The kubelet has some of these on two routes, and both may be scraped.
    let summed = |each: String| format!("sum(max by (pod, container) ({each}))");
    let granted = async |kind: &str, resource: &str| {
        let each =
            format!("kube_pod_container_resource_{kind}{{{matchers},{CONTAINERS},resource=\"{resource}\"}}");
        reader.figure(&summed(each)).await
    };
    let (cpu_limit, memory_limit) = (granted("limits", "cpu").await?, granted("limits", "memory").await?);
    let cpus = cpu_limit.or(granted("requests", "cpu").await?);
    let usage = format!("container_cpu_usage_seconds_total{{{matchers},{CONTAINERS}}}");
    let Some((cpu, _)) = reader.glance(usage).await? else { return Ok(cpus) };

    let interval = reader.intervals.resources;
    let like = |_: &Series| Reading::new(Resource::Cpu, "cpu", 0.0).out_of(cpu_limit);
    reader.note(timeline, "CPU use", (summed(cpu.rate(interval)), None), like).await?;

    let selector = format!("container_memory_working_set_bytes{{{matchers},{CONTAINERS}}}");
    let memory = Exporter { selector, ..cpu };
    let [mean, max] = ["avg", "max"].map(|function| summed(memory.over(function, interval)));
    let like = |_: &Series| Reading::new(Resource::Memory, "memory", 0.0).out_of(memory_limit);
    reader.note(timeline, "memory", (mean, Some(max)), like).await?;

    for (direction, name) in [("receive", "network_received"), ("transmit", "network_sent")] {
        let selector = format!("container_network_{direction}_bytes_total{{{matchers},interface!=\"lo\"}}");
        let bits =
            format!("8 * sum(max by (pod, interface) ({}))", Exporter { selector, ..cpu }.rate(interval));
        let like = |_: &Series| Reading::new(Resource::Network, name, 0.0);
        reader.note(timeline, "the network", (bits, None), like).await?;
    }
    Ok(cpus)
}
