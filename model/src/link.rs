//! A job's links. A thousand ranks can have a million, so they are also counted, and folded into a map.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::Place;

const MAX_MAP_GROUPS: usize = 32;
/// Start-up leaves links that carried a few bytes once.
const MIN_BUSY_BYTES: u64 = 1 << 20;
/// And links that it alone used, which soon carry a negligible share.
const MAX_RATIO_TO_BUSIEST: u64 = 50;

/// One direction of traffic between two ranks on different nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    /// The sender.
    pub from: Place,
    /// The receiver.
    pub to: Place,
    /// Bytes sent so far.
    pub bytes: u64,
    /// The rate lately measured. `None` if the link is unmeasured, which is not the same as healthy.
    pub bits_per_second: Option<u64>,
    /// The rate of the last round that timed it, where `bits_per_second` is the median of several.
    #[serde(skip)]
    pub latest_bits_per_second: Option<u64>,
    /// Through the fastest chunk of each size, which is near what the path itself can do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fit_of_fastest: Option<Fit>,
    /// Through all chunks, with the time that they queued and shared the wire.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fit_of_all: Option<Fit>,
    /// Bytes and seconds of the fastest chunk of each size, where both ends timed the chunks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fastest_by_size: Vec<(u32, f64)>,
}

/// A straight line through chunks' times against their sizes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fit {
    /// The time of an empty chunk. `None` where the two ends' clocks are too uncertain to tell it.
    pub latency_seconds: Option<f64>,
    /// By the line's slope.
    pub bits_per_second: u64,
}

impl Link {
    /// Of links given by their bytes and whether they have a rate: how many matter and have none, and how many matter.
    pub fn count_untimed(links: impl Iterator<Item = (u64, bool)> + Clone) -> (usize, usize) {
        let busiest = links.clone().map(|(bytes, _)| bytes).max().unwrap_or(0);
        let busy = links.filter(|&(bytes, _)| bytes >= MIN_BUSY_BYTES.max(busiest / MAX_RATIO_TO_BUSIEST));
        busy.fold((0, 0), |(untimed, all), (_, is_timed)| (untimed + usize::from(!is_timed), all + 1))
    }
}

/// The links that a job was seen to use.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Links {
    /// By sender and receiver, or the slowest first after [`Self::keep_slowest`].
    pub listed: Vec<Link>,
    /// How many have a rate, listed or not.
    pub measured: usize,
    /// How many have none.
    pub unmeasured: usize,
    /// All of them, between groups of nodes.
    pub map: LinkMap,
}

/// Traffic between up to 32 groups of nodes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LinkMap {
    /// Their names.
    pub groups: Vec<String>,
    /// By the index of the sender's group and of the receiver's.
    #[serde(with = "serde_with::As::<Vec<(serde_with::Same, serde_with::Same)>>")]
    pub cells: BTreeMap<(usize, usize), MapCell>,
}

/// The links from one group of nodes to another.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MapCell {
    /// What they have carried together.
    pub bytes: f64,
    /// The rate of the slowest that is measured.
    pub min_bits_per_second: Option<u64>,
}

impl Links {
    /// Takes all of a job's links.
    pub fn new(listed: Vec<Link>) -> Self {
        let (groups, group_of) = group_nodes(&listed);
        let mut cells = BTreeMap::<_, MapCell>::new();
        for Link { from, to, bytes, bits_per_second, .. } in &listed {
            let cell = cells.entry((group_of[&*from.node], group_of[&*to.node])).or_default();
            cell.bytes += *bytes as f64;
            cell.min_bits_per_second = cell.min_bits_per_second.into_iter().chain(*bits_per_second).min();
        }
        let measured = listed.iter().filter(|link| link.bits_per_second.is_some()).count();
        Self { measured, unmeasured: listed.len() - measured, map: LinkMap { groups, cells }, listed }
    }

    /// The slowest first, and the unmeasured last.
    pub fn slowest(&self, count: usize) -> Vec<&Link> {
        let mut links = Vec::from_iter(&self.listed);
        links.sort_by_key(|link| link.bits_per_second.unwrap_or(u64::MAX));
        links.truncate(count);
        links
    }

    /// Each with the rate of the last round that timed it.
    pub fn unsmoothed(&self) -> Vec<Link> {
        self.listed
            .iter()
            .map(|link| Link { bits_per_second: link.latest_bits_per_second, ..link.clone() })
            .collect()
    }

    /// Makes it small, whatever the job's size.
    pub fn keep_slowest(&mut self, count: usize) {
        self.listed = self.slowest(count).into_iter().cloned().collect();
    }
}

/// The groups' names, and each node's group. Nodes with names alike tend to share a rack.
fn group_nodes(links: &[Link]) -> (Vec<String>, HashMap<&str, usize>) {
    let mut group_of: HashMap<_, _> =
        links.iter().flat_map(|link| [(&*link.from.node, 0), (&*link.to.node, 0)]).collect();
    let mut nodes: Vec<_> = group_of.keys().copied().collect();
    nodes.sort_by_cached_key(|&node| (as_people_sort(node), node));
    let groups =
        nodes.chunks(nodes.len().div_ceil(MAX_MAP_GROUPS).max(1)).enumerate().map(|(index, group)| {
            group_of.extend(group.iter().map(|&node| (node, index)));
            match group {
                [first, .., last] => format!("{first}…{last}"),
                _ => group.concat(),
            }
        });
    (groups.collect(), group_of)
}

/// Puts `gpu-9` before `gpu-10`.
fn as_people_sort(name: &str) -> Vec<(usize, &[u8])> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { 0 }, run)).collect()
}
