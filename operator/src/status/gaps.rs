//! Counts a profile's pods, and names the reason for each that is not reporting.

use std::collections::BTreeMap;

use jiff::Timestamp;
use ncclscope_protocol::BlindSpot;

use super::Seen;
use crate::inject::{SkipReason, blockage};
use crate::job_index::Member;
use crate::names::{AGENT_CONTAINER, OTHER_PROFILER_ANNOTATION};
use crate::pod::Pod;
use crate::profile::{Gap, Mode, Pause, PauseReason, PodCounts, Policy, Profile};
use ncclscope_collector::AgentState;

/// The reason of the Ready condition, and of a gap.
pub(super) const NAMESPACE_OPTED_OUT: &str = "NamespaceOptedOut";
pub(super) const OPTED_OUT_ADVICE: &str =
    "the namespace has the label ncclscope.dev/inject=false, so no new pod is changed";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    Blocked(PauseReason),
    Skipped(SkipReason),
    NamespaceOptedOut,
    StartedBeforeProfile,
    MissedByWebhook,
    Unscheduled,
    Starting,
    AgentCrashed,
    NetworkBlocked,
    AgentOutdated,
    AgentUnreachable,
    NcclNotStarted,
    CoMMAMayBeLoaded,
    Blind(BlindSpot),
}

pub(super) fn count(profile: &Profile, seen: &Seen<'_>, pauses: &[Pause], now: Timestamp) -> PodCounts {
    let mut pods = PodCounts::default();
    let mut gaps: BTreeMap<Reason, (usize, &str)> = BTreeMap::new();
    for member in seen.job_index.members.iter().filter(|member| member.policy.profile.uid() == profile.uid())
    {
        pods.matched += 1;
        pods.injected += usize::from(member.pod.is_injected());
        let reason = Reason::of(member, seen, pauses, now);
        pods.reporting += usize::from(matches!(reason, None | Some(Reason::Blind(BlindSpot::SmallShm))));
        if let Some(reason) = reason {
            let (count, example) = gaps.entry(reason).or_insert((0, member.pod.name()));
            (*count, *example) = (*count + 1, member.pod.name().min(example));
        }
    }
    pods.gaps = gaps.into_iter().map(|(reason, (count, example))| reason.gap(count, example)).collect();
    pods
}

/// Whether some pods may be running ranks of which we hear nothing.
pub(super) fn hide_ranks(pods: &PodCounts) -> bool {
    let cut_off =
        [Reason::AgentCrashed, Reason::NetworkBlocked, Reason::AgentOutdated, Reason::AgentUnreachable];
    let switched_off = [Reason::Skipped(SkipReason::Off), Reason::Blind(BlindSpot::SwitchedOff)];
    let names: Vec<_> = cut_off.into_iter().chain(switched_off).map(Reason::name).collect();
    pods.gaps.iter().any(|gap| names.contains(&gap.reason))
}

/// Whether nothing explains why a pod was not injected.
pub(crate) fn was_missed(member: &Member<'_>) -> bool {
    !member.pod.is_injected()
        && Reason::not_injected(member.pod, member.policy, false) == Reason::MissedByWebhook
}

/// The gap that a pod and its profile show, with no word from its agent.
pub fn evident_gap(pod: &Pod, policy: Policy<'_>, now: Timestamp) -> Option<Gap> {
    let is_opted_out = policy.profile.status.conditions.iter().any(|it| it.reason == NAMESPACE_OPTED_OUT);
    let reason = (!pod.is_injected()).then(|| Reason::not_injected(pod, policy, is_opted_out));
    let reason = reason.or_else(|| blockage(pod, &policy.profile.status.pauses, now).map(Reason::Blocked));
    Some(reason.or(agent_is_down(pod).then_some(Reason::AgentCrashed))?.gap(1, pod.name()))
}

fn agent_is_down(pod: &Pod) -> bool {
    let state = pod.state_of_init_container(AGENT_CONTAINER);
    state.and_then(|state| state.waiting.as_ref()).is_some_and(|waiting| waiting.reason == "CrashLoopBackOff")
}

impl Reason {
    fn not_injected(pod: &Pod, policy: Policy<'_>, namespace_is_opted_out: bool) -> Self {
        let is_older = pod.metadata.creation_timestamp < policy.profile.metadata.creation_timestamp;
        let otherwise = match (namespace_is_opted_out, is_older) {
            (true, _) => Self::NamespaceOptedOut,
            (_, true) => Self::StartedBeforeProfile,
            _ => Self::MissedByWebhook,
        };
        SkipReason::noted_on(pod).or_else(|| SkipReason::find(pod, policy)).map_or(otherwise, Self::Skipped)
    }

    fn of(member: &Member<'_>, seen: &Seen<'_>, pauses: &[Pause], now: Timestamp) -> Option<Self> {
        let Member { pod, policy, run, .. } = member;
        if !pod.is_injected() {
            return Some(Self::not_injected(pod, *policy, seen.is_opted_out));
        }
        if let Some(pause_reason) = blockage(pod, pauses, now) {
            return Some(Self::Blocked(pause_reason));
        } else if pod.unschedulable().is_some() {
            return Some(Self::Unscheduled);
        }
        match seen.job_states.get(run).and_then(|job_state| job_state.agents.get(pod.uid())) {
            Some(AgentState::Reporting) => None,
            Some(AgentState::Idle | AgentState::Blind { .. }) if policy.mode() == Mode::Off => {
                Some(Self::Skipped(SkipReason::Off))
            }
            _ if agent_is_down(pod) => Some(Self::AgentCrashed),
            Some(AgentState::Blocked) if pod.is_running() => Some(Self::NetworkBlocked),
            Some(&AgentState::Blind { reason, .. }) => Some(Self::Blind(reason)),
            Some(AgentState::Idle) if pod.is_running() => match pod.annotation(OTHER_PROFILER_ANNOTATION) {
                Some(_) => Some(Self::CoMMAMayBeLoaded),
                None => Some(Self::NcclNotStarted),
            },
            Some(AgentState::Outdated) if pod.is_running() => Some(Self::AgentOutdated),
            Some(AgentState::Unreachable) if pod.is_running() => Some(Self::AgentUnreachable),
            None if pod.is_running() && seen.allowed_networks.agent_of(pod).is_none() => {
                Some(Self::AgentUnreachable)
            }
            _ => Some(Self::Starting),
        }
    }

    fn gap(self, count: usize, example: &str) -> Gap {
        let message = match self {
            Self::Blocked(_) => "our containers keep the pod from starting: delete it, and see status.pauses",
            Self::Skipped(skip_reason) => skip_reason.message(),
            Self::StartedBeforeProfile => "the pod is older than the profile: create it again to profile it",
            Self::MissedByWebhook => {
                "when the pod was created the profile did not apply to it, or the operator did not answer: create it again"
            }
            Self::NamespaceOptedOut => OPTED_OUT_ADVICE,
            Self::Unscheduled => {
                "the pod waits for a node. If it does not fit an idle one, the agent's requests may tip the balance: lower the pod's, or spec.agent.resources, and create it again"
            }
            Self::CoMMAMayBeLoaded => {
                "no process has loaded the plugin: NCCL has not started, or has loaded Google's CoMMA instead. To use ours, set NCCL_PROFILER_PLUGIN=libnccl-profiler-scope.so in the pod's env, and let no script change it"
            }
            Self::Starting => "the pod is not running yet, or has only just started",
            Self::AgentCrashed => {
                "the agent keeps ending: see its log, and its memory in spec.agent.resources"
            }
            Self::NetworkBlocked => {
                "connections to the agent are dropped, as by a NetworkPolicy: let the operator reach ports 61000 to 64999"
            }
            Self::AgentOutdated => {
                "the pod's agent is of another release than the operator: create the pod again"
            }
            Self::AgentUnreachable => {
                "the operator cannot read the pod's agent: see the agent's log, the operator's, and any NetworkPolicy"
            }
            Self::NcclNotStarted => {
                "no process has loaded the plugin: NCCL has not started, or is older than 2.23. If the image's loader searches neither /usr/lib nor /usr/lib64, set spec.loadBy to Path"
            }
            Self::Blind(reason) => reason.message(),
        };
        Gap { reason: self.name(), message: message.into(), count, example: example.into() }
    }

    fn name(self) -> String {
        match self {
            Self::Blocked(pause_reason) => format!("{pause_reason:?}"),
            Self::Skipped(skip_reason) => skip_reason.name(),
            Self::Blind(reason) => format!("{reason:?}"),
            other => format!("{other:?}"),
        }
    }
}
