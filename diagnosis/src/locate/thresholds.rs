//! Every number that the locator decides by, with its unit and its reason.

use jiff::SignedDuration;

// Groups: a switch, a rail, the fabric.

/// Links. Any two slow links have the fabric in common, so two show nothing.
pub(super) const MIN_GROUP_LINKS: usize = 3;
/// Links. So many are not slow at once by chance, even if their rates disagree.
pub(super) const MIN_GROUP_LINKS_AT_ANY_RATE: usize = 6;
/// Share of the slow links. Below that many links, this share must run at about one rate.
pub(super) const MIN_AGREEING_SHARE: f64 = 0.75;
/// Share of the group's ports that must have a slow link. Links that idle behind slow ones say nothing, so it is
/// ports that are counted.
pub(super) const MIN_AFFECTED_PORTS_SHARE: f64 = 2.0 / 3.0;
/// Share of the slow links. If more meet in one port, that port is the likelier cause. Among three nodes, each has
/// two thirds of the links.
pub(super) const MAX_SHARE_IN_ONE_PORT: f64 = 0.7;
/// Healthy links for each slow one. A job's traffic is noisy, so a few fast readings do not clear a group.
pub(super) const MAX_HEALTHY_PER_SLOW: f64 = 0.25;

// Ports and nodes.

/// Share of a port's tested paths that must be slow. A slow NIC slows all of them, less a misreading or two.
pub(super) const MIN_SLOW_SHARE_IN_A_TEST: f64 = 0.75;
/// The same in a job's traffic, where a link with small chunks can pass for healthy behind a slow NIC.
pub(super) const MIN_SLOW_SHARE_IN_TRAFFIC: f64 = 2.0 / 3.0;
/// Ratio. Paths that one cause holds back run within this of one rate.
pub(super) const MAX_RATIO_OF_ALIKE_RATES: f64 = 1.3;
/// Time. As a port recovers, its links are seen to do so up to this far apart. One that stays slow for longer is
/// slow by itself.
pub(super) const MAX_RECOVERY_SPREAD: SignedDuration = SignedDuration::from_secs(8);

// Neighbours of a fault. Traffic to a slow place keeps a NIC busy, so its other paths read somewhat low.

/// Ratio of what a NIC carried in all to what one path did. Above it, the path shared the NIC.
pub(super) const MIN_RATIO_OF_A_SHARED_NIC: f64 = 1.25;
/// Share of the expected rate. A shared NIC that carries less than this has more than a busy neighbour.
pub(super) const MIN_SHARE_OF_A_NEIGHBOUR: f64 = 0.5;
/// Time. What a fault causes may be dated so much before the fault itself.
pub(super) const MAX_ONSET_SPREAD: SignedDuration = SignedDuration::from_secs(5);

// A GPU slot that is slow on many nodes.

/// Nodes. Two slow paths often have a slot in common.
pub(super) const MIN_SLOT_RECURRENCES: usize = 3;
/// Probability, over all slots, that slow paths would meet in one slot so often by chance.
pub(super) const MAX_CHANCE: f64 = 0.05;

// Links.

/// Ratio. Where both directions are about as slow, the same one is named in each round, unless the other is slower
/// by this much.
pub(super) const MIN_RATIO_TO_TURN_A_LINK: f64 = 1.1;
/// Findings. A dead switch can stall thousands of links.
pub(super) const MAX_STALLS: usize = 16;
