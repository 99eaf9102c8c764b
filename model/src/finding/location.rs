//! Where a fault is.

use std::fmt;

use crate::words::clip;
use crate::{Component, FindingKind, Place};

/// Room for any Node label and its value. A rail is named by the agent, and could be longer.
const MAX_SHARED_BYTES: usize = 384;
const MAX_DEVICE_NAME_BYTES: usize = 64;
const MAX_NICS: usize = 8;

/// Where a fault is, as exactly as is known.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "`from` sends, and `to` receives")]
pub enum Location {
    /// Somewhere in the job. That is better than a guess.
    Job,
    /// A rank, a NIC or a node.
    At(Place),
    /// One direction of a link.
    Link { from: Place, to: Place },
    /// What several slow links have in common, such as a switch, and the worst of those links.
    Shared { name: String, from: Place, to: Place },
}

impl Location {
    /// From the separate fields that reports and metrics hold.
    pub fn of_fields(
        shared: Option<String>,
        from: Option<Place>,
        to: Option<Place>,
        at: Option<Place>,
    ) -> Self {
        match (shared, from.zip(to), at) {
            (Some(name), ends, _) => {
                let (from, to) = ends.unwrap_or_default();
                Self::Shared { name, from, to }
            }
            (_, Some((from, to)), _) => Self::Link { from, to },
            (.., at) => at.map_or(Self::Job, Self::At),
        }
    }

    /// What a finding of this kind here blames.
    pub fn component(&self, kind: FindingKind) -> Component {
        match self {
            Self::Job => Component::Job,
            Self::At(place) if kind.blames_network() => Component::port(place),
            Self::At(place) => Component::rank(place),
            Self::Link { from, to } => Component::link(Component::port(from), Component::port(to)),
            Self::Shared { name, .. } => Component::Group(name.clone()),
        }
    }

    /// The one place that it is.
    pub fn at(&self) -> Option<&Place> {
        if let Self::At(place) = self { Some(place) } else { None }
    }

    /// The sender and the receiver of its link.
    pub fn ends(&self) -> Option<(&Place, &Place)> {
        match self {
            Self::Link { from, to } | Self::Shared { from, to, .. } => Some((from, to)),
            Self::Job | Self::At(_) => None,
        }
    }

    /// The name of what is shared.
    pub fn shared(&self) -> Option<&str> {
        if let Self::Shared { name, .. } = self { Some(name) } else { None }
    }

    /// Every place that it names.
    pub fn places(&self) -> impl Iterator<Item = &Place> + Clone {
        self.ends().into_iter().flat_map(<[_; 2]>::from).chain(self.at())
    }

    /// Agents name devices and rails, and long names could make a status too large to store.
    pub(super) fn shorten(&mut self) {
        let places = match self {
            Self::Job => Vec::new(),
            Self::At(place) => vec![place],
            Self::Link { from, to } => vec![from, to],
            Self::Shared { name, from, to } => {
                *name = clip(name, MAX_SHARED_BYTES).into();
                vec![from, to]
            }
        };
        for Place { nics, gpu, gpu_uuid, .. } in places {
            nics.truncate(MAX_NICS);
            for name in nics.iter_mut().chain(gpu).chain(gpu_uuid) {
                *name = clip(name, MAX_DEVICE_NAME_BYTES).into();
            }
        }
    }
}

/// Such as `node3→node0`, `node6` or `switch=leaf-7`. It is empty for the job as a whole.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Job => Ok(()),
            Self::At(place) => f.write_str(&place.node),
            Self::Link { from, to } => write!(f, "{}→{}", from.node, to.node),
            Self::Shared { name, .. } => f.write_str(clip(name, MAX_SHARED_BYTES)),
        }
    }
}
