//! What is remembered of hardware, and which Nodes are marked for it.

use crate::profile::{Period, Selector};

/// The installer's settings, which no tenant can change.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "placement")]
pub(crate) struct Settings {
    /// Label the Nodes that have a remembered hardware finding
    #[arg(long, requires = "evidence_namespaces")]
    pub mark_nodes: bool,
    /// A namespace whose jobs and probes are believed about hardware, or * [default: all, but none by another namespace]
    #[arg(long = "evidence-namespace", value_name = "NAMESPACE")]
    pub evidence_namespaces: Vec<String>,
    /// The Nodes that may be marked, as a label selector in JSON
    #[arg(long, value_name = "SELECTOR", default_value = "{}", value_parser = super::selector)]
    pub markable_nodes: Selector,
    /// The largest share of those that is marked at one time
    #[arg(long, value_name = "PERCENT", default_value_t = 25)]
    #[arg(value_parser = clap::value_parser!(u8).range(0..=100))]
    pub max_marked_percent: u8,
    /// How long a hardware finding is remembered after it was last seen
    #[arg(long, value_name = "TIME", default_value = "7d")]
    #[arg(value_parser = |text: &str| Period::try_from(text.to_owned()))]
    pub forget_findings_after: Period,
}

impl Settings {
    pub(crate) fn believes(&self, namespace: &str) -> bool {
        self.evidence_namespaces.is_empty() || self.lists(namespace)
    }

    /// Whether the installer has said so, which it takes to change another namespace's findings.
    pub(crate) fn lists(&self, namespace: &str) -> bool {
        self.evidence_namespaces.iter().any(|name| name == "*" || name == namespace)
    }
}
