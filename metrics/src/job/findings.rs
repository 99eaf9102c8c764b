//! Findings as series, whole enough for a report to be made from them.

use ncclscope_model::{Finding, FindingState, Place, Snapshot};

use super::{MAX_TEXT, Messages, bytes_per_second, clip, rank_label, unix_seconds};
use crate::{Labels, Metric, MetricSet};

const OPEN_FINDINGS: Metric = Metric::gauge("ncclscope_job_open_findings", "A job's open findings");
const OPEN: Metric = Metric::gauge("ncclscope_finding_open", "1 for each open finding, by kind and place");
const NODE: Metric = Metric::gauge("ncclscope_finding_node", "1 for each node that an open finding suspects");
const INFO: Metric =
    Metric::gauge("ncclscope_finding_info", "1 while a finding is open, and 0 once it has ended");
const START: Metric = Metric::gauge("ncclscope_finding_start_time_seconds", "When a fault began");
const DETECTION: Metric =
    Metric::gauge("ncclscope_finding_detection_time_seconds", "When a finding was first shown");
const END: Metric = Metric::gauge("ncclscope_finding_end_time_seconds", "When a fault ended");
const RATE: Metric = Metric::gauge("ncclscope_finding_rate_bytes_per_second", "The rate while it was slow");
const EXPECTED_RATE: Metric =
    Metric::gauge("ncclscope_finding_expected_rate_bytes_per_second", "The rate that it should have");
const LOST: Metric =
    Metric::gauge("ncclscope_finding_lost_seconds", "How much longer the job has taken because of it");
const DELAY: Metric = Metric::gauge(
    "ncclscope_finding_delay_seconds",
    "How much longer a straggler or a slowdown makes each training step",
);

pub(super) const MAX_FINDINGS: usize = 50;
/// Room for any Node label and its value. A rail or a device is named by the agent, and could be longer.
const MAX_NAME: usize = 384;

const FROM: [&str; 6] = ["from_node", "from_rank", "from_pod", "from_gpu", "from_gpu_uuid", "from_nics"];
const TO: [&str; 6] = ["to_node", "to_rank", "to_pod", "to_gpu", "to_gpu_uuid", "to_nics"];
const AT: [&str; 6] = ["at_node", "at_rank", "at_pod", "at_gpu", "at_gpu_uuid", "at_nics"];

pub(super) fn write(page: &mut MetricSet, job: &Labels, snapshot: &Snapshot, messages: &Messages) {
    page.set(OPEN_FINDINGS, job, snapshot.open_findings().count() as f64);
    for finding @ Finding { location, measure, .. } in snapshot.findings.iter().take(MAX_FINDINGS) {
        let fault = job.with([("kind", finding.kind.to_string()), ("place", location.to_string())]);
        let own = fault.with([("finding", &finding.id)]);
        // A textfile outlasts the job, and must not keep an alert firing.
        let is_open = finding.state(snapshot.ended_at.is_some()) == FindingState::Open;
        if is_open {
            page.set(OPEN, &fault, 1.0);
            finding.suspects().for_each(|place| page.set(NODE, &own.with([("node", &place.node)]), 1.0));
        }
        let places =
            if location.at().is_some() { &[AT][..] } else { &[FROM, TO] }.iter().zip(location.places());
        let words = [
            ("message", clip(messages.of(finding), MAX_TEXT)),
            ("remedy", clip(&finding.remedy, MAX_TEXT)),
            ("end", if finding.is_end_unseen { "unseen" } else { "" }),
            ("shared", clip(location.shared().unwrap_or_default(), MAX_NAME)),
        ];
        let blame = [
            ("cause", finding.cause.map(|it| it.to_string()).unwrap_or_default()),
            ("suspect_end", finding.suspect_end.map(|it| it.to_string()).unwrap_or_default()),
        ];
        let info = own
            .with(words)
            .with(blame)
            .with(places.flat_map(|(names, place)| names.iter().copied().zip(spell(place))));
        page.set(INFO, &info, f64::from(is_open));
        page.set(START, &own, unix_seconds(finding.since));
        page.set(DETECTION, &own, unix_seconds(finding.detected_at));
        page.set_some(END, &own, finding.until.map(unix_seconds));
        page.set_some(LOST, &own, finding.lost_seconds);
        page.set_some(RATE, &own, measure.bits_per_second().map(bytes_per_second));
        page.set_some(EXPECTED_RATE, &own, measure.expected_bits_per_second().map(bytes_per_second));
        page.set_some(DELAY, &own, measure.delay_seconds());
    }
}

fn spell(Place { rank, node, pod, gpu, gpu_uuid, nics, .. }: &Place) -> [String; 6] {
    let name = |name: Option<&String>| name.map_or("", |name| clip(name, MAX_NAME)).to_owned();
    let nics = name(Some(&nics.join(",")));
    [node.clone(), rank_label(*rank), name(pod.as_ref()), name(gpu.as_ref()), name(gpu_uuid.as_ref()), nics]
}
