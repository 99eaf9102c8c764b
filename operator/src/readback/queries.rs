//! The task that asks Prometheus about one namespace.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ncclscope_prometheus::{Client, Error, Series};
use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;

use super::external_profiler::Readings;
use super::running;
use super::scrapes::ScrapedTargets;
use crate::config::Config;
use crate::config::prometheus::Settings;
use crate::job_index::{Job, JobIndex};
use crate::profile::Run;
use crate::task::{Task, spawn};

const PATIENCE: Duration = Duration::from_secs(10);
/// For a namespace. Each costs two queries.
const MAX_EXTERNAL_PROFILERS: usize = 50;
/// Bounds the memory that answers take, and our weight on Prometheus.
static QUERIES_AT_ONCE: Semaphore = Semaphore::const_new(4);

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Questions {
    has_agents: bool,
    /// Each such job's host names.
    external_profilers: BTreeMap<Run, BTreeSet<String>>,
}

/// Or why Prometheus cannot be read.
pub(super) type Answers = Result<Facts, String>;

#[derive(Debug, Default)]
pub(super) struct Facts {
    pub agents: ScrapedTargets,
    pub external_profilers: BTreeMap<Run, Result<Readings, String>>,
}

impl Questions {
    pub(super) fn about(job_index: &JobIndex<'_>) -> Self {
        let is_wanted = |(_, job): &(&Run, &Job<'_>)| job.policy.spec.prometheus.enabled;
        let hosts = |job: &Job<'_>| {
            job.pods().filter(|pod| pod.is_running()).flat_map(crate::external::hosts).collect()
        };
        let external = running(&job_index.external_profilers).filter(is_wanted);
        Self {
            has_agents: running(&job_index.jobs).any(|job| is_wanted(&job)),
            external_profilers: external.map(|(run, job)| (run.clone(), hosts(job))).collect(),
        }
    }

    fn has_any(&self) -> bool {
        self.has_agents || !self.external_profilers.is_empty()
    }
}

pub(super) struct QueryTask {
    questions: watch::Sender<Questions>,
    answers: watch::Receiver<Option<Arc<Answers>>>,
    _task: Task,
}

impl QueryTask {
    pub(super) fn start(config: &Config, namespace: &str) -> Option<Self> {
        let settings = &config.readback;
        let (address, Settings { access, interval, .. }) = (settings.url.clone()?, settings.clone());
        let (query, namespace) = (ScrapedTargets::query(config, namespace), namespace.to_owned());
        let (questions, mut asked) = watch::channel(Questions::default());
        let (publish, answers) = watch::channel(None);
        let task = spawn(async move {
            let mut last_problem = None;
            while let Ok(questions) = asked.wait_for(Questions::has_any).await.map(|it| it.clone()) {
                // Made anew, so that a renewed CA file is read.
                let facts = async {
                    let address = address.as_ref().map_err(|problem| Error::Setting(problem.clone()))?;
                    answer(&Client::new(address, &access, PATIENCE)?, &query, &questions).await
                };
                let answers = facts.await.map_err(|error| error.to_string());
                let problem = answers.as_ref().err().cloned();
                if let Some(problem) = problem.as_ref().filter(|_| problem != last_problem) {
                    tracing::warn!(namespace, "{problem}");
                }
                last_problem = problem;
                publish.send_replace(Some(Arc::new(answers)));
                sleep(interval.duration()).await;
            }
        });
        Some(Self { questions, answers, _task: task })
    }

    pub(super) fn ask(&self, questions: Questions) {
        if *self.questions.borrow() != questions {
            self.questions.send_replace(questions);
        }
    }

    /// Each answer is returned once.
    pub(super) fn news(&mut self) -> Option<Arc<Answers>> {
        let answers = self.answers.borrow_and_update();
        answers.clone().filter(|_| answers.has_changed())
    }

    pub(super) fn owes_its_first(&self) -> bool {
        let is_taken = self.answers.borrow().is_some() && self.answers.has_changed().is_ok_and(|new| !new);
        self.questions.borrow().has_any() && !is_taken
    }
}

async fn answer(client: &Client, query: &str, questions: &Questions) -> Result<Facts, Error> {
    let mut facts = Facts { agents: ScrapedTargets::of(&ask(client, query).await?), ..Facts::default() };
    if questions.has_agents && facts.agents.is_blank() {
        facts.agents.store_is_empty = ask(client, "group(up)").await?.is_empty();
    }
    for (index, (run, hosts)) in questions.external_profilers.iter().enumerate() {
        let readings = async {
            let [inspector, mosaic] = Readings::queries(hosts);
            Ok(Readings::of(ask(client, &inspector).await?, ask(client, &mosaic).await?))
        };
        let readings = match index {
            ..MAX_EXTERNAL_PROFILERS => readings.await.map_err(|error: Error| error.to_string()),
            _ => Err(format!(
                "only {MAX_EXTERNAL_PROFILERS} jobs of a namespace that keep another profiler are followed"
            )),
        };
        facts.external_profilers.insert(run.clone(), readings);
    }
    Ok(facts)
}

async fn ask(client: &Client, query: &str) -> Result<Vec<Series>, Error> {
    let _turn = QUERIES_AT_ONCE.acquire().await;
    client.instant(query, None).await
}
