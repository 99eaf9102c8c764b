//! Python's stacks, read by py-spy while the process runs. No variable is read.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;

use ncclscope_protocol::inspection::{NoStacks, Stack};
use py_spy::config::LockingStrategy;
use py_spy::{Config, Frame, PythonSpy};

use crate::percent;

const MAX_FRAMES: usize = 24;
const MAX_FRAME_BYTES: usize = 160;
const MAX_THREADS: usize = 64;
const MAX_STACKS_OF_MAIN: usize = 3;
const MAX_STACKS_OF_OTHERS: usize = 4;
/// A loop that polls shows fewer.
const MIN_STACKS_AT_WORK: usize = 4;
/// A background thread that wakes now and then stays in one place for more of its time.
const MAX_PERCENT_AT_REST: u8 = 80;

/// How often each stack was seen.
type Samples = BTreeMap<Vec<String>, u32>;

pub(crate) struct PythonSampler {
    spy: PythonSpy,
    /// By whether it is not the main one, and its id.
    threads: BTreeMap<(bool, u64), Samples>,
}

impl PythonSampler {
    pub(crate) fn attach(pid: u32) -> Result<Self, NoStacks> {
        let config = Config {
            blocking: LockingStrategy::NonBlocking,
            collect_thread_names: false,
            ..Config::default()
        };
        let spy = PythonSpy::retry_new(pid as py_spy::Pid, &config, 2).map_err(|_| why_not(pid))?;
        Ok(Self { spy, threads: BTreeMap::new() })
    }

    /// A stack that changes as it is read gives an error, and is left out.
    pub(crate) fn sample(&mut self) {
        let traces = self.spy.get_stack_traces().unwrap_or_default();
        // Python lists its oldest thread last.
        for (index, trace) in
            traces.iter().rev().take(MAX_THREADS).enumerate().filter(|(_, it)| !it.frames.is_empty())
        {
            let frames = trace.frames.iter().take(MAX_FRAMES).map(spelled).collect();
            *self.threads.entry((index > 0, trace.thread_id)).or_default().entry(frames).or_default() += 1;
        }
    }

    /// Also says whether the process is at work.
    pub(crate) fn finish(self) -> Result<(Vec<Stack>, bool), NoStacks> {
        Some(summarize(self.threads)).filter(|(stacks, _)| !stacks.is_empty()).ok_or(NoStacks::Unreadable)
    }
}

fn summarize(threads: BTreeMap<(bool, u64), Samples>) -> (Vec<Stack>, bool) {
    let (mut of_main, mut of_others, mut is_working) = (Vec::new(), Vec::new(), false);
    for ((is_other, _), samples) in threads {
        let (total, mut samples) = (samples.values().sum::<u32>(), Vec::from_iter(samples));
        samples.sort_by_key(|&(_, count)| Reverse(count));
        let stack = |(frames, count): (_, u32)| Stack {
            is_main_thread: !is_other,
            percent: percent(count.into(), total.into()),
            frames,
        };
        let mut stacks = Vec::from_iter(samples.into_iter().map(stack));
        is_working |=
            stacks.len() >= MIN_STACKS_AT_WORK && (!is_other || stacks[0].percent <= MAX_PERCENT_AT_REST);
        stacks.truncate(if is_other { 1 } else { MAX_STACKS_OF_MAIN });
        if is_other { &mut of_others } else { &mut of_main }.extend(stacks);
    }
    // The deepest is the likeliest to be the job's own.
    of_others.sort_by_cached_key(|stack| (Reverse(stack.frames.len()), stack.frames.clone()));
    of_others.dedup_by(|a, b| a.frames == b.frames);
    of_main.extend(of_others.into_iter().take(MAX_STACKS_OF_OTHERS));
    (of_main, is_working)
}

fn spelled(frame: &Frame) -> String {
    let in_packages = frame.filename.rsplit_once("-packages/").map(|(_, rest)| rest);
    let file = in_packages.or(frame.short_filename.as_deref()).unwrap_or(&frame.filename);
    let mut text = format!("{} ({file}:{})", frame.name, frame.line);
    text.truncate(text.floor_char_boundary(MAX_FRAME_BYTES));
    text
}

/// Whether the kernel keeps us from reading that process's memory.
pub fn is_refused(pid: u32) -> bool {
    File::open(format!("/proc/{pid}/mem")).is_err_and(|it| it.kind() == ErrorKind::PermissionDenied)
}

fn why_not(pid: u32) -> NoStacks {
    match fs::read_to_string(format!("/proc/{pid}/maps")) {
        Ok(maps) if !maps.contains("python") => NoStacks::NoPython,
        _ if is_refused(pid) => NoStacks::Refused,
        _ => NoStacks::Unreadable,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_working(is_other: bool, counts: &[u32]) -> bool {
        let samples = counts.iter().enumerate().map(|(line, &count)| (vec![line.to_string()], count));
        summarize([((is_other, 1), samples.collect())].into()).1
    }

    #[test]
    fn a_thread_is_at_work_if_it_is_seen_in_several_places_and_a_background_one_only_if_it_seldom_rests() {
        assert!(!is_working(false, &[100]) && !is_working(false, &[60, 30, 10]));
        assert!(is_working(false, &[97, 1, 1, 1]));
        assert!(!is_working(true, &[97, 1, 1, 1]) && is_working(true, &[40, 30, 20, 10]));
    }
}
