//! The last steps, Prometheus and the dashboard, which no finding depends on.

use ncclscope_model::words::count;

use super::checkup::State;
use super::observe::Seen;
use super::profiles::{self, condition, home, title};
use crate::profile::{JobStatus, Phase, Profile, Run, Scrape, Truth};

/// The running jobs in question.
pub(super) fn jobs(seen: &Seen) -> impl Iterator<Item = (&Profile, &JobStatus)> {
    let wanted = seen.patient.as_ref().map(|patient| Run::of(&patient.pod));
    // A job whose pods belong to several profiles is listed by one.
    let all = seen.all_profiles().iter().flat_map(|it| it.status.jobs.iter().map(move |job| (&**it, job)));
    all.filter(move |(_, JobStatus { run, phase, .. })| {
        *phase == Phase::Running
            && wanted.as_ref().is_none_or(|it| it.kind == run.kind && it.name == run.name)
    })
}

pub(super) fn prometheus(seen: &Seen) -> State {
    let scraped = jobs(seen).filter(|(_, job)| job.scrape == Some(Scrape::Up)).count();
    let state = |(profile, job): (&Profile, &JobStatus)| {
        let (name, message) = (name(profile, job), job.scrape_message.clone().unwrap_or_default());
        match job.scrape {
            Some(Scrape::Up) => State::Ok(format!("it has the metrics of {}", count(scraped, "running job"))),
            Some(Scrape::Off) => {
                State::Idle(format!("spec.prometheus.enabled is false in {}", title(profile)))
            }
            Some(Scrape::Pending) => State::Unknown(format!("it is still given time to find {name}")),
            Some(Scrape::Unknown) => State::Unknown(format!("the operator cannot read it: {message}")),
            Some(fault) => State::broken(format!("the metrics of {name} are {fault:?}"), message),
            None => {
                State::Unknown(match condition(profile, "Scraped").filter(|it| it.reason == "NoPrometheus") {
                    Some(unset) => format!("the operator does not read it: {}", unset.message),
                    None => format!("the operator has not asked it about {name} yet"),
                })
            }
        }
    };
    State::worst(jobs(seen).map(state)).unwrap_or_else(no_job)
}

pub(super) fn dashboard(seen: &Seen) -> State {
    let refusals = profiles::relevant(seen).into_iter().filter_map(|profile| {
        let refused = condition(profile, "Provisioned").filter(|it| it.status == Truth::False)?;
        Some(State::broken(
            format!("the API server refused an object of {}: {}", title(profile), refused.message),
            "raise the quota or change the policy that it names. The operator tries again by itself",
        ))
    });
    let state = |(profile, job): (&Profile, &JobStatus)| {
        let name = name(profile, job);
        let Some(uid) = &job.dashboard_uid else {
            return State::Idle(format!("spec.grafana.enabled is false in {}", title(profile)));
        };
        match &seen.dashboards[home(profile)] {
            Err(unread) => State::Unknown(unread.to_string()),
            Ok(ids) if ids.contains(&job.run.job_id(home(profile))) => {
                State::Ok(format!("that of {name} is stored, for Grafana to load as /d/{uid}"))
            }
            Ok(_) => State::broken(
                format!("{name} has no dashboard"),
                "unless the job has only just started, see the operator's log",
            ),
        }
    };
    State::worst(refusals).or_else(|| State::worst(jobs(seen).map(state))).unwrap_or_else(no_job)
}

fn name(profile: &Profile, job: &JobStatus) -> String {
    format!("{} {}/{}", job.run.kind, home(profile), job.run.name)
}

fn no_job() -> State {
    State::Idle("no profiled job is running".into())
}
