//! What must hold after every fault.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ncclscope_e2e::condition;
use serde_json::json;

use crate::rig::{Rig, wait_until_injecting};

/// A busy machine makes a call late too, but not by this.
const MAX_LATE_MILLIS: u64 = 1000;
/// Over what each took before any fault.
const OPERATOR_MAY_GROW_MB: f64 = 16.0;
const AGENT_MAY_GROW_MB: f64 = 4.0;
/// Its agent is never restarted, so a leak would add up.
const UNTOUCHED_RANK: usize = 3;

pub(crate) struct Aftermath {
    recovered_in: Duration,
    named_in: Duration,
    late_millis: u64,
    operator_mb: f64,
    agent_mb: f64,
}

impl Aftermath {
    pub(crate) const HEADINGS: &str = "Recovered in | Link named in | Job's latest call | Operator | Agent";
}

impl fmt::Display for Aftermath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { recovered_in, named_in, late_millis, operator_mb, agent_mb } = self;
        let [recovered, named] = [recovered_in, named_in].map(Duration::as_secs_f64);
        write!(
            f,
            "{recovered:.0} s | {named:.0} s | {late_millis} ms | {operator_mb:.0} MB | {agent_mb:.0} MB"
        )
    }
}

pub(crate) struct Judge<'a> {
    rig: &'a Rig,
    steps_seen: usize,
    first_megabytes: Option<(f64, f64)>,
}

impl<'a> Judge<'a> {
    pub(crate) fn new(rig: &'a Rig) -> Self {
        Self { rig, steps_seen: 0, first_megabytes: None }
    }

    /// To be called as a fault ends.
    pub(crate) fn examine(&mut self) -> Result<Aftermath> {
        let (rig, began) = (self.rig, Instant::now());
        let status = rig.fresh_status_when("all is well again", |status| {
            status["pods"] == json!({"matched": 4, "injected": 4, "reporting": 4})
                && ["Ready", "Provisioned"].iter().all(|name| condition(status, name)["status"] == "True")
        })?;
        wait_until_injecting(rig.kube())?;
        let recovered_in = began.elapsed();
        rig.accuses_nothing(&status)?;

        let began = Instant::now();
        let named_in = rig.slow_link_named().map(|_| began.elapsed())?;
        rig.slow_link_cleared()?;
        // The job's dashboard and its record.
        rig.provisioned_when(2)?;
        let (operator_mb, agent_mb) = self.flat_memory()?;
        Ok(Aftermath { recovered_in, named_in, late_millis: self.punctual_job()?, operator_mb, agent_mb })
    }

    fn punctual_job(&mut self) -> Result<u64> {
        self.rig.job.runs_undisturbed()?;
        let steps = self.rig.job.lateness()?;
        let latest = steps[std::mem::replace(&mut self.steps_seen, steps.len())..].iter().copied().max();
        ensure!(latest.is_some_and(|millis| millis < MAX_LATE_MILLIS), "the job stalled for {latest:?} ms");
        Ok(latest.unwrap_or_default())
    }

    fn flat_memory(&mut self) -> Result<(f64, f64)> {
        let kibibytes = self.rig.job.shell(UNTOUCHED_RANK, "awk '/VmRSS/ {print $2}' /proc/$agent/status")?;
        let (operator, agent) =
            (self.rig.operator_megabytes()?, kibibytes.trim().parse::<f64>()? * 1024.0 / 1e6);
        let first = *self.first_megabytes.get_or_insert((operator, agent));
        ensure!(
            operator < first.0 + OPERATOR_MAY_GROW_MB && agent < first.1 + AGENT_MAY_GROW_MB,
            "the operator and an agent grew from {first:.0?} to {:.0?} MB",
            (operator, agent)
        );
        Ok((operator, agent))
    }
}
