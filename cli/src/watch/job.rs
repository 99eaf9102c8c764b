//! Follows one job under `ncclscope run`, by calling its collector as its own tasks do.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use jiff::Timestamp;
use ncclscope_model::{Health, Snapshot};
use ncclscope_operator::profile::{Coverage, JobFinding, JobStatus, Phase, Run, Status};
use ncclscope_rendezvous::messages::{Order, Purpose};
use ncclscope_rendezvous::{Address, Meeting, Secret, Stream, environment, receive};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::overview::{Overview, Profile};

const SILENT_AFTER: Duration = Duration::from_secs(15);
const PAUSE: Duration = Duration::from_secs(1);
/// A collector that has died is back long before that.
const MAX_CALLS: usize = 10;

pub(super) struct JobSource {
    meeting: Meeting,
    name: String,
    stream: Box<dyn Stream>,
}

impl JobSource {
    pub(super) async fn at(address: Address) -> Result<(Self, Overview)> {
        Self::call(Meeting::At(address, Secret::given(&environment)?)).await
    }

    /// The latest step that answers, of this Slurm job or else of any.
    pub(super) async fn of_job(id: Option<&str>) -> Result<(Self, Overview)> {
        let (prefix, mut failure) = (id.map(|id| format!("{}.", id.trim())).unwrap_or_default(), None);
        for meeting in Meeting::of_jobs(&prefix, &environment) {
            match Self::call(meeting).await {
                Ok(found) => return Ok(found),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        let job = id.map_or("your latest job".into(), |id| format!("job {id}"));
        match failure {
            Some(error) => Err(error.context(format!("{job} has ended, or cannot be reached from here"))),
            None => bail!(
                "there is no sign of {job} in this folder or in ~/.cache/ncclscope. It must be yours, and be running \
                 `ncclscope run` under srun or mpirun"
            ),
        }
    }

    async fn call(meeting: Meeting) -> Result<(Self, Overview)> {
        let mut stream = meeting.call(|_| Ok(Purpose::Watch)).await?;
        let (name, _) = timeout(SILENT_AFTER, receive(&mut stream)).await??;
        let mut source = Self { meeting, name, stream };
        source.next().await.map(|overview| (source, overview))
    }

    async fn next(&mut self) -> Result<Overview> {
        match timeout(SILENT_AFTER, receive(&mut self.stream)).await.context("it has gone silent")??.0 {
            Order::State(snapshot) => Ok(overview(&self.name, &snapshot)),
            _ => bail!("it has sent something other than its state"),
        }
    }

    /// It ends with the job, or with an error if that is lost from sight.
    pub(super) async fn follow(mut self, overview: watch::Sender<Overview>) -> Result<()> {
        while overview.borrow().jobs().iter().any(|entry| entry.job.phase != Phase::Finished) {
            let mut next = self.next().await;
            for _ in 0..MAX_CALLS {
                let Err(error) = &next else { break };
                let trouble = (Timestamp::now(), format!("the job's collector does not answer: {error:#}"));
                overview.send_modify(|overview| _ = overview.trouble.get_or_insert(trouble));
                sleep(PAUSE).await;
                next = Self::call(self.meeting.clone()).await.map(|(source, overview)| {
                    self = source;
                    overview
                });
            }
            overview
                .send_replace(next.map_err(|_| anyhow!("the job was killed, or can no longer be reached"))?);
        }
        Ok(())
    }
}

/// As the operator would have it in a status.
fn overview(name: &str, snapshot: &Snapshot) -> Overview {
    let run = Run { kind: "Job".into(), name: name.into(), uid: None, attempt: 0 };
    let (health, job_has_finished) = (snapshot.health(), snapshot.ended_at.is_some());
    let job = JobStatus {
        run: run.clone(),
        phase: if job_has_finished { Phase::Finished } else { Phase::Running },
        // Before its first round, a collector knows of no gap.
        health: Some(if snapshot.ranks == 0 { health.min(Health::Unknown) } else { health }),
        health_message: snapshot.counted_gaps().next().map(|gap| gap.message.clone()),
        goodput: None,
        ranks: snapshot.ranks,
        nodes: snapshot.nodes,
        coverage: Coverage::of(&snapshot.details),
        scrape: None,
        scrape_message: None,
        dashboard_uid: None,
        record: None,
        finished_at: snapshot.ended_at,
    };
    let findings = snapshot.findings.iter().cloned();
    let findings = findings.map(|finding| JobFinding {
        job: run.clone(),
        job_has_finished,
        finding,
        whereabouts: Vec::new(),
    });
    let status = Status { jobs: vec![job], findings: findings.collect(), ..Status::default() };
    let profiles = [((String::new(), String::new()), Profile::of(status))].into();
    Overview { profiles, ..Overview::default() }
}
