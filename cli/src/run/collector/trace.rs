//! `--trace`: all ranks' operations on one timeline, in Chrome's trace format, which Perfetto opens.
//!
//! A job can run for days, so the timeline has its beginning and its end, and marks what lies between. Each task
//! keeps an equal share of them, and hands that over when it ends.

use std::collections::BTreeMap;

use jiff::Timestamp;
use ncclscope_model::Finding;
use ncclscope_rendezvous::messages::{Span, Spans};
use serde_json::{Value, json};

/// Of the first operations, and again of the last. An operation takes at most 320 bytes of the file.
const MAX_AT_EACH_END: usize = 100_000;
/// Ranks' processes are numbered after this.
const JOB_PROCESS: u64 = 1;

/// How many operations each of so many tasks may keep at each end.
pub(in crate::run) fn share(tasks: u32) -> usize {
    (MAX_AT_EACH_END / tasks as usize).max(1)
}

pub(in crate::run) fn keep(spans: &mut Spans, span: Span, share: usize) {
    if spans.first.len() < share {
        return spans.first.push(span);
    }
    if spans.last.len() == share {
        spans.last.pop_front();
        spans.left_out += 1;
    }
    spans.last.push_back(span);
}

/// By task.
#[derive(Default)]
pub(super) struct Trace(BTreeMap<u32, Spans>);

fn nanos(time: Timestamp) -> i64 {
    time.as_nanosecond() as i64
}

impl Trace {
    pub(super) fn add(&mut self, task: u32, spans: Spans) {
        self.0.insert(task, spans);
    }

    pub(super) fn to_json(&self, findings: &[Finding], now: Timestamp) -> String {
        let mut spans: Vec<_> = self.0.values().flat_map(|it| it.first.iter().chain(&it.last)).collect();
        spans.sort_by_key(|span| (span.began, span.rank));
        let origin = spans.first().map_or(nanos(now), |span| span.began);
        let mut timeline = TraceFile { origin, events: String::new(), tracks: BTreeMap::new() };
        timeline.describe(JOB_PROCESS, "[Findings]");
        self.add_findings(&mut timeline, findings, now);
        spans.into_iter().for_each(|span| timeline.operation(span));

        let began = Timestamp::from_nanosecond(origin.into()).unwrap_or(now);
        let about = json!({"version": 1, "began": began, "operationsLeftOut": self.left_out()});
        let events = timeline.events.trim_end_matches(",\n");
        format!("{{\"traceEvents\":[\n{events}\n],\"displayTimeUnit\":\"ms\",\"ncclscope\":{about}}}\n")
    }

    fn left_out(&self) -> u64 {
        self.0.values().map(|spans| spans.left_out).sum()
    }

    fn add_findings(&self, timeline: &mut TraceFile, findings: &[Finding], now: Timestamp) {
        for (track, finding) in (0..).zip(findings) {
            let span = (nanos(finding.since), nanos(finding.until.unwrap_or(now)));
            let kind = finding.kind.to_string();
            timeline.slice(
                (JOB_PROCESS, track),
                || kind.clone(),
                &kind,
                span,
                json!({"message": finding.text()}),
            );
        }
        let cut = || self.0.values().filter(|spans| spans.left_out > 0);
        let from = cut().filter_map(|spans| spans.first.iter().map(|span| span.ended).max()).min();
        let to = cut().filter_map(|spans| spans.last.iter().map(|span| span.began).min()).max();
        if let Some(gap) = from.zip(to) {
            let name = format!("{} operations left out", self.left_out());
            timeline.slice((JOB_PROCESS, u64::MAX), || "Not shown".into(), &name, gap, json!({}));
        }
    }
}

struct TraceFile {
    origin: i64,
    events: String,
    /// By process and key: the track's number, and when its last slice ended.
    tracks: BTreeMap<(u64, u64), (usize, i64)>,
}

impl TraceFile {
    fn operation(&mut self, span: &Span) {
        let process = JOB_PROCESS + 1 + u64::from(span.rank);
        if self.tracks.range((process, 0)..=(process, u64::MAX)).next().is_none() {
            // Perfetto puts the process's number after its name.
            self.describe(process, &format!("[Rank {}]", span.rank));
        }
        let mut details = json!({"sequence": span.sequence});
        span.bytes.into_iter().for_each(|bytes| details["bytes"] = bytes.into());
        if !span.peers.is_empty() {
            details["peers"] = span.peers.iter().map(u32::to_string).collect::<Vec<_>>().join(" ").into();
        }
        let name = format!("{}{}", span.function, if span.is_finished { "" } else { " (never finished)" });
        let track = || format!("Communicator {:x} of {} ranks", span.communicator, span.ranks);
        self.slice((process, span.communicator), track, &name, (span.began, span.ended), details);
    }

    fn describe(&mut self, process: u64, name: &str) {
        self.write(json!({"ph": "M", "name": "process_name", "pid": process, "args": {"name": name}}));
        self.write(
            json!({"ph": "M", "name": "process_sort_index", "pid": process, "args": {"sort_index": process}}),
        );
    }

    fn slice(
        &mut self,
        (process, key): (u64, u64),
        track_name: impl FnOnce() -> String,
        name: &str,
        (began, ended): (i64, i64),
        details: Value,
    ) {
        /// Perfetto takes a thread with a process's number for that process.
        const FIRST_TRACK: usize = 1_000_000;
        let (count, origin) = (self.tracks.len(), self.origin);
        let (track, free_at) = self.tracks.entry((process, key)).or_insert((FIRST_TRACK + count, origin));
        // Perfetto drops slices of one track that partly overlap, as those of one launch do.
        let began = began.max(*free_at);
        let (track, ended) = (*track, ended.max(began));
        *free_at = ended;
        if self.tracks.len() > count {
            let name = json!({"name": track_name()});
            self.write(json!({"ph": "M", "name": "thread_name", "pid": process, "tid": track, "args": name}));
        }
        let [began, ended] = [began, ended].map(|nanos| (nanos - origin) / 1000);
        self.write(json!({
            "ph": "X", "name": name, "pid": process, "tid": track, "ts": began, "dur": ended - began, "args": details,
        }));
    }

    fn write(&mut self, event: Value) {
        self.events += &event.to_string();
        self.events += ",\n";
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(rank: u32, (began, ended): (i64, i64)) -> Span {
        let (function, bytes, peers) = ("AllReduce".into(), Some(64), vec![]);
        let (began, ended) = (began * 1000, ended * 1000);
        Span {
            rank,
            communicator: 7,
            ranks: 2,
            function,
            sequence: 0,
            bytes,
            peers,
            began,
            ended,
            is_finished: true,
        }
    }

    fn written(spans: Vec<Span>) -> String {
        let mut trace = Trace::default();
        trace.add(0, Spans { first: spans, ..Spans::default() });
        trace.to_json(&[], Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn slices_of_one_track_never_overlap() {
        let text = written(vec![span(0, (120, 150)), span(0, (100, 130)), span(1, (110, 140))]);
        let trace: Value = serde_json::from_str(&text).unwrap();
        let slices = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
        let slices: Vec<_> =
            slices.map(|it| ["pid", "ts", "dur"].map(|key| it[key].as_i64().unwrap())).collect();
        assert_eq!(slices, [[2, 0, 30], [3, 10, 30], [2, 30, 20]]);
    }

    #[test]
    fn a_long_job_keeps_its_beginning_and_its_end() {
        let mut trace = Spans::default();
        (0..250_000).for_each(|at| keep(&mut trace, span(0, (at, at)), share(1)));
        let ends = [&trace.first[0], &trace.first[99_999], &trace.last[0], &trace.last[99_999]];
        assert_eq!(
            (ends.map(|span| span.began / 1000), trace.left_out),
            ([0, 99_999, 150_000, 249_999], 50_000)
        );
    }

    #[test]
    fn the_longest_operation_keeps_the_file_under_64_mb() {
        let month = 30 * 86_400 * 1_000_000;
        let longest = Span {
            function: "ReduceScatter".into(),
            sequence: 1 << 24,
            bytes: Some(u64::MAX),
            peers: vec![262_143; 16],
            is_finished: false,
            ..span(262_143, (month, 2 * month))
        };
        let text = written(vec![span(0, (0, 0)), longest]);
        assert!(text.lines().all(|line| line.len() * 2 * MAX_AT_EACH_END < 64_000_000), "{text}");
    }
}
