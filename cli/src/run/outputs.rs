//! `run`'s metrics: an agent's and the operator's together, under the same names.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use ncclscope_agent::{Agent, Exporter, MetricSettings};
use ncclscope_diagnosis::Diagnosis;
use ncclscope_metrics::{JOB_INFO, Job, Labels, LinkTable, Metric, Page, Tally};
use ncclscope_model::Finding;

use crate::outputs::Plan;
use crate::say;

/// How long a dead collector may keep us after the command has ended.
const LAST_DELIVERY_WITHIN: Duration = Duration::from_secs(3);
/// Every series has the labels, and stores refuse values much longer than this.
const LONGEST_LABEL: usize = 1024;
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
    began_at: Timestamp,
    tally: Tally,
}

impl Outputs {
    pub(super) fn start(Flags { listen, shared }: Flags, command: &[OsString]) -> Result<Self> {
        let program = command.first().and_then(|program| Path::new(program).file_name()).unwrap_or_default();
        let name = format!("{}-{}", program.display(), std::process::id());
        let mut plan = Plan::new(shared, &name, listen.is_some());
        if let Some((label, _)) = plan.labels.pairs().iter().find(|(_, value)| value.len() > LONGEST_LABEL) {
            bail!("the metrics' label {label} is longer than {LONGEST_LABEL} bytes: give a shorter name");
        }
        let mut exporter = Exporter::new(plan.labels.clone(), plan.settings.interval);
        if let Some(address) = listen {
            say(format_args!(
                "metrics are at http://{}/metrics",
                exporter.listen_on(address).context("--listen")?
            ));
        }
        plan.start(&mut exporter)?;
        plan.warnings.iter().for_each(say);
        Ok(Self { settings: plan.settings, exporter, began_at: Timestamp::now(), tally: Tally::default() })
    }

    pub(super) fn round(&mut self, agent: &Agent, diagnosis: &Diagnosis, now: Timestamp) {
        let findings = diagnosis.findings();
        self.tally.count(now, diagnosis.ranks(), &findings, |finding| diagnosis.lost_share(finding));
        self.exporter.offer(|labels| {
            let mut page = page(agent, diagnosis, &findings, (self.began_at, &self.tally), labels);
            page.set(JOB_INFO, labels, 1.0);
            page.set(UPDATED, labels, now.as_second() as f64);
            page
        });
    }

    /// A textfile outlasts the job, and must not keep an alert firing. So the job's end closes its findings.
    pub(super) fn finish(self, agent: &Agent, diagnosis: &Diagnosis, now: Timestamp) {
        let mut findings = diagnosis.findings();
        findings.iter_mut().for_each(|finding| finding.until = finding.until.or(Some(now)));
        let past = (self.began_at, &self.tally);
        self.exporter.finish(LAST_DELIVERY_WITHIN, |labels| page(agent, diagnosis, &findings, past, labels));
    }
}

fn page(
    agent: &Agent,
    diagnosis: &Diagnosis,
    findings: &[Finding],
    (began_at, tally): (Timestamp, &Tally),
    labels: &Labels,
) -> Page {
    let mut page = agent.page(labels);
    // With no rank seen, zero findings would say that the job is healthy.
    if diagnosis.ranks() > 0 {
        let pipeline = diagnosis.pipeline();
        let job = Job {
            began_at,
            ranks: diagnosis.ranks(),
            nodes: diagnosis.nodes(),
            findings,
            notes: &diagnosis.notes(),
            links: &LinkTable::new(diagnosis.links()),
            pipeline: pipeline.as_ref(),
            tally,
        };
        job.write(&mut page, labels);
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
