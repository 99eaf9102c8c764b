//! What takes a pass over all of a job's links, and changes slowly.

use std::collections::BTreeMap;

use ncclscope_model::CoverageGap;
use rustc_hash::FxHashMap;

use super::link::Link;
use super::notes;
use super::reference::References;
use crate::agents::AgentId;
use crate::roster::Ports;

#[derive(Default)]
pub(super) struct Summary {
    pub(super) references: References,
    /// Of the links that have a rate.
    pub(super) are_all_sender_timed: bool,
    /// Whom each agent's ranks send to.
    pub(super) receivers: FxHashMap<AgentId, Vec<AgentId>>,
    pub(super) gap: Option<CoverageGap>,
}

impl Summary {
    pub(super) fn of(links: &BTreeMap<Ports, Box<Link>>, is_sender_timed: impl Fn(&Link) -> bool) -> Self {
        let links = links.values().map(Box::as_ref);
        let mut receivers = FxHashMap::<_, Vec<_>>::default();
        for Link { ends: (sender, receiver), .. } in links.clone() {
            let its = receivers.entry(sender.agent).or_default();
            if its.last() != Some(&receiver.agent) {
                its.push(receiver.agent);
            }
        }
        let has_rate = |link: &Link| link.rates.last().is_some();
        let mut timed = links.clone().filter(|link| has_rate(link)).peekable();
        Self {
            references: References::of(links.clone()),
            are_all_sender_timed: timed.peek().is_some() && timed.all(is_sender_timed),
            receivers,
            gap: (links.clone().any(Link::is_unclear).then(notes::held_up))
                .or_else(|| notes::unmeasured(links.map(|link| (link.bytes, has_rate(link))))),
        }
    }
}
