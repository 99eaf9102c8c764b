//! A probe's status at each stage, as a pure function of the last one and of what was seen.

use itertools::Itertools;
use jiff::Timestamp;
use ncclscope_model::{Finding, Link};
use ncclscope_probe::Verdict;

use super::Probe;
use super::run::RunOutcome;
use super::status::{MeasuredLink, Phase, ProbeProblem, Status, Totals, Untested};
use crate::event::EventType;
use crate::names::clip;
use crate::profile::Truth::{self, False, True, Unknown};
use crate::status::condition;

const MAX_FINDINGS: usize = 50;
const MAX_DEGRADED_LINKS: usize = 20;
const MAX_LINKS: usize = 64;
const MAX_UNTESTED: usize = 20;
const MAX_NOTES: usize = 8;
const MAX_EVENTS: usize = 10;
const MAX_MESSAGE: usize = 1024;

pub(super) struct StatusBuilder<'a> {
    pub probe: &'a Probe,
    pub before: &'a Status,
    pub now: Timestamp,
}

pub(super) fn is_stalled(status: &Status) -> bool {
    status.conditions.iter().any(|condition| condition.r#type == "Stalled")
}

impl StatusBuilder<'_> {
    /// It counts as complete, so that nobody waits for it.
    pub(super) fn stalled(&self, ProbeProblem { reason, message }: &ProbeProblem) -> Status {
        let conditions = [("Complete", True), ("Passed", Unknown), ("Stalled", True)];
        let status = self.status(Phase::Inconclusive, &conditions, reason, message);
        Status { started_at: status.started_at.min(status.finished_at), next_run_at: None, ..status }
    }

    /// The last run's verdict stands meanwhile.
    pub(super) fn waiting(&self, until: Timestamp) -> Status {
        let status = if self.before.phase.is_none_or(|it| it == Phase::Scheduled) || is_stalled(self.before) {
            let conditions = [("Complete", False), ("Passed", Unknown)];
            self.status(Phase::Scheduled, &conditions, "Scheduled", "it is waiting for status.nextRunAt")
        } else {
            self.before.clone()
        };
        Status { observed_generation: self.probe.generation(), next_run_at: Some(until), ..status }
    }

    pub(super) fn started(&self) -> Status {
        let observed_retry = self.probe.retry().or(self.before.observed_retry.clone());
        Status { started_at: Some(self.now), next_run_at: None, observed_retry, ..self.running("starting") }
    }

    /// The last run's findings stand meanwhile, so that an alert on them does not flap.
    pub(super) fn running(&self, progress: &str) -> Status {
        let conditions = [("Complete", False), ("Passed", Unknown)];
        self.status(Phase::Running, &conditions, "Running", &format!("it is {progress}"))
    }

    pub(super) fn finished(&self, outcome: &Result<RunOutcome, ProbeProblem>) -> Status {
        let (phase, reason, message) = match outcome {
            Ok(outcome) => verdict(outcome),
            Err(ProbeProblem { reason, message }) => (Phase::Inconclusive, (*reason).into(), message.clone()),
        };
        let passed = match phase {
            Phase::Passed => True,
            Phase::Failed => False,
            _ => Unknown,
        };
        let Status { observed_generation, phase, conditions, started_at, observed_retry, .. } =
            self.status(phase, &[("Complete", True), ("Passed", passed)], &reason, &message);
        let results = outcome.as_ref().map(|outcome| self.results(outcome)).unwrap_or_default();
        let finished_at = Some(self.now);
        Status { observed_generation, phase, conditions, started_at, finished_at, observed_retry, ..results }
    }

    fn results(&self, outcome: &RunOutcome) -> Status {
        let RunOutcome { targets, untested, judgement, .. } = outcome;
        let listed = |finding: &Finding| match self.before.findings.iter().find(|old| old.id == finding.id) {
            Some(old) => Finding { since: old.since, detected_at: old.detected_at, ..finding.shortened() },
            None => finding.shortened(),
        };
        let findings: Vec<_> = judgement.findings.iter().take(MAX_FINDINGS).map(listed).collect();
        let measured = |link @ Link { from, to, .. }: &Link| {
            let latency =
                outcome.path(link).map(|it| it.latency_seconds).filter(|it| (0.0..60.0).contains(it));
            let (from, to, latency_seconds) =
                (from.clone(), to.clone(), latency.map(|it| (it * 1e8).round() / 1e8));
            Some(MeasuredLink { from, to, bits_per_second: link.bits_per_second?, latency_seconds })
        };
        let links: Vec<_> = judgement.links.iter().filter_map(measured).collect();
        let notes = judgement.notes.iter().chain(&outcome.notes).map(|note| bounded(note)).unique();
        let untested_node = |(node, why): (&String, &ProbeProblem)| Untested {
            node: node.clone(),
            reason: why.reason.into(),
            message: bounded(&why.message),
        };
        Status {
            network: outcome.fabric(),
            totals: Some(Totals {
                targets: targets.len(),
                tested: targets.len() - untested.len(),
                partners: outcome.partners,
                links: links.len(),
                degraded_links: judgement.findings.len(),
            }),
            worst_link: findings.first().map(Finding::gist),
            degraded_links: findings.iter().take(MAX_DEGRADED_LINKS).cloned().collect(),
            findings,
            links: links.into_iter().take(MAX_LINKS).collect(),
            untested: untested.iter().take(MAX_UNTESTED).map(untested_node).collect(),
            notes: notes.take(MAX_NOTES).collect(),
            ..Status::default()
        }
    }

    fn status(&self, phase: Phase, conditions: &[(&str, Truth)], reason: &str, message: &str) -> Status {
        let condition = |&(name, status): &(&str, Truth)| {
            let value = (status, reason.into(), bounded(message));
            condition(name, value, &self.before.conditions, self.probe.generation(), self.now)
        };
        Status {
            observed_generation: self.probe.generation(),
            phase: Some(phase),
            conditions: conditions.iter().map(condition).collect(),
            ..self.before.clone()
        }
    }
}

/// Much of it is a pod's words, and ends up in a terminal.
fn bounded(text: &str) -> String {
    clip(text, MAX_MESSAGE).replace(char::is_control, " ")
}

/// A partner's fault is listed, but does not fail targets that were seen to be well.
fn verdict(RunOutcome { targets, untested, judgement, .. }: &RunOutcome) -> (Phase, String, String) {
    let blames_a_target = |finding: &&Finding| {
        let mut places = finding.location.places();
        finding.location.shared().is_some() || places.any(|place| targets.contains(&place.node))
    };
    let are_well = match judgement.verdict {
        Verdict::Failed => {
            targets.iter().all(|node| judgement.good.iter().any(|place| place.node == *node))
                && !judgement.suspects.iter().any(|place| targets.contains(&place.node))
        }
        verdict => verdict == Verdict::Passed,
    };
    // A target that lacked a partner is the effect of what kept the others away.
    let first_untested = untested.iter().min_by_key(|(_, why)| why.reason == "NoPartner");
    if let Some(finding) = judgement.findings.iter().find(blames_a_target) {
        (Phase::Failed, finding.kind.to_string(), finding.text())
    } else if let Some((node, ProbeProblem { reason, message })) = first_untested {
        let count = format!("{} of {} targets", untested.len(), targets.len());
        let message = format!("{count} could not be tested, such as {node}: {message}");
        (Phase::Inconclusive, (*reason).into(), message)
    } else if are_well {
        (Phase::Passed, "NoFindings".into(), "every target was tested, and no finding blames one".into())
    } else {
        let why =
            judgement.notes.first().map_or("no target was shown to be well or at fault", String::as_str);
        (Phase::Inconclusive, "TooLittleEvidence".into(), why.into())
    }
}

/// For a run that has ended: each Event's type, reason and note.
pub(super) fn events(status: &Status) -> Vec<(EventType, String, String)> {
    let findings = status.findings.iter().take(MAX_EVENTS);
    let findings = findings.map(|finding| (EventType::Warning, finding.kind.to_string(), finding.text()));
    let verdict = status.phase.zip(status.conditions.first()).filter(|(phase, _)| *phase != Phase::Failed);
    let verdict = verdict.map(|(phase, why)| {
        let severity = if phase == Phase::Passed { EventType::Normal } else { EventType::Warning };
        (severity, phase.to_string(), why.message.clone())
    });
    findings.chain(verdict).collect()
}
