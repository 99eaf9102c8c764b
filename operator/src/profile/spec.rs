//! What a user asks for. The comments on these fields are what `kubectl explain` shows.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::detection::Detection;
use super::mode::Mode;
use super::nvtx::Nvtx;
use super::outputs::{Compatibility, Otlp};
use super::period::Period;
use super::resources::Resources;
use super::restart::RestartSpec;
use super::selector::Selector;
use super::status::Status;

const PERCENT_ADVICE: &str = "must be from 0 to 100: 10 profiles about one job in ten";
const SEARCH_PATH_ADVICE: &str =
    "this would replace the image's own value and could stop the job: set it in the pod";
const OURS_ADVICE: &str = "ncclscope sets this variable itself: remove it";

/// Which pods to profile, and how. Every field is optional: an empty spec profiles each GPU pod of the
/// namespace. Pods are changed only as they are created.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, kube::CustomResource)]
#[kube(
    group = "ncclscope.dev",
    version = "v1alpha1",
    kind = "NcclProfile",
    namespaced,
    status = "Status",
    doc = "Profiles NCCL in the matching pods of its namespace, and names degraded links in its status."
)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    /// Active, the default, profiles matching pods. DryRun changes no pod, and counts those that match. Off
    /// changes no pod either, and stops the recording in those that run, for the rest of their processes' lives.
    pub mode: Mode,
    /// The labels that a pod must have. Defaults to every pod. A pod labelled
    /// ncclscope.dev/inject=false is not profiled, unless the cluster's policy forbids opting out.
    pub pod_selector: Selector,
    /// Of several profiles that match a pod, the highest priority wins, then the first by name, whatever
    /// their modes. Defaults to 0.
    pub priority: i32,
    /// The share of matching jobs to profile, for a canary. Whole jobs are chosen, by a hash of their
    /// namespace, kind and name, so raising it only adds jobs. From 0 to 100, the default.
    #[schemars(extend("x-kubernetes-validations" = [json!({
        "rule": "self >= 0 && self <= 100",
        "message": PERCENT_ADVICE,
    })]))]
    pub job_percent: i64,
    /// The names of the containers to profile. Defaults to those that ask for an NVIDIA GPU, as a
    /// resource or by a claim. Name them if they get their GPUs in another way, such as privilege.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(min = 1, max = 63)))]
    pub containers: Vec<String>,
    /// How much to record. Links, the default, times operations and links. Operations is cheaper, but
    /// times no links and so finds no slow ones.
    pub detail: Detail,
    /// How NCCL is led to the plugin, which is mounted in /usr/lib and /usr/lib64. Variable, the default, names it
    /// in NCCL_PROFILER_PLUGIN, which hides a value in the image's ENV. DefaultName sets no variable, and so yields
    /// to the image. Path gives the variable a path, for an image whose loader searches neither folder.
    pub load_by: LoadBy,
    /// More variables for the profiled containers. A container's own value wins, and so does one that its
    /// envFrom may hold. A value in the image's ENV does not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub env: Vec<Variable>,
    /// The sidecar that reads what the plugin records.
    pub agent: AgentSpec,
    /// Whether each operation in flight is an NVTX range, for a job that runs under Nsight Systems: true, or
    /// {enabled: true}. Defaults to false.
    pub nvtx: Nvtx,
    /// When to report a finding. A change applies to running jobs too.
    pub detection: Detection,
    /// Each job's scrape configuration.
    pub prometheus: Prometheus,
    /// Each job's dashboard.
    pub grafana: Grafana,
    /// Where new pods are scheduled.
    pub placement: PlacementSpec,
    /// When to restart a job, by evicting its pods. By default, never. It needs the chart's restart.mode, and whoever
    /// writes a spec that has it needs the right to evict pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart: Option<RestartSpec>,
    /// A collector that the agents push their metrics to. It applies to pods created from now on.
    pub otlp: Otlp,
    /// How long a finished job keeps its findings, its place in the status and its dashboard.
    /// Defaults to 24h. At most 2160h, which is 90 days.
    #[schemars(transform = Period::between("0s", "2160h"))]
    pub keep_finished_jobs: Period,
}

impl Spec {
    /// The API server refuses most of this first, but a profile can also come from a file.
    pub(super) fn problem(&self) -> Option<String> {
        let variable = self.env.iter().enumerate().find_map(|(index, variable)| {
            Some(format!("spec.env[{index}].name: {}: {}", variable.name, variable.problem()?))
        });
        let percent =
            (!(0..=100).contains(&self.job_percent)).then(|| format!("spec.jobPercent: {PERCENT_ADVICE}"));
        variable
            .or(percent)
            .or(self.pod_selector.problem().map(|problem| format!("spec.podSelector: {problem}")))
            .or_else(|| self.restart.as_ref()?.problem())
            .or_else(|| self.otlp.problem())
            .or_else(|| self.agent.resources.resolve(false).err())
    }
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            mode: Mode::Active,
            pod_selector: Selector::default(),
            priority: 0,
            job_percent: 100,
            containers: Vec::new(),
            detail: Detail::Links,
            load_by: LoadBy::Variable,
            env: Vec::new(),
            agent: AgentSpec::default(),
            nvtx: Nvtx::default(),
            detection: Detection::default(),
            prometheus: Prometheus::default(),
            grafana: Grafana::default(),
            placement: PlacementSpec::default(),
            restart: None,
            otlp: Otlp::default(),
            keep_finished_jobs: Period::seconds(24 * 3600),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Detail {
    Links,
    Operations,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum LoadBy {
    Variable,
    DefaultName,
    Path,
}

/// An environment variable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Variable {
    /// Its name. Search paths, the loader's variables and the two that place the plugin are refused.
    #[schemars(length(max = 128), regex(pattern = "^[A-Za-z_][A-Za-z0-9_]*$"))]
    #[schemars(extend("x-kubernetes-validations" = [
        json!({
            "rule": "!self.startsWith('LD_') && !(self in ['PATH', 'PYTHONPATH'])",
            "message": SEARCH_PATH_ADVICE,
        }),
        json!({
            "rule": "!(self in ['NCCL_PROFILER_PLUGIN', 'NCCL_SCOPE_DIR'])",
            "message": OURS_ADVICE,
        }),
    ]))]
    pub name: String,
    /// Its value.
    #[serde(default)]
    #[schemars(length(max = 4096), regex(pattern = r"^[^\x00]*$"))]
    pub value: String,
}

impl Variable {
    fn problem(&self) -> Option<&'static str> {
        let name = self.name.as_str();
        let is_a_name = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        match name {
            _ if name.starts_with("LD_") => Some(SEARCH_PATH_ADVICE),
            "PATH" | "PYTHONPATH" => Some(SEARCH_PATH_ADVICE),
            "NCCL_PROFILER_PLUGIN" | "NCCL_SCOPE_DIR" => Some(OURS_ADVICE),
            _ => (!is_a_name).then_some("must be letters, digits and underscores, with no digit first"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PlacementSpec {
    /// Whether profiled pods prefer nodes without the label ncclscope.dev/degraded, which the operator sets if it was
    /// installed with placement.markNodes. A pod that fits nowhere else still goes there. Defaults to false.
    pub avoid_degraded_nodes: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AgentSpec {
    /// The agent's CPU and memory. Requests and limits default to 200m and 128Mi. In a Guaranteed pod
    /// the requests are raised to the limits, so that it stays Guaranteed.
    pub resources: Resources,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Prometheus {
    /// Whether Prometheus is told of the job's agents. Defaults to true. Findings do not depend on it.
    pub enabled: bool,
    /// How often the agents are scraped. From 1s to 2m; defaults to 15s.
    #[schemars(transform = Period::between("1s", "2m"))]
    pub interval: Period,
    /// Labels for each job's PodMonitor, added to those set at installation. kube-prometheus-stack
    /// ignores a PodMonitor unless its "release" label names that stack's Helm release.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 16))]
    pub monitor_labels: BTreeMap<String, String>,
    /// Other profilers whose metrics the agents export too, for their dashboards: Inspector, the default, and
    /// Mosaic, which takes many more series. An empty list is neither. It applies to pods created from now on.
    #[schemars(length(max = 2))]
    pub compatibility: Vec<Compatibility>,
}

impl Default for Prometheus {
    fn default() -> Self {
        Self {
            enabled: true,
            interval: Period::seconds(15),
            monitor_labels: BTreeMap::new(),
            compatibility: vec![Compatibility::Inspector],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Grafana {
    /// Whether each job gets a ConfigMap that Grafana's dashboard sidecar loads. Defaults to true.
    pub enabled: bool,
    /// The folder to put the dashboards in. Defaults to NCCL.
    #[schemars(length(min = 1, max = 63))]
    #[schemars(extend("x-kubernetes-validations" = [json!({
        "rule": r"self.matches('^[^./\\\\[:cntrl:]][^/\\\\[:cntrl:]]*$')",
        "message": "must be one folder's name: no slash, and no dot at the start",
    })]))]
    pub folder: String,
}

impl Default for Grafana {
    fn default() -> Self {
        Self { enabled: true, folder: "NCCL".into() }
    }
}
