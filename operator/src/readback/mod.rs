//! Reads Prometheus back, to say whether each job is really scraped, and to follow jobs that keep another profiler.
//!
//! The asking goes on in the background and no agent's finding passes through here, so a Prometheus that is slow or
//! down changes nothing else.

mod external_profiler;
mod queries;
mod scrapes;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use jiff::Timestamp;

pub(crate) use self::scrapes::{DiscoveryMethod, ScrapeVerdict};

use self::external_profiler::Observer;
use self::queries::{Answers, QueryTask, Questions};
use self::scrapes::Debounce;
use crate::config::Config;
use crate::job_index::{Job, JobIndex};
use crate::job_records::{JobRecords, JobStates};
use crate::profile::{Period, Phase, Policy, Run};

/// What Prometheus has of each running job. `None` if the installer has named no Prometheus.
pub(crate) type Verdicts<'a> = Option<&'a BTreeMap<Run, ScrapeVerdict>>;

/// One namespace's reading.
pub(crate) struct Readback {
    asker: Option<QueryTask>,
    judge: Evaluator,
}

impl Readback {
    pub(crate) fn start(config: &Config, namespace: &str) -> Self {
        Self { asker: QueryTask::start(config, namespace), judge: Evaluator::new(config.readback.interval) }
    }

    /// Takes in the latest answers, and returns what is concluded of the jobs that keep another profiler.
    pub(crate) fn follow(
        &mut self,
        job_index: &JobIndex<'_>,
        job_records: &JobRecords,
        route: impl Fn(&Run, Policy<'_>) -> DiscoveryMethod,
        now: Timestamp,
    ) -> JobStates {
        let Some(asker) = &mut self.asker else { return JobStates::new() };
        asker.ask(Questions::about(job_index));
        self.judge.weigh(asker.news().as_deref(), job_index, job_records, route, now)
    }

    pub(crate) fn verdicts(&self) -> Verdicts<'_> {
        self.asker.as_ref().map(|_| &self.judge.verdicts)
    }

    /// Whether a status that is written now would lack only Prometheus's first answer.
    pub(crate) fn is_waiting(&self) -> bool {
        self.asker.as_ref().is_some_and(QueryTask::owes_its_first)
    }
}

/// The pure part.
struct Evaluator {
    patience: Debounce,
    verdicts: BTreeMap<Run, ScrapeVerdict>,
    observers: BTreeMap<Run, Observer>,
}

impl Evaluator {
    fn new(interval: Period) -> Self {
        Self { patience: Debounce::new(interval), verdicts: BTreeMap::new(), observers: BTreeMap::new() }
    }

    fn weigh(
        &mut self,
        news: Option<&Answers>,
        job_index: &JobIndex<'_>,
        job_records: &JobRecords,
        route: impl Fn(&Run, Policy<'_>) -> DiscoveryMethod,
        now: Timestamp,
    ) -> JobStates {
        let mut earlier = std::mem::take(&mut self.verdicts);
        let mut observers = std::mem::take(&mut self.observers);
        for (run, job) in running(&job_index.jobs).chain(running(&job_index.external_profilers)) {
            let is_external_profiler = job_index.external_profilers.contains_key(run);
            let verdict = match news {
                _ if !job.policy.spec.prometheus.enabled => Some(ScrapeVerdict::Off),
                None => None,
                Some(Err(problem)) => Some(ScrapeVerdict::Unknown(problem.clone())),
                Some(Ok(facts)) if !is_external_profiler => {
                    Some(self.patience.of_agents(job, &facts.agents, route(run, job.policy), now))
                }
                Some(Ok(facts)) => facts.external_profilers.get(run).map(|readings| match readings {
                    Err(problem) => ScrapeVerdict::Unknown(problem.clone()),
                    Ok(readings) => {
                        let new = || Observer::new(job_records.checkpoint(run));
                        observers.entry(run.clone()).or_insert_with(new).take_in(job, readings, now);
                        self.patience.of_readings(job, readings, now)
                    }
                }),
            };
            let earlier = earlier.remove(run).filter(|verdict| *verdict != ScrapeVerdict::Off);
            self.verdicts.insert(run.clone(), verdict.or(earlier).unwrap_or(ScrapeVerdict::Pending));
            self.observers.extend(observers.remove_entry(run).filter(|_| is_external_profiler));
        }
        if matches!(news, Some(Ok(_))) || self.verdicts.is_empty() {
            self.patience.end_round();
        }
        self.observers.iter().map(|(run, observer)| (run.clone(), observer.state.clone())).collect()
    }
}

fn running<'a, 'b>(jobs: &'a BTreeMap<Run, Job<'b>>) -> impl Iterator<Item = (&'a Run, &'a Job<'b>)> {
    jobs.iter().filter(|(_, job)| job.phase() == Phase::Running)
}
