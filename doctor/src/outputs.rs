//! The last checks, Prometheus and the dashboard, which no finding depends on.

use ncclscope_model::words::count;

use super::checkup::{CheckState, broken};
use super::observe::ClusterView;
use super::profiles::{self, condition, home, title};
use ncclscope_operator::profile::{JobStatus, Phase, Profile, Run, Scrape, Truth};

/// The running jobs in question.
pub(super) fn jobs(seen: &ClusterView) -> impl Iterator<Item = (&Profile, &JobStatus)> {
    let wanted = seen.under_check.as_ref().map(|under_check| Run::of(&under_check.pod));
    // A job whose pods belong to several profiles is listed by one.
    let all = seen.all_profiles().iter().flat_map(|it| it.status.jobs.iter().map(move |job| (&**it, job)));
    all.filter(move |(_, JobStatus { run, phase, .. })| {
        *phase == Phase::Running
            && wanted.as_ref().is_none_or(|it| it.kind == run.kind && it.name == run.name)
    })
}

pub(super) fn prometheus(seen: &ClusterView) -> CheckState {
    let scraped = jobs(seen).filter(|(_, job)| job.scrape == Some(Scrape::Up)).count();
    let state = |(profile, job): (&Profile, &JobStatus)| {
        let (name, message) = (name(profile, job), job.scrape_message.clone().unwrap_or_default());
        match job.scrape {
            Some(Scrape::Up) => {
                CheckState::Ok(format!("it has the metrics of {}", count(scraped, "running job")))
            }
            Some(Scrape::Off) => {
                CheckState::Idle(format!("spec.prometheus.enabled is false in {}", title(profile)))
            }
            Some(Scrape::Pending) => CheckState::Unknown(format!("it is still given time to find {name}")),
            Some(Scrape::Unknown) => CheckState::Unknown(format!("the operator cannot read it: {message}")),
            Some(fault) => broken(format!("the metrics of {name} are {fault:?}"), message),
            None if let Some(unset) =
                condition(profile, "Scraped").filter(|it| it.reason == "NoPrometheus") =>
            {
                CheckState::Unknown(format!("the operator does not read it: {}", unset.message))
            }
            None => CheckState::Unknown(format!("the operator has not asked it about {name} yet")),
        }
    };
    CheckState::worst(jobs(seen).map(state)).unwrap_or_else(no_job)
}

pub(super) fn dashboard(seen: &ClusterView) -> CheckState {
    let refusals = profiles::relevant(seen).into_iter().filter_map(|profile| {
        let refused = condition(profile, "Provisioned").filter(|it| it.status == Truth::False)?;
        Some(broken(
            format!("the API server refused an object of {}: {}", title(profile), refused.message),
            "raise the quota or change the policy that it names. The operator tries again by itself",
        ))
    });
    let state = |(profile, job): (&Profile, &JobStatus)| {
        let name = name(profile, job);
        let Some(uid) = &job.dashboard_uid else {
            return CheckState::Idle(format!("spec.grafana.enabled is false in {}", title(profile)));
        };
        match &seen.dashboards[home(profile)] {
            Err(unread) => CheckState::Unknown(unread.to_string()),
            Ok(ids) if ids.contains(&job.run.job_id(home(profile))) => {
                CheckState::Ok(format!("that of {name} is stored, for Grafana to load as /d/{uid}"))
            }
            Ok(_) => broken(
                format!("{name} has no dashboard"),
                "unless the job has only just started, see the operator's log",
            ),
        }
    };
    CheckState::worst(refusals).or_else(|| CheckState::worst(jobs(seen).map(state))).unwrap_or_else(no_job)
}

fn name(profile: &Profile, job: &JobStatus) -> String {
    format!("{} {}/{}", job.run.kind, home(profile), job.run.name)
}

fn no_job() -> CheckState {
    CheckState::Idle("no profiled job is running".into())
}
