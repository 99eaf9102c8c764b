//! The part of a status that says which of two profiles won. Its comments are what `kubectl explain` shows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Pods that match this profile and another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Overlap {
    /// The other profile.
    pub profile: String,
    /// The one of the two that has these pods.
    pub winner: String,
    /// Why it won.
    pub message: String,
    /// How many pods.
    pub count: usize,
    /// The name of one of them.
    pub example: String,
}
