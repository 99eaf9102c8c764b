//! The conditions, as kstatus reads them. A finding never makes Ready false: that would hold up a rollout.

use jiff::Timestamp;

use super::{ListedFinding, MAX_MESSAGE, Seen, gaps, scraped};
use crate::inject::comma;
use crate::job_records::Record;
use crate::names::{OTHER_PROFILER_ANNOTATION, clip};
use crate::nodes::NodeAccess;
use crate::profile::Truth::{False, True, Unknown};
use crate::profile::{Condition, Mode, Pause, Phase, PodCounts, Policy, Profile, Run, Truth, whole_seconds};
use crate::provision::{Failures, run_id};

pub(super) type ConditionValue = (Truth, String, String);

/// `worst` is the worst open finding of an unfinished job.
pub(super) fn all(
    profile: &Profile,
    seen: &Seen<'_>,
    jobs: &[(&Run, &Record)],
    pods: &PodCounts,
    pauses: &[Pause],
    worst: Option<&ListedFinding<'_>>,
    now: Timestamp,
) -> Vec<Condition> {
    let ready = ready(profile, seen, pauses);
    // Waiting mends neither of these, so a GitOps tool should fail at once.
    let is_stalled = ["InvalidSpec", "NamespaceExcluded"].contains(&ready.1.as_str());
    let stalled = is_stalled.then(|| verdict(True, &ready.1, &ready.2));
    let verdicts = [
        ("Ready", Some(ready)),
        ("Paused", pauses.first().map(|pause| paused(True, pause))),
        ("Degraded", Some(worst.map_or_else(|| not_degraded(seen, jobs, pods), degraded))),
        ("Provisioned", Some(provisioned(seen, jobs))),
        ("Scraped", Some(scraped::condition(seen.scrapes, jobs))),
        ("RatesApplied", rates_applied(profile, seen.node_access)),
        ("ProfilerConflict", profiler_conflict(profile, seen)),
        ("Overruled", profile.enforced.overruled.as_ref().map(|it| verdict(True, "ClusterPolicy", it))),
        ("Stalled", stalled),
    ];
    let (before, generation) = (&profile.status.conditions, profile.metadata.generation.unwrap_or_default());
    let condition = |(name, value): (_, Option<_>)| Some(condition(name, value?, before, generation, now));
    verdicts.into_iter().filter_map(condition).collect()
}

/// It keeps the time that it had `before`, unless its status has changed.
pub(crate) fn condition(
    name: &str,
    value: ConditionValue,
    before: &[Condition],
    generation: i64,
    now: Timestamp,
) -> Condition {
    let (status, reason, message) = value;
    let unchanged = before.iter().find(|old| old.r#type == name && old.status == status);
    Condition {
        r#type: name.into(),
        status,
        reason,
        message: clip(&message, MAX_MESSAGE).into(),
        last_transition_time: unchanged.map_or(whole_seconds(now), |old| old.last_transition_time),
        observed_generation: generation,
    }
}

fn ready(profile: &Profile, seen: &Seen<'_>, pauses: &[Pause]) -> ConditionValue {
    let mode = Policy::of(profile).map_or(Mode::Active, Policy::mode);
    let whose = if profile.fleet_mode == mode { "the installer's mode" } else { "spec.mode" };
    if let Some(problem) = profile.problem() {
        verdict(False, "InvalidSpec", problem)
    } else if seen.is_excluded {
        let advice = "ncclscope changes no pod in this namespace: run the job in another";
        verdict(False, "NamespaceExcluded", advice)
    } else if mode == Mode::Off {
        verdict(True, "Off", format!("{whose} is Off: no pod is changed, and those that run stop recording"))
    } else if seen.is_opted_out {
        verdict(True, gaps::NAMESPACE_OPTED_OUT, gaps::OPTED_OUT_ADVICE)
    } else if let Some(problem) = &seen.webhook_problem {
        verdict(False, "WebhookUnavailable", problem)
    } else if mode == Mode::DryRun {
        verdict(True, "DryRun", format!("{whose} is DryRun: matching pods are counted, and not changed"))
    } else if let Some(pause) = pauses.iter().find(|pause| pause.requests.is_none()) {
        paused(False, pause)
    } else {
        verdict(True, "Injecting", "matching pods are profiled as they are created")
    }
}

fn paused(status: Truth, pause: &Pause) -> ConditionValue {
    verdict(status, &format!("{:?}", pause.reason), &pause.message)
}

fn degraded(ListedFinding { run, finding, .. }: &ListedFinding<'_>) -> ConditionValue {
    let message = format!("{} {}: {} at {}", run.kind, run.name, finding.kind, finding.location);
    verdict(True, &finding.kind.to_string(), message.trim_end_matches(" at "))
}

/// With no open finding: whether there could be one that is not seen.
fn not_degraded(seen: &Seen<'_>, jobs: &[(&Run, &Record)], pods: &PodCounts) -> ConditionValue {
    let mut running = jobs.iter().filter(|(_, record)| record.phase == Phase::Running).peekable();
    if running.peek().is_none() {
        return verdict(False, "NoRunningJobs", "no profiled job is running");
    }
    let external_profiler = running.clone().find(|(_, record)| record.external_profiler.is_some());
    let unknown = running.clone().find_map(|(run, record)| Some((run, record.health().1?)));
    let has_data = |run| seen.job_states.get(run).is_some_and(|job_state| job_state.has_data());
    match running.find(|(run, record)| record.external_profiler.is_none() && !has_data(*run)) {
        Some((run, _)) => {
            verdict(Unknown, "NoData", format!("{} {} is not reporting: see pods.gaps", run.kind, run.name))
        }
        None if gaps::hide_ranks(pods) => {
            verdict(Unknown, "NoData", "some agents cannot be read, or are switched off: see pods.gaps")
        }
        None if let Some((run, _)) = external_profiler => {
            let message = format!("{} {} keeps its own profiler, which shows few faults", run.kind, run.name);
            verdict(Unknown, "OtherProfiler", message)
        }
        None if let Some((run, gap)) = unknown => {
            verdict(Unknown, "PartlySeen", format!("{} {}: {}", run.kind, run.name, gap.message))
        }
        None => verdict(False, "NoFindings", "no running job has an open finding"),
    }
}

fn provisioned(seen: &Seen<'_>, jobs: &[(&Run, &Record)]) -> ConditionValue {
    let failure = jobs.iter().find_map(|(run, _)| {
        let id = run.job_id(seen.namespace);
        let Failures { dashboards, monitors, records } = seen.failures;
        dashboards.get(&id).or(monitors.get(&id)).or_else(|| records.get(&run_id(run)))
    });
    match failure {
        Some(failure) => verdict(False, "Refused", failure),
        None => verdict(True, "Provisioned", "no dashboard, scrape configuration or record was refused"),
    }
}

/// The webhook's warning reaches only whoever creates the pod, which is mostly a controller.
fn profiler_conflict(profile: &Profile, seen: &Seen<'_>) -> Option<ConditionValue> {
    let own = seen.job_index.members.iter().filter(|member| member.policy.profile.uid() == profile.uid());
    let run =
        own.filter(|it| it.pod.annotation(OTHER_PROFILER_ANNOTATION).is_some()).map(|it| &it.run).min()?;
    let message = format!("{} {} has Google's CoMMA too. {}", run.kind, run.name, comma::ADVICE);
    Some(verdict(True, comma::NAME, message))
}

fn rates_applied(profile: &Profile, nodes: NodeAccess) -> Option<ConditionValue> {
    // A first entry that selects every node leaves nothing to the others.
    let needs_nodes = !profile.spec.as_ref().ok()?.detection.links.expected.first()?.node_selector.is_empty();
    let unapplied = |reason, fix| {
        verdict(False, reason, format!("detection.links.expected selects nodes, so it is not applied {fix}"))
    };
    Some(match nodes {
        NodeAccess::NotAllowed if needs_nodes => unapplied(
            "NodesNotAllowed",
            "until the chart is installed with nodes.readLabels=true. One entry with no nodeSelector needs no such right",
        ),
        NodeAccess::NotListed if needs_nodes => {
            unapplied("NodesNotListed", "until the operator can list them: see its log")
        }
        _ => verdict(True, "Applied", "links are compared with detection.links.expected"),
    })
}

pub(super) fn verdict(status: Truth, reason: &str, message: impl Into<String>) -> ConditionValue {
    (status, reason.into(), message.into())
}
