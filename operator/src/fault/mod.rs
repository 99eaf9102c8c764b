//! NcclFault: the admin's record of each piece of bad hardware, with the jobs that it has hit and what they lost.
//!
//! ```text
//! the fabric's findings, placement's memory, Nodes' marks and fences -> history -> an NcclFault for each place
//! ```
//!
//! The objects are the only store, so they outlast leaders, jobs, profiles and namespaces. They name every tenant's
//! jobs, and so have no namespace: no RoleBinding can show them. Nothing acts on them.

mod controller;
mod history;
mod spec;
mod status;
#[cfg(test)]
mod tests;

use kube::api::ObjectMeta;
use serde::Deserialize;

pub(crate) use self::controller::keep;
pub use self::spec::{NcclFault, Spec};
pub use self::status::{AffectedJob, NodeState, State, Status};
use crate::profile::or_default;

/// An NcclFault as the API server holds it. One that cannot be read must not end the watch.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = NcclFault)]
pub struct Fault {
    pub metadata: ObjectMeta,
    #[serde(default, deserialize_with = "or_default")]
    pub spec: Spec,
    #[serde(default, deserialize_with = "or_default")]
    pub status: Status,
}
