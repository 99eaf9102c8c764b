//! `--trace`: all ranks' operations on one timeline, in Chrome's trace format, which Perfetto opens.
//!
//! A job can run for days, so the timeline has its beginning and its end, and marks what lies between.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use ncclscope_agent::Span;
use ncclscope_model::Finding;
use serde_json::{Value, json};

use crate::report::ReportFile;

/// Of the first operations, and again of the last. An operation takes at most 320 bytes of the file.
const MAX_AT_EACH_END: usize = 100_000;
/// Ranks' processes are numbered after this.
const JOB_PROCESS: u64 = 1;

pub(super) fn prepare(path: PathBuf, report: Option<&ReportFile>) -> Result<ReportFile> {
    let named = format!("--trace {}", path.display());
    let is_json = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
    ensure!(is_json, "{named}: a trace is JSON, so give a name that ends in .json");
    let is_taken = report.is_some_and(|report| report.is(&path));
    ensure!(!is_taken, "{named}: --report names that file too; give each its own");
    ReportFile::prepare("--trace", path)
}

#[derive(Default)]
pub(super) struct Trace {
    first: Vec<Span>,
    last: VecDeque<Span>,
    left_out: u64,
    /// One instant on the spans' clock, and on that of the findings.
    anchor: (i64, Timestamp),
}

impl Trace {
    pub(super) fn add(&mut self, spans: Vec<Span>, now: (i64, Timestamp)) {
        self.anchor = now;
        for span in spans {
            if self.first.len() < MAX_AT_EACH_END {
                self.first.push(span);
                continue;
            }
            if self.last.len() == MAX_AT_EACH_END {
                self.last.pop_front();
                self.left_out += 1;
            }
            self.last.push_back(span);
        }
    }

    pub(super) fn to_json(&self, findings: &[Finding]) -> String {
        let mut spans: Vec<_> = self.first.iter().chain(&self.last).collect();
        spans.sort_by_key(|span| (span.began, span.rank));
        let origin = spans.first().map_or(self.anchor.0, |span| span.began);
        let mut timeline = TraceFile { origin, events: String::new(), tracks: BTreeMap::new() };
        timeline.describe(JOB_PROCESS, "[Findings]");
        self.add_findings(&mut timeline, findings);
        spans.into_iter().for_each(|span| timeline.operation(span));

        let began = self.anchor.1 - jiff::SignedDuration::from_nanos(self.anchor.0 - origin);
        let about = json!({"version": 1, "began": began, "operationsLeftOut": self.left_out});
        let events = timeline.events.trim_end_matches(",\n");
        format!("{{\"traceEvents\":[\n{events}\n],\"displayTimeUnit\":\"ms\",\"ncclscope\":{about}}}\n")
    }

    fn add_findings(&self, timeline: &mut TraceFile, findings: &[Finding]) {
        let nanos = |time: Timestamp| self.anchor.0 + time.duration_since(self.anchor.1).as_nanos() as i64;
        for (track, finding) in (0..).zip(findings) {
            let span = (nanos(finding.since), finding.until.map_or(self.anchor.0, nanos));
            let kind = finding.kind.to_string();
            timeline.slice(
                (JOB_PROCESS, track),
                || kind.clone(),
                &kind,
                span,
                json!({"message": finding.text()}),
            );
        }
        let gap =
            self.first.iter().map(|span| span.ended).max().zip(self.last.iter().map(|span| span.began).min());
        if let Some(gap) = gap.filter(|_| self.left_out > 0) {
            let name = format!("{} operations left out", self.left_out);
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
    use ncclscope_protocol::Function;

    use super::*;

    fn span(rank: u32, (began, ended): (i64, i64)) -> Span {
        let (function, bytes, peers) = (Function::AllReduce, Some(64), vec![]);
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
        trace.add(spans, (0, Timestamp::UNIX_EPOCH));
        trace.to_json(&[])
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
        let mut trace = Trace::default();
        trace.add((0..250_000).map(|at| span(0, (at, at))).collect(), (0, Timestamp::UNIX_EPOCH));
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
            function: Function::ReduceScatter,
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
