//! What a job's task tells the rest of the operator.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use ncclscope_diagnosis::Baselines;
use ncclscope_metrics::{LinkTable, Tally};
use ncclscope_model::{BlindSpot, Finding, Link, Pipeline};

use crate::names::clip;
use crate::profile::{Coverage, Run};

const MOST_NOTES: usize = 4;
const LONGEST_NOTE: usize = 512;

/// What a job's diagnosis last concluded.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outlook {
    /// When this diagnosis began.
    pub began_at: Timestamp,
    pub ranks: usize,
    pub nodes: usize,
    /// Whether any rank has been seen to.
    pub uses_rdma: bool,
    pub findings: Vec<Finding>,
    /// While a hang or a stalled link is open: what the ranks are doing.
    pub whereabouts: Vec<String>,
    pub baselines: Option<Arc<Baselines>>,
    pub figures: Arc<Figures>,
    pub tally: Tally,
    /// By pod UID. A pod that has only just been tried has none.
    pub contacts: BTreeMap<String, Contact>,
}

/// What an earlier leader's diagnosis of a job had concluded.
#[derive(Debug, Default)]
pub(crate) struct Legacy {
    pub findings: Vec<Finding>,
    pub baselines: Option<Arc<Baselines>>,
}

pub(crate) type Outlooks = BTreeMap<Run, Arc<Outlook>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Contact {
    Reporting,
    /// The agent answers, but has seen no process load the plugin.
    Idle,
    /// The agent answers, and says that some process has gone unrecorded. Others may be reporting.
    Blind {
        reason: BlindSpot,
        has_ranks: bool,
    },
    /// Attempts to connect get no answer at all.
    Blocked,
    Unreachable,
}

impl Contact {
    pub(crate) fn has_ranks(self) -> bool {
        matches!(self, Self::Reporting | Self::Blind { has_ranks: true, .. })
    }
}

impl Outlook {
    pub(crate) fn has_data(&self) -> bool {
        self.contacts.values().any(|contact| contact.has_ranks())
    }
}

/// What takes a pass over the whole job, and so is not made anew in each round.
#[derive(Debug, Default)]
pub(crate) struct Figures {
    pub coverage: Coverage,
    pub links: LinkTable,
    pub pipeline: Option<Pipeline>,
}

impl Figures {
    pub(crate) fn new(links: Vec<Link>, notes: &[String]) -> Self {
        let unmeasured_links = links.iter().filter(|link| link.bits_per_second.is_none()).count();
        let notes = notes.iter().take(MOST_NOTES).map(|note| clip(note, LONGEST_NOTE).into()).collect();
        let coverage = Coverage { links: links.len(), unmeasured_links, notes };
        Self { coverage, links: LinkTable::new(links), pipeline: None }
    }
}
