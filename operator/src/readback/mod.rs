//! Reads Prometheus back, to say whether each job is really scraped, and to follow jobs that keep another profiler.
//!
//! The asking goes on in the background and no agent's finding passes through here, so a Prometheus that is slow or
//! down changes nothing else.

mod asking;
mod guest;
mod inspector;
mod scrapes;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use jiff::Timestamp;
use ncclscope_prometheus::{Access, Address};

pub(crate) use self::guest::{is_guest, note_guests};
pub(crate) use self::scrapes::{Route, Verdict};

use self::asking::{Answers, Asker, Questions};
use self::guest::Observer;
use self::scrapes::Patience;
use crate::collect::Outlooks;
use crate::ledger::Ledger;
use crate::profile::{Period, Phase, Policy, Run};
use crate::survey::{Job, Survey};

/// The installer's settings. A profile has none, or a tenant could aim the operator and its token anywhere.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "readback")]
pub(crate) struct Settings {
    /// Prometheus, Mimir, Thanos or VictoriaMetrics, to check that jobs are scraped [default: none is read]
    #[arg(long = "prometheus-url", value_name = "URL", value_parser = url)]
    #[arg(env = "NCCLSCOPE_PROMETHEUS_URL", hide_env_values = true)]
    pub url: Option<Result<Address, String>>,
    #[command(flatten)]
    pub access: Access,
    /// How often it is read, for each namespace that has a running job
    #[arg(long = "prometheus-interval", value_name = "TIME", default_value = "30s", value_parser = interval)]
    pub interval: Period,
}

/// A bad one goes to the statuses. To refuse it here would stop the webhook, and print its password.
fn url(text: &str) -> Result<Result<Address, String>, Infallible> {
    Ok(text.parse().map_err(|problem| format!("Prometheus's URL is not valid: {problem}")))
}

fn interval(text: &str) -> Result<Period, String> {
    let period = Period::try_from(text.to_owned())?;
    let is_sane = (Period::seconds(1)..=Period::seconds(600)).contains(&period);
    is_sane.then_some(period).ok_or("it must be from 1s to 10m".into())
}

/// What Prometheus has of each running job. `None` if the installer has named no Prometheus.
pub(crate) type Verdicts<'a> = Option<&'a BTreeMap<Run, Verdict>>;

/// One namespace's reading.
pub(crate) struct Readback {
    asker: Option<Asker>,
    judge: Judge,
}

impl Readback {
    pub(crate) fn start(settings: &Settings, cluster: &str, namespace: &str) -> Self {
        Self { asker: Asker::start(settings, cluster, namespace), judge: Judge::new(settings.interval) }
    }

    /// Takes in the latest answers, and returns what is concluded of the jobs that keep another profiler.
    pub(crate) fn follow(
        &mut self,
        survey: &Survey<'_>,
        ledger: &Ledger,
        route: impl Fn(&Run, Policy<'_>) -> Route,
        now: Timestamp,
    ) -> Outlooks {
        let Some(asker) = &mut self.asker else { return Outlooks::new() };
        asker.ask(Questions::about(survey));
        self.judge.weigh(asker.news().as_deref(), survey, ledger, route, now)
    }

    pub(crate) fn verdicts(&self) -> Verdicts<'_> {
        self.asker.as_ref().map(|_| &self.judge.verdicts)
    }

    /// Whether a status that is written now would lack only Prometheus's first answer.
    pub(crate) fn is_waiting(&self) -> bool {
        self.asker.as_ref().is_some_and(Asker::owes_its_first)
    }
}

/// The pure part.
struct Judge {
    patience: Patience,
    verdicts: BTreeMap<Run, Verdict>,
    observers: BTreeMap<Run, Observer>,
}

impl Judge {
    fn new(interval: Period) -> Self {
        Self { patience: Patience::new(interval), verdicts: BTreeMap::new(), observers: BTreeMap::new() }
    }

    fn weigh(
        &mut self,
        news: Option<&Answers>,
        survey: &Survey<'_>,
        ledger: &Ledger,
        route: impl Fn(&Run, Policy<'_>) -> Route,
        now: Timestamp,
    ) -> Outlooks {
        let mut earlier = std::mem::take(&mut self.verdicts);
        let mut observers = std::mem::take(&mut self.observers);
        for (run, job) in running(&survey.jobs).chain(running(&survey.guests)) {
            let is_guest = survey.guests.contains_key(run);
            let verdict = match news {
                _ if !job.policy.spec.prometheus.enabled => Some(Verdict::Off),
                None => None,
                Some(Err(problem)) => Some(Verdict::Unknown(problem.clone())),
                Some(Ok(facts)) if !is_guest => {
                    Some(self.patience.of_agents(job, &facts.agents, route(run, job.policy), now))
                }
                Some(Ok(facts)) => facts.guests.get(run).map(|readings| match readings {
                    Err(problem) => Verdict::Unknown(problem.clone()),
                    Ok(readings) => {
                        let new = || Observer::new(ledger.legacy(run).findings, now);
                        observers.entry(run.clone()).or_insert_with(new).take_in(job, readings, now);
                        self.patience.of_guest(job, readings, now)
                    }
                }),
            };
            let earlier = earlier.remove(run).filter(|verdict| *verdict != Verdict::Off);
            self.verdicts.insert(run.clone(), verdict.or(earlier).unwrap_or(Verdict::Pending));
            self.observers.extend(observers.remove_entry(run).filter(|_| is_guest));
        }
        if matches!(news, Some(Ok(_))) || self.verdicts.is_empty() {
            self.patience.end_round();
        }
        self.observers.iter().map(|(run, observer)| (run.clone(), Arc::clone(observer.outlook()))).collect()
    }
}

fn running<'a, 'b>(jobs: &'a BTreeMap<Run, Job<'b>>) -> impl Iterator<Item = (&'a Run, &'a Job<'b>)> {
    jobs.iter().filter(|(_, job)| job.phase() == Phase::Running)
}
