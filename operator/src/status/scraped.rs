//! The Scraped condition, from what Prometheus has of each of a profile's running jobs.

use super::conditions::{ConditionValue, verdict};
use crate::job_records::Record;
use crate::profile::Truth::{False, True, Unknown};
use crate::profile::{Run, Scrape};
use crate::readback::Verdicts;

pub(super) fn condition(verdicts: Verdicts<'_>, jobs: &[(&Run, &Record)]) -> ConditionValue {
    let Some(verdicts) = verdicts else {
        let advice = "to have this checked, install the chart with prometheus.query.url";
        return verdict(Unknown, "NoPrometheus", advice);
    };
    let running = || jobs.iter().filter_map(|(run, _)| Some((run, verdicts.get(run)?)));
    let troubled = running().filter_map(|(run, it)| Some((it.scrape() == Scrape::Unknown, run, it.cause()?)));
    let has = |scrape| running().any(|(_, it)| it.scrape() == scrape);
    match troubled.min_by_key(|(is_unknown, ..)| *is_unknown) {
        Some((false, run, (reason, cause))) => {
            verdict(False, &reason, format!("{} {}, {cause}", run.kind, run.name))
        }
        Some((true, _, (reason, problem))) => verdict(Unknown, &reason, problem),
        None if has(Scrape::Up) => verdict(True, "Scraped", "Prometheus has the running jobs' metrics"),
        None if has(Scrape::Pending) => {
            verdict(Unknown, "Pending", "Prometheus is given time to find the jobs' pods")
        }
        None if has(Scrape::Off) => verdict(Unknown, "Off", "spec.prometheus.enabled is false"),
        None => verdict(Unknown, "NoRunningJobs", "no profiled job is running"),
    }
}
