//! Running totals of whom a rank works with: what pipeline stages and parallel groups are inferred from.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ncclscope_protocol::Function;
use ncclscope_protocol::observation::{self, CommId, Contact, Group, LocalRank, Member, Partner};

use super::open::PeerBytes;
use crate::rounds::Now;
use crate::{MILLISECOND, SECOND};

/// Smaller ones are shapes, losses and handshakes.
const MIN_BYTES: u64 = 4096;
const MAX_KEPT: usize = 64;
const MAX_PARTNERS: usize = 6;
const MAX_GROUPS: usize = 4;
/// Less than a destroyed communicator is remembered for, so the last word on a job is a whole one.
const NEWS_FOR: i64 = 4 * SECOND;

#[derive(Default)]
pub(super) struct UsageCounter {
    /// In the order of first contact, with the time spent waiting to receive from each.
    partners: Vec<(Partner, i64)>,
    groups: BTreeMap<CommId, Group>,
    /// These count from the first message.
    elapsed: i64,
    in_nccl: i64,
    busy_until: Option<i64>,
    receiving_until: i64,
    changed_at: i64,
}

impl UsageCounter {
    pub(super) fn add_collective(&mut self, now: Now, communicator: CommId, function: Function, bytes: u64) {
        use Function::{AllGather, AllReduce, ReduceScatter};
        let has_room = self.groups.len() < MAX_KEPT || self.groups.contains_key(&communicator);
        if matches!(function, AllReduce | AllGather | ReduceScatter) && bytes >= MIN_BYTES && has_room {
            let empty = Group { communicator, operations: 0, bytes: 0, scattered_bytes: 0 };
            let group = self.groups.entry(communicator).or_insert(empty);
            group.operations += 1;
            group.bytes = group.bytes.saturating_add(bytes);
            if function == ReduceScatter {
                group.scattered_bytes = group.scattered_bytes.saturating_add(bytes);
            }
            self.changed_at = now.nanos;
        }
    }

    /// The sends and receives of one launch, and when the rank was in it.
    pub(super) fn add_exchanges(
        &mut self,
        now: Now,
        communicator: CommId,
        exchanges: &[PeerBytes],
        span: Option<(i64, i64)>,
    ) {
        let is_source = self.partners.is_empty() && exchanges.iter().all(|it| it.received < MIN_BYTES);
        for &PeerBytes { peer, sent, received } in exchanges {
            let peer = Member { communicator, rank: peer };
            let first_contact = match (sent >= MIN_BYTES, received >= MIN_BYTES) {
                (false, false) => continue,
                (true, false) if is_source => Contact::SentBeforeAll,
                (true, false) => Contact::Sent,
                (false, true) => Contact::Received,
                (true, true) => Contact::Swapped,
            };
            let index = self.partners.iter().take_while(|(partner, _)| partner.peer != peer).count();
            if index == self.partners.len() && index < MAX_KEPT {
                let new =
                    Partner { peer, first_contact, messages: 0, sent: 0, received: 0, awaited_millis: 0 };
                self.partners.push((new, 0));
            }
            let Some((partner, awaited)) = self.partners.get_mut(index) else { continue };
            partner.messages += u64::from(sent >= MIN_BYTES) + u64::from(received >= MIN_BYTES);
            partner.sent = partner.sent.saturating_add(sent);
            partner.received = partner.received.saturating_add(received);
            if let Some(span) = span.filter(|_| received >= MIN_BYTES) {
                *awaited += extend(&mut self.receiving_until, span);
            }
            self.changed_at = now.nanos;
        }
    }

    /// Any operation, after it was added.
    pub(super) fn add_span(&mut self, (began, ended): (i64, i64)) {
        if !self.partners.is_empty() {
            let busy_until = self.busy_until.get_or_insert(began);
            self.elapsed += (ended - *busy_until).max(0);
            self.in_nccl += extend(busy_until, (began, ended));
        }
    }

    pub(super) fn forget(&mut self, communicator: CommId) {
        self.groups.remove(&communicator);
        self.partners.retain(|(partner, _)| partner.peer.communicator != communicator);
    }

    pub(super) fn report(&self, rank: LocalRank, now: Now) -> Option<observation::Usage> {
        if now.age_of(self.changed_at) > NEWS_FOR || (self.partners.is_empty() && self.groups.is_empty()) {
            return None;
        }
        let millis = |nanos: i64| (nanos / MILLISECOND) as u64;
        let with_time =
            |&(partner, awaited): &(Partner, i64)| Partner { awaited_millis: millis(awaited), ..partner };
        let mut partners: Vec<_> = self.partners.iter().map(with_time).enumerate().collect();
        partners.sort_by_key(|(_, partner)| Reverse(partner.sent.saturating_add(partner.received)));
        partners.truncate(MAX_PARTNERS);
        partners.sort_by_key(|&(order, _)| order);
        let partners = partners.into_iter().map(|(_, partner)| partner).collect();
        let mut groups: Vec<_> = self.groups.values().copied().collect();
        groups.sort_by_key(|group| Reverse(group.bytes));
        groups.truncate(MAX_GROUPS);
        let (elapsed_millis, in_nccl_millis) = (millis(self.elapsed), millis(self.in_nccl));
        Some(observation::Usage { rank, elapsed_millis, in_nccl_millis, partners, groups })
    }
}

/// Returns how much of the span was not yet covered. Operations on different streams overlap.
fn extend(covered_until: &mut i64, (began, ended): (i64, i64)) -> i64 {
    let added = (ended - began.max(*covered_until)).max(0);
    *covered_until = ended.max(*covered_until);
    added
}
