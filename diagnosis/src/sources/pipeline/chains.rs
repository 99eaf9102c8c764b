//! A pipeline is a chain of ranks, each of which hands its results to the next before it hears from it.
//!
//! Other point-to-point traffic has another shape. Ranks that swap halos send and receive at once, ring
//! attention goes round in one direction, and a gather is a star.

use std::collections::BTreeMap;

use itertools::Itertools;
use ncclscope_protocol::observation::Contact;

use super::{Work, Works};

/// Fewer are a checkpoint or a start-up.
const MIN_MESSAGES: u64 = 4;
/// A handover with this many times fewer bytes than a rank's heaviest is bookkeeping, such as sampled tokens.
const LIGHT: u64 = 20;

/// What one rank has exchanged with another, over all communicators.
#[derive(Clone, Copy, Default)]
struct PeerTraffic {
    messages: u64,
    sent: u64,
    received: u64,
    sent_first: bool,
    received_first: bool,
    began_it_all: bool,
}

impl PeerTraffic {
    fn bytes(&self) -> u64 {
        self.sent.saturating_add(self.received)
    }

    /// Gradients come back.
    fn is_two_way(&self) -> bool {
        self.sent.min(self.received) > self.bytes() / LIGHT
    }
}

/// The longest chains, each from its first stage to its last, by their first ranks.
pub(super) fn find(works: &Works) -> Vec<Vec<u32>> {
    let handovers: BTreeMap<_, _> = works.iter().map(|(&number, work)| (number, handovers(work))).collect();
    let sole = |number: u32, fits: fn(&PeerTraffic) -> bool| {
        let fitting = handovers.get(&number)?.iter().filter(|(_, tie)| fits(tie));
        fitting.exactly_one().ok().map(|(&peer, &tie)| (peer, tie))
    };
    let next = |number: u32| {
        let (peer, tie) = sole(number, |tie| tie.sent_first)?;
        (sole(peer, |tie| tie.received_first)?.0 == number).then_some((peer, tie))
    };
    let chain_from = |&first: &u32| {
        let (_, tie) = next(first)?;
        // With interleaved stages the last rank hands back to the first, which is the one that began.
        let is_first = handovers[&first].values().all(|tie| !tie.received_first)
            || (tie.began_it_all && tie.is_two_way());
        let onward = |&number: &u32| next(number).map(|(peer, _)| peer).filter(|&peer| peer != first);
        is_first.then(|| std::iter::successors(Some(first), onward).collect::<Vec<_>>())
    };
    let mut chains = works.keys().filter_map(chain_from).max_set_by_key(Vec::len);
    // A ring in which several ranks began has no first stage.
    let seats = chains.iter().flatten().copied().counts();
    chains.retain(|chain| chain.iter().all(|number| seats[number] == 1));
    chains
}

/// The ties in which one end sent before the other did.
fn handovers(work: &Work) -> BTreeMap<u32, PeerTraffic> {
    let mut ties = BTreeMap::<u32, PeerTraffic>::new();
    for &(number, partner) in &work.partners {
        // The agent lists first the communicator that was used first.
        let tie = ties.entry(number).or_insert(PeerTraffic {
            sent_first: matches!(partner.first_contact, Contact::Sent | Contact::SentBeforeAll),
            received_first: partner.first_contact == Contact::Received,
            began_it_all: partner.first_contact == Contact::SentBeforeAll,
            ..PeerTraffic::default()
        });
        tie.messages = tie.messages.saturating_add(partner.messages);
        tie.sent = tie.sent.saturating_add(partner.sent);
        tie.received = tie.received.saturating_add(partner.received);
    }
    ties.retain(|_, tie| tie.messages >= MIN_MESSAGES && (tie.sent_first || tie.received_first));
    if ties.values().any(PeerTraffic::is_two_way) {
        ties.retain(|_, tie| tie.is_two_way());
    }
    let heaviest = ties.values().map(PeerTraffic::bytes).max().unwrap_or(0);
    ties.retain(|_, tie| tie.bytes() >= heaviest / LIGHT);
    ties
}
