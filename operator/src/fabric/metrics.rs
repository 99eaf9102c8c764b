//! The series of the fabric's open findings. None has the label `namespace`, by which a shared Prometheus would show
//! it to a tenant.

use itertools::Itertools;
use ncclscope_diagnosis::FabricFinding;
use ncclscope_metrics::{Labels, Metric, MetricSet};

use super::summary::Summary;
use super::view::FabricSnapshot;

const INFO: Metric = Metric::gauge("ncclscope_fabric_finding_info", "1 for each open finding of the fabric");
const JOBS: Metric = Metric::gauge("ncclscope_fabric_finding_jobs", "The jobs that it has hit");
const GPUS: Metric = Metric::gauge("ncclscope_fabric_finding_gpus", "The GPUs of the jobs that it hits now");
const LOST: Metric =
    Metric::gauge("ncclscope_fabric_finding_lost_gpu_seconds", "What it has cost all those jobs");
const RATE: Metric =
    Metric::gauge("ncclscope_fabric_finding_rate_ratio", "Its rate, as a share of what it should be");
const JOB_GPUS: Metric = Metric::gauge("ncclscope_fabric_job_gpus", "The GPUs of a job that it has hit");
const JOB_LOST: Metric = Metric::gauge("ncclscope_fabric_job_lost_gpu_seconds", "What it has cost that job");

/// Of one finding, so many of the jobs that have lost most have series of their own.
const MAX_JOBS: usize = 50;

pub(crate) fn write(page: &mut MetricSet, cluster: &Labels, snapshot: &FabricSnapshot) {
    for it @ FabricFinding { finding, .. } in snapshot.findings.iter().filter(|it| it.finding.is_open()) {
        let summary = Summary::of(it);
        let fault = cluster.with([
            ("kind", &*finding.kind.to_string()),
            ("component", summary.component),
            ("place", &summary.place),
            ("transport", if it.is_rdma { "rdma" } else { "tcp" }),
        ]);
        let suspect = it.suspect_end().map(|end| end.port_name()).unwrap_or_default();
        let cause = finding.cause.map(|cause| cause.to_string()).unwrap_or_default();
        let words = [("message", snapshot.messages.of(finding)), ("remedy", &finding.remedy)];
        page.set(INFO, &fault.with(words).with([("suspect", suspect), ("cause", cause)]), 1.0);
        page.set(JOBS, &fault, summary.jobs.len() as f64);
        page.set(GPUS, &fault, summary.gpus as f64);
        page.set_some(LOST, &fault, summary.lost_gpu_seconds);
        let rates = finding.measure.bits_per_second().zip(finding.measure.expected_bits_per_second());
        page.set_some(RATE, &fault, rates.map(|(rate, expected)| rate as f64 / expected.max(1) as f64));

        let worst_first =
            it.jobs.iter().sorted_by_key(|(_, it)| -(it.lost_gpu_seconds.unwrap_or(0.0) as i64));
        for (job, impact) in worst_first.take(MAX_JOBS) {
            let labels = fault.with([
                ("job_namespace", &job.namespace),
                ("job_kind", &job.run.kind),
                ("job_name", &job.run.name),
                ("finding", &impact.finding),
            ]);
            page.set(JOB_GPUS, &labels, impact.gpus as f64);
            page.set_some(JOB_LOST, &labels, impact.lost_gpu_seconds);
        }
    }
}
