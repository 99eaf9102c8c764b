//! What a job's series need remembered from one round to the next.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use ncclscope_model::{Finding, FindingKind};

use super::findings::{MOST_FINDINGS, place};

/// A message holds figures that change in every round, and each new one makes a new series.
const MESSAGE_STANDS_FOR: SignedDuration = SignedDuration::from_mins(5);

/// A job's time, what it has lost of it, and its findings' words.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub(super) gpu_seconds: f64,
    pub(super) lost_gpu_seconds: f64,
    counted_until: Option<Timestamp>,
    /// No moment before this is counted as lost, or not again.
    lost_until: Option<Timestamp>,
    messages: Vec<Arc<Message>>,
}

#[derive(Debug)]
struct Message {
    id: String,
    about: (FindingKind, String, bool),
    text: String,
    written_at: Timestamp,
}

impl Tally {
    /// Takes a round's conclusions. `cost` gives the share of its time, from 0 to 1, that an open finding costs the job.
    pub fn count(
        &mut self,
        now: Timestamp,
        ranks: usize,
        findings: &[Finding],
        cost: impl Fn(&Finding) -> f64,
    ) {
        let gpu_seconds = |since: Timestamp| ranks as f64 * now.duration_since(since).as_secs_f64().max(0.0);
        self.gpu_seconds += gpu_seconds(self.counted_until.replace(now).unwrap_or(now));

        // A fault costs time before it is found. Faults at one time slow the same steps, so the worst one counts.
        let lost_until = *self.lost_until.get_or_insert(now);
        let open = findings.iter().filter(|finding| finding.is_open());
        let losses = open.map(|it| cost(it).clamp(0.0, 1.0) * gpu_seconds(it.since.max(lost_until)));
        let lost = losses.fold(0.0, f64::max);
        if lost > 0.0 {
            self.lost_gpu_seconds = (self.lost_gpu_seconds + lost).min(self.gpu_seconds);
            self.lost_until = Some(now);
        }
        self.messages = findings.iter().take(MOST_FINDINGS).map(|it| self.renew(now, it)).collect();
    }

    fn renew(&self, now: Timestamp, finding: &Finding) -> Arc<Message> {
        let about = (finding.kind, place(finding), finding.is_open());
        let stands =
            |it: &&Arc<Message>| it.about == about && now.duration_since(it.written_at) < MESSAGE_STANDS_FOR;
        self.find(finding).filter(stands).cloned().unwrap_or_else(|| {
            Arc::new(Message {
                id: finding.id.clone(),
                about,
                text: finding.message.clone(),
                written_at: now,
            })
        })
    }

    fn find(&self, finding: &Finding) -> Option<&Arc<Message>> {
        self.messages.iter().find(|message| message.id == finding.id)
    }

    pub(super) fn message_of<'a>(&'a self, finding: &'a Finding) -> &'a str {
        self.find(finding).map_or(&finding.message, |message| &message.text)
    }
}
