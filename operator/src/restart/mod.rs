//! Restarts a job by evicting its pods, if its profile asks for that and its own controller will replace them.
//!
//! ```text
//! permission -> cause -> recovery -> decision -> stored in the status -> evictions
//! ```
//!
//! Only `api` has I/O. Nothing is remembered here: each round starts from the stored status.

mod api;
mod calls;
mod cause;
mod decision;
pub(crate) mod events;
mod history;
mod permission;
mod recovery;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use ncclscope_model::{Finding, FindingState};

use self::api::RestartApi;
use self::calls::Calls;
use self::cause::Cause;
use self::decision::{Justification, Proposal, Step};
use self::history::{MAX_PODS, is_same_job};
use self::permission::Permission;
pub(crate) use self::permission::PolicyBinding;
use crate::config::restart::RestartMode;
use crate::context::Context;
use crate::names::digest;
use crate::nodes::Nodes;
use crate::pod::Pod;
use crate::profile::{JobFinding, Policy, Profile, Restart, RestartPhase, RestartSpec, Run, Status};
use crate::provision::record_name;
use crate::status::{Seen, condition};

/// One namespace's.
pub(crate) struct Restarter {
    api: RestartApi,
    mode: RestartMode,
    binding: Arc<PolicyBinding>,
    nodes: Arc<Nodes>,
    calls: Calls,
}

impl Restarter {
    pub(crate) fn new(
        context: &Context,
        binding: Arc<PolicyBinding>,
        nodes: Arc<Nodes>,
        namespace: &str,
    ) -> Self {
        let api = RestartApi { client: context.client.clone(), namespace: namespace.into() };
        Self { api, mode: context.config.restart.restart_mode, binding, nodes, calls: Calls::default() }
    }

    /// Carries out the restarts that the profile's stored status lists, and adds its part to the next `status`.
    pub(crate) fn follow(
        &mut self,
        (profile, profiles): (&Profile, &[Arc<Profile>]),
        seen: &Seen<'_>,
        status: &mut Status,
        now: Timestamp,
    ) {
        let binding = self.binding.metadata();
        let permission = Policy::of(profile).and_then(|it| Permission::of(it, self.mode, binding.as_ref()));
        let (before, generation) = (&profile.status.conditions, status.observed_generation);
        let enabled =
            permission.map(|it| condition("RestartsEnabled", it.condition(), before, generation, now));
        status.conditions.extend(enabled);
        status.unchecked_spec = permission::unchecked_spec(profile, binding.as_ref());

        let may_evict = permission == Some(Permission::Enabled);
        let spec = profile.spec.as_ref().ok().and_then(|spec| spec.restart.as_ref());
        let spec = spec.filter(|_| may_evict || permission == Some(Permission::DryRun));
        let causes = spec.map(|spec| self.causes(profile, spec, seen, now)).unwrap_or_default();

        status.restarts = profile.status.restarts.clone();
        for restart in status.restarts.iter_mut().filter(|it| it.phase == RestartPhase::Evicting) {
            let justification = match causes.iter().any(|(run, _)| **run == restart.job) {
                _ if !may_evict => Justification::Forbidden,
                _ if has_cleared(restart, &status.findings) => Justification::Cleared,
                true => Justification::Holds,
                false => Justification::Unknown,
            };
            self.carry_out(restart, seen, justification, now);
        }
        let has_pods = |job: &Run| seen.job_index.members.iter().any(|it| is_same_job(&it.run, job));
        history::prune(&mut status.restarts, has_pods, now);

        for (spec, (run, cause)) in spec.into_iter().cartesian_product(&causes) {
            // The job may have belonged to another profile before.
            let earlier =
                profiles.iter().flat_map(|it| &it.status.restarts).filter(|it| is_same_job(&it.job, run));
            if earlier.clone().any(|it| it.phase == RestartPhase::Evicting) {
                continue;
            }
            let proposal = Proposal { run, cause, count: earlier.map(|it| it.count).max().unwrap_or(0) };
            let obstacle = proposal.obstacle(spec.max_restarts, &profile.enforced).map(Err);
            if let Some(checked) =
                obstacle.or_else(|| self.check(profile, &proposal, &status.findings, may_evict))
            {
                let stored = profile.status.restarts.iter().find(|it| is_same_job(&it.job, run));
                history::enter(&mut status.restarts, proposal.decide(checked, !may_evict, stored, now));
            }
        }
    }

    /// After every profile has been followed.
    pub(crate) fn end_round(&mut self) {
        self.calls.end_round();
    }

    fn causes<'a>(
        &self,
        profile: &Profile,
        spec: &RestartSpec,
        seen: &Seen<'a>,
        now: Timestamp,
    ) -> Vec<(&'a Run, Cause<'a>)> {
        let own = seen.job_index.jobs.iter().filter(|(_, job)| job.policy.profile.uid() == profile.uid());
        let due = own.filter_map(|(run, job)| {
            let pods: Vec<_> = job.pods().filter(|pod| !pod.has_finished()).collect();
            let (snapshot, is_fenced) =
                (&seen.job_states.get(run)?.snapshot, |node: &str| self.nodes.is_fenced(node));
            Some((run, cause::find((run, &pods), snapshot, spec, is_fenced, now)?))
        });
        due.collect()
    }

    /// `None` until the evidence has been stored, which the eviction would destroy, and the API server has answered.
    fn check(
        &mut self,
        profile: &Profile,
        &Proposal { run, cause: Cause { finding, pods, .. }, .. }: &Proposal<'_>,
        next_findings: &[JobFinding],
        may_evict: bool,
    ) -> Option<Result<(), String>> {
        // A status has room for the evidence of only a few findings, and the job's record for the rest.
        let fits_status = lists(next_findings, run, finding) || finding.evidence.is_empty();
        if lists(next_findings, run, finding) && !lists(&profile.status.findings, run, finding) {
            return None;
        }
        if pods.len() > MAX_PODS {
            return Some(Err(format!("at most {MAX_PODS} pods are evicted at one time")));
        }
        let key = format!(
            "check {may_evict} {} {}",
            finding.id,
            digest(&Vec::from_iter(pods.iter().map(|it| it.uid())))
        );
        self.calls.poll(key, || {
            let (api, pods, record, id) =
                (self.api.clone(), owned(pods), record_name(run), finding.id.clone());
            async move {
                api.check(&pods, may_evict).await?;
                if fits_status { Ok(()) } else { api.check_record(&record, &id).await }
            }
        })
    }

    fn carry_out(
        &mut self,
        restart: &mut Restart,
        seen: &Seen<'_>,
        justification: Justification,
        now: Timestamp,
    ) {
        let pods = seen.job_index.members.iter().map(|member| member.pod);
        match decision::next_step(restart, pods, justification, now) {
            Step::Wait => {}
            Step::End(ended) => *restart = ended,
            Step::Evict(pods) => {
                self.calls.poll(format!("evict {:?}", restart.job), || {
                    let (api, pods, job) = (self.api.clone(), owned(&pods), restart.job.name.clone());
                    tracing::info!(namespace = api.namespace, job, pods = pods.len(), "evicting");
                    async move {
                        let outcome = api.evict(&pods).await;
                        outcome
                            .inspect_err(|error| tracing::warn!(namespace = api.namespace, job, "{error:#}"))
                    }
                });
            }
        }
    }
}

fn owned(pods: &[&Pod]) -> Vec<Pod> {
    pods.iter().copied().cloned().collect()
}

/// Whether the finding is among these, open and with its evidence.
fn lists(listed: &[JobFinding], run: &Run, finding: &Finding) -> bool {
    let evidence = finding.shortened().evidence;
    let has_stack = |it: &Finding| it.evidence.first() == evidence.first();
    listed.iter().any(|it| {
        it.job == *run && it.finding.id == finding.id && it.finding.is_open() && has_stack(&it.finding)
    })
}

fn has_cleared(restart: &Restart, listed: &[JobFinding]) -> bool {
    let mut its = listed.iter().filter(|it| it.job == restart.job && it.finding.id == restart.finding);
    its.any(|it| it.state() == FindingState::Cleared)
}
