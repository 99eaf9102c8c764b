//! Runs in which NCCL used TCP sockets. If all did, they agree with each other, and yet RDMA is untested or broken.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::ImportedRun;
use crate::words::{count, list};

/// What a run's log says of NCCL's use of sockets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sockets {
    /// The nodes that said so.
    pub nodes: BTreeSet<String>,
    /// Whether its environment asked for them.
    pub is_chosen: bool,
    /// NCCL's words on why it had no RDMA.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

fn with_sockets(runs: &[ImportedRun], is_chosen: bool) -> Vec<(&ImportedRun, &Sockets)> {
    let all = runs.iter().filter_map(|run| Some((run, run.sockets.as_ref()?)));
    all.filter(|(_, sockets)| sockets.is_chosen == is_chosen).collect()
}

pub(super) fn note_of_fallback(runs: &[ImportedRun]) -> Option<String> {
    let fallen = with_sockets(runs, false);
    let (example, sockets) = fallen.iter().find(|(_, sockets)| sockets.cause.is_some()).or(fallen.first())?;
    let words = sockets.cause.as_deref().unwrap_or("Using network Socket");
    let nodes: BTreeSet<_> = fallen.iter().flat_map(|(_, sockets)| &sockets.nodes).collect();
    Some(format!(
        "In {}, NCCL could not use RDMA and fell back to TCP sockets, on {}. {} says \"{words}\". Check that ibv_devinfo \
         shows an active port where the test runs, and check NCCL_IB_HCA. If there is no RDMA to use, run the tests \
         with NCCL_IB_DISABLE=1.",
        count(fallen.len(), "run"),
        list(nodes),
        example.file,
    ))
}

pub(super) fn note_of_choice(runs: &[ImportedRun]) -> Option<String> {
    let chosen = with_sockets(runs, true).len();
    (chosen > 0).then(|| {
        let runs = count(chosen, "run");
        format!("{runs} used TCP sockets, as NCCL_IB_DISABLE or NCCL_NET asked, which says nothing of RDMA.")
    })
}
