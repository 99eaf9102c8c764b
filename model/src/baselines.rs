//! What a job's links were seen to carry, for the diagnosis that takes over after a restart. Without it,
//! links that have slowed down since would set their own standard.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Place;

/// The format that this release writes. One that it does not know is passed over.
const VERSION: u32 = 1;
const MAX_LINKS: usize = 128;

/// The rates that a job's links have reached. It is small, and changes seldom.
#[derive(Clone, Debug, PartialEq, Eq, educe::Educe, Serialize, Deserialize)]
#[educe(Default)]
#[serde(default, rename_all = "camelCase")]
pub struct Baselines {
    #[educe(Default = VERSION)]
    version: u32,
    /// Bits a second, by the link's name.
    links: BTreeMap<String, u64>,
    /// The least of the links that there was no room for.
    #[serde(skip_serializing_if = "Option::is_none")]
    others: Option<u64>,
}

impl Baselines {
    /// The slowest are named, so that what stands for the rest is near the truth.
    pub fn of<'a>(links: impl Iterator<Item = (&'a Place, &'a Place, f64)>) -> Self {
        let mut links: Vec<_> = links.map(|(from, to, rate)| (coarse(rate), from, to)).collect();
        links.sort_unstable();
        let named = links.iter().take(MAX_LINKS).map(|&(rate, from, to)| (name(from, to), rate));
        Self { links: named.collect(), others: links.get(MAX_LINKS).map(|link| link.0), ..Self::default() }
    }

    /// Whether no link was timed.
    pub fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    /// What a link had reached, in bits a second.
    pub fn rate(&self, from: &Place, to: &Place) -> Option<f64> {
        let rate = self.links.get(&name(from, to)).copied().or(self.others);
        rate.filter(|_| self.version == VERSION).map(|rate| rate as f64)
    }
}

/// It is stored, so its spelling cannot change.
fn name(from: &Place, to: &Place) -> String {
    format!("{} > {}", from.port_name(), to.port_name())
}

/// Down to the next of a scale that rises by a twentieth.
fn coarse(rate: f64) -> u64 {
    const RATIO: f64 = 1.05;
    crate::words::rounded(RATIO.powf(rate.max(1.0).log(RATIO).floor()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(node: usize) -> Place {
        Place { node: format!("node{node}"), ..Place::default() }
    }

    #[test]
    fn a_large_job_keeps_its_slowest_links_and_a_floor_for_the_rest() {
        let places: Vec<_> = (0..5000).map(place).collect();
        let rate = |node: usize| if node == 4000 { 2e11 } else { 3.9e11 + node as f64 * 1e6 };
        let baselines = Baselines::of((1..5000).map(|node| (&places[node], &places[0], rate(node))));
        assert_eq!(baselines.links.len(), MAX_LINKS);
        for node in [1, 4000, 4999] {
            let share = baselines.rate(&places[node], &places[0]).unwrap() / rate(node);
            assert!((0.94..=1.0).contains(&share), "node{node}: {share}");
        }
    }

    #[test]
    fn version_1_is_read_and_a_later_one_is_passed_over() {
        let rate = |version: u32| {
            let stored = format!(r#"{{"version": {version}, "links": {{"node0 > node1": 1900000000}}}}"#);
            serde_json::from_str::<Baselines>(&stored).unwrap().rate(&place(0), &place(1))
        };
        assert_eq!([rate(1), rate(2)], [Some(1.9e9), None]);
    }
}
