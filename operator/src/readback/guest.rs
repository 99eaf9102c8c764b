//! Jobs that keep NCCL Inspector or Mosaic. Their metrics name no job, so they are found by host name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use ncclscope_dashboards::Guest;
use ncclscope_model::{Finding, FindingKind, Place};
use ncclscope_prometheus::{Series, any_of};

use super::inspector::{self, Lateness, Timing};
use crate::collect::{Contact, Figures, Outlook};
use crate::inject::Obstacle;
use crate::names::{PLUGIN_VARIABLE, clip, digest, hash};
use crate::pod::Pod;
use crate::profile::{Mode, Policy};
use crate::survey::Job;

const LONGEST_HOST: usize = 63;
/// Of a job's host names, and of its pods', so that its dashboard and its record fit their ConfigMaps.
const MOST_NAME_BYTES: usize = 96 << 10;
/// One of Inspector's dumps can be a checkpoint's. So many in a row open a finding, or close it.
const DUMPS: u32 = 3;
/// Inspector's figures move only every 30 s, and must then be scraped.
const LEAST_STILLNESS: Duration = Duration::from_secs(180);
const MOST_FINDINGS: usize = 16;
const LIMITS: &str =
    "This job keeps its own profiler, whose metrics cannot show which link is slow, or who hangs.";

/// Whether a pod that we would profile keeps Inspector or Mosaic instead.
pub(crate) fn is_guest(pod: &Pod, policy: Policy<'_>) -> bool {
    let obstacle = || Obstacle::noted_on(pod).or_else(|| Obstacle::find(pod, policy));
    !pod.is_injected()
        && policy.mode() == Mode::Active
        && obstacle() == Some(Obstacle::OtherProfiler)
        && profilers(pod) != [false; 2]
}

/// Whether it may be Inspector, and Mosaic. A value that comes from elsewhere could be either.
fn profilers(pod: &Pod) -> [bool; 2] {
    let values = pod.spec.containers.iter().filter_map(|container| container.variable(PLUGIN_VARIABLE));
    let values = values.map(|variable| variable.value.to_lowercase()).collect::<String>();
    ["inspector", "otel"].map(|name| values.is_empty() || values.contains("$(") || values.contains(name))
}

/// What `gethostname` may say in it. A node's own name can be the short form of Kubernetes's for it.
pub(super) fn hosts(pod: &Pod) -> Vec<String> {
    if pod.spec.host_network {
        let names = pod.spec.node_name.iter().flat_map(|node| [node.split('.').next().unwrap_or(node), node]);
        return names.map(String::from).collect();
    }
    let name = pod.spec.hostname.as_deref().unwrap_or(pod.name());
    vec![clip(name, LONGEST_HOST).trim_end_matches(['-', '.']).into()]
}

/// Adds a job's pods to what its dashboard selects by. Those that have gone stay, for their history.
pub(crate) fn note_guests(guest: &mut Arc<Guest>, job: &Job<'_>) {
    let has_room =
        |names: &BTreeSet<String>| names.iter().map(|name| name.len() + 8).sum::<usize>() < MOST_NAME_BYTES;
    let is_new = |pod: &Pod, guest: &Guest| {
        !guest.pods.contains(pod.name()) || hosts(pod).iter().any(|host| !guest.hosts.contains(host))
    };
    for pod in job.pods() {
        if is_new(pod, guest) {
            if !(has_room(&guest.pods) && has_room(&guest.hosts)) {
                return;
            }
            let ([inspector, mosaic], guest) = (profilers(pod), Arc::make_mut(guest));
            (guest.inspector, guest.mosaic) = (guest.inspector || inspector, guest.mosaic || mosaic);
            guest.hosts.extend(hosts(pod));
            guest.pods.insert(pod.name().into());
        }
    }
}

/// What Prometheus has of a job's hosts.
#[derive(Debug, Default)]
pub(super) struct Readings {
    timings: Vec<Timing>,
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
        let mut readings = Self { timings: inspector.iter().map(Timing::of).collect(), ..Self::default() };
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

/// Follows one such job from reading to reading.
pub(super) struct Observer {
    outlook: Arc<Outlook>,
    /// The last fingerprint, and since when it has been that.
    figures: (u64, Timestamp),
    suspicion: Option<Suspicion>,
    /// New figures since the last in which the open finding's rank was late.
    acquittals: u32,
}

struct Suspicion {
    last: Lateness,
    since: Timestamp,
    dumps: u32,
}

impl Observer {
    /// Carries on the last leader's `findings`.
    pub(super) fn new(findings: Vec<Finding>, now: Timestamp) -> Self {
        let outlook = Arc::new(Outlook { began_at: now, findings, ..Outlook::default() });
        Self { outlook, figures: (0, now), suspicion: None, acquittals: 0 }
    }

    pub(super) fn outlook(&self) -> &Arc<Outlook> {
        &self.outlook
    }

    pub(super) fn take_in(&mut self, job: &Job<'_>, readings: &Readings, now: Timestamp) {
        let settings = job.policy.spec.detection.settings();
        if !settings.stragglers {
            self.close(now);
        } else if readings.fingerprint != self.figures.0 && !readings.gpus.is_empty() {
            self.look_for_a_straggler(job, inspector::lateness(&readings.timings), now);
        }
        if readings.fingerprint != self.figures.0 {
            self.figures = (readings.fingerprint, now);
        }

        let mut notes = vec![LIMITS.to_owned()];
        let still_for = LEAST_STILLNESS.max(settings.stall_after);
        if settings.stalls && !readings.gpus.is_empty() && now >= self.figures.1 + still_for {
            notes.push(format!(
                "Its metrics have not moved since {:.0}: no operation has finished, or they are no longer exported.",
                self.figures.1
            ));
        }
        let reporting: Vec<_> = job.pods().filter(|pod| pod.is_running() && readings.cover(pod)).collect();
        let outlook = Arc::make_mut(&mut self.outlook);
        outlook.ranks = readings.gpus.values().map(BTreeSet::len).sum();
        outlook.nodes = reporting.iter().map(|pod| &pod.spec.node_name).collect::<BTreeSet<_>>().len();
        outlook.contacts = reporting.iter().map(|pod| (pod.uid().into(), Contact::Reporting)).collect();
        outlook.figures = Arc::new(Figures::new(Vec::new(), &notes));
    }

    fn look_for_a_straggler(&mut self, job: &Job<'_>, late: Option<Lateness>, now: Timestamp) {
        self.suspicion = late.map(|late| match self.suspicion.take() {
            Some(old) if (&old.last.host, &old.last.gpu) == (&late.host, &late.gpu) => {
                // Each GPU has a file of its own, and one that is no longer written says the same for ever.
                let is_new = old.last.seconds.iter().zip(late.seconds).all(|(old, new)| *old != new);
                if is_new { Suspicion { last: late, dumps: old.dumps + 1, ..old } } else { old }
            }
            _ => Suspicion { last: late, since: now, dumps: 1 },
        });
        let suspected = self.suspicion.as_ref().and_then(|suspicion| suspicion.finding(job, now));
        let is_it = |open: &Finding| suspected.as_ref().is_some_and(|it| it.at == open.at);
        match self.outlook.findings.iter().find(|finding| finding.is_open()) {
            Some(open) if is_it(open) => self.acquittals = 0,
            Some(_) if self.acquittals + 1 < DUMPS => self.acquittals += 1,
            Some(_) => self.close(now),
            None => {
                let slow_for = job.policy.spec.detection.settings().late_for;
                let is_proven =
                    self.suspicion.as_ref().is_some_and(|it| it.dumps >= DUMPS && now >= it.since + slow_for);
                if let Some(finding) = suspected.filter(|_| is_proven) {
                    let findings = &mut Arc::make_mut(&mut self.outlook).findings;
                    findings.insert(0, finding);
                    findings.truncate(MOST_FINDINGS);
                }
            }
        }
    }

    fn close(&mut self, now: Timestamp) {
        self.acquittals = 0;
        for finding in &mut Arc::make_mut(&mut self.outlook).findings {
            finding.until.get_or_insert(now);
        }
    }
}

impl Suspicion {
    /// `None` unless the host is exactly one of the job's pods.
    fn finding(&self, job: &Job<'_>, now: Timestamp) -> Option<Finding> {
        let Lateness { host, gpu, operation, seconds: [own, next] } = &self.last;
        let mut pods = job.pods().filter(|pod| pod.is_running() && hosts(pod).contains(host));
        let (pod, None) = (pods.next()?, pods.next()) else { return None };
        let node = pod.spec.node_name.clone()?;
        let message = format!(
            "By Inspector's metrics, the other ranks wait {:.0} ms or more in each {operation} for {gpu} of pod {} on {node}. \
             Check that GPU's clocks and temperature, its CPU, data loading and share of the work.",
            (next - own) * 1e3,
            pod.name(),
        );
        Some(Finding {
            id: digest(&[host, gpu, &self.since.to_string()]),
            kind: FindingKind::Straggler,
            from: None,
            to: None,
            at: Some(Place { node, pod: Some(pod.name().into()), ..Place::default() }),
            shared: None,
            bits_per_second: None,
            expected_bits_per_second: None,
            // That is for each training step, of which Inspector knows nothing.
            delay_seconds: None,
            message,
            since: self.since,
            detected_at: now,
            until: None,
        })
    }
}
