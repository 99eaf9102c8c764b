//! For a pipe: how things stand, and then a line for each change. Tabs part the time, the subject, the event and its words.

use std::collections::HashSet;

use jiff::Timestamp;
use ncclscope_report::words::{count, plain, time};

use super::hardware;
use super::overview::{FindingEntry, JobEntry, Overview};

const FAULT_PREFIX: &str = "NcclFault/";

/// What has been said, and still holds.
#[derive(Default)]
pub(super) struct Printed(HashSet<[String; 3]>);

impl Printed {
    pub(super) fn news(&mut self, overview: &Overview, now: Timestamp) -> String {
        let (before, mut text) = (std::mem::take(&mut self.0), String::new());
        // `gist` is what makes it news. Figures that only move are none.
        let mut say = |subject: String, event: String, gist: String, words: String| {
            let key = [subject, event, gist];
            if !before.contains(&key) {
                text += &format!("{now:.0}\t{}\t{}\t{}\n", plain(&key[0]), plain(&key[1]), plain(&words));
            }
            self.0.insert(key);
        };
        for (profile, remark) in overview.remarks() {
            say(profile, "Note".into(), remark.clone(), remark);
        }
        for fault in overview.faults() {
            let (status, gist) = (&fault.status, hardware::gist(fault));
            let details = hardware::details(status).join(" ");
            let words = format!("{}: {gist}; {}. {details}", fault.spec, hardware::cost(status));
            let subject = format!("{FAULT_PREFIX}{}", fault.metadata.name.as_deref().unwrap_or_default());
            say(subject, format!("{:?}", status.state), format!("{gist} {}", status.job_count), words);
        }
        for [subject, ..] in before.iter().filter(|[_, event, _]| event != "Removed") {
            let is_listed = |name| overview.faults.as_ref().is_some_and(|faults| faults.contains_key(name));
            if subject.strip_prefix(FAULT_PREFIX).is_some_and(|name| !is_listed(name)) {
                let words = "it was cleared, traced to another place or forgotten";
                say(subject.clone(), "Removed".into(), String::new(), words.into());
            }
        }
        for JobEntry { name, job, .. } in overview.jobs() {
            let health = job.health.map(|health| format!(", {health}")).unwrap_or_default();
            let words = format!("{} on {}{health}", count(job.ranks, "rank"), count(job.nodes, "node"));
            say(name, format!("{:?}", job.phase), format!("{:?} {words}", job.run.uid), words);
        }
        for FindingEntry { job, run, finding, is_open } in overview.findings().into_iter().rev() {
            let (kind, gist) = (finding.kind, format!("{:?} {} {}", run.uid, finding.id, finding.location));
            let (event, words) = match finding.until {
                _ if is_open => (kind.to_string(), finding.text()),
                Some(_) if finding.is_end_unseen => {
                    ("Ended".into(), format!("{kind} at {} can no longer be seen", finding.location))
                }
                Some(until) => {
                    let lasted = time(until.duration_since(finding.since).as_secs_f64().max(0.0));
                    ("Cleared".into(), format!("{kind} at {}, after {lasted}", finding.location))
                }
                None => {
                    ("Ended".into(), format!("{kind} at {} lasted until the job ended", finding.location))
                }
            };
            say(job, event, gist, words);
        }
        text
    }
}
