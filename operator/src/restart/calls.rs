//! Calls to the API server that run beside a namespace's loop, so that none of them delays a finding.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::time::Instant;

use crate::task::{Task, spawn};

/// Then the call is made again, since the job may have been edited.
const ANSWER_HOLDS_FOR: Duration = Duration::from_secs(10);

type Answer = Result<(), String>;

/// By a key that says all that the call is about.
#[derive(Default)]
pub(super) struct Calls {
    current: BTreeMap<String, Call>,
    previous: BTreeMap<String, Call>,
}

struct Call {
    answer: Arc<OnceLock<(Instant, Answer)>>,
    _task: Task,
}

impl Calls {
    /// Starts the call unless it runs or was lately answered, and returns its answer if it has one.
    pub(super) fn poll<F>(&mut self, key: String, start: impl FnOnce() -> F) -> Option<Answer>
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let is_fresh = |call: &Call| call.answer.get().is_none_or(|(at, _)| at.elapsed() < ANSWER_HOLDS_FOR);
        let call = self.previous.remove(&key).filter(is_fresh).unwrap_or_else(|| {
            let (answer, work) = (Arc::new(OnceLock::new()), start());
            let slot = answer.clone();
            let task = spawn(async move {
                let outcome = work.await.map_err(|error| format!("{error:#}"));
                slot.get_or_init(|| (Instant::now(), outcome));
            });
            Call { answer, _task: task }
        });
        let answer = call.answer.get().map(|(_, answer)| answer.clone());
        self.current.insert(key, call);
        answer
    }

    /// Cancels those that were not polled in this round.
    pub(super) fn end_round(&mut self) {
        self.previous = std::mem::take(&mut self.current);
    }
}
