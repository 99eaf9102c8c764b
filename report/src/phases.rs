//! Tells start-up, steady training and pauses apart, by when operations finished.

use std::cmp::Reverse;
use std::ops::Range;

use crate::SegmentKind;

const MIN_PAUSE_SECONDS: f64 = 2.0;
const MIN_PAUSE_STEPS: f64 = 2.5;
/// Where no step's length is known, a silence is part of a step if it comes this often,
const REGULAR_FROM: usize = 4;
/// and such silences take this much of the time.
const REGULAR_SHARE: f64 = 0.3;
/// A stretch of operations may be a warm-up only if the longest is so many times longer.
const MAX_OVER_WARM_UP: usize = 4;

/// Training has begun once operations come at this share of their usual rate.
const TRAINING_FROM: f64 = 0.5;

/// A kind, and the samples that it covers.
pub(crate) type PhaseRange = (SegmentKind, Range<usize>);

/// How a job's operations went.
pub(crate) struct Throughput<'a> {
    /// The rate at which operations finished, in each sample. Where that is unknown, nothing is called a pause.
    pub(crate) operations: &'a [Option<f64>],
    pub(crate) sample_seconds: f64,
    pub(crate) step_seconds: Option<f64>,
    /// What a silence at the end is.
    pub(crate) ending: SegmentKind,
}

impl Throughput<'_> {
    /// In order and with no holes. There are none if no operation was ever seen.
    pub(crate) fn phases(&self) -> Vec<PhaseRange> {
        let Some(first) = self.operations.iter().position(|rate| rate.is_some_and(|rate| rate > 0.0)) else {
            return Vec::new();
        };
        let end = self.operations.len();
        let mut pauses = self.silences(first);
        let least = self.min_pause(&pauses, end - first);
        let first = self.after_first_steps(first, least);
        pauses.retain(|pause| pause.len() >= least && pause.start > first);

        let starts = [first].into_iter().chain(pauses.iter().map(|pause| pause.end));
        let ends = pauses.iter().map(|pause| pause.start).chain([end]);
        let stretches: Vec<_> = starts.zip(ends).map(|(start, end)| start..end).collect();
        let longest = stretches.iter().map(Range::len).max().unwrap_or(0);
        let is_warm_up = |(stretch, pause): &(&Range<usize>, &Range<usize>)| {
            stretch.len() < pause.len() && stretch.len() * MAX_OVER_WARM_UP < longest
        };
        let warm_ups = stretches.iter().zip(&pauses).take_while(is_warm_up).count();

        let mut phases = vec![(SegmentKind::StartUp, 0..stretches[warm_ups].start)];
        for (index, stretch) in stretches.into_iter().enumerate().skip(warm_ups) {
            phases.push((SegmentKind::Steady, stretch));
            phases.extend(pauses.get(index).map(|pause| match pause.end == end {
                true => (self.ending, pause.clone()),
                false => (SegmentKind::Pause, pause.clone()),
            }));
        }
        phases.retain(|(_, samples)| !samples.is_empty());
        phases
    }

    /// The first step is slow: it makes connections and compiles, one pipeline stage after another. So training
    /// begins where the job has fallen furthest behind its usual pace, if it has done no more by then than it
    /// usually does in `few_steps` samples.
    fn after_first_steps(&self, first: usize, few_steps: usize) -> usize {
        let usual = self.usual_work(first, few_steps);
        let (mut done, mut due, mut furthest) = (0.0, 0.0, (first, 0.0));
        for (index, rate) in self.operations.iter().enumerate().skip(first) {
            let Some(rate) = *rate else { continue };
            if done > usual {
                // Still falling behind, the job was just slow then.
                return if due - done > furthest.1 { first } else { furthest.0 };
            }
            if rate > 0.0 && due - done > furthest.1 {
                furthest = (index, due - done);
            }
            done += rate;
            due += TRAINING_FROM * usual / few_steps as f64;
        }
        furthest.0
    }

    /// The work in so many samples: a median weighted by the work, in which idle time counts for nothing.
    fn usual_work(&self, first: usize, samples: usize) -> f64 {
        let mut works: Vec<f64> =
            self.operations[first..].chunks(samples).map(|some| some.iter().flatten().sum()).collect();
        works.sort_unstable_by(f64::total_cmp);
        let mut rest = works.iter().sum::<f64>() / 2.0;
        let is_middle = |work: &f64| {
            rest -= work;
            rest <= 0.0
        };
        works.into_iter().find(is_middle).unwrap_or(0.0)
    }

    fn silences(&self, from: usize) -> Vec<Range<usize>> {
        let is_silent = |count: &Option<f64>| *count == Some(0.0);
        let mut start = from;
        let runs = self.operations[from..].chunk_by(|a, b| is_silent(a) == is_silent(b));
        runs.filter_map(|run| {
            start += run.len();
            is_silent(&run[0]).then_some(start - run.len()..start)
        })
        .collect()
    }

    /// In samples.
    fn min_pause(&self, silences: &[Range<usize>], samples: usize) -> usize {
        let step = self.step_seconds.unwrap_or_else(|| {
            let mut lengths: Vec<_> = silences.iter().map(Range::len).collect();
            lengths.sort_unstable_by_key(|&length| Reverse(length));
            let usual = lengths.get(REGULAR_FROM - 1).copied().unwrap_or(0);
            let alike = lengths.iter().skip(REGULAR_FROM - 1).filter(|&&length| length * 2 >= usual);
            let taken = alike.sum::<usize>() + usual * (REGULAR_FROM - 1);
            let is_regular = taken as f64 >= REGULAR_SHARE * samples as f64;
            if is_regular { usual as f64 * self.sample_seconds } else { 0.0 }
        });
        ((step * MIN_PAUSE_STEPS).max(MIN_PAUSE_SECONDS) / self.sample_seconds).ceil() as usize
    }
}

/// Keeps the longest pauses. The others become part of the steady training around them.
pub(crate) fn with_at_most(max_pauses: usize, mut phases: Vec<PhaseRange>) -> Vec<PhaseRange> {
    let mut pauses: Vec<_> = phases.iter_mut().filter(|(kind, _)| *kind == SegmentKind::Pause).collect();
    pauses.sort_by_key(|(_, samples)| Reverse(samples.len()));
    pauses.into_iter().skip(max_pauses).for_each(|(kind, _)| *kind = SegmentKind::Steady);
    phases.dedup_by(|(kind, samples), (earlier_kind, earlier)| {
        let continues = kind == earlier_kind;
        if continues {
            earlier.end = samples.end;
        }
        continues
    });
    phases
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A second a character: `#` has operations, `:` a tenth as many, `.` none, and `?` is unknown.
    fn phases(seconds: &str, step_seconds: Option<f64>, is_running: bool) -> Vec<PhaseRange> {
        let count = |mark| {
            (mark != '?').then_some(match mark {
                '#' => 10.0,
                ':' => 1.0,
                _ => 0.0,
            })
        };
        let operations: Vec<_> = seconds.chars().map(count).collect();
        let ending = if is_running { SegmentKind::Pause } else { SegmentKind::Shutdown };
        Throughput { operations: &operations, sample_seconds: 1.0, step_seconds, ending }.phases()
    }

    fn spelled(phases: Vec<PhaseRange>) -> String {
        let letter = |kind| match kind {
            SegmentKind::StartUp => "u",
            SegmentKind::Steady => "s",
            SegmentKind::Pause => "p",
            _ => "d",
        };
        phases.into_iter().map(|(kind, samples)| letter(kind).repeat(samples.len())).collect()
    }

    #[test]
    fn phases_follow_the_operations() {
        #[rustfmt::skip]
        let cases = [
            ("a broadcast, a compilation, a checkpoint", Some(0.5),
             "..##.....##########....##########...",
             "uuuuuuuuussssssssssppppssssssssssddd"),
            ("a first step that trickles through the stages", Some(1.5),
             "::..::..::..:.############",
             "uuuuuuuuuuuuuussssssssssss"),
            ("a long time at a slow pace is training", Some(0.5),
             "::::::::::::::::::::::::::::::########",
             "ssssssssssssssssssssssssssssssssssssss"),
            ("long steps are not pauses", Some(5.0),
             "#....#....#..............#....#",
             "sssssssssssppppppppppppppssssss"),
            ("nor where their length is unknown", None,
             "#....#....#....#....#..............#....#",
             "sssssssssssssssssssssppppppppppppppssssss"),
            ("regular checkpoints are", None,
             "########..########..########..########..####",
             "ssssssssppssssssssppssssssssppssssssssppssss"),
            ("missing data is no pause", Some(0.5), "???###??????###", "uuussssssssssss"),
            ("an early hang is no start-up", Some(0.5), "..###..........##", "uusssppppppppppss"),
            ("no NCCL, no phases", None, "....??..", ""),
        ];
        for (case, step, seconds, expected) in cases {
            assert_eq!(spelled(phases(seconds, step, false)), expected, "{case}");
        }
    }

    #[test]
    fn a_running_job_that_is_silent_has_paused() {
        assert_eq!(spelled(phases("####...", None, true)), "ssssppp");
    }

    #[test]
    fn only_the_longest_pauses_are_kept() {
        let all = phases("####..####....####...####", Some(0.5), false);
        assert_eq!(spelled(with_at_most(2, all)), "ssssssssssppppsssspppssss");
    }
}
