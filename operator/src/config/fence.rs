//! Which suspect nodes are probed, and what is done to those that fail.

use serde_json::{Map, Value};

use crate::profile::{Mode, Period, Selector};

/// The installer's settings, which no tenant can change.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "fencing")]
pub(crate) struct Settings {
    /// Whether to probe a suspect node once it is free
    #[arg(long = "confirm", value_name = "MODE", default_value = "Off", ignore_case = true)]
    pub confirm_mode: Mode,
    /// Where those probes run. Whoever can write there can have a node fenced
    #[arg(long, value_name = "NAMESPACE", default_value = "ncclscope-probes")]
    pub confirm_namespace: String,
    /// Their spec without targets and partners, in JSON
    #[arg(long, value_name = "SPEC", default_value = "{}")]
    #[arg(value_parser = |text: &str| serde_json::from_str::<Map<String, Value>>(text))]
    pub confirm_probe: Map<String, Value>,
    /// The Nodes that may be probed, serve as partners and be fenced, as a label selector in JSON
    #[arg(long, value_name = "SELECTOR", default_value = "{}", value_parser = super::selector)]
    pub confirm_nodes: Selector,
    /// The time between two probes of one node
    #[arg(long, value_name = "TIME", default_value = "30m")]
    #[arg(value_parser = |text: &str| Period::try_from(text.to_owned()))]
    pub confirm_interval: Period,
    /// Whether a Node that fails its probe gets the condition NcclHardwareFault
    #[arg(long = "fence", value_name = "MODE", default_value = "Off", ignore_case = true)]
    pub fence_mode: Mode,
    /// Also give it the taint ncclscope.dev/fenced
    #[arg(long)]
    pub fence_taint: bool,
    /// No node is fenced while a larger share of them looks bad
    #[arg(long, value_name = "PERCENT", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u8).range(0..=100))]
    pub max_unhealthy_percent: u8,
}

impl Settings {
    /// No bolder than the switch for the whole fleet.
    pub(crate) fn within(&self, fleet: Mode) -> Self {
        let confirm_mode = self.confirm_mode.max(fleet);
        Self { confirm_mode, fence_mode: self.fence_mode.max(confirm_mode), ..self.clone() }
    }
}
