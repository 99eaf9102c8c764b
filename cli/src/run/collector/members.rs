//! What is known of each of the job's tasks: who is missing, who may go, and when the job is over. It is pure, and
//! its times count from the collector's start.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use ncclscope_model::CoverageGap;
use ncclscope_protocol::Totals;
use ncclscope_rendezvous::Tasks;
use ncclscope_rendezvous::messages::{Member, OperationTimes, Progress};
use ncclscope_report::Operation;

use crate::run::{CALLS_WITHIN, LAST_CALL_WITHIN, operations};

pub(super) const NODES_MISSING: &str = "nodes_missing";
/// Diagnosis stays a little behind the present, so a command's last moments need this long to count.
pub(super) const LAST_ROUND_AFTER: Duration = Duration::from_millis(200);
/// A launcher may kill every task once one has failed. By this time a crash has been named, and a report written.
const FAILURE_IS_HELD_FOR: Duration = Duration::from_millis(3500);
/// How long others' ranks are waited for once our own command has failed or been cancelled, and once it has succeeded.
const OTHERS_END_WITHIN: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(20)];
const SILENT_AFTER: Duration = Duration::from_secs(10);
/// A task that was missing for less, or for under this share of the job, can have hidden little.
const MIN_MISSED: (Duration, f64) = (Duration::from_secs(5), 0.05);

pub(super) struct Members {
    tasks: Tasks,
    own: u32,
    pub all: BTreeMap<u32, Record>,
    first_rank_at: Option<Duration>,
    /// When an operation last finished anywhere, or else the first rank came.
    advanced_at: Duration,
    pub is_cancelled: bool,
}

#[derive(Default)]
pub(super) struct Record {
    pub member: Member,
    pub is_connected: bool,
    /// Whether it has told all that it will.
    pub is_done: bool,
    ended: Option<(Duration, ExitStatus)>,
    heard_at: Duration,
    missed: Duration,
    totals: Totals,
    operations: Vec<OperationTimes>,
}

impl Record {
    pub(super) fn has_ended_for(&self, now: Duration, time: Duration) -> bool {
        self.ended.is_some_and(|(at, _)| now >= at + time)
    }

    pub(super) fn has_succeeded(&self) -> bool {
        self.ended.is_some_and(|(_, status)| status.success())
    }

    pub(super) fn may_go(&self, now: Duration) -> bool {
        self.is_done && (self.has_succeeded() || self.has_ended_for(now, FAILURE_IS_HELD_FOR))
    }

    pub(super) fn is_working(&self) -> bool {
        self.ended.is_none() && self.totals.running_ranks > 0
    }

    fn is_heard(&self, now: Duration) -> bool {
        self.is_connected && now < self.heard_at + SILENT_AFTER
    }

    fn is_lost(&self, now: Duration) -> bool {
        !self.is_heard(now) && !self.is_done && self.ended.is_none()
    }
}

impl Members {
    pub(super) fn new(tasks: Tasks, own: &Member) -> Self {
        let record = Record { member: own.clone(), is_connected: true, ..Record::default() };
        let (own, all) = (own.number, [(own.number, record)].into());
        Self { tasks, own, all, first_rank_at: None, advanced_at: Duration::ZERO, is_cancelled: false }
    }

    /// The error is for the caller.
    pub(super) fn join(&mut self, member: &Member, now: Duration) -> Result<(), String> {
        let (number, count) = (member.number, self.tasks.count());
        if member.of != count || number >= count {
            return Err(format!("task 0 takes the job to have {count} tasks, and this one {}", member.of));
        }
        let record = self.all.entry(number).or_default();
        if record.member.instance != member.instance {
            // One that has failed may be started again. After one that has succeeded comes the next job's.
            if record.is_connected || record.has_succeeded() {
                return Err(format!("the job there already has a task {number}, on {}", record.member.node));
            }
            *record = Record { member: member.clone(), heard_at: record.heard_at, ..Record::default() };
        }
        (record.is_connected, record.is_done) = (true, false);
        if let Some(record) = self.hear_from(number, now).filter(|_| member.missed >= MIN_MISSED.0) {
            record.missed = record.missed.max(member.missed);
        }
        Ok(())
    }

    fn hear_from(&mut self, number: u32, now: Duration) -> Option<&mut Record> {
        let record = self.all.get_mut(&number)?;
        let silence = now.saturating_sub(record.heard_at.max(self.first_rank_at.unwrap_or(now)));
        record.missed += if silence >= MIN_MISSED.0 { silence } else { Duration::ZERO };
        record.heard_at = now;
        Some(record)
    }

    /// Returns how its command has ended, if that is news.
    pub(super) fn hear(&mut self, number: u32, progress: &mut Progress, now: Duration) -> Option<ExitStatus> {
        if progress.totals.running_ranks > 0 && self.first_rank_at.is_none() {
            (self.first_rank_at, self.advanced_at) = (Some(now), now);
        }
        let record = self.hear_from(number, now)?;
        let has_advanced = progress.totals.operations > record.totals.operations;
        record.totals = progress.totals.clone();
        record.is_done |= progress.last.is_some();
        if let Some(operations) = progress.operations.take() {
            record.operations = operations;
        }
        let status = progress.status.filter(|_| record.ended.is_none()).map(ExitStatus::from_raw);
        record.ended = record.ended.or(status.map(|status| (now, status)));
        self.advanced_at = if has_advanced { now } else { self.advanced_at };
        status
    }

    /// For how long ranks have been running, and finishing nothing.
    pub(super) fn standstill(&self, now: Duration) -> Duration {
        if self.all.values().any(Record::is_working) { now - self.advanced_at } else { Duration::ZERO }
    }

    /// Whether our own command has failed, and other tasks' ranks have finished nothing since.
    pub(super) fn are_left_hanging(&self, now: Duration) -> bool {
        let failed_at =
            self.all[&self.own].ended.filter(|(_, status)| !status.success() && !self.is_cancelled);
        failed_at.is_some_and(|(at, _)| self.advanced_at < at + OTHERS_END_WITHIN[0])
            && self.all.values().any(|it| it.is_heard(now) && it.is_working())
    }

    pub(super) fn has_had_ranks_for(&self, now: Duration, time: Duration) -> bool {
        self.first_rank_at.is_some_and(|at| now >= at + time)
    }

    /// Our own command's, unless that has succeeded and another has not.
    pub(super) fn status(&self) -> Option<ExitStatus> {
        let own = self.all[&self.own].ended?.1;
        let failures = self.all.values().filter_map(|it| it.ended).filter(|(_, status)| !status.success());
        Some(failures.min_by_key(|(at, _)| *at).filter(|_| own.success()).map_or(own, |(_, status)| status))
    }

    /// Whether the others are to go on by themselves if they outlast us.
    pub(super) fn has_ended_well(&self) -> bool {
        self.all[&self.own].has_succeeded() && !self.is_cancelled
    }

    pub(super) fn is_over(&self, now: Duration) -> bool {
        let own = &self.all[&self.own];
        if own.ended.is_none() {
            return false;
        }
        let has_waited = own.has_ended_for(now, LAST_CALL_WITHIN);
        let may_call = self.all.len() < self.tasks.count() as usize && now < CALLS_WITHIN && !has_waited;
        // One whose ranks have ended is about to, or else has other things to do.
        let is_awaited =
            |it: &Record| it.is_heard(now) && (it.is_working() || (it.ended.is_none() && !has_waited));
        own.has_ended_for(now, OTHERS_END_WITHIN[usize::from(self.has_ended_well())])
            || !(may_call || self.all.values().any(is_awaited))
    }

    pub(super) fn gaps(&self, now: Duration, is_final: bool) -> Vec<CoverageGap> {
        let is_whole = self.all.len() == self.tasks.count() as usize;
        let absent = (!is_whole).then(|| self.tasks.absent(self.all.values().map(|it| &it.member))).flatten();
        let absent = absent.map(|names| {
            format!(
                "Nothing has come from {names}, so nothing is known of the ranks and links there. Each task \
                 that runs ncclscope says on its standard error why it cannot reach task 0."
            )
        });
        let lost = self.names(|it| it.is_lost(now)).map(|names| {
            format!("Nothing more is heard from {names}. Check the node, and whether its task was killed.")
        });
        let least = now.saturating_sub(self.first_rank_at.unwrap_or(now)).mul_f64(MIN_MISSED.1);
        let late = self.names(|it| it.missed > least).map(|names| {
            let message = format!("For part of the job, nothing came from {names}.");
            CoverageGap { is_past: true, ..CoverageGap::new("nodes_late", message) }
        });
        let running =
            self.names(|it| is_final && self.has_ended_well() && it.is_working() && !it.is_lost(now));
        let running = running.map(|names| {
            format!(
                "Task 0 ended while ranks still ran on {names}. Those tasks go on with reports of their own."
            )
        });
        let missing = Vec::from_iter([absent, lost, running].into_iter().flatten()).join(" ");
        (!missing.is_empty())
            .then(|| CoverageGap::new(NODES_MISSING, missing))
            .into_iter()
            .chain(late)
            .collect()
    }

    fn names(&self, is_meant: impl Fn(&Record) -> bool) -> Option<String> {
        let name = |Record { member: Member { node, number, .. }, .. }: &Record| match &self.tasks {
            Tasks::Numbered(2.., called) => format!("{node} ({called} rank {number})"),
            _ => node.clone(),
        };
        let names = Vec::from_iter(self.all.values().filter(|it| is_meant(it)).map(name));
        Tasks::list(names.iter().map(String::as_str))
    }

    pub(super) fn totals(&self) -> Totals {
        let all = || self.all.values().map(|record| &record.totals);
        let mut steps = Vec::from_iter(all().filter_map(|it| it.step_seconds));
        let running = self.all.values().filter(|it| it.is_connected).map(|it| it.totals.running_ranks);
        Totals {
            operations: all().map(|it| it.operations).sum(),
            communication_seconds: all().map(|it| it.communication_seconds).sum(),
            wait_seconds: all().map(|it| it.wait_seconds).sum(),
            running_ranks: running.sum(),
            step_seconds: ncclscope_protocol::timing::quantile(&mut steps, 0.5),
            nccl_version: all().find_map(|it| it.nccl_version.clone()),
        }
    }

    pub(super) fn operations(&self) -> Vec<Operation> {
        operations::join(self.all.values().flat_map(|record| &record.operations))
    }
}

#[cfg(test)]
mod tests {
    use ncclscope_rendezvous::messages::Spans;

    use super::*;

    const FAILED: i32 = 1 << 8;

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn member(number: u32) -> Member {
        Member { number, of: 3, instance: "first".into(), node: format!("n{number}"), ..Member::default() }
    }

    /// Of three tasks, of which so many have called and have a rank.
    fn job(present: u32) -> Members {
        let mut job =
            Members::new(Tasks::OnNodes((0..3).map(|it| (format!("n{it}"), 1)).collect()), &member(0));
        (1..present).for_each(|number| job.join(&member(number), at(0)).unwrap());
        (0..present).for_each(|number| job.works(number, 0..=0));
        job
    }

    impl Members {
        fn works(&mut self, number: u32, seconds: std::ops::RangeInclusive<u64>) {
            for second in seconds {
                let totals = Totals { running_ranks: 1, ..Totals::default() };
                self.hear(number, &mut Progress { totals, ..Progress::default() }, at(second));
            }
        }

        fn ends(&mut self, number: u32, status: i32, second: u64) {
            let mut progress =
                Progress { status: Some(status), last: Some(Spans::default()), ..Progress::default() };
            self.hear(number, &mut progress, at(second));
        }

        fn words(&self, second: u64, is_final: bool) -> String {
            self.gaps(at(second), is_final).into_iter().map(|gap| gap.message).collect()
        }
    }

    #[test]
    fn a_node_is_named_while_it_is_missing_and_afterwards_if_it_missed_much() {
        let mut job = job(2);
        (0..2).for_each(|number| job.works(number, 1..=8));
        assert!(job.words(8, false).starts_with("Nothing has come from n2,"));
        job.join(&member(2), at(8)).unwrap();
        assert_eq!(job.words(8, false), "For part of the job, nothing came from n2.");
        (0..3).for_each(|number| job.works(number, 9..=200));
        assert_eq!(job.words(200, false), "");
        (0..2).for_each(|number| job.works(number, 201..=210));
        assert!(job.words(210, false).starts_with("Nothing more is heard from n2."));
    }

    #[test]
    fn a_node_whose_ranks_ran_before_the_collector_did_has_missed_that_time() {
        let mut job = job(2);
        job.join(&Member { missed: at(16), ..member(2) }, at(0)).unwrap();
        assert_eq!(job.words(1, false), "For part of the job, nothing came from n2.");
    }

    #[test]
    fn a_number_is_taken_over_only_from_a_task_that_has_failed_and_gone() {
        let again = Member { instance: "second".into(), ..member(1) };
        for (status, is_connected, is_taken) in
            [(FAILED, true, false), (FAILED, false, true), (0, false, false)]
        {
            let mut job = job(3);
            job.ends(1, status, 1);
            job.all.get_mut(&1).unwrap().is_connected = is_connected;
            assert_eq!(job.join(&again, at(2)).is_ok(), is_taken);
        }
        assert!(job(3).join(&member(1), at(1)).is_ok(), "the same one may call again");
        assert!(job(2).join(&Member { of: 4, ..member(2) }, at(1)).is_err());
    }

    #[test]
    fn others_are_waited_for_briefly_after_a_failure_and_longer_after_success() {
        for (status, over_at, words) in
            [(FAILED, 6, ""), (0, 21, "Task 0 ended while ranks still ran on n1, n2.")]
        {
            let mut job = job(3);
            job.ends(0, status, 1);
            let mut is_over = |second| {
                (1..3).for_each(|number| job.works(number, second..=second));
                job.is_over(at(second))
            };
            assert_eq!((1..60).find(|&second| is_over(second)), Some(over_at));
            let said = job.words(over_at, true);
            assert!(said.starts_with(words) && said.is_empty() == words.is_empty(), "{said}");
        }
    }

    #[test]
    fn others_are_left_hanging_after_our_failure_until_they_finish_an_operation() {
        for (status, operations, expected) in [(FAILED, 0, true), (FAILED, 1, false), (0, 0, false)] {
            let mut job = job(3);
            job.ends(0, status, 1);
            let totals = Totals { running_ranks: 1, operations, ..Totals::default() };
            job.hear(1, &mut Progress { totals, ..Progress::default() }, at(30));
            assert_eq!(job.are_left_hanging(at(30)), expected);
        }
    }

    #[test]
    fn a_task_that_has_not_called_is_waited_for_only_in_a_short_job() {
        for (ended_at, is_over) in [(1, [false, true]), (30, [true, true])] {
            let mut job = job(1);
            job.ends(0, 0, ended_at);
            assert_eq!([0, 2].map(|later| job.is_over(at(ended_at + later))), is_over);
        }
    }

    #[test]
    fn a_failed_task_is_held_until_a_crash_can_be_named_and_its_status_is_the_jobs() {
        let mut job = job(3);
        [(1, FAILED), (2, 0), (0, 0)].into_iter().for_each(|(number, status)| job.ends(number, status, 1));
        assert_eq!(
            [(2, 1), (1, 4), (1, 5)].map(|(it, now)| job.all[&it].may_go(at(now))),
            [true, false, true]
        );
        assert_eq!(job.status().unwrap().code(), Some(1));
    }
}
