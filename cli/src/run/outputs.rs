//! `run`'s metrics: an agent's, and in the task that has the collector the operator's too, under the same names.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use ncclscope_agent::{Agent, Exporter, MetricSettings};
use ncclscope_metrics::{JOB_INFO, Labels, Messages, Metric, MetricSet, write_health, write_job};
use ncclscope_model::{CoverageGap, Health, Snapshot};

use crate::outputs::OutputPlan;
use crate::say;

/// How long a dead collector may keep us after the command has ended.
const LAST_DELIVERY_WITHIN: Duration = Duration::from_secs(3);
/// Every series has the labels, and stores refuse values much longer than this.
const MAX_LABEL: usize = 1024;
/// If we are killed our textfile stays, and this is how alerts know not to believe it.
const UPDATED: Metric =
    Metric::gauge("ncclscope_job_update_time_seconds", "When a running job's series were last renewed");

#[derive(clap::Args)]
#[group(id = "outputs")]
#[command(next_help_heading = "Metrics")]
pub(super) struct Flags {
    /// Answer GET /metrics at this address, such as :9464 or localhost:9464
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    pub(super) shared: crate::outputs::Flags,
}

/// A port alone is on every address, as with Prometheus's exporters.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim();
    let on_all =
        text.trim_start_matches(':').parse().ok().map(|port: u16| (Ipv4Addr::UNSPECIFIED, port).into());
    let named = || text.to_socket_addrs().ok()?.min();
    on_all.or_else(named).ok_or("write an address and a port, such as :9464, localhost:9464 or [::]:9464")
}

pub(super) struct Outputs {
    pub(super) settings: MetricSettings,
    exporter: Exporter,
    messages: Messages,
}

impl Outputs {
    /// One of several tasks does without a port that is taken, since the others would wait for its ranks.
    pub(super) fn start(
        Flags { listen, shared }: Flags,
        command: &[OsString],
        is_only_task: bool,
    ) -> Result<Self> {
        let program = command.first().and_then(|program| Path::new(program).file_name()).unwrap_or_default();
        let name = format!("{}-{}", program.display(), std::process::id());
        let mut plan = OutputPlan::new(shared, &name, listen.is_some());
        if let Some((label, _)) = plan.labels.pairs().iter().find(|(_, value)| value.len() > MAX_LABEL) {
            bail!("the metrics' label {label} is longer than {MAX_LABEL} bytes: give a shorter name");
        }
        let mut exporter = Exporter::new(plan.labels.clone(), plan.settings.interval);
        match listen.map(|address| exporter.listen_on(address).context("--listen")) {
            Some(Ok(address)) => say(format_args!("metrics are at http://{address}/metrics")),
            Some(Err(error)) if is_only_task => return Err(error),
            Some(Err(error)) => say(format_args!("{error:#}. This task serves no metrics")),
            None => {}
        }
        plan.start(&mut exporter)?;
        plan.warnings.iter().for_each(say);
        Ok(Self { settings: plan.settings, exporter, messages: Messages::default() })
    }

    pub(super) fn round(&mut self, agent: &Agent, snapshot: Option<&Snapshot>, now: Timestamp) {
        snapshot.iter().for_each(|snapshot| self.messages.update(now, &snapshot.findings));
        self.exporter.offer(|labels| {
            let mut page = page(agent, snapshot, &self.messages, labels);
            page.set(JOB_INFO, labels, 1.0);
            page.set(UPDATED, labels, now.as_second() as f64);
            page
        });
    }

    pub(super) fn finish(mut self, agent: &Agent, snapshot: Option<&Snapshot>) {
        snapshot.iter().for_each(|snapshot| self.messages.update(Timestamp::now(), &snapshot.findings));
        self.exporter.finish(LAST_DELIVERY_WITHIN, |labels| page(agent, snapshot, &self.messages, labels));
    }
}

fn page(agent: &Agent, snapshot: Option<&Snapshot>, messages: &Messages, labels: &Labels) -> MetricSet {
    let mut page = agent.page(labels);
    let Some(snapshot) = snapshot else { return page };
    // With no rank seen, zero findings would say that the job is healthy.
    if snapshot.ranks > 0 {
        write_job(&mut page, labels, snapshot, messages);
    } else {
        let reason = snapshot.counted_gaps().next().map_or(CoverageGap::NO_RANKS, |gap| &gap.reason);
        write_health(&mut page, labels, Health::Unknown, reason);
    }
    page
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_may_be_a_port_alone() {
        for (typed, meant) in
            [(":9464", "0.0.0.0:9464"), (" 9464", "0.0.0.0:9464"), ("[::]:9464", "[::]:9464")]
        {
            assert_eq!(address(typed), Ok(meant.parse().unwrap()));
        }
        assert!(address("127.0.0.1").is_err() && address(":65536").is_err());
    }
}
