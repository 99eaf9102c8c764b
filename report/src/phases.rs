//! A job's phases, by when its operations finished.

use std::cmp::Reverse;
use std::ops::Range;

use ncclscope_model::Throughput;

use crate::SegmentKind;

/// A kind, and the samples that it covers.
pub(crate) type PhaseRange = (SegmentKind, Range<usize>);

/// In order and with no holes. There are none if no operation was ever seen. A silence at the end is of the kind `ending`.
pub(crate) fn of(throughput: &Throughput, ending: SegmentKind) -> Vec<PhaseRange> {
    let Some((mut from, pauses)) = throughput.training() else { return Vec::new() };
    let end = throughput.operations.len();
    let mut phases = vec![(SegmentKind::StartUp, 0..from)];
    for pause in pauses {
        phases.push((SegmentKind::Steady, std::mem::replace(&mut from, pause.end)..pause.start));
        phases.push((if pause.end == end { ending } else { SegmentKind::Pause }, pause));
    }
    phases.push((SegmentKind::Steady, from..end));
    phases.retain(|(_, samples)| !samples.is_empty());
    phases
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
        of(&Throughput { operations: &operations, sample_seconds: 1.0, step_seconds }, ending)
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
