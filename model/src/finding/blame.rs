//! What is known of a network fault beyond its place. It is stored, so a value can be added but never renamed.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

/// What the NICs' counters point to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub enum NetworkCause {
    /// A port counts errors, has gone down, or has come up too slow.
    Damage,
    /// The network holds the sender back, and no port counts errors.
    Congestion,
}

/// The end of a link that the evidence points to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub enum SuspectEnd {
    /// The sender.
    From,
    /// The receiver.
    To,
    /// Both work well with others, so the fault lies between them.
    Neither,
}
