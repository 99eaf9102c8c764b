//! Why a pair could not be measured.

use serde::{Deserialize, Serialize};

use crate::words;

/// A measurement that did not finish.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// The likely cause.
    pub cause: Cause,
    /// Names the pair, the size and what to check.
    #[serde(deserialize_with = "words::foreign")]
    pub message: String,
    /// The size of the message that failed, if one did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// Whether the direction at fault is known to be the one back from the peer.
    #[serde(default)]
    pub backward: bool,
}

impl Failure {
    /// One with no size or direction.
    pub fn new(cause: Cause, message: impl AsRef<str>) -> Self {
        Self { cause, message: words::printable(message.as_ref()), bytes: None, backward: false }
    }

    /// Puts what it concerns before the message.
    pub(crate) fn of(self, subject: &str) -> Self {
        Self { message: words::printable(&format!("{subject}: {}", self.message)), ..self }
    }
}

/// The kinds of failure.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::IntoStaticStr,
)]
pub enum Cause {
    /// The peer's host answered, and nothing listens there.
    Refused,
    /// Nothing answered an attempt to connect.
    Filtered,
    /// Small packets pass and large ones do not.
    LargePacketsLost,
    /// Data stopped moving.
    Stalled,
    /// The peer's process ended or froze.
    Dropped,
    /// What arrived is not what was sent.
    Corrupted,
    /// The two ends have different secrets.
    Denied,
    /// NCCL, CUDA or the GPU is missing.
    NoNccl,
    /// NCCL failed.
    Nccl,
    /// The time allowed was too short.
    Deadline,
    /// The peer is not a listener of this version.
    Protocol,
    /// The plan or the interface cannot be used.
    Setup,
    /// The listener that was to measure could not be asked.
    Unreachable,
    /// Both ends are one host, so no link was measured.
    SameHost,
}

impl Cause {
    /// Whether it is evidence against the network between the two.
    pub fn blames_path(self) -> bool {
        matches!(self, Self::Filtered | Self::LargePacketsLost | Self::Stalled | Self::Corrupted)
    }

    /// Its name, as in JSON.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}
