//! Creates a probe's pods, waits for their listeners, and removes them.

use std::net::SocketAddr;
use std::time::Duration;

use itertools::Itertools;
use kube::api::{DeleteParams, ListParams};
use kube::core::Request;
use kube::runtime::watcher;
use kube::{Api, Resource};
use ncclscope_model::Place;
use ncclscope_probe::{Gpu, Host, describe};
use tokio::time::{Instant, sleep};

use super::pods::{PROBE_LABEL, PodSlot};
use super::run::ProbeRun;
use super::spec::Transport;
use super::status::ProbeProblem;
use super::{Probe, ProbeContext};
use crate::allowed_networks::AllowedNetworks;
use crate::cache::Cache;
use crate::names::{AGENT_PORTS, clip, hash};
use crate::pod::Pod;
use crate::task::{call, signed, write};

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// The scheduler tries again as soon as a pod goes.
const UNSCHEDULABLE_FOR: Duration = Duration::from_secs(10);
/// For a listener that does not answer, and an image that cannot be had.
const TROUBLED_FOR: Duration = Duration::from_secs(30);
/// An image with CUDA in it is large.
const STARTS_WITHIN: Duration = Duration::from_secs(600);
pub(super) const ANSWERS_WITHIN: Duration = Duration::from_secs(10);
/// On a node of eight GPUs that nothing keeps initialized.
const CUDA_STARTS_WITHIN: Duration = Duration::from_secs(60);
/// A pod on a dead node never goes.
const GONE_WITHIN: Duration = Duration::from_secs(10);
const MAX_GPUS: usize = 16;
const MAX_DEVICE_NAME: usize = 64;

/// A pod's listener, which has answered.
#[derive(Debug)]
pub(super) struct ReadyListener {
    pub address: SocketAddr,
    pub for_peers: SocketAddr,
    /// One over TCP, and through NCCL one for each GPU. The node is the API server's word, not the pod's.
    pub places: Vec<Place>,
}

impl ReadyListener {
    pub(super) fn node(&self) -> &str {
        &self.places[0].node
    }
}

pub(super) struct PodSet<'a> {
    run: &'a ProbeRun<'a>,
    port: u16,
    pods: Cache<Pod>,
}

fn pods_of(context: &ProbeContext, probe: &Probe) -> (Api<Pod>, String) {
    (Api::namespaced(context.client.clone(), probe.home()), format!("{PROBE_LABEL}={}", probe.uid()))
}

impl<'a> PodSet<'a> {
    pub(super) async fn start(run: &'a ProbeRun<'a>) -> Self {
        let (api, label) = pods_of(run.context, run.probe);
        let shrink = |pod: &mut Pod| {
            pod.shrink();
            true
        };
        let mut pods = Cache::filtering(vec![api], watcher::Config::default().labels(&label), shrink);
        pods.filled().await;
        // Pods on the host's network share its ports, so each run has another.
        let port = AGENT_PORTS.start + (hash(&[run.secret.expose()]) % AGENT_PORTS.len() as u64) as u16;
        Self { run, port, pods }
    }

    /// Returns it as it was stored.
    pub(super) async fn create(&self, pod_slot: PodSlot<'_>) -> Result<Pod, ProbeProblem> {
        let pod = self.post(pod_slot).await;
        pod.map_err(|error| ProbeProblem::new("Refused", format!("its pod was refused: {error:#}")))
    }

    async fn post(&self, pod_slot: PodSlot<'_>) -> anyhow::Result<Pod> {
        let pod = self.run.pod_template.pod(pod_slot, self.port, self.run.secret.expose())?;
        let pods = Request::new(Pod::url_path(&(), Some(self.run.probe.home())));
        let mut request = pods.create(&signed(), pod.to_string().into_bytes())?;
        // Otherwise a misspelt field of the template would be dropped in silence.
        *request.uri_mut() = format!("{}&fieldValidation=Strict", request.uri()).parse()?;
        write("Pod", self.run.context.client.request(request)).await
    }

    /// A pod that is given up on is removed, so that it neither starts later nor has an autoscaler add a node.
    pub(super) async fn await_listener(&self, created: &Pod) -> Result<ReadyListener, ProbeProblem> {
        let (began, mut has_been_seen) = (Instant::now(), false);
        let mut latest = ("", began);
        let deleted = ProbeProblem::new("PodDeleted", "its pod was deleted before it could be measured");
        let problem = loop {
            let pod =
                self.pods.get(self.run.probe.home(), created.name()).filter(|pod| pod.uid() == created.uid());
            has_been_seen |= pod.is_some();
            let (problem, patience) = match pod {
                Some(pod) => match self.look(&pod).await {
                    Ok(listener) => return Ok(listener),
                    Err(setback) => setback,
                },
                None => (deleted.clone(), if has_been_seen { Duration::ZERO } else { TROUBLED_FOR }),
            };
            if latest.0 != problem.reason {
                latest = (problem.reason, Instant::now());
            }
            if latest.1.elapsed() >= patience || began.elapsed() >= STARTS_WITHIN {
                break problem;
            }
            sleep(LOOK_EVERY).await;
        };
        let (api, label) = pods_of(self.run.context, self.run.probe);
        let its_name = format!("metadata.name={}", created.name());
        delete(&api, &ListParams::default().labels(&label).fields(&its_name)).await;
        Err(problem)
    }

    /// Fails with what is in the way, and for how long that may last.
    async fn look(&self, pod: &Pod) -> Result<ReadyListener, (ProbeProblem, Duration)> {
        let setback = |reason, message: String, patience| (ProbeProblem::new(reason, message), patience);
        let trouble = pod.trouble().unwrap_or_else(|| "its kubelet says nothing".into());
        if let Some((_, words)) = pod.unschedulable() {
            let message = format!("its pod cannot be scheduled: {words}");
            return Err(setback("Unschedulable", message, UNSCHEDULABLE_FOR));
        } else if pod.has_finished() {
            return Err(setback("PodFailed", format!("its pod has ended: {trouble}"), Duration::ZERO));
        }
        let (Some(node), Some(ip), true) = (&pod.spec.node_name, pod.ip(), pod.is_running()) else {
            let is_error = ["Err", "BackOff", "Invalid"].iter().any(|word| trouble.contains(word));
            let (reason, patience) =
                if is_error { ("PodFailed", TROUBLED_FOR) } else { ("NotStarted", STARTS_WITHIN) };
            return Err(setback(reason, format!("its pod does not start: {trouble}"), patience));
        };
        if !AllowedNetworks::of(&self.run.context.config).includes(ip) {
            let message =
                format!("the operator may not call its pod's address, {ip}: see the chart's agent.networks");
            return Err(setback("Unreachable", message, Duration::ZERO));
        }
        let address = SocketAddr::new(ip, self.port);
        let _call = self.run.context.probes.turn_to_call(self.run.probe.home()).await;
        let within =
            if self.run.spec.transport == Transport::Nccl { CUDA_STARTS_WITHIN } else { ANSWERS_WITHIN };
        let host = describe(address, &self.run.secret, within).await.map_err(|failure| {
            let message =
                format!("its pod does not answer the operator, which a NetworkPolicy must allow: {failure}");
            setback("Unreachable", message, TROUBLED_FOR)
        })?;
        // The pod's word, so only its fellows call that.
        let on_interface = host.address.filter(|_| self.run.spec.interface.is_some());
        let for_peers = SocketAddr::new(on_interface.unwrap_or(ip), self.port);
        let places = places(node, host, self.run.spec.transport)
            .map_err(|why| setback("NoNccl", why, Duration::ZERO))?;
        Ok(ReadyListener { address, for_peers, places })
    }
}

/// No pod is named: it is gone by the time anyone reads of it.
fn places(node: &str, host: Host, transport: Transport) -> Result<Vec<Place>, String> {
    let of_node = Place { node: node.into(), ..Place::default() };
    if transport == Transport::Tcp {
        return Ok(vec![of_node]);
    }
    if let Some(why) = host.no_nccl {
        return Err(format!("NCCL cannot run in its pod: {why}"));
    }
    let name = |text: &str| Some(clip(text, MAX_DEVICE_NAME).replace(char::is_control, ""));
    let place = |gpu: &Gpu| Place { gpu: name(&gpu.bus_id), gpu_uuid: name(&gpu.uuid), ..of_node.clone() };
    let (places, count) = (Vec::from_iter(host.gpus.iter().map(place)), host.gpus.len());
    if !(1..=MAX_GPUS).contains(&count) || !places.iter().all_unique() {
        return Err(format!("its pod lists {count} GPUs, and must have from 1 to {MAX_GPUS} that differ"));
    }
    Ok(places)
}

/// Removes all the probe's pods, and waits a while for their GPUs and quota to be free. Those that escape it end at their
/// deadline, and go with the probe.
pub(super) async fn delete_all(context: &ProbeContext, probe: &Probe) {
    let (api, label) = pods_of(context, probe);
    let (all, began) = (ListParams::default().labels(&label), Instant::now());
    let mut is_ordered = false;
    while began.elapsed() < GONE_WITHIN {
        if call(api.list_metadata(&all.clone().limit(1))).await.is_ok_and(|left| left.items.is_empty()) {
            return;
        }
        is_ordered = is_ordered || delete(&api, &all).await;
        sleep(2 * LOOK_EVERY).await;
    }
}

async fn delete(api: &Api<Pod>, which: &ListParams) -> bool {
    let outcome = write("Pod", api.delete_collection(&DeleteParams::default(), which)).await;
    outcome.inspect_err(|error| tracing::warn!("cannot delete a probe's pods: {error:#}")).is_ok()
}
