//! A finding's message holds figures that change in every round, and each new one makes a new series. So a
//! message is kept for a while.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use ncclscope_model::{Finding, FindingKind};

use super::findings::MAX_FINDINGS;

const KEPT_FOR: SignedDuration = SignedDuration::from_mins(5);

/// The messages that a job's series show.
#[derive(Clone, Debug, Default)]
pub struct Messages(Vec<Arc<Message>>);

#[derive(Debug)]
struct Message {
    id: String,
    about: (FindingKind, String, bool),
    text: String,
    written_at: Timestamp,
}

impl Messages {
    /// Takes a round's findings.
    pub fn update(&mut self, now: Timestamp, findings: &[Finding]) {
        let renew = |finding: &Finding| {
            let about = (finding.kind, finding.location.to_string(), finding.is_open());
            let is_kept =
                |it: &&Arc<Message>| it.about == about && now.duration_since(it.written_at) < KEPT_FOR;
            let (id, text) = (&finding.id, &finding.message);
            let kept = self.find(finding).filter(is_kept).cloned();
            kept.unwrap_or_else(|| {
                Message { id: id.clone(), about, text: text.clone(), written_at: now }.into()
            })
        };
        self.0 = findings.iter().take(MAX_FINDINGS).map(renew).collect();
    }

    fn find(&self, finding: &Finding) -> Option<&Arc<Message>> {
        self.0.iter().find(|message| message.id == finding.id)
    }

    /// The one to show for a finding.
    pub fn of<'a>(&'a self, finding: &'a Finding) -> &'a str {
        self.find(finding).map_or(&finding.message, |message| &message.text)
    }
}
