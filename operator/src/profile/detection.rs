//! When a profile wants a finding. The comments on these fields are what `kubectl explain` shows.

use ncclscope_diagnosis::Settings;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::period::Period;
use super::rate::Rate;
use super::selector::Selector;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Detection {
    /// When a link counts as slow.
    pub links: LinkDetection,
    /// When a rank counts as a straggler.
    stragglers: StragglerDetection,
    /// When a job counts as hung, or a link as stalled.
    stalls: StallDetection,
    /// Whether a job that has grown slower as a whole is reported.
    slowdowns: SlowdownDetection,
}

impl Detection {
    pub fn settings(&self) -> Settings {
        let Self { links, stragglers, stalls, slowdowns } = self;
        Settings {
            slow_for: links.slow_for.duration(),
            slow_below_percent: links.slow_below_percent,
            stragglers: stragglers.enabled,
            late_by_percent: stragglers.late_by_percent,
            late_for: stragglers.slow_for.duration(),
            stalls: stalls.enabled,
            stall_after: stalls.after.duration(),
            slowdowns: slowdowns.enabled,
            runs_to_completion: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LinkDetection {
    /// A link is slow below this share of the rate that it should have. From 1 to 99; defaults to 80.
    #[schemars(range(min = 1, max = 99))]
    slow_below_percent: u8,
    /// How long a link must stay slow before it is reported. From 1s to 1h; defaults to 10s.
    #[schemars(transform = Period::between("1s", "1h"))]
    slow_for: Period,
    /// The rates that nodes are built for; a node takes the first entry that selects it. Without one, a
    /// link is compared only with the job's other links and its own past, so a fabric that is slow
    /// everywhere from the start goes unnoticed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub expected: Vec<Expected>,
}

impl Default for LinkDetection {
    fn default() -> Self {
        Self { slow_below_percent: 80, slow_for: Period::seconds(10), expected: Vec::new() }
    }
}

/// The rate of some nodes' links.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Expected {
    /// The labels that a node must have. Defaults to every node. Any other selector needs the chart's
    /// nodes.readLabels: see the RatesApplied condition.
    #[serde(default)]
    pub node_selector: Selector,
    /// The nominal rate of each GPU's link, such as 400G, 400Gbps, 400 Gbit/s or 50GB/s.
    #[serde(rename = "ratePerGPU")]
    pub rate_per_gpu: Rate,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct StragglerDetection {
    /// Whether to report a rank that the others keep waiting for. Defaults to true.
    enabled: bool,
    /// A rank is late by this share of a training step or more. From 1 to 99; defaults to 5.
    #[schemars(range(min = 1, max = 99))]
    late_by_percent: u8,
    /// How long a rank must stay late before it is reported. From 1s to 1h; defaults to 10s.
    #[schemars(transform = Period::between("1s", "1h"))]
    slow_for: Period,
}

impl Default for StragglerDetection {
    fn default() -> Self {
        Self { enabled: true, late_by_percent: 5, slow_for: Period::seconds(10) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct StallDetection {
    /// Whether to report hangs, stalled links and crashes. Defaults to true.
    enabled: bool,
    /// How long nothing may move before it is reported. From 1s to 24h; defaults to 1m. A pause, such as for a
    /// checkpoint, may last ten times as long.
    #[schemars(transform = Period::between("1s", "24h"))]
    after: Period,
}

impl Default for StallDetection {
    fn default() -> Self {
        Self { enabled: true, after: Period::seconds(60) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct SlowdownDetection {
    /// Whether to report training steps that have grown by 15% or more, where no other finding explains it. Defaults to true.
    enabled: bool,
}

impl Default for SlowdownDetection {
    fn default() -> Self {
        Self { enabled: true }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;

    #[test]
    fn each_field_reaches_diagnosis_whose_defaults_are_ours() {
        assert_eq!(Detection::default().settings(), Settings::default());
        let detection = Detection::deserialize(json!({
            "links": {"slowBelowPercent": 70, "slowFor": "1s"},
            "stragglers": {"enabled": false, "lateByPercent": 20, "slowFor": "2s"},
            "stalls": {"after": "3s"},
            "slowdowns": {"enabled": false},
        }));
        let expected = Settings {
            slow_below_percent: 70,
            slow_for: Duration::from_secs(1),
            stragglers: false,
            late_by_percent: 20,
            late_for: Duration::from_secs(2),
            stalls: true,
            stall_after: Duration::from_secs(3),
            slowdowns: false,
            runs_to_completion: false,
        };
        assert_eq!(detection.unwrap().settings(), expected);
        assert!(!Detection::deserialize(json!({"stalls": {"enabled": false}})).unwrap().settings().stalls);
    }
}
