//! Counts a profile's pods, and names the reason for each that is not reporting.

use std::collections::BTreeMap;

use super::Seen;
use crate::collect::Contact;
use crate::inject::Obstacle;
use crate::profile::{Gap, Pods, Profile};
use crate::survey::Member;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    Skipped(Obstacle),
    StartedBeforeProfile,
    MissedByWebhook,
    Starting,
    AgentUnreachable,
    NcclNotStarted,
}

pub(super) fn count(profile: &Profile, seen: &Seen<'_>) -> Pods {
    let mut pods = Pods::default();
    let mut gaps: BTreeMap<Reason, (usize, &str)> = BTreeMap::new();
    for member in seen.survey.members.iter().filter(|member| member.policy.profile.uid() == profile.uid()) {
        pods.matched += 1;
        pods.injected += usize::from(member.pod.is_injected());
        match Reason::of(member, seen) {
            None => pods.reporting += 1,
            Some(reason) => {
                let (count, example) = gaps.entry(reason).or_insert((0, member.pod.name()));
                (*count, *example) = (*count + 1, member.pod.name().min(example));
            }
        }
    }
    pods.gaps = gaps.into_iter().map(|(reason, (count, example))| reason.gap(count, example)).collect();
    pods
}

pub(super) fn has_unreachable(pods: &Pods) -> bool {
    pods.gaps.iter().any(|gap| gap.reason == Reason::AgentUnreachable.name())
}

impl Reason {
    fn of(Member { pod, policy, run }: &Member<'_>, seen: &Seen<'_>) -> Option<Self> {
        if !pod.is_injected() {
            let is_older = pod.metadata.creation_timestamp < policy.profile.metadata.creation_timestamp;
            let otherwise = if is_older { Self::StartedBeforeProfile } else { Self::MissedByWebhook };
            let obstacle = Obstacle::noted_on(pod).or_else(|| Obstacle::find(pod, *policy));
            return Some(obstacle.map_or(otherwise, Self::Skipped));
        }
        match seen.outlooks.get(run).and_then(|outlook| outlook.contacts.get(pod.uid())) {
            Some(Contact::Reporting) => None,
            Some(Contact::Idle) if pod.is_running() => Some(Self::NcclNotStarted),
            Some(Contact::Unreachable) if pod.is_running() => Some(Self::AgentUnreachable),
            None if pod.is_running() && pod.agent_address().is_none() => Some(Self::AgentUnreachable),
            _ => Some(Self::Starting),
        }
    }

    fn gap(self, count: usize, example: &str) -> Gap {
        let message = match self {
            Self::Skipped(obstacle) => obstacle.message(),
            Self::StartedBeforeProfile => "the pod is older than the profile: create it again to profile it",
            Self::MissedByWebhook => {
                "the pod did not match when it was created, or the operator did not answer: create it again"
            }
            Self::Starting => "the pod is not running yet, or has only just started",
            Self::AgentUnreachable => {
                "the operator cannot read the pod's agent: see the operator's log, and any NetworkPolicy"
            }
            Self::NcclNotStarted => "no process has loaded the plugin: NCCL has not started, or is too old",
        };
        Gap { reason: self.name(), message: message.into(), count, example: example.into() }
    }

    fn name(self) -> String {
        match self {
            Self::Skipped(obstacle) => obstacle.name(),
            other => format!("{other:?}"),
        }
    }
}
