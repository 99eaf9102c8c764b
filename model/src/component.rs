//! The things that can be at fault, and what contains and connects what.
//!
//! ```text
//! job ─ node ─┬─ rank
//!             ├─ GPU
//!             └─ NIC ── link ── NIC        a group (a switch, a rail, the fabric) holds NICs of many nodes
//! ```

use std::collections::HashMap;

use crate::Place;

/// The group that holds every port.
pub const FABRIC: &str = "the whole fabric";

/// It is named by what the hardware is called, so it is the same in every job, and after a restart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs, reason = "the variants say what their fields are")]
pub enum Component {
    /// The job as a whole.
    Job,
    /// What many ports share, such as `switch=leaf-7` or `rail mlx5_2`.
    Group(String),
    /// A machine.
    Node(String),
    /// A process, by its number in the job.
    Rank { node: String, number: u32 },
    /// A GPU. As a port, it stands for the NIC that it sends through.
    Gpu { node: String, bus_id: String },
    /// RDMA devices that NCCL uses as one.
    Nic { node: String, devices: Vec<String> },
    /// The cables between two ports, in both directions. The ends are in order of their nodes.
    Link(Box<[Component; 2]>),
}

impl Component {
    /// Where a place's traffic enters the network, as exactly as the place tells it.
    pub fn port(place: &Place) -> Self {
        if place.nics.is_empty() {
            Self::gpu(place).unwrap_or_else(|| Self::rank(place))
        } else {
            Self::Nic { node: place.node.clone(), devices: place.nics.clone() }
        }
    }

    /// A place's GPU. CUDA and NVML spell one bus id as `0000:9d:00.0` and `00000000:9D:00.0`.
    pub fn gpu(place: &Place) -> Option<Self> {
        let bus_id = place.gpu.as_ref()?.trim_start_matches('0').to_lowercase();
        Some(Self::Gpu { node: place.node.clone(), bus_id })
    }

    /// A place's rank, or else its node.
    pub fn rank(place: &Place) -> Self {
        let node = place.node.clone();
        match place.rank {
            Some(number) => Self::Rank { node, number },
            None => Self::Node(node),
        }
    }

    /// What connects two ports.
    pub fn link(a: Self, b: Self) -> Self {
        Self::Link(Box::new(if a.node() <= b.node() { [a, b] } else { [b, a] }))
    }

    /// The one node that it is, or is in.
    pub fn node(&self) -> Option<&str> {
        match self {
            Self::Node(node) | Self::Rank { node, .. } | Self::Gpu { node, .. } | Self::Nic { node, .. } => {
                Some(node)
            }
            Self::Job | Self::Group(_) | Self::Link(_) => None,
        }
    }

    /// Whether `other` is this, or a part of it. For a group's ports, ask the [`Topology`].
    pub fn contains(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Job, _) => true,
            (Self::Node(node), _) => other.node() == Some(node),
            (Self::Link(ours), Self::Link(theirs)) => {
                ours[0].overlaps(&theirs[0]) && ours[1].overlaps(&theirs[1])
            }
            _ => self == other,
        }
    }

    /// Whether the two could be one thing, named more or less exactly.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.contains(other) || other.contains(self)
    }
}

/// Which groups hold which ports.
#[derive(Clone, Debug, Default)]
pub struct Topology(HashMap<String, Vec<String>>);

impl Topology {
    /// Says what a node shares with others, such as `switch=leaf-7`.
    pub fn describe(&mut self, node: &str, groups: Vec<String>) {
        self.0.insert(node.into(), groups);
    }

    /// The names of a port's groups: its node's, its rail and the fabric.
    pub fn groups(&self, port: &Place) -> impl Iterator<Item = String> {
        let rail = (!port.nics.is_empty()).then(|| format!("rail {}", port.nics.join("+")));
        self.0.get(&port.node).into_iter().flatten().cloned().chain(rail).chain([FABRIC.into()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpu(node: &str, bus_id: &str) -> Component {
        Component::port(&Place { node: node.into(), gpu: Some(bus_id.into()), ..Place::default() })
    }

    #[test]
    fn a_gpu_is_the_same_however_its_bus_id_is_spelled() {
        assert_eq!(gpu("a", "0000:9d:00.0"), gpu("a", "00000000:9D:00.0"));
    }

    #[test]
    fn a_link_is_the_same_in_both_directions_and_overlaps_that_between_its_nodes() {
        let (link, node) =
            (Component::link(gpu("b", "1"), gpu("a", "2")), |name: &str| Component::Node(name.into()));
        assert_eq!(link, Component::link(gpu("a", "2"), gpu("b", "1")));
        assert!(link.overlaps(&Component::link(node("a"), node("b"))));
        assert!(!link.overlaps(&Component::link(gpu("a", "2"), gpu("b", "2"))) && !link.overlaps(&node("a")));
    }
}
