//! What a profile says of restarts, and its status of them. The comments on these fields are what `kubectl explain` shows.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::period::Period;
use super::status::Run;

const NO_CAUSE_ADVICE: &str = "say when to restart a job: set hungFor, lostPercent or both";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [json!({
    "rule": "has(self.hungFor) || has(self.lostPercent)",
    "message": NO_CAUSE_ADVICE,
})]))]
pub struct RestartSpec {
    /// Restart a job that has a Hang or a StalledLink, and has shown no sign of work for this long. From 10s to 24h.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = Period::between("10s", "24h"))]
    pub hung_for: Option<Period>,
    /// Restart a job that has lost more than this share of its time, over a minute or more, to a fault at a fenced
    /// node. From 1 to 99.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 99))]
    pub lost_percent: Option<u8>,
    /// How often one job may be restarted. From 1 to 100; defaults to 3.
    #[schemars(range(min = 1, max = 100))]
    pub max_restarts: u32,
    /// Whether only to say what would be done. Defaults to false.
    pub dry_run: bool,
}

impl Default for RestartSpec {
    fn default() -> Self {
        Self { hung_for: None, lost_percent: None, max_restarts: 3, dry_run: false }
    }
}

impl RestartSpec {
    pub(super) fn problem(&self) -> Option<String> {
        (self.hung_for.is_none() && self.lost_percent.is_none())
            .then(|| format!("spec.restart: {NO_CAUSE_ADVICE}"))
    }
}

/// The latest decision about restarting one job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Restart {
    /// The job, and the attempt that was at fault.
    pub job: Run,
    /// Evicting, and then Evicted: the rest is up to the job's controller. DryRun: it would have been evicted. Refused:
    /// the message says what it lacks. Cancelled: no pod was evicted after all.
    pub phase: RestartPhase,
    /// When that was decided.
    pub decided_at: Timestamp,
    /// The id of the finding that called for it.
    pub finding: String,
    /// Why, and what to do.
    pub message: String,
    /// How often the job has been restarted.
    pub count: u32,
    /// While Evicting: the pods to evict. No other is, whichever replica of the operator finishes the work.
    #[serde(default, rename = "podUIDs", skip_serializing_if = "Vec::is_empty")]
    pub pod_uids: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum RestartPhase {
    Evicting,
    Evicted,
    DryRun,
    Refused,
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UncheckedSpec {
    /// The last generation that the policy may not have seen. Its spec.restart is not obeyed.
    pub generation: i64,
    /// The UID of the policy's binding.
    #[serde(rename = "bindingUID")]
    pub binding_uid: String,
}
