//! What the operator reports. The comments on these fields are what `kubectl explain` shows.

use std::time::Duration;

use jiff::Timestamp;
use ncclscope_model::words::clip;
use ncclscope_model::{Details, Finding, FindingState, Goodput, Health};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Overlap, Pause, Restart, UncheckedSpec};

/// How often a status or a record is written if only its figures have changed.
pub const FIGURES_EVERY: Duration = Duration::from_secs(30);

/// What the operator sees. Lists are capped, worst first; the totals are not.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// Ready: the policy is in force. Paused: pauses is not empty. Degraded: a running job has an open finding. Provisioned: no
    /// dashboard or scrape configuration was refused. RatesApplied: detection.links.expected is in force.
    /// Scraped: Prometheus has the running jobs' metrics. ProfilerConflict: a job brings a profiler that
    /// cannot be loaded beside ours. Stalled: the spec needs an edit. Overruled: the cluster's policy replaces
    /// some of the spec's values. RestartsEnabled: spec.restart is obeyed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The unfinished pods that belong to this profile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pods: Option<PodCounts>,
    /// Up to 10 other profiles that match some of the same pods, and which of the two has those pods.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overlaps: Vec<Overlap>,
    /// Up to 10 ways in which our containers have kept a pod from starting. Pods that could meet the same
    /// fate are not injected while it is listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pauses: Vec<Pause>,
    /// How long the lists would be without their caps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub totals: Option<Totals>,
    /// The worst of its running jobs'.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
    /// The worst open finding in a few words, for people to read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worst_finding: Option<String>,
    /// The first of degradedLinks in a few words, for people to read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worst_link: Option<String>,
    /// Up to 50 jobs: those that run, then those that finished within keepFinishedJobs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<JobStatus>,
    /// Up to 50 findings: the open ones, then those that their job's end cut short, then the closed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<JobFinding>,
    /// Up to 20 open findings that blame the network. A finding is open until it ends or its job does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub degraded_links: Vec<JobFinding>,
    /// Up to 100 jobs that spec.restart has applied to. Each stays for a day, and for as long as it has pods.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub restarts: Vec<Restart>,
    /// Set if the profile is older than the admission policy that checks who writes spec.restart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unchecked_spec: Option<UncheckedSpec>,
}

/// One aspect of the profile's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// Which aspect.
    pub r#type: String,
    /// Whether it holds.
    pub status: Truth,
    /// Why, in one word.
    pub reason: String,
    /// Why, and what to do.
    pub message: String,
    /// When status last changed.
    pub last_transition_time: Timestamp,
    /// The generation of the spec that it describes.
    pub observed_generation: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Truth {
    True,
    False,
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodCounts {
    /// Pods that match this profile, and none that takes precedence.
    pub matched: usize,
    /// Of those, the pods that have the plugin and the agent.
    pub injected: usize,
    /// Of those, the pods in which NCCL has loaded the plugin.
    pub reporting: usize,
    /// Why matched pods are not reporting, or not all that they could.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
}

/// Pods that are not reporting, for one reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    /// The reason, in one word.
    pub reason: String,
    /// The reason, and what to do.
    pub message: String,
    /// How many pods.
    pub count: usize,
    /// The name of one of them.
    pub example: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    /// Jobs that run or lately finished.
    pub jobs: usize,
    /// Open findings that blame the network.
    pub degraded_links: usize,
    /// Findings that have not ended, in jobs that have not finished.
    pub open_findings: usize,
}

/// One run of a job.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    /// What launched it, such as PyTorchJob or Job.
    pub kind: String,
    /// The job's name.
    pub name: String,
    /// The job's UID, where its pods tell it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// How often it was restarted, where its pods tell it.
    #[serde(default)]
    pub attempt: u32,
}

/// A job that has injected pods, or keeps Inspector or Mosaic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobStatus {
    #[serde(flatten)]
    pub run: Run,
    /// Pending until a pod runs; Finished once all have ended, are gone or no longer match.
    pub phase: Phase,
    /// Faulty: it has an open finding, or has finished and had one. Unknown: some kind of fault could not have been seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
    /// If that is Unknown: why, and what to do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health_message: Option<String>,
    /// Its GPU-hours, with those of its earlier attempts, by what they went to. They can be 5 minutes old.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub goodput: Option<Goodput>,
    /// Ranks seen.
    pub ranks: usize,
    /// Nodes that those ranks are on.
    pub nodes: usize,
    #[serde(flatten)]
    pub coverage: Coverage,
    /// While it runs, and if the operator reads Prometheus: whether its metrics are there. Up, Pending, Partial,
    /// Down, Missing, Duplicated, Unknown or Off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub scrape: Option<Scrape>,
    /// If they are not, the likely cause and what to do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scrape_message: Option<String>,
    /// The UID of its Grafana dashboard, which is at /d/UID.
    #[serde(default, rename = "dashboardUID", skip_serializing_if = "Option::is_none")]
    pub dashboard_uid: Option<String>,
    /// The ConfigMap whose record.json has all its findings, and the rates that its links have reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub record: Option<String>,
    /// When its last pod ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Timestamp>,
}

/// How much of a job could be judged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Coverage {
    /// Links between nodes that were seen to carry its traffic, counting each direction.
    pub links: usize,
    /// Of those, the links whose rate cannot be told. They are not known to be healthy.
    pub unmeasured_links: usize,
    /// Up to 4 pieces of advice that blame no place, such as sockets in use beside an idle RDMA device.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Running,
    Pending,
    Finished,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Scrape {
    Up,
    Pending,
    Partial,
    Down,
    Missing,
    Duplicated,
    Off,
    /// Also what a later release may write, so that the rest of its status is still read.
    #[serde(other)]
    Unknown,
}

/// One fault, named at its cause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobFinding {
    /// The job in which it was found.
    pub job: Run,
    /// Whether that job has ended. The finding is then not open, even if it has no until.
    #[serde(default, rename = "jobFinished", skip_serializing_if = "std::ops::Not::not")]
    pub job_has_finished: bool,
    #[serde(flatten)]
    pub finding: Finding,
    /// Of a Hang, StalledLink or Crash: what the ranks were doing as it was found, the smallest group first. Only the first 5
    /// such findings have it here, and the job's record has it too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub whereabouts: Vec<String>,
}

impl JobFinding {
    pub fn state(&self) -> FindingState {
        self.finding.state(self.job_has_finished)
    }
}

impl Coverage {
    pub fn of(Details { links, notes, .. }: &Details) -> Self {
        const MAX_NOTES: usize = 4;
        const MAX_NOTE_BYTES: usize = 512;
        let notes = notes.iter().take(MAX_NOTES).map(|note| clip(note, MAX_NOTE_BYTES).into()).collect();
        Self { links: links.measured + links.unmeasured, unmeasured_links: links.unmeasured, notes }
    }
}

/// As Kubernetes keeps the times of conditions.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}
