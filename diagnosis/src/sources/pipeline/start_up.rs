//! The first step can take minutes, as one stage after another connects and compiles, and would swamp a stage's
//! shares of time. Nothing says how many messages a step has, so the first eighth to quarter of them count as start-up.

use std::collections::VecDeque;

use ncclscope_protocol::observation::Usage;

/// Start-up is at most one of so many parts of the messages,
const PARTS: u64 = 4;
/// and stops growing at this many.
const ENOUGH_MESSAGES: u64 = 4096;

/// A rank's earlier totals, each with at least twice the messages of the one before.
#[derive(Clone, Default)]
pub(super) struct StartUp(VecDeque<Usage>);

impl StartUp {
    /// Takes a rank's latest totals, and subtracts start-up from their times.
    pub(super) fn leave_out_of(&mut self, usage: &mut Usage) {
        let (marks, now) = (&mut self.0, messages(usage));
        // An agent that has restarted counts anew.
        if marks.back().is_some_and(|last| messages(last) > now) {
            marks.clear();
        }
        if now > 0 && marks.back().map(messages).is_none_or(|last| last < ENOUGH_MESSAGES && last <= now / 2)
        {
            marks.push_back(usage.clone());
        }
        let is_early = |mark: &&Usage| messages(mark) <= now / PARTS;
        marks.drain(..marks.iter().take_while(is_early).count().saturating_sub(1));
        let Some(mark) = marks.front().filter(is_early) else { return };
        usage.elapsed_millis = usage.elapsed_millis.saturating_sub(mark.elapsed_millis);
        usage.in_nccl_millis = usage.in_nccl_millis.saturating_sub(mark.in_nccl_millis);
        for partner in &mut usage.partners {
            let before =
                mark.partners.iter().find(|it| it.peer == partner.peer).map_or(0, |it| it.awaited_millis);
            partner.awaited_millis = partner.awaited_millis.saturating_sub(before);
        }
    }
}

fn messages(usage: &Usage) -> u64 {
    usage.partners.iter().map(|partner| partner.messages).fold(0, u64::saturating_add)
}
