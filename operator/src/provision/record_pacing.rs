//! When a job's record is written: news at once, and figures ever more seldom. Neither a job whose findings come and
//! go nor a namespace of many jobs can flood etcd, since each has a rate limit.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::time::Duration;

use jiff::Timestamp;
use ncclscope_model::Finding;

use super::archive::RecordConfigMap;
use crate::job_records::Record;
use crate::profile::{FIGURES_EVERY, Run};

/// Figures settle as a job goes on, so the wait between writes of them doubles up to this.
const MAX_WAIT: Duration = Duration::from_secs(600);
/// So many of a job's writes may come at once, and then one in each [`FIGURES_EVERY`].
const JOB_BURST: u32 = 8;
const NAMESPACE_BYTES_PER_SECOND: f64 = 65_536.0;
/// So much of that rate may be used ahead. Figures get half, which leaves room for news.
const NAMESPACE_BURST: Duration = Duration::from_secs(128);
const MIN_WRITE_BYTES: usize = 4 << 10;

/// What each of a namespace's records should hold.
#[derive(Default)]
pub(super) struct RecordPacer {
    versions: BTreeMap<Run, RecordVersion>,
    limiter: RateLimiter,
    hasher: std::hash::RandomState,
}

struct RecordVersion {
    map: RecordConfigMap,
    news: u64,
    has_finished: bool,
    made_at: Timestamp,
    wait: Duration,
    limiter: RateLimiter,
}

/// A token bucket, as the time at which it will be full again.
#[derive(Clone, Copy, Default)]
struct RateLimiter(Timestamp);

impl RateLimiter {
    fn allows(self, burst: Duration, now: Timestamp) -> bool {
        self.0 <= now + burst
    }

    fn spend(&mut self, cost: Duration, now: Timestamp) {
        self.0 = self.0.max(now) + cost;
    }
}

impl RecordPacer {
    /// `None` while there is nothing to keep that a job's pods do not tell. A job's first write, and the one that
    /// says that it has finished, never wait for other jobs.
    pub(super) fn map_of(&mut self, run: &Run, record: &Record, now: Timestamp) -> Option<RecordConfigMap> {
        if !record.is_worth_storing() {
            return None;
        }
        let (news, has_finished) = (self.news(record), record.finished_at.is_some());
        let version = |wait, mut limiter: RateLimiter| {
            limiter.spend(FIGURES_EVERY, now);
            RecordVersion {
                map: RecordConfigMap::new(run, record),
                news,
                has_finished,
                made_at: now,
                wait,
                limiter,
            }
        };
        let last = self
            .versions
            .entry(run.clone())
            .or_insert_with(|| version(FIGURES_EVERY, RateLimiter::default()));
        let (is_news, has_just_finished) = (last.news != news, has_finished && !last.has_finished);
        let has_room =
            has_just_finished || self.limiter.allows(NAMESPACE_BURST / if is_news { 1 } else { 2 }, now);
        let is_due = is_news || now >= last.made_at + last.wait;
        if is_due && has_room && last.limiter.allows(FIGURES_EVERY * (JOB_BURST - 1), now) {
            let next = version(if is_news { last.wait } else { MAX_WAIT.min(2 * last.wait) }, last.limiter);
            if next.map != last.map && !has_just_finished {
                let seconds = next.map.bytes().max(MIN_WRITE_BYTES) as f64 / NAMESPACE_BYTES_PER_SECOND;
                self.limiter.spend(Duration::from_secs_f64(seconds), now);
            }
            *last = next;
        }
        Some(last.map.clone())
    }

    pub(super) fn retain(&mut self, is_kept: impl Fn(&Run) -> bool) {
        self.versions.retain(|run, _| is_kept(run));
    }

    /// Stands for all in a record that is no mere figure. Stacks can come after their finding.
    fn news(&self, record: &Record) -> u64 {
        let gist =
            |it: &Finding| self.hasher.hash_one((&it.id, it.until, it.stacks(), it.evidence.is_empty()));
        let in_any_order = record.findings.iter().map(gist).fold(0, u64::wrapping_add);
        let parts = (record.whereabouts.len(), record.baselines.is_some(), record.details.is_some());
        let hosts = record.external_profiler.as_ref().map(|it| it.hosts.len());
        self.hasher.hash_one((in_any_order, record.finished_at, record.health().0 as u8, parts, hosts))
    }
}

#[cfg(test)]
mod tests {
    use ncclscope_model::EvidenceItem;

    use super::*;
    use crate::fixtures::{at, slow_link};
    use crate::job_records::{KeptDetails, MAX_DETAILS_BYTES};

    /// When each write is made, and its bytes. Each job's record is changed every second.
    fn writes(jobs: u32, seconds: i64, change: impl Fn(u32, i64, &mut Record)) -> Vec<(u32, i64, usize)> {
        let (run, sample) = Record::from_text(include_str!("../job_records/record-v1.json"), "uid").unwrap();
        let (mut pacer, mut stored, mut writes) = (RecordPacer::default(), BTreeMap::new(), Vec::new());
        for (second, attempt) in itertools::iproduct!(0..seconds, 0..jobs) {
            let mut record = sample.clone();
            (record.findings, record.finished_at) = (vec![slow_link(3, 0, 500 + second as u64)], None);
            change(attempt, second, &mut record);
            let map = pacer.map_of(&Run { attempt, ..run.clone() }, &record, at(second)).unwrap();
            if stored.insert(attempt, map.clone()).is_none_or(|before| before != map) {
                writes.push((attempt, second, map.bytes()));
            }
        }
        writes
    }

    fn times(seconds: i64, change: impl Fn(i64, &mut Finding)) -> Vec<i64> {
        writes(1, seconds, |_, second, record| change(second, &mut record.findings[0]))
            .iter()
            .map(|it| it.1)
            .collect()
    }

    #[test]
    fn news_is_stored_at_once_and_figures_ever_more_seldom() {
        let written = times(3000, |second, finding| finding.until = (second >= 2000).then_some(at(2000)));
        assert_eq!(written, [0, 30, 90, 210, 450, 930, 1530, 2000, 2600]);
    }

    #[test]
    fn a_stack_that_comes_after_its_finding_is_news() {
        let stack = EvidenceItem::new("Stack", "Rank 3", &["load (data.py:7)".into()]);
        assert_eq!(
            times(20, |second, finding| finding.evidence.extend((second >= 7).then(|| stack.clone()))),
            [0, 7]
        );
    }

    #[test]
    fn a_job_that_always_has_news_is_written_twice_a_minute_after_a_burst() {
        let written = times(100, |second, finding| finding.until = Some(at(second)));
        assert_eq!(written, [0, 1, 2, 3, 4, 5, 6, 7, 30, 60, 90]);
    }

    #[test]
    fn many_huge_jobs_keep_to_their_namespaces_rate_and_delay_no_news() {
        let details = Some(KeptDetails::Compressed(vec![0; MAX_DETAILS_BYTES].into()));
        let written = writes(100, 300, |job, second, record| {
            record.details.clone_from(&details);
            record.findings[0].until = (job == 99 && second >= 250).then_some(at(250));
        });
        let after_the_first: usize = written.iter().filter(|it| it.1 > 0).map(|it| it.2).sum();
        assert!(((16 << 20)..(8 << 20) + 300 * (64 << 10)).contains(&after_the_first), "{after_the_first}");
        assert!(written.iter().any(|&(job, second, _)| (job, second) == (99, 250)));
    }
}
