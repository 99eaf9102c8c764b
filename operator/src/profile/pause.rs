//! The part of a status that stops injection. Every replica's webhook reads it, and it outlives the pod that
//! caused it. Its comments are what `kubectl explain` shows.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One way in which our containers have kept a pod from starting.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pause {
    /// ImagePullFailed and InstallFailed stop all injection in the namespace. AgentDoesNotFit stops it for
    /// pods that ask for the same resources.
    pub reason: PauseReason,
    /// What happened, and what to do.
    pub message: String,
    /// For AgentDoesNotFit, what the main container of such pods requests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requests: Option<String>,
    /// The pod that was kept from starting. The pause ends if it starts after all.
    pub pod: String,
    /// That pod's UID.
    #[serde(rename = "podUID")]
    pub pod_uid: String,
    /// When it was noticed.
    pub since: Timestamp,
    /// A digest of the settings that caused it, and of the profile's ncclscope.dev/retry annotation. The
    /// pause ends when they change.
    pub settings: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum PauseReason {
    ImagePullFailed,
    InstallFailed,
    AgentDoesNotFit,
}
