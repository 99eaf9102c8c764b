//! What Prometheus has of a job that keeps NCCL Inspector or Mosaic, as input for its diagnosis.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use ncclscope_collector::{AgentState, Checkpoint, JobState};
use ncclscope_diagnosis::{Diagnosis, ExternalMetrics, OperationTime, Settings};
use ncclscope_model::Place;
use ncclscope_prometheus::{Series, any_of};

use crate::external::hosts;
use crate::job_index::Job;
use crate::names::{clip, hash};
use crate::pod::Pod;

/// What Prometheus has of a job's hosts.
#[derive(Debug, Default)]
pub(super) struct Readings {
    timings: Vec<OperationTime>,
    /// By host.
    gpus: BTreeMap<String, BTreeSet<String>>,
    /// Changes whenever an operation has finished.
    fingerprint: u64,
}

impl Readings {
    /// For Inspector, and for Mosaic. Our agents' copies of their metrics have a `job_kind`.
    pub(super) fn queries(hosts: &BTreeSet<String>) -> [String; 2] {
        let (hosts, times) =
            (any_of(hosts), r#"__name__=~"nccl_(collective|p2p)_exec_time_microseconds",job_kind="""#);
        [
            format!(r#"{{{times},exported_node=~{hosts}}} or {{{times},exported_node="",node=~{hosts}}}"#),
            format!(
                r#"sum by (hostname, gpu_pci_bus_id) (nccl_profiler_collective_bytes_total{{hostname=~{hosts},job_kind=""}})"#
            ),
        ]
    }

    pub(super) fn of(inspector: Vec<Series>, mosaic: Vec<Series>) -> Self {
        let mut readings =
            Self { timings: inspector.iter().map(operation_time).collect(), ..Self::default() };
        let of_mosaic =
            mosaic.iter().map(|series| (series.label("hostname"), series.label("gpu_pci_bus_id")));
        for (host, gpu) in
            readings.timings.iter().map(|timing| (&*timing.host, &*timing.gpu)).chain(of_mosaic)
        {
            readings.gpus.entry(host.into()).or_default().insert(gpu.into());
        }
        let values = inspector.iter().chain(&mosaic).map(|series| hash(&[&series.value().to_string()]));
        readings.fingerprint = values.fold(0, u64::wrapping_add);
        readings
    }

    pub(super) fn cover(&self, pod: &Pod) -> bool {
        hosts(pod).iter().any(|host| self.gpus.contains_key(host))
    }
}

fn operation_time(series: &Series) -> OperationTime {
    // Whoever exports these chooses their text.
    let label = |name| clip(series.label(name), 253).replace(char::is_control, " ");
    OperationTime {
        host: Some(label("exported_node")).filter(|host| !host.is_empty()).unwrap_or_else(|| label("node")),
        gpu: label("gpu"),
        collective: label("collective"),
        size: label("message_size"),
        variant: label("comm_name") + " " + &label("algo_proto"),
        ranks: series.label("nranks").parse().unwrap_or(0),
        seconds: series.value() / 1e6,
    }
}

/// Follows one such job from reading to reading.
pub(super) struct Observer {
    diagnosis: Diagnosis,
    pub state: Arc<JobState>,
}

impl Observer {
    pub(super) fn new(Checkpoint { findings, baselines, .. }: Checkpoint) -> Self {
        Self { diagnosis: Diagnosis::resume(Settings::default(), findings, baselines), state: Arc::default() }
    }

    pub(super) fn take_in(&mut self, job: &Job<'_>, readings: &Readings, now: Timestamp) {
        let reporting: Vec<_> = job.pods().filter(|pod| pod.is_running() && readings.cover(pod)).collect();
        let named =
            reporting.iter().flat_map(|pod| hosts(pod).into_iter().unique().map(move |host| (host, pod)));
        let places = named.into_group_map().into_iter().filter_map(|(host, pods)| {
            let [pod] = pods[..] else { return None };
            let node = pod.spec.node_name.clone()?;
            Some((host, Place { node, pod: Some(pod.name().into()), ..Place::default() }))
        });
        self.diagnosis.configure(job.policy.spec.detection.settings());
        self.diagnosis.absorb_metrics(&ExternalMetrics {
            times: readings.timings.clone(),
            ranks: readings.gpus.values().map(BTreeSet::len).sum(),
            nodes: reporting.iter().map(|pod| &pod.spec.node_name).unique().count(),
            fingerprint: readings.fingerprint,
            hosts: places.collect(),
        });
        self.diagnosis.conclude(now);
        let state = Arc::make_mut(&mut self.state);
        state.snapshot = self.diagnosis.snapshot();
        state.messages.update(now, &state.snapshot.findings);
        state.agents = reporting.iter().map(|pod| (pod.uid().into(), AgentState::Reporting)).collect();
    }
}
