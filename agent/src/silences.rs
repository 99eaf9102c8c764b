//! The silences of a pod's connections, and the times for which its processes were kept from running.
//!
//! Most silences are the job computing, so only a collector that has asked gets them all.

use ncclscope_journal as journal;
use ncclscope_protocol::observation::{LocalRank, Reply, Request};
use ncclscope_protocol::silence::{HoldUp, MIN_STALL, Silence};

use crate::MILLISECOND;
use crate::rank::connection;
use crate::rounds::{Now, Recent};

/// Shorter ones cannot hide a stall, even where a rank's sends are seen to end a little late.
pub const MIN_SILENCE: i64 = 100 * MILLISECOND;
const MIN_HOLD_UP: i64 = MIN_STALL / 4;
const MAX_UNASKED: usize = 4;
/// Sends that leave as one group end within this of each other.
const GROUP_ENDS_WITHIN: i64 = 50 * MILLISECOND;

#[derive(Default)]
pub(crate) struct Silences {
    silences: Recent<Silence, 8192>,
    hold_ups: Recent<HoldUp, 256>,
}

impl Silences {
    pub(crate) fn add(&mut self, now: Now, carrier: LocalRank, silence: journal::Silence) {
        let journal::Silence { connection: end, ordinal, from, began, until, was_held } = silence;
        let (connection, sends) = (connection(end), end.route.sends);
        let silence = Silence { carrier, connection, sends, ordinal, from, began, until, was_held };
        if sends || silence.could_be_a_stall() {
            self.silences.push(now, silence);
        }
    }

    /// The process of these ranks was held up for so long, between `from` and now.
    pub(crate) fn add_hold_up(
        &mut self,
        now: Now,
        ranks: impl Iterator<Item = LocalRank>,
        from: i64,
        nanos: u64,
    ) {
        if nanos >= MIN_HOLD_UP as u64 {
            let millis = u32::try_from(nanos / MILLISECOND as u64).unwrap_or(u32::MAX);
            let (from, until) = (from.min(now.nanos), now.nanos);
            ranks.for_each(|rank| self.hold_ups.push(now, HoldUp { rank, from, until, millis }));
        }
    }

    pub(crate) fn expire(&mut self, now: Now) {
        self.silences.expire(now);
        self.hold_ups.expire(now);
    }

    /// `after` is the last round that the collector has had the rest of.
    pub(crate) fn report(&self, request: &Request, after: u64, reply: &mut Reply) {
        let asked =
            request.silences_after.map(|it| it.round * u64::from(it.instance == reply.cursor.instance));
        let is_wanted = |it: &Silence| asked.is_some() || it.sends;
        let mut silences =
            Vec::from_iter(self.silences.after(asked.unwrap_or(after)).copied().filter(is_wanted));
        start_groups_together(&mut silences);
        if asked.is_none() {
            silences = silences.into_iter().filter(Silence::could_be_a_stall).take(MAX_UNASKED).collect();
        }
        let hold_ups = Vec::from_iter(self.hold_ups.after(after).copied());
        reply.hold_ups = (asked.is_some() || !hold_ups.is_empty()).then_some(hold_ups);
        reply.silences = silences;
    }
}

/// Under PXN a node's sends to one peer are taken one by one, and leave when the last has been.
fn start_groups_together(silences: &mut [Silence]) {
    let group = |it: &Silence| {
        let is_grouped = it.sends && it.connection.point_to_point;
        is_grouped.then_some((it.carrier, it.connection.receiver(), it.connection.channel))
    };
    silences.sort_by_key(|it| (group(it), it.until));
    let are_grouped = |a: &Silence, b: &Silence| {
        group(a).is_some() && group(a) == group(b) && b.until - a.until < GROUP_ENDS_WITHIN
    };
    for members in silences.chunk_by_mut(are_grouped) {
        let Some(&Silence { began, .. }) = members.iter().max_by_key(|it| it.began) else { continue };
        // The group was held only from when the last of them was.
        let held_from =
            members.iter().try_fold(i64::MIN, |last, it| it.was_held.then_some(it.from.max(last)));
        for member in members {
            *member = Silence {
                began,
                from: held_from.unwrap_or(member.from),
                was_held: held_from.is_some(),
                ..*member
            };
        }
    }
}
