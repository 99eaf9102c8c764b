//! The checks inside a pod: injection, the plugin and the agent. Each gap in a profile's status belongs to one.

use ncclscope_model::words::count;

use super::checkup::{Check, CheckState, broken};
use super::observe::ClusterView;
use super::profiles::{self, home, kubectl, title};
use ncclscope_operator::names::{AGENT_CONTAINER, INJECT_LABEL, RETRY_ANNOTATION};
use ncclscope_operator::profile::{Gap, Profile};

/// The pods in question, counted as a status counts them.
#[derive(Default)]
pub(super) struct PodCounts<'a> {
    pub matched: usize,
    pub injected: usize,
    pub reporting: usize,
    pub gaps: Vec<(&'a Profile, Gap)>,
    /// Those whose pauses bear on these pods.
    pub profiles: Vec<&'a Profile>,
    /// Why it cannot be told whether the pods report.
    pub doubt: Option<String>,
}

/// What a gap's reason means for the checkup.
pub(super) struct Meaning {
    /// `None` while the pod starts.
    pub check: Option<Check>,
    /// A fleet that works has some such pods, so they break the check only if no pod gets past it.
    is_common: bool,
    fix: String,
}

impl Meaning {
    pub(super) fn of(profile: &Profile, Gap { reason, example, .. }: &Gap) -> Self {
        use Check::{Agent, Injection, Plugin};
        let pod = format!("{example} -n {}", home(profile));
        let again = |first: &str| format!("{first}, and create the pod again");
        let edit = kubectl("edit", profile);
        let (check, is_common, fix) = match &**reason {
            "Starting" | "Unscheduled" => return Self { check: None, is_common: true, fix: String::new() },
            "Off" | "DryRun" | "SwitchedOff" => {
                (Injection, true, again("set mode to Active, in the profile and the chart"))
            }
            "OutsideJobPercent" => (Injection, true, again(&format!("raise spec.jobPercent with {edit}"))),
            "StartedBeforeProfile" | "Paused" => (Injection, true, "create the pod again".into()),
            "NamespaceOptedOut" => (
                Injection,
                true,
                again(&format!("kubectl label namespace {} {INJECT_LABEL}-", home(profile))),
            ),
            "SlurmNode" => (Injection, true, "follow docs/slurm.md, which needs no injection".into()),
            "MissedByWebhook" => (Injection, false, "create the pod again".into()),
            "OtherProfiler" => {
                (Injection, true, again("take NCCL_PROFILER_PLUGIN out of the job's manifest"))
            }
            "ImagePullFailed" | "InstallFailed" | "AgentDoesNotFit" => (
                Injection,
                false,
                format!("kubectl describe pod {pod} says why. Mend that, and delete the pod"),
            ),
            "NcclNotStarted" | "CoMMAMayBeLoaded" => (
                Plugin,
                true,
                "if NCCL has started, set NCCL_DEBUG=INFO, and look for PROFILER in the job's log".into(),
            ),
            "NcclTooOld" => (Plugin, false, "give the job's image NCCL 2.27 or later".into()),
            "SmallShm" => (Plugin, false, again("mount an emptyDir of medium Memory at /dev/shm")),
            "MaskOverridden" => (Plugin, false, "create the pod again".into()),
            "FolderRemoved" | "NoJournal" | "UnreadableJournal" | "PluginFailed" => {
                (Plugin, false, format!("see the job's log, and kubectl logs {pod} -c {AGENT_CONTAINER}"))
            }
            "NetworkBlocked" => {
                (Agent, false, "apply examples/network-policy.yaml in the job's namespace".into())
            }
            "AgentOutdated" => (Agent, false, "create the pod again".into()),
            "AgentCrashed" | "AgentUnreachable" => {
                (Agent, false, format!("see kubectl logs {pod} -c {AGENT_CONTAINER}"))
            }
            // The other skip reasons, and the reasons of a later release, whose messages say what to change.
            _ => (Injection, false, again("change what it names")),
        };
        Self { check: Some(check), is_common, fix }
    }
}

impl<'a> PodCounts<'a> {
    pub(super) fn of(seen: &'a ClusterView) -> Self {
        if let Some(under_check) = &seen.under_check {
            return under_check.pod_counts(seen);
        }
        let mut counts = Self { profiles: profiles::relevant(seen), ..Self::default() };
        for (profile, pods) in counts.profiles.iter().filter_map(|it| Some((*it, it.status.pods.as_ref()?))) {
            counts.matched += pods.matched;
            counts.injected += pods.injected;
            counts.reporting += pods.reporting;
            counts.gaps.extend(pods.gaps.iter().map(|gap| (profile, gap.clone())));
        }
        counts
    }

    pub(super) fn check(&self, check: Check) -> CheckState {
        // Only an agent that answers can say what is wrong with the plugin.
        let answering = self.injected.min(self.reporting + self.pods_at(Check::Plugin));
        let (passed, of, what) = match check {
            Check::Injection => (self.injected, self.matched, "the plugin and the agent were added to"),
            Check::Plugin => (self.reporting, self.injected, "NCCL has loaded it in"),
            _ => (answering, self.injected, "the operator reads it in"),
        };
        let faults = self.gaps_at(check).filter(|(.., meaning)| !meaning.is_common || passed == 0);
        let faults = faults.map(|(profile, gap, meaning)| {
            let others =
                if gap.count > 1 { format!(" and {}", count(gap.count - 1, "other")) } else { "".into() };
            broken(format!("pod {}/{}{others}: {}", home(profile), gap.example, gap.message), meaning.fix)
        });
        let pauses = self.pauses().filter(|_| check == Check::Injection);
        if let Some(fault) = CheckState::worst(pauses.chain(faults)) {
            return fault;
        }
        let rest: String =
            self.gaps_at(check).take(3).map(|(_, it, _)| format!("; {} {}", it.count, it.reason)).collect();
        match &self.doubt {
            _ if passed > 0 => CheckState::Ok(format!("{what} {passed} of {}{rest}", count(of, "pod"))),
            _ if self.matched == 0 => CheckState::Idle("no unfinished pod matches a profile".into()),
            Some(doubt) => CheckState::Unknown(doubt.clone()),
            None if self.pods_at(Check::Agent) > 0 => CheckState::Unknown("only the agent can tell".into()),
            None => CheckState::Idle("no pod that was injected is running".into()),
        }
    }

    fn gaps_at(&self, check: Check) -> impl Iterator<Item = (&Profile, &Gap, Meaning)> {
        let all = self.gaps.iter().map(|(profile, gap)| (*profile, gap, Meaning::of(profile, gap)));
        all.filter(move |(.., meaning)| meaning.check == Some(check))
    }

    fn pods_at(&self, check: Check) -> usize {
        self.gaps_at(check).map(|(_, gap, _)| gap.count).sum()
    }

    fn pauses(&self) -> impl Iterator<Item = CheckState> {
        self.profiles.iter().filter_map(|profile| {
            let what = format!("{} is paused: {}", title(profile), profile.status.pauses.first()?.message);
            let retry = kubectl("annotate --overwrite", profile);
            Some(broken(what, format!("mend that, then {retry} {RETRY_ANNOTATION}=$(date +%s)")))
        })
    }
}
